//! The verdict on one index of an Indexed Job, which in a sweep is a run of its own.

use jiff::Timestamp;

use super::job::state_and_reason;
use super::pod::{self, PodFacts, PodView};
use super::report::{Report, target_of};
use super::state::RunState;
use crate::workload::{IndexRanges, Job};

/// An index that has succeeded stays so when its Job fails for another one.
pub(super) fn report(job: &Job, index: u64, pods: &[PodView], now: Timestamp) -> Report {
    let lists_index =
        |ranges: &Option<IndexRanges>| ranges.as_ref().is_some_and(|it| it.contains(index));
    let has_succeeded = lists_index(&job.status.completed_indexes)
        || pods.iter().any(|view| view.state().has_result() && !view.is_deleted());
    let (state, reason) = match state_and_reason(job, pods, None, now) {
        _ if has_succeeded => (RunState::Succeeded, None),
        _ if lists_index(&job.status.failed_indexes) => (RunState::Failed, None),
        // A Job with a success policy is complete without all of its indexes, and ends the others.
        (RunState::Succeeded, _) => (RunState::Failed, None),
        of_job => of_job,
    };

    let target = format!("{}:{index}", target_of(job));
    let facts: Vec<_> = pods.iter().map(PodFacts::of).collect();
    let mut report = pod::report_on_group(target, state, pods, &facts);
    if !report.findings.iter().any(|finding| finding.is_crash()) {
        report.findings.extend(reason);
    }
    let starts = pods.iter().map(|view| view.summary.as_ref().map_or(1, |it| it.attempt.max(1)));
    report.attempt = Some(starts.map(u64::from).sum()).filter(|attempt| *attempt > 0);
    report.parameters.add_index(&index.to_string());
    report
}
