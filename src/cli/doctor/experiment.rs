//! Checks an Experiment: makes Trials of it as Katib's controller would, and asks the real
//! injection about their pods.

use serde_json::{Value, json};

use super::check::{Check, Severity};
use super::{mesh, primary_pods, trial_template};
use crate::documents::{self, text};
use crate::inject::pod::parse;
use crate::inject::templates::{self, Template};
use crate::inject::{
    self, Answer, Code, Decision, EXPERIMENT_LABEL, OperatorSettings, PodContext, Verdict,
};
use crate::workload::{Job, Suggestion, Trial};

/// `template` is the Experiment's trial template, or the reason why it can't be read.
pub fn check(
    subject: &str,
    experiment: &Value,
    template: Result<Value, String>,
    settings: &OperatorSettings,
) -> Vec<Check> {
    let unreadable = |why: String| {
        let message = format!("the trial template can't be read: {why}");
        vec![Check::error(subject, "unreadable", message)]
    };
    let mut checks = template.as_ref().err().cloned().map(unreadable).unwrap_or_default();
    for job in template.iter().flat_map(|it| trial_template::sample_jobs(experiment, it)) {
        for check in check_trial(subject, experiment, &job, settings).unwrap_or_else(unreadable) {
            if !checks.contains(&check) {
                checks.push(check);
            }
        }
    }
    let spec = &experiment["spec"];
    if spec["earlyStopping"].is_object() && spec["trialTemplate"]["retain"] != true {
        let message = "Katib deletes a stopped Trial's job before it reads the metrics, \
            so that Trial gets no result";
        let fix = "set spec.trialTemplate.retain: true";
        checks.push(Check::warning(subject, "not_retained", message).fix(fix));
    }
    if checks.iter().all(|check| check.severity == Severity::Ok) {
        let message =
            "it is ready: trialtap can inject its Trials; Katib's own validation was not run";
        checks.push(Check::ok(subject, "ready", message));
    }
    checks
}

/// Checks the Trial that would run `job`. An error is a field of the wrong type.
fn check_trial(
    subject: &str,
    experiment: &Value,
    job: &Value,
    settings: &OperatorSettings,
) -> Result<Vec<Check>, String> {
    let trial: Trial = parse(&trial_of(experiment, job).to_string())?;
    let suggestion: Suggestion = parse(&experiment.to_string())?;
    let namespace = experiment["metadata"]["namespace"].as_str().unwrap_or("default");
    let context = PodContext {
        trial: Some(&trial),
        suggestion: Some(&suggestion),
        ..PodContext::new(settings, namespace)
    };
    let mut checks = Vec::new();
    let mut pods = select_primary(subject, experiment, job).unwrap_or_else(|error| {
        checks.push(error);
        Vec::new()
    });
    if templates::find(job).is_empty() {
        checks.push(pods_not_checked(subject, job));
    }
    if pods.is_empty() {
        pods.push(stand_in_pod(&trial, job));
    }
    for pod in &pods {
        let json = pod.to_string();
        checks.extend(checks_of_answer(subject, inject::decide(&parse(&json)?, context)));
        checks.extend(mesh::check_template(subject, pod));
    }
    checks.extend(after_a_crash(subject, job, &pods, &trial, settings));
    Ok(checks)
}

/// The warning for a job that holds no pod template, such as a TrainJob.
fn pods_not_checked(subject: &str, job: &Value) -> Check {
    let has_command = job["spec"]["trainer"]["command"].is_array();
    let commands = if has_command { "" } else { "their commands, " };
    let message = format!(
        "the pods of a {} are made elsewhere, so {commands}`primaryContainerName` and \
         `primaryPodLabels` were not checked",
        text(&job["kind"])
    );
    Check::unchecked(subject, message).fix("run one Trial after the move, and read its Events")
}

