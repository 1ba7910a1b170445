//! Finds the Trials whose job has succeeded with no collector of trialtap's, and for which Katib waits in vain.
//!
//! No pod changes when that becomes clear, so such a Trial is looked at for a while after each of its pods succeeds.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, ResourceExt};

use super::recorder::{Recorder, Warning, reference_to};
use crate::cluster::lookup::{Lookup, resource_of};
use crate::health::{self, Kind, PodView, Report, State, code};
use crate::inject::TRIAL_LABEL;

const MAX_FOLLOWED: usize = 256;
const FOLLOW_FOR: Duration = Duration::from_secs(120);
const INTERVALS: (Duration, Duration) = (Duration::from_secs(3), Duration::from_secs(20));
const LOOK_TIMEOUT: Duration = Duration::from_secs(20);

/// A Trial's namespace and name.
type Key = (String, String);

#[derive(Clone)]
pub struct StuckTrials {
    client: kube::Client,
    recorder: Recorder,
    /// When a pod of each Trial last succeeded.
    followed: Arc<Mutex<HashMap<Key, Instant>>>,
}

impl StuckTrials {
    pub fn new(client: kube::Client, recorder: Recorder) -> Self {
        Self { client, recorder, followed: Arc::default() }
    }

    /// Begins to follow the pod's Trial, if this pod gives cause to. Returns at once.
    pub fn note(&self, view: &PodView) {
        let gives_cause =
            view.phase() == "Succeeded" && !view.has_collector() && !view.is_deleted();
        let Some(trial) = view.label(TRIAL_LABEL).filter(|_| gives_cause) else { return };
        let key = (view.pod.namespace().unwrap_or_default(), trial.to_owned());
        let mut followed = self.followed();
        let has_room = followed.len() < MAX_FOLLOWED || followed.contains_key(&key);
        if has_room && followed.insert(key.clone(), Instant::now()).is_none() {
            tokio::spawn(self.clone().follow(key, view.clone()));
        }
    }

    async fn follow(self, key: Key, succeeded_pod: PodView) {
        let lookup = Lookup { client: self.client.clone(), namespace: key.0.clone(), live: false };
        let waited = || {
            self.followed().get(&key).map(Instant::elapsed).filter(|waited| *waited < FOLLOW_FOR)
        };
        while let Some(waited) = waited() {
            tokio::time::sleep((waited / 4).clamp(INTERVALS.0, INTERVALS.1)).await;
            let look = tokio::time::timeout(
                LOOK_TIMEOUT,
                self.is_settled(&lookup, &key.1, &succeeded_pod),
            );
            if let Ok(Ok(true)) = look.await {
                break;
            }
        }
        self.followed().remove(&key);
    }

    /// Whether there is no more to wait for. A stuck Trial gets its Event here.
    async fn is_settled(
        &self,
        lookup: &Lookup,
        name: &str,
        succeeded_pod: &PodView,
    ) -> Result<bool, kube::Error> {
        let trial = lookup.get(&Kind::TRIAL, name).await?;
        let is_open =
            |trial: &_| !health::trial_has_ended(trial) && health::collector_kind(trial) != "Push";
        let Some(trial) = trial.filter(is_open) else { return Ok(true) };
        let Some(resource) = resource_of(&trial["spec"]["runSpec"]) else { return Ok(true) };
        let Some(job) = lookup.get_as(&resource, name).await? else { return Ok(true) };
        let selector = [vec![format!("{TRIAL_LABEL}={name}")], health::primary_labels(&trial)]
            .concat()
            .join(",");
        let primary =
            match lookup.api::<Pod>().list(&ListParams::default().labels(&selector).limit(1)).await
            {
                // No pod can have a label that is not valid.
                Err(kube::Error::Api(status)) if status.code == 400 => None,
                listed => listed?.items.pop().map(PodView::new),
            };
        let pod = primary.as_ref().unwrap_or(succeeded_pod);
        let report =
            Report::of_trial(&trial, Some(&job), std::slice::from_ref(pod), Timestamp::now());
        let is_stuck = |code: &str| matches!(code, code::NO_PRIMARY_POD | code::NOTHING_REPORTED);
        for finding in report.warnings().filter(|finding| is_stuck(&finding.code)) {
            self.recorder.record(Warning::of(finding, reference_to(&trial), None)).await;
        }
        Ok(pod.has_collector() || report.state == State::Failed)
    }

    fn followed(&self) -> MutexGuard<'_, HashMap<Key, Instant>> {
        self.followed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
