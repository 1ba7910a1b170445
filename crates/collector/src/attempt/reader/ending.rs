//! Settles how an attempt has ended, once all of its input has been read.

use std::time::Duration;

use jiff::Timestamp;
use trialtap_core::finding::Finding;
use trialtap_core::summary::Outcome;
use trialtap_metrics::LastLine;
use trialtap_rundir::{Entry, Exit, OutputStream};

use super::{AttemptReader, now_in_millis, observer, time_or_now};
use crate::attempt::{findings, rule_requests};

impl AttemptReader<'_> {
    /// Settles the outcome, after the last `drain_pass`. With no exit, the launcher was killed.
    /// `launcher_waits` tells whether it could still exit with another status.
    pub fn conclude(&mut self, mut exit: Option<Exit>, launcher_waits: bool) {
        let is_interrupted = self.attempt.has(Entry::Interrupted);
        let has_succeeded = exit.is_some_and(|exit| exit.outcome == Outcome::Succeeded);
        let ended_well = has_succeeded && !is_interrupted;
        let writer_goes_on = self.reads_output() && exit.is_some_and(|exit| exit.output_left_open);
        if ended_well && !writer_goes_on {
            self.feed.release_waiting(&mut observer(&mut self.state.tally, &mut self.record));
            let earlier_values = self.state.tally.clone();
            self.read_last_lines(LastLine::Unsure(&earlier_values));
        } else {
            self.read_last_lines(LastLine::Cut);
        }

        if let Some(exit) = &mut exit {
            let cause = self.state.tally.verdict.failure();
            let (settled, finding) =
                rule_requests::settle_failure(self.attempt, *exit, cause, launcher_waits);
            *exit = settled;
            self.state.findings.extend(finding);
        }
        if is_interrupted {
            self.state.findings.push(Finding::interrupted(self.spec.trial.is_some()));
        }
        let findings = self.findings_of_exit(exit);
        self.state.findings.extend(findings);
        let verdict = &self.state.tally.verdict;
        if ended_well && verdict.calls_for_stop() && verdict.failure().is_none() {
            self.state.findings.push(findings::stop_missed());
        }
        self.state.outcome = exit.map_or(Outcome::Lost, |exit| exit.outcome);
        self.state.exit_code = exit.map(|exit| exit.code);
        self.state.ended = Some(time_or_now(self.attempt, Entry::Exit));
        self.state.overlaps_next = !self.reads_output() && self.attempt.next().has(Entry::Spool(0));
        self.save();
        self.spool.delete_all_segments();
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
            self.feed.switch_stream(stream);
            for line in lines.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
                if self.records_output {
                    self.record.push_output(&[line, b"\n"].concat());
                }
                self.state.last_output.push(line);
                self.state.progress.read(line, now_in_millis());
                let mut observe = observer(&mut self.state.tally, &mut self.record);
                self.feed.push_unfinished(line, last_line, &mut observe);
            }
        });
        self.feed.finish(last_line, &mut observer(&mut self.state.tally, &mut self.record));
        self.watch_silence(Duration::ZERO, false);
    }

    fn findings_of_exit(&self, exit: Option<Exit>) -> Vec<Finding> {
        let Some(exit) = exit else {
            return match self.attempt.has(Entry::Started) {
                true => vec![Finding::launcher_lost()],
                false => vec![findings::directory_deleted()],
            };
        };
        let mut findings = Vec::from_iter(exit.output_errno.map(Finding::output_failed));
        findings.extend(exit.handler_status.map(findings::stop_cut_short));
        let unread_bytes = exit.spooled_bytes.saturating_sub(self.spool.position.bytes);
        let missing_bytes = exit.dropped_bytes + unread_bytes;
        if missing_bytes > 0 {
            findings.push(findings::output_dropped(missing_bytes, self.reads_output()));
        }
        findings
    }
}
