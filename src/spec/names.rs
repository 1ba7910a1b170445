//! The names by which an injected pod is known: the injection writes them, and the verdict looks for them.

/// Of trialtap's labels and annotations.
pub const PREFIX: &str = "trialtap.dev/";
pub const INJECT_LABEL: &str = "trialtap.dev/inject";
/// On every pod that was patched, even a Trial's pod that needs no sidecar.
pub const INJECTED_LABEL: &str = "trialtap.dev/injected";
pub const TRIAL_LABEL: &str = "katib.kubeflow.org/trial";
pub const EXPERIMENT_LABEL: &str = "katib.kubeflow.org/experiment";
pub const SIDECAR: &str = "metrics-collector";
/// Katib's UI and SDKs read the training output from the container of this name.
pub const TRIAL_SIDECAR: &str = "metrics-logger-and-collector";
pub const LAUNCHER: &str = "/trialtap/launch";
pub const COLLECTOR: &str = "/usr/local/bin/trialtap";
