//! The launcher on a real pseudo-terminal: as a container with `tty: true`, and as a shell's job.

use std::fs::File;
use std::io::{Read, Write};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::{Winsize, openpty};

use crate::collecting;
use crate::rig::Rig;
use crate::support::{Background, LAUNCHER, TRIALTAP};

struct Terminal {
    leader: Background,
    screen: File,
    shown: String,
}

impl Terminal {
    fn start(rig: &Rig, words: &[&str]) -> Self {
        let pair =
            openpty(&Winsize { ws_row: 31, ws_col: 97, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        // No child may hold the terminal's own end, or closing that would not hang it up.
        fcntl(&pair.master, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
        let mut command =
            rig.command(&[&["env", "--default-signal", "setsid", "--ctty"], words].concat());
        command
            .stdin(pair.slave.try_clone().unwrap())
            .stdout(pair.slave.try_clone().unwrap())
            .stderr(pair.slave);
        Self {
            leader: Background::start(&mut command),
            screen: pair.master.into(),
            shown: String::new(),
        }
    }

    #[track_caller]
    fn expect(&mut self, text: &str) {
        use nix::poll::{PollFd, PollFlags, poll};
        while !self.shown.contains(text) {
            let mut watched =
                [PollFd::new(std::os::fd::AsFd::as_fd(&self.screen), PollFlags::POLLIN)];
            assert_eq!(poll(&mut watched, 20_000u16), Ok(1), "no {text:?} in {:?}", self.shown);
            let mut buffer = [0; 4096];
            let count = self
                .screen
                .read(&mut buffer)
                .unwrap_or_else(|_| panic!("no {text:?} in {:?}", self.shown));
            self.shown += &String::from_utf8_lossy(&buffer[..count]);
        }
    }

    fn press(&mut self, keys: &str) {
        self.screen.write_all(keys.as_bytes()).unwrap();
    }
}

const INTERACTIVE: &str = r#"tty; [ -t 1 ] && [ -t 2 ] && stty size <&1
    read answer; echo "loss=$answer"
    stty cols 50; until [ "$(stty size <&2)" = "31 50" ]; do sleep 0.05; done
    trap 'echo INT >>got' INT; echo waiting
    until [ -e got ]; do sleep 0.05; done; sleep 0.5; exit 5"#;

#[test]
fn the_command_has_a_terminal_that_it_can_read_and_ctrl_c_reaches_it_once() {
    let launcher = [LAUNCHER, "--dir", "run", "--", "bash", "-c", INTERACTIVE];
    let shell_job = [&["bash", "-mc", "\"$@\"; exit $?", "bash"][..], &launcher].concat();
    for words in [&launcher[..], &shell_job] {
        let (rig, _collector) = collecting();
        let mut terminal = Terminal::start(&rig, words);
        terminal.expect("/dev/pts/");
        terminal.expect("31 97\r\n");
        terminal.press("0.5\n");
        terminal.expect("loss=0.5\r\nwaiting\r\n");
        terminal.press("\x03");
        assert_eq!((terminal.leader.wait(20), &*rig.read("got")), (5, "INT\n"));
        assert_eq!(rig.logged("loss"), ["0.5"]);
    }
}

#[test]
fn ctrl_z_gives_the_shell_its_terminal_back_and_fg_goes_on() {
    let (rig, _collector) = collecting();
    let job = "echo started; read answer; echo got $answer";
    let shell = ["bash", "-mc", "\"$@\"; echo suspended $?; fg >/dev/null", "bash"];
    let mut terminal = Terminal::start(
        &rig,
        &[&shell[..], &[LAUNCHER, "--dir", "run", "--", "sh", "-c", job]].concat(),
    );
    terminal.expect("started");
    terminal.press("\x1a");
    terminal.expect("suspended 148");
    terminal.press("more\n");
    terminal.expect("got more");
    assert_eq!(terminal.leader.wait(20), 0);
}

#[test]
fn ctrl_c_under_run_ends_a_shells_loop() {
    let (rig, _collector) = collecting();
    let script = "for trial in 1 2; do \
        \"$0\" run --dir local -- sh -c 'echo started; exec sleep 60'; : >went-on; done";
    let mut terminal = Terminal::start(&rig, &["bash", "-c", script, TRIALTAP]);
    terminal.expect("started");
    terminal.press("\x03");
    assert_eq!(terminal.leader.wait(20), -1);
    assert!(
        !rig.path("went-on").exists() && rig.read("local/1/summary").contains(r#""exit_code":130"#)
    );
}

#[test]
fn ctrl_c_interrupts_a_run_that_leads_its_terminals_session_and_a_hangup_reaches_the_command() {
    let script = "trap 'echo INT >>got' INT; trap 'echo HUP >>got; exit 0' HUP; \
        echo started; while :; do sleep 0.05; done";
    let rig = Rig::new(serde_json::json!({}));
    let mut terminal =
        Terminal::start(&rig, &[TRIALTAP, "run", "--dir", "local", "--", "bash", "-c", script]);
    terminal.expect("started");
    terminal.press("\x03");
    rig.await_file("got");
    drop(terminal.screen);
    terminal.leader.wait(20);
    assert_eq!(rig.read("got"), "INT\nHUP\n");
    assert!(rig.read("local/1/summary").contains("Interrupted"), "{}", rig.read("local/1/summary"));
}
