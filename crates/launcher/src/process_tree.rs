//! The command's processes. The launcher adopts their orphans, so all of them stay its descendants.

use nix::sys::prctl;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpid};

use super::process::{OnTerm, Process, shell_status};

/// The launcher as the adoptive parent of the command's orphans. It can list all of the command's
/// processes.
pub struct Subreaper {
    /// Children that the launcher had before the command, such as the `tee` of a shell's
    /// `> >(tee log)`. They are not the command's, and are left alone.
    earlier_children: Vec<Pid>,
    /// False if a sandbox refused. Orphans then go to its init, and the command still runs.
    pub adopts_orphans: bool,
}

/// The command's processes at one moment. Parents come before their children.
#[derive(Clone)]
pub struct ProcessTree(Vec<Process>);

impl Subreaper {
    /// Makes this process a subreaper. Call it before the command starts.
    pub fn register() -> Self {
        let adopts_orphans = prctl::set_child_subreaper(true).is_ok();
        let mut subreaper = Self { earlier_children: Vec::new(), adopts_orphans };
        if has_children() {
            subreaper.earlier_children = subreaper.tree().roots().collect();
        }
        subreaper
    }

    /// Reads the command's processes from /proc. The tree is empty where there is no /proc.
    pub fn tree(&self) -> ProcessTree {
        let all = Process::all();
        let launcher = getpid();
        let is_root = |process: &&Process| {
            process.parent == launcher && !self.earlier_children.contains(&process.pid)
        };
        let mut found: Vec<_> = all.iter().filter(is_root).copied().collect();
        // /proc isn't read at one instant, so a reused pid could make a cycle. The range ends it.
        for next in 0..all.len() {
            let Some(parent) = found.get(next).map(|process| process.pid) else { break };
            found.extend(all.iter().filter(|process| process.parent == parent));
        }
        ProcessTree(found)
    }
}

impl ProcessTree {
    pub fn processes(&self) -> &[Process] {
        &self.0
    }

    pub fn pids(&self) -> impl Iterator<Item = Pid> {
        self.0.iter().map(|process| process.pid)
    }

    pub fn get(&self, pid: Pid) -> Option<&Process> {
        self.0.iter().find(|process| process.pid == pid)
    }

    /// The launcher's own children: the command, and the orphans.
    pub fn roots(&self) -> impl Iterator<Item = Pid> {
        let roots = self.0.iter().filter(|process| self.get(process.parent).is_none());
        roots.map(|process| process.pid)
    }

    /// A process's ancestors within the tree, its parent first.
    pub fn ancestors(&self, process: &Process) -> impl Iterator<Item = &Process> {
        std::iter::successors(self.get(process.parent), |ancestor| self.get(ancestor.parent))
            .take(self.0.len())
    }

    pub fn is_descendant(&self, process: &Process, of: Pid) -> bool {
        self.ancestors(process).any(|ancestor| ancestor.pid == of)
    }

    /// The processes that read what another one prints, as `tee` does in `train | tee log`. Ending
    /// one of them would kill its writer at the next print.
    ///
    /// A reader that handles TERM may be the trainer itself, as in `cat data | train`. It counts
    /// only if its writer has work to do on TERM too, and is not its own descendant.
    pub fn pipe_readers(&self) -> Vec<&Process> {
        // Processes are named by their index in the tree here.
        let everyone = || 0..self.0.len();
        let pipes: Vec<_> = self.0.iter().map(Process::pipes).collect();
        let feeds = |writer: usize, reader: usize| {
            writer != reader
                && pipes[writer].outputs.iter().any(|pipe| pipes[reader].inputs.contains(pipe))
        };
        // The search starts at the heads of pipelines, so processes that feed each other in a
        // circle don't count as readers.
        let is_head = |&index: &usize| !everyone().any(|writer| feeds(writer, index));
        let mut reached: Vec<_> = everyone().filter(is_head).collect();
        let mut readers: Vec<usize> = Vec::new();
        let mut next = 0;
        while let Some(&writer) = reached.get(next) {
            let writer_outlives_term =
                self.0[writer].on_term == OnTerm::Handles || readers.contains(&writer);
            for reader in everyone().filter(|&reader| feeds(writer, reader)) {
                let Process { pid, on_term, .. } = self.0[reader];
                let started_writer = self.is_descendant(&self.0[writer], pid);
                if on_term != OnTerm::Handles || (writer_outlives_term && !started_writer) {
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

/// Whether the launcher has any child, living or not yet reaped. This needs no search of /proc.
pub fn has_children() -> bool {
    let only_look = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    waitid(Id::All, only_look).is_ok()
}

/// Sends a signal by its raw number, since nix has no names for real-time signals. It is no error
/// if the process has gone.
pub fn send_signal(pid: Pid, signal: i32) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(pid.as_raw(), signal) };
}

/// Reaps the children that have ended, each with its status as a shell gives it.
pub fn reap_children() -> impl Iterator<Item = (Pid, u8)> {
    std::iter::from_fn(|| {
        let mut status = 0;
        // nix's `waitpid` loses a child that a real-time signal ended.
        // SAFETY: `status` outlives the call.
        let pid = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) };
        (pid > 0).then_some((Pid::from_raw(pid), shell_status(status)))
    })
}
