//! Reads the settings that a program prints as it starts, to keep them as the run's parameters.
//!
//! Only what is plainly a dump counts: a call such as `Namespace(…)` or `TrainingArguments(…)`, a
//! dictionary, or lines of `name: value` as Hydra prints them. Any other pair may be a time or a
//! process id, which would make equal runs seem to differ.

use regex::regex;
use serde::{Deserialize, Serialize};
use trialtap_core::goal::Measure;
use trialtap_core::provenance::{Parameters, nested_name};

use crate::bytes::is_line_end;
use crate::layouts::parts::times::log_prefix_length;
use crate::lines::strip_escapes;
use crate::vocabulary::{Sense, Word, is_measure};

/// Only so much of the output's start is read.
const MAX_OUTPUT_BYTES: usize = 256 << 10;
const MAX_DUMP_BYTES: usize = 64 << 10;
const MAX_SETTINGS: usize = 512;
const MAX_TEXT_BYTES: usize = 128;
const MAX_DEPTH: usize = 8;

type Pairs = Vec<(String, String)>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct DumpReader {
    /// The first value of each name.
    pub settings: Parameters,
    bytes_read: usize,
    /// A call or a dictionary whose brackets are still open, and whether a word has announced it.
    open: Option<(String, bool)>,
    /// The lines of `name: value` in a row so far, and the names above them with their indentation.
    block: Pairs,
    parents: Vec<(usize, String)>,
}

impl DumpReader {
    /// Takes whole lines of output.
    pub fn read(&mut self, output: &[u8]) {
        let mut scratch = Vec::new();
        for line in output.split_inclusive(is_line_end) {
            if self.bytes_read > MAX_OUTPUT_BYTES {
                return self.finish();
            }
            self.bytes_read += line.len();
            let line = strip_escapes(line, &mut scratch);
            let message = match log_prefix_length(line) {
                0 => line,
                prefix => line.get(prefix + 1..).unwrap_or_default(),
            };
            self.read_line(String::from_utf8_lossy(message).trim_end());
        }
    }

    pub fn finish(&mut self) {
        self.end_block();
        self.open = None;
    }

    fn read_line(&mut self, line: &str) {
        // The second half of CRLF is an empty line too, so only other text ends a block.
        if line.is_empty() || (self.open.is_none() && self.add_to_block(line)) {
            return;
        }
        self.end_block();
        let continued = self.open.take().map(|(text, is_announced)| (text + line, is_announced));
        let Some((text, is_announced)) = continued.or_else(|| opening_in(line)) else { return };
        // Only a line with a closing bracket can end a dump, and few of a long one's lines have one.
        if line.contains([')', '}'])
            && let Some(items) = items(&text)
        {
            let mut pairs = Pairs::new();
            flatten("", &items, 0, &mut pairs);
            if is_announced || !pairs.iter().any(is_reported) {
                self.keep(pairs, is_announced);
            }
        } else if text.len() < MAX_DUMP_BYTES && (is_announced || line.ends_with([',', '{'])) {
            self.open = Some((text, is_announced));
        }
    }

