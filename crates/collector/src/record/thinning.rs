//! The rule by which a long series is thinned, in the record and for Katib.
//!
//! A thinned series keeps its *head* (its first rows), its minimum, its maximum and its latest
//! value, and of the rest one row in every *stride*.

use serde::{Deserialize, Serialize};
use trialtap_metrics::Tally;

use super::block::Row;

/// The head is never thinned, since Katib's median stopping averages a Trial's first rows.
const OBJECTIVE_HEAD_BYTES: u64 = 64 << 10;
const OTHER_HEAD_BYTES: u64 = 4 << 10;
/// The room that is set aside for the extremes and the latest value of each series.
const EXTREMES_BYTES: u64 = 1024;
/// What Katib's wire format adds to a row's name and value. The record's own rows are smaller, so
/// this one measure of size is safe for both.
const ROW_OVERHEAD_BYTES: usize = 39;

/// The size and the stride of each series, by its number in the tally.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Thinning(Vec<SeriesSize>);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct SeriesSize {
    /// The size of all its rows, were none thinned.
    bytes: u64,
    head_rows: u64,
    /// The record's older rows of this series have a stride of 2 to this power.
    halvings: u32,
}

impl Thinning {
    pub(super) fn count(&mut self, Row { series, observation, .. }: &Row) {
        if self.0.len() <= *series {
            self.0.resize(series + 1, SeriesSize::default());
        }
        let size = &mut self.0[*series];
        size.head_rows += u64::from(size.bytes < head_bytes(*series));
        let text_bytes = observation.name.len() + observation.value.as_str().len();
        size.bytes += (ROW_OVERHEAD_BYTES + text_bytes) as u64;
    }

    /// Whether a value is in its series' head, or is an extreme or the latest.
    pub fn is_essential(&self, series: usize, index: u64, tally: &Tally) -> bool {
        let stats = tally.series().get_index(series).into_iter();
        self.0.get(series).is_some_and(|size| index < size.head_rows)
            || stats.flat_map(|(_, stats)| stats.extremes_and_latest()).any(|it| it.index == index)
    }

    /// Whether a row stays when the record is thinned.
    pub(super) fn keeps(&self, row: &Row, tally: &Tally) -> bool {
        self.0.get(row.series).is_some_and(|size| row.index.trailing_zeros() >= size.halvings)
            || self.is_essential(row.series, row.index, tally)
    }

    pub(super) fn widest_stride(&self) -> Option<u64> {
        self.0.iter().map(|size| 1 << size.halvings).max()
    }

    /// For each series, the stride at which all of them together fit into `budget` bytes.
    /// Each is a multiple of the record's own stride, so that the rows that it picks still exist.
    pub fn strides_within(&self, budget: u64) -> Vec<u64> {
        let strides = self.0.iter().zip(self.least_strides(budget));
        strides.map(|(size, needed)| needed.next_multiple_of(1 << size.halvings)).collect()
    }

    /// Raises the record's own strides until all series fit into `budget` bytes. They are powers
    /// of two, so that a later, larger stride picks only rows that an earlier one has kept.
    pub(super) fn thin_to(&mut self, budget: u64) {
        let needed = self.least_strides(budget);
        for (size, needed) in self.0.iter_mut().zip(needed) {
            size.halvings = size.halvings.max(needed.next_power_of_two().ilog2());
        }
    }

    fn least_strides(&self, budget: u64) -> Vec<u64> {
        let sizes: Vec<u64> = self.0.iter().map(|size| size.bytes).collect();
        let mut never_thinned = 0;
        for (number, &size) in sizes.iter().enumerate() {
            never_thinned += size.min(head_bytes(number) + EXTREMES_BYTES);
        }
        let shares = fair_shares(&sizes, budget.saturating_sub(never_thinned));
        let strides = sizes.iter().zip(shares).map(|(size, share)| size.div_ceil(share.max(1)));
        strides.map(|stride| stride.max(1)).collect()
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
