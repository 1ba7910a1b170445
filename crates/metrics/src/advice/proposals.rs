//! Finds settings under which a missing name gets a value, by running them on its sample lines.

use std::cmp::Reverse;

use trialtap_core::spec::settings::{FILTERS, FORMAT, LINES, METRICS};
use trialtap_core::spec::{Filter, Format, LinePattern, Reading, Source, Spec};
use trialtap_core::text::{clip, printable};

use super::Adviser;
use super::filter_writer::write_filter;
use crate::diagnosis::likeness::{likeness, mentions, words_of};
use crate::quote::quote;
use crate::{LastLine, Observation, TextReader};

/// So many other names of a sample are tried.
const MAX_OTHER_NAMES: usize = 4;
/// Each try compiles the user's filters again, so with more of them nothing is tried.
const MAX_TRIED_FILTERS: usize = 8;
const MAX_SHOWN_BYTES: usize = 60;

/// The settings to try: a format, filters, and the choice of lines.
type Settings<'a> = (Format, &'a [Filter], Option<&'a LinePattern>);

impl Adviser {
    /// The smallest change that gives `name` a value, from the sample that comes closest. With no
    /// list, `name` is empty, and any name will do.
    pub(super) fn propose(&self, name: &str, samples: &[&str]) -> Option<String> {
        let reading = &self.spec.reading;
        let current = (reading.format(), reading.filters(), reading.lines());
        // A name that is printed just as it is listed has had its value, or been refused for a reason.
        if reading.filters().len() > MAX_TRIED_FILTERS
            || samples.iter().any(|sample| first_pair(name, current, sample).is_some())
        {
            return None;
        }
        let as_listed = samples.iter().find_map(|sample| {
            let (fix, line) = (self.fix_for(name, sample, true)?, quoted(sample, name));
            Some(format!("{}: {fix}", why_unread(current, &line, sample)))
        });
        let renamed = |sample: &str, other: &str| {
            let line = quoted(sample, other);
            let start = format!("the nearest is {line}: list the metric as `{}`", printable(other));
            // A filter can read a number after any word, so it is no sign that a name is right.
            let may_filter = mentions(other.as_bytes(), name).first() == Some(&(0..other.len()));
            Some(match first_pair(other, current, sample) {
                Some(pair) => format!("{start} in {}, which reads {pair}", self.name_of(&METRICS)),
                None => format!("{start}, and {}", self.fix_for(other, sample, may_filter)?),
            })
        };
        as_listed.or_else(|| {
            samples.iter().find_map(|sample| {
                self.other_names(name, sample).iter().find_map(|other| renamed(sample, other))
            })
        })
    }

    /// What to change so that `sample` gives `name` a value. A filter is the last thing in
    /// backticks, so that it is easy to copy.
    fn fix_for(&self, name: &str, sample: &str, may_filter: bool) -> Option<String> {
        let reading = &self.spec.reading;
        let (format, filters, lines) = (reading.format(), reading.filters(), reading.lines());
        if let Some(pair) = first_pair(name, (format, filters, None), sample) {
            return Some(format!("change {} to read {pair}", self.name_of(&LINES)));
        }
        let mut formats = [(Format::Auto, "auto"), (Format::Csv, "csv")].into_iter();
        let by_format = formats.find_map(|(other, word)| {
            let pair = first_pair(name, (other, &[], lines), sample)?;
            let set = format!("set the format to `{word}` with {}", self.name_of(&FORMAT));
            let remove = (!filters.is_empty()).then_some("remove the filters");
            let steps = remove.into_iter().chain((other != format).then_some(&*set));
            Some(format!("{}, which reads {pair}", Vec::from_iter(steps).join(" and ")))
        });
        let by_filter = may_filter.then(|| self.filter_for(name, sample.lines().next()?)).flatten();
        by_format.into_iter().chain(by_filter).reduce(|one, other| format!("{one}; or {other}"))
    }

