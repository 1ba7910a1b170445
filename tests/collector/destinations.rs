//! Destinations that are absent, hang or are taken. `make interop` has the real servers.

use std::net::TcpListener;

use serde_json::json;

use crate::rig::{Rig, finding};
use crate::support::{Background, TRIALTAP, eventually, free_port, run};

fn scraped(rig: &Rig, port: u16, line: &str) -> String {
    let url = format!("http://127.0.0.1:{port}/metrics");
    eventually(line, 60, || {
        Some(run(&mut rig.command(&["curl", "-s", &url])).stdout).filter(|page| page.contains(line))
    })
}

#[test]
fn an_mlflow_that_is_absent_or_hangs_is_a_finding_and_the_run_succeeds() {
    let hanging = TcpListener::bind("127.0.0.1:0").unwrap();
    for (port, cause) in [
        (free_port(), "Connection refused"),
        (hanging.local_addr().unwrap().port(), "not answered for 10s"),
    ] {
        let rig = Rig::new(json!({"mlflow": {"url": format!("http://127.0.0.1:{port}")}}));
        let collector = rig.start_collector();
        run(&mut rig.shell("echo loss=1")).success();
        let summary = rig.end(collector);
        assert_eq!(summary["outcome"], "succeeded");
        assert!(finding(&summary, "DeliveryFailed").unwrap().contains(cause), "{summary}");
        assert_eq!(rig.logged("loss"), ["1"]);
        run(&mut rig.command(&[TRIALTAP, "wait", "--strict", "run"])).success();
    }
}

#[test]
fn a_secret_that_does_not_exist_is_a_finding() {
    let rig = Rig::new(json!({"mlflow": {"secret": "login"}}));
    let collector = rig.start_collector();
    run(&mut rig.shell("echo loss=1")).success();
    let summary = rig.end(collector);
    assert!(
        finding(&summary, "DeliveryFailed").unwrap().contains("the Secret `login` does not exist")
    );
}

#[test]
fn no_command_takes_or_shows_a_url_with_a_password() {
    let url = "http://me:hunter2@127.0.0.1:1";
    let rig = Rig::new(json!({}));
    for words in [
        &["run", "--dir", "run", "--mlflow", url, "true"][..],
        &["run", "--dir", "run", "--mlflow", "true", "true"],
        &["export", "run", "--mlflow", url],
        &["serve"],
    ] {
        let mut command = rig.command(&[&[TRIALTAP], words].concat());
        let ran = run(command.envs([("MLFLOW_TRACKING_URI", url), ("TRIALTAP_MLFLOW", url)]));
        assert!(ran.code == 2 && ran.stderr.contains("must not hold a user"), "{ran:?}");
        assert!(!ran.stderr.contains("hunter2"), "{ran:?}");
    }
    assert!(!rig.path("run").exists());
}

#[test]
fn the_export_port_outlasts_a_rival_a_restart_and_a_new_attempt() {
    let rival = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = rival.local_addr().unwrap().port();
    let rig = Rig::new(json!({"export_port": port}));
    let mut collector = rig.start_collector();
    let script = "echo step=3 loss=0.5; until [ -e go ]; do sleep 0.05; done";
    let mut launcher = Background::start(&mut rig.shell(script));
    let summary = rig.await_message(|summary| finding(summary, "ExportPortUnavailable").is_some());
    assert!(finding(&summary, "ExportPortUnavailable").unwrap().contains("another program has it"));
    drop(rival);
    scraped(&rig, port, r#"trialtap_metric_value{metric="loss"} 0.5"#);
    rig.await_message(|summary| summary["findings"] == json!([]));

    drop(collector);
    collector = rig.start_collector();
    scraped(&rig, port, r#"trialtap_metric_step{metric="loss"} 3"#);
    rig.write("go", "");
    assert_eq!(launcher.wait(60), 0);
    scraped(&rig, port, "trialtap_running 0");

    run(&mut rig.shell("echo acc=1")).success();
    assert!(!scraped(&rig, port, r#"{metric="acc"}"#).contains("loss"));
    assert_eq!(rig.end(collector)["findings"], json!([]));
}
