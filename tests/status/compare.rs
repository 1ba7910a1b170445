//! `compare` on local runs.

use std::fs;

use serde_json::{Value, json};

use crate::runs::Runs;

/// Eight runs. The three with the lowest losses failed, were interrupted and diverged.
fn sweep() -> Runs {
    let runs = Runs::new();
    for (rate, loss, end) in [
        ("0.001", "0.7", ""),
        ("0.003", "0.5", ""),
        ("0.01", "0.25", "echo val_loss=inf; echo val_loss=0.3"),
        ("0.03", "0.4", ""),
        ("0.1", "0.6", ""),
        ("0.3", "0.01", "echo ValueError: boom; exit 1"),
        ("1", "0.02", "echo val_loss=nan"),
        ("3", "0.03", "trap 'exit 0' TERM; echo $PPID > pid; mv pid launcher; sleep 60 & wait"),
    ] {
        let script = format!("echo val_loss=0.9; echo val_loss={loss}; {end}");
        let dir = format!("runs/r{rate}");
        std::thread::scope(|scope| {
            scope.spawn(|| runs.add(&dir, &[], &script, &["--lr", rate, "--epochs", "2"]));
            if rate == "3" {
                let read = || fs::read_to_string(runs.path("launcher")).ok()?.trim().parse().ok();
                let pid =
                    nix::unistd::Pid::from_raw(crate::support::eventually("the run", 60, read));
                nix::sys::signal::kill(pid, nix::sys::signal::Signal::SIGTERM).unwrap();
            }
        });
    }
    runs
}

fn column(json: &Value, pointer: &str) -> Value {
    json["runs"].as_array().unwrap().iter().map(|run| run.pointer(pointer).cloned()).collect()
}

#[test]
fn the_best_of_a_sweep_is_the_best_run_that_ended_well() {
    let runs = sweep();
    let json = runs.ask(&["compare", "runs", "-o", "json"]).success().json();
    assert_eq!([&json["version"], &json["best"]], [&json!(1), &json!("runs/r0.01")]);
    assert_eq!([&json["goal"], &json["goal_source"]], ["minimize", "name"]);
    let rates = ["0.01", "0.03", "0.003", "0.1", "0.001", "0.3", "1", "3"];
    assert_eq!(column(&json, "/parameters/lr"), json!(rates));
    assert_eq!(json["runs"][0], runs.ask(&["status", "runs/r0.01", "-o", "json"]).json());

    let text = runs.ask(&["compare", "runs"]).success().stdout;
    for part in [
        "8 runs, 1 failed\n\n  RUN     STATE      lr     BEST  LATEST   TIME  CURVE\n",
        "\n* r0.01   succeeded  0.01   0.25  0.3  ",
        "\n! r1      succeeded  1      0.02  nan/inf  ",
        "* best: r0.01 with lr=0.01, by the lowest val_loss\n",
        "since it failed, or diverged, or was interrupted",
        "│ ValueError: boom",
    ] {
        assert!(text.contains(part), "{part:?} is not in\n{text}");
    }
    let flipped = runs.ask(&["compare", "runs", "--goal", "maximize", "-o", "json"]).json();
    assert_eq!([&flipped["goal"], &flipped["goal_source"]], ["maximize", "flag"]);
}

#[test]
fn with_no_goal_no_run_is_marked_best() {
    let runs = Runs::new();
    runs.add("a", &[], "echo score=1", &[]);
    runs.add("b", &[], "echo score=2", &[]);
    assert_eq!(runs.ask(&["compare", "a", "b", "-o", "json"]).json()["best"], Value::Null);
    let text = runs.ask(&["compare", "a", "b", "a/"]).success().stdout;
    assert!(
        text.matches("succeeded").count() == 2 && !text.contains('*') && text.contains("--goal"),
        "{text}"
    );
    let text = runs.ask(&["compare", "a", "b", "--metrics", "los"]).success().stdout;
    assert!(text.contains("No run has a value for los. The runs have score."), "{text}");
}

