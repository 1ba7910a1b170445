//! TERM from outside, before the command has ended.

use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::collecting;
use crate::rig::{Rig, finding, is_running};
use crate::support::{Background, TRIALTAP, eventually, run};

const TRIAL: [&str; 2] = ["--delivery-timeout", "100"];

fn on_term(handler: &str) -> String {
    format!(
        "trap '{handler}' TERM; echo loss=0.9; echo $$ >pid; : >ready; \
         while :; do sleep 0.05 & wait $!; done"
    )
}

/// Starts a script under the launcher, and waits until it is ready.
fn start(rig: &Rig, flags: &[&str], script: &str) -> Background {
    let launcher =
        Background::start(rig.launcher(flags, &["sh", "-c", script]).stdout(Stdio::null()));
    rig.await_file("ready");
    launcher
}

fn interrupt(rig: &Rig, flags: &[&str], script: &str) -> Background {
    let launcher = start(rig, flags, script);
    launcher.signal(Signal::SIGTERM);
    launcher
}

#[test]
fn an_interrupted_trial_exits_143_whatever_its_commands_status() {
    for handler in ["exit 0", "exit 1", "exit 143", "kill -KILL $$"] {
        let (rig, collector) = collecting();
        assert_eq!(interrupt(&rig, &TRIAL, &on_term(handler)).wait(20), 143, "{handler}");
        let summary = rig.end(collector);
        assert!(
            summary["outcome"] == "failed" && finding(&summary, "Interrupted").is_some(),
            "{summary}"
        );
    }
}

/// Interrupts a Trial that saves for longer than its grace period of 4 s. Gives the time from TERM
/// to the launcher's end.
fn time_to_exit_during_a_checkpoint() -> Duration {
    let (rig, _collector) = collecting();
    let flags = [&TRIAL[..], &["--grace-period", "4"]].concat();
    let mut launcher = start(&rig, &flags, &on_term("sleep 60; exit"));
    let before_term = Instant::now();
    launcher.signal(Signal::SIGTERM);
    assert_eq!(launcher.0.wait().unwrap().code(), Some(143));
    let took = before_term.elapsed();
    eventually("the command to die", 20, || (!is_running(&rig.read("pid"))).then_some(()));
    took
}

#[test]
fn a_trial_whose_checkpoint_outlasts_the_grace_period_exits_143_before_the_kubelets_kill() {
    // A loaded machine can only delay the exit, so one short try shows the launcher's own limit.
    let mut times = Vec::new();
    for _ in 0..5 {
        let took = time_to_exit_during_a_checkpoint();
        assert!(took >= Duration::from_secs(3), "the checkpoint had only {took:?}");
        if took < Duration::from_secs(4) {
            return;
        }
        times.push(took);
    }
    panic!("the kubelet's KILL would have come first every time: {times:?}");
}

#[test]
fn a_trial_that_is_interrupted_while_its_result_waits_for_delivery_exits_143() {
    let rig = Rig::new(json!({}));
    let mut launcher = Background::start(&mut rig.launcher(&TRIAL, &["true"]));
    rig.await_file("run/1/exit");
    launcher.signal(Signal::SIGTERM);
    assert_eq!(launcher.wait(40), 143);
}

#[test]
fn a_trial_that_katib_has_does_not_wait_out_its_delivery_timeout_for_another_sink() {
    let rig = Rig::new(json!({}));
    let mut launcher = Background::start(&mut rig.launcher(&TRIAL, &["true"]));
    rig.await_file("run/1/exit");
    rig.write("run/1/stored", "");
    rig.write("run/1/reported", "");
    assert_eq!(launcher.wait(40), 0);
}

#[test]
fn a_trial_that_fails_by_itself_keeps_its_status_unless_that_would_pass_for_a_lost_node() {
    let (rig, _collector) = collecting();
    let flags = [&TRIAL[..], &["--avoid-255"]].concat();
    for (script, code) in [("exit 1", 1), ("kill -KILL $$", 137), ("exit 255", 254)] {
        assert_eq!(run(&mut rig.launcher(&flags, &["sh", "-c", script])).code, code);
        assert_eq!(finding(&rig.message(), "Interrupted"), None);
    }
    assert_eq!(run(&mut rig.shell("exit 255")).code, 255);
}

#[test]
fn any_other_run_keeps_its_status_and_gets_a_finding() {
    for code in [0, 3] {
        let (rig, collector) = collecting();
        assert_eq!(interrupt(&rig, &[], &on_term(&format!("exit {code}"))).wait(20), code);
        let summary = rig.end(collector);
        assert!(
            summary["exit_code"] == code && finding(&summary, "Interrupted").is_some(),
            "{summary}"
        );
    }
}

#[test]
fn run_keeps_the_status_too_and_the_next_attempt_is_not_interrupted() {
    let rig = Rig::new(json!({}));
    let local =
        |script: &str| rig.command(&[TRIALTAP, "run", "--dir", "run", "--", "sh", "-c", script]);
    let status = || run(&mut rig.command(&[TRIALTAP, "status", "run", "-o", "json"])).json();
    let mut first =
        Background::start(local(&on_term("exit 0")).stdout(Stdio::null()).stderr(Stdio::null()));
    rig.await_file("ready");
    first.signal(Signal::SIGTERM);
    assert_eq!(first.wait(20), 0);
    assert!(
        status()["state"] == "succeeded" && finding(&status(), "Interrupted").is_some(),
        "{}",
        status()
    );
    run(&mut local("echo loss=0.5")).success();
    assert_eq!(status()["findings"], json!([]));
}

#[test]
fn term_from_the_commands_own_processes_is_no_interruption() {
    let (rig, _collector) = collecting();
    let script = "trap 'exit 0' TERM; echo loss=0.1; kill $PPID; while :; do sleep 0.05; done";
    run(&mut rig.launcher(&TRIAL, &["sh", "-c", script])).success();
    assert_eq!(finding(&rig.message(), "Interrupted"), None);
}

#[test]
fn a_value_that_is_printed_while_saving_meets_no_stop_rule() {
    let rule = json!({"name": "loss", "comparison": "less", "threshold": 0.1, "after": 1});
    let rig = Rig::new(json!({"stop": [rule]}));
    let _collector = rig.start_collector();
    // The last sleep gives a launcher that would obey the request the time to see it.
    let handler = "echo loss=0.01; until [ -e run/1/stop ]; do sleep 0.05; done; sleep 0.5; exit 3";
    assert_eq!(interrupt(&rig, &[], &on_term(handler)).wait(60), 3);
}
