//! Receives every signal on a descriptor, and keeps the signal state that the command inherits.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::terminal::TerminalRole;

/// The signals whose disposition changes in the launcher: Rust ignores PIPE, the launcher needs
/// CHLD, and the C library takes 32 and 33 for its threads.
const TAKEN_OVER: [i32; 4] = [libc::SIGPIPE, libc::SIGCHLD, 32, 33];
/// Whether each signal of [`TAKEN_OVER`] was ignored when this process started.
static WAS_IGNORED: [AtomicBool; 4] = [const { AtomicBool::new(false) }; 4];

// Rust changes PIPE before `main`, so only a constructor can see what this process was given.
// SAFETY: the section holds pointers to C functions, and this one needs nothing from Rust's set-up.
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

/// Returns whether a signal was ignored, and changes that if `ignore` is given. This calls the
/// kernel directly, since the C library's `sigaction` refuses 32 and 33.
fn swap_ignored(signal: i32, ignore: Option<bool>) -> bool {
    // The kernel's `sigaction`: the handler, then flags, restorer and mask.
    type Action = [usize; 4];
    let new = ignore.map(|ignore| [if ignore { libc::SIG_IGN } else { libc::SIG_DFL }, 0, 0, 0]);
    let new: *const Action = new.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    let mut old: Action = [0; 4];
    // SAFETY: both actions outlive the call and are as large as the kernel's, and no handler is
    // installed.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, new, &raw mut old, size_of::<u64>()) };
    old[0] == libc::SIG_IGN
}

/// The signals that reach the launcher. They are blocked, and read from a descriptor.
pub struct Signals {
    descriptor: SignalFd,
    /// The mask that the launcher was given.
    pub(super) inherited_mask: SigSet,
    pub(super) terminal_role: TerminalRole,
    had_ctrl_c: Cell<bool>,
    interrupted_at: Cell<Option<Instant>>,
}

/// A signal that the launcher has read, and where it came from.
#[derive(Clone, Copy)]
pub(super) struct ReceivedSignal {
    /// A raw number, since real-time signals have no name.
    pub number: i32,
    /// The kernel sent it, as it does for Ctrl-C, to the whole process group.
    pub from_terminal: bool,
    /// 0 for the kernel, and for a sender outside the container.
    pub sender: Pid,
}

impl ReceivedSignal {
    /// True if the signal marks a run as interrupted. INT does, since an image may name it as its
    /// STOPSIGNAL. HUP and QUIT don't, since they often only ask for a reload or a dump.
    pub fn interrupts(self) -> bool {
        matches!(self.number, libc::SIGTERM | libc::SIGINT)
    }
}

impl Signals {
    /// Takes over this process's signals. Call it before any thread starts, or that thread would
    /// receive signals itself.
    pub fn take(started_from_shell: bool) -> io::Result<Self> {
        let terminal_role = TerminalRole::detect(started_from_shell);
        let mut taken = SigSet::all();
        if terminal_role == TerminalRole::ShellJob {
            // The shell waits for this process, so Ctrl-Z has to stop it along with the command.
            for stop in [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU] {
                taken.remove(stop);
            }
        }
        let inherited_mask = taken.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // With CHLD ignored, the kernel would discard the command's status.
        swap_ignored(libc::SIGCHLD, Some(false));
        let descriptor =
            SignalFd::with_flags(&taken, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self {
            descriptor,
            inherited_mask,
            terminal_role,
            had_ctrl_c: Cell::new(false),
            interrupted_at: Cell::new(None),
        })
    }

    /// When the first TERM or INT was read.
    pub(super) fn interrupted_at(&self) -> Option<Instant> {
        self.interrupted_at.get()
    }

    /// Sleeps until a signal is pending, `also` is readable or closed, or the time is up. True if
    /// `also` is readable or closed.
    pub(super) fn wait(&self, also: Option<BorrowedFd>, timeout: Duration) -> bool {
        let own = self.descriptor.as_fd();
        let mut watched =
            [own, also.unwrap_or(own)].map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN));
        // An interrupted wait is only a shorter one.
        let _ = poll(&mut watched, PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX));
        also.is_some() && watched[1].any() == Some(true)
    }

    /// Reads the pending signals that are meant for the command. CHLD is the launcher's own, as are
    /// PIPE and XFSZ raised by its writes.
    pub(super) fn pending(&self) -> impl Iterator<Item = ReceivedSignal> {
        std::iter::from_fn(|| self.descriptor.read_signal().ok()?)
            .filter(|info| info.ssi_pid != std::process::id())
            .map(|info| ReceivedSignal {
                number: info.ssi_signo.cast_signed(),
                from_terminal: info.ssi_code == libc::SI_KERNEL,
                sender: Pid::from_raw(info.ssi_pid.cast_signed()),
            })
            .filter(|received| received.number != libc::SIGCHLD)
            .inspect(|received| self.remember(*received))
    }

    /// Reads the pending signals once the command has ended, and notes the time of the first that
    /// should shorten the launcher's own waits.
    pub(super) fn note_request_to_end(&self, asked_at: &mut Option<Instant>) {
        for signal in self.pending() {
            if signal.interrupts() || matches!(signal.number, libc::SIGHUP | libc::SIGQUIT) {
                asked_at.get_or_insert_with(Instant::now);
            }
        }
    }

    fn remember(&self, signal: ReceivedSignal) {
        if signal.from_terminal && signal.number == libc::SIGINT {
            self.had_ctrl_c.set(true);
        }
        if signal.interrupts() && self.interrupted_at.get().is_none() {
            self.interrupted_at.set(Some(Instant::now()));
        }
    }

    /// If Ctrl-C ended the command, or came while `trialtap run` was catching up after it, ends
    /// this process by the same signal. A shell leaves its loop only then.
    pub fn follow_ctrl_c(&self, code: u8, was_interrupted_later: bool) {
        let had_effect = was_interrupted_later || i32::from(code) == 128 + libc::SIGINT;
        let ended_by_ctrl_c = self.had_ctrl_c.get() && had_effect;
        if ended_by_ctrl_c && SigSet::from(Signal::SIGINT).thread_unblock().is_ok() {
            let _ = raise(Signal::SIGINT);
        }
    }
}

/// Puts back the mask and dispositions that the launcher was given. The child calls this between
/// fork and exec.
pub fn restore(inherited_mask: SigSet) -> io::Result<()> {
    for (signal, ignored) in TAKEN_OVER.into_iter().zip(&WAS_IGNORED) {
        swap_ignored(signal, Some(ignored.load(Ordering::Relaxed)));
    }
    Ok(inherited_mask.thread_set_mask()?)
}
