//! Writes a filter that reads a name as a sample line has it.

use regex::{Captures, regex};
use trialtap_core::spec::Filter;
use trialtap_core::text::printable;

use crate::diagnosis::likeness::mentions;
use crate::diagnosis::nearby_number::value_after;

const PLAIN_NUMBER: &str = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?";
/// [`Filter::expects_digit_groups`] knows a filter with this by its `,\d{3}`.
const GROUPED_NUMBER: &str = r"\d{1,3}(?:,\d{3})+(?:\.\d+)?";
const USUAL_SEPARATOR: &str = r"\s*[=:]\s*";

/// A filter for `name`, and the value that it must read from `line`. `None` unless only one number
/// can be meant. Filters replace the format, so it also reads `others` where they are plain pairs.
pub fn write_filter(name: &str, line: &str, others: &[&str]) -> Option<(Filter, String)> {
    let exact =
        mentions(line.as_bytes(), name).into_iter().filter(|at| line.get(at.clone()) == Some(name));
    let mut after_names = exact.map(|at| &line[at.end..]);
    let (after_name, value) =
        after_names.find_map(|rest| Some((rest, value_after(rest.as_bytes())?)))?;
    let printed = after_name.get(value.clone())?;
    let mut separator = separator_pattern(after_name.get(..value.start)?);
    if !others.is_empty() {
        separator = format!("(?:{separator}|{USUAL_SEPARATOR})");
    }
    let names =
        Vec::from_iter([name].iter().chain(others).map(|name| regex::escape(name))).join("|");
    let grouped = if printed.contains(',') { format!("{GROUPED_NUMBER}|") } else { String::new() };
    let written = format!(r"(?:^|[^\w./@-])({names}){separator}({grouped}{PLAIN_NUMBER})");
    Some((printable(&written).parse().ok()?, printed.replace(',', "")))
}

/// A pattern for `text` in which the blanks round its marks may differ, and so may its numbers.
/// Those in brackets may not, since they tell series apart, as in `acc (top 5): 0.56`.
fn separator_pattern(text: &str) -> String {
    let any_piece = regex!(r"(\d+(?:\.\d+)?(?:[eE][+-]?\d+)?)|[A-Za-z]+|\S");
    let pattern_of = |piece: Captures| match piece.get(1) {
        Some(number) if !text[number.end()..].contains([')', ']']) => r"[\d.eE+-]+".to_owned(),
        _ => regex::escape(&piece[0]),
    };
    let pieces = Vec::from_iter(any_piece.captures_iter(text).map(pattern_of));
    if pieces.is_empty() { r"\s+".to_owned() } else { format!(r"\s*{}\s*", pieces.join(r"\s*")) }
}
