//! From how the command ended to what the launcher records and exits with.

use trialtap_core::summary::{
    FAIL_RULE_EXIT_CODE, INTERRUPTED_EXIT_CODE, LAUNCHER_FAILED_EXIT_CODE, Outcome,
};
use trialtap_rundir::Exit;

use super::monitor::MemoryKills;

/// How the command ended, and what became of its output.
#[derive(Default)]
pub struct Ending {
    /// The command's status, or 128 plus the signal that ended it.
    pub code: u8,
    /// A rule of either kind has ended the command.
    pub stopped_by_rule: bool,
    /// That was a fail rule.
    pub failed_by_rule: bool,
    /// The status of a process that the rule's TERM did not end well.
    pub handler_status: Option<u8>,
    /// The launcher was told to end, from outside, while the command ran.
    pub interrupted: bool,
    /// Some of the command's processes still run.
    pub leaves_processes: bool,
    pub output: OutputTotals,
    pub memory_kills: MemoryKills,
}

/// What became of the command's output.
#[derive(Default)]
pub struct OutputTotals {
    pub spooled_bytes: u64,
    pub dropped_bytes: u64,
    /// A background process still held the command's output when the launcher stopped reading it.
    pub left_open: bool,
    /// The first error in passing output on, other than a closed reader.
    pub errno: Option<i32>,
}

impl Ending {
    /// The outcome and status to record. They are the command's own, but for the cases below.
    pub fn to_exit(&self, is_trial: bool) -> Exit {
        let OutputTotals { spooled_bytes, dropped_bytes, left_open, errno } = self.output;
        let (outcome, code) = match self.code {
            // Status 0 would complete the Trial with a half-trained result. The Job retries this
            // status, and any other would fail the Trial.
            _ if is_trial && self.interrupted => (Outcome::Failed, INTERRUPTED_EXIT_CODE),
            _ if self.failed_by_rule => (Outcome::Failed, FAIL_RULE_EXIT_CODE),
            // Output was lost. Without the launcher, the command's own write would have failed.
            code if errno.is_some() && (code == 0 || self.stopped_by_rule) => {
                (Outcome::Failed, LAUNCHER_FAILED_EXIT_CODE)
            }
            _ if self.stopped_by_rule => (Outcome::Stopped, 0),
            0 => (Outcome::Succeeded, 0),
            code => (Outcome::Failed, code),
        };
        Exit {
            outcome,
            code,
            spooled_bytes,
            dropped_bytes,
            output_left_open: left_open,
            leaves_processes: self.leaves_processes,
            output_errno: errno,
            handler_status: self.handler_status.filter(|_| self.stopped_by_rule),
            ran_out_of_memory: self.memory_kills.in_container,
            machine_ran_out_of_memory: self.memory_kills.on_machine,
        }
    }
}
