//! Values whose name is not simply the key before them, in JSON or a Python dictionary.
//!
//! - A nested value has a path: `val.loss` or `val/loss` in `{"val": {"loss": 0.5}}`.
//! - A name and a value may be two fields of one object: `{"name": "loss", "value": 0.5}`.
//!
//! An object may span lines, stand after other text, and have bare keys. So this follows quotes and
//! brackets, and is no parser of JSON.

use std::collections::HashMap;
use std::ops::Range;

use memchr::{memchr_iter, memmem};
use serde::{Deserialize, Serialize};
use trialtap_core::spec::MetricNames;

use super::parts::{FoundText, LineFinds, NameValuePair, PathNaming};
use super::separated_pair::PairSyntax;
use super::{Layout, last_parts_of_paths};
use crate::bytes::{count_leading, is_in_word, range_within, skip_blanks};
use crate::lines::TextLine;
use crate::number::NoValue;
use crate::observations::WantedNames;
use crate::vocabulary::Word;

/// A line that is nested deeper is not followed any further.
const MAX_DEPTH: usize = 16;
/// So many nested values of one line get a path, which bounds the memory that a long line takes.
const MAX_NESTED_VALUES: usize = 16_384;
/// The keys of a field that names a metric, in lower case and without `_`.
const NAME_KEYS: [&str; 5] = ["name", "key", "metric", "metricname", "tag"];
const VALUE_KEYS: [&str; 2] = ["value", "metricvalue"];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NestedObjectLayout {
    /// The objects and lists that have been opened and not closed, the outermost first.
    open: Vec<OpenBracket>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct OpenBracket {
    /// The key whose value the object or list is.
    key: Option<String>,
    /// The metric that a field has named, while its value has not come.
    metric: Option<String>,
    /// A field of this line with a value, while its name has not come.
    #[serde(skip)]
    value: Option<NameValuePair>,
}

/// A key with a number, and the keys that it lies within.
struct Member<'a> {
    parents: Vec<String>,
    key: &'a str,
    pair: NameValuePair,
}

impl NestedObjectLayout {
    /// Where the part of `line` begins that is worth following. `None` for a flat object of one
    /// line, which `separated_pair` reads alone.
    fn start_of_object(&mut self, line: &[u8]) -> Option<usize> {
        let first = skip_blanks(line).first()?;
        let can_continue =
            matches!(first, b'"' | b'\'' | b'{' | b'}' | b'[' | b']' | b'-' | b'0'..=b'9');
        if !can_continue || line[0] == b'{' {
            self.open.clear();
        }
        // The object's first line had no listed name, and so was passed over.
        if self.open.is_empty() && matches!(first, b'"' | b'\'') && line[0] == b' ' {
            self.open.push(OpenBracket::default());
        }
        if !self.open.is_empty() {
            return Some(0);
        }
        let mut braces = memchr_iter(b'{', line);
        let first_brace = braces.next()?;
        let is_flat = braces.next().is_none() && line[first_brace..].contains(&b'}');
        (!is_flat || memmem::find(line, b"alue").is_some()).then_some(first_brace)
    }

