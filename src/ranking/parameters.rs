//! The parameters in which runs differ, and which of those only repeat another.

use std::collections::HashSet;
use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::{FixedState, RandomState};
use indexmap::IndexMap;
use trialtap_core::finding::FindingCode;
use trialtap_core::provenance::{ConfigFormat, INDEX_NAMES, is_for_resuming, names_run};

use crate::health::Report;

pub struct DifferingParameters<'a> {
    pub all: Vec<&'a str>,
    /// All but the `identifiers`, unless there is no other.
    pub chosen: Vec<&'a str>,
    /// Those of `chosen` that don't have the same values as an earlier one.
    pub essential: Vec<&'a str>,
    /// Those that only name a run or its files, as an index or an output path does.
    pub identifiers: HashSet<&'a str>,
}

/// A parameter's value, as runs are compared by it: `1e-3` is `0.001`.
#[derive(PartialEq, Eq, Hash)]
pub enum ParameterValue<'a> {
    Number(u64),
    Text(&'a str),
}

impl<'a> ParameterValue<'a> {
    pub fn of(text: &'a str) -> Self {
        /// A float holds this many digits exactly, and a seed may have more.
        const MAX_DIGITS: usize = 15;
        let is_long_count = text.len() > MAX_DIGITS && text.bytes().all(|it| it.is_ascii_digit());
        match text.parse::<f64>() {
            Ok(number) if !is_long_count => Self::Number(number.to_bits()),
            _ if text == "True" => Self::Text("true"),
            _ if text == "False" => Self::Text("false"),
            _ => Self::Text(text),
        }
    }
}

impl<'a> DifferingParameters<'a> {
    pub fn of(reports: &[&'a Report]) -> Self {
        let assigned: HashSet<&str> =
            reports.iter().flat_map(|it| &it.assigned_names).map(String::as_str).collect();
        let mut columns = differing_columns(reports);
        // A Trial's flag that only passes an assignment on is left out.
        let of_assignments: Vec<_> =
            assigned.iter().filter_map(|it| columns.get(it).cloned()).collect();
        columns.retain(|name, column| {
            let agrees =
                |other: &Vec<_>| column.iter().zip(other).all(|(a, b)| a.is_none() || a == b);
            assigned.contains(name) || !of_assignments.iter().any(agrees)
        });

        // A checkpoint that only later attempts were given is no choice of a model to start from.
        let is_of_resuming = |name: &str| {
            let values = columns[name].iter().zip(reports).filter(|(_, it)| it.attempt <= Some(1));
            is_for_resuming(name)
                && HashSet::<_>::from_iter(values.map(|(value, _)| value)).len() <= 1
        };
        let is_identifier = |name: &&str| is_identifier(name, &columns) || is_of_resuming(name);
        let identifiers: HashSet<_> = columns.keys().copied().filter(is_identifier).collect();
        let all: Vec<_> = columns.keys().copied().collect();
        let mut chosen = all.clone();
        chosen.retain(|name| !identifiers.contains(name) || identifiers.len() == all.len());
        let (mut essential, mut seen) = (chosen.clone(), HashSet::new());
        essential.retain(|name| {
            let mut hasher = FixedState::default().build_hasher();
            columns[name].iter().for_each(|value| value.map(ParameterValue::of).hash(&mut hasher));
            seen.insert(hasher.finish())
        });
        Self { all, chosen, essential, identifiers }
    }
}

/// Each run's value, by the parameter's name.
type Columns<'a> = IndexMap<&'a str, Vec<Option<&'a str>>, RandomState>;

/// A run that has yet to print its settings, or whose command or file is not known, lacks a
/// parameter without differing in it.
fn differing_columns<'a>(reports: &[&'a Report]) -> Columns<'a> {
    let mut columns = Columns::default();
    for (at, report) in reports.iter().enumerate() {
        for (name, value) in report.summary.parameters.iter() {
            columns.entry(name).or_insert_with(|| vec![None; reports.len()])[at] = Some(value);
        }
    }
    // A flag that only some runs were given may be in the others' dumps, with `_` for its `-`.
    for flag in Vec::from_iter(columns.keys().copied().filter(|name| name.contains('-'))) {
        if let Some(setting) = columns.shift_remove(&*flag.replace('-', "_")) {
            columns[flag].iter_mut().zip(setting).for_each(|(own, other)| *own = own.or(other));
        }
    }
    let has_any_trained = reports.iter().any(|it| !it.whole_metrics().is_empty());
    let has_all = |report: &&Report| {
        let may_have_printed = !has_any_trained || !report.whole_metrics().is_empty();
        !report.summary.command.is_empty()
            && report.summary.omitted_parameters == 0
            && may_have_printed
            && !report.has_finding(&FindingCode::ConfigUnreadable)
    };
    let has_all: Vec<_> = reports.iter().map(has_all).collect();
    columns.retain(|_, column| {
        let mut known = column.iter().zip(&has_all).filter(|(it, all)| it.is_some() || **all);
        let first = known.next().and_then(|(value, _)| *value);
        let parsed = first.map(ParameterValue::of);
        known.any(|(value, _)| *value != first && value.map(ParameterValue::of) != parsed)
    });
    columns
}

fn is_identifier(name: &str, columns: &Columns) -> bool {
    if names_run(name) {
        return true;
    }
    // Any other must be a text of each run's own, which is its file or is made of another parameter.
    let (column, mut seen) = (&columns[name], HashSet::new());
    if !column.iter().flatten().all(|value| value.parse::<f64>().is_err() && seen.insert(value)) {
        return false;
    }
    let is_file = ["conf", "cfg"].iter().any(|word| name.to_lowercase().contains(word))
        && column.iter().flatten().all(|path| ConfigFormat::of(path).is_some());
    let holds = |other: &Vec<Option<&str>>| {
        let mut pairs = column.iter().zip(other);
        pairs.all(|(own, other)| own.zip(*other).is_some_and(|(a, b)| a != b && a.contains(b)))
    };
    let mut others = columns.iter().filter(|(other, _)| !INDEX_NAMES.contains(other));
    is_file || others.any(|(_, other)| holds(other))
}
