//! Real training libraries and writers under `trialtap run`.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{python, repo, run, trialtap};

/// Runs a script of tests/interop/libraries, and gives the run's status.
fn status(scratch: &Path, flags: &[&str], script: &str, args: &[&str]) -> Value {
    let (directory, script) = (scratch.join("run"), repo("tests/interop/libraries").join(script));
    let mut command = trialtap(&["run", "--dir"]);
    run(command
        .arg(&directory)
        .args(flags)
        .arg("--")
        .arg(python().get_program())
        .arg(script)
        .args(args))
    .success();
    run(trialtap(&["status", "-o", "json"]).arg(&directory)).success().json()
}

fn train(scratch: &Path, flags: &[&str], library: &str, argument: &str) -> Value {
    status(
        scratch,
        flags,
        "train.py",
        &[library, scratch.join("returned.json").to_str().unwrap(), argument],
    )
}

/// The collected series are those that the library returned, to the digits that it printed.
fn assert_collects_what_is_returned(flags: &[&str], library: &str, argument: &str) {
    let scratch = TempDir::new().unwrap();
    let status = train(scratch.path(), flags, library, argument);
    let returned = std::fs::read(scratch.path().join("returned.json")).unwrap();
    let returned: BTreeMap<String, Vec<f64>> = serde_json::from_slice(&returned).unwrap();
    assert_eq!(status["metrics"].as_object().unwrap().len(), returned.len(), "{status:#}");
    for (name, values) in returned {
        let metric = &status["metrics"][&name];
        assert_eq!(metric["count"], values.len(), "{name}: {status:#}");
        for (field, pick) in
            [("min", f64::min as fn(_, _) -> _), ("max", f64::max), ("latest", |_, last| last)]
        {
            let collected: f64 = metric[field].as_str().unwrap().parse().unwrap();
            let expected = values.iter().copied().reduce(pick).unwrap();
            assert!(
                (collected - expected).abs() < 5.1e-6,
                "{name} {field}: {collected}, not {expected}"
            );
        }
    }
    assert_eq!(status["findings"], json!([]));
}

#[test]
#[ignore = "needs tqdm: run `make interop`"]
fn tqdm() {
    assert_collects_what_is_returned(&["--metrics", "loss"], "tqdm", "100");
}

#[test]
#[ignore = "needs tqdm: run `make interop`"]
fn tqdm_too_narrow_for_its_numbers_gives_no_cut_one() {
    let mut cut = 0;
    for columns in ["52", "53", "54", "55", "56", "57"] {
        let status = train(TempDir::new().unwrap().path(), &["--metrics", "loss"], "tqdm", columns);
        let values =
            ["min", "max", "latest"].map(|field| status["metrics"]["loss"][field].as_str());
        assert!(
            values.iter().flatten().all(|value| ["0.912", "0.456", "1.23e-5"].contains(value)),
            "{status:#}"
        );
        cut += usize::from(status["findings"].to_string().contains("lost their last digits"));
    }
    assert!(cut > 0, "no width cut a number");
}

#[test]
#[ignore = "needs XGBoost: run `make interop`"]
fn xgboost_with_no_list_of_names() {
    assert_collects_what_is_returned(&[], "xgboost", "12");
}

#[test]
#[ignore = "needs XGBoost: run `make interop`"]
fn xgboost_is_stopped_early() {
    let flags = ["--stop", "train-logloss<0.3 after 5"];
    let status = train(TempDir::new().unwrap().path(), &flags, "xgboost", "10000000");
    assert_eq!(status["state"], "stopped");
    assert!(
        status["metrics"]["train-logloss"]["min"].as_str().unwrap().parse::<f64>().unwrap() < 0.3,
        "{status:#}"
    );
}

#[test]
#[ignore = "needs LightGBM: run `make interop`"]
fn lightgbm() {
    assert_collects_what_is_returned(
        &["--metrics", "valid_1's auc,training's auc"],
        "lightgbm",
        "12",
    );
}

#[test]
#[ignore = "needs prometheus_client: run `make interop`"]
fn prometheus_client() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let flags = [
        "--source",
        &format!("http://localhost:{port}/metrics"),
        "--metrics",
        r#"loss{split="val"}"#,
    ];
    assert_collects_what_is_returned(&flags, "prometheus_client", &port);
}

#[test]
#[ignore = "needs tensorboard and tensorboardX: run `make interop`"]
fn tensorboards_writers_give_every_scalar_and_nothing_else() {
    let scratch = TempDir::new().unwrap();
    let events = format!("{}/events/", scratch.path().display());
    let status = status(scratch.path(), &["--source", &events], "events.py", &[&events]);
    let metrics = status["metrics"].as_object().unwrap();
    let latest: Value =
        metrics.iter().map(|(name, metric)| (name, metric["latest"].clone())).collect();
    let mut expected = json!({
        "loss": "1e-7", "loss_scale": "1024.0", "train/loss": "0.75",
        "fit/train/epoch_accuracy": "0.875", "fit/validation/epoch_accuracy": "0.625",
    });
    for (kind, value) in [
        ("float64", "0.1"),
        ("float16", "-0.25"),
        ("int32", "-3"),
        ("int64", "1152921504606846977"),
    ] {
        expected[format!("kinds/{kind}")] = json!(value);
        expected[format!("kinds/packed_{kind}")] = json!(value);
    }
    assert_eq!(latest, expected);
    assert_eq!(metrics["loss"]["count"], 3);
}
