//! What is to be done to a pod, whether its annotations or its Trial asked for it.

use serde_json::Value;
use trialtap_core::spec::{Source, Spec};

/// The changes to a pod, before they are checked against it and written as a patch.
#[derive(Default)]
pub struct Plan<'a> {
    pub labels: Vec<(&'a str, &'a str)>,
    /// The position of the container that gets its Trial's name in a variable.
    pub trial_name_container: Option<usize>,
    /// `None` for a Trial's pod that gets no collector.
    pub collector: Option<CollectorPlan<'a>>,
}

/// The collector that a pod gets, and the container that it reads from.
pub struct CollectorPlan<'a> {
    /// The position of the training container.
    pub training_container: usize,
    pub choice: CollectorChoice<'a>,
    pub checkpoints: Option<CheckpointVolume<'a>>,
}

/// Whose collector it is.
pub enum CollectorChoice<'a> {
    /// trialtap's own.
    Sidecar { spec: Box<Spec>, shell_join: bool },
    /// The container of a Trial's `Custom` collector, and the path that it reads.
    Custom { container: &'a Value, source: Option<Source> },
}

/// The volume through which population-based training hands checkpoints from Trial to Trial.
pub struct CheckpointVolume<'a> {
    pub claim: String,
    pub sub_path: String,
    pub mount_path: &'a str,
}
