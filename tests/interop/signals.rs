//! TERM under `trialtap run`, for Python, which dies of a closed pipe in its own way, and for tini.

use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::rig::Rig;
use crate::support::{Background, TRIALTAP, python, repo, run};

/// Runs a bash script in which `train` is a Python program that saves on TERM.
fn start(rig: &Rig, flags: &[&str], script: &str) -> Background {
    let mut command =
        rig.command(&[&[TRIALTAP, "run", "--dir", "run"], flags, &["--", "bash", "-c"]].concat());
    command.arg(script.replace("train", "\"$0\" \"$1\""));
    command.arg(python().get_program()).arg(repo("tests/interop/libraries/saves_on_term.py"));
    Background::start(command.stdout(Stdio::null()))
}

#[test]
#[ignore = "needs Python: run `make interop`"]
fn python_prints_and_saves_after_term() {
    for (script, code) in [("train 2>&1 | tee log", 143), ("trap 'exit 0' TERM; train & wait", 0)] {
        let rig = Rig::new(json!({}));
        let mut launcher = start(&rig, &[], script);
        rig.await_file("ready");
        launcher.signal(Signal::SIGTERM);
        assert_eq!(
            (launcher.wait(30), &*rig.read("checkpoint")),
            (code, "after 1 TERM"),
            "{script}"
        );
    }
}

#[test]
#[ignore = "needs Python and tini: run `make interop`"]
fn python_prints_into_its_pipe_and_saves_after_a_stop_rule() {
    for script in ["train 2>&1 | tee log", "tini -s -- train 2>&1 | tee log"] {
        let rig = Rig::new(json!({}));
        assert_eq!(start(&rig, &["--stop", "loss<1"], script).wait(30), 0);
        assert_eq!(rig.read("checkpoint"), "after 1 TERM", "{script}");
        assert!(rig.read("log").ends_with("saving\nsaved\n"), "{}", rig.read("log"));
    }
}

#[test]
#[ignore = "needs tini: run `make interop`"]
fn tini_warns_that_it_is_not_process_1_unless_it_is_started_as_the_docs_say() {
    let rig = Rig::new(json!({}));
    let docs = std::fs::read_to_string(repo("docs/architecture.md")).unwrap();
    let stderr = |start: &str| {
        let mut command = rig.command(&[TRIALTAP, "run", "--dir", "run", "--", "env"]);
        run(command.args(start.split(' ')).args(["--", "echo", "loss=1"])).success().stderr
    };
    assert!(stderr("tini").contains("not running as PID 1"));
    for (advice, start) in
        [("`tini -s`", "tini -s"), ("`TINI_SUBREAPER=1`", "TINI_SUBREAPER=1 tini")]
    {
        assert!(docs.contains(advice), "{advice}");
        assert_eq!(stderr(start), "");
    }
}
