//! The server's log: one JSON object per line on stderr.
//!
//! tracing-subscriber formats each event with [`JsonFormat`], on the thread that logs it.
//! tracing-appender queues the line for a thread of its own, where [`BatchWriter`] writes it. When
//! the queue is full, lines are dropped and counted, so no request ever waits for stderr.

mod format;
mod writer;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use self::format::JsonFormat;
use self::writer::{BatchWriter, WriterStatus};

/// How many lines may wait for a reader that has stalled: about 2 MiB of ordinary ones. The queue's
/// slots are allocated at the start, and the library's default of 128,000 would take 4 MB.
const MAX_QUEUED_LINES: usize = 8192;
/// How long the process waits for a stalled reader before it ends without the rest of its log.
const EXIT_WAIT: Duration = Duration::from_secs(5);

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
        .finish(BatchWriter::new(status.clone()));
    status.set_drop_counter(queue.error_counter());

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
        while self.status.is_behind() {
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
