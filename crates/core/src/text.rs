//! Text on its way in and out: [`decoded`] for a file that a person hands over, and [`printable`]
//! and [`clip`] for users' text that is shown.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Reads a file as UTF-8. A byte-order mark at its start is dropped, and if that is the mark of
/// UTF-16, the rest is converted. All other bytes pass unchanged, valid or not.
pub fn decoded(file: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(file)
}

/// Spells out control characters and those that change the direction of writing, so that the text
/// can't steer a terminal or forge a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    let needs_escape =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(needs_escape) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if needs_escape(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    Cow::Owned(shown)
}

/// Cuts text to at most `bytes` bytes, with an ellipsis where it was cut.
pub fn clip(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return Cow::Borrowed(text);
    }
    match bytes.checked_sub('…'.len_utf8()) {
        Some(room) => Cow::Owned(format!("{}…", &text[..text.floor_char_boundary(room)])),
        None => Cow::Borrowed(""),
    }
}

/// The words on one line, quoted where a shell would need that.
pub fn command_line(words: &[String]) -> String {
    let words: Vec<_> = words.iter().map(|word| shell_quoted(word)).collect();
    printable(&words.join(" ")).into_owned()
}

/// A word as a shell would need it.
pub fn shell_quoted(word: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_alphanumeric() || "_-+=./:,@%*".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''")).into()
}

/// The first `max` names with commas between them, and a count of the rest.
pub fn listed(names: &[&str], max: usize) -> String {
    if names.len() <= max {
        return names.join(", ");
    }
    format!("{} and {} more", names[..max].join(", "), names.len() - max)
}

/// A number of bytes in the units of Kubernetes' limits, such as `64 MiB` or `1.5 GiB`.
pub fn size(bytes: u64) -> String {
    let units = ["bytes", "KiB", "MiB", "GiB", "TiB"];
    let power = (bytes.max(1).ilog2() as usize / 10).min(units.len() - 1);
    let amount = bytes as f64 / (1_u64 << (10 * power)) as f64;
    format!("{} {}", crate::usage::rounded(amount, i32::from(amount < 100.0)), units[power])
}

/// A message without its digits. Two messages that differ only in their numbers then compare equal.
pub fn without_digits(text: &str) -> String {
    text.replace(|c: char| c.is_ascii_digit(), "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}é"), r"a\u{1b}[2J\nb\u{202e}é");
    }

    #[test]
    fn clipping_keeps_whole_characters_within_the_limit() {
        assert_eq!(clip("ééé", 6), "ééé");
        assert_eq!(clip("éééé", 6), "é…");
        assert_eq!(clip("abc", 2), "");
    }
}
