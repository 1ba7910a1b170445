//! The thread that reads the Python stacks of the command's processes, and writes the file `stacks`.
//!
//! It reads their memory while they run, and never stops them. That happens in the launcher's own
//! process, since with Yama at scope 1 only an ancestor may. Local variables are never read, since
//! they hold secrets.
//!
//! All processes are read when the collector asks. The ranks of a distributed training are also
//! read whenever it is silent, because a rank's timeout may end them before anyone has asked.

use std::collections::HashMap;
use std::fs::{self, File};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use nix::unistd::Pid;
use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy, StackTrace};
use trialtap_core::provenance::{Secrets, program_name};
use trialtap_core::stacks::{Frame, ProcessState, Role, StackGroup, grouped, is_library};
use trialtap_core::text::{clip, printable};
use trialtap_rundir::{Attempt, Entry, TakenStacks};

use super::cgroup::Cgroup;
use super::sampler::{CpuBudget, thread_cpu_time};
use crate::handlers::launches_ranks;
use crate::options::LaunchOptions;
use crate::process_tree::{Process, ProcessTree};
use crate::subreaper::{KnownTree, Subreaper, state_of, variables_of, words_of};
use crate::termination::System;

/// Ranks are read after this much silence, and at most this often.
const SILENCE: Duration = Duration::from_secs(3);
/// A command that shows no ranks is looked at ever less often while its silence lasts.
const LONGEST_REST: Duration = Duration::from_secs(15);
/// A new silence is read although so much rest is owed, such as for one during the imports.
const CREDIT: Duration = Duration::from_secs(120);
/// Finding an interpreter in a process takes about 14 MB, which count toward the container's limit.
const NEEDED_MEMORY_BYTES: u64 = 32 << 20;
/// Workers that are not reached in this time are left out, so that a rule's TERM waits no longer.
const TIME_FOR_WORKERS: Duration = Duration::from_secs(3);
/// A stack that changes while it is read may be unreadable.
const TRIES: usize = 3;
const KEPT_FRAMES: usize = 8;
const RANK_VARIABLES: [&str; 3] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"];

/// The supervisor's end of the thread, which ends when this is dropped.
pub struct StackReader {
    requests: Sender<()>,
    is_busy: Arc<AtomicBool>,
}

struct StackThread {
    attempt: Attempt,
    tree: KnownTree,
    cgroup: Cgroup,
    secrets: Arc<Secrets>,
    /// Finding an interpreter takes 20 ms, and reading a known one again far less.
    spies: HashMap<Pid, PythonSpy>,
    /// The CPU time that has gone into finding them, which is spent only once for each.
    finding_time: Duration,
}

/// A process, and its part in the training.
struct Member {
    pid: Pid,
    is_python: bool,
    role: Role,
    rank: Option<u32>,
}

impl StackReader {
    pub fn start(
        options: &LaunchOptions,
        attempt: &Attempt,
        subreaper: &Arc<Subreaper>,
        cgroup: &Cgroup,
    ) -> Option<Self> {
        let (attempt, tree, cgroup) = (attempt.clone(), KnownTree::new(subreaper), cgroup.clone());
        let (secrets, is_busy) = (options.secrets.clone(), Arc::new(AtomicBool::new(false)));
        let (requests, received) = channel();
        let reader = Self { requests, is_busy: is_busy.clone() };
        let run = move || {
            let (spies, finding_time) = Default::default();
            StackThread { attempt, tree, cgroup, secrets, spies, finding_time }
                .run(&received, &is_busy);
        };
        std::thread::Builder::new().spawn(run).ok().and(Some(reader))
    }

    pub fn ask(&self) {
        self.is_busy.store(true, Ordering::SeqCst);
        let _ = self.requests.send(());
    }

    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Ordering::SeqCst)
    }
}

