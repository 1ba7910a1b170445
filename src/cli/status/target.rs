//! The TARGET of `status` and `wait`: an object in a cluster, or a run directory.

use std::path::{Path, PathBuf};

use crate::cli::Usage;
use crate::cli::kube_flags::{KubeFlags, object_name};
use crate::cluster::lookup::{LogReading, Lookup};
use crate::workload::WorkloadKind;

/// The arguments that name a [`Target`].
#[derive(clap::Args)]
pub struct TargetFlags {
    /// KIND/NAME in a cluster (pod, job, trial, experiment, pytorchjob, trainjob, ...), or a run
    /// directory
    target: PathBuf,
    /// The name, for the form `KIND NAME`
    #[arg(hide = true)]
    name: Option<String>,
    #[command(flatten)]
    kube: KubeFlags,
}

/// The run that a command is asked about.
pub enum Target {
    Directory(PathBuf),
    Cluster(ClusterTarget),
}

/// An object in a cluster, with the means to read it.
pub struct ClusterTarget {
    pub lookup: Lookup,
    /// The API server's address, for messages.
    pub server: String,
    pub kind: &'static WorkloadKind,
    pub name: String,
}

impl TargetFlags {
    /// Works out what the arguments name. For an object in a cluster, also sets up the client.
    pub async fn resolve(&self) -> anyhow::Result<Target> {
        let Some((kind, name)) = self.kind_and_name()? else {
            return Ok(Target::Directory(self.target.clone()));
        };
        let (client, server) = self.kube.connect().await?;
        let namespace = client.default_namespace().to_owned();
        let lookup = Lookup { client, namespace, logs: LogReading::AllPods };
        Ok(Target::Cluster(ClusterTarget { lookup, server, kind, name }))
    }

    /// `None` if the target is a directory. A known kind wins over a directory of the same name,
    /// which the user can select with `./`.
    fn kind_and_name(&self) -> Result<Option<(&'static WorkloadKind, String)>, Usage> {
        let word = self.target.to_string_lossy();
        let (kind, name) = match (&self.name, word.split_once('/')) {
            (Some(name), _) => (&*word, name.as_str()),
            (None, Some((kind, name))) if !kind.is_empty() && !name.contains('/') => (kind, name),
            (None, None) if WorkloadKind::named(&word).is_some() && !self.target.exists() => {
                return Err(Usage(format!("the target needs a name: write {word}/NAME")));
            }
            (None, _) => return Ok(None),
        };
        if let Some(kind) = WorkloadKind::named(kind) {
            return Ok(Some((kind, object_name(name)?)));
        }
        let is_path = self.name.is_none() && (name.is_empty() || Path::new(kind).is_dir());
        if is_path { Ok(None) } else { Err(unknown_kind(kind, name)) }
    }
}

fn unknown_kind(kind: &str, name: &str) -> Usage {
    let kinds: Vec<_> = WorkloadKind::ALL.iter().map(|kind| kind.name.to_lowercase()).collect();
    Usage(format!(
        "`{kind}` is neither a directory nor one of the kinds {}; for a run directory that is yet \
         to be made, write ./{kind}/{name}",
        kinds.join(", ")
    ))
}
