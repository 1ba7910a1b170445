//! Takes the values out of a collector's log, and tells which attempt each is of.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::hash::BuildHasher;
use std::io::{self, BufRead, BufReader, Read};
use std::mem::replace;

use jiff::Timestamp;
use serde::Deserialize;
use trialtap_core::spec::Spec;
use trialtap_core::summary::{Heartbeat, Outcome, Summary};
use trialtap_core::text::decoded;
use trialtap_core::usage::Sample;
use trialtap_metrics::{LastLine, Observation, Step, TextReader, TextReaderState, Value};
use trialtap_rundir::MAX_LINE_BYTES;

/// Takes a value, with the number of its attempt. An error ends the reading.
pub type Emit<'a> = &'a mut dyn FnMut(u64, &Observation) -> io::Result<()>;

/// A collector that was killed repeats fewer lines than this in its next log.
const REMEMBERED_LINES: usize = 8192;
const MAX_WAITING_LINES: usize = 1 << 18;
/// A summary of 256 long texts is the longest line that a log can have.
const MAX_LOG_LINE_BYTES: u64 = 16 * MAX_LINE_BYTES as u64;
const NOTE_MARK: &[u8] = br#"{"trialtap_note":"#;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LoggedValue<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    value: Cow<'a, str>,
    time: Timestamp,
    step: Option<Step>,
}

/// Whether a line is one that the collector logs for a value.
pub fn is_logged_value(line: &[u8]) -> bool {
    serde_json::from_slice::<LoggedValue>(line).is_ok()
}

/// The reading of one collector's log, or of two in a row if it was restarted.
pub struct SidecarLog<'a> {
    /// The attempt that the next values are of. A log that was rotated may begin in any.
    attempt: Option<u64>,
    /// The lines before the first summary, which tells their attempt.
    waiting: Vec<Vec<u8>>,
    /// A Trial's log has the command's output in place of values. That is read again by this spec.
    output: Option<(&'a Spec, TextReader)>,
    tally: Tally<'a>,
    /// The latest summary of each attempt.
    summaries: BTreeMap<u64, Summary>,
    samples: BTreeMap<u64, Vec<Sample>>,
    /// The hashes of the latest lines, and of those that were the latest before a restart.
    last_lines: VecDeque<u64>,
    may_repeat: HashSet<u64>,
}

/// How far a log has been read. A log is always read from its start, which tells its attempts.
#[derive(Default)]
pub struct LogPosition {
    /// A log that begins with another line has been rotated since, so all of it is new.
    first_line: Vec<u8>,
    values: u64,
}

/// What a log has told, beside its values.
#[derive(Default)]
pub struct LogEnd {
    /// The number of the last attempt that the log told of, or 0.
    pub last_attempt: u64,
    /// A sentence for each part of the values that is missing.
    pub losses: Vec<String>,
    /// The latest summary of each attempt.
    pub summaries: BTreeMap<u64, Summary>,
    /// The samples of usage, by attempt.
    pub samples: BTreeMap<u64, Vec<Sample>>,
}

/// Counts all values, and emits those after the position.
struct Tally<'a> {
    /// For each attempt, how many values were found, and how many its summary counts.
    counts: BTreeMap<u64, ValueCounts>,
    has_seen_line: bool,
    found: u64,
    position: &'a mut LogPosition,
}

#[derive(Default)]
struct ValueCounts {
    found: u64,
    summed_up: u64,
}

impl<'a> SidecarLog<'a> {
    /// `attempt` is the one that the log begins in, if that is known. A Trial's log needs its
    /// `trial_spec`, and a time before each line, as `kubectl logs --timestamps` gives it.
    pub fn new(
        attempt: Option<u64>,
        trial_spec: Option<&'a Spec>,
        position: &'a mut LogPosition,
    ) -> Self {
        Self {
            attempt,
            waiting: Vec::new(),
            output: trial_spec
                .map(|spec| (spec, TextReader::new(spec, TextReaderState::default()))),
            tally: Tally { counts: BTreeMap::new(), has_seen_line: false, found: 0, position },
            summaries: BTreeMap::new(),
            samples: BTreeMap::new(),
            last_lines: VecDeque::new(),
            may_repeat: HashSet::new(),
        }
    }

