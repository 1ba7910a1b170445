use proptest::prelude::*;
use trialtap_core::finding::FindingCode;

use super::*;

/// The values of `loss`, and whether the lines were found to be mixed.
fn losses(input: &str) -> (Vec<String>, bool) {
    let (values, reader) =
        read(&reading("auto", "loss", &[]), input.as_bytes(), false, |row| row.value.to_string());
    (values, reader.noticed().shuffle().is_some())
}

#[test]
fn a_mixed_line_gives_no_value_even_if_the_proof_comes_later() {
    let whole = "1 step 7 loss: 1.5000\n".repeat(40);
    for input in [
        "2 step 25 loss: 0 1.1001\nstep 3 loss: 1.5000\n".to_owned(),
        format!("{whole}2 step 25 loss: 0 1.1001\n{whole}step 3 loss: 1.5000\n"),
        format!("{whole}2 step 25 loss: 31.1001\n step 3 loss: 1.5000\n"),
        format!("2 step 25 loss: 0 step 3 loss: 1.5000\n{whole}"),
        "0: loss=1.21: loss=1.5000\n\n".to_owned(),
        "rankrank 0 step 1 0 loss: 1 step2.6888\n 0 loss: 1.5000\n".to_owned(),
        "step  loss  acc\n0  1.5000  0.5\n5  51.899    0.51.8099\n  0.5\n".to_owned(),
        "step,loss,acc\n0,1.5000,0.5\n2,2.30190,0.5,\n2.6888,0.5\n".to_owned(),
        "step  loss  acc\n0  1.5000  0.5\n  2  2.68881.9701    0.50.5\n\n".to_owned(),
        "step,loss,acc\n0,1.5000,0.5\n146,1462.4632,0.5\n,1.5000,0.5\n".to_owned(),
        "step,loss,acc\n0,1.5000,0.5\n1,1,1.2,0.5\n1.3,0.5\n1,11.25,0.5\n".to_owned(),
    ] {
        let (values, is_mixed) = losses(&input);
        assert!(is_mixed && values.iter().all(|value| value == "1.5000"), "{input:?}: {values:?}");
    }
}

#[test]
fn one_writers_lines_are_never_taken_for_mixed_ones() {
    for (input, count) in [
        ("1 loss: 0.5\n2 loss: 0.25\n\nloss: 0.125\n", 3),
        ("train loss: 1 train acc: 2\n\ntrain loss: 3 train acc: 4\n", 2),
        ("loss: 1 acc: 2\nval loss: 1 val acc: 2\nloss: 1 acc: 2\n", 3),
        ("top1: 5 top5: 9 loss: 1\n\n", 1),
        ("[{'step': 1, 'loss': 1}]\n[{'step': 1, 'loss': 3}, {'step': 2, 'loss': 2}]\n\n", 3),
        ("Epoch 1 loss: 0.9\nEpoch 2 loss: 0.7Epoch 2 finished\nEpoch 3 loss: 0.5\n", 3),
        ("step,loss\n1,0.9\n2,0.5,7\n3\n4,0,5\n\n5,0.25\n", 2),
        ("epoch,lr,step,loss\n0,,29,0.7\n0,,39,10.25\n,0.01,49,\n1,,59,0.5\n", 3),
        ("epoch   step   loss\n    1     10    0.9\n          20    0.8\n    2     30    0.7\n", 2),
        ("step,loss\n1,0.9\n2,0.25\n,,\n```\n", 2),
        ("loss=1 loss=2\r\nloss=3\r\n", 3),
        ("9 loss 0.5\n10 loss 0.25\n 9 loss 0.5\n", 3),
    ] {
        assert_eq!((losses(input).0.len(), losses(input).1), (count, false), "{input:?}");
    }
}

#[test]
fn whole_lines_pass_again_after_a_mix() {
    let whole: String =
        (0..2000).map(|step| format!("1 step {step} loss: 1.{step:04}\n")).collect();
    let (values, is_mixed) =
        losses(&format!("2 step 25 loss: 0 1.1001\nstep 3 loss: 1.5000\n{whole}final loss: 7.5\n"));
    assert!(is_mixed && values.len() >= 1999, "{}", values.len());
    assert_eq!(values.last().unwrap(), "7.5");
}

#[test]
fn a_suspect_waits_only_for_a_moment() {
    let mut reader = reader_of(&reading("auto", "loss", &[]), Default::default());
    let mut values_at = |milliseconds: i64, input: &str| {
        let mut values = Vec::new();
        reader.intake.set_time(jiff::Timestamp::from_millisecond(milliseconds).unwrap());
        reader.push(input.as_bytes(), &mut |row| values.push(pair(row)));
        reader.release_by_time(&mut |row| values.push(pair(row)));
        values.join(" ")
    };
    assert_eq!(values_at(0, "loss=3\n0 step 1 loss: 0.5\nloss=2\n"), "loss=3");
    assert_eq!(values_at(400, ""), "");
    assert_eq!(values_at(600, ""), "loss=0.5 loss=2");
    assert_eq!(values_at(700, "0 step 2 loss: 0.4\n"), "loss=0.4");
}

#[test]
fn the_finding_names_the_setting_unless_that_is_set() {
    let mut spec = Spec::new(reading("auto", "loss", &[]));
    let message = |spec: &Spec| {
        let found = findings(spec, "0 loss: 1 loss: 1.3\n")
            .into_iter()
            .find(|finding| finding.code == FindingCode::LinesInterleaved);
        found.unwrap().message
    };
    assert!(message(&spec).contains("set the annotation trialtap.dev/split-writers"));
    spec.split_writers = true;
    assert!(message(&spec).contains("threads"));
}

proptest! {
    /// Each writer's pieces come in order, and `turns` says whose come next and how many.
    #[test]
    fn whatever_the_turns_of_eight_writers_no_count_passes_for_a_loss(
        turns in prop::collection::vec((0..8_usize, prop_oneof![1..4_usize, 1..200_usize]), 1..120),
    ) {
        let pieces_of = |rank: usize| {
            let line = move |step: usize| format!("{rank}| |step| |{step}| |loss:| |2.{rank}{step:03}|\n");
            (0..40).flat_map(move |step| line(step).split('|').map(str::to_owned).collect::<Vec<_>>())
        };
        let mut writers: Vec<_> = (0..8).map(pieces_of).collect();
        let to_the_end = (0..8).map(|rank| (rank, usize::MAX));
        let mut input = String::new();
        for (rank, count) in turns.into_iter().chain(to_the_end) {
            input.extend(writers[rank].by_ref().take(count));
        }
        let (values, is_mixed) = losses(&input);
        prop_assert!(values.iter().all(|value| value.starts_with("2.") && value.len() == 6), "{values:?}");
        prop_assert!(is_mixed || values.len() == 8 * 40, "{input}");
    }
}
