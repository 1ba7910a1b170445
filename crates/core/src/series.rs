//! A series is one metric in one [`Place`]. Of a metric's several series, one leads: it is the one
//! that the bare name means as an objective or in a stop rule.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

/// The part of the data that a value was taken on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Phase {
    Train,
    Val,
    Test,
}

/// What a value sums up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Aggregate {
    Avg,
    Best,
}

/// How often a line is printed, by the counts that it has.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Cadence {
    Epoch,
    Step,
    /// For some of the batches of a pass through the data, as `[10/196]` shows.
    Batch,
}

/// What the steps of a series count.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Axis {
    #[default]
    Step,
    Epoch,
}

impl Axis {
    pub fn is_step(&self) -> bool {
        *self == Self::Step
    }
}

/// A metric, and what tells one of its series from the others.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    /// The bare name.
    pub metric: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aggregate: Option<Aggregate>,
    /// The words that name a data set or a group, with a blank between each two.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub label: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cadence: Option<Cadence>,
}

impl Place {
    /// The lowest leads: validation before training, an average before a batch, the lowest rank. A
    /// best value so far, and a remark that was printed once, lead only if there is nothing else.
    pub fn precedence(&self, reports: u64) -> impl Ord + use<> {
        let phase = match self.phase {
            Some(Phase::Val) => 0,
            Some(Phase::Test) => 1,
            None => 2,
            Some(Phase::Train) => 3,
        };
        let detail = match (self.cadence, self.aggregate) {
            (None | Some(Cadence::Epoch), None) => 1,
            (None | Some(Cadence::Epoch), Some(_)) => 0,
            (Some(Cadence::Step | Cadence::Batch), Some(_)) => 2,
            (Some(Cadence::Step | Cadence::Batch), None) => 3,
        };
        let is_labelled = !self.label.is_empty();
        let is_best = self.aggregate == Some(Aggregate::Best);
        let set = Reverse(evaluation_set(&self.label));
        (is_best, phase, is_labelled && reports == 1, detail, is_labelled, set, self.rank)
    }

    /// True for a place that differs at most in its metric and in how often it is printed.
    #[inline]
    pub fn is_beside(&self, other: &Self) -> bool {
        // `memcmp` is slow on an empty string, which points at no memory.
        let is_same_label = self.label.len() == other.label.len()
            && (self.label.is_empty() || self.label == other.label);
        is_same_label
            && (self.rank, self.phase, self.aggregate) == (other.rank, other.phase, other.aggregate)
    }

    pub fn is_evaluation(&self) -> bool {
        matches!(self.phase, Some(Phase::Val | Phase::Test))
    }

    /// True if `name` is the metric with its phase or rank, as `train/loss` or `rank0/loss` is.
    pub fn is_called(&self, name: &str) -> bool {
        let qualifier = name.strip_suffix(&self.metric).and_then(|it| it.strip_suffix('/'));
        let own = [self.phase.map(|it| it.to_string()), self.rank.map(|it| format!("rank{it}"))];
        qualifier.is_some() && own.iter().any(|own| own.as_deref() == qualifier)
    }
}

/// The 1 of `valid_1's` or `validation_1-auc`. Boosting libraries number their sets so, and the
/// first is as a rule the training set, so they judge by the last.
pub fn evaluation_set(name: &str) -> Option<u32> {
    let rest = name.strip_prefix("valid_").or(name.strip_prefix("validation_"))?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
