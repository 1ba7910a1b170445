//! Mends a pod that has changed since it was injected.
//!
//! A template that `trialtap inject` wrote may be completed by a controller, as when a TrainJob
//! replaces its runtime's `command`. A later webhook may also add a container, and the API server
//! then calls trialtap again.

use std::borrow::Cow;

use trialtap_core::spec::Spec;
use trialtap_core::spec::names::{LAUNCHER, SHARED_DIR};

use super::apply::Answer;
use super::context::PodContext;
use super::decision::{Code, Decision, Note, Verdict};
use super::image::ImageQuery;
use super::launcher::{self, LauncherChoices};
use super::patch::Patch;
use super::pod::{Container, Pod};
use super::{annotations, sidecar_end};

/// None if the pod, which has this `sidecar`, is right as it is.
pub fn answer(pod: &Pod, sidecar: &Container, context: PodContext) -> Option<Answer> {
    let mut patch = Patch::new();
    let mut code = sidecar_end::withdraw(pod, &mut patch).then_some(Code::SidecarKept);
    // A Trial's pod is never injected from a template.
    if let Some(index) = lacks_launcher(pod, sidecar).filter(|_| context.trial.is_none()) {
        let training = &pod.spec.containers[index];
        match command(pod, training, sidecar, context) {
            Ok(Some(words)) => patch.add(format_args!("/spec/containers/{index}/command"), words),
            Ok(None) => {
                let query = ImageQuery::new(pod, training);
                return Some(Answer::NeedsImage { query, warnings: Vec::new() });
            }
            Err(cause) => return Some(Answer::Decided(Decision::deny(cause))),
        }
        code = Some(Code::LauncherRestored);
    }
    Some(Answer::Decided(Decision::new(code?, Verdict::Patch(patch.finish()))))
}

/// The position of the container that was given the launcher, if its command no longer has it.
fn lacks_launcher(pod: &Pod, sidecar: &Container) -> Option<usize> {
    let volume = shared_volume(sidecar)?;
    // Only a container that gets the launcher mounts that volume.
    let index = pod.spec.containers.iter().position(|it| shared_volume(it) == Some(volume))?;
    let training = &pod.spec.containers[index];
    // Argo puts its own program in front of the command, and KubeRay moves it into a script.
    let mut words = training.command().iter().chain(training.args());
    (!words.any(|word| word.contains(LAUNCHER))).then_some(index)
}

fn shared_volume<'a>(container: &'a Container) -> Option<&'a str> {
    container.mounts().iter().find(|mount| *mount.mount_path == *SHARED_DIR).map(|it| &*it.name)
}

/// The command with a launcher that fits the sidecar's spec.
fn command<'a>(
    pod: &Pod,
    training: &'a Container,
    sidecar: &Container,
    context: PodContext,
) -> Result<Option<Vec<Cow<'a, str>>>, Note> {
    let json = sidecar.args().iter().skip_while(|word| ***word != *"--spec").nth(1);
    let spec = Spec::from_json(&json.map(|json| json.replace("$$", "$")).unwrap_or_default());
    let spec = spec.map_err(|error| Code::NameTaken.with(format!("{error}: inject it again")))?;
    let shell_join = annotations::of_labelled_pod(pod, &mut Vec::new())?.shell_join == Some(true);
    // `inject` sees no LimitRange, so its sidecar has room for the whole spool.
    let choices = LauncherChoices { spec: &spec, shell_join, spool_limit_mib: None };
    launcher::command(pod, training, context, choices)
}
