//! A folder in which real local runs are made and asked about.

use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;
use std::process::Command;

use nix::pty::{Winsize, openpty};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Background, Ran, finding_codes, run, trialtap};

pub struct Runs(pub TempDir);

impl Runs {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = trialtap(args);
        command.current_dir(self.0.path()).env("KUBECONFIG", self.path("no-kubeconfig"));
        command
    }

    pub fn ask(&self, args: &[&str]) -> Ran {
        run(&mut self.command(args))
    }

    #[track_caller]
    pub fn status(&self, dir: &str) -> Value {
        self.ask(&["status", dir, "-o", "json"]).success().json()
    }

    /// The codes of a run's findings, and the exit status of `wait --strict`.
    pub fn judged(&self, dir: &str) -> (Vec<String>, i32) {
        let codes = finding_codes(&self.status(dir)).into_iter().map(str::to_owned).collect();
        (codes, self.ask(&["wait", dir, "--strict"]).code)
    }

    pub fn on_terminal(&self, columns: u16, args: &[&str]) -> String {
        let size = Winsize { ws_row: 24, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        let terminal = openpty(&size, None).unwrap();
        let mut command = self.command(args);
        let mut running = Background::start(command.env("NO_COLOR", "1").stdout(terminal.slave));
        assert_eq!(running.wait(60), 0);
        drop(command);
        let mut shown = Vec::new();
        // A terminal ends with an error, once no process holds its other side.
        let _ = File::from(terminal.master).read_to_end(&mut shown);
        String::from_utf8(shown).unwrap()
    }

    /// Adds a run that prints `output` through a pipe, and exits 0.
    pub fn print(&self, dir: &str, flags: &[&str], output: &str, words: &[&str]) {
        fs::write(self.path("output"), output).unwrap();
        self.add(dir, flags, "cat output | cat", words);
    }

    /// Runs `sh -c SCRIPT sh WORDS...` with `dir` as its run directory.
    pub fn add(&self, dir: &str, flags: &[&str], script: &str, words: &[&str]) {
        self.ask(
            &[&["run", "--dir", dir], flags, &["--", "sh", "-c", script, "sh"], words].concat(),
        );
    }
}
