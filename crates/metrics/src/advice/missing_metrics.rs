//! The findings about metrics that had no value, or no number for their rule.

use trialtap_core::finding::{Finding, FindingCode};
use trialtap_core::text::clip;

use super::Adviser;
use crate::diagnosis::likeness::likeness;
use crate::observations::Intake;
use crate::quote::quote_text;
use crate::series::Tally;
use crate::text_reader::TextReader;

/// Only so many metrics get an explanation of their own. Each one takes a search for the nearest
/// name, and room in the termination message.
const MAX_EXPLAINED: usize = 3;
const MAX_NAME_LIST_BYTES: usize = 200;

impl Adviser {
    /// Why metrics have no value. A source that knows why it gave nothing at all passes that as
    /// `source_reason`.
    pub fn missing_values(
        &self,
        reader: &TextReader,
        tally: &Tally,
        source_reason: Option<String>,
    ) -> Vec<Finding> {
        let intake = &reader.intake;
        let samples = &intake.state.diagnosis.samples;
        let objective = intake.reading.metrics().objective();
        let advice_for = |name: &str| match intake.settings().iter().any(|(key, _)| key == name) {
            true => Some("it was printed only among settings".to_owned()),
            false => self.propose(name, &samples.near_misses_of(name)),
        };

        let mut findings = Vec::new();
        if !tally.has_objective() {
            let is_left_out = reader.noticed().shuffle().is_some_and(|mix| mix.values_left_out > 0);
            let left_out =
                is_left_out.then(|| "values were left out, since lines were shuffled".to_owned());
            let advice = advice_for(objective.unwrap_or("")).or(left_out);
            let message = intake.state.diagnosis.explain(&intake.reading, source_reason, advice);
            findings.push(Finding::new(FindingCode::ObjectiveMissing, message));
        }
        let without_number = tally.rules_without_number(&self.spec.fail);
        let mut messages = Vec::new();
        for (name, kind) in without_number.iter().take(MAX_EXPLAINED) {
            let advice = advice_for(name).map(|advice| format!("it had no value; {advice}"));
            let why = advice.unwrap_or_else(|| why_no_number(name, tally, intake));
            messages
                .push(format!("the {kind} rule on {} could never be met: {why}", quote_text(name)));
        }
        let is_other = |name: &&str| !without_number.contains_key(name) && Some(*name) != objective;
        let (not_finite, unseen): (Vec<_>, Vec<_>) =
            tally.missing().filter(is_other).partition(|name| tally.reports_of(name) > 0);
        if !not_finite.is_empty() {
            let names: Vec<_> = not_finite.into_iter().map(quote_text).collect();
            let names = clip(&names.join(", "), MAX_NAME_LIST_BYTES).into_owned();
            messages.push(format!("no value for {names}: it was only ever `nan` or `inf`"));
        }
        messages.extend(explain(&unseen, intake, tally.has_objective(), advice_for));
        findings
            .extend(messages.into_iter().map(|it| Finding::new(FindingCode::MetricMissing, it)));
        findings
    }
}

/// One message for each of the first names that has a near miss, and one for all the others.
fn explain(
    names: &[&str],
    intake: &Intake,
    has_objective: bool,
    advice_for: impl Fn(&str) -> Option<String>,
) -> Vec<String> {
    let (mut messages, mut unexplained) = (Vec::new(), Vec::new());
    for (index, name) in names.iter().enumerate() {
        let nearest = || nearest_name(name, other_names(intake));
        let nearest = (has_objective && index < MAX_EXPLAINED).then(nearest).flatten();
        let advice = (messages.len() < MAX_EXPLAINED).then(|| advice_for(name)).flatten();
        match advice.or(nearest) {
            Some(hint) => messages.push(format!("no value for {}: {hint}", quote_text(name))),
            None => unexplained.push(quote_text(name)),
        }
    }
    // If the objective is missing too, its reason is most likely the reason for these.
    if has_objective && !unexplained.is_empty() {
        messages.push(format!(
            "no value for {}: to see why, run `trialtap scan` on the saved output with that name \
             alone in --metrics",
            clip(&unexplained.join(", "), MAX_NAME_LIST_BYTES)
        ));
    }
    messages
}

fn why_no_number(name: &str, tally: &Tally, intake: &Intake) -> String {
    if let Some(text) = tally.latest(name) {
        let text = quote_text(text);
        return format!("it had only text, such as {text}; have the filter capture just a number");
    }
    let hint = nearest_name(name, other_names(intake).chain(tally.found()));
    format!("it had no value{}", hint.map(|hint| format!("; {hint}")).unwrap_or_default())
}

fn other_names(intake: &Intake) -> impl Iterator<Item = &str> {
    intake.state.diagnosis.names.iter().map(String::as_str)
}

/// A sentence that gives the found name which is most like `wanted`, if any is like it.
fn nearest_name<'a>(wanted: &str, found: impl Iterator<Item = &'a str>) -> Option<String> {
    let (_, nearest) = found.filter_map(|name| Some((likeness(wanted, name)?, name))).max()?;
    Some(format!("the nearest name found is {}", quote_text(nearest)))
}
