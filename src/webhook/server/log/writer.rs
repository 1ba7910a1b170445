//! Writes the log's lines to stderr, on tracing-appender's thread.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tracing::Level;
use tracing_appender::non_blocking::ErrorCounter;

use super::format::JsonLine;

const MAX_BATCH_BYTES: usize = 32 << 10;
/// The pause after the queue has been emptied. Without it, every request would pay for waking the
/// log's thread and for a write of its own.
const BATCH_INTERVAL: Duration = Duration::from_millis(10);

/// What a [`BatchWriter`] shares with the thread that started the log.
#[derive(Default)]
pub struct WriterStatus {
    /// The queue's count of dropped lines. It is set late, since the queue is made from the writer.
    drop_counter: OnceLock<ErrorCounter>,
    is_behind: AtomicBool,
}

impl WriterStatus {
    pub fn set_drop_counter(&self, counter: ErrorCounter) {
        let _ = self.drop_counter.set(counter);
    }

    /// True from when the writer takes a line until it has emptied the queue and written it all.
    pub fn is_behind(&self) -> bool {
        self.is_behind.load(Ordering::Relaxed)
    }

    fn dropped_lines(&self) -> usize {
        self.drop_counter.get().map_or(0, ErrorCounter::dropped_lines)
    }
}

/// Gathers lines into few writes, and tells of the lines that the queue has dropped.
///
/// tracing-appender calls `write` once for each line, and `flush` whenever its queue is empty.
pub struct BatchWriter {
    batch: Vec<u8>,
    /// How many dropped lines the warnings so far have told of.
    reported_drops: usize,
    status: Arc<WriterStatus>,
}

impl BatchWriter {
    pub fn new(status: Arc<WriterStatus>) -> Self {
        Self { batch: Vec::new(), reported_drops: 0, status }
    }

    /// Writes the batch, and then a warning if lines were dropped since the last one.
    fn write_batch(&mut self) {
        // With stderr gone, there is nowhere to report that.
        let _ = io::stderr().write_all(&self.batch);
        self.batch.clear();

        // The warning bypasses the queue, which may still be full.
        let dropped = self.status.dropped_lines() - self.reported_drops;
        if dropped > 0 {
            self.reported_drops += dropped;
            let mut warning = JsonLine::begin(Level::WARN);
            warning.add("message", "log lines were dropped, because stderr was not being read");
            warning.add("dropped", dropped);
            let _ = io::stderr().write_all(&warning.finish());
        }
    }
}

impl Write for BatchWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.status.is_behind.store(true, Ordering::Relaxed);
        self.batch.extend_from_slice(line);
        if self.batch.len() >= MAX_BATCH_BYTES {
            self.write_batch();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.write_batch();
        self.status.is_behind.store(false, Ordering::Relaxed);
        std::thread::sleep(BATCH_INTERVAL);
        Ok(())
    }
}
