//! What the collector costs a talkative pod: storage, memory, writes and time to catch up.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::rig::{Rig, finding};
use crate::support::{Background, eventually, repo, run};

const MIB: u64 = 1 << 20;

/// The bytes of the files below `folder` whose names begin with `prefix`.
fn bytes_in(folder: &Path, prefix: &str) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => bytes_in(&entry.path(), prefix),
        Ok(metadata) if entry.file_name().to_string_lossy().starts_with(prefix) => metadata.len(),
        _ => 0,
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}

fn start_quietly(rig: &Rig, flags: &[&str], script: &str) -> Background {
    Background::start(rig.launcher(flags, &["sh", "-c", script]).stdout(Stdio::null()))
}

#[test]
fn a_flood_of_values_stays_within_the_budget_and_every_value_counts() {
    let rig = Rig::new(json!({}));
    let collector = rig.start_collector();
    let start = Instant::now();
    // 80 MB. Long values fill the record with less work.
    let script = "seq -f loss=%0400.0f 200000; echo final=1";
    let mut launcher = start_quietly(&rig, &["--spool-limit", "8"], script);
    while launcher.0.try_wait().unwrap().is_none() {
        assert!(bytes_in(&rig.path("run"), "spool") <= 9 * MIB);
        assert!(bytes_in(&rig.path("run"), "record") <= 28 * MIB);
        std::thread::sleep(Duration::from_millis(5));
    }
    let summary = rig.end(collector);
    assert_eq!(summary["metrics"]["loss"]["count"], 200_000);
    assert_eq!(summary["metrics"]["final"]["latest"], "1");
    assert!(finding(&summary, "RecordThinned").unwrap().contains("saw every value"), "{summary}");
    assert_eq!(summary["findings"].as_array().unwrap().len(), 1);

    let log = rig.read("log");
    let allowed = 8 * MIB + (start.elapsed().as_secs() + 1) * MIB / 4;
    assert!((7 * MIB..allowed).contains(&(log.len() as u64)), "{}", log.len());
    assert!(log.contains("values were left out of this log"));
    assert_eq!(rig.logged("final"), ["1"]);
}

