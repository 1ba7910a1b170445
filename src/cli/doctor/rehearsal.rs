//! Makes a Trial of an Experiment as Katib's controller would, and puts its pods through the real injection.

use serde_json::{Value, json};

use super::check::{Check, Severity};
use super::primary_pods;
use crate::documents::{self, items, text};
use crate::inject::pod::parse;
use crate::inject::templates::{self, Template};
use crate::inject::{self, Code, Context, EXPERIMENT_LABEL, Settings, Verdict};
use crate::workload::{Suggestion, Trial};

/// How many of a parameter's listed values are tried.
const MAX_ROUNDS: usize = 64;

/// The namespace and name of the ConfigMap that holds the trial template, unless that is inline.
pub fn config_map(experiment: &Value) -> Option<(&str, &str)> {
    let source = &experiment["spec"]["trialTemplate"]["configMap"];
    source["configMapNamespace"].as_str().zip(source["configMapName"].as_str())
}

/// The job of a Trial, with its placeholders. `objects` may hold the ConfigMap.
pub fn template(experiment: &Value, objects: &[Value]) -> Result<Value, String> {
    let given = &experiment["spec"]["trialTemplate"];
    if given["trialSpec"].is_object() {
        return Ok(given["trialSpec"].clone());
    }
    let (_, name) = config_map(experiment)
        .ok_or("`spec.trialTemplate` has neither `trialSpec` nor `configMap`")?;
    let map = objects
        .iter()
        .find(|object| object["kind"] == "ConfigMap" && object["metadata"]["name"] == name);
    let map = map
        .ok_or(format!("it is in the ConfigMap {name}: give that file too, or use --namespace"))?;
    let key = text(&given["configMap"]["templatePath"]);
    let yaml =
        map["data"][key].as_str().ok_or(format!("the ConfigMap {name} has no key `{key}`"))?;
    let jobs = documents::parse(yaml.as_bytes()).map_err(|error| format!("{error:#}"))?;
    jobs.into_iter().next().ok_or(format!("`{key}` of the ConfigMap {name} is empty"))
}

pub fn check(
    subject: &str,
    experiment: &Value,
    template: Result<Value, String>,
    settings: &Settings,
) -> Vec<Check> {
    let mut checks = Vec::new();
    let spec = &experiment["spec"];
    let rounds = items(&spec["parameters"])
        .map(|parameter| items(&parameter["feasibleSpace"]["list"]).count())
        .max();
    for round in 0..rounds.unwrap_or(0).clamp(1, MAX_ROUNDS) {
        let found = template.clone().and_then(|mut job| {
            fill(&mut job, &assignments(spec, round));
            rehearse(subject, experiment, &job, settings)
        });
        let unread = |why| {
            vec![Check::error(
                subject,
                "unreadable",
                format!("the trial template can't be read: {why}"),
            )]
        };
        for check in found.unwrap_or_else(unread) {
            if !checks.contains(&check) {
                checks.push(check);
            }
        }
    }
    if spec["earlyStopping"].is_object() && spec["trialTemplate"]["retain"] != true {
        let message = "Katib deletes a stopped Trial's job before it reads the metrics, so that Trial gets no result";
        checks.push(
            Check::warning(subject, "not_retained", message)
                .fix("set spec.trialTemplate.retain: true"),
        );
    }
    if checks.iter().all(|check| check.severity == Severity::Ok) {
        checks.push(Check::ok(
            subject,
            "ready",
            "it is ready: trialtap can inject its Trials; Katib's own validation was not run",
        ));
    }
    checks
}

fn rehearse(
    subject: &str,
    experiment: &Value,
    job: &Value,
    settings: &Settings,
) -> Result<Vec<Check>, String> {
    let trial: Trial = parse(&trial_of(experiment, job).to_string())?;
    let suggestion: Suggestion = parse(&experiment.to_string())?;
    let namespace = experiment["metadata"]["namespace"].as_str().unwrap_or("default");
    let context = Context {
        trial: Some(&trial),
        suggestion: Some(&suggestion),
        ..Context::new(settings, namespace)
    };
    let mut checks = Vec::new();
    let mut pods = select_primary(subject, experiment, job)
        .map_err(|error| checks.push(error))
        .unwrap_or_default();
    if pods.is_empty() {
        // A stand-in still shows what is wrong with the collector's settings.
        let trainer = &job["spec"]["trainer"];
        let command = Some(&trainer["command"]).filter(|command| command.is_array());
        if templates::find(job).is_empty() {
            let unseen = if command.is_some() { "" } else { "their commands, " };
            let message = format!(
                "the pods of a {} are made elsewhere, so {unseen}`primaryContainerName` and `primaryPodLabels` were \
                 not checked",
                text(&job["kind"])
            );
            let fix = "run one Trial after the move, and read its Events";
            checks.push(Check::warning(subject, "not_checked", message).fix(fix));
        }
        let (name, command) =
            (&trial.spec.primary_container_name, command.cloned().unwrap_or(json!(["true"])));
        let container = json!({"name": name, "command": command, "args": trainer["args"]});
        pods.push(json!({"spec": {"restartPolicy": "Never", "containers": [container]}}));
    }
    for pod in pods.iter().map(Value::to_string) {
        let decision = inject::decide(&parse(&pod)?, context);
        checks.extend(
            decision
                .warnings
                .iter()
                .map(|note| Check::warning(subject, note.code.name(), &note.message)),
        );
        match decision.verdict {
            Verdict::Deny(_) if decision.image_query.is_some() => {
                let message = "the container has no `command`, so trialtap must read it from the image's registry. It \
                               logs in with pull secrets only, and not by a cloud identity as Katib can";
                let fix = "set `command`; or, for a private image, add a pull secret and bind the ClusterRole trialtap-pull-secrets";
                checks.push(Check::warning(subject, decision.code.name(), message).fix(fix));
            }
            Verdict::Deny(why) => checks.push(Check::error(subject, decision.code.name(), why)),
            Verdict::Patch(_) | Verdict::Skip(_) => {}
        }
    }
    checks.extend(after_a_crash(subject, job, &pods, &trial, settings));
    Ok(checks)
}

