//! Finds the Trials for which Katib waits in vain: their job has succeeded, with no collector of
//! trialtap's, and no metrics have come.
//!
//! No pod changes at the moment when that becomes clear. So such a Trial is polled for a while
//! after each of its pods succeeds.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kube::api::{ListParams, ResourceExt};
use parking_lot::Mutex;
use trialtap_core::finding::FindingCode;

use super::recorder::Recorder;
use super::warning::Warning;
use crate::cluster::lookup::{LogReading, Lookup};
use crate::health::{self, Evidence, PodView, RunState, Subject};
use crate::inject::TRIAL_LABEL;
use crate::workload::{CollectorKind, StoredPod, Trial, Workload, WorkloadKind};

const MAX_FOLLOWED: usize = 256;
/// How long a Trial is polled after the latest success of one of its pods.
const FOLLOW_FOR: Duration = Duration::from_secs(120);
const MIN_POLL_INTERVAL: Duration = Duration::from_secs(3);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(20);
const POLL_TIMEOUT: Duration = Duration::from_secs(20);

/// Identifies a Trial in the cluster.
#[derive(Clone, PartialEq, Eq, Hash)]
struct NamespacedName {
    namespace: String,
    name: String,
}

/// Polls the Trials that may be stuck, each in a task of its own. Clones share those Trials.
#[derive(Clone)]
pub struct StuckTrials {
    client: kube::Client,
    recorder: Recorder,
    /// The Trials that are being polled, and when a pod of each last succeeded.
    followed: Arc<Mutex<HashMap<NamespacedName, Instant>>>,
}

impl StuckTrials {
    pub fn new(client: kube::Client, recorder: Recorder) -> Self {
        Self { client, recorder, followed: Arc::default() }
    }

    /// Begins to poll the pod's Trial, if the pod has succeeded with no collector of trialtap's.
    /// Returns at once.
    pub fn follow_if_at_risk(&self, view: &PodView) {
        let Some(name) = view.label(TRIAL_LABEL) else { return };
        if view.phase() != "Succeeded" || view.has_collector() || view.is_deleted() {
            return;
        }
        let namespace = view.pod.namespace().unwrap_or_default();
        let trial = NamespacedName { namespace, name: name.to_owned() };
        let mut followed = self.followed.lock();
        if let Some(last_success) = followed.get_mut(&trial) {
            *last_success = Instant::now();
        } else if followed.len() < MAX_FOLLOWED {
            followed.insert(trial.clone(), Instant::now());
            tokio::spawn(self.clone().follow(trial, view.clone()));
        }
    }

    async fn follow(self, trial: NamespacedName, succeeded_pod: PodView) {
        let lookup = Lookup {
            client: self.client.clone(),
            namespace: trial.namespace.clone(),
            logs: LogReading::TroubledPods,
        };
        while let Some(waited) = self.time_since_success(&trial)
            && waited < FOLLOW_FOR
        {
            tokio::time::sleep((waited / 4).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)).await;
            let poll = self.poll(&lookup, &trial.name, &succeeded_pod);
            if let Ok(Ok(true)) = tokio::time::timeout(POLL_TIMEOUT, poll).await {
                break;
            }
        }
        self.followed.lock().remove(&trial);
    }

    /// Records the Event if the Trial is stuck. Returns true if no further poll is needed.
    async fn poll(
        &self,
        lookup: &Lookup,
        name: &str,
        succeeded_pod: &PodView,
    ) -> kube::Result<bool> {
        let trial = lookup.get::<Trial>(&WorkloadKind::TRIAL, name).await?;
        let Some(trial) = trial else { return Ok(true) };
        if trial.has_ended() || trial.collector_kind() == CollectorKind::Push {
            return Ok(true);
        }
        let Some(job) = lookup.job_of_trial(&trial).await? else { return Ok(true) };
        let primary_pod = any_primary_pod(lookup, &trial).await?;
        let pod = primary_pod.as_ref().unwrap_or(succeeded_pod);
        let subject =
            Subject::Trial { trial: &trial, job: Some(&job), pods: std::slice::from_ref(pod) };
        let report = health::report(Evidence::of(subject, Timestamp::now()));
        for finding in report.warnings() {
            if matches!(finding.code, FindingCode::NoPrimaryPod | FindingCode::NothingReported) {
                self.recorder
                    .record(Warning::of_finding(finding, trial.reference(), None, None))
                    .await;
            }
        }
        Ok(pod.has_collector() || report.state == RunState::Failed)
    }

    fn time_since_success(&self, trial: &NamespacedName) -> Option<Duration> {
        self.followed.lock().get(trial).map(Instant::elapsed)
    }
}

/// One of the Trial's pods that has its `primaryPodLabels`, if there is any.
async fn any_primary_pod(lookup: &Lookup, trial: &Trial) -> kube::Result<Option<PodView>> {
    let mut terms = vec![format!("{TRIAL_LABEL}={}", trial.name())];
    terms.extend(trial.primary_label_terms());
    let which = ListParams::default().labels(&terms.join(",")).limit(1);
    match lookup.api::<StoredPod>().list(&which).await {
        Ok(mut list) => Ok(list.items.pop().map(PodView::new)),
        // The API server refuses a selector with an invalid label, and no pod can have that label.
        Err(kube::Error::Api(status)) if status.code == 400 => Ok(None),
        Err(error) => Err(error),
    }
}
