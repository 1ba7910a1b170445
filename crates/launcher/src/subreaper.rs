//! Finds, signals and reaps the command's processes. The launcher adopts their orphans, so all of
//! them stay its descendants.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::{Duration, Instant};

use nix::sys::prctl;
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
        let mut subreaper = Self { earlier_children: Vec::new(), adopts_orphans };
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
        let roots = children_of(getpid()).filter(|it| !self.earlier_children.contains(&it.pid));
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

/// The status of a process that has ended and has yet to be reaped. It is `Some(None)` while the
/// process runs, and `None` once it has gone.
pub fn status_of(pid: Pid) -> Option<Option<u8>> {
    let stat = Stat::read(pid);
    let status = || shell_status(stat.field(52).parse().unwrap_or_default());
    (!stat.state().is_empty()).then(|| (stat.state() == "Z").then(status))
}

/// Whether the launcher has any child, living or not yet reaped. This needs no search of /proc.
pub fn has_children() -> bool {
    let only_look = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    waitid(Id::All, only_look).is_ok()
}

/// Reaps the children that have ended, each with its status as a shell gives it.
pub fn reap_children() -> impl Iterator<Item = (Pid, u8)> {
    std::iter::from_fn(|| {
        let mut status = 0;
        // nix's `waitpid` loses a child that a real-time signal ended.
        // SAFETY: `status` outlives the call.
        let pid = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) };
        (pid > 0).then_some((Pid::from_raw(pid), shell_status(status)))
    })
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
