//! Watches the injected pods and records their findings. No pod is kept: memory doesn't grow with the cluster.

use std::future::ready;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::time::Duration;

use futures_util::StreamExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource, ResourceExt};
use lru::LruCache;

use super::recorder::{MAX_MESSAGE_BYTES, Recorder, Warning};
use crate::cluster::lookup::{Lookup, job_of};
use crate::health::{Kind, PodView, Report};
use crate::inject::{INJECTED_LABEL, TRIAL_LABEL};

const PODS_AT_ONCE: usize = 8;
const PAGE_SIZE: u32 = 100;
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(8192).expect("not zero");
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(20);
/// A server that starts does not bring back the expired Events of pods that ended longer ago.
const NEWS: SignedDuration = SignedDuration::from_mins(30);

/// Never returns.
pub async fn watch(client: kube::Client, recorder: Recorder) {
    let injected = watcher::Config::default().labels(&format!("{INJECTED_LABEL}=true")).page_size(PAGE_SIZE);
    let (mut seen, hasher) = (LruCache::new(REMEMBERED), RandomState::new());
    let changes = watcher(Api::<Pod>::all(client.clone()), injected).default_backoff().filter_map(|change| {
        let troubled = match change {
            Ok(watcher::Event::Apply(pod) | watcher::Event::InitApply(pod)) => {
                Some(PodView::new(pod)).filter(|view| !view.awaits_summary())
            }
            Ok(watcher::Event::Delete(pod)) => Some(PodView::new(pod)),
            Ok(watcher::Event::Init | watcher::Event::InitDone) => None,
            Err(error) => {
                tracing::warn!(%error, "the injected pods can't be watched, so their failures get no Events for now");
                None
            }
        };
        let is_news = |view: &PodView| trouble(view, &hasher).is_some_and(|trouble| seen.put(trouble, ()).is_none());
        ready(troubled.filter(is_news).map(|view| view.pod))
    });
    changes.for_each_concurrent(PODS_AT_ONCE, |pod| record(&client, &recorder, pod)).await;
}

/// A hash that changes whenever the verdict on this pod or its job may have. `None` for a pod with no trouble.
fn trouble(view: &PodView, hasher: &RandomState) -> Option<u64> {
    let codes: Vec<_> = view.findings().into_iter().map(|finding| (finding.code, finding.container)).collect();
    let is_old = view.ended_at().is_some_and(|end| Timestamp::now().duration_since(end) > NEWS);
    // The Job controller counts a failed pod before it takes its finalizer off.
    let life = (view.phase(), view.restarts(), view.is_deleted(), view.pod.finalizers().is_empty());
    (!codes.is_empty() && !is_old).then(|| hasher.hash_one((view.pod.uid(), codes, life)))
}

async fn record(client: &kube::Client, recorder: &Recorder, pod: Pod) {
    let lookup = Lookup { client: client.clone(), namespace: pod.namespace().unwrap_or_default(), live: false };
    let look = futures_util::future::join(trial_of(&lookup, &pod), lookup.report_around(pod.clone()));
    let (trial, report) = match tokio::time::timeout(LOOKUP_TIMEOUT, look).await {
        Ok(found) => found,
        Err(_) => (None, Report::of_pod(&PodView::new(pod.clone()))),
    };
    let this = ObjectReference { resource_version: None, ..pod.object_ref(&()) };
    let job = job_of(&pod).map(|(_, job)| reference(&job.api_version, &job.kind, &job.name, &job.uid, &lookup));
    let subject = trial.or(job).unwrap_or_else(|| this.clone());
    for finding in report.warnings().filter(|finding| finding.pod.is_none() || finding.pod == this.name) {
        let related = finding.pod.is_some().then(|| this.clone());
        let uid = related.as_ref().and_then(|pod| pod.uid.as_deref()).unwrap_or_default();
        let warning = Warning {
            subject: subject.clone(),
            reason: finding.code.clone(),
            message: finding.to_event_message(MAX_MESSAGE_BYTES),
            // Not the message, which differs with each turn of a crash loop.
            identity: format!("{uid}/{}", finding.container.as_deref().unwrap_or_default()),
            related,
        };
        recorder.record(warning).await;
    }
}

async fn trial_of(lookup: &Lookup, pod: &Pod) -> Option<ObjectReference> {
    let name = pod.labels().get(TRIAL_LABEL)?;
    let trial = lookup.get(&Kind::TRIAL, name).await.ok()??;
    Some(reference(trial["apiVersion"].as_str()?, Kind::TRIAL.name, name, trial["metadata"]["uid"].as_str()?, lookup))
}

fn reference(api_version: &str, kind: &str, name: &str, uid: &str, lookup: &Lookup) -> ObjectReference {
    ObjectReference {
        api_version: Some(api_version.to_owned()),
        kind: Some(kind.to_owned()),
        name: Some(name.to_owned()),
        namespace: Some(lookup.namespace.clone()),
        uid: Some(uid.to_owned()),
        ..Default::default()
    }
}
