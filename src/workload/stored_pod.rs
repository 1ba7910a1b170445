//! A pod as the API server stores it, with only the parts that a report needs.
//!
//! The full type spends most of its code on volumes and affinities. Leaving those out makes the
//! build faster, and the server's watch of all injected pods cheaper.

use k8s_openapi::api::core::v1::{Container, Pod, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::{Metadata, Resource};
use serde::Deserialize;

#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(default)]
pub struct StoredPod {
    pub metadata: ObjectMeta,
    pub spec: Option<StoredPodSpec>,
    pub status: Option<PodStatus>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(default, rename_all = "camelCase")]
pub struct StoredPodSpec {
    pub containers: Vec<Container>,
    pub init_containers: Option<Vec<Container>>,
    pub restart_policy: Option<String>,
    pub subdomain: Option<String>,
}

impl Resource for StoredPod {
    const API_VERSION: &str = Pod::API_VERSION;
    const GROUP: &str = Pod::GROUP;
    const KIND: &str = Pod::KIND;
    const VERSION: &str = Pod::VERSION;
    const URL_PATH_SEGMENT: &str = Pod::URL_PATH_SEGMENT;
    type Scope = <Pod as Resource>::Scope;
}

impl Metadata for StoredPod {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
