//! Finds listed names in text, faster than the text could be cut into lines.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind, packed};

use crate::spec::MetricNames;

pub enum NameFinder {
    /// With vector instructions, for up to a few dozen names.
    Few(packed::Searcher),
    Many(AhoCorasick),
}

impl NameFinder {
    /// None when no name is listed.
    pub fn new(names: &MetricNames) -> Option<Self> {
        names.objective()?;
        let names = names.as_slice();
        let few = packed::Config::new()
            .match_kind(packed::MatchKind::LeftmostLongest)
            .builder()
            .extend(names)
            .build();
        Some(few.map(Self::Few).unwrap_or_else(|| {
            // The faster automaton takes a table row for each byte of each name.
            let small = names.iter().map(String::len).sum::<usize>() <= 4096;
            let kind = if small { AhoCorasickKind::DFA } else { AhoCorasickKind::ContiguousNFA };
            let many = AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .kind(Some(kind))
                .build(names);
            Self::Many(many.expect("the names are too few to exceed the automaton's limits"))
        }))
    }

    /// The first name at or after `from`; of two that begin together, the longer.
    #[inline]
    pub fn find(&self, text: &[u8], from: usize) -> Option<Range<usize>> {
        let found = match self {
            Self::Few(searcher) => searcher.find_in(text, (from..text.len()).into()),
            Self::Many(automaton) => automaton.find(Input::new(text).range(from..)),
        };
        found.map(|found| found.range())
    }
}
