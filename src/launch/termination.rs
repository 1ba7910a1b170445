//! Ends the command's process tree, so that whatever handles TERM gets it once and can still print.
//!
//! TERM goes down the tree a level at a time, since a parent may pass it on by itself, as torchrun does. Linux tells
//! nobody that it has, except while the child is stopped and the signal still pending. So the processes that handle
//! TERM are paused until their parent has had a moment for that.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpid};

use super::family::{Family, Tree, send};
use super::process::{OnTerm, Process};

/// How long a process has to pass TERM on to its children, unless the grace time is short.
const HANDOVER: Duration = Duration::from_secs(1);
/// How long the reader of a pipe has to finish by itself once its writers have gone.
const READER_LINGER: Duration = Duration::from_secs(2);
/// The same for a reader that started its writer, and would go on to its own next step.
const PARENT_LINGER: Duration = Duration::from_millis(100);
const PAUSE_WAIT: Duration = Duration::from_millis(100);

pub struct Termination {
    began: Instant,
    /// The time until KILL, after a stop rule. Without it, someone else decides how long the processes have.
    stop_grace: Option<Duration>,
    /// A paused process that the launcher can't adopt might never be found again.
    may_pause: bool,
    /// The processes as they were at the beginning. A later one may be a handler's work, such as an upload.
    original: Tree,
    /// When each process had its TERM, from the launcher or from its parent.
    signalled: HashMap<Pid, Instant>,
    paused: Vec<Pid>,
    /// The paused processes that were seen to stop. One that is busy in a driver takes its time.
    stood_still: Vec<Pid>,
    /// Until when each reader of a pipe is left alone.
    spared: HashMap<Pid, Instant>,
}

impl Termination {
    /// Pauses the command's descendants that handle TERM. It signals nobody yet.
    pub fn begin(family: &Family, command: Pid, stop_grace: Option<Duration>) -> Self {
        let tree = family.tree();
        let mut termination = Self {
            began: Instant::now(),
            stop_grace,
            may_pause: family.adopts_orphans,
            original: tree.clone(),
            signalled: HashMap::new(),
            paused: Vec::new(),
            stood_still: Vec::new(),
            spared: HashMap::new(),
        };
        termination.pause(&tree, |process| process.pid != command);
        termination
    }

    pub fn signal(&mut self, pid: Pid) {
        send(pid, libc::SIGTERM);
        self.signalled.insert(pid, Instant::now());
    }

    pub fn has_signalled(&self, pid: Pid) -> bool {
        self.signalled.contains_key(&pid)
    }

    /// Whether all that is left has ignored TERM from the start, as a daemon may.
    pub fn is_ignored_by(&self, tree: &Tree) -> bool {
        tree.processes().iter().all(|process| self.has_always_ignored(process))
    }

    /// A handler often ignores a second TERM, so what a process does now says little.
    fn has_always_ignored(&self, process: &Process) -> bool {
        self.original.get(process.pid).unwrap_or(process).on_term == OnTerm::Ignores
    }

    /// Whether a process has just had TERM, so that the tree is about to change.
    pub fn is_in_handover(&self) -> bool {
        !self.paused.is_empty()
            || self.signalled.values().any(|time| time.elapsed() < self.handover())
    }

    /// For as long as the command lives, it decides what becomes of its processes. But a shell runs no trap until its
    /// foreground job has ended, so whatever handles TERM in that job would never hear of it.
    pub fn observe(&mut self, tree: &Tree, command: Pid) {
        self.note_passed_on(tree);
        if let Some(shell) =
            tree.get(command).filter(|command| self.has_put_off_its_trap(command, tree))
        {
            let readers: Vec<_> = tree.pipe_readers().iter().map(|reader| reader.pid).collect();
            let is_foreground_job = |job: &Process| {
                job.parent == command && job.group == shell.group && !job.seems_in_background()
            };
            for process in tree.processes() {
                let is_in_foreground =
                    is_foreground_job(process) || tree.ancestors(process).any(is_foreground_job);
                if is_in_foreground
                    && process.on_term == OnTerm::Handles
                    && !readers.contains(&process.pid)
                {
                    self.signal_if_due(process, tree);
                }
            }
        }
        self.resume(tree);
    }

    /// Sends TERM to each process whose turn has come.
    pub fn spread(&mut self, tree: &Tree) {
        self.note_passed_on(tree);
        if tree.processes().iter().any(|process| self.is_owed_term(process, tree)) {
            self.spare_readers(tree);
        }
        for process in tree.processes() {
            if self.spared.get(&process.pid).is_none_or(|until| Instant::now() >= *until) {
                self.signal_if_due(process, tree);
            }
        }
        self.resume(tree);
    }

    fn signal_if_due(&mut self, process: &Process, tree: &Tree) {
        if !self.is_owed_term(process, tree)
            || tree.ancestors(process).any(|it| self.answers_for_descendants(it))
        {
            return;
        }
        if process.on_term != OnTerm::Ignores {
            self.pause(tree, |other| {
                tree.ancestors(other).any(|ancestor| ancestor.pid == process.pid)
            });
        }
        self.signal(process.pid);
    }

