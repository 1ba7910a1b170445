//! Runs the filters of a spec within one budget of memory.
//!
//! A ready-made regex keeps several automata and a cache for each, and 32 of those can outgrow a
//! sidecar. So the engines are chosen here. Every filter has its NFA, whose size was checked when
//! the filter was parsed. It gets faster engines only as far as its share of the budget allows, and
//! the caches of the slow engines serve all filters in turn. Every engine finds the same matches.

use std::ops::Range;

use regex_automata::dfa::onepass;
use regex_automata::nfa::thompson::backtrack::{self, BoundedBacktracker};
use regex_automata::nfa::thompson::pikevm::{self, PikeVM};
use regex_automata::nfa::thompson::{NFA, WhichCaptures};
use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::{Anchored, Input, meta};
use regex_syntax::hir::Hir;
use trialtap_core::spec::{Filter, Reading};

/// What all filters may take together: 16 MiB, which is just enough for the most NFAs of the
/// largest size.
const BUDGET_BYTES: usize = Reading::MAX_FILTERS * Filter::MAX_COMPILED_BYTES;
/// A larger cache doesn't make a lazy DFA faster on lines of a log.
const MAX_DFA_CACHE_BYTES: usize = 512 << 10;
/// A locator has up to three lazy DFAs, and each cache can allocate twice what it holds.
const DFA_CACHE_COPIES: usize = 6;
/// The backtracker's table has one bit for each NFA state at each byte of the match, and its stack
/// grows in proportion. A match that needs a larger table is left to the PikeVM.
const BACKTRACK_TABLE_BYTES: usize = 8 << 10;

/// The start and the end of the whole match, of the name and of the value.
type GroupOffsets = [Option<NonMaxUsize>; 6];

/// Where a filter has matched in a line.
#[derive(Debug, PartialEq)]
pub struct FilterMatch {
    pub start: usize,
    pub name: Range<usize>,
    pub value: Range<usize>,
}

/// The compiled filters of a spec.
pub struct FilterSet {
    filters: Vec<CompiledFilter>,
    slow_caches: SlowEngineCaches,
}

/// The engines of one filter, from the fastest to the slowest.
struct CompiledFilter {
    /// The filter's place among those of the spec.
    index: usize,
    /// Finds where a match is, but not its groups.
    locator: Option<(meta::Regex, meta::Cache)>,
    /// Finds the groups of a located match. Only a filter that never has to guess has one.
    one_pass: Option<(onepass::DFA, onepass::Cache)>,
    /// Finds the groups of a short match.
    backtracker: BoundedBacktracker,
    /// Can do all of it, on text of any length.
    pike_vm: PikeVM,
}

/// The working memory of the slow engines, of which there is one copy for all filters.
#[derive(Default)]
struct SlowEngineCaches {
    backtracker: Option<backtrack::Cache>,
    /// With the index of the filter that it was made for.
    pike_vm: Option<(usize, pikevm::Cache)>,
}

impl FilterSet {
    pub fn new(filters: &[Filter]) -> Self {
        Self::with_share(filters, BUDGET_BYTES / filters.len().max(1))
    }

    /// `share` is how many bytes each filter may take.
    fn with_share(filters: &[Filter], share: usize) -> Self {
        let compile = |(index, filter)| CompiledFilter::new(index, filter, share);
        let filters = filters.iter().enumerate().map(compile).collect();
        Self { filters, slow_caches: SlowEngineCaches::default() }
    }

    /// Runs each filter in turn, over all its matches that don't overlap, as Katib does. A match in
    /// which the name or the value takes no part is left out.
    pub fn for_each_match(&mut self, line: &str, mut take: impl FnMut(FilterMatch)) {
        for filter in &mut self.filters {
            let mut from = 0;
            while from < line.len() {
                let offsets = filter.search(line, from, &mut self.slow_caches);
                let group =
                    |index: usize| Some(offsets[2 * index]?.get()..offsets[2 * index + 1]?.get());
                let Some(whole) = group(0) else { break };
                from = if whole.is_empty() {
                    line.ceil_char_boundary(whole.end + 1)
                } else {
                    whole.end
                };
                if let (Some(name), Some(value)) = (group(1), group(2)) {
                    take(FilterMatch { start: whole.start, name, value });
                }
            }
        }
    }
}

