//! Reads Go's dialect from a place in a pattern: single characters, escapes and classes.
//!
//! An argument named `at` is a place, given as the text from there to the end of the pattern.

use std::sync::LazyLock;

use regex_syntax::hir::{self, ClassUnicode, ClassUnicodeRange, HirKind};

/// A Unicode table is slow to work out, and so is the other case of a large range beyond ASCII.
const MAX_WIDE_CLASSES: usize = 16;
/// A range with more characters than this is large.
const MAX_NARROW_RANGE: usize = 256;
/// The names that `[[:name:]]` may have.
const POSIX_CLASSES: [&str; 14] = [
    "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct",
    "space", "upper", "word", "xdigit",
];

/// The part of a pattern that has yet to be read, and what holds at that place.
pub struct PatternCursor<'a> {
    pub rest: &'a str,
    pub flags: PatternFlags,
    /// How many classes that are slow to work out have come so far.
    wide_classes: usize,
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

    /// Reads the rest of a class whose `[` is at `opening`. Classes don't nest, and `&&`, `--` and
    /// `~~` are plain characters.
    pub fn bracketed_class(&mut self, opening: &str) -> Result<ClassUnicode, PatternError> {
        let is_negated = self.eat("^");
        let mut class = ClassUnicode::empty();
        // A member is read before the end is looked for, since a `]` in first place is a member.
        loop {
            class.union(&self.class_member(opening)?);
            if self.eat("]") {
                return Ok(negate_if(is_negated, class));
            }
        }
    }

    /// Reads one character, range or named class within brackets.
    fn class_member(&mut self, opening: &str) -> Result<ClassUnicode, PatternError> {
        let at = self.rest;
        if let Some(class) = self.posix_class()? {
            return Ok(class);
        }
        if self.eat(r"\") {
            if let Some(class) = self.escaped_class(at)? {
                return Ok(class);
            }
            self.rest = at;
        }
        let low = self.member_character(opening)?;
        let is_range = !self.rest.starts_with("-]") && self.eat("-");
        let high = if is_range { self.member_character(opening)? } else { low };
        if high < low {
            return Err(PatternError::new(at, "a range that runs backwards"));
        }
        self.apply_case_flag(at, range(low, high))
    }

    /// Reads `[:alpha:]` or `[:^alpha:]`, if one comes next.
    fn posix_class(&mut self) -> Result<Option<ClassUnicode>, PatternError> {
        let at = self.rest;
        let Some((inside, rest)) = at.strip_prefix("[:").and_then(|rest| rest.split_once(":]"))
        else {
            return Ok(None);
        };
        let is_negated = inside.starts_with('^');
        let name = inside.strip_prefix('^').unwrap_or(inside);
        let class = if POSIX_CLASSES.contains(&name) {
            parse_class(&format!("[[:{name}:]]"))
        } else {
            None
        };
        let class = class.ok_or_else(|| PatternError::new(at, "an unknown class name"))?;
        self.rest = rest;
        Ok(Some(negate_if(is_negated, self.apply_case_flag(at, class)?)))
    }

    fn member_character(&mut self, opening: &str) -> Result<u32, PatternError> {
        let at = self.rest;
        match self.next_char() {
            None => Err(PatternError::new(opening, "an unclosed `[`")),
            Some('\\') => self.escaped_character(at),
            Some(member) => Ok(member.into()),
        }
    }

    /// Reads what follows the backslash at `at`, if that is a class. In Go, `\d`, `\s` and `\w` are
    /// ASCII, and `\s` has no vertical tab.
    pub fn escaped_class(&mut self, at: &str) -> Result<Option<ClassUnicode>, PatternError> {
        let Some(letter) = self.rest.chars().next().filter(|letter| "dDsSwWpP".contains(*letter))
        else {
            return Ok(None);
        };
        self.next_char();
        let mut is_negated = letter.is_ascii_uppercase();
        let class = match letter.to_ascii_lowercase() {
            'd' => parse_class("[0-9]"),
            's' => parse_class(r"[\t\n\f\r ]"),
            'w' => parse_class("[0-9A-Za-z_]"),
            _ => {
                self.count_wide_class(at)?;
                // The table's name is in braces, or else it is one letter.
                let one_letter = self.rest.split_at(self.rest.ceil_char_boundary(1));
                let braced = self.rest.strip_prefix('{').and_then(|rest| rest.split_once('}'));
                let (name, rest) = braced.unwrap_or(one_letter);
                self.rest = rest;
                is_negated ^= name.starts_with('^');
                unicode_table(name.strip_prefix('^').unwrap_or(name))
            }
        };
        let class =
            class.ok_or_else(|| PatternError::new(at, "an unknown Unicode category or script"))?;
        Ok(Some(negate_if(is_negated, self.apply_case_flag(at, class)?)))
    }

    /// Reads what follows the backslash at `at` as one character, and returns its code. Any
    /// punctuation stands for itself, `\<` and `\>` included.
    pub fn escaped_character(&mut self, at: &str) -> Result<u32, PatternError> {
        let Some(letter) = self.next_char() else {
            return Err(PatternError::new(at, "a backslash with nothing after it"));
        };
        let more_octal_digits =
            self.rest.bytes().take(2).take_while(|byte| matches!(byte, b'0'..=b'7')).count();
        let code = match letter {
            '0'..='7' if letter == '0' || more_octal_digits > 0 => {
                self.rest = &self.rest[more_octal_digits..];
                u32::from_str_radix(&at[1..2 + more_octal_digits], 8).ok()
            }
            '1'..='9' => {
                return Err(PatternError::new(at, "a back-reference, which Go's dialect lacks,"));
            }
            'x' => self.hexadecimal_code(),
            'a' => Some(0x07),
            't' => Some(0x09),
            'n' => Some(0x0a),
            'v' => Some(0x0b),
            'f' => Some(0x0c),
            'r' => Some(0x0d),
            _ => (letter.is_ascii() && !letter.is_ascii_alphanumeric()).then_some(letter.into()),
        };
        code.ok_or_else(|| PatternError::new(at, format!(r"an invalid escape `\{letter}`")))
    }

    /// Reads what follows `\x`: two digits, or any number of them in braces.
    fn hexadecimal_code(&mut self) -> Option<u32> {
        let (digits, rest) = match self.rest.strip_prefix('{') {
            Some(braced) => braced.split_once('}')?,
            None => self.rest.split_at_checked(2)?,
        };
        self.rest = rest;
        let code = u32::from_str_radix(digits, 16).ok()?;
        (code <= char::MAX.into() && !digits.starts_with('+')).then_some(code)
    }

    /// Under the flag `i`, adds the other cases of the class's characters. Go does that before it
    /// negates a class.
    fn apply_case_flag(
        &mut self,
        at: &str,
        mut class: ClassUnicode,
    ) -> Result<ClassUnicode, PatternError> {
        static CASED: LazyLock<Option<ClassUnicode>> = LazyLock::new(|| parse_class(r"\p{Cased}"));
        if !self.flags.ignore_case {
            return Ok(class);
        }
        let mut other_cases = class.clone();
        let is_wide =
            |range: &ClassUnicodeRange| !range.end().is_ascii() && range.len() > MAX_NARROW_RANGE;
        if class.ranges().iter().any(is_wide) {
            self.count_wide_class(at)?;
            // Folding visits each character, so those that have no case are left out first.
            if let Some(cased) = &*CASED {
                other_cases.intersect(cased);
            }
        }
        other_cases.case_fold_simple();
        class.union(&other_cases);
        Ok(class)
    }

    fn count_wide_class(&mut self, at: &str) -> Result<(), PatternError> {
        self.wide_classes += 1;
        if self.wide_classes > MAX_WIDE_CLASSES {
            return Err(PatternError::new(at, "too many Unicode classes"));
        }
        Ok(())
    }
}

