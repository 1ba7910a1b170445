//! One thing that `doctor` found, and how a list of them is shown.

use console::Style;
use serde::Serialize;
use trialtap_core::text::printable;

use crate::cli::status::render::{Page, count};

/// How the subject of an Experiment's findings begins.
pub const EXPERIMENT_PREFIX: &str = "experiment/";

/// How bad the result of a check is. Any error makes `doctor` exit with 1.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    Warning,
    Error,
}

/// The result of one check. It is an item of `findings` in the JSON.
#[derive(Debug, PartialEq, Serialize)]
pub struct Check {
    pub severity: Severity,
    /// What was checked, such as `namespace/team`.
    pub subject: String,
    pub code: String,
    pub message: String,
    /// What to do about it, unless the message says so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl Check {
    fn new(severity: Severity, subject: impl ToString, code: &str, message: impl ToString) -> Self {
        Self {
            severity,
            subject: subject.to_string(),
            code: code.to_owned(),
            message: message.to_string(),
            fix: None,
        }
    }

    pub fn ok(subject: impl ToString, code: &str, message: impl ToString) -> Self {
        Self::new(Severity::Ok, subject, code, message)
    }

    pub fn warning(subject: impl ToString, code: &str, message: impl ToString) -> Self {
        Self::new(Severity::Warning, subject, code, message)
    }

    /// The warning that something could not be checked.
    pub fn unchecked(subject: impl ToString, message: impl ToString) -> Self {
        Self::warning(subject, "not_checked", message)
    }

    pub fn error(subject: impl ToString, code: &str, message: impl ToString) -> Self {
        Self::new(Severity::Error, subject, code, message)
    }

    /// Adds what to do about it.
    pub fn fix(self, fix: impl ToString) -> Self {
        Self { fix: Some(fix.to_string()), ..self }
    }
}

pub fn count_of(checks: &[Check], severity: Severity) -> usize {
    checks.iter().filter(|check| check.severity == severity).count()
}

/// The closing line for an Experiment with warnings or errors. `None` for any other subject.
fn readiness(group: &[Check]) -> Option<&'static str> {
    if !group[0].subject.starts_with(EXPERIMENT_PREFIX) {
        return None;
    }
    match [Severity::Error, Severity::Warning].map(|severity| count_of(group, severity)) {
        [0, 0] => None,
        [0, _] => Some("It is not known to be ready: see the warnings."),
        _ => Some("It is not ready."),
    }
}

/// The checks as text, grouped by subject, with a count of errors and warnings at the end.
pub fn render(checks: &[Check], page: &Page) -> String {
    const INDENT: &str = "           ";
    let mut text = String::new();
    for group in checks.chunk_by(|a, b| a.subject == b.subject) {
        text += &format!("{}\n", page.paint(&printable(&group[0].subject), Style::new().bold()));
        for check in group {
            let label = match check.severity {
                Severity::Ok => page.paint("ok     ", Style::new().green()),
                Severity::Warning => page.paint("warning", Style::new().yellow()),
                Severity::Error => page.paint("error  ", Style::new().red().bold()),
            };
            text += &format!("  {label}  {}", page.wrap(&check.message, INDENT).trim_start());
            // Not wrapped, so that a command can be copied.
            text.extend(check.fix.iter().map(|fix| format!("{INDENT}fix: {}\n", printable(fix))));
        }
        text.extend(readiness(group).map(|verdict| format!("  {verdict}\n")));
    }
    let [errors, warnings] =
        [Severity::Error, Severity::Warning].map(|severity| count_of(checks, severity));
    format!("{text}\n{}, {}\n", count(errors, "error"), count(warnings, "warning"))
}
