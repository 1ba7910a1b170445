use super::*;

fn objective(goal: &str) -> Value {
    json!({"objective": {"type": goal, "objectiveMetricName": "loss"}})
}

/// A Trial whose job Katib has deleted.
fn observed(name: &str, condition: &str, spec: Value, [min, max, latest]: [&str; 3]) -> Report {
    let observation = json!({
        "observation": {"metrics": [{"name": "loss", "min": min, "max": max, "latest": latest}]},
    });
    let status = merged(holds(condition, "Because"), observation);
    trial_report(
        &json!({"kind": "Trial", "metadata": {"name": name}, "spec": spec, "status": status}),
        None,
        &[],
        after(0),
    )
}

#[test]
fn katibs_conditions_and_observation_stand_when_the_job_is_gone() {
    for (condition, state) in [
        ("Created", RunState::Pending),
        ("Succeeded", RunState::Succeeded),
        ("EarlyStopped", RunState::Stopped),
        ("Failed", RunState::Failed),
        ("MetricsUnavailable", RunState::Failed),
    ] {
        let report = observed("t", condition, objective("minimize"), ["1", "3", "2"]);
        assert_eq!((report.state, report.objective_value.as_deref()), (state, Some("1")));
        assert_eq!(report.has_finding(&"Because".into()), state == RunState::Failed);
    }
    assert!(
        observed("t", "Failed", objective("minimize"), ["unavailable"; 3])
            .summary
            .metrics
            .is_empty()
    );
}

#[test]
fn a_trial_whose_job_succeeds_without_the_objective_has_failed() {
    let summary = json!({
        "objective": "loss",
        "findings": [{"code": "ObjectiveMissing", "message": "near miss"}],
    });
    let job = batch(json!({}), holds("Complete", ""));
    let report = trial_report(
        &json!({"spec": objective("minimize")}),
        Some(&job),
        &[finished(0, summary)],
        after(0),
    );
    assert_eq!(
        (report.state, codes(&report.findings)),
        (RunState::Failed, vec!["ObjectiveMissing"])
    );
}

#[test]
fn the_best_trial_follows_the_goal_and_the_strategy_and_has_not_failed() {
    let by_latest =
        json!({"objective": {"metricStrategies": [{"name": "loss", "value": "latest"}]}});
    for (spec, status, best) in [
        (objective("minimize"), json!({}), "low"),
        (objective("maximize"), json!({}), "high"),
        (merged(objective("minimize"), by_latest), json!({}), "high"),
        (objective("minimize"), json!({"currentOptimalTrial": {"bestTrialName": "high"}}), "low"),
    ] {
        let trials = [
            observed("failed", "Failed", spec.clone(), ["0", "99", "0"]),
            observed("low", "Succeeded", spec.clone(), ["1e-1", "9", "9"]),
            observed("high", "EarlyStopped", spec.clone(), ["0.2", "10", "5"]),
        ];
        let trials = experiment_report(&json!({"spec": spec, "status": status}), &trials, &[])
            .experiment
            .unwrap();
        assert_eq!((trials.best_trial.as_deref(), trials.failed_trials), (Some(best), 1), "{spec}");
    }
}

#[test]
fn a_workflow_that_has_completed_may_still_have_failed() {
    let workflow = json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Workflow",
        "status": holds("Completed", ""),
    });
    assert_eq!(
        trial_report(&json!({}), Some(&workflow), &[finished(1, json!({}))], after(0)).state,
        RunState::Running
    );
}

#[test]
fn an_experiment_with_no_trial_shows_what_holds_its_algorithm_back() {
    let algorithm =
        pod(json!({"status": {"containerStatuses": [ended("train", 137, "OOMKilled", None)]}}));
    let report = experiment_report(&json!({}), &[], &[algorithm]);
    assert_eq!((report.state, codes(&report.findings)), (RunState::Pending, vec!["OOMKilled"]));
}

