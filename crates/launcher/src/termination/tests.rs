//! The policy, against a model of the kernel's processes and a clock that the test moves.

use std::cell::{Cell, RefCell};

use libc::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};

use super::OnTerm::{Dies, Handles, Ignores};
use super::*;

const LAUNCHER: i32 = 1;
const COMMAND: i32 = 2;
const TICK_MS: u64 = 10;

struct Kernel {
    start: Instant,
    now_ms: Cell<u64>,
    processes: RefCell<Vec<Process>>,
    term_pending: RefCell<Vec<Pid>>,
    /// Each writer, with the process that reads its output.
    pipes: Vec<(i32, i32)>,
    /// A process that KILL does not end.
    stuck: Option<i32>,
    adopts_orphans: bool,
    command_status: Cell<Option<u8>>,
    /// What the launcher has sent: the signal, to whom, and at which millisecond.
    sent: RefCell<Vec<(i32, i32, u64)>>,
}

fn program(pid: i32, parent: i32, on_term: OnTerm) -> Process {
    Process {
        pid: Pid::from_raw(pid),
        parent: Pid::from_raw(parent),
        group: Pid::from_raw(COMMAND),
        session: Pid::from_raw(LAUNCHER),
        is_stopped: false,
        is_shell: false,
        on_term,
        ignores_int: false,
        ignores_quit: false,
    }
}

fn command(on_term: OnTerm) -> Process {
    program(COMMAND, LAUNCHER, on_term)
}

fn shell(on_term: OnTerm) -> Process {
    Process { is_shell: true, ..command(on_term) }
}

impl Kernel {
    #[allow(clippy::disallowed_methods, reason = "an `Instant` has no other source")]
    fn with(processes: &[Process]) -> Self {
        Self {
            start: Instant::now(),
            now_ms: Cell::new(0),
            processes: processes.to_vec().into(),
            term_pending: RefCell::default(),
            pipes: Vec::new(),
            stuck: None,
            adopts_orphans: true,
            command_status: Cell::new(None),
            sent: RefCell::default(),
        }
    }

    fn tree(&self) -> ProcessTree {
        ProcessTree(self.processes.borrow().clone())
    }

    fn begin(&self, cause: Cause, grace_seconds: u64) -> Termination<'_> {
        let grace = Duration::from_secs(grace_seconds);
        Termination::begin(self, self.tree(), Pid::from_raw(COMMAND), cause, grace)
    }

    /// Steps until this millisecond, or until a step has more to say than `Waiting`.
    fn run(&self, termination: &mut Termination, until_ms: u64) -> Step {
        while self.now_ms.get() < until_ms {
            match termination.step(&self.tree(), self.command_status.get()) {
                Step::Waiting => self.now_ms.update(|now| now + TICK_MS),
                step => return step,
            }
        }
        Step::Waiting
    }

    fn spawn(&self, process: Process) {
        self.processes.borrow_mut().push(process);
    }

    fn exit(&self, pid: i32, status: u8) {
        let mut processes = self.processes.borrow_mut();
        processes.retain(|process| process.pid.as_raw() != pid);
        for orphan in processes.iter_mut().filter(|process| process.parent.as_raw() == pid) {
            orphan.parent = Pid::from_raw(LAUNCHER);
        }
        if pid == COMMAND {
            self.command_status.set(Some(status));
        }
    }

    fn change(&self, pid: i32, change: impl Fn(&mut Process)) {
        self.processes.borrow_mut().iter_mut().filter(|it| it.pid.as_raw() == pid).for_each(change);
    }

    /// A signal from any sender.
    fn deliver(&self, pid: i32, signal: i32) {
        let Some(&process) = self.tree().get(Pid::from_raw(pid)) else { return };
        match signal {
            SIGSTOP => self.change(pid, |process| process.is_stopped = true),
            SIGCONT => {
                self.change(pid, |process| process.is_stopped = false);
                self.term_pending.borrow_mut().retain(|&it| it != process.pid);
            }
            SIGTERM if process.on_term == Dies => self.exit(pid, ENDED_BY_TERM),
            SIGTERM if process.is_stopped => self.term_pending.borrow_mut().push(process.pid),
            SIGKILL if self.stuck != Some(pid) => self.exit(pid, 137),
            _ => {}
        }
    }

    /// Whom the launcher has sent this signal, and when.
    fn sent(&self, signal: i32) -> Vec<(i32, u64)> {
        let sent = self.sent.borrow();
        sent.iter().filter(|it| it.0 == signal).map(|&(_, pid, at)| (pid, at)).collect()
    }
}

