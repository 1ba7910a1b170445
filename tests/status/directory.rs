//! Run directories of real local processes.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Instant;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::runs::Runs;
use crate::support::{Background, LAUNCHER};

impl Runs {
    fn train(&self, flags: &[&str], script: &str) {
        self.add("d", flags, script, &[]);
    }

    /// Prints `loss=1`, and `loss=0.5` once its stdin is closed.
    fn start(&self) -> Background {
        let mut command = self.command(&[
            "run",
            "--dir",
            "d",
            "--",
            "sh",
            "-c",
            "echo loss=1; cat; echo loss=0.5",
        ]);
        let training = Background::start(
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()),
        );
        self.ask(&["wait", "d", "--for", "running", "--timeout", "30"]).success();
        training
    }
}

#[test]
fn a_finished_run_shows_its_values_as_printed_with_a_curve_and_no_colour_in_a_pipe() {
    let runs = Runs::new();
    runs.train(&[], "echo loss=0.90; echo loss=1e-1; echo loss=0.5");
    let status = runs.status("d");
    assert_eq!((&status["state"], &status["findings"]), (&json!("succeeded"), &json!([])));
    let loss = ["min", "max", "latest", "count"].map(|field| &status["metrics"]["loss"][field]);
    assert_eq!(json!(loss), json!(["1e-1", "0.90", "0.5", 3]));
    let text = runs.ask(&["status", "d"]).success().stdout;
    assert!(
        text.starts_with("d  succeeded\n") && text.contains("█▁") && !text.contains('\x1b'),
        "{text}"
    );
    assert_eq!(runs.ask(&["wait", "d/"]).success().stdout, "d/  succeeded\n");
}

#[test]
fn a_failure_ends_the_wait_with_its_cause_and_its_output_stays_text() {
    let runs = Runs::new();
    runs.train(&["--metrics", "loss"], r"printf 'ValueError: \342\200\256boom\n' >&2; exit 3");
    let waited = runs.ask(&["wait", "d", "--timeout", "1h"]);
    assert_eq!(waited.code, 1);
    assert!(
        waited.stderr.contains("exited with code 3")
            && waited.stderr.contains(r"ValueError: \u{202e}boom"),
        "{waited:?}"
    );
    assert_eq!(runs.status("d")["findings"].as_array().unwrap().len(), 1);
    runs.ask(&["wait", "d", "--for", "failed"]).success();
}

#[test]
fn a_missing_objective_is_shown_with_its_near_miss() {
    let runs = Runs::new();
    runs.train(&["--metrics", "loss"], "echo Loss=0.5");
    let finding = &runs.status("d")["findings"][0];
    assert_eq!(finding["code"], "ObjectiveMissing");
    assert!(finding["message"].as_str().unwrap().contains("Loss=0.5"), "{finding}");
}

#[test]
fn a_stopped_run_is_a_result_unless_success_was_asked_for() {
    let runs = Runs::new();
    runs.train(&["--stop", "loss<1"], "echo loss=0.5; exec sleep 60");
    assert_eq!(runs.status("d")["state"], "stopped");
    let code = |goal: &[&str]| runs.ask(&[&["wait", "d"], goal].concat()).code;
    assert_eq!([code(&[]), code(&["--for", "stopped"]), code(&["--for", "succeeded"])], [0, 0, 1]);
}

#[test]
fn watching_shows_live_values_and_ends_with_the_run() {
    let runs = Runs::new();
    let mut training = runs.start();
    let mut watch = Background::start(
        runs.command(&["status", "d", "--watch", "-o", "json"]).stdout(Stdio::piped()),
    );
    let lines = BufReader::new(watch.0.stdout.take().unwrap()).lines();
    let mut seen = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert_eq!(
        seen.find(|status| status["metrics"]["loss"]["latest"] == "1").unwrap()["state"],
        "running"
    );
    drop(training.0.stdin.take());
    let last = seen.last().unwrap();
    assert_eq!(
        (&last["state"], &last["metrics"]["loss"]["latest"]),
        (&json!("succeeded"), &json!("0.5"))
    );
    assert_eq!(watch.wait(30), 0);
}

#[test]
fn the_wait_ends_at_the_deadline_and_not_at_the_next_poll() {
    let runs = Runs::new();
    let _training = runs.start();
    let start = Instant::now();
    let waited = runs.ask(&["wait", "d", "--timeout", "3s", "--poll-interval", "2900ms"]);
    assert!((3.0..5.5).contains(&start.elapsed().as_secs_f64()), "{:?}", start.elapsed());
    assert_eq!((waited.code, waited.stderr.as_str()), (124, "timed out after 3s\nd  running\n"));
}

#[test]
fn a_run_whose_processes_are_gone_has_failed() {
    let runs = Runs::new();
    let mut launcher = std::process::Command::new(LAUNCHER);
    launcher.args(["--dir", "d", "--", "cat"]).current_dir(runs.0.path()).stdin(Stdio::piped());
    let launcher = Background::start(&mut launcher);
    runs.ask(&["wait", "d", "--for", "running", "--timeout", "30"]).success();
    launcher.signal(Signal::SIGKILL);
    let waited = runs.ask(&["wait", "d", "--timeout", "30"]);
    assert!(waited.code == 1 && waited.stderr.contains("LauncherLost"), "{waited:?}");
    assert_eq!(runs.status("d")["state"], "failed");
}

/// No kubeconfig and no directory exist, so any look would fail in another way.
#[test]
fn durations_are_checked_together_before_any_back_end_is_contacted() {
    let runs = Runs::new();
    for target in ["job/train", "d", "/mounted/volume/run"] {
        for (timeout, interval, expected) in [
            (
                "5",
                "5s",
                "--poll-interval must be below --timeout: \
                 --timeout is 5s and --poll-interval is 5s",
            ),
            (
                "90",
                "1m31s",
                "--poll-interval must be below --timeout: \
                 --timeout is 1m30s and --poll-interval is 1m31s",
            ),
            ("0", "1", "--timeout must be above zero: --timeout is 0s and --poll-interval is 1s"),
            (
                "-5s",
                "1",
                "--timeout must be above zero: --timeout is -5s and --poll-interval is 1s",
            ),
            (
                "5",
                "0",
                "--poll-interval must be above zero: --timeout is 5s and --poll-interval is 0s",
            ),
            (
                "5",
                "-1",
                "--poll-interval must be above zero: --timeout is 5s and --poll-interval is -1s",
            ),
        ] {
            let waited =
                runs.ask(&["wait", target, "--timeout", timeout, "--poll-interval", interval]);
            assert_eq!(
                (waited.code, waited.stderr),
                (2, format!("error: {expected}\n")),
                "{target}"
            );
        }
    }
}

#[test]
fn a_target_that_is_nothing_says_what_a_target_is() {
    let runs = Runs::new();
    std::fs::write(runs.0.path().join("file"), "").unwrap();
    for (args, code, text) in [
        (&["status", "jobb/x"][..], 2, "pod, job, trial, experiment"),
        (&["status", "job"], 2, "job/NAME"),
        (&["status", "job/A?b"], 2, "not a Kubernetes name"),
        (&["status", "job", "x"], 1, "no cluster is set up"),
        (&["status", "mnist"], 1, "does not exist; for a Job, write job/mnist"),
        (&["wait", "./runs/1", "--timeout", "50ms"], 124, "does not exist\n"),
        (&["wait", "file"], 1, "can't be read as a run directory"),
    ] {
        let ran = runs.ask(args);
        assert!(ran.code == code && ran.stderr.contains(text), "{args:?}: {ran:?}");
    }
}
