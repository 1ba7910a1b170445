use super::*;
use crate::inject::{INJECT_LABEL, TRIAL_LABEL, TRIAL_SIDECAR};

fn bare(labels: Value) -> PodView {
    pod(
        json!({"metadata": {"labels": labels}, "spec": {"initContainers": null}, "status": {"phase": "Succeeded"}}),
    )
}

fn job(metadata: Value) -> Value {
    merged(batch(json!({}), json!({})), json!({"metadata": metadata}))
}

fn findings(owners: &[&Value], pods: &[PodView]) -> Vec<Finding> {
    let mut report = Report::new("job/j".into(), State::Succeeded);
    report.add_injection(owners, pods);
    assert_eq!((report.state, report.warnings().count()), (State::Succeeded, 0));
    report.findings
}

#[test]
fn a_pod_with_no_collector_is_told_the_cause() {
    let (plain, labelled) = (job(json!({})), job(json!({"labels": {INJECT_LABEL: "true"}})));
    let trial = json!({"kind": "Trial", "metadata": {"namespace": "team"}});
    for (owners, labels, cause) in [
        (&[&labelled][..], json!({}), "is on the Job's own metadata"),
        (&[&plain], json!({INJECT_LABEL: "True"}), r#"is "True", and only "true""#),
        (&[&labelled], json!({INJECT_LABEL: "true"}), "never saw it"),
        (&[&plain, &trial], json!({}), "trialtap doctor -n team"),
        (&[&plain], json!({}), "labels of the pod template"),
        (&[], json!({}), "labels of the pod,"),
    ] {
        let found = findings(owners, &[bare(labels)]);
        assert!(
            codes(&found) == ["NoCollector"] && found[0].message.contains(cause),
            "{cause}: {found:?}"
        );
    }
}

#[test]
fn pods_that_have_a_collector_or_need_none_are_left_alone() {
    let kind = |kind| json!({"metricsCollector": {"collector": {"kind": kind}}});
    let katibs =
        pod(json!({"spec": {"initContainers": null, "containers": [{"name": TRIAL_SIDECAR}]}}));
    for (spec, view) in [
        (json!({"primaryPodLabels": {"role": "master"}}), bare(json!({"role": "worker"}))),
        (kind("Push"), bare(json!({}))),
        (kind("Custom"), bare(json!({}))),
        (kind("TensorFlowEvent"), bare(json!({TRIAL_LABEL: "t"}))),
        (kind("StdOut"), katibs),
        (kind("StdOut"), pod(json!({"status": null}))),
    ] {
        assert_eq!(findings(&[&json!({"kind": "Trial", "spec": spec})], &[view]), [], "{spec}");
    }
    assert_eq!(findings(&[&job(json!({}))], &[pod(json!({})), bare(json!({}))]), []);
}

#[test]
fn annotations_that_only_the_job_has_are_named() {
    let job = job(
        json!({"annotations": {"trialtap.dev/metrics": "loss", "trialtap.dev/stop": "loss<1", "a/b": ""}}),
    );
    let found = findings(
        &[&job],
        &[pod(json!({"metadata": {"annotations": {"trialtap.dev/stop": "loss<1"}}}))],
    );
    assert_eq!(codes(&found), ["IgnoredAnnotation"]);
    assert!(
        found[0].message.contains("Move trialtap.dev/metrics to the pod template"),
        "{found:?}"
    );
}
