//! A local `trialtap serve` on ports of its own. Include it beside `support`, with `#[path]`.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Background, eventually, run_with_input, trialtap};

pub struct Server {
    pub process: Background,
    pub address: SocketAddr,
    pub ops_address: SocketAddr,
    /// The CA that `post` trusts.
    pub ca: PathBuf,
    /// Holds `log`, and `certs` unless the test gave its own `--cert-dir`.
    pub dir: TempDir,
}

#[derive(Debug)]
pub struct Reply {
    /// 0 if there was no answer; `body` then has curl's message.
    pub status: u16,
    pub body: String,
}

impl Reply {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

impl Server {
    /// Starts a server with more flags. It contacts no cluster: `--objects` is an empty directory
    /// unless given.
    pub fn start(flags: &[&str]) -> Self {
        Self::start_command(trialtap(&["serve"]).args(flags))
    }

    /// The same for a command that a test has prepared. Flags win over the variables that this
    /// sets.
    pub fn start_command(command: &mut Command) -> Self {
        let dir = tempfile::tempdir().expect("a temporary directory");
        let (log, certs, objects) =
            (dir.path().join("log"), dir.path().join("certs"), dir.path().join("objects"));
        fs::create_dir(&objects).expect("the directory is writable");
        command.envs([("TRIALTAP_LISTEN", "127.0.0.1:0"), ("TRIALTAP_OPS_LISTEN", "127.0.0.1:0")]);
        command.env("TRIALTAP_CERT_DIR", &certs).env("TRIALTAP_OBJECTS", objects);
        let mut process = Background::start(
            command.stderr(File::create(&log).expect("the directory is writable")),
        );
        let listening = eventually("the server to listen", 30, || {
            let ended = process.0.try_wait().expect("the server can be waited for");
            let text = fs::read_to_string(&log).ok()?;
            assert!(ended.is_none(), "the server ended: {text}");
            text.lines()
                .filter_map(|line| line.parse::<Value>().ok())
                .find(|line| line["message"] == "listening")
        });
        let address = |field: &str| {
            listening[field].as_str().and_then(|text| text.parse().ok()).expect("an address")
        };
        Self {
            process,
            address: address("listen"),
            ops_address: address("ops_listen"),
            ca: certs.join("ca.crt"),
            dir,
        }
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://{}{path}", self.address)
    }

    /// curl, set up to call `path` over HTTPS.
    pub fn curl(&self, path: &str) -> Command {
        let mut command = curl(&self.url(path));
        command.arg("--cacert").arg(&self.ca);
        command
    }

    pub fn post(&self, path: &str, body: impl AsRef<[u8]>) -> Reply {
        let flags = ["--header", "content-type: application/json", "--data-binary", "@-"];
        reply(self.curl(path).args(flags), body.as_ref())
    }

    /// `/healthz`, `/readyz` or `/metrics`.
    pub fn ops(&self, path: &str) -> Reply {
        reply(&mut curl(&format!("http://{}{path}", self.ops_address)), b"")
    }

    /// The whole lines of the log so far. It is written in batches: wait for a line with `logged`.
    pub fn log(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.dir.path().join("log")).expect("the log exists");
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.map(|line| line.parse().unwrap_or_else(|_| panic!("not JSON: {line}"))).collect()
    }

    /// Waits for a line of the log whose `field` is `value`.
    #[track_caller]
    pub fn logged(&self, field: &str, value: &str) -> Value {
        eventually(&format!("{field}={value} in the log"), 30, || {
            self.log().into_iter().find(|line| line[field] == value)
        })
    }
}

fn curl(url: &str) -> Command {
    let mut command = Command::new("curl");
    command.args(["--disable", "--silent", "--show-error", "--noproxy", "*", "--max-time", "60"]);
    command.args(["--write-out", "%{http_code}", url]);
    command
}

/// Runs a command from `Server::curl`.
pub fn reply(curl: &mut Command, input: &[u8]) -> Reply {
    let ran = run_with_input(curl, input);
    let (body, status) = ran.stdout.split_at(ran.stdout.len().saturating_sub(3));
    let status = status.parse().unwrap_or_else(|_| panic!("{ran:?}"));
    Reply { status, body: if status == 0 { ran.stderr } else { body.to_owned() } }
}
