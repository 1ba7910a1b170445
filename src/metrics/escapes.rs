//! Takes out what only steers a terminal.

use memchr::memchr2;

const ESCAPE: u8 = 0x1b;
const BACKSPACE: u8 = 0x08;
const BELL: u8 = 0x07;

/// Colours and titles vanish. Whatever moves the cursor ends the line, since the text after it is drawn elsewhere, and
/// would otherwise run into a number before it.
pub fn strip<'a>(mut block: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
    let Some(mut at) = memchr2(ESCAPE, BACKSPACE, block) else { return block };
    scratch.clear();
    loop {
        scratch.extend_from_slice(&block[..at]);
        let (length, stand_in) = sequence(&block[at..]);
        scratch.extend(stand_in);
        block = &block[at + length..];
        match memchr2(ESCAPE, BACKSPACE, block) {
            Some(next) => at = next,
            None => break,
        }
    }
    scratch.extend_from_slice(block);
    scratch
}

/// The length of the sequence that `text` begins with, and what takes its place. None runs past the end of a line.
fn sequence(text: &[u8]) -> (usize, Option<u8>) {
    let run = |from: usize, inside: fn(&u8) -> bool| {
        from + text[from..].iter().take_while(|byte| inside(byte)).count()
    };
    match text {
        [BACKSPACE, ..] => (run(0, |byte| *byte == BACKSPACE), Some(b'\n')),
        [_, b'[', ..] => {
            let end = run(2, |byte| (0x20..0x40).contains(byte));
            match (&text[2..end], text.get(end)) {
                // `grep --color` erases to the end of the line after each colour.
                (_, Some(b'm' | b'h' | b'l')) | (b"" | b"0", Some(b'K')) => (end + 1, None),
                (_, Some(b'C')) => (end + 1, Some(b' ')),
                (_, Some(0x40..0x7f)) => (end + 1, Some(b'\n')),
                _ => (end, None),
            }
        }
        [_, b']' | b'P' | b'X' | b'^' | b'_', ..] => {
            let end = run(2, |byte| !matches!(*byte, BELL | ESCAPE | b'\n' | b'\r'));
            match &text[end..] {
                [BELL, ..] => (end + 1, None),
                [ESCAPE, b'\\', ..] => (end + 2, None),
                _ => (2, Some(b' ')),
            }
        }
        // A choice of character set, which `tput sgr0` prints.
        [_, b'(' | b')', b'0'..=b'~', ..] => (3, None),
        [_, b'8' | b'D' | b'E' | b'M' | b'c', ..] => (2, Some(b'\n')),
        [_, b'7' | b'=' | b'>', ..] => (2, None),
        _ => (1, Some(b' ')),
    }
}
