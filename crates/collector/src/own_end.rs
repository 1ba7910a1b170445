//! When a sidecar may end without waiting for TERM, which would hold its pod for two more seconds.
//!
//! The kubelet restarts a sidecar that has ended while it still sees the training container run.
//! So every doubt here is settled by waiting for TERM.

use std::time::{Duration, Instant};

use trialtap_core::finding::FindingCode;
use trialtap_core::summary::Summary;

use super::launcher_watch::LauncherWatch;
use super::poll_backoff::PollBackoff;

/// A launcher exits within 100 ms of the collector's `done`, unless it is frozen.
const LAUNCHER_WAIT: Duration = Duration::from_secs(1);
const LAUNCHER_POLL: Duration = Duration::from_millis(5);
/// The time that the container runtime gets to record the end of the training container first.
/// A longer one is safer, and makes it likelier that the kubelet's slow TERM comes meanwhile.
const RUNTIME_HEAD_START: Duration = Duration::from_millis(200);

/// Waits until the training container has ended, after an attempt that is wholly delivered. False
/// if that is not certain.
pub fn await_container_end(
    summary: &Summary,
    launcher: &mut LauncherWatch,
    backoff: &mut PollBackoff,
) -> bool {
    // A container lasts until the kernel has ended its last process, which may hold a GPU.
    let is_last_process = launcher.exit().is_some_and(|exit| !exit.leaves_processes);
    if !is_last_process || summary.has_finding(FindingCode::DeliveryFailed) {
        return false;
    }
    let start = Instant::now();
    while !launcher.is_gone(false) {
        if backoff.is_ending() || start.elapsed() >= LAUNCHER_WAIT {
            return false;
        }
        std::thread::sleep(LAUNCHER_POLL);
    }
    std::thread::sleep(RUNTIME_HEAD_START);
    !launcher.has_successor()
}
