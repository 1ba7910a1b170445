//! Faults that a real API server can't be made to show on demand.

use std::time::Instant;

use serde_json::{Value, json};

use crate::scripted_api::{ApiReply, empty_list, run_against};
use crate::support::Ran;

/// What the server does with one request for job/j.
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
    let mut replies = replies.iter();
    run_against(args, move |path| {
        if !path.contains("/namespaces/team/jobs/j") {
            return empty_list();
        }
        match replies.next().unwrap_or(&Reply::Silence) {
            Reply::Running => job(json!({}), json!({})),
            Reply::Suspended => job(json!({"suspend": true}), json!({})),
            Reply::Complete => {
                job(json!({}), json!({"conditions": [{"type": "Complete", "status": "True"}]}))
            }
            Reply::Error(code) => ApiReply::Error(*code),
            Reply::HangUp => ApiReply::HangUp,
            Reply::Silence => ApiReply::Silence,
        }
    })
}

fn job(spec: Value, status: Value) -> ApiReply {
    ApiReply::Json(json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "j"},
        "spec": spec,
        "status": status,
    }))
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
