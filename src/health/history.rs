//! Adds to a report what only Events tell. They are all that is left of a pod that was refused,
//! or that was deleted with its job.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Event;
use trialtap_core::finding::FindingCode;

use super::events::summary_in;
use super::evidence::WarningEvents;
use super::located::LocatedFinding;
use super::report::{DraftReport, Report, RunState, TargetKind};
use super::verdict::flaw_of;

/// Makes a report of a draft. Its findings are those of earlier pods, then the causes that Events
/// give, and then the draft's own.
pub(super) fn complete(draft: DraftReport, events: &WarningEvents) -> Report {
    let DraftReport { mut report, gone_pods, lacks_cause } = draft;
    let (disruptions, mut recorded_causes): (Vec<_>, Vec<_>) =
        unknown_to(&report, &events.ours).partition(LocatedFinding::is_disruption);
    for ended in recorded_causes.extract_if(.., |it| it.code == FindingCode::EndedWithJob) {
        report.ranks.are_one_training = true;
        report.ranks.witnesses.extend(ended.pod.clone().zip(ended.diagnosis().cloned()));
    }

    report.gone_pods = events.ours.iter().filter_map(|event| summary_in(event)).collect();
    report.gone_pods.retain(|(pod, _)| report.pods.iter().all(|row| row.name != *pod));
    let mut earlier = disruptions.clone();
    if !report.state.needs_cause() {
        earlier
            .extend(recorded_causes.iter().filter(|it| it.is_crash() && it.pod.is_some()).cloned());
    }

    let causes = match report.state {
        RunState::Pending | RunState::Failed => {
            let mut causes = recorded_causes;
            give_way_to_causes(&mut report, &causes, lacks_cause);
            put_stop_before_its_effects(&mut report, &mut causes);
            let is_unexplained = report.state == RunState::Pending
                && report.findings.is_empty()
                // Once there is a pod, what trialtap recorded earlier no longer holds the run back.
                && (causes.is_empty() || !report.pods.is_empty());
            if is_unexplained {
                causes.extend(latest_kubernetes_warning(&report, &events.others));
            }
            causes
        }
        // One part of a JobSet or an MPIJob may run while the pods of another are refused.
        RunState::Running => unknown_to(&report, &events.of_jobs_without_pods)
            .filter(|finding| finding.code == FindingCode::InjectionDenied)
            .collect(),
        // Katib never sees a `nan`, and deletes the pods of a Trial that has ended.
        RunState::Succeeded | RunState::Stopped if report.pods.is_empty() => {
            let is_replaced = |it: &LocatedFinding| earlier.iter().any(|other| other.pod == it.pod);
            // A pod may have lacked only what another has reported.
            let counts = |it: &LocatedFinding| {
                flaw_of(it, report.state).is_some() && !it.code.awaits_value() && !is_replaced(it)
            };
            recorded_causes.into_iter().filter(counts).collect()
        }
        RunState::Succeeded | RunState::Stopped => Vec::new(),
    };

    let mut findings = one_per_earlier_pod(earlier);
    // The Job counts an evicted pod as failed. A report does not.
    let evicted = findings.iter().filter(|it| it.code == FindingCode::Disrupted).count() as u64;
    report.failed_pods -= evicted.min(gone_pods);
    let unexplained = gone_pods.saturating_sub(findings.len() as u64);
    if unexplained > 0 && !report.state.needs_cause() {
        findings.push(pods_gone(unexplained));
    }
    let rests_on_events =
        gone_pods > 0 || (report.pods.is_empty() && report.kind != TargetKind::Path);
    if let Some(error) = events.error.filter(|_| rests_on_events) {
        let message = format!("what became of the pods that have gone is not known: {error}");
        findings.push(LocatedFinding::new(FindingCode::EventsUnreadable, message));
    }
    findings.extend(causes);
    findings.append(&mut report.findings);
    report.findings = findings;
    report
}

