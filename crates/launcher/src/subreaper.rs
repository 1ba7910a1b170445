//! Finds, signals and reaps the command's processes. The launcher adopts their orphans, so all of
//! them stay its descendants. The launcher's own *tool*, `nvidia-smi`, is a child too, and is kept
//! out of them.

use std::collections::HashMap;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdout, Command};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, io};

use nix::sys::prctl;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpid, getsid};

use super::process_tree::{OnTerm, Pipes, Process, ProcessTree};
use super::termination::System;

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "ash", "zsh", "ksh", "busybox"];
/// How many descriptors are searched for pipes. A program's input is among its first, and a data
/// loader may have thousands of others.
const INPUT_DESCRIPTORS: u32 = 32;
/// How long to wait for processes to stop after STOP. One that is busy in a driver takes longer.
const PAUSE_WAIT: Duration = Duration::from_millis(100);

/// The launcher as the adoptive parent of the command's orphans.
pub struct Subreaper {
    /// Children that the launcher had before the command, such as the `tee` of a shell's
    /// `> >(tee log)`. They are not the command's, and are left alone.
    earlier_children: Vec<Pid>,
    /// False if a sandbox refused. Orphans then go to its init, and the command still runs.
    adopts_orphans: bool,
    /// The latest tool, which leads a process group, with its status once it has been reaped.
    tool: Mutex<Option<(Pid, Option<u8>)>>,
    tool_ended: Condvar,
}

/// The tree for a thread that looks at it often. /proc is searched again only once some process has
/// been started, so the tree may hold processes that have ended.
pub struct KnownTree {
    pub subreaper: Arc<Subreaper>,
    /// With the newest process id at that time, and when that was.
    known: Option<(ProcessTree, String, Instant)>,
}

impl KnownTree {
    /// A sandbox may not count its process ids.
    const MAX_AGE: Duration = Duration::from_secs(60);

    pub fn new(subreaper: &Arc<Subreaper>) -> Self {
        Self { subreaper: subreaper.clone(), known: None }
    }

    pub fn get(&mut self) -> &ProcessTree {
        let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
        let newest = load.rsplit(' ').next().unwrap_or_default();
        self.known.take_if(|(_, then, at)| then != newest || at.elapsed() >= Self::MAX_AGE);
        let read = || (self.subreaper.tree(None), newest.to_owned(), Instant::now());
        &self.known.get_or_insert_with(read).0
    }
}

/// The fields of `/proc/PID/stat`. They are all empty or 0 where /proc doesn't show the process.
struct Stat {
    pid: Pid,
    after_name: String,
}

impl Subreaper {
    /// Makes this process a subreaper. Call it before the command starts.
    pub fn register() -> Self {
        let adopts_orphans = prctl::set_child_subreaper(true).is_ok();
        let (earlier_children, tool, tool_ended) = Default::default();
        let mut subreaper = Self { earlier_children, adopts_orphans, tool, tool_ended };
        if has_children() {
            subreaper.earlier_children = subreaper.tree(None).roots().collect();
        }
        subreaper
    }

    /// Reads the command's processes from /proc. Where there is no /proc, only `command` is known.
    pub fn tree(&self, command: Option<Pid>) -> ProcessTree {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let all = pids.map(|pid| Stat::read(Pid::from_raw(pid)));
        let all: Vec<_> = all.map(|stat| stat.to_process()).collect();
        let children_of = |parent| all.iter().filter(move |process| process.parent == parent);
        let tool = self.tool().map(|(pid, _)| pid);
        let is_tool = |it: &Process| tool == Some(it.pid) || tool == Some(it.group);
        let roots = children_of(getpid());
        let roots = roots.filter(|it| !self.earlier_children.contains(&it.pid) && !is_tool(it));
        let mut found: Vec<_> = roots.copied().collect();
        // /proc isn't read at one instant, so a reused pid could make a cycle. The range ends it.
        for next in 0..all.len() {
            let Some(parent) = found.get_mut(next) else { break };
            parent.is_shell = is_shell(parent.pid);
            let children = children_of(parent.pid);
            found.extend(children);
        }
        let unseen = command.filter(|&command| found.iter().all(|it| it.pid != command));
        found.extend(unseen.map(|pid| Stat { pid, after_name: String::new() }.to_process()));
        ProcessTree(found)
    }

