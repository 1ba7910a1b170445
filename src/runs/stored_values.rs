//! Reads every value of a stored run, in bounded memory.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind};
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use trialtap_collector::record::{AttemptFiles, RecordEnd, RecordReader};
use trialtap_core::summary::{Outcome, Summary};
use trialtap_core::usage::Sample;
use trialtap_metrics::{Observation, Value};
use trialtap_rundir::{Entry, SampleReader};

use super::Position;
use super::gap::Gap;
use super::sidecar_log::{Emit, LogPosition, SidecarLog, for_each_line};

/// Takes a value, with its index in its series if the record tells that.
pub type EmitIndexed<'a> = &'a mut dyn FnMut(Option<u64>, &Observation) -> io::Result<()>;

#[derive(Clone)]
pub(super) struct StoredAttempt {
    /// In the whole run, which may have had other pods before.
    pub number: u64,
    pub files: Arc<dyn AttemptFiles>,
}

impl StoredAttempt {
    /// Those that are intact. The steps of the others are missing among them.
    pub fn samples(&self, gaps: &mut Vec<Gap>) -> Vec<Sample> {
        let file = self.files.open(Entry::Samples);
        match file.and_then(|file| SampleReader::default().read_lines(file)) {
            Ok(lines) => {
                let is_cut = lines.last().is_some_and(Option::is_none);
                gaps.extend(is_cut.then(|| Gap::loss("the end of its samples is damaged")));
                lines.into_iter().flatten().collect()
            }
            Err(error) => {
                let exists = error.kind() != ErrorKind::NotFound;
                gaps.extend(
                    exists.then(|| Gap::loss(format!("its samples can't be read: {error}"))),
                );
                Vec::new()
            }
        }
    }
}

pub(super) fn read(
    attempts: &[StoredAttempt],
    first_attempt: u64,
    position: &mut Position,
    emit: Emit,
) -> io::Result<Vec<Gap>> {
    let mut expected = first_attempt.max(1);
    let mut gaps = Vec::new();
    for StoredAttempt { number, files } in attempts.iter().filter(|it| it.number >= first_attempt) {
        if *number > expected {
            let missing = match number - expected {
                1 => format!("attempt {expected} is"),
                _ => format!("attempts {expected} to {} are", number - 1),
            };
            gaps.push(Gap::loss(format!("{missing} no longer stored")));
        }
        expected = number + 1;
        // The summary is read before the values, so that it counts none that come meanwhile.
        let summary = files.summary();
        let read = position.stored.entry(files.location()).or_default();
        read.read_on(files, &mut |_, observation| emit(*number, observation))?;
        let of_attempt = match summary {
            Ok(summary) => read.gaps(&summary),
            Err(error) => read.gaps_without_summary(&error),
        };
        gaps.extend(of_attempt.into_iter().map(|gap| gap.within(format!("attempt {number}"))));
    }
    Ok(gaps)
}

/// What the reading of one attempt has found so far.
#[derive(Default)]
pub(super) struct ValuesRead {
    found: u64,
    /// The position in the record after the last value.
    next_position: u64,
    /// For each series of a record, how many values it has had by the index of its last row.
    series_lengths: Vec<u64>,
    has_met_damage: bool,
    /// Why files could not be read.
    errors: IndexSet<String>,
}

impl ValuesRead {
    pub(super) fn of_count(found: usize) -> Self {
        Self { found: found as u64, ..Self::default() }
    }

    pub(super) fn gaps(&self, summary: &Summary) -> Vec<Gap> {
        let is_running = summary.outcome == Outcome::Running;
        // The summary of a running attempt may count values that are not on the disk yet.
        let counted = if is_running { 0 } else { summary.value_count() };
        let all = counted.max(self.count_by_indexes());
        let mut gaps: Vec<_> = self.errors.iter().map(Gap::loss).collect();
        gaps.extend(Gap::of_findings(summary));
        gaps.extend((self.found < all).then(|| Gap::of_count(self.found, all, summary)));
        gaps.extend(is_running.then(Gap::still_running));
        gaps
    }

