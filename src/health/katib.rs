//! The verdict on a Trial or an Experiment. It runs ahead of Katib's controller, and stands when the job is gone.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{
    Finding, PodFacts, PodView, Report, State, Trials, code, condition, condition_finding, items,
    job, name, text,
};
use crate::summary::MetricSummary;

/// How long Katib's controller may take to read the rows of a job that has succeeded. It tries once a second.
const KATIB_PATIENCE: SignedDuration = SignedDuration::from_secs(20);
const FAILURES: [&str; 3] = ["Failed", "Killed", "MetricsUnavailable"];

/// Whether Katib has given its own verdict.
pub fn trial_has_ended(trial: &Value) -> bool {
    condition(trial, &FAILURES).or(condition(trial, &["EarlyStopped", "Succeeded"])).is_some()
}

/// Each of the Trial's `primaryPodLabels`, as `KEY=VALUE`.
pub fn primary_labels(trial: &Value) -> Vec<String> {
    let labels = trial["spec"]["primaryPodLabels"].as_object().into_iter().flatten();
    labels.map(|(key, value)| format!("{key}={}", text(value))).collect()
}

pub fn collector_kind(trial: &Value) -> &str {
    text(&trial["spec"]["metricsCollector"]["collector"]["kind"])
}

pub(super) fn is_primary(trial: &Value, view: &PodView) -> bool {
    let mut labels = trial["spec"]["primaryPodLabels"].as_object().into_iter().flatten();
    labels.all(|(key, value)| view.label(key) == value.as_str())
}

impl Report {
    pub fn of_trial(trial: &Value, job: Option<&Value>, pods: &[PodView], now: Timestamp) -> Self {
        // What the conditions of another kind of job mean, only the Trial's own conditions tell.
        let mut report = match job.filter(|job| job::family(job).is_some()) {
            Some(job) => {
                Self { target: format!("trial/{}", name(trial)), ..Self::of_job(job, pods, now) }
            }
            None => {
                let mut report = Self::of(trial, job::progress(pods));
                report.take_pods(pods);
                report.keep_what_the_run_lacks(
                    pods,
                    pods.iter().map(PodFacts::of).collect::<Vec<_>>().iter(),
                );
                report
            }
        };
        if trial_has_ended(trial) {
            // Katib deletes the job of a Trial that has ended, which says nothing about the Trial.
            report.findings.retain(|finding| {
                !matches!(finding.code.as_str(), code::DELETED | code::INTERRUPTED)
            });
        }
        if let Some(failure) = condition(trial, &FAILURES) {
            report.state = State::Failed;
            report.lacks_cause = report.findings.is_empty();
            if report.lacks_cause {
                report.findings.push(condition_finding(failure));
            }
        } else if condition(trial, &["EarlyStopped"]).is_some() {
            report.state = State::Stopped;
        } else if condition(trial, &["Succeeded"]).is_some() {
            report.state = State::Succeeded;
        } else if report.state == State::Succeeded && report.lacks_objective() {
            report.state = State::Failed;
        } else if let Some(job) = job {
            report.await_rows(trial, job, pods, now);
        }
        if report.metrics.is_empty() {
            report.metrics =
                items(&trial["status"]["observation"]["metrics"]).filter_map(observed).collect();
        }
        let assignment = |it: &Value| (text(&it["name"]).to_owned(), text(&it["value"]).to_owned());
        report.parameters = items(&trial["spec"]["parameterAssignments"]).map(assignment).collect();
        report.rank_by(&trial["spec"]["objective"]);
        report
    }

    /// `trials` are the reports of its Trials, oldest first. Its other pods are those of the search algorithm.
    pub fn of_experiment(experiment: &Value, trials: Vec<Report>, other_pods: &[PodView]) -> Self {
        let begun = trials.iter().any(|trial| trial.state != State::Pending);
        let mut report = Self::of(experiment, if begun { State::Running } else { State::Pending });
        if let Some(failure) = condition(experiment, &["Failed"]) {
            report.state = State::Failed;
            report.findings.push(condition_finding(failure));
        } else if condition(experiment, &["Succeeded"]).is_some() {
            report.state = State::Succeeded;
        }
        report.findings.extend(
            other_pods.iter().filter(|view| !view.is_deleted()).flat_map(PodView::findings),
        );
        for trial in &trials {
            let named = |finding: &Finding| Finding {
                trial: Some(trial.name().to_owned()),
                ..finding.clone()
            };
            report.findings.extend(trial.findings.iter().map(named));
        }
        report.failed_pods = trials.iter().map(|trial| trial.failed_pods).sum();
        let best = best(experiment, &trials);
        if let Some(best) = best {
            report.metrics = best.metrics.clone();
            report.parameters = best.parameters.clone();
        }
        report.rank_by(&experiment["spec"]["objective"]);
        let failed_trials = trials.iter().filter(|trial| trial.state == State::Failed).count();
        report.experiment = Some(Trials {
            best_trial: best.map(|best| best.name().to_owned()),
            failed_trials,
            trials,
        });
        report
    }

