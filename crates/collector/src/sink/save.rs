//! The save sink: keeps a copy of the attempt, as a run directory, on one of the pod's own volumes.
//!
//! Every call on that volume is made on this sink's thread, so one that hangs holds up nothing
//! else.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use jiff::Timestamp;
use trialtap_core::finding::{Destination, Finding, FindingCode};
use trialtap_core::spec::names::{JOB_INDEX_VARIABLE, JOB_UID_VARIABLE, POD_NAME_VARIABLE};
use trialtap_core::summary::{Outcome, SavedFrom, Summary};
use trialtap_rundir::access::request_save_folder;
use trialtap_rundir::{Attempt, Entry, RunDir};

use super::{
    AttemptEnd, Batch, Checkpoint, Delivery, RetryableError, Sink, SinkKind, SinkSetup, Update,
};
use crate::attempt::pod_variable;
use crate::record::RecordCopy;

pub const KIND: SinkKind = SinkKind {
    // A write to a bucket or a busy share can take several seconds.
    timeout: Duration::from_secs(10),
    ..SinkKind::new("save", Destination::SavedCopy, |setup, saved| {
        Some(Box::new(SaveSink::open(setup, saved == true)?))
    })
};

/// New values wait this long at most. Each write is flushed to the disk, which is slow on a share.
const WRITE_INTERVAL: Duration = Duration::from_secs(2);
/// These are copied whole, so while the attempt runs that is done less often.
const WHOLE_FILES: [Entry; 2] = [Entry::Output, Entry::Samples];
const WHOLE_FILE_INTERVAL: Duration = Duration::from_secs(30);
const MAX_HELD_BYTES: usize = 1 << 20;
const RETRY_AFTER: Duration = Duration::from_millis(500);

struct SaveSink {
    /// The attempt in the pod.
    source: Attempt,
    run_dir: RunDir,
    /// If so, the launcher makes the copy's folder, and the sidecar needs no mount.
    has_launcher: bool,
    /// The attempt's folder on the volume, once it has been made.
    copy: Option<Attempt>,
    record: RecordCopy,
    pod: String,
    summary: Option<Arc<Summary>>,
    has_new_summary: bool,
    last_try: Option<Instant>,
    /// The record in the pod was thinned before this sink had read it.
    fell_behind: bool,
    /// Why the latest write failed, if it did.
    last_error: Option<String>,
    /// For each of `WHOLE_FILES`, its time of writing when it was last copied, and when that was.
    copied: [Option<(SystemTime, Instant)>; 2],
}

impl Sink for SaveSink {
    fn write(&mut self, batch: &Batch) -> Result<(), RetryableError> {
        if self.record.held_bytes() >= MAX_HELD_BYTES {
            self.save()?;
        }
        self.fell_behind |= batch.has_gaps;
        self.record.push(&batch.block);
        Ok(())
    }

    fn show(&mut self, update: &Update) -> Option<Duration> {
        self.take_summary(&update.summary);
        let is_urgent = update.is_urgent && self.has_new_summary;
        if is_urgent || self.time_to_next_write() == Some(Duration::ZERO) {
            // A failure is kept in `last_error`, and the write is tried again.
            let _ = self.save();
        }
        self.time_to_next_write()
    }

    fn finish(&mut self, ending: &AttemptEnd) -> Result<Delivery, RetryableError> {
        self.take_summary(&ending.summary);
        self.save().map(|()| Delivery::Complete)
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint { held_from: self.record.held_from(), state: self.fell_behind.into() }
    }

    fn findings(&self) -> Vec<Finding> {
        let cause = match &self.last_error {
            Some(error) => error,
            None if self.fell_behind => "its volume was full or too slow for too long",
            None => return Vec::new(),
        };
        vec![Finding::undelivered(Destination::SavedCopy, cause)]
    }
}

impl SaveSink {
    fn open(setup: &SinkSetup, fell_behind: bool) -> Option<Self> {
        let directory = Path::new(setup.spec.save.as_ref()?);
        // Outside a pod, as when `collect` is run by hand, there is no pod's name.
        let pod = pod_variable(POD_NAME_VARIABLE).unwrap_or_else(|| "run".to_owned());
        Some(Self {
            source: setup.attempt.clone(),
            run_dir: RunDir::at(directory.join(&pod)),
            has_launcher: setup.spec.wrapped,
            copy: None,
            record: RecordCopy::default(),
            pod,
            summary: None,
            has_new_summary: false,
            last_try: None,
            fell_behind,
            last_error: None,
            copied: [None; 2],
        })
    }

    /// An update from before the end may come after `finish`, and must not undo it.
    fn take_summary(&mut self, summary: &Arc<Summary>) {
        let is_outdated = self.has_ended() && summary.outcome == Outcome::Running;
        if !is_outdated && self.summary.as_ref() != Some(summary) {
            self.summary = Some(summary.clone());
            self.has_new_summary = true;
        }
    }

    fn has_ended(&self) -> bool {
        self.summary.as_ref().is_some_and(|summary| summary.outcome != Outcome::Running)
    }

