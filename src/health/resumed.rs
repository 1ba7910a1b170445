//! What the attempts of a run that was resumed add up to.
//!
//! A later attempt starts from a checkpoint, and does the steps after it again. Those steps count
//! once, from the later attempt, since the model that gave the earlier values no longer exists.

use std::collections::HashMap;

use indexmap::IndexMap;
use jiff::SignedDuration;
use serde::Serialize;
use trialtap_core::finding::FindingCode;
use trialtap_core::series::Axis;
use trialtap_core::summary::{MetricSummary, Outcome, Steps, Summary};
use trialtap_metrics::{Observation, Step};

/// The latest attempt of a run, together with those whose work it went on with.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ResumedRun {
    /// How many attempts count, the latest among them.
    pub attempts: u64,
    pub metrics: IndexMap<String, MetricSummary>,
    /// How long the earlier ones ran.
    #[serde(skip)]
    pub(super) earlier_duration: SignedDuration,
    /// By the number of each earlier attempt, newest first, and by that attempt's names.
    #[serde(skip)]
    parts: IndexMap<u64, IndexMap<String, Part>>,
}

/// One series of an earlier attempt.
#[derive(Debug, Clone, PartialEq)]
struct Part {
    /// The series' name in the latest attempt.
    name: String,
    whole: MetricSummary,
    /// The first step that was done again, if any was.
    redone_from: Option<f64>,
    /// What is known of the values before that step.
    start: MetricSummary,
    /// The step of the value that was added last.
    step: f64,
}

/// The first step that any later attempt has of each series.
type FirstSteps = HashMap<String, (Axis, f64)>;

impl ResumedRun {
    /// `earlier` are the attempts before `latest` with their numbers, newest first. None if none of
    /// them counts.
    pub fn of(
        earlier: impl Iterator<Item = (u64, Summary)>,
        latest: &Summary,
        is_in_pods: bool,
    ) -> Option<Self> {
        let mut firsts = FirstSteps::new();
        let note_firsts = |firsts: &mut FirstSteps, name: &String, metric: &MetricSummary| {
            firsts.extend(metric.steps.map(|it| (name.clone(), (metric.axis, it.first))));
        };
        latest.metrics.iter().for_each(|(name, metric)| note_firsts(&mut firsts, name, metric));
        let (mut parts, mut earlier_duration) = (IndexMap::new(), SignedDuration::ZERO);
        let training = latest.training_id();
        for (number, attempt) in earlier.take_while(|(_, it)| it.training_id() == training) {
            let series = attempt.metrics.iter();
            let series = series.filter_map(|(own, it)| Some((own, name_in(latest, own, it)?, it)));
            let goes_on = |(_, name, it): (_, &String, &MetricSummary)| {
                Some(firsts.get(name)?.1 > it.steps?.first)
            };
            match series.clone().filter_map(goes_on).max() {
                Some(true) => {}
                // All of it was done again. An attempt before it may still have got further back.
                Some(false) => continue,
                None if was_cut_short(&attempt, is_in_pods) => {}
                // The later attempts found that nothing was left to do.
                None if latest.metrics.is_empty()
                    && firsts.is_empty()
                    && latest.parameters.says_where_to_resume() => {}
                None => break,
            }
            let own = series
                .filter_map(|(own, name, it)| Some((own.clone(), Part::of(name, it, &firsts)?)));
            let own: IndexMap<_, _> = own.collect();
            own.values().for_each(|part| note_firsts(&mut firsts, &part.name, &part.whole));
            parts.insert(number, own);
            let taken =
                attempt.ended.zip(attempt.started).map(|(end, start)| end.duration_since(start));
            earlier_duration = earlier_duration.saturating_add(taken.unwrap_or_default());
        }
        let attempts = parts.len() as u64 + 1;
        (attempts > 1).then(|| Self { attempts, metrics: IndexMap::new(), earlier_duration, parts })
    }

    pub fn first_attempt(&self) -> u64 {
        self.parts.keys().copied().min().unwrap_or(0)
    }

    /// Whether a series was done again in part, so that only its values tell what is left of it.
    pub fn needs_values(&self) -> bool {
        self.parts.values().flat_map(IndexMap::values).any(|part| part.redone_from.is_some())
    }

    /// Takes each value of the earlier attempts, in order.
    pub fn add_value(&mut self, attempt: u64, value: &Observation) {
        if let Some(part) = self.parts.get_mut(&attempt).and_then(|it| it.get_mut(value.name)) {
            part.add(value);
        }
    }