#[test]
fn a_delivery_that_is_still_tried_is_shown_but_changes_no_state_and_makes_no_event() {
    let summary =
        json!({"findings": [{"code": "DeliveryFailed", "message": "connection refused"}]});
    let ended = finished(0, summary);
    let trying = PodView { summary: ended.summary.clone(), ..restarted("Running", "", 0, 0) };
    let job = batch(json!({}), json!({}));
    for (view, events) in [(trying, 0), (ended, 1)] {
        let report = trial_report(&json!({}), Some(&job), &[view], after(0));
        assert_eq!(
            (report.state, codes(&report.findings)),
            (RunState::Running, vec!["DeliveryFailed"])
        );
        assert_eq!(report.warnings().count(), events);
    }
}

#[test]
fn a_trial_that_katib_will_wait_on_for_ever_has_not_succeeded() {
    let complete = json!({"type": "Complete", "status": "True", "lastTransitionTime": START});
    let job = batch(json!({}), json!({"conditions": [complete]}));
    let collector = |kind| json!({"spec": {"metricsCollector": {"collector": {"kind": kind}}}});
    for (trial, seconds, state, findings) in [
        (
            json!({"spec": {"primaryPodLabels": {"role": "master"}}}),
            0,
            RunState::Failed,
            &["NoPrimaryPod"][..],
        ),
        (collector("Custom"), 5, RunState::Running, &[]),
        (collector("Custom"), 20, RunState::Failed, &["NothingReported"]),
        (
            merged(collector("Custom"), json!({"status": holds("Succeeded", "")})),
            99,
            RunState::Succeeded,
            &[],
        ),
        (collector("Push"), 99, RunState::Succeeded, &[]),
    ] {
        let pods = [without_collector(json!({TRIAL_LABEL: "t", "role": "worker"}))];
        let report = trial_report(&trial, Some(&job), &pods, after(seconds * 1000));
        assert_eq!((report.state, &codes(&report.findings)[..]), (state, findings), "{trial}");
        assert_eq!(report.warnings().count(), findings.len());
    }
}

#[test]
fn a_failed_trial_whose_job_is_gone_has_one_finding() {
    let trial = json!({"status": holds("Failed", "TrialFailed. Job reason: PodFailurePolicy")});
    let crash = json!({
        "reason": "ContainerFailed",
        "message": "pod p: exited with code 1",
        "related": {"name": "p"},
    });
    let crash: Event = serde_json::from_value(crash).unwrap();
    for (ours, expected) in [(vec![&crash], "ContainerFailed"), (vec![], "TrialFailed")] {
        let subject = Subject::Trial { trial: &read_leniently(&trial), job: None, pods: &[] };
        let report = report_with_events(subject, ours);
        assert_eq!(codes(&report.findings), [expected]);
    }
}

#[test]
fn a_finding_about_the_values_is_not_taken_for_the_cause_of_a_failed_trial() {
    let trial = json!({"status": holds("Failed", "TrialFailed")});
    for code in ["RecordThinned", "SeriesMixed", "LinesInterleaved", "SecondValueIgnored"] {
        let pod = finished(0, json!({"findings": [{"code": code, "message": ""}]}));
        let report = trial_report(&trial, None, &[pod], after(0));
        assert_eq!(codes(&report.findings), [code, "TrialFailed"]);
    }
}

#[test]
fn an_early_stopped_trial_whose_job_katib_deletes_has_no_finding() {
    let going = pod(json!({"metadata": {"deletionTimestamp": START}}));
    assert_eq!(codes(&going.findings()), ["Deleted"]);
    for job in [None, Some(&batch(json!({}), json!({})))] {
        let trial = json!({"status": holds("EarlyStopped", "")});
        let report = trial_report(&trial, job, std::slice::from_ref(&going), after(0));
        assert_eq!((report.state, codes(&report.findings)), (RunState::Stopped, vec![]));
    }
}
