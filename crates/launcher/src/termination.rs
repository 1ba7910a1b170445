//! The policy for ending the command's process tree: who gets TERM and KILL, and when. Whatever
//! handles TERM gets it once and can still print. The policy acts only through a [`System`].
//!
//! | Process | When it gets TERM |
//! | --- | --- |
//! | The command | At once |
//! | One that handles TERM, in the foreground of a command that is a shell with a trap | After 1 s, since the shell would run its trap only after training has ended |
//! | One whose parent passes TERM on, as torchrun does | Only from that parent |
//! | A worker of a program that handles TERM | When that program has ended, or halfway through a rule's grace time |
//! | One that reads another's output, such as `tee` | Only if it still runs 2 s after its writers have gone |
//! | One that a handler starts, such as an upload | Not while its parent lives |
//! | Any other descendant | When its parent has ended, or has had 1 s to pass TERM on |
//!
//! After TERM from outside, descendants get theirs only once the command has ended. The second row
//! is the one exception.
//!
//! TERM goes down the tree a level at a time, since a parent may pass it on by itself. Linux shows
//! that this has happened only while the child is stopped and the signal is still pending. So a
//! process that handles TERM is paused during its parent's *handover*: the second in which the
//! parent may pass TERM on. If the parent takes longer, the child may get TERM twice.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::process_tree::{OnTerm, Pipes, Process, ProcessTree};

/// How long a process has to pass TERM on to its children, unless the grace time is short.
const HANDOVER: Duration = Duration::from_secs(1);
/// How long the reader of a pipe has to finish by itself once its writers have gone.
const READER_LINGER: Duration = Duration::from_secs(2);
/// [`READER_LINGER`] for a reader that started its writer, and would go on to its own next step.
const PARENT_LINGER: Duration = Duration::from_millis(100);
/// How long daemons that ignore TERM are waited for, unless the grace time is shorter.
const DAEMON_WAIT: Duration = Duration::from_secs(10);
/// How long KILL is given to work. Another user's process, or one stuck in a driver, outlives it.
const KILL_WAIT: Duration = Duration::from_secs(2);
const ENDED_BY_TERM: u8 = 128 + libc::SIGTERM as u8;

/// The clock, the signals, and those facts of a process that cost too much to read for each tree.
pub trait System {
    fn now(&self) -> Instant;
    /// It is no error if the process has gone.
    fn send(&self, pid: Pid, signal: i32);
    /// Waits a moment for processes that were sent STOP, and gives those that run no more.
    fn await_stop(&self, pids: &[Pid]) -> Vec<Pid>;
    /// True if TERM has been sent and not yet delivered, as to a process that is stopped.
    fn has_term_pending(&self, pid: Pid) -> bool;
    fn pipes(&self, pid: Pid) -> Pipes;
    /// The launcher's own session.
    fn session(&self) -> Option<Pid>;
    fn adopts_orphans(&self) -> bool;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    /// A rule was met. KILL follows when the grace time is up.
    Rule,
    /// The launcher has had TERM, whose sender decides how long the processes have.
    Term,
}

/// What one step of a [`Termination`] has come to.
#[derive(Debug, PartialEq)]
pub enum Step {
    Waiting,
    /// KILL was sent to more than daemons, so something may not have been saved.
    KilledHandler,
    /// No process is left that is worth waiting for.
    Over,
}

/// Which of the command's processes have had TERM, are paused, or are spared for now.
/// Dropping it resumes the paused ones.
pub struct Termination<'a> {
    system: &'a dyn System,
    command: Pid,
    cause: Cause,
    grace: Duration,
    began: Instant,
    /// When the grace time began: at the rule, or after TERM when the command ended.
    waiting_since: Option<Instant>,
    killed_at: Option<Instant>,
    /// The processes as they were at the beginning. A later one may be a handler's work, such as an
    /// upload.
    original: ProcessTree,
    /// When each process had its TERM, from the launcher or from its parent.
    signalled: HashMap<Pid, Instant>,
    /// The processes that the launcher has sent STOP and not yet CONT.
    paused: Vec<Pid>,
    /// The processes that did stop when they were last paused.
    seen_stopped: Vec<Pid>,
    /// Until when each reader of a pipe is left alone.
    spared_until: HashMap<Pid, Instant>,
    /// True once the command has been seen to start a process since its TERM. In a shell, that is
    /// the sign that its trap runs, and it still counts when that process has ended.
    command_has_reacted: bool,
}

