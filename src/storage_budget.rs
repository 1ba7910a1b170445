//! How much trialtap may store in a pod.
//!
//! The kubelet counts the shared volume and the sidecar's log toward the pod's `ephemeral-storage`
//! limit. The launcher and the collector each stay within their part of this budget, and the
//! webhook adds the whole of it to that limit.

/// Output that the collector has not read yet. With this much unread, the command has to wait.
pub const SPOOL_MIB: u64 = 256;
/// The records of all attempts together.
pub const RECORDS_MIB: u64 = 32;
/// The sidecar's log as the kubelet keeps it by default: five files of 10 MiB, each of which can
/// outgrow that size by what is written in the 10 s between two checks.
pub const LOG_MIB: u64 = 80;
/// The launcher's copy, the spool's open segment, and the collector's saved state and summaries.
pub const OTHER_FILES_MIB: u64 = 16;
/// What a pod needs beside its spool.
pub const WITHOUT_SPOOL_MIB: u64 = RECORDS_MIB + LOG_MIB + OTHER_FILES_MIB;
/// The smallest spool that works: one segment to read while the next is written.
pub const MIN_SPOOL_MIB: u64 = 8;
