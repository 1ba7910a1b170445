//! Appends to the record, and keeps it within its bound in a pod.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use prost::Message;
use serde::{Deserialize, Serialize};
use trialtap_core::finding::{Finding, FindingCode};
use trialtap_core::storage_budget::{RECORD_SEGMENT_MIB, THINNED_RECORD_MIB};
use trialtap_metrics::{Observation, Tally};
use trialtap_rundir::{Attempt, Entry};

use super::block::{Block, BlockBuilder, Row};
use super::frames::{HEADER, append_frame};
use super::reader::{RecordEnd, RecordReader};
use super::thinning::Thinning;

const BLOCK_BYTES: usize = 64 << 10;
/// On a full disk, so much is kept in memory until there is room again. Older blocks are lost.
const MAX_UNWRITTEN_BYTES: usize = 1 << 20;
/// A record that has passed `SMALL_BYTES` leaves this much of the disk to the spool. Output that
/// the spool can't take is lost to counts and stop rules too, which is far worse.
const SPOOL_RESERVE_BYTES: u64 = 16 << 20;
const SMALL_BYTES: u64 = 64 << 10;

/// How much of the record stays on disk.
#[derive(Debug, Clone, Copy)]
pub struct Retention {
    /// A segment is closed once it has this size.
    pub segment_bytes: u64,
    /// The size that old segments are thinned to, all together. With none, they stay whole.
    pub thinned_bytes: Option<u64>,
}

impl Retention {
    pub const WHOLE: Self = Self { segment_bytes: RECORD_SEGMENT_MIB << 20, thinned_bytes: None };
    pub const IN_POD: Self = Self { thinned_bytes: Some(THINNED_RECORD_MIB << 20), ..Self::WHOLE };
}

/// What a restarted writer needs. The collector saves it together with its place in the source,
/// so that the record and the input that it came from always agree.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RecordState {
    next_position: u64,
    /// The position that names the open segment.
    segment_start: u64,
    /// The length of the open segment. Whatever the file has beyond it was never saved.
    segment_length: u64,
    /// The position after the last entry on disk.
    written_up_to: u64,
    has_lost_entries: bool,
    pub thinning: Thinning,
}

pub struct RecordWriter {
    attempt: Attempt,
    retention: Retention,
    state: RecordState,
    /// The open segment, which is created with its first block.
    segment: Option<File>,
    builder: BlockBuilder,
    frame: Vec<u8>,
    unwritten: VecDeque<Arc<Block>>,
    unwritten_bytes: usize,
    /// Why the latest block that failed could not be written.
    write_error: Option<String>,
}

impl RecordWriter {
    /// Goes on from a saved state. What a killed writer added after that save is removed, since
    /// the collector reads the same input again.
    pub fn resume(
        attempt: Attempt,
        retention: Retention,
        state: RecordState,
        tally: &Tally,
    ) -> Self {
        let mut writer = Self {
            attempt,
            retention,
            state,
            segment: None,
            builder: BlockBuilder::default(),
            frame: Vec::new(),
            unwritten: VecDeque::new(),
            unwritten_bytes: 0,
            write_error: None,
        };
        writer.remove_unsaved();
        writer.start_next_segment_if_due(tally);
        writer
    }

    /// Counts an observation in the tally, and appends it unless it is `nan` or `inf`.
    pub fn push(&mut self, observation: &Observation, tally: &mut Tally) {
        let Some((series, index)) = tally.record(observation) else { return };
        let row = Row { position: self.take_position(), series, index, observation: *observation };
        self.state.thinning.count(&row);
        self.builder.push_row(&row);
        if self.builder.bytes() >= BLOCK_BYTES {
            self.flush();
        }
    }

    /// Adds whole lines of the command's output, for a sink that copies it.
    pub fn push_output(&mut self, lines: &[u8]) {
        self.flush();
        let position = self.take_position();
        self.builder.start_with_output(position, lines);
    }

    /// Writes out all that was pushed. Only then is `state` fit to be saved.
    pub fn flush(&mut self) {
        self.retry_unwritten();
        let mut builder = std::mem::take(&mut self.builder);
        let block = builder.finish();
        if !block.is_empty() && (!self.unwritten.is_empty() || !self.try_append(block)) {
            self.keep_in_memory(block.clone());
        }
        builder.clear();
        self.builder = builder;
    }

    /// True if the state should be saved before more is pushed, so that the next segment can start.
    pub fn is_segment_full(&self) -> bool {
        self.state.segment_length >= self.retention.segment_bytes
    }

    /// Call this only just after the state was saved: thinning can't be taken back at a restart.
    pub fn start_next_segment_if_due(&mut self, tally: &Tally) {
        if !self.is_segment_full() {
            return;
        }
        if let Some(budget) = self.retention.thinned_bytes.filter(|_| self.state.segment_start > 0)
        {
            // On a full disk the old segments stay, and are thinned along with the next one.
            let _ = self.thin_closed_segments(budget, tally);
        }
        self.start_segment();
    }

    pub fn state(&self) -> &RecordState {
        &self.state
    }

    /// The position that the next entry will get.
    pub fn next_position(&self) -> u64 {
        self.state.next_position
    }

    /// The end of the record, as of the last `flush`.
    pub fn end(&self) -> RecordEnd {
        RecordEnd { position: self.state.next_position, unwritten: self.unwritten.clone() }
    }

