//! The rows for Katib, in batches that its database takes and a total that its readers take.

use std::io;

use jiff::Timestamp;

use super::api;
use crate::record::{Point, RecordEnd, RecordReader, SeriesTable};

/// Katib's UI and SDK read all of a Trial's rows in one reply of at most 4 MiB. The rest of that is
/// room for other primary pods that report at the same moment.
pub const REPLY_BUDGET_BYTES: usize = 3 << 20;
/// Well within the 16,383 rows that one INSERT can hold.
const BATCH_ROWS: usize = 4000;
/// 0001-01-01, which Katib uses for `unavailable`. With this time, that row can't become the
/// latest beside another pod's real values.
const ZERO_TIME_MICROS: i64 = -62_135_596_800_000_000;

/// A point, with the number of its series.
type SeriesPoint = (usize, Point);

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

/// For each series, the points that fit Katib's budget, in no order and perhaps with repeats.
fn pick_points(
    mut reader: RecordReader,
    end: &RecordEnd,
    table: &SeriesTable,
) -> io::Result<Vec<Vec<Point>>> {
    // These points come from the table, so they are exact even if the record lost rows.
    let exact = table.iter().map(|(_, series)| series.extremes_and_latest().cloned().collect());
    let mut picked: Vec<Vec<Point>> = exact.collect();
    let strides = table.strides_within(REPLY_BUDGET_BYTES as u64);
    while let Some(block) = reader.next_block(end)? {
        for row in block.rows() {
            let Some(series) = table.get(row.series) else { continue };
            if series.is_in_head(row.index) || row.index.is_multiple_of(strides[row.series]) {
                let micros = row.observation.time.as_microsecond();
                let value = row.observation.value.to_string();
                picked[row.series].push(Point { index: row.index, micros, value });
            }
        }
    }
    Ok(picked)
}

/// Katib orders rows by time alone, so an equal or earlier time would change which is the latest.
fn make_times_rise(points: &mut [Point]) {
    let mut earliest = 0;
    for point in points {
        point.micros = point.micros.max(earliest);
        earliest = point.micros + 1;
    }
}

impl TrialReport {
    pub fn read(reader: RecordReader, end: &RecordEnd, table: &SeriesTable) -> io::Result<Self> {
        let picked = pick_points(reader, end, table)?;
        let (mut essential, mut others) = (Vec::new(), Vec::new());
        for (number, ((_, series), mut points)) in table.iter().zip(picked).enumerate() {
            points.sort_by_key(|point| point.index);
            points.dedup_by_key(|point| point.index);
            make_times_rise(&mut points);
            for point in points {
                if series.is_in_head(point.index) || series.is_extreme_or_latest(point.index) {
                    essential.push((number, point));
                } else {
                    others.push((number, point));
                }
            }
        }
        let names = table.iter().map(|(name, _)| name.to_owned()).collect();
        let value_count = table.iter().map(|(_, series)| series.count()).sum();
        Ok(Self::new(names, essential, others, value_count))
    }

    /// What Katib expects of a Trial that has no value for its objective.
    pub fn unavailable(objective: Option<&str>) -> Self {
        let Some(objective) = objective else {
            return Self::new(Vec::new(), Vec::new(), Vec::new(), 0);
        };
        let point = Point { index: 0, micros: ZERO_TIME_MICROS, value: "unavailable".to_owned() };
        Self::new(vec![objective.to_owned()], vec![(0, point)], Vec::new(), 0)
    }

    fn new(
        names: Vec<String>,
        mut essential: Vec<SeriesPoint>,
        others: Vec<SeriesPoint>,
        value_count: u64,
    ) -> Self {
        essential.sort_by_key(|(_, point)| point.micros);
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
        let to_row = |(series, point): &SeriesPoint| api::MetricLog {
            time: Timestamp::from_microsecond(point.micros).unwrap_or_default().to_string(),
            reading: Some(api::MetricReading {
                name: self.names[*series].clone(),
                value: point.value.clone(),
            }),
        };
        Some(api::ObservationLog { rows: self.batches.get(batch)?.iter().map(to_row).collect() })
    }
}
