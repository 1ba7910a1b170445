//! The stacks of real Python processes that hang.

use serde_json::{Value, json};

use crate::rig::Rig;
use crate::support::{TRIALTAP, python, repo, run};

/// The one finding of two ranks. The script ends when rank 0 does.
fn finding_of(flags: &[&str], arguments: &str) -> Value {
    let rig = Rig::new(json!({}));
    let script =
        format!("RANK=1 $0 $1 {arguments} >other 2>&1 & RANK=0 $0 $1 {arguments}; kill $!; exit 1");
    let mut command =
        rig.command(&[&[TRIALTAP, "run", "--dir", "r"], flags, &["sh", "-c", &script]].concat());
    run(command.arg(python().get_program()).arg(repo("tests/fixtures/failures/plain.py")));
    let status = run(&mut rig.command(&[TRIALTAP, "status", "r", "-o", "json"])).json();
    assert_eq!(status["findings"].as_array().unwrap().len(), 1, "{status:#}");
    status["findings"][0].clone()
}

fn message(finding: &Value) -> &str {
    finding["message"].as_str().unwrap()
}

#[test]
#[ignore = "needs Python: run `make interop`"]
fn a_silent_rule_names_the_odd_rank_and_its_worker_and_no_idle_thread() {
    let finding = finding_of(&["--fail", "silent 3s"], "worker");
    assert_eq!((&finding["code"], &finding["rank"]), (&json!("FailRuleMet"), &json!(1)));
    let groups = finding["stacks"].as_array().unwrap().iter();
    let groups = Vec::from_iter(groups.map(|it| json!([it["role"], it["ranks"]])));
    assert_eq!(
        json!(groups),
        json!([["main", [1]], ["main", [0]], ["worker", [1]]]),
        "{finding:#}"
    );
    for part in [
        "Rank 1 is in next_batch, plain.py:",
        "; rank 0 waits in all_reduce; a worker of rank 1 is in read_shard, plain.py:",
    ] {
        assert!(message(&finding).contains(part), "{finding:#}");
    }
    assert!(!finding.to_string().contains("stay-private"));
}

#[test]
#[ignore = "needs Python: run `make interop`"]
fn a_victims_timeout_names_the_rank_that_hung_with_default_settings() {
    let finding = finding_of(&[], "hang 10");
    assert_eq!((&finding["cause"], &finding["rank"]), (&json!("timeout"), &json!(1)));
    assert!(message(&finding).starts_with("rank 1 hung, and rank 0 timed out"), "{finding:#}");
    assert_eq!(finding["stacks"][0]["frames"][0]["function"], "next_batch");
}

#[test]
#[ignore = "needs Python: run `make interop`"]
fn a_program_that_lingers_after_its_error_has_both_the_cause_and_the_stacks() {
    let rig = Rig::new(json!({}));
    let script = "RANK=0 $0 $1 linger >other & RANK=1 $0 $1 linger";
    let words = [TRIALTAP, "run", "--dir", "r", "--fail", "silent 3s", "sh", "-c", script];
    let program = repo("tests/fixtures/failures/plain.py");
    run(rig.command(&words).arg(python().get_program()).arg(program));
    let status = run(&mut rig.command(&[TRIALTAP, "status", "r", "-o", "json"])).json();
    let message = message(&status["findings"][0]);
    assert!(message.starts_with("rank 1 raised an exception"), "{message}");
    assert!(message.contains("a thread of rank 1 is in read_shard"), "{message}");
}
