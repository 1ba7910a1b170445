//! What is wrong with one pod.

mod containers;
mod report;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    Container, ContainerStateTerminated, ContainerStatus, Pod, PodCondition, PodStatus,
};

use super::{Finding, PodRow, State, code, collector_findings};
use crate::finding::FindingCode;
use crate::spec::names::{COLLECTOR, TRIAL_LABEL, TRIAL_SIDECAR};
use crate::summary::{Outcome, Summary};
pub use containers::exited_with;

/// A pod, and what its collector last said.
#[derive(Debug, Clone)]
pub struct PodView {
    pub pod: Pod,
    /// From the termination message; while the sidecar runs, from its log, if that was read.
    pub summary: Option<Summary>,
    /// Why the sidecar's log could not be read.
    pub log_error: Option<String>,
}

impl PodView {
    pub fn new(pod: Pod) -> Self {
        let mut view = Self { pod, summary: None, log_error: None };
        let end = view
            .sidecar()
            .and_then(|it| terminated(it).or(last_terminated(it).filter(|_| view.has_ended())));
        let message = end.and_then(|end| end.message.as_deref());
        view.summary = message.and_then(|message| serde_json::from_str(message).ok());
        view
    }

    pub fn name(&self) -> &str {
        self.pod.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.pod.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn phase(&self) -> &str {
        self.status().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
    }

    pub fn is_deleted(&self) -> bool {
        self.pod.metadata.deletion_timestamp.is_some()
    }

    /// By trialtap or by Katib. Both label each pod of a Trial, even one that needs no collector.
    pub fn was_injected(&self) -> bool {
        self.has_collector()
            || self.label(TRIAL_LABEL).is_some()
            || self.container(TRIAL_SIDECAR).is_some()
    }

    /// Whether it has trialtap's own sidecar.
    pub fn has_collector(&self) -> bool {
        let mut init = self.pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten());
        init.any(|container| runs(container, COLLECTOR))
    }

    /// With no list of names, any metric will do.
    pub(super) fn has_objective(&self) -> bool {
        self.summary.as_ref().is_some_and(|Summary { objective, metrics, .. }| match objective {
            Some(name) => metrics.contains_key(name),
            None => !metrics.is_empty(),
        })
    }

    /// Whether it was ended from outside before its training had, whatever its status.
    pub(super) fn was_cut_short(&self) -> bool {
        self.was_interrupted() || (self.disruption().is_some() && self.phase() != "Succeeded")
    }

    fn was_interrupted(&self) -> bool {
        self.summary.as_ref().is_some_and(|summary| summary.has_finding(FindingCode::Interrupted))
    }

    /// The container whose log has a summary that the pod's status lacks.
    pub fn unread_sidecar(&self) -> Option<&str> {
        let started = |status: &&ContainerStatus| status.container_id.is_some();
        self.sidecar()
            .filter(|_| self.summary.is_none())
            .filter(started)
            .map(|status| status.name.as_str())
    }

    /// Whether only the sidecar is left, so that its summary is about to appear.
    pub fn awaits_summary(&self) -> bool {
        let running = self.sidecar().and_then(|status| status.state.as_ref()?.running.as_ref());
        running.is_some() && self.ordinary().all(|status| self.final_end(status).is_some())
    }