    /// A trap that is at work would have started a process, or passed TERM on.
    fn has_put_off_its_trap(&self, command: &Process, tree: &Tree) -> bool {
        let mut children = tree.processes().iter().filter(|process| process.parent == command.pid);
        command.on_term == OnTerm::Handles
            && !self.may_pass_on(command)
            && children.all(|child| self.original.get(child.pid).is_some())
            && command.is_shell()
    }

    fn handover(&self) -> Duration {
        self.stop_grace.map_or(HANDOVER, |grace| HANDOVER.min(grace / 4))
    }

    /// Stops the chosen processes that handle TERM and have yet to get it, and waits until they stand still.
    fn pause(&mut self, tree: &Tree, is_chosen: impl Fn(&Process) -> bool) {
        let session = Process::read(getpid()).map(|launcher| launcher.session);
        let is_worth_pausing = |process: &&Process| {
            self.may_pause
                && process.on_term == OnTerm::Handles
                && !self.has_signalled(process.pid)
                && !self.paused.contains(&process.pid)
                && is_chosen(process)
                && can_pause_unnoticed(process, tree, session)
        };
        let pids: Vec<_> =
            tree.processes().iter().filter(is_worth_pausing).map(|process| process.pid).collect();
        pids.iter().for_each(|&pid| send(pid, libc::SIGSTOP));
        let start = Instant::now();
        let still_runs = |&pid: &Pid| Process::read(pid).is_some_and(|process| !process.is_stopped);
        while pids.iter().any(still_runs) && start.elapsed() < PAUSE_WAIT {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.stood_still.retain(|pid| !pids.contains(pid));
        self.stood_still.extend(pids.iter().filter(|pid| !still_runs(pid)));
        self.paused.extend(pids);
    }

    fn note_passed_on(&mut self, tree: &Tree) {
        for process in self.paused.iter().filter_map(|&pid| tree.get(pid)) {
            // `timeout` sends CONT after TERM, so that is taken before it can be seen.
            let was_woken = self.stood_still.contains(&process.pid)
                && !process.is_stopped
                && tree.ancestors(process).any(|ancestor| self.may_pass_on(ancestor));
            if was_woken || process.has_term_pending() {
                self.signalled.entry(process.pid).or_insert_with(Instant::now);
            }
        }
    }

    fn is_owed_term(&self, process: &Process, tree: &Tree) -> bool {
        // With no KILL to come, nothing else would end a late process that has lost its parent.
        let is_abandoned = self.stop_grace.is_none() && tree.get(process.parent).is_none();
        !self.has_signalled(process.pid)
            && (self.original.get(process.pid).is_some() || is_abandoned)
    }

    fn spare_readers(&mut self, tree: &Tree) {
        for reader in tree.pipe_readers() {
            let is_parent = tree.processes().iter().any(|process| process.parent == reader.pid);
            let linger = if is_parent { PARENT_LINGER } else { READER_LINGER };
            self.spared.insert(reader.pid, Instant::now() + linger);
        }
    }

    fn may_pass_on(&self, process: &Process) -> bool {
        let has_just_had_it =
            self.signalled.get(&process.pid).is_some_and(|time| time.elapsed() < self.handover());
        has_just_had_it && !self.has_always_ignored(process)
    }

    /// A program that outlives its TERM may need its workers while it saves, so it keeps them until it ends, or for half
    /// of a stop rule's grace time. A shell does not, since it runs no trap until its current child has ended.
    fn answers_for_descendants(&self, process: &Process) -> bool {
        let has_time = self.stop_grace.is_none_or(|grace| self.began.elapsed() < grace / 2);
        let is_saving = self.has_signalled(process.pid) && !self.has_always_ignored(process);
        self.may_pass_on(process) || (is_saving && has_time && !process.is_shell())
    }

    fn resume(&mut self, tree: &Tree) {
        let awaits_parent = |pid: &Pid| {
            let mut ancestors =
                tree.get(*pid).into_iter().flat_map(|process| tree.ancestors(process));
            !self.has_signalled(*pid) && ancestors.any(|ancestor| self.may_pass_on(ancestor))
        };
        let (paused, released): (Vec<_>, Vec<_>) =
            self.paused.iter().copied().partition(awaits_parent);
        // `su` and its kin stop themselves when they see their child stopped.
        let followers = tree.processes().iter().filter(|it| it.is_stopped).map(|it| it.pid);
        let was_running =
            |pid: &Pid| self.original.get(*pid).is_some_and(|process| !process.is_stopped);
        let followers = followers.filter(|pid| !self.paused.contains(pid) && was_running(pid));
        released.into_iter().chain(followers).for_each(|pid| send(pid, libc::SIGCONT));
        self.paused = paused;
    }
}

impl Drop for Termination {
    fn drop(&mut self) {
        self.paused.iter().for_each(|&pid| send(pid, libc::SIGCONT));
    }
}

/// A shell with job control would take a stopped job for finished, and go on. And in another session than the
/// launcher's, the kernel sends HUP to a stopped process group that loses its parent.
fn can_pause_unnoticed(process: &Process, tree: &Tree, launchers_session: Option<Pid>) -> bool {
    let is_shells_job = tree
        .get(process.parent)
        .is_some_and(|parent| parent.group != process.group && parent.is_shell());
    let in_leading_group = process.group == process.session;
    !process.is_stopped
        && (in_leading_group || (!is_shells_job && Some(process.session) == launchers_session))
}
