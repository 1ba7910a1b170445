//! The verdict on a run directory.

use std::path::Path;

use super::located::LocatedFinding;
use super::pod::exited_with;
use super::report::{Report, attempt_of};
use super::state::RunState;
use crate::finding::FindingCode;
use crate::summary::{LAUNCHER_FAILED_EXIT_CODE, Outcome, Summary};

pub(super) fn report(path: &str, summary: &Summary, nearby: Option<&Path>) -> Report {
    let state = match summary.outcome {
        Outcome::Pending => RunState::Pending,
        Outcome::Running => RunState::Running,
        Outcome::Succeeded => RunState::Succeeded,
        Outcome::Stopped | Outcome::Unknown => RunState::Stopped,
        Outcome::Failed | Outcome::Lost => RunState::Failed,
    };
    let mut report = Report::new(path.to_owned(), state, Some(summary));
    report.attempt = attempt_of(summary);
    match report.attempt {
        None => report.findings.push(not_started(path, nearby)),
        Some(_) => report.findings.extend(command_failure(summary)),
    }
    if summary.outcome == Outcome::Unknown {
        let message = "the container had no launcher, so only Kubernetes knew how it ended";
        report.findings.push(LocatedFinding::new(FindingCode::OutcomeUnknown, message));
    }
    report.findings.extend(LocatedFinding::from_summary(summary));
    report
}

fn not_started(path: &str, nearby: Option<&Path>) -> LocatedFinding {
    let mut message = "no run has started in this directory".to_owned();
    if let Some(nearby) = nearby {
        message += &format!(": did you mean {}?", nearby.display());
        if nearby.parent() == Some(Path::new(path)) {
            message += " `trialtap compare` shows all the runs in a directory";
        }
    }
    LocatedFinding::new(FindingCode::NotStarted, message)
}

/// `None` unless the command itself failed. A failure of the launcher has a finding of its own.
fn command_failure(summary: &Summary) -> Option<LocatedFinding> {
    let launcher_failed = summary.exit_code == Some(LAUNCHER_FAILED_EXIT_CODE)
        && summary.has_finding(FindingCode::OutputFailed);
    if summary.outcome != Outcome::Failed || launcher_failed {
        return None;
    }
    let how = summary.exit_code.map_or("failed".to_owned(), |code| exited_with(code.into()));
    let finding = LocatedFinding::new(FindingCode::CommandFailed, format!("the command {how}"));
    Some(LocatedFinding { last_output: summary.last_output.clone(), ..finding })
}
