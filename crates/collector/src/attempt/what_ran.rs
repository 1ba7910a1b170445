//! The command and the parameters of an attempt, for its summary.

use trialtap_core::provenance::{CommandParameters, Parameters};
use trialtap_core::spec::Spec;
use trialtap_core::summary::{Summary, json_bytes};
use trialtap_rundir::Attempt;

/// The summary is logged every few seconds, so it does not carry a long script.
const MAX_COMMAND_BYTES: usize = 2048;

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
