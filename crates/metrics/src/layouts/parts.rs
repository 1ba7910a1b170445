//! What the layouts share: the [`LineFinds`] that they fill, and readers for pieces of a line.

pub mod cells;
pub mod compiled_filter;
pub mod names;
pub mod steps;
pub mod times;
pub mod wrapped_number;

use std::ops::Range;

use crate::number::NoValue;
use crate::observations::{SkipReason, WantedNames};
use steps::Counters;
use times::PrintedTime;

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

pub type FoundValue = Result<FoundText, NoValue>;

/// A wanted name, with its value or the reason why it has none.
#[derive(Debug, Clone)]
pub struct Find {
    pub name: FoundText,
    pub value: FoundValue,
    /// The part of the line that was matched. It ends with the value, if there is one.
    pub span: Range<usize>,
    /// The keys, the section or the row's label that it lies within, with line ends between.
    pub within: Option<FoundText>,
    /// Only blanks stand between a name that nobody gave and its number, as they do in prose.
    pub is_spaced: bool,
}

impl Find {
    /// Where the name is in the line, or would be.
    pub fn name_range(&self) -> Range<usize> {
        match &self.name {
            FoundText::InLine(range) => range.clone(),
            FoundText::Copied(_) => self.span.start..self.span.start,
        }
    }
}

/// The finds of one line. Its memory is used again for the next.
#[derive(Default, Clone)]
pub struct LineFinds {
    /// Where the names that the user gave are in the line. They are searched for once.
    pub given_names: Vec<Range<usize>>,
    pub all: Vec<Find>,
    /// The counts of a table's row, if the line is one.
    pub row: Option<Counters>,
    /// The row's cells in columns such as `dataset` or `rank`, which count for all of its values.
    pub row_labels: Option<FoundText>,
    /// Set by a layout that knows the time better than the line's start shows it.
    pub time: Option<PrintedTime>,
    /// Why the line, or a part of it, can't be read.
    pub skip: Option<SkipReason>,
    copies: String,
}

impl LineFinds {
    pub fn clear(&mut self) {
        self.given_names.clear();
        self.all.clear();
        self.copies.clear();
        (self.row, self.row_labels, self.time, self.skip) = Default::default();
    }

    /// True if the line has a number for a name, or would have had one but for a shuffle.
    pub fn may_have_report(&self) -> bool {
        !self.given_names.is_empty()
            || self.all.iter().any(|find| !matches!(find.value, Err(NoValue::Text)))
    }

    /// False if the line has a name or a value that the finds keep as a copy.
    pub fn are_all_in_line(&self) -> bool {
        self.copies.is_empty() && self.skip.is_none() && self.row.is_none() && self.time.is_none()
    }

    /// Adds a name that stands in the line.
    pub fn add_pair(&mut self, pair: NameValuePair) -> &mut Find {
        self.add(FoundText::InLine(pair.name), pair.value.map(FoundText::InLine), pair.span)
    }

    fn add(&mut self, name: FoundText, value: FoundValue, span: Range<usize>) -> &mut Find {
        self.all.push_mut(Find { name, value, span, within: None, is_spaced: false })
    }

    /// Adds the pair that `pair_at` makes of each given name, unless the name is within the last
    /// pair.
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
    pub fn add_named(&mut self, name: &str, value: FoundValue, span: Range<usize>) -> &mut Find {
        let name = self.copy(name);
        self.add(name, value, span)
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
        let spellings = |end: &[&str]| [".", "/"].map(|mark| (end.join(mark), end.len()));
        let given = ends.flat_map(spellings).find(|(end, _)| names.is_given(end));
        let unlisted = || match naming {
            _ if names.has_list() => None,
            PathNaming::WholePath => Some((parts.join(separator), parts.len())),
            PathNaming::LastPart => parts.last().map(|last| ((*last).to_owned(), 1)),
            PathNaming::OnlyIfGivenWhole => None,
        };
        let Some((name, named_parts)) = given.or_else(unlisted) else { return };
        let within = Some(self.copy(&parts[..parts.len() - named_parts].join("\n")));
        self.add_named(&name, pair.value.map(FoundText::InLine), pair.span).within = within;
    }

    pub fn copy(&mut self, text: &str) -> FoundText {
        self.copies.push_str(text);
        FoundText::Copied(self.copies.len() - text.len()..self.copies.len())
    }

    /// The text of a name or a value. `None` if it is not UTF-8.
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
