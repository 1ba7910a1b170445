//! An Experiment's trial template, and the jobs that Katib's controller would make of it.

use serde_json::Value;

use crate::documents::{self, items, text};

/// How many of a parameter's listed values are tried.
const MAX_SAMPLES: usize = 64;

/// The namespace and name of the ConfigMap that holds the trial template, unless that is inline.
pub fn config_map(experiment: &Value) -> Option<(&str, &str)> {
    let source = &experiment["spec"]["trialTemplate"]["configMap"];
    source["configMapNamespace"].as_str().zip(source["configMapName"].as_str())
}

/// The job of a Trial, with its placeholders. `objects` may hold the ConfigMap.
pub fn find(experiment: &Value, objects: &[Value]) -> Result<Value, String> {
    let given = &experiment["spec"]["trialTemplate"];
    if given["trialSpec"].is_object() {
        return Ok(given["trialSpec"].clone());
    }
    let Some((_, name)) = config_map(experiment) else {
        return Err("`spec.trialTemplate` has neither `trialSpec` nor `configMap`".into());
    };
    let is_wanted =
        |object: &&Value| object["kind"] == "ConfigMap" && object["metadata"]["name"] == name;
    let Some(map) = objects.iter().find(is_wanted) else {
        return Err(format!(
            "it is in the ConfigMap {name}: give that file too, or use --namespace"
        ));
    };
    let key = text(&given["configMap"]["templatePath"]);
    let yaml =
        map["data"][key].as_str().ok_or(format!("the ConfigMap {name} has no key `{key}`"))?;
    let jobs = documents::parse(yaml.as_bytes()).map_err(|error| format!("{error:#}"))?;
    jobs.into_iter().next().ok_or(format!("`{key}` of the ConfigMap {name} is empty"))
}

/// The template with its placeholders filled in, once for each value in the longest list of values.
/// Each listed value is worth trying, since one may hold a space or a quote.
pub fn sample_jobs(experiment: &Value, template: &Value) -> impl Iterator<Item = Value> {
    let spec = &experiment["spec"];
    let longest_list = items(&spec["parameters"]).map(|it| listed_values(it).count()).max();
    (0..longest_list.unwrap_or(0).clamp(1, MAX_SAMPLES)).map(|sample| {
        let mut job = template.clone();
        fill(&mut job, &assignments(spec, sample));
        job
    })
}

fn listed_values(parameter: &Value) -> impl Iterator<Item = &Value> {
    items(&parameter["feasibleSpace"]["list"])
}

/// Each placeholder, with the value that it takes in this sample. A numeric range gives `1`.
fn assignments(spec: &Value, sample: usize) -> Vec<(String, String)> {
    let assign = |placeholder: &Value| {
        let parameter = items(&spec["parameters"])
            .find(|parameter| parameter["name"] == placeholder["reference"]);
        let listed: Vec<_> = parameter.into_iter().flat_map(listed_values).collect();
        let value = listed.get(sample).or(listed.first()).and_then(|value| value.as_str());
        let name = text(&placeholder["name"]);
        (format!("${{trialParameters.{name}}}"), value.unwrap_or("1").to_owned())
    };
    items(&spec["trialTemplate"]["trialParameters"]).map(assign).collect()
}

/// Replaces the placeholders in every string of `value`.
fn fill(value: &mut Value, assignments: &[(String, String)]) {
    match value {
        Value::String(text) => {
            for (placeholder, assigned) in assignments {
                *text = text.replace(placeholder, assigned);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| fill(item, assignments)),
        Value::Object(members) => members.values_mut().for_each(|member| fill(member, assignments)),
        _ => {}
    }
}
