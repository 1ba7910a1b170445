//! The failure policy of a Trial's Job. The policy itself is in a golden file.

use serde_json::{Value, json};

use crate::trials::{reference, trial};
use crate::webhook::{Webhook, annotated, merged};

fn job(patch: Value) -> Value {
    let metadata = json!({"name": "t", "ownerReferences": reference(&trial(json!({})))});
    let spec = merged(json!({"backoffLimit": 6, "template": annotated(&[])}), patch);
    json!({"kind": "Job", "metadata": metadata, "spec": spec})
}

#[test]
fn a_users_own_retries_are_kept() {
    let choices = [
        json!({"backoffLimit": 6}),
        json!({"backoffLimit": 0}),
        json!({"backoffLimitPerIndex": 1}),
        json!({"podFailurePolicy": {"rules": []}}),
        json!({"podReplacementPolicy": "TerminatingOrFailed"}),
    ];
    for chosen in choices {
        let webhook = Webhook::with_objects(&[trial(json!({"runSpec": {"spec": chosen}}))], &[]);
        webhook.admit(&job(json!({}))).assert_skipped("retries_kept");
    }
    Webhook::with_objects(&[trial(json!({}))], &["--keep-retries"])
        .admit(&job(json!({})))
        .assert_skipped("retries_kept");
}

#[test]
fn the_policy_is_added_once_and_only_where_it_is_valid() {
    let webhook = Webhook::with_objects(&[trial(json!({}))], &[]);
    let answer = webhook.admit(&job(json!({})));
    assert_eq!(answer.code, "failure_policy_added");
    webhook.admit(&answer.object).assert_skipped("retries_kept");
    let with_pod = |spec: Value| webhook.admit(&job(json!({"template": {"spec": spec}})));
    with_pod(json!({"restartPolicy": "OnFailure"})).assert_skipped("retries_kept");
    with_pod(json!({"containers": [{"name": "other"}]})).assert_skipped("no_such_container");
    webhook
        .admit(&merged(job(json!({})), json!({"metadata": {"ownerReferences": null}})))
        .assert_skipped("not_asked");
}

#[test]
fn a_trial_with_no_launcher_gets_no_policy() {
    for kind in ["Push", "Custom"] {
        let webhook = Webhook::with_objects(
            &[trial(json!({"metricsCollector": {"collector": {"kind": kind}}}))],
            &[],
        );
        webhook.admit(&job(json!({}))).assert_skipped("retries_kept");
    }
}

#[test]
fn a_job_is_never_denied() {
    let webhook = Webhook::with_objects(&[trial(json!({"objective": 5}))], &[]);
    let answer = webhook.admit(&job(json!({})));
    answer.assert_skipped("unreadable_object");
    answer.assert_warned("the Job keeps its retries");
    let mistyped = webhook.admit(&job(json!({"backoffLimit": "six"})));
    mistyped.assert_skipped("unreadable_object");
    mistyped.assert_warned(r#"string "six""#);
}
