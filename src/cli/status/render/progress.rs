//! How far a run has come, and how long ago it gave its last sign of life.

use jiff::{SignedDuration, Timestamp};
use trialtap_core::duration;
use trialtap_core::finding::FindingCode;

use crate::health::{Report, RunState};

/// Such as `30% (epoch 3/10), about 4m10s left`.
pub fn progress(report: &Report) -> Option<String> {
    let progress = report.progress.as_ref()?;
    let left = time_left(report).map(|left| format!(", about {left} left")).unwrap_or_default();
    Some(format!("{}% ({}){left}", progress.percent, progress.counter))
}

/// Such as `30%, 4m10s left`, for a column. A run that has ended has none.
pub fn brief_progress(report: &Report) -> Option<String> {
    let progress = report.progress.as_ref().filter(|_| report.state == RunState::Running)?;
    let left = time_left(report).map(|left| format!(", {left} left")).unwrap_or_default();
    Some(format!("{}%{left}", progress.percent))
}

fn time_left(report: &Report) -> Option<String> {
    Some(whole_seconds(report.progress.as_ref()?.remaining_seconds?))
}

/// How long ago the last line and the last value came. None where that is not known: before the
/// command starts, if the sidecar's log can't be read, and for a sidecar of an earlier release.
pub fn last_signs(report: &Report, now: Timestamp) -> Option<[String; 2]> {
    let times = [report.last_output_at, report.last_value_at];
    // A sidecar logs no summary until there is something to tell.
    let is_yet_to_print = report.state == RunState::Running
        && report.metrics_from.is_some()
        && !report.has_finding(&FindingCode::LogUnreadable);
    let has_no_sign = report.metrics.is_empty() && (report.started.is_some() || is_yet_to_print);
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
