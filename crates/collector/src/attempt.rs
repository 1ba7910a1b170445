//! Takes one attempt's input, a bounded piece at a time, into the tally and the record. The `state`
//! is saved as it goes, so that a restart neither loses nor repeats a value. `ending` settles how
//! the attempt has ended, and `diagnosis` says why, from the `cause` in its `kept_output` and from
//! what the launcher has `measured`.

mod cause;
mod diagnosis;
mod ending;
mod kept_output;
mod last_error;
mod measured;
mod provenance;
mod spool;
mod state;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use trialtap_core::failure::Diagnosis;
use trialtap_core::finding::{Finding, FindingCode};
use trialtap_core::spec::{Source, Spec};
use trialtap_core::storage_budget::SPOOL_MIB;
use trialtap_core::summary::{Outcome, Summary};
use trialtap_metrics::{InputLook, Observation, Tally};
use trialtap_rundir::{Attempt, Entry, Exit};

use crate::log;
use crate::poll_backoff::Traffic;
use crate::rate_limit::WritePacer;
use crate::record::{RecordEnd, RecordState, RecordWriter, Retention};
use crate::sink::AttemptEnd;
use crate::source::{SourceReader, Supply};
use kept_output::OutputFile;
use measured::Measured;
use provenance::WhatRan;
pub use provenance::pod_variable;
use spool::SpoolReader;
use state::{InputSigns, SavedState};

/// With a backlog, a pass ends after this long, and the state is saved about as often. So stop
/// rules act, the summary stays fresh, and the launcher sees that the collector advances.
const PASS_DURATION: Duration = Duration::from_millis(100);
/// A backlog that lasts this long is shown as a finding, since the metrics are stale meanwhile.
const LONG_BACKLOG: Duration = Duration::from_secs(1);
/// With no new values the state is still saved this often, so that a restart forgets little of a
/// silence.
const QUIET_SAVE_INTERVAL: Duration = Duration::from_secs(30);
const CATCH_UP_SOONER: &str = "to shorten this, list the metrics that you want, or in a pod give \
    the sidecar more CPU (serve --sidecar-cpu)";

pub struct AttemptReader<'a> {
    spec: &'a Spec,
    pub attempt: &'a Attempt,
    spool: SpoolReader<'a>,
    source: SourceReader,
    record: RecordWriter,
    what_ran: WhatRan<'a>,
    output: OutputFile,
    measured: Measured,
    /// Its `position` and `source` are as of the last save.
    state: SavedState,
    /// The record as of the last save, which is as far as sinks may read.
    saved_end: RecordEnd,
    save_pacer: WritePacer,
    /// Since when every pass has left input unread.
    backlog_since: Option<Instant>,
    /// When the latest pass began.
    pass_began: Instant,
    /// Why the spool can't be read. Bytes that stay unread are reported as a gap at the end.
    pub spool_error: Option<String>,
}

impl<'a> AttemptReader<'a> {
    /// Goes on from the attempt's saved state, if it has one.
    pub fn resume(
        spec: &'a Spec,
        attempt: &'a Attempt,
        retention: Retention,
        previous: Option<&Attempt>,
        supply: Supply,
    ) -> Self {
        let (mut state, record_state) = SavedState::load(attempt).unwrap_or_else(|| {
            let mut state = SavedState::new(spec);
            if previous.and_then(SavedState::load).is_some_and(|(state, _)| state.overlaps_next) {
                let message = "the collector was away when the command restarted, so what this \
                    attempt wrote until its return may have been counted for the attempt before too";
                state.findings.push(Finding::new(FindingCode::InputSkipped, message));
            }
            (state, RecordState::default())
        });
        state.started.get_or_insert_with(|| time_or_now(attempt, Entry::Started));
        state.origin = state.origin.or_else(|| provenance::origin_of(spec, attempt.number));
        let spool = SpoolReader::new(attempt, state.position);
        let mut reader = Self {
            spec,
            attempt,
            output: OutputFile::resume(attempt, &spool),
            measured: Measured::default(),
            spool,
            source: SourceReader::new(spec, state.source.clone(), supply).live(),
            record: RecordWriter::resume(attempt.clone(), retention, record_state, &state.tally),
            what_ran: WhatRan::of(spec, attempt),
            state,
            saved_end: RecordEnd::default(),
            save_pacer: WritePacer::default(),
            backlog_since: None,
            pass_began: Instant::now(),
            spool_error: None,
        };
        reader.what_ran.refresh(attempt, true);
        reader.measured.read_usage(attempt);
        reader.save();
        reader
    }