impl System for Kernel {
    fn now(&self) -> Instant {
        self.start + Duration::from_millis(self.now_ms.get())
    }

    fn send(&self, pid: Pid, signal: i32) {
        self.sent.borrow_mut().push((signal, pid.as_raw(), self.now_ms.get()));
        self.deliver(pid.as_raw(), signal);
    }

    fn await_stop(&self, pids: &[Pid]) -> Vec<Pid> {
        pids.to_vec()
    }

    fn has_term_pending(&self, pid: Pid) -> bool {
        self.term_pending.borrow().contains(&pid)
    }

    fn pipes(&self, pid: Pid) -> Pipes {
        let ends = |end: fn(&(i32, i32)) -> i32| {
            let own = self.pipes.iter().filter(|pipe| end(pipe) == pid.as_raw());
            own.map(|&(writer, reader)| (writer as u64, reader as u64)).collect()
        };
        Pipes { inputs: ends(|pipe| pipe.1), outputs: ends(|pipe| pipe.0) }
    }

    fn session(&self) -> Option<Pid> {
        Some(Pid::from_raw(LAUNCHER))
    }

    fn adopts_orphans(&self) -> bool {
        self.adopts_orphans
    }
}

#[test]
fn term_goes_down_a_level_at_a_time_and_the_handler_is_waited_for() {
    let inner_shell = Process { is_shell: true, ..program(3, COMMAND, Dies) };
    let kernel = Kernel::with(&[shell(Dies), inner_shell, program(4, 3, Handles)]);
    let mut termination = kernel.begin(Cause::Term, 30);
    assert_eq!(kernel.run(&mut termination, 100_000), Step::Waiting);
    assert_eq!(kernel.sent(SIGTERM), [(COMMAND, 0), (3, 0), (4, 10)]);
    assert_eq!((kernel.sent(SIGSTOP), kernel.sent(SIGCONT)), (vec![(4, 0)], vec![(4, 10)]));
    assert_eq!(kernel.sent(SIGKILL), []);
    kernel.exit(4, 0);
    assert_eq!(kernel.run(&mut termination, 100_010), Step::Over);
}

#[test]
fn a_child_that_has_had_term_from_its_parent_gets_no_second_one() {
    // torchrun sends only TERM. `timeout` sends CONT after it, so that it is never seen pending.
    for signals in [&[SIGTERM][..], &[SIGTERM, SIGCONT]] {
        for cause in [Cause::Term, Cause::Rule] {
            let kernel = Kernel::with(&[command(Handles), program(3, COMMAND, Handles)]);
            let mut termination = kernel.begin(cause, 30);
            kernel.run(&mut termination, 200);
            signals.iter().for_each(|&signal| kernel.deliver(3, signal));
            kernel.run(&mut termination, 500);
            kernel.exit(COMMAND, 1);
            kernel.run(&mut termination, 20_000);
            assert_eq!(kernel.sent(SIGTERM), [(COMMAND, 0)]);
            assert_eq!(kernel.sent(SIGCONT).last(), Some(&(3, 200)));
        }
    }
}

#[test]
fn a_program_that_saves_keeps_its_workers_until_it_ends() {
    let kernel = Kernel::with(&[command(Handles), program(3, COMMAND, Handles)]);
    let mut termination = kernel.begin(Cause::Term, 30);
    kernel.run(&mut termination, 60_000);
    assert_eq!(kernel.sent(SIGCONT).last(), Some(&(3, 1000)), "the worker runs after the handover");
    kernel.exit(COMMAND, 0);
    kernel.run(&mut termination, 61_000);
    assert_eq!(kernel.sent(SIGTERM), [(COMMAND, 0), (3, 60_000)]);
}

