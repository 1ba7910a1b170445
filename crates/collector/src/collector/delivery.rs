//! The end of an attempt: tells the sinks the outcome, and waits for them as far as is right.

use std::sync::Arc;

use trialtap_core::finding::Finding;
use trialtap_core::summary::{INTERRUPTED_EXIT_CODE, Outcome, Summary, UNDELIVERED_EXIT_CODE};
use trialtap_rundir::{Attempt, Entry};

use super::Collector;
use crate::attempt::AttemptReader;
use crate::launcher_watch::LauncherWatch;
use crate::sink::{Delivery, RunningSink};

impl Collector {
    /// Gives a good result to the required sinks, for as long as the launcher waits for that.
    /// If they don't have it by then, the attempt has failed.
    pub(super) fn deliver_to_required_sinks(
        &mut self,
        reader: &mut AttemptReader,
        launcher: &mut LauncherWatch,
    ) {
        let Self { sinks, publisher, backoff, .. } = self;
        let required: Vec<&RunningSink> =
            sinks.iter().filter(|sink| sink.kind.is_required).collect();
        if required.is_empty() || !reader.outcome().has_result() {
            return;
        }
        let attempt = reader.attempt;
        let first_short_of = |delivery| {
            let mut all = required.iter().map(|&sink| (sink, sink.progress()));
            all.find(|(_, progress)| progress.delivery < delivery)
        };
        // A result that is sent after the launcher has given up would stand beside that of the retry.
        let mut launcher_waits = || {
            launcher.exit().is_some_and(|exit| exit.outcome.has_result())
                && !launcher.is_gone(backoff.is_ending())
        };

        let mut cause = earlier_cause(attempt);
        if launcher_waits() {
            publisher.publish(attempt, sinks, summary_while_waiting(reader, None));
            let ending = reader.end(Arc::new(reader.summary()));
            required.iter().for_each(|sink| sink.tell_ending(&ending));
        }
        let mut published_error = None;
        loop {
            if first_short_of(Delivery::Stored).is_none() && !attempt.has(Entry::Stored) {
                // From here on the launcher keeps the command's status, whatever becomes of later
                // calls.
                let _ = attempt.create(Entry::Stored);
            }
            let Some((sink, progress)) = first_short_of(Delivery::Complete) else {
                // The launcher's long timeout is only for the required sinks.
                let _ = attempt.create(Entry::Reported);
                break;
            };
            if let Some(error) = &progress.error
                && progress.error != published_error
            {
                let finding = Finding::still_delivering(sink.kind.destination, error);
                publisher.publish(attempt, sinks, summary_while_waiting(reader, Some(finding)));
                let _ = attempt.replace(Entry::Undelivered, error.as_bytes());
                cause.clone_from(error);
                published_error.clone_from(&progress.error);
            }
            if !launcher_waits() {
                break;
            }
            sink.await_progress(&progress);
        }
        required.iter().for_each(|sink| sink.close());

        let failed_exit = launcher.exit().filter(|exit| !exit.outcome.has_result());
        let lacking = first_short_of(Delivery::Stored).map(|(sink, _)| sink);
        if failed_exit.is_some_and(|exit| exit.code == INTERRUPTED_EXIT_CODE) {
            reader.fail_undelivered(INTERRUPTED_EXIT_CODE, Finding::interrupted(true));
        } else if failed_exit.is_some() || lacking.is_some() {
            let finding = Finding::result_undelivered(
                lacking.unwrap_or(required[0]).kind.destination,
                &cause,
            );
            reader.fail_undelivered(UNDELIVERED_EXIT_CODE, finding);
        }
    }

    /// Publishes the last summary, and waits for each sink for as long as it advances. Sinks are told
    /// the outcome if the attempt has one. Gives the summary, with a finding for each sink that
    /// stalled.
    pub(super) fn flush_sinks(&mut self, reader: &mut AttemptReader) -> Arc<Summary> {
        self.share_progress(reader);
        let Self { sinks, publisher, .. } = self;
        let mut summary = reader.summary();
        let own_findings = summary.findings.clone();
        summary.findings.extend(sinks.findings());
        let mut summary = Arc::new(summary);
        // `Unknown` may only mean that the sidecar restarts, so it is not told as an ending.
        if !matches!(summary.outcome, Outcome::Running | Outcome::Unknown) {
            let ending = reader.end(summary.clone());
            sinks.iter().for_each(|sink| sink.tell_ending(&ending));
        }
        publisher.publish(reader.attempt, sinks, summary.clone());

        let mut stalled = Vec::new();
        for sink in sinks.iter() {
            // The sidecar may be killed during a long wait, and its last summary must not hide that.
            let tell_of_wait = || {
                let finding = sink.unfinished("they were still on their way");
                Arc::make_mut(&mut summary).findings.push(finding);
                publisher.publish(reader.attempt, sinks, summary.clone());
            };
            if let Err(cause) = sink.catch_up(reader.attempt, tell_of_wait) {
                stalled.push((sink, cause));
            }
        }
        let mut findings: Vec<_> = own_findings.into_iter().chain(sinks.findings()).collect();
        for (sink, cause) in stalled {
            findings.retain(|finding| finding.destination() != Some(sink.kind.destination));
            findings.push(sink.unfinished(&cause));
        }
        if findings != summary.findings {
            Arc::make_mut(&mut summary).findings = findings;
            publisher.publish(reader.attempt, sinks, summary.clone());
            sinks.iter().for_each(|sink| drop(sink.catch_up(reader.attempt, || ())));
        }
        summary
    }
}

/// Why delivery had not succeeded when an earlier collector was killed.
fn earlier_cause(attempt: &Attempt) -> String {
    match attempt.read(Entry::Undelivered) {
        Ok(cause) => String::from_utf8_lossy(&cause).into_owned(),
        Err(_) => "the launcher stopped waiting before the collector had an answer".to_owned(),
    }
}

/// The final values, for `status` to show while the outcome still depends on a required sink.
fn summary_while_waiting(reader: &AttemptReader, finding: Option<Finding>) -> Arc<Summary> {
    let mut summary = Summary { outcome: Outcome::Running, exit_code: None, ..reader.summary() };
    summary.findings.extend(finding);
    Arc::new(summary)
}
