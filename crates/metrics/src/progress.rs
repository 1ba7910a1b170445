//! How far a run has come, and when it will end, from the counters in its output.
//!
//! `counters` finds each `ShownCounter` in a line, such as `Epoch 3/10` or a bar. The
//! [`ProgressTracker`] follows them, and tells the one that spans the whole run from those that
//! count within an epoch.

mod counters;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use trialtap_core::summary::{Outcome, Progress};

use crate::bytes::{is_line_end, mentions_of_epoch};
use crate::lines::{line_around, strip_escapes};
use counters::{ShownCounter, Sighting, may_have_sighting, sightings};

const MAX_COUNTERS: usize = 16;
/// More output than this at once is a flood. Only its end and its last epoch are then looked at.
const MAX_WHOLE_BYTES: usize = 32 << 10;
const FLOOD_END_BYTES: usize = 1024;
/// A pace that was measured over less time says more about buffering than about training.
const SHORTEST_MEASUREMENT: SignedDuration = SignedDuration::from_secs(1);
/// The pace is measured over the last one or two such spans, so that a slow start is forgotten. A
/// span also has to hold a tenth of the run.
const PACE_SPAN: SignedDuration = SignedDuration::from_secs(60);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ProgressTracker {
    /// In the order in which they first showed.
    counters: Vec<FollowedCounter>,
    /// The latest epoch that was named with no total.
    open_epoch: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct FollowedCounter {
    unit: String,
    total: u64,
    is_outer: bool,
    /// As last printed.
    count: u64,
    starts_at_zero: bool,
    reach: CounterReach,
    latest: Milestone,
    /// The pace is measured from the first of these. The second will take its place.
    pace_from: [Milestone; 2],
    /// As a bar itself estimates it.
    ends_at: Option<Timestamp>,
}

/// How much of the run a counter is known to span.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum CounterReach {
    /// Nothing speaks against the whole run.
    WholeRun,
    /// It began within this epoch of an unknown number, and may start again in the next.
    WithinEpoch(u64),
    /// It has started again, so something else counts round it.
    Part,
}

/// When so many of a counter's units were first seen to be done.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Milestone {
    done: u64,
    at: Timestamp,
}

impl ProgressTracker {
    /// Takes whole lines of output, which were read at `now`.
    pub fn read(&mut self, output: &[u8], now: Timestamp) {
        if output.len() <= MAX_WHOLE_BYTES {
            return self.read_lines(output, now);
        }
        let end_start = line_around(output, output.len() - FLOOD_END_BYTES).start;
        let (earlier, end) = output.split_at(end_start);
        if let Some(at) = mentions_of_epoch(earlier).next() {
            self.read_lines(&earlier[line_around(earlier, at)], now);
        }
        self.read_lines(end, now);
    }

    fn read_lines(&mut self, lines: &[u8], now: Timestamp) {
        let mut scratch = Vec::new();
        let lines = strip_escapes(lines, &mut scratch).split(is_line_end);
        for sighting in lines.filter(|line| may_have_sighting(line)).flat_map(sightings) {
            match sighting {
                Sighting::OpenEpoch(epoch) => self.open_epoch = Some(epoch),
                Sighting::Counter(counter) => self.follow(counter, now),
            }
        }
    }

    fn follow(&mut self, seen: ShownCounter, now: Timestamp) {
        let is_same =
            |known: &FollowedCounter| known.unit == seen.unit && known.total == seen.total;
        if let Some(known) = self.counters.iter_mut().find(|known| is_same(known)) {
            return known.advance(&seen, self.open_epoch, now);
        }
        // Epochs with another total are the next phase of training.
        let is_earlier_phase = |known: &FollowedCounter| {
            known.is_outer && !seen.unit.is_empty() && known.unit == seen.unit
        };
        self.counters.retain(|known| !is_earlier_phase(known));
        if self.counters.len() == MAX_COUNTERS {
            let finished = self.counters.iter().position(FollowedCounter::is_finished);
            self.counters.remove(finished.unwrap_or(MAX_COUNTERS - 1));
        }
        self.counters.push(FollowedCounter::new(&seen, self.open_epoch, now));
    }

    /// None if no counter is known to span the run.
    pub fn progress(&self, outcome: Outcome) -> Option<Progress> {
        let spanning = || self.counters.iter().filter(|it| it.reach == CounterReach::WholeRun);
        // A bar that is full while the run goes on was for something else, such as loading data.
        let may_be_final = |it: &&FollowedCounter| {
            it.is_outer || !it.unit.is_empty() || outcome == Outcome::Succeeded
        };
        let has_epochs_round_it = self.counters.iter().any(|it| it.is_outer);
        let candidates = || spanning().filter(|it| it.is_outer || !has_epochs_round_it);
        let outermost = candidates().find(|it| !it.is_finished());
        Some(outermost.or_else(|| candidates().rfind(may_be_final))?.progress(outcome))
    }
}