impl<'a> Termination<'a> {
    /// Pauses the command's descendants that handle TERM, and passes a TERM from outside on.
    pub fn begin(
        system: &'a dyn System,
        tree: ProcessTree,
        command: Pid,
        cause: Cause,
        grace: Duration,
    ) -> Self {
        let mut termination = Self {
            system,
            command,
            cause,
            grace,
            began: system.now(),
            waiting_since: None,
            killed_at: None,
            original: tree.clone(),
            signalled: HashMap::new(),
            paused: Vec::new(),
            seen_stopped: Vec::new(),
            spared_until: HashMap::new(),
            command_has_reacted: false,
        };
        termination.pause(&tree, |process| process.pid != command);
        if cause == Cause::Term {
            termination.send_term(command);
        }
        termination
    }

    /// Sends the signals that are due. `status` is the command's, once it has ended.
    pub fn step(&mut self, tree: &ProcessTree, status: Option<u8>) -> Step {
        self.note_terms_from_parents(tree);
        if self.cause == Cause::Term && status.is_none() {
            self.step_beside_command(tree);
            self.resume(tree);
            return Step::Waiting;
        }
        self.step_down_tree(tree);
        self.resume(tree);
        self.enforce_grace(tree, status)
    }

    /// Passes a repeated TERM on, but not to a process that is being spared, nor after a rule.
    pub fn repeat_term(&self, pid: Pid) {
        if self.cause == Cause::Term && self.has_had_term(pid) {
            self.system.send(pid, libc::SIGTERM);
        }
    }

    /// True if a process has just had TERM, so that the tree is about to change.
    pub fn is_in_handover(&self) -> bool {
        !self.paused.is_empty() || self.signalled.values().any(|&time| self.is_recent(time))
    }

    /// While the command lives after TERM from outside, it decides what becomes of its processes.
    /// But a shell runs no trap until its foreground job has ended, so that job gets TERM here.
    fn step_beside_command(&mut self, tree: &ProcessTree) {
        let mut children = tree.iter().filter(|process| process.parent == self.command);
        self.command_has_reacted |= children.any(|child| self.original.get(child.pid).is_none());
        if let Some(command) = tree.get(self.command)
            && self.is_shell_with_deferred_trap(command)
        {
            self.signal_foreground_job(command, tree);
        }
    }

    /// Sends TERM to each process whose turn has come. A shell that TERM ends passes nothing on,
    /// and the program under it would otherwise lose its chance to save.
    fn step_down_tree(&mut self, tree: &ProcessTree) {
        if tree.iter().any(|process| self.is_owed_term(process, tree)) {
            self.spare_pipe_readers(tree);
        }
        for process in tree.iter() {
            if self.spared_until.get(&process.pid).is_none_or(|&until| self.system.now() >= until) {
                self.send_term_if_due(process, tree);
            }
        }
    }

    /// When the time is up, sends KILL after a rule, and leaves daemons behind after TERM.
    fn enforce_grace(&mut self, tree: &ProcessTree, status: Option<u8>) -> Step {
        let now = self.system.now();
        let is_daemon = |it: &Process| self.has_always_ignored(it) && it.pid != self.command;
        let has_only_daemons = tree.iter().all(is_daemon);
        let limit = if has_only_daemons { self.grace.min(DAEMON_WAIT) } else { self.grace };
        let is_late = now - *self.waiting_since.get_or_insert(now) >= limit;
        match self.cause {
            _ if tree.0.is_empty() => Step::Over,
            _ if self.killed_at.is_some_and(|at| now - at >= KILL_WAIT) => Step::Over,
            // A command that chose its own status has no more use for a daemon that ignores TERM,
            // and no KILL may ever come to end that daemon.
            Cause::Term if is_late && has_only_daemons && status != Some(ENDED_BY_TERM) => {
                Step::Over
            }
            Cause::Rule if is_late => {
                self.killed_at.get_or_insert(now);
                tree.pids().for_each(|pid| self.system.send(pid, libc::SIGKILL));
                if has_only_daemons { Step::Waiting } else { Step::KilledHandler }
            }
            _ => Step::Waiting,
        }
    }