    pub fn outcome(&self) -> Outcome {
        self.state.outcome
    }

    pub fn saved_end(&self) -> &RecordEnd {
        &self.saved_end
    }

    /// What the sinks are told once all input has been read.
    pub fn end(&self, summary: Arc<Summary>) -> Arc<AttemptEnd> {
        let (tally, thinning) = (self.state.tally.clone(), self.record.state().thinning.clone());
        Arc::new(AttemptEnd { summary, record_end: self.saved_end.clone(), tally, thinning })
    }

    /// Reads a bounded amount while the command runs, and asks for its end if a rule is met.
    pub fn pass(&mut self) -> Traffic {
        let before = (self.spool.position, self.record.next_position());
        // The time is taken before the read, so that all of it is known to have been silent.
        let previous_pass = std::mem::replace(&mut self.pass_began, Instant::now());
        let has_more_output = self.read_spool();
        let has_more_source =
            self.source.poll(&mut observer(&mut self.state.tally, &mut self.record));
        let has_backlog = has_more_output || has_more_source;
        self.what_ran.refresh(self.attempt, false);
        self.watch_silence(self.pass_began - previous_pass, has_backlog);
        self.follow_measurements();
        self.act_on_rules();
        self.note_backlog(has_backlog);
        self.save_if_due(has_backlog);
        if has_backlog {
            Traffic::Backlog
        } else if before != (self.spool.position, self.record.next_position()) {
            Traffic::Trickle
        } else {
            Traffic::Quiet
        }
    }

    /// True while reading later costs nothing: the input is safe in a spool that has room, no rule
    /// is waiting for it, and neither is the launcher.
    pub fn can_wait(&self) -> bool {
        let is_launcher_waiting =
            self.attempt.has(Entry::SpoolFilled) || self.attempt.has(Entry::Exit);
        self.reads_output()
            && !self.spec.has_rules()
            && !is_launcher_waiting
            && self.attempt.free_bytes().is_ok_and(|free| free > SPOOL_MIB << 20)
    }

    /// Reads a bounded part of what is left once the command has ended. True if there is more.
    pub fn drain_pass(&mut self) -> bool {
        let has_more = self.read_spool()
            || self.source.drain_step(&mut observer(&mut self.state.tally, &mut self.record));
        self.watch_silence(Duration::ZERO, has_more);
        self.note_backlog(has_more);
        if has_more {
            self.save_if_due(true);
        }
        has_more
    }

    /// Tells of a long backlog while the command runs.
    pub fn backlog_finding(&self) -> Option<Finding> {
        self.long_backlog(
            "the collector is behind the command, so these metrics are not the latest",
        )
    }

    /// Tells of a long backlog after the command has ended, which is why the run is not over yet.
    pub fn drain_finding(&self, exit: Option<Exit>) -> Option<Finding> {
        let spooled_bytes = exit.map_or(0, |exit| exit.spooled_bytes);
        let unread_bytes = spooled_bytes.saturating_sub(self.spool.position.bytes);
        let what = match unread_bytes.div_ceil(1 << 20) {
            0 => "its metrics".to_owned(),
            mebibytes => format!("{mebibytes} MiB of its output"),
        };
        self.long_backlog(&format!(
            "the command has ended, and the run ends when the collector has read {what}"
        ))
    }

