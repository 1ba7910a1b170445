//! Explains the metrics other than the objective that had no value, or no number for their rule.

use super::likeness::likeness;
use crate::finding::{Finding, FindingCode};
use crate::metrics::observations::Intake;
use crate::metrics::quote::quote_text;
use crate::metrics::series::Tally;
use crate::text::clip;

/// Only so many metrics get an explanation of their own. Each one takes a search for the nearest
/// name, and room in the termination message.
const MAX_EXPLAINED: usize = 3;
const MAX_NAME_LIST_BYTES: usize = 200;

/// The findings for stop rules that could never be met, and for listed metrics with no value.
pub fn missing_metric_findings(tally: &Tally, intake: &Intake) -> Vec<Finding> {
    let without_number = tally.rules_without_number();
    let mut messages = Vec::new();
    for (name, latest_text) in without_number.iter().take(MAX_EXPLAINED) {
        let why = why_no_number(name, *latest_text, tally, intake);
        messages.push(format!("the stop rule on {} could never be met: {why}", quote_text(name)));
    }
    // If the objective is missing too, its reason is most likely the reason for all.
    if tally.has_objective() {
        let missing = tally.missing().filter(|name| !without_number.contains_key(name));
        messages.extend(explain_missing(missing, intake));
    }
    messages.into_iter().map(|message| Finding::new(FindingCode::MetricMissing, message)).collect()
}

fn why_no_number(name: &str, latest_text: Option<&str>, tally: &Tally, intake: &Intake) -> String {
    if let Some(text) = latest_text {
        let text = quote_text(text);
        return format!("it had only text, such as {text}; have the filter capture just a number");
    }
    match nearest_name(name, intake.unlisted_series().chain(tally.found())) {
        Some(hint) => format!("it had no value; {hint}"),
        None => "it had no value".to_owned(),
    }
}

/// One message for each of the first names that has a near miss, and one for all the others.
fn explain_missing<'a>(names: impl Iterator<Item = &'a str>, intake: &Intake) -> Vec<String> {
    let mut messages = Vec::new();
    let mut unexplained = Vec::new();
    for (index, name) in names.enumerate() {
        if index < MAX_EXPLAINED
            && let Some(hint) = nearest_name(name, intake.unlisted_series())
        {
            messages.push(format!("no value for {}: {hint}", quote_text(name)));
        } else {
            unexplained.push(quote_text(name));
        }
    }
    if !unexplained.is_empty() {
        messages.push(format!(
            "no value for {}: to see why, run `trialtap scan` on the saved output with that name \
             alone in --metrics",
            clip(&unexplained.join(", "), MAX_NAME_LIST_BYTES)
        ));
    }
    messages
}

/// A sentence that gives the found name which is most like `wanted`, if any is like it.
fn nearest_name<'a>(wanted: &str, found: impl Iterator<Item = &'a str>) -> Option<String> {
    let (_, nearest) = found.filter_map(|name| Some((likeness(wanted, name)?, name))).max()?;
    Some(format!("the nearest name found is {}", quote_text(nearest)))
}
