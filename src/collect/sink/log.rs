//! The collector's own log. A log that can't be written is no reason to stop collecting, so its errors are dropped.

use std::io::Write;

use crate::metrics::Observation;
use crate::summary::Summary;

const BUFFER_BYTES: usize = 64 << 10;

pub struct Log {
    out: Box<dyn Write + Send>,
    /// Whole lines only, so that a kill leaves no half one.
    buffer: Vec<u8>,
    bytes_since_summary: usize,
    /// The copied output ends in a carriage return, as a progress bar's does.
    mid_line: bool,
}

impl Log {
    pub fn new(out: Box<dyn Write + Send>) -> Self {
        Self { out, buffer: Vec::new(), bytes_since_summary: 0, mid_line: false }
    }

    pub fn observation(&mut self, observation: &Observation) {
        let _ = serde_json::to_writer(&mut self.buffer, observation);
        self.buffer.push(b'\n');
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush();
        }
    }

    pub fn output(&mut self, lines: &[u8]) {
        self.flush();
        let _ = self.out.write_all(lines);
        self.bytes_since_summary += lines.len();
        self.mid_line = !lines.ends_with(b"\n");
    }

    pub fn summary(&mut self, summary: &Summary) {
        self.own_line(&summary.to_log_line());
        self.bytes_since_summary = 0;
    }

    pub fn note(&mut self, text: &str) {
        self.own_line(&format!("{}\n", serde_json::json!({ "trialtap_note": text })));
    }

    pub fn bytes_since_summary(&self) -> usize {
        self.bytes_since_summary
    }

    pub fn flush(&mut self) {
        let _ = self.out.write_all(&self.buffer).and_then(|()| self.out.flush());
        self.bytes_since_summary += self.buffer.len();
        self.buffer.clear();
    }

    fn own_line(&mut self, line: &str) {
        if std::mem::take(&mut self.mid_line) {
            self.buffer.push(b'\n');
        }
        self.buffer.extend_from_slice(line.as_bytes());
        self.flush();
    }
}