    pub fn summary(&self) -> Summary {
        let state = &self.state;
        let mut summary = Summary::new(self.attempt.number, state.outcome);
        summary.exit_code = state.exit_code;
        let objective = self.spec.reading.metrics().objective();
        summary.objective = objective.map(|name| state.tally.meant_by(name).to_owned());
        summary.goal = self.spec.trial.as_ref().map(|trial| trial.goal).or(self.spec.goal);
        summary.started = state.started;
        summary.ended = state.ended;
        summary.interrupted = self.attempt.time_of(Entry::Interrupted);
        summary.origin.clone_from(&state.origin);
        summary.metrics = state.tally.summaries();
        summary.not_finite = state.tally.not_finite();
        summary.last_output_at = state.silence.last_output_at;
        summary.last_value_at = state.silence.last_value_at;
        summary.progress = state.progress.progress(state.outcome);
        if state.outcome == Outcome::Stopped {
            summary.stopped_by = state.tally.verdict.stop_cause();
        }
        let is_running = state.outcome == Outcome::Running;
        summary.findings = state.findings.clone();
        summary.findings.extend(state.tally.findings(is_running, self.source.zeroed_losses()));
        self.what_ran.add_to(&mut summary, &state.dumps.settings);
        if is_running {
            self.add_stall(&mut summary);
        } else {
            summary.findings.extend(self.source.findings_about_missing_values(&state.tally));
        }
        summary.findings.extend(self.source.findings_about_input());
        summary.findings.extend(self.record.finding());
        summary.usage = self.measured.usage().map(|usage| usage.total.clone().into());
        summary.output_mib = (self.output.keeper.printed_bytes >> 20) as usize;
        // A warning that has come true is no news.
        let was_killed = summary.has_finding(FindingCode::OomKilled);
        let is_news = |it: &Finding| !was_killed || it.code != FindingCode::MemoryNearLimit;
        summary.findings.extend(self.measured.findings(self.spec).filter(is_news));
        if let Some(explained) = state.explained.as_ref().filter(|_| !state.is_undelivered) {
            let Diagnosis { cause, rank, signal, stacks, .. } = &explained.diagnosis;
            if cause.is_some() || rank.is_some() || signal.is_some() || !stacks.is_empty() {
                summary.diagnosis = Some(explained.diagnosis.clone().into());
            }
            if matches!(state.outcome, Outcome::Failed | Outcome::Lost) {
                summary.last_output.clone_from(&explained.lines);
            }
        }
        summary
    }

    fn add_stall(&self, summary: &mut Summary) {
        let Some(stall) = self.state.silence.stall(self.spec) else { return };
        let Some(stacks) = self.measured.stacks_of_stall(self.attempt) else { return };
        summary.findings.push(stall);
        if !stacks.is_empty() {
            summary.diagnosis.get_or_insert_default().add_stacks(stacks.iter().cloned());
        }
    }

    fn follow_measurements(&mut self) {
        if self.measured.look_if_due(self.attempt) {
            let is_stalled = self.state.silence.stall(self.spec).is_some();
            let is_quiet_rank =
                is_stalled && self.what_ran.is_distributed() && !self.summary().reports_training();
            self.measured.follow_stall(self.attempt, is_stalled, is_quiet_rank);
        }
    }

    /// Writes the record out and then the state. Only after that do sinks get the new rows, and is
    /// the input that they came from deleted.
    pub fn save(&mut self) {
        self.record.flush();
        let has_finished_segment = self.has_finished_segment();
        self.state.position = self.spool.position;
        self.state.source = self.source.state();
        // On a full disk collection goes on in memory. A restart would find a gap, and report it.
        let saved_bytes = self.state.save(self.attempt, self.record.state()).ok();
        self.save_pacer.note_write(saved_bytes.unwrap_or(0));
        self.saved_end = self.record.end();
        if self.output.is_due() {
            self.output.write(self.attempt, self.spool.position.bytes);
        }
        if has_finished_segment {
            self.spool.delete_segments_below(self.spool.position.segment);
        }
        if saved_bytes.is_some() {
            self.record.start_next_segment_if_due(&self.state.tally);
        }
    }

    fn watch_silence(&mut self, since_previous: Duration, has_backlog: bool) {
        let signs =
            InputSigns::of(self.spec, self.attempt, &self.source, self.spool.position.bytes);
        let earlier_signs = std::mem::replace(&mut self.state.input_signs, signs);
        let is_blind = self.source.problem().is_some() || self.spool_error.is_some();
        let now = now_in_millis();
        let look = InputLook {
            now,
            since_previous,
            output_at: signs.output_since(earlier_signs, now),
            has_backlog,
            may_have_missed_values: is_blind || signs.shows_loss_since(earlier_signs),
        };
        self.state.silence.note(look, &self.state.tally, self.spec);
    }