impl FollowedCounter {
    fn new(seen: &ShownCounter, open_epoch: Option<u64>, now: Timestamp) -> Self {
        let starts_at_zero = seen.count == 0;
        let first = Milestone { done: units_done(seen, starts_at_zero), at: now };
        Self {
            unit: seen.unit.clone(),
            total: seen.total,
            is_outer: seen.is_outer,
            count: seen.count,
            starts_at_zero,
            reach: match open_epoch {
                Some(epoch) if !seen.is_outer => CounterReach::WithinEpoch(epoch),
                _ => CounterReach::WholeRun,
            },
            latest: first,
            pace_from: [first; 2],
            ends_at: seen.time_left.and_then(|left| now.checked_add(left).ok()),
        }
    }

    fn advance(&mut self, seen: &ShownCounter, open_epoch: Option<u64>, now: Timestamp) {
        if seen.count < self.count {
            // A small step back is the line of a rank that lags.
            let is_new_epoch =
                matches!(self.reach, CounterReach::WithinEpoch(epoch) if Some(epoch) != open_epoch);
            let has_started_again = seen.count <= self.count / 2 && self.count >= self.total / 2;
            if has_started_again || is_new_epoch {
                self.reach = CounterReach::Part;
            }
            return;
        }
        if let CounterReach::WithinEpoch(epoch) = self.reach
            && open_epoch > Some(epoch)
            && seen.count > self.count
        {
            self.reach = CounterReach::WholeRun;
        }
        self.count = seen.count;
        self.ends_at = seen.time_left.and_then(|left| now.checked_add(left).ok());
        let done = units_done(seen, self.starts_at_zero);
        if done <= self.latest.done {
            return;
        }
        let was_empty_bar = self.latest.done == 0 && seen.time_left.is_some();
        self.latest = Milestone { done, at: now };
        // The bar of a resumed run leaps from 0 to where it had been.
        if was_empty_bar {
            self.pace_from = [self.latest; 2];
        }
        let [_, next] = self.pace_from;
        if done - next.done >= self.total.div_ceil(10) && now.duration_since(next.at) >= PACE_SPAN {
            self.pace_from = [next, self.latest];
        }
    }

    fn is_finished(&self) -> bool {
        self.latest.done >= self.units()
    }

    /// How many units there are. `Epoch 0/3` may go on to `Epoch 3/3`, which makes four.
    fn units(&self) -> u64 {
        let is_inclusive = self.is_outer
            && !self.unit.is_empty()
            && self.starts_at_zero
            && self.count == self.total;
        self.total.saturating_add(is_inclusive.into())
    }

    fn progress(&self, outcome: Outcome) -> Progress {
        // Nothing may tell that the last epoch is over, but the end of the run.
        let is_in_last_unit = self.count.saturating_add(self.starts_at_zero.into()) >= self.total;
        let has_done_all = outcome == Outcome::Succeeded && is_in_last_unit;
        let done = if has_done_all { self.units() } else { self.latest.done };
        // A bar goes by its last few steps, and so knows nothing of the evaluations between them.
        let has_whole_span = self.pace_from[0] != self.pace_from[1];
        let ends_at = self.ends_at.filter(|_| !has_whole_span).or_else(|| self.estimated_end());
        Progress {
            percent: (u128::from(done) * 100 / u128::from(self.units())) as u8,
            counter: format!("{} {}/{}", self.unit, self.count, self.total).trim_start().to_owned(),
            ends_at: ends_at.filter(|_| outcome == Outcome::Running && !self.is_finished()),
        }
    }

    fn estimated_end(&self) -> Option<Timestamp> {
        let [from, _] = self.pace_from;
        let measured = self.latest.at.duration_since(from.at);
        if measured < SHORTEST_MEASUREMENT {
            return None;
        }
        let share =
            (self.units() - self.latest.done) as f64 / (self.latest.done - from.done) as f64;
        let left =
            SignedDuration::try_from_secs_f64((measured.as_secs_f64() * share).round()).ok()?;
        self.latest.at.checked_add(left).ok()
    }
}

/// How many units are done when a counter shows this count.
fn units_done(seen: &ShownCounter, starts_at_zero: bool) -> u64 {
    let is_numbered_from_zero = starts_at_zero && seen.is_outer && !seen.unit.is_empty();
    let begun = seen.count.saturating_add(is_numbered_from_zero.into());
    begun.saturating_sub(seen.is_heading.into())
}