    /// Says so if the record does not have every value.
    pub fn finding(&self) -> Option<Finding> {
        let widest_stride = self.state.thinning.widest_stride()?;
        let cause = if self.state.has_lost_entries || !self.unwritten.is_empty() {
            let error = self.write_error.as_deref().unwrap_or("a full disk, or a damaged file");
            format!("the record lacks values that the run directory did not take ({error})")
        } else if widest_stride > 1 {
            format!(
                "the record in the pod has reached its bound, so a long series keeps only its \
                 first values, its extremes, its latest ones and 1 in {widest_stride} of the rest"
            )
        } else {
            return None;
        };
        let message =
            format!("{cause}; counts, extremes and stop rules saw every value that was read");
        Some(Finding::new(FindingCode::RecordThinned, message))
    }

    fn take_position(&mut self) -> u64 {
        self.state.next_position += 1;
        self.state.next_position - 1
    }

    fn remove_unsaved(&mut self) {
        let RecordState { segment_start, segment_length, .. } = self.state;
        for start in self.attempt.record_segments().unwrap_or_default() {
            if start > segment_start || (start == segment_start && segment_length == 0) {
                let _ = self.attempt.remove(Entry::Record(start));
            }
        }
        if self.state.next_position == 0 {
            let _ = self.attempt.remove(Entry::ThinnedRecord);
        }
        self.state.has_lost_entries |= self.state.written_up_to < self.state.next_position;
        self.state.written_up_to = self.state.next_position;
        if segment_length > 0 && self.reopen_segment().is_err() {
            self.state.has_lost_entries = true;
            self.start_segment();
        }
    }

    fn reopen_segment(&mut self) -> io::Result<()> {
        let file = self.attempt.reopen(Entry::Record(self.state.segment_start))?;
        if file.metadata()?.len() < self.state.segment_length {
            // The node lost power, and the state had reached the disk before the blocks did.
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        file.set_len(self.state.segment_length)?;
        self.segment = Some(file);
        Ok(())
    }

    fn start_segment(&mut self) {
        self.state.segment_start = self.state.written_up_to;
        self.state.segment_length = 0;
        self.segment = None;
    }

    fn try_append(&mut self, block: &Block) -> bool {
        let Err(error) = self.append(block) else { return true };
        self.write_error = Some(error.to_string());
        false
    }

    /// After a failure, the next frame is written over whatever part of this one reached the disk.
    fn append(&mut self, block: &Block) -> io::Result<()> {
        let file = match &self.segment {
            Some(file) => file,
            None => {
                let file = self.attempt.create(Entry::Record(self.state.segment_start))?;
                self.segment.insert(file)
            }
        };
        let is_large = self.state.segment_start > 0 || self.state.segment_length > SMALL_BYTES;
        if is_large && self.attempt.free_bytes().is_ok_and(|free| free < SPOOL_RESERVE_BYTES) {
            return Err(io::Error::other("its disk is nearly full"));
        }
        self.frame.clear();
        if self.state.segment_length == 0 {
            self.frame.extend_from_slice(HEADER);
        }
        append_frame(&mut self.frame, block);
        file.write_all_at(&self.frame, self.state.segment_length)?;
        self.state.segment_length += self.frame.len() as u64;
        self.state.written_up_to = block.end();
        Ok(())
    }

    fn keep_in_memory(&mut self, block: Block) {
        self.unwritten_bytes += memory_bytes(&block);
        self.unwritten.push_back(Arc::new(block));
        while self.unwritten_bytes > MAX_UNWRITTEN_BYTES && self.unwritten.len() > 1 {
            self.forget_oldest_unwritten();
            self.state.has_lost_entries = true;
        }
    }

    fn retry_unwritten(&mut self) {
        while let Some(oldest) = self.unwritten.front().cloned()
            && self.try_append(&oldest)
        {
            self.forget_oldest_unwritten();
        }
    }

    fn forget_oldest_unwritten(&mut self) {
        if let Some(block) = self.unwritten.pop_front() {
            self.unwritten_bytes -= memory_bytes(&block);
        }
    }

    /// Rewrites the thinned file with all rows before the open segment, and deletes their segments.
    /// A kill at any point leaves each row that should stay in one of the two.
    fn thin_closed_segments(&mut self, budget: u64, tally: &Tally) -> io::Result<()> {
        let mut thinning = self.state.thinning.clone();
        thinning.thin_to(budget);
        let closed = RecordEnd { position: self.state.segment_start, ..RecordEnd::default() };
        self.attempt.replace_with(Entry::ThinnedRecord, |file| {
            let reader = RecordReader::new(self.attempt.clone(), 0);
            write_thinned(reader, &closed, |row| thinning.keeps(row, tally), file)
        })?;
        self.state.thinning = thinning;
        for start in self.attempt.record_segments()? {
            if start < closed.position {
                self.attempt.remove(Entry::Record(start))?;
            }
        }
        Ok(())
    }
}

/// Copies the rows that stay to `file`. Output is not kept.
fn write_thinned(
    mut reader: RecordReader,
    end: &RecordEnd,
    stays: impl Fn(&Row) -> bool,
    file: &mut File,
) -> io::Result<()> {
    let mut builder = BlockBuilder::default();
    let mut bytes = HEADER.to_vec();
    while let Some(block) = reader.next_block(end)? {
        block.rows().filter(&stays).for_each(|row| builder.push_row(&row));
        if builder.bytes() >= BLOCK_BYTES {
            append_frame(&mut bytes, builder.finish());
            builder.clear();
            file.write_all(&bytes)?;
            bytes.clear();
        }
    }
    let last_block = builder.finish();
    if !last_block.is_empty() {
        append_frame(&mut bytes, last_block);
    }
    file.write_all(&bytes)
}

/// Roughly: a small block takes far more in memory than on disk, for its many lists.
fn memory_bytes(block: &Block) -> usize {
    size_of::<Block>() + block.encoded_len()
}
