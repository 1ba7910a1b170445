//! Tells whether a program has died although its command exited 0, as in `python train.py | tee log`.
//!
//! Only the shell saw its status, so this goes by the output: the last error in it was not caught,
//! or came before training's end, and training reported nothing after it.

use jiff::{SignedDuration, Timestamp};
use regex::bytes::Regex;
use regex::{bytes, regex};
use serde::{Deserialize, Serialize};
use trialtap_core::finding::{Finding, FindingCode};
use trialtap_metrics::Tally;

use super::cause::{begins_ignored_traceback, exception_name, is_wrapper, shown, shows_top_level};

/// Of a flood, only so much of the end is searched.
const WINDOW_BYTES: usize = 64 << 10;
/// Errors that follow each other within this time, with no value between them, are of one failure.
const ONE_FAILURE: SignedDuration = SignedDuration::from_secs(120);
/// A source other than the output is read up to this much later than it was written.
const POLLING_LAG: SignedDuration = SignedDuration::from_secs(2);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LastError {
    /// What the lines since the last error say of the next.
    traceback: Traceback,
    error: Option<PrintedError>,
    /// The program has spoken of early stopping, so its counter need not reach its total.
    has_stopped_early: bool,
    /// When the errors that end in the last one began, and how many values there had been by then.
    first: Option<(Timestamp, u64)>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Traceback {
    #[default]
    Unknown,
    /// It reaches up to the program's top level.
    Uncaught,
    /// It is of a thread, a destructor or an exit handler, and ends no program.
    Ignored,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct PrintedError {
    line: String,
    is_uncaught: bool,
    /// It is no exception, but the program's word that it stops for a loss that is not finite.
    is_divergence: bool,
    /// How many series there were when it came, and how many values those had.
    series: usize,
    values: u64,
    at: Timestamp,
}

/// What else is known of how training ended.
pub struct TrainingEnd {
    /// Whether its counter has reached its total, if it shows one.
    pub is_complete: Option<bool>,
    /// A shell stands between the launcher and the program.
    pub is_in_script: bool,
    /// When a source other than the output last gave a value.
    pub last_polled_value: Option<Timestamp>,
}

impl LastError {
    /// Takes whole lines, and gives the offset after the last error in them, or else 0.
    pub fn find_in(&mut self, lines: &[u8]) -> usize {
        let signs = bytes::regex!(
            "Error|Exception|KeyboardInterrupt| in <module>|_bootstrap|Killed|Segmentation f|\
             arly stop|is nan|is NaN|is inf|NaN loss|nan loss"
        );
        let mut after_error = 0;
        // An error early in a flood is passed over, since values follow it.
        for (line, end) in last_lines_with(signs, lines) {
            if self.is_new_error(&shown(&String::from_utf8_lossy(line))) {
                after_error = lines.len().min(end + 1);
            }
        }
        after_error
    }

    fn is_new_error(&mut self, line: &str) -> bool {
        let has = |words: &str| line.contains(words);
        let is_death = (has("Killed") || has("Segmentation f"))
            && regex!(r"(?-u)(?:^|: line \d+: +\d+ )(?:Killed|Segmentation fault)(?:$|  | \(core)")
                .is_match(line);
        let is_divergence = (has("oss") && !has("Error"))
            && regex!(r"(?i)(?:loss is (?:nan|inf)|nan loss).*(?:stop|terminat|abort|exit)")
                .is_match(line);
        let name = exception_name(line);
        // `sys.exit("Error: …")` prints only its text.
        let is_other = line.ends_with("KeyboardInterrupt") || line.starts_with("Error: ");
        if name.is_none() && !is_death && !is_other && !is_divergence {
            self.has_stopped_early |= has("arly stop");
            if begins_ignored_traceback(line) {
                self.traceback = Traceback::Ignored;
            } else if self.traceback != Traceback::Ignored && shows_top_level(line) {
                self.traceback = Traceback::Uncaught;
            }
            return false;
        }
        let traceback = std::mem::take(&mut self.traceback);
        if traceback == Traceback::Ignored && !is_death {
            return false;
        }
        // torchrun's own exception says only that a worker has failed, so the worker's is kept.
        let is_wrapper = name.is_some_and(is_wrapper);
        let workers = self.error.take().filter(|_| is_wrapper).map(|error| error.line);
        let line = workers.unwrap_or_else(|| line.to_owned());
        let is_uncaught = is_death || traceback == Traceback::Uncaught;
        self.error =
            Some(PrintedError { line, is_uncaught, is_divergence, ..PrintedError::default() });
        true
    }

    /// Call this once the tally has the output up to the offset that `find_in` gave.
    pub fn note_values(&mut self, tally: &Tally, now: Timestamp) {
        if let Some(error) = &mut self.error {
            (error.series, error.at) = (tally.series().len(), now);
            error.values = values_of(tally, error.series);
        }
        let values = values_of(tally, usize::MAX);
        let goes_on = |(at, earlier): &(Timestamp, u64)| {
            *earlier == values && now.duration_since(*at) < ONE_FAILURE
        };
        self.first = self.first.filter(goes_on).or(Some((now, values)));
    }

    /// When the last errors began.
    pub fn since(&self) -> Option<Timestamp> {
        self.first.map(|(at, _)| at)
    }

    /// The finding for the last error, unless training has survived it.
    pub fn finding(&self, tally: &Tally, end: &TrainingEnd) -> Option<Finding> {
        let error = self.error.as_ref()?;
        // New series may be those of the script's next program, such as an evaluation.
        let series = if error.values == 0 { usize::MAX } else { error.series };
        let later = values_of(tally, series) - error.values;
        let is_cut_off = end.is_complete == Some(false) && !self.has_stopped_early;
        // A pipe may pass the last values on after the error, which took the other stream.
        let are_late = error.is_uncaught && is_cut_off && later * 10 <= error.values;
        let has_gone_on = match end.last_polled_value {
            Some(time) => time.duration_since(error.at) > POLLING_LAG,
            None => later > 0 && !are_late,
        };
        // With no shell, the status 0 is the program's own, so it has caught the error.
        let has_died = error.is_uncaught && (end.is_in_script || end.is_complete.is_none());
        let line = &error.line;
        match (has_gone_on, error.is_divergence) {
            (false, true) => Some(Finding::new(
                FindingCode::Diverged,
                format!("training has diverged: the program stopped with `{line}`"),
            )),
            (false, false) if is_cut_off || has_died => {
                Some(end.hidden_failure(&format!("no value followed the error `{line}`")))
            }
            _ => None,
        }
    }
}

impl TrainingEnd {
    /// `sign` is what shows that the program has died.
    pub fn hidden_failure(&self, sign: &str) -> Finding {
        let fix = match self.is_in_script {
            true => {
                "A pipe or a later command can hide a failure: begin the script with `set -eo pipefail`"
            }
            false => "Have the program exit with another status when training fails",
        };
        Finding::new(FindingCode::ErrorInOutput, format!("the command exited 0, but {sign}. {fix}"))
    }
}

fn values_of(tally: &Tally, first_series: usize) -> u64 {
    tally.series().values().take(first_series).map(|series| series.count).sum()
}

/// Each line that has one of the `words`, with the offset of its line break.
fn last_lines_with<'a>(
    words: &'a Regex,
    lines: &'a [u8],
) -> impl Iterator<Item = (&'a [u8], usize)> {
    let mut end = lines.len().saturating_sub(WINDOW_BYTES);
    std::iter::from_fn(move || {
        let word = words.find_at(lines, end)?;
        let start = memchr::memrchr2(b'\n', b'\r', &lines[..word.start()]).map_or(0, |at| at + 1);
        end = memchr::memchr2(b'\n', b'\r', &lines[word.end()..])
            .map_or(lines.len(), |length| word.end() + length);
        Some((&lines[start..end], end))
    })
}
