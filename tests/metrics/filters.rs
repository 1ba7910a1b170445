//! Filters run within a budget of memory, and yet match as a plain regular expression does.

use regex::Regex;

use super::{pairs, scan};

/// Groups that may take no part, matches that may be empty, and letters beyond ASCII.
const FILTERS: [&str; 4] =
    [r"(\pL+)=([a-c]+)", r"([a-c]+)?:([a-c]+)", r"(?:^| )(a|é)=(b+)?", r"(?:(c)=([ab]))?"];

#[test]
fn filters_give_the_matches_of_plain_regular_expressions_and_none_of_each_others_groups() {
    let mut random = fastrand::Rng::with_seed(7);
    let letters = ['a', 'b', 'c', 'é', '=', '=', ':', ' '];
    let mut text = || String::from_iter((0..40).map(|_| random.choice(letters).unwrap()));
    // Without a first word of their own, such lines would pass for the shuffled ones of ranks.
    let lines = Vec::from_iter((0..500).map(|_| format!("line {}", text())));
    let names = ["a", "b", "c", "é", "ab"];
    let matches_of = |filter: &str| {
        let regex = Regex::new(filter).unwrap();
        let all = lines.iter().flat_map(|line| regex.captures_iter(line));
        let pairs = all.filter_map(|found| Some((found.get(1)?.as_str(), found.get(2)?.as_str())));
        let listed = pairs.filter(|(name, _)| names.contains(name));
        Vec::from_iter(listed.map(|(name, value)| format!("{name}={value}")))
    };
    let read_with = |filters: &[&str]| {
        let list = names.join(",");
        let flags = filters.iter().flat_map(|filter| ["--filter", filter]);
        let flags = Vec::from_iter(["-", "--metrics", &list].into_iter().chain(flags));
        pairs(&scan(&flags, lines.join("\n") + "\n"))
    };
    for filter in FILTERS {
        assert!(matches_of(filter).len() > 20, "{filter}");
        assert_eq!(read_with(&[filter]), matches_of(filter), "{filter}");
    }
    // These two never match the same text.
    let mut together = read_with(&FILTERS[..2]);
    let mut expected = [matches_of(FILTERS[0]), matches_of(FILTERS[1])].concat();
    together.sort();
    expected.sort();
    assert_eq!(together, expected);
}
