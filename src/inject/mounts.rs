//! The volumes that a pod gains, and where the training container and the collector see them.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use serde::Serialize;

use super::plan::Checkpoints;
use super::pod::{Container, Mount, Pod, Text, Variable};
use super::{COLLECTOR, Code, Note, SHARED_DIR};
use crate::spec::Source;
use crate::text::clip;

/// An empty volume on one of these would break nearly any image.
const SYSTEM_DIRECTORIES: &str = "/ /bin /etc /lib /lib64 /opt /opt/conda /run /sbin /usr /usr/bin /usr/lib /usr/lib64 \
    /usr/local /usr/local/bin /usr/local/lib /usr/sbin /usr/share /var /var/lib /var/run";
/// Nothing can be mounted at or below these.
const KERNEL_DIRECTORIES: [&str; 3] = ["/dev", "/proc", "/sys"];
const MAX_VARIABLES: usize = 16;
/// Longer words are not looked at as paths: the work grows with the square of their length.
const MAX_WORD_BYTES: usize = 256;
const SCRIPT_ENDINGS: [&str; 6] = [".py", ".sh", ".ipynb", ".R", ".jl", ".jar"];

/// What is to be added.
pub struct Mounts<'a> {
    pod: &'a Pod<'a>,
    container: &'a Container<'a>,
    pub volumes: Vec<Volume>,
    pub training: Vec<Mount<'a>>,
    pub collector: Vec<Mount<'a>>,
    /// The training container's variables that the collector's mounts refer to.
    pub variables: Vec<&'a Variable<'a>>,
}

#[derive(Serialize)]
pub struct Volume {
    name: String,
    #[serde(flatten)]
    kind: VolumeKind,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum VolumeKind {
    EmptyDir {},
    PersistentVolumeClaim { claim_name: String },
}

/// A file or directory source, and the directory that holds it.
pub struct SharedDirectory {
    source: PathBuf,
    directory: PathBuf,
}

impl SharedDirectory {
    pub fn of(source: Option<&Source>) -> Result<Option<Self>, Note> {
        let Some(kind @ (Source::File(text) | Source::Directory(text))) = source else {
            return Ok(None);
        };
        let source: PathBuf = Path::new(text).components().collect();
        let refuse = |cause: &str| {
            Err(Code::BadSource.with(format!("the source `{}` {cause}", clip(text, 200))))
        };
        if !source.is_absolute() || source.components().any(|part| part == Component::ParentDir) {
            return refuse(
                "is not valid: use `stdout`, an absolute path without `..`, or http://localhost:PORT/PATH",
            );
        }
        if text.contains(char::is_control) || text.len() > 1024 {
            return refuse(
                "is not valid: use one path of at most 1024 bytes, without control characters",
            );
        }
        if source.starts_with(SHARED_DIR) {
            return refuse("is in trialtap's own directory: use another, such as /metrics");
        }
        let parent = source.parent().filter(|_| matches!(kind, Source::File(_)));
        Ok(Some(Self { directory: parent.unwrap_or(&source).to_owned(), source }))
    }
}

fn point<'a>(mount: &'a Mount) -> &'a Path {
    Path::new(&*mount.mount_path)
}

impl<'a> Mounts<'a> {
    pub fn new(pod: &'a Pod, container: &'a Container) -> Self {
        Self {
            pod,
            container,
            volumes: Vec::new(),
            training: Vec::new(),
            collector: Vec::new(),
            variables: Vec::new(),
        }
    }

    /// Adds a volume under its usual name, or with a number if the pod has one of that name.
    fn add_volume(&mut self, usual: &str, kind: VolumeKind) -> String {
        let names =
            self.pod.spec.volumes.iter().flatten().filter_map(|volume| volume.name.as_deref());
        let taken: HashSet<_> = names.filter(|name| name.starts_with(usual)).collect();
        let (mut name, mut number) = (usual.to_owned(), 1);
        while taken.contains(name.as_str()) {
            number += 1;
            name = format!("{usual}-{number}");
        }
        self.volumes.push(Volume { name: name.clone(), kind });
        name
    }

