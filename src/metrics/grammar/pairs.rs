//! The grammars `auto` and `katib`: a name, a separator and a number.

use std::ops::Range;

use super::NameFinder;
use crate::metrics::number::{self, Refusal, skip_blanks};

/// How PyTorch, MONAI, TensorFlow, JAX and NumPy print a scalar. NumPy's number types are known by their prefix.
const WRAPPERS: [&str; 7] =
    ["tensor", "metatensor", "Tensor", "tf.Tensor", "Array", "DeviceArray", "array"];
/// A longer run of a name's characters is data, such as base64.
const MAX_REPORTED_NAME_BYTES: usize = 4096;
/// What stands before a colon in an address, as in `cuda:0`.
const PLACES: [&str; 7] = ["cuda", "cpu", "gpu", "mps", "tpu", "xla", "localhost"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Auto,
    Katib,
}

#[derive(Debug, PartialEq)]
pub struct Pair<'a> {
    pub name: &'a [u8],
    pub value: Result<&'a [u8], Refusal>,
    /// From the name to the end of a number, or to the start of anything else.
    pub span: Range<usize>,
}

#[derive(Clone, Copy)]
pub enum Names<'a> {
    Listed(&'a NameFinder),
    /// Those that the grammar finds, and these, which may hold other characters.
    AnyAnd(&'a [String]),
}

impl Style {
    /// Every pair in `text` with one of `names`, in printed order.
    pub fn pairs<'a>(self, text: &'a [u8], names: Names) -> impl Iterator<Item = Pair<'a>> {
        let mut from = 0;
        std::iter::from_fn(move || {
            let pair = match names {
                Names::Listed(finder) => self.next_listed(text, from, finder),
                Names::AnyAnd(given) => self.next_of_any_name(text, from, given),
            }?;
            from = pair.span.end;
            Some(pair)
        })
    }

    fn next_listed<'a>(
        self,
        text: &'a [u8],
        mut from: usize,
        finder: &NameFinder,
    ) -> Option<Pair<'a>> {
        loop {
            let name = finder.find(text, from)?;
            // Another name may lie inside this one, as `loss` does in `val loss`.
            from = name.start + 1;
            if let Some(pair) = self.pair_at(text, name) {
                return Some(pair);
            }
        }
    }

    fn next_of_any_name<'a>(
        self,
        text: &'a [u8],
        from: usize,
        given: &[String],
    ) -> Option<Pair<'a>> {
        memchr::memchr2_iter(b'=', b':', &text[from..]).find_map(|separator| {
            let before = &text[..from + separator];
            let end = before.len()
                - before.iter().rev().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
            let ending_here = given.iter().filter(|name| text[..end].ends_with(name.as_bytes()));
            let given_pairs =
                ending_here.filter_map(|name| self.pair_at(text, end - name.len()..end));
            given_pairs.max_by_key(|pair| pair.name.len()).or_else(|| {
                let name = self.name_ending_at(text, end).filter(|name| name.start >= from)?;
                self.pair_at(text, name).filter(|pair| !is_address(text, pair))
            })
        })
    }

    /// The pair that `name` begins, if it is a whole name and a separator follows.
    #[inline]
    pub fn pair_at(self, text: &[u8], name: Range<usize>) -> Option<Pair<'_>> {
        let (before, mut rest) = (&text[..name.start], &text[name.end..]);
        if let (Self::Auto, [quote @ (b'"' | b'\''), unquoted @ ..]) = (self, rest) {
            rest = before.ends_with(&[*quote]).then_some(unquoted)?;
        }
        let (separator, rest) = match (skip_blanks(rest), self) {
            ([b'=', rest @ ..], _) => (b'=', skip_blanks(rest)),
            ([b':', rest @ ..], Self::Auto) => (b':', skip_blanks(rest)),
            _ => return None,
        };
        if self.name_character_before(text, name.start).is_some()
            || separator == b':' && is_progress(rest)
        {
            return None;
        }
        let value = if self == Self::Auto { dressed_number(rest) } else { number::read(rest) };
        let end = value.map_or(rest.as_ptr(), |number| number.as_ptr_range().end).addr()
            - text.as_ptr().addr();
        let is_code = separator == b'=' && is_formula(&text[end..]) && is_indentation(before);
        let value = if is_code { Err(Refusal::Text) } else { value };
        Some(Pair { span: name.start..end, name: &text[name], value })
    }

    /// The length of the character before `at`, if it can be part of a name.
    pub fn name_character_before(self, text: &[u8], at: usize) -> Option<usize> {
        match (self, *text[..at].last()?) {
            (_, b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' | b'_' | b'-') => Some(1),
            (Self::Katib, b'|') | (Self::Auto, b'.' | b'/' | b'@') => Some(1),
            (Self::Auto, 0x80..) => (2..=at.min(4)).find(|length| {
                let character = number::first_char(&text[at - length..at]);
                character.is_some_and(|character| {
                    character.len_utf8() == *length && character.is_alphanumeric()
                })
            }),
            _ => None,
        }
    }

    /// The name may be over the limit, so that it is reported.
    fn name_ending_at(self, text: &[u8], end: usize) -> Option<Range<usize>> {
        let earliest = end.saturating_sub(MAX_REPORTED_NAME_BYTES);
        let name = if let (Self::Auto, Some(quote @ (b'"' | b'\''))) = (self, text[..end].last()) {
            earliest + memchr::memrchr(*quote, &text[earliest..end - 1])? + 1..end - 1
        } else {
            let mut start = end;
            while let Some(length) =
                self.name_character_before(text, start).filter(|_| start > earliest)
            {
                start -= length;
            }
            start..end
        };
        let word = str::from_utf8(&text[name.clone()]).ok()?;
        (word.contains(char::is_alphabetic) && !word.contains(char::is_control)).then_some(name)
    }
}

