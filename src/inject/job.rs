//! The failure policy that makes one crashed pod one failed Trial.

use serde_json::{Value, json};
use trialtap_core::summary::{INTERRUPTED_EXIT_CODE, LOST_NODE_EXIT_CODE, NEVER_STARTED_EXIT_CODE};

use super::decision::{Code, Decision, Note, Verdict};
use super::patch::Patch;
use crate::workload::{Job, Trial};

/// What the API server gives a Job that has no `backoffLimit`.
const DEFAULT_BACKOFF_LIMIT: i64 = 6;

/// The decision for a Job that no Trial owns directly.
pub fn not_a_trials() -> Decision {
    Decision::skip(Code::NotAsked, "the Job is not a Trial's own, so it gets no failure policy")
}

/// The decision when the Job or its Trial can't be read: a skip, with the cause as a warning.
pub fn unreadable(Note { code, message }: Note) -> Decision {
    let warnings = vec![code.with(format!("the Job keeps its retries: {message}"))];
    Decision { warnings, ..Decision::skip(code, "the Job or its Trial can't be read") }
}

/// Gives a Trial's Job the failure policy where that is safe. It never denies, because a Job is
/// better run with its retries than not at all.
pub fn decide(job: &Job, trial: &Trial) -> Decision {
    let spec = &job.spec;
    let has_own_limit = spec.backoff_limit.is_some_and(|limit| limit != DEFAULT_BACKOFF_LIMIT);
    if trial.sets_retries() || has_own_limit || spec.pod_failure_policy.is_some() {
        let reason = "the Job has a backoff limit or a failure policy already";
        return Decision::skip(Code::RetriesKept, reason);
    }
    if spec.template.restart_policy() != Some("Never") {
        return Decision::skip(Code::RetriesKept, "a failure policy needs `restartPolicy: Never`");
    }
    // Under a policy, the Job waits for an evicted pod's exit status, and takes a 0 for success.
    // Only the launcher keeps an interrupted command from exiting with 0.
    if trial.collector_kind().reports_by_itself() {
        let reason = "with no launcher in its pods, a policy could not tell an interruption from \
            a result or a crash";
        return Decision::skip(Code::RetriesKept, reason);
    }
    // A rule for an unknown container would make the Job invalid. The user learns of the wrong
    // name when the Job's pods are denied.
    let container = &trial.spec.primary_container_name;
    if !spec.template.has_container(container) {
        let reason = "the Job has no container of the Trial's `primaryContainerName`";
        return Decision::skip(Code::NoSuchContainer, reason);
    }
    let mut patch = Patch::new();
    patch.add(format_args!("/spec/podFailurePolicy"), failure_policy(container));
    patch.add(format_args!("/spec/podReplacementPolicy"), "Failed");
    Decision::new(Code::FailurePolicyAdded, Verdict::Patch(patch.finish()))
}

/// Fails the Job when the training container crashes, and retries a pod ended from outside.
fn failure_policy(training_container: &str) -> Value {
    let disrupted = json!({"type": "DisruptionTarget", "status": "True"});
    // The kubelet gives 137 to a container that it never ran, as when a Job is suspended during a
    // pull. Only the sidecar can tell that from an out-of-memory kill, and does so by its own exit
    // status. The rule can't name the sidecar, since that is not in the Job's template.
    let never_started = json!({"operator": "In", "values": [NEVER_STARTED_EXIT_CODE]});
    // A pod that was deleted, or whose node went down, has no condition that says so. Only its exit
    // status tells it from a crash.
    let retried = [INTERRUPTED_EXIT_CODE, LOST_NODE_EXIT_CODE];
    let crashed =
        json!({"containerName": training_container, "operator": "NotIn", "values": retried});
    json!({"rules": [
        {"action": "Ignore", "onPodConditions": [disrupted]},
        {"action": "Count", "onExitCodes": never_started},
        {"action": "FailJob", "onExitCodes": crashed},
    ]})
}
