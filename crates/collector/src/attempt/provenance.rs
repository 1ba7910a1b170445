//! What an attempt ran and where, from its spec, its files and the variables that the kubelet sets.

use ring::rand::SystemRandom;
use trialtap_core::provenance::{CommandParameters, Parameters};
use trialtap_core::spec::Spec;
use trialtap_core::spec::names::{
    JOB_INDEX_VARIABLE, JOB_NAME_VARIABLE, JOB_UID_VARIABLE, NAMESPACE_VARIABLE, POD_NAME_VARIABLE,
};
use trialtap_core::summary::{JobIdentity, RunOrigin, Summary, json_bytes};
use trialtap_rundir::Attempt;

use crate::mlflow::MlflowVariables;

/// The summary is logged every few seconds, so it does not carry a long script.
const MAX_COMMAND_BYTES: usize = 2048;

/// The command and the parameters of an attempt, for its summary.
pub struct WhatRan {
    /// Empty if it is too long for a summary.
    command: Vec<String>,
    parameters: Parameters,
    /// The launcher may yet find values that the command's script computes.
    has_computed_parameters: bool,
}

impl WhatRan {
    pub fn of(spec: &Spec, attempt: &Attempt) -> Self {
        let mut command = if spec.wrapped { attempt.command() } else { spec.command.clone() };
        let found = CommandParameters::of(&command);
        let mut parameters = spec.parameters.clone();
        let known = if spec.wrapped { found.known() } else { found.known().without_variables() };
        parameters.fill_from(&known.clipped());
        if json_bytes(&command) > MAX_COMMAND_BYTES {
            command.clear();
        }
        Self { command, parameters, has_computed_parameters: found.computed().next().is_some() }
    }

    pub fn add_to(&self, summary: &mut Summary, attempt: &Attempt) {
        summary.command.clone_from(&self.command);
        summary.parameters.clone_from(&self.parameters);
        if self.has_computed_parameters {
            summary.parameters.fill_from(&attempt.computed_parameters());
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
