//! Finds the values that a script computes for its programs, as in `--lr ${RATES[$INDEX]}`, in the
//! argv of the processes that it starts.
//!
//! A value is taken only if it is a number or stands in the script. Any other may be a secret from
//! the environment, which is never kept.

use std::time::{Duration, Instant};

use trialtap_core::provenance::{CommandParameters, Secrets, is_number};
use trialtap_rundir::{Attempt, Claim};

use super::subreaper::{Subreaper, words_of};

/// The time between two looks is a quarter of the time since the start, and at least this. So a
/// short program is seen, and a run of a week costs about 80 looks.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

pub struct ParameterWatch<'a> {
    attempt: &'a Attempt,
    /// Each name that is looked for, with its value once that has been seen.
    wanted: Vec<(String, Option<String>)>,
    /// The whole command, with its secrets masked.
    command: String,
    start: Instant,
    next_look: Instant,
}

impl<'a> ParameterWatch<'a> {
    /// None if the command spells out all its values.
    pub fn new(claim: &'a Claim) -> Option<Self> {
        let Claim { attempt, command, .. } = claim;
        let found = CommandParameters::of(command);
        let wanted: Vec<_> = found.computed().map(|name| (name.to_owned(), None)).collect();
        let start = Instant::now();
        let next_look = start + SHORTEST_INTERVAL;
        (!wanted.is_empty()).then_some(Self {
            attempt,
            wanted,
            command: command.join(" "),
            start,
            next_look,
        })
    }

    pub fn time_to_next_look(&self) -> Duration {
        self.next_look.saturating_duration_since(Instant::now())
    }

    pub fn look_if_due(&mut self, subreaper: &Subreaper, secrets: &Secrets) {
        if !self.time_to_next_look().is_zero() {
            return;
        }
        let before = self.wanted.clone();
        for pid in subreaper.tree(None).pids() {
            let words = secrets.masked_command(&words_of(pid));
            let given = CommandParameters::of(&words).known();
            // The script has shown that a short flag takes a value, so here that may be any word.
            let after_short_flag = |name: &str| {
                let mut from_flag =
                    words.iter().skip_while(|word| word.strip_prefix('-') != Some(name));
                from_flag.nth(1).map(String::as_str).filter(|value| !value.contains(' '))
            };
            let is_safe = |value: &&str| is_number(value) || self.command.contains(value);
            // A name that comes with a second value, as in a loop, is no parameter of the whole run.
            self.wanted.retain_mut(|(name, seen)| {
                let value = given.get(name).or_else(|| after_short_flag(name));
                let Some(value) = value.filter(is_safe) else { return true };
                seen.get_or_insert_with(|| value.to_owned()) == value
            });
        }
        if self.wanted != before {
            let seen = self.wanted.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
            // On a full disk the run only lacks these parameters.
            let _ = self.attempt.record_computed_parameters(seen.collect());
        }
        self.next_look = Instant::now() + SHORTEST_INTERVAL.max(self.start.elapsed() / 4);
    }
}
