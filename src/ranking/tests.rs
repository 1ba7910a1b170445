use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, json};
use trialtap_core::goal::Goal;
use trialtap_metrics::{Observation, Step};

use super::*;
use crate::health::{self, Evidence, Flaw, Report, Subject};

/// A run that has succeeded, with one value for each metric, changed by a JSON merge patch.
fn run(path: &str, metrics: &[(&str, &str)], patch: Value) -> Report {
    let mut summary = json!({
        "version": 1, "outcome": "succeeded", "attempt": 1, "metrics": {}, "command": ["train"],
        "started": "2026-01-01T00:00:00Z",
    });
    for (name, value) in metrics {
        summary["metrics"][name] = json!({"min": value, "max": value, "latest": value, "count": 1});
    }
    json_patch::merge(&mut summary, &patch);
    let summary = serde_json::from_value(summary).unwrap();
    let subject =
        Subject::Directory { path, summary: &summary, nearby: None, siblings: Default::default() };
    health::report(Evidence::of(subject, Timestamp::UNIX_EPOCH))
}

fn rank<T>(reports: &[Report], choices: RankingChoices, read: impl Fn(&Ranking) -> T) -> T {
    read(&Ranking::of(&reports.iter().collect::<Vec<_>>(), &choices))
}

fn criterion(reports: &[Report], metrics: &[&str], goal: Option<Goal>) -> Value {
    let metrics = metrics.iter().map(|name| (*name).to_owned()).collect();
    rank(reports, RankingChoices { metrics, goal }, |ranking| {
        let criterion = ranking.criterion.as_ref().unwrap();
        let best = ranking.best().map(|run| run.label);
        json!([criterion.objective, criterion.goal, criterion.goal_source, best])
    })
}

#[test]
fn a_flawed_run_is_never_the_best_however_good_its_value() {
    let skipped =
        json!([{"code": "InputSkipped", "message": "skipped values that are not finite: 1"}]);
    let reports = [
        run("d/none", &[], json!({})),
        run("d/failed", &[("acc", "0.99")], json!({"outcome": "failed"})),
        run(
            "d/cut",
            &[("acc", "0.98")],
            json!({"findings": [{"code": "Interrupted", "message": ""}]}),
        ),
        run("d/nan", &[("acc", "0.97")], json!({"not_finite": ["acc"]})),
        run("d/loss", &[("acc", "0.96")], json!({"not_finite": ["train_loss"]})),
        run("d/old", &[("acc", "0.95")], json!({"started": null, "findings": skipped})),
        run("d/unwrapped", &[("acc", "0.94")], json!({"outcome": "unknown"})),
        run("d/worse", &[("acc", "1e-1")], json!({"findings": skipped})),
        run("d/good", &[("acc", "0.5")], json!({"not_finite": ["grad_norm"]})),
    ];
    let rows = rank(&reports, RankingChoices::default(), |ranking| {
        let rows =
            ranking.runs.iter().map(|run| (run.label.to_owned(), run.verdict.flaw(), run.is_best));
        rows.collect::<Vec<_>>()
    });
    let expected = [
        ("good", None, true),
        ("worse", None, false),
        ("failed", Some(Flaw::Failed), false),
        ("cut", Some(Flaw::Interrupted), false),
        ("nan", Some(Flaw::Diverged), false),
        ("loss", Some(Flaw::Diverged), false),
        ("old", Some(Flaw::PerhapsDiverged), false),
        ("unwrapped", Some(Flaw::UnknownEnd), false),
        ("none", Some(Flaw::NoObjective), false),
    ];
    assert_eq!(rows, expected.map(|(label, flaw, is_best)| (label.to_owned(), flaw, is_best)));
    assert_eq!(criterion(&reports[..7], &[], None)[3], Value::Null);
}

