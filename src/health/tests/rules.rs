//! Rules, stalls and divergence across the pods of a job, and what `wait --strict` doubts.

use trialtap_core::finding::FindingCode;

use super::*;

fn series(min: &str, max: &str) -> Value {
    json!({"min": min, "max": max, "latest": min, "count": 9})
}

fn with_finding(code: &str, message: &str) -> Value {
    json!({"metrics": {"loss": series("0.1", "0.9")}, "findings": [{"code": code, "message": message}]})
}

fn named(name: &str, mut view: PodView) -> PodView {
    view.pod.metadata.name = Some(name.to_owned());
    view
}

/// A running pod whose log has this summary.
fn running(name: &str, summary: Value) -> PodView {
    let mut view = pod(json!({"status": {"initContainerStatuses": [{"name": "sidecar"}]}}));
    let base = json!({"version": 1, "outcome": "running", "attempt": 1, "metrics": {}});
    view.summary = Some(serde_json::from_value(merged(base, summary)).unwrap());
    named(name, view)
}

/// A pod whose training ran between these seconds after `START`.
fn ran(name: &str, (from, to): (i64, i64), code: i32, summary: Value) -> PodView {
    let mut pod = json!(named(name, finished(code, summary)).pod);
    let end = &mut pod["status"]["containerStatuses"][0]["state"]["terminated"];
    end["startedAt"] = json!(after(from * 1000));
    end["finishedAt"] = json!(after(to * 1000));
    PodView::new(serde_json::from_value(pod).unwrap())
}

fn event(reason: &str, pod: Option<&str>, message: &str) -> Event {
    let related = pod.map(|name| json!({"name": name}));
    let event = json!({
        "metadata": {}, "involvedObject": {}, "reason": reason, "message": message, "related": related,
    });
    serde_json::from_value(event).unwrap()
}

fn doubts(report: &Report) -> Vec<String> {
    report.flaws().iter().map(|flaw| format!("it {flaw}")).collect()
}

#[test]
fn a_fail_rule_is_one_finding_with_the_last_output_in_place_of_the_crash() {
    let summary =
        merged(with_finding("FailRuleMet", "the rule"), json!({"last_output": ["loss=nan"]}));
    let report = pod_report(&finished(70, summary));
    assert_eq!(codes(&report.findings), ["FailRuleMet"]);
    assert_eq!(report.findings[0].to_event_message(999), "pod p: the rule; last output: loss=nan");
    assert_eq!(report.warnings().count(), 1);
    assert_eq!(codes(&pod_report(&finished(70, json!({}))).findings), ["ContainerFailed"]);
}

#[test]
fn a_divergence_is_one_event() {
    let skipped =
        json!({"code": "InputSkipped", "message": "skipped values that are not finite: 2"});
    for first in ["Diverged", "SeriesMixed"] {
        let findings = json!({"findings": [{"code": first, "message": ""}, skipped]});
        let count = pod_report(&finished(0, findings)).warnings().count();
        assert_eq!(count, if first == "Diverged" { 1 } else { 2 });
    }
}

#[test]
fn a_silent_rank_is_excused_only_while_another_prints_and_if_it_never_reported() {
    let stalled = |metrics: Value| json!({"metrics": metrics, "findings": [{"code": "Stalled", "message": ""}]});
    let printing = json!({"last_output_at": START});
    let settings = json!({"rank": series("8", "15"), "lr": series("0.1", "0.1")});
    for (own_metrics, other, is_excused) in [
        (json!({}), printing.clone(), true),
        (settings, printing.clone(), true),
        (json!({"loss": series("0.1", "0.9")}), printing.clone(), false),
        (json!({}), merged(printing.clone(), stalled(json!({}))), false),
        (json!({}), merged(printing.clone(), json!({"outcome": "succeeded"})), false),
        (json!({}), json!({}), false),
    ] {
        let mut pods =
            [running("own", stalled(own_metrics.clone())), running("other", other.clone())];
        excuse_silent_ranks(&mut pods);
        assert_eq!(pods[0].findings().is_empty(), is_excused, "{own_metrics} beside {other}");
    }
}