    fn filter_for(&self, name: &str, line: &str) -> Option<String> {
        let reading = &self.spec.reading;
        let is_first = reading.filters().is_empty();
        let listed = reading.metrics().as_slice().iter().map(String::as_str);
        let others = Vec::from_iter(listed.filter(|other| is_first && *other != name));
        let (filter, value) = write_filter(name, line, &others)?;
        let filters = [reading.filters(), std::slice::from_ref(&filter)].concat();
        let pair = first_pair(name, (reading.format(), &filters, reading.lines()), line)?;
        let (verb, setting) = (if is_first { "with" } else { "added to" }, self.name_of(&FILTERS));
        let effect =
            if others.is_empty() { "" } else { ", and the other names only as plain pairs" };
        (pair == shown(name, &value))
            .then(|| format!("{verb} {setting}, the filter `{filter}` reads {pair}{effect}"))
    }

    /// The names in a sample that the user may have meant by `name`, the likeliest first.
    fn other_names(&self, name: &str, sample: &str) -> Vec<String> {
        let line = sample.lines().next().unwrap_or_default();
        let parts = mentions(line.as_bytes(), name).into_iter().chain(words_of(line.as_bytes()));
        let mut names = Vec::from_iter(parts.filter_map(|at| Some(line.get(at)?.to_owned())));
        names.extend(read("", (Format::Auto, &[], None), sample).into_iter().map(|(name, _)| name));
        // A name that is listed too is another metric, in the user's own eyes.
        let listed = self.spec.reading.metrics().as_slice();
        names.retain(|other| !listed.contains(other) && likeness(name, other).is_some());
        names.sort_by_cached_key(|other| Reverse((likeness(name, other), other.clone())));
        names.dedup();
        names.truncate(MAX_OTHER_NAMES);
        names
    }
}

fn why_unread((format, filters, lines): Settings, quoted: &str, sample: &str) -> String {
    let only = |format, what| format!("the format `{format}` takes only {what}, and not {quoted}");
    match format {
        _ if lines.is_some_and(|lines| !lines.compile().is_match(sample)) => {
            format!("{quoted} is not among the chosen lines")
        }
        _ if !filters.is_empty() => format!("no filter reads {quoted}"),
        Format::Katib => only("katib", "name=number"),
        Format::Json => only("json", "the top level of a valid object"),
        Format::Csv => only("csv", "a header and its rows"),
        Format::Auto | Format::Tensorboard | Format::Prometheus => {
            format!("no layout fits {quoted}")
        }
    }
}

fn quoted(sample: &str, name: &str) -> String {
    let line = sample.lines().next().unwrap_or_default();
    quote(line.as_bytes(), line.find(name).unwrap_or(0))
}

fn shown(name: &str, value: &str) -> String {
    [name, value].map(|text| printable(&clip(text, MAX_SHOWN_BYTES)).into_owned()).join("=")
}

fn first_pair(name: &str, settings: Settings, text: &str) -> Option<String> {
    read(name, settings, text).first().map(|(name, value)| shown(name, value))
}

/// Each name and value that the collector's own reader finds in `text`, with only `name` listed.
fn read(name: &str, (format, filters, lines): Settings, text: &str) -> Vec<(String, String)> {
    let names = Vec::from_iter((!name.is_empty()).then(|| name.to_owned())).try_into();
    let reading =
        names.and_then(|names| Reading::new(names, Source::Stdout, format, filters.into()));
    let Ok(reading) = reading.and_then(|it| it.with_lines(lines.cloned())) else {
        return Vec::new();
    };
    let (mut reader, mut pairs) =
        (TextReader::new(&Spec::new(reading), Default::default()), Vec::new());
    let mut emit = |found: &Observation| {
        pairs.extend(found.value.printed().map(|text| (found.name.to_owned(), text.to_owned())));
    };
    reader.push(text.as_bytes(), &mut emit);
    reader.finish(LastLine::Whole, &mut emit);
    reader.intake.finish(&mut emit);
    pairs
}
