//! Ends the command's process tree, so that whatever handles TERM gets it once and can still print.
//!
//! TERM goes down the tree a level at a time, since a parent may pass it on by itself, as torchrun
//! does. The launcher can see that this has happened only while the child is stopped and the signal
//! is still pending. So a process that handles TERM is paused during its parent's *handover*: the
//! moment in which the parent may pass TERM on.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpid};

use super::handlers::Handlers;
use super::process::{OnTerm, Process};
use super::process_tree::{ProcessTree, Subreaper, send_signal};

/// How long a process has to pass TERM on to its children, unless the grace time is short.
const HANDOVER: Duration = Duration::from_secs(1);
/// How long the reader of a pipe has to finish by itself once its writers have gone.
const READER_LINGER: Duration = Duration::from_secs(2);
/// [`READER_LINGER`] for a reader that started its writer, and would go on to its own next step.
const PARENT_LINGER: Duration = Duration::from_millis(100);
/// How long to wait for processes to stop after STOP. One that is busy in a driver takes longer.
const PAUSE_WAIT: Duration = Duration::from_millis(100);

/// Which of the command's processes have had TERM, are paused, or are spared for now.
/// Dropping it resumes the paused ones.
pub struct Termination {
    pub handlers: Handlers,
    began: Instant,
    /// The time until KILL, after a stop rule. `None` after TERM from outside, whose sender decides
    /// how long the processes have.
    stop_grace: Option<Duration>,
    /// False if the launcher can't adopt orphans: a paused process might then never be found again.
    may_pause: bool,
    /// The processes as they were at the beginning. A later one may be a handler's work, such as an
    /// upload.
    original: ProcessTree,
    /// When each process had its TERM, from the launcher or from its parent.
    signalled: HashMap<Pid, Instant>,
    /// The processes that the launcher has sent STOP and not yet CONT.
    paused: Vec<Pid>,
    /// The processes that did stop within [`PAUSE_WAIT`] when they were last paused.
    seen_stopped: Vec<Pid>,
    /// Until when each reader of a pipe is left alone.
    spared_until: HashMap<Pid, Instant>,
    /// True once the command has been seen to start a process since its TERM. In a shell, that is
    /// the sign that its trap runs, and it still counts when that process has ended.
    command_has_reacted: bool,
}

impl Termination {
    /// Pauses the command's descendants that handle TERM. It sends no TERM yet.
    pub fn begin(subreaper: &Subreaper, command: Pid, stop_grace: Option<Duration>) -> Self {
        let tree = subreaper.tree();
        let mut termination = Self {
            handlers: Handlers::of(&tree, command),
            began: Instant::now(),
            stop_grace,
            may_pause: subreaper.adopts_orphans,
            original: tree.clone(),
            signalled: HashMap::new(),
            paused: Vec::new(),
            seen_stopped: Vec::new(),
            spared_until: HashMap::new(),
            command_has_reacted: false,
        };
        termination.pause(&tree, |process| process.pid != command);
        termination
    }

    pub fn send_term(&mut self, pid: Pid) {
        send_signal(pid, libc::SIGTERM);
        self.signalled.insert(pid, Instant::now());
    }

    pub fn has_had_term(&self, pid: Pid) -> bool {
        self.signalled.contains_key(&pid)
    }

    /// True if every process that is left has ignored TERM from the start, as a daemon may.
    pub fn is_ignored_by(&self, tree: &ProcessTree) -> bool {
        tree.processes().iter().all(|process| self.has_always_ignored(process))
    }

    /// True if KILL would end more than daemons in the background that have always ignored TERM.
    pub fn has_handler_at_work(&self, tree: &ProcessTree) -> bool {
        let is_daemon = |process: &Process| {
            self.has_always_ignored(process) && !self.handlers.includes(process.pid)
        };
        !tree.processes().iter().all(is_daemon)
    }

    /// True if a process has just had TERM, so that the tree is about to change.
    pub fn is_in_handover(&self) -> bool {
        !self.paused.is_empty()
            || self.signalled.values().any(|time| time.elapsed() < self.handover())
    }

    /// One step while the command still lives after TERM from outside.
    ///
    /// The command decides what becomes of its processes, with one exception. A shell runs no trap
    /// until its foreground job has ended, so the launcher sends TERM to the handlers in that job.
    pub fn step_beside_command(&mut self, tree: &ProcessTree, command: Pid) {
        self.note_terms_from_parents(tree);
        self.command_has_reacted |= self.has_new_child(command, tree);
        if let Some(command) = tree.get(command)
            && self.is_shell_with_deferred_trap(command)
        {
            self.signal_foreground_job(command, tree);
        }
        self.resume(tree);
    }

    /// One step after the command has ended or a stop rule is met: sends TERM to each process whose
    /// turn has come.
    pub fn step_down_tree(&mut self, tree: &ProcessTree) {
        self.note_terms_from_parents(tree);
        if tree.processes().iter().any(|process| self.is_owed_term(process, tree)) {
            self.spare_pipe_readers(tree);
        }
        for process in tree.processes() {
            let spared_until = self.spared_until.get(&process.pid);
            if spared_until.is_none_or(|until| Instant::now() >= *until) {
                self.send_term_if_due(process, tree);
            }
        }
        self.resume(tree);
    }

