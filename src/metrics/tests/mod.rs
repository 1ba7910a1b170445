mod layouts;
mod properties;
mod reasons;
mod tally;

use super::{LastLine, Observation, TextReader, TextReaderState};
use crate::spec::{Reading, Source};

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
    let (mut rows, mut reader) = (Vec::new(), TextReader::new(reading, TextReaderState::default()));
    reader.push(input, &mut |row| rows.push(show(row)));
    reader.finish(last_line(cut_short), &mut |row| rows.push(show(row)));
    (rows, reader)
}

fn last_line(cut_short: bool) -> LastLine<'static> {
    if cut_short { LastLine::Cut } else { LastLine::Whole }
}

fn pair(row: &Observation) -> String {
    format!("{}={}", row.name, row.value)
}

fn pairs(reading: &Reading, input: impl AsRef<[u8]>) -> String {
    read(reading, input.as_ref(), false, pair).0.join(" ")
}

fn skipped(reader: &TextReader) -> Vec<String> {
    reader.intake().skipped().map(|finding| finding.message).collect()
}
