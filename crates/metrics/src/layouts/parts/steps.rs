//! Finds the counts by which a line says where training is.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use trialtap_core::series::Cadence;

use crate::bytes::{
    count_digits, count_leading, count_trailing, digit_runs, is_blank, range_within, skip_blanks,
    split_last_letters, split_letters,
};
use crate::number;
use crate::observations::Step;
use crate::vocabulary::{Sense, Word, is_among};

/// What a program counts its progress in, from the coarsest to the finest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum StepUnit {
    Round,
    Epoch,
    Batch,
    Iteration,
    Step,
    /// Where `step` begins again in each epoch, `global_step` goes on.
    GlobalStep,
}

const UNITS: [(&str, StepUnit); 11] = [
    ("step", StepUnit::Step),
    ("epoch", StepUnit::Epoch),
    ("iter", StepUnit::Iteration),
    ("iters", StepUnit::Iteration),
    ("iteration", StepUnit::Iteration),
    ("itr", StepUnit::Iteration),
    ("update", StepUnit::Iteration),
    ("batch", StepUnit::Batch),
    ("minibatch", StepUnit::Batch),
    ("round", StepUnit::Round),
    ("episode", StepUnit::Round),
];
/// A text that has none of these has no word for a unit.
pub const UNIT_STEMS: &str =
    "step Step STEP poch POCH iter Iter ITER itr Itr pdate atch ATCH round Round ROUND isode ISODE";
/// After one of these, a unit may also be in the plural.
const UNIT_PREFIXES: [&str; 7] =
    ["train/", "trainer/", "global_", "train_", "training_", "current_", "cur_"];
const UNIT_SUFFIXES: [&str; 3] = ["_num", "_idx", "_id"];
/// After one of these words, a unit's number is a rate, a limit or a place in the past.
const OTHER_NUMBER_WORDS: [&str; 6] = ["per", "every", "each", "max", "total", "best"];
/// What may stand between the word for a unit and its count.
const COUNT_PUNCTUATION: &[u8] = b" \t=:'\"[#";

impl StepUnit {
    /// The unit that a name such as `Epoch` or `global_step` stands for.
    pub fn named(name: &[u8]) -> Option<Self> {
        let mut word = name;
        for prefix in UNIT_PREFIXES {
            if let Some((start, rest)) = word.split_at_checked(prefix.len())
                && start.eq_ignore_ascii_case(prefix.as_bytes())
            {
                word = rest.strip_suffix(b"s").unwrap_or(rest);
            }
        }
        let word =
            UNIT_SUFFIXES.iter().find_map(|it| word.strip_suffix(it.as_bytes())).unwrap_or(word);
        let is_named = |(known, _): &&(&str, Self)| word.eq_ignore_ascii_case(known.as_bytes());
        let (_, unit) = *UNITS.iter().find(is_named)?;
        let is_global = unit == Self::Step && matches!(name, [b'g' | b'G', ..]);
        Some(if is_global { Self::GlobalStep } else { unit })
    }

    /// As [`Self::named`], with the further names that only a table's column or a bar has.
    pub fn of_column(name: &[u8]) -> Option<Self> {
        match name {
            b"#" | b"total_timesteps" | b"time/total_timesteps" => Some(Self::Step),
            _ => Self::named(name.strip_suffix(b"s").unwrap_or(name)),
        }
    }
}

/// One count, such as `Step [3/100]`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Count {
    pub unit: StepUnit,
    /// `None` if it can't be read.
    pub at: Option<Step>,
    pub total: Option<i64>,
}

/// The counts of a line.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    /// The first in the finest unit.
    pub finest: Option<Count>,
    /// The epoch, or else the round, that the finest lies within.
    pub outer: Option<Count>,
    /// A count with a total and no name, as the batch in `Test: [10/196]`.
    pub batch: Option<(i64, i64)>,
}

/// Where a line has a count. That follows from its shape.
pub struct CountSite {
    /// `None` for a batch.
    pub unit: Option<StepUnit>,
    /// Where the number after the unit's word begins, and where the count is.
    first: usize,
    text: Range<usize>,
}

impl CountSite {
    /// Takes counts in any case and with any usual punctuation: `step=3`, `'epoch': 0.5`,
    /// `Epoch [3/10]`, `Iter(train) [50/100]`, `3epoch`.
    pub fn all_in(line: &[u8]) -> Vec<Self> {
        let site_at = |first| {
            let (before, text) = line.split_at(first);
            let named = named_count(before, text).map(|(unit, text)| (Some(unit), text));
            let (unit, text) = named.or_else(|| is_batch(before, text).then_some((None, text)))?;
            Some(Self { unit, first, text: range_within(line, text) })
        };
        digit_runs(line).filter_map(site_at).collect()
    }
}

