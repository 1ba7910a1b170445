//! A header and its rows: CSV, TSV, and tables whose columns blanks or bars part.
//!
//! Any line of words could be a header, and only the next line tells. So the last such line is
//! kept, and becomes an [`OpenTable`] once a row fits it. A line that has separators and names a
//! step or a wanted metric is taken for a header at once, since a warning may come before its first
//! row. Other lines may come between the rows too. After them, a row must be like the last one.

mod census;
mod header;
mod separator;
mod table;

use std::ops::Range;

use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::Layout;
use super::parts::LineFinds;
use super::parts::cells::{self, CellKind};
use super::parts::times::log_prefix_length;
use crate::lines::progress_bars::bar_label;
use crate::lines::{ByShape, TextLine};
use crate::observations::{SkipReason, WantedNames};
pub use census::LineCensus;
use census::has_step_word;
use header::{MAX_HEADER_BYTES, TableHeader, spellings};
use separator::CellSeparator;
use table::{OpenTable, TableRow};

/// A program may print tables in turns, as one for training and one for validation.
const MAX_TABLES: usize = 4;
/// A table is forgotten after so many other lines, unless it has had a row with a wanted metric.
const MAX_LINES_BETWEEN: u32 = 20;

pub struct HeaderAndRowsLayout<'a> {
    /// The input is known to be CSV, so nothing in it is other text.
    pub is_only_csv: bool,
    pub memory: &'a mut TableMemory,
    pub censuses: &'a mut ByShape<LineCensus>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TableMemory {
    /// The one with the latest header or row comes first.
    tables: Vec<OpenTable>,
    /// The line before if it could be a header, and else empty.
    last_words: String,
}

impl HeaderAndRowsLayout<'_> {
    /// If `line` is a row, moves its table to the front, and gives the row.
    fn match_row(
        &mut self,
        line: &[u8],
        census: &LineCensus,
        names: &WantedNames,
    ) -> Option<TableRow> {
        // A row of mostly text is believed only right after its header or another row.
        let is_rich = census.is_rich_in_numbers() || (self.is_only_csv && census.numbers > 0);
        let Self { is_only_csv, memory: TableMemory { tables, last_words }, .. } = self;
        let split = |table: &OpenTable| {
            let may_fit = !(census.has_pair && table.header.separator.is_blanks());
            let row = may_fit.then(|| table.split_row(line))??;
            (*is_only_csv || table.is_likely(&row, names)).then_some(row)
        };
        let mut candidates =
            tables.iter().enumerate().filter(|(_, table)| is_rich || table.lines_since == 0);
        let mut found = candidates.find_map(|(index, table)| Some((index, split(table)?)));

        let is_under_header = matches!(found, Some((index, _)) if tables[index].lines_since == 0);
        let mut headers = Vec::new();
        if is_rich && !is_under_header && !last_words.is_empty() {
            headers = TableHeader::readings_of(last_words.as_bytes(), *is_only_csv, names);
        }
        for header in headers {
            // Words with single blanks are a sentence, unless their names show otherwise.
            let is_sentence = header.separator == CellSeparator::Blank
                && header.step_column != Some(0)
                && (found.is_some() || !header.has_given_name(names));
            let table = OpenTable::new(header, names);
            if !is_sentence && let Some(row) = split(&table) {
                tables.retain(|other| other.header != table.header);
                tables.push(table);
                found = Some((tables.len() - 1, row));
                break;
            }
        }

        let (index, row) = found?;
        last_words.clear();
        tables[..=index].rotate_right(1);
        tables.truncate(MAX_TABLES);
        for table in tables.iter_mut() {
            table.lines_since = table.lines_since.saturating_add(1);
        }
        tables[0].take(&row);
        Some(row)
    }

    /// True if `line`, which no table takes, stands where a row should and looks like a broken one.
    fn is_broken_row(&mut self, line: &[u8], census: &LineCensus) -> bool {
        let expects_row = |it: &&OpenTable| {
            it.lines_since == 0 && it.is_wanted && (it.has_rows() || census.is_rich_in_numbers())
        };
        let Some(table) = self.memory.tables.first().filter(expects_row) else { return false };
        let text = table.header.cells_part(line);
        let (own, is_cut) = (table.header.separator, |row: cells::BarCells| row.is_cut);
        if own == CellSeparator::Bar && cells::BarCells::split(line, text).is_some_and(is_cut) {
            return true;
        }
        let separator = if own.is_blanks() { CellSeparator::Blank } else { own };
        let cells = separator.split(line, text);
        let kinds: Vec<_> = cells.into_iter().map(|cell| CellKind::of(&line[cell])).collect();
        let count = |kind| kinds.iter().filter(|own| **own == kind).count();
        let numbers = count(CellKind::Numeric);
        if matches!(separator, CellSeparator::Delimiter(_)) && (self.is_only_csv || kinds.len() > 1)
        {
            return numbers > 0;
        }
        kinds.first() == Some(&CellKind::Numeric) && numbers > count(CellKind::Text)
    }

    /// Takes a line that is no row, and may be a header.
    fn note_other_line(
        &mut self,
        line: &[u8],
        census: &LineCensus,
        names: &WantedNames,
        finds: &mut LineFinds,
    ) {
        let TableMemory { tables, last_words } = &mut *self.memory;
        tables.retain_mut(|table| {
            table.lines_since = table.lines_since.saturating_add(1);
            (table.is_wanted && table.has_rows()) || table.lines_since < MAX_LINES_BETWEEN
        });
        last_words.clear();
        // What follows a line of several names is under that header, whether we can read it or not.
        if !tables.is_empty() && has_names_in_columns(line) {
            tables.retain(|table| table.header.step_column.is_some());
        }
        if !census.could_be_header(self.is_only_csv) {
            let is_header = census.numbers == 0 && !census.has_pair && census.has_separator;
            let is_too_long = is_header && line.len() > MAX_HEADER_BYTES;
            return finds.skip = is_too_long.then_some(SkipReason::LongHeader);
        }
        // `line` may be only the label of a bar, and so end before some of the names.
        let has_name = finds.given_names.iter().any(|name| name.end <= line.len())
            || spellings(names).any(|name| memmem::find(line, name.as_bytes()).is_some());
        // A header with no wanted name matters too, if its rows could pass for another table's.
        if has_name || !names.has_list() || !tables.is_empty() {
            last_words.push_str(&String::from_utf8_lossy(line));
        }
        let has_cells = census.has_separator || self.is_only_csv;
        if !has_cells || !(has_name || has_step_word(&line[log_prefix_length(line)..])) {
            return;
        }
        let first_reading =
            TableHeader::readings_of(line, self.is_only_csv, names).into_iter().next();
        let is_telling = |header: &TableHeader| {
            header.separator != CellSeparator::Blank
                && (header.step_column.is_some() || header.has_given_name(names))
        };
        if let Some(header) = first_reading.filter(is_telling) {
            tables.retain(|other| other.header != header && other.has_rows());
            tables.insert(0, OpenTable::new(header, names));
            tables.truncate(MAX_TABLES);
        }
    }
}

