//! Receives every signal on a descriptor, and remembers the state that the command must start with.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::terminal::Seat;

/// The signals whose disposition changes in the launcher: Rust ignores PIPE, the launcher needs CHLD, and the C library
/// takes 32 and 33 for its threads.
const TAKEN_OVER: [i32; 4] = [libc::SIGPIPE, libc::SIGCHLD, 32, 33];
static WAS_IGNORED: [AtomicBool; 4] = [const { AtomicBool::new(false) }; 4];

// Rust changes PIPE before `main`, so only a constructor can see what this process was given.
// SAFETY: the section holds pointers to C functions, and this one needs nothing that is set up later.
#[unsafe(link_section = ".init_array")]
#[used]
static NOTE_DISPOSITIONS: extern "C" fn() = {
    extern "C" fn note() {
        for (signal, ignored) in TAKEN_OVER.into_iter().zip(&WAS_IGNORED) {
            ignored.store(swap_ignored(signal, None), Ordering::Relaxed);
        }
    }
    note
};

/// Tells whether a signal was ignored, and sets that if asked. The C library's own call refuses 32 and 33.
fn swap_ignored(signal: i32, ignore: Option<bool>) -> bool {
    // The kernel's `sigaction`: the handler, then flags, restorer and mask.
    type Action = [usize; 4];
    let new = ignore.map(|ignore| [if ignore { libc::SIG_IGN } else { libc::SIG_DFL }, 0, 0, 0]);
    let new: *const Action = new.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    let mut old: Action = [0; 4];
    // SAFETY: both actions outlive the call and are as large as the kernel's, and no handler is installed.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, new, &raw mut old, size_of::<u64>()) };
    old[0] == libc::SIG_IGN
}

pub struct Signals {
    descriptor: SignalFd,
    pub(super) inherited: Inherited,
    pub(super) seat: Seat,
    had_ctrl_c: Cell<bool>,
    interrupted_at: Cell<Option<Instant>>,
}

/// The signal mask that the launcher was given.
#[derive(Clone, Copy)]
pub(super) struct Inherited(SigSet);

#[derive(Clone, Copy)]
pub(super) struct Received {
    /// A raw number, since real-time signals have no name.
    pub number: i32,
    /// The kernel sent it, as it does for Ctrl-C, to the whole process group.
    pub from_terminal: bool,
    /// 0 for the kernel, and for a sender outside the container.
    pub sender: Pid,
}

impl Received {
    /// INT counts as TERM does, since an image may name it as its STOPSIGNAL. HUP and QUIT often only ask for a reload
    /// or a dump.
    pub fn interrupts(self) -> bool {
        matches!(self.number, libc::SIGTERM | libc::SIGINT)
    }

    pub fn asks_to_end(self) -> bool {
        matches!(self.number, libc::SIGTERM | libc::SIGINT | libc::SIGHUP | libc::SIGQUIT)
    }
}

impl Signals {
    /// Must come before any thread starts, or that thread would receive signals itself.
    pub fn take(started_from_shell: bool) -> io::Result<Self> {
        let seat = Seat::find(started_from_shell);
        let mut taken = SigSet::all();
        if seat == Seat::ShellJob {
            // The shell waits for this process, so Ctrl-Z has to stop it along with the command.
            [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU]
                .into_iter()
                .for_each(|stop| taken.remove(stop));
        }
        let mask = taken.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // With CHLD ignored, the kernel would discard the command's status.
        swap_ignored(libc::SIGCHLD, Some(false));
        let descriptor =
            SignalFd::with_flags(&taken, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self {
            descriptor,
            inherited: Inherited(mask),
            seat,
            had_ctrl_c: Cell::new(false),
            interrupted_at: Cell::new(None),
        })
    }

    /// When the first signal that interrupts was read.
    pub(super) fn interrupted_at(&self) -> Option<Instant> {
        self.interrupted_at.get()
    }

    /// Sleeps until a signal is pending, `also` is readable or closed, or the time is up. Tells whether it was `also`.
    pub(super) fn wait(&self, also: Option<BorrowedFd>, timeout: Duration) -> bool {
        let own = self.descriptor.as_fd();
        let mut watched =
            [own, also.unwrap_or(own)].map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN));
        // An interrupted wait is only a shorter one.
        let _ = poll(&mut watched, PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX));
        also.is_some() && watched[1].any() == Some(true)
    }

    /// The signals meant for the command. CHLD is the launcher's own, as are PIPE and XFSZ raised by its writes.
    pub(super) fn pending(&self) -> impl Iterator<Item = Received> {
        std::iter::from_fn(|| self.descriptor.read_signal().ok()?)
            .filter(|info| info.ssi_pid != std::process::id())
            .map(|info| Received {
                number: info.ssi_signo.cast_signed(),
                from_terminal: info.ssi_code == libc::SI_KERNEL,
                sender: Pid::from_raw(info.ssi_pid.cast_signed()),
            })
            .filter(|received| received.number != libc::SIGCHLD)
            .inspect(|received| {
                self.had_ctrl_c
                    .update(|had| had || received.from_terminal && received.number == libc::SIGINT);
                self.interrupted_at
                    .update(|first| first.or_else(|| received.interrupts().then(Instant::now)));
            })
    }

    /// If Ctrl-C ended the command, ends this process by the same signal. A shell leaves its loop only then.
    pub fn follow_ctrl_c(&self, code: u8) {
        if self.had_ctrl_c.get() && i32::from(code) == 128 + libc::SIGINT {
            let _ =
                SigSet::from(Signal::SIGINT).thread_unblock().and_then(|()| raise(Signal::SIGINT));
        }
    }
}

impl Inherited {
    /// For the child, between fork and exec.
    pub fn restore(self) -> io::Result<()> {
        for (signal, ignored) in TAKEN_OVER.into_iter().zip(&WAS_IGNORED) {
            swap_ignored(signal, Some(ignored.load(Ordering::Relaxed)));
        }
        Ok(self.0.thread_set_mask()?)
    }
}
