//! Tells from its status whether a process has failed in its handler for TERM.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use nix::unistd::Pid;
use trialtap_core::provenance::program_name;

use super::process_tree::{OnTerm, Process, ProcessTree};
use super::subreaper::{status_of, words_of};

/// What programs exit with when they have handled TERM: 0, the signal in three spellings, or INT,
/// which is what a Python handler that raises `KeyboardInterrupt` ends by.
const GOOD_STATUSES: [u8; 5] = [0, 128 + 15, 15, 241, 128 + 2];
/// torchrun looks for a rank's end every 50 ms, and until then /proc has its status.
const RANK_POLL: Duration = Duration::from_millis(1);
/// These exit 1 after any TERM, however their ranks have ended.
const RANK_LAUNCHERS: [&str; 8] = [
    "torchrun",
    "torch.distributed.run",
    "torch.distributed.launch",
    "accelerate",
    "deepspeed",
    "mpirun",
    "mpiexec",
    "horovodrun",
];

/// The processes whose status tells how TERM was handled: the command, and the programs with a
/// handler that only shells stand above. What their own workers exit with is their business.
#[derive(Default)]
pub struct Handlers {
    judged: Vec<Pid>,
    launches_ranks: bool,
    /// The status of the first rank that was seen to fail.
    failed_rank: Arc<OnceLock<u8>>,
}

impl Handlers {
    /// Call it before TERM is sent.
    pub fn of(tree: &ProcessTree, command: Pid) -> Self {
        let is_judged = |process: &&Process| {
            let is_foremost = !process.is_shell && tree.ancestors(process).all(|it| it.is_shell);
            process.pid == command || (process.on_term == OnTerm::Handles && is_foremost)
        };
        let launchers: Vec<_> = tree.pids().filter(|&pid| launches_ranks(&words_of(pid))).collect();
        let is_rank = |process: &&Process| {
            launchers.contains(&process.parent)
                && process.on_term == OnTerm::Handles
                && !launchers.contains(&process.pid)
        };
        Self {
            judged: tree.iter().filter(is_judged).map(|it| it.pid).collect(),
            // A wrapper or a shell's trap passes the status of a rank launcher on.
            launches_ranks: !launchers.is_empty(),
            failed_rank: watch_ranks(tree.iter().filter(is_rank).map(|it| it.pid).collect()),
        }
    }

    pub fn failed_rank(&self) -> Option<u8> {
        self.failed_rank.get().copied()
    }

    pub fn has_failed(&self, pid: Pid, status: u8) -> bool {
        let is_good = GOOD_STATUSES.contains(&status) || (self.launches_ranks && status == 1);
        self.judged.contains(&pid) && !is_good
    }
}

/// Whether this is the argv of a program such as torchrun.
pub fn launches_ranks(words: &[String]) -> bool {
    words.iter().take(4).any(|word| RANK_LAUNCHERS.contains(&program_name(word)))
}

/// Reads the status of each rank between its end and the moment when its parent reaps it.
fn watch_ranks(mut ranks: Vec<Pid>) -> Arc<OnceLock<u8>> {
    let failed = Arc::new(OnceLock::new());
    if !ranks.is_empty() {
        let found = failed.clone();
        let _ = std::thread::Builder::new().spawn(move || {
            while !ranks.is_empty() {
                ranks.retain(|&pid| match status_of(pid) {
                    Some(Some(status)) if !GOOD_STATUSES.contains(&status) => {
                        found.set(status).is_ok()
                    }
                    state => state == Some(None),
                });
                std::thread::sleep(RANK_POLL);
            }
        });
    }
    failed
}
