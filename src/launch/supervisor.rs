//! Follows the command from its start to the last of its output: signals, orphans and the early stop.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::family::{self, Family};
use super::signals::Received;
use super::spool::Spool;
use super::status::Ending;
use super::streams::Streams;
use super::terminal::{self, Seat};
use super::termination::Termination;
use super::{Options, Signals, child};
use crate::rundir::{Attempt, Entry};

/// How often the request to stop and the terminal's size are looked at.
const TICK: Duration = Duration::from_millis(250);
/// How often the processes are looked at while they are being ended, and just after one has had TERM.
const ENDING_TICK: Duration = Duration::from_millis(60);
const HANDOVER_TICK: Duration = Duration::from_millis(10);
const DRAIN: Duration = Duration::from_secs(2);
const ENDED_BY_TERM: u8 = 128 + libc::SIGTERM as u8;

struct Supervisor<'a> {
    options: &'a Options,
    attempt: Option<&'a Attempt>,
    signals: &'a Signals,
    family: Family,
    terminals: Vec<(File, File)>,
    /// The command, until it has been reaped.
    command: Option<Pid>,
    /// Begun by the first TERM, or by a stop rule.
    termination: Option<Termination>,
    ending: Ending,
}

pub fn supervise(
    options: &Options,
    attempt: Option<&Attempt>,
    spool: Spool,
    signals: &Signals,
) -> io::Result<Ending> {
    let (end_requested, end_request) = io::pipe()?;
    let (pump_ended, pump_running) = io::pipe()?;
    let (mut streams, inlets) = Streams::open(spool, end_requested)?;
    let pump = std::thread::Builder::new().spawn(move || {
        let _running = pump_running;
        streams.pump();
        streams
    })?;

    let mut supervisor = Supervisor {
        options,
        attempt,
        signals,
        family: Family::adopt(),
        terminals: inlets.terminals,
        command: None,
        termination: None,
        ending: Ending::default(),
    };
    // The cause of a failed start goes the way of the command's output, so that the summary shows it too.
    let mut complaints = File::from(inlets.stderr.try_clone()?);
    match child::spawn(options, signals, inlets.stdout, inlets.stderr) {
        Ok(pid) => supervisor.command = Some(pid),
        Err(error) => {
            let _ =
                writeln!(complaints, "trialtap-launch: can't run {:?}: {error}", options.program);
            supervisor.ending.code = child::status_of_failure(&error);
        }
    }
    drop(complaints);
    supervisor.await_command();
    supervisor.end_processes();
    if !supervisor.drain(end_request, &pump_ended) {
        // Nobody reads the output, and the launcher has been told to go. Any message would block too.
        std::process::exit(supervisor.ending.to_exit(options.trial.is_some()).code.into());
    }
    let streams =
        pump.join().map_err(|_| io::Error::other("the command's output could not be copied"))?;
    Ok(Ending { output: streams.close(), ..supervisor.ending })
}