/// tqdm's `Training:  50%|███` or `Validation: 12it [00:01`, whose label is no metric.
fn is_progress(text: &[u8]) -> bool {
    match &text[text.iter().take_while(|byte| byte.is_ascii_digit()).count()..] {
        [b'%', b'|', bar @ ..] => !bar.first().is_some_and(u8::is_ascii_alphabetic),
        rest => rest.starts_with(b"it ["),
    }
}

/// How `    loss = 0.5 * mse` goes on after its number. Python shows such lines of source in warnings and tracebacks.
fn is_formula(text: &[u8]) -> bool {
    let [b' ', b'*' | b'/' | b'+' | b'-', b' ', operand @ ..] = text else { return false };
    let (word, rest) = number::letters(operand);
    let rest = &rest
        [rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count()..];
    let is_next_pair = matches!(skip_blanks(rest), [b'=' | b':', ..]);
    operand.starts_with(b"(") || !word.is_empty() && !is_next_pair
}

fn is_indentation(before: &[u8]) -> bool {
    before.ends_with(b"  ")
        && before.iter().rfind(|byte| **byte != b' ').is_none_or(|byte| b"\n\r".contains(byte))
}

/// `cuda:0`, `train.py:12`, `10.0.0.1:80` or `INFO:root:3 files`. Only a listed name makes these a metric.
fn is_address(text: &[u8], pair: &Pair) -> bool {
    let is_place = || PLACES.iter().any(|place| pair.name.eq_ignore_ascii_case(place.as_bytes()));
    matches!(&text[pair.span.start + pair.name.len()..pair.span.end], [b':', digits @ ..] if number::is_integer(digits))
        && pair.value.is_ok()
        && (text[..pair.span.start].ends_with(b":")
            || pair.name[0].is_ascii_digit()
            || pair.name.iter().any(|byte| b"./".contains(byte))
            || is_place())
}

/// A number as it is, in quotes, or in a wrapper.
fn dressed_number(text: &[u8]) -> Result<&[u8], Refusal> {
    match text {
        [quote @ (b'"' | b'\''), inside @ ..] => {
            let end =
                memchr::memchr3(*quote, b'\n', b'\r', inside).filter(|end| inside[*end] == *quote);
            let inside = &inside[..end.ok_or(Refusal::Text)?];
            wrapped(inside).map_or_else(|| number::read_alone(inside), unwrap)
        }
        _ => wrapped(text).map_or_else(|| number::read(text), unwrap),
    }
}

/// What follows a wrapper's opening parenthesis.
fn wrapped(text: &[u8]) -> Option<&[u8]> {
    text.first().filter(|first| first.is_ascii_alphabetic())?;
    let (word, rest) = text.split_at(text.iter().take(16).position(|byte| *byte == b'(')?);
    let is_numpy =
        ["np.float", "np.int", "np.uint"].iter().any(|prefix| word.starts_with(prefix.as_bytes()));
    (is_numpy || WRAPPERS.iter().any(|wrapper| word == wrapper.as_bytes())).then(|| &rest[1..])
}

/// `0.42)`, `1., device=…)` or `[0.42])`, but not the first of several.
fn unwrap(inside: &[u8]) -> Result<&[u8], Refusal> {
    let depth = inside.iter().take_while(|byte| **byte == b'[').count();
    let number = number::read(&inside[depth..])?;
    let rest = &inside[depth + number.len()..];
    let rest = rest.strip_prefix(b".").unwrap_or(rest);
    match rest
        .split_at_checked(depth)
        .filter(|(closing, _)| closing.iter().all(|byte| *byte == b']'))
    {
        Some((_, [b')', ..] | [b',', b' ', b'a'..=b'z', ..] | [b',', b'a'..=b'z', ..])) => {
            Ok(number)
        }
        _ => Err(Refusal::NotWhole),
    }
}
