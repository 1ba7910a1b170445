//! What is wrong with one container of a pod.

use k8s_openapi::api::core::v1::{ContainerRestartRule, ContainerStateTerminated, ContainerStatus};

use super::{PodView, last_terminated, runs, terminated, with_detail};
use crate::health::{Finding, code};
use crate::spec::names::LAUNCHER;
use crate::summary::{LOST_NODE_EXIT_CODE, NEVER_STARTED_EXIT_CODE};

const KILL: i32 = 137;
const TERM: i32 = 143;

impl PodView {
    /// How a container ended, unless the kubelet is going to start it again.
    pub(super) fn final_end<'a>(
        &self,
        status: &'a ContainerStatus,
    ) -> Option<&'a ContainerStateTerminated> {
        let (end, spec) = (terminated(status)?, self.container(&status.name));
        let mut rules =
            spec.into_iter().flat_map(|spec| spec.restart_policy_rules.iter().flatten());
        let own_policy = spec.and_then(|spec| spec.restart_policy.as_deref());
        let restarts =
            match own_policy.or_else(|| self.pod.spec.as_ref()?.restart_policy.as_deref()) {
                Some("Never") => false,
                Some("OnFailure") => end.exit_code != 0,
                _ => true,
            };
        // Every action of a rule is some kind of restart.
        (!restarts && !rules.any(|rule| applies(rule, end.exit_code))).then_some(end)
    }

    pub(super) fn container_findings(
        &self,
        status: &ContainerStatus,
        init: bool,
    ) -> impl Iterator<Item = Finding> {
        let name = &status.name;
        let spec = self.container(name);
        let native_sidecar =
            init && spec.is_some_and(|spec| spec.restart_policy.as_deref() == Some("Always"));
        let ended_from_outside = native_sidecar
            || self.is_deleted()
            || self.status().is_some_and(|it| it.reason.is_some());
        let told_to_end = |end: &ContainerStateTerminated| {
            // A program chooses its own status on TERM: torchrun's is 1.
            ended_from_outside
                && (matches!(end.exit_code, KILL | TERM) || self.was_interrupted())
                && end.reason.as_deref() != Some(code::OOM_KILLED)
        };
        let now = terminated(status).filter(|end| end.exit_code != 0 && !told_to_end(end));
        // These two ends of a sidecar only repeat what the training container's status says.
        let is_echo = |end: &ContainerStateTerminated| {
            is_lost_with_node(end) || end.exit_code == i32::from(NEVER_STARTED_EXIT_CODE)
        };
        let now = now.filter(|end| !(native_sidecar && is_echo(end)));
        let before = last_terminated(status);
        // The kubelet makes this state up for a container that it has removed.
        let before = before.filter(|end| {
            end.exit_code != 0 && end.reason.as_deref() != Some("ContainerStatusUnknown")
        });
        let mut crash = now.or(before).map(|end| self.crash(name, end, init && !native_sidecar));
        let is_waiting = status.state.as_ref().is_some_and(|state| state.waiting.is_some());
        if let Some(crash) = crash.as_mut().filter(|_| now.is_none() && !is_waiting) {
            crash.message.insert_str(0, "before its last restart, ");
        }
        let waiting =
            status.state.as_ref().and_then(|state| state.waiting.as_ref()).and_then(|waiting| {
                let message = waiting.message.as_deref().filter(|message| !message.is_empty())?;
                Some(Finding::new(
                    waiting.reason.as_deref().unwrap_or("Waiting"),
                    format!("container {name} waits: {message}"),
                ))
            });
        crash
            .into_iter()
            .chain(waiting)
            .map(|finding| Finding { container: Some(name.clone()), ..finding })
    }

    fn crash(&self, name: &str, end: &ContainerStateTerminated, init: bool) -> Finding {
        let spec = self.container(name);
        let subject = format!("{}container {name}", if init { "init " } else { "" });
        let (code, message) = match end.reason.as_deref() {
            Some(code::OOM_KILLED) => {
                let limit =
                    spec.and_then(|spec| spec.resources.as_ref()?.limits.as_ref()?.get("memory"));
                let limit = limit.map_or("it has no limit of its own".into(), |limit| {
                    format!("its limit is {}", limit.0)
                });
                (code::OOM_KILLED, format!("{subject} ran out of memory and was killed; {limit}"))
            }
            _ if is_lost_with_node(end) => (
                code::NODE_LOST,
                format!("{subject} was lost with its node, as when that restarts or loses power"),
            ),
            reason => {
                let reason =
                    reason.filter(|reason| *reason != "Error").map(|reason| format!(" ({reason})"));
                let code = if init { code::INIT_CONTAINER_FAILED } else { code::CONTAINER_FAILED };
                (
                    code,
                    format!(
                        "{subject} {}{}",
                        exited_with(end.exit_code),
                        reason.unwrap_or_default()
                    ),
                )
            }
        };
        let is_ours = self.sidecar().is_some_and(|sidecar| sidecar.name == name);
        let mut finding =
            Finding::new(code, with_detail(message, end.message.as_deref().filter(|_| !is_ours)));
        if let Some(summary) =
            self.summary.as_ref().filter(|_| spec.is_some_and(|spec| runs(spec, LAUNCHER)))
        {
            finding.last_output.clone_from(&summary.last_output);
        }
        finding
    }
}

fn applies(rule: &ContainerRestartRule, exit_code: i32) -> bool {
    rule.exit_codes.as_ref().is_some_and(|codes| {
        let is_listed = codes.values.iter().flatten().any(|listed| *listed == exit_code);
        is_listed == (codes.operator == "In")
    })
}

fn is_lost_with_node(end: &ContainerStateTerminated) -> bool {
    end.exit_code == i32::from(LOST_NODE_EXIT_CODE) && end.reason.as_deref() == Some("Unknown")
}

pub fn exited_with(code: i32) -> String {
    let meaning = match code {
        126 => ", as for a program that can't be run",
        127 => ", as for a program that is not found",
        130 => ", as after SIGINT",
        132 => ", as after SIGILL",
        134 => ", as after SIGABRT",
        135 => ", as after SIGBUS",
        KILL => ", as after SIGKILL",
        139 => ", as after SIGSEGV",
        TERM => ", as after SIGTERM",
        _ => "",
    };
    format!("exited with code {code}{meaning}")
}