    /// Sends TERM to the processes that handle it in a shell's foreground job, but for the readers
    /// of pipes.
    fn signal_foreground_job(&mut self, shell: &Process, tree: &ProcessTree) {
        let readers = tree.pipe_readers();
        let is_foreground_job = |job: &Process| {
            job.parent == shell.pid && job.group == shell.group && !job.seems_in_background()
        };
        for process in tree.processes() {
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
            && command.is_shell()
    }

    /// True if one of the process's children started after the termination began.
    fn has_new_child(&self, parent: Pid, tree: &ProcessTree) -> bool {
        let mut children = tree.processes().iter().filter(|process| process.parent == parent);
        children.any(|child| self.original.get(child.pid).is_none())
    }

    fn handover(&self) -> Duration {
        self.stop_grace.map_or(HANDOVER, |grace| HANDOVER.min(grace / 4))
    }

    /// Sends STOP to the chosen processes that handle TERM and have yet to get it, and waits until
    /// they have stopped.
    fn pause(&mut self, tree: &ProcessTree, is_chosen: impl Fn(&Process) -> bool) {
        let session = Process::read(getpid()).map(|launcher| launcher.session);
        let is_worth_pausing = |process: &&Process| {
            self.may_pause
                && process.on_term == OnTerm::Handles
                && !self.has_had_term(process.pid)
                && !self.paused.contains(&process.pid)
                && is_chosen(process)
                && can_pause_unnoticed(process, tree, session)
        };
        let pids: Vec<_> =
            tree.processes().iter().filter(is_worth_pausing).map(|process| process.pid).collect();
        for &pid in &pids {
            send_signal(pid, libc::SIGSTOP);
        }

        let start = Instant::now();
        let still_runs = |&pid: &Pid| Process::read(pid).is_some_and(|process| !process.is_stopped);
        while pids.iter().any(still_runs) && start.elapsed() < PAUSE_WAIT {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.seen_stopped.retain(|pid| !pids.contains(pid));
        self.seen_stopped.extend(pids.iter().filter(|pid| !still_runs(pid)));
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
            if was_woken || process.has_term_pending() {
                self.signalled.entry(process.pid).or_insert_with(Instant::now);
            }
        }
    }

    /// True if the process has had no TERM and should get one. A process that started after the
    /// termination began usually should not.
    fn is_owed_term(&self, process: &Process, tree: &ProcessTree) -> bool {
        let is_original = self.original.get(process.pid).is_some();
        // With no KILL to come, nothing else would end a late process that has lost its parent.
        let is_abandoned = self.stop_grace.is_none() && tree.get(process.parent).is_none();
        !self.has_had_term(process.pid) && (is_original || is_abandoned)
    }

    /// Puts off TERM for each process that still has a writer at the other end of its pipe.
    fn spare_pipe_readers(&mut self, tree: &ProcessTree) {
        for reader in tree.pipe_readers() {
            let is_parent = tree.processes().iter().any(|process| process.parent == reader.pid);
            let linger = if is_parent { PARENT_LINGER } else { READER_LINGER };
            self.spared_until.insert(reader.pid, Instant::now() + linger);
        }
    }

    /// True during the process's handover, in which it may pass TERM on to its children.
    fn may_pass_on(&self, process: &Process) -> bool {
        let signalled_at = self.signalled.get(&process.pid);
        let has_just_had_term = signalled_at.is_some_and(|time| time.elapsed() < self.handover());
        has_just_had_term && !self.has_always_ignored(process)
    }

    /// True while the launcher must leave the process's descendants to it.
    ///
    /// A program that outlives its TERM may need its workers while it saves, so it keeps them until
    /// it ends, or for half of a stop rule's grace time. A shell keeps them only for its handover,
    /// since it runs no trap until its current child has ended.
    fn is_in_charge_of_descendants(&self, process: &Process) -> bool {
        let has_time = self.stop_grace.is_none_or(|grace| self.began.elapsed() < grace / 2);
        let is_saving = self.has_had_term(process.pid) && !self.has_always_ignored(process);
        self.may_pass_on(process) || (is_saving && has_time && !process.is_shell())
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
            send_signal(pid, libc::SIGCONT);
        }
        // `su` and programs like it stop themselves when they see their child stopped.
        for process in tree.processes() {
            let was_running = self.original.get(process.pid).is_some_and(|then| !then.is_stopped);
            if process.is_stopped && was_running && !self.paused.contains(&process.pid) {
                send_signal(process.pid, libc::SIGCONT);
            }
        }
        self.paused = still_paused;
    }
}

impl Drop for Termination {
    fn drop(&mut self) {
        for &pid in &self.paused {
            send_signal(pid, libc::SIGCONT);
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
        .is_some_and(|parent| parent.group != process.group && parent.is_shell());
    let is_in_leading_group = process.group == process.session;
    let is_in_launcher_session = Some(process.session) == launcher_session;
    !process.is_stopped && (is_in_leading_group || (!is_shell_job && is_in_launcher_session))
}
