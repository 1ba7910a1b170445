//! Which names are collected, and a fast search for them.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind, packed};
use trialtap_core::series::{Cadence, Place};
use trialtap_core::spec::{Format, Reading};

use super::NameSet;
use crate::vocabulary;

/// A DFA is the fastest automaton, but takes a table row for each byte of each name. So it is used
/// only for lists up to this size.
const MAX_DFA_LIST_BYTES: usize = 4096;

/// The names to collect: those of the user's list, or every name if there is no list.
#[derive(Default)]
pub struct WantedNames {
    listed: NameSet,
    /// The metrics of the rules.
    pub of_rules: NameSet,
    /// The names above, and the ends of those that may be qualified: `loss` of `val/loss`.
    given: NameSet,
    /// Each name that may be qualified, with the place that it would stand for.
    qualified: Vec<(String, Place)>,
    /// False for the format `katib` and for filters, where a name is one series as it is in Katib.
    pub parts_series: bool,
    /// The search for the given names.
    finder: Option<NameFinder>,
}

impl WantedNames {
    pub fn new(reading: &Reading, metrics_of_rules: &[String]) -> Self {
        let listed: NameSet = reading.metrics().as_slice().iter().cloned().collect();
        let of_rules: NameSet = metrics_of_rules.iter().cloned().collect();
        let parts_series = reading.format() != Format::Katib && reading.filters().is_empty();
        let mut given = if listed.is_empty() { of_rules.clone() } else { listed.clone() };
        let splits = given.iter().filter(|_| parts_series).flat_map(|name| {
            name.match_indices('/').map(move |(at, _)| (name.clone(), place_meant(name, at)))
        });
        // Where a source names its series, a folder or a label is matched as it is written.
        let is_text = !matches!(reading.format(), Format::Tensorboard | Format::Prometheus);
        let fits = |it: &Place| is_text || (it.label.is_empty() && !listed.is_empty());
        let qualified = Vec::from_iter(splits.filter(|(_, it)| !it.metric.is_empty() && fits(it)));
        given.extend(qualified.iter().map(|(_, place)| place.metric.clone()));
        let finder = (!given.is_empty()).then(|| NameFinder::new(&Vec::from_iter(given.clone())));
        Self { listed, of_rules, given, qualified, parts_series, finder }
    }

    pub fn has_list(&self) -> bool {
        !self.listed.is_empty()
    }

    /// True if values of this name may be collected.
    pub fn contains(&self, name: &str) -> bool {
        !self.has_list() || self.given.contains(name)
    }

    /// The names that the user wrote, of the list or else of the rules, and their ends.
    pub fn given(&self) -> impl Iterator<Item = &str> {
        self.given.iter().map(String::as_str)
    }

    pub fn is_given(&self, name: &str) -> bool {
        self.given.contains(name)
    }

    /// True if the user wrote this very name.
    pub fn is_written(&self, name: &str) -> bool {
        self.listed.contains(name) || self.of_rules.contains(name)
    }

    /// The given name, such as `val/loss`, that stands for the series at `place`.
    pub fn qualified_name_of(&self, place: &Place) -> Option<&str> {
        let is_meant = |meant: &Place| {
            let has_word = |word: &str| {
                word.is_empty()
                    || place.label.split(' ').any(|own| own == word)
                    || place.cadence.unwrap_or(Cadence::Epoch).to_string() == word
            };
            (&meant.metric, meant.aggregate) == (&place.metric, place.aggregate)
                && meant.rank.is_none_or(|_| meant.rank == place.rank)
                && meant.phase.is_none_or(|_| meant.phase == place.phase)
                && meant.label.split(' ').all(has_word)
        };
        self.qualified.iter().find(|(_, meant)| is_meant(meant)).map(|(name, _)| name.as_str())
    }

    /// If only a qualified name has listed the place's metric, makes that its metric. False if no
    /// listed name stands for the place.
    pub fn give_listed_name(&self, place: &mut Place) -> bool {
        if self.qualified.is_empty() || !self.has_list() || self.listed.contains(&place.metric) {
            return true;
        }
        let Some(name) = self.qualified_name_of(place) else { return false };
        name.clone_into(&mut place.metric);
        true
    }

    /// Where the given names are in `text`. One may lie inside another, as `loss` does in
    /// `val loss`.
    pub fn given_in(&self, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let first = self.finder.as_ref().and_then(|finder| finder.find(text, 0));
        std::iter::successors(first, |name| self.finder.as_ref()?.find(text, name.start + 1))
    }
}

/// The place that `name` stands for, if what comes before its slash at `at` qualifies the rest.
fn place_meant(name: &str, at: usize) -> Place {
    let mut place = Place { metric: name[at + 1..].to_owned(), ..Place::default() };
    name[..at].split(['/', ' ']).for_each(|word| vocabulary::qualify(&mut place, word));
    // Words such as `metrics` say nothing of a place, so they must be printed as a part of the name.
    if place == (Place { metric: place.metric.clone(), ..Place::default() }) {
        place.metric.clear();
    }
    place
}

/// Finds listed names in text, faster than the text could be cut into lines.
pub enum NameFinder {
    /// Uses vector instructions, and takes up to about a hundred names.
    Few(packed::Searcher),
    Many(AhoCorasick),
}

impl NameFinder {
    pub fn new(names: &[String]) -> Self {
        let mut config = packed::Config::new();
        config.match_kind(packed::MatchKind::LeftmostLongest).heuristic_pattern_limits(false);
        if let Some(searcher) = config.builder().extend(names).build() {
            return Self::Few(searcher);
        }
        let is_short = names.iter().map(String::len).sum::<usize>() <= MAX_DFA_LIST_BYTES;
        let kind = if is_short { AhoCorasickKind::DFA } else { AhoCorasickKind::ContiguousNFA };
        let automaton = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(kind))
            .build(names);
        Self::Many(automaton.expect("the names are too few to exceed the automaton's limits"))
    }

    /// The first name at or after `from`. Of two names that begin together, the longer.
    #[inline(always)]
    pub fn find(&self, text: &[u8], from: usize) -> Option<Range<usize>> {
        let found = match self {
            Self::Few(searcher) => searcher.find_in(text, (from..text.len()).into()),
            Self::Many(automaton) => automaton.find(Input::new(text).range(from..)),
        };
        found.map(|found| found.range())
    }
}