    /// Whether any process but a tool is left. As a rule this needs no search of /proc.
    pub fn has_processes(&self) -> bool {
        let has_others = || !self.earlier_children.is_empty() || !self.tree(None).0.is_empty();
        has_children() && (self.tool().is_none() || has_others())
    }

    /// Reaps the children that have ended, each with its status as a shell gives it.
    pub fn reap(&self) -> Vec<(Pid, u8)> {
        let mut tool = self.tool();
        let reaped = Vec::from_iter(std::iter::from_fn(reap_child));
        if let Some((tool, status @ None)) = &mut *tool {
            *status = reaped.iter().find(|(pid, _)| pid == tool).map(|(_, status)| *status);
            self.tool_ended.notify_all();
        }
        reaped
    }

    /// Starts a tool whose output is piped. Only one runs at a time, since one that is stuck in a
    /// driver can't be killed.
    pub fn start_tool(&self, command: &mut Command) -> io::Result<ChildStdout> {
        let mut tool = self.tool();
        if let Some((_, None)) = *tool {
            return Err(io::Error::other("its previous call has not ended"));
        }
        // SAFETY: the closure only makes a system call.
        unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        let child = command.process_group(0).spawn()?;
        *tool = Some((Pid::from_raw(child.id().cast_signed()), None));
        child.stdout.ok_or(io::ErrorKind::BrokenPipe.into())
    }

    /// The tool's status, if it ends in time.
    pub fn await_tool(&self, deadline: Instant) -> Option<u8> {
        let left = deadline.duration_since(Instant::now());
        let runs = |tool: &mut Option<_>| matches!(tool, Some((_, None)));
        self.tool_ended.wait_timeout_while(self.tool(), left, runs).ok()?.0.and_then(|it| it.1)
    }

    /// Kills the tool and whatever it has started, unless it has ended.
    pub fn end_tool(&self) {
        if let Some((pid, None)) = *self.tool() {
            let _ = killpg(pid, Signal::SIGKILL);
        }
    }

    fn tool(&self) -> MutexGuard<'_, Option<(Pid, Option<u8>)>> {
        self.tool.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl System for Subreaper {
    fn now(&self) -> Instant {
        Instant::now()
    }

    /// The signal is a raw number, since nix has no names for real-time signals.
    fn send(&self, pid: Pid, signal: i32) {
        // SAFETY: `kill` touches no memory.
        unsafe { libc::kill(pid.as_raw(), signal) };
    }

    fn await_stop(&self, pids: &[Pid]) -> Vec<Pid> {
        let start = Instant::now();
        let has_stopped = |pid: &Pid| matches!(Stat::read(*pid).state(), "T" | "");
        while !pids.iter().all(has_stopped) && start.elapsed() < PAUSE_WAIT {
            std::thread::sleep(Duration::from_millis(1));
        }
        pids.iter().copied().filter(has_stopped).collect()
    }

    fn has_term_pending(&self, pid: Pid) -> bool {
        let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        let pending = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"));
        pending
            .and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
            .is_some_and(|mask| includes(mask, libc::SIGTERM))
    }

    fn pipes(&self, pid: Pid) -> Pipes {
        let mut pipes = Pipes::default();
        for descriptor in 0..INPUT_DESCRIPTORS {
            let link = format!("/proc/{pid}/fd/{descriptor}");
            let Some(pipe) = fs::metadata(&link).ok().filter(|target| target.file_type().is_fifo())
            else {
                continue;
            };
            // The link's own mode tells how the descriptor was opened.
            let is_read_end =
                fs::symlink_metadata(&link).is_ok_and(|link| link.mode() & libc::S_IWUSR == 0);
            if is_read_end {
                pipes.inputs.push((pipe.dev(), pipe.ino()));
            } else if matches!(descriptor, 1 | 2) {
                pipes.outputs.push((pipe.dev(), pipe.ino()));
            }
        }
        pipes
    }

    fn session(&self) -> Option<Pid> {
        getsid(None).ok()
    }

    fn adopts_orphans(&self) -> bool {
        self.adopts_orphans
    }
}

impl Stat {
    fn read(pid: Pid) -> Self {
        let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
        // The program's name, before the last bracket, may hold any byte.
        let after_name = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
        Self { pid, after_name: String::from_utf8_lossy(after_name).into_owned() }
    }

