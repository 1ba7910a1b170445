//! `trialtap run`, and the run directory that it leaves.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::rig::{Rig, finding};
use crate::support::{Background, TRIALTAP, eventually, run};

fn local(rig: &Rig, flags: &[&str], script: &str) -> Command {
    rig.command(
        &[&[TRIALTAP, "run", "--dir", "runs/one"], flags, &["--", "sh", "-c", script]].concat(),
    )
}

fn status(rig: &Rig) -> Value {
    run(&mut rig.command(&[TRIALTAP, "status", "runs/one", "-o", "json"])).json()
}

#[test]
fn a_second_run_in_a_directory_is_a_new_attempt_and_a_concurrent_one_is_refused() {
    let rig = Rig::new(json!({}));
    assert_eq!(run(&mut local(&rig, &[], "echo acc=0.99; exit 7")).code, 7);
    assert_eq!(status(&rig)["state"], "failed");

    let script = ": >ready; until [ -e go ]; do sleep 0.02; done; echo acc=0.6 >&2";
    let mut second = Background::start(&mut local(&rig, &[], script));
    rig.await_file("ready");
    assert_eq!(status(&rig)["state"], "running");
    let third = run(&mut local(&rig, &[], "echo unreached"));
    assert!(
        third.code == 2 && third.stdout.is_empty() && third.stderr.contains("in use"),
        "{third:?}"
    );
    rig.write("go", "");
    assert_eq!(second.wait(20), 0);
    assert_eq!(status(&rig)["metrics"]["acc"]["max"], "0.6");
    assert!(rig.read("runs/one/2/log.jsonl").starts_with(r#"{"name":"acc","value":"0.6""#));
}

#[test]
fn a_missing_objective_is_explained_and_the_status_stays_the_commands() {
    let rig = Rig::new(json!({}));
    let ran = run(&mut local(&rig, &["--metrics", "loss"], "echo loss=nan")).success();
    assert_eq!(ran.stdout, "loss=nan\n");
    assert!(ran.stderr.contains("nan"), "{ran:?}");
}

#[test]
fn a_directory_that_cannot_be_written_is_refused_before_the_command_starts() {
    let rig = Rig::new(json!({}));
    rig.write("runs", "a file in the way");
    let ran = run(&mut local(&rig, &[], "echo unreached"));
    assert!(
        ran.code == 2 && ran.stdout.is_empty() && ran.stderr.contains("another --dir"),
        "{ran:?}"
    );
}

#[test]
fn a_local_run_keeps_and_logs_every_value_however_many_there_are() {
    let rig = Rig::new(json!({}));
    run(&mut local(&rig, &[], "seq -f loss=%0200.0f 100000")).success();
    let log = rig.read("runs/one/1/log.jsonl");
    assert_eq!(log.matches(r#"{"name":"loss""#).count(), 100_000);
    assert!(rig.path("runs/one/1/record.0").exists());
    assert_eq!(status(&rig)["findings"], json!([]));
}

#[test]
fn a_path_beside_the_run_directory_points_to_it() {
    let rig = Rig::new(json!({}));
    run(&mut local(&rig, &[], "echo loss=1")).success();
    for (path, expected) in
        [("./runs", "./runs/one  succeeded"), ("./runs/one/1", "did you mean ./runs/one?")]
    {
        let shown = run(&mut rig.command(&[TRIALTAP, "status", path])).stdout;
        assert!(shown.contains(expected), "{shown}");
    }
}

#[test]
fn a_deleted_run_directory_is_named_as_the_cause() {
    let rig = Rig::new(json!({}));
    let ran = run(&mut local(&rig, &[], "until rm -r runs; do :; done; echo loss=1")).success();
    assert!(
        ran.stderr.contains("the run directory was deleted") && !ran.stderr.contains("killed"),
        "{ran:?}"
    );
}

#[test]
fn a_stop_rule_that_buffered_output_met_too_late_is_reported() {
    let rig = Rig::new(json!({}));
    let ran = run(&mut local(&rig, &["--stop", "loss<0.5"], "printf 'loss=0.9 loss=0.4 loss=0.3'"))
        .success();
    assert!(ran.stderr.contains("holds its output back"), "{ran:?}");
    assert_eq!(status(&rig)["state"], "succeeded");
}

#[test]
fn of_runs_that_start_at_once_in_one_directory_all_but_one_are_refused() {
    for _ in 0..15 {
        let rig = Rig::new(json!({}));
        let start = |_| {
            let script = "echo >>started; until [ -e go ]; do sleep 0.02; done";
            Background::start(local(&rig, &[], script).stderr(Stdio::null()))
        };
        let mut runs = [0; 3].map(start);
        eventually("each run to start or be refused", 20, || {
            let ended = runs.iter_mut().filter_map(|run| run.0.try_wait().unwrap()).count();
            (ended + rig.read("started").len() == 3).then_some(())
        });
        rig.write("go", "");
        let mut codes = runs.map(|mut run| run.wait(20));
        codes.sort_unstable();
        assert_eq!(codes, [0, 2, 2]);
    }
}

#[test]
fn a_new_runs_stop_rule_does_not_stop_the_run_whose_directory_was_deleted() {
    let rig = Rig::new(json!({}));
    let script = ": >ready; until [ -e go ]; do sleep 0.02; done; echo loss=7; exit 3";
    let mut old =
        Background::start(local(&rig, &[], script).stdout(Stdio::null()).stderr(Stdio::null()));
    rig.await_file("ready");
    eventually("the directory to go", 20, || std::fs::remove_dir_all(rig.path("runs")).ok());
    // The handler leaves the old run time to see the request to stop.
    let converging = "trap 'sleep 1; exit' TERM; echo loss=0.1; while :; do sleep 0.05; done";
    run(&mut local(&rig, &["--stop", "loss<0.5"], converging)).success();
    rig.write("go", "");
    assert_eq!(old.wait(20), 3);
    let status = status(&rig);
    assert_eq!(
        (&status["state"], &status["metrics"]["loss"]["max"]),
        (&json!("stopped"), &json!("0.1"))
    );
}

#[test]
fn a_run_that_is_catching_up_says_so_and_can_be_ended() {
    let rig = Rig::new(json!({}));
    let mut command = local(&rig, &[], "yes 'a=1 b=2 c=3 d=4' | head -n 10000000; exit 3");
    let stderr = std::fs::File::create(rig.path("stderr")).unwrap();
    let mut running = Background::start(command.stdout(Stdio::null()).stderr(stderr));
    let catching_up = |status: &Value| finding(status, "CatchingUp").is_some();
    rig.await_file("runs/one/1/exit");
    let shown = eventually("the finding", 60, || Some(status(&rig)).filter(catching_up));
    assert_eq!(shown["state"], "running");

    running.signal(nix::sys::signal::Signal::SIGTERM);
    assert_eq!(running.wait(60), 3);
    assert!(rig.read("stderr").contains("lacks some values"), "{}", rig.read("stderr"));
    let after = status(&rig);
    assert!(finding(&after, "CollectorFailed").is_some() && !catching_up(&after), "{after}");
}

#[test]
fn a_collector_that_is_behind_a_running_command_says_so_until_it_has_caught_up() {
    let rig = Rig::new(json!({}));
    let script = "for burst in $(seq 100); do [ -e seen ] && break; \
                  yes 'a=1 b=2 c=3 d=4' | head -n 50000; sleep 0.1; done; \
                  echo step 1 last=0.5; until [ -e go ]; do sleep 0.02; done";
    let mut running = Background::start(local(&rig, &[], script).stdout(Stdio::null()));
    rig.await_file("runs/one/1/started");
    let catching_up = |status: &Value| finding(status, "CatchingUp").is_some();
    let behind = eventually("the finding", 60, || Some(status(&rig)).filter(catching_up));
    assert!(finding(&behind, "CatchingUp").unwrap().contains("not the latest"), "{behind}");

    rig.write("seen", "");
    eventually("fresh metrics with no finding", 120, || {
        Some(status(&rig)).filter(|now| now["metrics"]["last"].is_object() && !catching_up(now))
    });
    rig.write("go", "");
    assert_eq!(running.wait(60), 0);
}
