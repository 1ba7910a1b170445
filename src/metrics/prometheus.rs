//! Prometheus's text format, which OpenMetrics extends.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::context::Context;
use super::diagnosis::Clue;
use super::lines::{Lines, Piece, lines_with};
use super::{Intake, Observation, SkipReason, number, quote};

/// One listed name may stand for several series.
const MAX_SERIES: usize = 1024;
/// What client libraries say about their own process. Only a listed name collects these.
const RUNTIME_PREFIXES: [&str; 4] = ["process_", "python_", "go_", "promhttp_"];

/// The last value of each series, since a scrape shows the same report until the program makes another.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    last: BTreeMap<String, String>,
    #[serde(skip)]
    lines: Lines,
}

struct Sample<'a> {
    /// The name with its labels, as printed.
    series: &'a str,
    name: &'a str,
    value: &'a str,
}

impl Samples {
    /// Begins another body. A line that the last one left unfinished was cut off, and is dropped.
    pub fn begin_scrape(&mut self) {
        self.lines.finish();
    }

    pub fn push(&mut self, body: &[u8], intake: &mut Intake, emit: &mut impl FnMut(&Observation)) {
        let Self { last, lines } = self;
        lines.push(body, |piece| match piece {
            Piece::Overlong(start) => intake.skip(SkipReason::LongLine, || quote(start, 0)),
            Piece::Block(block) => {
                let lines =
                    lines_with(block, Some).filter_map(|line| str::from_utf8(&block[line]).ok());
                lines.filter_map(Sample::parse).for_each(|sample| sample.offer(last, intake, emit));
            }
        });
    }
}

impl<'a> Sample<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let line = line.trim();
        let (name, rest) = line.split_at(line.find(['{', ' ', '\t'])?);
        let is_name =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_:".contains(&byte));
        let braced = rest.trim_start().starts_with('{');
        let end = name.len() + if braced { unquoted(rest, '}').next()? + 1 } else { 0 };
        let value = line[end..].split_ascii_whitespace().next()?;
        (is_name && !name.is_empty()).then_some(Self { series: &line[..end], name, value })
    }

    /// A listed name takes every series that has the labels which it gives, if it gives any.
    fn is(&self, listed: &str) -> bool {
        listed.strip_prefix(self.name).is_some_and(|rest| {
            let has = |wanted| labels(&self.series[self.name.len()..]).any(|label| label == wanted);
            rest.is_empty() || rest.starts_with('{') && labels(rest).all(has)
        })
    }

    fn offer(
        &self,
        last: &mut BTreeMap<String, String>,
        intake: &mut Intake,
        emit: &mut impl FnMut(&Observation),
    ) {
        let is_runtime = RUNTIME_PREFIXES.iter().any(|prefix| self.name.starts_with(prefix));
        let is_listed = intake.given().iter().any(|listed| self.is(listed));
        let last_value = last.get(self.series);
        if (is_runtime || self.name.ends_with("_created")) && !is_listed
            || last_value.is_some_and(|it| it == self.value)
        {
            return;
        }
        let quoted = || quote(format!("{} {}", self.series, self.value).as_bytes(), 0);
        let names = intake.names_for(self.series, |listed| self.is(listed), quoted);
        let value = number::read_alone(self.value.as_bytes());
        if names.is_empty() {
            return;
        } else if last_value.is_none() && value.ok().and_then(number::parse) == Some(0.0) {
            // Taken as a value, it would be the best loss of the run, and meet `loss<0.1` before training begins.
            if let Some((diagnosis, reading)) = intake.open_diagnosis()
                && reading.metrics().objective().is_none_or(|objective| self.is(objective))
            {
                diagnosis.note(Clue::BadNumber, || {
                    format!("only {} came, as from a gauge that was never set", quoted())
                });
            }
            return;
        } else if last_value.is_none() && last.len() >= MAX_SERIES {
            return intake.skip(SkipReason::ExtraSeries, quoted);
        }
        last.insert(self.series.to_owned(), self.value.to_owned());
        for name in names {
            match value {
                Ok(number) => {
                    intake.accept(&name, &self.value[..number.len()], Context::default(), emit)
                }
                Err(refusal) => intake.refuse(&name, refusal, quoted),
            }
        }
    }
}

/// The names and values of `{a="1",b="2"}`. Quotes are left off, so a listed name may do without them.
fn labels(braced: &str) -> impl Iterator<Item = (&str, &str)> {
    let inside = braced.trim().trim_start_matches('{').trim_end_matches('}');
    let mut start = 0;
    unquoted(inside, ',').chain([inside.len()]).filter_map(move |end| {
        let (name, value) = inside[std::mem::replace(&mut start, end + 1)..end].split_once('=')?;
        Some((name.trim(), value.trim().trim_matches('"')))
    })
}

/// Where `mark` stands outside quotes.
fn unquoted(text: &str, mark: char) -> impl Iterator<Item = usize> {
    let (mut quoted, mut escaped) = (false, false);
    text.char_indices().filter_map(move |(at, character)| {
        quoted ^= character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
        (character == mark && !quoted).then_some(at)
    })
}
