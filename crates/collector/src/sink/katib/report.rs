//! The rows for Katib, in batches that its database takes and a total that its readers take.

use std::io;

use jiff::Timestamp;
use trialtap_metrics::Point;

use super::api;
use crate::record::{RecordReader, Row};
use crate::sink::AttemptEnd;

/// Katib's UI and SDK read all of a Trial's rows in one reply of at most 4 MiB. The rest of that is
/// room for other primary pods that report at the same moment.
pub const REPLY_BUDGET_BYTES: usize = 3 << 20;
/// Well within the 16,383 rows that one INSERT can hold.
const BATCH_ROWS: usize = 4000;
/// 0001-01-01, which Katib uses for `unavailable`. With this time, that row can't become the
/// latest beside another pod's real values.
const ZERO_TIME_MICROS: i64 = -62_135_596_800_000_000;

/// The number of a series, and the time in microseconds since 1970 and the text of one value.
type SeriesPoint = (usize, i64, String);

/// The same record always gives the same batches, so a restarted collector can go on by number.
pub struct TrialReport {
    /// By the number of the series.
    names: Vec<String>,
    batches: Vec<Vec<SeriesPoint>>,
    /// So many batches, at the start, are sent however much other pods have stored.
    essential_batches: usize,
    /// How many values the run had. 0 for a report that only says `unavailable`.
    pub value_count: u64,
}

impl TrialReport {
    /// Picks the points that fit Katib's budget.
    pub fn read(mut reader: RecordReader, end: &AttemptEnd) -> io::Result<Self> {
        let AttemptEnd { tally, thinning, .. } = end;
        // These points come from the tally, so they are exact even if the record lost rows.
        let exact = tally.series().values().map(|it| it.extremes_and_latest().cloned().collect());
        let mut picked: Vec<Vec<Point>> = exact.collect();
        let strides = thinning.strides_within(REPLY_BUDGET_BYTES as u64);
        while let Some(block) = reader.next_block(&end.record_end)? {
            for Row { series, index, observation, .. } in block.rows() {
                let is_picked = strides.get(series).is_some_and(|it| index.is_multiple_of(*it));
                if is_picked || thinning.is_essential(series, index, tally) {
                    let text = observation.value.to_string();
                    picked[series].push(Point { index, time: observation.time, text });
                }
            }
        }

        let (mut essential, mut others) = (Vec::new(), Vec::new());
        // Katib knows a metric by its bare name alone, so it gets the series that this name means.
        let names: Vec<_> =
            tally.series().keys().map(|name| tally.metric_of(name).to_owned()).collect();
        let mut value_count = 0;
        for (series, (mut points, (name, stats))) in
            picked.into_iter().zip(tally.series()).enumerate()
        {
            if tally.meant_by(&names[series]) != name {
                continue;
            }
            value_count += stats.count;
            // The average of a pass's first batches may lie beyond the extremes, and is no result.
            points.retain(|point| stats.is_within_extremes(&point.text));
            points.sort_by_key(|point| point.index);
            points.dedup_by_key(|point| point.index);
            let mut micros = -1;
            for Point { index, time, text } in points {
                // Katib orders rows by time alone, so an equal or earlier time would change which
                // is the latest.
                micros = time.as_microsecond().max(micros + 1);
                let is_essential = thinning.is_essential(series, index, tally);
                if is_essential { &mut essential } else { &mut others }
                    .push((series, micros, text));
            }
        }
        Ok(Self::new(names, essential, others, value_count))
    }

    /// What Katib expects of a Trial that has no value for its objective.
    pub fn unavailable(objective: Option<&str>) -> Self {
        let Some(objective) = objective else {
            return Self::new(Vec::new(), Vec::new(), Vec::new(), 0);
        };
        let point = (0, ZERO_TIME_MICROS, "unavailable".to_owned());
        Self::new(vec![objective.to_owned()], vec![point], Vec::new(), 0)
    }

    fn new(
        names: Vec<String>,
        mut essential: Vec<SeriesPoint>,
        others: Vec<SeriesPoint>,
        value_count: u64,
    ) -> Self {
        essential.sort_by_key(|(_, micros, _)| *micros);
        let mut batches: Vec<_> = essential.chunks(BATCH_ROWS).map(<[_]>::to_vec).collect();
        let essential_batches = batches.len();
        // The other points go to their batches in turn, so that any number of those batches covers
        // the whole run.
        let other_batches = others.len().div_ceil(BATCH_ROWS);
        batches.resize(essential_batches + other_batches, Vec::new());
        for (turn, point) in others.into_iter().enumerate() {
            batches[essential_batches + turn % other_batches].push(point);
        }
        Self { names, batches, essential_batches, value_count }
    }

    pub fn objective(&self) -> Option<&str> {
        self.names.first().map(String::as_str)
    }

    /// How many rows the batches before this one hold.
    pub fn rows_before(&self, batch: usize) -> u64 {
        self.batches.iter().take(batch).map(|rows| rows.len() as u64).sum()
    }

    pub fn is_essential(&self, batch: usize) -> bool {
        batch < self.essential_batches
    }

    pub fn batch(&self, batch: usize) -> Option<api::ObservationLog> {
        let to_row = |(series, micros, text): &SeriesPoint| api::MetricLog {
            time: Timestamp::from_microsecond(*micros).unwrap_or_default().to_string(),
            reading: Some(api::MetricReading {
                name: self.names[*series].clone(),
                value: text.clone(),
            }),
        };
        Some(api::ObservationLog { rows: self.batches.get(batch)?.iter().map(to_row).collect() })
    }
}
