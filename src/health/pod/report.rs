//! A report's part that comes from pods: their findings, and the metrics of one of them.

use super::PodView;
use crate::health::{PodFacts, Report, State};
use crate::summary::Outcome;

impl Report {
    pub fn of_pod(view: &PodView) -> Self {
        let mut report = Self::new(format!("pod/{}", view.name()), view.state());
        report.take_pods(std::slice::from_ref(view));
        report.attempt = view
            .summary
            .as_ref()
            .map(|summary| summary.attempt.into())
            .filter(|attempt| *attempt > 0);
        report
    }

    /// Takes the findings of all pods, and the metrics of the newest leading pod that ran or runs to its end.
    pub(in crate::health) fn take_pods(&mut self, pods: &[PodView]) {
        self.pods = pods.iter().map(PodView::row).collect();
        self.failed_pods = pods.iter().filter(|view| view.has_failed()).count() as u64;
        let rank = |view: &&PodView| {
            let leads =
                matches!(view.label("training.kubeflow.org/job-role"), Some("master" | "launcher"))
                    || view.label("batch.kubernetes.io/job-completion-index") == Some("0");
            let counts = view.state() != State::Failed && !view.was_cut_short();
            let has_metrics =
                view.summary.as_ref().is_some_and(|summary| !summary.metrics.is_empty());
            let created = view.pod.metadata.creation_timestamp.as_ref().map(|time| time.0);
            (counts, view.has_objective(), has_metrics, leads, created)
        };
        let chosen = pods.iter().filter(|view| view.sidecar().is_some()).max_by_key(rank);
        for view in pods {
            let mut findings = view.findings();
            let is_superseded = chosen
                .is_some_and(|chosen| chosen.name() != view.name() && !chosen.was_cut_short());
            if let Some(disruption) =
                findings.iter_mut().find(|finding| is_superseded && finding.is_disruption())
            {
                disruption.mark_as_earlier();
            }
            self.findings.extend(findings);
        }
        if let Some(summary) = chosen.and_then(|view| view.summary.as_ref()) {
            self.take_metrics(summary);
            if self.state == State::Succeeded && summary.outcome == Outcome::Stopped {
                self.state = State::Stopped;
            }
        }
    }

    /// Drops the findings about a metric that one of `pods` lacks, where another of `all` has it or still may.
    pub(in crate::health) fn keep_what_the_run_lacks<'a>(
        &mut self,
        pods: &[PodView],
        all: impl Iterator<Item = &'a PodFacts> + Clone,
    ) {
        let job_has_ended = self.state.has_ended();
        self.findings.retain(|finding| {
            let is_own = |view: &&PodView| finding.pod.as_deref() == Some(view.name());
            let Some(own) = finding.awaits_value().then(|| pods.iter().find(is_own)).flatten()
            else {
                return true;
            };
            let own = PodFacts::of(own);
            !all.clone().any(|other| other.makes_up_for(finding, &own, job_has_ended))
        });
    }
}
