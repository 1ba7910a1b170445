//! The MLflow sink: decides when to send, and leaves the calls to a [`RunUpload`].
//!
//! Values are gathered for a second, or until they fill a batch. Then a *round* sends all that is
//! new, with the latest summary.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use trialtap_core::finding::{Destination, Finding};
use trialtap_core::spec::{Host, MlflowTarget};
use trialtap_core::summary::{Outcome, Summary};
use trialtap_rundir::{Attempt, SampleReader};

use super::{Batch, Checkpoint, RetryableError, Sink, SinkKind, SinkSetup, Update};
use crate::mlflow::{
    ErrorClass, MlflowClient, MlflowError, MlflowVariables, RunUpload, ServerAccess, UploadExtent,
};

pub const KIND: SinkKind = SinkKind {
    // A server that many pods write to can take several seconds for a batch.
    timeout: Duration::from_secs(10),
    remedy: Some(REMEDY),
    ..SinkKind::new("mlflow", Destination::Mlflow, |setup, saved| {
        Some(Box::new(MlflowSink::open(setup, saved)?))
    })
};

const ROUND_INTERVAL: Duration = Duration::from_secs(1);
/// With a backlog, the outcome is sent this long after the end, ahead of the values that are left.
const OUTCOME_DELAY: Duration = Duration::from_secs(2);
const REMEDY: &str = "`trialtap export --mlflow` sends the rest from the run directory, which \
    for a pod needs `save`";

struct MlflowSink {
    target: MlflowTarget,
    host: Host,
    client: Option<MlflowClient>,
    upload: RunUpload,
    attempt: Attempt,
    /// After a restart all samples are read again, and the upload skips those that it has sent.
    samples: SampleReader,
    summary: Option<Arc<Summary>>,
    /// When the next round is due. None while all has been sent.
    round_at: Option<Instant>,
    /// When the sink first heard of the end, while it still had values to read.
    ended_at: Option<Instant>,
    /// The record in the pod was thinned before this sink had read it.
    fell_behind: bool,
    /// Why the latest call failed, if it did.
    last_error: Option<String>,
}

impl Sink for MlflowSink {
    fn write(&mut self, batch: &Batch) -> Result<(), RetryableError> {
        self.fell_behind |= batch.has_gaps;
        for row in batch.block.rows() {
            self.upload.push(row);
            self.round_at.get_or_insert_with(|| Instant::now() + ROUND_INTERVAL);
        }
        if let Some(summary) = &batch.early_outcome
            && self.ended_at.get_or_insert_with(Instant::now).elapsed() >= OUTCOME_DELAY
        {
            self.summary = Some(summary.clone());
        }
        Ok(())
    }

    fn show(&mut self, update: &Update) -> Option<Duration> {
        let has_ended = update.summary.outcome != Outcome::Running;
        let has_all_values = has_ended && !self.fell_behind;
        if self.summary.as_ref() != Some(&update.summary)
            || self.upload.has_all_values != has_all_values
        {
            self.upload.has_all_values = has_all_values;
            self.summary = Some(update.summary.clone());
            let due =
                Instant::now() + if update.is_urgent { Duration::ZERO } else { ROUND_INTERVAL };
            self.round_at = Some(self.round_at.map_or(due, |earlier| earlier.min(due)));
        }
        self.round_at.map(|due| due.saturating_duration_since(Instant::now()))
    }

    fn send_due(&mut self) -> Result<bool, RetryableError> {
        let is_round_due = self.round_at.is_some_and(|due| due <= Instant::now());
        if !is_round_due && !self.upload.has_full_batch() {
            return Ok(false);
        }
        let mut extent = UploadExtent::FullBatches;
        if is_round_due {
            extent = UploadExtent::Everything;
            self.summary.iter().for_each(|summary| self.upload.describe(summary));
            self.samples.read_on(&self.attempt).iter().for_each(|it| self.upload.push_sample(it));
        }
        let advanced = self
            .advance(extent)
            .map_err(|error| RetryableError { retry_after: error.pause(), cause: error.message });
        self.last_error = advanced.as_ref().err().map(|error| error.cause.clone());
        if is_round_due && matches!(advanced, Ok(false)) {
            self.round_at = None;
        }
        advanced
    }

    fn checkpoint(&self) -> Checkpoint {
        let state = json!((self.upload.checkpoint(), self.fell_behind));
        Checkpoint { held_from: self.upload.held_from(), state }
    }

    /// `write` only queues values. They go out in `send_due`, after which a checkpoint is saved.
    fn needs_checkpoint(&mut self) -> bool {
        false
    }

    fn findings(&self) -> Vec<Finding> {
        let thinned = || {
            format!("it was away or slow for so long that the pod no longer had them all. {REMEDY}")
        };
        let causes = self.last_error.iter().cloned().chain(self.fell_behind.then(thinned));
        let causes = causes.chain(self.upload.shortfalls());
        causes.map(|cause| Finding::undelivered(Destination::Mlflow, &cause)).collect()
    }
}

impl MlflowSink {
    fn open(setup: &SinkSetup, saved: Value) -> Option<Self> {
        let target = setup.spec.mlflow.clone()?;
        let origin = setup.summary.origin.clone()?;
        let (upload, fell_behind) = serde_json::from_value(saved).unwrap_or_default();
        // After a restart the attempt may have ended, but its values have to be sent before that.
        let so_far = Summary { outcome: Outcome::Running, ..setup.summary.clone() };
        Some(Self {
            target,
            host: setup.spec.host,
            client: None,
            upload: RunUpload::new(origin, &so_far, upload),
            attempt: setup.attempt.clone(),
            samples: SampleReader::default(),
            summary: None,
            ended_at: None,
            round_at: Some(Instant::now()),
            fell_behind,
            last_error: None,
        })
    }

    /// The credentials are read for each step, since a token is replaced while a pod runs.
    fn advance(&mut self, extent: UploadExtent) -> Result<bool, MlflowError> {
        let misconfigured = |cause| MlflowError::new(ErrorClass::Misconfigured, cause);
        let access =
            ServerAccess::read(&self.target, &MlflowVariables::of(&self.target), self.host);
        let access = access.map_err(misconfigured)?;
        let client = match self.client.take().filter(|client| client.access == access) {
            Some(client) => client,
            None => MlflowClient::new(access).map_err(misconfigured)?,
        };
        self.upload.advance(self.client.insert(client), extent)
    }
}
