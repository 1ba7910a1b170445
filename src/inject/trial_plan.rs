//! The plan for a Trial's pod: everything that Katib's own webhook would do to it.

use std::fmt::Display;

use serde_json::Value;
use trialtap_core::provenance::Parameters;
use trialtap_core::spec::names::TRIAL_LABEL;
use trialtap_core::spec::settings::{FAIL, FILTERS};
use trialtap_core::spec::{
    Format, KatibTarget, MetricNames, MetricRule, RuleCondition, Source, StopRules,
};

use super::context::PodContext;
use super::decision::{Code, Note};
use super::plan::{CheckpointVolume, CollectorChoice, CollectorPlan, Plan};
use super::pod::{Container, Pod};
use super::trial::collects_from;
use super::{annotations, shell_words};
use crate::workload::trial::{EarlyStoppingRule, HttpGet};
use crate::workload::{CollectorKind, Trial, Workload};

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

/// Makes the plan from the pod's Trial. An error is the cause of a denial.
pub fn plan<'a>(
    trial: &'a Trial,
    pod: &Pod,
    context: PodContext<'a>,
    warnings: &mut Vec<Note>,
) -> Result<Plan<'a>, Note> {
    let container_name = &trial.spec.primary_container_name;
    let container = pod.container(container_name);
    if container.is_none() && trial.is_primary_pod(|key| pod.label(key)) {
        return Err(Code::NoSuchContainer.with(format!(
            "the Trial's `primaryContainerName` is `{container_name}`, and the pod has no such \
             container: use one of {}",
            pod.container_names()
        )));
    }
    if annotations::is_given(pod, &FAIL) {
        check_fail_has_launcher(trial, pod, warnings)?;
    }
    let mut collector = None;
    if let Some(index) = container
        && collects_from(trial, pod)
    {
        let choice = match trial.collector_kind() {
            CollectorKind::Custom => custom_collector(trial)?,
            _ => sidecar(trial, pod, index, context, warnings)?,
        };
        let checkpoints = checkpoint_volume(trial, context);
        collector = Some(CollectorPlan { training_container: index, choice, checkpoints });
    }
    let inherited = trial.metadata.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let labels = inherited.chain([(TRIAL_LABEL, trial.name())]).collect();
    Ok(Plan { labels, trial_name_container: container, collector })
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

fn custom_collector(trial: &Trial) -> Result<CollectorChoice<'_>, Note> {
    let container = &trial.spec.metrics_collector.collector.custom_collector;
    if !container["name"].is_string() {
        return Err(invalid("customCollector", "give a container, with a name"));
    }
    let file = &trial.spec.metrics_collector.source.file_system_path;
    let source = match file.kind.as_str() {
        _ if file.path.is_empty() => None,
        "File" => Some(Source::File(file.path.clone())),
        _ => Some(Source::Directory(file.path.clone())),
    };
    Ok(CollectorChoice::Custom { container, source })
}

/// trialtap's own collector for the container at `index`. The Trial fills in the settings that a
/// labelled pod would give as annotations.
fn sidecar(
    trial: &Trial,
    pod: &Pod,
    index: usize,
    context: PodContext,
    warnings: &mut Vec<Note>,
) -> Result<CollectorChoice<'static>, Note> {
    let training = &pod.spec.containers[index];
    let (source, katib_format) = source_and_format(trial, training)?;
    let mut settings = annotations::of_trial_pod(pod, warnings)?;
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
    Ok(CollectorChoice::Sidecar { spec: Box::new(spec), shell_join })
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

/// `None` unless the search algorithm hands checkpoints from Trial to Trial.
fn checkpoint_volume<'a>(trial: &Trial, context: PodContext<'a>) -> Option<CheckpointVolume<'a>> {
    Some(CheckpointVolume {
        mount_path: context.suggestion?.spec.algorithm.trial_directory.as_deref()?,
        claim: suggestion_service(trial, context)?,
        sub_path: format!("{}/{}", trial.experiment()?, trial.name()),
    })
}
