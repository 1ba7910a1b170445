//! A few of the user's own lines for each listed name, to try advice on.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use trialtap_core::spec::Reading;
use trialtap_core::text::without_digits;

/// Lines are kept for so many of the first listed names.
const MAX_NAMES: usize = 8;
const MAX_SAMPLES_PER_NAME: usize = 4;
/// A header is kept with so many lines after it, which leaves room for a border and a row.
const LINES_AFTER_HEADER: u8 = 3;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SampleLines {
    with_value: BTreeSet<String>,
    /// For each name with none, the lines that come closest, the closest first. With no list, the
    /// only name is empty.
    near_misses: BTreeMap<String, Vec<NearMiss>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct NearMiss {
    closeness: u8,
    text: String,
    lines_wanted: u8,
}

impl SampleLines {
    /// The names that lines are kept for, and that have no value yet.
    pub fn missing<'a>(&self, reading: &'a Reading) -> impl Iterator<Item = &'a str> {
        let first_names = reading.metrics().as_slice().iter().take(MAX_NAMES);
        first_names.map(String::as_str).filter(|name| !self.with_value.contains(*name))
    }

    /// Notes that a series has a value. `is_own` tells whether a name stands for it.
    pub fn note_value(&mut self, reading: &Reading, is_own: impl Fn(&str) -> bool) {
        for name in Vec::from_iter(self.missing(reading).filter(|name| is_own(name))) {
            self.with_value.insert(name.to_owned());
            self.near_misses.remove(name);
        }
    }

    /// Keeps a line if it is among the closest for `name`, and not the same but for its numbers.
    pub fn note_near_miss(
        &mut self,
        name: &str,
        closeness: u8,
        is_header: bool,
        line: impl FnOnce() -> String,
    ) {
        let samples = self.near_misses.entry(name.to_owned()).or_default();
        let place = samples.partition_point(|sample| sample.closeness >= closeness);
        if place >= MAX_SAMPLES_PER_NAME {
            return;
        }
        let text = line();
        let shape = without_digits(&text);
        let is_known = |sample: &NearMiss| {
            sample.text.lines().next().is_some_and(|first| without_digits(first) == shape)
        };
        if !samples.iter().any(is_known) {
            let lines_wanted = if is_header { LINES_AFTER_HEADER } else { 0 };
            samples.insert(place, NearMiss { closeness, text, lines_wanted });
            samples.truncate(MAX_SAMPLES_PER_NAME);
        }
    }

    /// True if a header still lacks some of the lines after it.
    pub fn wants_next_line(&self) -> bool {
        self.near_misses.values().flatten().any(|sample| sample.lines_wanted > 0)
    }

    /// Adds a line to each header that still lacks some.
    pub fn note_next_line(&mut self, line: &str) {
        for sample in
            self.near_misses.values_mut().flatten().filter(|sample| sample.lines_wanted > 0)
        {
            sample.text = format!("{}\n{line}", sample.text);
            sample.lines_wanted -= 1;
        }
    }

    /// The texts that come closest to having a value for `name`, each of one or a few lines.
    pub fn near_misses_of(&self, name: &str) -> impl Iterator<Item = &str> {
        self.near_misses.get(name).into_iter().flatten().map(|sample| sample.text.as_str())
    }
}
