//! Settles how an attempt has ended, once all of its input has been read.

use std::time::Duration;

use jiff::Timestamp;
use trialtap_core::finding::{Finding, FindingCode};
use trialtap_core::provenance::{SHELLS, program_name};
use trialtap_core::summary::Outcome;
use trialtap_metrics::LastLine;
use trialtap_rundir::{Entry, Exit, OutputStream};

use super::last_error::TrainingEnd;
use super::{AttemptReader, now_in_millis, observer, time_or_now};
use crate::log;

impl AttemptReader<'_> {
    /// Settles the outcome, after the last `drain_pass`. With no exit, the launcher was killed.
    /// `launcher_waits` tells whether it could still exit with another status.
    pub fn conclude(&mut self, exit: Option<Exit>, launcher_waits: bool) {
        let is_interrupted = self.attempt.has(Entry::Interrupted);
        let has_succeeded = exit.is_some_and(|exit| exit.outcome == Outcome::Succeeded);
        let ended_well = has_succeeded && !is_interrupted;
        let writer_goes_on = self.reads_output() && exit.is_some_and(|exit| exit.output_left_open);
        self.read_last_lines(if ended_well && !writer_goes_on {
            LastLine::Unsure
        } else {
            LastLine::Cut
        });

        let exit = exit.map(|exit| self.apply_fail_rules(exit, launcher_waits));
        if is_interrupted {
            self.state.findings.push(Finding::interrupted(self.spec.trial.is_some()));
        }
        let findings = self.findings_of_exit(exit);
        self.state.findings.extend(findings);
        self.what_ran.refresh(self.attempt, true);
        self.measured.read_usage(self.attempt);
        if let Some(exit) = exit.filter(|exit| ended_well && exit.outcome == Outcome::Succeeded) {
            self.state.findings.extend(self.hidden_failure(exit));
        }
        let has = |code| self.state.findings.iter().any(|finding| finding.code == code);
        let has_failed = exit.is_none_or(|exit| exit.outcome == Outcome::Failed);
        let ran_out_of_memory = exit.is_some_and(|exit| exit.ran_out_of_memory);
        if has(FindingCode::FailRuleMet) || (is_interrupted && !ran_out_of_memory) {
            if self.state.explained.is_none() {
                self.state.explained = Some(self.unexplained());
            }
            self.add_stacks();
        } else if has_failed || has(FindingCode::ErrorInOutput) {
            self.settle_diagnosis(exit);
        } else {
            self.state.explained = None;
        }
        self.output.write(self.attempt, self.spool.position.bytes);
        let verdict = &self.state.tally.verdict;
        if ended_well && verdict.calls_for_stop() && verdict.failure().is_none() {
            let message = "the stop rules were met only as the command ended; if they should have \
                been earlier, it holds its output back: a filter in a pipe may, and a bar drawn \
                with `rich`, as Lightning's is, prints only its last frame";
            self.state.findings.push(Finding::new(FindingCode::StopMissed, message));
        }
        self.state.outcome = exit.map_or(Outcome::Lost, |exit| exit.outcome);
        self.state.exit_code = exit.map(|exit| exit.code);
        self.state.ended = Some(time_or_now(self.attempt, Entry::Exit));
        self.state.overlaps_next = !self.reads_output() && self.attempt.next().has(Entry::Spool(0));
        self.save();
        self.spool.delete_segments_below(u64::MAX);
    }

    /// As `conclude`, for a container with no launcher. The outcome isn't saved, since the TERM
    /// that leads here may mean that only the sidecar restarts.
    pub fn conclude_unwrapped(&mut self) {
        self.read_last_lines(LastLine::Whole);
        self.save();
        self.state.outcome = Outcome::Unknown;
        self.state.ended = Some(Timestamp::now());
    }

    /// Turns a good outcome into a failure, because a required sink did not get the result.
    pub fn fail_undelivered(&mut self, exit_code: u8, finding: Finding) {
        self.state.outcome = Outcome::Failed;
        self.state.exit_code = Some(exit_code);
        self.state.findings.push(finding);
        self.state.is_undelivered = true;
        self.save();
    }

    /// Reads the lines that have no end: those of the command's streams, and that of a file.
    fn read_last_lines(&mut self, last_line: LastLine) {
        let unfinished = self.attempt.read(Entry::Unfinished).unwrap_or_default();
        OutputStream::default().split(&unfinished, |stream, lines| {
            self.source.switch_stream(stream);
            for line in lines.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
                if log::copies_output(self.spec) {
                    self.record.push_output(&[line, b"\n"].concat());
                }
                self.output.keeper.push(stream, &[line, b"\n"].concat());
                self.state.progress.read(line, now_in_millis());
                let mut observe = observer(&mut self.state.tally, &mut self.record);
                self.source.push_unfinished(line, last_line, &mut observe);
            }
        });
        self.source.finish(last_line, &mut observer(&mut self.state.tally, &mut self.record));
        self.state.dumps.finish();
        self.watch_silence(Duration::ZERO, false);
    }

    /// The finding for a command that has exited 0 although its program has died.
    fn hidden_failure(&self, exit: Exit) -> Option<Finding> {
        let state = &self.state;
        let percent = state.progress.progress(Outcome::Succeeded).map(|it| it.percent);
        let command = self.attempt.command();
        let has_script =
            |word: &String| SHELLS.contains(&program_name(word)) || word.ends_with(".sh");
        let end = TrainingEnd {
            is_complete: percent.map(|percent| percent == 100),
            is_in_script: command.iter().any(has_script),
            last_polled_value: state.silence.last_value_at.filter(|_| !self.reads_output()),
        };
        let was_killed = exit.ran_out_of_memory && end.is_complete != Some(true);
        let sign = "one of its processes was killed for lack of memory";
        let finding = state.last_error.finding(&state.tally, &end);
        let is_known = state.tally.divergence(false).is_some();
        let finding = finding.filter(|it| it.code != FindingCode::Diverged || !is_known);
        finding.or_else(|| was_killed.then(|| end.hidden_failure(sign)))
    }

    /// The exit as the fail rules leave it. A command that has ended well before its rule was met
    /// still fails, if the launcher is there to exit with the new status.
    fn apply_fail_rules(&mut self, exit: Exit, launcher_waits: bool) -> Exit {
        let (attempt, cause) = (self.attempt, self.state.tally.verdict.failure());
        let has_ended_well = exit.outcome.has_result() && !attempt.has(Entry::Interrupted);
        if cause.is_some() && has_ended_well && launcher_waits {
            let _ = attempt.create(Entry::Fail);
        }
        let exit = if attempt.has_failed_late(exit) { exit.failed_by_rule() } else { exit };
        let message = match cause {
            _ if exit == exit.failed_by_rule() && attempt.has(Entry::Fail) => {
                // The cause is lost if the collector was killed while its disk was full.
                cause.map_or("a fail rule was met".to_owned(), |cause| {
                    format!("the fail rule {cause}")
                })
            }
            Some(cause) if has_ended_well => format!(
                "the fail rule {cause}, but the collector read that too late to change the exit \
                 status"
            ),
            _ => return exit,
        };
        self.state.findings.push(Finding::new(FindingCode::FailRuleMet, message));
        exit
    }

    fn findings_of_exit(&self, exit: Option<Exit>) -> Vec<Finding> {
        let Some(exit) = exit else {
            return vec![match self.attempt.has(Entry::Started) {
                true => Finding::launcher_lost(),
                false => {
                    Finding::new(FindingCode::CollectorFailed, "the run directory was deleted")
                }
            }];
        };
        let mut findings = Vec::from_iter(exit.output_errno.map(Finding::output_failed));
        findings.extend(exit.handler_status.map(stop_cut_short));
        let unread_bytes = exit.spooled_bytes.saturating_sub(self.spool.position.bytes);
        let missing_bytes = exit.dropped_bytes + unread_bytes;
        if missing_bytes > 0 {
            findings.push(output_dropped(missing_bytes, self.reads_output()));
        }
        findings
    }
}

fn stop_cut_short(handler_status: u8) -> Finding {
    const KILLED: u8 = 128 + libc::SIGKILL as u8;
    let (what, fix) = match handler_status {
        KILLED => (
            "was killed before it had finished".to_owned(),
            "give it longer with the pod's terminationGracePeriodSeconds or --stop-grace, and under \
             torchrun with that program's own limit of 30 s too",
        ),
        status => (format!("exited {status}"), "see the end of its output"),
    };
    let message = format!(
        "a rule sent the command TERM, and its handler {what}, so a checkpoint may be half \
         written: {fix}"
    );
    Finding::new(FindingCode::StopCutShort, message)
}

fn output_dropped(bytes: u64, output_holds_metrics: bool) -> Finding {
    let effect = if output_holds_metrics {
        "values may be missing"
    } else {
        "the metrics have another source and are whole"
    };
    let message = format!(
        "{bytes} bytes of output did not reach the collector, because it had stalled or the run \
         directory's disk was full; {effect}"
    );
    Finding::new(FindingCode::OutputDropped, message)
}
