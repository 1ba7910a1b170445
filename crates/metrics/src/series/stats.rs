//! What is kept of all the values of one metric, in a fixed amount of memory.

use serde::{Deserialize, Serialize};
use trialtap_core::spec::Goal;
use trialtap_core::summary::{MAX_HEIGHT, MetricSummary};

use crate::number;

/// The curve has at most this many points, and the latest value.
const MAX_SAMPLES: usize = 48;
/// The height of a curve whose values are all the same.
const FLAT_HEIGHT: f64 = 3.0;

/// The count, the extremes, the latest value and an even sample of one metric's values.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SeriesStats {
    /// How many values there were, texts included.
    count: u64,
    latest: String,
    min: Option<Extreme>,
    max: Option<Extreme>,
    /// One number in every `2^halvings`, from the first on.
    samples: Vec<f64>,
    halvings: u32,
    /// How many of the values were numbers.
    numbers: u64,
}

/// A minimum or a maximum, with the text that it was printed as.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Extreme {
    number: f64,
    text: String,
}

impl SeriesStats {
    /// Adds a value, and returns its number unless it is text.
    #[inline]
    pub fn add(&mut self, value: &str) -> Option<f64> {
        self.count += 1;
        value.clone_into(&mut self.latest);
        let number = number::parse_text(value)?;
        // A tie keeps the earlier text, as in Katib.
        if self.min.as_ref().is_none_or(|min| number < min.number) {
            Extreme::set(&mut self.min, number, value);
        }
        if self.max.as_ref().is_none_or(|max| number > max.number) {
            Extreme::set(&mut self.max, number, value);
        }
        if self.is_sampled(self.numbers) {
            self.add_sample(number);
        }
        self.numbers += 1;
        Some(number)
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn has_value(&self) -> bool {
        self.count > 0
    }

    pub fn has_number(&self) -> bool {
        self.numbers > 0
    }

    /// True if the numbers have not all been the same.
    pub fn has_changed(&self) -> bool {
        matches!((&self.min, &self.max), (Some(min), Some(max)) if min.number < max.number)
    }

    /// True if the extremes were printed with nothing but digits.
    pub fn has_only_counts(&self) -> bool {
        self.min
            .iter()
            .chain(&self.max)
            .all(|extreme| number::is_only_digits(extreme.text.as_bytes()))
    }

    pub fn latest(&self) -> Option<&str> {
        self.has_value().then_some(&self.latest)
    }

    /// The best number so far.
    pub fn best(&self, goal: Goal) -> Option<f64> {
        let extreme = match goal {
            Goal::Minimize => &self.min,
            Goal::Maximize => &self.max,
        };
        extreme.as_ref().map(|extreme| extreme.number)
    }

    pub fn summary(&self) -> MetricSummary {
        MetricSummary {
            min: self.min.as_ref().map(|min| min.text.clone()),
            max: self.max.as_ref().map(|max| max.text.clone()),
            latest: self.latest.clone(),
            count: self.count,
            curve: self.curve(),
            not_finite: None,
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
        let (Some(min), Some(max), 2..) = (&self.min, &self.max, self.numbers) else {
            return String::new();
        };
        let mut points = self.samples.clone();
        if !self.is_sampled(self.numbers - 1) {
            points.extend(number::parse_text(&self.latest));
        }
        // Both are halved, so that the difference of two huge numbers stays finite.
        let above_min = |number: f64| number / 2.0 - min.number / 2.0;
        let span = above_min(max.number);
        let digit = |number: f64| {
            let height = if span > 0.0 {
                above_min(number) / span * f64::from(MAX_HEIGHT)
            } else {
                FLAT_HEIGHT
            };
            char::from(b'0' + height.round() as u8)
        };
        points.into_iter().map(digit).collect()
    }
}

impl Extreme {
    /// Reuses the text's memory, since a falling loss sets a new minimum with every value.
    fn set(slot: &mut Option<Self>, number: f64, text: &str) {
        let extreme = slot.get_or_insert(Self { number, text: String::new() });
        extreme.number = number;
        text.clone_into(&mut extreme.text);
    }
}
