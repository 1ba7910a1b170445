//! Whether a last line that has no end can be trusted.

use super::Tally;

/// A float that is printed in full varies in length past this many characters from its point, so more prove nothing.
const MAX_COMPARED_BYTES: usize = 10;

/// What is known of the writer of a last line that has no end.
#[derive(Clone, Copy)]
pub enum LastLine<'a> {
    /// It had finished, as the writer of a saved log has.
    Whole,
    /// The command ended well, but a pipeline or a script may have hidden the writer's death. The earlier values show
    /// how a whole one looks.
    Unsure(&'a Tally),
    /// It failed or was killed.
    Cut,
}

impl LastLine<'_> {
    /// Whether a value at the very end of the line may have lost digits.
    pub(super) fn doubts(self, name: &str, value: &str) -> bool {
        match self {
            Self::Whole => false,
            Self::Unsure(earlier) => {
                earlier.latest(name).is_some_and(|latest| is_shorter(value, latest))
            }
            Self::Cut => true,
        }
    }
}

/// Whether `value` lacks decimals, digits or an exponent that `earlier` had.
fn is_shorter(value: &str, earlier: &str) -> bool {
    let has_exponent = |number: &str| number.contains(['e', 'E']);
    let after_whole_part =
        |number: &str| number.find(['.', 'e', 'E']).map_or(0, |point| number.len() - point);
    match (after_whole_part(value), after_whole_part(earlier)) {
        (0, 0) => value.len() < earlier.len(),
        (own, expected) => {
            own < expected.min(MAX_COMPARED_BYTES)
                || (has_exponent(earlier) && !has_exponent(value))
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
