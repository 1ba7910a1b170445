//! A header, with what its rows have been like. It decides whether a line is one more of them.

use std::ops::Range;

use regex::bytes::regex;
use serde::{Deserialize, Serialize};

use super::header::TableHeader;
use super::separator::CellSeparator;
use crate::bytes::range_within;
use crate::layouts::parts::cells::{self, CellKind};
use crate::layouts::parts::steps::{Count, Counters};
use crate::layouts::parts::{FoundText, LineFinds, NameValuePair, PathNaming};
use crate::number::{self, NoValue};
use crate::observations::{SkipReason, WantedNames};
use crate::vocabulary::{self, Sense, Word};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OpenTable {
    pub header: TableHeader,
    /// It has a name that the user gave, or with no list it is CSV or has a step.
    pub is_wanted: bool,
    /// Which of the first cells were text in the last row. `None` until a row has come.
    text_cells: Option<u64>,
    /// How many other lines have come since the header or the last row.
    pub lines_since: u32,
    /// A row has summed up the table, so the rows after it are only its parts.
    has_total: bool,
    /// The last label, which a table with a column of metrics' names prints only once.
    label: String,
}

/// A line that has been split to match a header.
pub struct TableRow {
    /// One for each column.
    cells: Vec<Range<usize>>,
    kinds: Vec<CellKind>,
    /// A further cell before the others, which has no column: an index, or the name of the row.
    index: Option<Range<usize>>,
}

impl TableRow {
    fn count(&self, kind: CellKind) -> usize {
        self.kinds.iter().filter(|own| **own == kind).count()
    }

    fn text_cells(&self) -> u64 {
        let first_kinds = self.kinds.iter().take(u64::BITS as usize);
        first_kinds.fold(0, |bits, kind| bits << 1 | u64::from(*kind == CellKind::Text))
    }
}

impl OpenTable {
    pub fn new(header: TableHeader, names: &WantedNames) -> Self {
        let is_csv = matches!(header.separator, CellSeparator::Delimiter(_));
        let is_wanted = header.has_given_name(names)
            || (!names.has_list() && (header.step_column.is_some() || is_csv));
        let label = String::new();
        Self { header, is_wanted, text_cells: None, lines_since: 0, has_total: false, label }
    }

    pub fn has_rows(&self) -> bool {
        self.text_cells.is_some()
    }

    /// `None` unless the line has a cell for each column, and a number.
    pub fn split_row(&self, line: &[u8]) -> Option<TableRow> {
        let columns = self.header.columns.len();
        let text = self.header.cells_part(line);
        let mut cells = self.header.separator.split(line, text);
        let mut index = None;
        match self.header.separator {
            CellSeparator::Delimiter(_) | CellSeparator::Bar => {
                while cells.len() > columns && cells.pop_if(|last| last.start == last.end).is_some()
                {
                }
            }
            _ if cells.len() == columns + 1 && self.has_room_for_index(line, &cells) => {
                index = Some(cells.remove(0));
            }
            // Wide numbers may leave only one blank between them.
            CellSeparator::WideGap if cells.len() < columns => {
                cells = CellSeparator::Blank.split(line, text);
            }
            CellSeparator::WideGap | CellSeparator::Blank => {}
        }
        // Two numbers in one cell, or a word and a fraction in any but the first, show that the
        // columns are not where the header has them.
        let word_and_fraction = || regex!(r"(?-u)^[A-Za-z]\S* -?\d+\.\d");
        let is_two = |cell: &Range<usize>| {
            let text = &line[cell.clone()];
            matches!(text[number::length(text)..], [b' ', b'0'..=b'9', ..])
                || (*cell != cells[0] && text.contains(&b' ') && word_and_fraction().is_match(text))
        };
        let is_wide = self.header.separator == CellSeparator::WideGap;
        if cells.len() != columns || (is_wide && cells.iter().any(is_two)) {
            return None;
        }
        let kinds = cells.iter().map(|cell| CellKind::of(&line[cell.clone()])).collect();
        let row = TableRow { cells, kinds, index };
        let is_sentence = self.header.separator.is_blanks()
            && row.count(CellKind::Text) > 0
            && CellSeparator::WideGap.split(line, text).len() < 2;
        (row.count(CellKind::Numeric) > 0 && !is_sentence).then_some(row)
    }

