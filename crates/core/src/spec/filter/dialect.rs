//! Reads a pattern in Go's syntax, and writes the same expression for the `regex` crate.
//!
//! The dialects differ in too many corners to patch the text. So the whole pattern is parsed by
//! Go's rules, and the output spells every character and class by its code, which leaves the second
//! parser nothing to interpret.

use regex_syntax::hir::ClassUnicode;

use super::cursor::{self, PatternCursor, PatternError, PatternFlags};

/// Go's limit on the product of nested counts.
const MAX_COPIES: u32 = 1000;

/// A pattern in the syntax of the `regex` crate.
pub struct TranslatedPattern {
    pub pattern: String,
    /// How many capturing groups the user wrote. Only the first two capture in `pattern`.
    pub groups: usize,
}

/// The error is a message that gives the position.
pub fn translate(written: &str) -> Result<TranslatedPattern, String> {
    let mut translator = PatternTranslator {
        cursor: PatternCursor::new(written),
        output: String::new(),
        groups: 0,
        open_groups: Vec::new(),
        last_atom: None,
        copies: 0,
    };
    translator.translate().map_err(|error| error.message(written))?;
    Ok(TranslatedPattern { pattern: translator.output, groups: translator.groups })
}

/// Writes the output in one pass over the pattern.
struct PatternTranslator<'a> {
    cursor: PatternCursor<'a>,
    output: String,
    groups: usize,
    open_groups: Vec<OpenGroup<'a>>,
    last_atom: Option<Atom>,
    /// The largest `copies` of the atoms before `last_atom` in the innermost open group.
    copies: u32,
}

/// What a repetition applies to: a character, a class, an anchor or a group.
#[derive(Clone, Copy)]
struct Atom {
    /// Where the atom begins in the output.
    start: usize,
    /// The largest product of nested counts within the atom.
    copies: u32,
}

/// A group whose `)` has not come yet, with what to restore when it does.
struct OpenGroup<'a> {
    at: &'a str,
    /// Where the group begins in the output.
    start: usize,
    outer_flags: PatternFlags,
    outer_copies: u32,
}

/// The counts of `*`, `+`, `?` or `{2,5}`.
#[derive(Clone, Copy)]
struct Repetition {
    min: u32,
    max: Option<u32>,
}

impl<'a> PatternTranslator<'a> {
    fn translate(&mut self) -> Result<(), PatternError> {
        let mut follows_repetition = false;
        loop {
            let at = self.cursor.rest;
            if let Some(repetition) = self.read_repetition() {
                if follows_repetition {
                    return Err(PatternError::new(at, "a repetition of a repetition"));
                }
                self.repeat_last_atom(at, repetition)?;
                follows_repetition = true;
                continue;
            }
            follows_repetition = false;
            match self.cursor.next_char() {
                None => break,
                Some('(') => self.open_group(at)?,
                Some(')') => self.close_group(at)?,
                Some('|') => self.write_operator("|"),
                Some('^') => self.write_atom(r"\A"),
                Some('$') => self.write_atom(r"\z"),
                Some('.') => self.write_atom("."),
                Some('[') => {
                    let class = self.cursor.bracketed_class(at)?;
                    self.write_class(&class);
                }
                Some('\\') => self.translate_escape(at)?,
                Some(literal) => self.write_literal(literal.into()),
            }
        }
        match self.open_groups.last() {
            Some(group) => Err(PatternError::new(group.at, "an unclosed `(`")),
            None => Ok(()),
        }
    }

    /// Writes something that can't be repeated.
    fn write_operator(&mut self, text: &str) {
        let last_copies = self.last_atom.take().map_or(1, |atom| atom.copies);
        self.copies = self.copies.max(last_copies);
        self.output += text;
    }

    fn write_atom(&mut self, text: &str) {
        let start = self.output.len();
        self.write_operator(text);
        self.last_atom = Some(Atom { start, copies: 1 });
    }

    fn write_class(&mut self, class: &ClassUnicode) {
        self.write_atom(&cursor::spell(class));
    }

    fn write_literal(&mut self, code: u32) {
        let mut class = cursor::range(code, code);
        if self.cursor.flags.ignore_case {
            class.case_fold_simple();
        }
        self.write_class(&class);
    }

    /// Translates what follows the backslash at `at`.
    fn translate_escape(&mut self, at: &'a str) -> Result<(), PatternError> {
        let anchors = [("A", r"\A"), ("z", r"\z"), ("b", r"(?-u:\b)"), ("B", r"(?-u:\B)")];
        for (letter, anchor) in anchors {
            if self.cursor.eat(letter) {
                self.write_atom(anchor);
                return Ok(());
            }
        }
        if self.cursor.eat("Q") {
            let rest = self.cursor.rest;
            let (quoted, after_quoted) = rest.split_once(r"\E").unwrap_or((rest, ""));
            for literal in quoted.chars() {
                self.write_literal(literal.into());
            }
            self.cursor.rest = after_quoted;
        } else if let Some(class) = self.cursor.escaped_class(at)? {
            self.write_class(&class);
        } else {
            let code = self.cursor.escaped_character(at)?;
            self.write_literal(code);
        }
        Ok(())
    }

