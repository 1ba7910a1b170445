//! A place in a pattern, and the errors that point at one.
//!
//! An argument named `at` is a place, given as the text from there to the end of the pattern.

/// The part of a pattern that has yet to be read, and what holds at that place.
pub struct PatternCursor<'a> {
    pub rest: &'a str,
    pub flags: PatternFlags,
    /// How many classes that are slow to work out have come so far.
    pub wide_classes: usize,
}

/// Go's flags `i` and `U`. Its `m` and `s` change nothing, since a filter sees one line at a time.
#[derive(Clone, Copy, Default)]
pub struct PatternFlags {
    pub ignore_case: bool,
    /// Repetitions are lazy unless a `?` follows them.
    pub lazy: bool,
}

/// Something that Go's syntax doesn't allow.
pub struct PatternError {
    /// How many bytes before the end of the pattern the error begins.
    bytes_from_end: usize,
    problem: String,
}

impl<'a> PatternCursor<'a> {
    pub fn new(pattern: &'a str) -> Self {
        Self { rest: pattern, flags: PatternFlags::default(), wide_classes: 0 }
    }

    pub fn next_char(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    /// Moves past `prefix` if it comes next, and tells whether it did.
    pub fn eat(&mut self, prefix: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(prefix) else { return false };
        self.rest = rest;
        true
    }
}

impl PatternError {
    pub fn new(at: &str, problem: impl Into<String>) -> Self {
        Self { bytes_from_end: at.len(), problem: problem.into() }
    }

    /// The problem, with its position in characters from 1.
    pub fn message(&self, pattern: &str) -> String {
        let before = &pattern[..pattern.len() - self.bytes_from_end];
        format!("{} at character {}", self.problem, before.chars().count() + 1)
    }
}
