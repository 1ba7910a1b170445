//! A number is read whole or not at all.

/// More than any float needs when printed in full.
const MAX_BYTES: usize = 512;

/// Why text is no value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// `nan`, `inf` or `1e999`.
    NotFinite,
    /// Its digits are part of something else, such as `0:00:12` or `1,234`.
    NotWhole,
    /// More digits may have been lost.
    Cut,
    /// `null`, `None` or `N/A`.
    Null,
    /// It doesn't begin as a number.
    Text,
}

/// The number that `text` begins with, without the punctuation or unit after it.
pub fn read(text: &[u8]) -> Result<&[u8], Refusal> {
    let (number, rest) = text.split_at(length(text));
    if number.is_empty() {
        Err(if is_nan_or_infinity(text) {
            Refusal::NotFinite
        } else if is_null(text) {
            Refusal::Null
        } else {
            Refusal::Text
        })
    } else if number.len() > MAX_BYTES || goes_on(number, rest) {
        Err(Refusal::NotWhole)
    } else if overflows(number) {
        Err(Refusal::NotFinite)
    } else {
        Ok(number)
    }
}

/// A number that is all of `text`, but for spaces and a unit.
pub fn read_alone(text: &[u8]) -> Result<&[u8], Refusal> {
    let text = text.trim_ascii();
    let number = read(text)?;
    let is_unit =
        |byte: &u8| byte.is_ascii_alphabetic() || b"%/.".contains(byte) || !byte.is_ascii();
    if text[number.len()..].iter().all(is_unit) { Ok(number) } else { Err(Refusal::NotWhole) }
}

/// How many bytes of `text` are sign, digits, fraction and exponent. A point with nothing after it is punctuation.
pub fn length(text: &[u8]) -> usize {
    let after_sign = |at: usize| at + usize::from(matches!(text.get(at), Some(b'+' | b'-')));
    let after_digits =
        |at: usize| at + text[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let start = after_sign(0);
    let point = after_digits(start);
    let mantissa = if text.get(point) == Some(&b'.') { after_digits(point + 1) } else { point };
    let has_fraction = mantissa > point + 1;
    if point == start && !has_fraction {
        return 0;
    }
    if matches!(text.get(mantissa), Some(b'e' | b'E')) {
        let digits = after_sign(mantissa + 1);
        if after_digits(digits) > digits {
            return after_digits(digits);
        }
    }
    if has_fraction { mantissa } else { point }
}

pub fn is_integer(number: &[u8]) -> bool {
    number.iter().all(u8::is_ascii_digit)
}

pub fn parse(number: &[u8]) -> Option<f64> {
    str::from_utf8(number).ok()?.parse().ok().filter(|number: &f64| number.is_finite())
}

pub fn skip_blanks(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count()..]
}

/// The character that `text` begins with, if its bytes are UTF-8.
pub fn first_char(text: &[u8]) -> Option<char> {
    text[..text.len().min(4)].utf8_chunks().next()?.valid().chars().next()
}

pub fn letters(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_alphabetic()).count())
}

fn is_nan_or_infinity(text: &[u8]) -> bool {
    let (word, _) = letters(if let [b'+' | b'-', unsigned @ ..] = text { unsigned } else { text });
    ["nan", "inf", "infinity"].iter().any(|name| word.eq_ignore_ascii_case(name.as_bytes()))
}

fn is_null(text: &[u8]) -> bool {
    ["null", "none", "n/a"]
        .iter()
        .filter_map(|word| Some((word, text.split_at_checked(word.len())?)))
        .any(|(word, (start, rest))| {
            start.eq_ignore_ascii_case(word.as_bytes()) && !rest.first().is_some_and(is_in_word)
        })
}

fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

fn overflows(number: &[u8]) -> bool {
    // Without an exponent of three digits it takes two hundred digits, so most numbers need no parsing.
    let long_exponent = matches!(number, [.., b'0'..=b'9', b'0'..=b'9', b'0'..=b'9'])
        && number.iter().any(|byte| matches!(byte, b'e' | b'E'));
    (long_exponent || number.len() > 200) && parse(number).is_none()
}

/// Whether `rest` makes `number` a part of something whose meaning is another.
fn goes_on(number: &[u8], rest: &[u8]) -> bool {
    let digit_first = |text: &[u8]| matches!(text, [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..]);
    match rest {
        // A version, a range, a file name, or how old C libraries print NaN: `1.#IND`.
        [b'.', b'0'..=b'9' | b'a'..=b'z' | b'#', ..] | [b'.', b'.', b'0'..=b'9', ..] => true,
        // Groups of digits, a decimal comma, a clock, a date or a range.
        [b',' | b'\'' | b':' | b'-', b'0'..=b'9', ..] | [b'_' | b'^', ..] => true,
        [b'A'..=b'Z' | b'a'..=b'z', ..] => is_no_unit(number, rest),
        [b' ', letter @ (b'k' | b'K' | b'M' | b'B' | b'G' | b'T'), after @ ..] => {
            is_multiplier(*letter, after)
        }
        _ => match (skip_blanks(rest), rest) {
            // `9812/10000`, `3 * 1e-4`, `2**10` and `1.5 × 10⁻⁵`.
            ([b'/' | b'*', operand @ ..] | [0xc3, 0x97, operand @ ..], _) => {
                digit_first(skip_blanks(operand.strip_prefix(b"*").unwrap_or(operand)))
            }
            (_, [0x80..=0xff, ..]) => first_char(rest).is_some_and(|next| match next {
                // Text cut to fit a terminal, or a power.
                '…' | '⁻' => true,
                // Groups of digits in some locales, or a range.
                '\u{a0}' | '\u{2009}' | '\u{202f}' | '’' | '·' | '–' => {
                    digit_first(&rest[next.len_utf8()..])
                }
                _ => next.is_numeric(),
            }),
            _ => false,
        },
    }
}

