//! What a Trial's spec means for its pods.

use super::pod::Pod;
use crate::spec::names::{
    INDEX_LABEL, REPLICA_TYPE_LABEL, REPLICATED_JOB_LABEL, SIDECAR, TRIAL_LABEL,
};
use crate::workload::{CollectorKind, Trial};

/// Labels that operators give to one pod of a job only, each with the values for which that holds.
const LABELS_OF_ONE_POD: [(&str, &[&str]); 2] = [
    ("training.kubeflow.org/job-role", &["master", "launcher"]),
    (REPLICA_TYPE_LABEL, &["master", "chief", "launcher"]),
];

/// Whether the pod gets a collector. Only then does the Suggestion matter.
pub fn collects_from(trial: &Trial, pod: &Pod) -> bool {
    trial.is_primary_pod(|key| pod.label(key)) && trial.collector_kind() != CollectorKind::Push
}

/// Whether it is certain that only one pod at a time reports.
pub fn has_sole_reporter(trial: &Trial) -> bool {
    let job = &trial.spec.run_spec;
    let labels = &trial.spec.primary_pod_labels;
    match job.kind.as_str() {
        "Job" => job.spec.runs_one_pod() || labels.contains_key(INDEX_LABEL),
        "TrainJob" => labels.contains_key(INDEX_LABEL) && labels.contains_key(REPLICATED_JOB_LABEL),
        _ => LABELS_OF_ONE_POD.iter().any(|(key, values)| {
            labels.get(*key).is_some_and(|value| values.contains(&value.as_str()))
        }),
    }
}

/// Whether the Trial's job is a batch Job whose user has left its retries to trialtap.
pub fn leaves_retries_open(trial: &Trial) -> bool {
    trial.spec.run_spec.kind == "Job" && !sets_retries(trial)
}

/// Whether the user chose how failed pods are retried. Only the Trial can tell, since the API
/// server gives the Job its defaults before a webhook sees it.
pub fn sets_retries(trial: &Trial) -> bool {
    let job = &trial.spec.run_spec.spec;
    job.backoff_limit.is_some()
        || job.backoff_limit_per_index.is_some()
        || job.pod_failure_policy.is_some()
        || job.pod_replacement_policy.as_ref().is_some_and(|policy| policy != "Failed")
}

/// Whether Katib has added a collector under a name that a user's own container could have too.
pub fn has_katib_collector(trial: &Trial, pod: &Pod) -> bool {
    let custom_name = trial.spec.metrics_collector.collector.custom_collector["name"].as_str();
    pod.label(TRIAL_LABEL).is_some() && pod.container(custom_name.unwrap_or(SIDECAR)).is_some()
}