/// The findings in these Events that the report does not have from the objects themselves.
fn unknown_to(report: &Report, events: &[&Event]) -> impl Iterator<Item = LocatedFinding> {
    let findings = events.iter().map(|event| LocatedFinding::from_event(event));
    findings.filter(|finding| match &finding.pod {
        Some(pod) => !report.pods.iter().any(|row| row.name == *pod),
        None => !report.has_finding(&finding.code),
    })
}

/// Counts the pods whose crashes are among `causes`, and drops the report's findings that say
/// only that the run has failed where those causes say why.
fn give_way_to_causes(report: &mut Report, causes: &[LocatedFinding], lacks_cause: bool) {
    let crashes = causes.iter().filter(|finding| finding.is_crash());
    let crashed_pods: BTreeSet<_> = crashes.map(|finding| &finding.pod).collect();
    if report.state == RunState::Failed {
        report.failed_pods = report.failed_pods.max(crashed_pods.len() as u64);
    }
    if !crashed_pods.is_empty() {
        report.findings.retain(|finding| finding.code != FindingCode::PodFailurePolicy);
    }
    let explains =
        |it: &LocatedFinding| it.code != FindingCode::InjectionWarning && it.can_explain_failure();
    if lacks_cause && causes.iter().any(explains) {
        report.findings.retain(|finding| !finding.can_explain_failure());
    }
}

/// Where a stop rule has broken a distributed job, it comes first, and the crashes of the other
/// pods go. The pod that was stopped may have been deleted before its siblings, or they before it.
fn put_stop_before_its_effects(report: &mut Report, recorded: &mut Vec<LocatedFinding>) {
    let is_stop = |finding: &LocatedFinding| finding.code == FindingCode::StopEndedOnePod;
    let from_objects = report.findings.extract_if(.., |it| is_stop(it)).next();
    let Some(mut stop) = from_objects.or_else(|| recorded.extract_if(.., |it| is_stop(it)).next())
    else {
        return;
    };
    let is_effect = |finding: &mut LocatedFinding| finding.code == FindingCode::ContainerFailed;
    let mut effects: Vec<_> = recorded.extract_if(.., is_effect).collect();
    if stop.last_output.is_empty() {
        effects.extend(report.findings.extract_if(.., is_effect));
        stop.last_output = effects.pop().map(|crash| crash.last_output).unwrap_or_default();
    }
    recorded.insert(0, stop);
}

/// What Kubernetes last said of the run's pods, such as that a volume can't be mounted. For a run
/// with no pod, what it last said of the job, such as that a quota refuses the pod.
fn latest_kubernetes_warning(report: &Report, events: &[&Event]) -> Option<LocatedFinding> {
    let has_pods = !report.pods.is_empty();
    let is_about_pod = |event: &Event| event.involved_object.kind.as_deref() == Some("Pod");
    let relevant = events.iter().filter(|event| is_about_pod(event) == has_pods);
    let latest = relevant.max_by_key(|event| event.last_timestamp.as_ref().map(|time| time.0))?;
    Some(LocatedFinding::from_event(latest))
}

/// Keeps the first finding of each pod that has gone.
fn one_per_earlier_pod(mut findings: Vec<LocatedFinding>) -> Vec<LocatedFinding> {
    // An evicted pod has an Event of its interruption too, which says less.
    findings.sort_by_key(|finding| finding.code == FindingCode::Interrupted);
    let mut pods = BTreeSet::new();
    findings.retain(|finding| pods.insert(finding.pod.clone()));
    findings.into_iter().map(LocatedFinding::of_earlier_pod).collect()
}

fn pods_gone(count: u64) -> LocatedFinding {
    let message = format!(
        "{count} of the job's earlier pods no longer exist: they were disrupted, or failed and \
         were deleted. Their values are not counted"
    );
    LocatedFinding::new(FindingCode::PodsGone, message)
}
