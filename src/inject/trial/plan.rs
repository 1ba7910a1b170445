//! The plan for a Trial's pod: everything that Katib's own webhook would do to it.

use std::fmt::Display;

use serde_json::Value;

use super::{collects_from, has_sole_reporter};
use crate::inject::annotations::{self, Annotations};
use crate::inject::plan::{Checkpoints, Collection, Collector, Plan};
use crate::inject::pod::{Container, Pod};
use crate::inject::{Code, Context, Note, TRIAL_LABEL, shell_words};
use crate::spec::{
    self, Comparison, Format, MetricNames, Reading, Source, Spec, StopRule, StopRules,
};
use crate::workload::trial::{EarlyStoppingRule, HttpGet};
use crate::workload::{CollectorKind, Trial, Workload};

const EARLY_STOPPING_PORT: u16 = 6788;
/// The others would contradict the Trial's own spec.
const TRIAL_ANNOTATIONS: [&str; 3] = ["format", "shell-join", "wrap"];

fn invalid(field: &str, cause: impl Display) -> Note {
    Code::BadTrial.with(format!("the Trial's `{field}`: {cause}"))
}

pub fn plan<'a>(
    trial: &'a Trial,
    pod: &Pod,
    context: Context<'a>,
    warnings: &mut Vec<Note>,
) -> Result<Plan<'a>, Note> {
    let labels = trial.metadata.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let container = pod.container(&trial.spec.primary_container_name);
    if container.is_none() && trial.is_primary_pod(|key| pod.label(key)) {
        return Err(Code::NoSuchContainer.with(format!(
                "the Trial's `primaryContainerName` is `{}`, and the pod has no such container: use one of {}",
                &trial.spec.primary_container_name,
                pod.container_names()
            )));
    }
    let collection = container.filter(|_| collects_from(trial, pod)).map(|container| {
        let collector = collector(trial, pod, container, context, warnings)?;
        Ok(Collection { container, collector, checkpoints: checkpoints(trial, context) })
    });
    Ok(Plan {
        labels: labels.chain([(TRIAL_LABEL, trial.name())]).collect(),
        trial_variable: container,
        collection: collection.transpose()?,
    })
}

fn collector<'a>(
    trial: &'a Trial,
    pod: &Pod,
    index: usize,
    context: Context,
    warnings: &mut Vec<Note>,
) -> Result<Collector<'a>, Note> {
    let training = &pod.spec.containers[index];
    let (collector, given) =
        (&trial.spec.metrics_collector.collector, &trial.spec.metrics_collector.source);
    let file = &given.file_system_path;
    let path_or = |default: &str| {
        if file.path.is_empty() { default.to_owned() } else { file.path.clone() }
    };
    let (source, format) = match collector.kind {
        CollectorKind::StdOut => (Source::Stdout, Format::Katib),
        CollectorKind::File => {
            let format =
                if file.format.eq_ignore_ascii_case("JSON") { Format::Json } else { Format::Katib };
            (Source::File(path_or("/var/log/katib/metrics.log")), format)
        }
        CollectorKind::TensorFlowEvent => {
            (Source::Directory(path_or("/var/log/katib/tfevent/")), Format::Tensorboard)
        }
        CollectorKind::PrometheusMetric => {
            (endpoint(&given.http_get, training)?, Format::Prometheus)
        }
        CollectorKind::Custom if collector.custom_collector["name"].is_string() => {
            let source = if file.kind == "File" { Source::File } else { Source::Directory };
            let source = (!file.path.is_empty()).then(|| source(file.path.clone()));
            return Ok(Collector::Custom { container: &collector.custom_collector, source });
        }
        CollectorKind::Custom => {
            return Err(invalid("customCollector", "give a container, with a name"));
        }
        CollectorKind::Push | CollectorKind::Unknown => {
            let valid = "use StdOut, File, TensorFlowEvent, PrometheusMetric, Custom or Push";
            return Err(invalid("metricsCollector.collector.kind", valid));
        }
    };

    let annotations = Annotations::of(pod, warnings)?;
    for name in annotations.names().filter(|name| !TRIAL_ANNOTATIONS.contains(name)) {
        let message = format!(
            "annotation trialtap.dev/{name} has no effect on a Trial: the Experiment decides this"
        );
        warnings.push(Code::IgnoredAnnotation.with(message));
    }
    if annotations.switch("wrap")? == Some(false) {
        let cause =
            r#"a Trial reports only on a known success, which needs the launcher: remove "false""#;
        return Err(annotations::invalid("wrap", cause));
    }
    let shell_join = match annotations.switch("shell-join")? {
        Some(chosen) => chosen,
        // Katib doesn't join the words of these Trials.
        None if format == Format::Prometheus => false,
        None if context.settings.shell_join => true,
        None => {
            warnings.extend(shell_words::warning(training));
            false
        }
    };

    let stop = stop_rules(trial)?;
    if !stop.is_empty()
        && let Err(cause) = pod.stays_stopped(index)
    {
        return Err(invalid("earlyStoppingRules", cause));
    }
    // Katib's collectors of other formats pay no heed to filters.
    let patterns = given.filter.metrics_format.iter().filter(|_| format == Format::Katib);
    let patterns: Vec<_> = patterns.map(String::as_str).collect();
    let filters = annotations::filters(&patterns, warnings)
        .map_err(|error| invalid("metricsFormat", error))?;
    let reading = Reading::new(
        names(trial, &stop)?,
        source,
        annotations.parse("format")?.unwrap_or(format),
        filters,
    );
    let mut spec = Spec::new(reading.map_err(|error| annotations::invalid("format", error))?);
    (spec.trial, spec.stop) = (Some(destination(trial, context)?), stop);
    Ok(Collector::Sidecar { spec: Box::new(spec), shell_join })
}

