//! Tells by its name and its line whether a value seems to be a metric or a setting.

use super::line_context::LineContext;
use crate::bytes::{count_leading, is_in_word, skip_blanks};
use crate::layouts::parts::Find;
use crate::number;
use crate::observations::Role;
use crate::vocabulary::{Sense, Word, is_measure};

/// The role of a value whose name the user has not given, and that has no series yet.
pub fn role_of(
    name: &str,
    value: &str,
    find: &Find,
    line: &LineContext,
    is_among_settings: bool,
) -> Role {
    let is_count = is_count(value);
    let is_variable = is_count && name.contains('_') && !name.contains(char::is_lowercase);
    let is_chosen = Word::within(name.as_bytes()).is(Sense::Setting) || is_variable;
    let word = Word::of(name.as_bytes());
    let is_about_process = word.is(Sense::AboutProcess) || (word.is(Sense::Process) && is_count);
    // An error's code, or a count in a sentence such as `speed: 198 iterations in 2 minutes`.
    let after = line.line.bytes.get(find.span.end..).unwrap_or_default();
    let is_in_sentence = matches!(after, [b' ', b'a'..=b'z', ..]) && !after.contains(&b'=');
    let is_after_bar = line.frame.as_ref().is_some_and(|frame| frame.end < find.span.start);
    match (is_result(name, value), is_among_settings) {
        _ if name.starts_with("--") => Role::Setting,
        (true, false) => Role::Metric,
        (true, true) => Role::Lone,
        _ if is_about_process || (is_among_settings && is_chosen) => Role::Setting,
        (false, true) => Role::AmongSettings,
        _ if line.is_report && !(is_chosen && is_after_bar) => Role::Metric,
        _ if find.is_spaced => Role::Spaced,
        _ if is_chosen || (is_count && (value.starts_with('-') || is_in_sentence)) => {
            Role::Doubtful
        }
        _ => Role::Lone,
    }
}

fn is_count(value: &str) -> bool {
    number::is_only_digits(value.trim_start_matches('-').as_bytes())
}

/// True for a value that is plainly a metric's, as `val_loss=0.3` is. A count needs a name that ends
/// as a metric's does, unlike `loss_digits=4`, and that is no error's, unlike `err=-3`.
pub fn is_result(name: &str, value: &str) -> bool {
    let last_word = name.rsplit(['_', ' ', '/']).next().unwrap_or_default();
    let ends_so = || is_measure(last_word) && !matches!(name, "err" | "error" | "return");
    is_measure(name) && (!is_count(value) || ends_so())
}

/// True for a line that only quotes: a command that `set -x` shows, or an exception's message.
pub fn is_quotation(line: &[u8]) -> bool {
    let label =
        line.strip_prefix(b"[rank").and_then(|it| it.splitn(2, |byte| *byte == b':').nth(1));
    let text = skip_blanks(label.unwrap_or(line));
    let (word, rest) = text.split_at(count_leading(text, |byte| is_in_word(byte) || *byte == b'.'));
    let is_exception =
        matches!(word, [_, .., b'E', b'r', b'r', b'o', b'r']) || word.ends_with(b"Exception");
    let pluses = count_leading(line, |byte| *byte == b'+');
    (is_exception && matches!(rest, [b':', b' ', b'A'..=b'z' | b'\'' | b'"', ..]))
        || (pluses > 0 && matches!(&line[pluses..], [b' ', b'A'..=b'z' | b'/' | b'.', ..]))
}