    fn send_term(&mut self, pid: Pid) {
        self.system.send(pid, libc::SIGTERM);
        self.signalled.insert(pid, self.system.now());
    }

    fn has_had_term(&self, pid: Pid) -> bool {
        self.signalled.contains_key(&pid)
    }

    /// Sends TERM to the processes that handle it in a shell's foreground job, but for the readers
    /// of pipes.
    fn signal_foreground_job(&mut self, shell: &Process, tree: &ProcessTree) {
        let readers = tree.pipe_readers(|pid| self.system.pipes(pid));
        let is_foreground_job = |job: &Process| {
            job.parent == shell.pid && job.group == shell.group && !job.seems_in_background()
        };
        for process in tree.iter() {
            let is_in_foreground =
                is_foreground_job(process) || tree.ancestors(process).any(is_foreground_job);
            let is_reader = readers.iter().any(|reader| reader.pid == process.pid);
            if is_in_foreground && process.on_term == OnTerm::Handles && !is_reader {
                self.send_term_if_due(process, tree);
            }
        }
    }

    /// Sends TERM unless the process has had it, or an ancestor is still in charge of it. Its own
    /// descendants are paused first, for its handover.
    fn send_term_if_due(&mut self, process: &Process, tree: &ProcessTree) {
        if !self.is_owed_term(process, tree)
            || tree.ancestors(process).any(|ancestor| self.is_in_charge_of_descendants(ancestor))
        {
            return;
        }
        if process.on_term != OnTerm::Ignores {
            self.pause(tree, |other| tree.is_descendant(other, process.pid));
        }
        self.send_term(process.pid);
    }

    /// True if the process ignored TERM when the termination began. What it does now says little,
    /// since a handler often ignores a second TERM.
    fn has_always_ignored(&self, process: &Process) -> bool {
        self.original.get(process.pid).unwrap_or(process).on_term == OnTerm::Ignores
    }

    /// True if the command is a shell whose trap has not run by the end of its handover. A trap
    /// that is at work would have started a process, or passed TERM on.
    fn is_shell_with_deferred_trap(&self, command: &Process) -> bool {
        command.on_term == OnTerm::Handles
            && !self.may_pass_on(command)
            && !self.command_has_reacted
            && command.is_shell
    }

    /// True if the handover that began at this time still lasts.
    fn is_recent(&self, signalled_at: Instant) -> bool {
        let limit = if self.cause == Cause::Rule { HANDOVER.min(self.grace / 4) } else { HANDOVER };
        self.system.now() - signalled_at < limit
    }

    /// Sends STOP to the chosen processes that handle TERM and have yet to get it, and waits until
    /// they have stopped.
    fn pause(&mut self, tree: &ProcessTree, is_chosen: impl Fn(&Process) -> bool) {
        let session = self.system.session();
        let is_worth_pausing = |process: &&Process| {
            // A paused orphan that goes to another parent would never be found again.
            self.system.adopts_orphans()
                && process.on_term == OnTerm::Handles
                && !self.has_had_term(process.pid)
                && !self.paused.contains(&process.pid)
                && is_chosen(process)
                && can_pause_unnoticed(process, tree, session)
        };
        let pids: Vec<_> =
            tree.iter().filter(is_worth_pausing).map(|process| process.pid).collect();
        for &pid in &pids {
            self.system.send(pid, libc::SIGSTOP);
        }
        self.seen_stopped.retain(|pid| !pids.contains(pid));
        self.seen_stopped.extend(self.system.await_stop(&pids));
        self.paused.extend(pids);
    }

