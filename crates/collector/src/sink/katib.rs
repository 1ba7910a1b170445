//! The Katib sink: gives Katib one report of a Trial's result, in which every row is stored exactly
//! once, across lost replies and restarts of the collector. It then tells Katib's early-stopping
//! service, if a rule ended the run.
//!
//! Katib's rows can't be told apart by attempt, so nothing is sent until the attempt has ended
//! well. [`KatibUploader`] then picks the rows from the record as a [`TrialReport`], and sends them
//! through the trait [`KatibServices`]. `grpc` implements that for a real Katib.

mod api;
#[cfg(test)]
pub mod fake;
mod grpc;
mod report;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use prost::Message;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trialtap_core::finding::{Destination, Finding, FindingCode};
use trialtap_core::spec::Source;
use trialtap_core::summary::Outcome;
use trialtap_rundir::Attempt;

use super::{AttemptEnd, Checkpoint, Delivery, RetryableError, Sink, SinkKind, SinkSetup};
use crate::record::RecordReader;
use api::KatibServices;
use report::{REPLY_BUDGET_BYTES, TrialReport};

pub const KIND: SinkKind = SinkKind {
    is_required: true,
    takes_batches: false,
    ..SinkKind::new("katib", Destination::Katib, |setup, saved| {
        Some(Box::new(KatibUploader::open(setup, saved, setup.spec.trial.clone()?)?))
    })
};

/// Also the time that a call which broke off gets to finish on the server, before its rows are
/// looked for.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(4);
/// With its rows stored, a stopped Trial is better off Succeeded than Failed for want of the
/// early-stopping service.
const EARLY_STOPPING_TIMEOUT: Duration = Duration::from_secs(30);

/// The next thing to do. Each stage is saved before its call is made.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum UploadStage {
    #[default]
    NotBegun,
    /// Nothing has been sent, and the rows of an earlier pod are being removed.
    Clearing,
    /// All batches before this one are stored, and this one may be.
    Sending(usize),
    /// The rows are stored. The early-stopping service may still have to be told.
    Stored,
    Delivered,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct UploadState {
    stage: UploadStage,
    /// That Katib has fewer rows than the run had values.
    thinning: Option<Finding>,
    /// Why a Trial that a rule has stopped is not marked so, for as long as it is not.
    unmarked_because: Option<String>,
}

struct KatibUploader<S> {
    services: S,
    attempt: Attempt,
    /// Any rows that the Trial has already are an earlier pod's.
    is_sole_reporter: bool,
    /// Whether dropped output may have held values.
    reads_output: bool,
    state: UploadState,
    report: Option<TrialReport>,
    /// The current batch may have been stored by a call whose reply never came.
    is_in_doubt: bool,
    failures_in_a_row: u32,
    early_stopping_timeout: Duration,
    first_marking_at: Option<Instant>,
}

impl<S: KatibServices> Sink for KatibUploader<S> {
    fn finish(&mut self, ending: &AttemptEnd) -> Result<Delivery, RetryableError> {
        if !ending.summary.outcome.has_result() {
            return Ok(Delivery::Complete);
        }
        self.state.stage = self.take_step(ending).map_err(|cause| {
            self.failures_in_a_row += 1;
            let retry_after = SLOWEST_RETRY.min(FIRST_RETRY * self.failures_in_a_row);
            RetryableError { cause, retry_after }
        })?;
        self.failures_in_a_row = 0;
        Ok(match self.state.stage {
            UploadStage::NotBegun | UploadStage::Clearing | UploadStage::Sending(_) => {
                Delivery::Unfinished
            }
            UploadStage::Stored => Delivery::Stored,
            UploadStage::Delivered => Delivery::Complete,
        })
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint { held_from: None, state: serde_json::json!(self.state) }
    }

    fn findings(&self) -> Vec<Finding> {
        let mut findings = Vec::from_iter(self.state.thinning.clone());
        if let Some(cause) = &self.state.unmarked_because {
            let message =
                format!("the rows are stored, but the Trial is not marked EarlyStopped: {cause}");
            findings.push(Finding::new(FindingCode::DeliveryFailed, message));
        }
        findings
    }
}

impl<S: KatibServices> KatibUploader<S> {
    /// Gives none unless the spec is a Trial's.
    fn open(setup: &SinkSetup, saved: Value, services: S) -> Option<Self> {
        let state: UploadState = serde_json::from_value(saved).unwrap_or_default();
        Some(Self {
            services,
            attempt: setup.attempt.clone(),
            is_sole_reporter: setup.spec.trial.as_ref()?.sole_reporter,
            reads_output: *setup.spec.reading.source() == Source::Stdout,
            is_in_doubt: matches!(state.stage, UploadStage::Sending(_)),
            state,
            report: None,
            failures_in_a_row: 0,
            early_stopping_timeout: EARLY_STOPPING_TIMEOUT,
            first_marking_at: None,
        })
    }

