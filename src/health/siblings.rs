//! What the verdict on a job needs of each of its pods. It is small, so that the server can keep it for every pod.

use crc32c::crc32c;

use super::{Finding, PodView, code};
use crate::summary::Outcome;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct PodFacts {
    pub restarts: u64,
    pub(super) is_running: bool,
    pub(super) has_ended: bool,
    /// In lower case, for the pod of a training job.
    pub(super) replica_type: Option<Box<str>>,
    pub(super) restarts_in_place: bool,
    /// It has a collector that may yet read a value.
    is_collecting: bool,
    has_objective: bool,
    /// The checksums of the names that it has values for.
    names: Box<[u32]>,
}

impl PodFacts {
    pub fn of(view: &PodView) -> Self {
        // The pods of an MPIJob v2beta1 have only a role.
        let replica_type = ["replica-type", "job-role"]
            .iter()
            .find_map(|it| view.label(&format!("training.kubeflow.org/{it}")));
        let counts = !view.was_cut_short() && !view.has_failed();
        let summary = view.summary.as_ref().filter(|_| counts);
        let has_final_summary =
            summary.is_some_and(|it| !matches!(it.outcome, Outcome::Pending | Outcome::Running));
        Self {
            restarts: view.restarts(),
            is_running: view.phase() == "Running",
            has_ended: view.has_ended(),
            replica_type: replica_type.map(|name| name.to_lowercase().into()),
            restarts_in_place: !view.never_restarts(),
            is_collecting: counts
                && view.has_collector()
                && !view.has_ended()
                && !has_final_summary,
            has_objective: view.has_objective() && counts,
            names: summary
                .iter()
                .flat_map(|it| it.metrics.keys())
                .map(|name| crc32c(name.as_bytes()))
                .collect(),
        }
    }

    /// Stands for pods of the job that have not been seen, or not been created yet.
    pub fn unknown() -> Self {
        Self { is_collecting: true, ..Self::default() }
    }

    /// Whether a finding of another pod, about a metric that it lacks, may not hold for the run as a whole.
    /// In distributed training it is usual that one rank prints.
    pub(super) fn makes_up_for(
        &self,
        finding: &Finding,
        other: &Self,
        job_has_ended: bool,
    ) -> bool {
        let has_it = match finding.code.as_str() {
            code::OBJECTIVE_MISSING => self.has_objective,
            _ => self.names.iter().any(|name| !other.names.contains(name)),
        };
        has_it || (self.is_collecting && !job_has_ended)
    }
}