    /// Records which paused processes have been sent TERM by a parent.
    fn note_terms_from_parents(&mut self, tree: &ProcessTree) {
        for process in self.paused.iter().filter_map(|&pid| tree.get(pid)) {
            // `timeout` sends CONT after TERM, so its child takes the TERM before the launcher can
            // see it pending. That the child runs again is the only sign.
            let was_woken = self.seen_stopped.contains(&process.pid)
                && !process.is_stopped
                && tree.ancestors(process).any(|ancestor| self.may_pass_on(ancestor));
            if was_woken || self.system.has_term_pending(process.pid) {
                self.signalled.entry(process.pid).or_insert(self.system.now());
            }
        }
    }

    /// True if the process has had no TERM and should get one. A process that started after the
    /// termination began usually should not.
    fn is_owed_term(&self, process: &Process, tree: &ProcessTree) -> bool {
        let is_original = self.original.get(process.pid).is_some();
        // With no KILL to come, nothing else would end a late process that has lost its parent.
        let is_abandoned = self.cause == Cause::Term && tree.get(process.parent).is_none();
        !self.has_had_term(process.pid) && (is_original || is_abandoned)
    }

    /// Puts off TERM for each process that still has a writer at the other end of its pipe.
    fn spare_pipe_readers(&mut self, tree: &ProcessTree) {
        for reader in tree.pipe_readers(|pid| self.system.pipes(pid)) {
            let is_parent = tree.iter().any(|process| process.parent == reader.pid);
            let linger = if is_parent { PARENT_LINGER } else { READER_LINGER };
            self.spared_until.insert(reader.pid, self.system.now() + linger);
        }
    }

    /// True during the process's handover, in which it may pass TERM on to its children.
    fn may_pass_on(&self, process: &Process) -> bool {
        self.signalled.get(&process.pid).is_some_and(|&time| self.is_recent(time))
            && !self.has_always_ignored(process)
    }

    /// True while the launcher must leave the process's descendants to it.
    ///
    /// A program that outlives its TERM may need its workers while it saves, so it keeps them until
    /// it ends, or for half of a stop rule's grace time. A shell keeps them only for its handover,
    /// since it runs no trap until its current child has ended.
    fn is_in_charge_of_descendants(&self, process: &Process) -> bool {
        let has_time = self.cause == Cause::Term || self.system.now() < self.began + self.grace / 2;
        let is_saving = self.has_had_term(process.pid) && !self.has_always_ignored(process);
        self.may_pass_on(process) || (is_saving && has_time && !process.is_shell)
    }

    /// Sends CONT to each paused process that no longer waits for TERM from an ancestor.
    fn resume(&mut self, tree: &ProcessTree) {
        let awaits_ancestor = |&pid: &Pid| {
            let Some(process) = tree.get(pid) else { return false };
            !self.has_had_term(pid)
                && tree.ancestors(process).any(|ancestor| self.may_pass_on(ancestor))
        };
        let (still_paused, released): (Vec<_>, Vec<_>) =
            self.paused.iter().copied().partition(awaits_ancestor);
        for pid in released {
            self.system.send(pid, libc::SIGCONT);
        }
        // `su` and programs like it stop themselves when they see their child stopped.
        for process in tree.iter() {
            let was_running = self.original.get(process.pid).is_some_and(|then| !then.is_stopped);
            if process.is_stopped && was_running && !self.paused.contains(&process.pid) {
                self.system.send(process.pid, libc::SIGCONT);
            }
        }
        self.paused = still_paused;
    }
}

impl Drop for Termination<'_> {
    fn drop(&mut self) {
        for &pid in &self.paused {
            self.system.send(pid, libc::SIGCONT);
        }
    }
}

/// True if stopping the process has no side effect.
///
/// A shell with job control would take a stopped job for finished, and go on. And in another
/// session than the launcher's, the kernel sends HUP to a stopped process group that loses its
/// parent.
fn can_pause_unnoticed(
    process: &Process,
    tree: &ProcessTree,
    launcher_session: Option<Pid>,
) -> bool {
    let is_shell_job = tree
        .get(process.parent)
        .is_some_and(|parent| parent.group != process.group && parent.is_shell);
    let is_in_leading_group = process.group == process.session;
    let is_in_launcher_session = Some(process.session) == launcher_session;
    !process.is_stopped && (is_in_leading_group || (!is_shell_job && is_in_launcher_session))
}

#[cfg(test)]
mod tests;
