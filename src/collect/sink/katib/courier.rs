//! Carries a report to Katib's DB manager, and then tells its early-stopping service. One step is one batch.

use std::collections::HashSet;
use std::error::Error;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use prost::Message;
use serde::{Deserialize, Serialize};
use tonic::transport::{Channel, Endpoint};

use super::api::{
    self, db_manager_client::DbManagerClient, early_stopping_client::EarlyStoppingClient,
};
use super::report::{REPLY_BUDGET, Report};
use crate::finding::{Finding, FindingCode};
use crate::spec::KatibTarget;
use crate::text::clip;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Also the time that a call which broke off gets to finish on the server, before its rows are looked for.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(4);
/// With its rows stored, a stopped Trial is better off Succeeded than Failed for want of this service.
const EARLY_STOPPING_PATIENCE: Duration = Duration::from_secs(30);
const MAX_READ_BACK_BYTES: usize = 6 << 20;

type Failed = Box<dyn Error + Send + Sync>;

/// How far delivery has come. Saved before each step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Progress {
    #[default]
    NotBegun,
    /// Nothing has been sent, and the rows of an earlier pod are being removed.
    Clearing,
    /// All batches before this one are stored, and this one may be.
    Sending(usize),
    Stored,
    Delivered,
}

impl Progress {
    pub fn has_begun(self) -> bool {
        self != Self::NotBegun
    }
}

pub enum Step {
    More,
    Delivered(Option<Finding>),
}

pub struct Failure {
    pub cause: String,
    pub retry_after: Duration,
}

pub struct Courier<'a> {
    trial: &'a KatibTarget,
    report: Report<'a>,
    stopped_early: bool,
    progress: Progress,
    /// The current batch was sent before, to an unknown end. Katib would store it again.
    in_doubt: bool,
    /// The batches that are stored, as of the last one sent.
    stored_batches: usize,
    failures: u32,
    first_status_call: Option<Instant>,
}

impl<'a> Courier<'a> {
    pub fn new(
        trial: &'a KatibTarget,
        report: Report<'a>,
        stopped_early: bool,
        saved: Progress,
    ) -> Self {
        let progress = match saved {
            // A report of `unavailable` must not take the place of an earlier pod's real result.
            Progress::NotBegun if trial.sole_reporter && report.values > 0 => Progress::Clearing,
            Progress::NotBegun => Progress::Sending(0),
            begun => begun,
        };
        Self {
            trial,
            report,
            stopped_early,
            progress,
            in_doubt: matches!(saved, Progress::Sending(_)),
            stored_batches: 0,
            failures: 0,
            first_status_call: None,
        }
    }

    pub fn progress(&self) -> Progress {
        self.progress
    }

    /// Once the last batch is stored: a finding if Katib has fewer rows than the run had values.
    pub fn thinning(&self) -> Option<Finding> {
        let (rows, values) = (self.report.rows_before(self.stored_batches), self.report.values);
        let message = format!(
            "Katib has {rows} of the {values} values, thinned evenly, since its readers take at most 4 MiB; minimum, \
             maximum and latest are exact"
        );
        (rows < values).then(|| Finding::new(FindingCode::RowsThinned, message))
    }

    pub fn step(&mut self) -> Result<Step, Failure> {
        let trial = self.trial;
        let from_db_manager = |error: Failed| {
            format!("Katib's DB manager at {}: {}", trial.db_manager, describe(&*error))
        };
        let result =
            match (self.progress, trial.early_stopping.as_ref().filter(|_| self.stopped_early)) {
                (Progress::Clearing, _) => block_on(self.clear()).map_err(from_db_manager),
                (Progress::Sending(batch), _) => {
                    block_on(self.send(batch)).map_err(from_db_manager)
                }
                (Progress::Stored, Some(address)) => {
                    let since = *self.first_status_call.get_or_insert_with(Instant::now);
                    let told = block_on(set_status(address, &trial.name));
                    match told.map_err(|error| {
                        format!(
                            "Katib's early-stopping service at {address}: {}",
                            describe(&*error)
                        )
                    }) {
                        Err(cause) if since.elapsed() >= EARLY_STOPPING_PATIENCE => {
                            self.progress = Progress::Delivered;
                            return Ok(Step::Delivered(Some(unmarked(&cause))));
                        }
                        result => result.map(|()| Progress::Delivered),
                    }
                }
                _ => Ok(Progress::Delivered),
            };
        self.failures = if result.is_ok() { 0 } else { self.failures + 1 };
        self.progress = result.map_err(|cause| Failure {
            cause,
            retry_after: SLOWEST_RETRY.min(FIRST_RETRY * self.failures),
        })?;
        Ok(if self.progress == Progress::Delivered { Step::Delivered(None) } else { Step::More })
    }

