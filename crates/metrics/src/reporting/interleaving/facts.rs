//! What the layouts' finds say about a line that may have been mixed.

use std::collections::HashSet;
use std::ops::Range;

use super::sketch::{RowFit, digit_layout, mix};
use crate::bytes::count_digits;
use crate::layouts::parts::LineFinds;
use crate::observations::SkipReason;

pub struct ValueFacts<'a> {
    pub line: &'a [u8],
    pub finds: &'a LineFinds,
}

impl ValueFacts<'_> {
    /// True if the line has a value, or would have had one but for a mix. Another writer's word may
    /// have run into the name or taken the value's place, or its cells may have joined the row.
    #[inline]
    pub fn may_report(&self) -> bool {
        let is_before_separator =
            |name: &Range<usize>| matches!(self.line.get(name.end), Some(b':' | b'='));
        self.finds.has_report()
            || self.row_fit().is_some()
            || (self.finds.given_names.iter().any(is_before_separator)
                && self.line.iter().any(u8::is_ascii_digit))
    }

    pub fn row_fit(&self) -> Option<RowFit> {
        match self.finds.skip {
            Some(SkipReason::BadRow) => Some(RowFit::Misfit),
            _ => self.finds.is_row.then_some(RowFit::Fits),
        }
    }

    /// A checksum of how many digits the values have before their points, and the last one after
    /// it.
    pub fn digits(&self) -> u32 {
        let values = self
            .finds
            .all
            .iter()
            .filter_map(|find| self.finds.text(find.value.as_ref().ok()?, self.line));
        let whole_digits =
            |value: &str| count_digits(value.trim_start_matches('-').as_bytes()) as u32;
        let (whole, last) =
            values.fold((0, ""), |(sum, _), value| (mix(sum, whole_digits(value)), value));
        mix(whole, digit_layout(last))
    }

    pub fn has_number_after_value(&self) -> bool {
        let last = self.finds.all.iter().rfind(|find| find.value.is_ok());
        last.is_some_and(|find| matches!(&self.line[find.span.end..], [b' ', b'0'..=b'9', ..]))
    }

    pub fn repeats_name(&self) -> bool {
        let mut names = HashSet::new();
        !self.finds.all.iter().all(|find| names.insert(self.finds.text(&find.name, self.line)))
    }
}
