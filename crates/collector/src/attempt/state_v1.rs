//! Goes on with an attempt that was begun under version 1 of the saved state, as when a sidecar
//! restarts with a newer image.
//!
//! That version had no record. It kept a Trial's rows in the file `rows`, and their series and the
//! progress of their delivery in the state itself. Other runs had their values only in the log, so
//! their record begins here. Their counts and extremes are in the tally, and go on unchanged.

use std::io::{self, BufRead, BufReader, Read};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use trialtap_core::finding::{Finding, FindingCode};
use trialtap_core::spec::Spec;
use trialtap_metrics::Observation;
use trialtap_rundir::{Attempt, Entry};

use super::state::{SavedState, VERSION};
use crate::record::{RecordState, RecordWriter, Retention, Series, SeriesTable};
use crate::sink::{Cursor, Delivery};

/// Version 1 halved the rows of a series each time that it doubled past this size.
const WHOLE_SERIES_BYTES: u64 = 3 << 20;
const KATIB_SINK: &str = "katib";

/// The fields that version 2 no longer has.
#[derive(Default, Deserialize)]
struct TrialFields {
    journal: Journal,
    /// The stage of the upload, spelled as the Katib sink still spells it.
    delivery: Value,
}

#[derive(Default, Deserialize)]
struct Journal {
    /// In the order of the listed names.
    series: Vec<Series>,
    /// The length of `rows` when the state was saved.
    file_bytes: u64,
    rows_were_lost: bool,
}

/// Changes nothing that version 1 wrote, so a kill before the next save only means doing it again.
pub fn migrate(state: &mut SavedState, spec: &Spec, attempt: &Attempt) {
    let fields: Option<TrialFields> = attempt.read_json(Entry::State).ok().flatten();
    let TrialFields { mut journal, delivery } = fields.unwrap_or_default();
    let names = spec.reading.metrics().as_slice();

    journal.series.resize(names.len(), Series::default());
    for series in &mut journal.series {
        series.halvings = (series.bytes / WHOLE_SERIES_BYTES).max(1).ilog2();
    }
    let table: SeriesTable = names.iter().cloned().zip(journal.series).collect();
    let mut record =
        RecordWriter::resume(attempt.clone(), Retention::WHOLE, RecordState::new(table));
    let copied = copy_rows(attempt, journal.file_bytes, names, &mut record);
    if journal.rows_were_lost || copied.is_err() {
        let message = "Katib lacks some rows, because the run directory's disk was full";
        state.findings.push(Finding::new(FindingCode::InputSkipped, message));
    }
    record.flush();
    state.record = record.state().clone();

    if spec.trial.is_some() && delivery != "NotBegun" {
        state.is_undelivered = !state.outcome.has_result();
        save_katib_cursor(attempt, delivery);
    }
    state.version = VERSION;
}

fn copy_rows(
    attempt: &Attempt,
    length: u64,
    names: &[String],
    record: &mut RecordWriter,
) -> io::Result<()> {
    if length == 0 {
        return Ok(());
    }
    for line in BufReader::new(attempt.open(Entry::Rows)?.take(length)).lines() {
        let (series, index, micros, value): (usize, u64, i64, String) =
            serde_json::from_str(&line?)?;
        let name = names.get(series).ok_or(io::ErrorKind::InvalidData)?;
        let time = Timestamp::from_microsecond(micros).map_err(io::Error::other)?;
        record.push_counted(
            series,
            index,
            &Observation {
                name,
                value: trialtap_metrics::Value::Printed(&value),
                time,
                step: None,
            },
        );
    }
    Ok(())
}

fn save_katib_cursor(attempt: &Attempt, stage: Value) {
    if attempt.has(Entry::Cursor(KATIB_SINK)) {
        return;
    }
    let mut cursor = Cursor::default();
    cursor.delivery = match stage.as_str() {
        Some("Stored") => Delivery::Stored,
        Some("Delivered") => Delivery::Complete,
        _ => Delivery::Unfinished,
    };
    cursor.state = json!({ "stage": stage });
    cursor.save(attempt, KATIB_SINK);
}
