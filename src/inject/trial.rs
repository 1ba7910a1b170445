//! Injects a Trial's pod: does everything that Katib's own webhook would do to it.

use std::fmt::Display;

use serde_json::Value;
use trialtap_core::provenance::Parameters;
use trialtap_core::spec::names::{SIDECAR, TRIAL_LABEL};
use trialtap_core::spec::settings::{FAIL, FILTERS};
use trialtap_core::spec::{
    Format, KatibTarget, MetricNames, MetricRule, RuleCondition, Source, Spec, StopRules,
};

use super::decision::{Code, Note};
use super::mounts::{Mounts, SourcePath};
use super::patch::Patch;
use super::patcher::{NotPatched, PodPatcher, require_free_name};
use super::pod::{Container, Pod};
use super::sidecar::field_variable;
use super::{PodContext, annotations, shell_words};
use crate::documents;
use crate::workload::trial::{EarlyStoppingRule, HttpGet};
use crate::workload::{CollectorKind, Trial, Workload};

const TRIAL_VARIABLE: &str = "KATIB_TRIAL_NAME";
const EARLY_STOPPING_PORT: u16 = 6788;
// Katib's defaults for a collector's source.
const DEFAULT_FILE: &str = "/var/log/katib/metrics.log";
const DEFAULT_EVENT_DIRECTORY: &str = "/var/log/katib/tfevent/";
const DEFAULT_PORT: u16 = 8080;
const DEFAULT_URL_PATH: &str = "/metrics";

/// The denial for a Trial's field with a bad value.
fn invalid(field: &str, cause: impl Display) -> Note {
    Code::BadTrial.with(format!("the Trial's `{field}`: {cause}"))
}

/// Whether the pod gets a collector. Only then does the Suggestion matter.
pub fn collects_from(trial: &Trial, pod: &Pod) -> bool {
    trial.is_primary_pod(|key| pod.label(key)) && trial.collector_kind() != CollectorKind::Push
}

/// Whether Katib has added a collector under a name that a user's own container could have too.
pub fn has_katib_collector(trial: &Trial, pod: &Pod) -> bool {
    let custom_name = trial.spec.metrics_collector.collector.custom_collector["name"].as_str();
    pod.label(TRIAL_LABEL).is_some() && pod.container(custom_name.unwrap_or(SIDECAR)).is_some()
}

/// Writes the patch that the pod's Trial asks for.
pub(super) fn inject<'a>(
    trial: &'a Trial,
    patcher: &mut PodPatcher<'a>,
) -> Result<Code, NotPatched> {
    let PodPatcher { pod, context, .. } = *patcher;
    let container_name = &trial.spec.primary_container_name;
    let container = pod.container(container_name);
    if container.is_none() && trial.is_primary_pod(|key| pod.label(key)) {
        let message = format!(
            "the Trial's `primaryContainerName` is `{container_name}`, and the pod has no such \
             container: use one of {}",
            pod.container_names()
        );
        return Err(Code::NoSuchContainer.with(message).into());
    }
    if annotations::is_given(pod, &FAIL) {
        check_fail_has_launcher(trial, pod, &mut patcher.warnings)?;
    }
    let inherited = trial.metadata.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    patcher.add_labels(inherited.chain([(TRIAL_LABEL, trial.name())]));
    let Some(index) = container else { return Ok(Code::TrialLabelled) };
    add_name_variable(&mut patcher.patch, pod, index);
    if !collects_from(trial, pod) {
        return Ok(Code::TrialLabelled);
    }
    if trial.collector_kind() == CollectorKind::Custom {
        add_custom_collector(trial, patcher, index)?;
    } else {
        let (spec, shell_join) = sidecar_spec(trial, pod, index, context, &mut patcher.warnings)?;
        patcher.add_sidecar(spec, shell_join, checkpoint_mounts(trial, patcher, index)?)?;
    }
    Ok(Code::Injected)
}

/// Gives the container at `index` its Trial's name in a variable, unless it has that already.
fn add_name_variable(patch: &mut Patch, pod: &Pod, index: usize) {
    let container = &pod.spec.containers[index];
    if container.variable(TRIAL_VARIABLE).is_none() {
        let variable = field_variable(TRIAL_VARIABLE, &format!("labels['{TRIAL_LABEL}']"));
        let has_env = container.env.is_some();
        patch.append(format_args!("/spec/containers/{index}/env"), has_env, &[variable]);
    }
}

/// A pod that is not primary gets only a warning, since it may share its template with one that is.
fn check_fail_has_launcher(trial: &Trial, pod: &Pod, warnings: &mut Vec<Note>) -> Result<(), Note> {
    if trial.collector_kind().reports_by_itself() {
        let cause = "a Trial with a Push or Custom collector has no launcher to end it: remove the \
            annotation, or use a collector such as StdOut";
        return Err(annotations::invalid(FAIL.name, cause));
    }
    if !collects_from(trial, pod) {
        warnings.push(Code::IgnoredAnnotation.with(
            "annotation trialtap.dev/fail has no effect on this pod: only a Trial's primary pods \
             have a launcher",
        ));
    }
    Ok(())
}

