//! A [`Run`] is one training, with its attempts and their values. Every command starts from one.
//!
//! Each place that a run can be in has a loader: [`directory`] for run directories and saved
//! copies, [`log_file`] for a sidecar's log that was saved, and [`Cluster`] for pods that still
//! exist. A loader gives the report at once. The values are read only on demand, in bounded
//! memory, and from a [`Position`] on. Each way in which they fall short is a [`Gap`].

mod attempt;
mod cluster;
pub mod directory;
mod gap;
pub mod log_file;
mod resumption;
mod sidecar_log;
mod stored_values;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::PathBuf;
use std::{fmt, io};

use serde::Serialize;
use trialtap_metrics::Observation;

use crate::cluster::lookup::Lookup;
use crate::health::{PodView, Report};
pub use attempt::RunAttempt;
pub use cluster::{Cluster, RunObject};
pub use gap::Gap;
use sidecar_log::LogPosition;
pub use sidecar_log::is_logged_value;
use stored_values::{StoredAttempt, ValuesRead};

/// Takes a value, with the name of its run and the number of its attempt. An error ends the
/// reading.
pub type EmitOfRun<'a> = &'a mut dyn FnMut(&str, u64, &Observation) -> io::Result<()>;

pub struct Run {
    pub report: Report,
    /// Why the latest attempt's summary can't be read. The report then tells nothing of the run,
    /// but its values can still be read.
    pub damage: Option<String>,
    place: Place,
}

/// Where a run's values are. Attempts and pods are oldest first.
enum Place {
    Stored(Vec<StoredAttempt>),
    LogFile(PathBuf),
    Cluster(Lookup, Vec<PodView>),
}

/// Which of a run's attempts are read.
#[derive(Clone, Copy, PartialEq)]
pub enum AttemptScope {
    All,
    /// The latest, and those whose work it went on with.
    Resumed,
}

/// How far a run's values have been read. It also fits the same run when that is loaded again.
#[derive(Default)]
pub struct Position {
    /// By the location of an attempt's files.
    stored: HashMap<String, ValuesRead>,
    /// By the name of a pod or a file.
    logs: HashMap<String, LogPosition>,
}

/// A target that gave no run.
#[derive(Serialize)]
pub struct SkippedTarget {
    pub target: String,
    pub cause: String,
    /// False if it is known to have no values, such as a folder of checkpoints among the runs.
    #[serde(skip)]
    pub may_have_values: bool,
}

impl SkippedTarget {
    pub fn new(target: impl ToString, cause: String) -> Self {
        Self { target: target.to_string(), cause, may_have_values: true }
    }

    pub fn without_values(target: impl ToString, cause: String) -> Self {
        Self { may_have_values: false, ..Self::new(target, cause) }
    }
}

impl fmt::Display for SkippedTarget {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} is left out: {}", self.target, self.cause)
    }
}

impl Run {
    /// Emits the values after `position` in order, and moves that past them. Gives the gaps of the
    /// whole run so far. Fails only if `emit` does.
    pub async fn read_values(
        &self,
        scope: AttemptScope,
        position: &mut Position,
        emit: EmitOfRun<'_>,
    ) -> io::Result<Vec<Gap>> {
        let Self { report, place, .. } = self;
        let target = &report.target;
        let mut emit_own = |attempt, value: &Observation| emit(target, attempt, value);
        let gaps = match place {
            Place::Stored(attempts) => {
                stored_values::read(report, attempts, scope, position, &mut emit_own)?
            }
            Place::LogFile(path) => {
                let position = position.logs.entry(target.clone()).or_default();
                log_file::read_values(path, position, &mut emit_own)?
            }
            Place::Cluster(lookup, pods) => {
                cluster::read_values(lookup, report, pods, scope, position, emit).await?
            }
        };
        Ok(gaps.into_iter().map(|gap| gap.within(target)).collect())
    }

    /// Each of the run's attempts, oldest first. An error says why one can't be had.
    pub async fn attempts(&self) -> io::Result<Vec<Result<RunAttempt, String>>> {
        match &self.place {
            Place::Stored(attempts) => {
                Ok(attempts.iter().map(|it| RunAttempt::stored(it, &self.report.target)).collect())
            }
            Place::LogFile(path) => log_file::attempts(path),
            Place::Cluster(lookup, pods) => cluster::attempts(lookup, pods).await,
        }
    }
}
