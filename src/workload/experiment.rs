//! Katib's Experiment, and the Suggestion that runs its search algorithm.

use serde::{Deserialize, Deserializer};

use super::lenient::{lenient, nullable};
use super::trial::{NameAndValue, Objective};
use super::{Conditions, ObjectMetadata};

/// A search over parameters, which makes one Trial for each set that it tries.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Experiment {
    pub api_version: String,
    pub kind: String,
    pub metadata: ObjectMetadata,
    pub spec: ExperimentSpec,
    #[serde(deserialize_with = "nullable")]
    pub status: ExperimentStatus,
}

/// An Experiment's `spec`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct ExperimentSpec {
    #[serde(deserialize_with = "nullable")]
    pub objective: Objective,
}

/// An Experiment's `status`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExperimentStatus {
    pub conditions: Conditions,
    #[serde(deserialize_with = "nullable")]
    pub current_optimal_trial: OptimalTrial,
}

/// The Trial that Katib ranks first so far.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OptimalTrial {
    pub best_trial_name: Option<String>,
}

/// A Suggestion. An Experiment can be read as one, since it has the same `spec.algorithm`.
#[derive(Debug, Deserialize)]
pub struct Suggestion {
    pub spec: SuggestionSpec,
}

/// A Suggestion's `spec`.
#[derive(Debug, Deserialize)]
pub struct SuggestionSpec {
    #[serde(default, deserialize_with = "nullable")]
    pub algorithm: SearchAlgorithm,
}

/// The algorithm that suggests parameters.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SearchAlgorithm {
    pub algorithm_name: String,
    /// The setting `suggestion_trial_dir`: where a Trial finds the checkpoint that it starts from.
    /// The other settings are dropped, because the server caches Suggestions.
    #[serde(rename = "algorithmSettings", deserialize_with = "trial_directory")]
    pub trial_directory: Option<String>,
}

fn trial_directory<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let settings: Vec<NameAndValue> = lenient(deserializer)?;
    let is_directory =
        |it: &NameAndValue| it.name == "suggestion_trial_dir" && !it.value.is_empty();
    Ok(settings.into_iter().find(is_directory).map(|setting| setting.value))
}
