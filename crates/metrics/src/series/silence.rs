//! How long a run has been silent, for the finding `Stalled` and the rules with `silent`.
//!
//! Silence is never the difference of two clock times. It is the sum of the short spans in which
//! the collector looked, had read everything, and found nothing new. So a collector that lags, was
//! frozen or has restarted counts less silence than there was, and never more.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use trialtap_core::duration;
use trialtap_core::finding::{Finding, FindingCode};
use trialtap_core::spec::{Source, Spec};

use super::Tally;
use crate::quote::quote_text;

/// A run is stalled once it has been silent for this long, and for `STALL_FACTOR` times its longest
/// pause.
const SHORTEST_STALL: Duration = Duration::from_secs(5 * 60);
const STALL_FACTOR: u32 = 5;
const SHORTEST_PAUSE: SignedDuration = SignedDuration::from_secs(3);
/// An idle collector looks twice a second. If looks are further apart than this, the collector was
/// held up, and the command may have been too, as when a whole pod is frozen.
const LONGEST_SPAN: Duration = Duration::from_secs(1);
/// The same, for a look that includes a scrape. The endpoint of a hung program makes that wait.
const LONGEST_SPAN_WITH_SCRAPE: Duration = Duration::from_secs(3);

/// What one look at the input has found, beside the reports that it added to the tally.
#[derive(Clone, Copy, Default)]
pub struct InputLook {
    pub now: Timestamp,
    /// The time from the previous look to this one, on a clock that never jumps.
    pub since_previous: Duration,
    /// When the command last printed, if it has printed since the previous look.
    pub output_at: Option<Timestamp>,
    /// There is input that has not been read yet.
    pub has_backlog: bool,
    /// Values may have come that the collector will never see.
    pub may_have_missed_values: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SilenceWatch {
    pub last_output_at: Option<Timestamp>,
    pub last_value_at: Option<Timestamp>,
    /// The times of the values on either side of the latest pause between two.
    pub last_pause: Option<(Timestamp, Timestamp)>,
    /// Of output and reports together.
    whole_run: Silence,
    longest_pause: Duration,
    /// One for each rule with `silent`, in their order. That of a rule with no metric is not used.
    of_rules: Vec<Silence>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Silence {
    length: Duration,
    /// How many reports came before it.
    reports: u64,
}

impl Silence {
    fn advance(&mut self, span: Duration, reports: u64, is_broken: bool) {
        let goes_on = !is_broken && reports == self.reports;
        let length = if goes_on { self.length + span } else { Duration::ZERO };
        *self = Self { length, reports };
    }
}

impl SilenceWatch {
    /// Takes a look, after which `tally` has all that was read.
    pub fn note(&mut self, look: InputLook, tally: &Tally, spec: &Spec) {
        let source = spec.reading.source();
        let span = match source {
            _ if look.has_backlog => Duration::ZERO,
            Source::Http { .. } => look.since_previous.min(LONGEST_SPAN_WITH_SCRAPE),
            Source::Stdout | Source::File(_) | Source::Directory(_) => {
                look.since_previous.min(LONGEST_SPAN)
            }
        };
        self.last_output_at = look.output_at.or(self.last_output_at);
        if tally.report_count != self.whole_run.reports {
            // A value that is read late was still printed no later than the last output.
            let printed_by = self.last_output_at.filter(|_| *source == Source::Stdout);
            let at = printed_by.unwrap_or(look.now);
            let pause = self.last_value_at.replace(at).map(|before| (before, at));
            let pause = pause.filter(|(before, _)| at.duration_since(*before) >= SHORTEST_PAUSE);
            self.last_pause = pause.or(self.last_pause);
        }

        let length_before = self.whole_run.length;
        let is_broken = look.output_at.is_some() || look.may_have_missed_values;
        self.whole_run.advance(span, tally.report_count, is_broken);
        if self.whole_run.length.is_zero() {
            self.longest_pause = self.longest_pause.max(length_before);
        }

        let rules = spec.fail.on_silence();
        self.of_rules.resize(rules.len(), Silence::default());
        for (rule, silence) in rules.iter().zip(&mut self.of_rules) {
            let reports = rule.metric.as_ref().map_or(0, |metric| tally.reports_of(metric));
            silence.advance(span, reports, reports == 0 || look.may_have_missed_values);
        }
    }

    /// The first of the rules that is met, and by what.
    pub fn met_rule(&self, spec: &Spec) -> Option<String> {
        let mut rules = spec.fail.on_silence().iter().zip(&self.of_rules);
        let cause = rules.find_map(|(rule, of_metric)| match &rule.metric {
            Some(metric) if of_metric.length >= rule.limit => Some(format!(
                "`{rule}` was met: no new value of {} has come after its report number {}",
                quote_text(metric),
                of_metric.reports
            )),
            None if self.whole_run.length >= rule.limit => {
                Some(format!("`{rule}` was met: {}", self.describe()))
            }
            _ => None,
        })?;
        Some(with_flushing_hint(cause, spec))
    }

    /// The finding `Stalled`, for a run that has not ended. Its words stay the same while it lasts.
    pub fn stall(&self, spec: &Spec) -> Option<Finding> {
        let limit = SHORTEST_STALL.max(self.longest_pause.saturating_mul(STALL_FACTOR));
        if self.whole_run.length < limit {
            return None;
        }
        let mut message = if spec.wrapped {
            format!("the run may be hung: {}", self.describe())
        } else {
            // With no launcher the output is not seen, so only a run that had values can stall.
            format!("the run may be hung: no value has come since {:.0}", self.last_value_at?)
        };
        if self.last_sign_at().is_some() {
            let pause = SignedDuration::try_from(self.longest_pause).ok()?;
            message +=
                &format!(", and the longest pause before that was {}", duration::brief(pause));
        }
        Some(Finding::new(FindingCode::Stalled, with_flushing_hint(message, spec)))
    }

    fn describe(&self) -> String {
        match self.last_sign_at() {
            Some(time) => format!("no output and no value has come since {time:.0}"),
            None => "the command has printed nothing since it started".to_owned(),
        }
    }

    fn last_sign_at(&self) -> Option<Timestamp> {
        self.last_output_at.max(self.last_value_at)
    }
}

/// A writer that holds its values back makes a healthy run look silent.
fn with_flushing_hint(message: String, spec: &Spec) -> String {
    match spec.reading.source() {
        Source::File(path) | Source::Directory(path) => {
            format!("{message}. If the program writes to {}, have it flush", quote_text(path))
        }
        Source::Stdout | Source::Http { .. } => message,
    }
}
