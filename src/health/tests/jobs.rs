use super::*;

#[test]
fn a_deadline_is_past_once_it_is_reached_and_never_without_both_parts() {
    for (seconds, start, millis, past) in [
        (Some(60), Some(START), 59_999, false),
        (Some(60), Some(START), 60_000, true),
        (Some(60), Some(START), 60_001, true),
        (None, Some(START), 1_000_000, false),
        (Some(60), None, 1_000_000, false),
    ] {
        for job in [batch, training] {
            let job = job(json!({"activeDeadlineSeconds": seconds}), json!({"startTime": start}));
            let report = job_report(&job, &[], after(millis));
            assert_eq!(
                (report.state == RunState::Failed, report.has_finding(&"DeadlineExceeded".into())),
                (past, past),
                "{job} {millis}"
            );
        }
    }
}

#[test]
fn a_job_that_has_succeeded_or_is_suspended_does_not_pass_its_deadline_later() {
    for (spec, status, state) in [
        (json!({}), holds("Complete", ""), RunState::Succeeded),
        (json!({}), holds("SuccessCriteriaMet", ""), RunState::Running),
        (json!({"suspend": true}), json!({}), RunState::Pending),
    ] {
        let job = batch(
            merged(spec, json!({"activeDeadlineSeconds": 1})),
            merged(status, json!({"startTime": START})),
        );
        assert_eq!(job_report(&job, &[], after(9000)).state, state);
    }
}

#[test]
fn a_training_jobs_limit_is_passed_once_the_restarts_reach_it() {
    let running = |replica_type, init, ordinary| restarted("Running", replica_type, init, ordinary);
    for (limit, pods, passed) in [
        (Some(0), vec![running("master", 0, 0)], false),
        (Some(0), vec![running("master", 0, 1)], true),
        (Some(0), vec![running("master", 1, 0)], true),
        (Some(3), vec![running("master", 1, 1)], false),
        (
            Some(3),
            vec![running("master", 1, 0), running("worker", 0, 1), running("ps", 0, 1)],
            true,
        ),
        (Some(3), vec![running("master", 0, 4)], true),
        (Some(1), vec![running("evaluator", 0, 9)], false),
        (
            Some(1),
            vec![restarted("Pending", "master", 9, 0), restarted("Failed", "worker", 0, 9)],
            false,
        ),
        (None, vec![running("master", 0, 1000)], false),
    ] {
        let report =
            job_report(&training(json!({"backoffLimit": limit}), json!({})), &pods, after(0));
        let verdict =
            (report.state == RunState::Failed, report.has_finding(&"BackoffLimitExceeded".into()));
        assert_eq!(verdict, (passed, passed), "{limit:?} {:?}", report.pods);
    }
}

#[test]
fn a_batch_job_follows_kubernetes_count() {
    for (policy, limit, failed, pod, expected) in [
        ("Never", 6, 2, restarted("Running", "", 0, 0), (RunState::Running, 3, 7)),
        ("Never", 2, 2, restarted("Running", "", 0, 5), (RunState::Running, 3, 3)),
        ("Never", 2, 3, restarted("Failed", "", 0, 0), (RunState::Failed, 3, 3)),
        ("Never", 0, 0, restarted("Pending", "", 0, 0), (RunState::Pending, 1, 1)),
        ("OnFailure", 6, 0, restarted("Running", "", 0, 2), (RunState::Running, 3, 7)),
        ("OnFailure", 2, 0, restarted("Pending", "", 2, 0), (RunState::Failed, 3, 3)),
        ("OnFailure", 0, 0, restarted("Running", "", 0, 0), (RunState::Running, 1, 1)),
        ("OnFailure", 0, 0, restarted("Running", "", 0, 1), (RunState::Failed, 1, 1)),
    ] {
        let job = batch(
            json!({"backoffLimit": limit, "template": {"spec": {"restartPolicy": policy}}}),
            json!({"failed": failed}),
        );
        let report = job_report(&job, &[pod], after(0));
        assert_eq!(
            (report.state, report.attempt.unwrap(), report.max_attempts.unwrap()),
            expected,
            "{job}"
        );
    }
}

#[test]
fn one_crash_is_one_warning_whichever_rule_fails_the_job() {
    let rule = json!({"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [143]}});
    for (spec, reason) in [
        (json!({"backoffLimit": 6, "podFailurePolicy": {"rules": [rule]}}), "PodFailurePolicy"),
        (json!({"backoffLimit": 0}), "BackoffLimitExceeded"),
    ] {
        let job = batch(spec, merged(holds("FailureTarget", reason), json!({"failed": 1})));
        let report = job_report(&job, &[finished(1, json!({}))], after(0));
        assert_eq!((report.state, report.attempt), (RunState::Failed, Some(1)));
        assert_eq!(
            report.warnings().map(|finding| finding.code.as_ref()).collect::<Vec<_>>(),
            ["ContainerFailed"]
        );
    }
}

#[test]
fn a_failed_attempts_metrics_give_way_to_the_next() {
    let loss = |value| json!({"metrics": {"loss": {"latest": value, "count": 1}}});
    let stopped = finished(0, merged(loss("0.5"), json!({"outcome": "stopped"})));
    let job = batch(json!({}), holds("Complete", ""));
    let report = job_report(&job, &[stopped, finished(1, loss("0.1"))], after(0));
    assert_eq!(
        (report.state, report.summary.metrics["loss"].latest.as_str(), report.failed_pods),
        (RunState::Stopped, "0.5", 1)
    );
}

#[test]
fn the_restarts_of_an_mpi_launcher_count_though_it_has_only_a_role() {
    let spec = json!({
        "runPolicy": {"backoffLimit": 6},
        "mpiReplicaSpecs": {"Launcher": {}, "Worker": {}},
    });
    let job = json!({"apiVersion": "kubeflow.org/v2beta1", "kind": "MPIJob", "spec": spec});
    let pods = [("launcher", 3), ("worker", 1)].map(|(role, restarts)| {
        pod(json!({
            "metadata": {"labels": {"training.kubeflow.org/job-role": role}},
            "spec": {"restartPolicy": "OnFailure"},
            "status": {"containerStatuses": [{"name": "train", "restartCount": restarts}]},
        }))
    });
    assert_eq!(job_report(&job, &pods, after(0)).attempt, Some(4));
}

#[test]
fn the_objective_is_missing_only_if_no_pod_of_the_job_has_it() {
    let missing = json!([{"code": "ObjectiveMissing", "message": "no loss"}]);
    let silent = finished(0, json!({"objective": "loss", "findings": missing}));
    let mut printing =
        finished(0, json!({"objective": "loss", "metrics": {"loss": {"latest": "1", "count": 1}}}));
    printing.pod.metadata.name = Some("second".into());
    let job =
        batch(json!({"completions": 2}), merged(holds("Complete", ""), json!({"succeeded": 2})));
    let report = job_report(&job, &[silent.clone(), printing], after(0));
    assert_eq!(
        (codes(&report.findings), report.summary.metrics["loss"].latest.as_str()),
        (vec![], "1")
    );
    assert!(
        job_report(&job, &[silent.clone(), silent], after(0))
            .has_finding(&"ObjectiveMissing".into())
    );
}