    /// Follows the brackets from `at` on. Gives the members that have a number.
    fn follow<'a>(
        &mut self,
        line: &'a [u8],
        mut at: usize,
        names: &WantedNames,
        finds: &mut LineFinds,
    ) -> Vec<Member<'a>> {
        let mut members = Vec::new();
        let mut last_key = None;
        while at < line.len() && self.open.len() <= MAX_DEPTH {
            let Some((token, end)) = token_at(line, at) else {
                match line[at] {
                    b'{' | b'[' => {
                        let key = last_key.take().map(str::to_owned);
                        self.open.push(OpenBracket { key, ..OpenBracket::default() });
                    }
                    b'}' | b']' => drop(self.open.pop()),
                    b',' => last_key = None,
                    _ => {}
                }
                at += 1;
                continue;
            };
            at = end;
            let Some(key) = as_name(&line[token.clone()]) else { continue };
            let Some(pair) = PairSyntax::Auto.pair_at(line, token) else { continue };
            last_key = Some(key);
            let is_field = self.read_field(line, key, &pair, names, finds);
            if !is_field && pair.value != Err(NoValue::Text) && members.len() < MAX_NESTED_VALUES {
                let parents = self.open.iter().filter_map(|bracket| bracket.key.clone()).collect();
                members.push(Member { parents, key, pair });
            }
        }
        members
    }

    /// Takes a field that names a metric or holds its value. True if that has given a find.
    fn read_field(
        &mut self,
        line: &[u8],
        key: &str,
        pair: &NameValuePair,
        names: &WantedNames,
        finds: &mut LineFinds,
    ) -> bool {
        let Some(object) = self.open.last_mut() else { return false };
        let is_among = |keys: &[&str]| {
            let letters =
                key.bytes().filter(|byte| *byte != b'_').map(|byte| byte.to_ascii_lowercase());
            keys.iter().any(|known| letters.clone().eq(known.bytes()))
        };
        if is_among(&VALUE_KEYS) {
            object.value = Some(pair.clone());
        } else if is_among(&NAME_KEYS) && pair.value.is_err() {
            let text = token_at(line, pair.span.end).and_then(|(text, _)| as_name(&line[text]));
            if let Some(metric) = text.filter(|metric| names.contains(metric)) {
                object.metric = Some(metric.to_owned());
            }
        }
        let (Some(metric), Some(pair)) = (&object.metric, &object.value) else { return false };
        finds.add_named(metric, pair.value.clone().map(FoundText::InLine), pair.span.clone());
        (object.metric, object.value) = (None, None);
        true
    }
}

impl Layout for NestedObjectLayout {
    fn read_line(&mut self, line: &TextLine, names: &WantedNames, finds: &mut LineFinds) {
        let Some(start) = self.start_of_object(line.bytes) else { return };
        let members = self.follow(line.bytes, start, names, finds);
        for bracket in &mut self.open {
            bracket.value = None;
        }
        if self.open.len() > MAX_DEPTH {
            self.open.clear();
        }
        if members.iter().any(|member| !member.parents.is_empty()) {
            add_paths(&members, names, finds);
        }
    }

    fn cues(&self, names: &WantedNames) -> Vec<String> {
        let mut cues: Vec<_> = last_parts_of_paths(names).map(str::to_owned).collect();
        if !cues.is_empty() {
            cues.extend(["\": {", "': {", "\": ["].map(str::to_owned));
        }
        cues
    }

    fn is_open(&self) -> bool {
        !self.open.is_empty()
    }
}

/// With no list, a nested value goes by its key alone, unless the key stands for several series or
/// lies within one such as `val`.
fn add_paths(members: &[Member], names: &WantedNames, finds: &mut LineFinds) {
    let mut first_parents: HashMap<&str, (&[String], bool)> = HashMap::new();
    for member in members {
        let (first, has_others) =
            first_parents.entry(member.key).or_insert((&member.parents, false));
        *has_others |= *first != member.parents;
    }
    for Member { parents, key, pair } in members {
        let is_split = |parent: &String| Word::of(parent.as_bytes()).phase().is_some();
        let needs_path = first_parents[key].1 || parents.iter().any(is_split);
        let naming = if needs_path { PathNaming::WholePath } else { PathNaming::LastPart };
        let parts: Vec<&str> = parents.iter().map(String::as_str).chain([*key]).collect();
        finds.add_nested(&parts, ".", naming, pair.clone(), names);
    }
}

/// The text of the quoted string or the bare word at `at`, and the offset after it.
fn token_at(line: &[u8], at: usize) -> Option<(Range<usize>, usize)> {
    let text = &line[at..];
    let first = *text.first()?;
    if first != b'"' && first != b'\'' {
        let length = count_leading(text, |byte| is_in_word(byte) || b"./@-".contains(byte));
        return (length > 0).then_some((at..at + length, at + length));
    }
    let mut end = 1;
    while end < text.len() && text[end] != first {
        end += if text[end] == b'\\' { 2 } else { 1 };
    }
    let inside = range_within(line, &text[1..end.min(text.len())]);
    Some((inside, at + text.len().min(end + 1)))
}

fn as_name(text: &[u8]) -> Option<&str> {
    let name = str::from_utf8(text).ok().filter(|name| name.len() <= MetricNames::MAX_BYTES)?;
    (name.contains(char::is_alphabetic) && !name.contains(char::is_control)).then_some(name)
}
