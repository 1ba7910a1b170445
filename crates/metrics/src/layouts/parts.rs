//! What the layouts share: the [`LineFinds`] that they fill, and readers for pieces of a line.

pub mod cells;
pub mod filter_set;
pub mod steps;
pub mod times;
pub mod wrapped_number;

use std::ops::Range;

use crate::number::NoValue;
use crate::observations::{SkipReason, Step, TimeAndStep, WantedNames};

/// Where a name and its value are. The ranges are offsets into the text that was searched.
#[derive(Debug, Clone, PartialEq)]
pub struct NameValuePair {
    pub name: Range<usize>,
    pub value: Result<Range<usize>, NoValue>,
    /// All that was matched. If there is no value, it may end where one was expected.
    pub span: Range<usize>,
}

/// Where a name or a value is.
#[derive(Debug, Clone)]
pub enum FoundText {
    InLine(Range<usize>),
    /// Among the copies that [`LineFinds`] keeps, as for a name from a table's header.
    Copied(Range<usize>),
}

/// A wanted name, with its value or the reason why it has none.
#[derive(Debug, Clone)]
pub struct Find {
    pub name: FoundText,
    pub value: Result<FoundText, NoValue>,
    /// The part of the line that was matched. It ends with the value, if there is one.
    pub span: Range<usize>,
    /// The name in full, where other series may have the same short name.
    pub series: Option<FoundText>,
}

/// The finds of one line. Its memory is used again for the next.
#[derive(Default)]
pub struct LineFinds {
    /// Where the names that the user gave are in the line. They are searched for once.
    pub given_names: Vec<Range<usize>>,
    pub all: Vec<Find>,
    /// The line is a row of a table.
    pub is_row: bool,
    /// The step in that row.
    pub row_step: Option<Step>,
    /// Set by a layout that knows the time and the step better than the text shows them.
    pub time_and_step: Option<TimeAndStep>,
    /// Why the line, or a part of it, can't be read.
    pub skip: Option<SkipReason>,
    copies: String,
}

impl LineFinds {
    pub fn clear(&mut self) {
        self.given_names.clear();
        self.all.clear();
        self.copies.clear();
        self.is_row = false;
        self.row_step = None;
        self.time_and_step = None;
        self.skip = None;
    }

    #[inline]
    pub fn has_value(&self) -> bool {
        self.all.iter().any(|find| find.value.is_ok())
    }

    /// True if a find has a value, or `nan` or `inf` in its place.
    #[inline]
    pub fn has_report(&self) -> bool {
        self.all.iter().any(|find| matches!(find.value, Ok(_) | Err(NoValue::NotFinite(_))))
    }

    /// Adds a name that stands in the line.
    #[inline]
    pub fn add_pair(&mut self, pair: NameValuePair) {
        self.add(FoundText::InLine(pair.name.clone()), pair, None);
    }

    #[inline]
    fn add(&mut self, name: FoundText, pair: NameValuePair, series: Option<FoundText>) {
        self.all.push(Find {
            name,
            value: pair.value.map(FoundText::InLine),
            span: pair.span,
            series,
        });
    }

    /// Adds the pair that `pair_at` makes of each given name, unless the name is within the last
    /// pair.
    #[inline]
    pub fn add_pairs_of_given(&mut self, pair_at: impl Fn(Range<usize>) -> Option<NameValuePair>) {
        let mut from = 0;
        for index in 0..self.given_names.len() {
            let name = self.given_names[index].clone();
            if name.start >= from
                && let Some(pair) = pair_at(name)
            {
                from = pair.span.end.max(pair.name.end);
                self.add_pair(pair);
            }
        }
    }

    /// Adds a name that doesn't stand before its value.
    pub fn add_named(&mut self, name: &str, value: Result<FoundText, NoValue>, span: Range<usize>) {
        let name = self.copy(name);
        self.all.push(Find { name, value, span, series: None });
    }

    /// Adds a value whose name lies within others, such as a key within an object's key.
    ///
    /// `parts` is its path, the outermost first, and `separator` joins them when it is shown. The
    /// longest end of the path that the user has given, with `.` or `/` between its parts, is the
    /// name. If there is no such end and no list, `naming` decides.
    pub fn add_nested(
        &mut self,
        parts: &[&str],
        separator: &str,
        naming: PathNaming,
        pair: NameValuePair,
        names: &WantedNames,
    ) {
        let min_parts = if naming == PathNaming::OnlyIfGivenWhole { parts.len() } else { 1 };
        let ends = (min_parts..=parts.len()).rev().map(|count| &parts[parts.len() - count..]);
        let given =
            ends.flat_map(|end| [end.join("."), end.join("/")]).find(|end| names.is_given(end));
        let unlisted = || match naming {
            _ if names.has_list() => None,
            PathNaming::WholePath => Some(parts.join(separator)),
            PathNaming::LastPart => parts.last().map(|last| (*last).to_owned()),
            PathNaming::OnlyIfGivenWhole => None,
        };
        let Some(name) = given.or_else(unlisted) else { return };
        let name = self.copy(&name);
        let series = Some(self.copy(&parts.join(separator)));
        self.add(name, pair, series);
    }

    pub fn copy(&mut self, text: &str) -> FoundText {
        self.copies.push_str(text);
        FoundText::Copied(self.copies.len() - text.len()..self.copies.len())
    }

    /// The text of a name or a value. `None` if it is not UTF-8.
    #[inline]
    pub fn text<'a>(&'a self, found: &FoundText, line: &'a [u8]) -> Option<&'a str> {
        match found {
            FoundText::InLine(range) => str::from_utf8(&line[range.clone()]).ok(),
            FoundText::Copied(range) => Some(&self.copies[range.clone()]),
        }
    }

    /// Puts the finds of several layouts in printed order. Where two have found the same value, the
    /// later layout has the say.
    pub fn merge(&mut self) {
        self.all.reverse();
        self.all.sort_by_key(|find| find.span.end);
        self.all.dedup_by_key(|find| find.span.end);
    }
}

/// What a nested value is called if the user has given no name for it.
#[derive(Clone, Copy, PartialEq)]
pub enum PathNaming {
    WholePath,
    LastPart,
    /// The value is not collected, and a shorter end of its path doesn't stand for it.
    OnlyIfGivenWhole,
}
