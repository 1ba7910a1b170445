//! Katib's Trial: one run of a job, with one set of parameters.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;
use trialtap_core::spec::Goal;
use trialtap_core::spec::names::EXPERIMENT_LABEL;

use super::job::Job;
use super::lenient::{lenient, nullable};
use super::{Condition, Conditions, ObjectMetadata};

/// A Trial. Its job has the same name.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a Trial")]
pub struct Trial {
    pub api_version: String,
    pub kind: String,
    pub metadata: ObjectMetadata,
    pub spec: TrialSpec,
    #[serde(deserialize_with = "lenient")]
    pub status: TrialStatus,
}

impl Trial {
    /// The name of both its Experiment and its Suggestion.
    pub fn experiment(&self) -> Option<&str> {
        self.metadata.label(EXPERIMENT_LABEL)
    }

    pub fn experiment_uid(&self) -> Option<&str> {
        let owners = &self.metadata.owner_references;
        owners.iter().find(|owner| owner.kind == "Experiment").map(|owner| owner.uid.as_str())
    }

    pub fn collector_kind(&self) -> CollectorKind {
        self.spec.metrics_collector.collector.kind
    }

    /// Whether the Trial's job is a batch Job whose user has left its retries to trialtap.
    pub fn leaves_retries_open(&self) -> bool {
        self.spec.run_spec.kind == "Job" && !self.sets_retries()
    }

    /// Whether the user chose how failed pods are retried. Only the Trial can tell, since the API
    /// server gives the Job its defaults before a webhook sees it.
    pub fn sets_retries(&self) -> bool {
        let job = &self.spec.run_spec.spec;
        job.backoff_limit.is_some()
            || job.backoff_limit_per_index.is_some()
            || job.pod_failure_policy.is_some()
            || job.pod_replacement_policy.as_ref().is_some_and(|policy| policy != "Failed")
    }

    /// The condition that says that the Trial has ended without a result.
    pub fn failure(&self) -> Option<&Condition> {
        self.status.conditions.first_true(&["Failed", "Killed", "MetricsUnavailable"])
    }

    pub fn was_stopped_early(&self) -> bool {
        self.status.conditions.first_true(&["EarlyStopped"]).is_some()
    }

    pub fn has_succeeded(&self) -> bool {
        self.status.conditions.first_true(&["Succeeded"]).is_some()
    }

    /// Whether Katib's controller has marked the Trial as ended, in whichever way.
    pub fn has_ended(&self) -> bool {
        self.failure().is_some() || self.was_stopped_early() || self.has_succeeded()
    }

    /// Each of the Trial's `primaryPodLabels` as `KEY=VALUE`, the form that a label selector has.
    pub fn primary_label_terms(&self) -> Vec<String> {
        self.spec.primary_pod_labels.iter().map(|(key, value)| format!("{key}={value}")).collect()
    }

    /// Whether a pod has all of the Trial's `primaryPodLabels`. `label` gives the pod's labels.
    pub fn is_primary_pod<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.spec.primary_pod_labels.iter().all(|(key, value)| label(key) == Some(value))
    }
}

/// A Trial's `spec`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct TrialSpec {
    /// The labels of the pods that print the metrics.
    #[serde(deserialize_with = "nullable")]
    pub primary_pod_labels: IndexMap<String, String>,
    pub primary_container_name: String,
    #[serde(deserialize_with = "nullable")]
    pub objective: Objective,
    #[serde(deserialize_with = "nullable")]
    pub metrics_collector: MetricsCollector,
    #[serde(deserialize_with = "nullable")]
    pub early_stopping_rules: Vec<EarlyStoppingRule>,
    #[serde(deserialize_with = "lenient")]
    pub parameter_assignments: Vec<NameAndValue>,
    /// The job as the user wrote it, without the API server's defaults.
    #[serde(deserialize_with = "lenient")]
    pub run_spec: Job,
}

