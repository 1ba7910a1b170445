//! Follows the command from its start to the last of its output: signals, orphans and early stop.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use trialtap_rundir::{Attempt, Claim, Entry};

use super::child;
use super::computed_parameters::ParameterWatch;
use super::deadline::Deadline;
use super::options::LaunchOptions;
use super::process_tree::{Subreaper, has_children, reap_children, send_signal};
use super::signals::{ReceivedSignal, Signals};
use super::spool::Spool;
use super::status::Ending;
use super::streams::Streams;
use super::terminal::{self, TerminalRole};
use super::termination::Termination;

/// How often the request to stop and the terminal's size are looked at.
const TICK: Duration = Duration::from_millis(250);
/// How often the processes are looked at while they are being ended.
const ENDING_TICK: Duration = Duration::from_millis(60);
/// How often they are looked at just after one of them has had TERM.
const HANDOVER_TICK: Duration = Duration::from_millis(10);
/// How long output is read after the command's end, while a background process holds its pipes.
const DRAIN_TIME: Duration = Duration::from_secs(2);
/// How long the reader of the launcher's output may take once a signal has asked it to end.
const STALLED_READER_WAIT: Duration = Duration::from_secs(4);
/// How long daemons that ignore TERM are waited for, unless the grace time is shorter.
const DAEMON_WAIT: Duration = Duration::from_secs(10);
/// How long KILL is given to work. Another user's process, or one stuck in a driver, outlives it.
const KILL_WAIT: Duration = Duration::from_secs(2);
const ENDED_BY_TERM: u8 = 128 + libc::SIGTERM as u8;
const KILLED: u8 = 128 + libc::SIGKILL as u8;

/// The main thread's state while the command and its descendants run.
struct Supervisor<'a> {
    options: &'a LaunchOptions,
    attempt: Option<&'a Attempt>,
    signals: &'a Signals,
    subreaper: Subreaper,
    /// Each real terminal, with the pseudo-terminal that the command has in its place.
    terminals: Vec<(File, File)>,
    /// The command, until it has been reaped.
    command: Option<Pid>,
    /// Begun by the first TERM, or by a stop rule.
    termination: Option<Termination>,
    parameter_watch: Option<ParameterWatch<'a>>,
    ending: Ending,
}

/// Runs the command, ends its processes if that is asked for, and drains its output.
pub fn supervise(
    options: &LaunchOptions,
    claim: Option<&Claim>,
    spool: Spool,
    signals: &Signals,
) -> io::Result<Ending> {
    // Nothing is written to these two pipes: closing one end tells the thread that has the other.
    let (end_requested, end_request) = io::pipe()?;
    let (pump_ended, pump_running) = io::pipe()?;
    let (streams, write_ends) = Streams::open(spool, end_requested, options.split_writers)?;
    let pumped = streams.clone();
    std::thread::Builder::new().spawn(move || {
        let _running = pump_running;
        pumped.pump();
    })?;

    let mut supervisor = Supervisor {
        options,
        attempt: claim.map(|claim| &claim.attempt),
        signals,
        subreaper: Subreaper::register(),
        terminals: write_ends.terminals,
        command: None,
        termination: None,
        parameter_watch: claim.and_then(ParameterWatch::new),
        ending: Ending::default(),
    };
    // The cause of a failed start is written as the command's output, so the summary shows it too.
    let mut command_stderr = File::from(write_ends.stderr.try_clone()?);
    match child::spawn(options, signals, write_ends.stdout, write_ends.stderr) {
        Ok(pid) => supervisor.command = Some(pid),
        Err(error) => {
            let _ = writeln!(
                command_stderr,
                "trialtap-launch: can't run {:?}: {error}",
                options.program
            );
            supervisor.ending.code = child::status_of_failure(&error);
        }
    }
    drop(command_stderr);
    supervisor.await_command();
    supervisor.end_processes();
    if !supervisor.drain(end_request, &pump_ended) {
        // Nobody reads the output, so the launcher's own messages would block too.
        if let Ok(nowhere) = File::options().write(true).open("/dev/null") {
            let _ = nix::unistd::dup2_stderr(nowhere);
        }
        streams.spool_rest();
    }
    supervisor.reap();
    let failed_rank = supervisor.termination.as_ref().and_then(|it| it.handlers.failed_rank());
    supervisor.ending.handler_status = supervisor.ending.handler_status.or(failed_rank);
    Ok(Ending { output: streams.close(), leaves_processes: has_children(), ..supervisor.ending })
}

