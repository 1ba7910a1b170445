//! `trialtap completions`: the script that lets a shell complete commands and flags.

use std::io::{self, Write};
use std::process::ExitCode;

use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "For bash, add this line to ~/.bashrc: source <(trialtap completions bash)")]
pub struct CompletionsArgs {
    /// The shell to print the script for
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(args: CompletionsArgs, mut command: clap::Command) -> anyhow::Result<ExitCode> {
    // The generator panics if a write fails, as it does under `| head`.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "trialtap", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
