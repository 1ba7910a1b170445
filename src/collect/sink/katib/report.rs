//! The rows for Katib, in batches that its database takes and a total that its readers take.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::api;

/// Katib's UI and SDK read all of a Trial's rows in one reply of at most 4 MiB. The rest of that is room for other
/// primary pods that report at the same moment.
pub const REPLY_BUDGET: usize = 3 << 20;
/// Well within the 16,383 rows that one INSERT can hold.
const BATCH_ROWS: usize = 4000;
/// The protobuf framing of a row, with its time.
const ROW_OVERHEAD: usize = 39;
/// 0001-01-01, which Katib uses for `unavailable`. It can't become the latest row beside another pod's real values.
const ZERO_TIME: i64 = -62_135_596_800_000_000;

/// A row, less its metric's name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Point {
    /// Where it stands in its series, from 0.
    pub index: u64,
    pub micros: i64,
    pub value: String,
}

pub struct Report<'a> {
    names: &'a [String],
    /// Points, each with the position of its name.
    batches: Vec<Vec<(usize, Point)>>,
    /// So many batches, at the start, are sent however much other pods have stored.
    essential_batches: usize,
    /// How many values the run had. 0 for a report that only says `unavailable`.
    pub values: u64,
}

pub fn row_bytes(name: &str, value: &str) -> usize {
    ROW_OVERHEAD + name.len() + value.len()
}

pub fn unavailable(names: &[String]) -> Report<'_> {
    let point = Point { index: 0, micros: ZERO_TIME, value: "unavailable".to_owned() };
    Report::new(names, names.first().map(|_| (0, point)).into_iter().collect(), Vec::new(), 0)
}

impl<'a> Report<'a> {
    /// The other points are dealt out like cards, so that any number of batches covers the whole run.
    pub fn new(
        names: &'a [String],
        mut essential: Vec<(usize, Point)>,
        mut others: Vec<(usize, Point)>,
        values: u64,
    ) -> Self {
        essential.sort_by_key(|(_, point)| point.micros);
        let mut batches: Vec<_> = essential.chunks(BATCH_ROWS).map(<[_]>::to_vec).collect();
        let essential_batches = batches.len();
        others.sort_by_key(|(metric, point)| (*metric, point.index));
        let hands = others.len().div_ceil(BATCH_ROWS);
        batches.resize(essential_batches + hands, Vec::new());
        for (position, point) in others.into_iter().enumerate() {
            batches[essential_batches + position % hands].push(point);
        }
        Self { names, batches, essential_batches, values }
    }

    pub fn objective(&self) -> &str {
        self.names.first().map_or("", String::as_str)
    }

    /// How many rows the batches before this one hold.
    pub fn rows_before(&self, batch: usize) -> u64 {
        self.batches.iter().take(batch).map(|rows| rows.len() as u64).sum()
    }

    pub fn is_essential(&self, batch: usize) -> bool {
        batch < self.essential_batches
    }

    pub fn batch(&self, batch: usize) -> Option<api::Rows> {
        let row = |(metric, point): &(usize, Point)| api::Row {
            time: Timestamp::from_microsecond(point.micros).unwrap_or_default().to_string(),
            reading: Some(api::Reading {
                name: self.names[*metric].clone(),
                value: point.value.clone(),
            }),
        };
        Some(api::Rows { rows: self.batches.get(batch)?.iter().map(row).collect() })
    }
}

/// Shares a budget evenly among series of the given sizes. What a short one doesn't need goes to the longer ones.
pub fn shares(sizes: &[u64], mut budget: u64) -> Vec<u64> {
    let mut order: Vec<_> = (0..sizes.len()).collect();
    order.sort_by_key(|&series| sizes[series]);
    let mut shares = vec![0; sizes.len()];
    for (served, series) in order.into_iter().enumerate() {
        shares[series] = sizes[series].min(budget / (sizes.len() - served) as u64);
        budget -= shares[series];
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_series_is_kept_whole_beside_long_ones() {
        assert_eq!(shares(&[9000, 10, 5000, 0], 1010), [500, 10, 500, 0]);
        assert_eq!(shares(&[30, 10], 1000), [30, 10]);
    }

    #[test]
    fn unavailable_is_one_row_of_the_objective_at_the_zero_time() {
        let names = ["loss".to_owned(), "accuracy".to_owned()];
        let reading = Some(api::Reading { name: "loss".into(), value: "unavailable".into() });
        assert_eq!(
            unavailable(&names).batch(0).unwrap().rows,
            [api::Row { time: "0001-01-01T00:00:00Z".into(), reading }]
        );
        assert!(unavailable(&names).batch(1).is_none());
    }
}
