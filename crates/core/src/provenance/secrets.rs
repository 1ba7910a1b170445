//! Masks secrets: those whose values the launcher knows, and those that show themselves.
//!
//! Text is masked where it comes in, as whole lines, before anything cuts, quotes or keeps it. The
//! launcher does that for the command and its output, and the collector for any other source.

use std::borrow::Cow;
use std::ops::Range;

use aho_corasick::Span;
use aho_corasick::packed::{Config, MatchKind, Searcher};
use memchr::{memchr2, memrchr2};

use super::secret_forms::{self, CUES, KEY_PREFIXES, TextKind};
use super::secret_names::{holds_secrets, is_stored_secret, longest_run, looks_random};

/// What stands in a secret's place.
pub const MASK: &str = "***";
/// A shorter value would be found all over the output, so it is masked only beside its name.
const MIN_VALUE_BYTES: usize = 6;
/// A shorter number could be a step.
const MIN_DIGITS: usize = 8;
/// At the end of a line that was cut, so much of a secret's start is masked too.
const MIN_CUT_BYTES: usize = 4;
/// A table or a logger may cut or wrap a long key. So much of its start or its end is enough.
const FRAGMENT_BYTES: usize = 10;
/// One pass over a text can search for about so many patterns.
const PATTERNS_PER_PASS: usize = 48;

/// The values to mask, and the means to find them and all other secrets. The default masks nothing,
/// and is for text that has been masked already.
#[derive(Default)]
pub struct Secrets {
    values: Vec<String>,
    /// So many patterns are values or their fragments. The cues of other secrets follow them.
    value_patterns: usize,
    searchers: Vec<Searcher>,
}

impl Secrets {
    /// The secrets of a command and its variables. `stored` names the variables that come from a
    /// Kubernetes Secret.
    pub fn of(
        words: &[String],
        variables: impl IntoIterator<Item = (String, String)>,
        stored: &[String],
    ) -> Self {
        let mut values = Vec::new();
        let mut add = |text: &str, secrets: Vec<Range<usize>>| {
            let secrets = secrets.into_iter().filter_map(|secret| text.get(secret));
            for secret in secrets {
                values.extend(spellings(secret).map(str::to_owned).chain(escapes(secret)));
            }
        };
        for (word, secrets) in words.iter().zip(secret_forms::in_command(words)) {
            add(word, secrets);
        }
        for (name, value) in variables {
            let value = value.trim();
            let mut secrets = secret_forms::in_named_value(name.as_bytes(), value.as_bytes());
            let is_stored = stored.contains(&name) && is_stored_secret(value.as_bytes());
            secrets.extend(is_stored.then_some(0..value.len()));
            add(value, secrets);
        }
        Self::from_values(values)
    }

    /// `values` are those that [`Self::values`] gave. With none, only forms and names are masked.
    pub fn from_values(mut values: Vec<String>) -> Self {
        values.retain(|value| {
            let is_number = value.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
            value.len() >= if is_number { MIN_DIGITS } else { MIN_VALUE_BYTES }
        });
        values.sort_unstable();
        values.dedup();
        let mut patterns: Vec<&[u8]> = Vec::new();
        // Of two values that begin alike, the first is found, so that must be the longer.
        for value in values.iter().rev().map(String::as_bytes) {
            if value.len() > FRAGMENT_BYTES && is_key(value) {
                patterns.extend([&value[..FRAGMENT_BYTES], &value[value.len() - FRAGMENT_BYTES..]]);
            } else {
                patterns.push(value);
            }
        }
        let value_patterns = patterns.len();
        patterns.extend(CUES.into_iter().chain(KEY_PREFIXES).map(str::as_bytes));
        let searchers = patterns.chunks(PATTERNS_PER_PASS).map(searcher).collect();
        Self { values, value_patterns, searchers }
    }

    pub fn values(&self) -> &[String] {
        &self.values
    }

    /// The words of an argv, masked.
    pub fn masked_command(&self, words: &[String]) -> Vec<String> {
        let masked =
            words.iter().zip(secret_forms::in_command(words)).map(|(word, mut secrets)| {
                secrets.extend(self.find_values(word.as_bytes()));
                String::from_utf8_lossy(&mask(word.as_bytes(), secrets)).into_owned()
            });
        masked.collect()
    }