impl CompiledFilter {
    /// Of what the NFA leaves of `share`, half is for the lazy DFAs' caches, and a quarter each for
    /// the locator and the one-pass DFA.
    fn new(index: usize, filter: &Filter, share: usize) -> Self {
        let (syntax, nfa) = filter.compile();
        let spare = share.saturating_sub(nfa.memory_usage());
        let locator = build_locator(&syntax, &nfa, spare / 4, spare / 2);
        let one_pass = locator.as_ref().and_then(|_| build_one_pass(&nfa, spare / 4));
        let backtracker = BoundedBacktracker::builder()
            .configure(BoundedBacktracker::config().visited_capacity(BACKTRACK_TABLE_BYTES))
            .build_from_nfa(nfa.clone());
        Self {
            index,
            locator,
            one_pass,
            // Only a Unicode word boundary could make these fail, and Go's dialect has none.
            backtracker: backtracker.expect("a filter's NFA suits the backtracker"),
            pike_vm: PikeVM::new_from_nfa(nfa).expect("a filter's NFA suits the PikeVM"),
        }
    }

    /// The groups of the first match at or after `from`. All are `None` if there is no match.
    fn search(
        &mut self,
        line: &str,
        from: usize,
        slow_caches: &mut SlowEngineCaches,
    ) -> GroupOffsets {
        let mut input = Input::new(line).range(from..);
        let mut offsets = GroupOffsets::default();
        if let Some((locator, cache)) = &mut self.locator {
            let Some(found) = locator.search_with(cache, &input) else { return offsets };
            input = input.range(found.range()).anchored(Anchored::Yes);
        }
        let result = match &mut self.one_pass {
            Some((dfa, cache)) => dfa.try_search_slots(cache, &input, &mut offsets),
            None => {
                let cache = slow_caches.for_backtracker(&self.backtracker);
                self.backtracker.try_search_slots(cache, &input, &mut offsets)
            }
        };
        // An error means that the text is too long for the engine.
        let matched = result.unwrap_or_else(|_| {
            let cache = slow_caches.for_pike_vm(self.index, &self.pike_vm);
            self.pike_vm.search_slots(cache, &input, &mut offsets)
        });
        if matched.is_some() { offsets } else { GroupOffsets::default() }
    }
}

impl SlowEngineCaches {
    fn for_backtracker(&mut self, backtracker: &BoundedBacktracker) -> &mut backtrack::Cache {
        let cache = self.backtracker.get_or_insert_with(|| backtracker.create_cache());
        cache.reset(backtracker);
        cache
    }

    /// Another filter's cache is replaced. `reset` would leave that filter's groups in it, and they
    /// could then turn up in a match of this one.
    fn for_pike_vm(&mut self, filter_index: usize, pike_vm: &PikeVM) -> &mut pikevm::Cache {
        self.pike_vm.take_if(|(owner, _)| *owner != filter_index);
        let (_, cache) = self.pike_vm.get_or_insert_with(|| (filter_index, pike_vm.create_cache()));
        cache
    }
}

/// `None` if the locator would take more than `max_bytes`, apart from its lazy DFAs' caches.
fn build_locator(
    syntax: &Hir,
    nfa: &NFA,
    max_bytes: usize,
    max_cache_bytes: usize,
) -> Option<(meta::Regex, meta::Cache)> {
    // If its lazy DFAs give up, the locator falls back on a PikeVM of its own, with this cache.
    const FALLBACK_BYTES_PER_STATE: usize = 48;
    let max_bytes = max_bytes.checked_sub(nfa.states().len() * FALLBACK_BYTES_PER_STATE)?;
    let config = meta::Config::new()
        .which_captures(WhichCaptures::Implicit)
        .nfa_size_limit(Some(max_bytes))
        .hybrid_cache_capacity(MAX_DFA_CACHE_BYTES.min(max_cache_bytes / DFA_CACHE_COPIES))
        .onepass(false)
        .backtrack(false);
    let locator = meta::Builder::new().configure(config).build_from_hir(syntax).ok()?;
    let cache = locator.create_cache();
    (locator.memory_usage() <= max_bytes).then_some((locator, cache))
}

