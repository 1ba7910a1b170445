//! What `status` and `wait` look at, and one look at it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{anyhow, bail};

use crate::cli::Usage;
use crate::cli::kube_flags::{KubeFlags, object_name};
use crate::cluster::lookup::{Lookup, cause};
use crate::health::{Kind, Report};
use crate::rundir::RunDir;

const LOOK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct TargetFlags {
    /// KIND/NAME in a cluster (pod, job, trial, experiment, pytorchjob, trainjob, ...), or a run directory
    target: PathBuf,
    /// The name, for the form `KIND NAME`
    #[arg(hide = true)]
    name: Option<String>,
    #[command(flatten)]
    kube: KubeFlags,
}

enum Target {
    Directory(PathBuf),
    Cluster { lookup: Lookup, server: String, kind: &'static Kind, name: String },
}

pub struct Follower {
    target: Target,
    has_seen: bool,
}

pub enum Look {
    Seen(Box<Report>),
    /// Why there is no report now, though there may be one later.
    Unseen(String),
}

impl TargetFlags {
    pub async fn follower(&self) -> anyhow::Result<Follower> {
        let target = match self.object()? {
            None => Target::Directory(self.target.clone()),
            Some((kind, name)) => {
                let (client, server) = self.kube.connect().await?;
                let lookup =
                    Lookup { namespace: client.default_namespace().to_owned(), client, live: true };
                Target::Cluster { lookup, server, kind, name }
            }
        };
        Ok(Follower { target, has_seen: false })
    }

    /// A known kind wins over a directory of the same name, which `./` selects.
    fn object(&self) -> Result<Option<(&'static Kind, String)>, Usage> {
        let word = self.target.to_string_lossy();
        let (kind, name) = match (&self.name, word.split_once('/')) {
            (Some(name), _) => (&*word, name.as_str()),
            (None, Some((kind, name))) if !kind.is_empty() && !name.contains('/') => (kind, name),
            (None, None) if Kind::named(&word).is_some() && !self.target.exists() => {
                return Err(Usage(format!("the target needs a name: write {word}/NAME")));
            }
            (None, _) => return Ok(None),
        };
        match Kind::named(kind) {
            Some(kind) => Ok(Some((kind, object_name(name)?))),
            None if self.name.is_none() && (name.is_empty() || Path::new(kind).is_dir()) => {
                Ok(None)
            }
            None => {
                let kinds: Vec<_> = Kind::ALL.iter().map(|kind| kind.name.to_lowercase()).collect();
                let fix =
                    format!("for a run directory that is yet to be made, write ./{kind}/{name}");
                Err(Usage(format!(
                    "`{kind}` is neither a directory nor one of the kinds {}; {fix}",
                    kinds.join(", ")
                )))
            }
        }
    }
}

impl Follower {
    /// How often to look, unless the user says otherwise.
    pub fn usual_interval(&self) -> Duration {
        match self.target {
            Target::Directory(_) => Duration::from_millis(100),
            Target::Cluster { .. } => Duration::from_secs(1),
        }
    }

    /// Fails only where another look would not help.
    pub async fn look(&mut self) -> anyhow::Result<Look> {
        let report = match &self.target {
            Target::Directory(path) => match (RunDir::at(path).report(), path.display()) {
                (Ok(summary), shown) => {
                    let mut report = Report::of_directory(shown.to_string(), &summary);
                    if summary.attempt == 0
                        && let (Some(finding), Some(run)) =
                            (report.findings.first_mut(), RunDir::at(path).nearby())
                    {
                        finding.message += &format!(": did you mean {}?", run.display());
                    }
                    report
                }
                (Err(error), path) if error.kind() != ErrorKind::NotFound => {
                    bail!("{path} can't be read as a run directory: {error}")
                }
                (Err(_), path) if self.has_seen => bail!("{path} was deleted"),
                (Err(_), path) => {
                    let job = object_name(&path.to_string())
                        .map(|name| format!("; for a Job, write job/{name}"));
                    let job = job.unwrap_or_default();
                    return Ok(Look::Unseen(format!(
                        "the run directory {path} does not exist{job}"
                    )));
                }
            },
            Target::Cluster { lookup, server, kind, name } => {
                let (target, namespace) =
                    (format!("{}/{name}", kind.name.to_lowercase()), &lookup.namespace);
                match tokio::time::timeout(LOOK_TIMEOUT, lookup.report(kind, name)).await {
                    Ok(Ok(Some(report))) => report,
                    Ok(Ok(None)) if self.has_seen => bail!("{target} was deleted"),
                    Ok(Ok(None)) => bail!("there is no {target} in the namespace {namespace}"),
                    Ok(Err(error)) if self.is_lasting(&error) => {
                        return Err(anyhow!(cause(&error)));
                    }
                    Ok(Err(error)) => {
                        return Ok(Look::Unseen(format!(
                            "the API server {server} fails: {}",
                            cause(&error)
                        )));
                    }
                    Err(_) => {
                        return Ok(Look::Unseen(format!(
                            "the API server {server} does not answer"
                        )));
                    }
                }
            }
        };
        self.has_seen = true;
        Ok(Look::Seen(Box::new(report)))
    }

    /// An API server that is starting refuses even those whom it served before.
    fn is_lasting(&self, error: &kube::Error) -> bool {
        let refused = match error {
            kube::Error::Api(status) => {
                (400..500).contains(&status.code) && !matches!(status.code, 408 | 429)
            }
            error => matches!(error, kube::Error::Auth(_)),
        };
        refused && !self.has_seen
    }
}
