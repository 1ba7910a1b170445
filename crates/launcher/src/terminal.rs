//! Keeps a terminal a terminal for the command.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{OutputFlags, tcgetattr};
use nix::unistd::{getpid, getsid};

/// The launcher's relation to a controlling terminal. It decides the command's process group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TerminalRole {
    /// There is no terminal. The command leads a group, as it would in a container, so no signal
    /// reaches both it and the launcher.
    Detached,
    /// A container with `tty: true`. The command leads a group, and that group gets the terminal.
    SessionLeader,
    /// A shell's job. The command stays in the job's group, which may hold a whole pipeline.
    ShellJob,
}

impl TerminalRole {
    /// `trialtap run` counts as a shell's job even where it leads the session, as under `ssh -t`.
    /// It has to stay in the terminal's foreground group to see Ctrl-C.
    pub fn detect(started_from_shell: bool) -> Self {
        match controlling() {
            Err(_) => Self::Detached,
            Ok(_) if leads_session() && !started_from_shell => Self::SessionLeader,
            Ok(_) => Self::ShellJob,
        }
    }
}

pub fn leads_session() -> bool {
    getsid(None) == Ok(getpid())
}

/// Opens this process's controlling terminal. It fails if there is none.
pub fn controlling() -> io::Result<File> {
    File::open("/dev/tty")
}

/// Opens a pseudo-terminal with the settings and size of `real`, for the command to write to.
/// Returns the launcher's end, and then the command's.
pub fn open_pty_like(real: BorrowedFd) -> io::Result<(OwnedFd, OwnedFd)> {
    let mut settings = tcgetattr(real)?;
    // The real terminal does the translation of line ends, once.
    settings.output_flags.remove(OutputFlags::OPOST);
    let pair = openpty(size(real).as_ref(), &settings)?;
    for end in [&pair.master, &pair.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    Ok((pair.master, pair.slave))
}

/// Gives the pseudo-terminal the size of the real one. True if that changed its size.
pub fn copy_size(real: BorrowedFd, pty: BorrowedFd) -> bool {
    let (Some(wanted), Some(current)) = (size(real), size(pty)) else { return false };
    (wanted.ws_row, wanted.ws_col) != (current.ws_row, current.ws_col)
        // SAFETY: TIOCSWINSZ reads one `winsize`, which outlives the call.
        && unsafe { libc::ioctl(pty.as_raw_fd(), libc::TIOCSWINSZ, &raw const wanted) } == 0
}

fn size(terminal: BorrowedFd) -> Option<Winsize> {
    let mut size = Winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: TIOCGWINSZ writes one `winsize`, which outlives the call.
    (unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCGWINSZ, &raw mut size) } == 0)
        .then_some(size)
}