/// `None` if the filter has no one-pass DFA, or none within `max_bytes`.
fn build_one_pass(nfa: &NFA, max_bytes: usize) -> Option<(onepass::DFA, onepass::Cache)> {
    let config = onepass::Config::new().size_limit(Some(max_bytes));
    let dfa = onepass::Builder::new().configure(config).build_from_nfa(nfa.clone()).ok()?;
    let cache = dfa.create_cache();
    Some((dfa, cache))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    /// The filters of Katib's default and of its examples, and those that the docs suggest.
    const USUAL_FILTERS: [&str; 5] = [
        r"([\w|-]+)\s*=\s*([+-]?\d*(\.\d+)?([Ee][+-]?\d+)?)",
        r"{metricName: ([\w|-]+), metricValue: ((-?\d+)(\.\d+)?)}",
        r"([\w-]+)=(Genotype.*)",
        r"(\w+) is (\S+)",
        r"([\w./@-]+)\s*:\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)",
    ];

    fn matches(filters: &[Filter], share: usize, line: &str) -> Vec<FilterMatch> {
        let mut found = Vec::new();
        FilterSet::with_share(filters, share).for_each_match(line, |one| found.push(one));
        found
    }

    /// What a ready-made regex finds.
    fn reference_matches(filter: &Filter, line: &str) -> Vec<FilterMatch> {
        let regex = meta::Builder::new().build_from_hir(&filter.compile().0).unwrap();
        let to_match = |groups: regex_automata::util::captures::Captures| {
            let (name, value) = (groups.get_group(1)?.range(), groups.get_group(2)?.range());
            Some(FilterMatch { start: groups.get_match()?.start(), name, value })
        };
        regex.captures_iter(line).filter_map(to_match).collect()
    }

    #[test]
    fn usual_filters_get_the_fast_engines_even_among_the_most_filters() {
        for written in USUAL_FILTERS {
            let set = FilterSet::new(&vec![written.parse().unwrap(); Reading::MAX_FILTERS]);
            let filter = &set.filters[0];
            let needs_no_pike_vm =
                filter.one_pass.is_some() || filter.backtracker.max_haystack_len() > 1000;
            assert!(filter.locator.is_some() && needs_no_pike_vm, "{written}");
        }
    }

    #[test]
    fn a_group_of_one_filter_never_turns_up_in_the_match_of_another() {
        let filters = ["^(.+): (.*)$", r"(é)?(\d)"].map(|text| text.parse().unwrap());
        assert_eq!(matches(&filters, 0, &format!("{}=1", "a".repeat(6000))), []);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]
        #[test]
        fn the_share_of_memory_never_changes_what_matches(
            written in prop::collection::vec(select(&[
                USUAL_FILTERS[0],
                USUAL_FILTERS[3],
                r"(\w+).*?([\d.]+)",
                r"^(.+): (.*)$",
                r"\b(a|ab)(b?\d*)\b",
                r"(é)?(\d)",
            ][..]), 1..4),
            start in "(a|b|é|1|\\.|=| |: | is ){0,20}",
            // A long line is more than the backtracker takes.
            padding in select(&[0, 6000][..]),
        ) {
            let line = format!("{start}{}=1", "a".repeat(padding));
            let filters: Vec<Filter> = written.iter().map(|text| text.parse().unwrap()).collect();
            let expected: Vec<_> =
                filters.iter().flat_map(|filter| reference_matches(filter, &line)).collect();
            for share in [0, BUDGET_BYTES] {
                prop_assert_eq!(&matches(&filters, share, &line), &expected);
            }
        }
    }
}
