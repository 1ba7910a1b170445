//! A header and its rows: CSV, TSV, and tables whose columns blanks or bars part.
//!
//! Any line of words could be a header, and only the next line tells. So the last such line is
//! kept, and becomes an [`OpenTable`] once a row fits it. A line that has separators and names a
//! step or a wanted metric is taken for a header at once, since a warning may come before its first
//! row. Other lines may come between the rows too. After them, a row must be like the last one.

mod header;
mod separator;
mod table;

use serde::{Deserialize, Serialize};

use super::layout::{Layout, LayoutState, last_parts_of_paths, state_of};
use super::parts::LineFinds;
use super::parts::cells::{self, CellKind};
use super::parts::times::log_prefix_length;
use crate::metrics::lines::TextLine;
use crate::metrics::lines::progress_bars::bar_label;
use crate::metrics::observations::{SkipReason, WantedNames};
use header::{MAX_HEADER_BYTES, TableHeader};
use separator::{CellSeparator, CellSplitter};
use table::{OpenTable, TableRow};

/// A program may print tables in turns, as one for training and one for validation.
const MAX_TABLES: usize = 4;
/// A header is forgotten if its first row hasn't come within so many lines.
const MAX_LINES_BEFORE_FIRST_ROW: u32 = 20;

pub struct HeaderAndRowsLayout {
    /// The input is known to be CSV, so nothing in it is other text.
    is_only_csv: bool,
    memory: TableMemory,
    splitter: CellSplitter,
}

#[derive(Default, Serialize, Deserialize)]
pub struct TableMemory {
    /// The one with the latest header or row comes first.
    tables: Vec<OpenTable>,
    /// The line before, if it could be a header and is not among the tables.
    last_words: Option<String>,
}

impl HeaderAndRowsLayout {
    pub const NAME: &str = "tables";

    pub fn among_other_text(memory: TableMemory) -> Self {
        Self { is_only_csv: false, memory, splitter: CellSplitter::default() }
    }

    pub fn only_csv(memory: TableMemory) -> Self {
        Self { is_only_csv: true, ..Self::among_other_text(memory) }
    }

    /// If `line` is a row, moves its table to the front, and gives the row.
    fn match_row(&mut self, line: &[u8], names: &WantedNames) -> Option<TableRow> {
        let last_words = self.memory.last_words.take();
        let split = |table: &OpenTable, splitter: &mut CellSplitter| {
            let row = table.split_row(line, splitter)?;
            (self.is_only_csv || table.is_likely(&row, names)).then_some(row)
        };
        let tables = &mut self.memory.tables;
        let mut known = tables
            .iter()
            .enumerate()
            .find_map(|(index, table)| Some((index, split(table, &mut self.splitter)?)));

        let last_words = last_words.filter(|_| line.iter().any(u8::is_ascii_digit));
        let headers = last_words.map(|words| {
            TableHeader::readings_of(words.as_bytes(), self.is_only_csv, &mut self.splitter)
        });
        for header in headers.into_iter().flatten() {
            // Words with single blanks are a sentence, unless their names show otherwise.
            let is_sentence = header.separator == CellSeparator::Blank
                && header.step_column != Some(0)
                && (known.is_some() || !header.has_given_name(names));
            let table = OpenTable::new(header);
            if !is_sentence && let Some(row) = split(&table, &mut self.splitter) {
                tables.retain(|other| other.header != table.header);
                tables.push(table);
                known = Some((tables.len() - 1, row));
                break;
            }
        }

        let (index, row) = known?;
        tables[..=index].rotate_right(1);
        tables.retain(|table| table.has_rows() || table.lines_since < MAX_LINES_BEFORE_FIRST_ROW);
        tables.truncate(MAX_TABLES);
        tables[0].take(&row);
        for other in &mut tables[1..] {
            other.lines_since = other.lines_since.saturating_add(1);
        }
        Some(row)
    }

