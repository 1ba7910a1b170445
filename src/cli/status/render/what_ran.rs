//! The lines of a report that say what ran, when, how far, and in which pod.

use console::{Style, truncate_str};
use jiff::Timestamp;
use trialtap_core::duration;
use trialtap_core::text::{command_line, printable, shell_quoted};

use super::page::Page;
use super::progress::{last_signs, progress};
use crate::health::Report;

const INDENT: &str = "            ";
/// A script may be thousands of lines long. `-o json` has all of it.
const MAX_COMMAND_COLUMNS: usize = 240;

pub fn what_ran(page: &Page, report: &Report, now: Timestamp) -> String {
    let [last_line, last_value] = last_signs(report, now).unwrap_or_default();
    let command = command_line(&report.command);
    let pairs =
        report.parameters.iter().map(|(name, value)| format!("{name}={}", shell_quoted(value)));
    let facts = [
        ("command", truncate_str(&command, MAX_COMMAND_COLUMNS, "…").into_owned()),
        ("parameters", pairs.collect::<Vec<_>>().join(" ")),
        ("started", times(report).unwrap_or_default()),
        ("progress", progress(report).unwrap_or_default()),
        ("last line", last_line),
        ("last value", last_value),
        ("stopped", report.stopped_by.clone().unwrap_or_default()),
        ("metrics of", origin(report).unwrap_or_default()),
    ];
    let line_of = |(title, text): &(&str, String)| {
        let title = page.paint(&format!("{title:0$}", INDENT.len()), Style::new().dim());
        title + &page.wrap(&printable(text), INDENT)[INDENT.len()..]
    };
    facts.iter().filter(|(_, text)| !text.trim().is_empty()).map(line_of).collect()
}

fn times(report: &Report) -> Option<String> {
    let started = format!("{:.0}", report.started?);
    let taken = report.ended.and_then(|ended| report.duration(ended)).map(duration::brief);
    Some(started + &taken.map(|taken| format!(", and ran for {taken}")).unwrap_or_default())
}

/// Which pod the metrics are of, unless the target says so itself.
fn origin(report: &Report) -> Option<String> {
    let pod = report.metrics_from.as_ref().filter(|_| !report.target.starts_with("pod/"))?;
    let is_whole_job = report.target.starts_with("job/") && !report.target.contains(':');
    let has_others = report.pods.len() > 1 && report.parameters.get("index").is_some();
    Some(match is_whole_job && has_others {
        true => format!("pod {pod} only; `trialtap compare {}` shows each index", report.target),
        false => format!("pod {pod}"),
    })
}
