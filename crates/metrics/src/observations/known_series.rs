//! Finds the series of a report's place, and names a new one.
//!
//! The first series of a metric keeps the bare name. A further one is named by what tells it from
//! the first, as `val/loss`, `rank1/loss` or `avg/Acc@1`.

use serde::{Deserialize, Serialize};
use trialtap_core::series::{Cadence, Place};
use trialtap_core::spec::MetricNames;

use super::course::Course;
use super::{NameMap, SkipReason, WantedNames};
use crate::layouts::parts::names::is_counter;

/// Further series have limits of their own, so that they never take the place of another metric.
const MAX_OF_RANKS: usize = 768;
const MAX_FURTHER: usize = 1024;
/// Words that make more series of one metric than this are data, and no labels.
const MAX_LABELS: usize = 64;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KnownSeries {
    pub by_metric: NameMap<Vec<Series>>,
    further: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub name: String,
    pub place: Place,
    pub course: Course,
    /// It is a count such as `epoch`, which is the same in every place.
    pub is_counter: bool,
}

impl KnownSeries {
    /// The series for a value at `place`, which is new if need be. `metric` is the index of its
    /// metric, if that has been looked up. The series has another place if this one can't be kept apart.
    pub fn series_at(
        &mut self,
        metric: Option<usize>,
        place: &Place,
        wanted: &WantedNames,
    ) -> Result<&mut Series, SkipReason> {
        let Some(metric) = metric.or_else(|| self.by_metric.get_index_of(&place.metric)) else {
            let others = self.by_metric.keys().filter(|name| !wanted.is_given(name)).count();
            let is_full = others + wanted.given().count() >= MetricNames::MAX_COUNT;
            if is_full && !wanted.has_list() && !wanted.is_given(&place.metric) {
                return Err(SkipReason::ExtraName);
            }
            let metric = self.by_metric.insert_full(place.metric.clone(), Vec::new()).0;
            return Ok(self.add(metric, place, wanted));
        };
        let all = &self.by_metric[metric];
        let own = all
            .iter()
            .position(|it| it.place.cadence == place.cadence && it.place.is_beside(place));
        let labelled = || all.iter().filter(|it| it.place.rank == place.rank);
        let found = match own {
            _ if !wanted.parts_series || all[0].is_counter => Some(0),
            Some(_) => own,
            None if labelled().count() >= MAX_LABELS => {
                all.iter().rposition(|it| it.place.rank == place.rank)
            }
            None => all.iter().position(|it| is_in_series(&it.place, place)),
        };
        if let Some(index) = found {
            let series = &mut self.by_metric[metric][index];
            series.place.cadence = series.place.cadence.or(place.cadence);
            return Ok(series);
        }
        let is_higher_rank =
            all.iter().any(|it| it.place.rank.is_some() && it.place.rank < place.rank);
        match self.further {
            MAX_OF_RANKS.. if is_higher_rank => return Err(SkipReason::ExtraRank),
            MAX_FURTHER.. => return Err(SkipReason::ExtraSeries),
            _ => self.further += 1,
        }
        Ok(self.add(metric, place, wanted))
    }

    fn add(&mut self, metric: usize, place: &Place, wanted: &WantedNames) -> &mut Series {
        let is_free = |name: &String| !self.by_metric.values().flatten().any(|it| it.name == *name);
        let first = self.by_metric[metric].iter().find(|it| it.name == place.metric);
        let first = first.map(|it| it.place.clone()).unwrap_or_default();
        let made = prefixes(place, first).map(|it| it + &place.metric);
        let mut names = wanted.qualified_name_of(place).map(str::to_owned).into_iter().chain(made);
        let (name, place) = (names.find(is_free).unwrap_or_default(), place.clone());
        let (course, is_counter) = (Course::default(), is_counter(place.metric.as_bytes()));
        self.by_metric[metric].push_mut(Series { name, place, course, is_counter })
    }
}

/// A line with no count goes on with a series that has counts, unless those are of batches: then it
/// sums them up. An epoch's value is never a step's.
fn is_in_series(series: &Place, place: &Place) -> bool {
    let cadences = [series.cadence, place.cadence];
    series.is_beside(place) && cadences.contains(&None) && !cadences.contains(&Some(Cadence::Batch))
}

/// The ways to tell `place` from the metric's first, the shortest first.
fn prefixes(place: &Place, first: Place) -> impl Iterator<Item = String> {
    let marks = [
        place.aggregate.filter(|_| place.aggregate != first.aggregate).map(|it| format!("{it}/")),
        place.rank.filter(|_| place.rank != first.rank).map(|rank| format!("rank{rank}/")),
        place.phase.filter(|_| place.phase != first.phase).map(|it| format!("{it}/")),
    ];
    let marks = String::from_iter(marks.into_iter().flatten());
    let is_own = |word: &&str| !first.label.split(' ').any(|shared| shared == *word);
    let label = Vec::from_iter(place.label.split(' ').filter(is_own)).join(" ");
    let whole = if label.is_empty() { marks.clone() } else { format!("{marks}{label}/") };
    let short = if marks.is_empty() || place.aggregate.is_some() { &whole } else { &marks };
    let cadence = format!("{whole}{}/", place.cadence.unwrap_or(Cadence::Epoch));
    let cadence = Some(cadence).filter(|_| place.cadence != first.cadence);
    let usual = [String::new(), short.clone(), whole.clone()].into_iter().chain(cadence);
    let others = [format!("{whole}other/")].into_iter();
    usual.chain(others).chain((2..).map(move |count| format!("{whole}other{count}/")))
}
