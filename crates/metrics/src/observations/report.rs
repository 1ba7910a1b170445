//! A value on its way to a series, with all that its line has said about it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use trialtap_core::series::Place;
use trialtap_core::summary::NonFinite;

use super::Value;
use crate::layouts::parts::steps::Counters;
use crate::lines::LastLine;

/// It owns its text, since it may have to wait. One that doesn't is filled again for the next value.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub place: Place,
    pub text: String,
    pub not_finite: Option<NonFinite>,
    /// `None` for the time of arrival.
    pub time: Option<Timestamp>,
    pub counters: Counters,
    pub counted_by: CountedBy,
    pub role: Role,
    pub ending: LastLine,
    pub drawing: Drawing,
    /// A checksum of the words before it, which stands for the `print` that wrote it.
    pub statement: u32,
    /// For a value in a line of text, a checksum that others of its step or its line share.
    pub moment: Option<u32>,
    /// It is of validation, and stands in a line of training that may only show it again.
    pub is_beside_training: bool,
    /// Its line has a running average of it.
    pub is_beside_average: bool,
}

/// Where a report's counters come from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum CountedBy {
    /// A source that has steps of its own, which are taken as they are.
    #[default]
    Source,
    OwnLine,
    EarlierLine,
    /// An earlier line such as `step=3`, which may just as well close what came before it.
    LoneCount,
}

/// What a value seems to be, which decides whether a new name becomes a series.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Metric,
    /// A metric, unless it comes once and before training.
    Lone,
    /// A metric only if it comes again with a new value.
    Doubtful,
    /// As `Doubtful`, and no setting either, since it may be prose.
    Spaced,
    /// It stands among settings. Once training has begun, it is `Doubtful`.
    AmongSettings,
    Setting,
}

/// How a value's line is shown on a terminal.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Drawing {
    /// For a value in a tqdm bar, whether the bar is full.
    pub in_bar: Option<bool>,
    pub covers_last_line: bool,
    pub will_be_covered: bool,
}

impl Report {
    pub fn value(&self) -> Value<&str> {
        self.not_finite.map_or(Value::Printed(&self.text), Value::NotFinite)
    }

    pub fn set_value(&mut self, value: Value<&str>) {
        value.as_str().clone_into(&mut self.text);
        self.not_finite = if let Value::NotFinite(kind) = value { Some(kind) } else { None };
    }
}
