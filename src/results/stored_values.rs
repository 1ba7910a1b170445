//! Reads every value of a stored run, in bounded memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use trialtap_collector::record::{RecordEnd, RecordReader};
use trialtap_core::summary::{Outcome, Summary};
use trialtap_core::text::decoded;
use trialtap_metrics::{Observation, Value};
use trialtap_rundir::{Attempt, Entry, MAX_LINE_BYTES};

use super::directories::StoredRun;
use super::gap::Gap;
use super::sidecar_log::{Emit, SidecarLog};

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
    /// Emits the values in order, and gives the gaps. Fails only if `emit` does.
    pub fn read_values(&self, scope: AttemptScope, emit: Emit) -> io::Result<Vec<Gap>> {
        let wanted = match scope {
            AttemptScope::All => self.attempts.len(),
            AttemptScope::Resumed => {
                self.report.resumed.as_ref().map_or(1, |it| it.attempts as usize)
            }
        };

        let mut gaps = Vec::new();
        let newest = &self.attempts[self.attempts.len() - wanted..];
        let mut expected = if scope == AttemptScope::All { 1 } else { u64::MAX };
        for (number, attempt) in newest {
            if *number > expected {
                let missing = match number - expected {
                    1 => format!("attempt {expected} is"),
                    _ => format!("attempts {expected} to {} are", number - 1),
                };
                gaps.push(Gap::loss(format!("{missing} no longer stored")));
            }
            expected = number + 1;
            // The summary is read before the values, so that it counts none that come meanwhile.
            let summary = attempt.current_summary();
            let read = read_attempt(attempt, &mut |_, observation| emit(*number, observation))?;
            let of_attempt = match summary {
                Ok(summary) => read.gaps(&summary),
                Err(error) => read.gaps_without_summary(&error),
            };
            gaps.extend(of_attempt.into_iter().map(|gap| gap.within(format!("attempt {number}"))));
        }
        Ok(gaps)
    }
}

/// What the reading of one attempt has found.
#[derive(Default)]
pub(super) struct ValuesRead {
    found: u64,
    /// For each series of a record, how many values it has had by the index of its last row.
    series_lengths: Vec<u64>,
    has_met_damage: bool,
    /// Why files could not be read.
    errors: Vec<String>,
}

impl ValuesRead {
    pub(super) fn of_count(found: usize) -> Self {
        Self { found: found as u64, ..Self::default() }
    }

    pub(super) fn gaps(self, summary: &Summary) -> Vec<Gap> {
        let is_running = summary.outcome == Outcome::Running;
        // The summary of a running attempt may count values that are not on the disk yet.
        let counted = if is_running { 0 } else { summary.value_count() };
        let all = counted.max(self.count_by_indexes());
        let mut gaps: Vec<_> = self.errors.into_iter().map(Gap::loss).collect();
        gaps.extend(Gap::of_findings(summary));
        gaps.extend((self.found < all).then(|| Gap::of_count(self.found, all, summary)));
        gaps.extend(is_running.then(Gap::still_running));
        gaps
    }

    fn gaps_without_summary(self, error: &io::Error) -> Vec<Gap> {
        let is_whole =
            self.found > 0 && self.found >= self.count_by_indexes() && !self.has_met_damage;
        let mut gaps: Vec<_> = self.errors.into_iter().map(Gap::loss).collect();
        gaps.push(match is_whole {
            true => Gap::remark(format!("its record is intact, but not its summary: {error}")),
            false => {
                Gap::loss(format!("its record is not intact, and nor is its summary: {error}"))
            }
        });
        gaps
    }

    fn count_by_indexes(&self) -> u64 {
        self.series_lengths.iter().copied().fold(0, u64::saturating_add)
    }
}

/// Fails only if `emit` does.
pub(super) fn read_attempt(attempt: &Attempt, emit: EmitIndexed) -> io::Result<ValuesRead> {
    let has_record = attempt.has(Entry::ThinnedRecord)
        || attempt.record_segments().is_ok_and(|segments| !segments.is_empty());
    if has_record {
        return read_record(attempt, emit);
    }
    let mut found = 0;
    let emit: Emit = &mut |_, observation| {
        found += 1;
        emit(None, observation)
    };
    // The first release had no record. `run` kept the values in its log, and a Trial in `rows`.
    let error = match (attempt.open(Entry::Log), attempt.open(Entry::Rows)) {
        (Ok(log), _) => {
            let mut reading = SidecarLog::new(Some(1), None);
            for_each_line(log, |line| reading.push_line(line, emit))?
        }
        (_, Ok(rows)) => read_rows(attempt, rows, emit)?,
        _ => None,
    };
    Ok(ValuesRead { errors: Vec::from_iter(error), ..ValuesRead::of_count(found) })
}

fn read_record(attempt: &Attempt, emit: EmitIndexed) -> io::Result<ValuesRead> {
    let mut reader = RecordReader::new(attempt.clone(), 0);
    let mut read = ValuesRead::default();
    loop {
        match reader.next_block(&RecordEnd::ON_DISK) {
            Ok(Some(block)) => {
                for row in block.rows() {
                    if read.series_lengths.len() <= row.series {
                        read.series_lengths.resize(row.series + 1, 0);
                    }
                    read.series_lengths[row.series] = row.index.saturating_add(1);
                    read.found += 1;
                    emit(Some(row.index), &row.observation)?;
                }
            }
            Ok(None) => return Ok(ValuesRead { has_met_damage: reader.has_met_damage(), ..read }),
            Err(error) => {
                read.errors.push(error.to_string());
                reader.skip_file();
            }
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
                emit(0, &Observation { name, value: Value::Printed(&value), time, step: None })
            }
            _ => Ok(()),
        }
    })
}

/// Emits the values in a collector's log that was saved as a file, and gives the gaps. None if
/// the file is no such log.
pub fn read_log_file(file: File, emit: Emit) -> io::Result<Option<Vec<Gap>>> {
    let mut log = SidecarLog::new(None, None);
    let mut gaps = feed_log_file(file, &mut log, emit)?;
    if log.last_attempt() == 0 {
        return Ok(None);
    }
    if !log.has_ended() {
        gaps.push(Gap::remark("the log ends before its run does, so these are the values so far"));
    }
    for (attempt, summary) in log.into_summaries() {
        gaps.extend(Gap::of_findings(&summary).map(|gap| gap.within(format!("attempt {attempt}"))));
    }
    Ok(Some(gaps))
}

/// Takes a whole file through `log`, and gives the values that it lacks.
pub(super) fn feed_log_file(file: File, log: &mut SidecarLog, emit: Emit) -> io::Result<Vec<Gap>> {
    let trouble = for_each_line(file, |line| log.push_line(line.trim_ascii_start(), emit))?;
    let gaps = log.finish(None, emit)?.into_iter();
    let gaps = gaps.map(|(attempt, cause)| format!("attempt {attempt}: {cause}"));
    Ok(trouble.into_iter().chain(gaps).map(Gap::loss).collect())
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
