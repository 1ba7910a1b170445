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

use super::options::LaunchOptions;
use super::signals::{self, Signals};
use super::terminal::{self, TerminalRole};

/// Where programs are looked for if `PATH` is not set.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Starts the command with the given output, in its process group, and with the signal mask and
/// dispositions that the launcher itself was given.
pub fn spawn(
    options: &LaunchOptions,
    signals: &Signals,
    stdout: OwnedFd,
    stderr: OwnedFd,
) -> io::Result<Pid> {
    let words = std::iter::once(&options.program).chain(&options.arguments);
    let argv = words.map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
    let paths = candidate_paths(&options.program)?;
    let inherited_mask = signals.inherited_mask;
    let terminal_role = signals.terminal_role;
    let started_from_shell = options.started_from_shell;
    let terminal = match terminal_role {
        TerminalRole::SessionLeader => terminal::controlling().ok(),
        TerminalRole::Detached | TerminalRole::ShellJob => None,
    };

    // This runs in the child, after the fork.
    let become_command = move || {
        if terminal_role != TerminalRole::ShellJob {
            setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        }
        if let Some(terminal) = &terminal {
            tcsetpgrp(terminal, getpid())?;
        }
        // The launcher can't forward KILL, so the kernel sends it when the launcher dies.
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        signals::restore(inherited_mask)?;
        // Python would hold its output back until it has 8 KiB, and lose that if it is killed.
        // SAFETY: after the fork this is the only thread, and no other thread of the launcher's
        // changes the environment, so none can have held its lock.
        unsafe { libc::setenv(c"PYTHONUNBUFFERED".as_ptr(), c"1".as_ptr(), 0) };
        match exec_first(&paths, &argv) {
            // The file is a script with no `#!` line. On `Ok`, `Command` goes on to the C library's
            // `execvp`, which hands it to `sh`.
            Errno::ENOEXEC if started_from_shell => Ok(()),
            errno => Err(errno.into()),
        }
    };
    let mut command = Command::new(&options.program);
    command.args(&options.arguments).stdout(stdout).stderr(stderr);
    // SAFETY: the closure makes system calls and allocates, and the C library keeps its allocator
    // usable after fork.
    let child = unsafe { command.pre_exec(become_command) }.spawn()?;
    Ok(Pid::from_raw(child.id().cast_signed()))
}

/// The status that a shell gives a command that it could not start.
pub fn status_of_failure(error: &io::Error) -> u8 {
    if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
}

/// The files that a program's name may stand for, in the order of `PATH`.
fn candidate_paths(program: &OsStr) -> io::Result<Vec<CString>> {
    if program.is_empty() || program.as_bytes().contains(&b'/') {
        return Ok(vec![CString::new(program.as_bytes())?]);
    }
    let path = std::env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    std::env::split_paths(&path)
        .map(|folder| Ok(CString::new(folder.join(program).as_os_str().as_bytes())?))
        .collect()
}

/// Replaces this process with the first of the files that can be run. If none can, returns why.
fn exec_first(paths: &[CString], argv: &[CString]) -> Errno {
    let mut failure = Errno::ENOENT;
    for path in paths {
        let Err(errno) = execv(path, argv);
        match errno {
            Errno::ENOENT | Errno::ENOTDIR => {}
            Errno::EACCES => failure = errno,
            _ => return errno,
        }
    }
    failure
}
