//! The command's processes at one moment, as plain data. `subreaper` reads them from /proc.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

use nix::unistd::Pid;

/// One process, as it was when /proc was read.
#[derive(Debug, Clone, Copy)]
pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub group: Pid,
    pub session: Pid,
    pub is_stopped: bool,
    pub is_shell: bool,
    pub on_term: OnTerm,
    pub ignores_int: bool,
    pub ignores_quit: bool,
}

/// What a process does when it gets TERM.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OnTerm {
    /// It has no handler. That includes one that blocks TERM and waits for it, as tini does.
    Dies,
    Ignores,
    Handles,
}

/// A pipe, named or not, by its device and inode.
pub type PipeId = (u64, u64);

/// The pipes that a process reads, and those that its standard output and error go to.
#[derive(Default)]
pub struct Pipes {
    pub inputs: Vec<PipeId>,
    pub outputs: Vec<PipeId>,
}

/// Parents come before their children.
#[derive(Clone)]
pub struct ProcessTree(pub Vec<Process>);

impl Process {
    /// Guesses whether a script started this process with `&`, which makes it ignore INT and QUIT.
    /// One of the two is enough, since a program may set a handler for the other. QUIT says nothing
    /// of a shell, since bash always ignores it.
    pub fn seems_in_background(&self) -> bool {
        self.ignores_int || (self.ignores_quit && !self.is_shell)
    }
}

impl ProcessTree {
    pub fn iter(&self) -> impl Iterator<Item = &Process> {
        self.0.iter()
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
    pub fn pipe_readers(&self, pipes_of: impl Fn(Pid) -> Pipes) -> Vec<&Process> {
        // Processes are named by their index in the tree here.
        let everyone = || 0..self.0.len();
        let pipes: Vec<_> = self.pids().map(pipes_of).collect();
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