    /// Kubernetes runs a pod again that was suspended or lost just after it had reported. Its rows would then stand
    /// beside those of the next pod.
    async fn clear(&self) -> Result<Progress, Failed> {
        let (mut client, trial_name) = (db_manager(self.trial).await?, self.trial.name.clone());
        let metric_name = self.report.objective().to_owned();
        let query =
            api::Query { trial_name: trial_name.clone(), metric_name, ..api::Query::default() };
        let earlier =
            client.get_observation_log(query).await?.into_inner().rows.unwrap_or_default();
        if !earlier.rows.is_empty() {
            client.delete_observation_log(api::TrialName { trial_name }).await?;
        }
        Ok(Progress::Sending(0))
    }

    async fn send(&mut self, batch: usize) -> Result<Progress, Failed> {
        self.stored_batches = batch;
        let Some(rows) = self.report.batch(batch) else { return Ok(Progress::Stored) };
        let mut client = db_manager(self.trial).await?;
        let trial_name = self.trial.name.clone();
        let essential = self.report.is_essential(batch);
        if self.in_doubt || !essential {
            let query = api::Query { trial_name: trial_name.clone(), ..api::Query::default() };
            let stored =
                client.get_observation_log(query).await?.into_inner().rows.unwrap_or_default();
            if self.in_doubt && holds_all(&stored, &rows) {
                self.in_doubt = false;
                return Ok(Progress::Sending(batch + 1));
            }
            // Other primary pods have used up the reply.
            if !essential && stored.encoded_len() + rows.encoded_len() > REPLY_BUDGET {
                return Ok(Progress::Stored);
            }
        }
        self.in_doubt = true;
        client.report_observation_log(api::Report { trial_name, rows: Some(rows) }).await?;
        self.in_doubt = false;
        Ok(Progress::Sending(batch + 1))
    }
}

pub fn unmarked(cause: &str) -> Finding {
    let message = format!("the rows are stored, but the Trial is not marked EarlyStopped: {cause}");
    Finding::new(FindingCode::DeliveryFailed, message)
}

async fn set_status(address: &str, trial: &str) -> Result<(), Failed> {
    let mut client = EarlyStoppingClient::new(connect(address).await?);
    client.set_trial_status(api::TrialName { trial_name: trial.to_owned() }).await?;
    Ok(())
}

async fn db_manager(trial: &KatibTarget) -> Result<DbManagerClient<Channel>, Failed> {
    Ok(DbManagerClient::new(connect(&trial.db_manager).await?)
        .max_decoding_message_size(MAX_READ_BACK_BYTES))
}

async fn connect(address: &str) -> Result<Channel, Failed> {
    let endpoint = Endpoint::from_shared(format!("http://{address}"))?;
    Ok(endpoint.connect_timeout(CONNECT_TIMEOUT).timeout(CALL_TIMEOUT).connect().await?)
}

/// A runtime a step, since the collector has no use for one while training runs.
fn block_on<T>(calls: impl Future<Output = Result<T, Failed>>) -> Result<T, Failed> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // The endpoint's own timeout ends when a reply begins.
    let result = runtime.block_on(async { tokio::time::timeout(CALL_TIMEOUT * 3, calls).await });
    runtime.shutdown_background();
    result?
}

/// A batch is one INSERT, so it is stored whole or not at all. Counting would not do: other pods report too.
fn holds_all(stored: &api::Rows, batch: &api::Rows) -> bool {
    fn identity(row: &api::Row) -> Option<(Timestamp, &str, &str)> {
        let reading = row.reading.as_ref()?;
        Some((row.time.parse().ok()?, &reading.name, &reading.value))
    }
    let mut missing: HashSet<_> = batch.rows.iter().filter_map(identity).collect();
    for row in stored.rows.iter().filter_map(identity) {
        missing.remove(&row);
    }
    missing.is_empty()
}

/// The innermost cause says the most, such as "Connection refused".
fn describe(error: &(dyn Error + 'static)) -> String {
    let innermost =
        std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    let text = match innermost.downcast_ref::<tonic::Status>() {
        Some(status) => format!("{:?}: {}", status.code(), status.message()),
        None => innermost.to_string(),
    };
    crate::text::printable(&clip(&text, 300)).into_owned()
}
