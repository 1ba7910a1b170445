//! The header of a table: the names of its columns.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::separator::{CellSeparator, DELIMITERS};
use crate::bytes::{count_leading, is_blank};
use crate::layouts::last_parts_of_paths;
use crate::layouts::parts::cells::without_frame;
use crate::layouts::parts::steps::StepUnit;
use crate::layouts::parts::times::log_prefix_length;
use crate::number;
use crate::observations::WantedNames;
use crate::vocabulary::is_among;

/// A longer line is no header. It is part of the saved state.
pub const MAX_HEADER_BYTES: usize = 64 << 10;
/// A cell with more words is a piece of a sentence.
pub const MAX_NAME_WORDS: usize = 5;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableHeader {
    pub separator: CellSeparator,
    pub columns: Vec<TableColumn>,
    /// The columns that count, each with its unit.
    pub counters: Vec<(usize, StepUnit)>,
    /// The column that counts in the finest unit.
    pub step_column: Option<usize>,
    /// How many blanks come before the first name.
    pub indentation: usize,
    /// A logger has put its time before the header, and so it will before each row.
    pub has_log_prefix: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableColumn {
    /// Empty for a column with no name, such as an index.
    pub name: String,
    /// The `Box` of `Box(P  R)  Mask(P  R)`. It is kept only where two columns have the same name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

impl TableHeader {
    /// The ways in which `line` can be read as a header, the likeliest first.
    pub fn readings_of(line: &[u8], is_only_csv: bool, names: &WantedNames) -> Vec<Self> {
        let text = &line[log_prefix_length(line)..];
        let has_log_prefix = text.len() < line.len();
        let text = without_frame(text);
        let parse = |separator| {
            let header = Self::parse(text, separator, is_only_csv)?;
            Some(Self { has_log_prefix, ..header.with_spelling_of(names) })
        };
        let used = DELIMITERS.into_iter().filter(|delimiter| text.contains(delimiter));
        let delimited = used.filter_map(|delimiter| parse(CellSeparator::Delimiter(delimiter)));
        let delimited = delimited.max_by_key(|header| header.columns.len());
        if is_only_csv {
            let one_column = || parse(CellSeparator::Delimiter(DELIMITERS[0]));
            return Vec::from_iter(delimited.or_else(one_column));
        }
        if let Some(header) = parse(CellSeparator::Bar) {
            return vec![header];
        }
        let has_commas = delimited
            .as_ref()
            .is_some_and(|header| header.separator != CellSeparator::Delimiter(b'\t'));
        let mut readings = Vec::from_iter(delimited);
        readings.extend(parse(CellSeparator::WideGap));
        if !has_commas {
            readings.extend(parse(CellSeparator::Blank));
        }
        // A `#` may be a column of steps, or only the sign of a comment.
        if let Some(uncommented) = line.strip_prefix(b"#").filter(|rest| !rest.starts_with(b"#")) {
            readings.extend(Self::readings_of(uncommented, is_only_csv, names));
        }
        readings
    }

    /// A spreadsheet may change the case of a CSV file's names.
    fn with_spelling_of(mut self, names: &WantedNames) -> Self {
        let is_csv = matches!(self.separator, CellSeparator::Delimiter(_));
        for given in names.given().filter(|_| is_csv) {
            let alike = self.columns.iter_mut().filter(|it| it.name.eq_ignore_ascii_case(given));
            alike
                .min_by_key(|it| it.name != given)
                .into_iter()
                .for_each(|it| it.name = given.into());
        }
        self
    }

    /// The first column that has one of these names.
    pub fn column_among(&self, names: &[&str]) -> Option<usize> {
        self.columns.iter().position(|column| is_among(names, column.name.as_bytes()))
    }

    /// The columns of a table that has a metric's name in one and its value in another.
    pub fn name_and_value_columns(&self) -> Option<(usize, usize)> {
        self.column_among(&["metric", "tag", "key"]).zip(self.column_among(&["value"]))
    }

    fn parse(text: &[u8], separator: CellSeparator, is_only_csv: bool) -> Option<Self> {
        let mut cells = separator.split(text, text);
        while cells.pop_if(|last| last.start == last.end).is_some() {}
        let mut names = Vec::with_capacity(cells.len());
        for cell in cells {
            let name = String::from_utf8_lossy(&text[cell]).replace("\"\"", "\"");
            let is_sentence = name.split(' ').count() > MAX_NAME_WORDS && !is_only_csv;
            let is_clock = |it: &[u8]| matches!(it, [b'0'..=b'9', b':', b'0'..=b'9']);
            let has_clock = name.as_bytes().windows(3).any(is_clock);
            if is_sentence || has_clock || is_number(&name) || name.contains(char::is_control) {
                return None;
            }
            names.push(name);
        }
        // NumPy writes its header as a comment.
        if let Some(first) = names.first_mut()
            && let Some(name) = first.strip_prefix("# ")
        {
            *first = name.to_owned();
        }
        let min_columns = if is_only_csv { 1 } else { 2 };
        if names.len() < min_columns || !names.iter().any(|name| name.contains(char::is_alphabetic))
        {
            return None;
        }
        let unit_of =
            |(index, name): (_, &String)| Some((index, StepUnit::of_column(name.as_bytes())?));
        let counters: Vec<_> = names.iter().enumerate().filter_map(unit_of).collect();
        let step_column = counters.iter().rev().max_by_key(|(_, unit)| *unit).map(|(at, _)| *at);
        Some(Self {
            separator,
            columns: columns_named(names),
            counters,
            step_column,
            indentation: count_leading(text, is_blank),
            has_log_prefix: false,
        })
    }

    /// The part of a row's line that has the cells.
    pub fn cells_part<'a>(&self, line: &'a [u8]) -> &'a [u8] {
        without_frame(if self.has_log_prefix { &line[log_prefix_length(line)..] } else { line })
    }

    /// True if a column has a name that the user gave, or the last part of one.
    pub fn has_given_name(&self, names: &WantedNames) -> bool {
        let is_column = |name: &str| self.columns.iter().any(|column| column.name == name);
        names.given().chain(last_parts_of_paths(names)).any(is_column)
            || self.name_and_value_columns().is_some()
    }
}

