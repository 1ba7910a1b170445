//! What the attempts of a run that was cut short and resumed add up to.

use indexmap::IndexMap;
use jiff::SignedDuration;
use serde::Serialize;
use trialtap_core::summary::{MetricSummary, Summary};

/// The latest attempt of a run, together with those whose work it went on with.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ResumedRun {
    /// How many attempts count, the latest among them.
    pub attempts: u64,
    pub metrics: IndexMap<String, MetricSummary>,
    /// How long the earlier ones ran.
    #[serde(skip)]
    pub(super) earlier_duration: SignedDuration,
}

impl ResumedRun {
    /// `earlier` is oldest first. None if it is empty.
    pub fn of(earlier: &[Summary], latest: &Summary) -> Option<Self> {
        let mut parts: IndexMap<&String, Vec<&MetricSummary>> = IndexMap::new();
        for (name, metric) in earlier.iter().chain([latest]).flat_map(|summary| &summary.metrics) {
            // Whichever series comes first keeps the bare name, so an attempt may name one otherwise.
            let has_place = |own: &MetricSummary| own.place.is_some() && own.place == metric.place;
            let name = match latest.metrics.iter().find(|(_, own)| has_place(own)) {
                Some((own_name, _)) => own_name,
                None if metric.place.is_some()
                    && latest.metrics.get(name).is_some_and(|it| it.place.is_some()) =>
                {
                    continue;
                }
                None => name,
            };
            parts.entry(name).or_default().push(metric);
        }
        let durations = earlier.iter().filter_map(|it| Some(it.ended?.duration_since(it.started?)));
        (!earlier.is_empty()).then(|| Self {
            attempts: earlier.len() as u64 + 1,
            metrics: parts
                .into_iter()
                .map(|(name, parts)| (name.clone(), MetricSummary::joined(&parts)))
                .collect(),
            earlier_duration: durations.fold(SignedDuration::ZERO, SignedDuration::saturating_add),
        })
    }
}
