//! Finds settings under which a missing name gets a value from its sample lines.

use trialtap_core::spec::{Filter, Format};

use super::dry_run::TriedSettings;
use super::filter_writer::write_filter;
use crate::bytes::{split_last_letters, trim_blanks_at_end};
use crate::diagnosis::SampleLines;
use crate::diagnosis::likeness::{likeness, mentions, normalize, words_of};

/// So many other names of a sample are tried.
const MAX_OTHER_NAMES: usize = 4;
/// Each try compiles the user's filters again, so with more of them nothing is tried.
const MAX_TRIED_FILTERS: usize = 8;

/// A change of settings, with the value that it was seen to read.
pub struct Proposal {
    /// The sample's first line.
    pub line: String,
    /// The name to list. It may be the one that is listed already.
    pub name: String,
    pub value: String,
    pub change: SettingChange,
}

pub enum SettingChange {
    /// The name alone does it.
    None,
    /// The setting `lines` leaves the line out.
    Lines,
    /// Another format, and no filters. A filter may be a second way.
    Format(Format, Option<Filter>),
    Filter(Filter),
}

/// The smallest change that gives `name` a value, from the sample that comes closest.
pub fn propose(name: &str, samples: &SampleLines, current: &TriedSettings) -> Option<Proposal> {
    if current.filters.len() > MAX_TRIED_FILTERS {
        return None;
    }
    let as_listed = samples.near_misses_of(name).find_map(|sample| try_name(name, sample, current));
    // A name that is printed just as it is listed has had its value, or been refused for a reason.
    if matches!(as_listed, Some(Proposal { change: SettingChange::None, .. })) {
        return None;
    }
    as_listed.or_else(|| {
        samples.near_misses_of(name).find_map(|sample| {
            other_names(name, sample, current).into_iter().find_map(|other| {
                let mut renamed = current.clone();
                renamed.names.push(other.clone());
                // A filter can read a number after any word, so it is no sign that a name is right.
                let is_same_name = normalize(other.as_bytes()) == normalize(name.as_bytes());
                try_name(&other, sample, &renamed).filter(|proposal| {
                    is_same_name || !matches!(proposal.change, SettingChange::Filter(_))
                })
            })
        })
    })
}

/// With no list, `name` is empty, and any name will do.
fn try_name(name: &str, sample: &str, settings: &TriedSettings) -> Option<Proposal> {
    let line = sample.lines().next()?;
    let read = |settings: &TriedSettings| {
        settings.read(sample).into_iter().find(|(found, _)| found == name || name.is_empty())
    };
    let proposal =
        |(name, value), change| Some(Proposal { line: line.to_owned(), name, value, change });
    if let Some(found) = read(settings) {
        return proposal(found, SettingChange::None);
    }
    if settings.lines.is_some()
        && let Some(found) = read(&TriedSettings { lines: None, ..settings.clone() })
    {
        return proposal(found, SettingChange::Lines);
    }
    let mut formats = [Format::Auto, Format::Csv].into_iter();
    let by_format = formats.find_map(|format| Some((read(&settings.with_format(format))?, format)));
    let name = by_format.as_ref().map_or(name, |((found, _), _)| found);
    match (by_format.clone(), try_filter(name, line, settings)) {
        (Some((found, format)), tried) => {
            let filter = tried.filter(|(_, value)| *value == found.1).map(|(filter, _)| filter);
            proposal(found, SettingChange::Format(format, filter))
        }
        (None, Some((filter, value))) => {
            proposal((name.to_owned(), value), SettingChange::Filter(filter))
        }
        (None, None) => None,
    }
}

/// The names in a sample that the user may have meant by `name`, the likeliest first.
fn other_names(name: &str, sample: &str, current: &TriedSettings) -> Vec<String> {
    let line = sample.lines().next().unwrap_or_default();
    let mut names = Vec::new();
    for mention in mentions(line.as_bytes(), name) {
        let (before_word, word) =
            split_last_letters(trim_blanks_at_end(&line.as_bytes()[..mention.start]));
        names.extend(line.get(mention.clone()));
        names.extend(line.get(before_word.len()..mention.end).filter(|_| !word.is_empty()));
    }
    let unlisted =
        TriedSettings { names: Vec::new(), ..current.with_format(Format::Auto) }.read(sample);
    let words = words_of(line.as_bytes()).filter_map(|word| line.get(word));
    let mut similar: Vec<_> = unlisted
        .iter()
        .map(|(found, _)| found.as_str())
        .chain(words)
        .filter_map(|other| Some((likeness(name, other)?, other)))
        .collect();
    similar.sort_by_key(|(likeness, _)| std::cmp::Reverse(*likeness));
    names.extend(similar.into_iter().map(|(_, other)| other));

    // A name that is listed too is another metric, in the user's own eyes.
    let is_unlisted = |other: &&str| !current.names.iter().any(|listed| listed == other);
    let distinct: indexmap::IndexSet<_> = names.into_iter().filter(is_unlisted).collect();
    distinct.into_iter().take(MAX_OTHER_NAMES).map(str::to_owned).collect()
}

/// A filter for `name`, with the value that it was seen to read from `line`.
fn try_filter(name: &str, line: &str, current: &TriedSettings) -> Option<(Filter, String)> {
    let others = current.names.iter().map(String::as_str).filter(|other| *other != name);
    let others: Vec<_> = others.filter(|_| current.filters.is_empty()).collect();
    let (filter, value) = write_filter(name, line, &others)?;
    let mut tried = current.clone();
    tried.filters.push(filter.clone());
    let mut read = tried.read(line).into_iter().filter(|(found, _)| found == name);
    (read.next()?.1 == value).then_some((filter, value))
}
