//! Finds the step that a line names.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memchr2_iter;

use crate::bytes::{
    count_digits, count_leading, count_trailing, is_blank, split_last_letters, split_letters,
};
use crate::number;
use crate::observations::{NameFinder, Step};
use crate::vocabulary::is_among;

/// What a program counts its progress in, from the coarsest to the finest. The finest one wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum StepUnit {
    Round,
    Epoch,
    Iteration,
    Step,
}

/// [`STEMS`] must find each of these too.
const UNITS: [(&str, StepUnit); 7] = [
    ("step", StepUnit::Step),
    ("epoch", StepUnit::Epoch),
    ("iter", StepUnit::Iteration),
    ("iteration", StepUnit::Iteration),
    ("itr", StepUnit::Iteration),
    ("round", StepUnit::Round),
    ("episode", StepUnit::Round),
];
const UNIT_PREFIXES: [&str; 6] =
    ["train/", "trainer/", "global_", "train_", "training_", "current_"];
/// After one of these words, a unit's number is a rate or a limit.
const RATE_WORDS: [&str; 5] = ["per", "every", "each", "max", "total"];

/// What may stand between the word for a unit and its count.
const COUNT_PUNCTUATION: &[u8] = b" \t=:'\"[#";

/// Finds the words for a step's unit, in lower case, with a capital, and in upper case.
static STEMS: LazyLock<NameFinder> = LazyLock::new(|| {
    let stems = "step Step STEP poch POCH iter Iter ITER itr Itr round Round ROUND isode ISODE";
    NameFinder::new(&Vec::from_iter(stems.split(' ').map(str::to_owned)))
});

impl StepUnit {
    /// The unit that a name such as `Epoch` or `global_step` stands for.
    #[inline]
    pub fn named(mut name: &[u8]) -> Option<Self> {
        // Most words are ruled out by their last two letters.
        let last_two = name.last_chunk::<2>()?.map(|letter| letter.to_ascii_lowercase());
        if !matches!(&last_two, b"ep" | b"ch" | b"er" | b"on" | b"tr" | b"nd" | b"de") {
            return None;
        }
        for prefix in UNIT_PREFIXES {
            if let Some((start, rest)) = name.split_at_checked(prefix.len())
                && start.eq_ignore_ascii_case(prefix.as_bytes())
            {
                name = rest;
            }
        }
        let is_named = |(word, _): &&(&str, Self)| name.eq_ignore_ascii_case(word.as_bytes());
        UNITS.iter().find(is_named).map(|(_, unit)| *unit)
    }

    /// As [`Self::named`], with the further names that only a table's column has.
    pub fn of_column(name: &[u8]) -> Option<Self> {
        match name {
            b"#" | b"total_timesteps" | b"time/total_timesteps" => Some(Self::Step),
            _ => Self::named(name.strip_suffix(b"s").unwrap_or(name)),
        }
    }

    /// A step with a fraction is the time that a step took. Only epochs come in fractions.
    pub fn allows(self, step: Step) -> bool {
        self == Self::Epoch || matches!(step, Step::Whole(_))
    }
}

/// A step with the word for its unit before it.
pub struct NamedStep {
    pub step: Step,
    unit: StepUnit,
    /// Where that word begins and ends.
    start: usize,
    end: usize,
}

impl NamedStep {
    /// The first count in the finest unit that `line` names, in any case and with any usual
    /// punctuation: `step=3`, `'epoch': 0.5`, `Epoch [3/10]`, `Iter(train) [50/100]`.
    pub fn find(line: &[u8]) -> Option<Self> {
        let mut finest: Option<Self> = None;
        // The word for each unit holds a `p` or an `r`, and these are rare enough to search for.
        let hits = memchr2_iter(b'p', b'P', line).chain(memchr2_iter(b'r', b'R', line));
        for hit in hits.filter(|hit| is_in_unit(line, *hit)) {
            let Some(found) = Self::around(line, hit) else { continue };
            if found.unit == StepUnit::Step {
                return Some(found);
            }
            if finest.as_ref().is_none_or(|finest| found.unit > finest.unit) {
                finest = Some(found);
            }
        }
        finest
    }

    /// The step whose word holds the byte at `at`.
    fn around(line: &[u8], at: usize) -> Option<Self> {
        /// Longer than any word for a unit. It bounds the time that a long word takes.
        const MAX_WORD_BYTES: usize = 32;
        let is_in_name = |byte: &u8| byte.is_ascii_alphabetic() || matches!(byte, b'_' | b'/');
        let mut start =
            at - count_trailing(&line[at.saturating_sub(MAX_WORD_BYTES)..at], is_in_name);
        start += count_leading(&line[start..], |byte| !byte.is_ascii_alphabetic());
        let end = at + count_leading(&line[at..line.len().min(at + MAX_WORD_BYTES)], is_in_name);
        let unit = StepUnit::named(&line[start..end]).filter(|_| begins_counter(&line[..start]))?;
        let step = leading_count(&line[end..]).filter(|step| unit.allows(*step))?;
        Some(Self { step, unit, start, end })
    }

    /// True if the line announces what follows, as `Epoch 3/9` does. `step=3` and `Epoch 3 done`
    /// may just as well close what came before.
    pub fn is_heading(&self, line: &[u8]) -> bool {
        let rest = &line[self.end..];
        matches!(rest, [b' ', b'0'..=b'9' | b'[' | b'#', ..])
            && !rest.iter().any(u8::is_ascii_alphabetic)
    }