/// Adds the container of a `Custom` collector, and a volume that it shares with the one at `index`.
fn add_custom_collector(trial: &Trial, patcher: &mut PodPatcher, index: usize) -> Result<(), Note> {
    let collector = &trial.spec.metrics_collector.collector.custom_collector;
    let Some(name) = collector["name"].as_str() else {
        return Err(invalid("customCollector", "give a container, with a name"));
    };
    let mut mounts = checkpoint_mounts(trial, patcher, index)?;
    let PodPatcher { pod, patch, warnings, .. } = patcher;
    let file = &trial.spec.metrics_collector.source.file_system_path;
    let source = if file.kind == "File" { Source::File } else { Source::Directory };
    if !file.path.is_empty()
        && let Some(path) = SourcePath::of(&source(file.path.clone()))?
    {
        mounts.mount_empty_dir(&path, warnings)?;
    }
    require_free_name(pod, name)?;
    patch.add(format_args!("/spec/containers/-"), collector);

    let own = &collector["volumeMounts"];
    let is_taken = |path: &str| documents::items(own).any(|mount| mount["mountPath"] == path);
    let added: Vec<_> = mounts.collector.iter().filter(|it| !is_taken(&it.mount_path)).collect();
    let last = pod.spec.containers.len();
    patch.append(format_args!("/spec/containers/{last}/volumeMounts"), own.is_array(), &added);
    // The collector must see the training processes. `hostPID` shows them too, and the API server
    // refuses a pod that has both.
    if pod.spec.host_pid != Some(true) {
        patch.add(format_args!("/spec/shareProcessNamespace"), true);
    }
    mounts.add_to(patch);
    Ok(())
}

/// The sidecar's spec for the container at `index`, and whether the launcher joins the command's
/// words. The Trial fills in the settings that a labelled pod would give as annotations.
fn sidecar_spec(
    trial: &Trial,
    pod: &Pod,
    index: usize,
    context: PodContext,
    warnings: &mut Vec<Note>,
) -> Result<(Spec, bool), Note> {
    let training = &pod.spec.containers[index];
    let (source, katib_format) = source_and_format(trial, training)?;
    let mut settings = annotations::read(pod, true, warnings)?;
    if settings.wrap == Some(false) {
        let cause = "a Trial reports only on a known success, which needs the launcher: \
            remove \"false\"";
        return Err(annotations::invalid("wrap", cause));
    }
    let shell_join = match settings.shell_join {
        Some(chosen) => chosen,
        // Katib doesn't join the words of these Trials.
        None if katib_format == Format::Prometheus => false,
        None if context.settings.shell_join => true,
        None => {
            warnings.extend(shell_words::warning(training));
            false
        }
    };

    let stop = stop_rules(trial).map_err(|cause| invalid("earlyStoppingRules", cause))?;
    if !stop.is_empty() {
        pod.check_stays_stopped(index).map_err(|cause| invalid("earlyStoppingRules", cause))?;
    }
    // Katib's collectors of other formats ignore filters.
    if katib_format == Format::Katib {
        let patterns = &trial.spec.metrics_collector.source.filter.metrics_format;
        let patterns: Vec<_> = patterns.iter().map(String::as_str).collect();
        FILTERS
            .read_items(&patterns, &mut settings)
            .map_err(|cause| invalid("metricsFormat", cause))?;
        annotations::warn_of_filters(&settings.filters, warnings);
    }
    settings.metrics = Some(metric_names(trial, &stop)?);
    settings.source = Some(source);
    settings.format = settings.format.or(Some(katib_format));
    settings.stop = Some(stop);

    let spec = settings.into_spec(context.settings.mlflow.as_ref());
    let mut spec = spec.map_err(|clash| annotations::invalid(clash.setting, clash.cause))?;
    let assignments = trial.spec.parameter_assignments.iter().take(Parameters::MAX_GIVEN);
    let mut parameters: Parameters = assignments.map(|it| (&it.name, &it.value)).collect();
    parameters.fill_from(&spec.parameters);
    spec.parameters = parameters.clipped();
    spec.trial = Some(katib_target(trial, pod, context)?);
    Ok((spec, shell_join))
}

/// What Katib's own collector of the Trial's kind would read.
fn source_and_format(trial: &Trial, training: &Container) -> Result<(Source, Format), Note> {
    let given = &trial.spec.metrics_collector.source;
    let file = &given.file_system_path;
    let path_or = |default| text_or(&file.path, default).to_owned();
    match trial.collector_kind() {
        CollectorKind::StdOut => Ok((Source::Stdout, Format::Katib)),
        CollectorKind::File => {
            let is_json = file.format.eq_ignore_ascii_case("JSON");
            let format = if is_json { Format::Json } else { Format::Katib };
            Ok((Source::File(path_or(DEFAULT_FILE)), format))
        }
        CollectorKind::TensorFlowEvent => {
            Ok((Source::Directory(path_or(DEFAULT_EVENT_DIRECTORY)), Format::Tensorboard))
        }
        CollectorKind::PrometheusMetric => {
            let source = endpoint(&given.http_get, training)
                .map_err(|cause| invalid("metricsCollector.source.httpGet", cause))?;
            Ok((source, Format::Prometheus))
        }
        // A pod of the first two kinds gets no sidecar, so only the third comes here.
        CollectorKind::Custom | CollectorKind::Push | CollectorKind::Unknown => {
            let valid = "use StdOut, File, TensorFlowEvent, PrometheusMetric, Custom or Push";
            Err(invalid("metricsCollector.collector.kind", valid))
        }
    }
}

