//! Quotes a piece of the input in a message.

use trialtap_core::text::{clip, printable};

const MAX_QUOTED_BYTES: usize = 160;
const MAX_EXCERPT_BYTES: usize = 1024;

/// A line in backticks, made safe to show. Of a long line, the part round the byte at `at`.
pub fn quote(line: &[u8], at: usize) -> String {
    let latest_start = line.len().saturating_sub(MAX_QUOTED_BYTES);
    let start = at.saturating_sub(MAX_QUOTED_BYTES / 3).min(latest_start);
    // One byte over the limit, so that `clip` marks the cut.
    let end = line.len().min(start + MAX_QUOTED_BYTES + 1);
    let text = String::from_utf8_lossy(&line[start..end]).replace('\t', " ");
    // A character that was cut in two has become a replacement character.
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == char::REPLACEMENT_CHARACTER);
    let ellipsis = if start > 0 { "…" } else { "" };
    format!("`{ellipsis}{}`", printable(&clip(text, MAX_QUOTED_BYTES)))
}

/// Quotes a name or a value from its start.
pub fn quote_text(text: &str) -> String {
    quote(text.as_bytes(), 0)
}

/// A line that is kept to try advice on. Of a long line, the whole words round the byte at `at`.
pub fn excerpt(line: &[u8], at: usize) -> String {
    let is_gap = |byte: &u8| b" \t,".contains(byte);
    let latest_start = line.len().saturating_sub(MAX_EXCERPT_BYTES);
    let mut start = at.saturating_sub(MAX_EXCERPT_BYTES / 2).min(latest_start);
    if start > 0 {
        start += line[start..at].iter().position(is_gap).map_or(0, |gap| gap + 1);
    }
    let mut end = line.len().min(start + MAX_EXCERPT_BYTES);
    if end < line.len() {
        end = start + line[start..end].iter().rposition(is_gap).unwrap_or(0);
    }
    String::from_utf8_lossy(&line[start..end]).into_owned()
}