#[test]
fn what_is_no_run_or_is_damaged_is_named_and_the_rest_is_compared() {
    let runs = Runs::new();
    for name in ["1", "2", "newer"] {
        runs.add(&format!("runs/{name}"), &[], "echo loss=1", &[]);
    }
    fs::write(runs.path("runs/2/1/summary"), "{\"version\":1,\"outc").unwrap();
    fs::remove_file(runs.path("runs/2/1/log.jsonl")).unwrap();
    fs::write(runs.path("runs/newer/1/started"), r#"{"version":2}"#).unwrap();
    fs::write(runs.path("runs/README"), "").unwrap();
    fs::create_dir(runs.path("runs/checkpoints")).unwrap();

    let ran = runs.ask(&["compare", "runs", "absent", "job/j", "-o", "json"]).success();
    assert_eq!(column(&ran.json(), "/target"), json!(["runs/1"]));
    assert_eq!(ran.json()["skipped"].as_array().unwrap().len(), 5);
    for cause in [
        "runs/2 is left out: it is damaged: runs/2/1/summary",
        "newer trialtap",
        "runs/checkpoints is left out: no run has started in it",
        "absent is left out: it does not exist",
        "no cluster is set up",
    ] {
        assert!(ran.stderr.contains(cause), "{ran:?}");
    }
    std::os::unix::fs::symlink("..", runs.path("runs/checkpoints/loop")).unwrap();
    let above = runs.ask(&["compare", ".", "-o", "json"]).success();
    assert_eq!(column(&above.json(), "/target"), json!(["./runs/1"]));
}

#[test]
fn names_and_parameters_stay_text_in_a_terminal_and_in_a_spreadsheet() {
    let runs = Runs::new();
    runs.add("=a", &[], "echo loss=-0.5", &["--tag", "=1+1", "--state=-3"]);
    runs.add("b\x1b[2J", &[], "echo loss=1", &["--tag", "x,\n\x1b[31m", "--state=1"]);
    let table = runs.ask(&["compare", "."]).success().stdout;
    assert!(!table.contains('\x1b') && table.contains(r"x,\n\u{1b}[31m"), "{table}");

    let sheet = runs.ask(&["compare", "=a", "b\x1b[2J", "-o", "csv"]).success().stdout;
    let rows: Vec<_> = sheet.lines().collect();
    assert_eq!(
        rows[0],
        "run,state,best,tag,param.state,best_loss,latest_loss,duration_seconds,flaw"
    );
    assert!(rows[1].starts_with("'=a,succeeded,true,'=1+1,-3,-0.5,-0.5,"), "{sheet}");
    assert!(rows.len() == 3 && !sheet.contains('\x1b'), "{sheet}");
}

#[test]
fn the_table_fits_80_columns_and_says_what_it_left_out() {
    let runs = Runs::new();
    for digit in ["1", "2"] {
        let dir = format!("runs/a-long-name-of-a-training-run-number-{digit}-with-a-long-end");
        let script = format!("echo loss=0.9; echo loss=0.{digit}234567890123456");
        let words: Vec<_> = (0..9).map(|at| format!("--parameter{at}={digit}")).collect();
        runs.add(&dir, &[], &script, &words.iter().map(String::as_str).collect::<Vec<_>>());
    }
    let text = runs.on_terminal(80, &["compare", "runs"]);
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
    for part in ["* …1…", "~0.12346", "█▁", "no room for", "parameter8=1"] {
        assert!(text.contains(part), "{part:?} is not in\n{text}");
    }
}

#[test]
fn a_run_whose_loss_was_never_a_number_is_not_the_best() {
    let runs = Runs::new();
    runs.add("nan", &[], "echo loss=nan acc=0.9", &[]);
    runs.add("ok", &[], "echo best_loss=inf; echo loss=1 acc=0.5", &[]);
    assert_eq!(
        runs.ask(&["compare", ".", "--metrics", "acc", "-o", "json"]).json()["best"],
        "./ok"
    );
}

#[test]
fn a_resumed_run_is_ranked_by_all_its_attempts_and_one_that_was_run_again_says_so() {
    let runs = Runs::new();
    let launcher_killed = r#"echo loss=0.9; echo loss=0.2
        until grep -qs '"count":2' resumed/1/summary; do sleep 0.05; done; kill -KILL $PPID"#;
    runs.add("resumed", &[], launcher_killed, &["--lr=1"]);
    runs.add("resumed", &[], "echo loss=0.4", &["--lr=1", "--resume"]);
    runs.add("again", &[], "echo loss=0.1", &["--lr=3"]);
    runs.add("again", &[], "echo loss=0.3", &["--lr=2"]);

    let json = runs.ask(&["compare", ".", "-o", "json"]).success().json();
    assert_eq!(json["best"], "./resumed");
    let loss = json!({"min": "0.2", "max": "0.9", "latest": "0.4", "count": 3, "curve": "702"});
    assert_eq!(json["runs"][0]["resumed"]["metrics"]["loss"], loss);
    let text = runs.ask(&["compare", "."]).success().stdout.replace('\n', " ");
    assert!(text.contains("cut short count too for resumed."), "{text}");
    assert!(text.contains("Earlier attempts are not counted for again,"), "{text}");
}
