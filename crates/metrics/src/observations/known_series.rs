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
    by_metric: NameMap<Vec<Series>>,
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
    pub fn metric_count(&self) -> usize {
        self.by_metric.len()
    }

    #[inline]
    pub fn index_of(&self, metric: &str) -> Option<usize> {
        self.by_metric.get_index_of(metric)
    }

    pub fn of(&self, metric: &str) -> &[Series] {
        self.by_metric.get(metric).map_or(&[], Vec::as_slice)
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Series> {
        self.by_metric.values_mut().flatten()
    }

    /// The series for a value at `place`, which is new if need be. `metric` is the index of its
    /// metric, if that is known. The series has another place if this one can't be kept apart.
    #[inline]
    pub fn series_at(
        &mut self,
        metric: Option<usize>,
        place: &Place,
        wanted: &WantedNames,
    ) -> Result<&mut Series, SkipReason> {
        let Some(metric) = metric else {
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
            _ if !wanted.parts_series() || all[0].is_counter => Some(0),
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
        let is_free = |name: &str| !self.by_metric.values().flatten().any(|it| it.name == name);
        let first = self.by_metric[metric].iter().find(|it| it.name == place.metric);
        let [phase, label, cadence] = qualifiers(place, first.map(|first| &first.place));
        let short = if phase.is_empty() || place.aggregate.is_some() {
            label.clone()
        } else {
            String::new()
        };
        let prefixes = [
            String::new(),
            phase.clone() + &short,
            phase.clone() + &label,
            phase.clone() + &label + &cadence,
        ];
        let others = (1..).map(|count| {
            format!(
                "{phase}{label}other{}/",
                if count > 1 { count.to_string() } else { String::new() }
            )
        });
        let made = prefixes.into_iter().chain(others).map(|prefix| prefix + &place.metric);
        let mut names = wanted.qualified_name_of(place).map(str::to_owned).into_iter().chain(made);
        let name = names.find(|name| is_free(name)).unwrap_or_default();
        self.by_metric[metric].push_mut(Series {
            name,
            place: place.clone(),
            course: Course::default(),
            is_counter: is_counter(place.metric.as_bytes()),
        })
    }
}

/// A line with no count goes on with a series that has counts, unless those are of batches: then it
/// sums them up. An epoch's value is never a step's.
fn is_in_series(series: &Place, place: &Place) -> bool {
    series.is_beside(place)
        && matches!(
            (series.cadence, place.cadence),
            (None, Some(Cadence::Epoch | Cadence::Step))
                | (Some(Cadence::Epoch | Cadence::Step), None)
        )
}

/// What tells `place` from the metric's first, each part with a slash after it: the aggregate, rank
/// and phase together, the label, and the cadence.
fn qualifiers(place: &Place, first: Option<&Place>) -> [String; 3] {
    let first = first.cloned().unwrap_or_default();
    let marks = [
        place.aggregate.filter(|_| place.aggregate != first.aggregate).map(|it| it.to_string()),
        place.rank.filter(|_| place.rank != first.rank).map(|rank| format!("rank{rank}")),
        place.phase.filter(|_| place.phase != first.phase).map(|it| it.to_string()),
    ];
    let is_own = |word: &&str| !first.label.split(' ').any(|shared| shared == *word);
    let label = Vec::from_iter(place.label.split(' ').filter(is_own)).join(" ");
    let cadence = place.cadence.unwrap_or(Cadence::Epoch);
    let cadence = (place.cadence != first.cadence).then(|| cadence.to_string());
    let joined = |parts: &[Option<String>]| {
        parts
            .iter()
            .flatten()
            .filter(|part| !part.is_empty())
            .map(|part| format!("{part}/"))
            .collect()
    };
    [joined(&marks), joined(&[Some(label)]), joined(&[cadence])]
}
