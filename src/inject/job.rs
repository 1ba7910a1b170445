//! The failure policy that makes one crashed pod one failed Trial.

use serde_json::json;

use super::patch::Patch;
use super::{Code, Decision, Note, Verdict, trial};
use crate::summary::{INTERRUPTED_EXIT_CODE, LOST_NODE_EXIT_CODE, NEVER_STARTED_EXIT_CODE};
use crate::workload::job::JobSpec;
use crate::workload::{Job, Trial};

const DEFAULT_BACKOFF_LIMIT: i64 = 6;

pub fn not_a_trials() -> Decision {
    Decision::skip(Code::NotAsked, "the Job is not a Trial's own, so it gets no failure policy")
}

pub fn undecided(Note { code, message }: Note) -> Decision {
    let warnings = vec![code.with(format!("the Job keeps its retries: {message}"))];
    Decision { warnings, ..Decision::skip(code, "the Job or its Trial can't be read") }
}

/// Never a denial: a Job is better run with its retries than not at all.
pub fn decide(job: &Job, trial: &Trial) -> Decision {
    let JobSpec { template, backoff_limit, pod_failure_policy, .. } = &job.spec;
    let has_own_limit = backoff_limit.is_some_and(|limit| limit != DEFAULT_BACKOFF_LIMIT);
    if trial::sets_retries(trial) || has_own_limit || pod_failure_policy.is_some() {
        return Decision::skip(
            Code::RetriesKept,
            "the Job has a backoff limit or a failure policy already",
        );
    }
    if template.restart_policy() != Some("Never") {
        return Decision::skip(Code::RetriesKept, "a failure policy needs `restartPolicy: Never`");
    }
    // Under a policy, the Job waits for an evicted pod's own status, and takes a 0 for success.
    if trial.collector_kind().reports_by_itself() {
        let reason = "with no launcher in its pods, a policy could not tell an interruption from a result or a crash";
        return Decision::skip(Code::RetriesKept, reason);
    }
    // A rule for an unknown container would make the Job invalid. Its pods are denied, with the cause.
    if !template.has_container(&trial.spec.primary_container_name) {
        return Decision::skip(
            Code::NoSuchContainer,
            "the Job has no container of the Trial's `primaryContainerName`",
        );
    }
    // A deleted pod and one whose node went down have no condition that says so, only their status.
    let retried = [INTERRUPTED_EXIT_CODE, LOST_NODE_EXIT_CODE];
    let crashed = json!({"containerName": trial.spec.primary_container_name, "operator": "NotIn", "values": retried});
    // The kubelet gives 137 to a container that it never ran, as when a Job is suspended during a pull. Only the sidecar
    // can tell that from an out-of-memory kill, and a rule can't name it, since it is not in the template.
    let never_started = json!({"operator": "In", "values": [NEVER_STARTED_EXIT_CODE]});
    let rules = json!([
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        {"action": "Count", "onExitCodes": never_started},
        {"action": "FailJob", "onExitCodes": crashed},
    ]);
    let mut patch = Patch::new();
    patch.add(format_args!("/spec/podFailurePolicy"), json!({"rules": rules}));
    patch.add(format_args!("/spec/podReplacementPolicy"), "Failed");
    Decision::new(Code::FailurePolicyAdded, Verdict::Patch(patch.finish()))
}
