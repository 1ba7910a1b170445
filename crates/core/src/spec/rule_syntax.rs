//! Reads the text of the settings `stop` and `fail`.
//!
//! A metric's name may hold spaces and any word, so a rule is known by its end: a sign, or one of
//! the phrases `not falling`, `not rising` and `silent`. `gpu idle` has no name before it.

use std::str::FromStr;
use std::time::Duration;

use super::MetricNames;
use super::reading::split_outside_brackets;
use super::rules::{FailRules, MetricRule, RuleCondition, SilenceRule, StopRules};
use crate::duration;

const STOP_EXAMPLE: &str = "loss<0.1, accuracy>0.9 after 5 or val_loss not falling 5";
const FAIL_EXAMPLE: &str = "loss=nan, loss>100 after 5, silent 10m, loss silent 30m";
/// The collector looks for output twice a second, so it can't judge a shorter silence.
const SHORTEST_SILENCE: Duration = Duration::from_secs(1);

impl FromStr for StopRules {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        stop_rules(text).map_err(|error| error.message(text, STOP_EXAMPLE))?.try_into()
    }
}

impl FromStr for FailRules {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (values, silences, gpu_idle) =
            fail_rules(text).map_err(|error| error.message(text, FAIL_EXAMPLE))?;
        let mut rules = Self::new(values, silences)?;
        rules.gpu_idle = gpu_idle;
        Ok(rules)
    }
}

/// A mistake in the text of a rule.
struct RuleSyntaxError<'a> {
    /// The part that is wrong, as a slice of the text of all the rules.
    part: &'a str,
    problem: &'static str,
}

type Parsed<'a, T> = Result<T, RuleSyntaxError<'a>>;

fn mistake<'a, T>(part: &'a str, problem: &'static str) -> Parsed<'a, T> {
    Err(RuleSyntaxError { part, problem })
}

impl RuleSyntaxError<'_> {
    /// The problem, with its position in `text` in characters from 1.
    fn message(&self, text: &str, example: &str) -> String {
        let position = before(text, self.part).chars().count() + 1;
        format!("{} at character {position}: write rules such as `{example}`", self.problem)
    }
}

/// A rule of either setting.
enum AnyRule {
    OnValues(MetricRule),
    OnSilence(SilenceRule),
    GpuIdle(Duration),
}

fn stop_rules(text: &str) -> Parsed<'_, Vec<MetricRule>> {
    let mut rules = Vec::new();
    for (group, written) in split_rules(text)? {
        match parse_rule(written)? {
            AnyRule::OnSilence(_) => return mistake(written, "`silent` works only in `fail`"),
            AnyRule::GpuIdle(_) => return mistake(written, "`gpu idle` works only in `fail`"),
            AnyRule::OnValues(rule) if rule.condition == RuleCondition::NotFinite => {
                return mistake(written, "`=nan` works only in `fail`");
            }
            AnyRule::OnValues(rule) => rules.push(MetricRule { group, ..rule }),
        }
    }
    Ok(rules)
}

/// Any one of these rules is enough, so `or` means the same as a comma.
fn fail_rules(text: &str) -> Parsed<'_, (Vec<MetricRule>, Vec<SilenceRule>, Option<Duration>)> {
    let (mut values, mut silences, mut gpu_idle) = (Vec::new(), Vec::new(), None);
    for (_, written) in split_rules(text)? {
        match parse_rule(written)? {
            AnyRule::OnSilence(rule) => silences.push(rule),
            AnyRule::GpuIdle(limit) => gpu_idle = Some(limit.min(gpu_idle.unwrap_or(limit))),
            AnyRule::OnValues(MetricRule {
                condition: RuleCondition::NotFalling { .. } | RuleCondition::NotRising { .. },
                ..
            }) => return mistake(written, "`not falling` and `not rising` work only in `stop`"),
            AnyRule::OnValues(rule) if rule.name.eq_ignore_ascii_case("silent") => {
                return mistake(written, "`silent` takes a duration, and no sign,");
            }
            AnyRule::OnValues(rule) => values.push(rule),
        }
    }
    Ok((values, silences, gpu_idle))
}

