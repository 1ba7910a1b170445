//! The reports of one metric that were `nan` or `inf`, and whether they are a divergence.

use serde::{Deserialize, Serialize};
use trialtap_core::goal::Goal;
use trialtap_core::summary::{NonFinite, NotFiniteStreak};

use crate::observations::Step;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NotFiniteReports {
    pub total: u64,
    /// Those since the metric's last value. None if its last report was a value.
    pub streak: Option<NotFiniteStreak>,
}

impl NotFiniteReports {
    pub fn add(&mut self, kind: NonFinite, step: Option<Step>) {
        self.total += 1;
        let streak = self.streak.get_or_insert_with(|| NotFiniteStreak {
            latest: kind,
            reports: 0,
            since_step: step.and_then(Step::to_json),
        });
        streak.reports += 1;
        streak.latest = kind;
    }
}

/// True for one report that the next may well show to be harmless. Loss scaling makes a loss `inf`
/// now and then, and a gradient's norm `inf` or `nan`.
pub fn may_be_loss_scaling(name: &str, is_objective: bool, streak: &NotFiniteStreak) -> bool {
    let is_result = is_objective || Goal::implied_by(name).is_some();
    streak.reports == 1 && !(is_result && streak.latest == NonFinite::Nan)
}
