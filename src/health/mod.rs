//! Pods, their job and the time in; findings and a verdict out. Events, `status` and `wait` all come from here.

mod history;
mod injection;
mod job;
mod katib;
mod kind;
mod pod;
mod siblings;
#[cfg(test)]
mod tests;

use std::fmt;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use crate::documents::{items, name, text};
use crate::finding::FindingCode;
use crate::summary::{LAUNCHER_FAILED_EXIT_CODE, MetricSummary, Outcome, Summary};
pub use history::Events;
pub use job::has_one_pod;
pub use katib::{collector_kind, primary_labels, trial_has_ended};
pub use kind::{Family, Kind};
pub use pod::PodView;
pub use siblings::PodFacts;

const VERSION: u32 = 1;

/// The codes that the verdict gives or looks for. Others are Kubernetes' own reasons, or the collector's.
pub mod code {
    pub const CONTAINER_FAILED: &str = "ContainerFailed";
    pub const INIT_CONTAINER_FAILED: &str = "InitContainerFailed";
    pub const OOM_KILLED: &str = "OOMKilled";
    pub const COMMAND_FAILED: &str = "CommandFailed";
    pub const COLLECTOR_FAILED: &str = "CollectorFailed";
    pub const DISRUPTED: &str = "Disrupted";
    pub const DELETED: &str = "Deleted";
    pub const DEADLINE_EXCEEDED: &str = "DeadlineExceeded";
    pub const BACKOFF_LIMIT_EXCEEDED: &str = "BackoffLimitExceeded";
    pub const SUSPENDED: &str = "Suspended";
    pub const LOG_UNREADABLE: &str = "LogUnreadable";
    pub const NO_COLLECTOR: &str = "NoCollector";
    pub const IGNORED_ANNOTATION: &str = "IgnoredAnnotation";
    pub const NOT_STARTED: &str = "NotStarted";
    pub const NODE_LOST: &str = "NodeLost";
    pub const PODS_GONE: &str = "PodsGone";
    pub const NO_PRIMARY_POD: &str = "NoPrimaryPod";
    pub const NOTHING_REPORTED: &str = "NothingReported";
    pub const INJECTION_DENIED: &str = "InjectionDenied";
    pub const INJECTION_WARNING: &str = "InjectionWarning";
    pub const INTERRUPTED: &str = "Interrupted";
    pub const OBJECTIVE_MISSING: &str = "ObjectiveMissing";
    pub const METRIC_MISSING: &str = "MetricMissing";
    pub const POD_FAILURE_POLICY: &str = "PodFailurePolicy";
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Pending,
    Running,
    Succeeded,
    Stopped,
    Failed,
}

impl State {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }

    pub fn has_result(self) -> bool {
        matches!(self, Self::Succeeded | Self::Stopped)
    }
}

impl fmt::Display for State {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Finding {
    pub code: String,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub last_output: Vec<String>,
}

impl Finding {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.to_owned(), message: message.into(), ..Self::default() }
    }

    /// Whether a container ended badly, as opposed to one that can't start.
    pub fn is_crash(&self) -> bool {
        [code::CONTAINER_FAILED, code::INIT_CONTAINER_FAILED, code::OOM_KILLED]
            .contains(&self.code.as_str())
    }

    /// Whether it is about a metric that never had a value.
    pub fn awaits_value(&self) -> bool {
        matches!(self.code.as_str(), code::OBJECTIVE_MISSING | code::METRIC_MISSING)
    }

    /// Whether the pod was ended from outside before its training had.
    pub fn is_disruption(&self) -> bool {
        matches!(self.code.as_str(), code::DISRUPTED | code::INTERRUPTED)
    }

    /// Words a disruption for a pod whose metrics are not the ones shown.
    fn mark_as_earlier(&mut self) {
        self.message = format!(
            "an earlier pod was disrupted, and its values are not counted: {}",
            self.message
        );
    }
}

