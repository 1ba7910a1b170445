//! Runs that hang or diverge, and rules on them, on a real cluster.

use std::sync::LazyLock;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;
use crate::katib::KATIB;
use crate::support::{eventually, finding_codes};

/// Two pods at once, each with its index in `JOB_COMPLETION_INDEX`.
fn with_two_ranks(job: Job) -> Job {
    job.spec(json!({"completionMode": "Indexed", "completions": 2, "parallelism": 2}))
}

/// Gives the pods of a Job one empty directory, `/shared`. It lies in `scratch`, because the
/// node's files outlive the cluster, and a mark from another run of the suite would count.
fn with_shared_directory(job: Job, scratch: &TempDir) -> Job {
    let path = scratch.path().join(name(&job.0));
    let volume = json!({"name": "shared", "hostPath": {"path": path, "type": "DirectoryOrCreate"}});
    let mount = json!({"name": "shared", "mountPath": "/shared"});
    job.pod_spec(json!({"volumes": [volume]})).container(json!({"volumeMounts": [mount]}))
}

fn message(event: &Value) -> &str {
    event["message"].as_str().unwrap()
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn a_job_that_hangs_is_ended_by_silent_and_runs_again_and_completes() {
    let (scratch, ns) = (tempfile::tempdir().unwrap(), Namespace::new("hang"));
    let script = "echo loss=0.9; mkdir /shared/hung && sleep 600; echo loss=0.1";
    for (name, policy) in [("new-pod", "Never"), ("in-place", "OnFailure")] {
        let job = Job::bash(name, &format!("{script}; sleep 2")).annotate("fail", "silent 6s");
        let job = job.spec(json!({"backoffLimit": 2})).pod_spec(json!({"restartPolicy": policy}));
        ns.create(with_shared_directory(job, &scratch));
    }
    for name in ["new-pod", "in-place"] {
        let event = ns.event(name, "FailRuleMet");
        assert!(message(&event).contains("`silent 6s` was met"), "{event:#}");
        assert!(message(&event).ends_with("last output: loss=0.9"), "{event:#}");
        assert_eq!(summary(&ns.completed(name))["metrics"]["loss"]["latest"], "0.1");
        ns.trialtap(&["wait", &format!("job/{name}"), "--strict"]).success();
    }
    let codes: Vec<_> = ns.pods("new-pod").iter().map(exit_code).collect();
    assert_eq!(codes, [Some(70), Some(0)]);
    assert_eq!(finding_codes(&ns.status("job/new-pod")), ["FailRuleMet"]);
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn a_trial_that_prints_nan_under_its_fail_rule_is_one_failed_trial() {
    LazyLock::force(&KATIB);
    let ns = Namespace::katib("nan");
    let experiment = ns.experiment("nan", json!({}));
    let trials = [("nan-goes-on", "sleep 600"), ("nan-at-the-end", "true")];
    for (name, rest) in trials {
        let script = format!("echo step=1 loss=0.5; echo step=2 loss=nan; {rest}");
        let job = Job::plain(name, &["/bin/bash", "-c", &script]).annotate("fail", "loss=nan");
        experiment.trial(job.0, json!({}));
    }
    for (name, _) in trials {
        assert_eq!(ns.job_end(name), "Failed");
        assert_eq!(ns.pods(name).iter().map(exit_code).collect::<Vec<_>>(), [Some(70)]);
        let event = ns.event(name, "FailRuleMet");
        assert_eq!(event["involvedObject"]["kind"], "Trial");
        assert!(message(&event).contains("`loss=nan` was met by loss=nan at step 2"), "{event:#}");
        assert!(KATIB.stored(name).calls.is_empty());
    }
    let status = ns.status("experiment/nan");
    assert_eq!([&status["failed_trials"], &status["failed_pods"]], [2, 2]);
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn a_diverged_run_gets_its_event_while_it_runs_and_stays_ready() {
    let ns = Namespace::new("diverged");
    // The second prints so much that the short tail of its log seldom holds a summary.
    for (name, burst) in [("calm", 1), ("busy", 100)] {
        let script = format!(
            "echo epoch 6/900 loss=0.3; for e in {{7..900}}; do echo epoch $e/900 loss=nan; \
             seq -f lr=0.%.0f {burst}; sleep 0.3; done"
        );
        ns.create(Job::bash(name, &script));
    }
    for name in ["calm", "busy"] {
        let event = ns.event(name, "Diverged");
        assert!(message(&event).contains("`loss` is nan since epoch 7"), "{event:#}");
        let pod = ns.pods(name).pop().unwrap();
        assert!(is_training(&pod) && has_condition(&pod, "Ready"), "{pod:#}");
        let status = ns.status(&format!("job/{name}"));
        assert_eq!((&status["state"], finding_codes(&status)[0]), (&json!("running"), "Diverged"));
        assert!(status["progress"]["remaining_seconds"].is_u64(), "{status:#}");
    }
}

/// Shell words that stand in for five minutes of silence: they write that into the collector's
/// state, and have the kubelet start it again. The pod must share its process namespace.
const AGE_THE_SILENCE: &str = r#"sleep 2
    collector=$(grep -lx trialtap /proc/[0-9]*/comm | cut -d/ -f3)
    kill -STOP $collector
    sed -i 's/"whole_run":{"length":{"secs":[0-9]*/"whole_run":{"length":{"secs":299/' /trialtap/run/1/state
    kill -KILL $collector"#;

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn a_silent_rank_is_stalled_only_once_no_other_pod_of_its_job_prints() {
    let (scratch, ns) = (tempfile::tempdir().unwrap(), Namespace::new("stalled"));
    let script = format!(
        "if [ $JOB_COMPLETION_INDEX = 0 ]; then until [ -e /shared/hang ]; do echo loss=0.$RANDOM; \
         sleep 1; done; fi; {AGE_THE_SILENCE}; sleep 600"
    );
    let job = with_two_ranks(Job::bash("ranks", &script))
        .pod_spec(json!({"shareProcessNamespace": true}));
    ns.create(with_shared_directory(job, &scratch));
    let is_rank_1 = |pod: &Value| name(pod).starts_with("ranks-1-");
    let silent = ns.pod("ranks", |pod| is_rank_1(pod) && is_training(pod));
    let logs = || ns.kubectl(&["logs", name(&silent), "--container", "metrics-collector"]).stdout;
    eventually("rank 1 to find itself stalled", 100, || {
        logs().contains("printed nothing").then_some(())
    });

    let as_pod = format!("pod/{}", name(&silent));
    for target in ["job/ranks", "job/ranks:1", &as_pod] {
        assert!(!finding_codes(&ns.status(target)).contains(&"Stalled"), "{target}");
    }
    // The server visits each pod in this time.
    std::thread::sleep(std::time::Duration::from_secs(20));
    assert!(ns.events().iter().all(|event| event["reason"] != "Stalled"));

    ns.kubectl(&["exec", name(&silent), "--container", TRAINING, "--", "touch", "/shared/hang"])
        .success();
    ns.event("ranks", "no output and no value has come since");
    ns.event("ranks", "printed nothing since it started. A `sleep` process is sleeping");
    let status = ns.status(&as_pod);
    assert!(
        status["state"] == "running" && finding_codes(&status).contains(&"Stalled"),
        "{status:#}"
    );
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn a_stop_rule_on_a_distributed_job_is_warned_of_and_named_as_the_cause() {
    let (scratch, ns) = (tempfile::tempdir().unwrap(), Namespace::new("ranks"));
    // Rank 0 is deleted with the failed Job while it still saves, or has ended before rank 1 does.
    for (name, save_seconds, notice_seconds) in [("saves", 6, 0), ("ends", 0, 6)] {
        let script = format!(
            "if [ $JOB_COMPLETION_INDEX = 0 ]; then
                trap 'touch /shared/gone; sleep {save_seconds}; exit 0' TERM
                until [ -e /shared/joined ]; do sleep 0.2; done; echo loss=0.05; sleep 600 & wait
             else
                touch /shared/joined; until [ -e /shared/gone ]; do sleep 0.2; done
                sleep {notice_seconds}; echo 'RuntimeError: Connection closed by peer'; exit 1
             fi"
        );
        let job = with_two_ranks(Job::bash(name, &script)).annotate("stop", "loss<0.1");
        ns.create(with_shared_directory(job, &scratch));
    }
    for name in ["saves", "ends"] {
        ns.event(name, "the others will crash");
        assert_eq!(ns.job_end(name), "Failed");
        assert!(
            message(&ns.event(name, "StopEndedOnePod")).contains("`loss<0.1` was met by loss=0.05")
        );
        let status = ns.status(&format!("job/{name}"));
        let codes = finding_codes(&status);
        assert!(codes[0] == "StopEndedOnePod" && !codes.contains(&"ContainerFailed"), "{status:#}");
        assert!(
            status["findings"][0]["last_output"].to_string().contains("closed by peer"),
            "{status:#}"
        );
    }
}
