use proptest::prelude::*;
use proptest::sample::select;

use super::rules::{FailRules, StopRules};

/// Each rule as it prints, after the number of its group.
fn stop(text: &str) -> String {
    let rules: StopRules = text.parse().unwrap();
    let shown: Vec<_> = rules.as_slice().iter().map(|it| format!("{}:{it}", it.group)).collect();
    shown.join("; ")
}

fn fail(text: &str) -> String {
    let rules: FailRules = text.parse().unwrap();
    let values = rules.on_values().iter().map(ToString::to_string);
    values.chain(rules.on_silence().iter().map(ToString::to_string)).collect::<Vec<_>>().join("; ")
}

#[test]
fn stop_rules_are_read_in_any_spacing_and_case() {
    for (text, expected) in [
        (
            " loss<1e-2,valid_1's auc > .9 After 5\r\nm{a=\"1\",b=\"2\"}=-3,\n",
            r#"0:loss<0.01; 0:valid_1's auc>0.9 after 5; 0:m{a="1",b="2"}=-3"#,
        ),
        ("val loss NOT  Falling 5 after 9", "0:val loss not falling 5 after 9"),
        (
            "a<1, b>100 or c not rising 2 OR d<1e-9, e=0",
            "0:a<1; 0:b>100; 1:c not rising 2; 2:d<1e-9; 2:e=0",
        ),
        ("a<1, or b>2\nor\nc>3 or\nd>4", "0:a<1; 1:b>2; 2:c>3; 3:d>4"),
        ("hit or miss<1 or silent frames>2", "0:hit or miss<1; 1:silent frames>2"),
        ("not found<1", "0:not found<1"),
    ] {
        assert_eq!(stop(text), expected, "{text}");
    }
}

#[test]
fn fail_rules_are_read_in_any_spacing_and_case() {
    for (text, expected) in [
        ("loss=nan, loss > 1e3 after 5", "loss=nan; loss>1000 after 5"),
        ("loss = NaN after 3 or Silent 90", "loss=nan after 3; silent 1m30s"),
        ("silent 10m\r\nval loss silent 1h 30m", "silent 10m; val loss silent 1h30m"),
        ("silent frames silent 10 minutes", "silent frames silent 10m"),
    ] {
        assert_eq!(fail(text), expected, "{text}");
    }
}

#[test]
fn an_error_in_a_stop_rule_gives_its_position_and_an_example() {
    for (text, expected) in [
        ("loss", "expected one of `<`, `>` and `=` at character 5"),
        ("é<1, loss<=0.1", "`<=` and `>=` aren't supported: use `<` or `>` at character 10"),
        ("loss==0", "expected a single `<`, `>` or `=` at character 5"),
        ("loss!=0", "expected one of `<`, `>` and `=` at character 6"),
        ("loss<0,1", "expected one of `<`, `>` and `=` at character 9"),
        (" <1", "expected a metric name of at most 255 bytes at character 2"),
        ("loss<", "expected a number at character 6"),
        ("loss< nan", "expected a number at character 7"),
        ("acc>90%", "expected a number at character 5"),
        ("loss<1 and acc>2", "expected `after`, `or` or a comma at character 8"),
        ("loss<1 after -2", "expected a count of reports at character 14"),
        ("loss<1 after", "expected a count of reports at character 13"),
        ("loss<1 after 2 epochs", "expected a comma at character 16"),
        ("not falling 5", "expected a metric name of at most 255 bytes at character 1"),
        ("loss not improving 5", "expected `falling` or `rising` at character 10"),
        ("loss not falling", "expected a count of reports at character 17"),
        ("loss not falling 0", "expected a count of at least 1 at character 18"),
        ("loss not falling 5 acc>1", "expected `after`, `or` or a comma at character 20"),
        ("or loss<1", "expected a rule before `or` at character 1"),
        ("a<1 or or b<1", "expected a rule before `or` at character 8"),
        ("loss<1 or", "expected a rule after `or` at character 10"),
        ("a<1, loss=nan", "`=nan` works only in `fail` at character 6"),
        ("silent 10m", "`silent` works only in `fail` at character 1"),
    ] {
        let error = text.parse::<StopRules>().unwrap_err();
        assert!(
            error.starts_with(&format!("{expected}: write rules such as `")),
            "{text}: {error}"
        );
    }
}

#[test]
fn an_error_in_a_fail_rule_gives_its_position_and_an_example() {
    let no_duration = "expected only a duration in h, m or s, of at least 1s,";
    for (text, problem, position) in [
        ("silent", no_duration, 7),
        ("silent soon", no_duration, 8),
        ("loss silent 999ms", no_duration, 13),
        ("silent -5m", no_duration, 8),
        ("silent 10m loss>5", no_duration, 8),
        ("loss=inf", "expected a number, or `nan`, which covers `inf`,", 6),
        ("silent=10", "`silent` takes a duration, and no sign,", 1),
        ("loss>inf", "expected a number", 6),
        ("a>1, a not rising 3", "`not falling` and `not rising` work only in `stop`", 6),
    ] {
        let error = text.parse::<FailRules>().unwrap_err();
        let expected = format!("{problem} at character {position}: write rules such as `");
        assert!(error.starts_with(&expected), "{text}: {error}");
    }
}

#[test]
fn the_examples_in_the_errors_are_valid() {
    let example = |error: String| error.rsplit('`').nth(1).unwrap().to_owned();
    assert_eq!(stop(&example("x".parse::<StopRules>().unwrap_err())).split(';').count(), 3);
    assert_eq!(fail(&example("x".parse::<FailRules>().unwrap_err())).split(';').count(), 4);
}

#[test]
fn more_than_32_rules_are_refused() {
    assert!("a>1,silent 1m,".repeat(16).parse::<FailRules>().is_ok());
    let error = "a>1,silent 1m,".repeat(17).parse::<FailRules>().unwrap_err();
    assert_eq!(error, "there are 34 fail rules: use at most 32");
}

proptest! {
    #[test]
    fn any_text_gives_an_error_or_rules_that_survive_the_spec(
        words in prop::collection::vec(
            select("a|é| | |or|not |falling |silent |after |<|=|nan|5|m|,|\n|(|)".split('|').collect::<Vec<_>>()),
            0..12,
        ),
    ) {
        let text = words.concat();
        if let Ok(rules) = text.parse::<StopRules>() {
            let stored = serde_json::to_string(&rules).unwrap();
            prop_assert_eq!(serde_json::from_str::<StopRules>(&stored).unwrap(), rules);
        }
        if let Ok(rules) = text.parse::<FailRules>() {
            let stored = serde_json::to_string(&rules).unwrap();
            prop_assert_eq!(serde_json::from_str::<FailRules>(&stored).unwrap(), rules);
        }
    }
}
