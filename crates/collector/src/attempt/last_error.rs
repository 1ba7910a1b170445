//! Tells whether a program has died although its command exited 0, as in `python train.py | tee log`.
//!
//! Only the shell saw its status, so this goes by the output: the last error in it was not caught,
//! or came before training's end, and training reported nothing after it.

use jiff::{SignedDuration, Timestamp};
use regex::bytes::regex;
use serde::{Deserialize, Serialize};
use trialtap_core::finding::{Finding, FindingCode};
use trialtap_metrics::Tally;

use super::exceptions::{exception_name, is_wrapper, last_lines_with};
use super::last_output::shown;

/// A source other than the output is read up to this much later than it was written.
const POLLING_LAG: SignedDuration = SignedDuration::from_secs(2);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LastError {
    /// What the lines since the last error say of the next.
    traceback: Traceback,
    error: Option<PrintedError>,
    /// The program has spoken of early stopping, so its counter need not reach its total.
    has_stopped_early: bool,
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
        let signs = regex!(
            "Error|Exception|KeyboardInterrupt| in <module>|_bootstrap|Killed|Segmentation f|\
             arly stop|is nan|is NaN|is inf|NaN loss|nan loss"
        );
        let mut after_error = 0;
        // An error early in a flood is passed over, since values follow it.
        for (line, end) in last_lines_with(signs, lines) {
            if self.is_new_error(line.trim_ascii_end()) {
                after_error = lines.len().min(end + 1);
            }
        }
        after_error
    }

    fn is_new_error(&mut self, line: &[u8]) -> bool {
        let has = |words: &str| memchr::memmem::find(line, words.as_bytes()).is_some();
        let is_death = (has("Killed") || has("Segmentation f"))
            && regex!(r"(?-u)(?:^|: line \d+: +\d+ )(?:Killed|Segmentation fault)(?:$|  | \(core)")
                .is_match(line);
        let is_divergence = (has("oss") && !has("Error"))
            && regex!(r"(?i-u)(?:loss is (?:nan|inf)|nan loss).*(?:stop|terminat|abort|exit)")
                .is_match(line);
        let name = exception_name(line);
        // `sys.exit("Error: …")` prints only its text.
        let is_other = line.ends_with(b"KeyboardInterrupt") || line.starts_with(b"Error: ");
        if name.is_none() && !is_death && !is_other && !is_divergence {
            self.has_stopped_early |= has("arly stop");
            if has("Exception ignored") || has("Exception in thread") || has("Error in atexit") {
                self.traceback = Traceback::Ignored;
            } else if self.traceback != Traceback::Ignored
                // The last is Hydra's, which shortens the traceback.
                && (has(" in <module>") || has(" in _bootstrap") || has("Error executing job"))
            {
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
        let line = workers.unwrap_or_else(|| shown(line));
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
