//! What the record knows of each series, and the rule by which a long series is thinned.
//!
//! A thinned series keeps its *head* (its first rows), its minimum, its maximum and its latest
//! value, and of the rest one row in every *stride*.

use serde::{Deserialize, Serialize};
use trialtap_metrics::{NameMap, Observation};

/// The head is never thinned, since Katib's median stopping averages a Trial's first rows.
const OBJECTIVE_HEAD_BYTES: u64 = 64 << 10;
const OTHER_HEAD_BYTES: u64 = 4 << 10;
/// The room that is set aside for the extremes and the latest value of each series.
const EXTREMES_BYTES: u64 = 1024;
/// What Katib's wire format adds to a row's name and value. The record's own rows are smaller, so
/// this one measure of size is safe for both.
const ROW_OVERHEAD_BYTES: usize = 39;

/// Each series by its name. A series' place in the table is its number, and 0 is the objective.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SeriesTable(NameMap<Series>);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Series {
    /// The size of all its rows, were none thinned.
    bytes: u64,
    head_rows: u64,
    min: Option<(f64, Point)>,
    max: Option<(f64, Point)>,
    latest: Option<Point>,
    /// The record's older rows of this series have a stride of 2 to this power.
    halvings: u32,
}

/// A value of a series, without the series' name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Point {
    /// Where it stands in its series, from 0.
    pub index: u64,
    /// Its time, in microseconds since 1970.
    pub micros: i64,
    pub value: String,
}

impl SeriesTable {
    /// Gives each listed name its number, whenever its first value comes.
    pub fn new(listed: &[String]) -> Self {
        Self(listed.iter().map(|name| (name.clone(), Series::default())).collect())
    }

    /// Counts an observation. Gives the number of its series, and its index in that series.
    pub(super) fn add(&mut self, observation: &Observation, number: Option<f64>) -> (usize, u64) {
        let series = match self.0.get_index_of(observation.name) {
            Some(series) => series,
            None => self.0.insert_full(observation.name.to_owned(), Series::default()).0,
        };
        (series, self.0[series].add(observation, number, head_bytes(series)))
    }

    /// The names and series, in the order of their numbers.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Series)> {
        self.0.iter().map(|(name, series)| (name.as_str(), series))
    }

    pub fn get(&self, number: usize) -> Option<&Series> {
        self.0.get_index(number).map(|(_, series)| series)
    }

    /// For each series, the stride at which all of them together fit into `budget` bytes.
    /// Each is a multiple of the record's own stride, so that the rows that it picks still exist.
    pub fn strides_within(&self, budget: u64) -> Vec<u64> {
        let needed = self.least_strides(budget);
        let strides = self.0.values().zip(needed);
        strides.map(|(series, needed)| needed.next_multiple_of(series.stride())).collect()
    }

    /// Raises the record's own strides until all series fit into `budget` bytes. They are powers
    /// of two, so that a later, larger stride picks only rows that an earlier one has kept.
    pub(super) fn thin_to(&mut self, budget: u64) {
        let needed = self.least_strides(budget);
        for (series, needed) in self.0.values_mut().zip(needed) {
            series.halvings = series.halvings.max(needed.next_power_of_two().ilog2());
        }
    }

    fn least_strides(&self, budget: u64) -> Vec<u64> {
        let sizes: Vec<u64> = self.0.values().map(|series| series.bytes).collect();
        let mut never_thinned = 0;
        for (number, &size) in sizes.iter().enumerate() {
            never_thinned += size.min(head_bytes(number) + EXTREMES_BYTES);
        }
        let shares = fair_shares(&sizes, budget.saturating_sub(never_thinned));
        let strides = sizes.iter().zip(shares).map(|(size, share)| size.div_ceil(share.max(1)));
        strides.map(|stride| stride.max(1)).collect()
    }
}

impl Series {
    /// Gives the value's index.
    fn add(&mut self, observation: &Observation, number: Option<f64>, head_bytes: u64) -> u64 {
        let Observation { name, value, time, .. } = *observation;
        let value = value.as_str();
        let index = self.count();
        if self.bytes < head_bytes {
            self.head_rows += 1;
        }
        self.bytes += (ROW_OVERHEAD_BYTES + name.len() + value.len()) as u64;

        let latest = self.latest.get_or_insert_default();
        latest.index = index;
        latest.micros = time.as_microsecond();
        value.clone_into(&mut latest.value);

        if let Some(number) = number {
            if self.min.as_ref().is_none_or(|(min, _)| number < *min) {
                self.min = Some((number, latest.clone()));
            }
            if self.max.as_ref().is_none_or(|(max, _)| number > *max) {
                self.max = Some((number, latest.clone()));
            }
        }
        index
    }

    /// How many values the series has had, whether or not the record still has them.
    pub fn count(&self) -> u64 {
        self.latest.as_ref().map_or(0, |latest| latest.index + 1)
    }

    /// The record keeps one in so many of the older rows.
    pub fn stride(&self) -> u64 {
        1 << self.halvings
    }

    pub fn is_in_head(&self, index: u64) -> bool {
        index < self.head_rows
    }

    pub fn is_extreme_or_latest(&self, index: u64) -> bool {
        self.extremes_and_latest().any(|point| point.index == index)
    }

    /// The minimum, the maximum and the latest. One value may be several of these.
    pub fn extremes_and_latest(&self) -> impl Iterator<Item = &Point> {
        let extremes = [&self.min, &self.max].into_iter().flatten();
        extremes.map(|(_, point)| point).chain(&self.latest)
    }

    /// Whether the row with this index stays when the record is thinned.
    pub(super) fn keeps(&self, index: u64) -> bool {
        index.trailing_zeros() >= self.halvings
            || self.is_in_head(index)
            || self.is_extreme_or_latest(index)
    }
}

fn head_bytes(number: usize) -> u64 {
    if number == 0 { OBJECTIVE_HEAD_BYTES } else { OTHER_HEAD_BYTES }
}

/// Shares a budget evenly among series of the given sizes. What a short one doesn't need goes to
/// the longer ones.
fn fair_shares(sizes: &[u64], mut budget: u64) -> Vec<u64> {
    let mut shortest_first: Vec<usize> = (0..sizes.len()).collect();
    shortest_first.sort_by_key(|&series| sizes[series]);
    let mut shares = vec![0; sizes.len()];
    for (served, series) in shortest_first.into_iter().enumerate() {
        let waiting = (sizes.len() - served) as u64;
        shares[series] = sizes[series].min(budget / waiting);
        budget -= shares[series];
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_series_is_kept_whole_beside_long_ones() {
        assert_eq!(fair_shares(&[9000, 10, 5000, 0], 1010), [500, 10, 500, 0]);
        assert_eq!(fair_shares(&[30, 10], 1000), [30, 10]);
    }
}