    fn mounted_at(&self, path: &Path) -> Option<&Mount<'a>> {
        self.container.mounts().iter().chain(&self.training).find(|mount| point(mount) == path)
    }

    pub fn add_run_directory(&mut self, wrapped: bool) -> Result<(), Note> {
        let mount = Mount::new(self.add_volume("trialtap", VolumeKind::EmptyDir {}), SHARED_DIR);
        if wrapped {
            if let Some(own) =
                self.container.mounts().iter().find(|own| point(own).starts_with(SHARED_DIR))
            {
                let message = format!(
                    "the launcher needs {SHARED_DIR}: mount the volume `{}` elsewhere",
                    own.name
                );
                return Err(Code::NameTaken.with(message));
            }
            self.training.push(mount.clone());
        }
        self.collector.push(mount);
        Ok(())
    }

    pub fn add_checkpoints(
        &mut self,
        Checkpoints { claim, sub_path, mount_path }: Checkpoints<'a>,
    ) -> Result<(), Note> {
        if let Some(own) = self.mounted_at(Path::new(mount_path)) {
            let message = format!(
                "the volume `{}` is mounted at `suggestion_trial_dir`: move one of them",
                own.name
            );
            return Err(Code::NameTaken.with(message));
        }
        let volume = self.add_volume(
            "suggestion-volume",
            VolumeKind::PersistentVolumeClaim { claim_name: claim },
        );
        self.training.push(Mount {
            sub_path: Some(Text(sub_path.into())),
            ..Mount::new(volume, mount_path)
        });
        Ok(())
    }

    /// Shows the source to the collector through the pod's own volume if it is in one, or else through a new one.
    pub fn reach(
        &mut self,
        shared: &SharedDirectory,
        warnings: &mut Vec<Note>,
    ) -> Result<(), Note> {
        let own = self.container.mounts();
        let holding = own.iter().filter(|mount| shared.source.starts_with(point(mount)));
        if let Some(innermost) = holding.max_by_key(|mount| point(mount).components().count()) {
            return self.mirror(innermost);
        }
        self.cover(shared, warnings)?;
        own.iter()
            .filter(|mount| point(mount).starts_with(&shared.source))
            .try_for_each(|mount| self.mirror(mount))
    }

    fn mirror(&mut self, mount: &'a Mount) -> Result<(), Note> {
        let refuse = |cause: String| {
            Code::BadSource.with(format!("the source is in the volume `{}`, {cause}", mount.name))
        };
        if Path::new(COLLECTOR).starts_with(point(mount)) {
            return Err(refuse(format!(
                "which would hide the collector's {COLLECTOR}: use another directory"
            )));
        }
        let references = mount.sub_path_expr.as_deref().unwrap_or_default().split("$(").skip(1);
        for name in references.filter_map(|rest| Some(rest.split_once(')')?.0)) {
            if self.variables.iter().any(|known| *known.name == *name) {
                continue;
            }
            if self.variables.len() == MAX_VARIABLES {
                return Err(refuse(format!(
                    "whose `subPathExpr` has too many variables: use at most {MAX_VARIABLES}"
                )));
            }
            let stands_alone = |variable: &&Variable| {
                variable.value.is_none_or(|value| !value.get().contains("$("))
            };
            let variable = self.container.variable(name).filter(stands_alone).ok_or_else(|| {
                refuse(format!("whose `subPathExpr` needs $({name}): define it in `env`, without other variables"))
            })?;
            self.variables.push(variable);
        }
        self.collector.push(Mount { read_only: Some(true), ..mount.clone() });
        Ok(())
    }

    /// Puts a new, empty volume on the source's directory.
    pub fn cover(
        &mut self,
        shared: &SharedDirectory,
        warnings: &mut Vec<Note>,
    ) -> Result<(), Note> {
        let directory = shared.directory.as_path();
        let shown = directory.to_string_lossy().into_owned();
        let in_kernel = KERNEL_DIRECTORIES.iter().any(|kernel| directory.starts_with(kernel));
        let obstacle = match self.mounted_at(directory) {
            Some(own) => Some(format!("the volume `{}` is mounted there", own.name)),
            None if in_kernel || SYSTEM_DIRECTORIES.split(' ').any(|system| system == shown) => {
                Some("that would break the image".to_owned())
            }
            None => None,
        };
        if let Some(obstacle) = obstacle {
            let better = if in_kernel { Path::new("/") } else { directory }.join("metrics");
            return Err(Code::BadSource.with(format!(
                "the source's directory {shown} must be covered by an empty volume, but {obstacle}: \
                 write the metrics to a subdirectory such as {}",
                better.display()
            )));
        }
        if let Some(hidden) = self.hidden_by(directory) {
            let message = format!(
                "the metrics volume at {} hides {hidden}: use a subdirectory",
                clip(&shown, 40)
            );
            warnings.push(Code::HiddenFiles.with(message));
        }
        let mount = Mount::new(self.add_volume("metrics-volume", VolumeKind::EmptyDir {}), shown);
        self.training.push(mount.clone());
        self.collector.push(mount);
        Ok(())
    }

    /// Something that the container seems to need and that an empty volume on `directory` would hide.
    fn hidden_by(&self, directory: &Path) -> Option<&'static str> {
        let container = self.container;
        let inner: HashSet<_> =
            container.mounts().iter().map(point).filter(|own| own.starts_with(directory)).collect();
        let hidden = |path: &str| {
            path.len() <= MAX_WORD_BYTES
                && Path::new(path).starts_with(directory)
                && !Path::new(path).ancestors().any(|above| inner.contains(above))
        };
        if container.working_dir.as_deref().is_some_and(hidden) {
            return Some("the working directory");
        }
        let words = container.command().iter().chain(container.args());
        let words = words
            .flat_map(|word| word.split([' ', '\t', '\n', ';', '&', '"', '\'']))
            .filter(|word| !word.is_empty());
        let mut before = None;
        for word in words {
            let is_code = matches!(before, None | Some("cd"))
                || SCRIPT_ENDINGS.iter().any(|end| word.ends_with(end));
            if is_code && hidden(word) {
                return Some("code that the command runs");
            }
            before = Some(word);
        }
        None
    }
}