fn names(trial: &Trial, stop: &StopRules) -> Result<MetricNames, Note> {
    let objective = &trial.spec.objective;
    if objective.objective_metric_name.trim().is_empty() {
        return Err(invalid("objective.objectiveMetricName", "name a metric"));
    }
    let names =
        [&objective.objective_metric_name].into_iter().chain(&objective.additional_metric_names);
    let names = MetricNames::try_from(names.cloned().collect::<Vec<_>>());
    names.and_then(|names| stop.extend_names(names)).map_err(|error| invalid("objective", error))
}

fn stop_rules(trial: &Trial) -> Result<StopRules, Note> {
    let rules: Result<Vec<_>, _> = trial.spec.early_stopping_rules.iter().map(stop_rule).collect();
    rules.and_then(StopRules::try_from).map_err(|error| invalid("earlyStoppingRules", error))
}

fn destination(trial: &Trial, context: Context) -> Result<spec::KatibTarget, Note> {
    let goal = trial
        .spec
        .objective
        .goal()
        .ok_or_else(|| invalid("objective.type", "use `minimize` or `maximize`"))?;
    let early_stopping = (!trial.spec.early_stopping_rules.is_empty()).then(|| {
            let missing =
                "they need the Suggestion that the label katib.kubeflow.org/experiment names, and there is none";
            let service = suggestion_service(trial, context).ok_or_else(|| invalid("earlyStoppingRules", missing))?;
            Ok(format!("{service}.{}:{EARLY_STOPPING_PORT}", context.namespace))
        });
    let (name, db_manager) = (trial.name().to_owned(), context.settings.db_manager.clone());
    let (early_stopping, sole_reporter) = (early_stopping.transpose()?, has_sole_reporter(trial));
    Ok(spec::KatibTarget { name, goal, db_manager, early_stopping, sole_reporter })
}

/// The name of the Suggestion's Service, and of its volume claim.
fn suggestion_service(trial: &Trial, context: Context) -> Option<String> {
    Some(format!("{}-{}", trial.experiment()?, context.suggestion?.spec.algorithm.algorithm_name))
}

fn checkpoints<'a>(trial: &Trial, context: Context<'a>) -> Option<Checkpoints<'a>> {
    Some(Checkpoints {
        mount_path: context.suggestion?.spec.algorithm.trial_directory.as_deref()?,
        claim: suggestion_service(trial, context)?,
        sub_path: format!("{}/{}", trial.experiment()?, trial.name()),
    })
}

fn stop_rule(rule: &EarlyStoppingRule) -> Result<StopRule, String> {
    let name = rule.name.clone();
    let comparison = match rule.comparison.as_str() {
        "less" => Comparison::Less,
        "greater" => Comparison::Greater,
        "equal" => Comparison::Equal,
        _ => {
            return Err(format!(
                "the rule for `{name}` needs the comparison `less`, `greater` or `equal`"
            ));
        }
    };
    let threshold = rule
        .value
        .trim()
        .parse()
        .map_err(|_| format!("the rule for `{name}` needs a number as value"))?;
    Ok(StopRule { name, comparison, threshold, after: rule.start_step.max(1) })
}

fn endpoint(http_get: &HttpGet, training: &Container) -> Result<Source, Note> {
    let refuse = |cause| invalid("metricsCollector.source.httpGet", cause);
    if http_get.scheme == "HTTPS" {
        return Err(refuse("only plain HTTP on localhost is scraped: remove `scheme`".to_owned()));
    }
    let port = match &http_get.port {
        Value::Null => Some(8080),
        Value::String(name) => name.parse().ok().or_else(|| {
            training
                .ports
                .iter()
                .flatten()
                .find(|port| port.name.as_deref() == Some(name))?
                .container_port
        }),
        number => number.to_string().parse().ok(),
    };
    let port: u16 = port.ok_or_else(|| {
        refuse("`port` must be a number or name a port of the container".to_owned())
    })?;
    let path = if http_get.path.is_empty() { "/metrics" } else { &http_get.path };
    format!("http://localhost:{port}/{}", path.trim_start_matches('/')).parse().map_err(refuse)
}
