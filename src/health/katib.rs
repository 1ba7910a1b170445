//! The verdict on a Trial or an Experiment. It runs ahead of Katib's controller, and stands when the job is gone.

use jiff::Timestamp;
use serde_json::Value;

use super::{Finding, PodView, Report, State, Trials, condition, condition_finding, items, job, name, text};
use crate::summary::MetricSummary;

impl Report {
    pub fn of_trial(trial: &Value, job: Option<&Value>, pods: &[PodView], now: Timestamp) -> Self {
        // What the conditions of another kind of job mean, only the Trial's own conditions tell.
        let mut report = match job.filter(|job| job::family(job).is_some()) {
            Some(job) => Self { target: format!("trial/{}", name(trial)), ..Self::of_job(job, pods, now) },
            None => {
                let mut report = Self::of(trial, job::progress(pods));
                report.take_pods(pods);
                report
            }
        };
        if let Some(failure) = condition(trial, &["Failed", "Killed", "MetricsUnavailable"]) {
            report.state = State::Failed;
            if report.findings.is_empty() {
                report.findings.push(condition_finding(failure));
            }
        } else if condition(trial, &["EarlyStopped"]).is_some() {
            report.state = State::Stopped;
        } else if condition(trial, &["Succeeded"]).is_some() {
            report.state = State::Succeeded;
        } else if report.state == State::Succeeded && report.lacks_objective() {
            report.state = State::Failed;
        }
        if report.metrics.is_empty() {
            report.metrics = items(&trial["status"]["observation"]["metrics"]).filter_map(observed).collect();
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
        report.findings.extend(other_pods.iter().filter(|view| !view.is_deleted()).flat_map(PodView::findings));
        for trial in &trials {
            let named = |finding: &Finding| Finding { trial: Some(trial.name().to_owned()), ..finding.clone() };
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
        report.experiment = Some(Trials { best_trial: best.map(|best| best.name().to_owned()), failed_trials, trials });
        report
    }

    fn lacks_objective(&self) -> bool {
        self.has_finding("ObjectiveMissing")
            && self.objective.as_ref().is_some_and(|name| !self.metrics.contains_key(name))
    }

    fn rank_by(&mut self, objective: &Value) {
        let name = text(&objective["objectiveMetricName"]);
        self.objective = Some(name.to_owned()).filter(|name| !name.is_empty());
        let strategy = items(&objective["metricStrategies"]).find(|strategy| strategy["name"] == name);
        self.objective_value = self.metrics.get(name).map(|metric| {
            let ranked = match text(strategy.map_or(&objective["type"], |strategy| &strategy["value"])) {
                "min" | "minimize" => metric.min.as_ref(),
                "max" | "maximize" => metric.max.as_ref(),
                _ => None,
            };
            ranked.unwrap_or(&metric.latest).clone()
        });
    }
}

/// Katib keeps no count, so that is 0.
fn observed(metric: &Value) -> Option<(String, MetricSummary)> {
    let value = |field: &str| metric[field].as_str().filter(|value| *value != "unavailable").map(str::to_owned);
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
    let cost = |trial: &'a Report| Some((sign * trial.objective_value.as_ref()?.parse::<f64>().ok()?, trial));
    trials.iter().find(|trial| chosen == trial.name()).or_else(|| {
        let finished = trials.iter().filter(|trial| trial.state.has_result());
        finished.filter_map(cost).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, trial)| trial)
    })
}
