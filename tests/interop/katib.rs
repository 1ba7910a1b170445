//! A Trial's launcher and collector against services built on Katib's own gRPC stubs.

use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::katib_services::{Katib, assert_thinned, long_series};
use crate::rig::{Rig, finding};
use crate::support::{Background, eventually, run};

fn trial(katib: &Katib, name: &str, patch: Value) -> (Rig, Background) {
    let address = &katib.address;
    let trial =
        json!({"name": name, "goal": "minimize", "db_manager": address, "early_stopping": address});
    let mut spec = json!({"metrics": ["loss", "accuracy"], "format": "katib", "trial": trial});
    json_patch::merge(&mut spec, &patch);
    let rig = Rig::new(spec);
    let collector = rig.start_collector();
    (rig, collector)
}

fn training(rig: &Rig, script: &str) -> Command {
    rig.launcher(&["--delivery-timeout", "100"], &["sh", "-c", script])
}

#[test]
#[ignore = "needs kubeflow-katib: run `make interop`"]
fn only_a_good_attempt_is_reported_in_printed_order_and_the_log_copies_the_output() {
    let katib = Katib::start("127.0.0.1", 0);
    let (rig, _collector) = trial(&katib, "plain", json!({}));
    assert_eq!(run(&mut training(&rig, "echo loss=0.01; exit 1")).code, 1);
    assert!(katib.stored("plain").rows.is_empty());

    // Katib would order these by their times, which are equal and then run backwards.
    let lines = "2026-01-01T00:00:05Z loss=0.90\n2026-01-01T00:00:05Z loss=0.10 accuracy=1e-3\n2026-01-01T00:00:01Z loss=0.50\n";
    run(&mut training(&rig, &format!("printf '{lines}'"))).success();
    let stored = katib.stored("plain");
    assert_eq!(
        (stored.values("loss"), stored.values("accuracy")),
        (vec!["0.90", "0.10", "0.50"], vec!["1e-3"])
    );
    assert_eq!(stored.call_names(), ["report"]);
    assert!(rig.read("log").contains(lines));
}

#[test]
#[ignore = "needs kubeflow-katib: run `make interop`"]
fn of_several_series_katib_gets_the_one_that_the_bare_name_means() {
    let katib = Katib::start("127.0.0.1", 0);
    let (rig, _collector) = trial(&katib, "series", json!({"format": "auto"}));
    let script =
        "for e in 1 2; do echo Train: epoch $e loss=0.$e; echo Val: epoch $e loss=1.$e; done";
    run(&mut training(&rig, script)).success();
    let rows =
        [("loss", "1.1"), ("loss", "1.2")].map(|(name, it)| (name.to_owned(), it.to_owned()));
    assert_eq!(katib.stored("series").rows, rows);
}

#[test]
#[ignore = "needs kubeflow-katib: run `make interop`"]
fn a_missing_objective_or_a_gap_in_the_output_is_one_row_of_unavailable() {
    let katib = Katib::start("127.0.0.1", 0);
    let unavailable = [("loss".to_owned(), "unavailable".to_owned())];
    let (rig, _collector) = trial(&katib, "nan", json!({}));
    run(&mut training(&rig, "echo accuracy=0.9 loss=nan")).success();
    assert_eq!(katib.stored("nan").rows, unavailable);

    let (rig, _collector) = trial(&katib, "gap", json!({}));
    let limited =
        "ulimit -f 9; exec \"$0\" --dir run --delivery-timeout 100 -- seq -f loss=%.0f 9000";
    run(&mut rig.command(&["sh", "-c", limited, crate::support::LAUNCHER])).success();
    assert_eq!(katib.stored("gap").rows, unavailable);
    assert!(finding(&rig.message(), "OutputDropped").is_some());
}

#[test]
#[ignore = "needs kubeflow-katib: run `make interop`"]
fn every_row_is_stored_once_across_dropped_connections_and_killed_collectors() {
    let katib = Katib::start("127.0.0.1", 0);
    let (rig, mut collector) = trial(&katib, "drop", json!({}));
    let mut launcher =
        Background::start(training(&rig, "seq -f loss=%.0f 31000").stdout(Stdio::null()));
    for batches in [1, 3, 4] {
        eventually("a batch", 60, || (katib.stored("drop").calls.len() >= batches).then_some(()));
        drop(collector);
        collector = rig.start_collector();
    }
    assert_eq!(launcher.wait(100), 0);
    assert!(
        katib.stored("drop").values("loss")
            == (1..=31_000).map(|n| n.to_string()).collect::<Vec<_>>()
    );
}

#[test]
#[ignore = "needs kubeflow-katib: run `make interop`"]
fn several_primary_pods_share_one_reply_and_none_takes_anothers_rows_for_its_own() {
    let katib = Katib::start("127.0.0.1", 0);
    let together = |name: &str, script: &str| {
        let pods = [(); 3].map(|()| trial(&katib, name, json!({})));
        let launchers = pods
            .each_ref()
            .map(|(rig, _)| Background::start(training(rig, script).stdout(Stdio::null())));
        assert_eq!(launchers.map(|mut launcher| launcher.wait(100)), [0; 3]);
        katib.stored(name)
    };
    assert_eq!(together("drop", "echo loss=1; echo loss=2").rows.len(), 6);

    let stored = together("long", &long_series(50_000));
    let times_stored =
        |value| stored.values("loss").iter().filter(|&&stored| stored == value).count();
    assert_eq!(["1.5", "-7", "9e9", "50000.5"].map(times_stored), [3; 4]);
    assert!((2 << 20..4 << 20).contains(&stored.bytes), "{}", stored.bytes);
}

