//! The log sink: one JSON line for each value, or for a Trial a copy of the command's output, with
//! summaries, heartbeats, samples of usage and notes in between. In a pod it leaves lines out past a rate, and says so.

mod schedule;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use trialtap_core::finding::{Destination, Finding, FindingCode};
use trialtap_core::storage_budget::LOG_BYTES_PER_SECOND;
use trialtap_core::summary::Heartbeat;
use trialtap_metrics::JsonRowWriter;
use trialtap_rundir::{Attempt, SampleReader};

use super::{Batch, Checkpoint, RetryableError, Sink, SinkKind, Update};
use crate::log::{self, Log, LogWriter, stored_size};
use crate::record::Block;
use schedule::{Change, SummarySchedule};

pub const KIND: SinkKind = SinkKind::new("log", Destination::Log, |setup, saved| {
    let mut sink = LogSink::new(setup.log.clone(), log::copies_output(setup.spec));
    (sink.left_out, sink.fell_behind, sink.samples) =
        serde_json::from_value(saved).unwrap_or_default();
    sink.attempt = Some(setup.attempt.clone());
    Some(Box::new(sink))
});

/// Past the rate, half of it is shared evenly among the metrics, so that a rare one still shows.
const SHARED_BYTES_PER_SECOND: f64 = LOG_BYTES_PER_SECOND as f64 / 2.0;
/// Once output has been left out, copying goes on only once this much may be logged. Otherwise the log
/// would have a gap and a note every few lines.
const RESUME_OUTPUT_BYTES: u64 = LOG_BYTES_PER_SECOND;
/// A smaller log is taken to be safe from rotation, which by default comes at 10 MiB.
const MAY_BE_ROTATED_BYTES: u64 = 256 << 10;

struct LogSink {
    log: Log,
    copies_output: bool,
    line: Vec<u8>,
    json: JsonRowWriter,
    /// For each series, when it may next be logged while the log is past its rate.
    next_turns: Vec<Instant>,
    /// Values, or bytes of output, that no note has told of yet.
    left_out: u64,
    /// The record was thinned before the log had read it, and no note has told of that yet.
    fell_behind: bool,
    /// The log's size when `needs_checkpoint` was last asked.
    known_stored_bytes: u64,
    notes_logged: usize,
    schedule: SummarySchedule,
    write_error: Option<String>,
    /// Where the samples are, and the length of the usage for which they were last looked at.
    attempt: Option<Attempt>,
    samples: SampleReader,
    usage_seconds: f64,
}

impl Sink for LogSink {
    fn write(&mut self, batch: &Batch) -> Result<(), RetryableError> {
        self.write_at(batch, Instant::now());
        Ok(())
    }

    fn show(&mut self, update: &Update) -> Option<Duration> {
        self.show_at(update, Instant::now())
    }

    /// What the next note has to tell, so that a restart doesn't hide a gap.
    fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            held_from: None,
            state: serde_json::json!([self.left_out, self.fell_behind, self.samples]),
        }
    }

    fn needs_checkpoint(&mut self) -> bool {
        let stored_bytes = self.log.lock().stored_bytes;
        std::mem::replace(&mut self.known_stored_bytes, stored_bytes) != stored_bytes
    }

    fn findings(&self) -> Vec<Finding> {
        let Some(error) = &self.write_error else { return Vec::new() };
        let message = format!("the collector's log lacks lines, since a write failed: {error}");
        vec![Finding::new(FindingCode::DeliveryFailed, message)]
    }
}

impl LogSink {
    fn new(log: Log, copies_output: bool) -> Self {
        Self {
            log,
            copies_output,
            line: Vec::new(),
            json: JsonRowWriter::default(),
            next_turns: Vec::new(),
            left_out: 0,
            fell_behind: false,
            known_stored_bytes: 0,
            notes_logged: 0,
            schedule: SummarySchedule::new(Instant::now()),
            write_error: None,
            attempt: None,
            samples: SampleReader::default(),
            usage_seconds: 0.0,
        }
    }

    fn write_at(&mut self, batch: &Batch, now: Instant) {
        let log = self.log.clone();
        let mut log = log.lock();
        if let Some(rate_limit) = &mut log.rate_limit {
            rate_limit.refill(now);
        }
        self.fell_behind |= batch.has_gaps;
        let bytes_before = log.stored_bytes;
        if self.copies_output {
            self.add_output(&mut log, batch.block.output());
        } else {
            self.add_values(&mut log, &batch.block, now);
        }
        self.schedule.note_lines(log.stored_bytes - bytes_before, now);
        self.flush(&mut log);
    }

