use trialtap_core::spec::{Goal, KatibTarget, Spec};

use super::*;
use crate::Tally;

/// The tally, and after how many values its rules were first met.
fn tally(rules: &str, goal: Option<Goal>, values: &str) -> (Tally, Option<usize>) {
    let mut spec = Spec::new(reading("auto", "loss,acc", &[]));
    spec.stop = rules.parse().unwrap();
    spec.trial = goal.map(|goal| KatibTarget {
        name: "t".into(),
        goal,
        db_manager: String::new(),
        early_stopping: None,
        sole_reporter: false,
    });
    let (mut tally, mut met) = (Tally::new(&spec), Vec::new());
    for (name, value) in values.split(' ').filter_map(|pair| pair.split_once('=')) {
        tally.record(&Observation::new(name, super::value(value), Default::default(), None));
        tally = restored(&tally);
        met.push(tally.verdict.calls_for_stop());
    }
    assert!(met.is_sorted(), "a met rule stays met");
    (tally, met.iter().position(|met| *met).map(|index| index + 1))
}

#[test]
fn rules_are_strict_stay_met_and_must_all_be_met() {
    for (rules, values, expected) in [
        ("", "loss=1", None),
        ("loss<0.1", "loss=0.1 acc=0 loss=text loss=9e-2 loss=1", Some(4)),
        ("loss=1", "loss=2 loss=1.00", Some(2)),
        ("loss<0.1, acc>0.9", "loss=0 loss=1 acc=0.9 acc=1", Some(4)),
        ("loss<1 after 3", "loss=0 acc=0 loss=0 loss=2 loss=2 loss=0", Some(6)),
        ("loss<1 after 2", "loss=0 loss=0", Some(2)),
    ] {
        assert_eq!(tally(rules, None, values).1, expected, "{rules}");
    }
}

#[test]
fn a_trials_objective_is_compared_by_its_best_value_so_far() {
    assert_eq!(tally("loss>1 after 2", Some(Goal::Minimize), "loss=0.5 loss=2 loss=3").1, None);
    assert_eq!(tally("loss>1 after 2", Some(Goal::Maximize), "loss=2 loss=0").1, Some(2));
    assert_eq!(tally("acc>1 after 2", Some(Goal::Minimize), "acc=0.5 acc=2").1, Some(2));
}

#[test]
fn a_summary_compares_numbers_and_keeps_their_text() {
    let values = "acc=text loss=9 loss=1e1 loss=10 loss=-1.7e308 loss=1.7e308 loss=.50";
    let summaries = tally("", None, values).0.summaries();
    let expected = serde_json::json!({
        "loss": {
            "min": "-1.7e308", "max": "1.7e308", "latest": ".50", "count": 6, "curve": "444074",
        },
        "acc": {"min": null, "max": null, "latest": "text", "count": 1},
    });
    assert_eq!(serde_json::to_string(&summaries).unwrap(), expected.to_string());
}

#[test]
fn a_long_series_keeps_a_short_curve_of_all_of_it() {
    let values: String = (0..1000).map(|value| format!("loss={value} ")).collect();
    let curve = tally("", None, &values).0.summaries()["loss"].curve.clone();
    assert!((24..=49).contains(&curve.len()) && curve.as_bytes().is_sorted(), "{curve}");
    assert!(curve.starts_with('0') && curve.ends_with('7'), "{curve}");
}