    /// None once the copy is complete.
    fn time_to_next_write(&self) -> Option<Duration> {
        let has_news = self.has_new_summary || self.record.held_from().is_some();
        let interval = match has_news || self.last_error.is_some() {
            true => WRITE_INTERVAL,
            false if self.has_ended() => return None,
            false => SavedFrom::HEARTBEAT,
        };
        Some(self.last_try.map_or(Duration::ZERO, |at| interval.saturating_sub(at.elapsed())))
    }

    fn save(&mut self) -> Result<(), RetryableError> {
        let written = self.write_copy();
        self.last_try = Some(Instant::now());
        self.last_error = written.err().map(|error| self.explain(&error));
        match &self.last_error {
            Some(cause) => Err(RetryableError { cause: cause.clone(), retry_after: RETRY_AFTER }),
            None => Ok(()),
        }
    }

    /// The values go first, so that a final summary on the volume means that they are there too.
    fn write_copy(&mut self) -> io::Result<()> {
        let copy = match &self.copy {
            Some(copy) => copy.clone(),
            None => self.copy.insert(self.find_or_add_copy()?).clone(),
        };
        let summary = self.summary_for(&copy);
        if !copy.has(Entry::Started) {
            copy.record_command(&self.source.command())?;
            let first = Summary { outcome: Outcome::Running, ..summary.clone() };
            copy.replace_durably(Entry::Summary, &first)?;
            copy.mark_as_started()?;
        }
        self.record.flush(&copy)?;
        // On a volume that is nearly full, the summary matters more than these.
        let copied = self.copy_whole_files(
            &copy,
            summary.outcome != Outcome::Running || summary.interrupted.is_some(),
        );
        copy.replace_durably(Entry::Summary, &summary)?;
        self.has_new_summary = false;
        copied
    }

    fn copy_whole_files(&mut self, copy: &Attempt, is_ending: bool) -> io::Result<()> {
        for (entry, copied) in WHOLE_FILES.into_iter().zip(&mut self.copied) {
            let Ok(mut source) = self.source.open(entry) else { continue };
            let written = source.metadata()?.modified()?;
            let is_due = |(known, at): (SystemTime, Instant)| {
                is_ending || (known != written && at.elapsed() >= WHOLE_FILE_INTERVAL)
            };
            if copied.is_none_or(is_due) {
                copy.replace_with(entry, |file| {
                    io::copy(&mut source, file).and_then(|_| file.sync_data())
                })?;
                *copied = Some((written, Instant::now()));
            }
        }
        Ok(())
    }

    /// A restarted collector knows its own copy by the attempt's start. An earlier pod of the same
    /// name keeps its attempts, and this one gets the next number.
    fn find_or_add_copy(&self) -> io::Result<Attempt> {
        if self.has_launcher {
            return request_save_folder(&self.source, &self.pod);
        }
        let started = self.latest_summary().started;
        let is_own = |copy: &Attempt| {
            let saved: Option<Summary> = copy.read_json(Entry::Summary).ok().flatten();
            saved.is_some_and(|saved| saved.started == started)
        };
        match self.run_dir.attempts().unwrap_or_default().into_iter().rfind(is_own) {
            Some(copy) => Ok(copy),
            None => self.run_dir.add_saved_attempt(),
        }
    }

    /// In a flood, the values may have to be written before the first update has come.
    fn latest_summary(&self) -> Summary {
        self.summary.as_deref().cloned().unwrap_or_else(|| {
            let stored = self.source.read_json(Entry::Summary).ok().flatten();
            let blank = || Summary::new(self.source.number, Outcome::Running);
            Summary { outcome: Outcome::Running, ..stored.unwrap_or_else(blank) }
        })
    }

    fn summary_for(&self, copy: &Attempt) -> Summary {
        let mut summary = self.latest_summary();
        summary.attempt = copy.number;
        // The copy is not thinned as the pod's record is, and a write that failed is mended now.
        summary.findings.retain(|finding| {
            finding.code != FindingCode::RecordThinned
                && (self.fell_behind || finding.destination() != Some(Destination::SavedCopy))
        });
        let index = pod_variable(JOB_INDEX_VARIABLE);
        if let Some(index) = index.as_ref().filter(|_| !summary.is_distributed) {
            summary.parameters.add_index(index);
        }
        summary.saved = Some(SavedFrom {
            pod: self.pod.clone(),
            job_uid: pod_variable(JOB_UID_VARIABLE),
            index,
            interrupted: self.source.time_of(Entry::Interrupted),
            updated: Timestamp::now(),
        });
        summary
    }

    fn explain(&self, error: &io::Error) -> String {
        let fix = match error.kind() {
            ErrorKind::PermissionDenied if self.has_launcher && self.copy.is_none() => {
                ". Choose a directory that the training container's user can write to".to_owned()
            }
            ErrorKind::PermissionDenied => format!(
                ". The sidecar runs as uid {}: set the pod's runAsUser to the directory's owner, \
                 unless that is root, or give the volume a mode or an fsGroup that lets it write",
                nix::unistd::geteuid()
            ),
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                ". Make room on the volume, and the copy catches up while the pod runs".to_owned()
            }
            _ => String::new(),
        };
        format!("{} can't be written: {error}{fix}", self.run_dir.path().display())
    }
}
