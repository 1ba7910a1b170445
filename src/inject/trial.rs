//! What a Trial's spec means for its pods.

use trialtap_core::spec::names::{SIDECAR, TRIAL_LABEL};

use super::pod::Pod;
use crate::workload::{CollectorKind, Trial};

/// Whether the pod gets a collector. Only then does the Suggestion matter.
pub fn collects_from(trial: &Trial, pod: &Pod) -> bool {
    trial.is_primary_pod(|key| pod.label(key)) && trial.collector_kind() != CollectorKind::Push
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