/// What an Experiment and each of its Trials optimise.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Objective {
    r#type: String,
    pub objective_metric_name: String,
    #[serde(deserialize_with = "nullable")]
    pub additional_metric_names: Vec<String>,
    /// Which value of each metric counts: `min`, `max` or `latest`.
    #[serde(deserialize_with = "lenient")]
    pub metric_strategies: Vec<NameAndValue>,
}

impl Objective {
    /// `None` if its `type` is neither `minimize` nor `maximize`.
    pub fn goal(&self) -> Option<Goal> {
        match self.r#type.as_str() {
            "minimize" => Some(Goal::Minimize),
            "maximize" => Some(Goal::Maximize),
            _ => None,
        }
    }
}

/// An item of one of Katib's lists of settings.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, expecting = "a name and a value")]
pub struct NameAndValue {
    pub name: String,
    pub value: String,
}

/// How a Trial's metrics are collected, and from where.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, expecting = "an object")]
pub struct MetricsCollector {
    #[serde(deserialize_with = "nullable")]
    pub collector: CollectorSpec,
    #[serde(deserialize_with = "nullable")]
    pub source: SourceSpec,
}

/// A Trial's `metricsCollector.collector`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct CollectorSpec {
    pub kind: CollectorKind,
    /// The container of a `Custom` collector. It is untyped, since it goes into the pod as it is.
    pub custom_collector: Value,
}

/// The kinds of collector that Katib offers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub enum CollectorKind {
    #[default]
    StdOut,
    File,
    TensorFlowEvent,
    PrometheusMetric,
    /// A container of the user's own reports to Katib.
    Custom,
    /// The training code reports to Katib.
    Push,
    Unknown,
}

impl From<String> for CollectorKind {
    fn from(name: String) -> Self {
        match name.as_str() {
            "" | "StdOut" => Self::StdOut,
            "File" => Self::File,
            "TensorFlowEvent" => Self::TensorFlowEvent,
            "PrometheusMetric" => Self::PrometheusMetric,
            "Custom" => Self::Custom,
            "Push" => Self::Push,
            _ => Self::Unknown,
        }
    }
}

impl CollectorKind {
    /// Whether the user's own code reports to Katib, so that trialtap adds no sidecar or launcher.
    pub fn reports_by_itself(self) -> bool {
        matches!(self, Self::Custom | Self::Push)
    }
}

/// A Trial's `metricsCollector.source`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct SourceSpec {
    #[serde(deserialize_with = "nullable")]
    pub file_system_path: FileSystemPath,
    #[serde(deserialize_with = "nullable")]
    pub filter: FilterSpec,
    #[serde(deserialize_with = "lenient")]
    pub http_get: HttpGet,
}

/// The file or directory that a collector reads.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, expecting = "an object")]
pub struct FileSystemPath {
    pub path: String,
    /// `File` or `Directory`.
    pub kind: String,
    /// `TEXT` or `JSON`.
    pub format: String,
}

/// The regular expressions that find metrics in text.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct FilterSpec {
    #[serde(deserialize_with = "nullable")]
    pub metrics_format: Vec<String>,
}

/// The endpoint that a `PrometheusMetric` collector scrapes.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct HttpGet {
    pub scheme: String,
    pub path: String,
    /// A number, or the name of one of the container's ports.
    pub port: Value,
}

/// A rule that Katib's early-stopping service has set for a Trial.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a rule")]
pub struct EarlyStoppingRule {
    pub name: String,
    pub value: String,
    pub comparison: String,
    pub start_step: u64,
}

/// A Trial's `status`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct TrialStatus {
    pub conditions: Conditions,
    #[serde(deserialize_with = "nullable")]
    pub observation: TrialObservation,
}

/// What Katib has read from its database for a Trial.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct TrialObservation {
    #[serde(deserialize_with = "nullable")]
    pub metrics: Vec<ObservedMetric>,
}

/// Katib's summary of one metric. It writes `unavailable` for a value that it does not have.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct ObservedMetric {
    pub name: String,
    pub min: Option<String>,
    pub max: Option<String>,
    pub latest: Option<String>,
}
