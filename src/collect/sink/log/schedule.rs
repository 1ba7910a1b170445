//! When the log gets its next summary.
//!
//! `trialtap status` reads the latest summary from the end of the log, and the API server gives
//! only the log's current file. The kubelet may start a new file some seconds after any write. So a
//! large log has its summary repeated when all has gone quiet: soon at first, and then ever less.

use std::time::{Duration, Instant};

use crate::storage_budget::LOG_BYTES_PER_SECOND;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(3);
const LONGEST_INTERVAL: Duration = Duration::from_secs(600);
/// Summaries take at most a quarter of the log's rate, so a very large one comes less often.
const SUMMARY_BYTES_PER_SECOND: f64 = LOG_BYTES_PER_SECOND as f64 / 4.0;

#[derive(Default)]
pub struct SummarySchedule {
    /// When the latest summary was logged, and the least time until the next.
    latest_summary: Option<(Instant, Duration)>,
    /// When the log last got anything but a repeated summary.
    active_at: Option<Instant>,
}

impl SummarySchedule {
    pub fn note_lines(&mut self, now: Instant) {
        self.active_at = Some(now);
    }

    pub fn note_summary(&mut self, bytes: usize, is_changed: bool, now: Instant) {
        let interval = Duration::from_secs_f64(bytes as f64 / SUMMARY_BYTES_PER_SECOND);
        self.latest_summary = Some((now, interval.max(SHORTEST_INTERVAL)));
        if is_changed {
            self.active_at = Some(now);
        }
    }

    /// The time until a summary is due. None if no summary is needed until something changes.
    pub fn wait(&self, has_news: bool, may_be_rotated: bool, now: Instant) -> Option<Duration> {
        if !has_news && !may_be_rotated {
            return None;
        }
        let Some((logged_at, mut interval)) = self.latest_summary else {
            return Some(Duration::ZERO);
        };
        if !has_news {
            let quiet = logged_at.saturating_duration_since(self.active_at.unwrap_or(logged_at));
            interval = interval.max((quiet / 4).min(LONGEST_INTERVAL));
        }
        Some((logged_at + interval).saturating_duration_since(now))
    }
}
