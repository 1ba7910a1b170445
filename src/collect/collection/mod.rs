//! All that is collected of one attempt, saved as it goes so that a restarted collector neither loses nor repeats.

mod delivery;
mod state;

use std::time::{Duration, Instant};

use super::pace::Traffic;
use super::sink::Sinks;
use super::source::Feed;
use super::spool::SpoolReader;
use crate::finding::{Finding, FindingCode};
use crate::metrics::LastLine;
use crate::rundir::{Attempt, Entry, Exit};
use crate::spec::{Source, Spec};
use crate::summary::{Outcome, Summary};
use state::State;

const REFRESH_INTERVAL: Duration = Duration::from_millis(250);

pub struct Collection<'a> {
    spec: &'a Spec,
    attempt: &'a Attempt,
    spool: SpoolReader<'a>,
    feed: Feed,
    state: State,
    refreshed: Option<Instant>,
}

impl<'a> Collection<'a> {
    /// Goes on from the saved state, or else from where the previous attempt left the source, or else from `first_feed`.
    pub fn resume(
        spec: &'a Spec,
        attempt: &'a Attempt,
        previous: Option<&Attempt>,
        first_feed: impl FnOnce() -> Feed,
    ) -> Self {
        let (feed, state) = match State::load(attempt) {
            Some(state) => (Feed::for_spec(spec, Some(state.feed.clone())), state),
            None => {
                let before = previous.and_then(State::load);
                let overlapped = before.as_ref().is_some_and(|before| before.overlaps_next);
                let findings = overlapped.then(overlap).into_iter().collect();
                let feed = before.map_or_else(first_feed, |before| {
                    let mut feed = Feed::for_spec(spec, Some(before.feed));
                    feed.next_attempt();
                    feed
                });
                let state = State::new(spec, feed.state(), findings);
                (feed, state)
            }
        };
        let spool = SpoolReader::new(attempt, state.position);
        let mut collection = Self { spec, attempt, spool, feed, state, refreshed: None };
        collection.save();
        collection
    }

    /// Reads a bounded amount.
    pub fn pass(&mut self, sinks: &mut Sinks) -> Traffic {
        let before = self.spool.position;
        let (more_output, mut observed) = self.read_spool(sinks);
        let more_source = self.feed.poll(&mut self.state.recorder(self.spec, sinks, &mut observed));
        let copied = self.spec.trial.is_some() && self.spool.position != before;
        if self.state.tally.stop_rules_met() && !self.attempt.has(Entry::Stop) {
            // On a full disk this is tried again at the next pass.
            let _ = self.attempt.create(Entry::Stop);
        }
        // Reading the same bytes again is harmless unless they were logged or are about to be freed.
        if observed || copied || more_output {
            self.commit(sinks);
        }
        if more_output {
            self.spool.free_finished_segments();
        }
        if self.refreshed.is_none_or(|last| last.elapsed() >= REFRESH_INTERVAL) {
            self.refreshed = Some(Instant::now());
            sinks.refresh(self.attempt, self.summary());
        }
        match (more_output || more_source, observed || self.spool.position != before) {
            (true, _) => Traffic::Backlog,
            (false, true) => Traffic::Trickle,
            (false, false) => Traffic::Quiet,
        }
    }

    /// Reads all that is left once the launcher has recorded its exit, or is gone without.
    pub fn finish(&mut self, exit: Option<Exit>, sinks: &mut Sinks) {
        if self.state.outcome != Outcome::Running {
            return;
        }
        while self.read_spool(sinks).0 {
            self.commit(sinks);
            self.spool.free_finished_segments();
        }
        let interrupted = self.attempt.has(Entry::Interrupted);
        let ended_well =
            !interrupted && exit.is_some_and(|exit| exit.outcome == Outcome::Succeeded);
        let writer_goes_on = self.reads_output() && exit.is_some_and(|exit| exit.output_left_open);
        self.feed.drain(&mut self.state.recorder(self.spec, sinks, &mut false));
        let earlier = self.state.tally.clone();
        self.read_last_lines(
            if ended_well && !writer_goes_on { LastLine::Unsure(&earlier) } else { LastLine::Cut },
            sinks,
        );
        self.state
            .findings
            .extend(interrupted.then(|| Finding::interrupted(self.spec.trial.is_some())));
        self.state
            .findings
            .extend(exit.and_then(|exit| exit.output_errno).map(Finding::output_failed));
        self.state.outcome = exit.map_or(Outcome::Lost, |exit| exit.outcome);
        self.state.exit_code = exit.map(|exit| exit.code);
        let missing = |exit: Exit| {
            exit.dropped_bytes + exit.spooled_bytes.saturating_sub(self.spool.position.bytes)
        };
        match exit.map(missing) {
            None if self.attempt.has(Entry::Started) => {
                self.state.findings.push(Finding::launcher_lost())
            }
            None => self
                .state
                .findings
                .push(Finding::new(FindingCode::CollectorFailed, "the run directory was deleted")),
            Some(0) => {}
            Some(bytes) => self.state.findings.push(output_dropped(bytes, self.reads_output())),
        }
        if ended_well && self.state.tally.stop_rules_met() {
            self.state.findings.push(stop_missed());
        }
        self.state.overlaps_next = !self.reads_output() && self.attempt.next().has(Entry::Spool(0));
        self.commit(sinks);
        self.spool.free_all();
    }

