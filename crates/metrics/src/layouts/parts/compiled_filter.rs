//! Runs a filter within its share of one budget of memory.
//!
//! A regex keeps several automata and a cache for each, and 32 of those can outgrow a sidecar. So a
//! filter gets the faster engines, and keeps its cache between lines, only as far as its share allows.

use std::ops::Range;

use regex_automata::Input;
use regex_automata::meta::{Builder, Cache, Config, Regex};
use trialtap_core::spec::{Filter, Reading};

/// What all filters may take together: 16 MiB, which is just enough for the most NFAs of the
/// largest size.
const BUDGET_BYTES: usize = Reading::MAX_FILTERS * Filter::MAX_COMPILED_BYTES;

/// Where a filter has matched in a line.
pub struct FilterMatch {
    pub start: usize,
    pub name: Range<usize>,
    pub value: Range<usize>,
}

pub struct CompiledFilter {
    regex: Regex,
    cache: Option<Cache>,
    max_cache_bytes: usize,
}

impl CompiledFilter {
    /// The filter is one of `count`.
    pub fn new(filter: &Filter, count: usize) -> Self {
        let (share, (syntax, nfa)) = (BUDGET_BYTES / count, filter.compile());
        // A lazy DFA needs a second NFA. There are up to three, and each cache can allocate twice
        // what it holds.
        let config = Config::new()
            .hybrid(nfa.memory_usage() < share / 4)
            .hybrid_cache_capacity(share / 12)
            .onepass_size_limit(Some(share.saturating_sub(nfa.memory_usage()) / 4));
        let regex = Builder::new().configure(config).build_from_hir(&syntax);
        let regex = regex.expect("the same syntax compiled when the filter was parsed");
        Self { max_cache_bytes: share.saturating_sub(regex.memory_usage()), regex, cache: None }
    }

    /// Gives all the matches that don't overlap, as Katib does. A match in which the name or the
    /// value takes no part is left out.
    pub fn for_each_match(&mut self, line: &str, mut take: impl FnMut(FilterMatch)) {
        let cache = self.cache.get_or_insert_with(|| self.regex.create_cache());
        let (mut from, mut offsets) = (0, [None; 6]);
        while from < line.len()
            && let input = Input::new(line).range(from..)
            && self.regex.search_slots_with(cache, &input, &mut offsets).is_some()
        {
            let group = |at: usize| Some(offsets[2 * at]?.get()..offsets[2 * at + 1]?.get());
            let Some(whole) = group(0) else { break };
            from = line.ceil_char_boundary(whole.end.max(whole.start + 1));
            if let (Some(name), Some(value)) = (group(1), group(2)) {
                take(FilterMatch { start: whole.start, name, value });
            }
        }
        self.cache.take_if(|cache| cache.memory_usage() > self.max_cache_bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_filters_keep_their_caches_even_among_the_most_filters() {
        for written in [
            r"([\w|-]+)\s*=\s*([+-]?\d*(\.\d+)?([Ee][+-]?\d+)?)",
            r"{metricName: ([\w|-]+), metricValue: ((-?\d+)(\.\d+)?)}",
            r"(\w+) is (\S+)",
        ] {
            let mut filter = CompiledFilter::new(&written.parse().unwrap(), Reading::MAX_FILTERS);
            let mut matches = 0;
            filter.for_each_match("{metricName: a, metricValue: 1} b=2 c is 3", |_| matches += 1);
            assert!(matches == 1 && filter.cache.is_some(), "{written}");
        }
    }
}
