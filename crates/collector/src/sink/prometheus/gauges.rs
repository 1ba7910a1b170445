//! The gauges of the export port. Their names are fixed, and a metric's own name is a label, so one
//! query or alert fits every program.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use jiff::Timestamp;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use trialtap_core::summary::{Outcome, Summary, seconds_until};
use trialtap_core::usage::{GpuUsage, Usage};
use trialtap_metrics::Step;

use crate::record::Row;

type FloatGauge = Gauge<f64, AtomicU64>;
/// A name, its help, and its value if that is known.
type PlainGauge = (&'static str, &'static str, Option<f64>);

pub struct LatestValues {
    pub summary: Arc<Summary>,
    /// By the number of the series.
    series: BTreeMap<usize, LatestValue>,
}

struct LatestValue {
    name: String,
    /// None for a text.
    number: Option<f64>,
    step: Option<Step>,
    index: u64,
}

impl LatestValues {
    pub fn new(summary: Arc<Summary>) -> Self {
        Self { summary, series: BTreeMap::new() }
    }

    pub fn note(&mut self, Row { series, index, observation, .. }: &Row) {
        let first = || LatestValue {
            name: observation.name.to_owned(),
            number: None,
            step: None,
            index: 0,
        };
        let latest = self.series.entry(*series).or_insert_with(first);
        latest.number = observation.value.finite();
        latest.step = observation.step.or(latest.step);
        latest.index = *index;
    }

    /// The page in the OpenMetrics format. A gauge whose value is not known is left out.
    pub fn to_page(&self, usage: Option<Usage>, now: Timestamp) -> String {
        let mut registry = Registry::with_prefix("trialtap");
        let steps =
            self.series.values().map(|latest| (latest.name.as_str(), latest.step_or_index()));
        let findings = self.summary.findings.iter().map(|finding| (finding.code.as_ref(), 1.0));
        registry.register(
            "metric_value",
            "The latest value of a metric",
            labelled("metric", self.values()),
        );
        registry.register(
            "metric_step",
            "The step of that value, or its place from 0 if the program prints no steps",
            labelled("metric", steps),
        );
        registry.register(
            "finding",
            "1 for the code of each open finding",
            labelled("code", findings),
        );
        let usage = usage.filter(|_| self.summary.outcome == Outcome::Running).unwrap_or_default();
        register_gpus(&mut registry, &usage.gpus);
        for (name, help, value) in self.plain_gauges(now).into_iter().chain(usage_gauges(&usage)) {
            let Some(value) = value else { continue };
            let gauge = FloatGauge::default();
            gauge.set(value);
            registry.register(name, help, gauge);
        }
        let mut page = String::new();
        encode(&mut page, &registry).expect("a String takes any text");
        page
    }

    /// The record has no `nan` or `inf`, so those come from the summary, in place of the last
    /// number.
    fn values(&self) -> impl Iterator<Item = (&str, f64)> {
        let numbers = self.series.values().filter_map(|it| Some((it.name.as_str(), it.number?)));
        let not_finite = self.summary.not_finite.iter().map(|name| {
            let streak = self.summary.metrics.get(name).and_then(|it| it.not_finite.as_ref());
            (name.as_str(), streak.map_or(f64::NAN, |streak| streak.latest.number()))
        });
        numbers.chain(not_finite)
    }

    fn plain_gauges(&self, now: Timestamp) -> [PlainGauge; 6] {
        let summary = &self.summary;
        let seconds = |time: Timestamp| time.as_millisecond() as f64 / 1000.0;
        let progress = summary.progress.as_ref();
        [
            (
                "running",
                "1 while the command runs, and 0 once it has ended",
                Some(u8::from(summary.outcome == Outcome::Running).into()),
            ),
            (
                "progress_ratio",
                "How far the run has come, from 0 to 1",
                progress.map(|progress| f64::from(progress.percent) / 100.0),
            ),
            (
                "remaining_seconds",
                "The time left, at the pace so far",
                seconds_until(summary.expected_end(), now).map(|seconds| seconds as f64),
            ),
            ("start_timestamp_seconds", "When the command started", summary.started.map(seconds)),
            (
                "last_output_timestamp_seconds",
                "When the command last printed anything",
                summary.last_output_at.map(seconds),
            ),
            (
                "last_value_timestamp_seconds",
                "When any metric last had a report",
                summary.last_value_at.map(seconds),
            ),
        ]
    }
}

