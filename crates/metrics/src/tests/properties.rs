use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::{Intake, prometheus};

static READINGS: LazyLock<Vec<Reading>> = LazyLock::new(|| {
    let filters = [r"(\w*)\W(.*)", r"(loss)=([\d.e-]*)"];
    let formats =
        [("auto", &[][..]), ("katib", &[]), ("json", &[]), ("csv", &[]), ("auto", &filters)];
    let with_names = |(format, filters)| {
        ["", "loss,val loss,é", "Los"].map(|names| reading(format, names, filters))
    };
    formats.into_iter().flat_map(with_names).collect()
});

/// The readings under which the layouts of [`trainers_log`] give values.
static TRAINER_READINGS: LazyLock<Vec<Reading>> = LazyLock::new(|| {
    let chosen = reading("auto", "loss", &[]).with_lines("[^1]$".parse().ok()).unwrap();
    let lists = ["", "loss", "val/loss,acc", "val loss,train.loss"]
        .map(|names| reading("auto", names, &[]));
    lists.into_iter().chain([chosen, reading("csv", "loss", &[])]).collect()
});

/// For each layout and each thing that is remembered between lines, a few lines that show it.
const TRAINER_PIECES: [&str; 32] = [
    "[rank 1] step 3 loss=0.5[rank 0] step 3 loss=0.25\n\n[rank 0] step 3 loss=0.25\n",
    "rank 0 steprank 2 loss: 1.5 \nrank 0 2step  step3  0loss:  loss:1.25 \n3.0\nrank 1 step 3 loss: 1.5\n",
    "Epoch: [1][10/20] loss 0.5 (0.75)\nEpoch: [2][0/20] loss 0.25 (0.25)\n",
    "Epoch 1 step 9 loss=0.5\nEpoch 1 done loss=0.4\nEpoch 2 step 1 loss=1e100\nEpoch 2 step 2 loss=1e999\n",
    "**** Test ****\nloss = 0.5\nfold1:\n  loss: 0.25\nfold2:\n  loss: 0.75\n",
    "Namespace(lr=0.1, loss=0.0)\nconfig:\n  loss: 2\n  name: a\nloss=1\n",
    "Traceback:\n  File \"a.py\", line 3\n    f(loss=3)\nValueError: loss=4\nloss=1\n",
    "norm 1.5 | size=3\nnorm 1.25 | size=3\nloss 0.5\n",
    "[03.24|09:57:51] Eval epoch: 4\n[03.24|09:57:52] \tloss: 0.5\n",
    "step 7 train_loss=1 val_loss=0.5 loss=1\nstep 8 train_loss=2 val_loss=0.5\n",
    "step 4: train loss 1.5, val loss 1.25\n",
    "1.5 avg loss, 0.5 acc,\n",
    "------\n| val/    |   |\n|    loss | 0.5 |\n| acc | 0.75 |\n------\n",
    "──────\n  loss    0.5\n  acc    0.75\n",
    "  Epoch   loss   acc\n  1/9   0.5   0.75\n  2/9   0.25   0.5: 100%|█| [00:01<00:00]\n",
    "| split | loss |\n|---|---|\n| all | 0.5 |\n| val | 0.25 |\n",
    "epoch,loss,acc\r\n1,0.5,\r\n2,\"0.25\",0.75\r\n3,0.5\r\n",
    "step;loss\n1;0,5\n2;0.25\n",
    "{\"train\": {\"loss\": 1}, \"val\": {\"loss\": 2}}\n",
    "{\n  \"val\": {\n    \"loss\": 2\n  },\n  \"step\": 3\n}\n",
    " {\n  \"name\": \"loss\",\n  \"value\": 3\n }\n",
    "Epoch 2/9\nloss=0.5\n[7]\tloss:0.25\n",
    "\r1/2 ━━ 1ms/step - loss: 1\x08\r2/2 ━━ 1ms/step - loss: 2\x08\x08\r2/2 ━━ 1ms/step - loss: 3\n",
    "\r50%|█| [00:01<00:01, loss=1]\r100%|█| [00:02<00:00, loss=1]\n",
    "\rloss=1\rloss=1\r\nloss=1\r\n",
    "Epoch 3/3 ━━ 9/9 0:00:01\n      loss: 0.5\n",
    "Epoch 1 ━━ 9/9 0:00:01 loss:\n                        0.5 acc:\n                        0.75\n",
    "2 step 25 loss: 0 1.5\nstep 3 loss: 1.25\n0 step 4 loss: 1.5\n",
    "loss=1.5loss=1.25\n\n",
    "rank=0 loss=1\nTest: rank=1 loss=2 (1.5)\n",
    "step 5 loss=nan\nloss=-Inf acc=0.5\nloss=0.5\nloss=inf\n",
    "\r50%|█| [00:01<00:01, loss=2]\r75%|█| [00:01<00:01, loss=nan]\r80%|█| [00:01<00:01, loss=nan]",
];

