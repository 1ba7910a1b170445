//! Where results go: the collector's log, its termination message, the run directory and Katib.

pub mod katib;
mod log;

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::rundir::{Attempt, Entry};
use crate::summary::Summary;
use log::Log;

const LOG_INTERVAL: Duration = Duration::from_secs(3);
/// `status` looks for the latest summary near the end of the log, so it must never be far back.
const LOG_DISTANCE_BYTES: usize = 1 << 20;

pub struct Sinks {
    pub(super) log: Log,
    termination: Option<(PathBuf, usize)>,
    latest: Option<Summary>,
    latest_is_logged: bool,
    logged_at: Option<Instant>,
    last_note: String,
}

impl Sinks {
    pub fn new(log: impl Write + Send + 'static) -> Self {
        let log = Log::new(Box::new(log));
        Self {
            log,
            termination: None,
            latest: None,
            latest_is_logged: true,
            logged_at: None,
            last_note: String::new(),
        }
    }

    pub fn with_termination_message(self, path: Option<PathBuf>, limit: usize) -> Self {
        Self { termination: path.map(|path| (path, limit)), ..self }
    }

    /// Keeps a running attempt's summary fresh, also in the termination message, which KILL leaves no time to write.
    pub(super) fn refresh(&mut self, attempt: &Attempt, summary: Summary) {
        if self.latest.as_ref() != Some(&summary) {
            store(attempt, &summary);
            self.write_termination_message(&summary);
            self.latest_is_logged = summary.metrics.is_empty() && summary.findings.is_empty();
        }
        let due = !self.latest_is_logged
            && self.logged_at.is_none_or(|last| last.elapsed() >= LOG_INTERVAL);
        if due || self.log.bytes_since_summary() >= LOG_DISTANCE_BYTES {
            self.log.summary(&summary);
            (self.latest_is_logged, self.logged_at) = (true, Some(Instant::now()));
        }
        self.latest = Some(summary);
    }

    pub(super) fn publish(&mut self, attempt: &Attempt, summary: &Summary) {
        store(attempt, summary);
        self.announce(summary);
    }

    pub(super) fn announce(&mut self, summary: &Summary) {
        self.write_termination_message(summary);
        self.log.summary(summary);
    }

    /// A trouble of the collector's own. One that lasts is logged once.
    pub(super) fn note(&mut self, text: &str) {
        if text != self.last_note {
            self.log.note(text);
            text.clone_into(&mut self.last_note);
        }
    }

    fn write_termination_message(&mut self, summary: &Summary) {
        let Some((path, limit)) = &self.termination else { return };
        if let Err(error) = overwrite(path, summary.to_json_within(*limit).into_bytes()) {
            self.note(&format!(
                "the termination message can't be written to {}: {error}",
                path.display()
            ));
        }
    }
}

fn store(attempt: &Attempt, summary: &Summary) {
    // On a full disk, the log and the termination message still have it.
    let _ = attempt.replace(Entry::Summary, summary.to_json().as_bytes());
}

/// The kubelet mounts this one file, so it can't be replaced by rename. Padding keeps it valid JSON at every moment.
fn overwrite(path: &Path, mut json: Vec<u8>) -> io::Result<()> {
    let file = OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
    let length = json.len();
    json.resize(length.max(file.metadata()?.len().min(1 << 20) as usize), b' ');
    file.write_all_at(&json, 0)?;
    file.set_len(length as u64)
}