impl Counters {
    /// The counts of a line, and where the first of them is.
    pub fn of(line: &[u8]) -> (Self, Option<usize>) {
        Self::at(line, &CountSite::all_in(line))
    }

    pub fn at(line: &[u8], sites: &[CountSite]) -> (Self, Option<usize>) {
        let (mut counters, mut first) = (Self::default(), None);
        for site in sites {
            let text = &line[site.text.clone()];
            if let Some(count) = site.unit.and_then(|unit| Count::read(unit, text)) {
                first = first.or(Some(site.first));
                counters.add(count);
            } else if let Some((Some(Step::Whole(done)), Some(total))) = count_and_total(text) {
                counters.batch.get_or_insert((done, total));
            }
        }
        (counters, first)
    }

    pub fn add(&mut self, count: Count) {
        let coarser = match self.finest {
            Some(finest) if finest.unit == count.unit => return,
            Some(finest) if finest.unit > count.unit => Some(count),
            _ => self.finest.replace(count),
        };
        let is_outer = |it: &Count| {
            it.unit <= StepUnit::Epoch && self.outer.is_none_or(|outer| outer.unit < it.unit)
        };
        self.outer = coarser.filter(is_outer).or(self.outer);
    }

    pub fn epoch(&self) -> Option<Count> {
        self.finest.into_iter().chain(self.outer).find(|count| count.unit == StepUnit::Epoch)
    }

    pub fn cadence(&self) -> Option<Cadence> {
        match (self.finest.map(|count| count.unit), self.batch) {
            (Some(unit), _) if unit > StepUnit::Batch => Some(Cadence::Step),
            (Some(StepUnit::Batch), _) | (_, Some(_)) => Some(Cadence::Batch),
            (unit, None) => unit.map(|_| Cadence::Epoch),
        }
    }
}

/// The unit and the text of the count that `text` begins with, if a word for the unit is next to it.
fn named_count<'a>(before: &[u8], text: &'a [u8]) -> Option<(StepUnit, &'a [u8])> {
    /// Longer than any word for a unit. It bounds the time that a long word takes.
    const MAX_WORD_BYTES: usize = 32;
    let (digits, rest) = text.split_at(count_digits(text));
    match rest.first_chunk().filter(|_| matches!(before, [] | [.., b' ' | b'-'])) {
        Some(b"epoch " | b"epoch:") => return Some((StepUnit::Epoch, digits)),
        Some(b" epoch") if before.is_empty() => return Some((StepUnit::Epoch, digits)),
        Some(b"batch:") => return Some((StepUnit::Batch, digits)),
        _ => {}
    }
    let mut before =
        &before[..before.len() - count_trailing(before, |it| COUNT_PUNCTUATION.contains(it))];
    if let Some(([earlier @ .., b'('], [_, _, _, ..])) =
        before.strip_suffix(b")").map(split_last_letters)
    {
        before = earlier;
    }
    let is_in_name = |byte: &u8| byte.is_ascii_alphabetic() || matches!(byte, b'_' | b'/');
    let word_bytes =
        count_trailing(&before[before.len().saturating_sub(MAX_WORD_BYTES)..], is_in_name);
    let (before, word) = match before.split_at(before.len() - word_bytes) {
        // Counters that are joined by slashes, as in `epoch=0/global_step=40`.
        ([.., b'0'..=b'9'], [b'/', word @ ..]) => (&[][..], word),
        ([.., b'0'..=b'9' | b'-'], _) => return None,
        parts => parts,
    };
    if let [b'%', bar @ ..] = rest {
        // A bar that is named for a unit has the count after it: `steps: 25%|██ | 10/40`.
        let unit = StepUnit::of_column(word)?;
        return Some((unit, skip_blanks(bar.splitn(3, |byte| *byte == b'|').nth(2)?)));
    }
    // The epoch of `Train: 4 [100/390]` or `Train: [4/9][100/390]` has no word of its own.
    let after_count = &text[count_leading(text, |byte| byte.is_ascii_digit() || *byte == b'/')..];
    let is_epoch =
        matches!(after_count, [b' ' | b']', b'[', ..]) && Word::of(word).phase().is_some();
    let unit = if is_epoch { StepUnit::Epoch } else { StepUnit::named(word)? };
    let earlier_word = before.strip_suffix(b" ").map(|it| split_last_letters(it).1);
    // With no value after it, `iters: 200` is how many there will be.
    let is_other = earlier_word.is_some_and(|word| is_among(&OTHER_NUMBER_WORDS, word))
        || (word == b"iters" && !text.contains(&b'.'));
    (!is_other).then_some((unit, text))
}

