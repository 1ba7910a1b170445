//! Keeps the clues to why a metric has no value.
//!
//! The intake and the [`NearMissSearch`] add each [`Clue`] that they come across to the
//! [`Diagnosis`], which keeps the strongest and puts it into words. The search also keeps
//! [`SampleLines`] for each listed name, on which `advice` then tries its settings.

pub mod likeness;
mod near_miss;
pub mod nearby_number;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use trialtap_core::spec::{Filter, Format, MetricNames, Reading};
use trialtap_core::text::{clip, printable};

use crate::number::NoValue;
use crate::quote::quote;
use likeness::likeness;
pub use near_miss::{NearMissSearch, SampleLines};

const MAX_KEPT_NAMES: usize = 64;
// How much the explanation shows.
const MAX_NAMES: usize = 12;
const MAX_NAME_BYTES: usize = 60;
const MAX_FILTERS: usize = 3;
const MAX_FILTER_BYTES: usize = 200;

const NO_OUTPUT: &str =
    ", so there was no output at all; Python's logging.info prints nothing until a level is set";

/// What has been seen while the objective had no value.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    /// How many lines that aren't empty there were, or for other sources scalars or samples.
    pub seen: u64,
    pub has_nul_bytes: bool,
    /// The first other names that had a number.
    pub names: IndexSet<String>,
    /// The strongest clue, with its sentence.
    best: Option<(Clue, String)>,
    pub samples: SampleLines,
}

/// A kind of near miss. The variants go from the weakest to the strongest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Clue {
    /// The objective's name, with no number after it.
    Mention,
    /// The objective, with text or null as its value.
    TextValue,
    /// A number under another name, with that name's likeness in per cent.
    Name(u8),
    /// Values came, but only in the frames of an epoch that never ended.
    UnfinishedEpoch,
    /// The objective, with a number that can't be taken, or input that was too long to read.
    BadNumber,
}

impl Diagnosis {
    /// Keeps a clue if it is stronger than all before it.
    pub fn note(&mut self, clue: Clue, sentence: impl FnOnce() -> String) {
        if self.best.as_ref().is_none_or(|(best, _)| clue > *best) {
            self.best = Some((clue, sentence()));
        }
    }

    /// Notes that the objective came with something that is no value.
    pub fn note_no_value(&mut self, reason: NoValue, quote: impl FnOnce() -> String) {
        let (clue, what, advice) = match reason {
            NoValue::NotFinite(_) => {
                (Clue::BadNumber, "values that are not finite", "; training may have diverged")
            }
            NoValue::NotWhole => (Clue::BadNumber, "values that are not one plain number", ""),
            NoValue::Comma => (Clue::BadNumber, "numbers with a comma", "; write a decimal point"),
            NoValue::Cut => (Clue::BadNumber, "values that may have lost their last digits", ""),
            NoValue::Null | NoValue::Text => (Clue::TextValue, "values that are not numbers", ""),
        };
        self.note(clue, || format!("only {what} came, as in {}{advice}", quote()));
    }

    pub fn note_unfinished_epoch(&mut self, line: &[u8]) {
        self.note(Clue::UnfinishedEpoch, || {
            format!(
                "a frame such as {} is no report, since its epoch had not ended",
                quote(line, 0)
            )
        });
    }

    /// Notes another name that has a number. False if it is among those noted already.
    pub fn note_name(&mut self, name: &str) -> bool {
        let is_new = !self.names.contains(name);
        if is_new && self.names.len() < MAX_KEPT_NAMES {
            self.names.insert(clip(name, MetricNames::MAX_BYTES).into_owned());
        }
        is_new
    }

    /// As `note_name`, for a source that names its series. A name close to the objective is a clue.
    pub fn note_other_name(
        &mut self,
        objective: Option<&str>,
        name: &str,
        quote: impl Fn() -> String,
    ) {
        if objective != Some(name)
            && self.note_name(name)
            && let Some(likeness) = objective.and_then(|objective| likeness(objective, name))
        {
            let name = printable(name);
            self.note(Clue::Name(likeness), || {
                format!("the nearest is {}: list the metric as `{name}`", quote())
            });
        }
    }

    /// The message of the finding. `source_reason` is why the source gave nothing, if it knows.
    /// `advice` has been tried on the samples.
    pub fn explain(
        &self,
        reading: &Reading,
        source_reason: Option<String>,
        advice: Option<String>,
    ) -> String {
        let (unit, names, if_nothing_seen) = match reading.format() {
            Format::Auto | Format::Katib | Format::Json | Format::Csv => {
                ("line", "names", NO_OUTPUT)
            }
            Format::Tensorboard => ("scalar", "tags", ""),
            Format::Prometheus => ("sample", "names", ""),
        };
        let subject = match reading.metrics().objective() {
            Some(objective) => format!("the objective `{}` has no value", printable(objective)),
            None => "no metric was found".to_owned(),
        };
        let plural = if self.seen == 1 { "" } else { "s" };
        let cause = match (self.seen, source_reason, &self.best) {
            (0, Some(reason), _) => format!(", since {reason}"),
            (0, None, _) => if_nothing_seen.to_owned(),
            (_, _, Some((Clue::BadNumber, sentence))) => format!(", and {sentence}"),
            _ if advice.is_some() => ", none matched".to_owned(),
            (_, _, Some((Clue::TextValue, sentence))) => format!(", and {sentence}"),
            (_, _, Some((_, sentence))) => format!(", none matched; {sentence}"),
            (_, _, None) => ", none matched".to_owned(),
        };
        let mut sentences = vec![format!("{subject}: {} {unit}{plural} seen{cause}", self.seen)];

        if self.has_nul_bytes && self.best.is_none() {
            let advice = "if it is compressed, UTF-16 or UTF-32, write it as UTF-8";
            sentences.push(format!("the input holds NUL bytes: {advice}"));
        }
        sentences.extend(reading.filters().iter().take(MAX_FILTERS).map(filter_as_received));
        let has_strong_clue = self.best.as_ref().is_some_and(|(clue, _)| *clue == Clue::BadNumber);
        if !self.names.is_empty() && !has_strong_clue && advice.is_none() {
            sentences.push(format!("{names} found: {}", self.names_found()));
        }
        sentences.extend(advice);
        sentences.join("; ")
    }

    fn names_found(&self) -> String {
        let show = |name: &String| printable(&clip(name, MAX_NAME_BYTES)).into_owned();
        let shown: Vec<_> = self.names.iter().take(MAX_NAMES).map(show).collect();
        let more = if self.names.len() > MAX_NAMES { ", …" } else { "" };
        format!("{}{more}", shown.join(", "))
    }
}

/// Shows a filter as it arrived, since YAML and shells often change its backslashes on the way.
fn filter_as_received(filter: &Filter) -> String {
    let written = filter.to_string();
    let warning = filter.warning().map(|warning| format!(" ({warning})")).unwrap_or_default();
    format!("filter as received: `{}`{warning}", printable(&clip(&written, MAX_FILTER_BYTES)))
}
