//! Rules that end training early, such as `loss<0.1, accuracy>0.9 after 5`.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::MetricNames;
use super::reading::split_outside_brackets;

const MAX_RULES: usize = 32;

/// How a rule compares a value with its threshold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Comparison {
    Less,
    Greater,
    Equal,
}

/// One condition on one metric, such as `accuracy>0.9 after 5`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StopRule {
    pub name: String,
    pub comparison: Comparison,
    pub threshold: f64,
    /// The rule is tested from this report of its metric on, counting from 1.
    pub after: u64,
}

/// The rules of a run. Training stops once every one of them has been met.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<StopRule>")]
pub struct StopRules(Vec<StopRule>);

impl StopRules {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_slice(&self) -> &[StopRule] {
        &self.0
    }

    /// Adds the rules' metrics to a list of names, since a rule on a metric that isn't read could
    /// never be met. An empty list stands for every name, and stays empty.
    pub fn extend_names(&self, names: MetricNames) -> Result<MetricNames, String> {
        if names.objective().is_none() {
            return Ok(names);
        }
        let mut extended = names.as_slice().to_vec();
        extended.extend(self.0.iter().map(|rule| rule.name.clone()));
        extended.try_into()
    }
}

impl TryFrom<Vec<StopRule>> for StopRules {
    type Error = String;

    fn try_from(rules: Vec<StopRule>) -> Result<Self, String> {
        if rules.len() > MAX_RULES {
            return Err(format!("there are {} stop rules: use at most {MAX_RULES}", rules.len()));
        }
        match rules.iter().find(|rule| !rule.threshold.is_finite()) {
            Some(rule) => Err(format!("the rule for `{}` needs a finite number", rule.name)),
            None => Ok(Self(rules)),
        }
    }
}

impl FromStr for StopRules {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut rules = Vec::new();
        for written in split_outside_brackets(text, &[',', '\n']).map(str::trim) {
            if !written.is_empty() {
                rules.push(parse_rule(written).map_err(|error| error.message(text))?);
            }
        }
        rules.try_into()
    }
}

/// A mistake in the text of a rule.
struct RuleSyntaxError<'a> {
    /// The part that is wrong, as a slice of the text of all the rules.
    part: &'a str,
    problem: &'static str,
}

impl RuleSyntaxError<'_> {
    /// The problem, with its position in `text` in characters from 1.
    fn message(&self, text: &str) -> String {
        let offset = self.part.as_ptr().addr() - text.as_ptr().addr();
        let position = text[..offset].chars().count() + 1;
        let advice = "write rules such as `loss<0.1, accuracy>0.9 after 5`";
        format!("{} at character {position}: {advice}", self.problem)
    }
}

fn parse_rule(rule: &str) -> Result<StopRule, RuleSyntaxError<'_>> {
    let error = |part, problem| RuleSyntaxError { part, problem };
    let name = split_outside_brackets(rule, &['<', '>', '=']).next().unwrap_or(rule);
    let from_sign = &rule[name.len()..];
    let comparison =
        parse_comparison(name, from_sign).map_err(|problem| error(from_sign, problem))?;
    let name = name.trim_end();
    if name.is_empty() || name.len() > MetricNames::MAX_BYTES {
        return Err(error(rule, "expected a metric name of at most 255 bytes"));
    }

    let mut words = from_sign[1..].split_whitespace();
    // A missing word is the empty text at the rule's end, so that an error can point there.
    let mut next_word = || words.next().unwrap_or(&rule[rule.len()..]);
    let number = next_word();
    let threshold = match number.parse::<f64>() {
        Ok(threshold) if threshold.is_finite() => threshold,
        _ => return Err(error(number, "expected a number")),
    };
    let after = match next_word() {
        "" => 1,
        word if word.eq_ignore_ascii_case("after") => {
            let count = next_word();
            count.parse().map_err(|_| error(count, "expected a count of reports"))?
        }
        other => return Err(error(other, "expected `after` or a comma")),
    };
    match next_word() {
        "" => Ok(StopRule { name: name.to_owned(), comparison, threshold, after }),
        other => Err(error(other, "expected a comma")),
    }
}

/// The comparison that `from_sign` begins with. In `loss!=0` the `!` has become part of `name`.
fn parse_comparison(name: &str, from_sign: &str) -> Result<Comparison, &'static str> {
    match from_sign.as_bytes() {
        [b'<' | b'>', b'=', ..] | [b'=', b'<' | b'>', ..] => {
            Err("`<=` and `>=` aren't supported: use `<` or `>`")
        }
        [_, b'<' | b'>' | b'=', ..] => Err("expected a single `<`, `>` or `=`"),
        [b'<', ..] => Ok(Comparison::Less),
        [b'>', ..] => Ok(Comparison::Greater),
        [b'=', ..] if !name.ends_with('!') => Ok(Comparison::Equal),
        _ => Err("expected one of `<`, `>` and `=`"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_are_read_in_any_spacing() {
        let rules: StopRules =
            " loss<1e-2,valid_1's auc > .9 After 5\r\nm{a=\"1\",b=\"2\"}=-3,\n".parse().unwrap();
        let read: Vec<_> = rules
            .0
            .iter()
            .map(|rule| (&*rule.name, rule.comparison, rule.threshold, rule.after))
            .collect();
        let expected = [
            ("loss", Comparison::Less, 0.01, 1),
            ("valid_1's auc", Comparison::Greater, 0.9, 5),
            (r#"m{a="1",b="2"}"#, Comparison::Equal, -3.0, 1),
        ];
        assert_eq!(read, expected);
    }

    #[test]
    fn an_error_gives_its_position() {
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
            ("loss<1 and acc>2", "expected `after` or a comma at character 8"),
            ("loss<1 after -2", "expected a count of reports at character 14"),
            ("loss<1 after", "expected a count of reports at character 13"),
            ("loss<1 after 2 epochs", "expected a comma at character 16"),
        ] {
            let error = text.parse::<StopRules>().unwrap_err();
            assert!(error.starts_with(&format!("{expected}:")), "{text}: {error}");
        }
    }
}