    pub fn push_line(&mut self, line: &[u8], emit: Emit) -> io::Result<()> {
        let Tally { has_seen_line, position, .. } = &mut self.tally;
        if !replace(has_seen_line, true) && position.first_line != line {
            **position = LogPosition { first_line: line.to_owned(), values: 0 };
        }
        let (_, text) = split_time(line);
        if let Some(summary) = str::from_utf8(text).ok().and_then(Summary::from_log_line) {
            return self.take_summary(&summary, emit);
        }
        if self.output.is_none() && self.is_repeat(text) {
            return Ok(());
        }
        self.take_line(line, emit)
    }

    /// Whether the collector logged this value before its restart too.
    fn is_repeat(&mut self, line: &[u8]) -> bool {
        if self.last_lines.len() == REMEMBERED_LINES {
            self.last_lines.pop_front();
        }
        let hash = self.may_repeat.hasher().hash_one(line);
        self.last_lines.push_back(hash);
        self.may_repeat.remove(&hash)
    }

    fn take_line(&mut self, line: &[u8], emit: Emit) -> io::Result<()> {
        let (time, text) = split_time(line);
        let sample = Sample::from_log_line(text);
        let Some(attempt) = self.attempt else {
            if self.output.is_some() || sample.is_some() || is_logged_value(text) {
                self.waiting.push(line.to_owned());
            }
            // A collector logs a summary long before this, so the file has lost them.
            let has_waited_enough = self.waiting.len() >= MAX_WAITING_LINES;
            return if has_waited_enough { self.begin_in(1, emit) } else { Ok(()) };
        };
        if let Some(sample) = sample {
            let known = self.samples.entry(attempt).or_default();
            let is_new = known.last().is_none_or(|last| last.step < sample.step);
            known.extend(is_new.then_some(sample));
            return Ok(());
        }
        match &mut self.output {
            _ if text.starts_with(NOTE_MARK) || Heartbeat::from_log_line(text).is_some() => Ok(()),
            Some((_, reader)) => {
                reader.intake.is_live = true;
                reader.intake.set_time(time.unwrap_or(Timestamp::UNIX_EPOCH));
                self.tally.emit_all(attempt, emit, |mut take| reader.push(text, &mut take))
            }
            None => self.take_value(attempt, text, emit),
        }
    }

    /// The lines that follow are of the collector's next start.
    pub fn note_restart(&mut self) {
        self.may_repeat.extend(self.last_lines.drain(..));
    }

    /// Ends the reading. `latest` is the summary that the pod's status has.
    pub fn finish(mut self, latest: Option<&Summary>, emit: Emit) -> io::Result<LogEnd> {
        if let Some(latest) = latest {
            self.take_summary(latest, emit)?;
        }
        self.begin_in(1, emit)?;
        self.end_output(emit)?;
        let counts = self.tally.counts;
        let last_attempt = counts.last_key_value().map_or(0, |(attempt, _)| *attempt);
        let mut losses = Vec::new();
        let mut before = 0;
        for (attempt, ValueCounts { found, summed_up }) in counts {
            match attempt - replace(&mut before, attempt) {
                ..=1 => {}
                2 => losses.push(format!("attempt {}: the log no longer has it", attempt - 1)),
                gap => losses.push(format!(
                    "attempts {} to {}: the log no longer has them",
                    attempt - gap + 1,
                    attempt - 1
                )),
            }
            if found < summed_up {
                losses.push(format!(
                    "attempt {attempt}: the log has only {found} of its {summed_up} values"
                ));
            }
        }
        Ok(LogEnd { last_attempt, losses, summaries: self.summaries, samples: self.samples })
    }

