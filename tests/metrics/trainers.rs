//! The default output of real trainers gives the numbers that they returned.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;

use super::{rows, scan};
use crate::support::{repo, run, trialtap};

fn fixture(path: &str) -> String {
    repo("tests/fixtures/trainers").join(path).to_str().unwrap().to_owned()
}

/// Compares each of `names`, read from the file, with what the library returned. `tolerance` is
/// the rounding of the printed numbers. Gives the steps of the first name.
#[track_caller]
fn assert_reads_what_is_returned(file: &str, names: &[&str], tolerance: f64) -> Vec<Value> {
    let (folder, _) = file.split_once('/').unwrap();
    let returned = fs::read(fixture(&format!("{folder}/returned.json"))).unwrap();
    let returned: BTreeMap<String, Vec<f64>> = serde_json::from_slice(&returned).unwrap();
    let ran = scan(&[&fixture(file), "--metrics", &names.join(",")], "").success();
    assert_eq!(ran.stderr, "", "{file}");
    let rows = rows(&ran);
    let rows_of = |name| rows.iter().filter(move |row| row["name"] == name);
    for name in names {
        let read: Vec<f64> =
            rows_of(*name).map(|row| row["value"].as_str().unwrap().parse().unwrap()).collect();
        let expected = &returned[*name];
        let is_close = |(read, expected): (&f64, &f64)| (read - expected).abs() <= tolerance;
        assert!(
            read.len() == expected.len() && read.iter().zip(expected).all(is_close),
            "{file}: {name} is {read:?}, not {expected:?}"
        );
    }
    rows_of(names[0]).map(|row| row["step"].clone()).collect()
}

#[test]
fn keras_gives_one_value_an_epoch() {
    let names = ["accuracy", "loss", "val_accuracy", "val_loss"];
    assert_eq!(assert_reads_what_is_returned("keras/output.log", &names, 5.1e-5), [1, 2, 3, 4]);
    assert_eq!(assert_reads_what_is_returned("keras/keras.csv", &names, 0.0), [0, 1, 2, 3]);
}

#[test]
fn lightning_gives_its_bar_its_test_table_and_its_file() {
    let bar = assert_reads_what_is_returned("lightning-tqdm/output.log", &["val_loss"], 5.1e-4);
    assert_eq!(bar, [0, 1, 2, 3]);
    assert_reads_what_is_returned("lightning-rich/output.log", &["test_acc", "test_loss"], 0.0);
    let file =
        assert_reads_what_is_returned("lightning-rich/metrics.csv", &["val_loss", "test_acc"], 0.0);
    assert_eq!(file, [29, 59, 89, 119]);
}

#[test]
fn scikit_learn_gives_its_lines_its_table_and_its_report() {
    assert_eq!(
        assert_reads_what_is_returned("sklearn/output.log", &["loss"], 5.1e-9),
        [1, 2, 3, 4, 5, 6, 7]
    );
    assert_eq!(
        assert_reads_what_is_returned("sklearn/output.log", &["Train Loss"], 5.1e-5),
        [1, 2, 3, 4, 5]
    );
    assert_reads_what_is_returned("sklearn/output.log", &["score"], 5.1e-4);
    assert_reads_what_is_returned("sklearn/output.log", &["accuracy"], 5.1e-3);
}

#[test]
fn stable_baselines_gives_its_box_and_its_file() {
    let names = ["rollout/ep_rew_mean", "train/loss", "train/value_loss"];
    assert_reads_what_is_returned("stable-baselines/output.log", &names[..2], 0.051);
    assert_reads_what_is_returned("stable-baselines/output.log", &names[2..], 0.51);
    assert_eq!(
        assert_reads_what_is_returned("stable-baselines/progress.csv", &names, 0.0),
        [256, 512, 768, 1024]
    );
}

/// Prints a fixture under a stop rule, and goes on for a while, as a trainer's teardown does.
fn status_under_rule(file: &str, rule: &str, then: &str) -> Value {
    let directory = tempfile::tempdir().unwrap();
    let script = format!("cat '{}'; {then}", fixture(file));
    let mut command = trialtap(&["run", "--stop", rule, "--dir"]);
    run(command.arg(directory.path()).args(["--", "sh", "-c", &script])).success();
    run(trialtap(&["status", "-o", "json"]).arg(directory.path())).json()
}

#[test]
fn no_rule_is_met_by_a_batch_of_keras() {
    // The third epoch's first frame shows 0.8750, and no epoch ends above 0.81.
    let status = status_under_rule("keras/output.log", "accuracy>0.85", "sleep 2");
    assert_eq!(
        (&status["state"], &status["findings"]),
        (&"succeeded".into(), &serde_json::json!([]))
    );
    assert_eq!(
        status_under_rule("keras/output.log", "accuracy>0.8", "sleep 60")["state"],
        "stopped"
    );
}

#[test]
fn the_only_frame_of_lightnings_default_bar_comes_too_late_to_stop_it() {
    let status = status_under_rule("lightning-rich/output.log", "val_loss<0.5", "sleep 2");
    assert_eq!(
        (&status["state"], &status["findings"][0]["code"]),
        (&"succeeded".into(), &"StopMissed".into())
    );
    assert_eq!(
        status_under_rule("lightning-tqdm/output.log", "val_loss<0.5", "sleep 60")["state"],
        "stopped"
    );
}

#[test]
fn a_large_body_of_prose_gives_no_value() {
    let licence = fs::read_to_string(repo("LICENSE")).unwrap();
    assert!(licence.contains("loss"));
    let ran = scan(&["-", "--metrics", "loss,accuracy,score,License,Section"], licence);
    assert_eq!((ran.code, ran.stdout.as_str()), (1, ""));
}
