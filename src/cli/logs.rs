//! `trialtap logs`: the start and the end of what some runs have printed.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use trialtap_core::text::{printable, size};

use super::targets::RunsFlags;
use super::{block_on, warn};
use crate::runs::AttemptOutput;

#[derive(clap::Args)]
pub struct LogsArgs {
    #[command(flatten)]
    runs: RunsFlags,
}

/// Exits with 1 if some output could not be had, after it has printed all the other.
pub fn run(args: LogsArgs) -> Result<ExitCode> {
    block_on(async {
        let found = args.runs.find_any_with_values().await;
        if found.runs.is_empty() {
            bail!("there is no run to show the output of");
        }
        let mut is_complete = !found.skipped.iter().any(|target| target.may_have_values);
        for run in &found.runs {
            let outputs = run.output().await;
            for output in &outputs {
                print(output, found.runs.len() > 1 || outputs.len() > 1)?;
                for gap in &output.gaps {
                    warn(&format!("{}: {gap}", output.title));
                    is_complete &= !gap.is_loss;
                }
            }
        }
        Ok(if is_complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
}

fn print(AttemptOutput { title, kept, .. }: &AttemptOutput, has_title: bool) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    if has_title {
        writeln!(stdout, "==> {} <==", printable(title))?;
    }
    stdout.write_all(kept.start.as_bytes())?;
    if kept.left_out_bytes > 0 {
        writeln!(stdout, "[trialtap: {} of output left out here]", size(kept.left_out_bytes))?;
    }
    stdout.write_all(kept.end.as_bytes())
}
