//! Notices a second number in parentheses after a value, as in `acc: 81.25 (71.90)`.
//!
//! The first is often one batch's and the second the average, so a rule may be on the wrong one.

use serde::{Deserialize, Serialize};

use crate::bytes::skip_blanks;
use crate::number;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SecondValue {
    pub name: String,
    /// The value that was read.
    pub first: String,
    pub line: String,
}

/// True if a number with a fraction, alone in parentheses, follows a value.
#[inline]
pub fn has_second_value(after_value: &[u8]) -> bool {
    let [b' ', b'(', inside @ ..] = after_value else { return false };
    let inside = skip_blanks(inside);
    let (number, rest) = inside.split_at(number::length(inside));
    number.contains(&b'.') && rest.starts_with(b")")
}
