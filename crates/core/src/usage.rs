//! What trialtap measures of a container, as opposed to what its program reports.
//!
//! A [`Usage`] has the means and peaks over some span of time. The summary has one for the whole
//! attempt, and each [`Sample`] one for the time since the sample before. What could not be measured
//! is absent, and never 0.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::finding::Finding;

/// How a sample's line in the sidecar's log begins. The line as a whole is a JSON object.
const LOG_MARK: &str = r#"{"trialtap_usage":"#;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// The length of the span.
    pub seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_cores: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_limit_cores: Option<f64>,
    /// The share of the scheduler's periods in which the limit held the container back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_throttled_percent: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_peak_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_limit_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shm_peak_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shm_limit_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<GpuUsage>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuUsage {
    pub index: u32,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub utilization_percent: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_peak_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_limit_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub power_watts: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub power_limit_watts: Option<f64>,
}

/// One line of an attempt's history of usage.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// Its place in the attempt's history, from 0.
    pub step: u32,
    /// The end of its span.
    pub time: Timestamp,
    /// The cores that the command may run on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_count: Option<usize>,
    #[serde(flatten)]
    pub usage: Usage,
}

/// All that the launcher tells the collector of usage, beside the samples.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct UsageReport {
    pub total: Usage,
    /// Of the last few seconds.
    pub latest: Usage,
    pub findings: Vec<Finding>,
    /// For how long every GPU has been measured, and has been idle.
    pub gpus_idle_seconds: f64,
    /// Why the use of some GPU is not known, if that is so.
    pub gpu_problem: Option<String>,
    /// The memory that the kernel can't reclaim, if that was near the limit at the last look.
    pub memory_near_limit_bytes: Option<u64>,
    /// When the kernel last killed one of the container's processes for lack of memory.
    pub memory_killed_at: Option<Timestamp>,
}

impl Sample {
    /// Each figure under the name that MLflow's tab "System metrics" knows it by.
    pub fn values(&self) -> Vec<(String, f64)> {
        let usage = &self.usage;
        let float = |bytes: Option<u64>| bytes.map(|bytes| bytes as f64);
        let megabytes = |bytes| Some(rounded(float(bytes)? / 1e6, 1));
        let percent = |part: Option<f64>, all: Option<f64>| Some(rounded(part? / all? * 100.0, 1));
        let cores = usage.cpu_limit_cores.or(self.cpu_count.map(|count| count as f64));
        let memory_percent =
            percent(float(usage.memory_peak_bytes), float(usage.memory_limit_bytes));
        let of_container = [
            ("cpu_cores", usage.cpu_cores),
            ("cpu_utilization_percentage", percent(usage.cpu_cores, cores)),
            ("cpu_throttled_percentage", usage.cpu_throttled_percent),
            ("system_memory_usage_megabytes", megabytes(usage.memory_peak_bytes)),
            ("system_memory_usage_percentage", memory_percent),
            ("shm_usage_megabytes", megabytes(usage.shm_peak_bytes)),
        ];
        let of_gpus = usage.gpus.iter().flat_map(|gpu| {
            let figures = [
                ("utilization_percentage", gpu.utilization_percent),
                ("memory_usage_megabytes", megabytes(gpu.memory_peak_bytes)),
                ("power_usage_watts", gpu.power_watts),
            ];
            figures.map(|(name, value)| (format!("gpu_{}_{name}", gpu.index), value))
        });
        let all = of_container.map(|(name, value)| (name.to_owned(), value)).into_iter();
        let known = |(name, value): (String, Option<f64>)| {
            Some((format!("system/{name}"), value.filter(|value| value.is_finite())?))
        };
        all.chain(of_gpus).filter_map(known).collect()
    }

    pub fn to_log_line(&self) -> String {
        format!("{LOG_MARK}{}}}\n", serde_json::json!(self))
    }

    pub fn from_log_line(line: &[u8]) -> Option<Self> {
        let json = line.trim_ascii_end().strip_prefix(LOG_MARK.as_bytes())?.strip_suffix(b"}")?;
        serde_json::from_slice(json).ok()
    }
}

/// A figure with no more digits than its measurement deserves.
pub fn rounded(number: f64, decimals: i32) -> f64 {
    (number * 10_f64.powi(decimals)).round() / 10_f64.powi(decimals)
}
