//! The layout of `json`: one object in each line, whose top-level numbers are the values.

use super::layout::Layout;
use super::parts::{JsonObjectLine, LineFinds};
use crate::lines::TextLine;
use crate::observations::{SkipReason, WantedNames};

/// Skips a line that is no object, and reports one that only begins as an object.
pub struct JsonObjectLayout;

impl Layout for JsonObjectLayout {
    fn read_line(&mut self, line: &TextLine, names: &WantedNames, finds: &mut LineFinds) {
        let object = match JsonObjectLine::parse(line.bytes) {
            Some(Ok(object)) => object,
            Some(Err(_)) => return finds.skip = Some(SkipReason::BadJson),
            None => return,
        };
        finds.time_and_step = Some(object.time_and_step);
        object.for_each_member(|name, value| {
            if name.is_empty() || !names.contains(name) {
                return;
            }
            // A valid object has its closing brace, so none of its values can have been cut. The
            // place matters only for quoting a value that is no number.
            let place = match value {
                Ok(_) => 0,
                Err(_) => memchr::memmem::find(line.bytes, name.as_bytes()).unwrap_or(0),
            };
            let value = value.map(|number| finds.copy(number));
            finds.add_named(name, value, place..place);
        });
    }
}
