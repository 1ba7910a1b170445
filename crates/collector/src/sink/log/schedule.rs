//! When the log gets its next summary, and its next heartbeat.
//!
//! The API server gives only the log's current file, which the kubelet replaces at 10 MiB. Two
//! things follow from that.
//!
//! - Summaries must not fill that file, or the values in it are lost. So they have a budget: a small
//!   steady rate, and a share of what the other lines take. Heartbeats keep `status` fresh meanwhile.
//! - A new file has no summary, and the kubelet may start one some seconds after any write. So a
//!   large log has its summary repeated when all has gone quiet: soon at first, and then ever less.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use trialtap_core::finding::FindingCode;
use trialtap_core::summary::{Heartbeat, Outcome, Summary};

use crate::rate_limit::TokenBucket;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(3);
const LONGEST_INTERVAL: Duration = Duration::from_secs(600);
const USAGE_INTERVAL: Duration = Duration::from_secs(30);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(20);
/// At this rate, summaries take five days to fill 10 MiB.
const BYTES_PER_SECOND: u64 = 24;
const BURST_BYTES: u64 = 256 << 10;
const SHARE_OF_OTHER_LINES: f64 = 0.25;
/// Only summaries with new values may use this part of the budget.
const RESERVED_BYTES: u64 = BURST_BYTES / 2;

/// The most important way in which a summary differs from the one that was logged last.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Change {
    Nothing,
    /// Such as the time of the last output, which a heartbeat can tell.
    Minor,
    Usage,
    Values,
    /// How the run stands. This is rare, so the budget does not hold it back.
    Standing,
}

pub struct SummarySchedule {
    budget: TokenBucket,
    logged: Option<(Arc<Summary>, Instant)>,
    /// What the latest summary or heartbeat told, and when.
    heartbeat: Option<(Heartbeat, Instant)>,
    /// A finding that comes and goes changes the run's standing only the first time.
    logged_codes: HashSet<FindingCode>,
    /// When the log last got values, output or a summary with news of them.
    active_at: Instant,
    /// How many summaries in a row have left their parameters out.
    shortened: u32,
}

impl SummarySchedule {
    pub fn new(now: Instant) -> Self {
        Self {
            budget: TokenBucket::full(BURST_BYTES, BYTES_PER_SECOND, now),
            logged: None,
            heartbeat: None,
            logged_codes: HashSet::new(),
            active_at: now,
            shortened: 0,
        }
    }

    pub fn note_lines(&mut self, bytes: u64, now: Instant) {
        self.budget.earn(bytes as f64 * SHARE_OF_OTHER_LINES);
        self.active_at = now;
    }

    pub fn note_summary(&mut self, summary: &Arc<Summary>, bytes: usize, now: Instant) {
        if self.change(summary) >= Change::Values {
            self.active_at = now;
        }
        self.budget.refill(now);
        self.budget.spend(bytes as u64);
        self.logged_codes.extend(summary.findings.iter().map(|finding| finding.code.clone()));
        self.logged = Some((summary.clone(), now));
        self.note_heartbeat(Heartbeat::of(summary), now);
    }

    /// The summary without its parameters, if those are many, are in the log, and would use up a
    /// budget that is low. A reader takes them from an earlier summary.
    pub fn without_parameters(&mut self, summary: &Summary, now: Instant) -> Option<Summary> {
        const FEW_PARAMETERS: usize = 16;
        const MAX_IN_A_ROW: u32 = 15;
        let (logged, _) = self.logged.as_ref()?;
        let can_leave_out = summary.outcome == Outcome::Running
            && summary.parameters.len() > FEW_PARAMETERS
            && summary.parameters == logged.parameters
            && self.shortened < MAX_IN_A_ROW
            && self.budget.time_with(RESERVED_BYTES) > now;
        self.shortened = if can_leave_out { self.shortened + 1 } else { 0 };
        can_leave_out.then(|| Summary {
            parameters: Default::default(),
            omitted_parameters: summary.parameters.len(),
            parameters_checksum: Some(summary.training_id()),
            ..summary.clone()
        })
    }

    pub fn note_heartbeat(&mut self, heartbeat: Heartbeat, now: Instant) {
        self.heartbeat = Some((heartbeat, now));
    }

    pub fn change(&self, summary: &Summary) -> Change {
        let Some((logged, _)) = &self.logged else {
            let has_content = !summary.metrics.is_empty()
                || !summary.findings.is_empty()
                || summary.usage.is_some()
                || summary.last_output_at.is_some();
            return if has_content { Change::Standing } else { Change::Nothing };
        };
        let standing =
            |it: &Summary| (it.outcome, it.interrupted, it.has_finding(FindingCode::Stalled));
        if standing(summary) != standing(logged)
            || summary.findings.iter().any(|finding| !self.logged_codes.contains(&finding.code))
        {
            Change::Standing
        } else if summary.metrics != logged.metrics
            || summary.findings != logged.findings
            || summary.parameters != logged.parameters
            || summary.diagnosis != logged.diagnosis
            || summary.usage.is_some() != logged.usage.is_some()
            || summary.progress.is_some() != logged.progress.is_some()
        {
            Change::Values
        } else if summary.usage != logged.usage {
            Change::Usage
        } else if *summary != **logged {
            Change::Minor
        } else {
            Change::Nothing
        }
    }

    pub fn has_logged(&self, summary: &Summary) -> bool {
        self.logged.as_ref().is_some_and(|(logged, _)| **logged == *summary)
    }

    /// When the next summary is due. None if no summary is needed until something changes.
    pub fn summary_due(&self, change: Change, may_be_rotated: bool) -> Option<Instant> {
        let Some((_, logged_at)) = self.logged else {
            return (change > Change::Nothing || may_be_rotated).then_some(self.active_at);
        };
        let quiet = logged_at.saturating_duration_since(self.active_at);
        let by_quiet = (quiet / 4).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        let (interval, needed_bytes) = match change {
            Change::Standing => return Some(logged_at + SHORTEST_INTERVAL),
            Change::Values => (SHORTEST_INTERVAL, 0),
            Change::Usage => (by_quiet.max(USAGE_INTERVAL), RESERVED_BYTES),
            _ if may_be_rotated => (by_quiet, RESERVED_BYTES),
            // Readers look for the summary among the log's last lines, which heartbeats would fill.
            Change::Minor => (LONGEST_INTERVAL, RESERVED_BYTES),
            Change::Nothing => return None,
        };
        Some((logged_at + interval).max(self.budget.time_with(needed_bytes)))
    }

    /// When this heartbeat is due. None if it tells nothing new, or has no summary to follow.
    pub fn heartbeat_due(&self, heartbeat: &Heartbeat) -> Option<Instant> {
        let (logged, logged_at) = self.heartbeat.as_ref()?;
        (logged != heartbeat).then(|| *logged_at + HEARTBEAT_INTERVAL)
    }
}
