//! The layout of `json`: one object in each line, whose top-level numbers are the values.

use memchr::{memchr, memmem};

use super::layout::{Layout, TextLine};
use super::parts::JsonObjectLine;
use crate::metrics::observations::{Intake, Observation, SkipReason, WantedNames};
use crate::metrics::quote::quote;

/// Skips a line that is no object, and reports one that only begins as an object.
pub struct JsonObjectLayout;

impl Layout for JsonObjectLayout {
    fn find(&mut self, block: &[u8], from: usize, _names: &WantedNames) -> Option<usize> {
        Some(from + memchr(b'{', &block[from..])?)
    }

    /// A valid object has its closing brace, so none of its values can have been cut.
    fn read_line(
        &mut self,
        line: &TextLine,
        intake: &mut Intake,
        emit: &mut dyn FnMut(&Observation),
    ) {
        let line = line.bytes();
        let object = match JsonObjectLine::parse(line) {
            Some(Ok(object)) => object,
            Some(Err(_)) => return intake.skip(SkipReason::BadJson, || quote(line, 0)),
            None => return,
        };
        object.for_each_member(|name, value| {
            if name.is_empty() || !intake.wanted_names().contains(name) {
                return;
            }
            match value {
                Ok(number) => intake.accept(name, number, object.time_and_step, emit),
                Err(reason) => intake.refuse(name, reason, || {
                    quote(line, memmem::find(line, name.as_bytes()).unwrap_or(0))
                }),
            }
        });
    }
}
