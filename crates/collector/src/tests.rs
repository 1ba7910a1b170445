//! The collector with sinks that hang, panic or fail, and on a busy node. The test plays
//! the launcher.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::Mutex;
use std::sync::mpsc::Sender;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde_json::{Value, json};
use tempfile::TempDir;
use trialtap_core::finding::{Destination, FindingCode};
use trialtap_core::spec::Spec;
use trialtap_core::summary::{Outcome, Summary};
use trialtap_rundir::{Claim, Entry, Exit, RunDir, TimeMark};

use super::attempt::AttemptReader;
use super::cpu_share::CpuShare;
use super::sink::katib::fake::{self as fake_katib, CallFate, FakeKatib};
use super::sink::{AttemptEnd, Batch, Checkpoint, Delivery, RetryableError, SINKS, Sink, SinkKind};
use super::source::Supply;
use super::*;
use crate::record::Retention;

struct RunningCollector {
    end_sender: Sender<WakeUp>,
    thread: JoinHandle<()>,
}

impl RunningCollector {
    /// Follows `FOLDER/run`, and logs to `FOLDER/log`.
    fn start(folder: &Path, spec: &Value, sinks: &[SinkKind]) -> Self {
        let (backoff, end_sender) = PollBackoff::new();
        let log = File::options().create(true).append(true).open(folder.join("log")).unwrap();
        let mut collector = Collector::local(log, backoff);
        collector.sink_kinds = sinks.to_vec().leak();
        let run_dir = RunDir::at(folder.join("run"));
        let spec = Spec::from_json(&spec.to_string()).unwrap();
        let thread = std::thread::spawn(move || collector.follow_directory(&run_dir, &spec));
        Self { end_sender, thread }
    }

    fn end(self) {
        self.end_sender.send(WakeUp::EndRequest).unwrap();
        self.thread.join().unwrap();
    }
}

struct PlayedLauncher {
    claim: Claim,
    spool: File,
}

impl PlayedLauncher {
    fn start(folder: &Path) -> Self {
        let claim = RunDir::at(folder.join("run")).claim(Vec::new()).unwrap();
        Self { spool: claim.attempt.create(Entry::Spool(0)).unwrap(), claim }
    }

    fn print(&mut self, lines: &str) {
        self.spool.write_all(lines.as_bytes()).unwrap();
    }

    fn record_exit(&self, outcome: Outcome, code: u8) {
        let spooled_bytes = self.spool.metadata().unwrap().len();
        let exit = json!({
            "outcome": outcome, "code": code, "spooled_bytes": spooled_bytes, "dropped_bytes": 0,
        });
        self.claim.record_exit(&serde_json::from_value::<Exit>(exit).unwrap()).unwrap();
    }

    /// Gives the summary once the collector is done.
    fn exit(&self, outcome: Outcome) -> Summary {
        self.record_exit(outcome, 0);
        eventually(|| self.claim.attempt.has(Entry::Done));
        self.claim.attempt.read_json(Entry::Summary).unwrap().unwrap()
    }
}

#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "waited in vain");
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn spec(patch: Value) -> Value {
    let mut spec = json!({
        "version": 2, "metrics": ["loss"], "source": "stdout", "format": "auto", "wrapped": true,
        "summary_limit": 4096,
    });
    json_patch::merge(&mut spec, &patch);
    spec
}

struct HangingSink;

impl Sink for HangingSink {
    fn write(&mut self, _: &Batch) -> Result<(), RetryableError> {
        loop {
            std::thread::park();
        }
    }
}

struct PanickingSink;

impl Sink for PanickingSink {
    fn write(&mut self, _: &Batch) -> Result<(), RetryableError> {
        panic!("a bug in a sink")
    }
}

#[test]
fn sinks_that_hang_or_panic_delay_no_stop_rule_and_no_other_sink() {
    let sinks = [
        SinkKind::new("hangs", Destination::Mlflow, |_, _| Some(Box::new(HangingSink))),
        SinkKind::new("panics", Destination::TrainJob, |_, _| Some(Box::new(PanickingSink))),
        SINKS[0],
        fake_katib::KIND,
    ];
    let rule = json!({"name": "loss", "comparison": "less", "threshold": 0.5, "after": 1});
    let trial = json!({"name": "hang", "goal": "minimize", "db_manager": ""});
    let folder = TempDir::new().unwrap();
    let spec = spec(json!({"stop": [rule], "trial": trial}));
    let collector = RunningCollector::start(folder.path(), &spec, &sinks);
    let log = || fs::read_to_string(folder.path().join("log")).unwrap();

    let mut launcher = PlayedLauncher::start(folder.path());
    launcher.print("loss=0.9\n");
    eventually(|| log().contains("loss=0.9"));
    launcher.print("loss=0.1\n");
    eventually(|| launcher.claim.attempt.has(Entry::Stop) && log().contains("loss=0.1"));
    let summary = launcher.exit(Outcome::Stopped);
    collector.end();

    assert_eq!(FakeKatib::of_trial("hang").values("loss"), ["0.9", "0.1"]);
    assert_eq!(summary.outcome, Outcome::Stopped);
    let messages: Vec<_> = summary.findings.iter().map(|finding| &finding.message).collect();
    assert_eq!(
        messages,
        [
            "some values did not reach MLflow: it has not answered for 2s",
            "some values did not reach the TrainJob's status: the collector met a bug: see its log",
        ]
    );
    assert_eq!(Summary::from_log_line(log().lines().last().unwrap()), Some(summary));
}