#[test]
fn after_a_rule_workers_get_term_halfway_and_all_get_kill_at_the_end() {
    let kernel = Kernel::with(&[command(Handles), program(3, COMMAND, Handles)]);
    let mut termination = kernel.begin(Cause::Rule, 30);
    assert_eq!(kernel.run(&mut termination, 60_000), Step::KilledHandler);
    assert_eq!(kernel.sent(SIGTERM), [(COMMAND, 0), (3, 15_000)]);
    assert_eq!(kernel.sent(SIGKILL), [(COMMAND, 30_000), (3, 30_000)]);
    assert_eq!(kernel.run(&mut termination, 60_000), Step::Over);
}

#[test]
fn a_shell_with_a_trap_has_its_foreground_job_signalled_after_the_handover() {
    let background = Process { ignores_int: true, ..program(5, COMMAND, Handles) };
    let jobs = [program(3, COMMAND, Handles), program(4, COMMAND, Handles), background];
    let processes = [&[shell(Handles)], &jobs[..]].concat();
    let kernel = Kernel { pipes: vec![(3, 4)], ..Kernel::with(&processes) };
    kernel.run(&mut kernel.begin(Cause::Term, 30), 60_000);
    assert_eq!(kernel.sent(SIGTERM), [(COMMAND, 0), (3, 1000)]);
}

#[test]
fn a_trap_that_has_started_a_process_is_left_to_decide() {
    let kernel = Kernel::with(&[shell(Handles), program(3, COMMAND, Handles)]);
    let mut termination = kernel.begin(Cause::Term, 30);
    kernel.spawn(program(4, COMMAND, Dies));
    kernel.run(&mut termination, 100);
    kernel.exit(4, 0);
    kernel.run(&mut termination, 60_000);
    assert_eq!(kernel.sent(SIGTERM), [(COMMAND, 0)]);
}

#[test]
fn a_short_grace_time_shortens_the_handover() {
    let kernel = Kernel::with(&[shell(Handles), program(3, COMMAND, Handles)]);
    kernel.run(&mut kernel.begin(Cause::Rule, 2), 1000);
    assert_eq!(kernel.sent(SIGTERM), [(COMMAND, 0), (3, 500)]);
}

#[test]
fn the_reader_of_a_pipe_gets_term_only_two_seconds_after_its_writer_has_gone() {
    let processes = [shell(Dies), program(3, COMMAND, Handles), program(4, COMMAND, Dies)];
    let kernel = Kernel { pipes: vec![(3, 4)], ..Kernel::with(&processes) };
    let mut termination = kernel.begin(Cause::Term, 30);
    kernel.run(&mut termination, 5000 + TICK_MS);
    kernel.exit(3, 0);
    assert_eq!(kernel.run(&mut termination, 60_000), Step::Over);
    assert_eq!(kernel.sent(SIGTERM), [(COMMAND, 0), (3, 0), (4, 7000)]);
}

#[test]
fn a_trainer_that_reads_its_data_from_a_pipe_is_not_spared() {
    let processes = [shell(Dies), program(3, COMMAND, Dies), program(4, COMMAND, Handles)];
    let kernel = Kernel { pipes: vec![(3, 4)], ..Kernel::with(&processes) };
    kernel.run(&mut kernel.begin(Cause::Term, 30), 100);
    assert_eq!(kernel.sent(SIGTERM), [(COMMAND, 0), (3, 0), (4, 0)]);
}

#[test]
fn an_upload_that_a_handler_starts_gets_term_only_as_an_orphan_with_no_kill_to_come() {
    let after_term = vec![(COMMAND, 0), (3, 20_000)];
    for (cause, terms) in [(Cause::Term, after_term), (Cause::Rule, vec![(COMMAND, 0)])] {
        let kernel = Kernel::with(&[command(Handles)]);
        let mut termination = kernel.begin(cause, 30);
        kernel.spawn(program(3, COMMAND, Dies));
        kernel.run(&mut termination, 20_000);
        kernel.exit(COMMAND, 0);
        kernel.run(&mut termination, 29_000);
        assert_eq!(kernel.sent(SIGTERM), terms);
    }
}

