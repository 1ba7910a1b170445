//! Keeps the file `output` up to date, across restarts of the collector too.

use std::time::{Duration, Instant};

use trialtap_rundir::{Attempt, Entry};

use super::spool::SpoolReader;
use crate::output::{KeptOutput, OutputKeeper};

/// The file is written whole, so a larger one is written less often: a full one every 16 s.
const BYTES_PER_SECOND: u32 = 64 << 10;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

pub struct OutputFile {
    pub keeper: OutputKeeper,
    written_bytes: u64,
    next_write: Instant,
}

impl OutputFile {
    /// The file may be behind the saved state. What it lacks is read again, if the spool has it.
    pub fn resume(attempt: &Attempt, spool: &SpoolReader) -> Self {
        let kept = attempt.open(Entry::Output).and_then(KeptOutput::read).unwrap_or_default();
        let (written_bytes, missing) =
            (kept.printed_bytes, spool.position.bytes.saturating_sub(kept.spool_bytes));
        let (mut keeper, lines) = (OutputKeeper::from(kept), spool.read_again(missing));
        if (lines.len() as u64) < missing {
            keeper.skip(missing - lines.len() as u64);
        }
        spool.position.stream.clone().split(&lines, |stream, lines| keeper.push(stream, lines));
        Self { keeper, written_bytes, next_write: Instant::now() }
    }

    pub fn is_due(&self) -> bool {
        self.keeper.printed_bytes != self.written_bytes && Instant::now() >= self.next_write
    }

    /// On a full disk the file stays as it was.
    pub fn write(&mut self, attempt: &Attempt, spool_bytes: u64) {
        let mut kept = self.keeper.kept();
        kept.spool_bytes = spool_bytes;
        let _ = attempt.replace_with(Entry::Output, |file| kept.write(file));
        let pause =
            Duration::from_secs((kept.start.len() + kept.end.len()) as u64) / BYTES_PER_SECOND;
        (self.written_bytes, self.next_write) =
            (kept.printed_bytes, Instant::now() + pause.max(SHORTEST_PAUSE));
    }
}