/// The text of each rule, with the number of times that `or` comes before it.
fn split_rules(text: &str) -> Parsed<'_, Vec<(usize, &str)>> {
    let mut rules: Vec<(usize, &str)> = Vec::new();
    let mut group = 0;
    for mut rest in split_outside_brackets(text, &[',', '\n']).map(str::trim) {
        while !rest.is_empty() {
            let group_has_rule = rules.last().is_some_and(|(last, _)| *last == group);
            let (rule, after_or) = match or_after_rule(rest) {
                Some(or) => (before(rest, or).trim_end(), Some(after(rest, or).trim_start())),
                None => (rest, None),
            };
            if rule.is_empty() && !group_has_rule {
                return mistake(rest, "expected a rule before `or`");
            }
            rules.extend((!rule.is_empty()).then_some((group, rule)));
            group += usize::from(after_or.is_some());
            rest = after_or.unwrap_or_default();
        }
    }
    match rules.last() {
        Some((last, _)) if *last < group => mistake(end_of(text), "expected a rule after `or`"),
        _ => Ok(rules),
    }
}

/// The first `or` that is no part of the name with which `text` begins.
fn or_after_rule(text: &str) -> Option<&str> {
    let first_word = text.split_whitespace().take(1);
    let later_words = after(text, name_of(text)).split_whitespace();
    first_word.chain(later_words).find(|word| word.eq_ignore_ascii_case("or"))
}

/// All before the rule's sign or phrase. That is the whole text if it has neither.
fn name_of(rule: &str) -> &str {
    if after_gpu_idle(rule).is_some() {
        return before(rule, rule);
    }
    let before_sign = split_outside_brackets(rule, &['<', '>', '=']).next().unwrap_or(rule);
    let has_sign = before_sign.len() < rule.len();
    let is = |word: &str, keyword: &str| word.eq_ignore_ascii_case(keyword);
    let words = before_sign.split_whitespace();
    let next_words = words.clone().skip(1).chain([""]);
    let pairs = words.zip(next_words);
    let clear_phrase = pairs.clone().find(|(word, next)| {
        let is_plateau = is(word, "not") && (is(next, "falling") || is(next, "rising"));
        is_plateau || (is(word, "silent") && next.starts_with(|first: char| first.is_ascii_digit()))
    });
    // In `silent frames<3` the word is part of a name. With no sign, it begins a mistyped phrase.
    let mut keywords =
        pairs.filter(|(word, _)| !has_sign && (is(word, "not") || is(word, "silent")));
    let phrase = clear_phrase.or_else(|| keywords.next());
    phrase.map_or(before_sign, |(word, _)| before(rule, word))
}

/// The rest of a rule that begins with `gpu idle`. In `gpu idle time>5`, those words are a name's.
fn after_gpu_idle(rule: &str) -> Option<&str> {
    let mut words = RuleWords(rule);
    let has_phrase = ["gpu", "idle"].iter().all(|word| words.next().eq_ignore_ascii_case(word));
    let rest = words.0;
    let is_duration = words.next().starts_with(|first: char| first.is_ascii_digit());
    let is_mistyped = !rest.contains(['<', '>', '=']) && words.next().is_empty();
    (has_phrase && (is_duration || is_mistyped)).then_some(rest)
}

fn parse_rule(rule: &str) -> Parsed<'_, AnyRule> {
    if let Some(limit) = after_gpu_idle(rule) {
        return parse_limit(limit).map(AnyRule::GpuIdle);
    }
    let untrimmed_name = name_of(rule);
    let name = untrimmed_name.trim_end();
    let from_condition = after(rule, untrimmed_name);
    let mut words = RuleWords(from_condition);
    let first_word = words.next();
    let is_silence = first_word.eq_ignore_ascii_case("silent");
    if (name.is_empty() && !is_silence) || name.len() > MetricNames::MAX_BYTES {
        return mistake(rule, "expected a metric name of at most 255 bytes");
    }
    if is_silence {
        let metric = (!name.is_empty()).then(|| name.to_owned());
        return Ok(AnyRule::OnSilence(SilenceRule { metric, limit: parse_limit(words.0)? }));
    }

    let condition = if first_word.eq_ignore_ascii_case("not") {
        parse_plateau(&mut words)?
    } else {
        words = RuleWords(from_condition);
        parse_comparison(untrimmed_name, &mut words)?
    };
    let after = match words.next() {
        "" => 1,
        word if word.eq_ignore_ascii_case("after") => words.count()?,
        other => return mistake(other, "expected `after`, `or` or a comma"),
    };
    match words.next() {
        "" => {
            Ok(AnyRule::OnValues(MetricRule { name: name.to_owned(), condition, after, group: 0 }))
        }
        other => mistake(other, "expected a comma"),
    }
}