impl Supervisor<'_> {
    /// Returns when the command has ended, is to be stopped by a rule, or has used up a Trial's
    /// grace period.
    fn await_command(&mut self) {
        while let Some(command) = self.command
            && !self.is_out_of_time()
        {
            // No rule stops a command that has had TERM. It keeps its own status and time, whatever
            // it prints while it saves.
            if self.termination.is_none() && self.has(Entry::Stop) {
                self.ending.stopped_by_rule = true;
                self.ending.failed_by_rule = self.has(Entry::Fail);
                let grace = Some(self.options.stop_grace);
                self.termination = Some(Termination::begin(&self.subreaper, command, grace));
                return;
            }
            self.step();
            if let Some(watch) = &mut self.parameter_watch {
                watch.look_if_due(&self.subreaper, &self.options.secrets);
            }
            if let (Some(termination), Some(command)) = (&mut self.termination, self.command) {
                termination.step_beside_command(&self.subreaper.tree(), command);
            }
        }
    }

    fn has(&self, entry: Entry) -> bool {
        self.attempt.is_some_and(|attempt| attempt.has(entry))
    }

    /// After TERM or a stop rule, ends every process and waits for it. A shell that TERM ends
    /// passes nothing on, and the program under it would otherwise lose its chance to save.
    fn end_processes(&mut self) {
        let start = Instant::now();
        let whole_grace = self.options.stop_grace;
        let mut killed_at = None;
        loop {
            let out_of_time = self.is_out_of_time();
            let Some(termination) = &mut self.termination else { break };
            let tree = self.subreaper.tree();
            termination.step_down_tree(&tree);
            // Without /proc the tree is empty, and the command is the only process that is known.
            let unseen_command = self.command.filter(|&command| tree.get(command).is_none());
            if let Some(command) = unseen_command
                && !termination.has_had_term(command)
            {
                termination.send_term(command);
            }
            let remaining: Vec<_> = tree.pids().chain(unseen_command).collect();
            let waited = start.elapsed();
            let is_at_work = unseen_command.is_some() || termination.has_handler_at_work(&tree);
            let is_saving = is_at_work && self.ending.stopped_by_rule;
            let grace = if is_saving { whole_grace } else { whole_grace.min(DAEMON_WAIT) };
            let gives_up = if self.ending.stopped_by_rule {
                killed_at.is_some_and(|at: Instant| at.elapsed() >= KILL_WAIT)
            } else {
                // A command that chose its own status has no more use for a daemon that ignores
                // TERM, and no KILL may ever come to end that daemon.
                waited >= grace
                    && self.ending.code != ENDED_BY_TERM
                    && termination.is_ignored_by(&tree)
            };
            if remaining.is_empty() || gives_up || out_of_time {
                break;
            }
            if self.ending.stopped_by_rule && waited >= grace {
                killed_at.get_or_insert_with(Instant::now);
                if is_at_work {
                    self.ending.handler_status.get_or_insert(KILLED);
                }
                for pid in remaining {
                    send_signal(pid, libc::SIGKILL);
                }
            }
            self.step();
        }
        if self.is_out_of_time() {
            for pid in self.subreaper.tree().pids().chain(self.command) {
                send_signal(pid, libc::SIGKILL);
            }
        }
    }

    /// True if an interrupted Trial must end now, to exit with its own status before the kubelet's
    /// KILL.
    fn is_out_of_time(&self) -> bool {
        self.ending.interrupted
            && self.options.deadline(self.signals).is_some_and(Deadline::is_time_to_kill)
    }

    /// Waits for the thread that copies the output, and asks it to end after [`DRAIN_TIME`].
    ///
    /// A slow reader of the output is waited for without limit, unless a signal asks the launcher
    /// to end. False if that reader was given up.
    fn drain(&mut self, end_request: PipeWriter, pump_ended: &PipeReader) -> bool {
        let start = Instant::now();
        let mut end_request = Some(end_request);
        let mut asked_to_end_at = self.signals.interrupted_at().map(|_| start);
        while !self.signals.wait(Some(pump_ended.as_fd()), ENDING_TICK) {
            for signal in self.signals.pending() {
                if signal.asks_to_end() {
                    asked_to_end_at.get_or_insert_with(Instant::now);
                }
            }
            self.reap();
            let deadline = self.options.deadline(self.signals);
            let is_last_tick = start.elapsed() + ENDING_TICK >= DRAIN_TIME;
            if is_last_tick || deadline.is_some_and(Deadline::is_time_to_kill) {
                drop(end_request.take());
            }
            let must_exit =
                self.ending.interrupted && deadline.is_some_and(Deadline::is_time_to_exit);
            if must_exit || asked_to_end_at.is_some_and(|at| at.elapsed() >= STALLED_READER_WAIT) {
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
            None => {
                self.parameter_watch.as_ref().map_or(TICK, |it| it.time_to_next_look().min(TICK))
            }
        };
        self.signals.wait(None, timeout);
        let mut was_resized = false;
        for (real, pty) in &self.terminals {
            was_resized |= terminal::copy_size(real.as_fd(), pty.as_fd());
        }
        if was_resized {
            self.send_to_recipients(libc::SIGWINCH);
        }
        for signal in self.signals.pending() {
            self.note_interruption(signal);
            self.forward(signal);
        }
        self.reap();
    }

    /// Marks the run as interrupted at the first TERM or INT that none of its own processes sent.
    fn note_interruption(&mut self, signal: ReceivedSignal) {
        let is_first = signal.interrupts() && self.command.is_some() && !self.ending.interrupted;
        if is_first && self.subreaper.tree().get(signal.sender).is_none() {
            self.ending.interrupted = true;
            // The mark is written now, since KILL may follow before the exit can be recorded.
            if let Some(attempt) = self.attempt {
                let _ = attempt.create(Entry::Interrupted);
            }
        }
    }

    /// Passes a signal on, so that it reaches the command once.
    fn forward(&mut self, signal: ReceivedSignal) {
        // A shell's job shares its process group, so the command has had the terminal's signal
        // already. The exception is a hangup, which goes only to the leader of the session.
        let reached_group =
            signal.from_terminal && self.signals.terminal_role == TerminalRole::ShellJob;
        let is_own_hangup = signal.number == libc::SIGHUP && terminal::leads_session();
        if reached_group && !is_own_hangup {
            return;
        }
        if signal.number != libc::SIGTERM {
            return self.send_to_recipients(signal.number);
        }
        match (&self.termination, self.command) {
            (None, Some(command)) => {
                let termination = Termination::begin(&self.subreaper, command, None);
                self.termination.insert(termination).send_term(command);
            }
            // A repeated TERM is passed on too, but not to a process that is being spared.
            (Some(termination), _) if !self.ending.stopped_by_rule => {
                for pid in self.recipients() {
                    if termination.has_had_term(pid) {
                        send_signal(pid, libc::SIGTERM);
                    }
                }
            }
            // The stop rule has given each process its TERM.
            _ => {}
        }
    }

    /// The processes that signals are passed on to: the command, or once it has ended, its orphans.
    fn recipients(&self) -> Vec<Pid> {
        match self.command {
            Some(command) => vec![command],
            None => self.subreaper.tree().roots().collect(),
        }
    }

    fn send_to_recipients(&self, signal: i32) {
        for pid in self.recipients() {
            send_signal(pid, signal);
        }
    }

    /// Reaps every child that has ended, and keeps the status if one is the command.
    fn reap(&mut self) {
        for (pid, code) in reap_children() {
            if self.command == Some(pid) {
                self.command = None;
                self.ending.code = code;
            }
            if self.termination.as_ref().is_some_and(|it| it.handlers.has_failed(pid, code)) {
                self.ending.handler_status.get_or_insert(code);
            }
        }
    }
}
