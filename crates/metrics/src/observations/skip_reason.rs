//! The reasons for which input is skipped, and how the user is told of each.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use trialtap_core::finding::{CUT_VALUES, Finding, FindingCode, NOT_FINITE_VALUES, NULL_VALUES};

/// How often input was skipped for each reason, and the first example.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SkipCounts(BTreeMap<SkipReason, (u64, String)>);

impl SkipCounts {
    /// `example` is called only for the first of each reason.
    pub fn add(&mut self, reason: SkipReason, example: impl FnOnce() -> String) {
        let (count, _) = self.0.entry(reason).or_insert_with(|| (0, example()));
        *count += 1;
    }

    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        self.0.iter().map(|(reason, (count, example))| {
            let first = if *count == 1 { "" } else { "the first " };
            let message = format!("skipped {}: {count}, {first}in {example}", reason.describe());
            Finding::new(FindingCode::InputSkipped, message)
        })
    }
}

/// Why a value, a line or a record was skipped. The variants' names are part of the saved state.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SkipReason {
    NotFinite,
    Null,
    NotWhole,
    Cut,
    LongLine,
    LongValue,
    BadJson,
    ExtraName,
    BadRecord,
    LargeRecord,
    ExtraSeries,
    Hole,
    ChangedHistory,
    BadRow,
    Comma,
}

impl SkipReason {
    /// The words that follow "skipped" in a finding.
    pub fn describe(self) -> &'static str {
        match self {
            Self::NotFinite => NOT_FINITE_VALUES,
            Self::Null => NULL_VALUES,
            Self::NotWhole => "values that are not one plain number",
            Self::Cut => CUT_VALUES,
            Self::LongLine => "lines over 1 MiB",
            Self::LongValue => "values with a name over 255 bytes or a text over 8 KiB",
            Self::BadJson => "lines that are not one whole JSON object",
            Self::Comma => {
                "numbers with a decimal comma or groups of digits (write them as 1234.5)"
            }
            Self::BadRow => "rows that don't fit their table's header",
            Self::ExtraName => "values past the limit of 256 names (list the metrics you want)",
            Self::BadRecord => "damaged or unfinished event records",
            Self::LargeRecord => "event records over 4 MiB",
            Self::ExtraSeries => {
                "values past the limit of 1,024 series (choose some by their labels)"
            }
            Self::Hole => {
                "runs of NUL bytes whose data never came, each with the rest of its line \
                 (if the file is UTF-16, write it as UTF-8)"
            }
            Self::ChangedHistory => {
                "rewrites of a history that was too long to find the new values in"
            }
        }
    }
}
