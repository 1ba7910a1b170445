//! `trialtap wait`

use std::collections::HashSet;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use console::Term;
use indicatif::{ProgressBar, ProgressStyle};
use jiff::SignedDuration;

use super::status::render::Page;
use super::status::target::{Look, TargetFlags};
use super::{Usage, duration};
use crate::health::{Finding, Report, State, code};
use crate::text::printable;

/// As `timeout` exits.
const TIMED_OUT: u8 = 124;

#[derive(clap::Args)]
pub struct Args {
    /// The state to wait for [default: succeeded or stopped]
    #[arg(long = "for", value_name = "STATE", value_enum, ignore_case = true)]
    goal: Option<Goal>,
    /// How long to wait, such as 90, 90s, 1500ms or 1m30s [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = duration::signed, allow_hyphen_values = true)]
    timeout: Option<SignedDuration>,
    /// The time between looks [default: 1s for a cluster and 100ms for a directory, or half the timeout if less]
    #[arg(long, value_name = "DURATION", value_parser = duration::signed, allow_hyphen_values = true)]
    poll_interval: Option<SignedDuration>,
    #[command(flatten)]
    target: TargetFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Goal {
    /// Also met by a run that has succeeded or was stopped since
    Running,
    Succeeded,
    Stopped,
    Failed,
}

/// Both are above zero, and the interval is below the timeout. Every back end waits by this.
struct Patience {
    timeout: Option<Duration>,
    interval: Option<Duration>,
}

impl Patience {
    fn new(
        timeout: Option<SignedDuration>,
        interval: Option<SignedDuration>,
    ) -> Result<Self, Usage> {
        let rule = match (timeout, interval) {
            (Some(timeout), _) if !timeout.is_positive() => "--timeout must be above zero",
            (_, Some(interval)) if !interval.is_positive() => "--poll-interval must be above zero",
            (Some(timeout), Some(interval)) if interval >= timeout => {
                "--poll-interval must be below --timeout"
            }
            _ => {
                let [timeout, interval] =
                    [timeout, interval].map(|it| it.map(SignedDuration::unsigned_abs));
                return Ok(Self { timeout, interval });
            }
        };
        let [timeout, interval] =
            [timeout, interval].map(|it| it.map_or("not set".to_owned(), spelled));
        Err(Usage(format!("{rule}: --timeout is {timeout} and --poll-interval is {interval}")))
    }

    fn interval(&self, usual: Duration) -> Duration {
        self.interval
            .unwrap_or_else(|| self.timeout.map_or(usual, |timeout| usual.min(timeout / 2)))
    }
}

/// In the form that the flags read.
fn spelled(duration: SignedDuration) -> String {
    format!(
        "{}{}",
        if duration.is_negative() { "-" } else { "" },
        format!("{:#}", duration.abs()).replace(' ', "")
    )
}

fn is_met(goal: Option<Goal>, state: State) -> bool {
    match goal {
        None => state.has_result(),
        Some(Goal::Running) => state == State::Running || state.has_result(),
        Some(Goal::Succeeded) => state == State::Succeeded,
        Some(Goal::Stopped) => state == State::Stopped,
        Some(Goal::Failed) => state == State::Failed,
    }
}

#[derive(Default)]
struct Latest {
    report: Option<Report>,
    trouble: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let patience = Patience::new(args.timeout, args.poll_interval)?;
    let progress = ProgressBar::new_spinner()
        .with_style(ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}")?);
    let mut latest = Latest::default();
    let in_time = super::block_on(async {
        let following = follow(&args, &patience, &progress, &mut latest);
        tokio::time::timeout(patience.timeout.unwrap_or(Duration::MAX), following)
            .await
            .ok()
            .transpose()
    });
    progress.finish_and_clear();
    let timed_out = in_time?.is_none();

    // The exit status is the answer, so a closed stream must not change it.
    let page = Page::on(&Term::stderr());
    if let Some(timeout) = args.timeout.filter(|_| timed_out) {
        let trouble =
            latest.trouble.map(|why| format!(": {}", printable(&why))).unwrap_or_default();
        let _ = writeln!(io::stderr(), "timed out after {}{trouble}", spelled(timeout));
    }
    let met =
        !timed_out && latest.report.as_ref().is_some_and(|report| is_met(args.goal, report.state));
    if let Some(report) = &latest.report {
        let _ = match met {
            true => writeln!(io::stdout(), "{}", Page::on(&Term::stdout()).headline(report)),
            false => writeln!(io::stderr(), "{}", page.headline(report)),
        };
        let _ = write!(io::stderr(), "{}", page.causes(&report.findings));
    }
    Ok(ExitCode::from(if timed_out { TIMED_OUT } else { u8::from(!met) }))
}

/// Returns when the goal is met, or the run has ended without that.
async fn follow(
    args: &Args,
    patience: &Patience,
    progress: &ProgressBar,
    latest: &mut Latest,
) -> anyhow::Result<()> {
    let mut follower = args.target.follower().await?;
    let page = Page::on(&Term::stderr());
    progress.enable_steady_tick(Duration::from_millis(120));
    let mut told = HashSet::new();
    loop {
        match follower.look().await? {
            Look::Seen(report) => {
                let done = report.state.has_ended() || is_met(args.goal, report.state);
                progress.set_message(format!(
                    "{}  {}",
                    page.headline(&report),
                    printable(&news(&report))
                ));
                // These two say only that there is nothing to show yet.
                let causes = report
                    .findings
                    .iter()
                    .filter(|it| ![code::NOT_STARTED, code::LOG_UNREADABLE].contains(&&*it.code));
                let new = page.causes(causes.filter(|it| told.insert(identity(it))));
                if !done && !new.is_empty() {
                    let _ = progress.suspend(|| writeln!(io::stderr(), "{new}"));
                }
                *latest = Latest { report: Some(*report), trouble: None };
                if done {
                    return Ok(());
                }
            }
            Look::Unseen(why) => {
                if progress.is_hidden() && latest.trouble.as_ref() != Some(&why) {
                    let _ = writeln!(io::stderr(), "still waiting: {}", printable(&why));
                }
                progress.set_message(printable(&why).into_owned());
                latest.trouble = Some(why);
            }
        }
        tokio::time::sleep(patience.interval(follower.usual_interval())).await;
    }
}

/// A disruption is told once for each pod, though its words change as the pod goes and another takes its place.
fn identity(finding: &Finding) -> (String, String) {
    match finding.pod.as_ref().filter(|_| finding.is_disruption()) {
        Some(pod) => (code::DISRUPTED.to_owned(), pod.clone()),
        None => (finding.code.clone(), finding.message.clone()),
    }
}

/// The first metric's latest value, or else what holds the run back.
fn news(report: &Report) -> String {
    let value = report.metrics.first().map(|(name, metric)| format!("{name}={}", metric.latest));
    value.or_else(|| report.findings.last().map(|finding| finding.code.clone())).unwrap_or_default()
}
