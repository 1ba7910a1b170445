//! Turns looks at the counters into usage, samples and warnings. It does no I/O and reads no clock.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod warnings;

use std::collections::BTreeMap;
use std::mem::{replace, take};
use std::time::Duration;

use jiff::Timestamp;
use trialtap_core::usage::{GpuUsage, Sample, Usage, UsageReport, rounded};

use warnings::Warnings;

/// A sample spans this long, or the attempt's age divided by `SAMPLES_PER_AGE` if that is longer. So
/// the history only grows, and has 2,700 samples after a month and 3,600 after a year.
const SHORTEST_SPAN_SECONDS: f64 = 10.0;
const SAMPLES_PER_AGE: f64 = 360.0;
/// Samples of more bytes, as with over 8 GPUs, are so much fewer.
const SAMPLE_BYTES: f64 = 1000.0;

/// The container's counters and gauges at one moment.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Look {
    pub cpu_seconds: Option<f64>,
    pub cpu_limit_cores: Option<f64>,
    pub throttling: Option<Throttling>,
    /// The working set, as `kubectl top` shows it.
    pub memory_bytes: Option<u64>,
    /// The working set also has the cache of files that were read twice, which the kernel would drop
    /// before it killed anything. This has none of that.
    pub unreclaimable_bytes: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
    pub memory_kills: Option<u64>,
    pub shm_bytes: Option<u64>,
    pub shm_limit_bytes: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Throttling {
    pub periods: u64,
    pub throttled_periods: u64,
    /// How long threads have waited for the limit, summed over the cores.
    pub seconds: f64,
}

/// One answer of `nvidia-smi`.
#[derive(Default)]
pub struct GpuLook {
    pub gpus: Vec<GpuUsage>,
    /// Why there may be more GPUs than these.
    pub problem: Option<String>,
}

impl GpuLook {
    pub fn failed(cause: String) -> Self {
        Self { gpus: Vec::new(), problem: Some(cause) }
    }
}

/// The time of a look.
#[derive(Clone, Copy)]
pub struct Moment {
    /// Since the command started, by a clock that never jumps.
    pub age: Duration,
    pub time: Timestamp,
}

#[derive(Clone, Copy, Default)]
struct Mean {
    sum: f64,
    weight: f64,
}

impl Mean {
    fn add(&mut self, sum: Option<f64>, weight: f64) {
        if let Some(sum) = sum {
            *self = Self { sum: self.sum + sum, weight: self.weight + weight };
        }
    }

    fn get(self, decimals: i32) -> Option<f64> {
        (self.weight > 0.0).then(|| rounded(self.sum / self.weight, decimals))
    }
}

/// The looks of some span of time, added up.
#[derive(Default)]
struct Span {
    /// The length, the peaks and the latest limits.
    so_far: Usage,
    cores: Mean,
    throttled_percent: Mean,
    withheld_cores: Mean,
    /// Each with its mean use and its mean power.
    gpus: BTreeMap<u32, (GpuUsage, Mean, Mean)>,
}

impl Span {
    fn add(&mut self, before: &Look, look: &Look, seconds: f64) {
        let usage = &mut self.so_far;
        usage.seconds += seconds;
        usage.cpu_limit_cores = look.cpu_limit_cores.map(|cores| rounded(cores, 3));
        usage.memory_peak_bytes = usage.memory_peak_bytes.max(look.memory_bytes);
        usage.memory_limit_bytes = look.memory_limit_bytes;
        usage.shm_peak_bytes = usage.shm_peak_bytes.max(look.shm_bytes);
        usage.shm_limit_bytes = look.shm_limit_bytes;
        let used =
            look.cpu_seconds.zip(before.cpu_seconds).map(|(now, then)| (now - then).max(0.0));
        self.cores.add(used, seconds);
        if let (Some(now), Some(then), Some(_)) =
            (look.throttling, before.throttling, look.cpu_limit_cores)
        {
            let throttled = now.throttled_periods.saturating_sub(then.throttled_periods);
            let periods = now.periods.saturating_sub(then.periods);
            self.throttled_percent.add(Some(100.0 * throttled as f64), periods as f64);
            self.withheld_cores.add(Some(now.seconds - then.seconds), seconds);
        }
    }

    fn add_gpu(&mut self, gpu: &GpuUsage) {
        let (known, utilization, power) = self.gpus.entry(gpu.index).or_default();
        let memory_peak_bytes = known.memory_peak_bytes.max(gpu.memory_peak_bytes);
        *known = GpuUsage { memory_peak_bytes, ..gpu.clone() };
        utilization.add(gpu.utilization_percent, 1.0);
        power.add(gpu.power_watts, 1.0);
    }

