//! `compare --across`: one row for the runs that differ only in one parameter, such as the seed.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde::Serialize;
use trialtap_core::provenance::INDEX_NAMES;

use super::parameters::ParameterValue;
use super::{RankedRun, Ranking};
use crate::health::Flaw;

#[derive(Serialize)]
pub struct Group<'a> {
    /// Those in which the groups differ.
    pub parameters: IndexMap<&'a str, &'a str>,
    /// Of the best values of `runs`. The deviation is that of a sample, so one run has none.
    pub mean: Option<f64>,
    pub deviation: Option<f64>,
    /// The targets of the runs that count, and of those that have a flaw or no value.
    pub runs: Vec<&'a str>,
    pub left_out: Vec<&'a str>,
    /// A mean of the other runs would flatter these parameters, so the group is never the best.
    pub has_diverged: bool,
    /// Two of its runs are alike in every parameter, so what tells them apart was not recorded.
    #[serde(skip)]
    pub has_twins: bool,
}

pub struct Groups<'a> {
    pub across: &'a str,
    /// The names of the parameters in which the groups differ.
    pub parameters: Vec<&'a str>,
    /// The best first.
    pub all: Vec<Group<'a>>,
    pub has_best: bool,
}

impl<'a> Groups<'a> {
    pub fn of(ranking: &Ranking<'a>, across: &'a str) -> Self {
        let value = |run: &RankedRun<'a>, name: &str| run.parameter(name).map(ParameterValue::of);
        // A dump may repeat the seed under another name, and a command the index.
        let is_across = |name: &&str| {
            let is_copy = |of| ranking.runs.iter().all(|run| value(run, name) == value(run, of));
            name.rsplit('.').next() == Some(across) || is_copy(across) || is_copy(INDEX_NAMES[0])
        };
        let mut parameters = ranking.parameters.all.clone();
        parameters
            .retain(|name| !ranking.parameters.identifiers.contains(name) && !is_across(name));

        let mut members: IndexMap<Vec<_>, Vec<&RankedRun>> = IndexMap::new();
        for run in &ranking.runs {
            let values = parameters.iter().map(|name| value(run, name)).collect();
            members.entry(values).or_default().push(run);
        }
        let group = |runs: &Vec<&RankedRun<'a>>| Group::of(runs, &parameters, across);
        let mut all: Vec<_> = members.values().map(group).collect();
        let class = |group: &Group| (group.mean.is_none(), group.has_diverged);
        let cost = |group: &Group| {
            ranking.goal().zip(group.mean).map_or(0.0, |(goal, mean)| goal.cost(mean))
        };
        all.sort_by(|a, b| class(a).cmp(&class(b)).then(cost(a).total_cmp(&cost(b))));
        let has_best = ranking.best().is_some() && all.first().map(class) == Some((false, false));
        Self { across, parameters, all, has_best }
    }
}

impl<'a> Group<'a> {
    fn of(runs: &[&RankedRun<'a>], parameters: &[&'a str], across: &str) -> Self {
        let number =
            |run: &RankedRun| run.verdict.best_number.filter(|_| run.verdict.flaws.is_empty());
        let numbers: Vec<_> = runs.iter().filter_map(|run| number(run)).collect();
        let count = numbers.len() as f64;
        let mean = (count > 0.0).then(|| numbers.iter().sum::<f64>() / count);
        let squares = |mean| numbers.iter().map(|it| f64::powi(it - mean, 2)).sum::<f64>();
        let (counted, left_out): (Vec<&RankedRun>, Vec<_>) =
            runs.iter().partition(|run| number(run).is_some());
        let seeds: HashSet<_> = counted.iter().map(|run| run.parameter(across)).collect();
        let targets = |runs: &[&RankedRun<'a>]| runs.iter().map(|it| &*it.report.target).collect();
        Self {
            parameters: parameters
                .iter()
                .filter_map(|it| Some((*it, runs[0].parameter(it)?)))
                .collect(),
            mean,
            deviation: mean
                .filter(|_| count > 1.0)
                .map(|mean| (squares(mean) / (count - 1.0)).sqrt()),
            has_diverged: runs.iter().any(|run| run.verdict.flaws.contains(&Flaw::Diverged)),
            has_twins: seeds.len() < counted.len(),
            runs: targets(&counted),
            left_out: targets(&left_out),
        }
    }
}