    fn act_on_rules(&mut self) {
        let verdict = &mut self.state.tally.verdict;
        let silence =
            self.state.silence.met_rule(self.spec).or_else(|| self.measured.met_rule(self.spec));
        let should_fail = verdict.failure().is_some() || silence.is_some();
        // A bar that shows only its last frame does so when training is over already.
        let should_stop = verdict.calls_for_stop() && !self.source.is_at_closing_frame();
        // A command that has been told to end may well be silent while it saves.
        if !(should_fail || should_stop) || self.attempt.has(Entry::Stop) {
            return;
        }
        if let Some(cause) = silence {
            verdict.fail(cause);
            self.explain_before_term();
            self.state.has_asked_for_stacks = true;
            measured::ask_for_stacks(self.attempt);
        } else if should_fail {
            self.state.explained = Some(self.unexplained());
        }
        // A restarted collector could not find the cause of a silence again.
        self.save();
        // `fail` comes first, since the launcher looks for it only when it sees `stop`. On a full
        // disk the request is tried again at the next pass.
        if !should_fail || self.attempt.create(Entry::Fail).is_ok() {
            let _ = self.attempt.create(Entry::Stop);
        }
    }

    fn note_backlog(&mut self, has_backlog: bool) {
        self.backlog_since = has_backlog.then(|| self.backlog_since.unwrap_or_else(Instant::now));
    }

    fn long_backlog(&self, effect: &str) -> Option<Finding> {
        self.backlog_since.filter(|since| since.elapsed() >= LONG_BACKLOG)?;
        Some(Finding::new(FindingCode::CatchingUp, format!("{effect}; {CATCH_UP_SOONER}")))
    }

    fn save_if_due(&mut self, has_backlog: bool) {
        let has_new_entries = self.record.next_position() != self.saved_end.position;
        let least_pause = match has_backlog {
            _ if self.has_finished_segment() => Duration::ZERO,
            true => PASS_DURATION,
            false if has_new_entries || self.output.is_due() => Duration::ZERO,
            // Input that gave no entry can wait for its save, since reading it again is harmless.
            false => QUIET_SAVE_INTERVAL,
        };
        let needs_next_segment = has_new_entries && self.record.is_segment_full();
        if needs_next_segment || self.save_pacer.is_due(least_pause) {
            self.save();
        }
    }

    /// Whether a segment of the spool has been read to its end since the last save.
    fn has_finished_segment(&self) -> bool {
        self.spool.position.segment != self.state.position.segment
    }

    fn reads_output(&self) -> bool {
        *self.spec.reading.source() == Source::Stdout
    }

    /// True if more may be waiting.
    fn read_spool(&mut self) -> bool {
        let start = Instant::now();
        // Another pod may have failed for this one's sake, and its job then ends this one.
        let may_be_culprit = self.what_ran.is_distributed() && self.state.explained.is_none();
        if may_be_culprit && self.attempt.has(Entry::Interrupted) {
            self.explain_before_term();
            self.add_stacks();
        }
        let result = self.spool.read(|stream, lines| {
            if log::copies_output(self.spec) {
                self.record.push_output(lines);
            }
            self.output.keeper.push(stream, lines);
            self.state.progress.read(lines, now_in_millis());
            self.state.dumps.read(lines);
            self.source.switch_stream(stream);
            let (to_error, rest) = lines.split_at(self.state.last_error.find_in(lines));
            if !to_error.is_empty() {
                let SavedState { tally, last_error, .. } = &mut self.state;
                self.source.push_output(to_error, &mut observer(tally, &mut self.record));
                last_error.note_values(tally, now_in_millis());
            }
            self.source.push_output(rest, &mut observer(&mut self.state.tally, &mut self.record));
            if self.record.is_segment_full() || start.elapsed() >= PASS_DURATION {
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        });
        result.unwrap_or_else(|error| {
            let directory = self.attempt.directory().display();
            self.spool_error = Some(format!("the spool in {directory} can't be read: {error}"));
            false
        })
    }
}

/// When the launcher wrote this file. With no launcher, or one that was killed, it is the present.
fn time_or_now(attempt: &Attempt, entry: Entry) -> Timestamp {
    attempt.time_of(entry).unwrap_or_else(Timestamp::now)
}

/// The present, as exact as a summary gives its times.
fn now_in_millis() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}

/// Where every observation goes. The tally sees each one, however the record is thinned later.
fn observer(tally: &mut Tally, record: &mut RecordWriter) -> impl FnMut(&Observation) {
    |observation| record.push(observation, tally)
}
