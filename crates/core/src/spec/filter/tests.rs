use proptest::prelude::*;

use super::Filter;

/// What `pattern` first matches in `text`.
fn matched<'a>(pattern: &str, text: &'a str) -> Option<&'a str> {
    let filter: Filter =
        format!("()(){pattern}").parse().unwrap_or_else(|error| panic!("{pattern}: {error}"));
    let regex = regex_automata::meta::Builder::new().build_from_hir(&filter.compile().0).unwrap();
    regex.find(text).map(|found| &text[found.range()])
}

#[test]
fn what_only_go_accepts_has_gos_meaning() {
    for (pattern, text, expected) in [
        ("{a}", "{a}", "{a}"),
        ("a{", "a{", "a{"),
        ("a{,2}", "aa a{,2}", "a{,2}"),
        (r"\Q[*]\E+", "[*]]", "[*]]"),
        (r"\Qa.(", "ab( a.(", "a.("),
        (r"[\w-.]+", "+a-b.c/", "a-b.c"),
        (r"[\d-z]+", "a1-z", "1-z"),
        (r"[[a]+", "b[a]", "[a"),
        (r"\101\0\x42\x{43}", "A\0BC", "A\0BC"),
        (r"\p{^Greek}\P{^Greek}", "ααaβ", "aβ"),
        (r"(?P<1>a)(?P<1>b)", "ab", "ab"),
        (r"(?)a(?ii)b(?i-i)c", "aBC aBc", "aBc"),
        (r"a(?i)*", "aaA", "aa"),
        (r"[\x{D800}a]", "a", "a"),
    ] {
        assert_eq!(matched(pattern, text), Some(expected), "{pattern}");
    }
}

#[test]
fn what_both_accept_has_gos_meaning() {
    for (pattern, text, expected) in [
        (r"\w+", "训练loss", "loss"),
        (r"\d+", "٣7", "7"),
        (r"\S+", "\u{a0}\u{b}a b", "\u{a0}\u{b}a"),
        (r"\bloss\b", "éloss", "loss"),
        (r"\<a\>", "a <a>", "<a>"),
        (r"a\b{start}", "a{start}", "a{start}"),
        ("a{01}", "a a{01}", "a{01}"),
        ("a{1, 2}", "aa a{1, 2}", "a{1, 2}"),
        ("[a&&b]+", "a&b", "a&b"),
        ("[a~~b]+", "a~b", "a~b"),
        ("[+--]+", "+,-.", "+,-"),
        ("[a[b]]", "b [] b]", "[]"),
        (r"(?i)\W", "ſk-", "-"),
        (r"(?i)[^k]", "kK\u{212a}x", "x"),
        ("[[:^alpha:]]", "aé", "é"),
        ("(?U)a+b+?", "aabb", "aabb"),
        ("(?:(?i)a)a", "AA Aa", "Aa"),
    ] {
        assert_eq!(matched(pattern, text), Some(expected), "{pattern}");
    }
}

#[test]
fn what_go_rejects_is_refused_with_its_position() {
    for (pattern, expected) in [
        ("(a)(b", "an unclosed `(` at character 4"),
        ("(é)(b))", "an unopened `)` at character 7"),
        ("(a)([b)", "an unclosed `[` at character 5"),
        ("(a)(b)**", "a repetition of a repetition at character 8"),
        ("(a)(b++)", "a repetition of a repetition at character 7"),
        ("(a)(*b)", "nothing to repeat at character 5"),
        ("(a)(b{1001})", "more than 1000 repetitions at character 6"),
        ("(a)(b{40}c){40}", "more than 1000 repetitions at character 12"),
        ("(a)(b{2,1})", "below its minimum at character 6"),
        ("(a)(?=b)", "look-around, which Go's dialect lacks, at character 4"),
        (r"(a)(b)\1", "a back-reference, which Go's dialect lacks, at character 7"),
        ("(?x)(a)(b)", "flag that Go's dialect lacks (its flags are i, m, s and U) at character 1"),
        ("(?-u)(a)(b)", "at character 1"),
        (r"(a)(\u0041)", r"an invalid escape `\u` at character 5"),
        (r"(a)(b)\Z", r"an invalid escape `\Z` at character 7"),
        (r"(a)([a-\d])", r"an invalid escape `\d` at character 8"),
        (r"(a)(\p{Alphabetic})", "an unknown Unicode category or script at character 5"),
        (r"(a)(\p{sc=Greek})", "at character 5"),
        ("(a)([[:foo:]])", "an unknown class name at character 6"),
        ("(a)([z-a])", "a range that runs backwards at character 6"),
        ("(?P<a.b>a)(b)", "at character 1"),
        (r"(a)(b)\", "at character 7"),
    ] {
        let error = pattern.parse::<Filter>().unwrap_err();
        assert!(error.ends_with(expected), "{pattern}: {error}");
    }
}

#[test]
fn a_filter_needs_two_groups_and_a_bounded_cost() {
    for (pattern, expected) in [
        (r"loss=(?:x)(\d+)".to_owned(), "has one group"),
        (format!("(a)({})", "b".repeat(3000)), "use at most 2048"),
        (r"(a)(\pL{900})".to_owned(), "too complex, as it would take over 512 KiB"),
        (format!("{}a{}", "(".repeat(900), ")".repeat(900)), "too complex"),
        (format!("(?i)(a)({})", r"[\x00-\x{10FFFF}]".repeat(100)), "too many Unicode classes"),
    ] {
        let error = pattern.parse::<Filter>().unwrap_err();
        assert!(error.contains(expected), "{pattern}: {error}");
    }
    assert!(r"([\p{L}\d_]{1,2}\pL*): (.{1,200})".parse::<Filter>().is_ok());
}

#[test]
fn only_backslashes_that_look_doubled_give_a_warning() {
    let warns = |pattern: &str| pattern.parse::<Filter>().unwrap().warning().is_some();
    assert!(warns(r"([\\w-]+):\\s*(\\d+)"));
    assert!(!warns(r"(\w+)\\(\d+)") && !warns(r"(\w+)\\\s(\d+)"));
}

proptest! {
    #[test]
    fn a_translation_always_compiles(
        pattern in r"[ab\\\[\]^\-(){}|*+?.,:0-2QEdwpxié]{0,14}",
    ) {
        if let Err(error) = format!("()(){pattern}").parse::<Filter>() {
            prop_assert!(error.contains("at character"), "{error}");
        }
    }
}