/// Always advances, and never gets to the end.
struct EndlessSink;

impl Sink for EndlessSink {
    fn finish(&mut self, _: &AttemptEnd) -> Result<Delivery, RetryableError> {
        std::thread::sleep(Duration::from_millis(10));
        Ok(Delivery::Unfinished)
    }
}

#[test]
fn a_sink_that_is_slow_with_one_attempt_does_not_keep_the_next_from_being_read() {
    let sinks = [SinkKind::new("slow", Destination::Mlflow, |_, _| Some(Box::new(EndlessSink)))];
    let rule = json!({"name": "loss", "comparison": "less", "threshold": 0.5, "after": 1});
    let folder = TempDir::new().unwrap();
    let _collector = RunningCollector::start(folder.path(), &spec(json!({"stop": [rule]})), &sinks);
    let first = PlayedLauncher::start(folder.path());
    first.record_exit(Outcome::Failed, 1);

    let mut second = PlayedLauncher::start(folder.path());
    second.print("loss=0.1\n");
    eventually(|| second.claim.attempt.has(Entry::Stop));
    let summary: Summary = first.claim.attempt.read_json(Entry::Summary).unwrap().unwrap();
    let message = &summary.findings.last().unwrap().message;
    assert_eq!(message, "some values did not reach MLflow: the next attempt has started");
}

#[test]
fn a_long_wait_for_a_sink_shows_in_the_summary_and_is_not_put_down_to_katib() {
    let snail = SinkKind::new("slow", Destination::Mlflow, |_, _| Some(Box::new(EndlessSink)));
    let trial = json!({"name": "snail", "goal": "minimize", "db_manager": ""});
    let folder = TempDir::new().unwrap();
    let sinks = [fake_katib::KIND, snail];
    let _collector = RunningCollector::start(folder.path(), &spec(json!({"trial": trial})), &sinks);
    let mut launcher = PlayedLauncher::start(folder.path());
    launcher.print("loss=0.1\n");
    launcher.record_exit(Outcome::Succeeded, 0);

    let attempt = &launcher.claim.attempt;
    let summary = || String::from_utf8(attempt.read(Entry::Summary).unwrap_or_default()).unwrap();
    eventually(|| summary().contains("MLflow: they were still on their way"));
    assert!(attempt.has(Entry::Reported) && !attempt.has(Entry::Done));
    // Only a next attempt ends the wait for this sink.
    let _next = PlayedLauncher::start(folder.path());
    eventually(|| attempt.has(Entry::Done));
}

/// What `FlakySink` has taken, over all of its lives.
static TAKEN: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Refuses every second call, and counts its values in its saved state.
struct FlakySink {
    refuses_next: bool,
    count: u64,
}

impl Sink for FlakySink {
    fn write(&mut self, batch: &Batch) -> Result<(), RetryableError> {
        self.refuses_next = !self.refuses_next;
        if !self.refuses_next {
            return Err(RetryableError {
                cause: "busy".into(),
                retry_after: Duration::from_millis(10),
            });
        }
        for row in batch.block.rows() {
            TAKEN.lock().unwrap().push(row.observation.value.to_string());
            self.count += 1;
        }
        Ok(())
    }

    fn finish(&mut self, end: &AttemptEnd) -> Result<Delivery, RetryableError> {
        TAKEN.lock().unwrap().push(format!("{:?} after {}", end.summary.outcome, self.count));
        Ok(Delivery::Complete)
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint { held_from: None, state: self.count.into() }
    }
}

#[test]
fn a_sink_gets_each_value_in_order_across_errors_and_restarts_and_then_the_outcome() {
    let sinks = [SinkKind::new("flaky", Destination::SavedCopy, |_, saved| {
        Some(Box::new(FlakySink { refuses_next: true, count: saved.as_u64().unwrap_or(0) }))
    })];
    let folder = TempDir::new().unwrap();
    let mut launcher = PlayedLauncher::start(folder.path());
    for value in 1..=3 {
        launcher.print(&format!("loss={value}\n"));
        RunningCollector::start(folder.path(), &spec(json!({})), &sinks).end();
    }
    let collector = RunningCollector::start(folder.path(), &spec(json!({})), &sinks);
    assert_eq!(launcher.exit(Outcome::Failed).findings, []);
    collector.end();
    assert_eq!(*TAKEN.lock().unwrap(), ["1", "2", "3", "Failed after 3"]);
}

