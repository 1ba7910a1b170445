//! The layout of Prometheus's text format, which OpenMetrics extends: `loss{split="val"} 0.5`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::bytes::is_line_end;
use crate::diagnosis::Clue;
use crate::lines::{LineSplitter, SplitText};
use crate::number;
use crate::observations::{Intake, Observation, SkipReason};
use crate::quote::{quote, quote_text};
use crate::vocabulary::Word;

/// Series have a limit of their own, since one listed name may stand for many.
const MAX_SERIES: usize = 1024;
/// What client libraries say about their own process. These are collected only if they are listed.
const RUNTIME_PREFIXES: [&str; 4] = ["process_", "python_", "go_", "promhttp_"];

/// Reads the samples of one scrape after another, and emits those that have changed. A scrape shows
/// the same value until the program reports another.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    /// The last value of each series, by its name with its labels.
    last: BTreeMap<String, String>,
    #[serde(skip)]
    splitter: LineSplitter,
}

/// One line of a scrape.
struct Sample<'a> {
    /// The name with its labels, as printed.
    series: &'a str,
    name: &'a str,
    value: &'a str,
}

impl Samples {
    /// Begins another body. A line that the last body left unfinished was cut off, and is dropped.
    pub fn begin_scrape(&mut self) {
        self.splitter.finish();
    }

    /// Reads the next bytes of the body.
    pub fn push(&mut self, body: &[u8], intake: &mut Intake, emit: &mut impl FnMut(&Observation)) {
        let secrets = intake.secrets.clone();
        self.splitter.push(body, &secrets, |text| match text {
            SplitText::Overlong(start) => intake.skip(SkipReason::LongLine, || quote(start, 0)),
            SplitText::Block(block) => {
                for sample in block.split(is_line_end).filter_map(Sample::parse) {
                    sample.report(&mut self.last, intake, emit);
                }
            }
        });
    }
}

impl<'a> Sample<'a> {
    /// `None` for a comment, or any other line that is no sample.
    fn parse(line: &'a [u8]) -> Option<Self> {
        let line = str::from_utf8(line).ok()?.trim();
        let (name, rest) = line.split_at(line.find(['{', ' ', '\t'])?);
        let is_in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"_:".contains(&byte);
        if name.is_empty() || !name.bytes().all(is_in_name) {
            return None;
        }
        let has_labels = rest.trim_start().starts_with('{');
        let label_bytes = if has_labels { find_unquoted(rest, '}').next()? + 1 } else { 0 };
        let (series, rest) = line.split_at(name.len() + label_bytes);
        let value = rest.split_ascii_whitespace().next()?;
        Some(Self { series, name, value })
    }

    /// True if a name that the user gave stands for this sample. A name with labels stands for
    /// every series that has at least those labels.
    fn matches(&self, given: &str) -> bool {
        let Some(given_labels) = given.strip_prefix(self.name) else { return false };
        let own_labels = &self.series[self.name.len()..];
        let has_label = |wanted| labels(own_labels).any(|label| label == wanted);
        given_labels.is_empty()
            || (given_labels.starts_with('{') && labels(given_labels).all(has_label))
    }

    /// True for what a client library adds by itself.
    fn is_automatic(&self) -> bool {
        RUNTIME_PREFIXES.iter().any(|prefix| self.name.starts_with(prefix))
            || self.name.ends_with("_created")
    }

    fn quoted(&self) -> String {
        quote_text(&format!("{} {}", self.series, self.value))
    }

    /// Hands the sample to the intake if it is wanted and has changed.
    fn report(
        &self,
        last: &mut BTreeMap<String, String>,
        intake: &mut Intake,
        emit: &mut dyn FnMut(&Observation),
    ) {
        let last_value = last.get(self.series);
        let is_unchanged = last_value.is_some_and(|value| value == self.value);
        let is_given = || intake.wanted.given().any(|given| self.matches(given));
        if is_unchanged || (self.is_automatic() && !is_given()) {
            return;
        }
        let word = |(name, value): (&str, &str)| match Word::of(value.as_bytes()).is_qualifier() {
            true => value.to_owned(),
            false if name.ends_with("rank") => format!("rank{value}"),
            false => format!("{name}={value}"),
        };
        let words = || labels(&self.series[self.name.len()..]).map(word);
        let qualifiers = |given: &str| self.matches(given).then(|| words().collect());
        let places = intake.places_for(self.series, qualifiers, || self.quoted());
        if places.is_empty() {
            return;
        }
        let value =
            number::read_alone(self.value.as_bytes()).map(|number| &self.value[..number.len()]);
        let is_new_series = last_value.is_none();
        if is_new_series && value.ok().and_then(number::parse) == Some(0.0) {
            return self.note_unset_gauge(intake);
        }
        if is_new_series && last.len() >= MAX_SERIES {
            return intake.skip(SkipReason::ExtraSeries, || self.quoted());
        }
        last.insert(self.series.to_owned(), self.value.to_owned());
        intake.accept(places, value, (None, None), || self.quoted(), emit);
    }

    /// A gauge shows 0 until it is set. Taken as a value, that would be the best loss of the run,
    /// and would meet `loss<0.1` before training begins. So it is only a clue.
    fn note_unset_gauge(&self, intake: &mut Intake) {
        if intake.reading.metrics().objective().is_none_or(|objective| self.matches(objective)) {
            intake.state.diagnosis.note(Clue::BadNumber, || {
                format!("only {} came, as from a gauge that was never set", self.quoted())
            });
        }
    }
}

/// The names and values in `{a="1",b="2"}`. The quotes are left off, so that a listed name may do
/// without them.
fn labels(braced: &str) -> impl Iterator<Item = (&str, &str)> {
    let inside = braced.trim().trim_start_matches('{').trim_end_matches('}');
    let mut start = 0;
    find_unquoted(inside, ',').chain([inside.len()]).filter_map(move |end| {
        let label = &inside[start..end];
        start = end + 1;
        let (name, value) = label.split_once('=')?;
        Some((name.trim(), value.trim().trim_matches('"')))
    })
}

/// The offsets at which `mark` stands outside quotes.
fn find_unquoted(text: &str, mark: char) -> impl Iterator<Item = usize> {
    let mut is_quoted = false;
    let mut is_escaped = false;
    text.char_indices().filter_map(move |(at, character)| {
        if character == '"' && !is_escaped {
            is_quoted = !is_quoted;
        }
        is_escaped = character == '\\' && !is_escaped;
        (character == mark && !is_quoted).then_some(at)
    })
}
