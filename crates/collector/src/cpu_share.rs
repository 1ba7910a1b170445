//! Tells when the collector is taking processor time that training could use.
//!
//! The kernel shares a busy node by CPU requests, so the sidecar far outranks a training container
//! that has none. A process can't lower its container's rank, so the collector rests instead.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

/// The collector may always use this much of a core. It is the sidecar's default request.
const OWN_CORES: f64 = 0.1;

/// Compares the reading thread's processor time with the time for which the node's cores were idle.
pub struct CpuShare {
    /// The kernel's file `uptime`, whose second number is the idle time of all cores together.
    uptime_path: PathBuf,
    /// None if the node doesn't tell its idle time. The collector then never rests for it.
    period_start: Option<Clocks>,
}

#[derive(Clone, Copy)]
struct Clocks {
    wall: Instant,
    used: Duration,
    idle: Duration,
}

impl CpuShare {
    pub fn new(uptime_path: impl Into<PathBuf>) -> Self {
        let mut share = Self { uptime_path: uptime_path.into(), period_start: None };
        share.start_period();
        share
    }

    /// Forgets what was used so far.
    pub fn start_period(&mut self) {
        self.period_start = self.read_clocks();
    }

    /// True if the collector has used more in this period than its own share, and more than the
    /// node has had to spare. Resting makes it false.
    pub fn is_exceeded(&self) -> bool {
        let period = self.period_start.zip(self.read_clocks());
        period.is_some_and(|(start, now)| is_exceeded_between(start, now))
    }

    fn read_clocks(&self) -> Option<Clocks> {
        let usage = getrusage(UsageWho::RUSAGE_THREAD).ok()?;
        let used_micros = (usage.user_time() + usage.system_time()).num_microseconds();
        Some(Clocks {
            wall: Instant::now(),
            used: Duration::from_micros(used_micros.try_into().ok()?),
            idle: idle_time(&std::fs::read_to_string(&self.uptime_path).ok()?)?,
        })
    }
}

fn is_exceeded_between(start: Clocks, now: Clocks) -> bool {
    let own = (now.wall - start.wall).mul_f64(OWN_CORES);
    let spare = now.idle.saturating_sub(start.idle);
    now.used.saturating_sub(start.used) > own.max(spare)
}

/// Gives none for 0, which only a sandbox that doesn't count idle time reports.
fn idle_time(uptime: &str) -> Option<Duration> {
    let seconds = uptime.split_whitespace().nth(1)?.parse().ok()?;
    Duration::try_from_secs_f64(seconds).ok().filter(|idle| !idle.is_zero())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_share_is_a_tenth_of_a_core_or_else_what_the_node_has_to_spare() {
        let millis = Duration::from_millis;
        let start = Clocks { wall: Instant::now(), used: millis(7000), idle: millis(9000) };
        for (wall, idle, expected) in
            [(100, 0, true), (900, 90, true), (1001, 0, false), (100, 100, false)]
        {
            let now = Clocks {
                wall: start.wall + millis(wall),
                used: start.used + millis(100),
                idle: start.idle + millis(idle),
            };
            assert_eq!(is_exceeded_between(start, now), expected, "{wall} {idle}");
        }
    }

    #[test]
    fn the_idle_time_is_read_from_this_kernel_and_never_made_up() {
        assert!(CpuShare::new("/proc/uptime").period_start.is_some());
        assert_eq!(idle_time("350.25 600.50\n"), Some(Duration::from_millis(600_500)));
        for uptime in ["350.25 0.00\n", "350.25", "", "1 -2", "1 nan"] {
            assert_eq!(idle_time(uptime), None, "{uptime}");
        }
    }
}