/// How a run stands. This is the JSON of `trialtap status`.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Report {
    version: u32,
    /// `KIND/NAME`, or a run directory's path.
    pub target: String,
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_attempts: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<u8>,
    pub findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objective: Option<String>,
    pub metrics: IndexMap<String, MetricSummary>,
    pub omitted_metrics: usize,
    pub pods: Vec<PodRow>,
    pub failed_pods: u64,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub parameters: IndexMap<String, String>,
    /// What a Trial is ranked by: its objective's minimum, maximum or latest value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objective_value: Option<String>,
    #[serde(flatten)]
    pub experiment: Option<Trials>,
    /// The pods that the Job counts as failed, and that no longer exist.
    #[serde(skip)]
    gone_pods: u64,
    /// The one finding only repeats a Trial's condition, for want of a cause.
    #[serde(skip)]
    lacks_cause: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct PodRow {
    pub name: String,
    pub state: State,
    pub restarts: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Trials {
    pub best_trial: Option<String>,
    pub failed_trials: usize,
    pub trials: Vec<Report>,
}

impl Report {
    fn new(target: String, state: State) -> Self {
        Self { version: VERSION, target, state, ..Self::default() }
    }

    fn of(object: &Value, state: State) -> Self {
        Self::new(format!("{}/{}", text(&object["kind"]).to_lowercase(), name(object)), state)
    }

    /// A run on this machine, or in a container that has the directory mounted.
    pub fn of_directory(path: String, summary: &Summary) -> Self {
        let state = match summary.outcome {
            Outcome::Pending => State::Pending,
            Outcome::Running => State::Running,
            Outcome::Succeeded => State::Succeeded,
            Outcome::Stopped | Outcome::Unknown => State::Stopped,
            Outcome::Failed | Outcome::Lost => State::Failed,
        };
        let mut report = Self::new(path, state);
        report.attempt = (summary.attempt > 0).then_some(summary.attempt.into());
        let launcher_failed = summary.exit_code == Some(LAUNCHER_FAILED_EXIT_CODE)
            && summary.has_finding(FindingCode::OutputFailed);
        if summary.attempt == 0 {
            report
                .findings
                .push(Finding::new(code::NOT_STARTED, "no run has started in this directory"));
        } else if summary.outcome == Outcome::Failed && !launcher_failed {
            let how =
                summary.exit_code.map_or("failed".to_owned(), |code| pod::exited_with(code.into()));
            let finding = Finding::new(code::COMMAND_FAILED, format!("the command {how}"));
            report.findings.push(Finding { last_output: summary.last_output.clone(), ..finding });
        }
        report.findings.extend(collector_findings(summary));
        report.take_metrics(summary);
        report
    }

    /// The name without its kind.
    pub fn name(&self) -> &str {
        self.target.split_once('/').map_or(&self.target, |(_, name)| name)
    }

    fn take_metrics(&mut self, summary: &Summary) {
        self.exit_code = summary.exit_code;
        self.objective = summary.objective.clone();
        self.metrics = summary.metrics.clone();
        self.omitted_metrics = summary.omitted_metrics;
    }

    fn has_finding(&self, code: &str) -> bool {
        self.findings.iter().any(|finding| finding.code == code)
    }
}

/// A missing metric is left out after a crash: it is the effect, and the crash the cause.
fn collector_findings(summary: &Summary) -> impl Iterator<Item = Finding> {
    let crashed = matches!(summary.outcome, Outcome::Failed | Outcome::Lost);
    let causes = summary.findings.iter().filter(move |found| !crashed || !found.awaits_value());
    causes.map(|found| Finding::new(found.code.as_ref(), &found.message))
}

/// The first of these condition types that is true.
fn condition<'a>(object: &'a Value, types: &[&str]) -> Option<&'a Value> {
    let holds = |wanted| {
        items(&object["status"]["conditions"])
            .find(|it| it["type"] == wanted && it["status"] == "True")
    };
    types.iter().copied().find_map(holds)
}

fn condition_finding(condition: &Value) -> Finding {
    let or_type = |field: &str| {
        Some(text(&condition[field]))
            .filter(|it| !it.is_empty())
            .unwrap_or(text(&condition["type"]))
    };
    // Katib writes a sentence as the reason: `TrialFailed. Job reason: BackoffLimitExceeded`.
    let reason = or_type("reason");
    Finding::new(reason.split_once(". ").map_or(reason, |(code, _)| code), or_type("message"))
}
