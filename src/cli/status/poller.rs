//! Gets the current report on a target, and tells transient errors from lasting ones.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::bail;

use crate::cli::kube_flags::object_name;
use crate::cli::targets::Target;
use crate::cluster::lookup::cause;
use crate::health::Report;
use crate::runs::{Cluster, RunObject, directory};

const POLL_TIMEOUT: Duration = Duration::from_secs(30);

/// Reads one target again and again.
pub struct ReportPoller {
    target: Target,
    /// Whether an earlier poll gave a report. If so, a target that is missing has been deleted.
    has_seen_target: bool,
}

/// The result of a poll that did not fail for good.
pub enum PollResult {
    Ready(Box<Report>),
    /// Why there is no report now, though there may be one later.
    Unavailable(String),
}

impl ReportPoller {
    pub fn new(target: Target) -> Self {
        Self { target, has_seen_target: false }
    }

    /// How often to poll, unless the user says otherwise.
    pub fn default_interval(&self) -> Duration {
        match self.target {
            Target::Directory(_) => Duration::from_millis(100),
            Target::Cluster(..) => Duration::from_secs(1),
        }
    }

    /// Reads the target once. Fails only where polling again would not help.
    pub async fn poll(&mut self) -> anyhow::Result<PollResult> {
        let result = match &self.target {
            Target::Directory(path) => self.poll_directory(path)?,
            Target::Cluster(cluster, object) => self.poll_cluster(cluster, object).await?,
        };
        self.has_seen_target |= matches!(result, PollResult::Ready(_));
        Ok(result)
    }

    fn poll_directory(&self, path: &Path) -> anyhow::Result<PollResult> {
        let loaded = directory::load(path);
        let path = path.display().to_string();
        match loaded {
            Ok(run) => Ok(PollResult::Ready(Box::new(run.report))),
            Err(error) if error.kind() != ErrorKind::NotFound => {
                bail!("{path} can't be read as a run directory: {error}")
            }
            Err(_) if self.has_seen_target => bail!("{path} was deleted"),
            Err(_) => {
                let mut why = format!("the run directory {path} does not exist");
                if let Ok(name) = object_name(&path) {
                    why += &format!("; for a Job, write job/{name}");
                }
                Ok(PollResult::Unavailable(why))
            }
        }
    }

    async fn poll_cluster(
        &self,
        cluster: &Cluster,
        object: &RunObject,
    ) -> anyhow::Result<PollResult> {
        let Cluster { lookup, server } = cluster;
        let Ok(answer) = tokio::time::timeout(POLL_TIMEOUT, cluster.load(object)).await else {
            return Ok(PollResult::Unavailable(format!("the API server {server} does not answer")));
        };
        match answer {
            Ok(Some(run)) => Ok(PollResult::Ready(Box::new(run.report))),
            Ok(None) if self.has_seen_target => bail!("{object} was deleted"),
            Ok(None) => bail!("there is no {object} in the namespace {}", lookup.namespace),
            // A refusal after a success may pass: an API server that is starting refuses everyone.
            Err(error) if is_refusal(&error) && !self.has_seen_target => bail!(cause(&error)),
            Err(error) => {
                let why = format!("the API server {server} fails: {}", cause(&error));
                Ok(PollResult::Unavailable(why))
            }
        }
    }
}

/// Whether the request or its credentials are at fault, and not the server's load or the network.
fn is_refusal(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(status) => {
            (400..500).contains(&status.code) && !matches!(status.code, 408 | 429)
        }
        kube::Error::Auth(_) => true,
        _ => false,
    }
}
