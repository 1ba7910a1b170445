//! Keeps a terminal a terminal for the command.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{OutputFlags, tcgetattr};
use nix::unistd::{getpid, getsid};

/// How the launcher stands to a controlling terminal. That decides which process group the command belongs in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Seat {
    /// No terminal. The command leads a group, as it would in a container, so no signal reaches both it and us.
    Detached,
    /// A container with `tty: true`. The command leads a group, and that group gets the terminal.
    SessionLeader,
    /// A job of a shell. The command stays in the job, which may be a pipeline that shares the terminal.
    ShellJob,
}

impl Seat {
    /// A person's run stays in the terminal's group even where it leads the session, as under `ssh -t`, to see Ctrl-C.
    pub fn find(started_from_shell: bool) -> Self {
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

pub fn controlling() -> io::Result<File> {
    File::open("/dev/tty")
}

/// A terminal like `real` for the command to write to: the end to read from, and the end to give away.
pub fn stand_in(real: BorrowedFd) -> io::Result<(OwnedFd, OwnedFd)> {
    let mut settings = tcgetattr(real)?;
    // The real terminal does the translation of line ends, once.
    settings.output_flags.remove(OutputFlags::OPOST);
    let pair = openpty(size(real).as_ref(), &settings)?;
    for end in [&pair.master, &pair.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    Ok((pair.master, pair.slave))
}

/// Gives the stand-in the real terminal's size, and tells whether that changed it.
pub fn follow_size(real: BorrowedFd, stand_in: BorrowedFd) -> bool {
    let (Some(wanted), Some(current)) = (size(real), size(stand_in)) else { return false };
    (wanted.ws_row, wanted.ws_col) != (current.ws_row, current.ws_col)
        // SAFETY: TIOCSWINSZ reads one `winsize`, which outlives the call.
        && unsafe { libc::ioctl(stand_in.as_raw_fd(), libc::TIOCSWINSZ, &raw const wanted) } == 0
}

fn size(terminal: BorrowedFd) -> Option<Winsize> {
    let mut size = Winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: TIOCGWINSZ writes one `winsize`, which outlives the call.
    (unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCGWINSZ, &raw mut size) } == 0)
        .then_some(size)
}
