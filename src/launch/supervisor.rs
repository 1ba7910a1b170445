//! Follows the command from its start to the last of its output: signals, orphans and the early stop.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::family::{self, Family};
use super::signals::Received;
use super::spool::Spool;
use super::streams::Streams;
use super::terminal::{self, Seat};
use super::{Options, Signals, child};
use crate::rundir::{Attempt, Entry, Exit};
use crate::summary::Outcome;

/// How often the request to stop and the terminal's size are looked at.
const TICK: Duration = Duration::from_millis(250);
const DRAIN: Duration = Duration::from_secs(2);
const ENDED_BY_TERM: u8 = 128 + libc::SIGTERM as u8;

struct Supervisor<'a> {
    signals: &'a Signals,
    family: Family,
    terminals: Vec<(File, File)>,
    /// The command, until it has been reaped.
    command: Option<Pid>,
    code: u8,
    /// Who has been sent TERM, so that no process gets a second one of the launcher's making.
    terminated: Vec<Pid>,
}

pub fn supervise(options: &Options, attempt: Option<&Attempt>, spool: Spool, signals: &Signals) -> io::Result<Exit> {
    let (end_requested, end_request) = io::pipe()?;
    let (pump_ended, pump_running) = io::pipe()?;
    let (mut streams, inlets) = Streams::open(spool, end_requested)?;
    let pump = std::thread::Builder::new().spawn(move || {
        let _running = pump_running;
        streams.pump();
        streams
    })?;

    let (family, terminals) = (Family::adopt(), inlets.terminals);
    let mut supervisor = Supervisor { signals, family, terminals, command: None, code: 0, terminated: Vec::new() };
    // The cause of a failed start goes the way of the command's output, so that the summary shows it too.
    let mut complaints = File::from(inlets.stderr.try_clone()?);
    match child::spawn(options, signals, inlets.stdout, inlets.stderr) {
        Ok(pid) => supervisor.command = Some(pid),
        Err(error) => {
            let _ = writeln!(complaints, "trialtap-launch: can't run {:?}: {error}", options.program);
            supervisor.code = child::status_of_failure(&error);
        }
    }
    drop(complaints);
    let stopped = supervisor.await_command(attempt);
    if stopped {
        supervisor.stop_all(options.stop_grace);
    } else if supervisor.code == ENDED_BY_TERM && !supervisor.terminated.is_empty() {
        supervisor.end_orphans();
    }
    if !supervisor.drain(end_request, &pump_ended) {
        // Nobody reads the output, and the launcher has been told to go. Any message would block too.
        std::process::exit(supervisor.code.into());
    }

    let streams = pump.join().map_err(|_| io::Error::other("the command's output could not be copied"))?;
    let spool = streams.close(stopped || supervisor.code > 128);
    let (outcome, code) = match supervisor.code {
        _ if stopped => (Outcome::Stopped, 0),
        0 => (Outcome::Succeeded, 0),
        code => (Outcome::Failed, code),
    };
    Ok(Exit { outcome, code, spooled_bytes: spool.spooled_bytes, dropped_bytes: spool.dropped_bytes })
}

impl Supervisor<'_> {
    /// Returns when the command has ended, or with `true` when the collector asks to stop it.
    fn await_command(&mut self, attempt: Option<&Attempt>) -> bool {
        while self.command.is_some() {
            if attempt.is_some_and(|attempt| attempt.has(Entry::Stop)) {
                return true;
            }
            self.step(TICK);
        }
        false
    }

    fn stop_all(&mut self, grace: Duration) {
        let start = Instant::now();
        // What a handler starts after this, such as the upload of a checkpoint, has the grace time to finish.
        self.everyone().into_iter().for_each(|pid| family::send(pid, libc::SIGTERM));
        loop {
            self.step(TICK / 4);
            let (left, waited) = (self.everyone(), start.elapsed());
            // A process of another user, or one stuck in a driver, outlives even KILL.
            if left.is_empty() || waited >= grace + DRAIN {
                return;
            }
            if waited >= grace {
                left.into_iter().for_each(|pid| family::send(pid, libc::SIGKILL));
            }
        }
    }

    fn everyone(&self) -> Vec<Pid> {
        let mut everyone = self.family.descendants();
        // Without /proc, the command is all that is known.
        everyone.extend(self.command.filter(|command| !everyone.contains(command)));
        everyone
    }

    /// A shell that TERM ends passes nothing on, and the program under it would lose its chance to save.
    fn end_orphans(&mut self) {
        loop {
            let orphans = self.family.children();
            if orphans.is_empty() {
                return;
            }
            for orphan in orphans {
                if !self.terminated.contains(&orphan) {
                    self.send(orphan, libc::SIGTERM);
                }
            }
            self.step(TICK);
        }
    }

    /// Tells whether the output was passed on. Only a signal ends the wait for a reader that takes nothing.
    fn drain(&mut self, end_request: PipeWriter, pump_ended: &PipeReader) -> bool {
        let start = Instant::now();
        let mut end_request = Some(end_request);
        let mut told_to_end = (!self.terminated.is_empty()).then_some(start);
        while !self.signals.wait(Some(pump_ended.as_fd()), TICK / 4) {
            if self.signals.pending().filter(|signal| signal.asks_to_end()).count() > 0 {
                told_to_end.get_or_insert_with(Instant::now);
            }
            self.reap();
            if start.elapsed() + TICK / 4 >= DRAIN {
                drop(end_request.take());
            }
            if told_to_end.is_some_and(|told| told.elapsed() >= DRAIN * 2) {
                return false;
            }
        }
        true
    }

    fn step(&mut self, timeout: Duration) {
        self.signals.wait(None, timeout);
        let resized = self.terminals.iter().filter(|(real, own)| terminal::follow_size(real.as_fd(), own.as_fd()));
        if resized.count() > 0 {
            self.forward(Received { number: libc::SIGWINCH, from_terminal: false });
        }
        for signal in self.signals.pending() {
            self.forward(signal);
        }
        self.reap();
    }

    fn forward(&mut self, signal: Received) {
        // In the launcher's own group, the command has had it from the terminal already.
        if signal.from_terminal && self.signals.seat == Seat::ShellJob {
            return;
        }
        for pid in self.command.map_or_else(|| self.family.children(), |command| vec![command]) {
            self.send(pid, signal.number);
        }
    }

    fn send(&mut self, pid: Pid, signal: i32) {
        family::send(pid, signal);
        if signal == libc::SIGTERM && !self.terminated.contains(&pid) {
            self.terminated.push(pid);
        }
    }

    fn reap(&mut self) {
        for (pid, code) in family::reap() {
            if self.command == Some(pid) {
                (self.command, self.code) = (None, code);
            }
        }
    }
}
