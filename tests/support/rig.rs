//! The launcher and the collector as separate processes round one run directory, as in a pod.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::fs::{self, OpenOptions};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Background, LAUNCHER, TRIALTAP, eventually};

pub struct Rig {
    folder: TempDir,
    spec: Value,
}

impl Rig {
    /// The merge patch is for a spec that collects every name from the command's output.
    pub fn new(patch: Value) -> Self {
        let mut spec = json!({"version": 2, "metrics": [], "source": "stdout", "format": "auto", "wrapped": true, "summary_limit": 4096});
        json_patch::merge(&mut spec, &patch);
        Self { folder: TempDir::new().expect("a temporary folder can be made"), spec }
    }

    /// A path in the folder that launcher, command and collector work in. The run directory is
    /// `run`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn write(&self, name: &str, contents: &str) {
        fs::write(self.path(name), contents).expect("the folder is writable");
    }

    #[track_caller]
    pub fn await_file(&self, name: &str) {
        eventually(name, 60, || self.path(name).exists().then_some(()));
    }

    /// Any program, started in the folder.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(self.folder.path());
        command
    }

    /// It gets the flags that the webhook would give it for the spec's files.
    pub fn launcher(&self, flags: &[&str], words: &[&str]) -> Command {
        let source = &self.spec["source"];
        let paths = [
            ("--file", &source["file"]),
            ("--event-dir", &source["directory"]),
            ("--save", &self.spec["save"]),
        ];
        let paths = paths.into_iter().filter_map(|(flag, path)| Some([flag, path.as_str()?]));
        let own: Vec<_> = paths.flatten().chain(source.get("http").map(|_| "--endpoint")).collect();
        self.command(&[&[LAUNCHER, "--dir", "run"], &own[..], flags, &["--"], words].concat())
    }

    pub fn shell(&self, script: &str) -> Command {
        self.launcher(&[], &["sh", "-c", script])
    }

    pub fn start_collector(&self) -> Background {
        let log = OpenOptions::new()
            .create(true)
            .append(true)
            .open(self.path("log"))
            .expect("the folder is writable");
        self.start_collector_logging_to(log)
    }

    pub fn start_collector_logging_to(&self, log: impl Into<Stdio>) -> Background {
        Background::start(self.collector().stdout(log))
    }

    pub fn collector(&self) -> Command {
        let spec = self.spec.to_string();
        self.command(&[
            TRIALTAP,
            "collect",
            "--dir",
            "run",
            "--spec",
            &spec,
            "--termination-log",
            "message",
        ])
    }

    /// The termination message as it stands, or null.
    pub fn message(&self) -> Value {
        serde_json::from_str(&self.read("message")).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_message(&self, test: impl Fn(&Value) -> bool) -> Value {
        eventually("the termination message", 60, || Some(self.message()).filter(&test))
    }

    /// Returns when the collector handles TERM, which it does on its second thread.
    #[track_caller]
    pub fn await_start(&self, collector: &Background) {
        let tasks = format!("/proc/{}/task", collector.0.id());
        eventually("the collector to start", 60, || fs::read_dir(&tasks).ok()?.nth(1)?.ok());
    }

    /// Ends the collector as the kubelet does, and gives its termination message.
    #[track_caller]
    pub fn end(&self, mut collector: Background) -> Value {
        self.await_start(&collector);
        collector.signal(Signal::SIGTERM);
        assert_eq!(collector.wait(60), 0);
        self.message()
    }

    /// The values in the collector's log, in order.
    pub fn logged(&self, name: &str) -> Vec<String> {
        let rows = self.read("log");
        let rows = rows.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        rows.filter(|row| row["name"] == name)
            .filter_map(|row| Some(row["value"].as_str()?.to_owned()))
            .collect()
    }
}

/// The message of a summary's finding with this code.
pub fn finding<'a>(summary: &'a Value, code: &str) -> Option<&'a str> {
    summary["findings"].as_array()?.iter().find(|finding| finding["code"] == code)?["message"]
        .as_str()
}

/// Whether the process whose id is in the text still runs.
pub fn is_running(pid: &str) -> bool {
    assert!(pid.trim().parse::<u32>().is_ok(), "{pid:?} is not a process id");
    fs::read_to_string(format!("/proc/{}/stat", pid.trim()))
        .is_ok_and(|stat| !stat.contains(") Z "))
}
