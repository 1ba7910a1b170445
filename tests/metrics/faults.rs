//! Ways in which a value goes wrong or missing in tools of this kind.

use serde_json::json;

use super::{pairs, rows, scan};
use crate::support::repo;

fn scan_events(metrics: &str) -> crate::Ran {
    scan(&[repo("tests/fixtures/tensorboard").to_str().unwrap(), "--metrics", metrics], "")
}

#[test]
fn nan_and_empty_values_are_never_stored() {
    assert_eq!(
        pairs(&scan(&["-", "--metrics", "loss"], "loss=0.5\nloss=nan\nloss=\n").success()),
        ["loss=0.5"]
    );
    let never = scan(&["-", "--metrics", "loss"], "loss=nan\nloss=\n");
    assert_eq!((never.code, never.stdout.as_str()), (1, ""));
    assert!(never.stderr.contains("diverged"), "{never:?}");
}

#[test]
fn a_colon_under_katib_is_quoted_with_a_filter_that_works() {
    let (args, line) = (["-", "--format", "katib", "--metrics", "val_loss"], "- val_loss: 0.7312");
    let missed = scan(&args, line);
    assert!(missed.code == 1 && missed.stderr.contains(line), "{missed:?}");
    let filter = missed.stderr.trim_end().rsplit('`').nth(1).unwrap();
    assert_eq!(
        pairs(&scan(&[&args[..], &["--filter", filter]].concat(), line)),
        ["val_loss=0.7312"]
    );
}

#[test]
fn a_filter_with_doubled_backslashes_is_shown_as_received() {
    let filter = r"([\\w-]+):\\s*(\\d+)";
    let ran = scan(&["-", "--metrics", "acc", "--filter", filter], "acc: 7\n");
    assert!(
        ran.code == 1 && ran.stderr.contains(filter) && ran.stderr.contains("doubled backslashes"),
        "{ran:?}"
    );
}

#[test]
fn no_output_is_told_apart_from_no_match() {
    let [silent, chatty] =
        ["", "hello\n"].map(|input| scan(&["-", "--metrics", "acc"], input).stderr);
    assert!(silent.contains("0 lines seen") && !silent.contains("none matched"), "{silent}");
    assert!(chatty.contains("1 line seen, none matched"), "{chatty}");
}

#[test]
fn lines_with_no_time_get_arrival_times_that_increase() {
    let before = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(1);
    let rows = rows(&scan(&["-", "--metrics", "acc"], "INFO:root:acc=0.8\nacc=0.9\n"));
    let times: Vec<jiff::Timestamp> =
        rows.iter().map(|row| row["time"].as_str().unwrap().parse().unwrap()).collect();
    assert!(before < times[0] && times[0] < times[1], "{times:?}");
    assert_eq!(rows[1]["value"], "0.9");
}

#[test]
fn fractional_seconds_are_a_fraction() {
    let ran = scan(&["-", "--format", "json"], r#"{"timestamp": 1700000000.5, "loss": 1}"#);
    assert_eq!(
        rows(&ran),
        [json!({"name": "loss", "value": "1", "time": "2023-11-14T22:13:20.500000Z"})]
    );
}

#[test]
fn both_scalar_encodings_are_read() {
    let time = "2023-11-14T22:13:20.500000Z";
    assert_eq!(
        rows(&scan_events("loss"))[0],
        json!({"name": "loss", "value": "0.9", "time": time, "step": 0})
    );
    let name = "train/epoch_accuracy";
    assert_eq!(
        rows(&scan_events(name)),
        [json!({"name": name, "value": "0.875", "time": time, "step": 3})]
    );
}

#[test]
fn a_trace_is_skipped_and_the_tags_found_are_listed() {
    let ran = scan_events("accuracy");
    assert_eq!((ran.code, ran.stdout.as_str()), (1, ""));
    assert!(ran.stderr.contains("tags found: loss, loss_scale"), "{ran:?}");
    assert!(ran.stderr.contains("list the metric as `fit/train/epoch_accuracy`"), "{ran:?}");
}

#[test]
fn tags_match_whole() {
    assert_eq!(pairs(&scan_events("loss")), ["loss=0.9", "loss=0.5", "loss=1e-7"]);
    assert_eq!(pairs(&scan_events("train/loss")), ["train/loss=0.75"]);
}
