//! The layout of TensorBoard's event files: records with checksums, each holding one event.

mod framing;
mod messages;
#[cfg(test)]
mod tests;

use prost::Message;

pub use framing::{CHECKSUM_BYTES, HEADER_BYTES, checked, data_length};
use messages::TensorboardEvent;

use super::parts::times::unix_time;
use crate::number::{self, NoValue};
use crate::observations::{Intake, Observation, Step, TimeAndStep, Value};
use crate::quote::quote_text;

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
    let time_and_step =
        TimeAndStep { time: unix_time(event.wall_time), step: Some(Step::Whole(event.step)) };
    for (tag, number) in event.scalars() {
        let series = intake.secrets().masked_text(&run.series_name(tag));
        let quoted = || quote_text(&format!("{series}={number}"));
        for name in intake.names_for(&series, |given| run.matches(tag, given), quoted) {
            if let Err(NoValue::NotFinite(kind)) = number::read(number.as_bytes()) {
                intake.refuse(&name, NoValue::NotFinite(kind), quoted);
                intake.accept(&name, Value::NotFinite(kind), time_and_step, emit);
            } else {
                intake.accept(&name, Value::Printed(&number), time_and_step, emit);
            }
        }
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