    /// Katib waits for ever for the rows of a job that has succeeded. trialtap's own sidecar lets no pod succeed
    /// without them, and for `Push` Katib does not wait. Of any other Trial, only Katib can say that it succeeded.
    fn await_rows(&mut self, trial: &Value, job: &Value, pods: &[PodView], now: Timestamp) {
        if collector_kind(trial) == "Push" || pods.iter().any(PodView::has_collector) {
            return;
        }
        let job_succeeded = self.state == State::Succeeded;
        let pods_are_alike = job["kind"] == "Job" && job["spec"]["completionMode"] != "Indexed";
        let lacks_primary = !pods.is_empty()
            && !pods.iter().any(|view| is_primary(trial, view) || view.is_deleted());
        if lacks_primary && (job_succeeded || pods_are_alike) {
            self.findings.push(no_primary_pod(trial));
            self.state = if job_succeeded { State::Failed } else { self.state };
        } else if job_succeeded {
            let succeeded_at =
                job::succeeded_at(job).or_else(|| pods.iter().filter_map(PodView::ended_at).max());
            let is_overdue =
                succeeded_at.is_some_and(|time| now.duration_since(time) >= KATIB_PATIENCE);
            self.findings.extend(is_overdue.then(|| nothing_reported(trial)));
            self.state = if is_overdue { State::Failed } else { State::Running };
        }
    }

    fn lacks_objective(&self) -> bool {
        self.has_finding(code::OBJECTIVE_MISSING)
            && self.objective.as_ref().is_some_and(|name| !self.metrics.contains_key(name))
    }

    fn rank_by(&mut self, objective: &Value) {
        let name = text(&objective["objectiveMetricName"]);
        self.objective = Some(name.to_owned()).filter(|name| !name.is_empty());
        let strategy =
            items(&objective["metricStrategies"]).find(|strategy| strategy["name"] == name);
        self.objective_value = self.metrics.get(name).map(|metric| {
            let ranked =
                match text(strategy.map_or(&objective["type"], |strategy| &strategy["value"])) {
                    "min" | "minimize" => metric.min.as_ref(),
                    "max" | "maximize" => metric.max.as_ref(),
                    _ => None,
                };
            ranked.unwrap_or(&metric.latest).clone()
        });
    }
}

fn no_primary_pod(trial: &Value) -> Finding {
    let labels = primary_labels(trial).join(",");
    let message = format!(
        "no pod has the Trial's primaryPodLabels ({labels}), so none has a collector, and Katib will wait for metrics \
         for ever. Set spec.trialTemplate.primaryPodLabels to labels of the pod that prints them"
    );
    Finding::new(code::NO_PRIMARY_POD, message)
}

fn nothing_reported(trial: &Value) -> Finding {
    let collector =
        if collector_kind(trial) == "Custom" { "its Custom collector" } else { "a collector" };
    let message = format!(
        "the job has succeeded, and Katib still has no result for the Trial. It waits for metrics for ever unless \
         {collector} reports them to the DB manager. Read that container's log, and check that Katib's controller runs"
    );
    Finding::new(code::NOTHING_REPORTED, message)
}

/// Katib keeps no count, so that is 0.
fn observed(metric: &Value) -> Option<(String, MetricSummary)> {
    let value = |field: &str| {
        metric[field].as_str().filter(|value| *value != "unavailable").map(str::to_owned)
    };
    let summary = MetricSummary {
        min: value("min"),
        max: value("max"),
        latest: value("latest")?,
        count: 0,
        curve: String::new(),
    };
    Some((text(&metric["name"]).to_owned(), summary))
}

/// Katib's choice once it has made one. Until then, the first of the finished Trials with the best number.
fn best<'a>(experiment: &Value, trials: &'a [Report]) -> Option<&'a Report> {
    let chosen = &experiment["status"]["currentOptimalTrial"]["bestTrialName"];
    let sign = if experiment["spec"]["objective"]["type"] == "maximize" { -1.0 } else { 1.0 };
    let cost = |trial: &'a Report| {
        Some((sign * trial.objective_value.as_ref()?.parse::<f64>().ok()?, trial))
    };
    trials.iter().find(|trial| chosen == trial.name()).or_else(|| {
        let finished = trials.iter().filter(|trial| trial.state.has_result());
        finished.filter_map(cost).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, trial)| trial)
    })
}
