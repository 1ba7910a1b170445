//! The values that a run has on the server already, so that `export` sends only the rest.

use std::collections::HashMap;

use super::api::{MetricEntry, RemoteRun};
use super::client::MlflowClient;
use super::error::MlflowError;

/// How often each metric has each value at each step. Times are not compared, since a Trial's log
/// gives its values other times than the collector did.
#[derive(Default)]
pub struct StoredValues(HashMap<String, HashMap<(i64, u64), u32>>);

impl StoredValues {
    pub fn read(client: &MlflowClient, run: &RemoteRun) -> Result<Self, MlflowError> {
        let mut stored = Self::default();
        for metric in &run.data.metrics {
            let counts = stored.0.entry(metric.key.clone()).or_default();
            let mut page_token = String::new();
            loop {
                let page = client.history_page(&run.info.run_id, &metric.key, &page_token)?;
                for row in &page.metrics {
                    let Some(value) = row.value.as_f64() else { continue };
                    *counts.entry((row.step, bits_of(value))).or_default() += 1;
                }
                page_token = page.next_page_token.unwrap_or_default();
                if page_token.is_empty() || page.metrics.is_empty() {
                    break;
                }
            }
        }
        Ok(stored)
    }

    /// Whether the server has such a value that no earlier one has been matched with.
    pub fn take(&mut self, entry: &MetricEntry) -> bool {
        let counts = self.0.get_mut(entry.key);
        match counts.and_then(|counts| counts.get_mut(&(entry.step, bits_of(entry.value)))) {
            Some(count @ 1..) => {
                *count -= 1;
                true
            }
            _ => false,
        }
    }
}

/// A database may give -0.0 back as 0.0.
fn bits_of(value: f64) -> u64 {
    if value == 0.0 { 0 } else { value.to_bits() }
}
