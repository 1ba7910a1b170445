//! Real unbuffered Python processes that share one standard output.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::rig::finding;
use crate::support::{python, repo, run, trialtap};

/// Runs 8 ranks of 500 steps under a rule that none of their losses meets. True if the result is
/// exact. If it is not, it must have the finding, and no value that is not a loss.
fn run_ranks(style: &str, flags: &[&str]) -> bool {
    let scratch = TempDir::new().unwrap();
    let (directory, printed) = (scratch.path().join("run"), scratch.path().join("printed.json"));
    let mut command = trialtap(&["run", "--metrics", "loss", "--stop", "loss<0.1", "--dir"]);
    command.arg(&directory).args(flags).arg("--").arg(python().get_program()).arg("-u");
    run(command
        .arg(repo("tests/interop/libraries/ranks.py"))
        .args([style, "8", "500"])
        .arg(&printed))
    .success();

    let status = run(trialtap(&["status", "-o", "json"]).arg(&directory)).json();
    assert!(
        status["state"] == "succeeded" && finding(&status, "StopMissed").is_none(),
        "{status:#}"
    );
    let log = fs::read_to_string(directory.join("1/log.jsonl")).unwrap();
    let value_of =
        |row: &str| Some(serde_json::from_str::<Value>(row).ok()?["value"].as_str()?.to_owned());
    let mut stored: Vec<_> = log.lines().filter_map(value_of).collect();
    let mut printed: Vec<String> = serde_json::from_slice(&fs::read(printed).unwrap()).unwrap();
    let losses = BTreeSet::from_iter(&printed);
    let false_values: Vec<_> = stored.iter().filter(|value| !losses.contains(value)).collect();
    assert!(false_values.is_empty(), "{style}: {false_values:?}");

    stored.sort();
    printed.sort();
    assert!(stored == printed || finding(&status, "LinesInterleaved").is_some(), "{status:#}");
    stored == printed
}

#[test]
#[ignore = "needs Python: run `make interop`"]
fn eight_ranks_are_never_stopped_by_a_loss_that_nobody_printed() {
    let styles = ["words"; 50].into_iter().chain(["named", "pair", "prefixed"].repeat(5));
    let exact_runs = styles.filter(|style| run_ranks(style, &[])).count();
    assert!(exact_runs < 65, "no run mixed its lines, so this has tested nothing");
}

#[test]
#[ignore = "needs Python: run `make interop`"]
fn with_split_writers_every_value_of_eight_ranks_is_exact() {
    for style in ["words"; 50].into_iter().chain(["named", "pair", "prefixed", "rows", "columns"]) {
        assert!(run_ranks(style, &["--split-writers"]), "{style}");
    }
}
