//! Reading metrics, through `scan` and `run`.
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod encodings;
mod faults;
mod filters;
mod memory;
mod messages;
mod scan;
mod series;
mod trainers;

use std::path::Path;

use serde_json::{Value, json};
use support::{Ran, run, run_with_input, trialtap};

fn scan(args: &[&str], input: impl AsRef<[u8]>) -> Ran {
    run_with_input(trialtap(&["scan", "-o", "jsonl"]).args(args), input.as_ref())
}

/// Runs a command that prints `output`, and keeps the run in `directory`.
fn print_in_run(directory: &Path, flags: &[&str], output: &str) {
    let mut command = trialtap(&["run", "--dir"]);
    run(command.arg(directory).args(flags).args(["--", "printf", "%s", output])).success();
}

fn status_of(flags: &[&str], output: &str) -> Value {
    let directory = tempfile::tempdir().unwrap();
    print_in_run(directory.path(), flags, output);
    run(trialtap(&["status", "-o", "json"]).arg(directory.path())).json()
}

fn rows(ran: &Ran) -> Vec<Value> {
    ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn pairs(ran: &Ran) -> Vec<String> {
    rows(ran)
        .iter()
        .map(|row| format!("{}={}", row["name"].as_str().unwrap(), row["value"].as_str().unwrap()))
        .collect()
}

#[derive(serde::Deserialize)]
struct Case {
    id: String,
    format: String,
    metrics: Vec<String>,
    #[serde(default)]
    filters: Vec<String>,
    input: String,
    expect: Option<Vec<[String; 2]>>,
    /// A list, or `"rising"`.
    steps: Option<Value>,
    hint: Option<String>,
    /// The values that must each make one series, and which of those is the objective.
    #[serde(default)]
    series: Vec<Vec<String>>,
    objective: Option<usize>,
}

fn assert_cases_hold(json: &str) {
    for case in serde_json::from_str::<Vec<Case>>(json).unwrap() {
        let metrics = case.metrics.join(",");
        let mut args = vec!["-", "--format", &case.format, "--metrics", &metrics];
        args.extend(case.filters.iter().flat_map(|filter| ["--filter", filter]));
        let ran = scan(&args, &case.input);
        let mut rows = rows(&ran);
        let values_of = |name: &Value| -> Vec<_> {
            rows.iter().filter(|row| row["name"] == *name).map(|row| row["value"].clone()).collect()
        };
        for values in &case.series {
            let is_there = rows.iter().any(|row| values_of(&row["name"]) == *values);
            assert!(is_there && ran.stderr.is_empty(), "{}: {values:?} in {ran:?}", case.id);
        }
        if let Some(objective) = case.objective {
            let status = status_of(&["--metrics", &metrics], &case.input);
            assert_eq!(values_of(&status["objective"]), case.series[objective], "{}", case.id);
        }

        let Some(expected) = case.expect else { continue };
        rows.retain(|row| !row["name"].as_str().unwrap().starts_with("avg/"));
        let found: Vec<_> = rows.iter().map(|row| json!([row["name"], row["value"]])).collect();
        assert_eq!(json!(found), json!(expected), "{}", case.id);
        let steps: Vec<_> = rows.iter().map(|row| row["step"].clone()).collect();
        match case.steps {
            Some(Value::Array(expected)) => assert_eq!(steps, expected, "{}", case.id),
            Some(_) => {
                assert!(steps.iter().map(|it| it.as_f64().unwrap()).is_sorted_by(|a, b| a < b))
            }
            None => {}
        }
        assert_eq!(ran.code, i32::from(expected.is_empty()), "{}: {ran:?}", case.id);
        assert!(ran.stderr.contains(&case.hint.unwrap_or_default()), "{}: {ran:?}", case.id);
    }
}

#[test]
fn every_sample_of_several_series_gives_each_apart() {
    assert_cases_hold(include_str!("../fixtures/series.json"));
}

#[test]
fn every_sample_log_gives_its_values_or_its_hint() {
    assert_cases_hold(include_str!("../fixtures/logs.json"));
}

#[test]
fn every_sample_of_a_trainers_layout_gives_its_values_and_steps() {
    assert_cases_hold(include_str!("../fixtures/layouts.json"));
}
