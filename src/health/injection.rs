//! Why a pod has no collector, and which annotations are where the webhook does not look. The
//! server never sees such pods and jobs, so these findings make no Events.

use trialtap_core::finding::FindingCode;
use trialtap_core::spec::names::{INJECT_LABEL, PREFIX};

use super::evidence::Subject;
use super::located::LocatedFinding;
use super::pod::PodView;
use crate::workload::{AnyWorkload, Trial, Workload};

const TEMPLATE: &str = "the pod template (in a Job, spec.template.metadata)";

/// `NoCollector` for each pod that should have one and has none, then `IgnoredAnnotation` for each
/// object that has any. `owners` are the objects above the subject.
pub(super) fn findings(subject: Subject, owners: &[AnyWorkload]) -> Vec<LocatedFinding> {
    let pods = subject.training_pods();
    if pods.is_empty() {
        return Vec::new();
    }
    let trial = match subject {
        Subject::Trial { trial, .. } => Some(trial),
        _ => owners.iter().find_map(AnyWorkload::as_trial),
    };
    let mut workloads = subject.workloads();
    workloads.extend(owners.iter().map(AnyWorkload::as_workload));
    let any_pod_asks =
        pods.iter().any(|view| view.was_injected() || view.label(INJECT_LABEL).is_some());

    let mut findings = Vec::new();
    for view in pods.iter().filter(|view| !view.was_injected()) {
        let cause = match (trial, view.label(INJECT_LABEL)) {
            (Some(trial), _) if !needs_collector(trial, view) => continue,
            (Some(trial), _) => why_trial_was_missed(trial),
            (None, Some(value)) => why_label_had_no_effect(value),
            // It is usual to label only the master of several pods.
            (None, None) if any_pod_asks => continue,
            (None, None) => where_to_put_label(&workloads),
        };
        let message = format!("no metrics are collected: {cause}");
        findings.push(LocatedFinding::new(FindingCode::NoCollector, message).in_pod(view.name()));
    }
    findings.extend(workloads.iter().filter_map(|workload| ignored_annotations(*workload, pods)));
    findings
}

fn needs_collector(trial: &Trial, view: &PodView) -> bool {
    view.is_primary_pod_of(trial) && !trial.collector_kind().reports_by_itself()
}

fn why_trial_was_missed(trial: &Trial) -> String {
    let namespace = trial.metadata.namespace.as_deref().unwrap_or_default();
    format!(
        "neither trialtap nor Katib injected this Trial's pod. Check the namespace's labels with \
         `trialtap doctor -n {namespace}`, and the server with `trialtap doctor`"
    )
}

fn why_label_had_no_effect(value: &str) -> String {
    if value == "true" {
        format!(
            "the pod has the label {INJECT_LABEL}, but the webhook never saw it: trialtap was not \
             registered when it was created, or leaves out its namespace, as it does its own. Run \
             `trialtap doctor`, then create it again"
        )
    } else {
        format!(
            "the label {INJECT_LABEL} is {value:?}, and only \"true\" counts. Set that, and create \
             it again"
        )
    }
}

/// The advice for a pod with no label. `workloads` are the objects above the pod.
fn where_to_put_label(workloads: &[&dyn Workload]) -> String {
    let labelled = workloads.iter().find(|it| it.metadata().label(INJECT_LABEL).is_some());
    if let Some(labelled) = labelled {
        return format!(
            "the label {INJECT_LABEL} is on {}, and pods don't inherit it. Move it to {TEMPLATE}, \
             and create the job again",
            own_metadata(*labelled)
        );
    }
    let place = if workloads.is_empty() { "the pod" } else { TEMPLATE };
    format!(
        "the pod has no label {INJECT_LABEL}: \"true\". Add it to the labels of {place}, and \
         create it again"
    )
}

/// A finding for trialtap's annotations that are on the object and on none of the pods. Some tools
/// copy annotations to both places, which does no harm.
fn ignored_annotations(workload: &dyn Workload, pods: &[PodView]) -> Option<LocatedFinding> {
    let is_on_a_pod = |key: &str| pods.iter().any(|view| view.has_annotation(key));
    let ours = workload.metadata().annotation_keys().filter(|key| key.starts_with(PREFIX));
    let ignored: Vec<_> = ours.filter(|key| !is_on_a_pod(key)).collect();
    if ignored.is_empty() {
        return None;
    }
    let message = format!(
        "annotations on {} have no effect. Move {} to {TEMPLATE}",
        own_metadata(workload),
        ignored.join(", ")
    );
    Some(LocatedFinding::new(FindingCode::IgnoredAnnotation, message))
}

/// Names an object's metadata by kind alone, so that an Experiment's Trials share one message.
fn own_metadata(workload: &dyn Workload) -> String {
    format!("the {}'s own metadata", workload.kind())
}
