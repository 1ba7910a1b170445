//! Watches the injected pods and records their findings. Of each pod only a few facts are kept.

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
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::ledger::{Ledger, Siblings};
use super::recorder::{Recorder, Warning, reference_to};
use super::stuck_trials::StuckTrials;
use crate::cluster::lookup::{Lookup, job_of};
use crate::health::{self, Finding, Kind, PodFacts, PodView, Report};
use crate::inject::{INJECTED_LABEL, TRIAL_LABEL};

const PODS_AT_ONCE: usize = 8;
const PAGE_SIZE: u32 = 100;
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(8192).expect("not zero");
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(20);
/// A server that starts does not bring back the expired Events of pods that ended longer ago.
const NEWS: SignedDuration = SignedDuration::from_mins(30);

/// Tells the changes that may need an Event from the rest.
struct Triage {
    ledger: Ledger,
    stuck_trials: StuckTrials,
    seen: LruCache<u64, ()>,
    hasher: RandomState,
}

/// Never returns.
pub async fn watch(client: kube::Client, recorder: Recorder) {
    let injected =
        watcher::Config::default().labels(&format!("{INJECTED_LABEL}=true")).page_size(PAGE_SIZE);
    let mut triage = Triage {
        ledger: Ledger::default(),
        stuck_trials: StuckTrials::new(client.clone(), recorder.clone()),
        seen: LruCache::new(REMEMBERED),
        hasher: RandomState::new(),
    };
    let changes = watcher(Api::<Pod>::all(client.clone()), injected).default_backoff();
    let troubled = changes.filter_map(|change| ready(triage.troubled_pod(change)));
    troubled
        .for_each_concurrent(PODS_AT_ONCE, |(view, siblings)| {
            record(&client, &recorder, view, siblings)
        })
        .await;
}

impl Triage {
    fn troubled_pod(
        &mut self,
        change: watcher::Result<watcher::Event<Pod>>,
    ) -> Option<(PodView, Siblings)> {
        match change {
            Ok(watcher::Event::Apply(pod) | watcher::Event::InitApply(pod)) => {
                let view = PodView::new(pod);
                self.ledger.update(&view);
                return if view.awaits_summary() { None } else { self.if_news(view) };
            }
            Ok(watcher::Event::Delete(pod)) => {
                let view = PodView::new(pod);
                self.ledger.remove(&view);
                return self.if_news(view);
            }
            Ok(watcher::Event::Init) => self.ledger.begin_listing(),
            Ok(watcher::Event::InitDone) => self.ledger.end_listing(),
            Err(error) => {
                tracing::warn!(%error, "the injected pods can't be watched, so their failures get no Events for now");
            }
        }
        None
    }

    /// Passes a pod on if it has findings, and the verdict on it or its job may have changed.
    fn if_news(&mut self, view: PodView) -> Option<(PodView, Siblings)> {
        if view.ended_at().is_some_and(|end| Timestamp::now().duration_since(end) > NEWS) {
            return None;
        }
        self.stuck_trials.note(&view);
        let codes: Vec<_> =
            view.findings().into_iter().map(|finding| (finding.code, finding.container)).collect();
        // The Job controller counts an ended pod before it takes its finalizer off.
        let life =
            (view.phase(), view.restarts(), view.is_deleted(), view.pod.finalizers().is_empty());
        let state = self.hasher.hash_one((view.pod.uid(), &codes, life));
        if codes.is_empty() || self.seen.put(state, ()).is_some() {
            return None;
        }
        let siblings = self.ledger.siblings(&view);
        Some((view, siblings))
    }
}

/// Whatever can't be read in time is done without, since the pod's own findings matter most.
async fn record(client: &kube::Client, recorder: &Recorder, view: PodView, mut siblings: Siblings) {
    let lookup = Lookup {
        client: client.clone(),
        namespace: view.pod.namespace().unwrap_or_default(),
        live: false,
    };
    let deadline = Instant::now() + LOOKUP_TIMEOUT;
    let this = ObjectReference { resource_version: None, ..view.pod.object_ref(&()) };
    let trial = timeout_at(deadline, trial_of(&lookup, &view)).await.ok().flatten();
    let subject = trial
        .as_ref()
        .map(reference_to)
        .or_else(|| job_reference(&view.pod))
        .unwrap_or_else(|| this.clone());
    if recorder.has_enough_of(&subject) {
        return;
    }
    let job = timeout_at(deadline, living_job(&lookup, &view.pod)).await.ok().flatten();
    let view = lookup.view(view.pod).await;
    let report = match &job {
        Some(job) => {
            // A deleted pod's siblings may be gone already, with the values that it lacks.
            if (siblings.is_partial || view.is_deleted()) && !health::has_one_pod(job) {
                siblings.facts.push(PodFacts::unknown());
            }
            Report::of_job_among(
                job,
                std::slice::from_ref(&view),
                &siblings.facts,
                Timestamp::now(),
            )
        }
        None => Report::of_pod(&view),
    };
    // Under a Trial's failure policy a disrupted pod costs no attempt, and its result was never to be counted.
    let is_replaced_for_free = trial.is_some() && report.max_attempts.is_none();
    let disruption = report.disruption().filter(|_| job.is_some() && !is_replaced_for_free);
    // A pod that is deleted along with its job has been judged already, beside its siblings.
    let is_judged =
        |finding: &&Finding| job.is_none() && view.is_deleted() && finding.awaits_value();
    for finding in report.warnings().filter(|finding| !is_judged(finding)).chain(disruption) {
        let related = finding.pod.is_some().then(|| this.clone());
        recorder.record(Warning::of(finding, subject.clone(), related)).await;
    }
}

async fn trial_of(lookup: &Lookup, view: &PodView) -> Option<Value> {
    lookup.get(&Kind::TRIAL, view.label(TRIAL_LABEL)?).await.ok()?
}

async fn living_job(lookup: &Lookup, pod: &Pod) -> Option<Value> {
    let (kind, owner) = job_of(pod)?;
    let job = lookup.get(kind, &owner.name).await.ok()??;
    (job["metadata"]["uid"] == owner.uid && job["metadata"]["deletionTimestamp"].is_null())
        .then_some(job)
}

fn job_reference(pod: &Pod) -> Option<ObjectReference> {
    let (_, job) = job_of(pod)?;
    Some(ObjectReference {
        api_version: Some(job.api_version.clone()),
        kind: Some(job.kind.clone()),
        name: Some(job.name.clone()),
        namespace: pod.namespace(),
        uid: Some(job.uid.clone()),
        ..Default::default()
    })
}