    /// True if `line`, which no table takes, stands where a row should and looks like a broken one.
    fn is_broken_row(&mut self, line: &[u8], names: &WantedNames) -> bool {
        let Some(table) = self.memory.tables.first() else { return false };
        if table.lines_since > 0 || (names.has_list() && !table.header.has_given_name(names)) {
            return false;
        }
        let text = table.header.cells_part(line);
        let separator = match table.header.separator {
            CellSeparator::WideGap => CellSeparator::Blank,
            CellSeparator::Bar
                if cells::BarCells::split(line, text).is_some_and(|row| row.is_cut) =>
            {
                return true;
            }
            separator => separator,
        };
        let cells = self.splitter.split(separator, line, text);
        let kinds: Vec<_> = cells.into_iter().map(|cell| CellKind::of(&line[cell])).collect();
        let count = |kind| kinds.iter().filter(|own| **own == kind).count();
        let numbers = count(CellKind::Numeric);
        match separator {
            CellSeparator::Delimiter(_) if self.is_only_csv || kinds.len() > 1 => numbers > 0,
            _ => kinds.first() == Some(&CellKind::Numeric) && numbers > count(CellKind::Text),
        }
    }

    /// Takes a line that is no row, and may be a header.
    fn note_other_line(&mut self, line: &[u8], names: &WantedNames) {
        let text = &line[log_prefix_length(line)..];
        let tables = &mut self.memory.tables;
        tables.retain_mut(|table| {
            table.lines_since = table.lines_since.saturating_add(1);
            let is_wanted = !names.has_list() || is_telling(&table.header, names);
            is_wanted && (table.has_rows() || table.lines_since < MAX_LINES_BEFORE_FIRST_ROW)
        });
        if !could_be_header(text, self.is_only_csv) {
            return;
        }
        self.memory.last_words = Some(String::from_utf8_lossy(line).into_owned());
        let has_separator = text.iter().any(|byte| b",;\t|\xe2".contains(byte))
            || memchr::memmem::find(text.trim_ascii(), b"  ").is_some();
        if !has_separator && !self.is_only_csv {
            return;
        }
        let mut readings =
            TableHeader::readings_of(line, self.is_only_csv, &mut self.splitter).into_iter();
        if let Some(header) = readings.next().filter(|header| is_telling(header, names)) {
            tables.retain(|other| other.header != header && other.has_rows());
            tables.insert(0, OpenTable::new(header));
            tables.truncate(MAX_TABLES);
        }
    }
}

impl Layout for HeaderAndRowsLayout {
    fn read_line(&mut self, line: &TextLine, names: &WantedNames, finds: &mut LineFinds) {
        // A line of pairs is neither a header nor a row, and most lines that get here are such.
        let has_pairs = finds.all.iter().any(|find| find.value.is_ok());
        if has_pairs && !self.is_open() {
            return;
        }
        // A row or a header may be the label of a progress bar.
        let (line, is_final) = bar_label(line.bytes).unwrap_or((line.bytes, true));
        let is_empty = line.iter().all(|byte| b" \t,;\"".contains(byte));
        if is_empty || cells::is_border(&line[log_prefix_length(line)..]) {
            return;
        }
        if let Some(row) = self.match_row(line, names) {
            if is_final {
                self.memory.tables[0].report(line, &row, names, finds);
            }
        } else if !has_pairs && self.is_broken_row(line, names) {
            finds.skip = Some(SkipReason::BadRow);
        } else {
            self.note_other_line(line, names);
        }
    }

    /// A table with none of the listed names may still give the step for the next one.
    fn cues(&self, names: &WantedNames) -> Vec<String> {
        ["poch  "].into_iter().chain(last_parts_of_paths(names)).map(str::to_owned).collect()
    }

    fn is_open(&self) -> bool {
        !self.memory.tables.is_empty() || self.memory.last_words.is_some()
    }

    fn state(&self) -> Option<LayoutState> {
        state_of(Self::NAME, &self.memory)
    }
}

/// True if the names alone show that this is a header that matters.
fn is_telling(header: &TableHeader, names: &WantedNames) -> bool {
    header.step_column.is_some() || header.has_given_name(names)
}

/// A quick test, which rules out nearly every line of a log.
fn could_be_header(text: &[u8], is_only_csv: bool) -> bool {
    let has_pair = || text.contains(&b'=') || memchr::memmem::find(text, b": ").is_some();
    // In a table of aligned columns a name may end in a number, as `DataLoader 0` does.
    let has_number_in_sentence = || {
        text.windows(2).any(|pair| pair[0] == b' ' && pair[1].is_ascii_digit())
            && memchr::memmem::find(text, b"  ").is_none()
            && !text.iter().any(|byte| b",;\t|\xe2".contains(byte))
    };
    text.len() <= MAX_HEADER_BYTES && (is_only_csv || !(has_pair() || has_number_in_sentence()))
}
