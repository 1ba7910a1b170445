//! What a pod's spec says of its command and its collector.

use trialtap_core::provenance::CommandParameters;
use trialtap_core::spec::Spec;
use trialtap_core::spec::names::{INDEX_LABEL, INJECTED_LABEL};
use trialtap_core::summary::RunPlace;

use super::containers::secrets_in;
use super::view::PodView;
use crate::health::report::Report;
use crate::workload::{Owner, place_of_pod};

impl PodView {
    /// The pod's index in an Indexed Job.
    pub fn index(&self) -> Option<&str> {
        self.label(INDEX_LABEL)
    }

    /// Where the pod is, for one whose collector has not noted that.
    pub fn place(&self) -> RunPlace {
        let metadata = &self.pod.metadata;
        let owners = Vec::from_iter(metadata.owner_references.iter().flatten().map(Owner::from));
        RunPlace {
            namespace: metadata.namespace.clone(),
            pod: metadata.name.clone(),
            image: self.wrapped_container().and_then(|training| training.image.clone()),
            index: self.index().map(str::to_owned),
            ..place_of_pod(|key| self.label(key), &owners)
        }
    }

    /// What the pod's sidecar was told to collect.
    pub fn collector_spec(&self) -> Option<Spec> {
        let args = self.container(&self.sidecar()?.name)?.args.as_ref()?;
        let escaped = args.iter().skip_while(|word| *word != "--spec").nth(1)?;
        serde_json::from_str(&escaped.replace("$$", "$")).ok()
    }

    /// Fills in what the summary does not say of the command: the pod has not started, or the
    /// termination message had no room.
    pub(super) fn add_what_ran(&self, report: &mut Report) {
        let has_all_parameters = self
            .summary
            .as_ref()
            .is_some_and(|summary| summary.started.is_some() && summary.omitted_parameters == 0);
        if report.summary.command.is_empty()
            && let Some(training) = self.wrapped_container()
        {
            report.summary.command = secrets_in(training).masked_command(&self.wrapped_words());
        }
        if !has_all_parameters {
            report.summary.parameters_checksum = Some(report.summary.training_id());
            let found = CommandParameters::of(&report.summary.command).known();
            report.summary.parameters.fill_from(&found.without_variables().clipped());
        }
        report.labels = self.pod.metadata.labels.clone().unwrap_or_default();
        report.labels.remove(INJECTED_LABEL);
        report.image = self.wrapped_container().and_then(|training| training.image.clone());
        if let Some(index) = self.index().filter(|_| !self.is_rank()) {
            report.summary.parameters.add_index(index);
        }
    }

    /// The words after the launcher's own, before the kubelet has expanded them.
    pub(super) fn wrapped_words(&self) -> Vec<String> {
        let Some(training) = self.wrapped_container() else { return Vec::new() };
        let command = training.command.iter().flatten().skip_while(|word| *word != "--").skip(1);
        command.chain(training.args.iter().flatten()).cloned().collect()
    }
}
