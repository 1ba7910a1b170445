//! A TARGET on the command line: an object in a cluster, or a run directory.

use std::path::{Path, PathBuf};

use crate::cli::Usage;
use crate::cli::kube_flags::{KubeFlags, object_name};
use crate::cluster::lookup::{LogReading, Lookup, RunObject};
use crate::workload::{KindFamily, WorkloadKind};

/// The arguments that name a [`Target`].
#[derive(clap::Args)]
pub struct TargetFlags {
    /// KIND/NAME in a cluster (pod, job, trial, experiment, pytorchjob, trainjob, ...),
    /// job/NAME:INDEX for one index of a Job, or a run directory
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
    Cluster(Box<ClusterAccess>, RunObject),
}

/// The means to read the objects of one namespace.
pub struct ClusterAccess {
    pub lookup: Lookup,
    /// The API server's address, for messages.
    pub server: String,
}

impl ClusterAccess {
    pub async fn connect(flags: &KubeFlags) -> anyhow::Result<Self> {
        let (client, server) = flags.connect().await?;
        let namespace = client.default_namespace().to_owned();
        Ok(Self { lookup: Lookup { client, namespace, logs: LogReading::AllPods }, server })
    }
}

impl TargetFlags {
    /// Works out what the arguments name. For an object in a cluster, also sets up the client.
    pub async fn resolve(&self) -> anyhow::Result<Target> {
        Ok(match object_named(&self.target, self.name.as_deref())? {
            Some(object) => {
                Target::Cluster(ClusterAccess::connect(&self.kube).await?.into(), object)
            }
            None => Target::Directory(self.target.clone()),
        })
    }
}

/// `None` if the target is a directory. A known kind wins over a directory of the same name, which
/// the user can select with `./`. `name` is the second word of the form `KIND NAME`.
pub fn object_named(target: &Path, name: Option<&str>) -> Result<Option<RunObject>, Usage> {
    let word = target.to_string_lossy();
    let has_own_name = name.is_some();
    let (kind, name) = match (name, word.split_once('/')) {
        (Some(name), _) => (&*word, name),
        (None, Some((kind, name))) if !kind.is_empty() && !name.contains('/') => (kind, name),
        (None, None) if is_bare_kind(target) => {
            return Err(Usage(format!("the target needs a name: write {word}/NAME")));
        }
        (None, _) => return Ok(None),
    };
    if let Some(kind) = WorkloadKind::named(kind) {
        let with_index = name.split_once(':').filter(|_| kind.family == KindFamily::Batch);
        let with_index =
            with_index.and_then(|(name, index)| Some((name, vec![index.parse().ok()?])));
        let (name, indexes) = with_index.unwrap_or((name, Vec::new()));
        return Ok(Some(RunObject { kind, name: object_name(name)?, indexes }));
    }
    let is_path = !has_own_name && (name.is_empty() || Path::new(kind).is_dir());
    if is_path { Ok(None) } else { Err(unknown_kind(kind, name)) }
}

/// Whether the word is a kind with no name, and no file's name either.
pub fn is_bare_kind(word: &Path) -> bool {
    word.to_str().and_then(WorkloadKind::named).is_some() && !word.exists()
}

fn unknown_kind(kind: &str, name: &str) -> Usage {
    let kinds: Vec<_> = WorkloadKind::ALL.iter().map(|kind| kind.name.to_lowercase()).collect();
    Usage(format!(
        "`{kind}` is neither a directory nor one of the kinds {}; for a run directory that is yet \
         to be made, write ./{kind}/{name}",
        kinds.join(", ")
    ))
}
