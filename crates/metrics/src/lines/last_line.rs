//! Decides whether a value at the end of a line with no line end can be trusted.

use crate::series::Tally;

/// Two values are compared up to this many characters from their decimal point. Beyond that, floats
/// that are printed in full vary in length anyway.
const MAX_COMPARED_BYTES: usize = 10;

/// What is known about the writer of a last line that has no line end.
#[derive(Clone, Copy)]
pub enum LastLine<'a> {
    /// The writer had finished the line, as in a saved log.
    Whole,
    /// The command ended well, but a pipeline or a script may have hidden the writer's death. The
    /// earlier values in the tally show what a whole value looks like.
    Unsure(&'a Tally),
    /// The writer failed or was killed.
    Cut,
}

impl LastLine<'_> {
    /// True if `value`, at the very end of the line, may have lost digits.
    pub fn may_have_cut(self, name: &str, value: &str) -> bool {
        match self {
            Self::Whole => false,
            Self::Unsure(earlier) => {
                earlier.latest(name).is_some_and(|latest| is_shorter(value, latest))
            }
            Self::Cut => true,
        }
    }
}

/// True if `value` lacks decimals, digits or an exponent that `earlier` had.
fn is_shorter(value: &str, earlier: &str) -> bool {
    let has_exponent = |number: &str| number.contains(['e', 'E']);
    let after_whole_part =
        |number: &str| number.find(['.', 'e', 'E']).map_or(0, |point| number.len() - point);
    match (after_whole_part(value), after_whole_part(earlier)) {
        (0, 0) => value.len() < earlier.len(),
        (own, expected) => {
            let lacks_decimals = own < expected.min(MAX_COMPARED_BYTES);
            lacks_decimals || (has_exponent(earlier) && !has_exponent(value))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_doubted_only_if_it_lacks_something_that_the_one_before_had() {
        for (earlier, cut, whole) in [
            ("25.5", "2", "9.5"),
            ("0.250", "0.12", "0.125"),
            ("100", "10", "101"),
            ("1.5e-05", "1.2345678", "1.4e-05"),
            ("1e-05", "9e-0", "9e-06"),
            ("0.12345678901234567", "0.1234", "0.123456789012345"),
        ] {
            assert_eq!(
                (is_shorter(cut, earlier), is_shorter(whole, earlier)),
                (true, false),
                "{earlier}"
            );
        }
    }
}
