//! `trialtap status`: prints the report on a run, once or each time it changes.
//!
//! `poller` gets reports on the target, and `render` turns a report into text. `trialtap wait`
//! uses both too.

pub mod poller;
pub mod render;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use console::Term;
use jiff::Timestamp;
use trialtap_core::text::printable;

use super::targets::TargetFlags;
use crate::health::Report;
use poller::{PollResult, ReportPoller};
use render::{Page, count};

const MIN_REDRAW_INTERVAL: Duration = Duration::from_millis(250);

/// The arguments of `trialtap status`.
#[derive(clap::Args)]
pub struct StatusArgs {
    /// How to print it
    #[arg(short, long, value_enum, default_value_t = ReportFormat::Text, ignore_case = true)]
    output: ReportFormat,
    /// Show each change until the run has ended; as JSON, one object a line
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    target: TargetFlags,
}

/// The values of `--output`, for `status` and `doctor`.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
}

pub fn run(args: StatusArgs) -> anyhow::Result<ExitCode> {
    super::block_on(async {
        let mut poller = ReportPoller::new(args.target.resolve().await?);
        let report = match poller.poll(!args.watch).await? {
            PollResult::Ready(report) => *report,
            PollResult::Unavailable(why) => bail!(why),
        };
        if args.watch {
            watch(poller, report, args.output).await?;
        } else {
            let text = match args.output {
                ReportFormat::Text => {
                    render::report(&Page::on(&Term::stdout()), &report, Timestamp::now())
                }
                ReportFormat::Json => serde_json::to_string_pretty(&report)? + "\n",
            };
            io::stdout().write_all(text.as_bytes())?;
        }
        Ok(ExitCode::SUCCESS)
    })
}

/// Prints `report`, and then each later one that differs, until the run has ended. On a terminal,
/// text is drawn over the text before it.
async fn watch(
    mut poller: ReportPoller,
    mut report: Report,
    format: ReportFormat,
) -> anyhow::Result<()> {
    let terminal = Term::stdout();
    let redraws = format == ReportFormat::Text && terminal.is_term();
    let mut shown = String::new();
    // Why the latest poll gave no report, if it gave none.
    let mut trouble = None;
    // A pipe gets the text again only when the report has changed, not when a duration has grown.
    let mut now = Timestamp::now();
    loop {
        let mut text = match format {
            ReportFormat::Json => serde_json::to_string(&report)? + "\n",
            ReportFormat::Text => render::report(&Page::on(&terminal), &report, now),
        };
        if redraws && !report.state.has_ended() {
            text = fit_to_screen(terminal.size(), &text, trouble.as_deref());
        }
        if text != shown {
            if redraws {
                terminal.clear_last_lines(shown.lines().count())?;
            } else if format == ReportFormat::Text && !shown.is_empty() {
                writeln!(io::stdout())?;
            }
            write!(io::stdout(), "{text}")?;
            shown = text;
        }
        if report.state.has_ended() {
            return Ok(());
        }
        tokio::time::sleep(poller.default_interval().max(MIN_REDRAW_INTERVAL)).await;
        match poller.poll(false).await? {
            PollResult::Ready(next) => {
                if redraws || report != *next {
                    now = Timestamp::now();
                    report = *next;
                }
                trouble = None;
            }
            PollResult::Unavailable(why) => {
                let why = printable(&why).into_owned();
                if !redraws && trouble.as_ref() != Some(&why) {
                    writeln!(io::stderr(), "{why}")?;
                }
                trouble = Some(why);
            }
        }
    }
}

/// Cuts text to the screen's size, with `trouble` as its first line. Only what is on the screen
/// can be drawn over, so no line may wrap and none may scroll off.
fn fit_to_screen((rows, columns): (u16, u16), text: &str, trouble: Option<&str>) -> String {
    // The cursor takes the last row.
    let room = usize::from(rows).saturating_sub(1).max(1);
    let mut lines: Vec<_> = trouble.into_iter().chain(text.lines()).map(str::to_owned).collect();
    if lines.len() > room {
        let kept = room - 1;
        let hidden = count(lines.len() - kept, "more line");
        lines.truncate(kept);
        lines.push(format!("and {hidden}, which status shows without --watch"));
    }
    let cut = |line: &String| console::truncate_str(line, columns.into(), "…").into_owned() + "\n";
    lines.iter().map(cut).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_do_not_fit_the_screen_are_counted() {
        assert_eq!(fit_to_screen((24, 80), &"x\n".repeat(23), None), "x\n".repeat(23));
        let expected = format!(
            "away\n{}and 9 more lines, which status shows without --watch\n",
            "x\n".repeat(21)
        );
        assert_eq!(fit_to_screen((24, 80), &"x\n".repeat(30), Some("away")), expected);
    }
}
