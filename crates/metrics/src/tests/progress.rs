//! Progress and time left, on a clock that the test gives.

use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use trialtap_core::summary::Outcome;

use super::restored;
use crate::ProgressTracker;

fn at(seconds: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_secs(seconds)
}

/// Reads each line at its time in seconds, with a restart after each.
fn tracked<'a>(lines: impl IntoIterator<Item = (i64, &'a str)>) -> ProgressTracker {
    lines.into_iter().fold(ProgressTracker::default(), |mut tracker, (seconds, line)| {
        tracker.read(format!("{line}\n").as_bytes(), at(seconds));
        restored(&tracker)
    })
}

fn percent(log: &str, outcome: Outcome) -> Option<u8> {
    Some(tracked(log.lines().map(|line| (0, line))).progress(outcome)?.percent)
}

#[test]
fn a_counter_is_read_in_the_usual_spellings() {
    for (log, expected) in [
        ("Epoch 3/10 loss=0.5", 30),
        ("Epoch 3/10", 20),
        ("Epoch 3/10\nEpoch 3/10 done", 30),
        ("epoch 3 of 10, loss nan", 30),
        ("Epoch 0/10\nEpoch 3/10", 30),
        ("Epoch 0/3\nEpoch 3/3", 75),
        ("step 41/9000", 0),
        ("val loss=0.3 step 4,500/9,000", 50),
        (" [2026-02-02 08:10:11] iteration      120/    4000 | consumed samples: 15360", 3),
        ("\x1b[1m Learning iteration 64/800 \x1b[0m", 8),
        ("INFO: epoch: [6/60], global_step: 1240, lr: 0.0004", 10),
        ("Iter(train) [ 50/100]  lr: 1e-3", 50),
        ("[7/50]\tloss:0.25", 14),
        (" 25%|██▌       | 50/200 [00:31<01:33,  1.60it/s]{'loss': 0.8, 'epoch': 0.5}", 25),
        ("1|7|Loss: 1.44:   2%|▏         | 9/420 [00:21<20:39,  3.00s/it]", 2),
        ("  3/50  2.44G  1.312  640: 50%|█████     | 15/31 [00:12<00:12,  2.51it/s]", 4),
        ("  3/50  2.44G  1.312  640: 50% ━━━━━━────── 15/31 2.5it/s 12s", 4),
    ] {
        assert_eq!(percent(log, Outcome::Running), Some(expected), "{log}");
    }
}

#[test]
fn the_outermost_counter_is_taken() {
    let bar = |label: &str, done, total| format!("{label} 1%|█ | {done}/{total} [00:01<00:01]\n");
    for (log, expected) in [
        ("Epoch [2/5], Step [500/600], Loss: 0.3".to_owned(), 20),
        ("Epoch 2/4\n59/60 ━━━━━━ 0s 2ms/step - loss: 0.6".to_owned(), 25),
        (bar("", 9, 10) + "Epoch 1/4 loss=0.5\n" + &bar("", 1, 10), 25),
        (bar("", 50, 200) + &bar("", 3, 4), 25),
        (bar("Batches:", 9, 10) + &bar("Epochs:", 1, 5), 20),
        ("Fold 2/5\nEpoch 9/10 loss=0.1".to_owned(), 20),
        (bar("", 7, 7) + "step 1/4", 25),
        (bar("Loading checkpoint shards:", 1, 2) + "step 1/4\nEval step 5/6", 25),
        ("epoch 1 step 5/100\nepoch 2 step 60/100".to_owned(), 60),
        ("Epoch 9/10\nEpoch 10/10\nEpoch 2/5".to_owned(), 20),
        ("step 41/100\nstep 40/100".to_owned(), 41),
        ("Epoch 8/10 loss=0.5\nbest epoch 2/10".to_owned(), 80),
    ] {
        assert_eq!(percent(&log, Outcome::Running), Some(expected), "{log}");
    }
}

