//! Writes one filter that reads several names, each as a sample line has it.

use std::ops::Range;

use indexmap::IndexSet;
use trialtap_core::spec::Filter;
use trialtap_core::text::printable;

use crate::diagnosis::likeness::mentions;
use crate::diagnosis::nearby_number::value_after;
use crate::number;

const PLAIN_NAME: &str = r"[\w./@-]+";
const PLAIN_NUMBER: &str = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?";
/// [`Filter::expects_digit_groups`] knows a filter with this by its `,\d{3}`.
const GROUPED_NUMBER: &str = r"\d{1,3}(?:,\d{3})+(?:\.\d+)?";
const USUAL_SEPARATOR: &str = r"\s*[=:]\s*";

/// A name with its value, as one line has them.
#[derive(Clone)]
pub struct FilterTarget {
    pub name: String,
    pub line: String,
    /// The value that the filter must read.
    pub value: String,
    /// A pattern for what stands between the two.
    separator: String,
    is_grouped: bool,
}

impl FilterTarget {
    /// `None` if `line` doesn't have `name` with a number that is clearly its value.
    pub fn find(name: &str, line: &str) -> Option<Self> {
        Self::find_with(name, line, value_after)
    }

    /// `locate` finds the value in the text after the name.
    pub fn find_with(
        name: &str,
        line: &str,
        locate: impl Fn(&[u8]) -> Option<Range<usize>>,
    ) -> Option<Self> {
        let exact = mentions(line.as_bytes(), name)
            .into_iter()
            .filter(|at| line.get(at.clone()) == Some(name));
        let (after_name, value) = exact
            .map(|at| &line[at.end..])
            .find_map(|rest| Some((rest, locate(rest.as_bytes())?)))?;
        let printed = after_name.get(value.clone())?;
        Some(Self {
            name: name.to_owned(),
            line: line.to_owned(),
            value: printed.replace(',', ""),
            separator: separator_pattern(after_name.get(..value.start)?),
            is_grouped: printed.contains(','),
        })
    }
}

/// A filter for `targets`. Filters replace the format, so it also reads `others` in the usual way.
/// With `is_beside_filters` it reads no other name, which the user's own filters may read already.
pub fn write_filter(
    targets: &[FilterTarget],
    others: &[&str],
    is_beside_filters: bool,
) -> Option<Filter> {
    let mut separators: Vec<_> = targets.iter().map(|target| target.separator.as_str()).collect();
    // The first alternative that matches wins, so the most particular one must come first.
    separators.sort_by_key(|separator| std::cmp::Reverse(separator.len()));
    if !others.is_empty() && !is_beside_filters {
        separators.retain(|separator| ![r"\s*=\s*", r"\s*:\s*"].contains(separator));
        separators.push(USUAL_SEPARATOR);
    }

    let target_names = targets.iter().map(|target| target.name.as_str());
    let names = if is_beside_filters {
        let names: Vec<_> = target_names.map(regex::escape).collect();
        format!(r"(?:^|[^\w./@-])({})", names.join("|"))
    } else {
        let is_plain = |name: &&str| {
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_./@-".contains(&byte))
        };
        let (plain, unusual): (Vec<_>, Vec<_>) =
            target_names.chain(others.iter().copied()).partition(is_plain);
        let mut names: IndexSet<_> = unusual.into_iter().map(regex::escape).collect();
        names.extend((!plain.is_empty()).then(|| PLAIN_NAME.to_owned()));
        format!("({})", Vec::from_iter(names).join("|"))
    };
    let number = if targets.iter().any(|target| target.is_grouped) {
        format!("{GROUPED_NUMBER}|{PLAIN_NUMBER}")
    } else {
        PLAIN_NUMBER.to_owned()
    };
    let written = format!("{names}{}({number})", alternatives(separators));
    printable(&written).parse().ok()
}

fn alternatives(patterns: Vec<&str>) -> String {
    let distinct: IndexSet<_> = patterns.into_iter().collect();
    match Vec::from_iter(distinct)[..] {
        [only] => only.to_owned(),
        ref several => format!("(?:{})", several.join("|")),
    }
}

/// A pattern for `text` in which the blanks round its marks may differ, and so may its numbers.
/// Those in brackets may not, since they tell series apart, as in `AP [IoU=0.50] = 0.56`.
fn separator_pattern(text: &str) -> String {
    let mut pieces = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let is_in_brackets = rest.contains([')', ']']);
        let length = if first.is_ascii_digit() && !is_in_brackets {
            pieces.push(r"[\d.eE+-]+".to_owned());
            number::length(rest.as_bytes())
        } else {
            let word_bytes = rest
                .find(|c: char| {
                    !c.is_ascii_alphanumeric() || (c.is_ascii_digit() && !is_in_brackets)
                })
                .unwrap_or(rest.len());
            let length = word_bytes.max(first.len_utf8());
            pieces.push(regex::escape(&rest[..length]));
            length
        };
        rest = rest[length..].trim_start();
    }
    if pieces.is_empty() { r"\s+".to_owned() } else { format!(r"\s*{}\s*", pieces.join(r"\s*")) }
}
