//! Signals and orphans.

use std::process::Stdio;

use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use crate::collecting;
use crate::rig::is_running;
use crate::support::{Background, LAUNCHER, eventually, run};

/// Notes each signal, and lives on until told to go, so that a second one would be noted too.
const NOTE_SIGNALS: &str =
    "for name in HUP INT QUIT TERM USR1 WINCH RTMIN; do trap \"echo $name >>got\" $name; done
    echo $$ >pid; : >ready; until [ -e go ]; do sleep 0.05 & wait $!; done; exit 0";

#[test]
fn each_signal_reaches_the_command_once() {
    let (rig, _collector) = collecting();
    let words =
        ["env", "--default-signal", LAUNCHER, "--dir", "run", "--", "bash", "-c", NOTE_SIGNALS];
    let mut launcher = Background::start(&mut rig.command(&words));
    rig.await_file("ready");
    let mut expected = String::new();
    for name in ["HUP", "INT", "QUIT", "TERM", "USR1", "WINCH", "RTMIN"] {
        run(&mut rig.command(&["bash", "-c", &format!("kill -{name} {}", launcher.0.id())]))
            .success();
        expected += &format!("{name}\n");
        eventually(name, 20, || rig.read("got").starts_with(&expected).then_some(()));
    }
    rig.write("go", "");
    assert_eq!(launcher.wait(20), 0);
    assert_eq!(rig.read("got"), expected);
}

#[test]
fn a_signal_to_the_launchers_whole_group_reaches_the_command_once() {
    let (rig, _collector) = collecting();
    let words = ["setsid", LAUNCHER, "--dir", "run", "--", "bash", "-c", NOTE_SIGNALS];
    let mut launcher = Background::start(&mut rig.command(&words));
    rig.await_file("ready");
    // Stopped, the launcher forwards late, so a direct delivery could not merge with its own.
    launcher.signal(Signal::SIGSTOP);
    let pid = Pid::from_raw(launcher.0.id().cast_signed());
    waitpid(pid, Some(WaitPidFlag::WUNTRACED)).unwrap();
    killpg(pid, Signal::SIGTERM).unwrap();
    // Bash runs its traps by rising number, so a TERM that had come would be noted before this.
    kill(Pid::from_raw(rig.read("pid").trim().parse().unwrap()), Signal::SIGWINCH).unwrap();
    let await_signals = |count| {
        eventually("a signal", 20, || (rig.read("got").lines().count() >= count).then_some(()));
    };
    await_signals(1);
    launcher.signal(Signal::SIGCONT);
    await_signals(2);
    rig.write("go", "");
    assert_eq!((launcher.wait(20), &*rig.read("got")), (0, "WINCH\nTERM\n"));
}

#[test]
fn a_program_under_a_shell_that_term_ends_can_save_its_checkpoint() {
    let (rig, _collector) = collecting();
    rig.write(
        "train",
        "trap 'echo TERM >>got; sleep 2.5; echo loss=0.25; exit' TERM; \
         : >ready; while sleep 0.05; do :; done",
    );
    let mut launcher = Background::start(
        rig.shell("sh -c 'sh train; echo inner'; echo outer").stdout(Stdio::null()),
    );
    rig.await_file("ready");
    launcher.signal(Signal::SIGTERM);
    assert_eq!((launcher.wait(20), &*rig.read("got")), (143, "TERM\n"));
    assert_eq!(rig.logged("loss"), ["0.25"]);
}

#[test]
fn a_command_that_a_signal_ends_gives_128_plus_its_number() {
    let (rig, _collector) = collecting();
    for (signal, code) in [("KILL", 137), ("TERM", 143), ("40", 168)] {
        assert_eq!(
            run(&mut rig.launcher(&[], &["bash", "-c", &format!("kill -{signal} $$")])).code,
            code
        );
    }
}

#[test]
fn orphans_are_reaped_and_their_status_is_not_the_commands() {
    let (rig, _collector) = collecting();
    let script = "(sh -c 'sleep 0.1; exit 9' & echo $! >orphan)
        for i in $(seq 200); do [ -e /proc/$(cat orphan) ] || exit 4; sleep 0.05; done; exit 1";
    assert_eq!(run(&mut rig.shell(script)).code, 4);
}

#[test]
fn term_is_forwarded_while_nobody_reads_the_output() {
    let (rig, _collector) = collecting();
    let script = "trap 'kill $!; : >saved; exit 0' TERM; \
        head -c 9000000 /dev/zero & sleep 0.3; : >ready; wait";
    let mut launcher = Background::start(rig.shell(script).stdout(Stdio::piped()));
    rig.await_file("ready");
    launcher.signal(Signal::SIGTERM);
    rig.await_file("saved");
    assert_eq!(launcher.wait(20), 0);
}

#[test]
fn killing_the_launcher_kills_the_command_and_the_outcome_is_lost() {
    let (rig, collector) = collecting();
    let launcher = Background::start(
        rig.shell("echo $$ >pid; echo loss=0.5; exec sleep 600").stdout(Stdio::null()),
    );
    rig.await_message(|summary| summary["metrics"]["loss"].is_object());
    launcher.signal(Signal::SIGKILL);
    eventually("the command to die", 20, || (!is_running(&rig.read("pid"))).then_some(()));
    rig.await_message(|summary| summary["outcome"] == "lost");
    let summary = rig.end(collector);
    assert_eq!(summary["metrics"]["loss"]["latest"], "0.5");
    assert_eq!(summary["findings"][0]["code"], "LauncherLost");
}
