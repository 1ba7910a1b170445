//! How much trialtap may store in a pod.
//!
//! The kubelet counts the shared volume and the sidecar's log toward the pod's `ephemeral-storage`
//! limit. The launcher and the collector each stay within their part of this budget, and the
//! webhook adds the whole of it to that limit.

/// Output that the collector has not read yet. With this much unread, the command has to wait.
pub const SPOOL_MIB: u64 = 256;
/// The records of all attempts together. The current one has two segments and its thinned file,
/// which exists twice while it is rewritten.
const RECORDS_MIB: u64 = 2 * RECORD_SEGMENT_MIB + 2 * THINNED_RECORD_MIB + EARLIER_ATTEMPTS_MIB;
pub const RECORD_SEGMENT_MIB: u64 = 6;
pub const THINNED_RECORD_MIB: u64 = 8;
/// All files of the attempts before the current one.
pub const EARLIER_ATTEMPTS_MIB: u64 = 4;
/// The sidecar's log as the kubelet keeps it by default: two plain and three compressed files.
/// Each can outgrow its 10 MiB by a burst, and by what is written in the 10 s between two checks.
const LOG_MIB: u64 = 80;
/// The log is thinned past this rate, in which the container runtime's prefix of each line counts.
pub const LOG_BYTES_PER_SECOND: u64 = 256 << 10;
/// So much can be logged at once after a quiet time, whatever the rate.
pub const LOG_BURST_MIB: u64 = 8;
/// So much of the start and of the end of an attempt's output is kept with it.
pub const OUTPUT_START_KIB: usize = 256;
pub const OUTPUT_END_KIB: usize = 768;
/// The launcher's copy, the spool's open segment, the kept output, the samples of usage, and the
/// collector's saved state and summaries.
const OTHER_FILES_MIB: u64 = 16;
/// What a pod needs beside its spool.
pub const WITHOUT_SPOOL_MIB: u64 = RECORDS_MIB + LOG_MIB + OTHER_FILES_MIB;
/// The smallest spool that works: one segment to read while the next is written.
pub const MIN_SPOOL_MIB: u64 = 8;
