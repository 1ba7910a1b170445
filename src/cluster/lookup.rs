//! Reads what a verdict needs: the object, its pods, the summaries in their sidecars' logs, and Events.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use futures_util::{AsyncBufReadExt, StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, ListParams, LogParams, ResourceExt};
use kube::core::{GroupVersion, Selector};
use serde_json::{Value, json};

use super::events::COMPONENT;
use crate::documents::{name, text};
use crate::health::{self, Family, Finding, Kind, PodView, Report};
use crate::inject::{EXPERIMENT_LABEL, TRIAL_LABEL};
use crate::summary::Summary;

/// The sidecar writes a summary at least once a MiB, so the longest tail holds one.
const LOG_TAILS: [i64; 3] = [64, 4096, 1 << 20];
const LOG_TIMEOUT: Duration = Duration::from_secs(10);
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
            let history = self.history(report.needs_history()).await;
            history.add_to(&mut report, &[], &pods);
            let owners = self.owners(&json!(pods[0].pod), &pods).await;
            report.add_injection(&Vec::from_iter(&owners), &pods);
            return Ok(Some(report));
        }
        let Some(object) = self.get(kind, name).await? else { return Ok(None) };
        let pods = self.pods(kind, &object).await?;
        Ok(Some(match kind.family {
            Family::Experiment => {
                let of_experiment = ListParams::default().labels(&format!("{EXPERIMENT_LABEL}={name}"));
                let trials = self.list(&resource(&Kind::TRIAL, Kind::TRIAL.versions[0]), &of_experiment).await?;
                let (pods, others): (_, Vec<_>) = pods.into_iter().partition(|view| view.label(TRIAL_LABEL).is_some());
                Report::of_experiment(&object, self.trials(&trials, pods).await?, &others)
            }
            Family::Trial => self.trials(&[object], pods).await?.remove(0),
            _ => {
                let mut report = Report::of_job(&object, &pods, Timestamp::now());
                let owners = [&object["metadata"]["uid"], &object["metadata"]["ownerReferences"][0]["uid"]];
                // trialtap's Events about a Trial's job are on the Trial.
                let owners = &owners[..if object["metadata"]["ownerReferences"][0]["kind"] == "Trial" { 2 } else { 1 }];
                self.history(report.needs_history()).await.add_to(&mut report, owners, &pods);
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

    /// The verdict on the job of a pod that has changed, from as few other pods as it needs. Whatever can't be read
    /// is done without, since the pod's own findings matter most.
    pub async fn report_around(&self, pod: Pod) -> Report {
        let owner = job_of(&pod).map(|(kind, owner)| (kind, owner.clone()));
        let view = self.view(pod).await;
        let Some((kind, owner)) = owner else { return Report::of_pod(&view) };
        let job = self.get(kind, &owner.name).await.ok().flatten().filter(|job| job["metadata"]["uid"] == owner.uid);
        let Some(job) = job else { return Report::of_pod(&view) };
        let mut pods = Vec::new();
        if view.restarts() > 0 && health::counts_restarts(&job) {
            let others = self.list_pods(kind, &job).await.unwrap_or_default();
            pods.extend(others.into_iter().map(PodView::new).filter(|other| other.name() != view.name()));
        }
        pods.push(view);
        Report::of_job(&job, &pods, Timestamp::now())
    }

    pub async fn get(&self, kind: &Kind, name: &str) -> Result<Option<Value>> {
        for version in kind.versions {
            if let Some(object) = self.get_as(&resource(kind, version), name).await? {
                return Ok(Some(object));
            }
        }
        Ok(None)
    }

    async fn get_as(&self, resource: &ApiResource, name: &str) -> Result<Option<Value>> {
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
            (object["apiVersion"], object["kind"]) = (json!(resource.api_version), json!(resource.kind));
            object
        };
        Ok(objects.into_iter().map(typed).collect())
    }

    async fn trials(&self, trials: &[Value], pods: Vec<PodView>) -> Result<Vec<Report>> {
        let jobs = self.jobs_of(trials).await?;
        let mut pods_by_trial: HashMap<String, Vec<PodView>> = HashMap::new();
        for view in pods {
            pods_by_trial.entry(view.label(TRIAL_LABEL).unwrap_or_default().to_owned()).or_default().push(view);
        }
        // It is the injector that labels a pod with its Trial, so only the job leads to a pod that was missed.
        for (name, job) in trials.iter().filter_map(|trial| jobs.get_key_value(name(trial))) {
            if let Some(kind) = Kind::of_object(job).filter(|_| !pods_by_trial.contains_key(name)) {
                pods_by_trial.insert(name.clone(), self.pods(kind, job).await?);
            }
        }
        let parts = |trial| (jobs.get(name(trial)), pods_by_trial.get(name(trial)).map_or(&[][..], Vec::as_slice));
        let report = |trial| Report::of_trial(trial, parts(trial).0, parts(trial).1, Timestamp::now());
        let mut reports: Vec<_> = trials.iter().map(report).collect();
        let history = self.history(reports.iter().any(Report::needs_history)).await;
        for (report, trial) in reports.iter_mut().zip(trials) {
            let (job, pods) = parts(trial);
            history.add_to(report, &[trial, job.unwrap_or(&Value::Null)].map(|it| &it["metadata"]["uid"]), pods);
            report.add_injection(&Vec::from_iter(job.into_iter().chain([trial])), pods);
        }
        Ok(reports)
    }

    /// A Trial's job has the Trial's name. The Trials of an Experiment share a template, and so a kind of job.
    async fn jobs_of(&self, trials: &[Value]) -> Result<HashMap<String, Value>> {
        let Some(resource) = trials.first().and_then(|trial| resource_of(&trial["spec"]["runSpec"])) else {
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
        let selector = serde_json::from_value::<LabelSelector>(owner["spec"]["selector"].clone()).ok();
        let selector = selector.filter(|_| kind.family == Family::Batch).and_then(|it| Selector::try_from(it).ok());
        let naming = match kind.family {
            Family::Pod | Family::Batch => "batch.kubernetes.io/job-name",
            Family::Training => "training.kubeflow.org/job-name",
            Family::JobSet => "jobset.sigs.k8s.io/jobset-name",
            Family::Trial => TRIAL_LABEL,
            Family::Experiment => EXPERIMENT_LABEL,
        };
        let labels = selector.map_or_else(|| format!("{naming}={}", name(owner)), |selector| selector.to_string());
        let mut pods: Vec<Pod> = self.api().list(&ListParams::default().labels(&labels)).await?.items;
        pods.retain(|pod| job_of(pod).is_none_or(|(of, job)| of != kind || owner["metadata"]["uid"] == job.uid));
        pods.sort_by_key(|pod| pod.creation_timestamp().map(|time| time.0));
        Ok(pods)
    }

    async fn view(&self, pod: Pod) -> PodView {
        let mut view = PodView::new(pod);
        let crashed = view.findings().iter().any(Finding::is_crash);
        if let Some(sidecar) = view.unread_sidecar().filter(|_| self.live || crashed || view.lacks_summary()) {
            let read = tokio::time::timeout(LOG_TIMEOUT, self.logged_summary(view.name(), sidecar, crashed));
            match read.await.map_err(|elapsed| elapsed.to_string()).flatten() {
                Ok(summary) => view.summary = summary,
                Err(error) if self.live && !view.is_deleted() => view.log_error = Some(error),
                Err(_) => {}
            }
        }
        view
    }

    /// The last summary in the log, with the last output of the last attempt that failed.
    async fn logged_summary(
        &self,
        pod: &str,
        sidecar: &str,
        crashed: bool,
    ) -> std::result::Result<Option<Summary>, String> {
        let mut latest: Option<Summary> = None;
        for tail in LOG_TAILS {
            let which = LogParams { container: Some(sidecar.to_owned()), tail_lines: Some(tail), ..Default::default() };
            let mut log = pin!(self.api::<Pod>().log_stream(pod, &which).await.map_err(|error| cause(&error))?);
            let (mut line, mut lines) = (Vec::new(), 0);
            while log.read_until(b'\n', &mut line).await.map_err(|error| error.to_string())? > 0 {
                if let Some(mut summary) = str::from_utf8(&line).ok().and_then(Summary::from_log_line) {
                    if let Some(earlier) = latest.filter(|_| summary.last_output.is_empty()) {
                        summary.last_output = earlier.last_output;
                    }
                    latest = Some(summary);
                }
                lines += 1;
                line.clear();
            }
            if lines < tail || latest.as_ref().is_some_and(|summary| !crashed || !summary.last_output.is_empty()) {
                break;
            }
        }
        Ok(latest)
    }

    /// Empty where Events may not be read: they only add to a report.
    async fn history(&self, needed: bool) -> History {
        let mut history = History::default();
        if needed && let Ok(mut events) = self.api::<Event>().list(&ListParams::default().fields("type=Warning")).await
        {
            events.items.sort_by_key(|event| event.creation_timestamp().map(|time| time.0));
            for event in events {
                history.0.entry(event.involved_object.uid.clone().unwrap_or_default()).or_default().push(event);
            }
        }
        history
    }

    fn api<K: kube::Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    fn dynamic(&self, resource: &ApiResource) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.namespace, resource)
    }
}

/// A namespace's Warning Events by the uid of their subject.
#[derive(Default)]
struct History(HashMap<String, Vec<Event>>);

impl History {
    fn add_to(&self, report: &mut Report, owners: &[&Value], pods: &[PodView]) {
        let pods = pods.iter().filter_map(|view| view.pod.metadata.uid.as_deref());
        let events =
            owners.iter().filter_map(|uid| uid.as_str()).chain(pods).filter_map(|uid| self.0.get(uid)).flatten();
        let (ours, others): (Vec<_>, Vec<_>) =
            events.partition(|it| it.reporting_component.as_deref() == Some(COMPONENT));
        if report.needs_history() {
            report.add_history(&ours, &others);
        }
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
