//! What jobs, Trials and Experiments have in common: a kind, metadata and conditions.

use indexmap::IndexMap;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::lenient::nullable;

/// The API version of Katib's Experiments, Suggestions and Trials.
pub const KATIB_API_VERSION: &str = "kubeflow.org/v1beta1";

/// An object above a pod, of whichever kind.
pub trait Workload: Sync {
    fn api_version(&self) -> &str;

    fn kind(&self) -> &str;

    fn metadata(&self) -> &ObjectMetadata;

    /// Empty for an object that has none yet.
    fn name(&self) -> &str {
        self.metadata().name.as_deref().unwrap_or_default()
    }

    /// Names the object as the subject of an Event.
    fn reference(&self) -> ObjectReference {
        let metadata = self.metadata();
        ObjectReference {
            api_version: Some(self.api_version().to_owned()),
            kind: Some(self.kind().to_owned()),
            name: metadata.name.clone(),
            namespace: metadata.namespace.clone(),
            uid: metadata.uid.clone(),
            ..ObjectReference::default()
        }
    }
}

/// An object's `metadata`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct ObjectMetadata {
    pub name: Option<String>,
    pub generate_name: Option<String>,
    pub namespace: Option<String>,
    pub uid: Option<String>,
    #[serde(deserialize_with = "nullable")]
    pub labels: IndexMap<String, String>,
    #[serde(deserialize_with = "nullable")]
    annotations: IndexMap<String, IgnoredAny>,
    #[serde(deserialize_with = "nullable")]
    pub owner_references: Vec<Owner>,
    deletion_timestamp: Option<IgnoredAny>,
}

impl ObjectMetadata {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn annotation_keys(&self) -> impl Iterator<Item = &str> {
        self.annotations.keys().map(String::as_str)
    }

    pub fn is_being_deleted(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

/// One of an object's `ownerReferences`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an owner reference")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: Option<bool>,
}

impl Owner {
    pub fn is_trial(&self) -> bool {
        self.kind == "Trial" && self.api_version == KATIB_API_VERSION
    }
}

/// An object's `status.conditions`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(transparent)]
pub struct Conditions(#[serde(deserialize_with = "nullable")] Vec<Condition>);

impl Conditions {
    /// The condition of the first of these types that has the status `True`.
    pub fn first_true(&self, types: &[&str]) -> Option<&Condition> {
        types
            .iter()
            .find_map(|wanted| self.0.iter().find(|it| it.r#type == *wanted && it.status == "True"))
    }
}

/// One of an object's conditions. A text that is absent is empty.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a condition")]
pub struct Condition {
    pub r#type: String,
    status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
}
