//! `trialtap status`

pub mod render;
pub mod target;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use console::Term;

use crate::health::Report;
use render::{Page, count};
use target::{Follower, Look, TargetFlags};

const FASTEST_REDRAW: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// How to print it
    #[arg(short, long, value_enum, default_value_t = Output::Text, ignore_case = true)]
    output: Output,
    /// Show each change until the run has ended; as JSON, one object a line
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    target: TargetFlags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Output {
    Text,
    Json,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    super::block_on(async {
        let mut follower = args.target.follower().await?;
        let report = match follower.look().await? {
            Look::Seen(report) => *report,
            Look::Unseen(why) => bail!(why),
        };
        match (args.watch, args.output) {
            (true, output) => watch(follower, report, output).await?,
            (false, Output::Text) => {
                io::stdout().write_all(Page::on(&Term::stdout()).report(&report).as_bytes())?
            }
            (false, Output::Json) => {
                writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&report)?)?
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}

async fn watch(mut follower: Follower, mut report: Report, output: Output) -> anyhow::Result<()> {
    let terminal = Term::stdout();
    let redraws = output == Output::Text && terminal.is_term();
    let (mut shown, mut trouble) = (String::new(), None);
    loop {
        let mut text = match output {
            Output::Json => serde_json::to_string(&report)? + "\n",
            Output::Text => Page::on(&terminal).report(&report),
        };
        if redraws && !report.state.has_ended() {
            text = fit(terminal.size(), &text, trouble.as_deref());
        }
        if text != shown {
            if redraws {
                terminal.clear_last_lines(shown.lines().count())?;
            }
            let gap =
                if output == Output::Text && !redraws && !shown.is_empty() { "\n" } else { "" };
            write!(io::stdout(), "{gap}{text}")?;
            shown = text;
        }
        if report.state.has_ended() {
            return Ok(());
        }
        tokio::time::sleep(follower.usual_interval().max(FASTEST_REDRAW)).await;
        match follower.look().await? {
            Look::Seen(next) => (report, trouble) = (*next, None),
            Look::Unseen(why) => {
                let why = crate::text::printable(&why).into_owned();
                if !redraws && trouble.as_ref() != Some(&why) {
                    writeln!(io::stderr(), "{why}")?;
                }
                trouble = Some(why);
            }
        }
    }
}

/// Only what is on the screen can be drawn over, so no line may wrap and none may scroll off.
fn fit((rows, columns): (u16, u16), text: &str, trouble: Option<&str>) -> String {
    let room = usize::from(rows).saturating_sub(1).max(1);
    let mut lines: Vec<_> = trouble.into_iter().chain(text.lines()).map(str::to_owned).collect();
    if lines.len() > room {
        let hidden = lines.drain(room - 1..).count();
        lines.push(format!(
            "and {}, which status shows without --watch",
            count(hidden, "more line")
        ));
    }
    lines
        .iter()
        .map(|line| console::truncate_str(line, columns.into(), "…").into_owned() + "\n")
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_do_not_fit_the_screen_are_counted() {
        assert_eq!(fit((24, 80), &"x\n".repeat(23), None), "x\n".repeat(23));
        let expected = format!(
            "away\n{}and 9 more lines, which status shows without --watch\n",
            "x\n".repeat(21)
        );
        assert_eq!(fit((24, 80), &"x\n".repeat(30), Some("away")), expected);
    }
}
