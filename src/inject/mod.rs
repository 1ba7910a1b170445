//! Decides what happens to a pod or a Job at admission. Nothing here does I/O.
//!
//! [`decide`] takes a [`pod::Pod`] and its [`PodContext`]: the [`OperatorSettings`], and what was
//! read from the cluster. The pod's annotations (`labelled`) or its Trial (`trial_plan`) give a
//! `Plan`, which `apply` turns into a JSON Patch. The [`Answer`] is a [`Decision`], or else an
//! [`ImageQuery`] that the caller must put to a registry first. A decision has a [`Verdict`], and a
//! [`Code`] for the log and the metrics. [`job::decide`] gives a Trial's Job its failure policy.

mod annotations;
mod apply;
mod context;
mod decision;
mod destinations;
mod image;
pub mod job;
mod labelled;
mod launcher;
mod mounts;
pub mod near_misses;
mod patch;
mod plan;
pub mod pod;
mod repair;
mod resources;
mod save;
pub mod several_pods;
mod shell_words;
mod sidecar;
mod sidecar_end;
pub mod templates;
mod training_container;
pub mod trial;
mod trial_plan;
mod words;

pub use apply::Answer;
pub use context::{OperatorSettings, PodContext};
pub use decision::{Code, Decision, Note, Verdict};
pub use image::{ImageCommand, ImageQuery, PullPolicy};
pub use resources::{NamespaceLimits, Quantity, SidecarSize};
pub use words::MAX_TEXT_BYTES;

use crate::workload::{Trial, Workload};
use pod::Pod;
pub use trialtap_core::spec::names::{
    EXPERIMENT_LABEL, INJECT_LABEL, INJECTED_LABEL, JOB_NAME_LABEL, JOB_SET_LABEL, TRIAL_LABEL,
    TRIAL_SIDECAR,
};

/// Decides whether the pod is patched, skipped or denied.
pub fn decide(pod: &Pod, context: PodContext) -> Answer {
    if let Some(decision) = decide_without_plan(pod, context.trial) {
        let sidecar = pod.all_containers().find(|container| container.is_collector());
        let injected = sidecar.filter(|_| decision.code == Code::AlreadyInjected);
        let repair = injected.and_then(|sidecar| repair::answer(pod, sidecar, context));
        return repair.unwrap_or(Answer::Decided(decision));
    }
    let mut warnings = Vec::new();
    let plan = match context.trial {
        Some(trial) => trial_plan::plan(trial, pod, context, &mut warnings),
        None => labelled::plan(pod, context.settings, &mut warnings),
    };
    match plan {
        Ok(plan) => apply::apply(plan, pod, context, warnings),
        Err(cause) => Answer::Decided(Decision { warnings, ..Decision::deny(cause) }),
    }
}

/// The decision on what a TrainJob lays over its runtime's template. Only the annotations can be
/// checked, since the rest of the pod is not known.
pub fn decide_on_overlay(overlay: &Pod) -> Decision {
    if overlay.label(INJECT_LABEL) != Some("true") {
        return Decision::not_asked();
    }
    let mut warnings = Vec::new();
    let decision = annotations::of_labelled_pod(overlay, &mut warnings)
        .map_or_else(Decision::deny, |_| Decision::left_to_webhook());
    Decision { warnings, ..decision }
}

/// The decision for a pod that didn't ask, or that has a collector already.
fn decide_without_plan(pod: &Pod, trial: Option<&Trial>) -> Option<Decision> {
    if trial.is_none() && pod.label(INJECT_LABEL) != Some("true") {
        return Some(Decision::not_asked());
    }
    let sidecar = pod.all_containers().find(|container| container.is_collector());
    if trial.is_some() && sidecar.is_some_and(|sidecar| *sidecar.name != *TRIAL_SIDECAR) {
        let message = "the pod has a collector that doesn't report to Katib: \
            use the template as it was before `trialtap inject`";
        return Some(Decision::deny(Code::NameTaken.with(message)));
    }
    // Some of a Trial's pods get only labels, and no sidecar.
    let has_labels_of = |trial: &Trial| {
        pod.label(INJECTED_LABEL).is_some() && pod.label(TRIAL_LABEL) == Some(trial.name())
    };
    if sidecar.is_some() || trial.is_some_and(has_labels_of) {
        let reason = "it is injected already, and its annotations are not read again: \
            to change them, edit the original manifest and inject that";
        return Some(Decision::skip(Code::AlreadyInjected, reason));
    }
    if pod.container(TRIAL_SIDECAR).is_some()
        || trial.is_some_and(|trial| trial::has_katib_collector(trial, pod))
    {
        let warning = "Katib has injected this pod, so trialtap left it alone: \
            run `trialtap doctor` to see why";
        let skip = Decision::skip(Code::InjectedByKatib, "Katib has injected it");
        return Some(Decision { warnings: vec![Code::InjectedByKatib.with(warning)], ..skip });
    }
    None
}
