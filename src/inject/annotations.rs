//! The `trialtap.dev/` annotations, and the plan for a labelled pod.

use std::fmt::Display;
use std::str::FromStr;

use super::plan::{Collection, Collector, Plan};
use super::pod::Pod;
use super::{Code, MAX_TEXT_BYTES, Note};
use crate::spec::names::PREFIX;
use crate::spec::{Filter, MetricNames, Reading, Source, Spec, StopRules};
use crate::text::clip;

const NAMES: [&str; 8] =
    ["metrics", "container", "source", "format", "filters", "stop", "wrap", "shell-join"];
const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
/// Service meshes may put these first in a pod before trialtap sees it.
const MESH_PROXIES: [&str; 2] = ["istio-proxy", "linkerd-proxy"];
/// What Kubeflow's training jobs call the container that trains.
const FRAMEWORKS: [&str; 6] = ["pytorch", "tensorflow", "xgboost", "paddle", "jax", "mxnet"];

/// The known annotations that have a value, without their prefix.
pub struct Annotations<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Annotations<'a> {
    pub fn of(pod: &'a Pod, warnings: &mut Vec<Note>) -> Result<Self, Note> {
        let mut known = Vec::new();
        for (name, value) in
            pod.annotations().filter_map(|(key, value)| Some((key.strip_prefix(PREFIX)?, value)))
        {
            if !NAMES.contains(&name) {
                warnings.push(unknown(&clip(name, 30)));
            } else if value.len() > MAX_TEXT_BYTES {
                return Err(invalid(name, "the value is over 128 KiB: shorten it"));
            } else if !value.trim().is_empty() {
                known.push((name, value));
            }
        }
        for name in pod
            .label_keys()
            .filter_map(|key| key.strip_prefix(PREFIX))
            .filter(|name| NAMES.contains(name))
        {
            let message =
                format!("{PREFIX}{name} has no effect as a label: move it to `annotations`");
            warnings.push(Code::MisplacedSetting.with(message));
        }
        Ok(Self(known))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| *name)
    }

    fn text(&self, name: &str) -> Option<&'a str> {
        self.0.iter().find(|(known, _)| *known == name).map(|(_, value)| *value)
    }

    pub fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Note> {
        self.text(name).map(|text| text.parse().map_err(|error| invalid(name, error))).transpose()
    }

    pub fn switch(&self, name: &str) -> Result<Option<bool>, Note> {
        let parse = |text: &str| text.trim().to_ascii_lowercase().parse();
        self.text(name)
            .map(parse)
            .transpose()
            .map_err(|_| invalid(name, r#"use "true" or "false""#))
    }
}

fn unknown(name: &str) -> Note {
    let distance = |known: &&str| strsim::damerau_levenshtein(known, &name.to_lowercase());
    let hint = match NAMES.into_iter().min_by_key(distance).filter(|known| distance(known) <= 2) {
        Some(known) => format!("did you mean {PREFIX}{known}?"),
        None if name == "inject" => "it works only as a label".to_owned(),
        None => "it has no effect".to_owned(),
    };
    Code::IgnoredAnnotation.with(format!("unknown annotation {PREFIX}{name}: {hint}"))
}

pub fn invalid(name: &str, cause: impl Display) -> Note {
    Code::BadAnnotation.with(format!("annotation {PREFIX}{name}: {cause}"))
}

/// Compiles filters, and passes on their warnings.
pub fn filters(patterns: &[&str], warnings: &mut Vec<Note>) -> Result<Vec<Filter>, String> {
    // Counted before any is compiled, since compiling is the cost.
    if patterns.len() > Reading::MAX_FILTERS {
        return Err(format!(
            "there are {} filters: use at most {}",
            patterns.len(),
            Reading::MAX_FILTERS
        ));
    }
    let compile = |(pattern, number): (&&str, usize)| {
        let filter: Filter =
            pattern.parse().map_err(|error| format!("filter {number}: {error}"))?;
        warnings.extend(
            filter
                .warning()
                .map(|doubt| Code::DoubtfulFilter.with(format!("filter {number}: {doubt}"))),
        );
        Ok(filter)
    };
    patterns.iter().zip(1..).map(compile).collect()
}

pub fn plan(pod: &Pod, warnings: &mut Vec<Note>) -> Result<Plan<'static>, Note> {
    let annotations = Annotations::of(pod, warnings)?;
    let container = training_container(pod, &annotations, warnings)?;
    let stop: StopRules = annotations.parse("stop")?.unwrap_or_default();
    let names: MetricNames = annotations.parse("metrics")?.unwrap_or_default();
    let names = stop.extend_names(names).map_err(|error| invalid("stop", error))?;
    let source: Source = annotations.parse("source")?.unwrap_or_default();
    let format = annotations.parse("format")?.unwrap_or_default();
    let lines = annotations.text("filters").unwrap_or_default().lines();
    let patterns: Vec<_> = lines.filter(|line| !line.trim().is_empty()).collect();
    let filters = filters(&patterns, warnings).map_err(|error| invalid("filters", error))?;
    let shell_join = annotations.switch("shell-join")?.unwrap_or(false);

    let needs_launcher = if source == Source::Stdout {
        Some("the source `stdout`: set trialtap.dev/source to a file, a directory or a URL")
    } else if !stop.is_empty() {
        Some("stop rules: remove one of the two annotations")
    } else {
        shell_join.then_some("`shell-join`: remove one of the two annotations")
    };
    let wrapped = match (annotations.switch("wrap")?, needs_launcher) {
        (Some(false), Some(need)) => {
            return Err(invalid("wrap", format!(r#""false" doesn't work with {need}"#)));
        }
        (Some(wrap), _) => wrap,
        // The image's entrypoint is not worth a look-up where the collector can do without the launcher.
        (None, need) => need.is_some() || !pod.spec.containers[container].command().is_empty(),
    };
    if !stop.is_empty()
        && let Err(cause) = pod.stays_stopped(container)
    {
        return Err(invalid("stop", cause));
    }

    let clashing = if annotations.text("format").is_some() { "format" } else { "filters" };
    let mut spec = Spec::new(
        Reading::new(names, source, format, filters).map_err(|error| invalid(clashing, error))?,
    );
    (spec.stop, spec.wrapped) = (stop, wrapped);
    let collector = Collector::Sidecar { spec: Box::new(spec), shell_join };
    Ok(Plan {
        collection: Some(Collection { container, collector, checkpoints: None }),
        ..Plan::default()
    })
}

fn training_container(
    pod: &Pod,
    annotations: &Annotations,
    warnings: &mut Vec<Note>,
) -> Result<usize, Note> {
    if let Some(name) = annotations.text("container").map(str::trim) {
        return pod.container(name).ok_or_else(|| {
            let cause = format!(
                "the pod has no container `{}`: use one of {}",
                clip(name, 63),
                pod.container_names()
            );
            Note { code: Code::NoSuchContainer, ..invalid("container", cause) }
        });
    }
    // A default that names no container is passed over, as kubectl does.
    let default = pod.annotations().find(|(key, _)| *key == DEFAULT_CONTAINER);
    if let Some(index) = default.and_then(|(_, name)| pod.container(name)) {
        return Ok(index);
    }
    let names = || pod.spec.containers.iter().map(|container| &*container.name).enumerate();
    let (index, first) =
        names().find(|(_, name)| !MESH_PROXIES.contains(name)).ok_or_else(|| {
            Code::NoSuchContainer.with("the pod has no training container: add one to `containers`")
        })?;
    if let Some((_, likely)) =
        names().find(|(_, name)| FRAMEWORKS.contains(name)).filter(|(at, _)| *at != index)
    {
        let message = format!(
            "metrics are read from `{}`, not `{likely}`: set {PREFIX}container to choose",
            clip(first, 40)
        );
        warnings.push(Code::DoubtfulContainer.with(message));
    }
    Ok(index)
}