#[test]
fn across_a_kill_the_log_and_its_notes_account_for_every_value_and_repeat_few() {
    let rig = Rig::new(json!({}));
    let collector = rig.start_collector();
    let mut launcher = start_quietly(&rig, &[], "seq -f loss=%.0f 250000");
    let has_taken_most = || {
        let cursor: serde_json::Value = serde_json::from_str(&rig.read("run/1/cursor.log")).ok()?;
        (cursor["position"].as_u64()? > 150_000).then_some(())
    };
    eventually("the log to be thinned", 120, has_taken_most);
    drop(collector);
    let collector = rig.start_collector();
    assert_eq!(launcher.wait(120), 0);
    rig.end(collector);

    let log = rig.read("log");
    let notes = log.lines().filter_map(|line| line.strip_prefix(r#"{"trialtap_note":""#));
    let left_out: usize =
        notes.map(|note| note.split(' ').next().unwrap().parse::<usize>().unwrap()).sum();
    let accounted = rig.logged("loss").len() + left_out;
    assert!((250_000..255_000).contains(&accounted), "{accounted}");
}

#[test]
fn a_trials_copy_of_the_output_stays_within_the_budget_too() {
    let trial = json!({"name": "t", "goal": "minimize", "db_manager": "127.0.0.1:1"});
    let rig = Rig::new(json!({"metrics": ["loss"], "format": "katib", "trial": trial}));
    let collector = rig.start_collector();
    let start = Instant::now();
    let script = "echo loss=1; seq -f %01000.0f 60000; echo loss=2; exit 3";
    assert_eq!(start_quietly(&rig, &[], script).wait(120), 3);
    let summary = rig.end(collector);
    assert_eq!(
        (&summary["metrics"]["loss"]["count"], &summary["findings"]),
        (&json!(2), &json!([]))
    );
    assert!(bytes_in(&rig.path("run"), "") < 14 * MIB);
    let log = rig.read("log");
    assert!((log.len() as u64) < 8 * MIB + (start.elapsed().as_secs() + 2) * MIB / 4);
    assert!(log.starts_with("loss=1\n") && log.contains("bytes of output were left out"));
}

#[test]
fn earlier_attempts_share_a_fixed_part_of_the_budget() {
    let rig = Rig::new(json!({}));
    let collector = rig.start_collector();
    for _ in 0..4 {
        assert_eq!(start_quietly(&rig, &[], "seq -f loss=%0400.0f 7000; exit 1").wait(60), 1);
    }
    run(&mut rig.shell("echo loss=1")).success();
    assert_eq!(rig.end(collector)["attempt"], 5);
    assert!(bytes_in(&rig.path("run"), "") < 4 * MIB);
    assert!(rig.path("run/4/record.0").exists() && rig.path("run/1/summary").exists());
}

#[test]
fn the_launcher_waits_for_a_slow_collector_that_advances_and_the_summary_stays_fresh() {
    let rig = Rig::new(json!({}));
    let collector = rig.start_collector();
    rig.await_start(&collector);
    collector.signal(Signal::SIGSTOP);
    let mut launcher = start_quietly(&rig, &[], "seq -f loss=%.0f 1000000; echo final=1");
    rig.await_file("run/1/exit");

    // The collector gets a moment each second, as under a low CPU limit, for longer than the 5 s
    // that the launcher waits for one that has stalled.
    let mut count = 0;
    for _ in 0..7 {
        collector.signal(Signal::SIGCONT);
        let is_fresher = |summary: &serde_json::Value| {
            summary["metrics"]["loss"]["count"].as_u64().unwrap_or(0) > count
        };
        let summary = rig.await_message(is_fresher);
        collector.signal(Signal::SIGSTOP);
        count = summary["metrics"]["loss"]["count"].as_u64().unwrap();
        assert_eq!(summary["outcome"], "running", "the backlog is too small for this machine");
        std::thread::sleep(Duration::from_secs(1));
        assert_eq!(launcher.0.try_wait().unwrap(), None);
    }
    collector.signal(Signal::SIGCONT);
    assert_eq!(launcher.wait(120), 0);
    let metrics = &rig.message()["metrics"];
    assert_eq!(json!([metrics["loss"]["count"], metrics["final"]["count"]]), json!([1_000_000, 1]));
}

#[test]
fn a_log_that_nobody_reads_delays_no_stop_rule_and_is_reported() {
    let rule = json!({"name": "loss", "comparison": "less", "threshold": 0.5, "after": 1});
    let rig = Rig::new(json!({"stop": [rule]}));
    let collector = rig.start_collector_logging_to(Stdio::piped());
    let script = "seq -f loss=%.0f 5000; sleep 0.5; echo loss=0.1; sleep 600";
    assert_eq!(start_quietly(&rig, &[], script).wait(60), 0);
    let summary = rig.end(collector);
    assert_eq!(
        json!([summary["outcome"], summary["metrics"]["loss"]["count"]]),
        json!(["stopped", 5001])
    );
    assert!(finding(&summary, "DeliveryFailed").unwrap().contains("the collector's log"));
}

#[test]
fn a_log_that_is_rotated_when_training_is_quiet_or_over_gets_the_summary_again() {
    for ending in ["exec sleep 600", "true"] {
        let rig = Rig::new(json!({}));
        let _collector = rig.start_collector();
        let _launcher = start_quietly(&rig, &[], &format!("seq -f loss=%.0f 5000; {ending}"));
        let has_summary = || rig.read("log").contains(r#""count":5000"#).then_some(());
        eventually("the summary", 60, has_summary);
        rig.write("log", "");
        eventually("the summary in the new log", 60, has_summary);
    }
}

#[test]
fn the_most_names_with_the_longest_texts_fit_the_sidecars_memory() {
    let names: Vec<_> = (0..256).map(|number| format!("m{number}")).collect();
    let filters: Vec<_> = (0..32).map(|number| format!(r"(m\d+):{number}:(\S+)")).collect();
    let rig = Rig::new(json!({"metrics": names, "filters": filters}));
    // In JSON, each of these characters takes six bytes.
    let line = |name: &String| format!("{name}:7:{}\n", "\u{1}".repeat(8000));
    rig.write("round", &names.iter().map(line).collect::<String>());
    let collector = rig.start_collector();
    rig.await_start(&collector);
    // The collector first sleeps when it has compiled its filters, and waits for the command.
    let status = format!("/proc/{}/status", collector.0.id());
    eventually("the collector to idle", 60, || {
        fs::read_to_string(&status).ok()?.find("(sleeping)")
    });
    let idle = collector.kib("VmHWM");
    let script = "for round in $(seq 4); do cat round; sleep 0.3; done";
    assert_eq!(start_quietly(&rig, &[], script).wait(200), 0);
    rig.await_file("run/1/done");
    let grown = collector.kib("VmHWM") - idle;
    assert!(grown < 32 << 10, "{grown} KiB");
    assert_eq!(rig.read("run/1/summary").matches(r#""count":4"#).count(), 256);
}

#[test]
fn thousands_of_event_files_are_not_each_followed_by_a_save() {
    let rig = Rig::new(
        json!({"metrics": ["loss"], "source": {"directory": "events/"}, "format": "tensorboard"}),
    );
    let collector = rig.start_collector();
    let _launcher = start_quietly(&rig, &[], "exec sleep 600");
    rig.await_file("run/1/state");
    let events = repo("tests/fixtures/released/tensorboard/events/events.out.tfevents.1");
    fs::create_dir(rig.path("new")).unwrap();
    for number in 0..4000 {
        fs::copy(&events, rig.path(&format!("new/events.out.tfevents.{number}"))).unwrap();
    }
    fs::rename(rig.path("new"), rig.path("events")).unwrap();
    rig.await_message(|summary| summary["metrics"]["loss"]["count"] == 12_000);

    // A save after each file writes hundreds of megabytes.
    let io = fs::read_to_string(format!("/proc/{}/io", collector.0.id())).unwrap();
    let written = io.lines().find_map(|line| line.strip_prefix("wchar: ")).unwrap();
    assert!(written.parse::<u64>().unwrap() < 20 * MIB, "{written}");
}
