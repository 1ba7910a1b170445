//! A finding: something that went wrong, with a stable code for scripts and a message for people.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub code: FindingCode,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FindingCode {
    /// The objective never got a value; with no list of names, no metric did.
    ObjectiveMissing,
    /// Another listed metric never got a value.
    MetricMissing,
    /// A listed name stands for several series, such as the training and the validation run of one tag.
    SeriesMixed,
    /// The source can't be read, such as a file with the wrong mode.
    SourceUnreadable,
    /// Part of the input was passed over: overlong lines, corrupt records, names past the limit.
    InputSkipped,
    /// The stop rules were met only by values that came as the command ended.
    StopMissed,
    OutputDropped,
    /// The command's output could not be written to where it was meant to go.
    OutputFailed,
    /// TERM or INT came from outside before the command had ended.
    Interrupted,
    /// Katib has only a part of the values, since its readers could not take them all.
    RowsThinned,
    /// The record in a pod has only a part of the values, since it has reached its bound.
    RecordThinned,
    DeliveryFailed,
    LauncherLost,
    /// The collector could not do its work, or did not finish it.
    CollectorFailed,
    /// A code from a later release.
    #[serde(other)]
    Other,
}

impl Finding {
    /// Whether a value that is yet to be printed would end it.
    pub fn awaits_value(&self) -> bool {
        matches!(self.code, FindingCode::ObjectiveMissing | FindingCode::MetricMissing)
    }

    pub fn new(code: FindingCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn interrupted(is_trial: bool) -> Self {
        let effect = if is_trial {
            "this pod gives the Trial no result"
        } else {
            "training may not have finished"
        };
        let message = format!(
            "the run was told to end from outside, as by an eviction, a suspension or Ctrl-C, so {effect}"
        );
        Self::new(FindingCode::Interrupted, message)
    }

    pub fn output_failed(errno: i32) -> Self {
        let error = std::io::Error::from_raw_os_error(errno);
        let message = format!(
            "some of the command's output was lost, since it could not be written: {error}"
        );
        Self::new(FindingCode::OutputFailed, message)
    }

    pub fn launcher_lost() -> Self {
        let message = "the launcher was killed before it recorded how the command ended, as an out-of-memory kill \
                       or KILL does; the metrics are those seen until then";
        Self::new(FindingCode::LauncherLost, message)
    }
}
