//! What one series remembers of its last reports: to give the next one its step, and to know one
//! that is only shown again.

use std::mem::{replace, take};

use crc32c::crc32c;
use serde::{Deserialize, Serialize};
use trialtap_core::series::{Aggregate, Axis, Place};

use super::newcomers::MAX_KEPT_BYTES;
use super::report::{CountedBy, Report};
use super::{Pass, Step};
use crate::layouts::parts::steps::{Count, StepUnit};
use crate::lines::{LastLine, is_shorter};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Course {
    /// What the steps count. The first count that a series has decides.
    unit: Option<StepUnit>,
    /// The last count as printed, with the epoch that it lay within.
    last_count: Option<(Count, Option<Step>)>,
    /// The highest epoch, and the highest count within it.
    furthest: [f64; 2],
    /// What the earlier epochs add, where the printed count begins again in each.
    offset: i64,
    /// It had a value before any line had a count. So its counts may well come after its values.
    precedes_counts: bool,
    /// The start of the last value.
    pub latest: String,
    /// What a tqdm bar has shown last, and what another line has that was to be drawn over.
    in_bar: Option<(u32, Option<Step>)>,
    overdrawn: Option<(u32, Option<Step>)>,
    /// The batch of the last value, and the one that ended the pass before.
    batches: (Option<i64>, Option<i64>),
    last_moment: Option<u32>,
    /// How often one moment has had another value than the one before, or the like.
    pub clashes: u32,
}

impl Course {
    pub fn axis(&self) -> Axis {
        if self.unit == Some(StepUnit::Epoch) { Axis::Epoch } else { Axis::Step }
    }

    /// Forgets the counts, since a file is about to be read from its start again.
    pub fn start_over(&mut self) {
        *self = Self { unit: self.unit, latest: take(&mut self.latest), ..Self::default() };
    }

    /// True if the value may have lost its last digits.
    pub fn may_be_cut(&self, report: &Report) -> bool {
        match report.ending {
            LastLine::Whole => false,
            _ if report.not_finite.is_some() => false,
            LastLine::Unsure | LastLine::Overrun if !self.latest.is_empty() => {
                is_shorter(&report.text, &self.latest)
            }
            LastLine::Unsure => false,
            LastLine::Overrun | LastLine::Cut => true,
        }
    }

    /// True if the report's count is plainly later than any so far, so that it can be no repeat.
    pub fn is_past(&mut self, report: &Report) -> bool {
        let counts = [report.counters.outer, report.counters.finest];
        let position = counts.map(|count| count.and_then(|it| it.at).map_or(0.0, Step::to_f64));
        let is_past = position > self.furthest;
        if is_past {
            self.furthest = position;
        }
        is_past
    }

    /// The report's place on the series' one axis. A count in another unit gives no step.
    pub fn step_of(&mut self, report: &Report, is_evaluation: bool) -> Option<Step> {
        let Some(finest) = report.counters.finest else {
            self.precedes_counts |= self.unit.is_none();
            return None;
        };
        match report.counted_by {
            CountedBy::Source => return finest.at,
            CountedBy::LoneCount if self.precedes_counts => return None,
            CountedBy::OwnLine | CountedBy::EarlierLine | CountedBy::LoneCount => {}
        }
        let unit = *self.unit.get_or_insert(finest.unit);
        let (count, outer) = match report.counters.outer {
            outer if finest.unit == unit || finest.unit.min(unit) > StepUnit::Epoch => {
                (finest, outer)
            }
            Some(outer) if outer.unit == unit => (outer, None),
            Some(_) | None => return None,
        };
        let (at, outer) = (count.at?, outer.and_then(|outer| outer.at));
        let Step::Whole(printed) = at else { return Some(at) };
        if let Some((Count { at: Some(Step::Whole(last)), total, .. }, last_outer)) =
            self.last_count.replace((count, outer))
        {
            let number = |epoch: Option<Step>| epoch.map_or(-1.0, Step::to_f64);
            let epochs = (number(outer) - number(last_outer)).floor() as i64;
            let is_next_epoch = epochs > 0 && (printed <= last || self.offset > 0);
            // With no new epoch, a count of steps that goes back is another training, or another rank.
            let is_next_pass = printed < last
                && unit > StepUnit::Epoch
                && (unit == StepUnit::Batch || is_evaluation);
            let has_other_total = total.zip(count.total).is_some_and(|(last, own)| last != own);
            let is_other_data = is_next_pass && epochs == 0 && outer.is_some() && has_other_total;
            self.clashes += 2 * u32::from(is_other_data && !is_evaluation && self.clashes < 2);
            if is_next_epoch || is_next_pass {
                let reached = last.saturating_add(i64::from(printed == 0));
                let length = total.filter(|total| *total > last).unwrap_or(reached);
                let passes = if last_outer.is_some() { epochs.max(1) } else { 1 };
                self.offset = self.offset.saturating_add(length.saturating_mul(passes));
            } else if epochs < 0 {
                self.offset = 0;
            }
        }
        Some(Step::Whole(printed.saturating_add(self.offset)))
    }

    /// Notes a value. `Some` if its line only shows it again, with whether that is at a new step.
    pub fn repeats(&mut self, report: &Report, step: Option<Step>) -> Option<bool> {
        let text = &report.text[..report.text.floor_char_boundary(MAX_KEPT_BYTES)];
        let (is_same, drawing) = (self.latest == text, report.drawing);
        text.clone_into(&mut self.latest);
        let is_at_once = replace(&mut self.last_moment, report.moment) == report.moment;
        let is_clash = is_at_once && report.moment.is_some() && !is_same;
        self.clashes = self.clashes.saturating_add(is_clash.into());
        if is_same && report.is_beside_training && report.not_finite.is_none() {
            return Some(true);
        }
        if drawing.in_bar.is_none() && self.overdrawn.is_none() && !drawing.will_be_covered {
            return None;
        }
        let shown = (crc32c(report.text.as_bytes()), step);
        let Some(is_full) = drawing.in_bar else {
            let last = replace(&mut self.overdrawn, drawing.will_be_covered.then_some(shown));
            return (drawing.covers_last_line && last == Some(shown)).then_some(false);
        };
        // A bar keeps showing the last epoch's value until the next one is known.
        let last = self.in_bar.replace(shown)?;
        (last == shown || (last.0 == shown.0 && !is_full)).then_some(last != shown)
    }

    /// Where a running average stands in its pass through the data.
    pub fn pass_of(&mut self, report: &Report, place: &Place) -> Pass {
        if place.aggregate != Some(Aggregate::Avg) {
            // A bar of evaluation may show either, and its unfinished frames are no result.
            let is_in_bar = place.is_evaluation() && report.drawing.in_bar == Some(false);
            return Pass { goes_on: false, is_open: report.is_beside_average || is_in_bar };
        }
        let Some((done, total)) = report.counters.batch else { return Pass::default() };
        let (last, closing) = self.batches;
        let goes_on = last.is_some_and(|last| done > last);
        self.batches = (Some(done), if goes_on { closing } else { last });
        Pass { goes_on, is_open: done < total && self.batches.1 != Some(done) }
    }
}
