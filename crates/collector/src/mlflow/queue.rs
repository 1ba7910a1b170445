//! The values that wait for their batch, and those that need none since the server has them.

use std::collections::{HashMap, VecDeque};

use super::api::{MetricEntry, RemoteRun, Server};
use super::description::TextEntries;
use super::error::Result;
use super::names::{MAX_NAME_CHARACTERS, stored_name};
use super::timeline::{FRACTION_FACTOR, SeriesTimeline, StepAndMillis};
use crate::record::Row;

/// MLflow takes 1,000,000 bytes in a call. An entry takes at most 100 beside its name.
const MAX_BATCH_BYTES: usize = 900_000;
const ENTRY_BYTES: usize = 100;
/// After this many refusals in a row, the fault is taken to be the name's. Each costs many calls.
const MAX_REFUSALS: u8 = 3;

pub struct ValueQueue {
    series: Vec<QueuedSeries>,
    values: VecDeque<QueuedValue>,
    /// A tag for each series whose name or steps are not as the program printed them.
    pub tags: TextEntries,
}

#[derive(Default)]
struct QueuedSeries {
    /// The name in MLflow. It is empty until the series has had a value.
    key: String,
    timeline: SeriesTimeline,
    /// The timeline before the first value that still waits.
    sent_timeline: SeriesTimeline,
    refusals: u8,
    /// The tag about its steps has been seen to, so that no later value pays for it.
    has_factor_tag: bool,
}

struct QueuedValue {
    position: u64,
    series: usize,
    number: f64,
    place: StepAndMillis,
    timeline_after: SeriesTimeline,
}

impl ValueQueue {
    /// `timelines` are those that `sent_timelines` gave before a restart.
    pub fn new(timelines: &[SeriesTimeline]) -> Self {
        let resume = |&timeline: &SeriesTimeline| QueuedSeries {
            timeline,
            sent_timeline: timeline,
            ..QueuedSeries::default()
        };
        let series = timelines.iter().map(resume).collect();
        Self { series, values: VecDeque::new(), tags: TextEntries::new() }
    }

    /// Queues a value, unless `is_stored` says that the server has it. False if it is no number,
    /// which MLflow would store as 0.
    pub fn push(&mut self, value: Row, is_stored: impl FnOnce(&MetricEntry) -> bool) -> bool {
        let Row { position, series: series_number, index, observation } = value;
        let Some(number) = observation.value.finite() else { return false };
        if self.series.len() <= series_number {
            self.series.resize_with(series_number + 1, QueuedSeries::default);
        }
        if self.series[series_number].timeline == SeriesTimeline::default() {
            let others = self.series.iter().map(|series| series.timeline);
            self.series[series_number].timeline = SeriesTimeline::beside(observation.step, others);
        }
        let series = &mut self.series[series_number];
        if series.key.is_empty() {
            series.key = stored_name(observation.name).into_owned();
            if series.key != observation.name {
                self.tags
                    .insert(format!("trialtap.name.{}", series.key), observation.name.to_owned());
            }
        }
        let place = series.timeline.place(index, &observation);
        if series.timeline.has_fractions() && !series.has_factor_tag {
            series.has_factor_tag = true;
            let tag = format!("trialtap.step_factor.{}", series.key);
            if tag.len() <= MAX_NAME_CHARACTERS {
                self.tags.insert(tag, FRACTION_FACTOR.to_string());
            }
        }
        let timeline_after = series.timeline;
        let queued = QueuedValue { position, series: series_number, number, place, timeline_after };
        if !is_stored(&self.entry_of(&queued)) {
            self.values.push_back(queued);
        }
        true
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn first_position(&self) -> Option<u64> {
        self.values.front().map(|value| value.position)
    }

    pub fn sent_timelines(&self) -> Vec<SeriesTimeline> {
        self.series.iter().map(|series| series.sent_timeline).collect()
    }

    /// The first values, as far as they fit in one call.
    pub fn first_entries(&self, max: usize) -> Vec<MetricEntry<'_>> {
        let mut bytes = 0;
        let fits = |entry: &MetricEntry| {
            bytes += entry.key.len() + ENTRY_BYTES;
            bytes <= MAX_BATCH_BYTES
        };
        self.values.iter().take(max).map(|value| self.entry_of(value)).take_while(fits).collect()
    }

    /// Takes out the first values, which the server has stored.
    pub fn remove_stored(&mut self, count: usize) {
        for value in self.values.drain(..count) {
            let series = &mut self.series[value.series];
            series.sent_timeline = value.timeline_after;
            series.refusals = 0;
        }
    }

    /// Takes out the first value, which the server has refused.
    pub fn remove_refused(&mut self) {
        let Some(value) = self.values.pop_front() else { return };
        let series = &mut self.series[value.series];
        series.sent_timeline = value.timeline_after;
        series.refusals += 1;
    }

    /// Takes out the values of each name that the server keeps refusing, and gives their count.
    pub fn remove_hopeless(&mut self) -> usize {
        let before = self.values.len();
        self.values.retain(|value| self.series[value.series].refusals < MAX_REFUSALS);
        before - self.values.len()
    }

    fn entry_of(&self, value: &QueuedValue) -> MetricEntry<'_> {
        let StepAndMillis { step, millis } = value.place;
        MetricEntry {
            key: &self.series[value.series].key,
            value: value.number,
            timestamp: millis,
            step,
        }
    }
}

/// How often each metric has each value at each step on the server, so that `export` sends only the
/// rest. Times are not compared, since a Trial's log gives its values other times than the collector
/// did.
#[derive(Default)]
pub struct StoredValues(HashMap<String, HashMap<(i64, u64), u32>>);

impl StoredValues {
    pub fn read(server: Server, run: &RemoteRun) -> Result<Self> {
        let mut stored = Self::default();
        for metric in &run.data.metrics {
            let counts = stored.0.entry(metric.key.clone()).or_default();
            for (step, value) in server.history(&run.info.run_id, &metric.key)? {
                *counts.entry((step, bits_of(value))).or_default() += 1;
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
