//! Puts an attempt's diagnosis together from its output, the launcher's measurements and the stacks.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use trialtap_core::failure::{Cause, Diagnosis, SHM_PATH, Volume};
use trialtap_core::finding::{Finding, FindingCode};
use trialtap_core::spec::Host;
use trialtap_core::summary::ENDED_BY_KILL;
use trialtap_core::text::size;
use trialtap_rundir::{Entry, Exit};

use super::cause::{self, Measurements};
use super::measured::taken_stacks;
use super::{AttemptReader, now_in_millis};

/// Training has survived a kill for lack of memory if it reported a value this much later.
const SURVIVAL: SignedDuration = SignedDuration::from_secs(10);
const CLOSING_FRAME: SignedDuration = SignedDuration::from_secs(2);
/// Older stacks than this, before an error or the end, are of some earlier silence.
const OLDEST_STACKS: SignedDuration = SignedDuration::from_secs(120);

/// A diagnosis, and the lines of output that go with it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Explained {
    pub diagnosis: Diagnosis,
    pub lines: Vec<String>,
}

impl AttemptReader<'_> {
    /// Diagnoses the output so far. With no exit, the command still runs, or its launcher was killed.
    fn explain(&self, exit: Option<Exit>, exit_code: Option<u8>) -> Explained {
        let usage = self.measured.usage();
        let killed_at = usage.and_then(|usage| usage.memory_killed_at);
        let last_value_at = self.state.silence.last_value_at;
        let has_survived = killed_at
            .zip(last_value_at)
            .is_some_and(|(kill, value)| value.duration_since(kill) > SURVIVAL);
        let has_had_kill = exit.map_or(killed_at.is_some(), |exit| exit.ran_out_of_memory);
        // The launcher measures the volumes only after a status other than 0.
        let shm = usage.and_then(|usage| usage.total.shm_limit_bytes);
        let shm =
            shm.map(|size_bytes| Volume { path: SHM_PATH.into(), size_bytes, is_full: false });
        let volumes = self.attempt.read_json(Entry::Volumes).ok().flatten();
        let measured = Measurements {
            exit_code,
            has_run_out_of_memory: has_had_kill && !has_survived,
            may_have_run_out_of_memory: has_had_kill
                || exit.is_some_and(|exit| exit.machine_ran_out_of_memory),
            volumes: volumes.unwrap_or_else(|| Vec::from_iter(shm)),
            is_distributed: self.what_ran.is_distributed(),
        };
        let (mut diagnosis, lines) =
            cause::diagnose(&self.output.keeper.kept().last_lines(), &measured);
        let error_at = self.state.last_error.since().filter(|_| diagnosis.line.is_some());
        diagnosis.at = error_at.or(Some(now_in_millis()));
        diagnosis.is_local = self.spec.host == Host::Local;
        Explained { diagnosis, lines }
    }

    /// Only the last lines, for a failure whose cause is not to be looked for in the output.
    pub(super) fn unexplained(&self) -> Explained {
        let lines = cause::last_lines(&self.output.keeper.kept().last_lines());
        Explained { diagnosis: Diagnosis::default(), lines }
    }

    /// Keeps the diagnosis as it is when the command is told to end. What it prints from then on is
    /// only its answer to TERM.
    pub(super) fn explain_before_term(&mut self) {
        if self.state.explained.is_none() {
            self.state.explained = Some(self.explain(None, None));
        }
    }

    /// Adds the stacks of the silence that the attempt has ended in, if it has ended in one.
    pub(super) fn add_stacks(&mut self) {
        let Some(Explained { diagnosis, .. }) = &mut self.state.explained else { return };
        // A bar prints its last frame again as a timeout ends its loop, and that is no progress.
        let has_timed_out = |(_, end): &(Timestamp, Timestamp)| {
            diagnosis.cause == Some(Cause::Timeout)
                && diagnosis.at.is_some_and(|at| at.duration_since(*end) < CLOSING_FRAME)
        };
        let before_timeout = self.state.silence.last_pause.filter(has_timed_out).unzip().0;
        let last_value_at = before_timeout.or(self.state.silence.last_value_at);
        let was_asked = self.state.has_asked_for_stacks;
        let stacks = taken_stacks(self.attempt).filter(|it| {
            let is_recent = diagnosis.at.is_some_and(|at| at.duration_since(it.at) < OLDEST_STACKS);
            is_recent && (was_asked || Some(it.at) > last_value_at)
        });
        diagnosis.stacks.clear();
        let groups = stacks.map(|it| it.groups).unwrap_or_default();
        if was_asked && diagnosis.names_own_fault() {
            // The stacks show what has kept the command alive after its error.
            diagnosis.stacks = groups;
        } else {
            diagnosis.add_stacks(groups);
        }
    }

    /// Settles the diagnosis of an attempt that has failed, or whose program has died unnoticed.
    pub(super) fn settle_diagnosis(&mut self, exit: Option<Exit>) {
        let mut explained =
            self.explain(exit, Some(exit.map_or(ENDED_BY_KILL as u8, |it| it.code)));
        let diagnosis = &mut explained.diagnosis;
        let usage = self.measured.usage();
        let limit = usage.and_then(|usage| usage.total.memory_limit_bytes);
        let limit =
            limit.map(|bytes| format!("; its limit is {}", size(bytes))).unwrap_or_default();
        // On cgroup v2 the kill takes the launcher too, so its last look is all that tells of it.
        let near_limit = usage.and_then(|usage| usage.memory_near_limit_bytes);
        let message = match near_limit.filter(|_| exit.is_none()) {
            Some(bytes) => {
                *diagnosis =
                    Diagnosis { at: diagnosis.at, ..Diagnosis::of_cause(Cause::HostMemory) };
                format!("the container was killed while it held {}{limit}", size(bytes))
            }
            None if diagnosis.is_local => "the machine ran out of memory".to_owned(),
            None => format!(
                "the container ran out of memory, and one of its processes was killed{limit}"
            ),
        };
        let has_failed = exit.is_none_or(|exit| exit.code != 0);
        if diagnosis.cause == Some(Cause::HostMemory) && has_failed {
            self.state.findings.insert(0, Finding::new(FindingCode::OomKilled, message));
        }
        let may_have_hung = diagnosis.cause.is_some_and(Cause::is_effect);
        self.state.explained = Some(explained);
        if may_have_hung {
            self.add_stacks();
        }
    }
}
