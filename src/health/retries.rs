//! How much of its `backoffLimit` a job has used, counted as that job's controller counts it.

use trialtap_core::finding::FindingCode;

use super::located::LocatedFinding;
use super::pod::PodFacts;
use super::report::RunState;
use crate::workload::{Job, KindFamily};

/// What counts toward a job's limit.
#[derive(Clone, Copy, PartialEq)]
enum RetryUnit {
    FailedPods,
    Restarts,
}

/// A job's retries so far, and its limit.
pub(super) struct Retries {
    unit: RetryUnit,
    used: u64,
    limit: Option<u64>,
    /// Whether the controller will fail the job for its retries.
    pub is_past_limit: bool,
    /// A rule fails the Job for nearly any exit code, so that its limit says little.
    fails_at_once: bool,
}

impl Retries {
    /// `None` for a kind of job that has no `backoffLimit`. `pods` are all of the job's pods.
    pub fn of(job: &Job, pods: &[PodFacts]) -> Option<Self> {
        // Kubernetes writes the largest limit where there is none.
        let limit = job.run_policy().backoff_limit.filter(|limit| *limit < i32::MAX.into());
        let limit = limit.and_then(|limit| u64::try_from(limit).ok());
        match job.family()? {
            KindFamily::Batch => Some(Self::of_batch_job(job, pods, limit)),
            KindFamily::Training => Some(Self::of_training_job(job, pods, limit)),
            _ => None,
        }
    }

    fn of_batch_job(job: &Job, pods: &[PodFacts], limit: Option<u64>) -> Self {
        let fails_at_once = fails_at_once(job);
        let failed_pods = job.status.failed_pods();
        let is_past_limit = limit.is_some_and(|limit| failed_pods > limit);
        if is_past_limit || job.spec.template.restart_policy() != Some("OnFailure") {
            let unit = RetryUnit::FailedPods;
            return Self { unit, used: failed_pods, limit, is_past_limit, fails_at_once };
        }
        // The controller counts only the restarts of pods that have not ended.
        let counted = pods.iter().filter(|pod| !pod.has_ended).map(|pod| pod.restarts).sum();
        let is_past_limit = restarts_pass_limit(counted, limit);
        let has_failed_by_limit = job.failure().is_some_and(|failure| {
            FindingCode::from(failure.reason.as_str()) == FindingCode::BackoffLimitExceeded
        });
        let used = match limit {
            // The controller has deleted the pods by now, and their restarts with them.
            Some(limit) if has_failed_by_limit => limit,
            _ => pods.iter().map(|pod| pod.restarts).sum(),
        };
        Self { unit: RetryUnit::Restarts, used, limit, is_past_limit, fails_at_once }
    }

    fn of_training_job(job: &Job, pods: &[PodFacts], limit: Option<u64>) -> Self {
        let counted = pods.iter().filter(|pod| pod.is_running && restarts_count(job, pod));
        let used = counted.map(|pod| pod.restarts).sum();
        let is_past_limit = restarts_pass_limit(used, limit);
        Self { unit: RetryUnit::Restarts, used, limit, is_past_limit, fails_at_once: false }
    }

    pub fn max_attempts(&self) -> Option<u64> {
        if self.fails_at_once { None } else { self.limit.map(|limit| limit + 1) }
    }

    /// The attempt that runs now, or the last one of a job that has ended. Counted from 1.
    pub fn attempt(&self, state: RunState) -> u64 {
        // The last pod of a failed job is itself among the failed pods.
        let includes_last = state == RunState::Failed && self.unit == RetryUnit::FailedPods;
        let attempt = if includes_last { self.used.max(1) } else { self.used + 1 };
        attempt.min(self.max_attempts().unwrap_or(u64::MAX))
    }

    /// The finding for a job that has passed its limit. `None` if the limit is not known.
    pub fn finding(&self) -> Option<LocatedFinding> {
        let unit = match self.unit {
            RetryUnit::FailedPods => "failed pods",
            RetryUnit::Restarts => "restarts",
        };
        let message = format!("the job's {unit} have used up its backoffLimit of {}", self.limit?);
        Some(LocatedFinding::new(FindingCode::BackoffLimitExceeded, message))
    }
}

/// A limit of 0 is passed by any restart, and any other limit once the restarts reach it.
fn restarts_pass_limit(restarts: u64, limit: Option<u64>) -> bool {
    limit.is_some_and(|limit| restarts >= limit.max(1))
}

/// Whether this pod's restarts count toward a training job's limit.
fn restarts_count(job: &Job, pod: &PodFacts) -> bool {
    let Some(replica_type) = pod.replica_type.as_deref() else { return false };
    // The MPI operator gives the limit to the launcher's Job, and has none for the workers.
    if job.api_version == "kubeflow.org/v2beta1" && replica_type != "launcher" {
        return false;
    }
    let mut replicas = job.spec.replica_specs.iter();
    let replica = replicas.find(|(name, _)| name.eq_ignore_ascii_case(replica_type));
    let Some((_, replica)) = replica else { return false };
    match replica.restart_policy.as_deref() {
        Some(policy) => policy != "Never",
        // An operator may apply its default policy to the pod without storing it in the job.
        None => pod.restarts_in_place,
    }
}

/// Whether a rule of the failure policy fails the Job for all exit codes but a few.
fn fails_at_once(job: &Job) -> bool {
    let mut rules = job.spec.pod_failure_policy.iter().flat_map(|policy| &policy.rules);
    rules.any(|rule| rule.action == "FailJob" && rule.on_exit_codes.operator == "NotIn")
}