    /// True if the first of `cells` lies to the left of the whole header, and so has no column.
    fn has_room_for_index(&self, line: &[u8], cells: &[Range<usize>]) -> bool {
        let start_of_text = range_within(line, self.header.cells_part(line)).start;
        cells[0].end - start_of_text <= self.header.indentation
    }

    /// True if a row with the right count of cells is one of this table's, and not other text that
    /// happens to have that count.
    pub fn is_likely(&self, row: &TableRow, names: &WantedNames) -> bool {
        let numbers = row.count(CellKind::Numeric);
        let texts = row.count(CellKind::Text);
        let is_next_line = self.lines_since == 0;
        if self.text_cells == Some(row.text_cells()) && (is_next_line || numbers > texts) {
            return true;
        }
        // A word in the column of steps shows a row of another table.
        let has_word_for_step =
            self.header.step_column.is_some_and(|at| row.kinds[at] == CellKind::Text);
        if has_word_for_step && self.header.separator.is_blanks() {
            return false;
        }
        match self.header.separator {
            CellSeparator::Blank => is_next_line && numbers > texts,
            _ if !is_next_line => !self.has_rows() && texts <= 1 && numbers > texts,
            CellSeparator::WideGap => numbers >= texts,
            CellSeparator::Delimiter(_) | CellSeparator::Bar => {
                numbers > texts
                    || row.cells.len() == 2
                    || self.header.step_column.is_some()
                    || self.header.has_given_name(names)
            }
        }
    }

    /// Between semicolons, the one comma of `0,81` can only mark decimals.
    fn has_decimal_comma(&self, cell: &[u8]) -> bool {
        self.header.separator == CellSeparator::Delimiter(b';')
            && !cell.contains(&b'.')
            && number::parse(&String::from_utf8_lossy(cell).replacen(',', ".", 1)).is_some()
    }

    /// Notes that `row` is the table's latest.
    pub fn take(&mut self, row: &TableRow) {
        self.text_cells = Some(row.text_cells());
        self.lines_since = 0;
    }

