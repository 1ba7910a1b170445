//! Rules that end training early, such as `loss<0.1, accuracy>0.9 after 5`.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::MetricNames;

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
        let rule = |text: &str| {
            let (name, rest) = text.split_at(text.find(['<', '>', '='])?);
            let comparison = match rest.as_bytes()[0] {
                b'<' => Comparison::Less,
                b'>' => Comparison::Greater,
                _ => Comparison::Equal,
            };
            let (threshold, after) = rest[1..].split_once(" after ").unwrap_or((&rest[1..], "1"));
            let (threshold, after) = (threshold.trim().parse().ok()?, after.trim().parse().ok()?);
            Some(StopRule { name: name.trim().to_owned(), comparison, threshold, after })
        };
        let rules: Option<Vec<_>> = text.split(',').map(rule).collect();
        rules.ok_or("write rules such as `loss<0.1, accuracy>0.9 after 5`")?.try_into()
    }
}
