//! Follows what the launcher measures, and asks it for stacks.

use std::time::{Duration, Instant, SystemTime};

use jiff::{SignedDuration, Timestamp};
use trialtap_core::finding::{Finding, FindingCode};
use trialtap_core::spec::Spec;
use trialtap_core::stacks::StackGroup;
use trialtap_core::usage::UsageReport;
use trialtap_rundir::{Attempt, Entry, TakenStacks};

/// The launcher reports far less often than output can come.
const LOOK_INTERVAL: Duration = Duration::from_millis(900);
/// `Stalled` waits this long for its stacks, since its Event is written only once.
const STACKS_WAIT: Duration = Duration::from_secs(6);
/// While a run is stalled, its stacks are taken again when they are this old.
const STACKS_INTERVAL: SignedDuration = SignedDuration::from_secs(60);

#[derive(Default)]
pub struct Measured {
    /// The launcher's latest report, and when it wrote that.
    usage: Option<(SystemTime, UsageReport)>,
    looked_at: Option<Instant>,
    stall: Option<Stall>,
}

struct Stall {
    began: Instant,
    asked_at: Option<Timestamp>,
    stacks: Option<TakenStacks>,
}

impl Measured {
    pub fn usage(&self) -> Option<&UsageReport> {
        self.usage.as_ref().map(|(_, report)| report)
    }

    /// False if the last look was only a moment ago.
    pub fn look_if_due(&mut self, attempt: &Attempt) -> bool {
        if self.looked_at.is_some_and(|at| at.elapsed() < LOOK_INTERVAL) {
            return false;
        }
        self.looked_at = Some(Instant::now());
        if attempt.modified(Entry::Usage).ok() != self.usage.as_ref().map(|(written, _)| *written) {
            self.read_usage(attempt);
        }
        true
    }

    pub fn read_usage(&mut self, attempt: &Attempt) {
        let written = attempt.modified(Entry::Usage).ok();
        self.usage = written.zip(attempt.read_json(Entry::Usage).ok().flatten());
    }

    /// `is_quiet_rank` for a rank that may print nothing by design. It may be healthy, so it makes do
    /// with the stacks of its ranks, which the launcher takes by itself at little cost.
    pub fn follow_stall(&mut self, attempt: &Attempt, is_stalled: bool, is_quiet_rank: bool) {
        if !is_stalled {
            self.stall = None;
            return;
        }
        let new = || Stall { began: Instant::now(), asked_at: None, stacks: None };
        let stall = self.stall.get_or_insert_with(new);
        let is_recent = |at: Timestamp| Timestamp::now().duration_since(at) < STACKS_INTERVAL;
        let is_wanted = |it: &TakenStacks| match stall.asked_at {
            Some(asked_at) => it.at >= asked_at,
            None => is_quiet_rank && is_recent(it.at),
        };
        stall.stacks = taken_stacks(attempt).filter(is_wanted).or(stall.stacks.take());
        if !stall.asked_at.max(stall.stacks.as_ref().map(|it| it.at)).is_some_and(is_recent) {
            stall.asked_at = Some(Timestamp::now());
            ask_for_stacks(attempt);
        }
    }

    /// The stacks of a stall. None while there is no stall, or they may yet come.
    pub fn stacks_of_stall(&self, attempt: &Attempt) -> Option<&[StackGroup]> {
        let stall = self.stall.as_ref()?;
        // A launcher that samples nothing takes no stacks either.
        let may_come = attempt.has(Entry::Usage) && stall.began.elapsed() < STACKS_WAIT;
        stall.stacks.as_ref().map(|it| &it.groups[..]).or((!may_come).then_some(&[]))
    }

    /// The rule `gpu idle`, and by what, if it is met.
    pub fn met_rule(&self, spec: &Spec) -> Option<String> {
        let limit = spec.fail.gpu_idle?;
        let usage = self.usage().filter(|usage| usage.gpus_idle_seconds >= limit.as_secs_f64())?;
        let figures = usage.latest.gpus.iter().take(8).filter_map(|gpu| {
            let power = gpu.power_watts.map(|watts| format!(" and {watts:.0} W"));
            let percent = gpu.utilization_percent?;
            Some(format!("GPU {} is at {percent:.0}% use{}", gpu.index, power.unwrap_or_default()))
        });
        let (rule, figures) = (spec.fail.gpu_idle_rule()?, Vec::from_iter(figures).join(", "));
        Some(format!("`{rule}` was met: no GPU has done work in that time ({figures})"))
    }

    pub fn findings(&self, spec: &Spec) -> impl Iterator<Item = Finding> {
        let problem = self.usage().and_then(|usage| usage.gpu_problem.as_ref());
        let unmeasured = spec.fail.gpu_idle_rule().zip(problem).map(|(rule, problem)| {
            let message =
                format!("the rule `{rule}` can't act, since not every GPU is measured: {problem}");
            Finding::new(FindingCode::GpuUnmeasured, message)
        });
        self.usage().into_iter().flat_map(|usage| usage.findings.clone()).chain(unmeasured)
    }
}

/// On a full disk there are no stacks.
pub fn ask_for_stacks(attempt: &Attempt) {
    let _ = attempt.create(Entry::StacksWanted);
}

pub fn taken_stacks(attempt: &Attempt) -> Option<TakenStacks> {
    attempt.read_json(Entry::Stacks).ok()?
}
