//! Reads what a verdict needs: the object, its pods, the summaries in their sidecars' logs, and Events.

mod history;
mod logs;

use std::collections::HashMap;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, ListParams, ResourceExt};
use kube::core::{GroupVersion, Selector};
use serde_json::{Value, json};

use crate::documents::{name, text};
use crate::health::{Family, Kind, PodView, Report};
use crate::inject::{EXPERIMENT_LABEL, TRIAL_LABEL};
pub use history::COMPONENT;

const LOGS_AT_ONCE: usize = 8;
/// Job, JobSet, TrainJob and Trial.
const MAX_OWNERS: usize = 4;

pub struct Lookup {
    pub client: kube::Client,
    pub namespace: String,
    /// Whether to read the metrics of pods that still run. Without it, only the logs of pods in trouble are read.
    pub live: bool,
}

type Result<T> = std::result::Result<T, kube::Error>;

impl Lookup {
    /// `None` if there is no such object.
    pub async fn report(&self, kind: &Kind, name: &str) -> Result<Option<Report>> {
        if kind.family == Family::Pod {
            let Some(pod) = self.api().get_opt(name).await? else { return Ok(None) };
            let pods = [self.view(pod).await];
            let mut report = Report::of_pod(&pods[0]);
            if report.needs_history() {
                self.history(true, &[]).await.add_to(&mut report, &[], &pods);
            }
            let owners = self.owners(&json!(pods[0].pod), &pods).await;
            report.add_injection(&Vec::from_iter(&owners), &pods);
            return Ok(Some(report));
        }
        let Some(object) = self.get(kind, name).await? else { return Ok(None) };
        let pods = self.pods(kind, &object).await?;
        Ok(Some(match kind.family {
            Family::Experiment => {
                let of_experiment =
                    ListParams::default().labels(&format!("{EXPERIMENT_LABEL}={name}"));
                let trials = self
                    .list(&resource(&Kind::TRIAL, Kind::TRIAL.versions[0]), &of_experiment)
                    .await?;
                let (pods, others): (_, Vec<_>) =
                    pods.into_iter().partition(|view| view.label(TRIAL_LABEL).is_some());
                Report::of_experiment(&object, self.trials(&trials, pods).await?, &others)
            }
            Family::Trial => self.trials(&[object], pods).await?.remove(0),
            _ => {
                let mut report = Report::of_job(&object, &pods, Timestamp::now());
                self.history(report.needs_history(), &[&object]).await.add_to(
                    &mut report,
                    &[&object],
                    &pods,
                );
                let above = self.owners(&object, &pods).await;
                report.add_injection(&Vec::from_iter([&object].into_iter().chain(&above)), &pods);
                report
            }
        }))
    }

    /// What is above an object, nearest first, as far as it can be read. Only a pod with no collector needs that.
    async fn owners(&self, object: &Value, pods: &[PodView]) -> Vec<Value> {
        let mut owners = Vec::new();
        while owners.len() < MAX_OWNERS && !pods.iter().all(PodView::was_injected) {
            let reference = &owners.last().unwrap_or(object)["metadata"]["ownerReferences"][0];
            let Some(kind) = Kind::of_object(reference) else { break };
            let Ok(Some(owner)) = self.get(kind, text(&reference["name"])).await else { break };
            owners.push(owner);
        }
        owners
    }

    pub async fn get(&self, kind: &Kind, name: &str) -> Result<Option<Value>> {
        for version in kind.versions {
            if let Some(object) = self.get_as(&resource(kind, version), name).await? {
                return Ok(Some(object));
            }
        }
        Ok(None)
    }

