//! Loads runs from run directories, and from directories of those.

use std::collections::HashSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use trialtap_core::summary::{Outcome, Summary};
use trialtap_rundir::{Attempt, RunDir};

use super::resumption::{chains, is_resumed_by};
use super::stored_values::StoredAttempt;
use super::{Place, Run, SkippedTarget};
use crate::health::{self, Evidence, Report, ResumedRun, Subject};

/// A run directory in which at least one attempt has started.
struct OpenDirectory {
    path: PathBuf,
    attempts: Vec<Attempt>,
    latest: Summary,
    damage: Option<String>,
}

/// The run in one directory, as its latest attempt stands. With no attempt yet it is pending.
pub fn load(path: &Path) -> io::Result<Run> {
    let directory = RunDir::at(path);
    let attempts = directory.attempts()?;
    let report = match attempts.last() {
        Some(latest) => report_at(path, &latest.current_summary()?, None),
        None => report_at(path, &Summary::new(0, Outcome::Pending), directory.nearby().as_deref()),
    };
    Ok(Run { report, damage: None, place: Place::Stored(numbered(0, &attempts).collect()) })
}

/// The runs at these paths, or directly below them, with the saved pods of one Job put together.
/// Whatever is no run goes to `skipped`.
pub fn find(paths: &[PathBuf], skipped: &mut Vec<SkippedTarget>) -> Vec<Run> {
    let mut directories = Vec::new();
    for path in paths {
        let children = match open(path) {
            Ok(Some(directory)) => {
                directories.push(directory);
                continue;
            }
            Ok(None) => subdirectories(path),
            Err(cause) => {
                skipped.push(SkippedTarget::new(path.display(), cause));
                continue;
            }
        };
        let opened: Vec<_> = children.iter().map(|child| open(child)).collect();
        if opened.iter().all(|child| matches!(child, Ok(None))) {
            skipped.push(SkippedTarget::new(path.display(), why_no_run(path, &children)));
            continue;
        }
        for (child, opened) in children.iter().zip(opened) {
            match opened {
                Ok(Some(directory)) => directories.push(directory),
                Ok(None) => {
                    let holds_runs = RunDir::at(child).nearby().is_some();
                    let target = SkippedTarget::new(child.display(), why_no_run(child, &[]));
                    skipped.push(SkippedTarget { may_have_values: holds_runs, ..target });
                }
                Err(cause) => skipped.push(SkippedTarget::new(child.display(), cause)),
            }
        }
    }
    let mut seen = HashSet::new();
    directories
        .retain(|it| seen.insert(it.path.canonicalize().unwrap_or_else(|_| it.path.clone())));

    let summaries: Vec<_> = directories.iter().map(|directory| &directory.latest).collect();
    let run_of = |chain: Vec<usize>| join(chain.into_iter().map(|at| &directories[at]));
    chains(&summaries).into_iter().filter_map(run_of).collect()
}

/// None for a directory in which no run has started.
fn open(path: &Path) -> Result<Option<OpenDirectory>, String> {
    let attempts = RunDir::at(path).attempts().map_err(|error| match error.kind() {
        ErrorKind::NotFound => "it does not exist".to_owned(),
        ErrorKind::NotADirectory => "it is a file, and no run directory".to_owned(),
        _ => format!("it can't be read: {error}"),
    })?;
    let Some(last) = attempts.last() else { return Ok(None) };
    let (latest, damage) = match last.current_summary() {
        Ok(summary) => (summary, None),
        Err(error) if error.kind() == ErrorKind::Unsupported => return Err(error.to_string()),
        Err(error) => {
            (Summary::new(last.number, Outcome::Unknown), Some(format!("it is damaged: {error}")))
        }
    };
    Ok(Some(OpenDirectory { path: path.to_owned(), attempts, latest, damage }))
}

/// In the order of their names. A hidden one, or a file system's own, counts only if it is a run.
fn subdirectories(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let is_meant = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        let is_hidden = name.as_encoded_bytes().starts_with(b".") || name == "lost+found";
        !is_hidden || RunDir::at(entry.path()).has_run()
    };
    let mut paths: Vec<_> = entries.filter(is_meant).map(|entry| entry.path()).collect();
    paths.retain(|path| path.is_dir());
    paths.sort();
    paths
}

fn why_no_run(path: &Path, children: &[PathBuf]) -> String {
    let holds_runs = |child: &&PathBuf| RunDir::at(child).nearby().is_some();
    let meant =
        RunDir::at(path).nearby().or_else(|| children.iter().take(100).find(holds_runs).cloned());
    match meant {
        Some(run) if children.is_empty() && run.parent() == Some(path) => {
            "it is a directory of runs: give it as a target of its own".to_owned()
        }
        Some(meant) => format!("it is no run directory: did you mean {}?", meant.display()),
        None => "no run has started in it".to_owned(),
    }
}

/// One run from the directories of its pods, oldest first. It has the path of the last.
fn join<'a>(directories: impl Iterator<Item = &'a OpenDirectory>) -> Option<Run> {
    let mut attempts: Vec<StoredAttempt> = Vec::new();
    let mut last = None;
    for directory in directories {
        attempts.extend(numbered(attempts.last().map_or(0, |it| it.number), &directory.attempts));
        last = Some(directory);
    }
    let OpenDirectory { path, latest, damage, .. } = last?;
    let mut report = report_at(path, latest, None);
    report.attempt = attempts.last().map(|it| it.number);
    let newest_first = attempts.iter().rev().skip(1).map_while(|it| it.files.summary().ok());
    let mut resumed: Vec<_> =
        newest_first.take_while(|earlier| is_resumed_by(earlier, &latest.parameters)).collect();
    resumed.reverse();
    report.resumed = ResumedRun::of(&resumed, latest);
    Some(Run { report, damage: damage.clone(), place: Place::Stored(attempts) })
}

/// The attempts of one directory, in a run that has had `earlier` ones in others.
fn numbered(earlier: u64, attempts: &[Attempt]) -> impl Iterator<Item = StoredAttempt> {
    attempts.iter().map(move |attempt| StoredAttempt {
        number: earlier + u64::from(attempt.number),
        files: Arc::new(attempt.clone()),
    })
}

pub(super) fn report_at(path: &Path, summary: &Summary, nearby: Option<&Path>) -> Report {
    let subject = Subject::Directory { path: &path.to_string_lossy(), summary, nearby };
    health::report(Evidence::of(subject, Timestamp::now()))
}
