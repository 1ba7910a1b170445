//! Finds a service mesh whose proxy is not a native sidecar, and so cuts the collector off.
//!
//! Only a pod shows which kind of proxy it gets. So this looks at the pods that trialtap has
//! injected, and at the dry run of a new one.

use std::collections::{BTreeMap, BTreeSet};

use kube::api::{Api, ListParams};
use kube::{Client, ResourceExt};
use serde_json::{Map, Value, json};

use super::api;
use super::check::Check;
use super::deployment::words;
use crate::cluster::lookup::cause;
use crate::documents::{items, text};
use crate::inject::{INJECTED_LABEL, templates};
use crate::workload::{Mesh, StoredPod};

const CODE: &str = "mesh_proxy";
const SUBJECT: &str = "service mesh";
const PODS_AT_ONCE: u32 = 200;
/// The check has to end well within doctor's time limit.
const MAX_PAGES: usize = 25;

/// The warning for a pod template that has such a proxy, or whose command tells one to quit.
pub fn check_template(subject: &str, pod: &Value) -> Option<Check> {
    let asks_for_native = |mesh: &Mesh| {
        let mut annotations = pod["metadata"]["annotations"].as_object().into_iter().flatten();
        annotations.any(|(key, value)| mesh.is_native_switch(key) && value == "true")
    };
    let mesh = ordinary_proxy(pod).or_else(|| {
        let words = Vec::from_iter(items(&pod["spec"]["containers"]).flat_map(words));
        Mesh::told_to_quit_by(&words.join(" ")).filter(|mesh| !asks_for_native(mesh))
    })?;
    Some(Check::warning(subject, CODE, mesh.fault()).fix(mesh.fix()))
}

fn ordinary_proxy(pod: &Value) -> Option<&'static Mesh> {
    items(&pod["spec"]["containers"]).find_map(|it| Mesh::of_proxy(text(&it["name"])))
}

/// The proxies that are not native sidecars, by namespace, each with the pod that showed it first.
#[derive(Default)]
pub struct ProxySurvey(BTreeMap<(String, &'static Mesh), String>);

impl ProxySurvey {
    /// Tries a pod with the mesh's settings of each of these jobs' templates, or a plain pod if
    /// they have none. A pod that is refused shows nothing.
    pub async fn try_new_pods(&mut self, client: &Client, namespace: &str, jobs: &[Value]) {
        let templates = jobs.iter().flat_map(templates::find);
        let mut all: Vec<_> = templates.map(|it| mesh_settings(&it.pod["metadata"])).collect();
        if all.is_empty() {
            all.push(json!({}));
        }
        let mut tried = BTreeSet::new();
        for metadata in all.into_iter().filter(|it| tried.insert(it.to_string())) {
            let pod = api::dry_run_pod(client, namespace, metadata).await;
            if let Some(mesh) = pod.ok().and_then(|pod| ordinary_proxy(&json!(pod))) {
                self.0.entry((namespace.to_owned(), mesh)).or_insert("a new pod".to_owned());
            }
        }
    }

    /// Adds the injected pods of one namespace or of all, and gives the warnings.
    pub async fn finish(mut self, client: &Client, namespace: Option<&str>) -> Vec<Check> {
        let unchecked = self.add_injected_pods(client, namespace).await.err().map(|error| {
            let message = format!("the proxies in existing pods are not known: {}", cause(&error));
            Check::unchecked(SUBJECT, message)
        });
        let warnings = self.0.into_iter().map(|((namespace, mesh), pod)| {
            let message = format!("in {pod}, {}", mesh.fault());
            Check::warning(format!("{SUBJECT} in {namespace}"), CODE, message).fix(mesh.fix())
        });
        warnings.chain(unchecked).collect()
    }

    async fn add_injected_pods(
        &mut self,
        client: &Client,
        namespace: Option<&str>,
    ) -> Result<(), kube::Error> {
        let pods: Api<StoredPod> = match namespace {
            Some(namespace) => Api::namespaced(client.clone(), namespace),
            None => Api::all(client.clone()),
        };
        let mut which = ListParams::default().labels(INJECTED_LABEL).limit(PODS_AT_ONCE);
        for _ in 0..MAX_PAGES {
            let page = pods.list(&which).await?;
            for pod in &page.items {
                let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
                if let Some(mesh) = containers.find_map(|it| Mesh::of_proxy(&it.name)) {
                    let key = (pod.namespace().unwrap_or_default(), mesh);
                    self.0.entry(key).or_insert(format!("the pod {}", pod.name_any()));
                }
            }
            which.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if which.continue_token.is_none() {
                break;
            }
        }
        Ok(())
    }
}

/// The labels and annotations that a mesh reads, such as one that opts out of it.
fn mesh_settings(metadata: &Value) -> Value {
    let of_mesh = |field: &str| -> Map<_, _> {
        let entries = metadata[field].as_object().into_iter().flatten();
        entries.filter(|(key, _)| Mesh::reads(key)).map(|(k, v)| (k.clone(), v.clone())).collect()
    };
    json!({"labels": of_mesh("labels"), "annotations": of_mesh("annotations")})
}