/// A pod for a job with no known primary pod. It still shows faults in the collector's settings.
fn stand_in_pod(trial: &Trial, job: &Value) -> Value {
    let trainer = &job["spec"]["trainer"];
    let command =
        if trainer["command"].is_array() { &trainer["command"] } else { &json!(["true"]) };
    let name = &trial.spec.primary_container_name;
    let container = json!({"name": name, "command": command, "args": trainer["args"]});
    json!({"spec": {"restartPolicy": "Never", "containers": [container]}})
}

fn checks_of_answer(subject: &str, answer: Answer) -> impl Iterator<Item = Check> {
    let (warnings, problem) = match answer {
        Answer::NeedsImage { warnings, .. } => {
            let message = "the container has no `command`, so trialtap must read it from the \
                image's registry. It logs in with pull secrets only, and not by a cloud identity \
                as Katib can";
            let fix = "set `command`; or, for a private image, add a pull secret and bind \
                trialtap's ClusterRole for that, by default trialtap-pull-secrets";
            (warnings, Some(Check::warning(subject, Code::CommandUnknown.name(), message).fix(fix)))
        }
        Answer::Decided(Decision { code, verdict: Verdict::Deny(why), warnings }) => {
            (warnings, Some(Check::error(subject, code.name(), why)))
        }
        Answer::Decided(decision) => (decision.warnings, None),
    };
    let warnings = warnings.into_iter();
    warnings.map(move |note| Check::warning(subject, note.code.name(), note.message)).chain(problem)
}

/// What becomes of a Trial when its primary pod crashes, unless the user has chosen its retries.
fn after_a_crash(
    subject: &str,
    job: &Value,
    pods: &[Value],
    trial: &Trial,
    settings: &OperatorSettings,
) -> Option<Check> {
    if pods.iter().any(|pod| pod["spec"]["restartPolicy"] == "OnFailure") {
        let message = "under `restartPolicy: OnFailure` a crash won't fail its Trial at once: the \
            container restarts until `backoffLimit` is used up. Use `Never` to change that";
        return Some(Check::ok(subject, Code::RetriesKept.name(), message));
    }
    if settings.keep_retries || !trial.leaves_retries_open() {
        return None;
    }
    let job: Job = parse(&job.to_string()).ok()?;
    let code = inject::job::decide(&job, trial).code;
    let message = match code {
        Code::FailurePolicyAdded => {
            "a crash will fail its Trial at once; set `backoffLimit` to keep retries"
        }
        Code::RetriesKept if trial.collector_kind().reports_by_itself() => {
            "a crash won't fail its Trial at once, since a Push or Custom pod has no launcher: the \
             Job retries it six times. Set `backoffLimit` to change that"
        }
        _ => return None,
    };
    Some(Check::ok(subject, code.name(), message))
}

/// The Trial that Katib would make. It has no `primaryPodLabels`, because the pods that it is tried
/// on are the primary ones, and lack the labels that their controller would add.
fn trial_of(experiment: &Value, job: &Value) -> Value {
    let spec = &experiment["spec"];
    let name = documents::name(experiment);
    let objective = text(&spec["objective"]["objectiveMetricName"]);
    let rule = json!({"name": objective, "value": "0", "comparison": "less"});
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
    let all = templates::find(job);
    let labels = primary_pods::labels(experiment, job);
    let is_primary = |template: &&Template| {
        labels.iter().all(|label| primary_pods::can_have(job, &all, template, *label))
    };
    let pods: Vec<_> = all.iter().filter(is_primary).map(|template| template.pod.clone()).collect();
    let is_push = experiment["spec"]["metricsCollectorSpec"]["collector"]["kind"] == "Push";
    if !pods.is_empty() || all.is_empty() || is_push {
        return Ok(pods);
    }
    let labels: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let is_given = experiment["spec"]["trialTemplate"]["primaryPodLabels"].is_object();
    let which = if is_given { "the" } else { "Katib's default" };
    let message = format!(
        "no pod of the template would have {which} primaryPodLabels ({}), so none gets a \
         collector, and Katib waits for metrics for ever",
        labels.join(",")
    );
    let fix =
        "set spec.trialTemplate.primaryPodLabels to labels of the pod that prints the metrics";
    Err(Check::error(subject, "no_primary_pod", message).fix(fix))
}