    pub fn ended_at(&self) -> Option<Timestamp> {
        let ends = self
            .init()
            .chain(self.ordinary())
            .filter_map(|status| terminated(status)?.finished_at.as_ref());
        ends.map(|time| time.0).max().filter(|_| self.has_ended())
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.phase(), "Succeeded" | "Failed")
    }

    /// Whether training has run and the pod has ended, but the collector has given no final summary.
    pub fn lacks_summary(&self) -> bool {
        let ran = |end: &ContainerStateTerminated| {
            matches!(end.reason.as_deref(), Some("Completed" | "Error" | "OOMKilled"))
        };
        let unfinished = self
            .summary
            .as_ref()
            .is_none_or(|it| matches!(it.outcome, Outcome::Pending | Outcome::Running));
        unfinished
            && self.has_ended()
            && self.sidecar().is_some()
            && self.ordinary().filter_map(terminated).any(ran)
    }

    pub fn restarts(&self) -> u64 {
        self.init()
            .chain(self.ordinary())
            .map(|status| u64::from(status.restart_count.unsigned_abs()))
            .sum()
    }

    pub fn state(&self) -> State {
        let crashed = |status| self.final_end(status).is_some_and(|end| end.exit_code != 0);
        match self.phase() {
            "Succeeded"
                if self.summary.as_ref().is_some_and(|it| it.outcome == Outcome::Stopped) =>
            {
                State::Stopped
            }
            "Succeeded" => State::Succeeded,
            "Failed" => State::Failed,
            // Another container may hold the pod for ever, but its end is settled.
            _ if self.ordinary().any(crashed) => State::Failed,
            "Pending" => State::Pending,
            _ => State::Running,
        }
    }

    /// An evicted or preempted pod is replaced, and is no failure.
    pub fn has_failed(&self) -> bool {
        self.state() == State::Failed && self.disruption().is_none()
    }

    pub fn row(&self) -> PodRow {
        PodRow { name: self.name().to_owned(), state: self.state(), restarts: self.restarts() }
    }

    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        if let Some(disruption) = self.disruption().filter(|_| self.was_cut_short()) {
            let cause = disruption.message.as_deref().or(disruption.reason.as_deref());
            findings.push(Finding::new(
                code::DISRUPTED,
                with_detail("the cluster ended the pod".into(), cause),
            ));
            findings.extend(
                self.summary.iter().flat_map(collector_findings).filter(Finding::is_disruption),
            );
        } else {
            findings.extend(self.own_finding());
            findings.extend(self.init().flat_map(|status| self.container_findings(status, true)));
            findings
                .extend(self.ordinary().flat_map(|status| self.container_findings(status, false)));
            findings.extend(self.summary.iter().flat_map(collector_findings));
            if self.lacks_summary() && !self.is_deleted() {
                let message = "the collector ended before it had read all the output, so metrics may be missing";
                findings.push(Finding::new(code::COLLECTOR_FAILED, message));
            }
            let unread = |error| {
                Finding::new(
                    code::LOG_UNREADABLE,
                    format!("the metrics so far can't be read: {error}"),
                )
            };
            findings.extend(self.log_error.as_ref().map(unread));
            let trained = self.state().has_result()
                || self.summary.as_ref().is_some_and(|it| it.outcome.has_result());
            if findings.iter().all(Finding::is_disruption) && self.is_deleted() && !trained {
                findings
                    .push(Finding::new(code::DELETED, "the pod was deleted before it had ended"));
            }
        }
        findings
            .into_iter()
            .map(|finding| Finding { pod: Some(self.name().to_owned()), ..finding })
            .collect()
    }

    fn own_finding(&self) -> Option<Finding> {
        let status = self.status()?;
        if let Some(reason) = &status.reason {
            return Some(Finding::new(reason, status.message.as_ref().unwrap_or(reason)));
        }
        if self.init().chain(self.ordinary()).next().is_some() {
            return None;
        }
        let changed =
            |condition: &&PodCondition| condition.last_transition_time.as_ref().map(|time| time.0);
        let latest =
            self.conditions().max_by_key(changed).filter(|condition| condition.status != "True")?;
        let message = latest
            .message
            .clone()
            .unwrap_or_else(|| format!("{} is {}", latest.type_, latest.status));
        Some(Finding::new(latest.reason.as_ref().unwrap_or(&latest.type_), message))
    }

    fn status(&self) -> Option<&PodStatus> {
        self.pod.status.as_ref()
    }

    fn init(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status().into_iter().flat_map(|status| status.init_container_statuses.iter().flatten())
    }

    fn ordinary(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status().into_iter().flat_map(|status| status.container_statuses.iter().flatten())
    }

    fn conditions(&self) -> impl Iterator<Item = &PodCondition> {
        self.status().into_iter().flat_map(|status| status.conditions.iter().flatten())
    }

    fn disruption(&self) -> Option<&PodCondition> {
        self.conditions()
            .find(|condition| condition.type_ == "DisruptionTarget" && condition.status == "True")
    }

    pub(super) fn never_restarts(&self) -> bool {
        self.pod.spec.as_ref().is_some_and(|spec| spec.restart_policy.as_deref() == Some("Never"))
    }

    fn container(&self, name: &str) -> Option<&Container> {
        let spec = self.pod.spec.as_ref()?;
        spec.init_containers
            .iter()
            .flatten()
            .chain(&spec.containers)
            .find(|container| container.name == name)
    }

    fn sidecar(&self) -> Option<&ContainerStatus> {
        self.init()
            .find(|status| self.container(&status.name).is_some_and(|spec| runs(spec, COLLECTOR)))
    }
}

fn terminated(status: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    status.state.as_ref()?.terminated.as_ref()
}

fn last_terminated(status: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    status.last_state.as_ref()?.terminated.as_ref()
}

fn runs(container: &Container, program: &str) -> bool {
    container.command.iter().flatten().next().is_some_and(|first| first == program)
}

fn with_detail(message: String, detail: Option<&str>) -> String {
    match detail.map(str::trim).filter(|detail| !detail.is_empty()) {
        Some(detail) => format!("{message}: {detail}"),
        None => message,
    }
}
