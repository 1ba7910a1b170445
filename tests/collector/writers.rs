//! Several processes on one stream, and two streams, through the real launcher and collector.

use serde_json::{Value, json};

use crate::rig::{Rig, finding};
use crate::support::{Ran, run};

/// Two processes take turns within their lines. Each waits for the file that the other leaves.
const TAKING_TURNS: &str = r#"
    after() { until [ -e "$1" ]; do sleep 0.01; done; }
    (printf '2 step 25 loss: '; : >a; after b; printf '1.1001\n'; : >c) &
    (after a; printf '0 '; : >b; after c; printf 'step 3 loss: 1.2040\n') &
    wait; sleep 1"#;
const MIXED_OUTPUT: &str = "2 step 25 loss: 0 1.1001\nstep 3 loss: 1.2040\n";

fn run_under_rule(launcher_flags: &[&str], script: &str) -> (Rig, Ran, Value) {
    let rig = Rig::new(
        json!({"metrics": ["loss"], "stop": [{"name": "loss", "comparison": "less", "threshold": 0.1, "after": 1}]}),
    );
    let collector = rig.start_collector();
    let ran = run(&mut rig.launcher(launcher_flags, &["sh", "-c", script]));
    let summary = rig.end(collector);
    (rig, ran, summary)
}

#[test]
fn a_loss_that_nobody_printed_is_neither_stored_nor_acted_on() {
    let (rig, ran, summary) = run_under_rule(&[], TAKING_TURNS);
    assert_eq!((ran.stdout.as_str(), &summary["outcome"]), (MIXED_OUTPUT, &json!("succeeded")));
    assert!(finding(&summary, "LinesInterleaved").unwrap().contains("trialtap.dev/split-writers"));
    assert!(
        !rig.logged("loss").contains(&"0".to_owned()) && finding(&summary, "StopMissed").is_none()
    );
}

#[test]
fn split_writers_gives_every_value_and_passes_the_output_on_as_it_was() {
    let (rig, ran, summary) = run_under_rule(&["--split-writers"], TAKING_TURNS);
    assert_eq!((ran.stdout.as_str(), &summary["findings"]), (MIXED_OUTPUT, &json!([])));
    assert_eq!(rig.logged("loss"), ["1.1001", "1.2040"]);
}

#[test]
fn split_writers_keeps_each_processs_last_line_and_the_commands_status() {
    let script = "(printf loss=1.5); (printf loss=2.5 >&2); head -c 300000 /dev/zero; echo; echo x >/dev/stdout || :";
    let (rig, ran, _) = run_under_rule(&["--split-writers"], script);
    assert_eq!((ran.code, ran.stdout.len()), (0, 300_009));
    assert!(ran.stderr.contains("/dev/stdout"), "the price that the docs name: {}", ran.stderr);
    assert_eq!(rig.logged("loss"), ["1.5", "2.5"]);
    assert_eq!(run_under_rule(&["--split-writers"], "exit 7").1.code, 7);
}

#[test]
fn a_line_that_could_be_a_mix_still_meets_a_rule_when_no_proof_comes() {
    let (_, ran, summary) = run_under_rule(&[], "echo '0 step 1 loss: 0.05'; sleep 60");
    assert_eq!((ran.code, &summary["outcome"]), (0, &json!("stopped")));
}

#[test]
fn a_cut_last_value_is_compared_with_one_that_was_still_waiting() {
    let (rig, _, summary) = run_under_rule(&[], r"printf '1 loss: 25.5\n2 loss: 2'");
    assert_eq!(rig.logged("loss"), ["25.5"]);
    assert!(finding(&summary, "InputSkipped").is_some());
}

#[test]
fn a_step_on_one_stream_is_not_given_to_the_values_of_the_other() {
    let script =
        "echo Epoch 1; sleep 0.1; echo Epoch 9 >&2; sleep 0.1; echo loss=1; printf loss=2 >&2";
    let (rig, ran, _) = run_under_rule(&[], script);
    assert_eq!(
        (ran.stdout.as_str(), ran.stderr.as_str()),
        ("Epoch 1\nloss=1\n", "Epoch 9\nloss=2")
    );
    let rows = rig.read("log");
    let steps: Vec<_> = rows
        .lines()
        .filter_map(|row| serde_json::from_str::<Value>(row).ok()?["step"].as_i64())
        .collect();
    assert_eq!(steps, [1, 9]);
}