    /// Does what the current stage stands for, and gives the next.
    fn take_step(&mut self, ending: &AttemptEnd) -> Result<UploadStage, String> {
        let report = match self.report.take() {
            Some(report) => report,
            None => self.build_report(ending).map_err(|error| error.to_string())?,
        };
        let stopped_early = ending.summary.outcome == Outcome::Stopped;
        let next = match self.state.stage {
            // A report of `unavailable` must not take the place of an earlier pod's real result.
            UploadStage::NotBegun if self.is_sole_reporter && report.value_count > 0 => {
                Ok(UploadStage::Clearing)
            }
            UploadStage::NotBegun => Ok(UploadStage::Sending(0)),
            UploadStage::Clearing => self.clear_earlier_rows(&report),
            UploadStage::Sending(batch) => self.send(&report, batch, stopped_early),
            UploadStage::Stored if stopped_early => self.mark_early_stopped(),
            UploadStage::Stored | UploadStage::Delivered => Ok(UploadStage::Delivered),
        };
        self.report = Some(report);
        next
    }

    /// With a gap in the output, the values that were read might mislead the search algorithm.
    fn build_report(&self, ending: &AttemptEnd) -> io::Result<TrialReport> {
        let summary = &ending.summary;
        let objective = summary.objective.as_deref();
        let has_objective = objective.is_some_and(|name| summary.metrics.contains_key(name));
        let has_gap = self.reads_output && summary.has_finding(FindingCode::OutputDropped);
        if !has_objective || has_gap {
            return Ok(TrialReport::unavailable(
                objective.map(|name| ending.tally.metric_of(name)),
            ));
        }
        let reader = RecordReader::new(self.attempt.clone(), 0);
        TrialReport::read(reader, ending)
    }

    /// Kubernetes runs a pod again that was suspended or lost just after it had reported. Its rows
    /// would then stand beside those of the next pod.
    fn clear_earlier_rows(&mut self, report: &TrialReport) -> Result<UploadStage, String> {
        if !self.services.stored_rows(report.objective())?.rows.is_empty() {
            self.services.delete_rows()?;
        }
        Ok(UploadStage::Sending(0))
    }

    fn send(
        &mut self,
        report: &TrialReport,
        batch: usize,
        stopped_early: bool,
    ) -> Result<UploadStage, String> {
        let Some(rows) = report.batch(batch) else {
            return Ok(self.end_sending(report, batch, stopped_early));
        };
        let is_essential = report.is_essential(batch);
        if self.is_in_doubt || !is_essential {
            let stored = self.services.stored_rows(None)?;
            if self.is_in_doubt && holds_all(&stored, &rows) {
                self.is_in_doubt = false;
                return Ok(UploadStage::Sending(batch + 1));
            }
            // Other primary pods may have used up the room in the reply.
            if !is_essential && stored.encoded_len() + rows.encoded_len() > REPLY_BUDGET_BYTES {
                return Ok(self.end_sending(report, batch, stopped_early));
            }
        }
        self.is_in_doubt = true;
        self.services.store_rows(rows)?;
        self.is_in_doubt = false;
        Ok(UploadStage::Sending(batch + 1))
    }

    fn end_sending(
        &mut self,
        report: &TrialReport,
        stored_batches: usize,
        stopped_early: bool,
    ) -> UploadStage {
        let rows = report.rows_before(stored_batches);
        if rows < report.value_count {
            let message = format!(
                "Katib has {rows} of the {} values, thinned evenly, since its readers take at \
                 most 4 MiB; minimum, maximum and latest are exact",
                report.value_count
            );
            self.state.thinning = Some(Finding::new(FindingCode::RowsThinned, message));
        }
        if stopped_early {
            let cause = "the launcher stopped waiting before the early-stopping service answered";
            self.state.unmarked_because = Some(cause.to_owned());
        }
        UploadStage::Stored
    }

    fn mark_early_stopped(&mut self) -> Result<UploadStage, String> {
        let first_try = *self.first_marking_at.get_or_insert_with(Instant::now);
        self.state.unmarked_because = self.services.mark_early_stopped().err();
        match &self.state.unmarked_because {
            Some(cause) if first_try.elapsed() < self.early_stopping_timeout => Err(cause.clone()),
            _ => Ok(UploadStage::Delivered),
        }
    }
}

/// Whether Katib has this batch. Counting its rows would not do, since other pods report too.
fn holds_all(stored: &api::ObservationLog, batch: &api::ObservationLog) -> bool {
    // Katib gives a time back in a spelling of its own, so times are compared as instants.
    fn identity(row: &api::MetricLog) -> Option<(Timestamp, &str, &str)> {
        let reading = row.reading.as_ref()?;
        Some((row.time.parse().ok()?, &reading.name, &reading.value))
    }
    let mut missing: HashSet<_> = batch.rows.iter().filter_map(identity).collect();
    for row in stored.rows.iter().filter_map(identity) {
        missing.remove(&row);
    }
    missing.is_empty()
}