/// True for `10/196`, unless it is a date, or a result such as `Accuracy: 98/100`.
fn is_batch(before: &[u8], text: &[u8]) -> bool {
    let name = || split_last_letters(before.strip_suffix(b": ").unwrap_or_default()).1;
    matches!(before, [] | [.., b' ' | b'['])
        && text.get(count_digits(text)) == Some(&b'/')
        && !matches!(text, [_, _, _, _, _, b' ', _, _, b':', ..])
        && text.iter().take(8).filter(|byte| **byte == b'/').count() < 2
        && !Word::of(name()).is(Sense::Measure)
}

impl Count {
    /// `None` if what `text` begins with is plainly no count, as a duration is. A step with a
    /// fraction is a duration too: only epochs come in fractions.
    pub fn read(unit: StepUnit, text: &[u8]) -> Option<Self> {
        let (at, total) = count_and_total(text)?;
        let is_count = unit == StepUnit::Epoch || !matches!(at, Some(Step::Fraction(_)));
        is_count.then_some(Self { unit, at, total })
    }

    /// The step of a line that begins with `[7]`, `[7/50]` or `7:`, as those of boosting libraries do.
    pub fn unnamed(line: &[u8]) -> Option<Self> {
        let text = line.trim_ascii_start();
        let (closing, text) = text.strip_prefix(b"[").map_or((b':', text), |rest| (b']', rest));
        let digits = count_digits(text);
        let mut rest = &text[digits..];
        if let (b']', [b'/', total @ ..]) = (closing, rest) {
            rest = &total[count_digits(total)..];
        }
        let is_step = matches!(rest, [first, next, ..] if *first == closing && is_blank(next));
        Self::read(StepUnit::Iteration, &text[..digits]).filter(|_| is_step)
    }
}

/// Reads `3`, `3/10`, `1,000` or `2K`. `None` for a duration, a share, or no number at all.
fn count_and_total(text: &[u8]) -> Option<(Option<Step>, Option<i64>)> {
    let length = number::grouped_length(text).unwrap_or_else(|| number::length(text));
    let (digits, rest) = text.split_at(length);
    let at = Step::parse(digits).or_else(|| {
        Step::parse(&Vec::from_iter(digits.iter().copied().filter(|it| *it != b',')))
    })?;
    let times =
        |factor: f64| Some((Some(Step::Whole((at.to_f64() * factor).round() as i64)), None));
    if let [b'/', total @ ..] = skip_blanks(rest) {
        let total = skip_blanks(total);
        let total = str::from_utf8(&total[..count_digits(total)]).ok()?;
        return Some((Some(at), total.parse().ok()));
    }
    match split_letters(rest) {
        (b"k" | b"K", _) => times(1e3),
        (b"M", _) => times(1e6),
        (b"", [b'%', ..] | [b':', b'0'..=b'9', ..]) => None,
        (b"", [b'.' | b'_' | b'-', b'0'..=b'9', ..]) => Some((None, None)),
        (b"", _) => Some((Some(at), None)),
        (unit, _) => (!Word::of(unit).is(Sense::Unit)).then_some((None, None)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_finest_unit_wins_and_a_duration_or_a_limit_is_no_step() {
        for (line, expected) in [
            ("Epoch [1/5], Step [100/600], Loss: 0.3", Some(Step::Whole(100))),
            ("Epoch 3:  50%|", Some(Step::Whole(3))),
            ("round 9, epoch 1, iter: 15", Some(Step::Whole(15))),
            ("Iter(train) [ 50/100]", Some(Step::Whole(50))),
            ("epoch=0/micro_step=160/global_step=40", Some(Step::Whole(40))),
            ("loss=1 global_step=9007199254740993", Some(Step::Whole(9_007_199_254_740_993))),
            ("{'loss': 0.6, 'epoch': 0.5}", Some(Step::Fraction(0.5))),
            ("{'loss': '0.6', 'epoch': '1.0'}", Some(Step::Whole(1))),
            ("step=1,000 loss=1", Some(Step::Whole(1000))),
            ("step:1.5K loss=1", Some(Step::Whole(1500))),
            ("58ms/step - 3 left", None),
            ("time per step: 5, epoch: 12s, step(ms): 7, max iter 9", None),
            ("steps=3 max_step=9 epochs=4 epoch_time=2 writer 3 batch size: 6", None),
        ] {
            let finest = Counters::of(line.as_bytes()).0.finest;
            assert_eq!(finest.map(|count| count.at), expected.map(Some), "{line}");
        }
    }
}
