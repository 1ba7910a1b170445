//! Loads a run from a sidecar's log that was saved as a file, which may be all that is left of a
//! pod.

use std::fs::File;
use std::io;
use std::path::Path;

use trialtap_core::summary::{Outcome, RunPlace, Summary};

use super::attempt::{LoggedValues, RunAttempt};
use super::directory::report_at;
use super::gap::Gap;
use super::sidecar_log::{
    Emit, LogEnd, LogPosition, SidecarLog, for_each_line, is_logged_value, split_time,
};
use super::{Place, Run, SkippedTarget, UsageHistory};

pub fn load(path: &Path) -> Result<Run, SkippedTarget> {
    let skipped = |cause: String| SkippedTarget::new(path.display(), cause);
    let mut latest = None;
    let take_line = |line: &[u8]| {
        let (_, text) = split_time(line.trim_ascii_start());
        match str::from_utf8(text).ok().and_then(Summary::from_log_line) {
            Some(summary) if summary.attempt > 0 => latest = Some(summary),
            None if latest.is_none() && is_logged_value(text) => {
                latest = Some(Summary::new(1, Outcome::Running));
            }
            _ => {}
        }
        Ok(())
    };
    let read = File::open(path).and_then(|file| for_each_line(file, take_line));
    read.map_err(|error| skipped(error.to_string()))?;
    let no_log = "it is no log of trialtap's sidecar. For a program's own log, use \
                  `trialtap scan -o jsonl`";
    let report = report_at(
        path,
        &latest.ok_or_else(|| skipped(no_log.to_owned()))?,
        None,
        Default::default(),
    );
    Ok(Run::new(report, Place::LogFile(path.to_owned())))
}

pub(super) fn read_values(
    path: &Path,
    position: &mut LogPosition,
    emit: Emit,
) -> io::Result<Vec<Gap>> {
    let end = read(path, position, emit)?;
    let mut gaps: Vec<_> = end.losses.iter().map(Gap::loss).collect();
    if end.summaries.get(&end.last_attempt).is_none_or(|last| last.outcome == Outcome::Running) {
        gaps.push(Gap::remark("the log ends before its run does, so these are the values so far"));
    }
    for (attempt, summary) in &end.summaries {
        gaps.extend(Gap::of_findings(summary).map(|gap| gap.within(format!("attempt {attempt}"))));
    }
    Ok(gaps)
}

pub(super) fn attempts(path: &Path) -> io::Result<Vec<Result<RunAttempt, String>>> {
    let mut values = LoggedValues::default();
    let end = read(path, &mut LogPosition::default(), &mut |attempt, it| values.push(attempt, it))?;
    Ok(values.into_attempts(end, &RunPlace::of_directory(&path.canonicalize()?)))
}

pub(super) fn samples(path: &Path, run: &str) -> io::Result<Vec<UsageHistory>> {
    let end = read(path, &mut LogPosition::default(), &mut |_, _| Ok(()))?;
    Ok(end
        .samples
        .into_iter()
        .map(|(attempt, samples)| (run.to_owned(), attempt, samples))
        .collect())
}

fn read(path: &Path, position: &mut LogPosition, emit: Emit) -> io::Result<LogEnd> {
    let mut log = SidecarLog::new(None, None, position);
    let trouble = match File::open(path) {
        Ok(file) => for_each_line(file, |line| log.push_line(line.trim_ascii_start(), emit))?,
        Err(error) => Some(error.to_string()),
    };
    let mut end = log.finish(None, emit)?;
    end.losses.splice(..0, trouble);
    Ok(end)
}