    /// Adds the row's step, and the values of its wanted columns.
    pub fn report(
        &mut self,
        line: &[u8],
        row: &TableRow,
        names: &WantedNames,
        finds: &mut LineFinds,
    ) {
        let cell_at = |at: usize| &line[row.cells[at].clone()];
        let text_at = |at: usize| {
            str::from_utf8(cell_at(at)).ok().filter(|it| !it.contains(char::is_control))
        };
        let mut counters = Counters::default();
        for &(at, unit) in &self.header.counters {
            let count = Count::read(unit, cell_at(at));
            count.into_iter().for_each(|count| counters.add(count));
            if count.is_none() && row.kinds[at] == CellKind::Numeric && !cell_at(at).is_ascii() {
                finds.skip = Some(SkipReason::NotWhole);
            }
        }
        finds.row = Some(counters);
        let has_step = counters.finest.is_some();
        let key_label = |at: usize| {
            let is_word = |cell: &&str| row.kinds[at] == CellKind::Text || !cell.contains('.');
            let key = Word::of(self.header.columns[at].name.as_bytes());
            let prefix = (key.is(Sense::Rank) && has_step).then_some("rank");
            let prefix = prefix.or(key.is(Sense::DataKey).then_some(""))?;
            text_at(at).filter(is_word).map(|cell| format!("{prefix}{cell} "))
        };
        let keyed = Vec::from_iter((0..row.cells.len()).map(key_label));
        finds.row_labels = Some(finds.copy(&String::from_iter(keyed.iter().flatten().cloned())));
        // The classes in a report of scikit-learn's may be numbers.
        let class = row.index.clone().filter(|_| self.header.column_among(&["support"]).is_some());
        let class = class.and_then(|cell| str::from_utf8(&line[cell]).ok());
        let mut label = label_of(line, row).or(class);
        if let Some((name_at, value_at)) = self.header.name_and_value_columns() {
            if let Some(label) = label.filter(|label| Some(*label) != text_at(name_at)) {
                label.clone_into(&mut self.label);
            }
            let cell = row.cells[value_at].clone();
            let value = cells::value_in(line, cell.clone());
            let pair = NameValuePair { name: cell.clone(), value, span: cell };
            let parts = [&self.label, text_at(name_at).unwrap_or_default()];
            return finds.add_nested(&parts, "/", PathNaming::LastPart, pair, names);
        }
        let senses = label.map(|label| Word::of(label.as_bytes())).unwrap_or_default();
        let (is_total, is_split) = (senses.is(Sense::Total), senses.phase().is_some());
        let is_part = self.has_total && label.is_some() && !is_total;
        self.has_total |= is_total;
        // In a table of two columns, the label names the metric.
        let is_named_by_label =
            row.cells.len() == 2 && row.index.is_none() && !is_split && !names.has_list();

        for (index, column) in self.header.columns.iter().enumerate() {
            let cell = row.cells[index].clone();
            let is_counter = has_step && self.header.counters.iter().any(|(at, _)| *at == index);
            // A table that is folded repeats its columns, and so has a label for each repeat.
            let (kind, first_name) = (row.kinds[index], &self.header.columns[0].name);
            if index > 0 && kind == CellKind::Text && column.name == *first_name {
                label = text_at(index);
            }
            let is_label = label.is_some_and(|label| label.as_ptr() == cell_at(index).as_ptr())
                || (keyed[index].is_some() && !names.is_given(&column.name));
            if is_label || kind == CellKind::Empty || !column.name.contains(char::is_alphabetic) {
                continue;
            }
            // Text in place of a number is worth a finding here, as it isn't after `loss=`.
            let value = match kind {
                CellKind::Text => Err(NoValue::NotWhole),
                _ if self.has_decimal_comma(cell_at(index)) => Ok(cell.clone()),
                CellKind::Numeric | CellKind::Empty => cells::value_in(line, cell.clone()),
            };
            let span = cell.start..value.as_ref().map_or(cell.end, |value| value.end);
            let label = label.filter(|_| !is_counter);
            match (label, column.group.as_deref()) {
                (None, None) if names.contains(&column.name) => {
                    finds.add_named(&column.name, value.map(FoundText::InLine), span);
                }
                (None, None) => {}
                (Some(label), _) if is_named_by_label => {
                    finds.add_named(label, value.map(FoundText::InLine), span);
                }
                (label, group) => {
                    let parts: Vec<_> =
                        label.into_iter().chain(group).chain([&*column.name]).collect();
                    let is_main_row = is_total || (has_step && !is_split);
                    let naming = match group {
                        _ if is_part => PathNaming::OnlyIfGivenWhole,
                        None if is_main_row => PathNaming::LastPart,
                        _ => PathNaming::WholePath,
                    };
                    let pair = NameValuePair { name: cell, value, span };
                    finds.add_nested(&parts, "/", naming, pair, names);
                }
            }
        }
    }
}

/// The text that says which series a row belongs to: a word such as `val` in any cell, or else any
/// text in the first.
fn label_of<'a>(line: &'a [u8], row: &TableRow) -> Option<&'a str> {
    let text_of = |cell: &Range<usize>| &line[cell.clone()];
    let mut cells = row.index.iter().chain(&row.cells).map(text_of);
    let first = cells.clone().next().filter(|cell| CellKind::of(cell) == CellKind::Text);
    let label = cells.find(|cell| Word::of(cell).phase().is_some()).or(first)?;
    let is_label = |label: &&str| {
        !label.contains(char::is_control) && !vocabulary::is_log_level(label.as_bytes())
    };
    str::from_utf8(label).ok().filter(is_label)
}