impl StackThread {
    fn run(mut self, requests: &Receiver<()>, is_busy: &AtomicBool) {
        let (mut rest, mut most_ranks) = (SILENCE, 0);
        let (start, mut asked_at) = (Instant::now(), None);
        let (mut budget, mut read_at) = (CpuBudget::new(), None);
        loop {
            let is_asked = match requests.recv_timeout(rest) {
                Ok(()) => true,
                Err(RecvTimeoutError::Timeout) => false,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            let printed_at = self.attempt.marked_at(Entry::Printed);
            let at = Timestamp::now();
            let silence = printed_at.map_or(SignedDuration::MAX, |it| at.duration_since(it));
            // The collector asks again for as long as a stall lasts, and wants the workers kept.
            let is_stalled = asked_at.is_some() && asked_at > printed_at;
            let credit = if printed_at > read_at { CREDIT } else { Duration::ZERO };
            let must_wait = is_stalled || budget.debt() > credit;
            if !is_asked && (silence.unsigned_abs() < SILENCE || must_wait) {
                rest = if must_wait { SILENCE } else { SILENCE - silence.unsigned_abs() };
                continue;
            }
            (asked_at, read_at) = (is_asked.then_some(at), Some(at));
            let before = thread_cpu_time() - self.finding_time;
            let groups = self.read_all(is_asked);
            budget.spend(thread_cpu_time() - self.finding_time - before);
            rest = SILENCE;
            // Once a rank has died of its timeout, the earlier stacks show more.
            let is_main = |it: &&StackGroup| it.role == Role::Main;
            let ranks: usize = groups.iter().filter(is_main).map(|it| it.ranks.len()).sum();
            if ranks == 0 {
                rest = rest.max(silence.unsigned_abs().min(start.elapsed()).min(LONGEST_REST));
            }
            if is_asked || (ranks > 0 && ranks >= most_ranks) {
                let _ = self.attempt.replace_json(Entry::Stacks, &TakenStacks { at, groups });
                most_ranks = ranks;
            }
            if is_asked {
                is_busy.store(false, Ordering::SeqCst);
            }
        }
    }

    fn read_all(&mut self, with_workers: bool) -> Vec<StackGroup> {
        let (start, subreaper) = (Instant::now(), self.tree.subreaper.clone());
        let tree = if with_workers { subreaper.tree(None) } else { self.tree.get().clone() };
        if !with_workers && tree.pids().all(|pid| rank_of(pid).is_none()) {
            return Vec::new();
        }
        self.spies.retain(|&pid, _| tree.get(pid).is_some());
        let mut members = members(&tree);
        if with_workers {
            let readers = tree.pipe_readers(|pid| subreaper.pipes(pid));
            members.retain(|it| it.is_python || readers.iter().all(|reader| reader.pid != it.pid));
        } else {
            members.retain(|it| it.is_python && it.role == Role::Main && it.rank.is_some());
        }
        members.sort_by_key(|member| member.role);
        let has_ranks = members.iter().any(|member| member.rank.is_some());
        let mut stacks = Vec::new();
        for member in members {
            if member.role == Role::Main || start.elapsed() < TIME_FOR_WORKERS {
                stacks.extend(self.read(&member));
            }
        }
        // Libraries keep idle workers and threads by the dozen, and some start their own ranks.
        let is_telling = |it: &StackGroup| {
            let is_foremost = it.role == Role::Main && it.ranks.is_empty() != has_ranks;
            let is_own = it.frames.iter().any(|frame| !frame.library);
            let has_spawned = |it: &Frame| it.function.ends_with("ProcessContext.join");
            if it.frames.iter().any(has_spawned) {
                return false;
            }
            is_foremost || (with_workers && (is_own || it.process.is_some()))
        };
        grouped(stacks.into_iter().filter(is_telling))
    }

    /// A stack for each of the process's threads, or else its state.
    fn read(&mut self, member: &Member) -> Vec<StackGroup> {
        let Member { pid, role, rank, .. } = *member;
        let blank =
            StackGroup { ranks: Vec::from_iter(rank), role, count: 1, ..Default::default() };
        let traces = match self.traces_of(member) {
            Ok(traces) => traces,
            Err(reason) => {
                let program = words_of(pid).into_iter().next().unwrap_or_default();
                let (program, reason) = (self.shown(program_name(&program)), self.shown(&reason));
                let process = state_of(pid).map(|state| ProcessState { program, state, reason });
                return Vec::from_iter(process.map(|it| StackGroup { process: Some(it), ..blank }));
            }
        };
        // Python lists its newest thread first, and tells their ids only from 3.11 on.
        let by_id = traces.iter().position(|it| it.os_thread_id == Some(pid.as_raw() as u64));
        let main = by_id.unwrap_or(traces.len().saturating_sub(1));
        let stack_of = |(at, trace): (usize, &StackTrace)| {
            // A forked worker still has its parent's frames below its own.
            let is_own = |it: &&py_spy::Frame| {
                rank.is_some() && role == Role::Main || !it.name.ends_with("_bootstrap")
            };
            let frames = trace.frames.iter().take_while(is_own).map(|frame| Frame {
                function: self.shown(&frame.name),
                file: self.shown(frame.short_filename.as_ref().unwrap_or(&frame.filename)),
                line: frame.line.unsigned_abs(),
                library: is_library(&frame.filename),
            });
            let role = if at == main { role } else { Role::Thread };
            let mut stack = StackGroup { role, frames: frames.collect(), ..blank.clone() };
            stack.shorten(KEPT_FRAMES);
            stack
        };
        traces.iter().enumerate().map(stack_of).collect()
    }

    /// An error completes the words "no stack, since".
    fn traces_of(
        &mut self,
        &Member { pid, is_python, .. }: &Member,
    ) -> Result<Vec<StackTrace>, String> {
        if !is_python {
            return Err("it is not Python".to_owned());
        }
        if File::open(format!("/proc/{pid}/mem")).is_err() {
            return Err("its memory may not be read, as under Yama's ptrace_scope 2".to_owned());
        }
        // A known process may have become another program since.
        if let Some(Ok(traces)) = self.spies.get_mut(&pid).map(traces) {
            return Ok(traces);
        }
        let memory = self.cgroup.look_at_memory();
        let room = memory.memory_limit_bytes.zip(memory.unreclaimable_bytes);
        if room.is_some_and(|(limit, held)| limit.saturating_sub(held) < NEEDED_MEMORY_BYTES) {
            return Err("the container has too little memory left to read it in".to_owned());
        }
        let blocking = LockingStrategy::NonBlocking;
        let config = Config { blocking, collect_thread_names: false, ..Config::default() };
        let before = thread_cpu_time();
        let spy = unfailing(|| PythonSpy::new(pid.as_raw(), &config));
        self.finding_time += thread_cpu_time() - before;
        traces(self.spies.entry(pid).insert_entry(spy?).get_mut())
    }

    fn shown(&self, text: &str) -> String {
        clip(&printable(&self.secrets.masked_text(text)), 160).into_owned()
    }
}

fn traces(spy: &mut PythonSpy) -> Result<Vec<StackTrace>, String> {
    let mut read = || unfailing(|| spy.get_stack_traces());
    (1..TRIES).find_map(|_| read().ok()).map_or_else(read, Ok)
}

/// A running process's memory may hold anything, and a panic over it must cost only its stack.
fn unfailing<T, E: ToString>(read: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
    let cause = match catch_unwind(AssertUnwindSafe(read)) {
        Ok(Ok(found)) => return Ok(found),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the reader met a bug".to_owned(),
    };
    Err(format!("its interpreter can't be read: {cause}"))
}

/// Each Python process but the launchers of ranks, and any other process that has no child.
fn members(tree: &ProcessTree) -> Vec<Member> {
    let mut members: Vec<Member> = Vec::new();
    for process in tree.iter() {
        let is_python = is_python(process);
        let is_parent = tree.iter().any(|child| child.parent == process.pid);
        let words = if is_python { words_of(process.pid) } else { Vec::new() };
        let only_waits = words.iter().any(|it| it.contains("multiprocessing.resource_tracker"));
        if only_waits || (is_parent && (!is_python || launches_ranks(&words))) {
            continue;
        }
        let member_of = |above: &Process| members.iter().position(|it| it.pid == above.pid);
        let above = tree.ancestors(process).find_map(member_of);
        let (rank, is_local_rank) = rank_of(process.pid).unzip();
        let role = match above {
            // Lightning's first rank starts the others, and its own variables don't show its rank.
            Some(first)
                if is_local_rank == Some(true)
                    && rank > Some(0)
                    && members[first].rank < Some(1) =>
            {
                members[first].rank = Some(0);
                Role::Main
            }
            Some(above) if rank.is_none() || rank == members[above].rank => Role::Worker,
            _ => Role::Main,
        };
        let rank = rank.or(above.and_then(|above| members[above].rank));
        members.push(Member { pid: process.pid, is_python, role, rank });
    }
    members
}

/// A program such as uWSGI has the interpreter as a library.
fn is_python(process: &Process) -> bool {
    let program = fs::read_link(format!("/proc/{}/exe", process.pid)).unwrap_or_default();
    let maps = || fs::read(format!("/proc/{}/maps", process.pid)).unwrap_or_default();
    program_name(&program.to_string_lossy()).starts_with("python")
        || (!process.is_shell && memchr::memmem::find(&maps(), b"/libpython").is_some())
}

/// A process's rank, and whether only its rank on the first node tells that.
fn rank_of(pid: Pid) -> Option<(u32, bool)> {
    let variables = variables_of(pid);
    let number = |name: &str| variables.get(name)?.parse::<u32>().ok();
    let on_first_node = || number("LOCAL_RANK").filter(|_| number("NODE_RANK") <= Some(0));
    let global = RANK_VARIABLES.into_iter().find_map(number);
    global.map(|rank| (rank, false)).or_else(|| Some((on_first_node()?, true)))
}