#[test]
fn there_is_no_progress_where_the_output_does_not_tell() {
    for log in [
        "step 400: train loss 1.71",
        "Test set: Average loss: 0.12, Accuracy: 7702/8000 (96%)",
        "Train Epoch: 2 [6400/50000 (13%)]\tLoss: 0.41",
        "Epoch 6:  50%|█████     | 106/212 [00:09<00:09, 22.41it/s, val_loss=0.274]",
        "Epoch 6\n 50%|█████     | 106/212 [00:09<00:09, 22.41it/s]",
        "Training epoch 0, iteration 14/499 | lr: 2.9e-05",
        "epoch 1 step 5/100\nepoch 2 step 1/100\nepoch 2 step 50/100",
        "step 90/100\nstep 10/100\nstep 20/100",
        "31/60 ━━━━━━━━━━━━━━━━━━━━ 0s 2ms/step - loss: 0.24",
        "Validation DataLoader 0:  50%|█████     | 1/2 [00:00<00:00, 92.46it/s]",
        "100%|██████████| 12/12 [00:02<00:00,  5.12it/s]",
        "step 12/25/2026, epoch 3/10s, step 11/10, epoch 1/1, step 0.5/2",
    ] {
        assert_eq!(percent(log, Outcome::Running), None, "{log}");
    }
}

#[test]
fn an_ended_run_keeps_how_far_it_came() {
    for (log, outcome, expected) in [
        ("Epoch 10/10", Outcome::Running, 90),
        ("Epoch 10/10", Outcome::Failed, 90),
        ("Epoch 10/10", Outcome::Succeeded, 100),
        ("Epoch 4/10 loss=0.5", Outcome::Succeeded, 40),
        ("100%|██████████| 12/12 [00:02<00:00,  5.12it/s]", Outcome::Succeeded, 100),
    ] {
        assert_eq!(percent(log, outcome), Some(expected), "{log}");
    }
}

#[test]
fn the_end_is_estimated_from_the_recent_pace_or_by_the_bar_itself() {
    let cases: [(&[_], _); 9] = [
        (&[(5, "Epoch 1/10")], None),
        (&[(5, "Epoch 1/10"), (5, "Epoch 2/10")], None),
        (&[(5, "Epoch 1/10"), (65, "Epoch 2/10")], Some(605)),
        (&[(5, "Epoch 1/10"), (65, "Epoch 2/10"), (99, "Epoch 2/10")], Some(605)),
        (&[(0, "step 5000/9000"), (1, "step 5010/9000")], Some(400)),
        (&[(0, "step 1/11"), (900, "step 3/11"), (960, "step 5/11")], Some(1140)),
        (&[(7, "25%|██  | 50/200 [00:31<1:01:33,  1.60it/s]")], Some(3700)),
        (
            &[
                (0, "0%|| 0/100 [00:00<?"),
                (1, "50%|| 50/100 [00:01<00:01"),
                (61, "60%|| 60/100 [01:01<00:09"),
            ],
            Some(301),
        ),
        (&[(0, "step 1/2"), (9, "step 2/2")], None),
    ];
    for (lines, expected) in cases {
        let tracker = tracked(lines.iter().copied());
        assert_eq!(
            tracker.progress(Outcome::Running).unwrap().ends_at,
            expected.map(at),
            "{lines:?}"
        );
        assert_eq!(tracker.progress(Outcome::Failed).unwrap().ends_at, None);
    }
}

#[test]
fn in_a_flood_the_last_epoch_is_still_found() {
    let flood = format!("Epoch 1/4\nEpoch 3/4\n{}", "step 5/9 loss=1\n".repeat(10_000));
    assert_eq!(tracked([(0, &*flood)]).progress(Outcome::Running).unwrap().counter, "epoch 3/4");
}

proptest! {
    #[test]
    fn any_counters_give_at_most_100_percent(
        lines in prop::collection::vec(
            (0..i64::from(i32::MAX), "(Epoch |step |epoch 1 step |9%\\|.\\| )([0-9]{1,2}|18446744073709551615)/([0-9]{1,2}|18446744073709551615)( \\[00:01<[0-9:]{1,30}| loss=0.5)?"),
            1..40,
        ),
    ) {
        let tracker = tracked(lines.iter().map(|(seconds, line)| (*seconds, line.as_str())));
        for outcome in [Outcome::Running, Outcome::Succeeded] {
            prop_assert!(tracker.progress(outcome).is_none_or(|it| it.percent <= 100));
        }
    }
}
