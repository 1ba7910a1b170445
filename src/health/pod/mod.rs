//! One report from a run's pods: the findings of all of them, and the metrics of one.
//!
//! A [`PodView`] is a pod with its collector's summary, and gives that pod's state and findings.
//! [`PodFacts`] is the small part of it that the report on the pod's siblings needs. `ranks` knows
//! what pods that train together mean for each other.

mod containers;
mod facts;
mod findings;
mod ranks;
mod view;
mod what_ran;

use std::cmp::Reverse;

use trialtap_core::finding::FindingCode;
use trialtap_core::spec::names::JOB_SET_LABEL;
use trialtap_core::summary::Summary;

use super::evidence::Subject;
use super::located::LocatedFinding;
use super::report::{PodRow, Report, RunState, TargetKind, attempt_of};
pub use containers::secrets_in;
pub use facts::PodFacts;
pub use ranks::excuse_silent_ranks;
use ranks::stop_that_broke_job;
pub use view::PodView;

/// The report on a pod that is judged without its job.
pub(super) fn report_on_one(view: &PodView) -> Report {
    let mut report = report_on_group(Subject::Pod(view), view.state(), &[]);
    report.attempt = view.summary.as_ref().and_then(attempt_of);
    report
}

/// The report on a run that is in `state`. `all_pods` has the facts of the subject's pods and of
/// any others of the run. A success becomes `Stopped` if a stop rule ended the training.
pub(super) fn report_on_group(subject: Subject, state: RunState, all_pods: &[PodFacts]) -> Report {
    let pods = subject.training_pods();
    let shown = pod_to_show(pods);
    let summary = shown.and_then(|view| view.summary.as_ref());
    let was_stopped = shown.is_some_and(PodView::was_stopped);
    let state = if state == RunState::Succeeded && was_stopped { RunState::Stopped } else { state };

    let mut report = Report::new(subject, state, summary);
    report.metrics_from = shown.map(|view| view.name().to_owned());
    if let Some(view) = shown.or(pods.last()) {
        view.add_what_ran(&mut report);
    }
    let endings: Vec<_> = all_pods.iter().filter_map(|it| it.rank_ending.as_deref()).collect();
    let mut broken_by_stop = stop_that_broke_job(&endings);
    for view in pods {
        let name = view.name().to_owned();
        report.pods.push(PodRow { name, state: view.state(), restarts: view.restarts() });
        report.failed_pods += u64::from(view.has_failed());
        report
            .ranks
            .witnesses
            .extend(view.diagnosis().map(|it| (view.name().to_owned(), it.clone())));

        let mut findings = view.findings();
        findings.retain(|finding| holds_for_run(finding, view, all_pods, state));
        // Each Job of a JobSet ends by itself, so a quiet worker's may do so before its leader prints.
        let is_later_part = report.kind == TargetKind::BatchJob
            && view.label(JOB_SET_LABEL).is_some()
            && !view.slot().is_first();
        findings.retain(|it| !(is_later_part && all_pods.len() > 1 && it.code.awaits_value()));
        if let Some(cause) = &mut broken_by_stop
            && view.rank_ending().is_some_and(|ending| ending.is_crash())
        {
            // The crash is only an effect, so its output is shown under the cause.
            for crash in findings.extract_if(.., |it| it.code == FindingCode::ContainerFailed) {
                cause.last_output = crash.last_output;
            }
        }
        let was_replaced =
            shown.is_some_and(|shown| shown.name() != view.name() && !shown.was_cut_short());
        if was_replaced && let Some(first) = findings.iter_mut().find(|it| it.is_disruption()) {
            *first = first.clone().of_earlier_pod();
            // One that exits 0 on TERM has still ended its part of the job.
            let has_successor =
                |other: &PodView| other.slot() == view.slot() && !other.was_cut_short();
            let is_earlier = !view.state().has_result() || pods.iter().any(has_successor);
            findings.iter_mut().for_each(|finding| finding.is_earlier = is_earlier);
        }
        report.findings.extend(findings);
    }
    report.ranks.are_one_training =
        !report.ranks.witnesses.is_empty() && pods.iter().any(PodView::is_rank);
    report.findings.splice(..0, broken_by_stop);
    report
}

/// The state of a run that has not ended: it is pending until one of its pods has started.
pub(super) fn pending_or_running(pods: &[PodView]) -> RunState {
    let has_started = pods.iter().any(|view| view.state() != RunState::Pending);
    if has_started { RunState::Running } else { RunState::Pending }
}

/// The pod whose metrics stand for the run.
fn pod_to_show(pods: &[PodView]) -> Option<&PodView> {
    let with_collector = pods.iter().filter(|view| view.sidecar().is_some());
    with_collector.max_by_key(|view| {
        let values_count = view.state() != RunState::Failed && !view.was_cut_short();
        let reporting = view.summary.as_ref().map(Summary::reporting);
        let created_at = view.pod.metadata.creation_timestamp.as_ref().map(|time| time.0);
        // Each criterion only breaks the ties of those before it.
        let has_metrics = view.summary.as_ref().is_some_and(|it| !it.metrics.is_empty());
        (values_count, reporting.filter(|_| has_metrics), Reverse(view.slot()), created_at)
    })
}

/// False for a finding about a metric that this pod lacks, if another pod has it or still may get
/// it. In distributed training it is usual that only one rank prints.
fn holds_for_run(
    finding: &LocatedFinding,
    view: &PodView,
    all_pods: &[PodFacts],
    run_state: RunState,
) -> bool {
    if !finding.code.awaits_value() {
        return true;
    }
    let own = PodFacts::of(view);
    !all_pods.iter().any(|other| other.makes_up_for(&own, &finding.code, run_state.has_ended()))
}
