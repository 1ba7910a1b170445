//! Receives every signal on a descriptor, and remembers the state that the command must start with.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::terminal::Seat;

static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

// Rust ignores PIPE before `main`, so only a constructor can see the disposition that this process was given.
// SAFETY: the section holds pointers to C functions, and this one needs nothing that is set up later.
#[unsafe(link_section = ".init_array")]
#[used]
static NOTE_PIPE: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: all zeroes is a valid `sigaction`, and a null new action changes nothing.
        let handler = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGPIPE, std::ptr::null(), &raw mut action);
            action.sa_sigaction
        };
        PIPE_WAS_IGNORED.store(handler == libc::SIG_IGN, Ordering::Relaxed);
    }
    note
};

pub struct Signals {
    descriptor: SignalFd,
    pub(super) inherited: Inherited,
    pub(super) seat: Seat,
}

/// What the launcher was given and had to change for itself.
#[derive(Clone, Copy)]
pub(super) struct Inherited {
    mask: SigSet,
    child_ignored: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Received {
    /// A raw number, since real-time signals have no name.
    pub number: i32,
    /// The kernel sent it, as it does for Ctrl-C, to the whole process group.
    pub from_terminal: bool,
}

impl Received {
    pub fn asks_to_end(self) -> bool {
        matches!(self.number, libc::SIGTERM | libc::SIGINT | libc::SIGHUP | libc::SIGQUIT)
    }
}

impl Signals {
    /// Must come before any thread starts, or that thread would receive signals itself.
    pub fn take() -> io::Result<Self> {
        let seat = Seat::find();
        let mut taken = SigSet::all();
        if seat == Seat::ShellJob {
            // The shell waits for this process, so Ctrl-Z has to stop it along with the command.
            [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU].into_iter().for_each(|stop| taken.remove(stop));
        }
        let mask = taken.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: no handler is installed. With CHLD ignored, the kernel would discard the command's status.
        let child_ignored = matches!(unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?, SigHandler::SigIgn);
        let descriptor = SignalFd::with_flags(&taken, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { descriptor, inherited: Inherited { mask, child_ignored }, seat })
    }

    /// Sleeps until a signal is pending, `also` is readable or closed, or the time is up. Tells whether it was `also`.
    pub(super) fn wait(&self, also: Option<BorrowedFd>, timeout: Duration) -> bool {
        let own = self.descriptor.as_fd();
        let mut watched = [own, also.unwrap_or(own)].map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN));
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
            })
            .filter(|received| received.number != libc::SIGCHLD)
    }
}

impl Inherited {
    /// For the child, between fork and exec.
    pub fn restore(self) -> io::Result<()> {
        let pipe_ignored = PIPE_WAS_IGNORED.load(Ordering::Relaxed);
        for (which, ignored) in [(Signal::SIGPIPE, pipe_ignored), (Signal::SIGCHLD, self.child_ignored)] {
            // SAFETY: no handler is installed.
            unsafe { signal(which, if ignored { SigHandler::SigIgn } else { SigHandler::SigDfl }) }?;
        }
        Ok(self.mask.thread_set_mask()?)
    }
}
