//! What is kept of all the reports of one metric, in a fixed amount of memory.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use trialtap_core::goal::Goal;
use trialtap_core::series::{Aggregate, Axis, Cadence};
use trialtap_core::summary::{MetricSummary, NonFinite, NotFiniteStreak, Steps, encode_curve};

use super::restarts::Restarts;
use crate::number;
use crate::observations::{Observation, Step};

/// The curve has at most this many points, and the latest value.
const MAX_SAMPLES: usize = 48;
/// The height of a curve whose values are all the same.
const FLAT_HEIGHT: u32 = 3;

/// The count, the extremes, the latest value and an even sample of one metric's values.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SeriesStats {
    /// How many values there were, texts included.
    pub count: u64,
    latest: Point,
    /// The minimum and the maximum, once a value has been a number.
    extremes: Option<[Extreme; 2]>,
    /// For a running average, those of the passes before its last. Only a pass's last value counts.
    extremes_of_earlier_passes: Option<[Extreme; 2]>,
    pub axis: Axis,
    /// One number in every `2^halvings`, from the first on.
    samples: Vec<f64>,
    halvings: u32,
    /// How many of the values were numbers.
    pub numbers: u64,
    /// The first step and the latest. Batches have none, since each attempt counts them from 0.
    span: Option<[f64; 2]>,
    pub restarts: Restarts,
}

/// One value of a series, as it was printed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Point {
    /// Where it stands in its series, from 0.
    pub index: u64,
    pub time: Timestamp,
    pub text: String,
}

/// A minimum or a maximum.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Extreme {
    number: f64,
    /// Its own step, or else the latest before it.
    step: Option<f64>,
    point: Point,
}

impl Point {
    /// Reuses the text's memory, since a falling loss sets a new minimum with every value.
    fn set(&mut self, index: u64, time: Timestamp, text: &str) {
        (self.index, self.time) = (index, time);
        text.clone_into(&mut self.text);
    }
}

impl SeriesStats {
    /// Adds a value, and gives its index.
    pub(super) fn add(&mut self, text: &str, observation: &Observation) -> u64 {
        let (index, time) = (self.count, observation.time);
        self.axis = observation.axis;
        if observation.pass.goes_on {
            self.extremes.clone_from(&self.extremes_of_earlier_passes);
        } else if observation.place.is_some_and(|it| it.aggregate == Some(Aggregate::Avg)) {
            self.extremes_of_earlier_passes.clone_from(&self.extremes);
        }
        self.count += 1;
        self.latest.set(index, time, text);
        let Some(number) = number::parse(text) else { return index };
        if let Some(step) = observation.step.map(Step::to_f64) {
            self.restarts.note(step, number);
            if observation.place.is_none_or(|it| it.cadence != Some(Cadence::Batch)) {
                self.span.get_or_insert([step; 2])[1] = step;
            }
        }
        let step = self.span.map(|[_, latest]| latest);
        let first = || Extreme { number, step, point: self.latest.clone() };
        // A tie keeps the earlier text, as in Katib.
        let [min, max] = self.extremes.get_or_insert_with(|| [first(), first()]);
        if number < min.number || number > max.number {
            let beaten = if number < min.number { min } else { max };
            (beaten.number, beaten.step) = (number, step);
            beaten.point.set(index, time, text);
        }
        if self.is_sampled(self.numbers) {
            self.add_sample(number);
        }
        self.numbers += 1;
        index
    }

    /// The minimum, the maximum and the latest. One value may be several of these.
    pub fn extremes_and_latest(&self) -> impl Iterator<Item = &Point> {
        let extremes = self.extremes.iter().flatten().map(|extreme| &extreme.point);
        extremes.chain(self.has_value().then_some(&self.latest))
    }

    /// True for a text, and for a number from the minimum to the maximum.
    pub fn is_within_extremes(&self, text: &str) -> bool {
        let bounds = number::parse(text).zip(self.extremes.as_ref());
        bounds.is_none_or(|(number, [min, max])| (min.number..=max.number).contains(&number))
    }

    pub fn has_value(&self) -> bool {
        self.count > 0
    }

    /// True if the numbers have not all been the same.
    pub fn has_changed(&self) -> bool {
        self.extremes.as_ref().is_some_and(|[min, max]| min.number < max.number)
    }

    /// True if the extremes were printed with nothing but digits.
    pub fn has_only_counts(&self) -> bool {
        self.extremes.iter().flatten().all(|it| number::is_only_digits(it.point.text.as_bytes()))
    }

    pub fn latest(&self) -> Option<&str> {
        self.has_value().then_some(&self.latest.text)
    }

    /// The best number so far.
    pub fn best(&self, goal: Goal) -> Option<f64> {
        let [min, max] = self.extremes.as_ref()?;
        Some(if goal == Goal::Minimize { min.number } else { max.number })
    }

    pub fn summary(&self) -> MetricSummary {
        MetricSummary {
            min: self.extremes.as_ref().map(|[min, _]| min.point.text.clone()),
            max: self.extremes.as_ref().map(|[_, max]| max.point.text.clone()),
            latest: self.latest.text.clone(),
            count: self.count,
            curve: self.curve(),
            axis: self.axis,
            steps: self.span.zip(self.extremes.as_ref()).map(|([first, last], [min, max])| Steps {
                first,
                last,
                min: min.step.unwrap_or(first),
                max: max.step.unwrap_or(first),
            }),
            ..MetricSummary::default()
        }
    }

    /// True if the number at this index, counted from 0, belongs in the sample.
    fn is_sampled(&self, index: u64) -> bool {
        index.trailing_zeros() >= self.halvings
    }

    /// A full sample first loses every other number.
    fn add_sample(&mut self, number: f64) {
        if self.samples.len() == MAX_SAMPLES {
            self.samples = self.samples.iter().copied().step_by(2).collect();
            self.halvings += 1;
        }
        self.samples.push(number);
    }

    /// The heights of the sample and of the latest value, one digit each. Empty if there are fewer
    /// than two numbers.
    fn curve(&self) -> String {
        let (Some([min, max]), 2..) = (&self.extremes, self.numbers) else {
            return String::new();
        };
        let latest =
            number::parse(&self.latest.text).filter(|_| !self.is_sampled(self.numbers - 1));
        // A running average goes beyond the extremes of its passes.
        let points = self.samples.iter().copied().chain(latest);
        let (low, high) =
            (points.clone().fold(min.number, f64::min), points.clone().fold(max.number, f64::max));
        encode_curve(points, low, high, FLAT_HEIGHT)
    }
}

/// The reports of one metric that were `nan` or `inf`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NotFiniteReports {
    pub total: u64,
    /// Those since the metric's last value. None if its last report was a value.
    pub streak: Option<NotFiniteStreak>,
    pub axis: Axis,
}

impl NotFiniteReports {
    pub fn add(&mut self, kind: NonFinite, &Observation { step, axis, .. }: &Observation) {
        self.axis = axis;
        self.total += 1;
        let streak = self.streak.get_or_insert_with(|| NotFiniteStreak {
            latest: kind,
            reports: 0,
            since_step: step.and_then(Step::to_json),
        });
        streak.reports += 1;
        streak.latest = kind;
    }
}
