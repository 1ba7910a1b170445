//! What to collect from a run. The webhook writes it, and the collector reads it.
//!
//! A [`Spec`] is the whole of it. Its [`Reading`] says which [`MetricNames`] to read, from which
//! [`Source`], and in which [`Format`] or with which [`Filter`]s. Its [`StopRules`] and
//! [`FailRules`] end the run early, and its [`KatibTarget`] says where a Trial reports. Its
//! [`MlflowTarget`] names a server that gets the run as it goes on. Users give these as annotations
//! or flags, which [`settings`] defines. [`names`] has the labels and paths of an injected pod.

mod destinations;
mod filter;
pub mod names;
mod reading;
mod rule_syntax;
#[cfg(test)]
mod rule_tests;
mod rules;
pub mod settings;

use serde::{Deserialize, Serialize};

pub use destinations::{
    MlflowChoice, MlflowTarget, MlflowUrl, parse_experiment_name, parse_secret_name,
};
pub use filter::{Filter, LinePattern};
pub use reading::{Format, MetricNames, Reading, Source};
pub use rules::{FailRules, MetricRule, RuleCondition, StopRules};

pub use crate::goal::Goal;
use crate::provenance::Parameters;
use crate::summary::{self, RunPlace};

/// Version 2 adds `fail`, and the stop rules with `or`, `not falling` and `not rising`.
const VERSION: u32 = 2;

/// What the collector is to do. As JSON it is an argument of the sidecar, so its form is versioned.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    #[serde(flatten)]
    pub reading: Reading,
    #[serde(default, skip_serializing_if = "StopRules::is_empty")]
    pub stop: StopRules,
    #[serde(default, skip_serializing_if = "FailRules::is_empty")]
    pub fail: FailRules,
    /// Whether the launcher is in front of the command. If not, the collector learns that training
    /// has ended only from the TERM that it gets.
    pub wrapped: bool,
    /// Whether the launcher keeps the lines of each process apart.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub split_writers: bool,
    /// Whether the settings came as flags, so that advice must name flags. A sidecar's never do.
    #[serde(skip)]
    pub is_from_flags: bool,
    /// The bytes of termination message that the kubelet keeps for the sidecar.
    pub summary_limit: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<KatibTarget>,
    /// The setting `goal`. A Trial's goal is in `trial`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub goal: Option<Goal>,
    /// The parameters that are not in the command: the setting `params`, and a Trial's assignments.
    #[serde(default, skip_serializing_if = "Parameters::is_empty")]
    pub parameters: Parameters,
    /// The masked command of a container that has no launcher to tell it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// The directory under which the run is saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub save: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mlflow: Option<MlflowTarget>,
    /// It is kept with the run even if there is no server, for a later `export`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mlflow_experiment: Option<String>,
    /// The port on which Prometheus is served the latest values.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub export_port: Option<u16>,
    /// Whether this collector posts to the status of its pod's TrainJob.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub trainer_status: bool,
    /// Where the run is, as far as that is known before a pod exists. The sidecar's variables tell
    /// the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<RunPlace>,
}

/// Where and how a Katib Trial's result is reported.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KatibTarget {
    pub name: String,
    /// Stop rules on the objective compare its best value so far, as Katib's do.
    pub goal: Goal,
    /// `HOST:PORT`
    pub db_manager: String,
    /// `HOST:PORT`, for a Trial with stop rules.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub early_stopping: Option<String>,
    /// Whether the Trial has one primary pod at a time. If so, any rows that Katib has for it
    /// already are those of an earlier pod.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sole_reporter: bool,
}

/// Why a spec can't be read.
#[derive(Debug, thiserror::Error)]
pub enum SpecError {
    #[error(
        "the spec has version {0} and this collector reads up to version {VERSION}: \
         run the sidecar from the same image as the webhook (serve --image)"
    )]
    Newer(u32),
    #[error("the spec is not valid: {0}")]
    Invalid(#[from] serde_json::Error),
}

impl Spec {
    /// A wrapped command with no rule and no Trial.
    pub fn new(reading: Reading) -> Self {
        Self {
            reading,
            stop: StopRules::default(),
            fail: FailRules::default(),
            wrapped: true,
            split_writers: false,
            is_from_flags: false,
            summary_limit: summary::MAX_BYTES,
            trial: None,
            goal: None,
            parameters: Parameters::default(),
            command: Vec::new(),
            save: None,
            mlflow: None,
            mlflow_experiment: None,
            export_port: None,
            trainer_status: false,
            place: None,
        }
    }

    pub fn from_json(json: &str) -> Result<Self, SpecError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        // The version is read first, since a newer spec may not parse at all.
        match serde_json::from_str::<Versioned>(json)?.version {
            newer if newer > VERSION => Err(SpecError::Newer(newer)),
            _ => Ok(serde_json::from_str(json)?),
        }
    }

    /// Writes the oldest version that can hold the spec. So an older collector still takes all that
    /// it can do, and refuses a rule that it would otherwise pass over.
    pub fn to_json(&self) -> String {
        #[derive(Serialize)]
        struct WithVersion<'a> {
            version: u32,
            #[serde(flatten)]
            spec: &'a Spec,
        }
        let version = if self.fail.is_empty() && self.stop.fit_version_1() { 1 } else { VERSION };
        serde_json::to_string(&WithVersion { version, spec: self })
            .expect("a spec holds only strings, numbers and lists")
    }

    pub fn has_rules(&self) -> bool {
        !self.stop.is_empty() || !self.fail.is_empty()
    }

    /// The metric of each stop rule and each fail rule.
    pub fn metrics_of_rules(&self) -> Vec<String> {
        self.stop.metrics().chain(self.fail.metrics()).map(str::to_owned).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_spec_is_refused_by_its_version() {
        let error =
            Spec::from_json(r#"{"version":3,"metrics":{"new":"shape"}}"#).unwrap_err().to_string();
        assert!(error.contains("version 3") && error.contains("same image"), "{error}");
    }

    #[test]
    fn only_a_spec_with_a_rule_that_version_1_lacks_has_version_2() {
        for (stop, fail, version) in [
            ("", "", 1),
            ("a<1, b>2 after 3", "", 1),
            ("a<1 or b>2", "", 2),
            ("a not rising 2", "", 2),
            ("", "silent 1m", 2),
        ] {
            let mut spec = settings::SettingValues::default().into_spec(None).ok().unwrap();
            (spec.stop, spec.fail) = (stop.parse().unwrap(), fail.parse().unwrap());
            let json = spec.to_json();
            assert!(json.starts_with(&format!(r#"{{"version":{version},"#)), "{json}");
            assert_eq!(Spec::from_json(&json).unwrap(), spec);
        }
    }
}
