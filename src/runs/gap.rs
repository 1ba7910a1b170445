//! What a reader of values has to say about those that it could not give.

use std::fmt::{self, Display};

use trialtap_core::finding::FindingCode;
use trialtap_core::summary::{Outcome, Summary};

/// A way in which the values that were read may be fewer than the program's reports.
pub struct Gap {
    cause: String,
    /// False if no value is missing because of it, as when the run has not ended yet.
    pub is_loss: bool,
}

impl Gap {
    pub fn loss(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), is_loss: true }
    }

    pub fn remark(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), is_loss: false }
    }

    pub fn still_running() -> Self {
        Self::remark("it still runs, so these are its values so far")
    }

    /// The same gap, said of a run, a pod or an attempt.
    pub fn within(self, place: impl Display) -> Self {
        Self { cause: format!("{place}: {}", self.cause), ..self }
    }

    /// The findings which say that the program made reports that were never counted.
    pub fn of_findings(summary: &Summary) -> impl Iterator<Item = Self> {
        use FindingCode::*;
        summary.findings.iter().filter_map(|finding| {
            let is_harmless = finding.is_harmless_skip(summary.outcome == Outcome::Stopped);
            match finding.code {
                InputSkipped if is_harmless => Some(Self::remark(&finding.message)),
                InputSkipped | OutputDropped | CollectorFailed | SavedCopyStale
                | LinesInterleaved | SourceUnreadable | SourceShared => {
                    Some(Self::loss(&finding.message))
                }
                _ => None,
            }
        })
    }

    /// The findings which say that some of the output never reached the collector.
    pub(super) fn of_output(summary: &Summary) -> impl Iterator<Item = Self> {
        use FindingCode::{CollectorFailed, OutputDropped, SavedCopyStale};
        let findings = summary.findings.iter();
        let lost = findings
            .filter(|it| matches!(it.code, OutputDropped | CollectorFailed | SavedCopyStale));
        lost.map(|finding| Self::loss(&finding.message))
    }

    /// The loss of an attempt that has only `found` of `all` its values stored.
    pub(super) fn of_count(found: u64, all: u64, summary: &Summary) -> Self {
        let mut findings = summary.findings.iter().filter(|it| !it.is_about_viewer());
        let explains =
            |code| matches!(code, &FindingCode::RecordThinned | &FindingCode::DeliveryFailed);
        let cause = match findings.find(|finding| explains(&finding.code)) {
            Some(finding) => &finding.message,
            None if summary.started.is_none() => {
                "the release that ran it kept a pod's values only in the sidecar's log"
            }
            None => "its record is damaged, or was deleted to make room",
        };
        Self::loss(format!("only {found} of its {all} values are stored: {cause}"))
    }
}

impl Display for Gap {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.cause.fmt(formatter)
    }
}
