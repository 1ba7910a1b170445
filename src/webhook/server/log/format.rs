//! The text of a log line.
//!
//! tracing-subscriber's own JSON format spells `time` and `level` differently. It also passes on
//! values of any length, and characters that steer a terminal once the line is decoded.

use std::fmt;

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;
use trialtap_core::text::{clip, printable};

const MAX_VALUE_BYTES: usize = 2048;
/// Room for an admission's line, so that its buffer is allocated once.
const USUAL_LINE_BYTES: usize = 384;

/// Formats an event as a [`JsonLine`].
pub struct JsonFormat;

impl<S, N> FormatEvent<S, N> for JsonFormat
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut line = JsonLine::begin(*event.metadata().level());
        event.record(&mut line);
        let bytes = line.finish();
        writer.write_str(str::from_utf8(&bytes).map_err(|_| fmt::Error)?)
    }
}

/// A flat JSON object that is being built: `time`, `level`, and then each field in turn.
pub struct JsonLine(Vec<u8>);

impl JsonLine {
    /// Starts a line with the present time.
    pub fn begin(level: Level) -> Self {
        let mut bytes = Vec::with_capacity(USUAL_LINE_BYTES);
        bytes.extend(br#"{"time":""#);
        let in_microseconds = DateTimePrinter::new().precision(Some(6));
        let _ = in_microseconds.print_timestamp(&Timestamp::now(), &mut bytes);
        bytes.extend(br#"","level":""#);
        bytes.extend(level.as_str().bytes().map(|byte| byte.to_ascii_lowercase()));
        bytes.push(b'"');
        Self(bytes)
    }

    /// Adds a field. Its name comes from the source code, and is not escaped.
    pub fn add(&mut self, name: &'static str, value: impl serde::Serialize) {
        for part in [",\"", name, "\":"] {
            self.0.extend(part.as_bytes());
        }
        let _ = serde_json::to_writer(&mut self.0, &value);
    }

    /// The whole line, with its line break.
    pub fn finish(mut self) -> Vec<u8> {
        self.0.extend(b"}\n");
        self.0
    }
}

impl Visit for JsonLine {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field.name(), printable(&clip(value, MAX_VALUE_BYTES)));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.add(field.name(), value);
    }
}
