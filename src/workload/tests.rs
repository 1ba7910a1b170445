use serde_json::json;

use super::*;

#[test]
fn a_lenient_read_loses_only_the_mistyped_fields() {
    let job: Job = read_leniently(&json!({
        "kind": "TFJob",
        "metadata": {"name": "j", "labels": {"a": 1, "b": "2"}},
        "spec": {
            "backoffLimit": "six",
            "completions": 3,
            "selector": {"matchLabels": []},
            "tfReplicaSpecs": {"Worker": {"restartPolicy": "Never"}, "PS": 4},
        },
        "status": {
            "startTime": "yesterday",
            "failed": 1,
            "uncountedTerminatedPods": {"failed": ["uid"]},
            "conditions": [7, {"type": "Failed", "status": "True", "reason": null}],
        },
    }));
    assert_eq!(job.name(), "j");
    assert_eq!((job.metadata.label("a"), job.metadata.label("b")), (None, Some("2")));
    assert_eq!((job.spec.backoff_limit, job.spec.completions), (None, Some(3)));
    assert_eq!(Vec::from_iter(job.spec.replica_specs.keys()), ["Worker"]);
    assert_eq!((job.status.start_time, job.status.failed_pods()), (None, 2));
    assert!(job.status.conditions.first_true(&["Complete", "Failed"]).is_some());

    assert_eq!(read_leniently::<Job>(&json!("no object")).name(), "");
}

#[test]
fn a_strict_read_of_a_trial_fails_only_for_what_injection_depends_on() {
    let mut trial = json!({
        "metadata": {"name": "t", "annotations": {"a": 1}},
        "spec": {
            "parameterAssignments": [{"name": "lr", "value": 0.1}],
            "runSpec": {"kind": "Other", "spec": {"template": "a name", "suspend": "never"}},
            "metricsCollector": {"collector": {"kind": "Push"}, "source": null},
        },
        "status": {"conditions": "none"},
    });
    let read: Trial = serde_json::from_value(trial.clone()).unwrap();
    assert_eq!(read.spec.run_spec.kind, "Other");
    assert_eq!(read.spec.parameter_assignments[0].name, "lr");

    trial["spec"]["objective"] = json!(5);
    assert!(serde_json::from_value::<Trial>(trial.clone()).is_err());
    assert_eq!(read_leniently::<Trial>(&trial).collector_kind(), CollectorKind::Push);
}

#[test]
fn kinds_are_read_as_kubectl_reads_them() {
    for (word, kind) in
        [("po", "Pod"), ("Jobs", "Job"), ("job.batch", "Job"), ("trials.kubeflow.org", "Trial")]
    {
        assert_eq!(WorkloadKind::named(word).map(|kind| kind.name), Some(kind));
    }
    assert_eq!(
        [
            WorkloadKind::named("job.example.com"),
            WorkloadKind::named("runs"),
            WorkloadKind::named("")
        ],
        [None; 3]
    );
}
