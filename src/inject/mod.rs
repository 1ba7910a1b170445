//! Decides what happens to a pod: its annotations or its Trial give a plan, and the plan gives a patch.

mod annotations;
mod budget;
mod decision;
mod image;
pub mod job;
mod mounts;
pub mod near_misses;
mod patch;
mod plan;
pub mod pod;
mod resources;
mod shell_words;
mod sidecar;
pub mod templates;
pub mod trial;

pub use decision::{Code, Decision, Note, Verdict};
pub use image::{ImageCommand, ImageQuery, PullPolicy};
use pod::Pod;
pub use resources::{Quantity, Resources};

use crate::spec::names::{COLLECTOR, LAUNCHER};
pub use crate::spec::names::{
    EXPERIMENT_LABEL, INJECT_LABEL, INJECTED_LABEL, SIDECAR, TRIAL_LABEL, TRIAL_SIDECAR,
};
use crate::workload::{Suggestion, Trial, Workload};

/// Linux starts no program with a longer argument. Annotations are held to the same, since they become one.
pub const MAX_TEXT_BYTES: usize = 128 * 1024 - 1;

const SHARED_DIR: &str = "/trialtap";
const RUN_DIR: &str = "/trialtap/run";

/// The operator's choices.
#[derive(Debug, Clone)]
pub struct Settings {
    pub image: String,
    pub resources: Resources,
    /// `HOST:PORT`
    pub db_manager: String,
    pub shell_join: bool,
    pub delivery_timeout_seconds: u64,
    pub keep_retries: bool,
}

/// What is known beyond the pod itself.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub settings: &'a Settings,
    pub namespace: &'a str,
    /// The sidecar's, which a LimitRange may have moved from those of the settings.
    pub resources: &'a Resources,
    pub trial: Option<&'a Trial>,
    pub suggestion: Option<&'a Suggestion>,
    /// The answer to an earlier decision's `image_query`.
    pub image_command: Option<&'a ImageCommand>,
}

impl<'a> Context<'a> {
    pub fn new(settings: &'a Settings, namespace: &'a str) -> Self {
        Self {
            settings,
            namespace,
            resources: &settings.resources,
            trial: None,
            suggestion: None,
            image_command: None,
        }
    }
}

pub fn decide(pod: &Pod, context: Context) -> Decision {
    if let Some(decision) = passed_over(pod, context.trial) {
        return decision;
    }
    let mut warnings = Vec::new();
    let plan = match context.trial {
        Some(trial) => trial::plan(trial, pod, context, &mut warnings),
        None => annotations::plan(pod, &mut warnings),
    };
    let decision = plan.and_then(|plan| plan.apply(pod, context, &mut warnings));
    Decision { warnings, ..decision.unwrap_or_else(Decision::deny) }
}

/// The decision for a pod that didn't ask, or that has a collector already.
fn passed_over(pod: &Pod, trial: Option<&Trial>) -> Option<Decision> {
    if trial.is_none() && pod.label(INJECT_LABEL) != Some("true") {
        return Some(Decision::not_asked());
    }
    let sidecar = pod.all_containers().find(
        |container| matches!(container.command(), [program, verb] if **program == *COLLECTOR && **verb == *"collect"),
    );
    let marked = |trial: &Trial| {
        pod.label(INJECTED_LABEL).is_some() && pod.label(TRIAL_LABEL) == Some(trial.name())
    };
    if trial.is_some() && sidecar.is_some_and(|sidecar| *sidecar.name != *TRIAL_SIDECAR) {
        let message = "the pod has a collector that doesn't report to Katib: \
            use the template as it was before `trialtap inject`";
        return Some(Decision::deny(Code::NameTaken.with(message)));
    }
    if sidecar.is_some() || trial.is_some_and(marked) {
        let reason = "it is injected already, and its annotations are not read again: \
            to change them, edit the original manifest and inject that";
        return Some(Decision::skip(Code::AlreadyInjected, reason));
    }
    if pod.container(TRIAL_SIDECAR).is_some()
        || trial.is_some_and(|trial| trial::has_katib_collector(trial, pod))
    {
        let warning = "Katib has injected this pod, so trialtap left it alone: run `trialtap doctor` to see why";
        let skip = Decision::skip(Code::InjectedByKatib, "Katib has injected it");
        return Some(Decision { warnings: vec![Code::InjectedByKatib.with(warning)], ..skip });
    }
    None
}

/// The kubelet expands `$(NAME)` and `$$` in `command` and `args`. This gives the text that expands to `text`.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}
