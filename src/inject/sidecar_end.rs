//! Whether the sidecar may end by itself once training has, so that the pod ends sooner.

use std::sync::LazyLock;

use serde_json::{Value, json};
use trialtap_core::spec::Spec;
use trialtap_core::spec::names::ENDS_WITH_LAUNCHER_VARIABLE;

use super::patch::Patch;
use super::pod::{Container, Pod};

/// The item of the sidecar's `env` that allows it.
pub static PERMISSION: LazyLock<Value> =
    LazyLock::new(|| json!({"name": ENDS_WITH_LAUNCHER_VARIABLE, "value": "true"}));

/// With `export-port` the sidecar stays, so that Prometheus may still scrape the final values.
pub fn is_allowed(spec: &Spec, pod: &Pod) -> bool {
    spec.wrapped && spec.export_port.is_none() && ends_with_first_attempt(pod)
}

/// True if nothing keeps the pod running once training has ended, however it ends. Another native
/// sidecar would, for long enough that the kubelet restarts trialtap's.
///
/// Under `OnFailure` a success is final too. But there a restart of the sidecar would count toward
/// the Job's `backoffLimit`, so a slow container runtime could fail a Job that has succeeded.
fn ends_with_first_attempt(pod: &Pod) -> bool {
    let is_one_container = matches!(&*pod.spec.containers, [only] if only.restart_policy.is_none());
    let mut native_sidecars = pod.init_containers().iter().filter(|it| it.restart_policy.is_some());
    is_one_container
        && native_sidecars.all(Container::is_collector)
        && pod.spec.restart_policy.as_deref() == Some("Never")
}

/// Withdraws the permission if an injected pod has it, and has since changed so that it must not.
/// True if that added to the patch.
pub fn withdraw(pod: &Pod, patch: &mut Patch) -> bool {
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