    /// The outcome isn't saved: TERM may mean that only the sidecar restarts.
    pub fn finish_unwrapped(&mut self, sinks: &mut Sinks) {
        self.feed.drain(&mut self.state.recorder(self.spec, sinks, &mut false));
        self.read_last_lines(LastLine::Whole, sinks);
        self.commit(sinks);
        self.state.outcome = Outcome::Unknown;
    }

    pub fn publish(&mut self, sinks: &mut Sinks) -> Summary {
        let summary = self.summary();
        sinks.publish(self.attempt, &summary);
        summary
    }

    fn reads_output(&self) -> bool {
        *self.spec.reading.source() == Source::Stdout
    }

    /// Tells whether another segment follows, and whether anything was observed.
    fn read_spool(&mut self, sinks: &mut Sinks) -> (bool, bool) {
        let mut observed = false;
        let result = self.spool.read_segment(|lines| {
            if self.spec.trial.is_some() {
                sinks.log.output(lines);
            }
            self.state.last_output.push(lines);
            self.feed.push_output(lines, &mut self.state.recorder(self.spec, sinks, &mut observed));
        });
        // Bytes that stay unread show up as a gap at the end.
        let more = result.unwrap_or_else(|error| {
            sinks.note(&format!(
                "the spool in {} can't be read: {error}",
                self.attempt.directory().display()
            ));
            false
        });
        (more, observed)
    }

    /// Reads the lines that have no end: those of the command's streams, and that of a file.
    fn read_last_lines(&mut self, last_line: LastLine, sinks: &mut Sinks) {
        let unfinished = self.attempt.read(Entry::Unfinished).unwrap_or_default();
        for line in unfinished.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            if self.spec.trial.is_some() {
                sinks.log.output(&[line, b"\n"].concat());
            }
            self.state.last_output.push(line);
            self.feed.push_unfinished(
                line,
                last_line,
                &mut self.state.recorder(self.spec, sinks, &mut false),
            );
        }
        self.feed.finish(last_line, &mut self.state.recorder(self.spec, sinks, &mut false));
    }

    fn commit(&mut self, sinks: &mut Sinks) {
        sinks.log.flush();
        self.state.journal.flush(self.attempt);
        self.save();
    }

    fn save(&mut self) {
        (self.state.position, self.state.feed) = (self.spool.position, self.feed.state());
        // On a full disk collection goes on in memory. A restart would then find a gap, and report it.
        let _ =
            serde_json::to_vec(&self.state).map(|json| self.attempt.replace(Entry::State, &json));
    }

    fn summary(&self) -> Summary {
        let State { outcome, exit_code, tally, findings, last_output, .. } = &self.state;
        let mut summary = Summary::new(self.attempt.number, *outcome);
        summary.exit_code = *exit_code;
        summary.objective = self.spec.reading.metrics().objective().map(str::to_owned);
        summary.metrics = tally.summaries();
        summary.findings = findings.iter().cloned().chain(self.feed.findings(tally)).collect();
        match outcome {
            Outcome::Running => summary.findings.retain(|finding| !finding.awaits_value()),
            Outcome::Failed | Outcome::Lost if !self.state.delivery.has_begun() => {
                summary.last_output = last_output.lines()
            }
            _ => {}
        }
        summary
    }
}

fn stop_missed() -> Finding {
    let message = "the stop rules were met only as the command ended; if they should have been earlier, it holds its \
                   output back: for Python, set PYTHONUNBUFFERED=1";
    Finding::new(FindingCode::StopMissed, message)
}

fn overlap() -> Finding {
    let message = "the collector was away when the command restarted, so what this attempt wrote until its return \
                   was counted for the attempt before";
    Finding::new(FindingCode::InputSkipped, message)
}

fn output_dropped(bytes: u64, holds_metrics: bool) -> Finding {
    let effect = if holds_metrics {
        "values may be missing"
    } else {
        "the metrics have another source and are whole"
    };
    let message = format!(
        "{bytes} bytes of output did not reach the collector, because it had stalled or the run directory's disk was \
         full; {effect}"
    );
    Finding::new(FindingCode::OutputDropped, message)
}
