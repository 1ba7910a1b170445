//! Reads Go's syntax and writes the same expression for the `regex` crate.
//!
//! The dialects differ in too many corners to patch the text. So the whole pattern is parsed by Go's rules, and what
//! comes out spells every character and class by number, which leaves the second parser nothing to interpret.

use super::class::{self, Class};

const MAX_REPEAT: u32 = 1000;

pub struct Translated {
    pub pattern: String,
    pub groups: usize,
}

pub fn translate(written: &str) -> Result<Translated, String> {
    let mut parser = Parser { rest: written, ..Parser::default() };
    parser.parse().map_err(|Fault { left, problem }| {
        let position = written[..written.len() - left].chars().count() + 1;
        format!("{problem} at character {position}")
    })?;
    Ok(Translated { pattern: parser.output, groups: parser.groups })
}

pub struct Fault {
    /// How many bytes from the end of the pattern the fault begins.
    left: usize,
    problem: String,
}

pub fn fault<T>(at: &str, problem: impl Into<String>) -> Result<T, Fault> {
    Err(Fault { left: at.len(), problem: problem.into() })
}

/// `m` and `s` are accepted and change nothing, since a filter sees one line at a time.
#[derive(Clone, Copy, Default)]
pub struct Flags {
    pub fold_case: bool,
    lazy: bool,
}

/// What a repetition would apply to.
#[derive(Clone, Copy)]
struct Atom {
    start: usize,
    /// The largest product of nested counts inside, which Go limits.
    copies: u32,
}

struct Group<'a> {
    at: &'a str,
    start: usize,
    outer_flags: Flags,
    outer_copies: u32,
}

#[derive(Default)]
pub struct Parser<'a> {
    pub rest: &'a str,
    pub flags: Flags,
    pub wide_classes: usize,
    output: String,
    groups: usize,
    open: Vec<Group<'a>>,
    atom: Option<Atom>,
    /// The largest `copies` of the atoms before `atom` in the innermost group.
    copies: u32,
}

impl<'a> Parser<'a> {
    fn parse(&mut self) -> Result<(), Fault> {
        let mut repeated = false;
        loop {
            let at = self.rest;
            if let Some((min, max)) = self.counts() {
                if repeated {
                    return fault(at, "a repetition of a repetition");
                }
                self.repeat(at, min, max)?;
                repeated = true;
                continue;
            }
            repeated = false;
            match self.next() {
                None => {
                    return self
                        .open
                        .last()
                        .map_or(Ok(()), |group| fault(group.at, "an unclosed `(`"));
                }
                Some('(') => self.open_group(at)?,
                Some(')') => self.close_group(at)?,
                Some('|') => self.write_unrepeatable("|"),
                Some('^') => self.write(r"\A"),
                Some('$') => self.write(r"\z"),
                Some('.') => self.write("."),
                Some('[') => self.bracketed(at).map(|class| self.write_class(&class))?,
                Some('\\') => self.escape(at)?,
                Some(literal) => self.write_literal(literal.into()),
            }
        }
    }

    pub fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    pub fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn write_unrepeatable(&mut self, text: &str) {
        self.copies = self.copies.max(self.atom.take().map_or(1, |atom| atom.copies));
        self.output += text;
    }

    fn write(&mut self, atom: &str) {
        let start = self.output.len();
        self.write_unrepeatable(atom);
        self.atom = Some(Atom { start, copies: 1 });
    }

    fn write_class(&mut self, class: &Class) {
        self.write(&class::spell(class));
    }

    fn write_literal(&mut self, code: u32) {
        let mut class = class::range(code, code);
        if self.flags.fold_case {
            class.case_fold_simple();
        }
        self.write_class(&class);
    }

