//! The export port under a real Prometheus, and the alert rules under promtool.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::mlflow::training;
use crate::rig::Rig;
use crate::support::{Background, eventually, free_port, repo, run, run_with_input};

#[test]
#[ignore = "needs Prometheus: run `make interop`"]
fn prometheus_scrapes_a_run_and_alerts_when_it_diverges() {
    let rig = Rig::new(json!({}));
    let [exported, served] = [free_port(), free_port()];
    let odd_name = "valid_1's auc";
    rig.write("odd", &format!("{}\n", json!({odd_name: 3})));
    let script = "cat odd; echo Epoch 1/4; echo step=7 loss=0.25; echo Epoch 2/4
        until [ -e go ]; do sleep 0.05; done; echo loss=nan; echo loss=nan; echo loss=nan; sleep 120";
    let mut process = Background::start(&mut training(
        &rig,
        "run",
        &["--export-port", &exported.to_string()],
        script,
    ));

    let targets = json!([{"targets": [format!("127.0.0.1:{exported}")]}]);
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [repo("manifests/prometheus/alerts.yaml")],
        "scrape_configs": [{"job_name": "training", "static_configs": targets}],
    });
    rig.write("prometheus.yml", &config.to_string());
    let address = format!("--web.listen-address=127.0.0.1:{served}");
    let mut server = rig.command(&[
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=tsdb",
        &address,
    ]);
    let _server = Background::start(server.stderr(Stdio::null()));
    let await_answer = |query: &str| -> Value {
        let url = format!("http://127.0.0.1:{served}");
        eventually(query, 100, || {
            let answer =
                run(&mut rig.command(&["promtool", "query", "instant", "-o", "json", &url, query]));
            serde_json::from_str::<Vec<Value>>(&answer.stdout).ok()?.pop()
        })
    };
    assert_eq!(await_answer(r#"trialtap_metric_value{metric="loss"}"#)["value"][1], "0.25");
    assert_eq!(await_answer(r#"trialtap_metric_step{metric="loss"}"#)["value"][1], "7");
    assert_eq!(await_answer("trialtap_metric_value == 3")["metric"]["metric"], odd_name);
    await_answer(
        "trialtap_progress_ratio == 0.25 and time() - trialtap_last_output_timestamp_seconds < 200",
    );

    await_answer("trialtap_memory_bytes > 100000 and trialtap_cpu_cores < 1");

    rig.write("go", "");
    assert_eq!(await_answer("ALERTS")["metric"]["alertname"], "TrainingDiverged");
    assert_eq!(await_answer(r#"trialtap_metric_value{metric="loss"}"#)["value"][1], "NaN");
    let page =
        run(&mut rig.command(&["curl", "-sf", &format!("http://127.0.0.1:{exported}/metrics")]))
            .success();
    run_with_input(&mut rig.command(&["promtool", "check", "metrics"]), page.stdout.as_bytes())
        .success();
    process.signal(nix::sys::signal::Signal::SIGTERM);
    process.wait(60);
}

#[test]
#[ignore = "needs Prometheus: run `make interop`"]
fn promtool_accepts_the_alert_rules_and_each_fires_when_it_should() {
    let promtool = |words: &[&str]| {
        run(std::process::Command::new("promtool").args(words).current_dir(repo(""))).success()
    };
    promtool(&["check", "rules", "manifests/prometheus/alerts.yaml"]);
    promtool(&["test", "rules", "tests/interop/alerts-test.yaml"]);
}