fn text_or<'a>(text: &'a str, default: &'a str) -> &'a str {
    if text.is_empty() { default } else { text }
}

/// The URL on localhost that `httpGet` stands for.
fn endpoint(http_get: &HttpGet, training: &Container) -> Result<Source, String> {
    if http_get.scheme == "HTTPS" {
        return Err("only plain HTTP on localhost is scraped: remove `scheme`".to_owned());
    }
    let port: Option<u16> = match &http_get.port {
        Value::Null => Some(DEFAULT_PORT),
        Value::String(name) => name.parse().ok().or_else(|| training.port(name)),
        number => number.to_string().parse().ok(),
    };
    let port = port.ok_or("`port` must be a number or name a port of the container")?;
    let path = text_or(&http_get.path, DEFAULT_URL_PATH).trim_start_matches('/');
    format!("http://localhost:{port}/{path}").parse()
}

/// The objective, the additional metrics, and those that the rules test.
fn metric_names(trial: &Trial, stop: &StopRules) -> Result<MetricNames, Note> {
    let objective = &trial.spec.objective;
    if objective.objective_metric_name.trim().is_empty() {
        return Err(invalid("objective.objectiveMetricName", "name a metric"));
    }
    let mut names = vec![objective.objective_metric_name.clone()];
    names.extend_from_slice(&objective.additional_metric_names);
    MetricNames::try_from(names)
        .and_then(|names| names.with_metrics_of_rules(stop.metrics()))
        .map_err(|cause| invalid("objective", cause))
}

fn stop_rules(trial: &Trial) -> Result<StopRules, String> {
    let rules: Result<Vec<_>, _> = trial.spec.early_stopping_rules.iter().map(stop_rule).collect();
    StopRules::try_from(rules?)
}

fn stop_rule(rule: &EarlyStoppingRule) -> Result<MetricRule, String> {
    let name = rule.name.clone();
    let condition = match rule.comparison.as_str() {
        "less" => |threshold| RuleCondition::Less { threshold },
        "greater" => |threshold| RuleCondition::Greater { threshold },
        "equal" => |threshold| RuleCondition::Equal { threshold },
        _ => {
            return Err(format!(
                "the rule for `{name}` needs the comparison `less`, `greater` or `equal`"
            ));
        }
    };
    let Ok(threshold) = rule.value.trim().parse() else {
        return Err(format!("the rule for `{name}` needs a number as value"));
    };
    Ok(MetricRule {
        name,
        condition: condition(threshold),
        after: rule.start_step.max(1),
        group: 0,
    })
}

/// Where and how the sidecar reports the Trial's result.
fn katib_target(trial: &Trial, pod: &Pod, context: PodContext) -> Result<KatibTarget, Note> {
    let Some(goal) = trial.spec.objective.goal() else {
        return Err(invalid("objective.type", "use `minimize` or `maximize`"));
    };
    let mut early_stopping = None;
    if !trial.spec.early_stopping_rules.is_empty() {
        let Some(service) = suggestion_service(trial, context) else {
            let cause = "they need the Suggestion that the label katib.kubeflow.org/experiment \
                names, and there is none";
            return Err(invalid("earlyStoppingRules", cause));
        };
        early_stopping = Some(format!("{service}.{}:{EARLY_STOPPING_PORT}", context.namespace));
    }
    Ok(KatibTarget {
        name: trial.name().to_owned(),
        goal,
        db_manager: context.settings.db_manager.clone(),
        early_stopping,
        sole_reporter: trial.is_only_primary_pod(|key| pod.label(key)),
    })
}

/// The name of the Suggestion's Service, which is also that of its volume claim.
fn suggestion_service(trial: &Trial, context: PodContext) -> Option<String> {
    let algorithm = &context.suggestion?.spec.algorithm.algorithm_name;
    Some(format!("{}-{algorithm}", trial.experiment()?))
}

/// The new mounts of the container at `index`. They start with the Suggestion's volume if the search
/// algorithm hands checkpoints from Trial to Trial, as population-based training does.
fn checkpoint_mounts<'a>(
    trial: &Trial,
    patcher: &PodPatcher<'a>,
    index: usize,
) -> Result<Mounts<'a>, Note> {
    let mut mounts = Mounts::new(patcher.pod, index);
    if let Some(suggestion) = patcher.context.suggestion
        && let Some(directory) = &suggestion.spec.algorithm.trial_directory
        && let Some(claim) = suggestion_service(trial, patcher.context)
        && let Some(experiment) = trial.experiment()
    {
        mounts.add_checkpoints(claim, format!("{experiment}/{}", trial.name()), directory)?;
    }
    Ok(mounts)
}
