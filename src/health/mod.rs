//! Judges how a run stands. Events, `status` and `wait` all take their verdict from here.
//!
//! [`report`] turns [`Evidence`] into a [`Report`]. The evidence is a [`Subject`] (a run
//! directory, or a pod, job, Trial or Experiment with its pods, each as a [`PodView`]), its
//! [`WarningEvents`], its owners and the time. The report has a [`RunState`], the metrics, and a
//! [`LocatedFinding`] for each thing that went wrong.
//!
//! This module does no I/O and reads no clock. `cluster::lookup` gathers the evidence.

mod directory;
mod doubts;
mod events;
mod evidence;
mod experiment;
mod flaw;
mod history;
mod injection;
mod job;
mod job_index;
mod located;
mod objective;
mod pod;
mod report;
mod resumed;
mod retries;
mod state;
#[cfg(test)]
mod tests;
mod trial;

use jiff::Timestamp;

pub use evidence::{Evidence, Subject, WarningEvents};
pub use flaw::Flaw;
pub use located::LocatedFinding;
pub use pod::{PodFacts, PodView, excuse_silent_ranks};
use report::DraftReport;
pub use report::{ExperimentTrials, Report};
pub use resumed::ResumedRun;
pub use state::RunState;

/// Builds the report on a run.
pub fn report(evidence: Evidence) -> Report {
    let Evidence { subject, now, events, owners } = evidence;
    let mut report = history::complete(draft(subject, now), &events);
    report.count_down_to_end(now);
    // Findings about injection explain no failure, so they must not be there when `history` asks
    // whether the run has a known cause.
    report.findings.extend(injection::findings(subject, owners));
    report
}

/// Whether Kubernetes' own Events could add to the report on this subject. They are many, so a
/// caller asks before it fetches them. trialtap's Events are of use in every state.
pub fn needs_kubernetes_events(subject: Subject, now: Timestamp) -> bool {
    draft(subject, now).report.state.needs_cause()
}

/// What the subject's own objects say.
fn draft(subject: Subject, now: Timestamp) -> DraftReport {
    match subject {
        Subject::Directory { path, summary, nearby } => {
            directory::report(path, summary, nearby).into()
        }
        Subject::Pod(view) => pod::report_on_one(view).into(),
        Subject::Job { job, pods, all_pods } => job::draft(job, pods, all_pods, now),
        Subject::JobIndex { job, index, pods } => job_index::report(job, index, pods, now).into(),
        Subject::Trial { trial, job, pods } => trial::draft(trial, job, pods, now),
        Subject::Experiment { experiment, trials, algorithm_pods } => {
            experiment::report(experiment, trials, algorithm_pods).into()
        }
    }
}
