//! `export` of run directories and of saved logs, and `scan` of what trialtap wrote itself.

use std::fs;

use serde_json::{Value, json};

use crate::runs::Runs;
use crate::support::{Ran, repo, run, trialtap};

/// The rows of an export as CSV, without their runs and their times.
fn rows(ran: &Ran) -> Vec<String> {
    let mut lines = ran.stdout.lines();
    assert_eq!(lines.next(), Some("run,attempt,name,step,time,value"), "{ran:?}");
    let short = |line: &str| {
        let cells: Vec<_> = line.split(',').collect();
        assert!(cells[4].parse::<jiff::Timestamp>().is_ok(), "{line}");
        [cells[1], cells[2], cells[3], cells[5]].join(" ")
    };
    lines.map(short).collect()
}

#[test]
fn every_attempt_is_exported_in_order_with_its_values_as_printed() {
    let runs = Runs::new();
    runs.add("d", &[], "echo epoch 1 loss=0.90 gain=-1e-3; exit 1", &[]);
    runs.add("d", &[], r#"echo '{"epoch": 1.5, "=x": 2}'"#, &[]);
    let ran = runs.ask(&["export", "d"]).success();
    let expected = ["1 loss 1 0.90", "1 gain 1 -1e-3", "2 epoch 1.5 1.5", "2 '=x 1.5 2"];
    assert_eq!((rows(&ran), ran.stderr.as_str()), (expected.map(String::from).to_vec(), ""));

    let lines = runs.ask(&["export", "d", "-o", "jsonl"]).success().stdout;
    let mut last: Value = serde_json::from_str(lines.lines().last().unwrap()).unwrap();
    last["time"].take();
    let expected =
        json!({"run": "d", "attempt": 2, "name": "=x", "step": 1.5, "time": null, "value": "2"});
    assert_eq!(last, expected);
}

#[test]
fn a_record_of_several_segments_is_whole_and_a_damaged_one_says_what_it_lacks() {
    let runs = Runs::new();
    let script = r#"seq -f 'loss=0.%040.0f' 200000"#;
    run(runs
        .command(&["run", "--dir", "d", "--metrics", "loss", "--", "sh", "-c", script])
        .stdout(std::process::Stdio::null()));
    let names = fs::read_dir(runs.path("d/1")).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(names.filter(|name| name.to_string_lossy().starts_with("record.")).count() > 1);
    let whole = runs.ask(&["export", "d"]).success();
    let numbers = whole
        .stdout
        .lines()
        .skip(1)
        .map(|line| line.rsplit('.').next().unwrap().parse::<u32>().unwrap());
    assert!(numbers.eq(1..=200_000) && whole.stderr.is_empty(), "{}", whole.stderr);

    fs::File::options()
        .write(true)
        .open(runs.path("d/1/record.0"))
        .unwrap()
        .set_len(100_000)
        .unwrap();
    let cut = runs.ask(&["export", "d"]).success();
    let found = cut.stdout.lines().count() - 1;
    assert!(cut.stderr.contains(&format!("only {found} of its 200000 values")), "{}", cut.stderr);
    assert_eq!(cut.stdout.lines().last(), whole.stdout.lines().last());
}

#[test]
fn the_run_directories_of_the_first_release_are_exported_as_far_as_they_hold_values() {
    let export = |name: &str| {
        run(trialtap(&["export"]).arg(repo("tests/fixtures/released").join(name))).success()
    };
    let local = export("finished");
    assert_eq!(rows(&local), ["1 loss  0.90", "1 loss  0.25", "1 loss  0.50"]);
    assert_eq!(local.stderr, "");
    assert_eq!(rows(&export("trial/run")), ["1 loss  0.9", "1 accuracy  0.1", "1 loss  0.2"]);
    let in_pod = export("output/run");
    assert!(
        rows(&in_pod).is_empty() && in_pod.stderr.contains("only in the sidecar's log"),
        "{in_pod:?}"
    );
}

#[test]
fn scan_points_from_trialtaps_own_files_to_a_command_that_reads_them() {
    let runs = Runs::new();
    runs.add("d", &[], "echo loss=0.5", &[]);
    let log = fs::read_to_string(runs.path("d/1/log.jsonl")).unwrap();
    fs::write(runs.path("saved.log"), format!("\u{feff}\r\n{}", log.replace('\n', "\r\n")))
        .unwrap();
    for path in ["d", "d/1/log.jsonl", "saved.log"] {
        let scanned = runs.ask(&["scan", path]);
        assert_eq!((scanned.code, scanned.stdout.as_str()), (1, ""), "{scanned:?}");
        assert!(scanned.stderr.contains(&format!("`trialtap export {path}`")), "{scanned:?}");
        assert_eq!(rows(&runs.ask(&["export", path]).success()), ["1 loss  0.5"]);
    }

    fs::write(runs.path("trial.log"), format!("acc=1\n{}\n", log.lines().last().unwrap())).unwrap();
    let scanned = runs.ask(&["scan", "trial.log", "--metrics", "acc"]).success();
    assert!(
        scanned.stdout.contains("acc") && scanned.stderr.contains("export pod/NAME"),
        "{scanned:?}"
    );
    fs::write(runs.path("own.log"), "acc=1\n").unwrap();
    let refused = runs.ask(&["export", "own.log"]);
    assert!(
        refused.code == 1 && refused.stdout.is_empty() && refused.stderr.contains("scan -o jsonl"),
        "{refused:?}"
    );
}
