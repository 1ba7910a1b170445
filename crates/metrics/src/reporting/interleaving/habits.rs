//! What the program's own lines and values look like, to tell them from those that were mixed.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use trialtap_core::spec::MetricNames;

use super::sketch::{LineSketch, RowFit, digit_layout, mix};
use crate::number;
use crate::observations::NameMap;

const MAX_KNOWN_LINES: usize = 8;
const MAX_RECENT_FORMS: usize = 32;
/// A shape that so many lines in a row have is the program's own.
const CONVINCING_RUN: u8 = 4;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PrintingHabits {
    /// One line of each shape that is known to be whole, the oldest first.
    known_lines: VecDeque<LineSketch>,
    /// The shape of the last lines, and how many in a row have had it.
    run: (u32, u8),
    /// The latest forms of lines that could hide another writer's digits.
    line_forms: VecDeque<u32>,
    /// Kept only for values that have had to wait.
    values: NameMap<ValueHabits>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct ValueHabits {
    /// The forms of the last values in sound lines.
    forms: VecDeque<u32>,
    has_fractions: bool,
}

impl PrintingHabits {
    #[inline]
    pub fn is_known(&self, shape: u32) -> bool {
        self.known_lines.iter().any(|known| known.shape == shape)
    }

    pub fn known_lines(&self) -> impl Iterator<Item = &LineSketch> {
        self.known_lines.iter()
    }

    /// Takes a line that is known to be whole.
    #[inline]
    pub fn learn(&mut self, line: &LineSketch) {
        if !self.is_known(line.shape) && line.row != Some(RowFit::Misfit) {
            push_recent(&mut self.known_lines, line.clone(), MAX_KNOWN_LINES);
        }
    }

    /// Takes each line in turn, once lines are in doubt.
    pub fn note_line(&mut self, line: &LineSketch, has_values: bool) {
        let (shape, count) = self.run;
        self.run = (line.shape, if shape == line.shape { count.saturating_add(1) } else { 1 });
        if self.run.1 >= CONVINCING_RUN && has_values && !line.is_glued {
            self.learn(line);
        }
    }

    pub fn is_recent_form(&self, shape: u32, digits: u32) -> bool {
        self.line_forms.contains(&mix(shape, digits))
    }

    /// True for a form that none of the last lines had. It is remembered from now on.
    pub fn is_new_form(&mut self, shape: u32, digits: u32) -> bool {
        let is_new = !self.is_recent_form(shape, digits);
        if is_new {
            push_recent(&mut self.line_forms, mix(shape, digits), MAX_KNOWN_LINES);
        }
        is_new
    }

    /// False for a line that is, or may well be, a mix or what was left of one. `mixed` is a line
    /// that was proven to be a mix.
    pub fn is_sound(&self, line: &LineSketch, mixed: &LineSketch) -> bool {
        if line.row == Some(RowFit::Misfit) {
            return false;
        }
        if self.is_known(line.shape) {
            return true;
        }
        // A row of numbers has no words to go by, so it is in doubt only where rows were mixed.
        if !line.has_words() {
            return mixed.has_words();
        }
        let could_be_whole = || mixed.has_only_letters_of(line) && !line.repeats_letters();
        !(line.is_glued
            || line.repeats_name
            || self.known_lines.iter().any(|known| line.is_made_of(known))
            || (line.has_only_letters_of(mixed) && !could_be_whole()))
    }

    pub fn note_value(&mut self, name: &str, value: &str, line: &LineSketch, is_sound: bool) {
        let has_room =
            self.values.len() < MetricNames::MAX_COUNT && name.len() <= MetricNames::MAX_BYTES;
        let habits = match self.values.get_mut(name) {
            Some(habits) => habits,
            None if has_room => self.values.entry(name.to_owned()).or_default(),
            None => return,
        };
        habits.has_fractions |= !number::is_only_digits(value.as_bytes());
        if is_sound {
            push_recent(&mut habits.forms, form_of(line, value), MAX_RECENT_FORMS);
        }
    }

    /// True if a quarter of the name's values have this one's form.
    pub fn is_usual(&self, name: &str, value: &str, line: &LineSketch) -> bool {
        let Some(habits) = self.values.get(name) else { return false };
        let form = form_of(line, value);
        let count = habits.forms.iter().filter(|recent| **recent == form).count();
        count * 4 >= habits.forms.len()
    }

    /// True for a whole number among fractions. Ranks and steps are counts, so a count is the
    /// likeliest thing to land in a value's place.
    pub fn is_stray_count(&self, name: &str, value: &str) -> bool {
        let has_fractions = self.values.get(name).is_some_and(|habits| habits.has_fractions);
        number::is_only_digits(value.as_bytes()) && has_fractions
    }
}

/// A checksum of a line's shape and of how many digits one of its values has.
fn form_of(line: &LineSketch, value: &str) -> u32 {
    mix(line.shape, digit_layout(value))
}

fn push_recent<T>(recent: &mut VecDeque<T>, item: T, limit: usize) {
    if recent.len() == limit {
        recent.pop_front();
    }
    recent.push_back(item);
}
