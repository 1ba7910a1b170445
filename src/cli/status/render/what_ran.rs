//! The lines of a report that say what ran, when, how far, and in which pod.

use console::{Style, truncate_str};
use jiff::{SignedDuration, Timestamp};
use trialtap_core::duration;
use trialtap_core::finding::FindingCode;
use trialtap_core::text::{command_line, printable, shell_quoted};

use super::{Page, usage};
use crate::health::{Report, RunState, TargetKind};

const INDENT: &str = "            ";
/// A script may be thousands of lines long. `-o json` has all of it.
const MAX_COMMAND_COLUMNS: usize = 240;
const MAX_PARAMETERS: usize = 24;

pub fn what_ran(page: &Page, report: &Report, now: Timestamp) -> String {
    let [last_line, last_value] = last_signs(report, now).unwrap_or_default();
    let command = command_line(&report.summary.command);
    let parameters = &report.summary.parameters;
    let pairs = parameters.iter().map(|(name, value)| format!("{name}={}", shell_quoted(value)));
    let mut pairs: Vec<_> = pairs.take(MAX_PARAMETERS).collect();
    if parameters.len() > MAX_PARAMETERS {
        pairs.push(format!("and {} more, which -o json lists", parameters.len() - MAX_PARAMETERS));
    }
    let facts = [
        ("command", truncate_str(&command, MAX_COMMAND_COLUMNS, "…").into_owned()),
        ("parameters", pairs.join(" ")),
        ("not known", report.summary.unknown_parameters.join(", ")),
        ("started", times(report).unwrap_or_default()),
        ("progress", progress(report).unwrap_or_default()),
        ("last line", last_line),
        ("last value", last_value),
        ("usage", report.summary.usage.as_deref().map(usage::of_container).unwrap_or_default()),
        ("GPUs", report.summary.usage.as_deref().map(usage::of_gpus).unwrap_or_default()),
        ("stopped", report.summary.stopped_by.clone().unwrap_or_default()),
        ("metrics of", origin(report).unwrap_or_default()),
    ];
    let line_of = |(title, text): &(&str, String)| {
        let title = page.paint(&format!("{title:0$}", INDENT.len()), Style::new().dim());
        title + &page.wrap(&printable(text), INDENT)[INDENT.len()..]
    };
    facts.iter().filter(|(_, text)| !text.trim().is_empty()).map(line_of).collect()
}

fn times(report: &Report) -> Option<String> {
    let started = format!("{:.0}", report.summary.started?);
    let taken = report.summary.ended.and_then(|ended| report.duration(ended)).map(duration::brief);
    Some(started + &taken.map(|taken| format!(", and ran for {taken}")).unwrap_or_default())
}

/// Which pod the metrics are of, unless the target says so itself.
fn origin(report: &Report) -> Option<String> {
    let pod = report.metrics_from.as_ref().filter(|_| report.kind != TargetKind::Pod)?;
    let has_others = report.pods.len() > 1 && report.summary.parameters.get("index").is_some();
    Some(match report.kind == TargetKind::BatchJob && has_others {
        true => format!("pod {pod} only; `trialtap compare {}` shows each index", report.target),
        false => format!("pod {pod}"),
    })
}

/// Such as `30% (epoch 3/10), about 4m10s left`.
pub fn progress(report: &Report) -> Option<String> {
    let progress = report.summary.progress.as_ref()?;
    let left = time_left(report).map(|left| format!(", about {left} left")).unwrap_or_default();
    Some(format!("{}% ({}){left}", progress.percent, progress.counter))
}

/// Such as `30%, 4m10s left`, for a column. A run that has ended has none.
pub fn brief_progress(report: &Report) -> Option<String> {
    let progress =
        report.summary.progress.as_ref().filter(|_| report.state == RunState::Running)?;
    let left = time_left(report).map(|left| format!(", {left} left")).unwrap_or_default();
    Some(format!("{}%{left}", progress.percent))
}

fn time_left(report: &Report) -> Option<String> {
    Some(whole_seconds(report.seconds_left.0?))
}

/// How long ago the last line and the last value came. None where that is not known: before the
/// command starts, if the sidecar's log can't be read, and in a run stored without those times.
fn last_signs(report: &Report, now: Timestamp) -> Option<[String; 2]> {
    let times = [report.summary.last_output_at, report.summary.last_value_at];
    // A sidecar logs no summary until there is something to tell.
    let is_yet_to_print = report.state == RunState::Running
        && report.metrics_from.is_some()
        && !report.has_finding(&FindingCode::LogUnreadable);
    let has_no_sign =
        report.summary.metrics.is_empty() && (report.summary.started.is_some() || is_yet_to_print);
    let describe = |time: Option<Timestamp>| match time {
        Some(time) => format!("{} ago", whole_seconds(now.duration_since(time).as_secs())),
        None => "none seen".to_owned(),
    };
    (times.iter().any(Option::is_some) || has_no_sign).then(|| times.map(describe))
}

/// The clock of the machine that asks may be a little behind the pod's, so nothing is below zero.
fn whole_seconds(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        seconds => duration::brief(SignedDuration::from_secs(seconds)),
    }
}
