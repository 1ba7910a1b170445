//! The command's processes. The launcher adopts their orphans, so all of them stay its descendants.

use nix::sys::prctl;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpid};

use super::process::{OnTerm, Process};

pub struct Family {
    /// Children that this process had before the command, such as the `tee` of a shell's `> >(tee log)`.
    strangers: Vec<Pid>,
    pub adopts_orphans: bool,
}

/// The family's processes at one moment. Parents come before their children.
#[derive(Clone)]
pub struct Tree(Vec<Process>);

impl Family {
    pub fn adopt() -> Self {
        // A sandbox may refuse this. Orphans then go to its init, and the command still runs.
        let adopts_orphans = prctl::set_child_subreaper(true).is_ok();
        let mut family = Self { strangers: Vec::new(), adopts_orphans };
        if waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT)
            .is_ok()
        {
            family.strangers = family.tree().roots().collect();
        }
        family
    }

    pub fn tree(&self) -> Tree {
        let (all, launcher) = (Process::all(), getpid());
        let is_root = |process: &&Process| {
            process.parent == launcher && !self.strangers.contains(&process.pid)
        };
        let mut found: Vec<_> = all.iter().filter(is_root).copied().collect();
        let mut next = 0;
        while let Some(parent) =
            found.get(next).map(|process| process.pid).filter(|_| next < all.len())
        {
            found.extend(all.iter().filter(|process| process.parent == parent));
            next += 1;
        }
        Tree(found)
    }
}

impl Tree {
    pub fn processes(&self) -> &[Process] {
        &self.0
    }

    pub fn get(&self, pid: Pid) -> Option<&Process> {
        self.0.iter().find(|process| process.pid == pid)
    }

    /// The launcher's own children: the command, and the orphans.
    pub fn roots(&self) -> impl Iterator<Item = Pid> {
        self.0
            .iter()
            .filter(|process| self.get(process.parent).is_none())
            .map(|process| process.pid)
    }

    /// Nearest first.
    pub fn ancestors(&self, process: &Process) -> impl Iterator<Item = &Process> {
        std::iter::successors(self.get(process.parent), |ancestor| self.get(ancestor.parent))
            .take(self.0.len())
    }

    /// The processes that read what another one prints, as `tee` does in `train | tee log`. Ending one of them would
    /// kill its writer at the next print.
    ///
    /// A reader that handles TERM may be the trainer itself, as in `cat data | train`. It counts only if its writer
    /// has work to do on TERM too, and is not its own descendant.
    pub fn pipe_readers(&self) -> Vec<&Process> {
        let pipes: Vec<_> = self.0.iter().map(Process::pipes).collect();
        let feeds = |writer: usize, reader: usize| {
            writer != reader
                && pipes[writer].outputs.iter().any(|pipe| pipes[reader].inputs.contains(pipe))
        };
        let everyone = || 0..self.0.len();
        // The search starts at the heads of pipelines, so processes that feed each other in a circle are no readers.
        let mut reached: Vec<_> =
            everyone().filter(|&index| !everyone().any(|writer| feeds(writer, index))).collect();
        let mut readers: Vec<usize> = Vec::new();
        let mut next = 0;
        while let Some(&writer) = reached.get(next) {
            let outlives_term =
                self.0[writer].on_term == OnTerm::Handles || readers.contains(&writer);
            for reader in everyone().filter(|&reader| feeds(writer, reader)) {
                let Process { pid, on_term, .. } = self.0[reader];
                let started_writer =
                    self.ancestors(&self.0[writer]).any(|ancestor| ancestor.pid == pid);
                if on_term != OnTerm::Handles || (outlives_term && !started_writer) {
                    readers.push(reader);
                }
                if !reached.contains(&reader) {
                    reached.push(reader);
                }
            }
            next += 1;
        }
        readers.into_iter().map(|index| &self.0[index]).collect()
    }
}

/// Takes a raw number, since nix has no name for real-time signals. A process that has gone needs none.
pub fn send(pid: Pid, signal: i32) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(pid.as_raw(), signal) };
}

/// Reaps the children that have ended, each with its status as a shell gives it.
pub fn reap() -> impl Iterator<Item = (Pid, u8)> {
    std::iter::from_fn(|| {
        let mut status = 0;
        // SAFETY: `status` outlives the call. nix's `waitpid` loses a child that a real-time signal ended.
        let pid = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) };
        let code = if libc::WIFSIGNALED(status) {
            128 + libc::WTERMSIG(status)
        } else {
            libc::WEXITSTATUS(status)
        };
        (pid > 0).then_some((Pid::from_raw(pid), code as u8))
    })
}
