//! Parts the lines that several writers have glued together.
//!
//! Python's `print` writes its text and its line end apart. So where ranks print at once, one's
//! text may follow another's in the same line. Ranks print the same words, which shows the seam.

use memchr::memchr_iter;

use crate::bytes::{count_digits, count_leading, count_trailing, is_in_word, wording};
use crate::number;

/// A line's opening is compared up to this length.
const MAX_OPENING_BYTES: usize = 24;
/// The length of `2026-03-04`.
const DATE_BYTES: usize = 10;

/// Where a second writer's text begins in `line`: where the line's own opening comes again, right
/// after a number or to repeat all that came before.
pub fn find_seam(line: &[u8]) -> Option<usize> {
    let start = &line[..line.len().min(MAX_OPENING_BYTES)];
    let is_date = matches!(start, [b'0'..=b'9', _, _, _, b'-' | b'/', _, _, b'-' | b'/', _, _, ..]);
    let (count, text) = start.split_at(if is_date { 0 } else { count_digits(start) });
    let marks = count_leading(text, |byte| !byte.is_ascii_alphanumeric());
    let letters = count_leading(&text[marks..], u8::is_ascii_alphabetic);
    let opening = &text[..if is_date { DATE_BYTES } else { marks + letters }];
    let first = *opening.first().filter(|_| !line.starts_with(b" "))?;

    // A word comes again after a blank in many a whole line, and a bracket doesn't.
    let touches = |at: usize| matches!(first, b'[' | b'(') || !b" \t_/,".contains(&line[at - 1]);
    let from = count.len() + opening.len();
    let mut comebacks = memchr_iter(first, &line[from..]).map(|distance| from + distance);
    let again = comebacks.find(|at| line[*at..].starts_with(opening) && touches(*at))?;
    if !count.is_empty() {
        // The next writer's count has run into a value. The last value shows how long that is.
        let seam = again - count.len();
        let decimals = |text: &[u8]| count_trailing(text, u8::is_ascii_digit);
        let is_cut_right = decimals(&line[..seam]) == decimals(line);
        return (is_cut_right && number::is_only_digits(&line[seam..again]) && repeats(line, seam))
            .then_some(seam);
    }
    let word_bytes = count_trailing(&line[..again], |byte| is_in_word(byte) || *byte == b'.');
    let word = &line[again - word_bytes..again];
    // A piece of a shuffled line must stay in it, as the proof of the shuffle.
    let are_reports =
        word.contains(&b'.') && number::length(word) == word_bytes && line[again..].contains(&b'.');
    ((are_reports && letters > 2) || repeats(line, again)).then_some(again)
}

/// True if the text from `seam` on is the text before it once or more, but for its numbers.
fn repeats(line: &[u8], seam: usize) -> bool {
    let (earlier, mut later) = (&line[..seam], wording(&line[seam..]));
    earlier.iter().any(u8::is_ascii_digit)
        && !matches!(earlier.trim_ascii_end(), [.., b':' | b'='])
        && earlier.iter().any(u8::is_ascii_alphabetic)
        && wording(earlier).all(|byte| later.next() == Some(byte))
        && later.next().is_none_or(|next| Some(next) == wording(earlier).next())
}
