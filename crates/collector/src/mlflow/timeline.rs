//! The step and the time under which MLflow stores each value of a series.
//!
//! Both depend only on the attempt's values so far. So a value that is sent again is the same row,
//! and MLflow stores equal rows once.

use serde::{Deserialize, Serialize};
use trialtap_metrics::{Observation, Step};

/// MLflow's steps are whole numbers, so a series that begins with a fraction has them multiplied by
/// this. In any other series, a fraction is rounded.
pub const FRACTION_FACTOR: i64 = 1000;

/// Where MLflow puts a value in its series.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct StepAndMillis {
    pub step: i64,
    /// Milliseconds since 1970.
    pub millis: i64,
}

/// What the next value of a series depends on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct SeriesTimeline {
    /// The step of the latest value that the program printed one for.
    printed_step: Option<i64>,
    highest_step: Option<i64>,
    latest_millis: i64,
    has_fractions: bool,
}

impl SeriesTimeline {
    /// Whether the series' steps are multiplied by [`FRACTION_FACTOR`].
    pub fn has_fractions(&self) -> bool {
        self.has_fractions
    }

    /// The timeline for a series whose first value has this step. A whole step within 1 of another
    /// series' fractional one counts the same thing, as for a loss that is evaluated at each
    /// epoch's end. It gets the same factor, so that the two curves share an axis.
    pub fn beside(first_step: Option<Step>, mut others: impl Iterator<Item = Self>) -> Self {
        let Some(Step::Whole(whole)) = first_step else { return Self::default() };
        let is_near = |step: i64| {
            step.abs_diff(whole.saturating_mul(FRACTION_FACTOR)) <= FRACTION_FACTOR as u64
        };
        let has_fractions =
            others.any(|other| other.has_fractions && other.printed_step.is_some_and(is_near));
        Self { has_fractions, ..Self::default() }
    }

    /// Places the next value. `index` counts the series' values from 0, and is the step for as long
    /// as the program prints none.
    pub fn place(&mut self, index: u64, observation: &Observation) -> StepAndMillis {
        // The first step above 0 fixes the scale, so that it is the same for all of the series.
        let is_first = self.printed_step.is_none_or(|step| step == 0);
        self.has_fractions |= is_first && matches!(observation.step, Some(Step::Fraction(_)));
        let factor = if self.has_fractions { FRACTION_FACTOR } else { 1 };
        let printed = observation.step.map(|step| match step {
            Step::Whole(whole) => whole.saturating_mul(factor),
            Step::Fraction(fraction) => (fraction * factor as f64).round() as i64,
        });
        self.printed_step = printed.or(self.printed_step);
        let step = self.printed_step.unwrap_or(index.try_into().unwrap_or(i64::MAX));

        // MLflow refuses a time before 1970.
        let mut millis = observation.time.as_millisecond().max(0);
        // Within a step MLflow orders values by time, and takes two equal ones for a repeat.
        if self.highest_step.is_some_and(|highest| step <= highest) {
            millis = millis.max(self.latest_millis + 1);
        }
        self.highest_step = self.highest_step.max(Some(step));
        self.latest_millis = self.latest_millis.max(millis);
        StepAndMillis { step, millis }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    /// The step and time of values that were all read at millisecond 7. An empty step is none.
    fn placed(steps: &[&str]) -> Vec<(i64, i64)> {
        let mut timeline = SeriesTimeline::default();
        let time = Timestamp::from_millisecond(7).unwrap();
        let place = |(step, index): (&&str, u64)| {
            let step = Step::parse(step.as_bytes());
            let place = timeline.place(
                index,
                &Observation::new("m", trialtap_metrics::Value::Printed("1"), time, step),
            );
            (place.step, place.millis)
        };
        steps.iter().zip(0..).map(place).collect()
    }

    #[test]
    fn a_value_with_no_step_is_counted_or_else_stays_at_the_step_before() {
        assert_eq!(placed(&["", "", "10", ""]), [(0, 7), (1, 7), (10, 7), (10, 8)]);
    }

    #[test]
    fn equal_values_at_one_step_stay_apart_and_in_order() {
        assert_eq!(placed(&["1", "1", "2", "1"]), [(1, 7), (1, 8), (2, 7), (1, 9)]);
    }

    #[test]
    fn a_series_has_one_scale_whenever_its_first_fraction_comes() {
        let steps = |printed| Vec::from_iter(placed(printed).into_iter().map(|(step, _)| step));
        assert_eq!(steps(&["1", "2", "2.99", "4"]), [1, 2, 3, 4]);
        assert_eq!(steps(&["0.0", "0.01", "1.0"]), [0, 10, 1000]);
    }

    #[test]
    fn fractional_epochs_keep_their_order() {
        let steps = placed(&["0.5", "1.0", "1.0001", "1.5", "2"]);
        assert_eq!(steps, [(500, 7), (1000, 7), (1000, 8), (1500, 7), (2000, 7)]);
    }
}
