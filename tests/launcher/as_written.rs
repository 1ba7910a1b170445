//! Argv, environment, streams and status.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use crate::collecting;
use crate::support::{Background, LAUNCHER, TRIALTAP, run, run_with_input};

#[test]
fn a_command_behaves_as_it_does_alone() {
    let (rig, _collector) = collecting();
    let commands: &[&[&str]] = &[
        &["sh", "-c", "exit 7"],
        &["sh", "-c", "echo a; echo b >&2"],
        &["printf", "[%s]", "--", "sh", "-c", "echo 'a b'", "", "$HOME", "*", "--dir", "a\nb"],
        &["bash", "-c", "echo first\nfalse\n"],
        &["bash"],
        &["/usr/bin/env", "bash", "-euxc", "echo $0; cd /; pwd; false; echo unreached"],
        &["sh", "-c", "echo before; echo loss=1 >/dev/stdout; echo after"],
        &["sh", "-c", "printf 'no line end'; printf '\\r\\000\\377' >&2"],
        &["sh", "-c", "umask; ulimit -a; pwd; ls /proc/self/fd"],
        &["env"],
        &["cat"],
    ];
    for words in commands {
        let input = b"echo from stdin; exit 3\n";
        let alone = run_with_input(&mut rig.command(words), input);
        assert_eq!(run_with_input(&mut rig.launcher(&[], words), input), alone, "{words:?}");
        let local = [&[TRIALTAP, "run", "--dir", "local", "--"], *words].concat();
        let local = run_with_input(&mut rig.command(&local), input);
        assert_eq!((local.code, &local.stdout), (alone.code, &alone.stdout), "{words:?}");
        assert!(local.stderr.starts_with(&alone.stderr), "{words:?}");
    }
}

#[test]
fn words_and_output_that_are_not_text_pass_byte_for_byte() {
    let (rig, _collector) = collecting();
    let word = OsStr::from_bytes(b"\xff\xfe caf\xe9");
    assert_eq!(
        rig.launcher(&[], &["printf", "%s"]).arg(word).output().unwrap().stdout,
        word.as_bytes()
    );

    let mut random = fastrand::Rng::with_seed(1);
    let mut bytes: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(200_000).collect();
    bytes.extend(vec![b'x'; 3 << 20]);
    fs::write(rig.path("bytes"), &bytes).unwrap();
    let output = rig.shell("cat bytes & cat bytes >&2; wait").output().unwrap();
    assert!(output.stdout == bytes && output.stderr == bytes);
}

#[test]
fn two_streams_with_one_destination_keep_their_order() {
    let (rig, _collector) = collecting();
    let script = "for i in $(seq 300); do echo out $i; echo err $i >&2; done";
    let merged = |words: &[&str]| {
        run(&mut rig.command(&[&["sh", "-c", "exec \"$@\" 2>&1", "sh"], words].concat()))
    };
    assert_eq!(
        merged(&[LAUNCHER, "--dir", "run", "--", "sh", "-c", script]),
        merged(&["sh", "-c", script])
    );
}

#[test]
fn the_signal_mask_dispositions_and_descriptors_are_inherited() {
    let (rig, _collector) = collecting();
    let show = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"];
    let changed = ["env", "--block-signal=USR1", "--ignore-signal=PIPE,CHLD,HUP"];
    for before in [&changed[..], &["env"]] {
        let alone = run(&mut rig.command(&[before, &show].concat())).success();
        for front in
            [&[LAUNCHER, "--dir", "run", "--"][..], &[TRIALTAP, "run", "--dir", "local", "--"]]
        {
            assert_eq!(
                run(&mut rig.command(&[before, front, &show].concat())).success().stdout,
                alone.stdout
            );
        }
    }
    let script = "exec 7>seven; exec \"$0\" --dir run -- sh -c 'echo kept >&7'";
    run(&mut rig.command(&["sh", "-c", script, LAUNCHER])).success();
    assert_eq!(rig.read("seven"), "kept\n");
}