    fn escape(&mut self, at: &'a str) -> Result<(), Fault> {
        let anchors = [("A", r"\A"), ("z", r"\z"), ("b", r"(?-u:\b)"), ("B", r"(?-u:\B)")];
        if let Some((_, anchor)) = anchors.iter().find(|(letter, _)| self.eat(letter)) {
            self.write(anchor);
        } else if self.eat("Q") {
            let (quoted, rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
            quoted.chars().for_each(|literal| self.write_literal(literal.into()));
            self.rest = rest;
        } else if let Some(class) = self.escaped_class(at)? {
            self.write_class(&class);
        } else {
            let code = self.escaped_character(at)?;
            self.write_literal(code);
        }
        Ok(())
    }

    /// Takes a repetition operator. A brace that doesn't begin one is a literal.
    fn counts(&mut self) -> Option<(u32, Option<u32>)> {
        let signs = [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))];
        if let Some((_, counts)) = signs.iter().find(|(sign, _)| self.eat(sign)) {
            return Some(*counts);
        }
        let count = |digits: &str| {
            let plain = digits == "0" || digits.starts_with(|first| ('1'..='9').contains(&first));
            (plain && digits.bytes().all(|byte| byte.is_ascii_digit()))
                .then(|| digits.parse().unwrap_or(u32::MAX))
        };
        let (inside, rest) = self.rest.strip_prefix('{')?.split_once('}')?;
        let (min, max) = inside.split_once(',').unwrap_or((inside, inside));
        let counts = (count(min)?, if max.is_empty() { None } else { Some(count(max)?) });
        self.rest = rest;
        Some(counts)
    }

    fn repeat(&mut self, at: &str, min: u32, max: Option<u32>) -> Result<(), Fault> {
        let Some(atom) = self.atom else { return fault(at, "nothing to repeat") };
        if max.is_some_and(|max| max < min) {
            return fault(at, "a repetition whose maximum is below its minimum");
        }
        let copies = atom.copies.saturating_mul(max.unwrap_or(min.max(1))).max(1);
        if copies > MAX_REPEAT {
            return fault(at, format!("more than {MAX_REPEAT} repetitions"));
        }
        let lazy = if self.eat("?") != self.flags.lazy { "?" } else { "" };
        let max = max.map(|max| max.to_string()).unwrap_or_default();
        self.output.insert_str(atom.start, "(?:");
        self.output += &format!("){{{min},{max}}}{lazy}");
        self.atom = Some(Atom { copies, ..atom });
        Ok(())
    }

    fn open_group(&mut self, at: &'a str) -> Result<(), Fault> {
        let outer_flags = self.flags;
        let captures = if ["?=", "?!", "?<=", "?<!"].iter().any(|sign| self.rest.starts_with(sign))
        {
            return fault(at, "look-around, which Go's dialect lacks,");
        } else if self.eat("?P<") || self.eat("?<") {
            let is_name = |name: &str| {
                !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            };
            match self.rest.split_once('>') {
                Some((name, rest)) if is_name(name) => self.rest = rest,
                _ => return fault(at, "a group name that is not letters, digits and `_`"),
            }
            true
        } else if self.eat("?") {
            self.read_flags(at)?;
            if self.next() == Some(')') {
                return Ok(());
            }
            false
        } else {
            true
        };
        self.groups += usize::from(captures);
        let start = self.output.len();
        // Only the name and the value are used, and fewer groups match faster.
        self.write_unrepeatable(if captures && self.groups <= 2 { "(" } else { "(?:" });
        self.open.push(Group {
            at,
            start,
            outer_flags,
            outer_copies: std::mem::take(&mut self.copies),
        });
        Ok(())
    }

    /// Reads up to the `:` or `)` that ends the flags.
    fn read_flags(&mut self, at: &str) -> Result<(), Fault> {
        let Some(end) = self.rest.find([':', ')']) else { return fault(at, "an unclosed `(`") };
        let (letters, rest) = self.rest.split_at(end);
        let (on, off) = letters.split_once('-').unwrap_or((letters, ""));
        if letters.ends_with('-')
            || !on.chars().chain(off.chars()).all(|flag| "imsU".contains(flag))
        {
            return fault(
                at,
                "a group or flag that Go's dialect lacks (its flags are i, m, s and U)",
            );
        }
        let set = |flag, was: bool| (was || on.contains(flag)) && !off.contains(flag);
        self.flags =
            Flags { fold_case: set('i', self.flags.fold_case), lazy: set('U', self.flags.lazy) };
        self.rest = rest;
        Ok(())
    }

    fn close_group(&mut self, at: &str) -> Result<(), Fault> {
        let Some(group) = self.open.pop() else { return fault(at, "an unopened `)`") };
        self.write_unrepeatable(")");
        self.atom = Some(Atom {
            start: group.start,
            copies: std::mem::replace(&mut self.copies, group.outer_copies),
        });
        self.flags = group.outer_flags;
        Ok(())
    }
}
