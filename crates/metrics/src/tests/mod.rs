mod advice;
mod bars;
mod interleaving;
mod layouts;
mod progress;
mod properties;
mod reasons;
mod rules;
mod silence;
mod steps;
mod tables;
mod tally;

use trialtap_core::finding::Finding;
use trialtap_core::spec::{Reading, Source, Spec};

use super::{
    Adviser, JsonRowWriter, LastLine, Observation, Tally, TextReader, TextReaderState, Value,
};
use crate::number::{self, NoValue};

fn reading(format: &str, metrics: &str, filters: &[&str]) -> Reading {
    let filters = filters.iter().map(|filter| filter.parse().unwrap()).collect();
    Reading::new(metrics.parse().unwrap(), Source::Stdout, format.parse().unwrap(), filters)
        .unwrap()
}

/// Reads all of `input`. Returns each observation as `show` gives it, and the reader.
fn read<T>(
    reading: &Reading,
    input: &[u8],
    cut_short: bool,
    show: impl Fn(&Observation) -> T,
) -> (Vec<T>, TextReader) {
    let (mut rows, mut reader) = (Vec::new(), reader_of(reading, TextReaderState::default()));
    let mut keep_value =
        |row: &Observation| rows.extend(row.value.printed().is_some().then(|| show(row)));
    reader.push(input, &mut keep_value);
    reader.finish(last_line(cut_short), &mut keep_value);
    reader.intake.finish(&mut keep_value);
    (rows, reader)
}

fn reader_of(reading: &Reading, state: TextReaderState) -> TextReader {
    TextReader::new(&Spec::new(reading.clone()), state)
}

/// All the findings about `input`, as a pod with this spec would have them.
fn findings(spec: &Spec, input: impl AsRef<[u8]>) -> Vec<Finding> {
    let (mut reader, mut tally) = (TextReader::new(spec, Default::default()), Tally::new(spec));
    reader.push(input.as_ref(), &mut |row| _ = tally.record(row));
    reader.finish(LastLine::Whole, &mut |row| _ = tally.record(row));
    let adviser = Adviser::new(spec);
    let mut findings = adviser.missing_values(&reader, &tally, None);
    findings.extend(adviser.mixed_input(&reader).into_iter().chain(reader.intake.skipped()));
    findings
}

/// What a restarted collector has in place of this state.
fn restored<T: serde::Serialize + serde::de::DeserializeOwned>(state: &T) -> T {
    serde_json::from_str(&serde_json::to_string(state).unwrap()).unwrap()
}

fn value(text: &str) -> Value<&str> {
    match number::read(text.as_bytes()) {
        Err(NoValue::NotFinite(kind)) => Value::NotFinite(kind),
        Ok(_) | Err(_) => Value::Printed(text),
    }
}

fn last_line(cut_short: bool) -> LastLine {
    if cut_short { LastLine::Cut } else { LastLine::Whole }
}

/// The row as it is printed. Serde must read the same fields back.
fn json(row: &Observation) -> String {
    let mut written = Vec::new();
    JsonRowWriter::default().write(row, &mut written).unwrap();
    let fields: serde_json::Value = serde_json::from_slice(&written).unwrap();
    assert_eq!([&fields["name"], &fields["value"]], [row.name, row.value.as_str()]);
    assert_eq!(fields["time"], format!("{:.6}", row.time));
    assert_eq!(fields.get("step").is_some(), row.step.is_some());
    String::from_utf8(written).unwrap()
}

fn pair(row: &Observation) -> String {
    format!("{}={}", row.name, row.value)
}

fn pairs(reading: &Reading, input: impl AsRef<[u8]>) -> String {
    read(reading, input.as_ref(), false, pair).0.join(" ")
}

#[track_caller]
fn check(reading: &Reading, cases: &[(&str, &str)]) {
    for (input, expected) in cases {
        assert_eq!(pairs(reading, input), *expected, "{input:?}");
    }
}

/// A value with its step, as `loss=0.5@3` or `loss=0.5@-`.
fn stepped_pair(row: &Observation) -> String {
    format!("{}@{}", pair(row), serde_json::json!(row.step).to_string().replace("null", "-"))
}

fn stepped_pairs(reading: &Reading, input: &str) -> String {
    read(reading, input.as_bytes(), false, stepped_pair).0.join(" ")
}

fn skipped(reader: &TextReader) -> Vec<String> {
    reader.intake.skipped().map(|finding| finding.message).collect()
}