    /// Works out `metrics`, from the summaries and from any values that were added.
    pub fn add_up(&mut self, latest: &Summary) {
        let earlier = self.parts.values().rev().flat_map(IndexMap::values);
        let earlier: Vec<_> = earlier.filter_map(|it| Some((&it.name, it.counted()?))).collect();
        let mut by_name: IndexMap<&String, Vec<&MetricSummary>> = IndexMap::new();
        for (name, metric) in earlier.iter().map(|(name, it)| (*name, it)).chain(&latest.metrics) {
            by_name.entry(name).or_default().push(metric);
        }
        let joined =
            |(name, parts): (&String, Vec<_>)| (name.clone(), MetricSummary::joined(&parts));
        self.metrics = by_name.into_iter().map(joined).collect();
    }

    /// Whether a value of an earlier attempt counts for the run.
    pub fn counts(&self, attempt: u64, value: &Observation) -> bool {
        let part = self.parts.get(&attempt).and_then(|parts| parts.get(value.name));
        part.is_some_and(|part| {
            part.redone_from.zip(value.step).is_none_or(|(from, step)| step.to_f64() < from)
        })
    }
}

/// Where no steps tell, an attempt is gone on with only if it did not get to its end. After a crash
/// on a person's own machine, the program was likely changed.
pub fn was_cut_short(attempt: &Summary, is_in_pod: bool) -> bool {
    let has_crashed =
        attempt.outcome == Outcome::Failed || attempt.has_finding(FindingCode::ErrorInOutput);
    attempt.was_interrupted() || if has_crashed { is_in_pod } else { !attempt.outcome.has_result() }
}

/// Whichever series comes first keeps the bare name, so an attempt may name one otherwise. None if
/// the name is another series' in `latest`.
fn name_in<'a>(
    latest: &'a Summary,
    name: &'a String,
    metric: &MetricSummary,
) -> Option<&'a String> {
    if metric.place.is_none() {
        return Some(name);
    }
    let same = latest.metrics.iter().find(|(_, own)| own.place == metric.place);
    let is_free = latest.metrics.get(name).is_none_or(|own| own.place.is_none());
    same.map(|(own, _)| own).or(is_free.then_some(name))
}

impl Part {
    /// None if all of the series was done again.
    fn of(name: &str, whole: &MetricSummary, firsts: &FirstSteps) -> Option<Self> {
        // A later attempt that has yet to report this series has still rolled it back.
        let of_axis = || firsts.values().filter(|(axis, _)| *axis == whole.axis).map(|it| it.1);
        let from = firsts.get(name).map(|it| it.1);
        let from = from.or_else(|| Some(of_axis().min_by(f64::total_cmp)?.next_up()));
        let cut = from.zip(whole.steps).filter(|(from, steps)| *from <= steps.last);
        let mut start = MetricSummary { count: 0, ..whole.clone() };
        if let Some((from, steps)) = cut {
            if from <= steps.first {
                return None;
            }
            start.min.take_if(|_| steps.min >= from);
            start.max.take_if(|_| steps.max >= from);
        }
        let (name, whole, redone_from) = (name.to_owned(), whole.clone(), cut.map(|it| it.0));
        Some(Self { name, whole, redone_from, start, step: f64::MIN })
    }

    fn add(&mut self, value: &Observation) {
        self.step = value.step.map_or(self.step, Step::to_f64);
        let is_kept = self.redone_from.is_some_and(|from| self.step < from);
        let (Some(number), Some(steps), true) =
            (value.value.finite(), &mut self.start.steps, is_kept)
        else {
            return;
        };
        let (text, step) = (value.value.as_str(), self.step.max(steps.first));
        let is_beaten = |extreme: &Option<String>, sign: f64| {
            let known = extreme.as_ref().and_then(|text| text.parse::<f64>().ok());
            known.is_none_or(|known| sign * number < sign * known)
        };
        if is_beaten(&self.start.min, 1.0) {
            (self.start.min, steps.min) = (Some(text.to_owned()), step);
        }
        if is_beaten(&self.start.max, -1.0) {
            (self.start.max, steps.max) = (Some(text.to_owned()), step);
        }
        text.clone_into(&mut self.start.latest);
        (self.start.count, steps.last) = (self.start.count + 1, step);
    }

    /// What counts of the series. With no values, that is only the extremes before the redone steps.
    fn counted(&self) -> Option<MetricSummary> {
        let (Some(from), Some(whole)) = (self.redone_from, self.whole.steps) else {
            return Some(self.whole.clone());
        };
        let mut start = self.start.clone();
        if start.count == 0 {
            let step = whole.min.min(whole.max);
            let known = start.min.clone().or(start.max.clone())?;
            let [min, max] = [whole.min, whole.max].map(|own| if own < from { own } else { step });
            start.steps = Some(Steps { first: whole.first, last: min.max(max), min, max });
            start.min.get_or_insert_with(|| known.clone());
            start.max.get_or_insert_with(|| known.clone());
            (start.latest, start.count) = (known, 1);
        }
        let share = (from - whole.first) / (whole.last - whole.first + 1.0);
        start.curve = self.whole.curve_of_start(share, &start);
        Some(start)
    }
}
