//! Writes the blocks of one attempt's record to the record of another, on a volume of the user's.

use std::fs::File;
use std::io::{self, Write};

use trialtap_core::storage_budget::RECORD_SEGMENT_MIB;
use trialtap_rundir::{Attempt, Entry};

use super::block::Block;
use super::frames::{HEADER, append_frame};

/// Gathers blocks in memory, so that a slow volume gets few and large writes.
///
/// After a restart or a failed write it begins a new segment. A reader skips the positions that it
/// has had, so a block that is written twice does no harm, and neither does half a frame.
#[derive(Default)]
pub struct RecordCopy {
    frames: Vec<u8>,
    /// The position of the first entry in `frames`.
    held_from: Option<u64>,
    /// The open segment and its length.
    segment: Option<(File, u64)>,
}

impl RecordCopy {
    /// Takes a block's rows. A Trial's output is not copied.
    pub fn push(&mut self, block: &Block) {
        if block.row_count() > 0 {
            self.held_from.get_or_insert(block.start());
            append_frame(&mut self.frames, &block.without_output());
        }
    }

    /// The position of the first entry that is only in memory.
    pub fn held_from(&self) -> Option<u64> {
        self.held_from
    }

    pub fn held_bytes(&self) -> usize {
        self.frames.len()
    }

    /// Writes all that is held to the disk itself, so that it outlasts the node.
    pub fn flush(&mut self, destination: &Attempt) -> io::Result<()> {
        let Some(start) = self.held_from else { return Ok(()) };
        let has_room = |(_, length): &(File, u64)| *length < RECORD_SEGMENT_MIB << 20;
        let (mut file, length) = match self.segment.take().filter(has_room) {
            Some(open) => open,
            None => {
                let mut file = destination.create(Entry::Record(start))?;
                file.write_all(HEADER)?;
                (file, 0)
            }
        };
        file.write_all(&self.frames)?;
        file.sync_data()?;
        self.segment = Some((file, length + self.frames.len() as u64));
        self.frames.clear();
        self.held_from = None;
        Ok(())
    }
}
