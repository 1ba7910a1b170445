//! The end of the command: draining, waiting for the collector, and the early stop.

use std::io::Read;
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::collecting;
use crate::rig::{Rig, is_running};
use crate::support::{Background, LAUNCHER, TRIALTAP, run};

/// Runs a command whose background process holds its pipes, and gives the time of the drain.
///
/// That is from the command's last act to the launcher's record of its exit, which comes before the
/// wait for the collector. Both are files' times, so it doesn't matter when the test gets to look.
fn time_of_a_drain() -> Duration {
    let (rig, _collector) = collecting();
    let script = "sleep 600 & echo $! >pid; \
        (while kill -0 $$ 2>/dev/null; do sleep 0.02; done; echo loss=2) & echo loss=1; : >ended";
    let ran = run(&mut rig.shell(script));
    let left_alone = is_running(&rig.read("pid"));
    run(&mut rig.command(&["sh", "-c", "kill $(cat pid)"]));
    assert_eq!(ran.success().stdout, "loss=1\nloss=2\n");
    assert!(left_alone);
    assert_eq!(rig.logged("loss"), ["1", "2"]);
    let written_at = |name| rig.path(name).metadata().unwrap().modified().unwrap();
    written_at("run/1/exit").duration_since(written_at("ended")).unwrap()
}

#[test]
fn a_background_process_that_holds_the_pipes_delays_the_end_by_two_seconds_at_most() {
    // A loaded machine can only lengthen a drain, so one short try shows the launcher's own limit.
    let mut times = Vec::new();
    for _ in 0..5 {
        let took = time_of_a_drain();
        assert!(took >= Duration::from_millis(1800), "output was given up after {took:?}");
        if took <= Duration::from_millis(2200) {
            return;
        }
        times.push(took);
    }
    panic!("every drain took too long: {times:?}");
}

#[test]
fn a_background_process_that_never_stops_writing_does_not_hold_the_end() {
    let (rig, _collector) = collecting();
    let script = "while echo chatter; do sleep 0.01; done & exit 3";
    assert_eq!(Background::start(rig.shell(script).stdout(Stdio::null())).wait(15), 3);
}

#[test]
fn a_slow_reader_gets_all_that_the_command_wrote() {
    let (rig, _collector) = collecting();
    let mut launcher =
        Background::start(rig.shell("head -c 100000 /dev/zero; : >ended").stdout(Stdio::piped()));
    let mut output = vec![0; 20_000];
    let mut stdout = launcher.0.stdout.take().unwrap();
    stdout.read_exact(&mut output).unwrap();
    rig.await_file("ended");
    std::thread::sleep(Duration::from_secs(3));
    stdout.read_to_end(&mut output).unwrap();
    assert_eq!((output.len(), launcher.wait(20)), (100_000, 0));
}

#[test]
fn with_no_collector_the_status_is_kept_and_a_late_one_loses_nothing() {
    let rig = Rig::new(json!({}));
    let start = Instant::now();
    assert_eq!(run(&mut rig.shell("echo loss=1")).success().stderr, "");
    assert!(start.elapsed() < Duration::from_secs(9));
    let summary = rig.end(rig.start_collector());
    assert_eq!(
        (&summary["outcome"], &summary["metrics"]["loss"]["latest"]),
        (&json!("succeeded"), &json!("1"))
    );
}

#[test]
fn only_a_good_result_that_is_not_acknowledged_becomes_exit_75() {
    let rig = Rig::new(json!({}));
    let ran = run(&mut rig.launcher(&["--delivery-timeout", "1"], &["true"]));
    assert!(ran.code == 75 && ran.stderr.contains("the collector did not answer"), "{ran:?}");
    assert_eq!(
        Background::start(&mut rig.launcher(&["--delivery-timeout", "600"], &["false"])).wait(20),
        1
    );
}

#[test]
fn a_stop_rule_ends_every_descendant_after_the_grace_time_and_nothing_else() {
    let rule = json!({"name": "loss", "comparison": "less", "threshold": 0.1, "after": 1});
    let rig = Rig::new(json!({"stop": [rule]}));
    let _collector = rig.start_collector();
    rig.write(
        "train",
        "sh -c 'trap \": >saved; exit\" TERM; : >ready; while :; do sleep 0.05; done' &
        trap '' TERM
        (setsid sleep 600 & echo $! >escaped)
        until [ -e ready ]; do sleep 0.02; done
        echo loss=0.05; printf loss=0.04; sleep 600",
    );
    // The launcher inherits a child that is not the command's.
    let script = "sleep 60 >/dev/null 2>&1 & echo $! >bystander; \
        exec \"$0\" --dir run --stop-grace 4 -- sh train";
    let start = Instant::now();
    let ran = run(&mut rig.command(&["sh", "-c", script, LAUNCHER]));
    let (took, spared) = (start.elapsed(), is_running(&rig.read("bystander")));
    run(&mut rig.command(&["sh", "-c", "kill $(cat bystander)"]));
    ran.success();
    assert!((4..25).contains(&took.as_secs()), "{took:?}");
    assert!(spared && rig.path("saved").exists() && !is_running(&rig.read("escaped")));
    assert_eq!(rig.message()["outcome"], "stopped");
    assert_eq!(rig.logged("loss"), ["0.05"], "a killed writer's last word may be half a number");
}

#[test]
fn run_stops_early_on_a_metric_that_is_not_listed_and_says_so() {
    let rig = Rig::new(json!({}));
    let script = "for loss in 0.01 0.5 0.02; do echo acc=0.9 loss=$loss; done; sleep 600";
    let flags = ["--metrics", "acc", "--stop", "loss<0.1 after 2"];
    let ran = run(rig
        .command(&[TRIALTAP, "run", "--dir", "run"])
        .args(flags)
        .args(["--", "sh", "-c", script]))
    .success();
    assert!(ran.stderr.contains("stop rules were met"), "{ran:?}");
    let status = run(&mut rig.command(&[TRIALTAP, "status", "run", "-o", "json"])).json();
    assert_eq!(
        (&status["state"], &status["metrics"]["loss"]["count"]),
        (&json!("stopped"), &json!(3))
    );
}