    /// True if the count doesn't say where training is now. It is a setting within a call such as
    /// `Namespace(lr=0.1, epoch=100)`, and it looks back in `best epoch: 2`.
    pub fn is_elsewhere(&self, line: &[u8]) -> bool {
        let before = &line[..self.start];
        if before.windows(4).any(|word| word.eq_ignore_ascii_case(b"best")) {
            return true;
        }
        let bracket = memchr::memrchr2(b'(', b')', before);
        bracket.is_some_and(|at| matches!(&line[..=at], [.., b'A'..=b'Z' | b'a'..=b'z', b'(']))
    }
}

/// A quick test of many lines. It is true if any of them has a [`NamedStep`], and seldom otherwise.
pub fn may_name_step(text: &[u8]) -> bool {
    let is_before_digit = |stem: Range<usize>| {
        let (_, rest) = split_letters(&text[stem.end..]);
        matches!(
            rest.iter().find(|byte| !COUNT_PUNCTUATION.contains(byte)),
            Some(b'0'..=b'9' | b'(')
        )
    };
    let mut stems = std::iter::successors(STEMS.find(text, 0), |stem| STEMS.find(text, stem.end));
    stems.any(is_before_digit)
}

/// True if the `p` or `r` at `at` stands between the letters that it has in the word for a unit.
#[inline]
fn is_in_unit(line: &[u8], at: usize) -> bool {
    let letter = |at: Option<usize>| at.and_then(|at| line.get(at)).map(u8::to_ascii_lowercase);
    matches!(letter(at.checked_sub(1)), Some(b'e' | b't')) || letter(Some(at + 1)) == Some(b'o')
}

/// True if a counter's name can follow `before`.
fn begins_counter(before: &[u8]) -> bool {
    match before {
        // Counters that are joined by slashes, as in `epoch=0/global_step=40`.
        [.., b'0'..=b'9', b'/'] => true,
        [.., b'0'..=b'9' | b'_' | b'-' | b'/'] => false,
        [text @ .., b' '] => !is_among(&RATE_WORDS, split_last_letters(text).1),
        _ => true,
    }
}

/// The count that `text` begins with, after any punctuation and a phase in parentheses. `3/10` is
/// the third step, but `12s` and `1,000` are no counts.
pub fn leading_count(mut text: &[u8]) -> Option<Step> {
    if let [b'(', inside @ ..] = text {
        let ([_, _, _, ..], [b')', rest @ ..]) = split_letters(inside) else { return None };
        text = rest;
    }
    let text = &text[count_leading(text, |byte| COUNT_PUNCTUATION.contains(byte))..];
    let (digits, rest) = text.split_at(number::length(text));
    let has_total = matches!(rest, [b'/', b'0'..=b'9' | b' ', ..] | [b' ', b'/', ..]);
    let has_unit = matches!(rest, [b'a'..=b'z' | b'%', ..]);
    let is_count = has_total || (number::read(text).is_ok() && !has_unit);
    if is_count && digits.first().is_some_and(u8::is_ascii_digit) {
        Step::parse(digits)
    } else {
        None
    }
}

/// The step of a line that begins with `[7]`, `[7/50]` or `7:`, as those of boosting libraries do.
pub fn unnamed_step(line: &[u8]) -> Option<Step> {
    let text = line.trim_ascii_start();
    let (is_in_brackets, text) = text.strip_prefix(b"[").map_or((false, text), |rest| (true, rest));
    let (digits, mut rest) = text.split_at(count_digits(text));
    if let (true, [b'/', total @ ..]) = (is_in_brackets, rest) {
        rest = &total[count_digits(total)..];
    }
    let closing = if is_in_brackets { b']' } else { b':' };
    if matches!(rest, [first, next, ..] if *first == closing && is_blank(next)) {
        Step::parse(digits)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_finest_unit_wins_and_a_duration_or_a_limit_is_no_step() {
        for (line, expected) in [
            ("epoch 1 accuracy=0.8", Some(Step::Whole(1))),
            ("Epoch [1/5], Step [100/600], Loss: 0.3", Some(Step::Whole(100))),
            ("Epoch 3:  50%|", Some(Step::Whole(3))),
            ("round 9, epoch 1, iter: 15", Some(Step::Whole(15))),
            ("Iter(train) [ 50/100]", Some(Step::Whole(50))),
            ("epoch=0/micro_step=160/global_step=40", Some(Step::Whole(40))),
            ("loss=1 global_step=9007199254740993", Some(Step::Whole(9_007_199_254_740_993))),
            ("{'loss': 0.6, 'epoch': 0.5}", Some(Step::Fraction(0.5))),
            ("{'loss': '0.6', 'epoch': '1.0'}", Some(Step::Whole(1))),
            ("58ms/step - 3 left", None),
            ("time per step: 5, epoch: 12s, step(ms): 7, max iter 9", None),
            ("steps=3 max_step=9 epochs=4 epoch_time=2 step=1,000 writer 3", None),
        ] {
            assert_eq!(
                NamedStep::find(line.as_bytes()).map(|found| found.step),
                expected,
                "{line}"
            );
        }
    }
}