    fn gaps_without_summary(&self, error: &io::Error) -> Vec<Gap> {
        let is_whole =
            self.found > 0 && self.found >= self.count_by_indexes() && !self.has_met_damage;
        let mut gaps: Vec<_> = self.errors.iter().map(Gap::loss).collect();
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

    /// Emits the values that were not read yet. Fails only if `emit` does.
    pub(super) fn read_on(
        &mut self,
        files: &Arc<dyn AttemptFiles>,
        emit: EmitIndexed,
    ) -> io::Result<()> {
        let has_record = files.record_segments().is_ok_and(|segments| !segments.is_empty())
            || !files.open(Entry::ThinnedRecord).is_err_and(|it| it.kind() == ErrorKind::NotFound);
        if has_record { self.read_record(files, emit) } else { self.read_text(&**files, emit) }
    }

    fn read_record(&mut self, files: &Arc<dyn AttemptFiles>, emit: EmitIndexed) -> io::Result<()> {
        let mut reader = RecordReader::of_files(files.clone(), self.next_position);
        while let Some(block) = reader.next_block(&RecordEnd::ON_DISK).transpose() {
            let block = match block {
                Ok(block) => block,
                Err(error) => {
                    self.errors.insert(error.to_string());
                    reader.skip_file();
                    continue;
                }
            };
            for row in block.rows() {
                emit(Some(row.index), &row.observation)?;
                if self.series_lengths.len() <= row.series {
                    self.series_lengths.resize(row.series + 1, 0);
                }
                self.series_lengths[row.series] = row.index.saturating_add(1);
                self.next_position = row.position.saturating_add(1);
                self.found += 1;
            }
        }
        self.has_met_damage |= reader.has_met_damage();
        Ok(())
    }

    /// The first release had no record. `run` kept the values in its log, and a Trial in `rows`.
    fn read_text(&mut self, files: &dyn AttemptFiles, emit: EmitIndexed) -> io::Result<()> {
        let mut seen = 0;
        let emit: Emit = &mut |_, observation| {
            seen += 1;
            if seen > self.found {
                emit(None, observation)?;
                self.found = seen;
            }
            Ok(())
        };
        let error = match (files.open(Entry::Log), files.open(Entry::Rows)) {
            (Ok(log), _) => {
                let mut from_start = LogPosition::default();
                let mut reading = SidecarLog::new(Some(1), None, &mut from_start);
                for_each_line(log, |line| reading.push_line(line, emit))?
            }
            (_, Ok(rows)) => read_rows(files, rows, emit)?,
            _ => None,
        };
        self.errors.extend(error);
        Ok(())
    }
}

/// A row names its series by number, and the saved state has the names in that order.
fn read_rows(files: &dyn AttemptFiles, rows: File, emit: Emit) -> io::Result<Option<String>> {
    #[derive(Deserialize)]
    struct StateV1 {
        tally: TallyV1,
    }
    #[derive(Deserialize)]
    struct TallyV1 {
        series: IndexMap<String, IgnoredAny>,
    }
    let state = files.open(Entry::State).map(|file| serde_json::from_reader(BufReader::new(file)));
    let Ok(Ok(StateV1 { tally })) = state else {
        return Ok(Some("the file `state`, which names its metrics, can't be read".to_owned()));
    };
    for_each_line(rows, |line| {
        let row = serde_json::from_slice::<(usize, u64, i64, String)>(line);
        let Ok((series, _index, micros, value)) = row else { return Ok(()) };
        match (tally.series.get_index(series), Timestamp::from_microsecond(micros)) {
            (Some((name, _)), Ok(time)) => {
                emit(0, &Observation::new(name, Value::Printed(&value), time, None))
            }
            _ => Ok(()),
        }
    })
}
