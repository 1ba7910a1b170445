//! Finds the pods that a manifest would lead to.

use serde_json::{Value, json};

use super::patch::escape;
use crate::documents;

/// A pod template in a manifest.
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
    search(document, "", &mut found);
    found
}

/// Adds the templates in `value`, which is at `pointer` in its document, to `found`.
fn search(value: &Value, pointer: &str, found: &mut Vec<Template>) {
    for (index, item) in documents::items(value).enumerate() {
        search(item, &format!("{pointer}/{index}"), found);
    }
    for (key, member) in value.as_object().into_iter().flatten() {
        let pointer = format!("{pointer}/{}", escape(key));
        if key != "template" || member["spec"].get("containers").is_none() {
            search(member, &pointer, found);
            continue;
        }
        let mut pod = member.clone();
        // A training job keeps the restart policy beside the template. In training jobs and JobSets
        // the default is not `Always`.
        if pod["spec"]["restartPolicy"].is_null() {
            let is_replica =
                pointer.contains("ReplicaSpecs/") || pointer.contains("/replicatedJobs/");
            let default = if is_replica { "Never" } else { "Always" };
            pod["spec"]["restartPolicy"] =
                json!(value["restartPolicy"].as_str().unwrap_or(default));
        }
        found.push(Template { pointer, pod });
    }
}

/// A JSON Pointer as people write a field's path.
pub fn dotted(pointer: &str) -> String {
    pointer.trim_start_matches('/').replace('/', ".")
}
