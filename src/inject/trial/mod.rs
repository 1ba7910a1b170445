//! The fields of Katib's Trial and Suggestion that injection reads.

mod plan;

use indexmap::IndexMap;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::pod::{Owner, Pod};
use super::{EXPERIMENT_LABEL, SIDECAR, TRIAL_LABEL};

/// Labels that operators give to one pod of a job only, each with the values for which that holds.
const LABELS_OF_ONE_POD: [(&str, &[&str]); 2] = [
    ("training.kubeflow.org/job-role", &["master", "launcher"]),
    ("training.kubeflow.org/replica-type", &["master", "chief", "launcher"]),
];
const INDEX_LABEL: &str = "batch.kubernetes.io/job-completion-index";
const REPLICATED_JOB_LABEL: &str = "jobset.sigs.k8s.io/replicatedjob-name";

#[derive(Debug, Deserialize)]
pub struct Trial {
    metadata: Metadata,
    spec: TrialSpec,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    #[serde(default, deserialize_with = "nullable")]
    labels: IndexMap<String, String>,
    #[serde(default, deserialize_with = "nullable")]
    owner_references: Vec<Owner>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TrialSpec {
    #[serde(deserialize_with = "nullable")]
    primary_pod_labels: IndexMap<String, String>,
    primary_container_name: String,
    #[serde(deserialize_with = "nullable")]
    objective: Objective,
    #[serde(deserialize_with = "nullable")]
    metrics_collector: MetricsCollector,
    #[serde(deserialize_with = "nullable")]
    early_stopping_rules: Vec<Rule>,
    #[serde(deserialize_with = "nullable")]
    run_spec: RunSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Objective {
    r#type: String,
    objective_metric_name: String,
    #[serde(deserialize_with = "nullable")]
    additional_metric_names: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct MetricsCollector {
    #[serde(deserialize_with = "nullable")]
    collector: CollectorSpec,
    #[serde(deserialize_with = "nullable")]
    source: SourceSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CollectorSpec {
    kind: String,
    custom_collector: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SourceSpec {
    #[serde(deserialize_with = "nullable")]
    file_system_path: FileSystemPath,
    #[serde(deserialize_with = "nullable")]
    filter: FilterSpec,
    http_get: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct FileSystemPath {
    path: String,
    kind: String,
    format: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FilterSpec {
    #[serde(deserialize_with = "nullable")]
    metrics_format: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    name: String,
    value: String,
    comparison: String,
    start_step: u64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct RunSpec {
    kind: String,
    #[serde(deserialize_with = "nullable")]
    spec: JobSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct JobSpec {
    parallelism: Option<Value>,
    completions: Option<Value>,
    backoff_limit: Option<IgnoredAny>,
    backoff_limit_per_index: Option<IgnoredAny>,
    pod_failure_policy: Option<IgnoredAny>,
    pod_replacement_policy: Option<Value>,
}

/// Also reads an Experiment, which has the same `spec.algorithm` and the same name.
#[derive(Debug, Deserialize)]
pub struct Suggestion {
    spec: SuggestionSpec,
}

#[derive(Debug, Deserialize)]
struct SuggestionSpec {
    #[serde(default, deserialize_with = "nullable")]
    algorithm: Algorithm,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Algorithm {
    algorithm_name: String,
    /// Only `suggestion_trial_dir` is kept of the settings.
    #[serde(rename = "algorithmSettings", deserialize_with = "trial_directory")]
    trial_directory: Option<String>,
}

/// Go writes an empty list, map or pointer as `null`.
fn nullable<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

fn trial_directory<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let settings: Vec<Value> = nullable(deserializer)?;
    let named = settings.iter().filter(|setting| setting["name"] == "suggestion_trial_dir");
    Ok(named
        .filter_map(|setting| setting["value"].as_str())
        .find(|path| !path.is_empty())
        .map(str::to_owned))
}

impl Trial {
    pub const API_VERSION: &str = "kubeflow.org/v1beta1";

    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// The name of both the Experiment and its Suggestion.
    pub fn experiment(&self) -> Option<&str> {
        self.metadata.labels.get(EXPERIMENT_LABEL).map(String::as_str)
    }

    pub fn experiment_uid(&self) -> Option<&str> {
        self.metadata
            .owner_references
            .iter()
            .find(|owner| owner.kind == "Experiment")
            .map(|owner| owner.uid.as_str())
    }

    pub fn primary_container(&self) -> &str {
        &self.spec.primary_container_name
    }

    /// Whether the pod gets a collector. Only then does the Suggestion matter.
    pub fn collects_from(&self, pod: &Pod) -> bool {
        self.is_primary(pod) && self.spec.metrics_collector.collector.kind != "Push"
    }

    fn is_primary(&self, pod: &Pod) -> bool {
        self.spec.primary_pod_labels.iter().all(|(key, value)| pod.label(key) == Some(value))
    }

    /// Whether its primary pods get the launcher. Those of the other kinds report by themselves.
    pub fn wraps_command(&self) -> bool {
        !matches!(self.spec.metrics_collector.collector.kind.as_str(), "Push" | "Custom")
    }

    /// Whether it is certain that only one pod at a time reports.
    fn has_sole_reporter(&self) -> bool {
        let (RunSpec { kind, spec }, labels) = (&self.spec.run_spec, &self.spec.primary_pod_labels);
        let has_one_pod =
            [&spec.parallelism, &spec.completions].into_iter().flatten().all(|count| count == 1);
        let selects_leader = |(key, values): &(&str, &[&str])| {
            labels.get(*key).is_some_and(|it| values.contains(&&**it))
        };
        match kind.as_str() {
            "Job" => has_one_pod || labels.contains_key(INDEX_LABEL),
            "TrainJob" => {
                labels.contains_key(INDEX_LABEL) && labels.contains_key(REPLICATED_JOB_LABEL)
            }
            _ => LABELS_OF_ONE_POD.iter().any(selects_leader),
        }
    }

    /// Whether the Trial's job is of the kind that gets the failure policy, and leaves the choice to trialtap.
    pub fn leaves_retries_open(&self) -> bool {
        self.spec.run_spec.kind == "Job" && !self.sets_retries()
    }

    /// Whether the user chose how failed pods are retried. The Job itself can't tell: it has defaults by now.
    pub(super) fn sets_retries(&self) -> bool {
        let retries = &self.spec.run_spec.spec;
        retries
            .backoff_limit
            .or(retries.backoff_limit_per_index)
            .or(retries.pod_failure_policy)
            .is_some()
            || retries.pod_replacement_policy.as_ref().is_some_and(|policy| policy != "Failed")
    }

    /// Whether Katib has added a collector whose name a user's own container could have too.
    pub(super) fn has_katib_collector(&self, pod: &Pod) -> bool {
        let custom = self.spec.metrics_collector.collector.custom_collector["name"].as_str();
        pod.label(TRIAL_LABEL).is_some() && pod.container(custom.unwrap_or(SIDECAR)).is_some()
    }
}
