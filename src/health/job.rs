//! The verdict on a batch Job, a Kubeflow training job, a TrainJob or a JobSet.

use jiff::Timestamp;
use serde_json::Value;

use super::{
    Family, Finding, Kind, PodFacts, PodView, Report, State, code, condition, condition_finding,
    items, text,
};

const SUCCESSES: [&str; 3] = ["Complete", "Succeeded", "Completed"];

struct Retries {
    used: u64,
    limit: Option<u64>,
    passed: bool,
    /// What `used` counts.
    unit: &'static str,
}

impl Report {
    pub fn of_job(job: &Value, pods: &[PodView], now: Timestamp) -> Self {
        Self::of_job_among(job, pods, &pods.iter().map(PodFacts::of).collect::<Vec<_>>(), now)
    }

    /// The verdict with the findings of only some pods. `all` has the facts of those and of the job's others.
    pub fn of_job_among(job: &Value, pods: &[PodView], all: &[PodFacts], now: Timestamp) -> Self {
        let retries = retries(job, all);
        let suspended = policy(job)["suspend"] == true;
        let failure = condition(job, &["Failed", "FailureTarget"]);
        let (state, verdict) = if condition(job, &SUCCESSES).is_some() {
            (State::Succeeded, None)
        } else if let Some(failure) = failure {
            let finding = match text(&failure["reason"]) {
                code::DEADLINE_EXCEEDED => deadline_finding(job),
                code::BACKOFF_LIMIT_EXCEEDED => retries.as_ref().and_then(Retries::finding),
                _ => None,
            };
            (State::Failed, Some(finding.unwrap_or_else(|| condition_finding(failure))))
        } else if condition(job, &["SuccessCriteriaMet"]).is_some() {
            (State::Running, None)
        } else if suspended {
            (
                State::Pending,
                Some(Finding::new(
                    code::SUSPENDED,
                    "the job is suspended, by a person or by a queue",
                )),
            )
        } else if let Some(passed) = retries.as_ref().filter(|retries| retries.passed) {
            (State::Failed, passed.finding())
        } else if is_past_deadline(job, now) {
            (State::Failed, deadline_finding(job))
        } else {
            (progress(pods), None)
        };
        let mut report = Self::of(job, state);
        report.take_pods(pods);
        let pods_to_come = awaits_completions(job).then(PodFacts::unknown);
        report.keep_what_the_run_lacks(pods, all.iter().chain(&pods_to_come));
        // The policy's verdict only repeats the exit code.
        let crashed = report.findings.iter().any(Finding::is_crash);
        report.findings.extend(
            verdict.filter(|verdict| !(crashed && verdict.code == code::POD_FAILURE_POLICY)),
        );
        if family(job) == Some(Family::Batch) {
            let still_there = pods
                .iter()
                .filter(|view| view.state() == State::Failed || view.is_deleted())
                .count();
            report.gone_pods = failed_count(job).saturating_sub(still_there as u64);
            report.failed_pods += report.gone_pods;
        }
        if let Some(retries) = retries {
            let last_has_failed = state == State::Failed && retries.unit == FAILED_PODS;
            report.max_attempts =
                retries.limit.filter(|_| !fails_at_once(job)).map(|limit| limit + 1);
            let attempt = (retries.used + u64::from(!last_has_failed)).max(1);
            report.attempt = Some(attempt.min(report.max_attempts.unwrap_or(u64::MAX)));
        }
        report
    }
}

const FAILED_PODS: &str = "failed pods";

impl Retries {
    /// A limit of 0 is passed by any restart, and another once the sum reaches it.
    fn of_restarts(used: u64, limit: Option<u64>) -> Self {
        Self {
            used,
            limit,
            passed: limit.is_some_and(|limit| used >= limit.max(1)),
            unit: "restarts",
        }
    }

    fn finding(&self) -> Option<Finding> {
        let message =
            format!("the job's {} have used up its backoffLimit of {}", self.unit, self.limit?);
        Some(Finding::new(code::BACKOFF_LIMIT_EXCEEDED, message))
    }
}

/// Whether one pod at a time is the whole run.
pub fn has_one_pod(job: &Value) -> bool {
    let is_one = |field: &str| job["spec"][field].as_u64().is_none_or(|count| count <= 1);
    let in_job_set =
        items(&job["metadata"]["ownerReferences"]).any(|owner| owner["kind"] == "JobSet");
    family(job) == Some(Family::Batch)
        && is_one("completions")
        && is_one("parallelism")
        && !in_job_set
}