/// Stop rules and fail rules that those pieces meet at various points.
const RULES: [(&str, &str); 6] = [
    ("", ""),
    ("loss<0.3, acc>0.6 or loss>2 after 2", ""),
    ("loss not falling 2 or acc not rising 1, loss=1", ""),
    ("", "loss=nan after 3"),
    ("loss not rising 4", "loss>2.5, acc=nan"),
    ("loss<0.3 after 3", "loss<-1, loss silent 1m"),
];

/// Those pieces in any order, some of them cut short or begun in the middle.
fn trainers_log() -> impl Strategy<Value = Vec<u8>> {
    let whole = || select(&TRAINER_PIECES[..]).prop_map(|piece| piece.as_bytes().to_vec());
    let part = (whole(), any::<(Index, bool)>()).prop_map(|(mut piece, (at, keeps_start))| {
        let end = piece.split_off(at.index(piece.len()));
        if keeps_start { piece } else { end }
    });
    prop::collection::vec(prop_oneof![4 => whole(), 1 => part], 1..8)
        .prop_map(|pieces| pieces.concat())
}

fn any_log() -> impl Strategy<Value = (Vec<u8>, Reading)> {
    prop_oneof![(log(), select(&READINGS[..])), (trainers_log(), select(&TRAINER_READINGS[..]))]
}

#[test]
fn each_piece_of_a_trainers_log_gives_a_value_or_is_found_to_be_mixed() {
    for piece in TRAINER_PIECES {
        let (rows, reader) = read(&TRAINER_READINGS[1], piece.as_bytes(), false, pair);
        assert!(!rows.is_empty() || reader.noticed().shuffle().is_some(), "{piece:?}");
    }
}

/// Bytes that are often almost a metric.
fn log() -> impl Strategy<Value = Vec<u8>> {
    let words = "loss|loss=|loss=0.25|val |acc: |é|=|:| |\n|\n|\r|0|12|.|e-|,|/|'|\"|nan|\
                 tensor(|)|[|]|{|}|%|step |\x1b[1m|\x1b[|\x1b]|\x08|\u{feff}|\n{\"loss\": 1}\n|\
                 \n2026-03-04 10:15:02,4 |[00:01<|×|…|\nw.py:4: UserWarning: |\
                 \n  File \"c\", line 3\r\n|\n  loss=1|\n    loss=2| M|None";
    let word = select(words.split('|').map(|word| word.as_bytes().to_vec()).collect::<Vec<_>>());
    let piece = prop_oneof![12 => word, 1 => prop::collection::vec(any::<u8>(), 1..4)];
    prop::collection::vec(piece, 0..60).prop_map(|pieces| pieces.concat())
}

