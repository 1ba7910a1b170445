//! A folder in which real local runs are made and asked about.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Ran, run, trialtap};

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

    /// Runs `sh -c SCRIPT sh WORDS...` with `dir` as its run directory.
    pub fn add(&self, dir: &str, flags: &[&str], script: &str, words: &[&str]) {
        self.ask(
            &[&["run", "--dir", dir], flags, &["--", "sh", "-c", script, "sh"], words].concat(),
        );
    }
}
