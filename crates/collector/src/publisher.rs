//! Puts the summary where people look for it: in the run directory, in the sidecar's termination
//! message, and through the sinks in the log.

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use trialtap_core::summary::Summary;
use trialtap_rundir::{Attempt, Entry};

use super::log::Log;
use super::rate_limit::WritePacer;
use super::sink::{SinkSet, Update};

const REFRESH_INTERVAL: Duration = Duration::from_millis(250);
const MAX_NOTES: usize = 16;
const MAX_PADDING_BYTES: u64 = 1 << 20;

/// The file that the kubelet copies into the pod's status when the sidecar ends.
pub struct TerminationMessage {
    pub path: PathBuf,
    /// The kubelet keeps this many bytes.
    pub limit: usize,
}

#[derive(Default)]
pub struct SummaryPublisher {
    termination_message: Option<TerminationMessage>,
    /// Shared with the sinks, since a summary of long texts takes megabytes.
    latest: Option<Arc<Summary>>,
    notes: Vec<String>,
    has_new_notes: bool,
    pacer: WritePacer,
}

impl SummaryPublisher {
    pub fn new(termination_message: Option<TerminationMessage>) -> Self {
        Self { termination_message, ..Self::default() }
    }

    /// Forgets the previous attempt.
    pub fn reset(&mut self) {
        *self = Self::new(self.termination_message.take());
    }

    /// Keeps a running attempt's summary fresh. That includes the termination message, since KILL
    /// leaves no time to write one. `summarize` is called only when a refresh is due.
    pub fn refresh(
        &mut self,
        attempt: &Attempt,
        sinks: &SinkSet,
        summarize: impl FnOnce() -> Summary,
    ) {
        if !self.pacer.is_due(REFRESH_INTERVAL) {
            return;
        }
        let summary = summarize();
        if self.latest.as_deref() != Some(&summary) || self.has_new_notes {
            self.write_everywhere(attempt, sinks, Arc::new(summary), false);
        } else {
            self.pacer.note_write(0);
        }
    }

    /// Gives out a summary that marks an ending, and so must not wait.
    pub fn publish(&mut self, attempt: &Attempt, sinks: &SinkSet, summary: Arc<Summary>) {
        self.write_everywhere(attempt, sinks, summary, true);
    }

    /// Gives out a summary while no attempt is being read. There are no sinks then, so this writes
    /// to the log itself.
    pub fn announce(&mut self, log: &Log, summary: &Summary) {
        self.write_termination_message(summary);
        let mut log = log.lock();
        for note in self.notes.drain(..) {
            log.add_note(&note);
        }
        log.write_summary(summary);
    }

    /// Tells of an error of the collector's own, with the next summary. One that lasts is told
    /// once.
    pub fn note(&mut self, text: String) {
        if self.notes.len() < MAX_NOTES && !self.notes.contains(&text) {
            self.notes.push(text);
            self.has_new_notes = true;
        }
    }

    fn write_everywhere(
        &mut self,
        attempt: &Attempt,
        sinks: &SinkSet,
        summary: Arc<Summary>,
        is_urgent: bool,
    ) {
        // On a full disk, the log and the termination message still get it.
        let stored_bytes = attempt.replace_json(Entry::Summary, &summary);
        self.pacer.note_write(stored_bytes.unwrap_or(0));
        self.write_termination_message(&summary);

        let notes = self.notes.clone();
        sinks.tell_update(&Update { summary: summary.clone(), notes, is_urgent });
        self.latest = Some(summary);
        self.has_new_notes = false;
    }

    fn write_termination_message(&mut self, summary: &Summary) {
        let Some(TerminationMessage { path, limit }) = &self.termination_message else { return };
        if let Err(error) = overwrite(path, summary.to_json_within(*limit).into_bytes()) {
            let path = path.display();
            self.note(format!("the termination message can't be written to {path}: {error}"));
        }
    }
}

/// The kubelet mounts this one file, so it can't be replaced by rename. The new JSON is padded to
/// the old length first, which keeps the file valid at every moment.
fn overwrite(path: &Path, mut json: Vec<u8>) -> io::Result<()> {
    let file = OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
    let length = json.len();
    let old_length = file.metadata()?.len().min(MAX_PADDING_BYTES) as usize;
    json.resize(length.max(old_length), b' ');
    file.write_all_at(&json, 0)?;
    file.set_len(length as u64)
}
