//! The last step of a Trial's attempt: its report.

use super::Collection;
use crate::collect::pace::Pace;
use crate::collect::sink::Sinks;
use crate::collect::sink::katib::{self, Courier, Progress};
use crate::collect::watch::Watch;
use crate::finding::{Finding, FindingCode};
use crate::rundir::Entry;
use crate::summary::{INTERRUPTED_EXIT_CODE, Outcome, Summary, UNDELIVERED_EXIT_CODE};

impl Collection<'_> {
    /// Reports a Trial's good result to Katib, for as long as the launcher waits for that.
    pub fn deliver(&mut self, watch: &mut Watch, sinks: &mut Sinks, pace: &mut Pace) {
        let Some(trial) = self.spec.trial.as_ref().filter(|_| self.state.outcome.has_result())
        else {
            return;
        };
        if self.state.delivery == Progress::Delivered {
            return;
        }
        let has_gap = self.reads_output()
            && self.state.findings.iter().any(|own| own.code == FindingCode::OutputDropped);
        let names = self.spec.reading.metrics().as_slice();
        let report = match self.state.tally.has_objective() && !has_gap {
            true => self.state.journal.report(self.attempt, names),
            false => katib::unavailable(names),
        };
        self.state.findings.extend(
            self.state.journal.finding().filter(|lost| !self.state.findings.contains(lost)),
        );
        let stopped = self.state.outcome == Outcome::Stopped;
        let mut courier = Courier::new(trial, report, stopped, self.state.delivery);
        let earlier_cause = self
            .attempt
            .read(Entry::Undelivered)
            .map(|cause| String::from_utf8_lossy(&cause).into_owned());
        let mut cause = earlier_cause.unwrap_or_else(|_| {
            "the launcher stopped waiting before the collector was ready".to_owned()
        });
        self.publish_waiting(None, sinks);
        while watch.exit().is_some_and(|exit| exit.outcome.has_result())
            && !watch.launcher_is_gone(pace.is_ending())
        {
            // Saved before each call, so that a restarted collector knows what may have been sent.
            self.state.delivery = courier.progress();
            self.save();
            match courier.step() {
                // From here on the result is Katib's, whatever becomes of the call that marks an early stop.
                Ok(katib::Step::More) if courier.progress() == Progress::Stored => {
                    let _ = self.attempt.create(Entry::Stored);
                    // Rows that were lost have a finding of their own.
                    self.state.findings.extend(
                        courier.thinning().filter(|_| self.state.journal.finding().is_none()),
                    );
                }
                Ok(katib::Step::More) => {}
                Ok(katib::Step::Delivered(finding)) => {
                    self.state.delivery = courier.progress();
                    self.state.findings.extend(finding);
                    return self.save();
                }
                Err(failure) => {
                    if failure.cause != cause {
                        self.publish_waiting(Some(&failure.cause), sinks);
                        let _ = self.attempt.replace(Entry::Undelivered, failure.cause.as_bytes());
                    }
                    cause = failure.cause;
                    pace.rest_for(failure.retry_after);
                }
            }
        }
        if courier.progress() == Progress::Stored
            && watch.exit().is_some_and(|exit| exit.outcome.has_result())
        {
            self.state.delivery = Progress::Delivered;
            self.state.findings.extend(stopped.then(|| katib::unmarked(&cause)));
            return self.save();
        }
        if watch.exit().is_some_and(|exit| exit.code == INTERRUPTED_EXIT_CODE) {
            (self.state.outcome, self.state.exit_code) =
                (Outcome::Failed, Some(INTERRUPTED_EXIT_CODE));
            self.state.findings.push(Finding::interrupted(true));
            return self.save();
        }
        (self.state.outcome, self.state.exit_code) = (Outcome::Failed, Some(UNDELIVERED_EXIT_CODE));
        let message = format!("training ended well, but its result did not reach Katib: {cause}");
        self.state.findings.push(Finding::new(FindingCode::DeliveryFailed, message));
        self.save();
    }

    /// The final values, for `status` to show while the outcome still depends on Katib.
    fn publish_waiting(&self, obstacle: Option<&str>, sinks: &mut Sinks) {
        let mut summary = Summary { outcome: Outcome::Running, exit_code: None, ..self.summary() };
        let message = |cause| {
            format!("training has ended, and the collector is still trying to reach {cause}")
        };
        summary.findings.extend(
            obstacle.map(|cause| Finding::new(FindingCode::DeliveryFailed, message(cause))),
        );
        sinks.publish(self.attempt, &summary);
    }
}
