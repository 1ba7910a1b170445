//! Lets a flood of small writes gather in the pipe. Unbuffered Python writes once or twice for each
//! line, and waking the launcher and the container runtime for each write would slow it down.

use std::time::{Duration, Instant};

/// No program that prints at a readable rate causes so many quick reads of one stream in a row.
const FLOOD_READS: u32 = 64;
const QUICK: Duration = Duration::from_micros(200);
const SMALL_BYTES: usize = 2 << 10;
const PAUSE: Duration = Duration::from_micros(200);
/// If a pause has gathered this much, another might fill the pipe and hold the command up.
const AMPLE_BYTES: usize = 60 << 10;

#[derive(Default)]
pub struct Pace {
    /// The stream that was read last, and when.
    last: Option<(usize, Instant)>,
    quick_reads: u32,
}

impl Pace {
    /// How long to wait after a read of `count` bytes from this stream.
    pub fn pause_after(&mut self, stream: usize, count: usize, now: Instant) -> Option<Duration> {
        let (gap, bytes) = match self.quick_reads {
            FLOOD_READS => (QUICK + PAUSE * 2, AMPLE_BYTES),
            _ => (QUICK, SMALL_BYTES),
        };
        let last = self.last.replace((stream, now));
        let goes_on = count < bytes && last.is_some_and(|(it, at)| it == stream && now - at < gap);
        self.quick_reads = if goes_on { FLOOD_READS.min(self.quick_reads + 1) } else { 0 };
        (self.quick_reads == FLOOD_READS).then_some(PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_flood_of_small_writes_to_one_stream_is_paused() {
        let pauses = |streams: usize, count, micros: u64| {
            let (mut pace, start) = (Pace::default(), Instant::now());
            let at = |read: usize| start + Duration::from_micros(read as u64 * micros);
            (0..100).filter_map(|read| pace.pause_after(read % streams, count, at(read))).count()
        };
        assert_eq!(pauses(1, 80, 10), 36);
        assert_eq!(pauses(2, 80, 10), 0);
        assert_eq!(pauses(1, 8192, 10), 0);
        assert_eq!(pauses(1, 80, 1000), 0);
    }
}
