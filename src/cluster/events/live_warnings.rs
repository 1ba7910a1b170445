//! Records `Diverged` and `Stalled` while their pod still runs.
//!
//! Nothing in a pod's status shows them, and the sidecar has no access to the API server. So the
//! server reads the ends of the sidecars' logs in turn, at a fixed rate. With more pods a round
//! takes longer, and costs no more.

use std::sync::Arc;
use std::time::Duration;

use kube::api::LogParams;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use trialtap_core::summary::Summary;

use super::recorder::Recorder;
use super::running_pods::{RunningPod, RunningPods};
use super::warning::Warning;
use crate::cluster::lookup::{LogReading, Lookup};

/// The least time between two reads of a log, whichever pods they are for.
const READ_INTERVAL: Duration = Duration::from_millis(500);
/// The longer tail is for a busy log, in which the shorter one holds no summary.
const TAIL_LINES: [i64; 2] = [64, 4096];
const MAX_READ_BYTES: i64 = 1 << 20;
/// A node that does not answer holds up one of these, and the others go on.
const READERS: usize = 4;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Visits the running pods. Clones share those pods and the rate.
#[derive(Clone)]
pub struct LiveWarnings {
    client: kube::Client,
    recorder: Recorder,
    pub pods: Arc<Mutex<RunningPods>>,
    next_read: Arc<Mutex<Instant>>,
}

impl LiveWarnings {
    pub fn new(client: kube::Client, recorder: Recorder) -> Self {
        Self { client, recorder, pods: Arc::default(), next_read: Arc::new(Instant::now().into()) }
    }

    /// Begins the visits, which go on for as long as the server runs.
    pub fn start(&self) {
        for _ in 0..READERS {
            tokio::spawn(self.clone().visit_in_turn());
        }
    }

    async fn visit_in_turn(self) {
        loop {
            let due = self.pods.lock().next_due(Instant::now());
            match due {
                Some(pod) => self.visit(&pod).await,
                None => sleep(Duration::from_secs(1)).await,
            }
        }
    }

    async fn visit(&self, pod: &RunningPod) {
        let namespace = pod.place.pod.namespace.clone().unwrap_or_default();
        let lookup = Lookup { client: self.client.clone(), namespace, logs: LogReading::AllPods };
        let summary = match self.latest_summary(&lookup, pod).await {
            Ok(summary) => summary,
            Err(error) => return tracing::debug!(error, "a running pod's log can't be read"),
        };
        let findings = self.pods.lock().new_warnings(&pod.uid, summary.as_ref());
        if findings.is_empty() {
            return;
        }
        let trial = timeout(REQUEST_TIMEOUT, pod.place.trial(&lookup)).await.ok().flatten();
        for finding in findings {
            let involved = pod.place.involved(trial.as_ref());
            let warning =
                Warning::of_finding(&finding, involved, Some(pod.place.pod.clone()), None);
            self.recorder.record(warning).await;
        }
    }

    /// None if the sidecar has logged no summary yet.
    async fn latest_summary(
        &self,
        lookup: &Lookup,
        pod: &RunningPod,
    ) -> Result<Option<Summary>, String> {
        let name = pod.place.pod.name.as_deref().unwrap_or_default();
        for tail_lines in TAIL_LINES {
            let which = LogParams {
                container: Some(pod.sidecar.clone()),
                tail_lines: Some(tail_lines),
                limit_bytes: Some(MAX_READ_BYTES),
                ..Default::default()
            };
            sleep_until(self.reserve_read()).await;
            let read = timeout(REQUEST_TIMEOUT, lookup.read_tail(name, &which, false)).await;
            let tail = read.map_err(|elapsed| elapsed.to_string())??;
            if tail.latest_summary.is_some() || tail.is_whole_log {
                return Ok(tail.latest_summary);
            }
        }
        Err("its last lines hold no summary".to_owned())
    }

    /// The time at which the caller may read a log.
    fn reserve_read(&self) -> Instant {
        let mut next_read = self.next_read.lock();
        let reserved = Instant::now().max(*next_read);
        *next_read = reserved + READ_INTERVAL;
        reserved
    }
}
