//! Faults that a real API server can't be made to show on demand.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Instant;

use serde_json::{Value, json};

use crate::support::{Ran, run, trialtap};

#[derive(Clone, Copy)]
enum Reply {
    Running,
    Suspended,
    Complete,
    Error(u16),
    HangUp,
    Silence,
}

/// Runs trialtap against a server that gives these replies for job/j in turn, and empty lists.
fn ask(args: &[&str], replies: &'static [Reply]) -> Ran {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = json!({
        "current-context": "other",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "team"}}],
        "clusters": [{"name": "test", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        "users": [{"name": "test", "user": {}}],
    });
    std::thread::spawn(move || serve(&listener, replies));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), config.to_string()).unwrap();
    let mut command = trialtap(args);
    command.env_clear().env("KUBECONFIG", file.path()).args(["--context", "test"]);
    run(&mut command)
}

fn serve(listener: &TcpListener, replies: &[Reply]) {
    let (mut replies, mut held) = (replies.iter(), Vec::new());
    let job = |status: Value| json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "status": status});
    for mut stream in listener.incoming().flatten() {
        let head: Vec<_> = BufReader::new(&stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|it| !it.is_empty())
            .collect();
        let for_job = head.first().is_some_and(|line| line.contains("/namespaces/team/jobs/j"));
        let (code, body) = match for_job.then(|| replies.next().unwrap_or(&Reply::Silence)) {
            None => (200, json!({"metadata": {}, "items": []})),
            Some(Reply::Running) => (200, job(json!({}))),
            Some(Reply::Suspended) => {
                let mut job = job(json!({}));
                job["spec"]["suspend"] = json!(true);
                (200, job)
            }
            Some(Reply::Complete) => {
                (200, job(json!({"conditions": [{"type": "Complete", "status": "True"}]})))
            }
            Some(Reply::Error(code)) => (
                *code,
                json!({"status": "Failure", "code": code, "message": format!("said {code}")}),
            ),
            Some(Reply::HangUp) => continue,
            Some(Reply::Silence) => {
                held.push(stream);
                continue;
            }
        };
        let _ = write!(stream, "HTTP/1.1 {code} X\r\nconnection: close\r\n\r\n{body}");
    }
}

const WAIT: &[&str] = &["wait", "job/j", "--timeout", "30", "--poll-interval", "10ms"];

#[test]
fn passing_errors_do_not_end_the_wait() {
    use Reply::*;
    let waited =
        ask(WAIT, &[Error(503), HangUp, Running, Error(429), Error(500), Error(403), Complete])
            .success();
    assert_eq!(waited.stdout, "job/j  succeeded\n");
    assert!(waited.stderr.contains("said 503"), "{waited:?}");
}

#[test]
fn a_cause_is_shown_once_while_the_wait_goes_on() {
    use Reply::*;
    let waited = ask(WAIT, &[Running, Suspended, Suspended, Complete]).success();
    assert_eq!(waited.stderr, "Suspended\n  the job is suspended, by a person or by a queue\n\n");
}

#[test]
fn lasting_errors_end_it_with_the_cause() {
    use Reply::*;
    let table: [(&[Reply], _); 3] = [
        (&[Error(403)], "error: said 403\n"),
        (&[Error(404)], "error: there is no job/j in the namespace team\n"),
        (&[Running, Error(404)], "error: job/j was deleted\n"),
    ];
    for (replies, expected) in table {
        let waited = ask(WAIT, replies);
        assert_eq!((waited.code, waited.stderr.as_str()), (1, expected));
    }
}

#[test]
fn a_server_that_does_not_answer_does_not_hold_the_wait_past_its_deadline() {
    let start = Instant::now();
    assert_eq!(ask(&["wait", "job/j", "--timeout", "500ms"], &[Reply::Silence]).code, 124);
    assert!(start.elapsed().as_secs() < 10);
}
