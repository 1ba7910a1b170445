//! Keeps a Trial's rows on disk until its outcome is known, and thins a series that Katib's readers could not take.

use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use super::report::{Point, REPLY_BUDGET, Report, row_bytes, shares};
use crate::finding::{Finding, FindingCode};
use crate::metrics::Observation;
use crate::rundir::{Attempt, Entry};

/// The first rows are never thinned, since Katib's median stopping averages them.
const OBJECTIVE_HEAD_BYTES: u64 = 64 << 10;
const OTHER_HEAD_BYTES: u64 = 4 << 10;
/// What the database's column holds.
const MAX_VALUE_BYTES: usize = 65_535;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Journal {
    /// In the order of the listed names.
    series: Vec<Series>,
    /// The file may be longer, if a collector was killed before it saved this.
    file_bytes: u64,
    rows_were_lost: bool,
    #[serde(skip)]
    unwritten: Vec<u8>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Series {
    /// The size of all its rows, were none thinned.
    bytes: u64,
    head_rows: u64,
    min: Option<(f64, Point)>,
    max: Option<(f64, Point)>,
    latest: Option<Point>,
}

impl Journal {
    pub fn record(&mut self, names: &[String], observation: &Observation) {
        let Some(metric) = names.iter().position(|name| name == observation.name) else { return };
        if observation.value.len() > MAX_VALUE_BYTES {
            self.rows_were_lost = true;
            return;
        }
        self.series.resize(names.len(), Series::default());
        let series = &mut self.series[metric];
        let in_head = series.bytes < head_bytes(metric);
        let point = series.add(observation);
        series.head_rows += u64::from(in_head);
        if in_head || point.index.is_multiple_of(series.journal_stride()) {
            let _ = serde_json::to_writer(
                &mut self.unwritten,
                &(metric, point.index, point.micros, &point.value),
            );
            self.unwritten.push(b'\n');
        }
        series.latest = Some(point);
    }

    pub fn flush(&mut self, attempt: &Attempt) {
        if self.unwritten.is_empty() {
            return;
        }
        match attempt
            .reopen(Entry::Rows)
            .and_then(|file| file.write_all_at(&self.unwritten, self.file_bytes))
        {
            Ok(()) => self.file_bytes += self.unwritten.len() as u64,
            Err(_) => self.rows_were_lost = true,
        }
        self.unwritten.clear();
    }

    pub fn report<'a>(&mut self, attempt: &Attempt, names: &'a [String]) -> Report<'a> {
        let mut essential = Vec::new();
        for (metric, series) in self.series.iter().enumerate() {
            essential.extend(series.landmarks().into_iter().map(|point| (metric, point.clone())));
        }
        let mut others = Vec::new();
        self.rows_were_lost |= self.select(attempt, &mut essential, &mut others).is_err();
        let values = self
            .series
            .iter()
            .filter_map(|series| series.latest.as_ref())
            .map(|last| last.index + 1)
            .sum();
        Report::new(names, essential, others, values)
    }

    pub fn finding(&self) -> Option<Finding> {
        let message = "Katib lacks some rows, because the run directory's disk was full or a value had over 65,535 bytes";
        self.rows_were_lost.then(|| Finding::new(FindingCode::InputSkipped, message))
    }

    fn select(
        &self,
        attempt: &Attempt,
        essential: &mut Vec<(usize, Point)>,
        others: &mut Vec<(usize, Point)>,
    ) -> io::Result<()> {
        let sizes: Vec<_> = self.series.iter().map(|series| series.bytes).collect();
        let heads: u64 = sizes
            .iter()
            .enumerate()
            .map(|(metric, &size)| size.min(head_bytes(metric) + 1024))
            .sum();
        let shares = shares(&sizes, (REPLY_BUDGET as u64).saturating_sub(heads));
        let stride_of = |(series, share): (&Series, u64)| {
            series.bytes.div_ceil(share.max(1)).max(1).next_multiple_of(series.journal_stride())
        };
        let strides: Vec<_> = self.series.iter().zip(shares).map(stride_of).collect();
        for line in BufReader::new(attempt.open(Entry::Rows)?.take(self.file_bytes)).lines() {
            let (metric, index, micros, value): (usize, u64, i64, String) =
                serde_json::from_str(&line?)?;
            let series = self.series.get(metric).ok_or(io::ErrorKind::InvalidData)?;
            let point = Point { index, micros, value };
            if series.landmarks().contains(&&point) {
                continue;
            } else if index < series.head_rows {
                essential.push((metric, point));
            } else if index.is_multiple_of(strides[metric]) {
                others.push((metric, point));
            }
        }
        Ok(())
    }
}

fn head_bytes(metric: usize) -> u64 {
    if metric == 0 { OBJECTIVE_HEAD_BYTES } else { OTHER_HEAD_BYTES }
}

impl Series {
    fn add(&mut self, observation: &Observation) -> Point {
        // Katib orders rows by time alone, so equal or earlier times in the log would change which is the latest.
        let (index, earliest) =
            self.latest.as_ref().map_or((0, 0), |latest| (latest.index + 1, latest.micros + 1));
        let micros = observation.time.as_microsecond().max(earliest);
        let point = Point { index, micros, value: observation.value.to_owned() };
        self.bytes += row_bytes(observation.name, observation.value) as u64;
        if let Some(number) =
            observation.value.parse().ok().filter(|number: &f64| number.is_finite())
        {
            if self.min.as_ref().is_none_or(|(min, _)| number < *min) {
                self.min = Some((number, point.clone()));
            }
            if self.max.as_ref().is_none_or(|(max, _)| number > *max) {
                self.max = Some((number, point.clone()));
            }
        }
        point
    }

    /// Doubles as the series does, so that the file grows with the logarithm of the run's length.
    fn journal_stride(&self) -> u64 {
        1 << (self.bytes / REPLY_BUDGET as u64).max(1).ilog2()
    }

    /// The minimum, the maximum and the latest, each once.
    fn landmarks(&self) -> Vec<&Point> {
        let extremes = [&self.min, &self.max].into_iter().flatten().map(|(_, point)| point);
        let mut points: Vec<_> = extremes.chain(&self.latest).collect();
        points.sort_by_key(|point| point.index);
        points.dedup();
        points
    }
}
