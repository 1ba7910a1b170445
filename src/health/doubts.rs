//! Why the result of a run that has ended well can't be trusted. `wait --strict` asks this.

use indexmap::IndexSet;
use trialtap_core::finding::FindingCode;
use trialtap_core::summary::has_objective;

use super::flaw::Flaw;
use super::located::LocatedFinding;
use super::report::Report;
use super::state::RunState;

/// One such reason. As text, it is a clause about the run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display)]
pub enum Doubt {
    #[strum(serialize = "its objective has no value")]
    NoObjective,
    #[strum(serialize = "it has diverged")]
    Diverged,
    #[strum(serialize = "it was interrupted")]
    Interrupted,
    #[strum(serialize = "it met a fail rule")]
    FailRuleMet,
    #[strum(serialize = "its values are incomplete")]
    Incomplete,
    #[strum(serialize = "its values may be another run's")]
    SourceShared,
    #[strum(serialize = "it could not finish saving when a rule ended it")]
    StopCutShort,
}

impl Report {
    /// Empty for a result that can be trusted. An Experiment is judged by its best Trial.
    pub fn doubts(&self) -> IndexSet<Doubt> {
        if let Some(experiment) = &self.experiment {
            let is_best = |trial: &&Report| Some(trial.name()) == experiment.best_trial.as_deref();
            let best = experiment.trials.iter().find(is_best);
            return best.map_or([Doubt::NoObjective].into(), Report::doubts);
        }
        let of_result = self.findings.iter().filter(|finding| self.concerns_result(finding));
        let mut doubts: IndexSet<_> = of_result.filter_map(|it| self.doubt_of(it)).collect();
        if !has_objective(self.objective.as_deref(), &self.metrics) {
            doubts.insert(Doubt::NoObjective);
        }
        // A loss that has ended on `nan` spoils the result, even if it is not the objective.
        if self.flaw(self.objective.as_deref()) == Some(Flaw::NotFinite) {
            doubts.insert(Doubt::Diverged);
        }
        doubts
    }

    /// False for a finding about a pod that has failed or gone, and whose work another has redone.
    fn concerns_result(&self, finding: &LocatedFinding) -> bool {
        let Some(pod) = &finding.pod else { return true };
        let is_all_that_is_left = self.pods.is_empty() && finding.code == FindingCode::Diverged;
        let has_result = self.pods.iter().any(|row| row.name == *pod && row.state.has_result());
        // An earlier attempt in the same pod is a crash of its container.
        is_all_that_is_left || (has_result && finding.container.is_none())
    }

    fn doubt_of(&self, finding: &LocatedFinding) -> Option<Doubt> {
        use FindingCode::*;
        Some(match finding.code {
            ObjectiveMissing => Doubt::NoObjective,
            Diverged => Doubt::Diverged,
            Interrupted | Disrupted => Doubt::Interrupted,
            FailRuleMet => Doubt::FailRuleMet,
            SourceShared => Doubt::SourceShared,
            StopCutShort => Doubt::StopCutShort,
            InputSkipped if finding.is_harmless_skip(self.state == RunState::Stopped) => {
                return None;
            }
            DeliveryFailed if finding.is_about_viewer() => return None,
            InputSkipped | OutputDropped | LinesInterleaved | SourceUnreadable
            | CollectorFailed | LauncherLost | DeliveryFailed | OutcomeUnknown => Doubt::Incomplete,
            _ => return None,
        })
    }
}
