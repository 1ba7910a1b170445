//! The plan for a pod that asks for injection with the label.

use super::annotations::{self, invalid};
use super::context::OperatorSettings;
use super::decision::{Code, Note};
use super::plan::{CollectorChoice, CollectorPlan, Plan};
use super::pod::{Container, Pod};
use crate::spec::names::PREFIX;
use crate::spec::{Source, Spec};
use crate::text::clip;

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
/// Service meshes may put these first in a pod before trialtap sees it.
const MESH_PROXIES: [&str; 2] = ["istio-proxy", "linkerd-proxy"];
/// What Kubeflow's training jobs call the container that trains.
const FRAMEWORKS: [&str; 6] = ["pytorch", "tensorflow", "xgboost", "paddle", "jax", "mxnet"];

/// Makes the plan from the pod's annotations. An error is the cause of a denial.
pub fn plan(
    pod: &Pod,
    operator: &OperatorSettings,
    warnings: &mut Vec<Note>,
) -> Result<Plan<'static>, Note> {
    let settings = annotations::of_labelled_pod(pod, warnings)?;
    let index = match &settings.container {
        Some(name) => named_container(pod, name)?,
        None => default_container(pod, warnings)?,
    };
    annotations::warn_of_filters(&settings.filters, warnings);
    let wrap = settings.wrap;
    let shell_join = settings.shell_join.unwrap_or(false);

    let spec = settings.into_spec(operator.mlflow.as_ref());
    let mut spec = spec.map_err(|clash| invalid(clash.setting, clash.cause))?;
    spec.wrapped = is_wrapped(&spec, wrap, shell_join, &pod.spec.containers[index])?;
    if !spec.stop.is_empty() {
        pod.check_stays_stopped(index).map_err(|cause| invalid("stop", cause))?;
    }
    let choice = CollectorChoice::Sidecar { spec: Box::new(spec), shell_join };
    let collector = CollectorPlan { training_container: index, choice, checkpoints: None };
    Ok(Plan { collector: Some(collector), ..Plan::default() })
}

/// Whether the launcher goes in front of the command. `wrap` is the annotation of that name.
fn is_wrapped(
    spec: &Spec,
    wrap: Option<bool>,
    shell_join: bool,
    training: &Container,
) -> Result<bool, Note> {
    let needs_launcher = if *spec.reading.source() == Source::Stdout {
        Some("the source `stdout`: set trialtap.dev/source to a file, a directory or a URL")
    } else if !spec.stop.is_empty() {
        Some("stop rules: remove one of the two annotations")
    } else if !spec.fail.is_empty() {
        Some("`fail`: remove one of the two annotations")
    } else if shell_join {
        Some("`shell-join`: remove one of the two annotations")
    } else {
        None
    };
    match (wrap, needs_launcher) {
        (Some(false), Some(need)) => {
            Err(invalid("wrap", format!(r#""false" doesn't work with {need}"#)))
        }
        (Some(wrap), _) => Ok(wrap),
        (None, Some(_)) => Ok(true),
        // With no `command`, a launcher that is not needed would cost a call to the registry. A
        // saved run is worth that, since only the launcher can tell it how the command ended.
        (None, None) => Ok(!training.command().is_empty() || spec.save.is_some()),
    }
}

/// The position of the container that the annotation `container` names.
fn named_container(pod: &Pod, name: &str) -> Result<usize, Note> {
    pod.container(name).ok_or_else(|| {
        let name = clip(name, 63);
        let cause =
            format!("the pod has no container `{name}`: use one of {}", pod.container_names());
        Note { code: Code::NoSuchContainer, ..invalid("container", cause) }
    })
}

/// The position of the training container in a pod that names none.
fn default_container(pod: &Pod, warnings: &mut Vec<Note>) -> Result<usize, Note> {
    // Like kubectl, ignore a default that names no container.
    if let Some(index) = pod.annotation(DEFAULT_CONTAINER).and_then(|name| pod.container(name)) {
        return Ok(index);
    }
    let names = || pod.spec.containers.iter().map(|container| &*container.name).enumerate();
    let Some((index, chosen)) = names().find(|(_, name)| !MESH_PROXIES.contains(name)) else {
        let message = "the pod has no training container: add one to `containers`";
        return Err(Code::NoSuchContainer.with(message));
    };
    if let Some((likely_index, likely)) = names().find(|(_, name)| FRAMEWORKS.contains(name))
        && likely_index != index
    {
        warnings.push(Code::DoubtfulContainer.with(format!(
            "metrics are read from `{}`, not `{likely}`: set {PREFIX}container to choose",
            clip(chosen, 40)
        )));
    }
    Ok(index)
}
