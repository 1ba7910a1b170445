//! The values that wait for their batch.

use std::collections::VecDeque;

use trialtap_metrics::Observation;

use super::api::MetricEntry;
use super::description::TextEntries;
use super::names::{MAX_NAME_CHARACTERS, stored_name};
use super::timeline::{FRACTION_FACTOR, SeriesTimeline, StepAndMillis};

/// MLflow takes 1,000,000 bytes in a call. An entry takes at most 100 beside its name.
const MAX_BATCH_BYTES: usize = 900_000;
const ENTRY_BYTES: usize = 100;
/// After this many refusals in a row, the fault is taken to be the name's. Each costs many calls.
const MAX_REFUSALS: u8 = 3;

/// A value of an attempt, with its place among the others.
#[derive(Clone, Copy)]
pub struct NumberedValue<'a> {
    /// Where a restarted sink reads on, if this value is the first that was not sent.
    pub position: u64,
    /// The number of the metric, from 0.
    pub series: usize,
    /// Counts the values of this metric, from 0.
    pub index: u64,
    pub observation: Observation<'a>,
}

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
    pub fn push(
        &mut self,
        value: NumberedValue,
        is_stored: impl FnOnce(&MetricEntry) -> bool,
    ) -> bool {
        let NumberedValue { position, series: series_number, index, observation } = value;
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
