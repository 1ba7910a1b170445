//! A token bucket that holds the sidecar's log to its part of the pod's storage budget.

use std::time::Instant;

use crate::storage_budget::{LOG_BURST_MIB, LOG_BYTES_PER_SECOND};

const BURST_BYTES: f64 = (LOG_BURST_MIB << 20) as f64;

pub struct Allowance {
    /// Below zero after lines that had to be logged anyway, such as a summary.
    bytes: f64,
    refilled_at: Instant,
}

impl Allowance {
    pub fn full(now: Instant) -> Self {
        Self { bytes: BURST_BYTES, refilled_at: now }
    }

    pub fn refill(&mut self, now: Instant) {
        let seconds = now.saturating_duration_since(self.refilled_at).as_secs_f64();
        self.bytes = BURST_BYTES.min(self.bytes + seconds * LOG_BYTES_PER_SECOND as f64);
        self.refilled_at = now;
    }

    pub fn spend(&mut self, bytes: u64) {
        self.bytes -= bytes as f64;
    }

    /// How many bytes may be logged now.
    pub fn bytes(&self) -> u64 {
        self.bytes.max(0.0) as u64
    }
}