    /// A termination message is the latest summary, but may have lost parts for lack of room.
    fn keep_summary(&mut self, summary: &Summary) {
        let kept = self.summaries.entry(summary.attempt.into()).or_insert_with(|| summary.clone());
        let mut summary = summary.clone();
        summary.inherit_parameters(kept);
        if summary.omitted_metrics == 0 || summary.outcome != kept.outcome {
            *kept = Summary { origin: kept.origin.take(), ..summary };
        }
    }

    fn take_summary(&mut self, summary: &Summary, emit: Emit) -> io::Result<()> {
        let attempt = u64::from(summary.attempt);
        if attempt == 0 {
            return Ok(());
        }
        self.keep_summary(summary);
        self.begin_in(attempt, emit)?;
        let summed_up = &mut self.tally.counts.entry(attempt).or_default().summed_up;
        *summed_up = (*summed_up).max(summary.value_count());
        // An unwrapped container's outcome is `unknown` whenever its sidecar ends.
        let has_ended = !matches!(summary.outcome, Outcome::Running | Outcome::Unknown);
        let next = Some(attempt + u64::from(has_ended));
        if next > self.attempt {
            self.end_output(emit)?;
            self.attempt = next;
        }
        Ok(())
    }

    /// Reads the lines that have waited to learn their attempt.
    fn begin_in(&mut self, attempt: u64, emit: Emit) -> io::Result<()> {
        self.attempt.get_or_insert(attempt);
        std::mem::take(&mut self.waiting).iter().try_for_each(|line| self.take_line(line, emit))
    }

    /// Emits the values of a Trial's output that still wait, and starts afresh.
    fn end_output(&mut self, emit: Emit) -> io::Result<()> {
        let (Some((spec, reader)), Some(attempt)) = (&mut self.output, self.attempt) else {
            return Ok(());
        };
        let mut reader = replace(reader, TextReader::new(spec, TextReaderState::default()));
        self.tally.emit_all(attempt, emit, |mut take| reader.finish(LastLine::Cut, &mut take))
    }

    fn take_value(&mut self, attempt: u64, line: &[u8], emit: Emit) -> io::Result<()> {
        let Ok(LoggedValue { name, value, time, step }) = serde_json::from_slice(line) else {
            return Ok(());
        };
        let value = Value::Printed(&*value);
        self.tally.emit(attempt, &Observation::new(&name, value, time, step), emit)
    }
}

impl Tally<'_> {
    fn emit(&mut self, attempt: u64, observation: &Observation, emit: Emit) -> io::Result<()> {
        self.counts.entry(attempt).or_default().found += 1;
        self.found += 1;
        if self.found > self.position.values {
            emit(attempt, observation)?;
            self.position.values = self.found;
        }
        Ok(())
    }

    /// Takes the values that `read` finds, up to the first error.
    fn emit_all(
        &mut self,
        attempt: u64,
        emit: Emit,
        read: impl FnOnce(&mut dyn FnMut(&Observation)),
    ) -> io::Result<()> {
        let mut result = Ok(());
        read(&mut |observation| {
            if result.is_ok() {
                result = self.emit(attempt, observation, emit);
            }
        });
        result
    }
}

/// The time that the kubelet has put before a line, if it has, and the line itself.
pub(super) fn split_time(line: &[u8]) -> (Option<Timestamp>, &[u8]) {
    let split = || {
        let space = memchr::memchr(b' ', line).filter(|_| line[0].is_ascii_digit())?;
        let time = str::from_utf8(&line[..space]).ok()?.parse().ok()?;
        Some((Some(time), &line[space + 1..]))
    };
    split().unwrap_or((None, line))
}

