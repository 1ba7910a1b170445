//! What the layouts have found in one line.

use std::ops::Range;

use super::pair::NameValuePair;
use crate::number::NoValue;
use crate::observations::{SkipReason, Step, TimeAndStep, WantedNames};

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
        let value = pair.value.map(FoundText::InLine);
        self.all.push(Find {
            name: FoundText::InLine(pair.name),
            value,
            span: pair.span,
            series: None,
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
    /// The longest end of the path that the user has given, with `.` or `/` between its parts, is
    /// the name. If there is no such end and no list, `unlisted_name` is.
    pub fn add_nested(&mut self, path: NamePath, pair: NameValuePair, names: &WantedNames) {
        let NamePath { parts, separator, min_parts, unlisted_name } = path;
        let ends = (min_parts..=parts.len()).rev().map(|count| &parts[parts.len() - count..]);
        let given =
            ends.flat_map(|end| [end.join("."), end.join("/")]).find(|end| names.is_given(end));
        let unlisted = || match unlisted_name {
            _ if names.has_list() => None,
            UnlistedName::WholePath => Some(parts.join(separator)),
            UnlistedName::LastPart => parts.last().map(|last| (*last).to_owned()),
            UnlistedName::None => None,
        };
        let Some(name) = given.or_else(unlisted) else { return };
        let name = self.copy(&name);
        let series = Some(self.copy(&parts.join(separator)));
        self.all.push(Find {
            name,
            value: pair.value.map(FoundText::InLine),
            span: pair.span,
            series,
        });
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

/// A name with those that it lies within, the outermost first.
pub struct NamePath<'a> {
    pub parts: &'a [&'a str],
    /// What stands between the parts when the path is shown.
    pub separator: &'static str,
    /// A given name must have so many of the parts.
    pub min_parts: usize,
    pub unlisted_name: UnlistedName,
}

/// What a nested value is called when there is no list.
#[derive(Clone, Copy)]
pub enum UnlistedName {
    WholePath,
    LastPart,
    /// The value is not collected.
    None,
}

impl<'a> NamePath<'a> {
    /// A path of which the user may give any end.
    pub fn new(parts: &'a [&'a str], separator: &'static str, unlisted_name: UnlistedName) -> Self {
        Self { parts, separator, min_parts: 1, unlisted_name }
    }
}