/// The characters with the codes from `low` to `high`. Go allows surrogates in a pattern. No text
/// holds one, so an end that is a surrogate moves inward to the nearest character.
pub fn range(low: u32, high: u32) -> ClassUnicode {
    let low = char::from_u32(low).unwrap_or('\u{e000}');
    let high = char::from_u32(high).unwrap_or('\u{d7ff}');
    ClassUnicode::new((low <= high).then(|| ClassUnicodeRange::new(low, high)))
}

/// Writes a class in the syntax of the `regex` crate, with every character as its code.
pub fn spell(class: &ClassUnicode) -> String {
    if class.ranges().is_empty() {
        return r"[^\x00-\x{10ffff}]".to_owned();
    }
    let spell_range = |range: &ClassUnicodeRange| {
        format!(r"\x{{{:x}}}-\x{{{:x}}}", range.start() as u32, range.end() as u32)
    };
    format!("[{}]", class.iter().map(spell_range).collect::<String>())
}

fn negate_if(is_negated: bool, mut class: ClassUnicode) -> ClassUnicode {
    if is_negated {
        class.negate();
    }
    class
}

/// The general category or the script of this name. Go has no other Unicode property.
fn unicode_table(name: &str) -> Option<ClassUnicode> {
    if !name.chars().all(|c| c.is_ascii_alphabetic() || " _-".contains(c)) {
        return None;
    }
    ["gc", "sc"].iter().find_map(|property| parse_class(&format!(r"[\p{{{property}={name}}}]")))
}

/// The characters of a class that is written in the syntax of the `regex` crate.
fn parse_class(pattern: &str) -> Option<ClassUnicode> {
    match regex_syntax::parse(pattern).ok()?.into_kind() {
        HirKind::Class(hir::Class::Unicode(class)) => Some(class),
        // A class with one member is parsed as that character.
        HirKind::Literal(literal) => {
            let only = str::from_utf8(&literal.0).ok()?.chars().next()?;
            Some(range(only.into(), only.into()))
        }
        _ => None,
    }
}
