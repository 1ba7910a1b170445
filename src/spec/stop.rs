//! Rules that end training early, such as `loss<0.1, accuracy>0.9 after 5`.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::MetricNames;
use super::reading::split_outside_brackets;

const MAX_RULES: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Comparison {
    Less,
    Greater,
    Equal,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StopRule {
    pub name: String,
    pub comparison: Comparison,
    pub threshold: f64,
    /// The rule is tested from this report of its metric on, counting from 1.
    pub after: u64,
}

/// Training stops once every rule has been met.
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

    /// Adds the rules' metrics to a list of names, since a rule on a metric that isn't read could never be met.
    pub fn extend_names(&self, names: MetricNames) -> Result<MetricNames, String> {
        if names.objective().is_none() {
            return Ok(names);
        }
        let ruled = self.0.iter().map(|rule| &rule.name);
        names.as_slice().iter().chain(ruled).cloned().collect::<Vec<_>>().try_into()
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
        let located = |(part, problem): Fault| {
            let position = text[..part.as_ptr().addr() - text.as_ptr().addr()].chars().count() + 1;
            format!(
                "{problem} at character {position}: write rules such as `loss<0.1, accuracy>0.9 after 5`"
            )
        };
        let rules = split_outside_brackets(text, &[',', '\n'])
            .map(str::trim)
            .filter(|rule| !rule.is_empty());
        rules.map(parse_rule).collect::<Result<Vec<_>, _>>().map_err(located)?.try_into()
    }
}

/// The part of the text that is wrong, and what was expected there.
type Fault<'a> = (&'a str, &'static str);

fn parse_rule(rule: &str) -> Result<StopRule, Fault<'_>> {
    let name = split_outside_brackets(rule, &['<', '>', '=']).next().unwrap_or(rule);
    let sign = &rule[name.len()..];
    let comparison = match sign.as_bytes() {
        [b'<' | b'>', b'=', ..] | [b'=', b'<' | b'>', ..] => {
            return Err((sign, "`<=` and `>=` aren't supported: use `<` or `>`"));
        }
        [_, b'<' | b'>' | b'=', ..] => return Err((sign, "expected a single `<`, `>` or `=`")),
        [b'<', ..] => Some(Comparison::Less),
        [b'>', ..] => Some(Comparison::Greater),
        [b'=', ..] if !name.ends_with('!') => Some(Comparison::Equal),
        _ => None,
    };
    let comparison = comparison.ok_or((sign, "expected one of `<`, `>` and `=`"))?;
    let name = name.trim_end();
    if name.is_empty() || name.len() > MetricNames::MAX_BYTES {
        return Err((rule, "expected a metric name of at most 255 bytes"));
    }
    let mut words = sign[1..].split_whitespace();
    let mut next = || words.next().unwrap_or(&rule[rule.len()..]);
    let number = next();
    let threshold = number
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
        .ok_or((number, "expected a number"))?;
    let after = match next() {
        "" => 1,
        word if word.eq_ignore_ascii_case("after") => {
            let count = next();
            count.parse().map_err(|_| (count, "expected a count of reports"))?
        }
        other => return Err((other, "expected `after` or a comma")),
    };
    match next() {
        "" => Ok(StopRule { name: name.to_owned(), comparison, threshold, after }),
        other => Err((other, "expected a comma")),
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
