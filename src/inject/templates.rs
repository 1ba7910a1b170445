//! Finds the pods that a manifest would lead to.

use serde_json::{Value, json};

use super::patch::escape;

pub struct Template {
    /// Where the template is in its document, as a JSON Pointer.
    pub pointer: String,
    /// The pod, much as a controller would create it.
    pub pod: Value,
}

/// The document itself if it is a pod, or else every `template` in it that has containers.
pub fn find(document: &Value) -> Vec<Template> {
    if document["kind"] == "Pod" {
        return vec![Template { pointer: String::new(), pod: document.clone() }];
    }
    let mut found = Vec::new();
    search(document, "", document, &mut found);
    found
}

fn search(value: &Value, pointer: &str, document: &Value, found: &mut Vec<Template>) {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        search(item, &format!("{pointer}/{index}"), document, found);
    }
    for (key, member) in value.as_object().into_iter().flatten() {
        let pointer = format!("{pointer}/{}", escape(key));
        if key != "template" || member["spec"].get("containers").is_none() {
            search(member, &pointer, document, found);
            continue;
        }
        let mut pod = member.clone();
        // Training jobs keep the policy beside the template, and only `apps` workloads restart for ever by default.
        if pod["spec"]["restartPolicy"].is_null() && document["apiVersion"] != "apps/v1" {
            pod["spec"]["restartPolicy"] = json!(value["restartPolicy"].as_str().unwrap_or("Never"));
        }
        found.push(Template { pointer, pod });
    }
}
