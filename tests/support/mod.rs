//! What the test binaries have in common.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

pub const TRIALTAP: &str = env!("CARGO_BIN_EXE_trialtap");
/// `make test-cross` names the launcher of another processor.
pub const LAUNCHER: &str = match option_env!("TEST_LAUNCHER") {
    Some(path) => path,
    None => env!("CARGO_BIN_EXE_trialtap-launch"),
};

/// A path from the repository's root.
pub fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn trialtap(args: &[&str]) -> Command {
    let mut command = Command::new(TRIALTAP);
    command.args(args);
    command
}

/// The Python that `make interop` and `make e2e` set up, with tests/requirements.txt installed.
pub fn python() -> Command {
    Command::new(
        std::env::var_os("TEST_PYTHON")
            .expect("TEST_PYTHON is not set: use `make interop` or `make e2e`"),
    )
}

/// A Python script that first prints its address, and then answers each line that it reads with one.
pub struct PythonServer(Mutex<(Background, BufReader<ChildStdout>)>);

impl PythonServer {
    pub fn start(script: &str, args: &[&str], variables: &[(&str, &str)]) -> (Self, String) {
        let mut command = python();
        command.arg(repo(script)).args(args).envs(variables.iter().copied());
        let mut process = Background::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let mut answers = BufReader::new(process.0.stdout.take().expect("stdout is piped"));
        let address = next_answer(&mut answers);
        (Self(Mutex::new((process, answers))), address)
    }

    pub fn ask(&self, line: &str) -> String {
        let (process, answers) = &mut *self.0.lock().expect("the script still runs");
        writeln!(process.0.stdin.as_ref().expect("stdin is piped"), "{line}")
            .expect("the script still runs");
        next_answer(answers)
    }
}

/// A script ends when its input does. That lets it end the processes that it has started.
impl Drop for PythonServer {
    fn drop(&mut self) {
        let (process, _) = self.0.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
        drop(process.0.stdin.take());
        let start = Instant::now();
        while process.0.try_wait().is_ok_and(|end| end.is_none()) && start.elapsed().as_secs() < 5 {
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

fn next_answer(answers: &mut impl BufRead) -> String {
    answers.lines().next().and_then(Result::ok).expect("the script answers: see its error above")
}

/// A port on loopback that nothing listens on just now.
pub fn free_port() -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").expect("loopback has a free port");
    listener.local_addr().expect("the listener has an address").port()
}

/// A process that has ended. `code` is -1 if a signal ended it.
#[derive(Debug, PartialEq)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.code, 0, "stdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

pub fn run(command: &mut Command) -> Ran {
    run_with_input(command, b"")
}

pub fn run_with_input(command: &mut Command, input: &[u8]) -> Ran {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child =
        piped.spawn().unwrap_or_else(|error| panic!("can't start {command:?}: {error}"));
    let mut stdin = child.stdin.take().expect("stdin is piped");
    std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().expect("the child can be waited for").into()
    })
}

/// A process that is killed when the test ends, however it ends.
pub struct Background(pub Child);

impl Background {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("can't start {command:?}: {error}")))
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id().cast_signed()), signal)
            .expect("the process has not been waited for");
    }

    /// A memory figure from `/proc/PID/status`, such as `RssAnon`.
    pub fn kib(&self, field: &str) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id()))
            .expect("the process runs");
        let figure = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.strip_suffix("kB"));
        figure
            .and_then(|figure| figure.trim().parse().ok())
            .unwrap_or_else(|| panic!("no {field} in {status}"))
    }

    /// The exit code, or -1 if a signal ended it.
    #[track_caller]
    pub fn wait(&mut self, seconds: u64) -> i32 {
        eventually("the process to end", seconds, || self.0.try_wait().ok()?).code().unwrap_or(-1)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The codes of the findings in a summary or a status.
#[track_caller]
pub fn finding_codes(report: &Value) -> Vec<&str> {
    report["findings"].as_array().unwrap().iter().map(|it| it["code"].as_str().unwrap()).collect()
}

/// Tries until `probe` gives something, at growing intervals.
#[track_caller]
pub fn eventually<T>(what: &str, seconds: u64, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed().as_secs() < seconds, "waited {seconds} s for {what}");
        std::thread::sleep(
            (start.elapsed() / 5).clamp(Duration::from_millis(5), Duration::from_secs(1)),
        );
    }
}
