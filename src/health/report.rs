//! The report on a run, which is also the JSON of `trialtap status`.

use indexmap::IndexMap;
use serde::Serialize;

use super::located::LocatedFinding;
use super::state::RunState;
use crate::finding::FindingCode;
use crate::summary::{MetricSummary, Summary};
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
    pub metrics: IndexMap<String, MetricSummary>,
    /// How many metrics did not fit the sidecar's termination message.
    pub omitted_metrics: usize,
    pub pods: Vec<PodRow>,
    /// Includes failed pods that no longer exist.
    pub failed_pods: u64,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub parameters: IndexMap<String, String>,
    /// What a Trial is ranked by: its objective's minimum, maximum or latest value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objective_value: Option<String>,
    #[serde(flatten)]
    pub experiment: Option<ExperimentTrials>,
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
        Self {
            version: JSON_VERSION,
            target,
            state,
            attempt: None,
            max_attempts: None,
            exit_code: summary.and_then(|summary| summary.exit_code),
            findings: Vec::new(),
            objective: summary.and_then(|summary| summary.objective.clone()),
            metrics: summary.map(|summary| summary.metrics.clone()).unwrap_or_default(),
            omitted_metrics: summary.map_or(0, |summary| summary.omitted_metrics),
            pods: Vec::new(),
            failed_pods: 0,
            parameters: IndexMap::new(),
            objective_value: None,
            experiment: None,
        }
    }

    /// The target's name without its kind.
    pub fn name(&self) -> &str {
        self.target.split_once('/').map_or(&self.target, |(_, name)| name)
    }

    pub(super) fn has_finding(&self, code: &FindingCode) -> bool {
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
