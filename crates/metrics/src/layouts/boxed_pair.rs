//! A name and a number in the cells of one row: `│ test_acc │ 0.77 │`.
//!
//! A row such as `| train/ | |` begins a section, whose name is a prefix for the indented names
//! below it. With no list, the rows of two columns under a border are read too. With a list,
//! `spaced_pair` reads those.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use trialtap_core::spec::MetricNames;

use super::parts::cells::{self, BarCells, CellKind};
use super::parts::times::log_prefix_length;
use super::parts::{FoundText, LineFinds, NameValuePair, PathNaming};
use super::{Layout, last_parts_of_paths};
use crate::bytes::{count_trailing, is_blank};
use crate::lines::TextLine;
use crate::number::NoValue;
use crate::observations::WantedNames;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BoxedPairLayout {
    /// The current section's name, and how far its row was indented.
    section: Option<(String, usize)>,
    /// Every line since the last border has had two cells.
    pub is_under_border: bool,
}

impl BoxedPairLayout {
    fn read_framed_row(
        &mut self,
        line: &[u8],
        row: &BarCells,
        names: &WantedNames,
        finds: &mut LineFinds,
    ) {
        let Some((name_cell, other_cells)) = row.cells.split_first() else { return };
        let Some(name) = name_in(line, name_cell) else { return };
        let indentation = count_trailing(&line[..name_cell.start], is_blank);
        let mut filled = other_cells.iter().filter(|cell| !cell.is_empty());
        let (value_cell, None) = (filled.next(), filled.next()) else { return };
        self.section.take_if(|(_, section_indentation)| indentation <= *section_indentation);
        let Some(value_cell) = value_cell else {
            if let Some(section) = name.strip_suffix('/') {
                self.section = Some((section.to_owned(), indentation));
            }
            return;
        };

        let mut pair = pair_of(line, name_cell, value_cell);
        if row.is_cut && pair.value.is_ok() {
            pair.value = Err(NoValue::Cut);
        }
        match &self.section {
            Some((section, _)) => {
                finds.add_nested(&[section, name], "/", PathNaming::WholePath, pair, names);
            }
            // With no frame, `INFO | 42` has this shape too.
            None if names.is_given(name)
                || (!names.has_list() && row.cells.len() == 2 && (row.is_framed || row.is_cut)) =>
            {
                finds.add_named(name, pair.value.map(FoundText::InLine), pair.span);
            }
            None => {}
        }
    }

    fn read_row_under_border(&mut self, line: &[u8], finds: &mut LineFinds) {
        let text = cells::without_frame(&line[log_prefix_length(line)..]);
        let [name_cell, value_cell] = &cells::split_at_blanks(line, text, 2)[..] else {
            self.is_under_border = false;
            return;
        };
        if let Some(name) = name_in(line, name_cell) {
            let pair = pair_of(line, name_cell, value_cell);
            finds.add_named(name, pair.value.map(FoundText::InLine), pair.span);
        }
    }
}

impl Layout for BoxedPairLayout {
    fn read_line(&mut self, line: &TextLine, names: &WantedNames, finds: &mut LineFinds) {
        let line = line.bytes;
        if cells::is_border(line) {
            *self = Self { section: None, is_under_border: !names.has_list() };
        } else if let Some(row) = BarCells::split(line, line).filter(|row| row.cells.len() > 1) {
            self.read_framed_row(line, &row, names, finds);
        } else {
            self.section = None;
            if self.is_under_border {
                self.read_row_under_border(line, finds);
            }
        }
    }

    fn cues(&self, names: &WantedNames) -> Vec<String> {
        let section_ends = ["/   ", "/  |", "/ | "];
        section_ends.into_iter().chain(last_parts_of_paths(names)).map(str::to_owned).collect()
    }

    fn is_open(&self) -> bool {
        self.section.is_some()
    }
}

/// The text of a cell, if it can be a metric's name.
fn name_in<'a>(line: &'a [u8], cell: &Range<usize>) -> Option<&'a str> {
    let text = str::from_utf8(&line[cell.clone()]).ok()?;
    let is_name = text.len() <= MetricNames::MAX_BYTES
        && CellKind::of(text.as_bytes()) == CellKind::Text
        && text.contains(char::is_alphabetic)
        && !text.contains(|c: char| c.is_control() || c == ':');
    is_name.then_some(text)
}

fn pair_of(line: &[u8], name_cell: &Range<usize>, value_cell: &Range<usize>) -> NameValuePair {
    let value = cells::value_in(line, value_cell.clone());
    let end = value.as_ref().map_or(value_cell.start, |value| value.end);
    NameValuePair { name: name_cell.clone(), value, span: name_cell.start..end }
}
