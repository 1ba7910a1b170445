//! Holds the files of earlier attempts to their part of the pod's storage budget, however often the
//! command restarts. Their summaries are in the sidecar's log.

use std::fs;

use trialtap_core::storage_budget::EARLIER_ATTEMPTS_MIB;
use trialtap_rundir::{Attempt, Entry, RunDir};

/// Each file and folder takes whole blocks of the disk.
const DISK_BLOCK_BYTES: u64 = 4096;

/// Keeps the newest attempts before `current` that fit. A large one loses its output and its samples,
/// and one that still doesn't fit its record.
pub fn trim(run_dir: &RunDir, current: &Attempt) {
    let mut room = EARLIER_ATTEMPTS_MIB << 20;
    let attempts = run_dir.attempts().unwrap_or_default();
    for attempt in attempts.iter().rev().filter(|attempt| attempt.number < current.number) {
        if bytes_on_disk(attempt) > room / 2 {
            let _ = [Entry::Output, Entry::Samples].map(|entry| attempt.remove(entry));
        }
        if bytes_on_disk(attempt) > room {
            remove_record(attempt);
        }
        match room.checked_sub(bytes_on_disk(attempt)) {
            Some(left) => room = left,
            None => drop(fs::remove_dir_all(attempt.directory())),
        }
    }
}

fn remove_record(attempt: &Attempt) {
    let segments = attempt.record_segments().unwrap_or_default().into_iter().map(Entry::Record);
    for entry in segments.chain([Entry::ThinnedRecord]) {
        let _ = attempt.remove(entry);
    }
}

fn bytes_on_disk(attempt: &Attempt) -> u64 {
    let files = fs::read_dir(attempt.directory()).into_iter().flatten().flatten();
    let lengths = files.filter_map(|file| Some(file.metadata().ok()?.len()));
    DISK_BLOCK_BYTES + lengths.map(|length| length.next_multiple_of(DISK_BLOCK_BYTES)).sum::<u64>()
}
