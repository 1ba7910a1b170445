//! Fail rules and silence, with a launcher and a collector that lags, is frozen or restarts.

use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::rig::{Rig, finding};
use crate::support::{Background, eventually, run};

fn failing_on_nan() -> Rig {
    let rule = json!({"name": "loss", "comparison": "not_finite", "after": 1});
    Rig::new(json!({"fail": {"values": [rule], "silences": []}}))
}

fn failing_on_silence(metric: Option<&str>) -> Rig {
    let rule = json!({"metric": metric, "limit": {"secs": 3, "nanos": 0}});
    Rig::new(json!({"fail": {"values": [], "silences": [rule]}}))
}

fn start(rig: &Rig, script: &str) -> Background {
    Background::start(rig.shell(script).stdout(Stdio::null()))
}

#[track_caller]
fn assert_failed_by(rig: &Rig, rule: &str) -> Value {
    let summary = rig.await_message(|summary| summary["outcome"] == "failed");
    assert_eq!(summary["exit_code"], 70);
    let message = finding(&summary, "FailRuleMet").unwrap();
    assert!(message.starts_with(&format!("the fail rule `{rule}` was met")), "{message}");
    summary
}

#[test]
fn a_fail_rule_lets_the_command_save_and_then_exits_70() {
    let rig = failing_on_nan();
    let _collector = rig.start_collector();
    let script = "trap 'echo saved | tee checkpoint; exit 0' TERM; echo loss=1; echo loss=nan; sleep 600 & wait";
    assert_eq!(start(&rig, script).wait(60), 70);
    let summary = assert_failed_by(&rig, "loss=nan");
    assert_eq!(summary["last_output"], json!(["loss=1", "loss=nan"]));
    assert_eq!(rig.read("checkpoint"), "saved\n");
    assert_eq!(rig.logged("loss"), ["1"]);
}

#[test]
fn a_command_that_ends_before_the_rule_can_act_fails_too_unless_it_has_failed_itself() {
    for (ending, code) in
        [("echo loss=nan", 70), ("printf loss=nan", 70), ("echo loss=nan; exit 3", 3)]
    {
        let rig = failing_on_nan();
        let mut launcher = start(&rig, &format!("echo loss=1; {ending}"));
        rig.await_file("run/1/exit");
        let collector = rig.start_collector();
        assert_eq!(launcher.wait(60), code, "{ending}");
        let summary = rig.end(collector);
        assert_eq!((&summary["outcome"], &summary["exit_code"]), (&json!("failed"), &json!(code)));
        assert_eq!(finding(&summary, "FailRuleMet").is_some(), code == 70);
    }
}

#[test]
fn a_rule_that_is_met_after_the_launcher_has_gone_does_not_pretend_to_have_failed_the_run() {
    let rig = failing_on_nan();
    run(&mut rig.shell("echo loss=nan")).success();
    let collector = rig.start_collector();
    rig.await_file("run/1/done");
    let summary = rig.end(collector);
    assert_eq!(summary["outcome"], "succeeded");
    assert!(finding(&summary, "FailRuleMet").unwrap().contains("too late"));
}

#[test]
fn an_interrupted_command_keeps_its_status_whatever_it_prints() {
    let rig = failing_on_nan();
    let collector = rig.start_collector();
    let script = "trap 'echo loss=nan; sleep 1; exit 0' TERM; touch ready; sleep 600 & wait";
    let mut launcher = start(&rig, script);
    rig.await_file("ready");
    launcher.signal(Signal::SIGTERM);
    assert_eq!(launcher.wait(60), 0);
    assert_eq!(finding(&rig.end(collector), "FailRuleMet"), None);
}

#[test]
fn a_hang_is_ended_and_its_cause_outlasts_a_restart_of_the_collector() {
    let rig = failing_on_silence(None);
    let collector = rig.start_collector();
    let mut launcher = start(&rig, "trap 'sleep 2; exit 0' TERM; sleep 600 & wait");
    rig.await_file("run/1/stop");
    drop(collector);
    let _collector = rig.start_collector();
    assert_eq!(launcher.wait(60), 70);
    assert!(assert_failed_by(&rig, "silent 3s").to_string().contains("printed nothing"));
}

#[test]
fn output_with_no_line_end_is_no_silence_but_is_no_value_either() {
    let script = "echo loss=1; for dot in $(seq 30); do printf .; sleep 0.2; done";
    let (any, of_loss) = (failing_on_silence(None), failing_on_silence(Some("loss")));
    let _collectors = [any.start_collector(), of_loss.start_collector()];
    let endless = "echo loss=1; while true; do printf .; sleep 0.2; done";
    let mut launchers = [start(&any, script), start(&of_loss, endless)];
    assert_eq!(launchers.each_mut().map(|launcher| launcher.wait(60)), [0, 70]);
    assert_failed_by(&of_loss, "loss silent 3s");
}

#[test]
fn a_collector_that_was_frozen_or_away_does_not_take_that_for_silence() {
    let away = Duration::from_secs(4);
    let check = |metric| {
        let rig = failing_on_silence(metric);
        let collector = rig.start_collector();
        let script = "echo $$ >pid; until [ -e end ]; do echo loss=1; sleep 0.1; done";
        let mut launcher = start(&rig, script);
        eventually("a value", 60, || rig.logged("loss").pop());
        let signal_training = |signal| {
            run(&mut rig.command(&["sh", "-c", &format!("kill -{signal} $(cat pid)")])).success()
        };

        collector.signal(Signal::SIGSTOP);
        sleep(away);
        collector.signal(Signal::SIGCONT);
        sleep(Duration::from_millis(500));

        // The whole pod is frozen, and the collector is the first to go on.
        collector.signal(Signal::SIGSTOP);
        signal_training("STOP");
        sleep(away);
        collector.signal(Signal::SIGCONT);
        sleep(Duration::from_millis(200));
        signal_training("CONT");

        drop(collector);
        sleep(away);
        let collector = rig.start_collector();
        sleep(Duration::from_millis(500));
        rig.write("end", "");
        assert_eq!(launcher.wait(60), 0);
        assert_eq!(rig.end(collector)["findings"], json!([]));
    };
    std::thread::scope(|scope| {
        scope.spawn(|| check(None));
        scope.spawn(|| check(Some("loss")));
    });
}

#[test]
fn a_stall_is_shown_from_the_saved_silence_and_goes_when_output_comes() {
    let rig = Rig::new(json!({}));
    let collector = rig.start_collector();
    let _launcher =
        start(&rig, "echo loss=1; until [ -e go ]; do sleep 0.1; done; printf .; exec sleep 600");
    rig.await_message(|summary| summary["last_value_at"].is_string());
    rig.end(collector);
    // This stands in for five minutes of waiting.
    let mut state: Value = rig.read("run/1/state").parse().unwrap();
    state["reader"]["silence"]["whole_run"]["length"]["secs"] = 299.into();
    state["reader"]["silence"]["longest_pause"]["secs"] = 0.into();
    rig.write("run/1/state", &state.to_string());

    let _collector = rig.start_collector();
    let stalled = rig.await_message(|summary| finding(summary, "Stalled").is_some());
    assert_eq!(stalled["outcome"], "running");
    rig.write("go", "");
    let later = rig.await_message(|summary| finding(summary, "Stalled").is_none());
    assert_ne!(later["last_output_at"], stalled["last_output_at"]);
    assert_eq!(later["last_value_at"], stalled["last_value_at"]);
}
