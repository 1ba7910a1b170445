//! Which names are collected, and a fast search for them.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind, packed};
use trialtap_core::spec::MetricNames;

use super::NameSet;

/// A DFA is the fastest automaton, but takes a table row for each byte of each name. So it is used
/// only for lists up to this size.
const MAX_DFA_LIST_BYTES: usize = 4096;

/// The names to collect: those of the user's list, or every name if there is no list.
#[derive(Default)]
pub struct WantedNames {
    listed: NameSet,
    /// The metrics of the rules.
    of_rules: NameSet,
    /// The search for the [`given`](Self::given) names.
    finder: Option<NameFinder>,
}

impl WantedNames {
    pub fn new(list: &MetricNames, metrics_of_rules: &[String]) -> Self {
        let mut names = Self {
            listed: list.as_slice().iter().cloned().collect(),
            of_rules: metrics_of_rules.iter().cloned().collect(),
            finder: None,
        };
        let given: Vec<_> = names.given().map(str::to_owned).collect();
        names.finder = (!given.is_empty()).then(|| NameFinder::new(&given));
        names
    }

    pub fn has_list(&self) -> bool {
        !self.listed.is_empty()
    }

    /// True if values of this name are collected.
    pub fn contains(&self, name: &str) -> bool {
        !self.has_list() || self.listed.contains(name)
    }

    /// The names that the user wrote: those of the list, or with no list those of the rules.
    pub fn given(&self) -> impl Iterator<Item = &str> {
        let given = if self.has_list() { &self.listed } else { &self.of_rules };
        given.iter().map(String::as_str)
    }

    pub fn is_given(&self, name: &str) -> bool {
        self.listed.contains(name) || self.of_rules.contains(name)
    }

    /// Where the given names are in `text`. One may lie inside another, as `loss` does in
    /// `val loss`.
    pub fn given_in(&self, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let first = self.finder.as_ref().and_then(|finder| finder.find(text, 0));
        std::iter::successors(first, |name| self.finder.as_ref()?.find(text, name.start + 1))
    }
}

/// Finds listed names in text, faster than the text could be cut into lines.
pub enum NameFinder {
    /// Uses vector instructions, and takes up to a few dozen names.
    Few(packed::Searcher),
    Many(AhoCorasick),
}

impl NameFinder {
    pub fn new(names: &[String]) -> Self {
        let mut config = packed::Config::new();
        config.match_kind(packed::MatchKind::LeftmostLongest);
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
