//! What parts the cells of a table, and the splitting of its lines.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};
use serde::{Deserialize, Serialize};

use crate::bytes::{count_leading, range_within};
use crate::layouts::parts::cells::{self, BarCells};

pub const DELIMITERS: [u8; 3] = [b',', b';', b'\t'];

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum CellSeparator {
    /// CSV or TSV, with one of the [`DELIMITERS`].
    Delimiter(u8),
    Bar,
    /// Two or more blanks, so that a cell may have several words.
    WideGap,
    Blank,
}

impl CellSeparator {
    /// The cells of `text`, a part of `line`, without their padding and quotes. Empty if the line
    /// has no such cells, or was cut off.
    pub fn split(self, line: &[u8], text: &[u8]) -> Vec<Range<usize>> {
        thread_local! {
            /// A reader of CSV is slow to build.
            static READERS: RefCell<BTreeMap<u8, Reader>> = RefCell::default();
        }
        match self {
            Self::Delimiter(byte) => READERS.with_borrow_mut(|readers| {
                let build = || ReaderBuilder::new().delimiter(byte).build();
                split_fields(readers.entry(byte).or_insert_with(build), line, text)
            }),
            Self::Bar => {
                BarCells::split(line, text).filter(|row| !row.is_cut).map_or(vec![], |it| it.cells)
            }
            Self::WideGap => cells::split_at_blanks(line, text, 2),
            Self::Blank => cells::split_at_blanks(line, text, 1),
        }
    }

    pub fn is_blanks(self) -> bool {
        matches!(self, Self::WideGap | Self::Blank)
    }
}

fn split_fields(reader: &mut Reader, line: &[u8], text: &[u8]) -> Vec<Range<usize>> {
    reader.reset();
    // Only the bounds of each field are wanted, so what the reader copies is thrown away.
    let (mut copied, mut fields, mut start, mut at) = ([0; 256], Vec::new(), 0, 0);
    while at < text.len() {
        if at == start {
            // The reader sees a quote only at the very start of a field.
            at += count_leading(&text[at..], |byte| *byte == b' ');
        }
        let (result, read_bytes, _) = reader.read_field(&text[at..], &mut copied);
        at += read_bytes;
        if read_bytes > 0 && matches!(result, ReadFieldResult::Field { .. }) {
            fields.push(range_within(line, unquoted(&text[start..at - 1])));
            start = at;
        }
    }
    fields.push(range_within(line, unquoted(&text[start..])));
    fields
}

fn unquoted(field: &[u8]) -> &[u8] {
    match field.trim_ascii() {
        [b'"', inside @ .., b'"'] => inside.trim_ascii(),
        bare => bare,
    }
}