#[test]
fn a_stop_rule_is_the_cause_where_other_ranks_crash_after_it() {
    let stopped = json!({"outcome": "stopped", "stopped_by": "`loss<1` was met"});
    let reporting =
        |line: &str| json!({"metrics": {"loss": series("0.1", "0.9")}, "last_output": [line]});
    let job = batch(json!({}), holds("Failed", "FailedIndexes"));
    for (span, summary, expected) in [
        ((0, 100), json!({"last_output": ["boom"]}), "StopEndedOnePod"),
        ((0, 2000), reporting("NCCL timeout"), "StopEndedOnePod"),
        ((0, 80), json!({"last_output": ["boom"]}), "StopEndedOnePod"),
        ((0, 79), json!({}), "ContainerFailed"),
        ((101, 200), json!({}), "ContainerFailed"),
        ((0, 100), reporting("ValueError: bad rate"), "ContainerFailed"),
    ] {
        let pods = [ran("a", (0, 100), 0, stopped.clone()), ran("b", span, 1, summary.clone())];
        let report = job_report(&job, &pods, after(0));
        assert_eq!(codes(&report.findings), [expected, "FailedIndexes"], "{span:?} {summary}");
        if expected == "StopEndedOnePod" {
            let cause = &report.findings[0];
            assert!(
                cause.message.starts_with("a stop rule ended only the pod a: `loss<1` was met.")
            );
            assert_eq!(json!(cause.last_output), summary["last_output"]);
            assert!(report.warnings().any(|it| it.code == FindingCode::StopEndedOnePod));
        }
    }
}

#[test]
fn the_event_of_such_a_stop_explains_the_crashes_when_the_stopped_pod_has_gone() {
    let job: Job = read_leniently(&batch(json!({}), holds("Failed", "FailedIndexes")));
    let pods = [ran("b", (0, 9), 1, json!({"last_output": ["reset"]}))];
    let events =
        [event("ContainerFailed", Some("c"), "exited"), event("StopEndedOnePod", None, "rule")];
    let subject = Subject::Job { job: &job, pods: &pods, all_pods: None };
    let report = report_with_events(subject, events.iter().collect());
    assert_eq!(codes(&report.findings), ["StopEndedOnePod", "FailedIndexes"]);
    assert_eq!(report.findings[0].last_output, ["reset"]);
}

#[test]
fn the_time_left_counts_down_and_goes_when_it_is_past_or_the_run_stalls() {
    let progress =
        json!({"progress": {"percent": 30, "counter": "epoch 3/10", "ends_at": after(90_000)}});
    let stalled = merged(progress.clone(), with_finding("Stalled", ""));
    for (summary, now, expected) in [
        (&progress, 30_000, json!({"percent": 30, "remaining_seconds": 60})),
        (&progress, 90_000, json!({"percent": 30, "remaining_seconds": 0})),
        (&progress, 91_000, json!({"percent": 30})),
        (&stalled, 30_000, json!({"percent": 30})),
    ] {
        let view = running("p", summary.clone());
        let report = report(Evidence::of(Subject::Pod(&view), after(now)));
        assert_eq!((json!(report)["progress"].take(), report.state), (expected, RunState::Running));
    }
}

#[test]
fn a_result_is_doubted_for_its_own_faults() {
    for (code, message, expected) in [
        ("Diverged", "", Some("it diverged")),
        ("Interrupted", "", Some("it was interrupted")),
        ("OutputDropped", "", Some("it has incomplete values")),
        ("LinesInterleaved", "", Some("it has incomplete values")),
        ("InputSkipped", "skipped lines over 1 MiB: 1", Some("it has incomplete values")),
        ("InputSkipped", "skipped values that are not finite: 1", None),
        ("InputSkipped", "skipped values that are null, None or N/A: 1", None),
        ("MetricMissing", "", None),
        ("RecordThinned", "", None),
    ] {
        let summary = merged(with_finding(code, message), json!({"started": START}));
        let report = pod_report(&finished(0, summary));
        assert_eq!(doubts(&report), Vec::from_iter(expected), "{code} {message}");
    }
    let no_collector = pod_report(&without_collector(json!({})));
    assert_eq!(doubts(&no_collector), ["it has no value for its objective"]);
}

#[test]
fn a_result_is_not_doubted_for_an_earlier_pod() {
    let job = batch(json!({}), holds("Complete", ""));
    let good = named("b", finished(0, json!({"metrics": {"loss": series("0.1", "0.9")}})));
    for (code, finding) in [(70, "FailRuleMet"), (1, "Diverged"), (143, "Interrupted")] {
        let pods = [named("a", finished(code, with_finding(finding, ""))), good.clone()];
        assert!(doubts(&job_report(&job, &pods, after(0))).is_empty(), "{finding}");
    }
}

#[test]
fn a_divergence_outlives_its_pod_as_an_event_unless_that_pod_was_replaced() {
    let job: Job = read_leniently(&batch(json!({}), holds("Complete", "")));
    let (diverged, crashed) =
        (event("Diverged", Some("a"), "nan"), event("OOMKilled", Some("a"), ""));
    for (events, expected) in [(vec![&diverged], true), (vec![&diverged, &crashed], false)] {
        let report =
            report_with_events(Subject::Job { job: &job, pods: &[], all_pods: None }, events);
        assert_eq!(doubts(&report).contains(&"it diverged".to_owned()), expected);
    }
}
