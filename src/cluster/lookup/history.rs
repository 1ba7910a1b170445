//! A namespace's Warning Events, and which run each belongs to.

use std::collections::HashMap;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ListParams, ObjectMeta, ResourceExt};
use serde_json::Value;

use super::Lookup;
use crate::documents::{items, name};
use crate::health::{Events, PodView, Report};

/// The source of trialtap's Events.
pub const COMPONENT: &str = "trialtap";
/// The kinds whose pods are made by batch Jobs of theirs. An Event about those pods is on such a Job.
const KINDS_WITH_JOBS: [&str; 3] = ["TrainJob", "JobSet", "MPIJob"];

#[derive(Default)]
pub struct History {
    /// By the uid of their subject.
    events: HashMap<String, Vec<Event>>,
    batch_jobs: Vec<ObjectMeta>,
}

impl Lookup {
    /// The history of these jobs. It is empty where Events may not be read: they only add to a report.
    pub(super) async fn history(&self, with_kubernetes_events: bool, jobs: &[&Value]) -> History {
        let source =
            if with_kubernetes_events { String::new() } else { format!(",source={COMPONENT}") };
        let listed = self
            .api::<Event>()
            .list(&ListParams::default().fields(&format!("type=Warning{source}")))
            .await;
        let mut events = listed.map(|list| list.items).unwrap_or_default();
        events.sort_by_key(|event| event.creation_timestamp().map(|time| time.0));

        let mut history = History::default();
        let has_jobs =
            jobs.iter().any(|job| KINDS_WITH_JOBS.iter().any(|kind| job["kind"] == *kind));
        if has_jobs
            && events.iter().any(|event| event.involved_object.kind.as_deref() == Some("Job"))
        {
            let listed = self.api::<Job>().list_metadata(&ListParams::default()).await;
            history.batch_jobs = listed.into_iter().flatten().map(|job| job.metadata).collect();
        }
        for event in events {
            history
                .events
                .entry(event.involved_object.uid.clone().unwrap_or_default())
                .or_default()
                .push(event);
        }
        history
    }
}

impl History {
    /// `objects` are the run's job and its Trial, as far as they exist.
    pub fn add_to(&self, report: &mut Report, objects: &[&Value], pods: &[PodView]) {
        let own = objects.iter().filter_map(|object| object["metadata"]["uid"].as_str());
        // trialtap's Events about a Trial's job are on the Trial.
        let owners =
            objects.iter().flat_map(|object| items(&object["metadata"]["ownerReferences"]));
        let trials = owners
            .filter(|owner| owner["kind"] == "Trial")
            .filter_map(|owner| owner["uid"].as_str());
        let below: Vec<_> = objects.iter().flat_map(|object| self.jobs_below(object)).collect();
        let of_pods = pods.iter().filter_map(|view| view.pod.metadata.uid.as_deref());
        let subjects: indexmap::IndexSet<_> =
            own.chain(trials).chain(below.iter().copied()).chain(of_pods).collect();

        let is_ours = |event: &&Event| event.reporting_component.as_deref() == Some(COMPONENT);
        let (ours, others) = subjects.into_iter().flat_map(|uid| self.of(uid)).partition(is_ours);
        let has_pod = |uid: &str| {
            pods.iter().flat_map(|view| view.pod.owner_references()).any(|owner| owner.uid == uid)
        };
        let without_pods = below.into_iter().filter(|uid| !has_pod(uid));
        let of_jobs_without_pods =
            without_pods.flat_map(|uid| self.of(uid)).filter(is_ours).collect();
        report.add_history(&Events { ours, others, of_jobs_without_pods });
    }

    fn of(&self, uid: &str) -> impl Iterator<Item = &Event> {
        self.events.get(uid).into_iter().flatten()
    }

    /// The uids of the batch Jobs that an object owns. A TrainJob owns them through the JobSet of its own name.
    fn jobs_below(&self, object: &Value) -> impl Iterator<Item = &str> {
        let is_object = move |owner: &OwnerReference| match object["kind"].as_str() {
            Some("TrainJob") => owner.kind == "JobSet" && owner.name == name(object),
            _ => object["metadata"]["uid"] == owner.uid,
        };
        let owned = self
            .batch_jobs
            .iter()
            .filter(move |job| job.owner_references.iter().flatten().any(is_object));
        owned.filter_map(|job| job.uid.as_deref())
    }
}