#[test]
fn the_goal_comes_from_the_flag_then_the_runs_and_then_the_name() {
    let pair = |first: Value, second: Value| {
        let metrics = |value| [("score", value), ("loss", value)];
        [run("a", &metrics("1"), first), run("b", &metrics("2"), second)]
    };
    let with = |goal: Value| json!({"objective": "score", "goal": goal});
    let plain = pair(with(Value::Null), with(Value::Null));
    assert_eq!(criterion(&plain, &[], None), json!(["score", null, "unknown", null]));
    assert_eq!(criterion(&plain, &["loss"], None), json!(["loss", "minimize", "name", "a"]));

    let own = pair(with(json!("maximize")), with(Value::Null));
    assert_eq!(criterion(&own, &[], None), json!(["score", "maximize", "runs", "b"]));
    assert_eq!(criterion(&own, &["loss"], None), json!(["loss", "minimize", "name", "a"]));
    assert_eq!(
        criterion(&own, &[], Some(Goal::Minimize)),
        json!(["score", "minimize", "flag", "a"])
    );

    let opposite = pair(with(json!("maximize")), with(json!("minimize")));
    assert_eq!(criterion(&opposite, &[], None), json!(["score", null, "conflict", null]));
}

#[test]
fn with_no_objective_a_metric_of_validation_is_picked_that_fits_the_goal() {
    let all = [("epoch", "3"), ("loss", "1"), ("val_loss", "2"), ("val_acc", "0.5")];
    let crashed = || run("crashed", &all[..2], json!({"outcome": "failed"}));
    let reports = [crashed(), crashed(), run("whole", &all, json!({}))];
    assert_eq!(criterion(&reports, &[], None)[0], "val_loss");
    assert_eq!(criterion(&reports, &[], Some(Goal::Maximize))[0], "val_acc");
}

#[test]
fn only_the_parameters_that_differ_are_shown() {
    let reports = [
        run("a", &[], json!({"parameters": {"lr": "1", "seed": "7", "wd": "1"}})),
        run("b", &[], json!({"parameters": {"lr": "2", "seed": "7", "wd": "2", "amp": "true"}})),
        run("unknown", &[], json!({"command": null})),
    ];
    let names =
        rank(&reports, RankingChoices::default(), |ranking| ranking.parameters.all.join(" "));
    assert_eq!(names, "lr wd amp");
}

fn thinned(values: &[f64], max_points: usize, step: impl Fn(usize) -> i64) -> ThinnedSeries {
    let mut series = ThinnedSeries::new(max_points);
    for (at, value) in values.iter().enumerate() {
        let (value, step) = (&value.to_string(), Some(Step::Whole(step(at))));
        series.add(
            1,
            &Observation::new(
                "loss",
                trialtap_metrics::Value::Printed(value),
                Timestamp::UNIX_EPOCH,
                step,
            ),
        );
    }
    series
}

#[test]
fn steps_are_the_axis_only_if_they_tell_the_values_apart() {
    let follows = |step: fn(usize) -> i64| thinned(&[0.5; 100], 20, step).follows_steps();
    assert!(follows(|at| at as i64));
    assert!(!follows(|at| at as i64 / 50));
    assert!(!follows(|at| at as i64 % 50));
}

proptest! {
    #[test]
    fn thinning_keeps_the_ends_and_every_lone_spike(
        length in 1..3000_usize,
        max_points in 40..200_usize,
        offset in 0..500_usize,
    ) {
        let is_spike = |at: usize| at % 500 == offset;
        let value = |at: usize| if is_spike(at) { [9.0, -9.0][at / 500 % 2] } else { 1.0 };
        let values: Vec<f64> = (0..length).map(value).collect();
        let series = thinned(&values, max_points, |at| at as i64);
        let kept: Vec<usize> = series.points().iter().map(|it| it.ordinal as usize - 1).collect();

        prop_assert!(kept.len() <= max_points + 2);
        prop_assert!(length > max_points - 4 || kept.len() == length);
        for at in (0..length).filter(|&at| is_spike(at)).chain([0, length - 1]) {
            prop_assert!(kept.contains(&at), "{at} is missing");
        }
        prop_assert!(series.points().iter().all(|it| it.number == values[it.ordinal as usize - 1]));
    }
}
