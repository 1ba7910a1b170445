//! The reading thread's loop: over the attempts of a run directory, and over the input of each.

mod delivery;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use trialtap_core::finding::{Finding, FindingCode};
use trialtap_core::provenance::Secrets;
use trialtap_core::spec::{Source, Spec};
use trialtap_core::summary::{Outcome, Summary};
use trialtap_rundir::access::{Connection, FileWatch, Neighbours, SourcePattern, SourceServer};
use trialtap_rundir::{Attempt, Entry, Exit, RunDir};

use super::attempt::AttemptReader;
use super::cpu_share::CpuShare;
use super::earlier_attempts;
use super::launcher_watch::LauncherWatch;
use super::log::Log;
use super::poll_backoff::{PollBackoff, Traffic};
use super::publisher::{SummaryPublisher, TerminationMessage};
use super::sink::{SINKS, SinkKind, SinkSet, SinkSetup};
use super::source::Supply;
use crate::record::Retention;

/// An unwrapped container starts beside the collector, and may have written its first lines.
const UNWRAPPED_HEAD_START: Duration = Duration::from_secs(2);

pub struct Collector {
    pub(super) sink_kinds: &'static [SinkKind],
    retention: Retention,
    log: Log,
    publisher: SummaryPublisher,
    backoff: PollBackoff,
    /// Only in a pod, since locally the command and the collector have the same rank.
    pub(super) cpu_share: Option<CpuShare>,
    /// The sinks of the latest attempt. They live until the next, so the log can repeat its
    /// summary.
    sinks: SinkSet,
    /// Whether the pod ends with the first attempt, so that the collector need not wait for TERM.
    pub ends_with_launcher: bool,
}

impl Collector {
    /// Keeps and logs every value.
    pub fn local(log: impl Write + Send + 'static, backoff: PollBackoff) -> Self {
        Self {
            sink_kinds: SINKS,
            retention: Retention::WHOLE,
            log: Log::whole(log),
            publisher: SummaryPublisher::new(None),
            backoff,
            cpu_share: None,
            sinks: SinkSet::default(),
            ends_with_launcher: false,
        }
    }

    /// Stays within the pod's storage budget, and keeps a summary of at most `limit` bytes in the
    /// termination message at `path`.
    pub fn in_pod(
        log: impl Write + Send + 'static,
        backoff: PollBackoff,
        path: PathBuf,
        limit: usize,
    ) -> Self {
        Self {
            retention: Retention::IN_POD,
            log: Log::in_pod(log),
            publisher: SummaryPublisher::new(Some(TerminationMessage { path, limit })),
            cpu_share: Some(CpuShare::new("/proc/uptime")),
            ..Self::local(io::sink(), backoff)
        }
    }

    /// Collects every attempt in turn, until the collector is told to end or may end by itself.
    pub fn follow_directory(&mut self, run_dir: &RunDir, spec: &Spec) {
        if !spec.wrapped {
            return self.follow_unwrapped(run_dir, spec);
        }
        let mut previous: Option<Attempt> = None;
        while let Some(attempt) = self.await_attempt_after(previous.as_ref(), run_dir) {
            match attempt.read_json(Entry::Summary) {
                // A restarted container has a new log and a new termination message. A full disk may
                // have refused the last summary, which is then made again.
                Ok(Some(summary @ Summary { outcome, .. }))
                    if outcome != Outcome::Running && attempt.has(Entry::Done) =>
                {
                    self.publisher.announce(&self.log, &summary);
                }
                _ => {
                    let supply = match spec.reading.source() {
                        Source::Stdout => Supply::None,
                        _ => Supply::Launcher(Connection::to(&attempt)),
                    };
                    let reader = self.begin(spec, &attempt, previous.as_ref(), supply);
                    if self.retention.thinned_bytes.is_some() {
                        earlier_attempts::trim(run_dir, &attempt);
                    }
                    let mut launcher = LauncherWatch::new(&attempt);
                    self.backoff.wake_at_exit(&attempt);
                    let summary = self.follow(reader, &mut launcher);
                    if self.ends_with_launcher
                        && !summary.has_finding(FindingCode::DeliveryFailed)
                        && launcher.await_container_end(&mut self.backoff)
                    {
                        return;
                    }
                }
            }
            previous = Some(attempt);
        }
        if previous.is_none() {
            self.publisher.announce(&self.log, &Summary::new(0, Outcome::Pending));
        }
    }

    /// Collects one attempt.
    pub fn follow_attempt(
        &mut self,
        attempt: &Attempt,
        spec: &Spec,
        supply: Supply,
    ) -> Arc<Summary> {
        let reader = self.begin(spec, attempt, None, supply);
        self.follow(reader, &mut LauncherWatch::new(attempt))
    }

    /// Says why nothing is collected, and then keeps out of training's way until told to end.
    pub fn stand_aside(&mut self, cause: &str) {
        self.sinks = SinkSet::default();
        let mut summary = Summary::new(0, Outcome::Unknown);
        summary.findings.push(Finding::new(FindingCode::CollectorFailed, cause));
        self.publisher.announce(&self.log, &summary);
        while !self.backoff.is_ending() {
            self.backoff.rest(Traffic::Quiet);
        }
    }

    /// Gives none once the collector is told to end, and no later attempt has started.
    fn await_attempt_after(
        &mut self,
        previous: Option<&Attempt>,
        run_dir: &RunDir,
    ) -> Option<Attempt> {
        let seen = previous.map_or(0, |attempt| attempt.number);
        loop {
            let is_ending = self.backoff.is_ending();
            let attempts = run_dir.attempts().unwrap_or_default();
            let next = attempts.into_iter().find(|attempt| attempt.number > seen);
            if next.is_some() || is_ending {
                return next;
            }
            self.backoff.rest(Traffic::Quiet);
        }
    }