    /// Fields have the numbers that proc(5) gives them, so the first one after the name is 3.
    fn field(&self, number: usize) -> &str {
        self.after_name.split_ascii_whitespace().nth(number - 3).unwrap_or_default()
    }

    fn state(&self) -> &str {
        self.field(3)
    }

    /// `is_shell` is left false, since it costs another call and matters only within the tree.
    fn to_process(&self) -> Process {
        let pid_in = |number| Pid::from_raw(self.field(number).parse().unwrap_or_default());
        let [ignored, handled] = [33, 34].map(|it| self.field(it).parse().unwrap_or_default());
        let on_term = if includes(ignored, libc::SIGTERM) {
            OnTerm::Ignores
        } else if includes(handled, libc::SIGTERM) {
            OnTerm::Handles
        } else {
            OnTerm::Dies
        };
        Process {
            pid: self.pid,
            parent: pid_in(4),
            group: pid_in(5),
            session: pid_in(6),
            is_stopped: self.state() == "T",
            is_shell: false,
            on_term,
            ignores_int: includes(ignored, libc::SIGINT),
            ignores_quit: includes(ignored, libc::SIGQUIT),
        }
    }
}

/// Whether a mask of signals from /proc has this signal.
fn includes(mask: u64, signal: i32) -> bool {
    mask & (1 << (signal - 1)) != 0
}

fn is_shell(pid: Pid) -> bool {
    let program = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    program.file_name().is_some_and(|name| SHELLS.iter().any(|shell| name == *shell))
}

/// A process's argv. Empty if it has gone.
pub fn words_of(pid: Pid) -> Vec<String> {
    let argv = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&argv).split_terminator('\0').map(str::to_owned).collect()
}

/// The variables that a process was started with.
pub fn variables_of(pid: Pid) -> HashMap<String, String> {
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    let environment = String::from_utf8_lossy(&environment);
    let pairs = environment.rsplit('\0').filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// The CPU seconds of a process and of the children that it has reaped, and its resident pages.
pub fn cpu_and_pages_of(pid: Pid) -> (f64, u64) {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = Stat::read(pid);
    let ticks = (14..=17).filter_map(|number| stat.field(number).parse::<f64>().ok());
    (ticks.sum::<f64>() / TICKS_PER_SECOND, stat.field(24).parse().unwrap_or(0))
}

/// What a process is doing, such as `sleeping in pipe_read`. None if it has ended.
pub fn state_of(pid: Pid) -> Option<String> {
    let state = match Stat::read(pid).state() {
        "" | "Z" | "X" => return None,
        "R" => return Some("running".to_owned()),
        "D" => "waiting for a disk or a driver",
        "T" | "t" => "stopped",
        _ => "sleeping",
    };
    match fs::read_to_string(format!("/proc/{pid}/wchan")) {
        Ok(call) if call.len() > 1 => Some(format!("{state} in {call}")),
        _ => Some(state.to_owned()),
    }
}

/// The status of a process that has ended and has yet to be reaped. It is `Some(None)` while the
/// process runs, and `None` once it has gone.
pub fn status_of(pid: Pid) -> Option<Option<u8>> {
    let stat = Stat::read(pid);
    let status = || shell_status(stat.field(52).parse().unwrap_or_default());
    (!stat.state().is_empty()).then(|| (stat.state() == "Z").then(status))
}

/// Whether the launcher has any child, living or not yet reaped. This needs no search of /proc.
fn has_children() -> bool {
    let only_look = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    waitid(Id::All, only_look).is_ok()
}

fn reap_child() -> Option<(Pid, u8)> {
    let mut status = 0;
    // nix's `waitpid` loses a child that a real-time signal ended.
    // SAFETY: `status` outlives the call.
    let pid = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) };
    (pid > 0).then_some((Pid::from_raw(pid), shell_status(status)))
}

/// A status of `wait` as a shell gives it.
fn shell_status(status: i32) -> u8 {
    let code = if libc::WIFSIGNALED(status) {
        128 + libc::WTERMSIG(status)
    } else {
        libc::WEXITSTATUS(status)
    };
    code as u8
}
