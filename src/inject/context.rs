//! What a decision depends on, beyond the pod itself.

use trialtap_core::spec::MlflowTarget;

use super::image::ImageCommand;
use super::resources::{NamespaceLimits, SidecarSize};
use crate::workload::{Job, Suggestion, Trial};

/// What the operator has chosen for all pods, with the flags of `serve`.
#[derive(Debug, Clone)]
pub struct OperatorSettings {
    /// The sidecar's image.
    pub image: String,
    pub sidecar_size: SidecarSize,
    /// Where Trials report their metrics, as `HOST:PORT`.
    pub db_manager: String,
    /// Whether a Trial's words are joined into one shell script, unless its pod says otherwise.
    pub shell_join: bool,
    /// How long a finished Trial waits for its metrics to be stored.
    pub delivery_timeout_seconds: u64,
    /// Whether Trials' Jobs are left without a failure policy.
    pub keep_retries: bool,
    /// Where a pod's run goes unless its annotations say otherwise.
    pub mlflow: Option<MlflowTarget>,
}

/// The operator's settings, and what has been read from the cluster for one pod.
#[derive(Clone, Copy)]
pub struct PodContext<'a> {
    pub settings: &'a OperatorSettings,
    pub namespace: &'a str,
    pub namespace_limits: &'a NamespaceLimits,
    /// The Trial that the pod belongs to.
    pub trial: Option<&'a Trial>,
    pub suggestion: Option<&'a Suggestion>,
    /// The pod's own job. It is read only for a pod that has rules.
    pub job: Option<&'a Job>,
    /// What the registry said, after an answer that the image is needed.
    pub image_command: Option<&'a ImageCommand>,
}

impl<'a> PodContext<'a> {
    /// The context of a pod for which nothing has been read.
    pub fn new(settings: &'a OperatorSettings, namespace: &'a str) -> Self {
        Self {
            settings,
            namespace,
            namespace_limits: NamespaceLimits::NONE,
            trial: None,
            suggestion: None,
            job: None,
            image_command: None,
        }
    }
}
