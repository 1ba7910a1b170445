//! Findings as Events, and back. Events are all that is left of a pod that was refused, or deleted with its job.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Event;

use super::{Finding, Report, State, code};
use crate::text::{clip, printable};

const OUTPUT_MARK: &str = "; last output: ";
const LINE_MARK: &str = " ⏎ ";
const MAX_LINES: usize = 8;

/// The Warning Events of a run, oldest first.
#[derive(Default)]
pub struct Events<'a> {
    /// trialtap's, on the run or on a Job below it.
    pub ours: Vec<&'a Event>,
    /// Kubernetes', on those or on a pod.
    pub others: Vec<&'a Event>,
    /// Those of `ours` that are on a Job below the run which has no pod.
    pub of_jobs_without_pods: Vec<&'a Event>,
}

impl Finding {
    /// One line of at most `limit` bytes. The last line of output, which holds a Python exception, always gets in.
    pub fn to_event_message(&self, limit: usize) -> String {
        let pod = self.pod.as_ref().map(|pod| format!("pod {pod}: ")).unwrap_or_default();
        let head = format!("{pod}{}", printable(&self.message));
        let mut lines = self
            .last_output
            .iter()
            .rev()
            .map(|line| printable(line.trim()))
            .filter(|line| !line.is_empty());
        let Some(last) = lines.next() else { return clip(&head, limit).into_owned() };
        let head = clip(&head, limit / 2);
        let room = limit - head.len() - OUTPUT_MARK.len();
        let mut output = clip(&last, room).into_owned();
        for line in lines.take(MAX_LINES - 1) {
            if line.len() + LINE_MARK.len() + output.len() > room {
                break;
            }
            output = format!("{line}{LINE_MARK}{output}");
        }
        format!("{head}{OUTPUT_MARK}{output}")
    }

    fn from_event(event: &Event) -> Self {
        let pod = event.related.as_ref().and_then(|pod| pod.name.clone());
        let message = event.message.as_deref().unwrap_or_default();
        let message = pod
            .as_ref()
            .and_then(|pod| message.strip_prefix(&format!("pod {pod}: ")))
            .unwrap_or(message);
        let (message, output) = message.split_once(OUTPUT_MARK).unwrap_or((message, ""));
        let last_output = output.split_terminator(LINE_MARK).map(str::to_owned).collect();
        Self { pod, last_output, ..Self::new(event.reason.as_deref().unwrap_or_default(), message) }
    }
}

impl Report {
    /// The findings that deserve an Event. A pod that someone ended on purpose does not, and a job's verdict does
    /// only where it says more than its pods do.
    pub fn warnings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| match finding.code.as_str() {
            code::DISRUPTED | code::DELETED | code::INTERRUPTED | code::NO_COLLECTOR => false,
            "SchedulingGated" | "RowsThinned" | "RecordThinned" => false,
            code::DEADLINE_EXCEEDED | code::NO_PRIMARY_POD | code::NOTHING_REPORTED => true,
            code::BACKOFF_LIMIT_EXCEEDED => self.max_attempts != Some(1),
            // Until then the collector may still be trying.
            "DeliveryFailed" => self
                .pods
                .iter()
                .any(|row| finding.pod.as_ref() == Some(&row.name) && row.state.has_ended()),
            _ => finding.pod.is_some(),
        })
    }

    /// Why a job's pod was ended from outside. An Event has to keep that, since the pod is about to go. A job that has
    /// failed ends its other pods by itself.
    pub fn disruption(&self) -> Option<&Finding> {
        let disruption = self.findings.iter().find(|finding| finding.is_disruption());
        disruption.filter(|finding| finding.code == code::DISRUPTED || self.state != State::Failed)
    }

    /// Whether Kubernetes' own Events may explain the state. trialtap's are of use in every state.
    pub fn needs_history(&self) -> bool {
        matches!(self.state, State::Pending | State::Failed)
    }

    /// Adds what only Events tell.
    pub fn add_history(&mut self, events: &Events) {
        let (disruptions, mut causes): (Vec<_>, Vec<_>) =
            self.news(&events.ours).partition(Finding::is_disruption);
        if self.needs_history() {
            self.take_causes(&mut causes, &events.others);
        } else {
            // One part of a JobSet or an MPIJob may run while the pods of another are refused.
            let is_open = |finding: &Finding| {
                self.state == State::Running && finding.code == code::INJECTION_DENIED
            };
            causes = self.news(&events.of_jobs_without_pods).filter(is_open).collect();
        }
        let mut findings = self.earlier_pods(disruptions);
        findings.append(&mut causes);
        findings.append(&mut self.findings);
        self.findings = findings;
    }

    /// The findings in these Events that the report does not have from the pods themselves.
    fn news(&self, events: &[&Event]) -> impl Iterator<Item = Finding> {
        let is_news = |finding: &Finding| match &finding.pod {
            Some(pod) => !self.pods.iter().any(|row| row.name == *pod),
            None => !self.has_finding(&finding.code),
        };
        events.iter().map(|event| Finding::from_event(event)).filter(is_news)
    }

    /// For a run that is pending or has failed: lets the causes from Events take the place of bare verdicts.
    fn take_causes(&mut self, causes: &mut Vec<Finding>, kubernetes_events: &[&Event]) {
        let crashed: BTreeSet<_> =
            causes.iter().filter(|finding| finding.is_crash()).map(|it| &it.pod).collect();
        if self.state == State::Failed {
            self.failed_pods = self.failed_pods.max(crashed.len() as u64);
        }
        if !crashed.is_empty() {
            self.findings.retain(|finding| finding.code != code::POD_FAILURE_POLICY);
        }
        if self.lacks_cause && causes.iter().any(|finding| finding.code != code::INJECTION_WARNING)
        {
            self.findings.clear();
        }
        if self.state == State::Pending
            && self.findings.is_empty()
            && (causes.is_empty() || !self.pods.is_empty())
        {
            // Such as a quota that refuses the pod, or a volume that can't be mounted.
            let of_pod = |event: &&&Event| event.involved_object.kind.as_deref() == Some("Pod");
            let current =
                kubernetes_events.iter().filter(|event| of_pod(event) != self.pods.is_empty());
            let latest =
                current.max_by_key(|event| event.last_timestamp.as_ref().map(|time| time.0));
            causes.extend(latest.map(|event| Finding::from_event(event)));
        }
    }

    /// One finding for each pod that was disrupted and has gone, and one for those of which only a count is left.
    fn earlier_pods(&mut self, mut disruptions: Vec<Finding>) -> Vec<Finding> {
        let mut pods = BTreeSet::new();
        disruptions.retain(|finding| pods.insert(finding.pod.clone()));
        disruptions.iter_mut().for_each(Finding::mark_as_earlier);
        let evicted =
            disruptions.iter().filter(|finding| finding.code == code::DISRUPTED).count() as u64;
        self.failed_pods -= evicted.min(self.gone_pods);
        let unexplained = self.gone_pods.saturating_sub(disruptions.len() as u64);
        if unexplained > 0 && !self.needs_history() {
            let message = format!(
                "{unexplained} of the job's earlier pods no longer exist: they were disrupted, or failed and were \
                 deleted. Their values are not counted"
            );
            disruptions.push(Finding::new(code::PODS_GONE, message));
        }
        disruptions
    }
}
