//! The sinks of one attempt, as the reading thread sees them. Only the methods for an attempt's
//! end wait for a sink, and never for one that hangs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use trialtap_core::finding::{Destination, Finding};
use trialtap_rundir::{Attempt, Entry};

use super::contract::{AttemptEnd, Interest, SinkKind, SinkSetup, Update};
use super::cursor::Cursor;
use super::mailbox::{Mailbox, SinkProgress};
use super::worker::Worker;
use crate::record::RecordEnd;

/// A sink that has not finished a call for this many ticks of `TICK` is given up on. Ticks are
/// counted in place of time, so that a process that was frozen doesn't blame its sinks.
const STALL_TICKS: u32 = 40;
const TICK: Duration = Duration::from_millis(50);
/// While the run goes on, a call that takes less than this is no finding.
const HANG_TO_REPORT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct SinkSet {
    sinks: Vec<RunningSink>,
    wants_output: bool,
    /// The end of the record as the sinks know it.
    told_position: u64,
}

/// The collector's handle on one sink's thread.
pub struct RunningSink {
    pub destination: Destination,
    pub is_required: bool,
    patience: Duration,
    remedy: Option<&'static str>,
    mailbox: Arc<Mailbox>,
}

impl SinkSet {
    /// Opens each sink that the settings ask for, at its saved cursor, and starts its thread.
    pub fn start(kinds: &[SinkKind], setup: &SinkSetup, record_end: &RecordEnd) -> Self {
        let mut set = Self::default();
        set.told_position = record_end.position;
        for kind in kinds {
            let mut cursor = Cursor::load(setup.attempt, kind.name);
            // On a full disk, a cursor may have been saved when the collector's state was not.
            cursor.position = cursor.position.min(record_end.position);
            let Some(sink) = (kind.open)(setup, cursor.state.clone()) else { continue };
            set.wants_output |= sink.interest() == Interest::Output;

            let mailbox = Arc::new(Mailbox::default());
            mailbox.post_news(|news| news.record_end = record_end.clone());
            mailbox.post_progress(|progress| {
                progress.delivery = cursor.delivery;
                progress.findings = sink.findings();
            });
            let is_required = sink.is_required();
            let patience = sink.patience();
            let remedy = sink.remedy();
            let attempt = setup.attempt.clone();
            spawn(Worker::new(kind.name, sink, attempt, cursor, mailbox.clone()), &mailbox);
            set.sinks.push(RunningSink {
                destination: kind.destination,
                is_required,
                patience,
                remedy,
                mailbox,
            });
        }
        set
    }

    /// Whether any sink needs the command's output in the record.
    pub fn wants_output(&self) -> bool {
        self.wants_output
    }

    pub fn iter(&self) -> impl Iterator<Item = &RunningSink> {
        self.sinks.iter()
    }

    /// Wakes the sinks only if the record has grown.
    pub fn tell_record_end(&mut self, end: &RecordEnd) {
        if std::mem::replace(&mut self.told_position, end.position) == end.position {
            return;
        }
        for sink in &self.sinks {
            sink.mailbox.post_news(|news| news.record_end = end.clone());
        }
    }

    pub fn tell_update(&self, update: &Update) {
        for sink in &self.sinks {
            sink.mailbox.post_news(|news| news.update = Some(update.clone()));
        }
    }

    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        self.sinks.iter().flat_map(RunningSink::findings)
    }
}

impl Drop for SinkSet {
    fn drop(&mut self) {
        self.sinks.iter().for_each(RunningSink::close);
    }
}

impl RunningSink {
    pub fn tell_ending(&self, ending: &Arc<AttemptEnd>) {
        self.mailbox.post_news(|news| news.ending = Some(ending.clone()));
    }

    pub fn progress(&self) -> SinkProgress {
        self.mailbox.progress()
    }

    /// The finding for a sink that has not got to the end of an attempt.
    pub fn unfinished(&self, cause: &str) -> Finding {
        let remedy = self.remedy.map(|remedy| format!(". {remedy}")).unwrap_or_default();
        Finding::undelivered(self.destination, &format!("{cause}{remedy}"))
    }

    /// The sink's own findings. One that hangs can't give any, so that is told for it.
    fn findings(&self) -> Vec<Finding> {
        let SinkProgress { mut findings, busy_since, .. } = self.progress();
        let limit = self.patience.max(HANG_TO_REPORT);
        if !self.is_required && busy_since.is_some_and(|since| since.elapsed() >= limit) {
            findings.retain(|finding| finding.destination() != Some(self.destination));
            findings.push(Finding::undelivered(self.destination, &silence(limit)));
        }
        findings
    }

    /// Returns when the sink's progress is no longer as `known`, or after one tick.
    pub fn await_progress(&self, known: &SinkProgress) {
        self.mailbox.await_progress(known, TICK);
    }

    /// Waits until the sink has dealt with all that it was told, for as long as it advances. A sink
    /// that is given up on is closed, and the error is the cause. A closed sink is not waited for.
    /// `on_long_wait` is called once if the sink still advances after 2 s.
    pub fn catch_up(&self, attempt: &Attempt, on_long_wait: impl FnOnce()) -> Result<(), String> {
        let mut on_long_wait = Some(on_long_wait);
        let news = self.mailbox.news();
        let mut known = self.progress();
        let mut idle_ticks = 0;
        let start = Instant::now();
        while !news.is_closed && known.handled_edition < news.edition {
            let may_still_answer = known.obstacle.is_none()
                && known.busy_since.is_some_and(|since| since.elapsed() < self.patience);
            if idle_ticks >= STALL_TICKS && !may_still_answer {
                self.close();
                return Err(known.obstacle.unwrap_or_else(|| silence(self.patience)));
            }
            // Nobody reads the next attempt meanwhile, so its stop rules would have to wait.
            let has_waited_long = start.elapsed() >= TICK * STALL_TICKS;
            if has_waited_long && attempt.next().has(Entry::Started) {
                self.close();
                return Err("the next attempt has started".to_owned());
            }
            if let Some(tell) =
                on_long_wait.take_if(|_| has_waited_long && known.obstacle.is_none())
            {
                tell();
            }
            self.await_progress(&known);
            let latest = self.progress();
            idle_ticks = if latest.calls == known.calls { idle_ticks + 1 } else { 0 };
            known = latest;
        }
        Ok(())
    }

    /// The sink starts no further call. Its thread is not joined, since it may hang for ever.
    pub fn close(&self) {
        self.mailbox.post_news(|news| news.is_closed = true);
    }
}

fn silence(duration: Duration) -> String {
    format!("it has not answered for {duration:?}")
}

/// A sink that panics, or gets no thread, is like one that never gets past an obstacle.
fn spawn(worker: Worker, mailbox: &Arc<Mailbox>) {
    let own_mailbox = mailbox.clone();
    let spawned = std::thread::Builder::new().spawn(move || {
        if catch_unwind(AssertUnwindSafe(|| worker.run())).is_err() {
            let cause = "the collector met a bug: see its log".to_owned();
            own_mailbox.post_progress(|progress| progress.obstacle = Some(cause));
        }
    });
    if let Err(error) = spawned {
        let cause = format!("the collector can't start a thread: {error}");
        mailbox.post_progress(|progress| progress.obstacle = Some(cause));
    }
}
