//! Why the objective has no value.

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::number::Refusal;
use crate::spec::{Format, Reading};
use crate::text::{clip, printable};

const MAX_NAMES: usize = 12;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    /// Lines that aren't empty, or the scalars or samples of other sources.
    pub seen: u64,
    /// How much text was looked at closely.
    pub examined_bytes: usize,
    pub binary: bool,
    /// The first other names that had a number.
    names: IndexSet<String>,
    best: Option<(Clue, String)>,
}

/// From the weakest to the strongest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Clue {
    Mention,
    TextValue,
    /// Another name, this alike in per cent.
    Name(u8),
    Separator,
    Format,
    BadNumber,
}

impl Diagnosis {
    /// Keeps the first of the strongest clues.
    pub fn note(&mut self, clue: Clue, sentence: impl FnOnce() -> String) {
        if self.best.as_ref().is_none_or(|(best, _)| clue > *best) {
            self.best = Some((clue, sentence()));
        }
    }

    pub fn note_refusal(&mut self, refusal: Refusal, quote: impl FnOnce() -> String) {
        let (clue, what, advice) = match refusal {
            Refusal::NotFinite => {
                (Clue::BadNumber, "values that are not finite", "; training may have diverged")
            }
            Refusal::NotWhole => {
                (Clue::BadNumber, "values that are not one plain number", "; print it as 1234.5")
            }
            Refusal::Cut => (Clue::BadNumber, "values that may have lost their last digits", ""),
            Refusal::Null => (Clue::TextValue, "values that are not numbers", ""),
            Refusal::Text => {
                (Clue::TextValue, "values that are not numbers", "; a filter can capture text")
            }
        };
        self.note(clue, || format!("only {what} came, as in {}{advice}", quote()));
    }

    /// Notes another name that has a number. `advice` is said after the quote if the name is close to the objective.
    pub fn note_name(
        &mut self,
        reading: &Reading,
        name: &str,
        quote: impl FnOnce() -> String,
        advice: &str,
    ) {
        let objective = reading.metrics().objective();
        if self.names.contains(name) || objective == Some(name) {
            return;
        }
        if self.names.len() <= MAX_NAMES {
            self.names.insert(name.to_owned());
        }
        if let Some(likeness) = objective.and_then(|objective| likeness(objective, name)) {
            let name = printable(name);
            self.note(Clue::Name(likeness), || {
                format!("the nearest is {}: list the metric as `{name}`{advice}", quote())
            });
        }
    }

    pub fn explain(&self, reading: &Reading, source_reason: Option<String>) -> String {
        let subject = match reading.metrics().objective() {
            Some(objective) => format!("the objective `{}` has no value", printable(objective)),
            None => "no metric was found".to_owned(),
        };
        let (unit, kind) = match reading.format() {
            Format::Tensorboard => ("scalar", "tags"),
            Format::Prometheus => ("sample", "names"),
            _ => ("line", "names"),
        };
        let seen = format!("{} {unit}{} seen", self.seen, if self.seen == 1 { "" } else { "s" });
        let mut sentences = vec![match (self.seen, source_reason) {
            (0, Some(reason)) => format!("{subject}: {seen}, since {reason}"),
            (0, None) if unit == "line" => format!(
                "{subject}: {seen}, so there was no output at all; Python's logging.info prints nothing until a level \
                 is set"
            ),
            (0, None) => format!("{subject}: {seen}"),
            _ => match &self.best {
                Some((Clue::BadNumber | Clue::TextValue, clue)) => {
                    format!("{subject}: {seen}, and {clue}")
                }
                Some((_, clue)) => format!("{subject}: {seen}, none matched; {clue}"),
                None => format!("{subject}: {seen}, none matched"),
            },
        }];
        if self.binary && self.best.is_none() {
            sentences
                .push("the input holds NUL bytes: if it is compressed, UTF-16 or UTF-32, write it as UTF-8".into());
        }
        for filter in reading.filters().iter().take(3) {
            let warning =
                filter.warning().map(|warning| format!(" ({warning})")).unwrap_or_default();
            sentences.push(format!(
                "filter as received: `{}`{warning}",
                printable(&clip(&filter.to_string(), 200))
            ));
        }
        if !self.names.is_empty()
            && self.best.as_ref().is_none_or(|(clue, _)| *clue < Clue::Separator)
        {
            let shown: Vec<_> = self
                .names
                .iter()
                .take(MAX_NAMES)
                .map(|name| printable(&clip(name, 60)).into_owned())
                .collect();
            let more = if self.names.len() > MAX_NAMES { ", …" } else { "" };
            sentences.push(format!("{kind} found: {}{more}", shown.join(", ")));
        }
        sentences.join("; ")
    }
}

/// Makes the usual ways to write one name equal, keeping its length.
pub fn fold(byte: u8) -> u8 {
    if b"_-./ ".contains(&byte) { b'_' } else { byte.to_ascii_lowercase() }
}

/// How alike two names are in per cent, if a person might have meant one by the other.
pub fn likeness(wanted: &str, found: &str) -> Option<u8> {
    let folded = |name: &str| {
        String::from_utf8_lossy(&name.bytes().map(fold).collect::<Vec<_>>()).into_owned()
    };
    let (wanted, found) = (folded(wanted), folded(found));
    let spelling = strsim::normalized_damerau_levenshtein(&wanted, &found);
    // `acc`, `val_acc` and `val_accuracy` are all near `accuracy`.
    let abbreviates =
        |short: &str, long: &str| short == long || short.len() >= 3 && long.starts_with(short);
    let covers = |whole: &str, part: &str| {
        part.split('_').all(|word| {
            whole.split('_').any(|other| abbreviates(word, other) || abbreviates(other, word))
        })
    };
    let score = match (covers(&found, &wanted), covers(&wanted, &found)) {
        (true, true) => 0.9 + spelling / 10.0,
        (false, false) => spelling,
        _ => 0.6 + spelling / 5.0,
    };
    (score >= 0.6).then_some((score * 100.0) as u8)
}
