//! One attempt as a whole, with its summary and its values, for a destination that has a run for
//! each.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use ring::digest::{SHA256, digest};
use serde_json::json;
use trialtap_core::summary::{RunOrigin, RunPlace, Summary};
use trialtap_core::usage::Sample;
use trialtap_metrics::{HeldObservation, Observation};

use super::gap::Gap;
use super::sidecar_log::LogEnd;
use super::stored_values::{EmitIndexed, StoredAttempt, ValuesRead};

pub struct RunAttempt {
    pub origin: RunOrigin,
    pub summary: Summary,
    values: Values,
}

enum Values {
    Stored(StoredAttempt),
    Logged(Vec<HeldObservation>, Vec<Sample>),
}

/// The values of a sidecar's log, by attempt. They are held, since an attempt's last summary comes
/// after them.
#[derive(Default)]
pub struct LoggedValues(BTreeMap<u64, Vec<HeldObservation>>);

impl RunAttempt {
    /// `place` is for an attempt that was given no origin when it began.
    fn new(summary: Summary, place: &RunPlace, values: Values) -> Self {
        let origin = summary.origin.clone().unwrap_or_else(|| derived_origin(&summary, place));
        Self { origin, summary, values }
    }

    /// `path` is that of the run's directory. An error says why the attempt can't be read.
    pub(super) fn stored(attempt: &StoredAttempt, path: &str) -> Result<Self, String> {
        let damaged = |error| format!("attempt {} is damaged: {error}", attempt.number);
        let summary = attempt.files.summary().map_err(damaged)?;
        let place = match &summary.saved {
            Some(saved) => RunPlace {
                pod: Some(saved.pod.clone()),
                index: saved.index.clone(),
                ..RunPlace::default()
            },
            None => RunPlace::of_directory(&std::fs::canonicalize(path).unwrap_or_default()),
        };
        Ok(Self::new(summary, &place, Values::Stored(attempt.clone())))
    }

    /// Emits the values in order, and gives a sentence for each gap. Fails only if `emit` does.
    pub fn read_values(&self, emit: EmitIndexed) -> io::Result<Vec<String>> {
        let read = match &self.values {
            Values::Stored(attempt) => {
                let mut read = ValuesRead::default();
                read.read_on(&attempt.files, emit)?;
                read
            }
            Values::Logged(values, _) => {
                values.iter().try_for_each(|held| emit(None, &held.as_observation()))?;
                ValuesRead::of_count(values.len())
            }
        };
        Ok(read.gaps(&self.summary).iter().map(Gap::to_string).collect())
    }

    pub fn samples(&self) -> Vec<Sample> {
        match &self.values {
            Values::Stored(attempt) => attempt.samples(&mut Vec::new()),
            Values::Logged(_, samples) => samples.clone(),
        }
    }

    /// Whether the program reported values that were never counted, and so were never kept.
    pub fn has_uncounted_values(&self) -> bool {
        Gap::of_findings(&self.summary).any(|gap| gap.is_loss)
    }
}

impl LoggedValues {
    pub fn push(&mut self, attempt: u64, observation: &Observation) -> io::Result<()> {
        self.0.entry(attempt).or_default().push(HeldObservation::of(observation));
        Ok(())
    }

    /// Pairs the values with the summaries of their log. An attempt that lacks values is an
    /// error, since a value with no step is placed by counting those before it.
    pub fn into_attempts(
        mut self,
        LogEnd { mut summaries, mut samples, .. }: LogEnd,
        place: &RunPlace,
    ) -> Vec<Result<RunAttempt, String>> {
        let numbers: BTreeSet<_> = summaries.keys().chain(self.0.keys()).copied().collect();
        // One error stands for all the attempts in a row that the log lacks.
        let next = numbers.iter().rev().skip(1).map(|number| number + 1);
        let numbers: BTreeSet<_> = numbers.iter().copied().chain(next).collect();
        let attempt_numbered = |number| {
            let values = self.0.remove(&number).unwrap_or_default();
            let summary = summaries.remove(&number);
            let summary =
                summary.ok_or_else(|| format!("the log has no summary of attempt {number}"))?;
            let (found, all) = (values.len() as u64, summary.value_count());
            if found < all {
                return Err(format!(
                    "the log has only {found} of the {all} values of attempt {number}. A copy that \
                     the annotation trialtap.dev/save keeps has all"
                ));
            }
            Ok(RunAttempt::new(
                summary,
                place,
                Values::Logged(values, samples.remove(&number).unwrap_or_default()),
            ))
        };
        numbers.into_iter().map(attempt_numbered).collect()
    }
}

/// An origin whose id comes from what never changes in the attempt, so that each export finds the
/// same run. The first release kept no times, so its attempts are told apart by their metrics.
fn derived_origin(summary: &Summary, place: &RunPlace) -> RunOrigin {
    let name = RunOrigin::new(0, place.clone(), summary.attempt).name;
    let metrics = summary.started.is_none().then_some(&summary.metrics);
    let extremes =
        metrics.into_iter().flatten().map(|(name, it)| (name, &it.min, &it.max, it.count));
    let facts = json!([name, summary.started, Vec::from_iter(extremes)]).to_string();
    let hash = digest(&SHA256, facts.as_bytes());
    let id = hash.as_ref().first_chunk().map_or(0, |bytes| u128::from_be_bytes(*bytes));
    RunOrigin::new(id, place.clone(), summary.attempt)
}