#[test]
fn a_result_that_katib_refuses_until_the_launcher_has_gone_is_a_failure_with_the_cause() {
    FakeKatib::of_trial("down").lock().fates = [CallFate::Refused; 100].into();
    let folder = TempDir::new().unwrap();
    let spec = spec(json!({"trial": {"name": "down", "goal": "minimize", "db_manager": ""}}));
    let collector = RunningCollector::start(folder.path(), &spec, &[fake_katib::KIND]);
    let mut launcher = PlayedLauncher::start(folder.path());
    let attempt = launcher.claim.attempt.clone();
    launcher.print("loss=1\n");
    launcher.record_exit(Outcome::Succeeded, 0);
    eventually(|| attempt.has(Entry::Undelivered));
    drop(launcher);
    collector.end();

    let summary: Summary = attempt.read_json(Entry::Summary).unwrap().unwrap();
    assert_eq!((summary.outcome, summary.exit_code), (Outcome::Failed, Some(75)));
    assert_eq!(summary.findings[0].code, FindingCode::DeliveryFailed);
    assert!(summary.findings[0].message.ends_with("did not reach Katib: the fake: refused"));
    assert!(!attempt.has(Entry::Stored));
}

#[test]
fn on_a_node_with_no_idle_core_a_backlog_is_read_whole_with_a_small_part_of_a_core() {
    let folder = TempDir::new().unwrap();
    let (uptime, log) = (folder.path().join("uptime"), folder.path().join("log"));
    fs::write(&uptime, "500.00 7.00\n").unwrap();
    let mut collector = Collector::local(File::create(&log).unwrap(), PollBackoff::new().0);
    collector.cpu_share = Some(CpuShare::new(uptime));
    let spec = Spec::from_json(&spec(json!({})).to_string()).unwrap();
    let mut launcher = PlayedLauncher::start(folder.path());
    let attempt = launcher.claim.attempt.clone();
    launcher.print(&"loss=1\n".repeat(150_000));

    let start = Instant::now();
    let summary = std::thread::scope(|scope| {
        scope.spawn(|| {
            let read = || attempt.read_json::<Value>(Entry::State).ok().flatten();
            eventually(|| read().is_some_and(|state| state["record"]["next_position"] == 150_000));
            launcher.record_exit(Outcome::Succeeded, 0);
        });
        collector.follow_attempt(&attempt, &spec, Supply::None)
    });
    let used_micros = getrusage(UsageWho::RUSAGE_THREAD).unwrap().user_time().num_microseconds();
    let cores = used_micros as f64 / start.elapsed().as_micros() as f64;
    assert!(cores < 0.2, "{cores}");
    assert_eq!((summary.metrics["loss"].count, &summary.findings[..]), (150_000, &[][..]));
}

#[test]
fn input_waits_only_in_a_spool_with_room_and_never_for_a_rule_or_an_ended_command() {
    let rule = json!({"name": "loss", "comparison": "less", "threshold": 0.5, "after": 1});
    for (patch, entry, expected) in [
        (json!({}), None, true),
        (json!({}), Some(Entry::SpoolFilled), false),
        (json!({}), Some(Entry::Exit), false),
        (json!({"stop": [rule]}), None, false),
        (json!({"source": {"file": "/absent/metrics.log"}}), None, false),
    ] {
        let folder = TempDir::new().unwrap();
        let attempt = PlayedLauncher::start(folder.path()).claim.attempt;
        if let Some(entry) = entry {
            attempt.create(entry).unwrap();
        }
        let spec = Spec::from_json(&spec(patch.clone()).to_string()).unwrap();
        let reader = AttemptReader::resume(&spec, &attempt, Retention::IN_POD, None, Supply::None);
        assert_eq!(reader.can_wait(), expected, "{patch} {entry:?}");
    }
}

#[test]
fn a_metric_is_not_silent_while_output_is_dropped() {
    let folder = TempDir::new().unwrap();
    let mut spec = Spec::from_json(&spec(json!({})).to_string()).unwrap();
    spec.fail = "loss silent 1s".parse().unwrap();
    let mut launcher = PlayedLauncher::start(folder.path());
    let attempt = launcher.claim.attempt.clone();
    let mut dropped = TimeMark::create(Some(&attempt), Entry::Dropped);
    let mut reader = AttemptReader::resume(&spec, &attempt, Retention::IN_POD, None, Supply::None);
    launcher.print("loss=1\n");

    for (is_dropping, expected) in [(true, false), (false, true)] {
        for _ in 0..10 {
            std::thread::sleep(Duration::from_millis(150));
            if is_dropping {
                dropped.set();
            }
            reader.pass();
        }
        assert_eq!(attempt.has(Entry::Fail), expected);
    }
}
