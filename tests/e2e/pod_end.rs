//! How a pod ends: the sidecar leaves by itself where it can, and the kubelet never restarts it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::harness::*;
use crate::pki::write_pair;
use crate::support::PythonServer;

const SIDECAR: &str = "metrics-collector";

#[track_caller]
fn assert_whole_with_no_restart(pod: &Value) {
    assert_eq!(summary(pod)["metrics"]["loss"]["latest"], "1");
    assert_eq!(container_status(pod, SIDECAR)["restartCount"], 0);
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn no_sidecar_is_restarted_however_its_pod_ends() {
    let ns = Namespace::new("ending");
    let slow = json!({"name": "slow", "image": BASE, "command": ["sleep", "8"]});
    let mut beside = Job::bash("beside", "echo loss=1").annotate("container", "training");
    beside.0["spec"]["template"]["spec"]["containers"].as_array_mut().unwrap().push(slow);
    let proxy = json!({"name": "proxy", "image": BASE, "restartPolicy": "Always", "command": ["/bin/sh", "-c", "trap 'sleep 3; exit' TERM; sleep 600 & wait"]});
    let jobs = [
        Job::bash("native", "sleep 2; echo loss=1").pod_spec(json!({"initContainers": [proxy]})),
        Job::bash("quick", "echo loss=1"),
        Job::bash("quiet", "sleep 3; echo loss=1"),
        Job::bash("fails", "echo loss=1; exit 3"),
        Job::bash("stopped", "echo loss=1; sleep 600").annotate("stop", "loss<2"),
        Job::bash("daemon", "sleep 600 &>/dev/null & echo loss=1"),
        beside,
    ];
    for job in jobs.map(|job| ns.create(job)) {
        assert_whole_with_no_restart(&ns.pod(name(&job), has_ended));
    }
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn the_sidecar_waits_for_a_container_that_a_later_webhook_adds() {
    let ns = Namespace::katib("later-webhook");
    let dir = tempfile::tempdir().unwrap();
    let certs = write_pair(dir.path(), &["localhost"], 2100);
    let (_injector, port) =
        PythonServer::start("tests/e2e/setup/agent_injector.py", &[certs.to_str().unwrap()], &[]);
    let ca = BASE64_STANDARD.encode(std::fs::read(certs.join("ca.crt")).unwrap());
    // The API server calls registrations in the order of their names.
    ns.create(json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "vault-like"},
        "webhooks": [{
            "name": "agent.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"url": format!("https://localhost:{port}/"), "caBundle": ca},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.name}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        }],
    }));
    let _remove = Finally(|| drop(kubectl(&["delete", "mutatingwebhookconfiguration/vault-like"])));
    let has_agent = |pod: &Value| pod["spec"]["containers"][1]["name"] == "agent";
    crate::support::eventually("the API server to call the later webhook", 30, || {
        let pod = Job::plain("probe", &["true"]).into_pod();
        has_agent(&ns.try_create(pod, &["--dry-run=server"]).success().json()).then_some(())
    });

    ns.trial(Job::plain("trial", &["sleep", "600"]), json!({}));
    let trial_pod = ns.wait("pods", has_agent);
    let withdrawn = json!({"name": "TRIALTAP_END_WITH_LAUNCHER", "value": "false"});
    assert!(trial_pod["spec"]["initContainers"][0]["env"].as_array().unwrap().contains(&withdrawn));

    let native = json!({"template": {"metadata": {"annotations": {"agent": "native"}}}});
    ns.create(Job::bash("native", "sleep 2; echo loss=1").spec(native));
    ns.create(Job::bash("train", "echo loss=1"));
    let pod = ns.completed("native");
    assert_eq!(pod["spec"]["initContainers"][1]["name"], "agent");
    assert_whole_with_no_restart(&pod);
    let pod = ns.completed("train");
    assert!(has_agent(&pod));
    assert_whole_with_no_restart(&pod);
}
