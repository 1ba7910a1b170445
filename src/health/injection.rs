//! Why a pod has no collector, and settings that are where the webhook does not look. The server never sees such
//! pods and jobs, so these findings make no Events.

use serde_json::Value;

use super::katib::{collector_kind, is_primary};
use super::{Finding, PodView, Report, code, text};
use crate::spec::names::{INJECT_LABEL, PREFIX};

const TEMPLATE: &str = "the pod template (in a Job, spec.template.metadata)";

impl Report {
    /// `owners` are the objects above the pods, as far as they are known. Call it last: these findings explain no
    /// failure, and must not stand in for one that does.
    pub fn add_injection(&mut self, owners: &[&Value], pods: &[PodView]) {
        let trial = owners.iter().find(|owner| owner["kind"] == "Trial");
        // It is usual to label only the master of several pods.
        let any_asks =
            pods.iter().any(|view| view.was_injected() || view.label(INJECT_LABEL).is_some());
        for view in pods.iter().filter(|view| !view.was_injected()) {
            let cause = match (trial, view.label(INJECT_LABEL)) {
                (Some(trial), _) => missed_trial(trial, view),
                (None, Some(value)) => Some(missed_label(value)),
                (None, None) => (!any_asks).then(|| no_label(owners)),
            };
            self.findings.extend(cause.map(|cause| Finding {
                pod: Some(view.name().to_owned()),
                ..Finding::new(code::NO_COLLECTOR, format!("no metrics are collected: {cause}"))
            }));
        }
        if !pods.is_empty() {
            self.findings
                .extend(owners.iter().filter_map(|owner| ignored_annotations(owner, pods)));
        }
    }
}

fn missed_trial(trial: &Value, view: &PodView) -> Option<String> {
    let has_its_own = matches!(collector_kind(trial), "Push" | "Custom");
    let namespace = text(&trial["metadata"]["namespace"]);
    (is_primary(trial, view) && !has_its_own).then(|| {
        format!(
            "neither trialtap nor Katib injected this Trial's pod. Check the namespace's labels with \
             `trialtap doctor -n {namespace}`, and the server with `trialtap doctor`"
        )
    })
}

fn missed_label(value: &str) -> String {
    match value {
        "true" => format!(
            "the pod has the label {INJECT_LABEL}, but the webhook never saw it: trialtap was not registered when it \
             was created, or leaves out its namespace. Run `trialtap doctor`, then create it again"
        ),
        _ => format!(
            "the label {INJECT_LABEL} is {value:?}, and only \"true\" counts. Set that, and create it again"
        ),
    }
}

fn no_label(owners: &[&Value]) -> String {
    match owners.iter().find(|owner| owner["metadata"]["labels"][INJECT_LABEL].is_string()) {
        Some(owner) => format!(
            "the label {INJECT_LABEL} is on {}, and pods don't inherit it. Move it to {TEMPLATE}, and create the job \
             again",
            own_metadata(owner)
        ),
        None => format!(
            "the pod has no label {INJECT_LABEL}: \"true\". Add it to the labels of {}, and create it again",
            if owners.is_empty() { "the pod" } else { TEMPLATE }
        ),
    }
}

/// Some tools copy annotations to both places, which does no harm.
fn ignored_annotations(owner: &Value, pods: &[PodView]) -> Option<Finding> {
    let is_on_pod = |key: &str| {
        pods.iter().any(|view| {
            view.pod.metadata.annotations.as_ref().is_some_and(|it| it.contains_key(key))
        })
    };
    let keys = owner["metadata"]["annotations"].as_object()?.keys().map(String::as_str);
    let ignored = keys
        .filter(|key| key.starts_with(PREFIX) && !is_on_pod(key))
        .collect::<Vec<_>>()
        .join(", ");
    let message = format!(
        "annotations on {} have no effect. Move {ignored} to {TEMPLATE}",
        own_metadata(owner)
    );
    (!ignored.is_empty()).then(|| Finding::new(code::IGNORED_ANNOTATION, message))
}

/// Without the name, so that the Trials of an Experiment share one message.
fn own_metadata(owner: &Value) -> String {
    format!("the {}'s own metadata", text(&owner["kind"]))
}