/// What becomes of a Trial when its primary pod crashes, unless the user has chosen its retries.
fn after_a_crash(
    subject: &str,
    job: &Value,
    pods: &[Value],
    trial: &Trial,
    settings: &Settings,
) -> Option<Check> {
    if pods.iter().any(|pod| pod["spec"]["restartPolicy"] == "OnFailure") {
        let message = "under `restartPolicy: OnFailure` a crash won't fail its Trial at once: the container restarts \
                       until `backoffLimit` is used up. Use `Never` to change that";
        return Some(Check::ok(subject, Code::RetriesKept.name(), message));
    }
    let json = job.to_string();
    let parsed = serde_json::from_str(&json)
        .ok()
        .filter(|_| inject::trial::leaves_retries_open(trial) && !settings.keep_retries)?;
    let code = inject::job::decide(&parsed, trial).code;
    let message = match code {
        Code::FailurePolicyAdded => {
            "a crash will fail its Trial at once; set `backoffLimit` to keep retries"
        }
        Code::RetriesKept if trial.collector_kind().reports_by_itself() => {
            "a crash won't fail its Trial at once, since a Push or Custom pod has no launcher: the Job retries it six \
             times. Set `backoffLimit` to change that"
        }
        _ => return None,
    };
    Some(Check::ok(subject, code.name(), message))
}

/// Has no `primaryPodLabels`, since it is shown only primary pods.
fn trial_of(experiment: &Value, job: &Value) -> Value {
    let (spec, name) = (&experiment["spec"], documents::name(experiment));
    let rule = json!({"name": text(&spec["objective"]["objectiveMetricName"]), "value": "0", "comparison": "less"});
    json!({
        "metadata": {"name": format!("{name}-trial"), "labels": {EXPERIMENT_LABEL: name}},
        "spec": {
            "objective": spec["objective"],
            "metricsCollector": spec["metricsCollectorSpec"],
            "primaryContainerName": text(&spec["trialTemplate"]["primaryContainerName"]),
            "earlyStoppingRules": spec["earlyStopping"].is_object().then_some([rule]),
            "runSpec": job,
        },
    })
}

/// The pods that get a collector. An error if the template has pods, and none of them would.
fn select_primary(subject: &str, experiment: &Value, job: &Value) -> Result<Vec<Value>, Check> {
    let (all, labels) = (templates::find(job), primary_pods::labels(experiment, job));
    let is_primary = |template: &&Template| {
        labels.iter().all(|label| primary_pods::can_have(job, &all, template, *label))
    };
    let pods: Vec<_> = all.iter().filter(is_primary).map(|template| template.pod.clone()).collect();
    if pods.is_empty()
        && !all.is_empty()
        && experiment["spec"]["metricsCollectorSpec"]["collector"]["kind"] != "Push"
    {
        let labels: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let is_given = experiment["spec"]["trialTemplate"]["primaryPodLabels"].is_object();
        let which = if is_given { "the" } else { "Katib's default" };
        let message = format!(
            "no pod of the template would have {which} primaryPodLabels ({}), so none gets a collector, and Katib waits \
             for metrics for ever",
            labels.join(",")
        );
        let fix =
            "set spec.trialTemplate.primaryPodLabels to labels of the pod that prints the metrics";
        return Err(Check::error(subject, "no_primary_pod", message).fix(fix));
    }
    Ok(pods)
}

/// Each placeholder with a value that it can take. Listed values matter: one may hold a space or a quote.
fn assignments(spec: &Value, round: usize) -> Vec<(String, String)> {
    let assign = |placeholder: &Value| {
        let parameter = items(&spec["parameters"])
            .find(|parameter| parameter["name"] == placeholder["reference"]);
        let listed: Vec<_> = parameter
            .into_iter()
            .flat_map(|parameter| items(&parameter["feasibleSpace"]["list"]))
            .collect();
        let value =
            listed.get(round).or(listed.first()).and_then(|value| value.as_str()).unwrap_or("1");
        (format!("${{trialParameters.{}}}", text(&placeholder["name"])), value.to_owned())
    };
    items(&spec["trialTemplate"]["trialParameters"]).map(assign).collect()
}

fn fill(value: &mut Value, assignments: &[(String, String)]) {
    match value {
        Value::String(text) => assignments
            .iter()
            .for_each(|(placeholder, value)| *text = text.replace(placeholder, value)),
        Value::Array(items) => items.iter_mut().for_each(|item| fill(item, assignments)),
        Value::Object(members) => members.values_mut().for_each(|member| fill(member, assignments)),
        _ => {}
    }
}
