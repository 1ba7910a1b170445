//! What is to be done to a pod, whoever asked for it, and the patch that does it.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::mounts::{Mounts, SharedDirectory};
use super::patch::{self, Patch};
use super::pod::{Container, Pod};
use super::sidecar::Sidecar;
use super::{
    Code, Context, Decision, INJECTED_LABEL, ImageQuery, LAUNCHER, Note, RUN_DIR, SHARED_DIR,
    SIDECAR,
};
use super::{MAX_TEXT_BYTES, TRIAL_LABEL, TRIAL_SIDECAR, Verdict, budget, image, literal};
use crate::documents;
use crate::spec::{Source, Spec};
use crate::summary;

const TRIAL_VARIABLE: &str = "KATIB_TRIAL_NAME";
/// The kubelet divides this among a pod's containers for their termination messages.
const POD_MESSAGE_BYTES: usize = 12 * 1024;
/// The sidecar, and the two that a service mesh may add after it.
const CONTAINERS_TO_COME: usize = 3;
/// The patch repeats `command`, so this bounds the answer.
const MAX_COMMAND_BYTES: usize = 512 * 1024;

#[derive(Default)]
pub struct Plan<'a> {
    pub labels: Vec<(&'a str, &'a str)>,
    /// The container that is told its Trial's name.
    pub trial_variable: Option<usize>,
    pub collection: Option<Collection<'a>>,
}

pub struct Collection<'a> {
    /// The training container's position.
    pub container: usize,
    pub collector: Collector<'a>,
    pub checkpoints: Option<Checkpoints<'a>>,
}

pub enum Collector<'a> {
    Sidecar {
        spec: Box<Spec>,
        shell_join: bool,
    },
    /// A Trial's own container, and the path that it reads.
    Custom {
        container: &'a Value,
        source: Option<Source>,
    },
}

/// The volume through which population-based training hands checkpoints from Trial to Trial.
pub struct Checkpoints<'a> {
    pub claim: String,
    pub sub_path: String,
    pub mount_path: &'a str,
}

impl Plan<'_> {
    pub fn apply(
        self,
        pod: &Pod,
        context: Context,
        warnings: &mut Vec<Note>,
    ) -> Result<Decision, Note> {
        let mut patch = Patch::new();
        let code = if self.collection.is_some() { Code::Injected } else { Code::TrialLabelled };
        add_labels(&mut patch, pod, &self.labels);
        if let Some(index) = self.trial_variable {
            add_trial_variable(&mut patch, index, &pod.spec.containers[index]);
        }
        let Some(Collection { container: index, collector, checkpoints }) = self.collection else {
            return Ok(Decision::new(code, Verdict::Patch(patch.finish())));
        };
        let training = &pod.spec.containers[index];
        let mut mounts = Mounts::new(pod, training);
        if let Some(checkpoints) = checkpoints {
            mounts.add_checkpoints(checkpoints)?;
        }
        match collector {
            Collector::Custom { container, source } => {
                if let Some(directory) = SharedDirectory::of(source.as_ref())? {
                    mounts.cover(&directory, warnings)?;
                }
                add_custom_collector(&mut patch, pod, container, &mounts)?;
            }
            Collector::Sidecar { mut spec, shell_join } => {
                if image::runs_on_windows(pod) {
                    let message = "this is a Windows pod, and trialtap's launcher and collector run only on Linux";
                    return Err(Code::WindowsPod.with(message));
                }
                let name = if spec.trial.is_some() { TRIAL_SIDECAR } else { SIDECAR };
                require_free_name(pod, name)?;
                mounts.add_run_directory(spec.wrapped)?;
                match SharedDirectory::of(Some(spec.reading.source()))? {
                    Some(directory) if spec.trial.is_some() => {
                        mounts.cover(&directory, warnings)?
                    }
                    Some(directory) => mounts.reach(&directory, warnings)?,
                    None => {}
                }
                if spec.wrapped {
                    let Some(command) = wrapped_command(pod, training, context, shell_join)? else {
                        return Ok(ImageQuery::new(pod, training).into_denial());
                    };
                    patch.add(format_args!("/spec/containers/{index}/command"), command);
                }
                let containers = pod.all_containers().count() + CONTAINERS_TO_COME;
                spec.summary_limit = summary::MAX_BYTES.min(POD_MESSAGE_BYTES / containers);
                let spec = literal(&spec.to_json());
                if spec.len() > MAX_TEXT_BYTES {
                    return Err(Code::TooLarge
                        .with("the metric names, filters and rules take over 128 KiB: use fewer or shorter"));
                }
                let resources = budget::share(pod, context.resources, &mut patch);
                let sidecar = Sidecar::new(name, &spec, pod, training, &mounts, resources, context);
                patch.append(
                    format_args!("/spec/initContainers"),
                    pod.spec.init_containers.is_some(),
                    &[sidecar],
                );
            }
        }
        let has_mounts = training.volume_mounts.is_some();
        patch.append(
            format_args!("/spec/containers/{index}/volumeMounts"),
            has_mounts,
            &mounts.training,
        );
        patch.append(format_args!("/spec/volumes"), pod.spec.volumes.is_some(), &mounts.volumes);
        Ok(Decision::new(code, Verdict::Patch(patch.finish())))
    }
}

