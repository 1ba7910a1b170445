//! Cuts a summary down to the size of a termination message.

use super::{Summary, json_bytes};
use crate::goal::Measure;
use crate::text::clip;

impl Summary {
    /// JSON of at most `limit` bytes, unless the bare outcome is longer. What matters least goes
    /// first, and a value is left out whole, never cut.
    pub fn to_json_within(&self, limit: usize) -> String {
        self.fit(limit, json_bytes).to_json()
    }

    fn fit(&self, limit: usize, mut measure: impl FnMut(&Self) -> usize) -> Self {
        let (mut summary, mut minor) = (self.clone(), self.minor_metrics());
        // Measuring the whole after each of hundreds of steps would be slow. So it is measured
        // again only when enough may have been saved.
        while let mut excess @ 1.. = measure(&summary).saturating_sub(limit) {
            while excess > 0 {
                let Some(saved) = summary.shrink(limit, &mut minor) else { return summary };
                excess = excess.saturating_sub(saved);
            }
        }
        summary
    }

    /// Removes the least important part. Gives at least the bytes of JSON that this saves, or none
    /// if nothing is left to remove.
    fn shrink(&mut self, limit: usize, minor: &mut Vec<usize>) -> Option<usize> {
        /// For the last few steps, where it doesn't pay to count.
        const UNKNOWN: usize = usize::MAX;
        if let Some(origin) = self.origin.take() {
            return Some(json_bytes(&("origin", origin)));
        }
        if !self.command.is_empty() {
            return Some(json_bytes(&("command", std::mem::take(&mut self.command))));
        }
        // Only the termination message lacks these, since a reader takes a cut one from the log.
        if let Some(usage) = self.usage.take() {
            self.omitted_details = true;
            return Some(json_bytes(&("usage", usage)));
        }
        let mut stacks = self.diagnosis.iter_mut().flat_map(|diagnosis| &mut diagnosis.stacks);
        if stacks.any(|group| group.shorten(1)) {
            self.omitted_details = true;
            return Some(UNKNOWN);
        }
        if !self.unknown_parameters.is_empty() {
            self.omitted_parameters += std::mem::take(&mut self.unknown_parameters).len();
            return Some(UNKNOWN);
        }
        if self.parameters_checksum.is_none() && !self.parameters.is_empty() {
            self.parameters_checksum = Some(self.parameters.checksum());
            return Some(UNKNOWN);
        }
        if let Some(parameter) = self.parameters.pop() {
            self.omitted_parameters += 1;
            // The last one takes the field's name with it.
            return Some(if self.parameters.is_empty() { UNKNOWN } else { json_bytes(&parameter) });
        }
        let curved = self.metrics.values_mut().rev().find(|metric| !metric.curve.is_empty());
        if let Some(metric) = curved {
            return Some(json_bytes(&("curve", std::mem::take(&mut metric.curve))));
        }
        if self.last_output.len() > 3 {
            return Some(json_bytes(&[self.last_output.remove(0)]));
        }
        if self.metrics.len() > 1 {
            return Some(self.omit_metric(minor));
        }
        if self.not_finite.len() > 1 {
            return Some(json_bytes(&[self.not_finite.pop()]));
        }
        let has_removed_detail = self.progress.take().is_some()
            || self.interrupted.take().is_some()
            || self.last_output_at.take().is_some()
            || self.last_value_at.take().is_some();
        if has_removed_detail {
            return Some(UNKNOWN);
        }
        if self.last_output.len() > 1 {
            self.last_output.remove(0);
            return Some(UNKNOWN);
        }
        if let Some(diagnosis) = self.diagnosis.as_mut().filter(|it| it.stacks.len() > 2) {
            diagnosis.stacks.pop();
            self.omitted_details = true;
            return Some(UNKNOWN);
        }
        if let Some(text) = self.longest_text().filter(|text| text.len() > limit / 8) {
            *text = clip(text, text.len() * 3 / 4).into_owned();
            return Some(UNKNOWN);
        }
        if !self.metrics.is_empty() {
            return Some(self.omit_metric(minor));
        }
        let has_removed = self.last_output.pop().is_some()
            || self.diagnosis.take().is_some()
            || self.findings.pop().is_some()
            || self.stopped_by.take().is_some()
            || self.not_finite.pop().is_some()
            || self.objective.take().is_some()
            || self.ended.take().is_some()
            || self.started.take().is_some();
        has_removed.then_some(UNKNOWN)
    }

