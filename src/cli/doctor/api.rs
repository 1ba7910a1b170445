//! What `doctor` asks of the API server in several places. None of it changes the cluster.

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::{Api, ApiResource, DynamicObject, ListParams, PostParams};
use kube::{Client, Resource};
use serde_json::{Value, json};

use super::trial_template;
use crate::cluster::lookup::{cause, resource};
use crate::workload::WorkloadKind;

/// Objects of the kind `K`, as JSON. The typed form would have the compiler build a reader and a
/// writer of each large type.
pub fn untyped<K: Resource<DynamicType = ()>>(
    client: &Client,
    namespace: &str,
) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), namespace, &ApiResource::erase::<K>(&()))
}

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

/// Shows what the cluster's webhooks make of a small pod that has the labels and annotations in
/// `metadata`.
pub async fn dry_run_pod(
    client: &Client,
    namespace: &str,
    mut metadata: Value,
) -> Result<DynamicObject, kube::Error> {
    metadata["generateName"] = json!("trialtap-doctor-");
    let small = json!({"cpu": "100m", "memory": "64Mi"});
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": metadata,
        "spec": {"containers": [{
            "name": "probe", "image": "localhost/never-pulled:1", "command": ["true"],
            "resources": {"requests": small, "limits": small},
            "securityContext": {
                "runAsNonRoot": true, "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
            },
        }]},
    });
    let pod: DynamicObject = serde_json::from_value(pod).map_err(kube::Error::SerdeError)?;
    let pods = untyped::<Pod>(client, namespace);
    pods.create(&PostParams { dry_run: true, ..Default::default() }, &pod).await
}
