//! The few facts about a pod that the report on its job needs.

use crc32c::crc32c;
use trialtap_core::finding::FindingCode;
use trialtap_core::spec::names::REPLICA_TYPE_LABEL;

use super::ranks::RankEnding;
use super::view::PodView;

/// The labels that may give a pod's replica type. The pods of an MPIJob v2beta1 have only a role.
const REPLICA_TYPE_LABELS: [&str; 2] = [REPLICA_TYPE_LABEL, "training.kubeflow.org/job-role"];

/// A pod's restarts and which metrics it has. It is small, so the server keeps one for every pod.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PodFacts {
    pub restarts: u64,
    pub(in crate::health) is_running: bool,
    pub(in crate::health) has_ended: bool,
    /// For the pod of a training job, its replica type in lower case.
    pub(in crate::health) replica_type: Option<Box<str>>,
    /// Whether the kubelet starts a failed container again in the same pod.
    pub(in crate::health) restarts_in_place: bool,
    /// Whether the pod has a collector that may yet read a value.
    is_collecting: bool,
    has_objective: bool,
    /// The checksums of the names that the pod has values for. They take less room than the names.
    metric_names: Box<[u32]>,
    pub(super) rank_ending: Option<Box<RankEnding>>,
}

impl PodFacts {
    pub fn of(view: &PodView) -> Self {
        let replica_type = REPLICA_TYPE_LABELS.iter().find_map(|key| view.label(key));
        // The values of a pod that failed or was cut short are no part of the run's result.
        let values_count = !view.was_cut_short() && !view.has_failed();
        let summary = view.summary.as_ref().filter(|_| values_count);
        let names = summary.iter().flat_map(|summary| summary.metrics.keys());
        let may_read_more = view.has_collector() && !view.has_ended() && !view.has_final_summary();
        Self {
            restarts: view.restarts(),
            is_running: view.phase() == "Running",
            has_ended: view.has_ended(),
            replica_type: replica_type.map(|name| name.to_lowercase().into()),
            restarts_in_place: view.restart_policy() != Some("Never"),
            is_collecting: values_count && may_read_more,
            has_objective: values_count && view.has_objective(),
            metric_names: names.map(|name| crc32c(name.as_bytes())).collect(),
            rank_ending: view.rank_ending().map(Box::new),
        }
    }

    /// Stands for pods of the job that have not been seen, or have not been created yet.
    pub fn unknown() -> Self {
        Self { is_collecting: true, ..Self::default() }
    }

    /// Whether it has crashed as a rank does that loses another.
    pub fn is_crashed_rank(&self) -> bool {
        self.rank_ending.as_deref().is_some_and(RankEnding::is_crash)
    }

    /// Whether this pod has, or may still get, a metric that its sibling lacks. `missing` is the
    /// sibling's finding: `ObjectiveMissing` or `MetricMissing`.
    pub(super) fn makes_up_for(
        &self,
        sibling: &Self,
        missing: &FindingCode,
        job_has_ended: bool,
    ) -> bool {
        let has_metric = match missing {
            FindingCode::ObjectiveMissing => self.has_objective,
            _ => self.metric_names.iter().any(|name| !sibling.metric_names.contains(name)),
        };
        has_metric || (self.is_collecting && !job_has_ended)
    }
}
