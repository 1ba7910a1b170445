//! `status`, `wait` and Events where one pod's own state would mislead.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::*;
use crate::rig::finding;
use crate::support::{eventually, finding_codes};

fn object(version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": {}})
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn a_trial_that_katib_will_wait_on_for_ever_has_failed_with_its_cause() {
    let ns = Namespace::katib("waiting");
    let job = |name| Job::plain(name, &["echo", "loss=1"]);
    ns.trial(job("unmatched"), json!({"primaryPodLabels": {"role": "master"}}));
    let silent = json!({"kind": "Custom", "customCollector": {"name": "own", "image": BASE, "command": ["true"]}});
    ns.trial(job("silent"), json!({"metricsCollector": {"collector": silent}}));
    for (trial, code, cause) in
        [("unmatched", "NoPrimaryPod", "role=master"), ("silent", "NothingReported", "Custom")]
    {
        let target = format!("trial/{trial}");
        assert_eq!(ns.job_end(trial), "Complete");
        assert_ne!(ns.status(&target)["state"], "succeeded");
        let waited = ns.trialtap(&["wait", &target, "--timeout", "90"]);
        assert!(waited.code == 1 && waited.stderr.contains(code), "{waited:?}");
        assert!(finding(&ns.status(&target), code).unwrap().contains(cause));
        assert!(ns.event(trial, code)["message"].to_string().contains(cause));
    }
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn six_trials_that_crash_alike_show_the_cause_once_with_their_names() {
    let ns = Namespace::katib("alike");
    let experiment = ns.experiment("search", json!({}));
    let trials = ["a", "b", "c", "d", "e", "f"].map(|name| format!("search-{name}"));
    let crash = "echo ValueError: rate 0.$RANDOM is too high; exit 1";
    trials.iter().for_each(|trial| {
        drop(experiment.trial(Job::plain(trial, &["bash", "-c", crash]).0, json!({})))
    });
    let assert_shown_once = || {
        let text = ns.trialtap(&["status", "experiment/search"]).success().stdout;
        let (_, cause) = text.split_once("ContainerFailed").unwrap();
        assert!(trials.iter().all(|trial| cause.contains(trial)), "{text}");
        assert_eq!(text.matches("raised an exception: `ValueError").count(), 1, "{text}");
        assert!(!text.contains("TrialFailed"), "{text}");
    };
    for trial in &trials {
        assert_eq!(ns.job_end(trial), "Failed");
        ns.event(trial, "ValueError");
    }
    assert_shown_once();

    // As Katib's controller does: it quotes the Job's condition, which names the pod, and deletes
    // the Job.
    for trial in &trials {
        let job = ns.get(&format!("job/{trial}"));
        let message =
            format!("Trial has failed. Job message: {}", job["status"]["conditions"][0]["message"]);
        let reason = "TrialFailed. Job reason: PodFailurePolicy";
        let failed =
            json!({"type": "Failed", "status": "True", "reason": reason, "message": message});
        ns.patch(&format!("trial/{trial}"), json!({"status": {"conditions": [failed]}}));
    }
    ns.kubectl(&["delete", "jobs,pods", "--all"]).success();
    assert_shown_once();
    assert_eq!(finding_codes(&ns.status("trial/search-a")), ["ContainerFailed"]);
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn a_denial_on_a_child_job_is_shown_for_its_owner() {
    let ns = Namespace::new("child");
    let job_set = |name| object("jobset.x-k8s.io/v1alpha2", "JobSet", name);
    let train_job = ns.create(object("trainer.kubeflow.org/v1alpha1", "TrainJob", "train"));
    for (target, owner) in [
        ("trainjob/train", ns.create(owned_by(job_set("train"), &train_job))),
        ("jobset/set", ns.create(job_set("set"))),
        ("mpijob/mpi", ns.create(object("kubeflow.org/v2beta1", "MPIJob", "mpi"))),
    ] {
        let child = format!("{}-node-0", name(&owner));
        ns.create(owned_by(
            Job::bash(&child, "true").annotate("container", name(&owner)).0,
            &owner,
        ));
        ns.event(&child, "InjectionDenied");
        let status = ns.status(target);
        assert_eq!(
            (&status["state"], finding_codes(&status)),
            (&json!("pending"), vec!["InjectionDenied"])
        );
        assert!(finding(&status, "InjectionDenied").unwrap().contains(name(&owner)), "{status:#}");
    }
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn one_pod_of_a_job_may_print_the_objective_for_all() {
    let ns = Namespace::new("ranks");
    let script = "if [ $JOB_COMPLETION_INDEX = 1 ]; then sleep 5; echo loss=0.5; fi";
    let indexed = json!({"completionMode": "Indexed", "completions": 2, "parallelism": 2});
    ns.create(Job::bash("two", script).annotate("metrics", "loss").spec(indexed.clone()));
    ns.create(Job::bash("none", "sleep 6").annotate("metrics", "loss").spec(indexed));
    assert_eq!(ns.job_end("two"), "Complete");
    let status = ns.status("job/two");
    assert_eq!(
        (&status["metrics"]["loss"]["latest"], finding_codes(&status)),
        (&json!("0.5"), vec![])
    );
    ns.event("none", "ObjectiveMissing");
    assert!(
        ns.events().iter().all(|event| event["involvedObject"]["name"] == "none"),
        "{:#?}",
        ns.events()
    );
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn an_event_that_is_refused_for_30_seconds_comes_later() {
    let ns = Namespace::new("late");
    // A webhook with no server behind it refuses all that it selects.
    let kind = "ValidatingWebhookConfiguration";
    let mut refusal = object("admissionregistration.k8s.io/v1", kind, &ns.name);
    refusal["webhooks"] = json!([{
        "name": "absent.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"service": {"namespace": ns.name, "name": "absent"}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.name}},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["events"]}],
    }]);
    ns.create(refusal);
    let probe = json!({"apiVersion": "v1", "kind": "Event", "metadata": {"name": "p"}, "involvedObject": {"namespace": ns.name}});
    let is_refused =
        || ns.try_create(&probe, &["--dry-run=server"]).stderr.contains("absent.example.com");
    eventually("the refusal to hold", 60, || is_refused().then_some(()));

    ns.create(Job::bash("j", "echo ValueError: early; exit 1"));
    assert_eq!(ns.job_end("j"), "Failed");
    std::thread::sleep(Duration::from_secs(30));
    assert_eq!(ns.events(), [] as [Value; 0]);
    kubectl(&["delete", kind, &ns.name]).success();
    ns.event("j", "ValueError: early");
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn a_job_set_that_was_restarted_is_one_run_with_its_leaders_values_and_the_cause() {
    let ns = Namespace::new("restart");
    let set = ns.create(object("jobset.x-k8s.io/v1alpha2", "JobSet", "set"));
    // The test does what JobSet's controller does: it deletes the Jobs, and makes them again.
    let start = |restarts: &str, leader: &str, worker: &str| {
        for (part, index, script) in [("leader", "0", leader), ("worker", "1", worker)] {
            let labels = json!({
                "jobset.sigs.k8s.io/jobset-name": "set",
                "jobset.sigs.k8s.io/replicatedjob-name": part,
                "jobset.sigs.k8s.io/job-global-index": index,
                "jobset.sigs.k8s.io/restart-attempt": restarts,
            });
            let spec = json!({"completionMode": "Indexed", "completions": 1, "template": {"metadata": {"labels": labels}}});
            ns.create(owned_by(Job::bash(&format!("set-{part}-0"), script).spec(spec).0, &set));
        }
    };
    start("0", "sleep 3; echo step 1 loss=0.3; echo step 2 loss=0.01; exit 3", "true");
    ns.event("set-leader-0", "ContainerFailed");
    ns.kubectl(&["delete", "jobs", "--all", "--cascade=foreground"]).success();
    start("1", "echo step 2 loss=0.5", "sleep 1; echo step 2 loss=0.1");
    ns.completed("set-leader-0");
    ns.completed("set-worker-0");

    let status = ns.status("jobset/set");
    assert_eq!(finding_codes(&status), ["ContainerFailed"], "{status:#}");
    let (latest, whole) = (&status["metrics"]["loss"], &status["resumed"]["metrics"]["loss"]);
    assert_eq!(
        json!([status["attempt"], latest["min"], whole["min"]]),
        json!([2, "0.5", "0.3"]),
        "{status:#}"
    );
    assert!(
        ns.events().iter().all(|event| event["reason"] != "ObjectiveMissing"),
        "{:#?}",
        ns.events()
    );
}
