//! The runs that the arguments of `compare` and `export` stand for, wherever they are.

mod pod_values;

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use trialtap_core::text::printable;

use super::kube_flags::KubeFlags;
use super::status::target::{ClusterAccess, is_bare_kind, object_named};
use crate::cluster::lookup::{ClusterRun, RunObject, cause};
use crate::health::Report;
use crate::results::{AttemptScope, Gap, KeptAttempt, SkippedTarget, StoredRun, find_runs};
use pod_values::EmitOfRun;

const OBJECTS_AT_ONCE: usize = 8;
/// One object may have a thousand pods whose logs have to be read.
const OBJECT_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct RunsFlags {
    /// What `status` takes, or a directory of run directories
    #[arg(value_name = "TARGET", required_unless_present = "selector")]
    pub targets: Vec<PathBuf>,
    /// Also take the jobs, Trials and pods with these labels, such as sweep=lr
    #[arg(short = 'l', long)]
    selector: Option<String>,
    #[command(flatten)]
    kube: KubeFlags,
}

pub enum FoundRun {
    Stored(StoredRun),
    Live(ClusterRun),
}

#[derive(Default)]
pub struct FoundRuns {
    pub runs: Vec<FoundRun>,
    pub skipped: Vec<SkippedTarget>,
    cluster: Option<ClusterAccess>,
}

impl FoundRun {
    pub fn report(&self) -> &Report {
        match self {
            Self::Stored(run) => &run.report,
            Self::Live(run) => &run.report,
        }
    }
}

impl RunsFlags {
    /// The runs that can be judged. A target that gives none is named on standard error, and the
    /// others are still read.
    pub async fn find(&self) -> FoundRuns {
        let mut found = self.find_with_damaged().await;
        found.runs.retain(|run| {
            let FoundRun::Stored(StoredRun { report, damage: Some(cause), .. }) = run else {
                return true;
            };
            let skipped = SkippedTarget::new(&report.target, cause.clone());
            warn(&skipped.to_string());
            found.skipped.push(skipped);
            false
        });
        found
    }

    /// As `find`, with the runs that have lost their summary and may still have their values.
    pub async fn find_with_damaged(&self) -> FoundRuns {
        let mut found = FoundRuns::default();
        let (paths, objects) = self.sort_targets(&mut found);
        found.runs.extend(find_runs(&paths, &mut found.skipped).into_iter().map(FoundRun::Stored));
        if !objects.is_empty() || self.selector.is_some() {
            match ClusterAccess::connect(&self.kube).await {
                Ok(cluster) => found.add_from(cluster, objects, self.selector.as_deref()).await,
                Err(error) => found.skip("the cluster", format!("{error:#}")),
            }
        }
        for skipped in &found.skipped {
            warn(&skipped.to_string());
        }
        found
    }

    /// Tells paths from objects. As for kubectl, `job a b` stands for `job/a job/b`.
    fn sort_targets(&self, found: &mut FoundRuns) -> (Vec<PathBuf>, Vec<RunObject>) {
        let (kind, words) = match &self.targets[..] {
            [kind, names @ ..] if is_bare_kind(kind) && !names.is_empty() => (Some(kind), names),
            words => (None, words),
        };
        let mut paths = Vec::new();
        let mut objects = Vec::new();
        for word in words {
            let named = match kind {
                Some(kind) => object_named(kind, Some(&word.to_string_lossy())),
                None => object_named(word, None),
            };
            match named {
                Ok(Some(object)) => objects.push(object),
                Ok(None) => paths.push(word.clone()),
                Err(mistake) => found.skip(word.display(), mistake.0),
            }
        }
        (paths, objects)
    }
}

impl FoundRuns {
    /// Emits a run's values in order, and gives the gaps. Fails only if `emit` does.
    pub async fn read_values(
        &self,
        run: &FoundRun,
        scope: AttemptScope,
        emit: EmitOfRun<'_>,
    ) -> io::Result<Vec<Gap>> {
        let target = &run.report().target;
        let gaps = match (run, &self.cluster) {
            (FoundRun::Stored(run), _) => {
                run.read_values(scope, &mut |attempt, value| emit(target, attempt, value))?
            }
            (FoundRun::Live(run), Some(cluster)) => {
                pod_values::read(&cluster.lookup, run, scope, emit).await?
            }
            (FoundRun::Live(_), None) => Vec::new(),
        };
        Ok(gaps.into_iter().map(|gap| gap.within(target)).collect())
    }

    /// Each of a run's attempts, in every pod. An error says why one can't be had.
    pub async fn kept_attempts(
        &self,
        run: &FoundRun,
    ) -> io::Result<Vec<Result<KeptAttempt, String>>> {
        match (run, &self.cluster) {
            (FoundRun::Stored(run), _) => Ok(run.kept_attempts().collect()),
            (FoundRun::Live(run), Some(cluster)) => {
                pod_values::kept_attempts(&cluster.lookup, run).await
            }
            (FoundRun::Live(_), None) => Ok(Vec::new()),
        }
    }

    fn skip(&mut self, target: impl ToString, cause: String) {
        self.skipped.push(SkippedTarget::new(target, cause));
    }

    async fn add_from(
        &mut self,
        cluster: ClusterAccess,
        mut objects: Vec<RunObject>,
        selector: Option<&str>,
    ) {
        let lookup = &cluster.lookup;
        let nothing = |what| format!("{what} in the namespace {}", lookup.namespace);
        if let Some(selector) = selector {
            let target = format!("-l {selector}");
            match ask(&cluster, lookup.select(selector)).await {
                Ok(selected) if selected.is_empty() => {
                    self.skip(target, nothing("no run has these labels"));
                }
                Ok(selected) => objects.extend(selected),
                Err(cause) => self.skip(target, cause),
            }
        }
        let asked = stream::iter(&objects).map(|object| ask(&cluster, lookup.runs(object)));
        let answers: Vec<_> = asked.buffered(OBJECTS_AT_ONCE).collect().await;
        let mut seen = HashSet::new();
        for (object, answer) in objects.iter().zip(answers) {
            match answer {
                Ok(Some(runs)) if runs.is_empty() => {
                    let cause = "it has no run yet".to_owned();
                    self.skipped.push(SkippedTarget::without_values(object, cause));
                }
                Ok(Some(runs)) => {
                    let new = runs.into_iter().filter(|run| seen.insert(run.report.target.clone()));
                    self.runs.extend(new.map(FoundRun::Live));
                }
                Ok(None) => self.skip(object, nothing("it does not exist")),
                Err(cause) => self.skip(object, cause),
            }
        }
        self.cluster = Some(cluster);
    }
}

async fn ask<T>(
    ClusterAccess { server, .. }: &ClusterAccess,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, String> {
    match tokio::time::timeout(OBJECT_TIMEOUT, request).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(error)) => Err(format!("the API server {server} says: {}", cause(&error))),
        Err(_) => Err(format!("the API server {server} does not answer")),
    }
}

/// A closed standard error is no reason to withhold the result.
pub fn warn(message: &str) {
    let _ = writeln!(io::stderr(), "warning: {}", printable(message));
}
