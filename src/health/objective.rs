//! The value by which Katib ranks a Trial.

use indexmap::IndexMap;
use trialtap_core::spec::Goal;
use trialtap_core::summary::MetricSummary;

use crate::workload::Objective;

/// The name of the objective's metric, if one is set.
pub(super) fn name(objective: &Objective) -> Option<String> {
    Some(objective.objective_metric_name.clone()).filter(|name| !name.is_empty())
}

/// The objective's minimum, maximum or latest value: as its strategy says, or else its goal.
pub(super) fn value(
    objective: &Objective,
    metrics: &IndexMap<String, MetricSummary>,
) -> Option<String> {
    let name = &objective.objective_metric_name;
    let metric = metrics.get(name)?;
    let strategy = objective.metric_strategies.iter().find(|strategy| strategy.name == *name);
    let goal = match strategy.map(|strategy| strategy.value.as_str()) {
        None => objective.goal(),
        Some("min" | "minimize") => Some(Goal::Minimize),
        Some("max" | "maximize") => Some(Goal::Maximize),
        Some(_) => None,
    };
    let extreme = match goal {
        Some(Goal::Minimize) => metric.min.as_ref(),
        Some(Goal::Maximize) => metric.max.as_ref(),
        None => None,
    };
    Some(extreme.unwrap_or(&metric.latest).clone())
}
