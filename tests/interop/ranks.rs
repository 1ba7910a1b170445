//! Real unbuffered Python processes that share one standard output.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::rig::finding;
use crate::support::{python, repo, run, trialtap};

/// The losses of each series and of each rank, in order.
struct Losses {
    stored: BTreeMap<String, Vec<String>>,
    printed: Vec<Vec<String>>,
    are_said_to_be_missing: bool,
    has_finding: bool,
}

/// Runs 8 ranks of 500 steps, with `pipe` after them, under a rule that none of their losses meets.
fn run_ranks(style: &str, pipe: &str, flags: &[&str]) -> Losses {
    let scratch = TempDir::new().unwrap();
    let (directory, printed) = (scratch.path().join("run"), scratch.path().join("printed.json"));
    let mut command = trialtap(&["run", "--metrics", "loss", "--stop", "loss<0.1", "--dir"]);
    command.arg(&directory).args(flags).args(["--", "sh", "-c", &format!(r#""$@" {pipe}"#), "sh"]);
    command.arg(python().get_program()).arg("-u").arg(repo("tests/interop/libraries/ranks.py"));
    run(command.args([style, "8", "500"]).arg(&printed)).success();

    let status = run(trialtap(&["status", "-o", "json"]).arg(&directory)).json();
    assert!(
        status["state"] == "succeeded" && finding(&status, "StopMissed").is_none(),
        "{status:#}"
    );
    let mut stored: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for row in fs::read_to_string(directory.join("1/log.jsonl")).unwrap().lines() {
        let row: Value = serde_json::from_str(row).unwrap();
        if let (Some(name), Some(value)) = (row["name"].as_str(), row["value"].as_str()) {
            stored.entry(name.to_owned()).or_default().push(value.to_owned());
        }
    }
    Losses {
        stored,
        has_finding: status["findings"] != serde_json::json!([]),
        printed: serde_json::from_slice(&fs::read(printed).unwrap()).unwrap(),
        // A few shuffled rows can't be told from one writer's broken ones.
        are_said_to_be_missing: finding(&status, "LinesInterleaved").is_some()
            || (matches!(style, "rows" | "columns") && finding(&status, "InputSkipped").is_some()),
    }
}

impl Losses {
    /// True if every value is there. If not, that must be said, and no value may be false.
    fn are_complete(&self, style: &str) -> bool {
        let (stored, printed) = (self.stored.values().flatten(), self.printed.iter().flatten());
        let losses = BTreeSet::from_iter(printed.clone());
        let false_values = Vec::from_iter(stored.clone().filter(|value| !losses.contains(value)));
        assert!(false_values.is_empty(), "{style}: {false_values:?}");
        // Two ranks that name none may have the same loss at the same step, which counts once.
        let is_complete =
            BTreeSet::from_iter(stored.clone()) == losses && stored.count() + 2 >= printed.count();
        assert!(is_complete || self.are_said_to_be_missing, "{style}");
        is_complete
    }
}

#[test]
#[ignore = "needs Python: run `make interop`"]
fn eight_ranks_that_print_one_string_each_give_every_value_in_eight_series() {
    for pipe in ["", "| tee /dev/null"].repeat(50) {
        let losses = run_ranks("string", pipe, &[]);
        assert!(losses.stored.len() == 8 && !losses.has_finding, "{pipe}");
        let stored = BTreeSet::from_iter(losses.stored.into_values());
        assert!(stored == BTreeSet::from_iter(losses.printed), "{pipe}");
    }
}

#[test]
#[ignore = "needs Python: run `make interop`"]
fn eight_ranks_never_give_a_loss_that_nobody_printed() {
    let styles = ["words", "named", "rows", "columns"].repeat(8);
    let styles = styles.into_iter().chain(["pair", "prefixed"].repeat(5));
    let complete = styles.filter(|style| run_ranks(style, "", &[]).are_complete(style)).count();
    assert!(complete < 42, "no run shuffled its lines, so this has tested nothing");
}

#[test]
#[ignore = "needs Python: run `make interop`"]
fn with_split_writers_every_value_of_eight_ranks_is_there() {
    for style in ["words"; 50].into_iter().chain(["named", "pair", "prefixed", "rows", "columns"]) {
        assert!(run_ranks(style, "", &["--split-writers"]).are_complete(style), "{style}");
    }
}