/// True if `line` begins with three words that wide gaps part.
fn has_names_in_columns(line: &[u8]) -> bool {
    let cells = cells::split_at_blanks(line, &line[..line.len().min(200)], 2);
    let is_name = |cell: &Range<usize>| {
        line[cell.clone()].first().is_some_and(u8::is_ascii_alphabetic)
            && !line[cell.clone()].contains(&b':')
    };
    cells.get(..3).is_some_and(|first| first.iter().all(is_name))
}

impl Layout for HeaderAndRowsLayout<'_> {
    fn read_line(&mut self, line: &TextLine, names: &WantedNames, finds: &mut LineFinds) {
        // A line of pairs is neither a header nor a row, and most lines that get here are such.
        let has_pairs = finds.all.iter().any(|find| find.value.is_ok() && !find.is_spaced);
        if has_pairs && !self.is_open() {
            return;
        }
        // A row or a header may be the label of a progress bar.
        let label = bar_label(line.bytes);
        let shape = line.shape.filter(|_| label.is_none());
        let (line, is_final) = label.unwrap_or((line.bytes, true));
        let message = &line[log_prefix_length(line)..];
        let is_empty = line.iter().all(|byte| b" \t,;\"".contains(byte));
        if is_empty || cells::is_border(message) {
            return;
        }
        let census = *self.censuses.get(shape, || LineCensus::of(line));
        if let Some(row) = self.match_row(line, &census, names) {
            if is_final {
                self.memory.tables[0].report(line, &row, names, finds);
            }
        } else if !has_pairs && self.is_broken_row(line, &census) {
            finds.skip = Some(SkipReason::BadRow);
        } else {
            let has_log_prefix = message.len() < line.len();
            let census = if has_log_prefix { LineCensus::of(message) } else { census };
            self.note_other_line(line, &census, names, finds);
        }
    }

    /// A table with none of the listed names may still give the step for the next one.
    fn cues(&self, names: &WantedNames) -> Vec<String> {
        spellings(names).chain(["poch  ".to_owned()]).collect()
    }

    fn is_open(&self) -> bool {
        !self.memory.tables.is_empty() || !self.memory.last_words.is_empty()
    }
}
