//! The layout of TensorBoard's event files: TFRecord records, each holding one event.
//!
//! A record is the data's length, a checksum of that length, the data, and a checksum of the data.

mod messages;
#[cfg(test)]
mod tests;

use prost::Message;

use super::parts::times::unix_time;
use crate::number;
use crate::observations::{Intake, Observation, Step};
use crate::quote::quote_text;
use messages::TensorboardEvent;

/// What TensorBoard calls a run: the directory that an event file is in.
pub struct TensorboardRun<'a> {
    pub path: &'a str,
    /// The part of `path` below the source's directory.
    pub name: &'a str,
}

/// Hands the scalars in one record's data to the intake. False if the data is no event.
pub fn read_event(
    data: &[u8],
    run: &TensorboardRun,
    intake: &mut Intake,
    emit: &mut impl FnMut(&Observation),
) -> bool {
    let Ok(event) = TensorboardEvent::decode(data) else { return false };
    let time_and_step = (unix_time(event.wall_time), Some(Step::Whole(event.step)));
    for (tag, number) in event.scalars() {
        let series = intake.secrets.masked_text(&run.series_name(tag));
        let quoted = || quote_text(&format!("{series}={number}"));
        let folders = intake.secrets.masked_text(run.name);
        let qualifiers = |given: &str| {
            run.matches(tag, given).then(|| folders.split('/').map(str::to_owned).collect())
        };
        let places = intake.places_for(&series, qualifiers, quoted);
        let value = number::read(number.as_bytes()).map(|_| number.as_str());
        intake.accept(places, value, time_and_step, quoted, emit);
    }
    true
}

impl TensorboardRun<'_> {
    /// `RUN/TAG`, or the tag alone for a file right in the source's directory.
    fn series_name(&self, tag: &str) -> String {
        if self.name.is_empty() { tag.to_owned() } else { format!("{}/{tag}", self.name) }
    }

    /// True if a name that the user gave stands for `tag` in this run. Such a name is the whole
    /// tag, perhaps after the last directories of the run's path.
    fn matches(&self, tag: &str, given: &str) -> bool {
        let Some(before_tag) = given.strip_suffix(tag) else { return false };
        match before_tag.strip_suffix('/') {
            Some(directories) => !directories.is_empty() && self.path_ends_with(directories),
            None => before_tag.is_empty(),
        }
    }

    /// Compares whole directory names only.
    fn path_ends_with(&self, directories: &str) -> bool {
        let above = self.path.strip_suffix(directories);
        above.is_some_and(|above| above.is_empty() || above.ends_with('/'))
    }
}

/// The length and its checksum.
pub const HEADER_BYTES: usize = 12;
pub const CHECKSUM_BYTES: usize = 4;

/// The length of the data that follows `header`, if the header's checksum holds.
pub fn data_length(header: &[u8; HEADER_BYTES]) -> Option<u64> {
    let length = checked(header)?.try_into().ok()?;
    Some(u64::from_le_bytes(length))
}

/// The bytes before a trailing checksum, if that checksum holds.
pub fn checked(bytes: &[u8]) -> Option<&[u8]> {
    let (data, stored) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
    (masked_checksum(data) == u32::from_le_bytes(*stored)).then_some(data)
}

/// CRC-32C, scrambled as the format prescribes.
fn masked_checksum(data: &[u8]) -> u32 {
    crc32c::crc32c(data).rotate_right(15).wrapping_add(0xa282_ead8)
}
