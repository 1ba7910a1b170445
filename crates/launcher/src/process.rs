//! What /proc tells of one process.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use nix::unistd::Pid;

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "ash", "zsh", "ksh", "busybox"];
/// How many descriptors are searched for pipes. A program's input is among its first, and a data
/// loader may have thousands of others.
const INPUT_DESCRIPTORS: u32 = 32;
// Signals, as bits of the masks in /proc.
const TERM_BIT: u64 = 1 << (libc::SIGTERM - 1);
const INT_BIT: u64 = 1 << (libc::SIGINT - 1);
const QUIT_BIT: u64 = 1 << (libc::SIGQUIT - 1);

/// One process, as it was when /proc was read.
#[derive(Debug, Clone, Copy)]
pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub group: Pid,
    pub session: Pid,
    pub is_stopped: bool,
    pub on_term: OnTerm,
    /// The status of a process that has ended and has yet to be reaped.
    pub exit_status: Option<u8>,
    ignored_signals: u64,
}

/// What a process does when it gets TERM.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OnTerm {
    /// It has no handler. That includes one that blocks TERM and waits for it, as tini does.
    Dies,
    Ignores,
    Handles,
}

/// A pipe, named or not, by its device and inode.
pub type PipeId = (u64, u64);

/// The pipes that a process reads, and those that its standard output and error go to.
#[derive(Default)]
pub struct Pipes {
    pub inputs: Vec<PipeId>,
    pub outputs: Vec<PipeId>,
}

impl Process {
    /// Every process that /proc shows.
    pub fn all() -> Vec<Self> {
        let pid_of =
            |entry: fs::DirEntry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw);
        let Ok(entries) = fs::read_dir("/proc") else { return Vec::new() };
        entries.flatten().filter_map(pid_of).filter_map(Self::read).collect()
    }

    /// Reads `/proc/PID/stat`. `None` if the process has gone.
    pub fn read(pid: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The program's name, before the last bracket, may hold any byte. Fields have the numbers
        // that proc(5) gives them, so the first one after the name is 3.
        let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let fields: Vec<_> = after_name.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3).copied().unwrap_or_default();
        let pid_in = |number| field(number).parse().ok().map(Pid::from_raw);
        let mask_in = |number| field(number).parse::<u64>().unwrap_or_default();
        let ignored_signals = mask_in(33);
        let handled_signals = mask_in(34);
        let on_term = if ignored_signals & TERM_BIT != 0 {
            OnTerm::Ignores
        } else if handled_signals & TERM_BIT != 0 {
            OnTerm::Handles
        } else {
            OnTerm::Dies
        };
        Some(Self {
            pid,
            parent: pid_in(4)?,
            group: pid_in(5)?,
            session: pid_in(6)?,
            is_stopped: field(3) == "T",
            on_term,
            exit_status: (field(3) == "Z").then(|| shell_status(mask_in(52) as i32)),
            ignored_signals,
        })
    }

    /// True if TERM has been sent to this process and not yet delivered. A signal stays pending
    /// only while the process is stopped.
    pub fn has_term_pending(&self) -> bool {
        let status = fs::read(format!("/proc/{}/status", self.pid)).unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        let pending = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"));
        pending
            .and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
            .is_some_and(|mask| mask & TERM_BIT != 0)
    }

    /// Guesses whether a script started this process with `&`, which makes it ignore INT and QUIT.
    /// One of the two is enough, since a program may set a handler for the other. QUIT says nothing
    /// of a shell, since bash always ignores it.
    pub fn seems_in_background(&self) -> bool {
        self.ignored_signals & INT_BIT != 0
            || (self.ignored_signals & QUIT_BIT != 0 && !self.is_shell())
    }

    /// The process's argv. Empty if it has gone.
    pub fn words(&self) -> Vec<String> {
        let argv = fs::read(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default();
        String::from_utf8_lossy(&argv).split_terminator('\0').map(str::to_owned).collect()
    }

    pub fn is_shell(&self) -> bool {
        let program = fs::read_link(format!("/proc/{}/exe", self.pid)).unwrap_or_default();
        program.file_name().is_some_and(|name| SHELLS.iter().any(|shell| name == *shell))
    }

    pub fn pipes(&self) -> Pipes {
        let mut pipes = Pipes::default();
        for descriptor in 0..INPUT_DESCRIPTORS {
            let link = format!("/proc/{}/fd/{descriptor}", self.pid);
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
}

/// A status of `wait` as a shell gives it.
pub fn shell_status(status: i32) -> u8 {
    let code = if libc::WIFSIGNALED(status) {
        128 + libc::WTERMSIG(status)
    } else {
        libc::WEXITSTATUS(status)
    };
    code as u8
}
