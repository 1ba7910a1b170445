//! Finds the one entry for which the server refuses a whole batch.

use super::api::LogEntries;
use super::client::MlflowClient;
use super::error::{ErrorClass, MlflowError};

/// How many entries the next call may hold. It halves after a refusal, and doubles after a success.
pub struct BatchLimit {
    current: usize,
    max: usize,
}

/// What came of offering a batch.
pub enum BatchAnswer {
    Stored,
    /// Some entry is refused, and the next batch is smaller.
    Narrowed,
    /// The batch's only entry is refused, for this cause.
    Refused(String),
}

impl BatchLimit {
    pub fn new(max: usize) -> Self {
        Self { current: max, max }
    }

    pub fn get(&self) -> usize {
        self.current
    }

    pub fn offer(
        &mut self,
        client: &MlflowClient,
        run_id: &str,
        entries: LogEntries,
    ) -> Result<BatchAnswer, MlflowError> {
        let count = match entries {
            LogEntries::Metrics(metrics) => metrics.len(),
            LogEntries::Params(texts) | LogEntries::Tags(texts) => texts.len(),
        };
        match client.log_batch(run_id, entries) {
            Ok(()) => {
                self.current = self.max.min(self.current * 2);
                Ok(BatchAnswer::Stored)
            }
            Err(error) if error.class != ErrorClass::Invalid => Err(error),
            Err(_) if count > 1 => {
                self.current = count / 2;
                Ok(BatchAnswer::Narrowed)
            }
            Err(error) => {
                // A deleted run refuses even an empty batch. Its values wait, since it may be
                // restored.
                client.log_batch(run_id, LogEntries::Metrics(&[])).map_err(|mut error| {
                    if error.class == ErrorClass::Invalid {
                        error.message += ". If the run or its experiment was deleted, restore it";
                    }
                    error
                })?;
                Ok(BatchAnswer::Refused(error.message))
            }
        }
    }
}
