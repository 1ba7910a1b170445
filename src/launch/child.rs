//! Starts the command.

use std::ffi::{CString, OsStr};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, execv, getpid, setpgid, tcsetpgrp};

use super::terminal::{self, Seat};
use super::{Options, Signals};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub fn spawn(
    options: &Options,
    signals: &Signals,
    stdout: OwnedFd,
    stderr: OwnedFd,
) -> io::Result<Pid> {
    let words = std::iter::once(&options.program).chain(&options.arguments);
    let argv = words.map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
    let candidates = candidates(&options.program)?;
    let (inherited, seat, started_from_shell) =
        (signals.inherited, signals.seat, options.started_from_shell);
    let terminal = if seat == Seat::SessionLeader { terminal::controlling().ok() } else { None };

    let become_command = move || {
        if seat != Seat::ShellJob {
            setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        }
        if let Some(terminal) = &terminal {
            tcsetpgrp(terminal, getpid())?;
        }
        // KILL is the one signal that can't be forwarded.
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        inherited.restore()?;
        match execute(&candidates, &argv) {
            // Going on leads to the C library's `execvp`, which hands such a file to `sh`.
            Errno::ENOEXEC if started_from_shell => Ok(()),
            errno => Err(errno.into()),
        }
    };
    let mut command = Command::new(&options.program);
    command.args(&options.arguments).stdout(stdout).stderr(stderr);
    // SAFETY: the closure makes system calls and allocates, and the C library keeps its allocator usable after fork.
    let child = unsafe { command.pre_exec(become_command) }.spawn()?;
    Ok(Pid::from_raw(child.id().cast_signed()))
}

/// The status that a shell gives a command that it could not start.
pub fn status_of_failure(error: &io::Error) -> u8 {
    if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
}

fn candidates(program: &OsStr) -> io::Result<Vec<CString>> {
    if program.is_empty() || program.as_bytes().contains(&b'/') {
        return Ok(vec![CString::new(program.as_bytes())?]);
    }
    let path = std::env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    std::env::split_paths(&path)
        .map(|folder| Ok(CString::new(folder.join(program).as_os_str().as_bytes())?))
        .collect()
}

/// Returns only if no candidate could be run.
fn execute(candidates: &[CString], argv: &[CString]) -> Errno {
    let mut failure = Errno::ENOENT;
    for candidate in candidates {
        let Err(errno) = execv(candidate, argv);
        match errno {
            Errno::ENOENT | Errno::ENOTDIR => {}
            Errno::EACCES => failure = errno,
            _ => return errno,
        }
    }
    failure
}