#[test]
#[ignore = "needs kubeflow-katib: run `make interop`"]
fn a_long_series_is_thinned_and_a_short_one_beside_it_is_not() {
    let katib = Katib::start("127.0.0.1", 0);
    let (rig, _collector) = trial(&katib, "long", json!({}));
    run(&mut training(&rig, &format!("{}; seq -f accuracy=%.0f 2000", long_series(200_000))))
        .success();
    let stored = katib.stored("long");
    assert_thinned(&stored, 200_000);
    assert_eq!(stored.values("accuracy").len(), 2000);
    let message = finding(&rig.message(), "RowsThinned").unwrap().replace(',', "");
    assert!(
        message.contains("202000") && message.contains(&stored.rows.len().to_string()),
        "{message}"
    );
}

#[test]
#[ignore = "needs kubeflow-katib: run `make interop`"]
fn an_interrupted_trial_stores_no_row_though_its_command_exits_0() {
    let katib = Katib::start("127.0.0.1", 0);
    let (rig, collector) = trial(&katib, "evicted", json!({}));
    let script = "trap 'exit 0' TERM; echo loss=0.9; sleep 600 & wait";
    let mut launcher = Background::start(training(&rig, script).stdout(Stdio::null()));
    rig.await_message(|summary| summary["metrics"]["loss"].is_object());
    launcher.signal(Signal::SIGTERM);
    assert_eq!(launcher.wait(20), 143);
    assert!(finding(&rig.end(collector), "Interrupted").is_some());
    assert_eq!(katib.stored("evicted").call_names(), [""; 0]);
}

#[test]
#[ignore = "needs kubeflow-katib: run `make interop`"]
fn a_trials_only_pod_replaces_the_rows_of_a_pod_that_was_lost_after_it_had_reported() {
    let katib = Katib::start("127.0.0.1", 0);
    for script in ["echo loss=0.1 accuracy=0.5", "echo loss=0.9; echo loss=0.8"] {
        let (rig, _collector) = trial(&katib, "again", json!({"trial": {"sole_reporter": true}}));
        run(&mut training(&rig, script)).success();
    }
    let stored = katib.stored("again");
    assert_eq!((stored.values("loss"), stored.values("accuracy")), (vec!["0.9", "0.8"], vec![]));
    assert_eq!(stored.call_names(), ["report", "delete", "report"]);
}

#[test]
#[ignore = "needs kubeflow-katib: run `make interop`"]
fn a_trial_that_failed_for_want_of_the_database_is_not_reported_later() {
    let katib = Katib::start("127.0.0.1", 0);
    katib.ask("down");
    let (rig, collector) = trial(&katib, "late", json!({}));
    let ran = run(&mut rig.launcher(&["--delivery-timeout", "3"], &["echo", "loss=1"]));
    assert!(
        ran.code == 75 && ran.stderr.contains(&katib.address) && ran.stderr.contains("refused"),
        "{ran:?}"
    );
    drop(collector);
    katib.ask("up");
    let collector = rig.start_collector();
    std::thread::sleep(Duration::from_millis(500));
    let summary = rig.end(collector);
    assert_eq!((&summary["outcome"], &summary["exit_code"]), (&json!("failed"), &json!(75)));
    assert!(finding(&summary, "DeliveryFailed").unwrap().contains("refused"), "{summary}");
    assert!(katib.stored("late").rows.is_empty());
}

#[test]
#[ignore = "needs kubeflow-katib: run `make interop`"]
fn an_early_stop_compares_the_best_objective_and_tells_katib_once_after_the_rows() {
    let katib = Katib::start("127.0.0.1", 0);
    let rule = json!({"name": "loss", "comparison": "less", "threshold": 0.3, "after": 3});
    let (rig, collector) = trial(&katib, "stop", json!({"stop": [rule]}));
    run(&mut training(&rig, "echo loss=0.2; echo loss=0.8; echo loss=0.9; sleep 600")).success();
    drop(collector);
    assert_eq!(rig.end(rig.start_collector())["outcome"], "stopped");
    let stored = katib.stored("stop");
    assert_eq!(
        (stored.values("loss"), stored.call_names()),
        (vec!["0.2", "0.8", "0.9"], vec!["report", "status"])
    );
}

#[test]
#[ignore = "needs kubeflow-katib: run `make interop`"]
fn stored_rows_are_a_success_even_if_the_early_stopping_service_is_away_past_the_limit() {
    let (katib, away) = (Katib::start("127.0.0.1", 0), Katib::start("127.0.0.1", 0));
    away.ask("down");
    let rule = json!({"name": "loss", "comparison": "less", "threshold": 0.3, "after": 1});
    let (rig, collector) =
        trial(&katib, "away", json!({"stop": [rule], "trial": {"early_stopping": away.address}}));
    let words = ["sh", "-c", "echo loss=0.9; echo loss=0.2; sleep 600"];
    let mut launcher =
        Background::start(rig.launcher(&["--delivery-timeout", "6"], &words).stdout(Stdio::null()));
    let waiting = rig.await_message(|summary| finding(summary, "DeliveryFailed").is_some());
    assert_eq!(
        (&waiting["outcome"], &waiting["metrics"]["loss"]["latest"]),
        (&json!("running"), &json!("0.2"))
    );
    assert_eq!(launcher.wait(30), 0);
    let summary = rig.end(collector);
    assert_eq!(summary["outcome"], "stopped");
    assert!(
        finding(&summary, "DeliveryFailed").unwrap().contains("not marked EarlyStopped"),
        "{summary}"
    );
    assert_eq!(katib.stored("away").values("loss"), ["0.9", "0.2"]);
}
