//! Findings as Events, and back. Events are all that is left of a pod that was refused, or deleted with its job.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Event;

use super::{Finding, Report, State, code};
use crate::text::{clip, printable};

const OUTPUT_MARK: &str = "; last output: ";
const LINE_MARK: &str = " ⏎ ";
const MAX_LINES: usize = 8;

impl Finding {
    /// One line of at most `limit` bytes. The last line of output, which holds a Python exception, always gets in.
    pub fn to_event_message(&self, limit: usize) -> String {
        let pod = self.pod.as_ref().map(|pod| format!("pod {pod}: ")).unwrap_or_default();
        let head = format!("{pod}{}", printable(&self.message));
        let mut lines =
            self.last_output.iter().rev().map(|line| printable(line.trim())).filter(|line| !line.is_empty());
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
        let message = pod.as_ref().and_then(|pod| message.strip_prefix(&format!("pod {pod}: "))).unwrap_or(message);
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
            code::DISRUPTED | code::DELETED | code::NO_COLLECTOR | "SchedulingGated" => false,
            code::DEADLINE_EXCEEDED => true,
            code::BACKOFF_LIMIT_EXCEEDED => self.max_attempts != Some(1),
            // Until then the collector may still be trying.
            "DeliveryFailed" => {
                self.pods.iter().any(|row| finding.pod.as_ref() == Some(&row.name) && row.state.has_ended())
            }
            _ => finding.pod.is_some(),
        })
    }

    pub fn needs_history(&self) -> bool {
        matches!(self.state, State::Pending | State::Failed)
    }

    /// Adds what only Events tell. `ours` are trialtap's on the run; `others` are Kubernetes' on it or its pods.
    pub fn add_history(&mut self, ours: &[&Event], others: &[&Event]) {
        let is_present = |pod: &String| self.pods.iter().any(|row| row.name == *pod);
        let is_news = |finding: &Finding| match &finding.pod {
            Some(pod) => !is_present(pod),
            None => !self.has_finding(&finding.code),
        };
        let mut news: Vec<_> = ours.iter().map(|event| Finding::from_event(event)).filter(is_news).collect();
        let crashed: BTreeSet<_> = news.iter().filter(|finding| finding.is_crash()).map(|it| &it.pod).collect();
        if self.state == State::Failed {
            self.failed_pods = self.failed_pods.max(crashed.len() as u64);
        }
        if self.state == State::Pending && self.findings.is_empty() && (news.is_empty() || !self.pods.is_empty()) {
            // Such as a quota that refuses the pod, or a volume that can't be mounted.
            let of_pod = |event: &&&Event| event.involved_object.kind.as_deref() == Some("Pod");
            let current = others.iter().filter(|event| of_pod(event) != self.pods.is_empty());
            let latest = current.max_by_key(|event| event.last_timestamp.as_ref().map(|time| time.0));
            news.extend(latest.map(|event| Finding::from_event(event)));
        }
        news.append(&mut self.findings);
        self.findings = news;
    }
}
