//! What is said of metrics other than the objective that had no value, or no number for their stop rule.

use super::diagnosis::likeness;
use super::{Intake, Tally, quote};
use crate::finding::{Finding, FindingCode};
use crate::text::clip;

/// Each takes a search for its near miss, and room in the termination message.
const MAX_EXPLAINED: usize = 3;

pub fn missing_metric_findings(tally: &Tally, intake: &Intake) -> Vec<Finding> {
    let idle = tally.rules_without_number();
    let mut messages = Vec::new();
    for (name, text) in idle.iter().take(MAX_EXPLAINED) {
        let why = match text {
            Some(text) => format!(
                "it had only text, such as {}; have the filter capture just a number",
                shown(text)
            ),
            None => {
                let hint = near_miss(name, intake.unlisted().chain(tally.found()));
                format!(
                    "it had no value{}",
                    hint.map(|hint| format!("; {hint}")).unwrap_or_default()
                )
            }
        };
        messages.push(format!("the stop rule on {} could never be met: {why}", shown(name)));
    }
    // Without the objective, its reason is most likely theirs too.
    let mut unexplained = Vec::new();
    for (index, name) in
        tally.missing().filter(|name| tally.has_objective() && !idle.contains_key(name)).enumerate()
    {
        match (index < MAX_EXPLAINED).then(|| near_miss(name, intake.unlisted())).flatten() {
            Some(hint) => messages.push(format!("no value for {}: {hint}", shown(name))),
            None => unexplained.push(shown(name)),
        }
    }
    if !unexplained.is_empty() {
        messages.push(format!(
            "no value for {}: to see why, run `trialtap scan` on the saved output with that name alone in --metrics",
            clip(&unexplained.join(", "), 200)
        ));
    }
    messages.into_iter().map(|message| Finding::new(FindingCode::MetricMissing, message)).collect()
}

fn near_miss<'a>(wanted: &str, found: impl Iterator<Item = &'a str>) -> Option<String> {
    let (_, nearest) = found.filter_map(|name| Some((likeness(wanted, name)?, name))).max()?;
    Some(format!("the nearest name found is {}", shown(nearest)))
}

fn shown(text: &str) -> String {
    quote(text.as_bytes(), 0)
}