    fn add_values(&mut self, log: &mut LogWriter, block: &Block, now: Instant) {
        // In a flood most blocks are left out whole, which takes no look at their rows.
        let must_wait = |series| self.next_turns.get(series).is_some_and(|turn| now < *turn);
        if allowed_bytes(log) == 0 && block.series_numbers().all(must_wait) {
            self.left_out += block.row_count();
            return;
        }
        for row in block.rows() {
            if self.next_turns.len() <= row.series {
                self.next_turns.resize(row.series + 1, now);
            }
            let is_past_rate = allowed_bytes(log) == 0;
            if is_past_rate && now < self.next_turns[row.series] {
                self.left_out += 1;
                continue;
            }
            self.line.clear();
            let _ = self.json.write(&row.observation, &mut self.line);
            self.line.push(b'\n');
            log.add_lines(&self.line);
            if is_past_rate {
                let round_bytes = stored_size(&self.line) as f64 * self.next_turns.len() as f64;
                let pause = Duration::from_secs_f64(round_bytes / SHARED_BYTES_PER_SECOND);
                self.next_turns[row.series] = now + pause;
            }
        }
    }

    /// Copies the whole piece or none of it. A piece has at most 128 KiB, or one long line.
    fn add_output(&mut self, log: &mut LogWriter, lines: &[u8]) {
        if lines.is_empty() {
            return;
        }
        let needed = if self.left_out > 0 { RESUME_OUTPUT_BYTES } else { 1 };
        if allowed_bytes(log) < needed {
            self.left_out += lines.len() as u64;
            return;
        }
        self.add_thinning_note(log);
        log.add_lines(lines);
    }

    fn add_thinning_note(&mut self, log: &mut LogWriter) {
        let (what, elsewhere) = match self.copies_output {
            true => ("bytes of output", "the training container's log has them"),
            false => ("values", "the summary counts them all"),
        };
        let count = match (self.left_out, self.fell_behind) {
            (0, false) => return,
            (0, true) => "some".to_owned(),
            (count, false) => count.to_string(),
            (count, true) => format!("over {count}"),
        };
        let rate = LOG_BYTES_PER_SECOND >> 10;
        log.add_note(&format!(
            "{count} more {what} were left out of this log, which takes {rate} KiB a second; {elsewhere}"
        ));
        self.left_out = 0;
        self.fell_behind = false;
    }

    fn show_at(&mut self, update: &Update, now: Instant) -> Option<Duration> {
        let log = self.log.clone();
        let mut log = log.lock();
        for note in update.notes.iter().skip(self.notes_logged) {
            log.add_note(note);
        }
        self.notes_logged = update.notes.len();

        let summary = &update.summary;
        // The launcher writes a sample before the report that covers it.
        if let (Some(attempt), Some(usage)) = (&self.attempt, &summary.usage)
            && (update.is_urgent || usage.seconds != self.usage_seconds)
        {
            self.usage_seconds = usage.seconds;
            self.samples.read_on(attempt).iter().for_each(|sample| log.add_sample(sample));
        }
        let may_be_rotated = log.rate_limit.is_some() && log.stored_bytes >= MAY_BE_ROTATED_BYTES;
        let mut change = self.schedule.change(summary);
        if change < Change::Values && (self.left_out > 0 || self.fell_behind) {
            change = Change::Values;
        }
        let is_due = |time: Option<Instant>| time.is_some_and(|time| time <= now);
        let heartbeat = Heartbeat::of(summary);
        if is_due(self.schedule.summary_due(change, may_be_rotated))
            || (update.is_urgent && !self.schedule.has_logged(summary))
        {
            self.add_thinning_note(&mut log);
            let shortened = self.schedule.without_parameters(summary, now);
            let bytes = log.write_summary(shortened.as_ref().unwrap_or(summary));
            self.schedule.note_summary(summary, bytes, now);
            change = Change::Nothing;
        } else if is_due(self.schedule.heartbeat_due(&heartbeat)) {
            log.add_heartbeat(&heartbeat);
            self.schedule.note_heartbeat(heartbeat.clone(), now);
        }
        self.flush(&mut log);
        let summary_due = self.schedule.summary_due(change, may_be_rotated);
        let next = summary_due.into_iter().chain(self.schedule.heartbeat_due(&heartbeat)).min();
        next.map(|time| time.saturating_duration_since(now))
    }

    fn flush(&mut self, log: &mut LogWriter) {
        log.flush();
        if let Some(error) = log.error.take() {
            self.write_error.get_or_insert_with(|| error.to_string());
        }
    }
}

fn allowed_bytes(log: &LogWriter) -> u64 {
    log.rate_limit.as_ref().map_or(u64::MAX, |rate_limit| rate_limit.bytes())
}
