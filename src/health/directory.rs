//! The report on a run directory.

use std::path::Path;

use trialtap_core::finding::{Finding, FindingCode};
use trialtap_core::summary::{LAUNCHER_FAILED_EXIT_CODE, Outcome, Summary, exited_with};

use super::evidence::Subject;
use super::located::LocatedFinding;
use super::report::{Report, RunState, attempt_of};

pub(super) fn report(
    subject: Subject,
    path: &str,
    summary: &Summary,
    nearby: Option<&Path>,
) -> Report {
    let state = match summary.outcome {
        Outcome::Pending => RunState::Pending,
        Outcome::Running => RunState::Running,
        Outcome::Succeeded => RunState::Succeeded,
        Outcome::Stopped | Outcome::Unknown => RunState::Stopped,
        Outcome::Failed | Outcome::Lost => RunState::Failed,
    };
    let mut report = Report::new(subject, state, Some(summary));
    report.attempt = attempt_of(summary);
    match report.attempt {
        None => report.findings.push(not_started(path, nearby)),
        Some(_) => report.findings.extend(command_failure(summary)),
    }
    if summary.outcome == Outcome::Unknown {
        report.findings.push(Finding::outcome_unknown().into());
    }
    for mut finding in LocatedFinding::from_summary(summary) {
        if finding.code == FindingCode::FailRuleMet {
            finding.last_output.clone_from(&summary.last_output);
        }
        report.findings.push(finding);
    }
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

/// `None` unless the command itself failed. A fail rule and a failure of the launcher each have a
/// finding of their own.
fn command_failure(summary: &Summary) -> Option<LocatedFinding> {
    let launcher_failed = summary.exit_code == Some(LAUNCHER_FAILED_EXIT_CODE)
        && summary.has_finding(FindingCode::OutputFailed);
    if summary.outcome != Outcome::Failed
        || launcher_failed
        || summary.has_finding(FindingCode::FailRuleMet)
    {
        return None;
    }
    let how = summary.exit_code.map_or("failed".to_owned(), |code| exited_with(code.into()));
    let finding = LocatedFinding::new(FindingCode::CommandFailed, format!("the command {how}"));
    Some(LocatedFinding { last_output: summary.last_output.clone(), ..finding })
}
