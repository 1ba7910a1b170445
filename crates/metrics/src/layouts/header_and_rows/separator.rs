//! What parts the cells of a table, and the splitting of its lines.

use std::ops::Range;

use csv_core::ReadFieldResult;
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

/// Splits lines. It keeps a reader of CSV for each delimiter, since one is slow to build.
#[derive(Default)]
pub struct CellSplitter {
    readers: Vec<(u8, csv_core::Reader)>,
}

impl CellSplitter {
    /// The cells of `text`, a part of `line`, without their padding and quotes. Empty if the line
    /// has no such cells, or was cut off.
    pub fn split(
        &mut self,
        separator: CellSeparator,
        line: &[u8],
        text: &[u8],
    ) -> Vec<Range<usize>> {
        match separator {
            CellSeparator::Delimiter(delimiter) => self.split_fields(delimiter, line, text),
            CellSeparator::Bar => match BarCells::split(line, text) {
                Some(row) if !row.is_cut => row.cells,
                Some(_) | None => Vec::new(),
            },
            CellSeparator::WideGap => cells::split_at_blanks(line, text, 2),
            CellSeparator::Blank => cells::split_at_blanks(line, text, 1),
        }
    }

    fn split_fields(&mut self, delimiter: u8, line: &[u8], text: &[u8]) -> Vec<Range<usize>> {
        let reader = self.reader_for(delimiter);
        reader.reset();
        // Only the bounds of each field are wanted, so what the reader copies is thrown away.
        let mut copied = [0; 256];
        let mut fields = Vec::new();
        let mut start = 0;
        let mut at = 0;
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

    fn reader_for(&mut self, delimiter: u8) -> &mut csv_core::Reader {
        let known = self.readers.iter().position(|(known, _)| *known == delimiter);
        let index = known.unwrap_or_else(|| {
            self.readers
                .push((delimiter, csv_core::ReaderBuilder::new().delimiter(delimiter).build()));
            self.readers.len() - 1
        });
        &mut self.readers[index].1
    }
}

fn unquoted(field: &[u8]) -> &[u8] {
    match field.trim_ascii() {
        [b'"', inside @ .., b'"'] => inside.trim_ascii(),
        bare => bare,
    }
}