    /// Whole lines of output, masked. They are copied only if they hold a secret.
    pub fn masked<'a>(&self, lines: &'a [u8]) -> Cow<'a, [u8]> {
        mask(lines, self.find(lines))
    }

    pub fn masked_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.masked(text.as_bytes())).into_owned()
    }

    /// A variable's value, for a parameter of any name.
    pub fn masked_variable(&self, name: &str, value: &str) -> String {
        self.masked_text(masked_if_key(&masked_value(name, value)))
    }

    /// A line whose end is missing, masked. It may end in the middle of a secret.
    pub fn masked_cut<'a>(&self, line: &'a [u8]) -> Cow<'a, [u8]> {
        let cut_values = self.values().iter().filter_map(|value| {
            let mut lengths = (MIN_CUT_BYTES..value.len().min(line.len() + 1)).rev();
            let length = lengths.find(|&length| line.ends_with(&value.as_bytes()[..length]))?;
            let place = line.len() - length..line.len();
            stands_alone(line, &place).then_some(place)
        });
        mask(line, self.find(line).into_iter().chain(cut_values).collect())
    }

    fn find_values(&self, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let hits = self.hits(text).filter(|(is_value, _)| *is_value);
        hits.map(|(_, place)| place).filter(|place| stands_alone(text, place))
    }

    fn find(&self, lines: &[u8]) -> Vec<Range<usize>> {
        let mut secrets = Vec::new();
        let mut searched = 0..0;
        for (is_value, hit) in self.hits(lines) {
            if is_value && stands_alone(lines, &hit) {
                secrets.push(hit.clone());
            }
            // Nearly every line of a language model's log speaks of tokens or a tokenizer.
            let is_term = matches!(lines[hit.start..], [b'o', b'k', b'e', b'n', b's' | b'i', ..]);
            if is_term || searched.contains(&hit.start) {
                continue;
            }
            let start = memrchr2(b'\n', b'\r', &lines[..hit.start]).map_or(0, |end| end + 1);
            let end = memchr2(b'\n', b'\r', &lines[hit.end..]).map_or(lines.len(), |n| hit.end + n);
            searched = start..end;
            let in_line = secret_forms::in_text(&lines[start..end], TextKind::Output);
            secrets.extend(in_line.into_iter().map(|place| start + place.start..start + place.end));
        }
        secrets
    }

    /// Each place where a pattern is, and whether that pattern is a value. They may overlap.
    fn hits(&self, text: &[u8]) -> impl Iterator<Item = (bool, Range<usize>)> {
        self.searchers.iter().enumerate().flat_map(move |(pass, searcher)| {
            let mut from = 0;
            std::iter::from_fn(move || {
                let hit = searcher.find_in(text, Span::from(from..text.len()))?;
                from = hit.start() + 1;
                let index = pass * PATTERNS_PER_PASS + hit.pattern().as_usize();
                let is_value = index < self.value_patterns;
                Some((is_value, if is_value { self.widen(text, hit.range()) } else { hit.range() }))
            })
        })
    }

    /// Extends a hit for as long as the text goes on as a value does that begins or ends there.
    fn widen(&self, text: &[u8], hit: Range<usize>) -> Range<usize> {
        let mut widest = hit.clone();
        for value in self.values.iter().map(String::as_bytes) {
            let ahead = text[hit.start..].iter().zip(value).take_while(|(a, b)| a == b).count();
            let before = text[..hit.end].iter().rev().zip(value.iter().rev());
            let behind = before.take_while(|(a, b)| a == b).count();
            widest = widest.start.min(hit.end - behind)..widest.end.max(hit.start + ahead);
        }
        widest
    }
}

/// The words of an argv with their own secrets masked, for one whose variables are not known.
pub fn masked_command(words: &[String]) -> Vec<String> {
    Secrets::of(words, [], &[]).masked_command(words)
}

/// A value that came from a variable or a script, masked if it looks like a key. Its name may well be
/// a neutral one, and nothing else tells that it came from a Secret.
pub fn masked_if_key(value: &str) -> &str {
    const MIN_KEY_BYTES: usize = 20;
    let is_key = longest_run(value.as_bytes()) >= MIN_KEY_BYTES
        && value.contains(|c: char| c.is_ascii_digit())
        && !value.starts_with('/')
        && !value.contains('.');
    if is_key { MASK } else { value }
}

