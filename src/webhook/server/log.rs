//! The server's log: one JSON object per line on stderr.
//!
//! tracing-subscriber formats each event with [`JsonFormat`], on the thread that logs it.
//! tracing-appender queues the line for a thread of its own, where [`BatchWriter`] writes it. When
//! the queue is full, lines are dropped and counted, so no request ever waits for stderr.

mod format;

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use self::format::{JsonFormat, JsonLine};

/// How many lines may wait for a reader that has stalled: about 2 MiB of ordinary ones. The queue's
/// slots are allocated at the start, and the library's default of 128,000 would take 4 MB.
const MAX_QUEUED_LINES: usize = 8192;
/// How long the process waits for a stalled reader before it ends without the rest of its log.
const EXIT_WAIT: Duration = Duration::from_secs(5);
const MAX_BATCH_BYTES: usize = 32 << 10;
/// The pause after the queue has been emptied. Without it, every request would pay for waking the
/// log's thread and for a write of its own.
const BATCH_INTERVAL: Duration = Duration::from_millis(10);

/// Writes the lines that are still queued when it is dropped.
pub struct LogGuard {
    worker: Option<WorkerGuard>,
    status: Arc<WriterStatus>,
}

/// Sends this process's events and panics to the log.
pub fn start(level: LevelFilter) -> anyhow::Result<LogGuard> {
    let status = Arc::new(WriterStatus::default());
    let (queue, worker) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_QUEUED_LINES)
        .lossy(true)
        .thread_name("log")
        .finish(BatchWriter { batch: Vec::new(), reported_drops: 0, status: status.clone() });
    let _ = status.drop_counter.set(queue.error_counter());

    // Libraries are left out, since they quote the bodies of responses that they can't parse.
    let own_events = Targets::new().with_target("trialtap", level);
    let json_lines = tracing_subscriber::fmt::layer().event_format(JsonFormat).with_writer(queue);
    let subscriber = tracing_subscriber::registry().with(json_lines).with(own_events);
    tracing::subscriber::set_global_default(subscriber)?;

    // A panic's message is left out, since it may quote a pod.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(location = panic.location().map(ToString::to_string), "panicked");
    }));
    Ok(LogGuard { worker: Some(worker), status })
}

impl Drop for LogGuard {
    fn drop(&mut self) {
        let start = Instant::now();
        while self.status.is_behind.load(Ordering::Relaxed) {
            if start.elapsed() >= EXIT_WAIT {
                // A `WorkerGuard` that finds the queue full complains on stdout. That may be the
                // same stalled pipe, and the process would then never end.
                std::mem::forget(self.worker.take());
                return;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

/// What a [`BatchWriter`] shares with the thread that started the log.
#[derive(Default)]
struct WriterStatus {
    /// The queue's count of dropped lines. It is set late, since the queue is made from the writer.
    drop_counter: OnceLock<ErrorCounter>,
    /// True from when the writer takes a line until it has emptied the queue and written it all.
    is_behind: AtomicBool,
}

/// Gathers lines into few writes, and tells of the lines that the queue has dropped.
///
/// tracing-appender calls `write` once for each line, and `flush` whenever its queue is empty.
struct BatchWriter {
    batch: Vec<u8>,
    /// How many dropped lines the warnings so far have told of.
    reported_drops: usize,
    status: Arc<WriterStatus>,
}

impl BatchWriter {
    /// Writes the batch, and then a warning if lines were dropped since the last one.
    fn write_batch(&mut self) {
        // With stderr gone, there is nowhere to report that.
        let _ = io::stderr().write_all(&self.batch);
        self.batch.clear();

        // The warning bypasses the queue, which may still be full.
        let all_dropped = self.status.drop_counter.get().map_or(0, ErrorCounter::dropped_lines);
        let dropped = all_dropped - self.reported_drops;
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
