//! The log and the termination message.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::rig::{Rig, finding};
use crate::support::{Background, TRIALTAP, eventually, run};

#[test]
fn both_streams_are_read_and_the_summary_does_not_wait_for_term() {
    let rig = Rig::new(json!({"metrics": ["accuracy", "loss"]}));
    let _collector = rig.start_collector();
    run(&mut rig.shell("echo loss=0.90; echo loss=0.10; echo accuracy=0.7 >&2; printf loss=0.50"))
        .success();
    let mut summary = rig.message();
    let log: Vec<Value> =
        rig.read("log").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(log.last().unwrap()["trialtap_summary"], summary);
    assert_eq!(rig.logged("loss"), ["0.90", "0.10", "0.50"]);
    assert_eq!(summary["metrics"]["loss"]["curve"].take(), "704");
    assert_eq!(summary["command"].take()[0], "sh");
    for time in ["started", "ended", "last_output_at", "last_value_at"] {
        assert!(summary[time].take().is_string(), "{time}");
    }
    let metrics = json!({
        "accuracy": {"min": "0.7", "max": "0.7", "latest": "0.7", "count": 1},
        "loss": {"min": "0.10", "max": "0.90", "latest": "0.50", "count": 3, "curve": null},
    });
    let expected = json!({
        "version": 1, "outcome": "succeeded", "attempt": 1, "exit_code": 0, "objective": "accuracy",
        "metrics": metrics, "findings": [], "command": null, "started": null, "ended": null,
        "last_output_at": null, "last_value_at": null,
    });
    assert_eq!(summary, expected);
}

#[test]
fn one_stream_never_splits_the_others_number() {
    let rig = Rig::new(json!({}));
    let _collector = rig.start_collector();
    let script = "printf loss=0.1; sleep 0.1; echo 7 acc=1 >&2; sleep 0.1; echo 25
        head -c 1048570 /dev/zero | tr '\\0' ' '; echo loss=123456789; echo loss=3";
    run(&mut rig.shell(script)).success();
    assert_eq!(rig.logged("loss"), ["0.125", "3"]);
    assert!(finding(&rig.message(), "InputSkipped").is_some(), "{}", rig.message());
}

#[test]
fn values_are_seen_while_the_command_runs() {
    let rig = Rig::new(json!({}));
    let collector = rig.start_collector();
    let _launcher = Background::start(
        rig.shell("printf '\\rloss=0.9\\rloss=0.5\\r'; exec sleep 600").stdout(Stdio::null()),
    );
    rig.await_message(|summary| summary["metrics"]["loss"]["count"] == 2);
    eventually("a summary in the log", 20, || {
        rig.read("log").contains("trialtap_summary").then_some(())
    });
    assert_eq!(rig.end(collector)["outcome"], "running", "only the sidecar was ended");
}

#[test]
fn nothing_of_a_failed_attempt_counts_for_the_next() {
    for (source, redirect) in [(json!("stdout"), ""), (json!({"file": "metrics"}), ">>metrics")] {
        let rig = Rig::new(json!({"source": source}));
        let collector = rig.start_collector();
        assert_eq!(run(&mut rig.shell(&format!("echo acc=0.99 {redirect}; exit 1"))).code, 1);
        assert_eq!(rig.message()["metrics"]["acc"]["latest"], "0.99");
        run(&mut rig.shell(&format!("echo acc=0.6 {redirect}"))).success();
        let summary = rig.end(collector);
        assert_eq!(summary["attempt"], 2);
        assert_eq!(
            summary["metrics"],
            json!({"acc": {"min": "0.6", "max": "0.6", "latest": "0.6", "count": 1}})
        );
    }
}

#[test]
fn a_failure_carries_its_last_lines_and_a_missing_objective_its_reason() {
    let rig = Rig::new(json!({"metrics": ["accuracy"]}));
    let _collector = rig.start_collector();
    // Lines keep their order only within one stream.
    run(&mut rig.shell("exec >&2; seq 100; echo Accuracy=0.9; echo ValueError: bad rate; exit 1"));
    let summary = rig.message();
    assert_eq!(summary["last_output"].as_array().unwrap().last().unwrap(), "ValueError: bad rate");
    assert!(finding(&summary, "ObjectiveMissing").unwrap().contains("Accuracy"));
    assert!(rig.read("log").contains("ObjectiveMissing"));
}