/// The value of the parameter `name`, masked whole or in its secret parts.
pub(super) fn masked_value(name: &str, value: &str) -> String {
    // All that is nested under `secrets` is one, and so is a `pass` under any name.
    let (parents, last) = name.rsplit_once('.').unwrap_or(("", name));
    let names = parents
        .split('.')
        .filter(|parent| holds_secrets(parent.as_bytes()))
        .chain([name])
        .chain((last == "pass").then_some(last));
    // A parameter is a flag without its dashes.
    let find = |name| secret_forms::in_named_value(format!("-{name}").as_bytes(), value.as_bytes());
    let secrets = names.flat_map(find).collect();
    String::from_utf8_lossy(&mask(value.as_bytes(), secrets)).into_owned()
}

/// The packed searcher is the small part of aho-corasick, which the launcher can afford.
fn searcher(patterns: &[&[u8]]) -> Searcher {
    let build = |config: &mut Config| {
        config.match_kind(MatchKind::LeftmostFirst).builder().extend(patterns).build()
    };
    // Fat Teddy has half as many false candidates among these patterns, but needs AVX2.
    build(Config::new().only_teddy_fat(Some(true)))
        .or_else(|| build(&mut Config::new()))
        .or_else(|| build(Config::new().only_rabin_karp(true)))
        .expect("Rabin-Karp takes 128 patterns that are not empty")
}

/// The forms in which a program may print a value. It escapes quotes, backslashes and line ends in
/// its own way, so the pieces between them count too, and so does a key within a longer value.
fn spellings(value: &str) -> impl Iterator<Item = &str> {
    let lines = value.split(['\n', '\r']).map(str::trim);
    let pieces = lines.clone().flat_map(|line| line.split(['\\', '"', '\'']));
    let words = pieces.clone().flat_map(|piece| piece.split([' ', ',', '/', ':']));
    lines.chain(pieces).chain(words.filter(|word| looks_random(word.as_bytes())))
}

/// A value of one line as JSON has it, and as a URL's query and its path have it.
fn escapes(value: &str) -> impl Iterator<Item = String> {
    let json = serde_json::Value::from(value).to_string();
    let query = String::from_iter(url::form_urlencoded::byte_serialize(value.as_bytes()));
    let path = query.replace("%2F", "/").replace('+', "%20");
    let all = [json[1..json.len() - 1].to_owned(), query, path];
    all.into_iter().filter(|_| value.len() >= MIN_VALUE_BYTES && !value.contains('\n'))
}

/// Whether no piece of the value is likely to stand anywhere else, as that of a URL or a path is.
fn is_key(value: &[u8]) -> bool {
    looks_random(value) && !value.starts_with(b"/") && !value.iter().any(|it| b" :{".contains(it))
}

/// False for a value of only digits or only letters that is a part of a longer number or word.
fn stands_alone(text: &[u8], place: &Range<usize>) -> bool {
    let value = &text[place.clone()];
    let (before, after) = (text[..place.start].last(), text.get(place.end));
    if value.iter().all(u8::is_ascii_digit) {
        !before.is_some_and(|byte| byte.is_ascii_digit() || *byte == b'.')
            && !after.is_some_and(u8::is_ascii_digit)
    } else if value.iter().all(u8::is_ascii_lowercase) && !looks_random(value) {
        !after.is_some_and(|byte| byte.is_ascii_lowercase() || *byte == b'_')
    } else {
        true
    }
}

fn mask(text: &[u8], mut secrets: Vec<Range<usize>>) -> Cow<'_, [u8]> {
    if secrets.is_empty() {
        return Cow::Borrowed(text);
    }
    secrets.sort_unstable_by_key(|secret| secret.start);
    let mut masked = Vec::with_capacity(text.len());
    let mut copied = 0;
    for secret in secrets {
        if secret.start >= copied {
            masked.extend_from_slice(&text[copied..secret.start]);
            masked.extend_from_slice(MASK.as_bytes());
        }
        copied = copied.max(secret.end);
    }
    masked.extend_from_slice(&text[copied..]);
    Cow::Owned(masked)
}
