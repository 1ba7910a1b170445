//! Takes what a terminal doesn't show out of text: escape sequences and byte-order marks.

use memchr::memchr3;

use crate::bytes::count_leading;

const ESCAPE: u8 = 0x1b;
pub const BACKSPACE: u8 = 0x08;
const BELL: u8 = 0x07;
/// U+FEFF, which comes into output with any file that a Windows tool has saved, as through `cat`.
const MARK: &[u8] = "\u{feff}".as_bytes();

/// What takes the place of a sequence.
type Replacement = &'static [u8];
const NOTHING: Replacement = b"";
const SPACE: Replacement = b" ";
/// What follows is drawn over earlier text, just as after a carriage return.
const LINE_END: Replacement = b"\r";
/// One backspace stays at the end of a line that was rubbed out, as a sign of that.
const ERASED_LINE_END: Replacement = b"\x08\r";

/// `block` without its escape sequences. It is copied to `scratch` only if it has any.
///
/// Colours and window titles vanish. A move of the cursor becomes a line end: the text after it is
/// drawn elsewhere, and would otherwise run into a number before it.
pub fn strip_escapes<'a>(block: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
    let mut next_sequence = memchr3(ESCAPE, BACKSPACE, MARK[0], block);
    if next_sequence.is_none() {
        return block;
    }
    scratch.clear();
    let mut rest = block;
    while let Some(start) = next_sequence {
        scratch.extend_from_slice(&rest[..start]);
        let starts_line = matches!(scratch.last(), None | Some(b'\n' | b'\r'));
        let (length, replacement) = leading_sequence(&rest[start..], starts_line);
        scratch.extend_from_slice(replacement);
        rest = &rest[start + length..];
        next_sequence = memchr3(ESCAPE, BACKSPACE, MARK[0], rest);
    }
    scratch.extend_from_slice(rest);
    scratch
}

/// The length of the sequence that `text` begins with, and its replacement. No sequence runs past
/// the end of a line.
fn leading_sequence(text: &[u8], starts_line: bool) -> (usize, Replacement) {
    match text {
        _ if starts_line && text.starts_with(MARK) => (MARK.len(), NOTHING),
        // Within a line a mark stays, as does any other character that begins with the same byte.
        [first, ..] if *first == MARK[0] => (1, &MARK[..1]),
        [BACKSPACE, ..] => {
            let line_end = if starts_line { LINE_END } else { ERASED_LINE_END };
            (count_leading(text, |byte| *byte == BACKSPACE), line_end)
        }
        [_, b'[', ..] => control_sequence(text),
        [_, b']' | b'P' | b'X' | b'^' | b'_', ..] => control_string(text),
        // A choice of character set, which `tput sgr0` prints.
        [_, b'(' | b')', b'0'..=b'~', ..] => (3, NOTHING),
        // These restore the cursor, move it by a line, or reset the terminal.
        [_, b'8' | b'D' | b'E' | b'M' | b'c', ..] => (2, LINE_END),
        // These save the cursor, or set the keypad's mode.
        [_, b'7' | b'=' | b'>', ..] => (2, NOTHING),
        _ => (1, SPACE),
    }
}

/// Reads `ESC [`, its parameters, and the letter that says what to do.
fn control_sequence(text: &[u8]) -> (usize, Replacement) {
    let end = 2 + count_leading(&text[2..], |byte| (0x20..0x40).contains(byte));
    let parameters = &text[2..end];
    match (parameters, text.get(end)) {
        // A colour or a mode.
        (_, Some(b'm' | b'h' | b'l')) => (end + 1, NOTHING),
        // `grep --color` erases to the end of the line after each colour.
        (b"" | b"0", Some(b'K')) => (end + 1, NOTHING),
        // A move to the right.
        (_, Some(b'C')) => (end + 1, SPACE),
        (_, Some(0x40..0x7f)) => (end + 1, LINE_END),
        _ => (end, NOTHING),
    }
}

/// Reads a sequence that carries text, such as a window title or a link. If it has no terminator,
/// only its first two bytes go.
fn control_string(text: &[u8]) -> (usize, Replacement) {
    let is_inside = |byte: &u8| !matches!(*byte, BELL | ESCAPE | b'\n' | b'\r');
    let end = 2 + count_leading(&text[2..], is_inside);
    match &text[end..] {
        [BELL, ..] => (end + 1, NOTHING),
        [ESCAPE, b'\\', ..] => (end + 2, NOTHING),
        _ => (2, SPACE),
    }
}