#[test]
fn the_termination_message_is_cut_to_the_pods_share_and_the_log_is_not() {
    let rig = Rig::new(json!({"summary_limit": 1024}));
    let _collector = rig.start_collector();
    run(&mut rig.shell("for i in $(seq 200); do echo metric_$i=0.5; done")).success();
    assert!(rig.read("message").len() <= 1024);
    let summary = rig.message();
    assert_eq!(
        summary["metrics"].as_object().unwrap().len() as u64
            + summary["omitted_metrics"].as_u64().unwrap(),
        200
    );
    assert!(rig.read("log").lines().last().unwrap().contains("metric_200"));
}

#[test]
fn an_unwrapped_container_is_finished_on_term_with_outcome_unknown() {
    let rig = Rig::new(json!({"source": {"file": "metrics"}, "wrapped": false}));
    let collector = rig.start_collector();
    rig.await_file("message");
    rig.write("metrics", "loss=0.5\nloss=0.25");
    let summary = rig.end(collector);
    assert_eq!((&summary["outcome"], &summary["findings"]), (&json!("unknown"), &json!([])));
    assert_eq!(rig.logged("loss"), ["0.5", "0.25"]);
}

#[test]
fn a_command_that_never_started_is_not_called_lost() {
    let rig = Rig::new(json!({}));
    assert_eq!(rig.end(rig.start_collector())["outcome"], "pending");
}

#[test]
fn a_value_that_a_killed_writer_left_unfinished_does_not_count() {
    let killed = "(printf 'loss=25.5\\nloss=2'; kill -9 $BASHPID)";
    for (script, expected) in [
        (format!("{killed} || exit 1"), &["25.5"][..]),
        (format!("{killed} | tee out"), &["25.5"]),
        (format!("{killed} 2>&1 | tee out; echo done >&2"), &["25.5"]),
        ("printf 'loss=25.5\\nloss=21.5' | tee out".to_owned(), &["25.5", "21.5"]),
    ] {
        let rig = Rig::new(json!({"metrics": ["loss"]}));
        let _collector = rig.start_collector();
        run(&mut rig.launcher(&[], &["bash", "-c", &script]));
        assert_eq!(rig.logged("loss"), expected, "{script}");
        assert_eq!(
            finding(&rig.message(), "InputSkipped").is_some(),
            expected.len() == 1,
            "{}",
            rig.message()
        );
    }
}

#[test]
fn a_workers_exception_is_shown_though_a_long_report_follows_it() {
    let rig = Rig::new(json!({}));
    let script = "for rank in 0 1; do echo \"[rank$rank]: ValueError: bad shape\"; done; seq -f '  frame %.0f' 60
        echo 'torch.distributed.elastic.multiprocessing.errors.ChildFailedError: '; seq -f '  field %.0f' 30; exit 1";
    run(&mut rig.command(&[TRIALTAP, "run", "--dir", "run", "--", "sh", "-c", script]));
    let status = run(&mut rig.command(&[TRIALTAP, "status", "run", "-o", "json"])).json();
    assert_eq!(status["findings"][0]["last_output"], json!(["[rank0]: ValueError: bad shape"]));
}

#[test]
fn a_progress_bar_gets_heartbeats_and_no_further_summaries() {
    let rig = Rig::new(json!({}));
    let _collector = rig.start_collector();
    let script = "echo loss=1; while sleep 0.2; do printf '\\rworking'; done";
    let _launcher = Background::start(rig.shell(script).stdout(Stdio::null()));
    let log = eventually("a heartbeat", 60, || {
        Some(rig.read("log"))
            .filter(|log| log.contains(r#"{"trialtap_heartbeat":{"last_output_at"#))
    });
    assert!(log.matches("trialtap_summary").count() <= 2, "{log}");
}
