//! The default output of real trainers gives the numbers that they returned.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;

use super::{rows, scan, status_of};
use crate::support::{repo, run, trialtap};

fn fixture(path: &str) -> String {
    repo("tests/fixtures/trainers").join(path).to_str().unwrap().to_owned()
}

fn returned_by(folder: &str) -> BTreeMap<String, Vec<f64>> {
    serde_json::from_slice(&fs::read(fixture(&format!("{folder}/returned.json"))).unwrap()).unwrap()
}

/// `tolerance` gives the rounding with which a number is printed.
#[track_caller]
fn assert_is_returned(
    rows: &[Value],
    name: &str,
    expected: &[f64],
    tolerance: impl Fn(f64) -> f64,
) {
    let own = rows.iter().filter(|row| row["name"] == name);
    let read =
        Vec::from_iter(own.map(|row| row["value"].as_str().unwrap().parse::<f64>().unwrap()));
    let is_close = |(read, expected): (&f64, &f64)| (read - expected).abs() <= tolerance(*expected);
    assert!(
        read.len() == expected.len() && read.iter().zip(expected).all(is_close),
        "{name} is {read:?}, not {expected:?}"
    );
}

/// Compares each of `names`, read from the file, with what the library returned. Gives the steps of
/// the first name.
#[track_caller]
fn assert_reads_what_is_returned(file: &str, names: &[&str], tolerance: f64) -> Vec<Value> {
    let returned = returned_by(file.split_once('/').unwrap().0);
    let ran = scan(&[&fixture(file), "--metrics", &names.join(",")], "").success();
    assert_eq!(ran.stderr, "", "{file}");
    let rows = rows(&ran);
    names.iter().for_each(|name| assert_is_returned(&rows, name, &returned[*name], |_| tolerance));
    rows.iter().filter(|row| row["name"] == names[0]).map(|row| row["step"].clone()).collect()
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

/// With only the label, each name's own series has what the library returned under the key beside it.
#[track_caller]
fn assert_reads_with_no_list(folder: &str, names: &[(&str, &str)], tolerance: f64) {
    let output = fs::read_to_string(fixture(&format!("{folder}/output.log"))).unwrap();
    assert_eq!(status_of(&[], &output)["findings"], serde_json::json!([]), "{folder}");
    let (rows, returned) = (rows(&scan(&["-"], &output).success()), returned_by(folder));
    for (name, key) in names {
        // Transformers rounds to significant digits.
        assert_is_returned(&rows, name, &returned[*key], |it| tolerance * it.abs().max(1.0));
    }
}

#[test]
fn transformers_and_trl_give_all_that_they_return_with_no_list() {
    for folder in ["transformers", "trl", "trl-grpo"] {
        let returned = returned_by(folder);
        let names = Vec::from_iter(returned.keys().map(|name| (name.as_str(), name.as_str())));
        assert_reads_with_no_list(folder, &names, 5.1e-4);
    }
}

#[test]
fn keras_keeps_evaluate_apart_from_fit() {
    let of_fit = ["accuracy", "loss", "val_accuracy", "val_loss"].map(|name| (name, name));
    let of_evaluate = [("test/loss", "evaluate/loss"), ("test/accuracy", "evaluate/accuracy")];
    assert_reads_with_no_list("keras-evaluate", &[&of_fit[..], &of_evaluate].concat(), 5.1e-5);
}

#[test]
fn timm_is_judged_by_the_averages_that_end_its_passes() {
    let output = fs::read_to_string(fixture("timm/output.log")).unwrap();
    let unlisted = status_of(&[], &output);
    assert_eq!(unlisted["findings"], serde_json::json!([]));
    for (name, key) in
        [("avg/Acc@1", "Acc@1"), ("avg/test/Loss", "Loss"), ("avg/Loss", "Train/Loss")]
    {
        let mut returned = returned_by("timm")[key].clone();
        let mut expected = vec![returned[returned.len() - 1]];
        returned.sort_by(f64::total_cmp);
        expected.extend([returned[0], returned[returned.len() - 1]]);
        let shown = ["latest", "min", "max"].map(
            |part| serde_json::json!({"name": name, "value": unlisted["metrics"][name][part]}),
        );
        assert_is_returned(&shown, name, &expected, |_| 5.1e-3);
    }
    assert_eq!(status_of(&["--metrics", "Acc@1"], &output)["objective"], "avg/Acc@1");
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
    for list in ["loss,accuracy,score,License,Section", ""] {
        let ran = scan(&["-", "--metrics", list], &licence);
        assert_eq!((ran.code, ran.stdout.as_str()), (1, ""));
    }
}
