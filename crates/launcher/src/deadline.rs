//! The end of a pod's grace period.
//!
//! The kubelet's KILL gives the status 137, which fails a Trial as an out-of-memory kill does. So a
//! Trial's launcher ends by itself just before.

use std::time::{Duration, Instant};

/// The part of the grace period that the launcher keeps for its own ending.
const MARGIN: Duration = Duration::from_secs(1);

/// When an interrupted Trial's launcher kills the command's processes, and when it exits.
#[derive(Clone, Copy)]
pub struct Deadline {
    kill_at: Instant,
    exit_at: Instant,
}

impl Deadline {
    pub fn new(interrupted_at: Instant, grace_period: Duration) -> Self {
        let margin = MARGIN.min(grace_period / 2);
        let kill_at = interrupted_at + grace_period - margin;
        Self { kill_at, exit_at: kill_at + margin / 3 }
    }

    /// True once the command's processes have had all the time that can be given to them.
    pub fn is_time_to_kill(self) -> bool {
        Instant::now() >= self.kill_at
    }

    /// True once the launcher can wait for nothing more.
    pub fn is_time_to_exit(self) -> bool {
        Instant::now() >= self.exit_at
    }
}
