//! Mends a pod that has changed since it was injected.
//!
//! A template that `trialtap inject` wrote may be completed by a controller, as when a TrainJob
//! replaces its runtime's `command`. A later webhook may also add a container, and the API server
//! then calls trialtap again.

use trialtap_core::spec::Spec;
use trialtap_core::spec::names::{ENDS_WITH_LAUNCHER_VARIABLE, LAUNCHER, SHARED_DIR};

use super::decision::{Answer, Code};
use super::patch::Patch;
use super::patcher::{NotPatched, PodPatcher};
use super::pod::{Container, Pod};
use super::sidecar::ends_with_first_attempt;
use super::{PodContext, annotations, launcher};

/// None if the injected pod is right as it is.
pub fn answer(pod: &Pod, context: PodContext) -> Option<Answer> {
    let sidecar = pod.all_containers().find(|container| container.is_collector())?;
    let mut patcher = PodPatcher::new(pod, context);
    let was_withdrawn = withdraw_permission_to_end(pod, &mut patcher.patch);
    // A Trial's pod is never injected from a template.
    let result = match lacks_launcher(pod, sidecar).filter(|_| context.trial.is_none()) {
        Some(index) => restore_launcher(&mut patcher, index, sidecar),
        None if was_withdrawn => Ok(Code::SidecarKept),
        None => return None,
    };
    Some(patcher.finish(result))
}

/// Withdraws the sidecar's permission to end by itself, if the pod has changed so that it must not.
/// True if that added to the patch.
fn withdraw_permission_to_end(pod: &Pod, patch: &mut Patch) -> bool {
    let permission = pod.init_containers().iter().enumerate().find_map(|(index, it)| {
        let position = it.env.as_ref()?.iter().position(|variable| {
            *variable.name == *ENDS_WITH_LAUNCHER_VARIABLE
                && variable.value.is_some_and(|value| value.get() == r#""true""#)
        });
        Some((index, position?))
    });
    let Some((container, variable)) = permission.filter(|_| !ends_with_first_attempt(pod)) else {
        return false;
    };
    patch.add(format_args!("/spec/initContainers/{container}/env/{variable}/value"), "false");
    true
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

/// Gives the container at `index` a launcher that fits the sidecar's spec.
fn restore_launcher(
    patcher: &mut PodPatcher,
    index: usize,
    sidecar: &Container,
) -> Result<Code, NotPatched> {
    let json = sidecar.args().iter().skip_while(|word| ***word != *"--spec").nth(1);
    let spec = Spec::from_json(&json.map(|json| json.replace("$$", "$")).unwrap_or_default());
    let spec = spec.map_err(|error| Code::NameTaken.with(format!("{error}: inject it again")))?;
    let settings = annotations::read(patcher.pod, false, &mut Vec::new())?;
    // `inject` sees no LimitRange, so its sidecar has room for the whole spool.
    launcher::wrap(patcher, index, &spec, settings.shell_join == Some(true), None)?;
    Ok(Code::LauncherRestored)
}
