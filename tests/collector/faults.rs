//! A collector that is killed, frozen, short of space or given a spec that it can't read.

use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::rig::{Rig, finding};
use crate::support::{Background, LAUNCHER, eventually, run, trialtap};

#[test]
fn the_result_does_not_depend_on_where_the_collector_is_killed() {
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (source, redirect) = [(json!("stdout"), ""), (json!({"file": "metrics"}), ">>metrics")]
            [seed as usize % 2]
            .clone();
        let rig = Rig::new(json!({"metrics": ["loss"], "source": source}));
        rig.write("chatter", &"some chatter of a training run\n".repeat(8000));
        let mut collector = rig.start_collector();
        let script = format!(
            "until [ -e run/1/state ]; do sleep 0.01; done
            for i in $(seq 0 39); do seq -f loss=%.0f $((i * 50 + 1)) $((i * 50 + 50)); cat chatter; sleep 0.02; done {redirect}"
        );
        let mut launcher = Background::start(rig.shell(&script).stdout(Stdio::null()));
        rig.await_file("run/1/state");
        for _ in 0..12 {
            // This only picks the moment of the kill, and any moment must do.
            std::thread::sleep(Duration::from_millis(random.u64(0..150)));
            drop(collector);
            collector = rig.start_collector();
        }
        assert_eq!(launcher.wait(60), 0);
        let summary = rig.end(collector);
        let loss = ["min", "max", "latest", "count"]
            .map(|field| summary["metrics"]["loss"][field].clone());
        assert_eq!(
            loss,
            [json!("1"), json!("2000"), json!("2000"), json!(2000)],
            "seed {seed}: {summary}"
        );
        assert_eq!(summary["findings"], json!([]), "seed {seed}");
        let logged: std::collections::HashSet<_> = rig.logged("loss").into_iter().collect();
        assert_eq!(logged.len(), 2000, "seed {seed}");
    }
}

#[test]
fn a_collector_restarted_between_values_logs_each_once_and_keeps_the_summary() {
    let rig = Rig::new(json!({}));
    let collector = rig.start_collector();
    let script = "echo loss=1; until [ -e go ]; do sleep 0.02; done; echo loss=2";
    let mut launcher = Background::start(rig.shell(script).stdout(Stdio::null()));
    rig.await_message(|summary| summary["metrics"]["loss"].is_object());
    // A kill between a line of the log and its cursor would rightly repeat that line.
    eventually("the log's cursor", 60, || {
        let cursor: Value = rig.read("run/1/cursor.log").parse().ok()?;
        (cursor["position"] == 1).then_some(())
    });
    drop(collector);
    let collector = rig.start_collector();
    rig.write("go", "");
    assert_eq!(launcher.wait(20), 0);
    let before = rig.end(collector);
    rig.write("message", "");
    assert_eq!(rig.end(rig.start_collector()), before);
    assert_eq!(rig.logged("loss"), ["1", "2"]);
}

#[test]
fn a_frozen_collector_costs_ten_seconds_and_a_gap_that_is_reported() {
    let rig = Rig::new(json!({"metrics": ["loss"]}));
    // More follows `loss=2` than a pipe holds, so the launcher has dropped it before `written`.
    let script = "chatter() { yes $(printf %0999d 0) | head -n $1; }
        echo loss=1; chatter 300000; echo loss=2; chatter 4000; : >written
        until [ ! -e run/1/spool.5 ]; do sleep 0.1; done; echo loss=3; exit 4";
    let mut launcher = Background::start(rig.shell(script).stdout(Stdio::null()));
    rig.await_file("written");
    let files = std::fs::read_dir(rig.path("run/1")).unwrap();
    let spooled: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!((250 << 20..262 << 20).contains(&spooled), "{spooled}");
    assert!(rig.path("run/1/filled").exists(), "the collector is not asked to hurry");
    let collector = rig.start_collector();
    assert_eq!(launcher.wait(90), 4);
    let summary = rig.end(collector);
    assert_eq!(rig.logged("loss"), ["1", "3"]);
    assert!(finding(&summary, "OutputDropped").unwrap().contains("values may be missing"));
    assert!(
        !std::fs::read_dir(rig.path("run/1"))
            .unwrap()
            .any(|file| file.unwrap().path().ends_with("spool.63"))
    );
}

#[test]
fn a_spool_that_cannot_be_written_neither_stops_the_output_nor_cuts_a_number() {
    let rig = Rig::new(json!({}));
    let collector = rig.start_collector();
    let words = ["seq", "-f", "loss=%.0f", "100001", "130000"];
    // The file size limit makes writes stop short in mid-line, as a full disk does.
    let limited = ["sh", "-c", "ulimit -f 9; exec \"$@\"", "sh", LAUNCHER, "--dir", "run", "--"];
    assert_eq!(run(rig.command(&limited).args(words)), run(&mut rig.command(&words)));
    let summary = rig.end(collector);
    let logged = rig.logged("loss");
    assert!(!logged.is_empty() && logged.iter().all(|value| value.len() == 6), "{logged:?}");
    let missing = (30_000 - logged.len()) * "loss=100001\n".len();
    assert!(
        finding(&summary, "OutputDropped").unwrap().starts_with(&format!("{missing} bytes")),
        "{summary}"
    );
}

fn rests_of(process: &Background) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.0.id())).unwrap();
    let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    count.unwrap().trim().parse().unwrap()
}

#[test]
fn a_newer_spec_is_refused_without_ending_the_sidecar() {
    let rig = Rig::new(json!({"version": 3}));
    let mut collector = rig.start_collector();
    let summary = rig.await_message(|summary| summary.is_object());
    assert!(finding(&summary, "CollectorFailed").unwrap().contains("version 3"));
    // Each rest of its main thread is a context switch, so these show a collector that stays.
    let before = rests_of(&collector);
    eventually("the collector to rest on", 60, || {
        (rests_of(&collector) > before + 5).then_some(())
    });
    assert_eq!(collector.0.try_wait().unwrap(), None);
    collector.signal(Signal::SIGTERM);
    assert_eq!(collector.wait(20), 2);

    let by_hand = run(&mut trialtap(&["collect", "--dir", "unused", "--spec", r#"{"version":3}"#]));
    assert!(
        by_hand.code == 2 && by_hand.stderr.contains("same image as the webhook"),
        "{by_hand:?}"
    );
}

#[test]
fn the_kept_output_has_each_line_once_across_a_kill() {
    let rig = Rig::new(json!({}));
    let collector = rig.start_collector();
    // The file is written at most once a second, so it is behind the state at the kill.
    let script = "seq -f loss=%.0f 20000; sleep 0.3; echo last=1; echo last=2
        until [ -e go ]; do sleep 0.05; done; echo end";
    let mut launcher = Background::start(rig.shell(script).stdout(std::process::Stdio::null()));
    eventually("the state", 60, || rig.read("run/1/state").contains(r#""last""#).then_some(()));
    drop(collector);
    let collector = rig.start_collector();
    rig.write("go", "");
    assert_eq!(launcher.wait(60), 0);
    rig.end(collector);
    let expected: String = (1..=20_000).map(|number| format!("loss={number}\n")).collect();
    let logs = run(&mut rig.command(&[crate::support::TRIALTAP, "logs", "run"])).success();
    assert!(logs.stdout == expected + "last=1\nlast=2\nend\n");
}
