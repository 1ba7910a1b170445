//! The state of a run or of a pod.

use serde::Serialize;

/// How far a run or a pod has got. docs/failures.md defines each state.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RunState {
    Pending,
    Running,
    Succeeded,
    /// A stop rule ended it.
    Stopped,
    /// It has ended without a result, and no further attempt will come.
    Failed,
}

impl RunState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }

    /// Whether it has ended well, so that its metrics are final.
    pub fn has_result(self) -> bool {
        matches!(self, Self::Succeeded | Self::Stopped)
    }

    /// Whether a user will ask why the run is in this state.
    pub(super) fn needs_cause(self) -> bool {
        matches!(self, Self::Pending | Self::Failed)
    }
}