    /// False unless the line is `name: value`, an item of a list, or Megatron's `name .... value`.
    fn add_to_block(&mut self, line: &str) -> bool {
        let text = line.trim_start();
        let indentation = line.len() - text.len();
        if let (Some(item), Some((_, parent))) = (text.strip_prefix("- "), self.parents.last()) {
            match self.block.last_mut().filter(|(name, _)| name == parent) {
                Some((_, list)) if list.len() <= MAX_TEXT_BYTES => *list += &format!(" {item}"),
                Some(_) => {}
                None => self.block.push((parent.clone(), item.to_owned())),
            }
            return true;
        }
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        let (name, rest) = text.split_at(text.find(|c| !is_in_name(c)).unwrap_or(text.len()));
        let after_dots = || Some(rest.strip_prefix(" ...")?.trim_start_matches('.'));
        let value = rest.strip_prefix(':').or_else(after_dots);
        let is_pair = |value: &&str| {
            let is_apart = value.is_empty() || value.starts_with(' ');
            let is_one_value = !value.contains(": ")
                && !value.contains(['=', '|'])
                && !value.ends_with(['{', '(']);
            is_apart && is_one_value && name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        };
        let Some(value) = value.filter(is_pair).map(str::trim) else { return false };
        self.parents.retain(|(own, _)| *own < indentation);
        let name = nested_name(self.parents.last().map_or("", |(_, parent)| parent), name);
        // A heading such as `Config:` is no part of the names under it.
        let is_heading = self.block.is_empty() && Word::of(name.as_bytes()).is(Sense::Dump);
        match value {
            "" if is_heading || name.len() > MAX_TEXT_BYTES => {}
            "" => self.parents.push((indentation, name)),
            _ if self.block.len() < MAX_SETTINGS => {
                self.block.push((name, unquoted(value).to_owned()))
            }
            _ => {}
        }
        true
    }

    fn end_block(&mut self) {
        self.parents.clear();
        let block = std::mem::take(&mut self.block);
        self.keep(block, false);
    }

    /// Pairs that no word has announced must show by their names that they are settings.
    fn keep(&mut self, pairs: Pairs, is_announced: bool) {
        let is_chosen = |(name, _): &&(String, String)| {
            let last = name.rsplit('.').next().unwrap_or_default();
            Word::within(name.as_bytes()).is(Sense::Setting)
                || ["lr", "learning_rate", "optimizer", "dataset", "name"].contains(&last)
        };
        let is_result = |(name, value): &&(String, String)| {
            !is_announced
                && value.contains('.')
                && Measure::of(name).is_some_and(|it| !it.is_partial)
        };
        let (chosen, results) = (pairs.iter().filter(is_chosen), pairs.iter().filter(is_result));
        if !is_announced && chosen.count() < 2 + results.count() {
            return;
        }
        for (name, value) in pairs.iter().filter(|pair| !is_result(pair)) {
            let last = name.rsplit('.').next().unwrap_or_default();
            let is_about_process =
                Word::of(last.as_bytes()).is(Sense::AboutProcess) || value.contains(" at 0x");
            let fits =
                name.len().max(value.len()) <= MAX_TEXT_BYTES && self.settings.len() < MAX_SETTINGS;
            if fits && !is_about_process && self.settings.get(name).is_none() {
                self.settings.set(name, value);
            }
        }
    }
}

/// Whether a dictionary with this pair is a report of training, as Transformers prints one.
fn is_reported((name, value): &(String, String)) -> bool {
    let is_counter_or_result = Word::of(name.as_bytes()).is(Sense::Counter) || is_measure(name);
    is_counter_or_result && name != "rank" && value.parse::<f64>().is_ok()
}

/// The line from the bracket that opens a dump, and whether a word announces that. An indented line
/// is source code in a traceback, and one with `+` is a command that a shell shows.
fn opening_in(line: &str) -> Option<(String, bool)> {
    let at = line.find(['(', '{']).filter(|_| !line.starts_with([' ', '\t', '+']))?;
    let announcement = || {
        regex!(
            r"(?i-u)(?:namespace|arg(?:ument)?s|config(?:uration)?|cfg|options|settings|h(?:yper)?param(?:eter)?s)(?:\($|[ :=]*\{$)"
        )
    };
    let is_announced = at > 0 && announcement().is_match(&line[..=at]);
    (is_announced || line.starts_with('{')).then(|| (line[at..].to_owned(), is_announced))
}