impl Supervisor<'_> {
    /// Returns when the command has ended, is to be stopped by a rule, or has used up a Trial's grace period.
    fn await_command(&mut self) {
        while let Some(command) = self.command.filter(|_| !self.is_out_of_time()) {
            // An interrupted command keeps its own status and time, whatever it prints while it saves.
            if self.termination.is_none()
                && self.attempt.is_some_and(|attempt| attempt.has(Entry::Stop))
            {
                self.ending.stopped_by_rule = true;
                self.termination =
                    Some(Termination::begin(&self.family, command, Some(self.options.stop_grace)));
                return;
            }
            self.step();
            if let (Some(termination), Some(command)) = (&mut self.termination, self.command) {
                termination.observe(&self.family.tree(), command);
            }
        }
    }

    /// After TERM or a stop rule, waits for every process. A shell that TERM ends passes nothing on, and the program
    /// under it would lose its chance to save.
    fn end_processes(&mut self) {
        let (start, grace) = (Instant::now(), self.options.stop_grace);
        loop {
            let out_of_time = self.is_out_of_time();
            let Some(termination) = &mut self.termination else { break };
            let tree = self.family.tree();
            termination.spread(&tree);
            // Without /proc, the command is all that is known.
            let unseen_command = self.command.filter(|&command| tree.get(command).is_none());
            if let Some(command) =
                unseen_command.filter(|&command| !termination.has_signalled(command))
            {
                termination.signal(command);
            }
            let left: Vec<_> =
                tree.processes().iter().map(|process| process.pid).chain(unseen_command).collect();
            let waited = start.elapsed();
            let is_over = if self.ending.stopped_by_rule {
                // A process of another user, or one stuck in a driver, outlives even KILL.
                waited >= grace + DRAIN
            } else {
                // A command that chose its own end has no more use for a daemon, and no KILL may ever come for that.
                waited >= grace
                    && self.ending.code != ENDED_BY_TERM
                    && termination.is_ignored_by(&tree)
            };
            if left.is_empty() || is_over || out_of_time {
                break;
            }
            if self.ending.stopped_by_rule && waited >= grace {
                left.into_iter().for_each(|pid| family::send(pid, libc::SIGKILL));
            }
            self.step();
        }
        if self.is_out_of_time() {
            let tree = self.family.tree();
            let left = tree.processes().iter().map(|process| process.pid).chain(self.command);
            left.for_each(|pid| family::send(pid, libc::SIGKILL));
        }
    }

    /// Whether an interrupted Trial must end now, to exit with its own status before the kubelet's KILL.
    fn is_out_of_time(&self) -> bool {
        self.ending.interrupted
            && self.options.deadline(self.signals).is_some_and(|it| it.is_time_to_kill())
    }

    /// Tells whether the output was passed on. Only a signal ends the wait for a reader that takes nothing.
    fn drain(&mut self, end_request: PipeWriter, pump_ended: &PipeReader) -> bool {
        let start = Instant::now();
        let mut end_request = Some(end_request);
        let mut told_to_end = self.signals.interrupted_at().map(|_| start);
        while !self.signals.wait(Some(pump_ended.as_fd()), ENDING_TICK) {
            if self.signals.pending().filter(|signal| signal.asks_to_end()).count() > 0 {
                told_to_end.get_or_insert_with(Instant::now);
            }
            self.reap();
            let deadline = self.options.deadline(self.signals);
            if start.elapsed() + ENDING_TICK >= DRAIN
                || deadline.is_some_and(|it| it.is_time_to_kill())
            {
                drop(end_request.take());
            }
            let must_exit =
                self.ending.interrupted && deadline.is_some_and(|it| it.is_time_to_exit());
            if must_exit || told_to_end.is_some_and(|told| told.elapsed() >= DRAIN * 2) {
                return false;
            }
        }
        true
    }

    /// Waits a moment, passes signals on, and reaps.
    fn step(&mut self) {
        let timeout = match &self.termination {
            Some(termination) if termination.is_in_handover() => HANDOVER_TICK,
            Some(_) => ENDING_TICK,
            None if self.ending.interrupted => ENDING_TICK,
            None => TICK,
        };
        self.signals.wait(None, timeout);
        let resized = self
            .terminals
            .iter()
            .filter(|(real, own)| terminal::follow_size(real.as_fd(), own.as_fd()));
        if resized.count() > 0 {
            self.recipients().into_iter().for_each(|pid| family::send(pid, libc::SIGWINCH));
        }
        for signal in self.signals.pending() {
            self.note_interruption(signal);
            self.forward(signal);
        }
        self.reap();
    }

    fn note_interruption(&mut self, signal: Received) {
        let is_news = signal.interrupts() && self.command.is_some() && !self.ending.interrupted;
        if is_news && self.family.tree().get(signal.sender).is_none() {
            self.ending.interrupted = true;
            // Written now, since KILL may follow before the exit can be recorded.
            let _ = self.attempt.map(|attempt| attempt.create(Entry::Interrupted));
        }
    }

    fn forward(&mut self, signal: Received) {
        // In the launcher's own group, the command has had it from the terminal already.
        // A hangup goes only to the leader of the session.
        let is_own_hangup = signal.number == libc::SIGHUP && terminal::leads_session();
        if signal.from_terminal && self.signals.seat == Seat::ShellJob && !is_own_hangup {
            return;
        }
        if signal.number != libc::SIGTERM {
            return self.recipients().into_iter().for_each(|pid| family::send(pid, signal.number));
        }
        match (&self.termination, self.command) {
            (None, Some(command)) => {
                self.termination
                    .insert(Termination::begin(&self.family, command, None))
                    .signal(command);
            }
            // A repeated TERM is passed on too, but not to a process that is being spared.
            (Some(termination), _) if !self.ending.stopped_by_rule => {
                let signalled =
                    self.recipients().into_iter().filter(|&pid| termination.has_signalled(pid));
                signalled.for_each(|pid| family::send(pid, libc::SIGTERM));
            }
            // The stop rule has given each process its TERM.
            _ => {}
        }
    }

    /// The command, or once it has ended, its orphans.
    fn recipients(&self) -> Vec<Pid> {
        self.command.map_or_else(|| self.family.tree().roots().collect(), |command| vec![command])
    }

    fn reap(&mut self) {
        for (pid, code) in family::reap() {
            if self.command == Some(pid) {
                (self.command, self.ending.code) = (None, code);
            }
        }
    }
}