    fn usage(&self) -> Usage {
        let gpu = |(gpu, utilization, power): &(GpuUsage, Mean, Mean)| GpuUsage {
            utilization_percent: utilization.get(1),
            power_watts: power.get(1),
            ..gpu.clone()
        };
        Usage {
            seconds: rounded(self.so_far.seconds, 1),
            cpu_cores: self.cores.get(3),
            cpu_throttled_percent: self.throttled_percent.get(1),
            gpus: self.gpus.values().map(gpu).collect(),
            ..self.so_far.clone()
        }
    }
}

pub struct UsageWatch {
    previous: (Duration, Look),
    total: Span,
    since_sample: Span,
    since_report: Span,
    /// So that warnings go by the limit that holds now.
    since_cpu_limit: Span,
    latest_gpus: Vec<GpuUsage>,
    samples: u32,
    memory_killed_at: Option<Timestamp>,
    warnings: Warnings,
}

impl UsageWatch {
    /// `has_own_gpus` if the GPUs that the command sees were set aside for it.
    pub fn new(baseline: Look, has_own_gpus: bool) -> Self {
        Self {
            previous: (Duration::ZERO, baseline),
            total: Span::default(),
            since_sample: Span::default(),
            since_report: Span::default(),
            since_cpu_limit: Span::default(),
            latest_gpus: Vec::new(),
            samples: 0,
            memory_killed_at: None,
            warnings: Warnings::new(has_own_gpus),
        }
    }

    pub fn note(&mut self, look: Look, now: Moment) {
        let (then, before) = replace(&mut self.previous, (now.age, look));
        if look.cpu_limit_cores != before.cpu_limit_cores {
            self.since_cpu_limit = Span::default();
        }
        let Self { total, since_sample, since_report, since_cpu_limit, .. } = self;
        for span in [total, since_sample, since_report, since_cpu_limit] {
            span.add(&before, &look, (now.age - then).as_secs_f64());
        }
        if look.memory_kills > before.memory_kills {
            self.memory_killed_at = Some(now.time);
        }
        self.warnings.note_memory(&before, &look, now);
    }

    /// `printed_at` is when the command last printed.
    pub fn note_gpus(&mut self, look: GpuLook, printed_at: Option<Timestamp>, now: Moment) {
        for gpu in &look.gpus {
            self.total.add_gpu(gpu);
            self.since_sample.add_gpu(gpu);
        }
        self.warnings.note_gpus(&look, self.total.gpus.len(), printed_at, now);
        self.latest_gpus = look.gpus;
    }

    /// `sample_bytes` is the size of the latest sample as it was stored.
    pub fn is_sample_due(&self, sample_bytes: usize) -> bool {
        let by_age = self.previous.0.as_secs_f64() / SAMPLES_PER_AGE;
        let factor = (sample_bytes as f64 / SAMPLE_BYTES).max(1.0);
        self.since_sample.so_far.seconds >= SHORTEST_SPAN_SECONDS.max(by_age) * factor
    }

    /// The means of a last moment would only show the command's exit.
    pub fn deserves_last_sample(&self) -> bool {
        let Usage { seconds, memory_peak_bytes, .. } = self.since_sample.so_far;
        self.samples == 0 || seconds >= 1.0 || memory_peak_bytes.is_some()
    }

    /// Ends the span of a sample. What never changes of a GPU is left to the summary.
    pub fn take_sample(&mut self, time: Timestamp, cpu_count: Option<usize>) -> Sample {
        let mut usage = take(&mut self.since_sample).usage();
        for gpu in &mut usage.gpus {
            (gpu.name, gpu.memory_limit_bytes, gpu.power_limit_watts) = Default::default();
        }
        self.samples += 1;
        Sample { step: self.samples - 1, time, cpu_count, usage }
    }

    /// The report so far. The next one's `latest` begins now if `ends_span`.
    pub fn report(&mut self, ends_span: bool) -> UsageReport {
        let latest = Usage { gpus: self.latest_gpus.clone(), ..self.since_report.usage() };
        if ends_span {
            self.since_report = Span::default();
        }
        UsageReport {
            total: self.total.usage(),
            latest,
            findings: self.warnings.findings(&self.since_cpu_limit),
            gpus_idle_seconds: self.warnings.all_gpus_idle_for().as_secs_f64(),
            gpu_problem: self.warnings.gpu_problem.clone(),
            memory_near_limit_bytes: warnings::memory_near_limit(&self.previous.1),
            memory_killed_at: self.memory_killed_at,
        }
    }
}

#[cfg(test)]
mod tests;