/// What stands between the commas of the brackets that `text` begins with. None while those are open.
fn items(text: &str) -> Option<Vec<&str>> {
    let (mut found, mut start, mut depth, mut quote) = (Vec::new(), 1, 0, None);
    let mut characters = text.char_indices();
    while let Some((at, c)) = characters.next() {
        match (quote, c) {
            (Some(_), '\\') => drop(characters.next()),
            (Some(open), _) => quote = Some(open).filter(|open| *open != c),
            (None, '\'' | '"') if !text[..at].ends_with(char::is_alphanumeric) => quote = Some(c),
            (None, '(' | '{' | '[') => depth += 1,
            (None, ')' | '}' | ']' | ',') if depth == 1 => {
                found.push(text[start..at].trim());
                start = at + 1;
                if c != ',' {
                    return Some(found);
                }
            }
            (None, ')' | '}' | ']') => depth -= 1,
            (None, _) => {}
        }
    }
    None
}

/// Adds the pairs among the [`items`] of a dump. Nested names are joined by dots.
fn flatten(parent: &str, own_items: &[&str], depth: usize, pairs: &mut Pairs) {
    for item in own_items {
        let Some((name, value)) = item.split_once(['=', ':']) else { continue };
        let (name, value) = (unquoted(name.trim()), value.trim());
        if name.is_empty() || name.contains([' ', '\'', '"', '(']) {
            continue;
        }
        let (name, before) = (nested_name(parent, name), pairs.len());
        let inner = value.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
        if inner.starts_with(['(', '{']) && depth < MAX_DEPTH {
            flatten(&name, &items(inner).unwrap_or_default(), depth + 1, pairs);
        }
        if pairs.len() == before {
            pairs.push((name, unquoted(value).to_owned()));
        }
    }
}

fn unquoted(text: &str) -> &str {
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('\'').or_else(|| inside('"')).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_dump_gives_settings() {
        for (output, expected) in [
            (
                "Namespace(lr=0.1, loss=0.0, a='x, y', b=[1, 2])Namespace(",
                "lr=0.1 loss=0.0 a=x, y b=[1, 2]",
            ),
            ("args Namespace(o=Opt(lr=1), local_rank=3, f=<function f at 0x7>)", "o.lr=1"),
            ("INFO - TrainingArguments(\nseed=7,\nx={'a': None},\n)\nn=5", "seed=7 x.a=None"),
            ("config: {\n  \"a\": {\"b\": 1},\n  \"c\": \"d\"\n}", "a.b=1 c=d"),
            ("{'lr': 0.1,\n 'seed': 1}", "lr=0.1 seed=1"),
            (
                "[2027-01-04 13:57:15,422][m][INFO] - model:\n  dim: 8\n  at:\n  - 1\n  - 2\nseed: 1\nloss: 0.5\nlr: 2\nepochs: 3",
                "model.dim=8 model.at=1 2 seed=1 lr=2 epochs=3",
            ),
            ("Config:\r\n  lr: 1\r\n  seed: 2\r\n\r\nepoch 1\r\n", "lr=1 seed=2"),
            ("  lr ...... 0.1\n  seed .... 3", "lr=0.1 seed=3"),
            ("{'loss': '1.5', 'learning_rate': '0.1', 'num_tokens': '280', 'epoch': '0.4'}", ""),
            (
                "{'train_runtime': 2, 'learning_rate': 0.1, 'num_tokens': 280, 'train_loss': 0.4}",
                "",
            ),
            ("{'loss': '0', 'learning_rate': '0.1', 'num_tokens': '280'}", ""),
            ("epoch: 1\nlr: 0.1\nloss: 0.5\ndevice: cpu\ntook: 3s", ""),
            ("    config = LlamaConfig(vocab_size=len(v))\nLinear(in_features=4)", ""),
        ] {
            let mut reader = DumpReader::default();
            output.split_inclusive('\n').for_each(|line| reader.read(line.as_bytes()));
            reader.finish();
            let pairs = reader.settings.iter().map(|(name, value)| format!("{name}={value}"));
            assert_eq!(pairs.collect::<Vec<_>>().join(" "), expected, "{output}");
        }
    }
}
