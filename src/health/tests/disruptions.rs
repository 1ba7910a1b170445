use super::*;

fn interrupted(code: i32, loss: &str) -> PodView {
    let findings = json!([{"code": "Interrupted", "message": "TERM came"}]);
    finished(
        code,
        json!({"findings": findings, "metrics": {"loss": {"latest": loss, "count": 10}}}),
    )
}

fn resumed() -> PodView {
    let mut view = finished(0, json!({"metrics": {"loss": {"latest": "0.1", "count": 10}}}));
    view.pod.metadata.name = Some("resumed".into());
    view
}

#[test]
fn a_pod_that_exits_0_when_interrupted_has_succeeded_with_a_finding() {
    let report = pod_report(&interrupted(0, "0.9"));
    assert_eq!((report.state, codes(&report.findings)), (RunState::Succeeded, vec!["Interrupted"]));
}

#[test]
fn an_earlier_pod_that_was_disrupted_is_named_while_it_exists_and_after() {
    let job = batch(json!({}), merged(holds("Complete", ""), json!({"failed": 1})));
    let mut evicted = interrupted(143, "0.5");
    let condition = holds("DisruptionTarget", "EvictionByEvictionAPI")["conditions"].take();
    evicted.pod.status.as_mut().unwrap().conditions = serde_json::from_value(condition).unwrap();
    let event = json!({
        "reason": "Disrupted",
        "message": "pod p: the cluster ended the pod",
        "related": {"name": "p"},
    });
    let event: Event = serde_json::from_value(event).unwrap();
    for (pods, ours, code) in [
        (vec![evicted, resumed()], vec![&event], "Disrupted"),
        (vec![resumed()], vec![&event], "Disrupted"),
        (vec![resumed()], vec![], "PodsGone"),
    ] {
        let subject = Subject::Job { job: &read_leniently(&job), pods: &pods, all_pods: None };
        let report = report_with_events(subject, ours);
        assert_eq!(
            (report.state, report.summary.metrics["loss"].latest.as_str()),
            (RunState::Succeeded, "0.1")
        );
        let says_so = |finding: &&LocatedFinding| {
            ["earlier pod", "disrupted"].iter().all(|it| finding.message.contains(it))
        };
        let saying: Vec<_> = report.findings.iter().filter(says_so).cloned().collect();
        assert_eq!(codes(&saying), [code], "{:?}", report.findings);
    }
}

#[test]
fn a_lost_node_is_one_finding_and_no_crash_of_the_program() {
    let lost = |name| [ended(name, 255, "Unknown", None)];
    let status = json!({
        "phase": "Failed",
        "containerStatuses": lost("train"),
        "initContainerStatuses": lost("sidecar"),
    });
    assert_eq!(codes(&pod(json!({"status": status})).findings()), ["NodeLost"]);
    assert_eq!(codes(&finished(255, json!({})).findings()), ["ContainerFailed"]);
}