    /// The positions of the metrics that no run is ranked by, in order.
    fn minor_metrics(&self) -> Vec<usize> {
        let is_minor =
            |name: &String| Some(name) != self.objective.as_ref() && Measure::of(name).is_none();
        let names = self.metrics.keys().enumerate();
        names.filter(|(_, name)| is_minor(name)).map(|(at, _)| at).collect()
    }

    /// The `minor` metrics go before the others. The last goes first, so their positions still hold.
    fn omit_metric(&mut self, minor: &mut Vec<usize>) -> usize {
        self.omitted_metrics += 1;
        let at = minor.pop().unwrap_or(self.metrics.len() - 1);
        json_bytes(&self.metrics.shift_remove_index(at))
    }

    fn longest_text(&mut self) -> Option<&mut String> {
        let messages = self.findings.iter_mut().map(|finding| &mut finding.message);
        messages
            .chain(self.diagnosis.iter_mut().flat_map(|diagnosis| &mut diagnosis.line))
            .chain(&mut self.last_output)
            .chain(&mut self.stopped_by)
            .max_by_key(|text| text.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::finding::{Finding, FindingCode};
    use crate::summary::{MAX_BYTES, MetricSummary, Outcome};

    fn crowded() -> Summary {
        let mut summary = Summary::new(1, Outcome::Failed);
        for index in 0..256 {
            let (min, max, latest) = (Some("0.125".into()), Some("0.875".into()), "0.5".into());
            summary.metrics.insert(
                format!("m{index}"),
                MetricSummary {
                    min,
                    max,
                    latest,
                    count: 9,
                    curve: "0357".into(),
                    ..MetricSummary::default()
                },
            );
        }
        summary.last_output = (0..20).map(|line| format!("{line}: {}", "é".repeat(100))).collect();
        summary.findings.push(Finding::launcher_lost());
        summary
    }

    #[test]
    fn a_cut_summary_keeps_the_objective_and_the_last_line_and_counts_the_rest() {
        for limit in [600, 1024, MAX_BYTES] {
            let json = crowded().to_json_within(limit);
            let cut: Summary = serde_json::from_str(&json).unwrap();
            assert!(json.len() <= limit);
            assert_eq!(cut.metrics["m0"].max.as_deref(), Some("0.875"));
            assert_eq!(cut.metrics.len() + cut.omitted_metrics, 256);
            assert!(cut.last_output.last().unwrap().starts_with("19: "));
            assert_eq!(cut.findings[0].code, FindingCode::LauncherLost);
        }
    }

    #[test]
    fn fitting_writes_little_json_and_removes_no_more_than_it_must() {
        let whole_length = crowded().to_json().len();
        for limit in [600, 1024, 3072, MAX_BYTES, whole_length - 100] {
            let mut written = 0;
            let fitted = crowded().fit(limit, |summary| {
                written += summary.to_json().len();
                summary.to_json().len()
            });
            assert!(written < 5 * whole_length, "{written} bytes for a limit of {limit}");

            let mut step_by_step = crowded();
            let mut minor = step_by_step.minor_metrics();
            while step_by_step.to_json().len() > limit {
                step_by_step.shrink(limit, &mut minor).unwrap();
            }
            assert_eq!(fitted, step_by_step);
        }
    }

    #[test]
    fn a_log_line_is_json_and_reads_back() {
        let mut line = Vec::new();
        crowded().write_log_line(&mut line).unwrap();
        let line = String::from_utf8(line).unwrap();
        assert!(serde_json::from_str::<serde_json::Value>(&line).is_ok());
        assert_eq!(Summary::from_log_line(&line), Some(crowded()));
        assert_eq!(Summary::from_log_line("loss=1"), None);
    }
}