    /// Opens an attempt for reading, and starts its sinks in place of the previous attempt's.
    fn begin<'a>(
        &mut self,
        spec: &'a Spec,
        attempt: &'a Attempt,
        previous: Option<&Attempt>,
        supply: Supply,
    ) -> AttemptReader<'a> {
        let reader = AttemptReader::resume(spec, attempt, self.retention, previous, supply);
        let setup = SinkSetup { spec, attempt, summary: &reader.summary(), log: &self.log };
        self.sinks = SinkSet::start(self.sink_kinds, &setup, reader.saved_end());
        self.publisher.reset();
        reader
    }

    fn follow(&mut self, mut reader: AttemptReader, launcher: &mut LauncherWatch) -> Arc<Summary> {
        let attempt = reader.attempt;
        while reader.outcome() == Outcome::Running {
            // These are looked at before reading, so that the read sees all that the launcher
            // wrote.
            let is_ending = self.backoff.is_ending();
            let is_gone = launcher.is_gone(is_ending);
            let exit = launcher.exit();
            if exit.is_some() || is_gone {
                // Where its lock can't be seen, only the time tells that the launcher still waits.
                let is_in_time = !is_gone && launcher.has_just_recorded_exit();
                self.drain(&mut reader, exit);
                reader.conclude(exit, is_in_time || attempt.launcher_is_alive());
            } else if self.read_on(&mut reader, is_ending) != Traffic::Backlog && is_ending {
                // Training goes on, so only the sidecar restarts. The next collector takes over.
                reader.save();
                return self.flush_sinks(&mut reader);
            }
        }
        self.share_progress(&mut reader);
        self.deliver_to_required_sinks(&mut reader, launcher);
        let summary = self.flush_sinks(&mut reader);
        if let Err(error) = attempt.create(Entry::Done) {
            self.publisher
                .note(format!("the launcher can't be told that all is collected: {error}"));
            self.publisher.publish(attempt, &self.sinks, summary.clone());
        }
        summary
    }

    /// With no launcher there is one attempt, and only TERM tells that it has ended.
    fn follow_unwrapped(&mut self, run_dir: &RunDir, spec: &Spec) {
        let attempt = run_dir.attempt(1);
        let created = run_dir.create().and_then(|()| std::fs::create_dir_all(attempt.directory()));
        let (server, supply) = match watch_unwrapped(spec, &attempt) {
            Ok((server, connection)) => (server, Supply::Launcher(connection)),
            Err(error) => {
                return self.stand_aside(&format!("the source can't be watched: {error}"));
            }
        };
        let mut reader = self.begin(spec, &attempt, None, supply);
        if let Err(error) = created {
            let path = run_dir.path().display();
            self.publisher
                .note(format!("a restarted collector would start afresh: {path}: {error}"));
        }
        while !self.backoff.is_ending() {
            self.read_on(&mut reader, false);
        }
        drop(server);
        self.drain(&mut reader, None);
        reader.conclude_unwrapped();
        self.flush_sinks(&mut reader);
    }

    /// One pass over the input, and the rest after it unless the collector is about to end.
    fn read_on(&mut self, reader: &mut AttemptReader, is_ending: bool) -> Traffic {
        self.refresh_summary(reader, reader.backlog_finding());
        let traffic = reader.pass();
        self.share_progress(reader);
        if !is_ending {
            self.backoff.rest(traffic);
        }
        if traffic != Traffic::Quiet {
            self.give_way_to_training(reader);
        }
        traffic
    }

    /// Rests until the latest pass has been within the collector's share of the processor.
    fn give_way_to_training(&mut self, reader: &AttemptReader) {
        let Some(share) = &mut self.cpu_share else { return };
        while share.is_exceeded() && reader.can_wait() && !self.backoff.is_ending() {
            self.backoff.rest(Traffic::Trickle);
        }
        share.start_period();
    }

    /// Reads all that is left. That can take long, so the summary is kept fresh meanwhile.
    fn drain(&mut self, reader: &mut AttemptReader, exit: Option<Exit>) {
        while reader.drain_pass() {
            self.share_progress(reader);
            self.refresh_summary(reader, reader.drain_finding(exit));
        }
    }

    fn share_progress(&mut self, reader: &mut AttemptReader) {
        self.sinks.tell_record_end(reader.saved_end());
        if let Some(error) = reader.spool_error.take() {
            self.publisher.note(error);
        }
    }

    fn refresh_summary(&mut self, reader: &AttemptReader, extra_finding: Option<Finding>) {
        self.publisher.refresh(reader.attempt, &self.sinks, || {
            let mut summary = reader.summary();
            summary.findings.extend(self.sinks.findings().chain(extra_finding));
            summary
        });
    }
}

/// Does the launcher's part for a container that has none, through the sidecar's own mounts.
fn watch_unwrapped(spec: &Spec, attempt: &Attempt) -> io::Result<(SourceServer, Connection)> {
    let watch = spec.reading.source().path().map(|(path, holds_events)| {
        let mut watch = FileWatch::new(SourcePattern::new(path, holds_events), Neighbours::Pods);
        match attempt.read_json(Entry::EarlierFiles) {
            Ok(Some(earlier)) => watch.earlier = earlier,
            _ => {
                watch.note_earlier_files(Timestamp::now() - UNWRAPPED_HEAD_START);
                // On a full disk, only a restart would be the worse for it.
                let _ = attempt.replace_json(Entry::EarlierFiles, &watch.earlier);
            }
        }
        watch
    });
    let secrets = Secrets::of(&spec.command, [], &[]);
    SourceServer::pair(watch, secrets.values(), attempt)
}
