//! Why a run's values are no result to choose, however good they look.

use trialtap_core::finding::{FindingCode, SkipReason};
use trialtap_core::goal::Goal;

use super::report::Report;
use super::state::RunState;

/// What keeps a run from being the best one. As text, it completes "a run that …".
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display)]
pub enum Flaw {
    #[strum(serialize = "failed")]
    Failed,
    #[strum(serialize = "was interrupted")]
    Interrupted,
    #[strum(serialize = "shared its source with another run")]
    SharedSource,
    #[strum(serialize = "ended on nan or inf")]
    NotFinite,
    #[strum(serialize = "may have ended on nan or inf")]
    PerhapsNotFinite,
    #[strum(serialize = "ended in an unknown way")]
    UnknownEnd,
}

impl Report {
    /// The flaw of this run's result, when it is ranked by `objective`.
    pub fn flaw(&self, objective: Option<&str>) -> Option<Flaw> {
        let is_shown = |pod: Option<&str>| match pod {
            // With no pod left and no value, an Event is all that tells how the run ended.
            _ if self.pods.is_empty() && self.metrics.is_empty() => true,
            Some(pod) => self.metrics_from.as_deref() == Some(pod),
            None => self.pods.is_empty(),
        };
        let own_findings = || self.findings.iter().filter(|it| is_shown(it.pod.as_deref()));
        let mut shown_pod = self.pods.iter().filter(|row| is_shown(Some(&row.name)));
        // A model whose loss has diverged still has an accuracy.
        let is_decisive = |name: &String| {
            objective == Some(name) || Goal::implied_by(name) == Some(Goal::Minimize)
        };
        // A summary with no times is of a release that did not note where a `nan` came.
        let has_unplaced_nan = self.started.is_none()
            && own_findings().any(|it| it.has_skipped(SkipReason::NotFinite));

        if own_findings().any(|finding| finding.is_disruption()) {
            Some(Flaw::Interrupted)
        } else if self.state == RunState::Failed
            || (!self.state.has_result() && shown_pod.any(|row| row.state == RunState::Failed))
        {
            Some(Flaw::Failed)
        } else if own_findings().any(|finding| finding.code == FindingCode::SourceShared) {
            Some(Flaw::SharedSource)
        } else if self.not_finite.iter().any(is_decisive) {
            Some(Flaw::NotFinite)
        } else if has_unplaced_nan {
            Some(Flaw::PerhapsNotFinite)
        } else {
            self.has_finding(&FindingCode::OutcomeUnknown).then_some(Flaw::UnknownEnd)
        }
    }
}
