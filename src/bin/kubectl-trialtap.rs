//! `kubectl trialtap`: kubectl finds a plugin by this name. It runs the `trialtap` beside it, so
//! that an installation holds that large program only once.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let program = std::env::current_exe().unwrap_or_default().with_file_name("trialtap");
    // The usage lines of `--help` begin with this first word.
    let error =
        Command::new(&program).arg0("kubectl trialtap").args(std::env::args_os().skip(1)).exec();
    eprintln!("error: can't run {program:?}: {error}; keep trialtap and kubectl-trialtap together");
    ExitCode::FAILURE
}
