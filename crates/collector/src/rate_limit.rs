//! Limits on how fast the collector writes, in bytes a second.

use std::time::{Duration, Instant};

const REWRITE_BYTES_PER_SECOND: f64 = (512 << 10) as f64;
/// Well below the 5 s after which the launcher takes a collector that saves nothing for dead.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// One bucket holds the sidecar's log to its part of the pod's storage budget, and another holds
/// the summaries to their part of the log.
pub struct TokenBucket {
    /// Below zero after lines that had to be logged anyway, such as the last summary.
    bytes: f64,
    burst_bytes: f64,
    bytes_per_second: f64,
    refilled_at: Instant,
}

impl TokenBucket {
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

/// Spaces out the rewrites of a file by its size, so that a large state or summary costs no more
/// processor time and disk traffic than a small one.
#[derive(Default)]
pub struct WritePacer {
    /// When the file was last written, and the pause that its size calls for.
    latest_write: Option<(Instant, Duration)>,
}

impl WritePacer {
    pub fn note_write(&mut self, bytes: u64) {
        let pause = Duration::from_secs_f64(bytes as f64 / REWRITE_BYTES_PER_SECOND);
        self.latest_write = Some((Instant::now(), pause.min(LONGEST_PAUSE)));
    }

    /// True if the pause is over, and `least_pause` has passed too.
    pub fn is_due(&self, least_pause: Duration) -> bool {
        self.latest_write.is_none_or(|(at, pause)| at.elapsed() >= pause.max(least_pause))
    }
}