    /// Reads a repetition, if one comes next. A brace that doesn't begin one is a literal.
    fn read_repetition(&mut self) -> Option<Repetition> {
        for (sign, min, max) in [("*", 0, None), ("+", 1, None), ("?", 0, Some(1))] {
            if self.cursor.eat(sign) {
                return Some(Repetition { min, max });
            }
        }
        let (inside, rest) = self.cursor.rest.strip_prefix('{')?.split_once('}')?;
        let (min, max) = inside.split_once(',').unwrap_or((inside, inside));
        let min = parse_count(min)?;
        let max = if max.is_empty() { None } else { Some(parse_count(max)?) };
        self.cursor.rest = rest;
        Some(Repetition { min, max })
    }

    fn repeat_last_atom(&mut self, at: &str, repetition: Repetition) -> Result<(), PatternError> {
        let Repetition { min, max } = repetition;
        let atom = self.last_atom.ok_or_else(|| PatternError::new(at, "nothing to repeat"))?;
        if max.is_some_and(|max| max < min) {
            return Err(PatternError::new(at, "a repetition whose maximum is below its minimum"));
        }
        let copies = atom.copies.saturating_mul(max.unwrap_or(min.max(1))).max(1);
        if copies > MAX_COPIES {
            return Err(PatternError::new(at, format!("more than {MAX_COPIES} repetitions")));
        }
        let is_lazy = self.cursor.eat("?") != self.cursor.flags.lazy;
        let lazy_mark = if is_lazy { "?" } else { "" };
        let max = max.map(|max| max.to_string()).unwrap_or_default();
        self.output.insert_str(atom.start, "(?:");
        self.output += &format!("){{{min},{max}}}{lazy_mark}");
        self.last_atom = Some(Atom { copies, ..atom });
        Ok(())
    }

    /// Translates what follows the `(` at `at`: the start of a group, or only flags, as in `(?i)`.
    fn open_group(&mut self, at: &'a str) -> Result<(), PatternError> {
        let outer_flags = self.cursor.flags;
        if ["?=", "?!", "?<=", "?<!"].iter().any(|sign| self.cursor.rest.starts_with(sign)) {
            return Err(PatternError::new(at, "look-around, which Go's dialect lacks,"));
        }
        let mut captures = true;
        if self.cursor.eat("?P<") || self.cursor.eat("?<") {
            self.skip_group_name(at)?;
        } else if self.cursor.eat("?") {
            self.read_flags(at)?;
            if self.cursor.next_char() == Some(')') {
                return Ok(());
            }
            captures = false;
        }
        if captures {
            self.groups += 1;
        }
        let start = self.output.len();
        // Only the name and the value are used, and fewer groups match faster.
        self.write_operator(if captures && self.groups <= 2 { "(" } else { "(?:" });
        let outer_copies = std::mem::take(&mut self.copies);
        self.open_groups.push(OpenGroup { at, start, outer_flags, outer_copies });
        Ok(())
    }

    /// Reads a group's name and the `>` after it.
    fn skip_group_name(&mut self, at: &str) -> Result<(), PatternError> {
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        match self.cursor.rest.split_once('>') {
            Some((name, rest)) if is_name(name) => {
                self.cursor.rest = rest;
                Ok(())
            }
            _ => Err(PatternError::new(at, "a group name that is not letters, digits and `_`")),
        }
    }

    /// Reads up to the `:` or `)` that ends the flags.
    fn read_flags(&mut self, at: &str) -> Result<(), PatternError> {
        let Some(end) = self.cursor.rest.find([':', ')']) else {
            return Err(PatternError::new(at, "an unclosed `(`"));
        };
        let (letters, rest) = self.cursor.rest.split_at(end);
        let (on, off) = letters.split_once('-').unwrap_or((letters, ""));
        let are_known = on.chars().chain(off.chars()).all(|flag| "imsU".contains(flag));
        if letters.ends_with('-') || !are_known {
            let problem = "a group or flag that Go's dialect lacks (its flags are i, m, s and U)";
            return Err(PatternError::new(at, problem));
        }
        let is_set = |flag, was_set: bool| (was_set || on.contains(flag)) && !off.contains(flag);
        let flags = &mut self.cursor.flags;
        flags.ignore_case = is_set('i', flags.ignore_case);
        flags.lazy = is_set('U', flags.lazy);
        self.cursor.rest = rest;
        Ok(())
    }

    fn close_group(&mut self, at: &str) -> Result<(), PatternError> {
        let group =
            self.open_groups.pop().ok_or_else(|| PatternError::new(at, "an unopened `)`"))?;
        self.write_operator(")");
        self.last_atom = Some(Atom { start: group.start, copies: self.copies });
        self.copies = group.outer_copies;
        self.cursor.flags = group.outer_flags;
        Ok(())
    }
}

/// A count in braces is digits with no leading zero. One that overflows is simply over the limit.
fn parse_count(digits: &str) -> Option<u32> {
    let has_leading_zero = digits.len() > 1 && digits.starts_with('0');
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    (is_number && !has_leading_zero).then(|| digits.parse().unwrap_or(u32::MAX))
}
