//! Checks a plan against its pod, and writes the patch that carries it out.

use indexmap::IndexMap;
use serde_json::{Value, json};
use trialtap_core::provenance::masked_command;
use trialtap_core::spec::Spec;
use trialtap_core::spec::names::{INJECTED_LABEL, SIDECAR, TRIAL_LABEL, TRIAL_SIDECAR};
use trialtap_core::summary;

use super::context::PodContext;
use super::decision::{Code, Decision, Note, Verdict};
use super::image::{self, ImageQuery};
use super::launcher::LauncherChoices;
use super::mounts::{Mounts, SourcePath, check_source_text};
use super::patch::{self, Patch};
use super::plan::{CollectorChoice, CollectorPlan, Plan};
use super::pod::{Container, Pod};
use super::sidecar::SidecarContainer;
use super::words::{MAX_TEXT_BYTES, escape_dollars};
use super::{destinations, launcher, resources, save, several_pods};
use crate::documents;

const TRIAL_VARIABLE: &str = "KATIB_TRIAL_NAME";
/// The kubelet divides this among a pod's containers for their termination messages.
const POD_MESSAGE_BYTES: usize = 12 * 1024;
/// The sidecar, and the two containers that a service mesh may add after it.
const CONTAINERS_TO_COME: usize = 3;
const MAX_SPEC_COMMAND_BYTES: usize = 2048;

/// What comes of asking for a decision on a pod.
#[derive(Debug)]
pub enum Answer {
    Decided(Decision),
    /// The training container has no `command`, so the launcher needs that of its image. Ask again
    /// with [`PodContext::image_command`] set, and the answer will be a decision.
    NeedsImage {
        query: ImageQuery,
        warnings: Vec<Note>,
    },
}

/// Why a plan gave no patch.
enum NotPatched {
    Denial(Note),
    NeedsImage(ImageQuery),
}

impl From<Note> for NotPatched {
    fn from(cause: Note) -> Self {
        Self::Denial(cause)
    }
}

/// A patch that is being written.
struct PodPatcher<'a> {
    pod: &'a Pod<'a>,
    context: PodContext<'a>,
    patch: Patch,
    warnings: Vec<Note>,
}

/// Carries out a plan. `warnings` are those that came up while it was made.
pub fn apply(plan: Plan, pod: &Pod, context: PodContext, warnings: Vec<Note>) -> Answer {
    let code = if plan.collector.is_some() { Code::Injected } else { Code::TrialLabelled };
    let mut patcher = PodPatcher { pod, context, patch: Patch::new(), warnings };
    let result = patcher.add_all(plan);
    let PodPatcher { patch, warnings, .. } = patcher;
    let decision = match result {
        Ok(()) => Decision::new(code, Verdict::Patch(patch.finish())),
        Err(NotPatched::Denial(cause)) => Decision::deny(cause),
        Err(NotPatched::NeedsImage(query)) => return Answer::NeedsImage { query, warnings },
    };
    Answer::Decided(Decision { warnings, ..decision })
}

impl<'a> PodPatcher<'a> {
    fn add_all(&mut self, plan: Plan<'a>) -> Result<(), NotPatched> {
        self.add_labels(&plan.labels);
        if let Some(index) = plan.trial_name_container {
            self.add_trial_variable(index);
        }
        plan.collector.map_or(Ok(()), |collector| self.add_collector(collector))
    }

    fn add_labels(&mut self, labels: &[(&str, &str)]) {
        let labels = labels.iter().copied().chain([(INJECTED_LABEL, "true")]);
        let metadata = self.pod.metadata.as_ref();
        if metadata.is_none() {
            self.patch.add(format_args!("/metadata"), json!({}));
        }
        if metadata.is_some_and(|metadata| metadata.labels.is_some()) {
            for (key, value) in labels {
                self.patch.add(format_args!("/metadata/labels/{}", patch::escape(key)), value);
            }
        } else {
            self.patch.add(format_args!("/metadata/labels"), labels.collect::<IndexMap<_, _>>());
        }
    }