#[test]
fn after_a_rule_a_daemon_is_killed_in_ten_seconds_and_counts_as_no_handler() {
    let kernel = Kernel::with(&[command(Dies), program(3, COMMAND, Ignores)]);
    assert_eq!(kernel.run(&mut kernel.begin(Cause::Rule, 30), 60_000), Step::Over);
    assert_eq!(kernel.sent(SIGKILL), [(3, 10_000)]);
}

#[test]
fn neither_the_command_nor_a_handler_that_ignores_a_second_term_is_a_daemon() {
    for at_first in [Ignores, Handles] {
        let kernel = Kernel::with(&[command(Ignores), program(3, COMMAND, at_first)]);
        let mut termination = kernel.begin(Cause::Rule, 30);
        kernel.run(&mut termination, 2000);
        if at_first == Handles {
            kernel.change(3, |process| process.on_term = Ignores);
            kernel.exit(COMMAND, 0);
        }
        assert_eq!(kernel.run(&mut termination, 60_000), Step::KilledHandler);
        assert_eq!(kernel.now_ms.get(), 30_000);
    }
}

#[test]
fn after_term_a_daemon_is_left_behind_only_if_the_command_chose_its_status() {
    for (status, step, at) in [(0, Step::Over, 15_000), (ENDED_BY_TERM, Step::Waiting, 60_000)] {
        let kernel = Kernel::with(&[command(Handles), program(3, COMMAND, Ignores)]);
        let mut termination = kernel.begin(Cause::Term, 30);
        kernel.run(&mut termination, 5000);
        kernel.exit(COMMAND, status);
        assert_eq!((kernel.run(&mut termination, 60_000), kernel.now_ms.get()), (step, at));
        assert_eq!(kernel.sent(SIGKILL), []);
    }
}

#[test]
fn a_process_that_outlives_kill_is_given_up_after_two_seconds() {
    let processes = [command(Dies), program(3, COMMAND, Ignores)];
    let kernel = Kernel { stuck: Some(3), ..Kernel::with(&processes) };
    assert_eq!(kernel.run(&mut kernel.begin(Cause::Rule, 5), 60_000), Step::Over);
    assert_eq!(kernel.now_ms.get(), 7000);
}

#[test]
fn a_repeated_term_reaches_only_those_that_have_had_one_from_outside() {
    for (cause, terms) in [(Cause::Term, 2), (Cause::Rule, 1)] {
        let kernel = Kernel::with(&[command(Handles), program(3, COMMAND, Dies)]);
        let mut termination = kernel.begin(cause, 30);
        kernel.run(&mut termination, 100);
        kernel.tree().pids().for_each(|pid| termination.repeat_term(pid));
        assert_eq!(kernel.sent(SIGTERM), [(COMMAND, 0), (COMMAND, 100)][..terms]);
    }
}

#[test]
fn a_process_is_paused_only_where_that_has_no_side_effect() {
    let child = program(3, COMMAND, Handles);
    let is_paused = |child, adopts_orphans| {
        let kernel = Kernel { adopts_orphans, ..Kernel::with(&[shell(Handles), child]) };
        drop(kernel.begin(Cause::Rule, 30));
        assert_eq!(kernel.sent(SIGCONT), kernel.sent(SIGSTOP), "dropping resumes the paused");
        !kernel.sent(SIGSTOP).is_empty()
    };
    assert!(is_paused(child, true));
    assert!(is_paused(Process { group: child.pid, session: child.pid, ..child }, true));
    assert!(!is_paused(child, false));
    assert!(!is_paused(Process { group: child.pid, ..child }, true), "a job of the shell's");
    assert!(!is_paused(Process { session: Pid::from_raw(9), ..child }, true));
    assert!(!is_paused(Process { is_stopped: true, ..child }, true));
}

#[test]
fn a_parent_that_stops_along_with_its_child_is_resumed() {
    let su = program(3, COMMAND, Ignores);
    let kernel = Kernel::with(&[command(Handles), su, program(4, 3, Handles)]);
    let mut termination = kernel.begin(Cause::Term, 30);
    kernel.deliver(3, SIGSTOP);
    kernel.run(&mut termination, 100);
    assert_eq!(kernel.sent(SIGCONT), [(3, 0)]);
}
