//! What an attempt ran and where, from its spec, its files and the variables that the kubelet sets.

use std::time::SystemTime;

use ring::rand::SystemRandom;
use trialtap_core::finding::{Finding, FindingCode};
use trialtap_core::provenance::{CommandParameters, Parameters};
use trialtap_core::spec::Spec;
use trialtap_core::spec::names::{
    JOB_INDEX_VARIABLE, JOB_NAME_VARIABLE, JOB_UID_VARIABLE, NAMESPACE_VARIABLE, POD_NAME_VARIABLE,
};
use trialtap_core::summary::{JobIdentity, RunOrigin, Summary, json_bytes};
use trialtap_rundir::{Attempt, Entry, FoundParameters};

use crate::mlflow::MlflowVariables;

/// The summary is logged every few seconds, so it does not carry a long script.
const MAX_COMMAND_BYTES: usize = 2048;

/// The command and the parameters of an attempt, for its summary.
pub struct WhatRan<'a> {
    spec: &'a Spec,
    /// Empty if it is too long for a summary.
    command: Vec<String>,
    /// What the command's words alone tell, for a container with no launcher, or a full disk.
    from_words: FoundParameters,
    /// What the launcher has found, and when it wrote that.
    from_launcher: Option<(SystemTime, FoundParameters)>,
}

impl<'a> WhatRan<'a> {
    pub fn of(spec: &'a Spec, attempt: &Attempt) -> Self {
        let mut command = if spec.wrapped { attempt.command() } else { spec.command.clone() };
        let found = CommandParameters::of(&command);
        let mut parameters = found.known().clipped();
        let mut unknown = Vec::from_iter(found.computed().map(str::to_owned));
        if !spec.wrapped {
            let unexpanded = [spec.parameters.with_variables(), parameters.with_variables()];
            unknown.extend(unexpanded.iter().flat_map(Parameters::iter).map(|it| it.0.to_owned()));
            parameters = parameters.without_variables();
        }
        if json_bytes(&command) > MAX_COMMAND_BYTES {
            command.clear();
        }
        let is_distributed = found.is_distributed;
        let from_words = FoundParameters { parameters, unknown, is_distributed, findings: vec![] };
        Self { spec, command, from_words, from_launcher: None }
    }

    /// Takes what the launcher has found since the last call. A clock's tick may hold two writes, so
    /// the file `may_be_final` whatever its time.
    pub fn refresh(&mut self, attempt: &Attempt, may_be_final: bool) {
        let Ok(written) = attempt.modified(Entry::Parameters) else { return };
        if may_be_final || self.from_launcher.as_ref().is_none_or(|(known, _)| *known != written) {
            self.from_launcher = attempt.parameters().map(|found| (written, found));
        }
    }

    fn found(&self) -> &FoundParameters {
        self.from_launcher.as_ref().map_or(&self.from_words, |(_, found)| found)
    }

    pub fn is_distributed(&self) -> bool {
        self.spec.is_distributed || self.found().is_distributed
    }

    /// `printed` are the settings in the output. The summary must have its outcome and its metrics.
    pub fn add_to(&self, summary: &mut Summary, printed: &Parameters) {
        summary.command.clone_from(&self.command);
        summary.parameters = self.spec.parameters.clone().without_variables();
        let found = self.found();
        summary.parameters.fill_from(&found.parameters);
        summary.is_distributed = self.is_distributed();
        summary.findings.extend_from_slice(&found.findings);
        if !printed.is_empty() {
            // A dump may hold the time or the host, which differ between attempts.
            summary.parameters_checksum = Some(summary.parameters.checksum());
            let mut printed = printed.clone();
            printed.retain(|name, _| found.unknown.iter().all(|unknown| unknown != name));
            summary.parameters.fill_from(&printed);
        }
        let is_unknown = |name: &&String| summary.parameters.get(name).is_none();
        summary.unknown_parameters = found.unknown.iter().filter(is_unknown).cloned().collect();
        // Trainings that print no steps show in no other way.
        if summary.parameters.get("multirun") == Some("true")
            && summary.metrics.values().any(|metric| metric.count > 1)
            && summary.parameters.iter().any(|(_, value)| value.contains([',', '(']))
            && !summary.has_finding(FindingCode::SeveralTrainings)
        {
            summary.findings.push(Finding::several_trainings("it has Hydra's --multirun"));
        }
    }
}

/// None for an attempt that is neither kept nor sent anywhere that would need a name for it.
pub fn origin_of(spec: &Spec, attempt: u32) -> Option<RunOrigin> {
    let mut place = spec.place.clone().or(spec.mlflow.as_ref().map(|_| Default::default()))?;
    if place.directory.is_none() {
        place.namespace = pod_variable(NAMESPACE_VARIABLE);
        place.pod = pod_variable(POD_NAME_VARIABLE);
        place.index = pod_variable(JOB_INDEX_VARIABLE);
        // A template that `trialtap inject` has patched had no owner yet.
        place.job = place.job.or_else(own_batch_job);
    }
    let id = ring::rand::generate(&SystemRandom::new()).ok()?.expose();
    let mut origin = RunOrigin::new(u128::from_le_bytes(id), place, attempt);
    origin.experiment = spec.mlflow_experiment.clone().or_else(|| {
        let named = MlflowVariables::of(spec.mlflow.as_ref()?).experiment_name();
        Some(named.unwrap_or_else(|| origin.place.default_experiment()))
    });
    Some(origin)
}

fn own_batch_job() -> Option<JobIdentity> {
    let (name, uid) = pod_variable(JOB_NAME_VARIABLE).zip(pod_variable(JOB_UID_VARIABLE))?;
    Some(JobIdentity { kind: "Job".to_owned(), name, uid })
}

/// The kubelet gives a variable an empty value if the pod lacks the label that it is taken from.
pub fn pod_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
