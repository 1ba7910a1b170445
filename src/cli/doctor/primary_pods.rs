//! Which of a trial template's pods the Experiment's `primaryPodLabels` would select, once
//! controllers have added their own labels.

use serde_json::Value;
use trialtap_core::spec::names::{INDEX_LABEL, JOB_ROLE_LABEL, REPLICATED_JOB_LABEL};

use crate::documents::text;
use crate::inject::templates::Template;
use crate::workload::{KindFamily, WorkloadKind};

/// The replica types that lead a training job.
const LEADERS: [&str; 3] = ["master", "chief", "launcher"];

/// The Experiment's `primaryPodLabels`, or else Katib's default for a training job.
pub fn labels<'a>(experiment: &'a Value, job: &Value) -> Vec<(&'a str, &'a str)> {
    let template = &experiment["spec"]["trialTemplate"];
    let given = template["primaryPodLabels"].as_object().into_iter().flatten();
    let given: Vec<_> = given.map(|(key, value)| (key.as_str(), text(value))).collect();
    let has_default =
        family(job) == Some(KindFamily::Training) && template["trialSpec"].is_object();
    if given.is_empty() && has_default { vec![(JOB_ROLE_LABEL, "master")] } else { given }
}

/// Whether a pod made from `template` can have this label. `all` are the job's templates.
pub fn can_have(
    job: &Value,
    all: &[Template],
    template: &Template,
    (key, value): (&str, &str),
) -> bool {
    if let Some(own) = template.pod["metadata"]["labels"][key].as_str() {
        return own == value;
    }
    let (prefix, name) = key.rsplit_once('/').unwrap_or(("", key));
    let is_batch_label = matches!(prefix, "" | "batch.kubernetes.io")
        && matches!(name, "job-name" | "controller-uid");
    match family(job) {
        Some(KindFamily::Batch) if key == INDEX_LABEL => job["spec"]["completionMode"] == "Indexed",
        Some(KindFamily::Batch) => is_batch_label,
        // Older operators write these without the prefix.
        Some(KindFamily::Training) if matches!(prefix, "" | "training.kubeflow.org") => {
            match name {
                "replica-type" => value == replica_type(template),
                "job-role" if job["apiVersion"] == "kubeflow.org/v2beta1" => {
                    value == replica_type(template)
                }
                "job-role" => value == "master" && leads(all, template),
                _ => matches!(name, "replica-index" | "job-name" | "operator-name" | "group-name"),
            }
        }
        Some(KindFamily::Training) => is_batch_label,
        Some(KindFamily::JobSet) if key == REPLICATED_JOB_LABEL => {
            let replicated_job =
                template.pointer.split("/template").next().and_then(|pointer| job.pointer(pointer));
            replicated_job.is_some_and(|replicated_job| replicated_job["name"] == value)
        }
        Some(KindFamily::JobSet) => {
            is_batch_label || matches!(prefix, "jobset.sigs.k8s.io" | "batch.kubernetes.io")
        }
        // The labels that any other controller adds are not known, so any label may be there.
        _ => true,
    }
}

fn family(job: &Value) -> Option<KindFamily> {
    WorkloadKind::of_object(job).map(|kind| kind.family)
}

/// The replica type that a training job's template belongs to, in lower case.
fn replica_type(template: &Template) -> String {
    template.pointer.rsplit('/').nth(1).unwrap_or_default().to_lowercase()
}

/// Whether a pod of this template leads its job. With no leading replica, the first worker does.
fn leads(all: &[Template], template: &Template) -> bool {
    let is_leader = |template: &Template| LEADERS.contains(&replica_type(template).as_str());
    is_leader(template) || (!all.iter().any(is_leader) && replica_type(template) == "worker")
}
