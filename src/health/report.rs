//! The report on a run, which is also the JSON of `trialtap status`.

use indexmap::IndexMap;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use trialtap_core::finding::FindingCode;
use trialtap_core::goal::Goal;
use trialtap_core::provenance::Parameters;
use trialtap_core::summary::{MetricSummary, Outcome, Progress, Summary, seconds_until};

use super::located::LocatedFinding;
use super::resumed::ResumedRun;
use super::state::RunState;
use crate::workload::Workload;

const JSON_VERSION: u32 = 1;

/// How a run stands. docs/failures.md describes each field.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Report {
    version: u32,
    /// `KIND/NAME`, or a run directory's path.
    pub target: String,
    pub state: RunState,
    /// Counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_attempts: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<u8>,
    pub findings: Vec<LocatedFinding>,
    /// The objective's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objective: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub goal: Option<Goal>,
    pub metrics: IndexMap<String, MetricSummary>,
    /// Only `compare` sets this, for a stored run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed: Option<ResumedRun>,
    /// The metrics whose last report was `nan` or `inf`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_finite: Vec<String>,
    /// The pod that the metrics, the command and the times are of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics_from: Option<String>,
    /// How many metrics did not fit the sidecar's termination message.
    pub omitted_metrics: usize,
    pub pods: Vec<PodRow>,
    /// Includes failed pods that no longer exist.
    pub failed_pods: u64,
    /// The argv, with secrets masked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    #[serde(skip_serializing_if = "Parameters::is_empty")]
    pub parameters: Parameters,
    /// Those of `parameters` that are a Trial's assignments.
    #[serde(skip)]
    pub assigned_names: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_output_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_value_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<ReportedProgress>,
    /// The stop rules that ended the run, each with the report that met it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped_by: Option<String>,
    /// What a Trial is ranked by: its objective's minimum, maximum or latest value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objective_value: Option<String>,
    #[serde(flatten)]
    pub experiment: Option<ExperimentTrials>,
}

/// How far a run has come, and how long it has to go.
#[derive(Debug, Clone, Serialize)]
pub struct ReportedProgress {
    pub percent: u8,
    /// Only while the run keeps its pace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remaining_seconds: Option<i64>,
    /// Such as `epoch 3/10`.
    #[serde(skip)]
    pub counter: String,
    #[serde(skip)]
    ends_at: Option<Timestamp>,
}

/// Time that passes is no change of the run, so `remaining_seconds` is not compared.
impl PartialEq for ReportedProgress {
    fn eq(&self, other: &Self) -> bool {
        (self.percent, &self.counter, self.ends_at)
            == (other.percent, &other.counter, other.ends_at)
    }
}

/// One pod of a run, as a report lists it.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct PodRow {
    pub name: String,
    pub state: RunState,
    pub restarts: u64,
}

/// The part of a report that only an Experiment has.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ExperimentTrials {
    pub best_trial: Option<String>,
    pub failed_trials: usize,
    /// Oldest first.
    pub trials: Vec<Report>,
}

impl Report {
    /// A report with no findings and no pods, whose metrics are those of `summary`.
    pub(super) fn new(target: String, state: RunState, summary: Option<&Summary>) -> Self {
        let summary = summary.cloned().unwrap_or_else(|| Summary::new(0, Outcome::Pending));
        Self {
            version: JSON_VERSION,
            target,
            state,
            attempt: None,
            max_attempts: None,
            exit_code: summary.exit_code,
            findings: Vec::new(),
            objective: summary.objective,
            goal: summary.goal,
            metrics: summary.metrics,
            resumed: None,
            not_finite: summary.not_finite,
            metrics_from: summary.saved.map(|saved| saved.pod),
            omitted_metrics: summary.omitted_metrics,
            pods: Vec::new(),
            failed_pods: 0,
            command: summary.command,
            parameters: summary.parameters,
            assigned_names: Vec::new(),
            started: summary.started,
            ended: summary.ended,
            last_output_at: summary.last_output_at,
            last_value_at: summary.last_value_at,
            progress: summary.progress.map(|Progress { percent, counter, ends_at }| {
                ReportedProgress { percent, remaining_seconds: None, counter, ends_at }
            }),
            stopped_by: summary.stopped_by,
            objective_value: None,
            experiment: None,
        }
    }

    /// Works out the time left. A run that has stalled, or is past its estimated end, has none.
    pub(super) fn count_down_to_end(&mut self, now: Timestamp) {
        let is_of_shown_pod = |it: &LocatedFinding| it.pod.is_none() || it.pod == self.metrics_from;
        let is_stalled =
            self.findings.iter().any(|it| it.code == FindingCode::Stalled && is_of_shown_pod(it));
        if let Some(progress) = &mut self.progress
            && self.state == RunState::Running
            && !is_stalled
        {
            progress.remaining_seconds = seconds_until(progress.ends_at, now);
        }
    }

    /// How long the command ran, or has run until `now`.
    pub fn duration(&self, now: Timestamp) -> Option<SignedDuration> {
        let end = self.ended.or((self.state == RunState::Running).then_some(now))?;
        let earlier = self.resumed.as_ref().map_or(SignedDuration::ZERO, |it| it.earlier_duration);
        Some(end.duration_since(self.started?).saturating_add(earlier).max(SignedDuration::ZERO))
    }

    /// The metrics of all the attempts that count.
    pub fn whole_metrics(&self) -> &IndexMap<String, MetricSummary> {
        self.resumed.as_ref().map_or(&self.metrics, |resumed| &resumed.metrics)
    }

    /// Whether the run has had attempts whose values are not among `whole_metrics`.
    pub fn has_uncounted_attempts(&self) -> bool {
        self.attempt > Some(self.resumed.as_ref().map_or(1, |resumed| resumed.attempts))
    }

    /// The target's name without its kind.
    pub fn name(&self) -> &str {
        self.target.split_once('/').map_or(&self.target, |(_, name)| name)
    }

    pub fn has_finding(&self, code: &FindingCode) -> bool {
        self.findings.iter().any(|finding| finding.code == *code)
    }
}

/// A report from the objects that still exist, and the gaps in it that Events may fill.
pub(super) struct DraftReport {
    pub report: Report,
    /// How many of the pods that the Job counts as failed no longer exist.
    pub gone_pods: u64,
    /// The only finding repeats a Trial's condition, because no cause is known.
    pub lacks_cause: bool,
}

impl From<Report> for DraftReport {
    fn from(report: Report) -> Self {
        Self { report, gone_pods: 0, lacks_cause: false }
    }
}

/// An object's `KIND/NAME`, as a report's `target` has it.
pub(super) fn target_of(object: &dyn Workload) -> String {
    format!("{}/{}", object.kind().to_lowercase(), object.name())
}

/// The attempt that a summary is of. The collector writes 0 before the first has started.
pub(super) fn attempt_of(summary: &Summary) -> Option<u64> {
    (summary.attempt > 0).then_some(summary.attempt.into())
}
