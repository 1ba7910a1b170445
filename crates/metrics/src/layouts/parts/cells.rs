//! Cuts a line of a table into cells, and reads the number in a cell.

use std::ops::Range;

use super::wrapped_number;
use crate::bytes::{count_leading, first_char, is_blank, range_within};
use crate::number::{self, NoValue};

/// All characters for drawing boxes begin with one of these pairs of bytes.
const BOX_DRAWING: [[u8; 2]; 2] = [[0xe2, 0x94], [0xe2, 0x95]];
const BOX_BARS: [&str; 3] = ["│", "┃", "║"];

/// What a cell holds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CellKind {
    /// Nothing, or a dash in place of a value.
    Empty,
    /// What begins as a number or stands for one, such as `0.5`, `3/50`, `nan` or `None`.
    Numeric,
    Text,
}

impl CellKind {
    pub fn of(cell: &[u8]) -> Self {
        if cell.iter().all(|byte| *byte == b'-') {
            return Self::Empty;
        }
        // Digits of another script are no label, and no number that can be read.
        if !cell[0].is_ascii() && first_char(cell).is_some_and(char::is_numeric) {
            return Self::Numeric;
        }
        let is_one_word = !cell.iter().any(|byte| b" _".contains(byte));
        match wrapped_number::read(cell) {
            Ok(_) | Err(NoValue::NotWhole | NoValue::Comma | NoValue::Cut) => Self::Numeric,
            Err(NoValue::NotFinite(_) | NoValue::Null) if is_one_word => Self::Numeric,
            Err(NoValue::NotFinite(_) | NoValue::Null | NoValue::Text) => Self::Text,
        }
    }
}

/// Where the number is that a cell of `line` holds, with at most a unit, a mark or a spread.
pub fn value_in(line: &[u8], cell: Range<usize>) -> Result<Range<usize>, NoValue> {
    let text = &line[cell];
    let number = match wrapped_number::read(text) {
        Err(_) if number::has_comma(text) => Err(NoValue::Comma),
        Err(NoValue::Text) if CellKind::of(text) == CellKind::Numeric => Err(NoValue::NotWhole),
        result => result,
    }?;
    let rest = text[range_within(text, number).end..].trim_ascii_start();
    let has_spread = ["±", "+/-", "("].iter().any(|sign| rest.starts_with(sign.as_bytes()));
    let is_wrapped = number::length(text) == 0;
    if is_wrapped || has_spread || !rest.iter().any(u8::is_ascii_digit) {
        Ok(range_within(line, number))
    } else {
        Err(NoValue::NotWhole)
    }
}

/// True for a line that only draws a border, such as `-----`, `|:--|:--|` or `├───┼───┤`.
pub fn is_border(line: &[u8]) -> bool {
    let mut rest = line;
    loop {
        rest = match rest {
            [] => return line.trim_ascii().len() >= 3,
            [b' ' | b'\t' | b'-' | b'=' | b'+' | b'|' | b':' | b'_' | b'*' | b'#', rest @ ..] => {
                rest
            }
            [first, second, _, rest @ ..] if BOX_DRAWING.contains(&[*first, *second]) => rest,
            _ => return false,
        };
    }
}

/// The cells of a line that bars part.
pub struct BarCells {
    pub cells: Vec<Range<usize>>,
    /// A bar ends the line, so what came before the first bar is no cell.
    pub is_framed: bool,
    /// A bar begins the line and none ends it.
    pub is_cut: bool,
}

impl BarCells {
    /// `text` is a part of `line`. `None` if it has no bar.
    pub fn split(line: &[u8], text: &[u8]) -> Option<Self> {
        let mut cells = Vec::new();
        let mut start = 0;
        for at in memchr::memchr2_iter(b'|', BOX_DRAWING[0][0], text) {
            let is_box_bar = || BOX_BARS.iter().any(|bar| text[at..].starts_with(bar.as_bytes()));
            let bar_bytes = match text[at] {
                b'|' => 1,
                _ if is_box_bar() => BOX_BARS[0].len(),
                _ => continue,
            };
            cells.push(range_within(line, text[start..at].trim_ascii()));
            start = at + bar_bytes;
        }
        let begins_with_bar = cells.first()?.is_empty();
        let last = text[start..].trim_ascii();
        let is_framed = last.is_empty();
        if is_framed || begins_with_bar {
            cells.remove(0);
        }
        if !is_framed {
            cells.push(range_within(line, last));
        }
        Some(Self { cells, is_framed, is_cut: begins_with_bar && !is_framed })
    }
}

/// What is within the frame, if bars stand at both ends of `text` and nowhere else. Else `text`.
pub fn without_frame(text: &[u8]) -> &[u8] {
    let is_framed = text
        .trim_ascii_start()
        .first()
        .is_some_and(|first| [b'|', BOX_DRAWING[0][0]].contains(first));
    match is_framed.then(|| BarCells::split(text, text)).flatten() {
        Some(BarCells { cells, is_framed: true, .. }) if cells.len() == 1 => {
            &text[cells[0].clone()]
        }
        Some(_) | None => text,
    }
}

/// The cells of `text`, a part of `line`, that runs of at least `min_gap` blanks part. A tab always
/// parts two cells.
pub fn split_at_blanks(line: &[u8], text: &[u8], min_gap: usize) -> Vec<Range<usize>> {
    let text = text.trim_ascii();
    let mut cells = Vec::new();
    let mut start = 0;
    let mut at = 0;
    while at < text.len() {
        let gap = &text[at..at + count_leading(&text[at..], is_blank)];
        if gap.len() >= min_gap || gap.contains(&b'\t') {
            cells.push(range_within(line, &text[start..at]));
            start = at + gap.len();
        }
        at += gap.len().max(1);
    }
    cells.push(range_within(line, &text[start..]));
    cells
}
