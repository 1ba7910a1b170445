//! A token bucket of bytes. One holds the sidecar's log to its part of the pod's storage budget, and
//! another holds the summaries to their part of the log.

use std::time::{Duration, Instant};

pub struct Allowance {
    /// Below zero after lines that had to be logged anyway, such as the last summary.
    bytes: f64,
    burst_bytes: f64,
    bytes_per_second: f64,
    refilled_at: Instant,
}

impl Allowance {
    pub fn full(burst_bytes: u64, bytes_per_second: u64, now: Instant) -> Self {
        let (burst_bytes, bytes_per_second) = (burst_bytes as f64, bytes_per_second as f64);
        Self { bytes: burst_bytes, burst_bytes, bytes_per_second, refilled_at: now }
    }

    pub fn refill(&mut self, now: Instant) {
        let seconds = now.saturating_duration_since(self.refilled_at).as_secs_f64();
        self.earn(seconds * self.bytes_per_second);
        self.refilled_at = now;
    }

    pub fn earn(&mut self, bytes: f64) {
        self.bytes = self.burst_bytes.min(self.bytes + bytes);
    }

    pub fn spend(&mut self, bytes: u64) {
        self.bytes -= bytes as f64;
    }

    /// How many bytes may be logged now.
    pub fn bytes(&self) -> u64 {
        self.bytes.max(0.0) as u64
    }

    /// When the bucket will hold so many bytes, if nothing is earned or spent until then.
    pub fn time_with(&self, bytes: u64) -> Instant {
        let seconds = (bytes as f64 - self.bytes).max(0.0) / self.bytes_per_second;
        self.refilled_at + Duration::from_secs_f64(seconds)
    }
}
