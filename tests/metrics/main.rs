//! Reading metrics, through `scan` and `run`.
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod encodings;
mod faults;
mod memory;
mod messages;
mod scan;
mod trainers;

use serde_json::Value;
use support::{Ran, run_with_input, trialtap};

fn scan(args: &[&str], input: impl AsRef<[u8]>) -> Ran {
    run_with_input(trialtap(&["scan", "-o", "jsonl"]).args(args), input.as_ref())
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
    expect: Vec<[String; 2]>,
    steps: Option<Vec<Value>>,
    hint: Option<String>,
}

fn assert_cases_hold(json: &str) {
    for case in serde_json::from_str::<Vec<Case>>(json).unwrap() {
        let metrics = case.metrics.join(",");
        let mut args = vec!["-", "--format", &case.format, "--metrics", &metrics];
        args.extend(case.filters.iter().flat_map(|filter| ["--filter", filter]));
        let ran = scan(&args, &case.input);
        let expected: Vec<_> = case.expect.iter().map(|pair| pair.join("=")).collect();
        assert_eq!(pairs(&ran), expected, "{}", case.id);
        if let Some(expected) = case.steps {
            let steps: Vec<_> = rows(&ran).iter().map(|row| row["step"].clone()).collect();
            assert_eq!(steps, expected, "{}", case.id);
        }
        assert_eq!(ran.code, i32::from(case.expect.is_empty()), "{}: {ran:?}", case.id);
        assert!(ran.stderr.contains(&case.hint.unwrap_or_default()), "{}: {ran:?}", case.id);
    }
}

#[test]
fn every_sample_log_gives_its_values_or_its_hint() {
    assert_cases_hold(include_str!("../fixtures/logs.json"));
}

#[test]
fn every_sample_of_a_trainers_layout_gives_its_values_and_steps() {
    assert_cases_hold(include_str!("../fixtures/layouts.json"));
}