/// Whether the letter of `1.2 M` stands alone, and is not the next name or its start: `k = 3`, `K 5`, `G loss: 0.3`.
fn is_multiplier(letter: u8, after: &[u8]) -> bool {
    match after {
        [b' ' | b'\t', ..] => {
            let next = skip_blanks(after);
            let word = if b"GT".contains(&letter) {
                next.iter().take_while(|byte| is_in_word(byte)).count()
            } else {
                0
            };
            length(next) == 0 && !matches!(skip_blanks(&next[word..]), [b'=' | b':', ..])
        }
        [b'.', next, ..] => !is_in_word(next),
        [next, ..] => b"\n\r.,;|)]}\"".contains(next),
        [] => true,
    }
}

fn is_no_unit(number: &[u8], rest: &[u8]) -> bool {
    match letters(rest) {
        // A hash, a shape, `1h30m`, or Fortran's `1.0D-03`.
        (_, [b'0'..=b'9' | b'_', ..]) | (b"D" | b"d", [b'+' | b'-', b'0'..=b'9', ..]) => true,
        // An exponent without its digits, or a multiplier.
        (b"e" | b"E" | b"k" | b"K" | b"M" | b"B" | b"G" | b"T", _) => true,
        // What a shell or Python says of a program that died in the middle of this number.
        (b"Killed" | b"Terminated" | b"Aborted" | b"Segmentation" | b"Bus" | b"Traceback", _) => {
            true
        }
        ([b'x' | b'X', _, ..], _) => number == b"0",
        // `2m 13s`
        (b"d" | b"h" | b"m" | b"min", [b' ', smaller @ ..]) => {
            let (digits, unit) = smaller.split_at(length(smaller));
            !digits.is_empty() && matches!(letters(unit).0, b"h" | b"m" | b"min" | b"s")
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn punctuation_and_units_are_no_part_of_a_number() {
        let cases = "0.9.|0.9 0.9,|0.9 0.9...|0.9 91%|91 0.6+0.01|0.6 0.6±0.01|0.6 0.6+/-0.01|0.6 1.|1 1.e-05|1.e-05 \
                     -.5E+3]|-.5E+3 58ms/step|58 2.5it/s|2.5 12GB|12 3/s|3 5epochs|5 2x|2 2.5×|2.5 0.5:|0.5 007|007 \
                     0.5.Saving|0.5 0.5，|0.5 1e-999|1e-999 0.5*|0.5 3-step=4|3";
        for (text, number) in cases.split(' ').filter_map(|case| case.split_once('|')) {
            assert_eq!(read(text.as_bytes()), Ok(number.as_bytes()), "{text}");
        }
        for text in ["0.5 - 3s", "0.5 / acc", "0.5, 3", "0.5 ± 0.1", "0.5 * best", "0.5m 3 of 4"] {
            assert_eq!(read(text.as_bytes()), Ok(&b"0.5"[..]), "{text}");
        }
    }

    #[test]
    fn digits_that_are_part_of_something_else_are_refused() {
        let cases = "0:00:12|1.2.3|1,234|0,95|1_000|1'000|1\u{202f}000|2026-03-04|9812/10000|45 / 50|0xff|3fa9c2|\
                     224x224|1h30m|2m 13s|1.0D-03|1e|1e-|1.e|1.5k|7B|1.2M|10^-5|2**10|3 * 1e-4|1.5 × 10⁻⁵|10²|0.12…|\
                     -1.#IND|1..5|0.32.ckpt|1e5.2|10.0.0.1";
        for text in cases.split('|') {
            assert_eq!(read(text.as_bytes()), Err(Refusal::NotWhole), "{text}");
        }
    }

    #[test]
    fn nothing_but_a_finite_number_is_a_value() {
        for text in ["nan", "-NaN,", "+Inf", "-Infinity}", "1e999", &"9".repeat(400)] {
            assert_eq!(read(text.as_bytes()), Err(Refusal::NotFinite), "{text}");
        }
        for text in ["", "-", ".", "e5", "-.e5", "Nonesuch", "info", "--1", "−0.5", "٣"] {
            assert_eq!(read(text.as_bytes()), Err(Refusal::Text), "{text}");
        }
    }
}
