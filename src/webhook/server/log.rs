//! The server's log: a JSON object a line on stderr, written in batches so that no request waits for it.

use std::cell::RefCell;
use std::fmt::{self, Write as _};
use std::io::Write;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Metadata, Subscriber, span};

use crate::text;

const BATCH_INTERVAL: Duration = Duration::from_millis(10);
/// What may wait for a reader that has stalled. Past it, lines are dropped and counted.
const MAX_QUEUED_BYTES: usize = 4 << 20;
const MAX_VALUE_BYTES: usize = 2048;

#[derive(Default)]
struct Queue {
    lines: Vec<u8>,
    dropped: u64,
    closed: bool,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    filled: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write_until_closed(&self) {
        let mut batch = Vec::new();
        loop {
            let waited = self
                .filled
                .wait_while(self.lock(), |queue| queue.lines.is_empty() && !queue.closed);
            let mut queue = waited.unwrap_or_else(PoisonError::into_inner);
            if queue.lines.is_empty() {
                return;
            }
            std::mem::swap(&mut queue.lines, &mut batch);
            let dropped = std::mem::take(&mut queue.dropped);
            drop(queue);
            if dropped > 0 {
                tracing::warn!(
                    dropped,
                    "log lines were dropped, because stderr was not being read"
                );
            }
            let _ = std::io::stderr().write_all(&batch);
            batch.clear();
            thread::sleep(BATCH_INTERVAL);
        }
    }
}

/// Writes what is left when it is dropped.
pub struct Log {
    shared: Arc<Shared>,
    writer: JoinHandle<()>,
}

impl Log {
    pub fn start(level: LevelFilter) -> anyhow::Result<Self> {
        let shared = Arc::<Shared>::default();
        tracing::subscriber::set_global_default(Json { shared: shared.clone(), level })?;
        // Without the message, which may quote a pod.
        std::panic::set_hook(Box::new(|panic| {
            tracing::error!(location = panic.location().map(ToString::to_string), "panicked");
        }));
        let theirs = shared.clone();
        let writer =
            thread::Builder::new().name("log".into()).spawn(move || theirs.write_until_closed())?;
        Ok(Self { shared, writer })
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.shared.lock().closed = true;
        self.shared.filled.notify_one();
        // A reader that never comes back must not keep the process for ever.
        for _ in (0..500).take_while(|_| !self.writer.is_finished()) {
            thread::sleep(BATCH_INTERVAL);
        }
    }
}

struct Json {
    shared: Arc<Shared>,
    level: LevelFilter,
}

impl Subscriber for Json {
    /// Libraries are left out, since they quote the bodies of responses that they can't parse.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
            && *metadata.level() <= self.level
            && metadata.target().starts_with("trialtap")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level)
    }

    fn event(&self, event: &Event<'_>) {
        thread_local!(static LINE: RefCell<Line> = RefCell::default());
        LINE.with(|line| {
            let Ok(mut line) = line.try_borrow_mut() else { return };
            line.format(event);
            let mut queue = self.shared.lock();
            if queue.lines.is_empty() {
                self.shared.filled.notify_one();
            }
            if queue.lines.len() < MAX_QUEUED_BYTES {
                queue.lines.extend(&line.bytes)
            } else {
                queue.dropped += 1
            }
        });
    }

    // No span is ever enabled.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[derive(Default)]
struct Line {
    bytes: Vec<u8>,
    scratch: String,
}

impl Line {
    fn format(&mut self, event: &Event<'_>) {
        self.bytes.clear();
        self.bytes.extend(br#"{"time":""#);
        let _ = DateTimePrinter::new()
            .precision(Some(6))
            .print_timestamp(&Timestamp::now(), &mut self.bytes);
        self.bytes.extend(br#"","level":""#);
        self.bytes.extend(
            event.metadata().level().as_str().bytes().map(|byte| byte.to_ascii_lowercase()),
        );
        self.bytes.push(b'"');
        event.record(self);
        self.bytes.extend(b"}\n");
    }

    fn field(&mut self, field: &Field, value: impl serde::Serialize) {
        for part in [",\"", field.name(), "\":"] {
            self.bytes.extend(part.as_bytes());
        }
        let _ = serde_json::to_writer(&mut self.bytes, &value);
    }
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.field(field, text::printable(&text::clip(value, MAX_VALUE_BYTES)));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let mut scratch = std::mem::take(&mut self.scratch);
        scratch.clear();
        let _ = write!(scratch, "{value:?}");
        self.record_str(field, &scratch);
        self.scratch = scratch;
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.field(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.field(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.field(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.field(field, value);
    }
}
