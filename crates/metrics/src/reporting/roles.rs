//! Tells by its name and its line whether a value seems to be a metric or a setting.

use super::markers::Enclosure;
use crate::bytes::{count_leading, is_in_word, skip_blanks};
use crate::number;
use crate::observations::Role;
use crate::vocabulary::{self, Sense, Word};

/// What a value's line says about it.
#[derive(Clone, Copy)]
pub struct Company<'a> {
    pub enclosure: Option<Enclosure>,
    pub is_among_settings: bool,
    /// The line has a count of training's, or a name that is plainly a metric's.
    pub is_in_report: bool,
    pub is_spaced: bool,
    /// The text after the value.
    pub after: &'a [u8],
}

/// The role of a value. `is_known` tells whether the user gave its name, or it has a series.
pub fn role_of(name: &str, value: &str, is_known: bool, company: Company) -> Role {
    let is_among_settings = company.is_among_settings || company.enclosure.is_some();
    if company.enclosure == Some(Enclosure::Settings) || name.starts_with("--") {
        return Role::Setting;
    }
    if is_known && !is_among_settings {
        return Role::Metric;
    }
    let is_count = number::is_only_digits(value.trim_start_matches('-').as_bytes());
    // An error's code, or a count in a sentence such as `speed: 198 iterations in 2 minutes`.
    let is_in_sentence =
        matches!(company.after, [b' ', b'a'..=b'z', ..]) && !company.after.contains(&b'=');
    let is_remark = is_count && (value.starts_with('-') || is_in_sentence);
    let is_variable = is_count && name.contains('_') && !name.contains(char::is_lowercase);
    let is_chosen = Word::within(name.as_bytes()).is(Sense::Setting) || is_variable;
    let word = Word::of(name.as_bytes());
    let is_about_process = word.is(Sense::AboutProcess) || (word.is(Sense::Process) && is_count);
    if is_known || is_result(name, value) {
        if is_among_settings { Role::Lone } else { Role::Metric }
    } else if is_about_process || (is_among_settings && is_chosen) {
        Role::Setting
    } else if is_among_settings {
        Role::AmongSettings
    } else if company.is_in_report {
        Role::Metric
    } else if company.is_spaced {
        Role::Spaced
    } else if is_chosen || is_remark {
        Role::Doubtful
    } else {
        Role::Lone
    }
}

/// True for a value that is plainly a metric's, as `val_loss=0.3` is. A count needs a name that ends
/// as a metric's does, unlike `loss_digits=4`, and that is no error's, unlike `err=-3`.
pub fn is_result(name: &str, value: &str) -> bool {
    let last_word =
        name.rsplit(['_', ' ', '/']).next().filter(|_| !matches!(name, "err" | "error" | "return"));
    let is_count = number::is_only_digits(value.trim_start_matches('-').as_bytes());
    vocabulary::is_measure(name.as_bytes())
        && (!is_count || last_word.is_some_and(|word| vocabulary::is_measure(word.as_bytes())))
}

/// True for a line that only quotes: a command that `set -x` shows, or an exception's message.
pub fn is_quotation(line: &[u8]) -> bool {
    let after_label =
        line.strip_prefix(b"[rank").and_then(|rest| rest.splitn(2, |byte| *byte == b':').nth(1));
    let text = skip_blanks(after_label.unwrap_or(line));
    let (word, rest) = text.split_at(count_leading(text, |byte| is_in_word(byte) || *byte == b'.'));
    let is_exception = [&b"Error"[..], b"Exception"]
        .iter()
        .any(|end| word.len() > end.len() && word.ends_with(end));
    let pluses = count_leading(line, |byte| *byte == b'+');
    (is_exception && matches!(rest, [b':', b' ', b'A'..=b'z' | b'\'' | b'"', ..]))
        || (pluses > 0 && matches!(&line[pluses..], [b' ', b'A'..=b'z' | b'/' | b'.', ..]))
}