#[test]
fn a_command_that_cannot_start_gives_a_shells_status_and_the_cause() {
    let (rig, _collector) = collecting();
    rig.write("plain", "");
    for (program, code, cause) in
        [("absent", 127, "No such file"), ("", 127, "No such file"), ("./plain", 126, "denied")]
    {
        let ran = run(&mut rig.launcher(&[], &[program]));
        assert_eq!(ran.code, code);
        assert!(ran.stderr.contains(program) && ran.stderr.contains(cause), "{ran:?}");
        assert!(rig.message()["last_output"][0].as_str().unwrap().contains(cause));
    }
}

#[test]
fn a_script_with_no_interpreter_line_fails_as_in_a_container_and_runs_as_from_a_shell() {
    let (rig, _collector) = collecting();
    // Another process writes the file. A descriptor of this one could leak into a parallel test's
    // fork, and block exec.
    run(&mut rig.command(&["sh", "-c", "echo 'echo ran' >script; chmod +x script"])).success();
    let ran = run(&mut rig.launcher(&[], &["./script"]));
    assert!(ran.code == 126 && ran.stderr.contains("Exec format error"), "{ran:?}");
    assert_eq!(
        run(&mut rig.command(&[TRIALTAP, "run", "--dir", "local", "--", "./script"]))
            .success()
            .stdout,
        "ran\n"
    );
}

#[test]
fn output_passes_at_once_and_a_closed_reader_ends_the_command_with_pipe() {
    let (rig, _collector) = collecting();
    let mut command = rig.shell("printf prompt; read answer; exec yes");
    let mut launcher = Background::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
    let mut prompt = [0; 6];
    launcher.0.stdout.take().unwrap().read_exact(&mut prompt).unwrap();
    assert_eq!(&prompt, b"prompt");
    drop(launcher.0.stdin.take());
    assert_eq!(launcher.wait(20), 141);
}

#[test]
fn shell_join_does_what_katib_does() {
    let (rig, _collector) = collecting();
    let joined = |words: &[&str]| {
        run(rig.launcher(&["--shell-join"], words).env("WHO", "me")).success().stdout
    };
    assert_eq!(joined(&["echo", "'a  b'", "$WHO", "&&", "echo", "$0"]), "a  b me\nsh\n");
    assert_eq!(joined(&["bash", "-c", "echo", "$0"]), "bash\n");
}

#[test]
fn a_run_directory_that_cannot_be_written_costs_only_the_metrics() {
    let (rig, _collector) = collecting();
    rig.write("run", "a file in the way");
    let ran = run(&mut rig.shell("echo loss=1; exit 3"));
    assert_eq!((ran.code, &*ran.stdout), (3, "loss=1\n"));
    assert!(ran.stderr.contains("no metrics will be collected"), "{ran:?}");
}

#[test]
fn what_is_installed_and_shared_is_open_to_other_users_whatever_the_umask() {
    let (rig, _collector) = collecting();
    fs::set_permissions(rig.path(""), Permissions::from_mode(0o777)).unwrap();
    // The second install is the hook of a restarted sidecar, while the launcher runs.
    let script = "umask 077; \"$0\" --install . && ./launch --dir run -- \"$0\" --install .";
    run(&mut rig.command(&["sh", "-c", script, LAUNCHER])).success();
    let mode = |name| fs::metadata(rig.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(
        ["launch", "run", "run/1", "run/1/started", "run/1/exit"].map(mode),
        [0o755, 0o777, 0o777, 0o644, 0o644]
    );
}

#[test]
fn a_mistake_in_the_flags_exits_2_and_names_it() {
    let (rig, _collector) = collecting();
    let mistakes: [(&[&str], &str); 4] = [
        (&["--", "true"], "--dir is missing"),
        (&["--dir", "run", "true"], "put `--` before"),
        (&["--dir", "run", "--"], "no command"),
        (&["--stop-grace", "soon"], "whole seconds"),
    ];
    for (flags, cause) in mistakes {
        let ran = run(rig.command(&[LAUNCHER]).args(flags));
        assert!(ran.code == 2 && ran.stderr.contains(cause), "{ran:?}");
    }
}
