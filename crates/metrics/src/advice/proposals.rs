//! Finds settings under which a missing name gets a value from its sample lines.

use trialtap_core::spec::{Filter, Format};

use super::dry_run::TriedSettings;
use super::filter_writer::{FilterTarget, write_filter};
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
    Format(Format, Option<FilterTarget>),
    Filter(FilterTarget),
}

/// A filter, with what it was seen to read and to miss.
pub struct TriedFilter {
    pub filter: Filter,
    pub reads: Vec<FilterTarget>,
    /// Names that have a value now, and would have none or this other one.
    pub changes: Vec<(String, Option<String>)>,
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
    let target = FilterTarget::find(name, line).filter(|target| {
        try_filter(std::slice::from_ref(target), &SampleLines::default(), settings).is_some()
    });
    match (by_format, target) {
        (Some((found, format)), target) => proposal(found, SettingChange::Format(format, target)),
        (None, Some(target)) => {
            proposal((target.name.clone(), target.value.clone()), SettingChange::Filter(target))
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

/// One filter for all of `targets`, and for the names that have values. `None` unless it reads each
/// target's own value.
pub fn try_filter(
    targets: &[FilterTarget],
    samples: &SampleLines,
    current: &TriedSettings,
) -> Option<TriedFilter> {
    let is_beside_filters = !current.filters.is_empty();
    let is_target = |name: &str| targets.iter().any(|target| target.name == name);
    let others: Vec<_> =
        current.names.iter().map(String::as_str).filter(|name| !is_target(name)).collect();
    // The names that are read already, each with its line and its value there.
    let kept = samples.with_value.iter().filter(|(name, _)| !is_target(name));
    let kept: Vec<_> =
        kept.map(|(name, line)| (name, line, current.first_value(name, line))).collect();

    let mut all = targets.to_vec();
    if !is_beside_filters {
        let as_it_is_read = |(name, line, value): &(&String, &String, Option<String>)| {
            FilterTarget::find(name, line).filter(|target| Some(&target.value) == value.as_ref())
        };
        all.extend(kept.iter().filter_map(as_it_is_read));
    }
    let filter = write_filter(&all, &others, is_beside_filters)?;
    let mut tried = current.clone();
    tried.filters.push(filter.clone());
    if !tried.names.is_empty() {
        tried.names.extend(targets.iter().map(|target| target.name.clone()));
    }
    let is_read = |target: &FilterTarget| {
        tried.first_value(&target.name, &target.line).as_ref() == Some(&target.value)
    };
    if !targets.iter().all(is_read) {
        return None;
    }
    let changed = kept.into_iter().filter_map(|(name, line, before)| {
        let after = tried.first_value(name, line);
        (after.is_none() || after != before).then(|| (name.clone(), after))
    });
    Some(TriedFilter { filter, reads: targets.to_vec(), changes: changed.collect() })
}
