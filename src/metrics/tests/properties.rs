use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::metrics::{Intake, prometheus, tensorboard};

static READINGS: LazyLock<Vec<Reading>> = LazyLock::new(|| {
    let filters = [r"(\w*)\W(.*)", r"(loss)=([\d.e-]*)"];
    let grammars = [("auto", &[][..]), ("katib", &[]), ("json", &[]), ("auto", &filters)];
    let with_names = |(format, filters)| {
        ["", "loss,val loss,é", "Los"].map(|names| reading(format, names, filters))
    };
    grammars.into_iter().flat_map(with_names).collect()
});

/// Bytes that are often almost a metric.
fn log() -> impl Strategy<Value = Vec<u8>> {
    let words = "loss|loss=|loss=0.25|val |acc: |é|=|:| |\n|\n|\r|0|12|.|e-|,|/|'|\"|nan|tensor(|)|[|]|{|}|%|step |\
                 \x1b[1m|\x1b[|\x1b]|\x08|\u{feff}|\n{\"loss\": 1}\n|\n2026-03-04 10:15:02,4 |[00:01<|×|…|\
                 \nw.py:4: UserWarning: |\n  File \"c\", line 3\r\n|\n  loss=1|\n    loss=2| M|None";
    let word = select(words.split('|').map(|word| word.as_bytes().to_vec()).collect::<Vec<_>>());
    let piece = prop_oneof![12 => word, 1 => prop::collection::vec(any::<u8>(), 1..4)];
    (prop::collection::vec(piece, 0..60), 0..8).prop_map(|(pieces, encoding)| {
        let bytes = pieces.concat();
        let units: Vec<_> = "\u{feff}🔥"
            .encode_utf16()
            .chain(String::from_utf8_lossy(&bytes).encode_utf16())
            .collect();
        match encoding {
            0 => units.into_iter().flat_map(u16::to_le_bytes).collect(),
            1 => units.into_iter().flat_map(u16::to_be_bytes).collect(),
            _ => bytes,
        }
    })
}

fn json(row: &Observation) -> String {
    serde_json::to_string(row).unwrap()
}

proptest! {
    #[test]
    fn neither_the_size_of_reads_nor_a_restart_changes_the_result(
        input in log(),
        reading in select(&READINGS[..]),
        cuts in prop::collection::vec(any::<(Index, bool)>(), 0..30),
        cut_short: bool,
    ) {
        let (expected, whole) = read(&reading, &input, cut_short, json);
        let mut cuts: Vec<_> = cuts.iter().map(|(at, restart)| (at.index(input.len() + 1), *restart)).collect();
        cuts.sort_unstable();
        let (mut rows, mut reader, mut from) = (Vec::new(), TextReader::new(&reading, TextReaderState::default()), 0);
        for (at, restart) in cuts.into_iter().chain([(input.len(), true)]) {
            reader.push(&input[std::mem::replace(&mut from, at)..at], &mut |row| rows.push(json(row)));
            if restart {
                let saved = serde_json::to_string(&reader.state()).unwrap();
                reader = TextReader::new(&reading, serde_json::from_str(&saved).unwrap());
            }
        }
        reader.finish(super::last_line(cut_short), &mut |row| rows.push(json(row)));
        prop_assert_eq!(&rows, &expected);
        prop_assert_eq!(skipped(&reader), skipped(&whole));
        prop_assert!(reader.intake().mixed().eq(whole.intake().mixed()));
    }

    #[test]
    fn a_value_of_a_grammar_is_a_finite_number_and_arrival_times_increase(
        input in log(),
        reading in select(&READINGS[..9]),
    ) {
        let (rows, reader) = read(&reading, &input, false, |row| (row.value.parse::<f64>(), row.time.as_microsecond()));
        prop_assert!(rows.iter().all(|(value, _)| value.as_ref().is_ok_and(|value| value.is_finite())));
        prop_assert!(rows.iter().map(|(_, time)| time).filter(|time| **time < 1000).is_sorted_by(|a, b| a < b));
        prop_assert!(!reader.intake().objective_missing(None).message.contains(char::is_control));
    }

    #[test]
    fn a_number_is_read_whole_wherever_the_writer_is_killed(
        number in r"[+-]?([0-9]{1,4}(\.[0-9]{1,4})?|\.[0-9]{1,4})([eE][+-]?[0-9]{1,2})?",
        after in select(&["", " ", ". ", ", b=1", "%", "ms/step", "]", "+0.01", "\x1b[0m"][..]),
        format in select(&["auto", "katib"][..]),
        cut: Index,
    ) {
        let (reading, line) = (reading(format, "a", &[]), format!("a={number}{after}\n"));
        prop_assert_eq!(pairs(&reading, &line), format!("a={number}"));
        let rows = read(&reading, &line.as_bytes()[..cut.index(line.len())], true, pair).0;
        prop_assert!(rows.iter().all(|row| *row == format!("a={number}")), "{rows:?}");
    }

    #[test]
    fn the_other_formats_never_panic(bytes in prop_oneof![log(), any::<Vec<u8>>()], reading in select(&READINGS[..3])) {
        let mut intake = Intake::new(&reading, Default::default());
        let mut finite = |row: &Observation| assert!(row.value.parse().is_ok_and(f64::is_finite));
        prometheus::Samples::default().push(&bytes, &mut intake, &mut finite);
        tensorboard::read_event(&bytes, &tensorboard::TensorboardRun { path: "", name: "" }, &mut intake, &mut finite);
    }
}
