mod disruptions;
mod injection;
mod jobs;
mod pods;
mod trials;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use serde_json::{Value, json};

use super::*;

const START: &str = "2026-01-01T00:00:00Z";

fn after(millis: i64) -> Timestamp {
    START.parse::<Timestamp>().unwrap() + jiff::SignedDuration::from_millis(millis)
}

fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

fn pod(patch: Value) -> PodView {
    let training = json!({"name": "train", "command": ["/trialtap/launch"], "resources": {"limits": {"memory": "1Gi"}}});
    let sidecar = json!({"name": "sidecar", "command": ["/usr/local/bin/trialtap"], "restartPolicy": "Always"});
    let spec = json!({"restartPolicy": "Never", "containers": [training], "initContainers": [{"name": "fetch"}, sidecar]});
    let base = json!({"metadata": {"name": "p"}, "spec": spec, "status": {"phase": "Running"}});
    PodView::new(serde_json::from_value(merged(base, patch)).unwrap())
}

fn ended(name: &str, code: i32, reason: &str, message: Option<String>) -> Value {
    json!({"name": name, "state": {"terminated": {"exitCode": code, "reason": reason, "message": message}}})
}

/// A pod whose training ended with this code, and whose sidecar left this summary.
fn finished(code: i32, summary: Value) -> PodView {
    let outcome = if code == 0 { "succeeded" } else { "failed" };
    let summary =
        merged(json!({"version": 1, "outcome": outcome, "attempt": 1, "metrics": {}}), summary);
    pod(json!({"status": {
        "phase": if code == 0 { "Succeeded" } else { "Failed" },
        "containerStatuses": [ended("train", code, "Error", None)],
        "initContainerStatuses": [ended("sidecar", 0, "Completed", Some(summary.to_string()))],
    }}))
}

fn restarted(phase: &str, replica_type: &str, init: u32, ordinary: u32) -> PodView {
    pod(
        json!({"metadata": {"labels": {"training.kubeflow.org/replica-type": replica_type}}, "status": {
            "phase": phase,
            "initContainerStatuses": [{"name": "fetch", "restartCount": init}],
            "containerStatuses": [{"name": "train", "restartCount": ordinary}],
        }}),
    )
}

fn batch(spec: Value, status: Value) -> Value {
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": spec, "status": status})
}

fn training(policy: Value, status: Value) -> Value {
    let replicas = json!({
        "Master": {"restartPolicy": "OnFailure"}, "Worker": {"restartPolicy": "ExitCode"},
        "PS": {"restartPolicy": "Always"}, "Evaluator": {"restartPolicy": "Never"},
    });
    let spec = json!({"runPolicy": policy, "pytorchReplicaSpecs": replicas});
    merged(batch(spec, status), json!({"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob"}))
}

fn holds(kind: &str, reason: &str) -> Value {
    json!({"conditions": [{"type": kind, "status": "True", "reason": reason, "message": "as Kubernetes says"}]})
}

fn codes(findings: &[Finding]) -> Vec<&str> {
    findings.iter().map(|finding| finding.code.as_str()).collect()
}