/// The other texts by which a header can show that it has a given name.
pub fn spellings(names: &WantedNames) -> impl Iterator<Item = String> {
    let cases = |name: &str| {
        let (first, rest) = name.split_at(name.ceil_char_boundary(1));
        [name.to_uppercase(), name.to_lowercase(), first.to_uppercase() + rest]
    };
    let others = last_parts_of_paths(names).chain(["Metric", "metric,"]).map(str::to_owned);
    names.given().flat_map(cases).chain(others)
}

/// True for a cell such as `0.5`, `3/50`, `12ms` or `10:15:02`, but not for `95th_percentile`.
fn is_number(cell: &str) -> bool {
    const MAX_UNIT_LETTERS: usize = 4;
    number::length(cell.as_bytes()) > 0
        && cell.chars().filter(|c| c.is_alphabetic()).count() <= MAX_UNIT_LETTERS
}

/// Takes the brackets of a group of columns off their names.
fn columns_named(names: Vec<String>) -> Vec<TableColumn> {
    let mut columns = Vec::with_capacity(names.len());
    let mut open_group: Option<&str> = None;
    for name in &names {
        let mut name = name.as_str();
        if let Some((group, first)) = name.split_once('(').filter(|_| !name.contains(')')) {
            (open_group, name) = (Some(group), first);
        }
        let group = open_group.map(str::to_owned);
        if let Some(last) = name.strip_suffix(')').filter(|last| !last.contains('(')) {
            (open_group, name) = (None, last);
        }
        columns.push(TableColumn { name: name.to_owned(), group });
    }
    let mut seen = HashSet::new();
    let mut grouped = columns.iter().filter(|column| column.group.is_some());
    if grouped.all(|column| seen.insert(&column.name)) {
        for column in &mut columns {
            column.group = None;
        }
    }
    columns
}
