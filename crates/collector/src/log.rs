//! The collector's own log: the sidecar's standard output, or `log.jsonl` under `trialtap run`.
//!
//! It outlives each attempt, so it is here and not in the sink that writes most of it.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use trialtap_core::spec::Spec;
use trialtap_core::storage_budget::{LOG_BURST_MIB, LOG_BYTES_PER_SECOND};
use trialtap_core::summary::{Heartbeat, Summary, json_bytes};
use trialtap_core::usage::Sample;

use super::rate_limit::TokenBucket;

/// The container runtime puts the time, the stream and a tag before each line that it stores.
const LINE_PREFIX_BYTES: usize = 40;
/// A summary of up to this size takes one write, so that a kill leaves no half line.
const PIECE_BYTES: usize = 64 << 10;

/// A handle on the log. Writing blocks if the log's reader does, so the reading thread writes only
/// while it has no attempt to read.
#[derive(Clone)]
pub struct Log(Arc<Mutex<LogWriter>>);

pub struct LogWriter {
    out: Box<dyn Write + Send>,
    /// Whole lines only, so that a kill leaves no half one.
    buffer: Vec<u8>,
    /// The copied output ends in a carriage return, as a progress bar's does.
    is_in_mid_line: bool,
    /// Only in a pod: how much more may be logged now.
    pub rate_limit: Option<TokenBucket>,
    /// What has been logged so far takes this much of the node's disk.
    pub stored_bytes: u64,
    /// Why a write has failed, until someone takes the cause to report it.
    pub error: Option<io::Error>,
}

impl Log {
    /// A log that gets every value.
    pub fn whole(out: impl Write + Send + 'static) -> Self {
        Self::new(Box::new(out), None)
    }

    /// A container's log, which counts toward the pod's storage and which the kubelet rotates.
    pub fn in_pod(out: impl Write + Send + 'static) -> Self {
        let rate_limit =
            TokenBucket::full(LOG_BURST_MIB << 20, LOG_BYTES_PER_SECOND, Instant::now());
        Self::new(Box::new(out), Some(rate_limit))
    }

    fn new(out: Box<dyn Write + Send>, rate_limit: Option<TokenBucket>) -> Self {
        let writer = LogWriter {
            out,
            buffer: Vec::new(),
            is_in_mid_line: false,
            rate_limit,
            stored_bytes: 0,
            error: None,
        };
        Self(Arc::new(Mutex::new(writer)))
    }

    pub fn lock(&self) -> MutexGuard<'_, LogWriter> {
        self.0.lock()
    }
}

impl LogWriter {
    /// Adds lines of the command's output, or a line for an observation.
    pub fn add_lines(&mut self, lines: &[u8]) {
        self.buffer.extend_from_slice(lines);
        self.is_in_mid_line = !lines.ends_with(b"\n");
        self.count(stored_size(lines));
    }

    /// Writes the summary at once, after all that was added. Gives the size of its line.
    pub fn write_summary(&mut self, summary: &Summary) -> usize {
        self.end_line();
        self.flush();
        let written = summary.write_log_line(BufWriter::with_capacity(PIECE_BYTES, &mut self.out));
        self.keep_first_error(written);
        let size = json_bytes(summary) + LINE_PREFIX_BYTES;
        self.count(size as u64);
        size
    }

    pub fn add_note(&mut self, text: &str) {
        self.end_line();
        self.add_lines(format!("{}\n", serde_json::json!({ "trialtap_note": text })).as_bytes());
    }

    pub fn add_heartbeat(&mut self, heartbeat: &Heartbeat) {
        self.end_line();
        self.add_lines(heartbeat.to_log_line().as_bytes());
    }

    pub fn add_sample(&mut self, sample: &Sample) {
        self.end_line();
        self.add_lines(sample.to_log_line().as_bytes());
    }

    /// Writes what was added. It is not tried again after an error, since a part may be written.
    pub fn flush(&mut self) {
        if self.buffer.is_empty() {
            return;
        }
        let written = self.out.write_all(&self.buffer).and_then(|()| self.out.flush());
        self.keep_first_error(written);
        self.buffer.clear();
    }

    fn end_line(&mut self) {
        if self.is_in_mid_line {
            self.add_lines(b"\n");
        }
    }

    fn count(&mut self, stored_bytes: u64) {
        self.stored_bytes += stored_bytes;
        if let Some(rate_limit) = &mut self.rate_limit {
            rate_limit.spend(stored_bytes);
        }
    }

    fn keep_first_error(&mut self, written: io::Result<()>) {
        self.error = self.error.take().or(written.err());
    }
}

/// What these lines take of the node's disk, as a container's log.
pub fn stored_size(lines: &[u8]) -> u64 {
    let line_count = memchr::memchr_iter(b'\n', lines).count();
    (lines.len() + line_count * LINE_PREFIX_BYTES) as u64
}

/// Whether the log gets the command's output in place of its values. Katib's UI and SDKs show a
/// Trial's output from the sidecar's log.
pub fn copies_output(spec: &Spec) -> bool {
    spec.trial.is_some()
}
