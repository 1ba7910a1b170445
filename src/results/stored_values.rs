//! Reads every value of a stored run, in bounded memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::directories::StoredRun;
use super::sidecar_log::{Emit, SidecarLog};
use crate::finding::{FindingCode, tells_of_viewer};
use crate::metrics::Observation;
use crate::record::{RecordEnd, RecordReader};
use crate::rundir::{Attempt, Entry, MAX_LINE_BYTES};
use crate::summary::{Outcome, Summary};
use crate::text::decoded;

/// A summary of 256 long texts is the longest line that a log can have.
const MAX_LOG_LINE_BYTES: u64 = 16 * MAX_LINE_BYTES as u64;

/// Takes a value, with its index in its series if the record tells that.
pub type EmitIndexed<'a> = &'a mut dyn FnMut(Option<u64>, &Observation) -> io::Result<()>;

/// Which of a run's attempts are read.
#[derive(Clone, Copy, PartialEq)]
pub enum AttemptScope {
    All,
    /// The latest, and those whose work it went on with.
    Resumed,
}

impl StoredRun {
    /// Emits the values in order, and gives a sentence for each gap. Fails only if `emit` does.
    pub fn read_values(&self, scope: AttemptScope, emit: Emit) -> io::Result<Vec<String>> {
        let wanted = match scope {
            AttemptScope::All => self.attempts.len(),
            AttemptScope::Resumed => {
                self.report.resumed.as_ref().map_or(1, |it| it.attempts as usize)
            }
        };

        let mut gaps = Vec::new();
        if let Some((first @ 2.., _)) = self.attempts.first().filter(|_| scope == AttemptScope::All)
        {
            gaps.push(format!("the attempts before attempt {first} are no longer stored"));
        }
        let newest = &self.attempts[self.attempts.len() - wanted..];
        for (number, attempt) in newest {
            // The summary is read before the values, so that it counts none that come meanwhile.
            let summary = attempt.current_summary();
            let mut found = 0;
            let trouble = read_attempt(attempt, &mut |_, observation| {
                found += 1;
                emit(*number, observation)
            })?;
            let by_summary = match summary {
                Ok(summary) => gaps_by_summary(&summary, found),
                Err(error) => vec![format!("it is not known whether values are missing: {error}")],
            };
            let causes = trouble.into_iter().chain(by_summary);
            gaps.extend(causes.map(|cause| format!("attempt {number}: {cause}")));
        }
        Ok(gaps)
    }
}

pub(super) fn gaps_by_summary(summary: &Summary, found: u64) -> Vec<String> {
    let mut gaps: Vec<_> = summary.losses().map(str::to_owned).collect();
    let all = summary.value_count();
    if summary.outcome == Outcome::Running {
        gaps.push("it still runs, so these are its values so far".to_owned());
    } else if found < all {
        let mut findings = summary.findings.iter().filter(|it| !tells_of_viewer(&it.message));
        let explains =
            |code| matches!(code, &FindingCode::RecordThinned | &FindingCode::DeliveryFailed);
        let cause = match findings.find(|finding| explains(&finding.code)) {
            Some(finding) => &finding.message,
            None if summary.started.is_none() => {
                "the release that ran it kept a pod's values only in the sidecar's log"
            }
            None => "its record is damaged, or was deleted to make room",
        };
        gaps.push(format!("only {found} of its {all} values are stored: {cause}"));
    }
    gaps
}

/// Gives why the reading ended early, if it did.
pub(super) fn read_attempt(attempt: &Attempt, emit: EmitIndexed) -> io::Result<Option<String>> {
    let has_record = attempt.has(Entry::ThinnedRecord)
        || attempt.record_segments().is_ok_and(|segments| !segments.is_empty());
    if has_record {
        return read_record(attempt, emit);
    }
    let emit: Emit = &mut |_, observation| emit(None, observation);
    // The first release had no record. `run` kept the values in its log, and a Trial in `rows`.
    match (attempt.open(Entry::Log), attempt.open(Entry::Rows)) {
        (Ok(log), _) => {
            let mut reading = SidecarLog::new(Some(1), None);
            for_each_line(log, |line| reading.push_line(line, emit))
        }
        (_, Ok(rows)) => read_rows(attempt, rows, emit),
        _ => Ok(None),
    }
}

fn read_record(attempt: &Attempt, emit: EmitIndexed) -> io::Result<Option<String>> {
    let mut reader = RecordReader::new(attempt.clone(), 0);
    loop {
        match reader.next_block(&RecordEnd::ON_DISK) {
            Ok(Some(block)) => {
                block.rows().try_for_each(|row| emit(Some(row.index), &row.observation))?
            }
            Ok(None) => return Ok(None),
            Err(error) => return Ok(Some(error.to_string())),
        }
    }
}

/// A row names its series by number, and the saved state has the names in that order.
fn read_rows(attempt: &Attempt, rows: File, emit: Emit) -> io::Result<Option<String>> {
    #[derive(Deserialize)]
    struct StateV1 {
        tally: TallyV1,
    }
    #[derive(Deserialize)]
    struct TallyV1 {
        series: IndexMap<String, IgnoredAny>,
    }
    let Ok(Some(StateV1 { tally })) = attempt.read_json(Entry::State) else {
        return Ok(Some("the file `state`, which names its metrics, can't be read".to_owned()));
    };
    for_each_line(rows, |line| {
        let row = serde_json::from_slice::<(usize, u64, i64, String)>(line);
        let Ok((series, _index, micros, value)) = row else { return Ok(()) };
        match (tally.series.get_index(series), Timestamp::from_microsecond(micros)) {
            (Some((name, _)), Ok(time)) => {
                emit(0, &Observation { name, value: &value, time, step: None })
            }
            _ => Ok(()),
        }
    })
}

/// Emits the values in a collector's log that was saved as a file, and gives a sentence for each
/// gap. None if the file is no such log.
pub fn read_log_file(file: File, emit: Emit) -> io::Result<Option<Vec<String>>> {
    let mut log = SidecarLog::new(None, None);
    let gaps = feed_log_file(file, &mut log, emit)?;
    Ok((log.last_attempt() > 0).then_some(gaps))
}

/// Takes a whole file through `log`, and gives a sentence for each gap.
pub(super) fn feed_log_file(
    file: File,
    log: &mut SidecarLog,
    emit: Emit,
) -> io::Result<Vec<String>> {
    let trouble = for_each_line(file, |line| log.push_line(line.trim_ascii_start(), emit))?;
    let gaps = log.finish(None, emit)?.into_iter();
    let gaps = gaps.map(|(attempt, cause)| format!("attempt {attempt}: {cause}"));
    Ok(trouble.into_iter().chain(gaps).collect())
}

/// Gives why the file could not be read to its end, if it could not. Fails only if `take` does.
fn for_each_line(
    file: File,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<Option<String>> {
    let mut lines = BufReader::new(decoded(file));
    let mut line = Vec::new();
    loop {
        line.clear();
        match lines.by_ref().take(MAX_LOG_LINE_BYTES).read_until(b'\n', &mut line) {
            Ok(0) => return Ok(None),
            Ok(_) => take(&line)?,
            Err(error) => return Ok(Some(format!("a file can't be read: {error}"))),
        }
    }
}