impl LatestValue {
    fn step_or_index(&self) -> f64 {
        self.step.map_or(self.index as f64, Step::to_f64)
    }
}

fn usage_gauges(usage: &Usage) -> [PlainGauge; 7] {
    let throttled = usage.cpu_throttled_percent.map(|percent| percent / 100.0);
    [
        ("cpu_cores", "The cores in use", usage.cpu_cores),
        ("cpu_limit_cores", "The container's CPU limit", usage.cpu_limit_cores),
        ("cpu_throttled_ratio", "The share of periods in which that limit held it back", throttled),
        ("memory_bytes", "The working set", float(usage.memory_peak_bytes)),
        ("memory_limit_bytes", "The container's memory limit", float(usage.memory_limit_bytes)),
        ("shm_bytes", "What /dev/shm holds", float(usage.shm_peak_bytes)),
        ("shm_limit_bytes", "The size of /dev/shm", float(usage.shm_limit_bytes)),
    ]
}

fn register_gpus(registry: &mut Registry, gpus: &[GpuUsage]) {
    let indexes: Vec<_> = gpus.iter().map(|gpu| gpu.index.to_string()).collect();
    let mut register = |name, help, figure: fn(&GpuUsage) -> Option<f64>| {
        let values = indexes.iter().zip(gpus).filter_map(|(at, gpu)| Some((&**at, figure(gpu)?)));
        if values.clone().next().is_some() {
            registry.register(name, help, labelled("gpu", values));
        }
    };
    register("gpu_utilization_ratio", "A GPU's use", |it| Some(it.utilization_percent? / 100.0));
    register("gpu_memory_bytes", "What its memory holds", |it| float(it.memory_peak_bytes));
    register("gpu_memory_limit_bytes", "The size of its memory", |it| float(it.memory_limit_bytes));
    register("gpu_power_watts", "The power that it draws", |it| it.power_watts);
}

fn float(bytes: Option<u64>) -> Option<f64> {
    bytes.map(|bytes| bytes as f64)
}

/// A gauge with one label. Of two values with the same label, the later counts.
fn labelled<'a>(
    label: &'static str,
    values: impl Iterator<Item = (&'a str, f64)>,
) -> Family<[(&'static str, String); 1], FloatGauge> {
    let family = Family::<_, FloatGauge>::default();
    for (name, value) in values {
        family.get_or_create(&[(label, name.to_owned())]).set(value);
    }
    family
}

#[cfg(test)]
mod tests {
    use trialtap_metrics::{Observation, Value};

    use super::*;

    #[test]
    fn a_name_stays_inside_its_label_and_a_text_has_no_value() {
        let mut latest = LatestValues::new(Arc::new(Summary::new(1, Outcome::Running)));
        for (series, (name, value)) in
            [("a\"} 1\nb\\", "2"), ("phase", "warm")].into_iter().enumerate()
        {
            let observation =
                Observation::new(name, Value::Printed(value), Timestamp::UNIX_EPOCH, None);
            latest.note(&Row { position: 0, series, index: 0, observation });
        }
        let page = latest.to_page(None, Timestamp::UNIX_EPOCH);
        let values: Vec<_> =
            page.lines().filter(|it| it.starts_with("trialtap_metric_value")).collect();
        assert_eq!(values, [r#"trialtap_metric_value{metric="a\"} 1\nb\\"} 2.0"#]);
    }
}