/// Reads up to each of the offsets in turn. Where that has `true`, it goes on from the saved state.
fn read_in_pieces(
    spec: &Spec,
    input: &[u8],
    cuts: &[(usize, bool)],
    cut_short: bool,
) -> (Vec<String>, TextReader, Tally) {
    let mut reader = TextReader::new(spec, TextReaderState::default());
    let (mut rows, mut tally) = (Vec::new(), Tally::new(spec));
    let mut take = |row: &Observation, tally: &mut Tally| {
        tally.record(row);
        rows.push(json(row));
    };
    let mut from = 0;
    for &(at, restart) in cuts {
        reader.push(&input[from..at], &mut |row| take(row, &mut tally));
        from = at;
        if restart {
            reader = TextReader::new(spec, restored(&reader.state()));
            tally = restored(&tally);
        }
    }
    reader.finish(last_line(cut_short), &mut |row| take(row, &mut tally));
    reader.intake.finish(&mut |row| take(row, &mut tally));
    (rows, reader, tally)
}

proptest! {
    #[test]
    fn neither_the_size_of_reads_nor_a_restart_changes_the_result(
        (input, reading) in any_log(),
        cuts in prop::collection::vec(any::<(Index, bool)>(), 0..30),
        cut_short: bool,
        (stop, fail) in select(&RULES[..]),
    ) {
        let mut spec = Spec::new(reading);
        (spec.stop, spec.fail) = (stop.parse().unwrap(), fail.parse().unwrap());
        let to_offset = |(at, restart): &(Index, bool)| (at.index(input.len() + 1), *restart);
        let mut cuts: Vec<_> = cuts.iter().map(to_offset).collect();
        cuts.sort_unstable();
        cuts.push((input.len(), true));

        let at_once = [(input.len(), false)];
        let (expected, whole, whole_tally) = read_in_pieces(&spec, &input, &at_once, cut_short);
        let (rows, reader, tally) = read_in_pieces(&spec, &input, &cuts, cut_short);
        prop_assert_eq!(&rows, &expected);
        prop_assert_eq!(tally.divergence(false), whole_tally.divergence(false));
        prop_assert_eq!(tally, whole_tally);
        prop_assert_eq!(reader.noticed(), whole.noticed());
        prop_assert_eq!(skipped(&reader), skipped(&whole));
        prop_assert!(reader.intake.mixed().eq(whole.intake.mixed()));
    }

    #[test]
    fn a_value_of_a_layout_is_a_finite_number_and_arrival_times_increase(
        (input, reading) in any_log().prop_filter("filters", |(_, reading)| reading.filters().is_empty()),
    ) {
        let value_and_time = |row: &Observation| (row.value.to_string(), row.time.as_microsecond());
        let (rows, _) = read(&reading, &input, false, value_and_time);
        prop_assert!(rows.iter().all(|(value, _)| value.parse().is_ok_and(f64::is_finite)));
        // The clock was never set, so arrival times count from 1970, unlike printed ones.
        let arrival_times = rows.iter().map(|(_, time)| time).filter(|time| **time < 1000);
        let has_waited = reading.metrics().as_slice().is_empty();
        prop_assert!(has_waited || arrival_times.is_sorted_by(|a, b| a < b));
        for finding in findings(&Spec::new(reading), &input) {
            prop_assert!(!finding.message.contains(char::is_control), "{finding:?}");
        }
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
    fn a_scrape_gives_its_sample_and_only_finite_numbers_whatever_comes_before(
        noise in prop_oneof![log(), any::<Vec<u8>>()],
        reading in select(&READINGS[..2]),
    ) {
        let body = [&noise[..], b"\nloss{split=\"val\"} 0.75\n"].concat();
        let mut intake = Intake::new(&reading, &[], Default::default());
        let mut values = Vec::new();
        let mut emit = |row: &Observation| {
            values.extend(row.value.printed().is_some().then(|| row.value.to_string()));
        };
        prometheus::Samples::default().push(&body, &mut intake, &mut emit);
        prop_assert!(values.iter().all(|value| value.parse().is_ok_and(f64::is_finite)));
        prop_assert_eq!(values.last().map(String::as_str), Some("0.75"));
    }
}
