//! TERM and stop rules, for a training program that is not the command itself.

use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::rig::{Rig, is_running};
use crate::support::{Background, LAUNCHER, eventually};

/// Notes each TERM. After the first it prints, takes its time to save, and prints again.
const TRAIN: &str = "trap 'echo TERM >>got; stopping=1' TERM; : >${READY:-ready}; echo loss=0.9
    until [ -n \"$stopping\" ]; do [ -e converge ] && echo loss=0.05; sleep 0.05; done
    echo saving; for i in $(seq 30); do sleep 0.05; done; echo loss=0.025; : >saved";

/// Ways to start it. `exit` keeps a shell from replacing itself with its last command.
const STARTS: [&str; 15] = [
    "bash train 2>&1 | tee out",
    "bash train | cat | grep --line-buffered . | tee out",
    "bash train > >(tee out) 2>&1; exit",
    "exec > >(tee out) 2>&1; bash train; exit",
    "mkfifo pipe; cat pipe & bash train >pipe; exit",
    "trap 'exit 0' TERM; bash train & wait",
    "trap '' TERM; env --default-signal READY=trapped bash train & \
     until [ -e trapped ]; do sleep 0.01; done; trap - TERM; : >ready; wait",
    "trap 'kill $!; wait' TERM; bash train & wait",
    "sh -c 'trap \"kill \\$!; wait\" TERM; bash train & wait' 2>&1 | tee out",
    "trap 'sleep 1.5; exit' TERM; sh -c 'trap \"kill \\$!; wait\" TERM; bash train & wait' & wait",
    "trap 'exit 0' TERM; bash train; exit",
    "trap 'exit 0' TERM; bash train 2>&1 | tee out",
    "exec timeout 600 bash train",
    "timeout 600 bash train | tee out",
    "timeout --foreground 600 bash train | tee out",
];

fn assert_each_start_saves(stop: impl Fn(&Rig, &Background) + Sync, outcome: Option<&str>) {
    let check = |start: &str| {
        let rig = Rig::new(
            json!({"stop": [{"name": "loss", "comparison": "less", "threshold": 0.1, "after": 1}]}),
        );
        let collector = rig.start_collector();
        rig.write("train", TRAIN);
        let words = [
            "env",
            "--default-signal",
            LAUNCHER,
            "--dir",
            "run",
            "--stop-grace",
            "120",
            "--",
            "bash",
            "-c",
            start,
        ];
        let mut command = rig.command(&words);
        let mut launcher = Background::start(command.stdout(Stdio::null()).stderr(Stdio::null()));
        rig.await_file("ready");
        // The first value has passed through the whole pipeline, so all its processes have started.
        eventually("the first value", 60, || rig.logged("loss").pop());
        stop(&rig, &launcher);
        launcher.wait(60);
        assert!(rig.path("saved").exists(), "{start}");
        assert_eq!(rig.read("got"), "TERM\n", "{start}");
        let summary = rig.end(collector);
        assert_eq!(summary["metrics"]["loss"]["latest"], "0.025", "{start}");
        assert!(outcome.is_none_or(|outcome| summary["outcome"] == outcome), "{start}: {summary}");
    };
    std::thread::scope(|scope| {
        for starts in STARTS.chunks(4) {
            scope.spawn(|| starts.iter().copied().for_each(check));
        }
    });
}

#[test]
fn after_term_the_program_gets_it_once_can_print_and_is_waited_for() {
    assert_each_start_saves(|_, launcher| launcher.signal(Signal::SIGTERM), None);
}

#[test]
fn after_a_stop_rule_the_program_gets_term_once_can_print_and_is_waited_for() {
    assert_each_start_saves(|rig, _| rig.write("converge", ""), Some("stopped"));
}

#[test]
fn a_script_that_handles_term_itself_decides_when_its_background_job_gets_it() {
    // With its signals reset, the second job can't be told from one in the foreground.
    // The trap waits first in a process, and then in `read`, which starts none.
    for job in ["bash train", "env --default-signal bash train"] {
        let (rig, _collector) = crate::collecting();
        rig.write("train", TRAIN);
        let script = format!(
            "mkfifo idle; {job} & job=$!; \
             trap 'sleep 1.5; read -t 1.5 <>idle; echo kill >>got; kill $job; wait; exit 4' TERM; \
             : >trapped; wait"
        );
        let words =
            ["env", "--default-signal", LAUNCHER, "--dir", "run", "--", "bash", "-c", &script];
        let mut launcher = Background::start(rig.command(&words).stdout(Stdio::null()));
        ["ready", "trapped"].into_iter().for_each(|name| rig.await_file(name));
        launcher.signal(Signal::SIGTERM);
        assert_eq!((launcher.wait(60), &*rig.read("got")), (4, "kill\nTERM\n"), "{job}");
    }
}

#[test]
fn a_reader_that_never_sees_the_end_of_its_input_is_ended_too() {
    let (rig, _collector) = crate::collecting();
    let script = ": >file; sleep 600 | (tail -f file & echo $! >pid; : >ready; wait) | cat";
    let mut launcher = Background::start(rig.shell(script).stderr(Stdio::null()));
    rig.await_file("ready");
    launcher.signal(Signal::SIGTERM);
    assert_eq!(launcher.wait(20), 143);
    assert!(!is_running(&rig.read("pid")));
}