    fn add_trial_variable(&mut self, index: usize) {
        let container = &self.pod.spec.containers[index];
        if container.variable(TRIAL_VARIABLE).is_some() {
            return;
        }
        let field = format!("metadata.labels['{TRIAL_LABEL}']");
        let variable =
            json!({"name": TRIAL_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": field}}});
        let has_env = container.env.is_some();
        self.patch.append(format_args!("/spec/containers/{index}/env"), has_env, &[variable]);
    }

    /// Adds the collector's container, and the volumes that it shares with the training container.
    fn add_collector(&mut self, plan: CollectorPlan<'a>) -> Result<(), NotPatched> {
        let index = plan.training_container;
        let training = &self.pod.spec.containers[index];
        let mut mounts = Mounts::new(self.pod, training);
        if let Some(checkpoints) = plan.checkpoints {
            mounts.add_checkpoints(checkpoints)?;
        }
        match plan.choice {
            CollectorChoice::Custom { container, source } => {
                if let Some(path) = SourcePath::of(source.as_ref())? {
                    mounts.mount_empty_dir(&path, &mut self.warnings)?;
                }
                self.add_custom_collector(container, &mounts)?;
            }
            CollectorChoice::Sidecar { spec, shell_join } => {
                self.add_sidecar(*spec, shell_join, index, &mut mounts)?;
            }
        }
        self.patch.append(
            format_args!("/spec/containers/{index}/volumeMounts"),
            training.volume_mounts.is_some(),
            &mounts.training,
        );
        let has_volumes = self.pod.spec.volumes.is_some();
        self.patch.append(format_args!("/spec/volumes"), has_volumes, &mounts.volumes);
        Ok(())
    }

    /// Adds trialtap's sidecar, and puts the launcher in front of the container at `index`.
    fn add_sidecar(
        &mut self,
        mut spec: Spec,
        shell_join: bool,
        index: usize,
        mounts: &mut Mounts<'a>,
    ) -> Result<(), NotPatched> {
        let Self { pod, context, .. } = *self;
        let training: &Container = &pod.spec.containers[index];
        if image::runs_on_windows(pod) {
            let message =
                "this is a Windows pod, and trialtap's launcher and collector run only on Linux";
            return Err(Code::WindowsPod.with(message).into());
        }
        let name = if spec.trial.is_some() { TRIAL_SIDECAR } else { SIDECAR };
        require_free_name(pod, name)?;
        several_pods::warn(&spec, pod, context.job, &mut self.warnings);

        mounts.add_run_directory(spec.wrapped)?;
        let source = spec.reading.source();
        if spec.wrapped && spec.trial.is_none() {
            source.path().map_or(Ok(()), |(path, _)| check_source_text(path))?;
        } else if let Some(path) = SourcePath::of(Some(source))? {
            // Parallel Trials may share the pod's own volumes, and would read each other's metrics.
            match spec.trial {
                Some(_) => mounts.mount_empty_dir(&path, &mut self.warnings)?,
                None => mounts.share_source(&path, &mut self.warnings)?,
            }
        }
        if let Some(directory) = &spec.save {
            save::check_volume(directory, spec.wrapped, pod, training, mounts, &mut self.warnings)?;
        }

        destinations::prepare(&mut spec, pod, training, context, mounts, &mut self.warnings)?;

        let resources = resources::fit(
            pod,
            &context.settings.sidecar_size,
            context.namespace_limits,
            spec.wrapped,
            &mut self.warnings,
        );
        if spec.wrapped {
            let spool_limit_mib = resources.spool_limit_mib;
            let choices = LauncherChoices { spec: &spec, shell_join, spool_limit_mib };
            let command = launcher::command(pod, training, context, choices)?
                .ok_or_else(|| NotPatched::NeedsImage(ImageQuery::new(pod, training)))?;
            self.patch.add(format_args!("/spec/containers/{index}/command"), command);
        } else {
            spec.command = command_for_spec(training);
        }
        resources.raise_pod_level(&mut self.patch);

        let containers = pod.all_containers().count() + CONTAINERS_TO_COME;
        spec.summary_limit = summary::MAX_BYTES.min(POD_MESSAGE_BYTES / containers);
        let json = escape_dollars(&spec.to_json());
        if json.len() > MAX_TEXT_BYTES {
            let message = "the metric names, filters, rules and parameters take over 128 KiB: \
                use fewer or shorter";
            return Err(Code::TooLarge.with(message).into());
        }
        let image = &context.settings.image;
        let sidecar = SidecarContainer::new(name, image, &json, pod, training, mounts, resources);
        let sidecar = sidecar.fitted_to(&spec, pod);
        let has_init_containers = pod.spec.init_containers.is_some();
        self.patch.append(format_args!("/spec/initContainers"), has_init_containers, &[sidecar]);
        Ok(())
    }

    /// Adds the container of a Trial's `Custom` collector, as Katib would.
    fn add_custom_collector(&mut self, collector: &Value, mounts: &Mounts) -> Result<(), Note> {
        require_free_name(self.pod, documents::text(&collector["name"]))?;
        self.patch.add(format_args!("/spec/containers/-"), collector);

        let own_mounts = &collector["volumeMounts"];
        let is_taken =
            |path: &str| documents::items(own_mounts).any(|mount| mount["mountPath"] == path);
        let added: Vec<_> =
            mounts.collector.iter().filter(|mount| !is_taken(&mount.mount_path)).collect();
        let index = self.pod.spec.containers.len();
        self.patch.append(
            format_args!("/spec/containers/{index}/volumeMounts"),
            own_mounts.is_array(),
            &added,
        );
        // The collector must see the training processes. `hostPID` shows them too, and the API
        // server refuses a pod that has both.
        if self.pod.spec.host_pid != Some(true) {
            self.patch.add(format_args!("/spec/shareProcessNamespace"), true);
        }
        Ok(())
    }
}

/// The masked words of a container that has no launcher. A long script is left out, since the spec
/// is one argument of the sidecar.
fn command_for_spec(training: &Container) -> Vec<String> {
    let words = training.command().iter().chain(training.args());
    if words.clone().map(|word| word.len() + 1).sum::<usize>() > MAX_SPEC_COMMAND_BYTES {
        return Vec::new();
    }
    masked_command(&words.map(|word| word.to_string()).collect::<Vec<_>>())
}

fn require_free_name(pod: &Pod, name: &str) -> Result<(), Note> {
    if pod.all_containers().any(|container| *container.name == *name) {
        let message = format!("the collector needs the name `{name}`: rename that container");
        return Err(Code::NameTaken.with(message));
    }
    Ok(())
}
