//! What a run in MLflow will never get from its upload.

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use trialtap_core::text::clip;

/// How many names of metrics with text values a sentence gives.
const MAX_NAMED: usize = 3;
const MAX_NAME_BYTES: usize = 60;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct UploadLosses {
    /// The first few metrics that had a value which is no number.
    text_metrics: IndexSet<String>,
    pub refused_entries: u64,
    first_refusal: Option<String>,
    /// The server forgot the run, and a new one was begun.
    pub has_lost_run: bool,
}

impl UploadLosses {
    pub fn note_text_value(&mut self, metric: &str) {
        if self.text_metrics.len() < MAX_NAMED {
            self.text_metrics.insert(clip(metric, MAX_NAME_BYTES).into_owned());
        }
    }

    pub fn note_refusal(&mut self, cause: String) {
        self.refused_entries += 1;
        self.first_refusal.get_or_insert(cause);
    }

    /// A sentence for each kind of loss, in which "it" is MLflow.
    pub fn sentences(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        if !self.text_metrics.is_empty() {
            let names = Vec::from_iter(self.text_metrics.iter().map(String::as_str)).join(", ");
            sentences.push(format!(
                "it stores only numbers, so text values were left out, such as those of {names}"
            ));
        }
        if let Some(cause) = &self.first_refusal {
            let count = self.refused_entries;
            sentences
                .push(format!("it refused {count} of the values, parameters and tags: {cause}"));
        }
        if self.has_lost_run {
            sentences.push(
                "it lost the run during training, so the new run lacks the earlier values".into(),
            );
        }
        sentences
    }
}