    pub async fn get_as(&self, resource: &ApiResource, name: &str) -> Result<Option<Value>> {
        match self.dynamic(resource).get(name).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            result => Ok(Some(json!(result?))),
        }
    }

    /// Oldest first.
    pub async fn list(&self, resource: &ApiResource, which: &ListParams) -> Result<Vec<Value>> {
        let mut objects = self.dynamic(resource).list(which).await?.items;
        objects.sort_by_key(|object| object.creation_timestamp().map(|time| time.0));
        // The items of a built-in kind's list don't say what they are.
        let typed = |object| {
            let mut object = json!(object);
            (object["apiVersion"], object["kind"]) =
                (json!(resource.api_version), json!(resource.kind));
            object
        };
        Ok(objects.into_iter().map(typed).collect())
    }

    async fn trials(&self, trials: &[Value], pods: Vec<PodView>) -> Result<Vec<Report>> {
        let jobs = self.jobs_of(trials).await?;
        let mut pods_by_trial: HashMap<String, Vec<PodView>> = HashMap::new();
        for view in pods {
            pods_by_trial
                .entry(view.label(TRIAL_LABEL).unwrap_or_default().to_owned())
                .or_default()
                .push(view);
        }
        // It is the injector that labels a pod with its Trial, so only the job leads to a pod that was missed.
        for (name, job) in trials.iter().filter_map(|trial| jobs.get_key_value(name(trial))) {
            if let Some(kind) = Kind::of_object(job).filter(|_| !pods_by_trial.contains_key(name)) {
                pods_by_trial.insert(name.clone(), self.pods(kind, job).await?);
            }
        }
        let parts = |trial| {
            (jobs.get(name(trial)), pods_by_trial.get(name(trial)).map_or(&[][..], Vec::as_slice))
        };
        let report =
            |trial| Report::of_trial(trial, parts(trial).0, parts(trial).1, Timestamp::now());
        let mut reports: Vec<_> = trials.iter().map(report).collect();
        let history = self
            .history(reports.iter().any(Report::needs_history), &Vec::from_iter(jobs.values()))
            .await;
        for (report, trial) in reports.iter_mut().zip(trials) {
            let (job, pods) = parts(trial);
            let owners = Vec::from_iter(job.into_iter().chain([trial]));
            history.add_to(report, &owners, pods);
            report.add_injection(&owners, pods);
        }
        Ok(reports)
    }

    /// A Trial's job has the Trial's name. The Trials of an Experiment share a template, and so a kind of job.
    async fn jobs_of(&self, trials: &[Value]) -> Result<HashMap<String, Value>> {
        let Some(resource) =
            trials.first().and_then(|trial| resource_of(&trial["spec"]["runSpec"]))
        else {
            return Ok(HashMap::new());
        };
        let jobs = match trials {
            [trial] => self.get_as(&resource, name(trial)).await.map(Vec::from_iter),
            _ => self.list(&resource, &ListParams::default()).await,
        };
        match jobs {
            // The pods and Katib's conditions still tell most.
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => Ok(HashMap::new()),
            jobs => Ok(jobs?.into_iter().map(|job| (name(&job).to_owned(), job)).collect()),
        }
    }

    async fn pods(&self, kind: &Kind, owner: &Value) -> Result<Vec<PodView>> {
        let pods = self.list_pods(kind, owner).await?;
        Ok(stream::iter(pods).map(|pod| self.view(pod)).buffered(LOGS_AT_ONCE).collect().await)
    }

    /// Oldest first, and without those of an earlier object of the same name.
    async fn list_pods(&self, kind: &Kind, owner: &Value) -> Result<Vec<Pod>> {
        let selector =
            serde_json::from_value::<LabelSelector>(owner["spec"]["selector"].clone()).ok();
        let selector = selector
            .filter(|_| kind.family == Family::Batch)
            .and_then(|it| Selector::try_from(it).ok());
        let naming = match kind.family {
            Family::Pod | Family::Batch => "batch.kubernetes.io/job-name",
            Family::Training => "training.kubeflow.org/job-name",
            Family::JobSet => "jobset.sigs.k8s.io/jobset-name",
            Family::Trial => TRIAL_LABEL,
            Family::Experiment => EXPERIMENT_LABEL,
        };
        let labels = selector
            .map_or_else(|| format!("{naming}={}", name(owner)), |selector| selector.to_string());
        let mut pods: Vec<Pod> =
            self.api().list(&ListParams::default().labels(&labels)).await?.items;
        pods.retain(|pod| {
            job_of(pod).is_none_or(|(of, job)| of != kind || owner["metadata"]["uid"] == job.uid)
        });
        pods.sort_by_key(|pod| pod.creation_timestamp().map(|time| time.0));
        Ok(pods)
    }

    pub fn api<K: kube::Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>>(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    fn dynamic(&self, resource: &ApiResource) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.namespace, resource)
    }
}

/// The pod's controller, if that is a kind of job.
pub fn job_of(pod: &Pod) -> Option<(&'static Kind, &OwnerReference)> {
    let owner = pod.owner_references().iter().find(|owner| owner.controller == Some(true))?;
    let kind = Kind::of(&owner.api_version, &owner.kind)?;
    matches!(kind.family, Family::Batch | Family::Training).then_some((kind, owner))
}

pub fn resource(kind: &Kind, version: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(kind.group, version, kind.name))
}

pub fn resource_of(object: &Value) -> Option<ApiResource> {
    let group_version: GroupVersion = object["apiVersion"].as_str()?.parse().ok()?;
    Some(ApiResource::from_gvk(&group_version.with_kind(object["kind"].as_str()?)))
}

/// What the API server said, or else the innermost error, without the client's wrapping.
pub fn cause(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        _ => anyhow::Chain::new(error).last().map(ToString::to_string).unwrap_or_default(),
    }
}