/// The part of a rule that is yet to be read.
struct RuleWords<'a>(&'a str);

impl<'a> RuleWords<'a> {
    /// A missing word is the empty text at the rule's end, so that an error can point there.
    fn next(&mut self) -> &'a str {
        let word = self.0.split_whitespace().next().unwrap_or(end_of(self.0));
        self.0 = after(self.0, word);
        word
    }

    fn count(&mut self) -> Parsed<'a, u64> {
        let word = self.next();
        word.parse().or_else(|_| mistake(word, "expected a count of reports"))
    }
}

fn parse_limit(text: &str) -> Parsed<'_, Duration> {
    let text = text.trim_start();
    match duration::positive(text) {
        Ok(limit) if limit >= SHORTEST_SILENCE => Ok(limit),
        _ => mistake(text, "expected only a duration in h, m or s, of at least 1s,"),
    }
}

/// Reads what follows `not`.
fn parse_plateau<'a>(words: &mut RuleWords<'a>) -> Parsed<'a, RuleCondition> {
    let direction = words.next();
    let condition = match direction.to_ascii_lowercase().as_str() {
        "falling" => |reports| RuleCondition::NotFalling { reports },
        "rising" => |reports| RuleCondition::NotRising { reports },
        _ => return mistake(direction, "expected `falling` or `rising`"),
    };
    let from_count = words.0.trim_start();
    match words.count()? {
        0 => mistake(from_count, "expected a count of at least 1"),
        reports => Ok(condition(reports)),
    }
}

/// Reads a sign and a number. In `loss!=0` the `!` has become part of `name`.
fn parse_comparison<'a>(name: &str, words: &mut RuleWords<'a>) -> Parsed<'a, RuleCondition> {
    let from_sign = words.0;
    let condition = match from_sign.as_bytes() {
        [b'<' | b'>', b'=', ..] | [b'=', b'<' | b'>', ..] => {
            return mistake(from_sign, "`<=` and `>=` aren't supported: use `<` or `>`");
        }
        [_, b'<' | b'>' | b'=', ..] => {
            return mistake(from_sign, "expected a single `<`, `>` or `=`");
        }
        [b'<', ..] => |threshold| RuleCondition::Less { threshold },
        [b'>', ..] => |threshold| RuleCondition::Greater { threshold },
        [b'=', ..] if !name.ends_with('!') => |threshold| RuleCondition::Equal { threshold },
        _ => return mistake(from_sign, "expected one of `<`, `>` and `=`"),
    };
    words.0 = &from_sign[1..];
    let number = words.next();
    let is_equality = from_sign.starts_with('=');
    match number.parse::<f64>() {
        Ok(threshold) if threshold.is_finite() => Ok(condition(threshold)),
        Ok(threshold) if is_equality && threshold.is_nan() => Ok(RuleCondition::NotFinite),
        Ok(_) if is_equality => mistake(number, "expected a number, or `nan`, which covers `inf`,"),
        _ => mistake(number, "expected a number"),
    }
}

/// What comes before `part`, which is a slice of `text`.
fn before<'a>(text: &'a str, part: &str) -> &'a str {
    &text[..part.as_ptr().addr() - text.as_ptr().addr()]
}

/// What comes after `part`, which is a slice of `text`.
fn after<'a>(text: &'a str, part: &str) -> &'a str {
    &text[before(text, part).len() + part.len()..]
}

fn end_of(text: &str) -> &str {
    &text[text.len()..]
}