/// Gives why the file could not be read to its end, if it could not. Fails only if `take` does.
pub(super) fn for_each_line(
    file: impl Read,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<Option<String>> {
    let mut lines = BufReader::new(decoded(file));
    let mut line = Vec::new();
    loop {
        line.clear();
        match lines.by_ref().take(MAX_LOG_LINE_BYTES).read_until(b'\n', &mut line) {
            Ok(0) => return Ok(None),
            Ok(_) => take(&line)?,
            Err(error) => return Ok(Some(format!("a file can't be read: {error}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn value(text: &str) -> String {
        json!({"name": "loss", "value": text, "time": "2026-01-01T00:00:00Z"}).to_string()
    }

    fn summary(attempt: u32, outcome: &str, count: u64) -> String {
        let metrics = json!({"loss": {"latest": "1", "count": count}});
        let summary =
            json!({"version": 1, "outcome": outcome, "attempt": attempt, "metrics": metrics});
        json!({"trialtap_summary": summary}).to_string()
    }

    /// Each value as `ATTEMPT:VALUE`, and the gaps. An empty line stands for a restart.
    fn read(lines: &[String], trial_spec: Option<&Spec>) -> (String, Vec<String>) {
        read_from(&mut LogPosition::default(), lines, trial_spec)
    }

    fn read_from(
        position: &mut LogPosition,
        lines: &[String],
        trial_spec: Option<&Spec>,
    ) -> (String, Vec<String>) {
        let mut values = Vec::new();
        let mut emit = |attempt, it: &Observation| {
            values.push(format!("{attempt}:{}", it.value));
            Ok(())
        };
        let mut log = SidecarLog::new(None, trial_spec, position);
        for line in lines {
            match line.is_empty() {
                true => log.note_restart(),
                false => log.push_line(format!("{line}\n").as_bytes(), &mut emit).unwrap(),
            }
        }
        let gaps = log.finish(None, &mut emit).unwrap().losses;
        (values.join(" "), gaps)
    }

    #[test]
    fn a_rotated_log_gives_its_values_under_their_attempts_and_says_what_is_missing() {
        let lines = [value("3"), summary(2, "failed", 5), value("2"), summary(3, "running", 1)];
        let gaps = [
            "attempt 1: the log no longer has it",
            "attempt 2: the log has only 1 of its 5 values",
        ];
        let gaps = gaps.map(str::to_owned).to_vec();
        assert_eq!(read(&lines, None), ("2:3 3:2".to_owned(), gaps));
    }

    #[test]
    fn a_reading_goes_on_from_its_position_also_after_the_log_was_rotated() {
        let position = &mut LogPosition::default();
        let mut lines = vec![value("5"), value("4")];
        assert_eq!(read_from(position, &lines, None).0, "1:5 1:4");
        lines.extend([summary(1, "running", 2), value("3")]);
        assert_eq!(read_from(position, &lines, None), ("1:3".to_owned(), Vec::new()));
        assert_eq!(read_from(position, &lines, None).0, "");
        assert_eq!(read_from(position, &[value("2"), value("1")], None).0, "1:2 1:1");
    }

    #[test]
    fn what_a_restarted_collector_repeats_is_given_once() {
        let restart = String::new();
        let lines =
            [value("3"), value("2"), restart, value("2"), value("1"), summary(1, "succeeded", 3)];
        assert_eq!(read(&lines, None), ("1:3 1:2 1:1".to_owned(), Vec::new()));
    }

    #[test]
    fn the_output_in_a_trials_log_is_read_by_its_spec() {
        let spec = r#"{"version":2,"metrics":["loss"],"source":"stdout","format":"katib",
            "wrapped":true,"summary_limit":4096}"#;
        let note = json!({"trialtap_note": "loss=9"}).to_string();
        let progress = json!({"percent": 1, "counter": "a loss=8 b"});
        let beat = json!({"trialtap_heartbeat": {"progress": progress}}).to_string();
        let lines = [
            "loss=0.5 acc=1".to_owned(),
            note,
            beat,
            summary(1, "failed", 1),
            "loss=0.25".to_owned(),
        ];
        let lines = lines.map(|line| format!("2026-01-01T00:00:00.5Z {line}"));
        let spec = Spec::from_json(spec).unwrap();
        assert_eq!(read(&lines, Some(&spec)), ("1:0.5 2:0.25".to_owned(), Vec::new()));
    }
}