fn add_labels(patch: &mut Patch, pod: &Pod, labels: &[(&str, &str)]) {
    let labels = labels.iter().copied().chain([(INJECTED_LABEL, "true")]);
    if pod.metadata.is_none() {
        patch.add(format_args!("/metadata"), json!({}));
    }
    if pod.metadata.as_ref().is_some_and(|metadata| metadata.labels.is_some()) {
        labels.for_each(|(key, value)| {
            patch.add(format_args!("/metadata/labels/{}", patch::escape(key)), value)
        });
    } else {
        patch.add(format_args!("/metadata/labels"), labels.collect::<IndexMap<_, _>>());
    }
}

fn add_trial_variable(patch: &mut Patch, index: usize, container: &Container) {
    if container.variable(TRIAL_VARIABLE).is_none() {
        let field = format!("metadata.labels['{TRIAL_LABEL}']");
        let variable =
            json!({"name": TRIAL_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": field}}});
        patch.append(
            format_args!("/spec/containers/{index}/env"),
            container.env.is_some(),
            &[variable],
        );
    }
}

fn add_custom_collector(
    patch: &mut Patch,
    pod: &Pod,
    collector: &Value,
    mounts: &Mounts,
) -> Result<(), Note> {
    require_free_name(pod, documents::text(&collector["name"]))?;
    patch.add(format_args!("/spec/containers/-"), collector);
    let own = collector["volumeMounts"].as_array();
    let taken = |path: &str| own.into_iter().flatten().any(|mount| mount["mountPath"] == path);
    let added: Vec<_> = mounts.collector.iter().filter(|mount| !taken(&mount.mount_path)).collect();
    patch.append(
        format_args!("/spec/containers/{}/volumeMounts", pod.spec.containers.len()),
        own.is_some(),
        &added,
    );
    // The two exclude each other, and either shows the training processes to the collector.
    if pod.spec.host_pid != Some(true) {
        patch.add(format_args!("/spec/shareProcessNamespace"), true);
    }
    Ok(())
}

fn require_free_name(pod: &Pod, name: &str) -> Result<(), Note> {
    if pod.all_containers().any(|container| *container.name == *name) {
        return Err(Code::NameTaken
            .with(format!("the collector needs the name `{name}`: rename that container")));
    }
    Ok(())
}

/// The launcher, then the container's command. `None` if that is the image's, and the image has not been read.
fn wrapped_command<'a>(
    pod: &Pod,
    training: &'a Container,
    context: Context,
    shell_join: bool,
) -> Result<Option<Vec<Cow<'a, str>>>, Note> {
    let mut words = Vec::from([LAUNCHER, "--dir", RUN_DIR].map(Cow::from));
    if shell_join {
        words.push("--shell-join".into());
    }
    if let Some(trial) = context.trial {
        words.extend([
            "--delivery-timeout".into(),
            context.settings.delivery_timeout_seconds.to_string().into(),
        ]);
        let grace_period = pod.grace_period(training);
        if grace_period != summary::DEFAULT_GRACE_PERIOD_SECONDS {
            words.extend(["--grace-period".into(), grace_period.to_string().into()]);
        }
        let never_restarts = pod.spec.restart_policy.as_deref() == Some("Never");
        if super::trial::leaves_retries_open(trial)
            && never_restarts
            && !context.settings.keep_retries
        {
            words.push("--avoid-255".into());
        }
    }
    words.push("--".into());
    match (training.command(), context.image_command) {
        ([first, ..], _) if **first == *LAUNCHER => {
            let message = format!(
                "`command` runs a program from {SHARED_DIR}: remove everything up to `--` from it"
            );
            return Err(Code::NameTaken.with(message));
        }
        (command, _)
            if command.iter().any(|word| word.len() > MAX_TEXT_BYTES)
                || command.iter().map(|word| word.len()).sum::<usize>() > MAX_COMMAND_BYTES =>
        {
            let message = "`command` is over 512 KiB, or one of its words over 128 KiB: put the script in a file";
            return Err(Code::TooLarge.with(message));
        }
        ([], None) => return Ok(None),
        ([], Some(image)) => words.extend(image.words(training)?.map(|word| literal(word).into())),
        (command, _) => words.extend(command.iter().map(|word| Cow::from(&**word))),
    }
    Ok(Some(words))
}
