//! Spaces out the rewrites of a file by its size, so that a large state or summary costs no more
//! processor time and disk traffic than a small one.

use std::time::{Duration, Instant};

const BYTES_PER_SECOND: f64 = (512 << 10) as f64;
/// Well below the 5 s after which the launcher takes a collector that saves nothing for dead.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct WritePacer {
    /// When the file was last written, and the pause that its size calls for.
    latest_write: Option<(Instant, Duration)>,
}

impl WritePacer {
    pub fn note_write(&mut self, bytes: u64) {
        let pause = Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND);
        self.latest_write = Some((Instant::now(), pause.min(LONGEST_PAUSE)));
    }

    /// True if the pause is over, and `least_pause` has passed too.
    pub fn is_due(&self, least_pause: Duration) -> bool {
        self.latest_write.is_none_or(|(at, pause)| at.elapsed() >= pause.max(least_pause))
    }
}
