//! Reads the records of one TensorBoard event file, which may be damaged or still growing.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use serde::{Deserialize, Serialize};
use trialtap_metrics::tensorboard::{self, CHECKSUM_BYTES, HEADER_BYTES, TensorboardRun};
use trialtap_metrics::{Intake, SkipReason, quote};

use super::Emit;

/// Larger records hold images, audio or graphs.
const MAX_RECORD_BYTES: u64 = 4 << 20;
const BYTES_PER_POLL: u64 = 1 << 20;

/// How far an event file has been read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct EventFilePosition {
    pub offset: u64,
    /// The last record was damaged, and the next is being looked for.
    pub searching: bool,
}

pub struct EventFile<'a> {
    pub file: &'a File,
    pub path: &'a str,
    /// The file is read up to here, which is its length when it was listed.
    pub length: u64,
    /// If so, a record that is unfinished will stay so, and counts as damaged.
    pub writer_has_ended: bool,
    pub run: TensorboardRun<'a>,
    pub position: &'a mut EventFilePosition,
}

impl EventFile<'_> {
    /// Reads on from the position. True if it stopped only to keep the poll short.
    pub fn read(&mut self, intake: &mut Intake, mut emit: Emit) -> io::Result<bool> {
        let mut file = BufReader::new(self.file);
        let pause_at = file.seek(SeekFrom::Start(self.position.offset))? + BYTES_PER_POLL;
        let mut header = [0; HEADER_BYTES];
        let mut data = Vec::new();
        while self.position.offset < pause_at {
            let Some(left) = (self.length - self.position.offset).checked_sub(HEADER_BYTES as u64)
            else {
                if self.writer_has_ended && self.position.offset < self.length {
                    self.note_damage(intake);
                }
                return Ok(false);
            };
            file.read_exact(&mut header)?;
            data.clear();
            let size = tensorboard::data_length(&header)
                .map(|length| length.saturating_add(CHECKSUM_BYTES as u64));
            // The size of the record, or none if it is damaged.
            let good_size = match size {
                Some(size) if size > left && !self.writer_has_ended => return Ok(false),
                Some(size) if size > left => None,
                Some(size) if size > MAX_RECORD_BYTES => {
                    intake.skip(SkipReason::LargeRecord, || self.place());
                    Some(size)
                }
                Some(size) => {
                    file.by_ref().take(size).read_to_end(&mut data)?;
                    let read = |event| tensorboard::read_event(event, &self.run, intake, &mut emit);
                    tensorboard::checked(&data).is_some_and(read).then_some(size)
                }
                None => None,
            };
            // After damage, the next record may begin at any byte.
            let step = good_size.map_or(1, |size| HEADER_BYTES as u64 + size);
            match good_size {
                Some(_) => self.position.searching = false,
                None => self.note_damage(intake),
            }
            self.position.offset += step;
            file.seek_relative(step.cast_signed() - (HEADER_BYTES + data.len()) as i64)?;
        }
        Ok(true)
    }

    /// Reports a damaged stretch once, however many bytes it has.
    fn note_damage(&mut self, intake: &mut Intake) {
        if !std::mem::replace(&mut self.position.searching, true) {
            intake.skip(SkipReason::BadRecord, || self.place());
        }
    }

    fn place(&self) -> String {
        let path = self.path.as_bytes();
        format!("{} at byte {}", quote(path, path.len()), self.position.offset)
    }
}
