//! The heartbeat: a short line in the sidecar's log that brings the latest summary up to date.
//!
//! A progress bar changes these fields all the time. A whole summary for each change would fill the
//! log, and the kubelet would rotate the values out of it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Progress, Summary};

const MARK: &str = r#"{"trialtap_heartbeat":"#;

/// The fields of a [`Summary`] that show that a run is alive.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    #[serde(skip_serializing_if = "Option::is_none")]
    last_output_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_value_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    progress: Option<Progress>,
}

impl Heartbeat {
    pub fn of(summary: &Summary) -> Self {
        Self {
            last_output_at: summary.last_output_at,
            last_value_at: summary.last_value_at,
            progress: summary.progress.clone(),
        }
    }

    pub fn apply_to(self, summary: &mut Summary) {
        summary.last_output_at = self.last_output_at;
        summary.last_value_at = self.last_value_at;
        summary.progress = self.progress;
    }

    pub fn to_log_line(&self) -> String {
        format!("{MARK}{}}}\n", serde_json::json!(self))
    }

    pub fn from_log_line(line: &[u8]) -> Option<Self> {
        let json = line.trim_ascii_end().strip_prefix(MARK.as_bytes())?.strip_suffix(b"}")?;
        serde_json::from_slice(json).ok()
    }
}