/// Whether a Job of several completions has yet to make them all, perhaps with pods that don't exist yet.
fn awaits_completions(job: &Value) -> bool {
    job["spec"]["completions"]
        .as_u64()
        .is_some_and(|wanted| wanted > 1 && pod_count(job, "succeeded") < wanted)
}

pub(super) fn progress(pods: &[PodView]) -> State {
    if pods.iter().all(|view| view.state() == State::Pending) {
        State::Pending
    } else {
        State::Running
    }
}

pub(super) fn succeeded_at(job: &Value) -> Option<Timestamp> {
    text(&condition(job, &SUCCESSES)?["lastTransitionTime"]).parse().ok()
}

pub(super) fn family(job: &Value) -> Option<Family> {
    Kind::of_object(job).map(|kind| kind.family)
}

fn policy(job: &Value) -> &Value {
    if family(job) == Some(Family::Training) { &job["spec"]["runPolicy"] } else { &job["spec"] }
}

fn is_past_deadline(job: &Value, now: Timestamp) -> bool {
    let start = text(&job["status"]["startTime"]).parse::<Timestamp>().ok();
    let allowed = policy(job)["activeDeadlineSeconds"].as_i64();
    start
        .zip(allowed)
        .is_some_and(|(start, allowed)| now.duration_since(start).as_secs() >= allowed)
}

fn deadline_finding(job: &Value) -> Option<Finding> {
    let seconds = policy(job)["activeDeadlineSeconds"].as_i64()?;
    Some(Finding::new(
        code::DEADLINE_EXCEEDED,
        format!("the job has run for its activeDeadlineSeconds of {seconds}"),
    ))
}

fn retries(job: &Value, pods: &[PodFacts]) -> Option<Retries> {
    // The largest limit is how Kubernetes writes "none".
    let limit = policy(job)["backoffLimit"].as_u64().filter(|limit| *limit < i32::MAX as u64);
    let restarts = |counted: &dyn Fn(&PodFacts) -> bool| {
        pods.iter().filter(|pod| counted(pod)).map(|pod| pod.restarts).sum()
    };
    match family(job)? {
        Family::Training => {
            let sum = restarts(&|pod| pod.is_running && replica_restarts(job, pod));
            Some(Retries::of_restarts(sum, limit))
        }
        Family::Batch => {
            let failed = failed_count(job);
            let too_many = limit.is_some_and(|limit| failed > limit);
            if job["spec"]["template"]["spec"]["restartPolicy"] != "OnFailure" || too_many {
                return Some(Retries { used: failed, limit, passed: too_many, unit: FAILED_PODS });
            }
            let mut retries = Retries::of_restarts(restarts(&|pod| !pod.has_ended), limit);
            // What is shown counts the restarts of ended pods too, and those of pods that the limit has removed.
            let used_up = condition(job, &["Failed", "FailureTarget"])
                .filter(|it| it["reason"] == code::BACKOFF_LIMIT_EXCEEDED);
            retries.used =
                limit.filter(|_| used_up.is_some()).unwrap_or_else(|| restarts(&|_| true));
            Some(retries)
        }
        _ => None,
    }
}

fn failed_count(job: &Value) -> u64 {
    pod_count(job, "failed")
}

/// How many of a batch Job's pods have `failed` or `succeeded`.
fn pod_count(job: &Value, outcome: &str) -> u64 {
    let uncounted = items(&job["status"]["uncountedTerminatedPods"][outcome]).count() as u64;
    job["status"][outcome].as_u64().unwrap_or(0) + uncounted
}

/// Whether the pod's restarts count toward a training job's limit.
fn replica_restarts(job: &Value, pod: &PodFacts) -> bool {
    let Some(replica_type) = pod.replica_type.as_deref() else { return false };
    // That operator gives the limit to the launcher's Job, and has none for the workers.
    if job["apiVersion"] == "kubeflow.org/v2beta1" && replica_type != "launcher" {
        return false;
    }
    let fields = job["spec"].as_object().into_iter().flatten();
    let mut replicas = fields
        .filter(|(key, _)| key.ends_with("ReplicaSpecs"))
        .filter_map(|(_, it)| it.as_object())
        .flatten();
    let Some((_, replica)) = replicas.find(|(name, _)| name.eq_ignore_ascii_case(replica_type))
    else {
        return false;
    };
    // An operator may apply its default without storing it.
    replica["restartPolicy"].as_str().map_or(pod.restarts_in_place, |policy| policy != "Never")
}

/// Whether a rule fails the Job for nearly any exit code, so that its backoff limit says little.
fn fails_at_once(job: &Value) -> bool {
    items(&job["spec"]["podFailurePolicy"]["rules"])
        .any(|rule| rule["action"] == "FailJob" && rule["onExitCodes"]["operator"] == "NotIn")
}
