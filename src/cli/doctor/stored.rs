//! Reads Experiments and their trial templates from a cluster.

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use kube::api::{Api, DynamicObject, ListParams};
use serde_json::{Value, json};

use super::trial_template;
use crate::cluster::lookup::{cause, resource};
use crate::workload::WorkloadKind;

/// The Experiments of one namespace or of all. A cluster without Katib has none.
pub async fn experiments(client: &Client, namespace: Option<&str>) -> Result<Vec<Value>> {
    let resource = resource(&WorkloadKind::EXPERIMENT, WorkloadKind::EXPERIMENT.versions[0]);
    let api: Api<DynamicObject> = match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    match api.list(&ListParams::default()).await {
        Ok(list) => Ok(list.into_iter().map(|experiment| json!(experiment)).collect()),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
        Err(error) => Err(anyhow!(cause(&error))).context("the Experiments can't be read"),
    }
}

/// An Experiment's trial template, from its ConfigMap if it has one.
pub async fn template(client: &Client, experiment: &Value) -> Result<Value, String> {
    let mut maps = Vec::new();
    if let Some((namespace, name)) = trial_template::config_map(experiment) {
        let map = Api::<ConfigMap>::namespaced(client.clone(), namespace).get(name).await;
        maps.push(json!(map.map_err(|error| cause(&error))?));
    }
    trial_template::find(experiment, &maps)
}
