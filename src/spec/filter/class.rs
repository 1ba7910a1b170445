//! Character classes and escapes in Go's dialect.

use std::sync::LazyLock;

pub use regex_syntax::hir::ClassUnicode as Class;
use regex_syntax::hir::{self, ClassUnicodeRange, HirKind};

use super::dialect::{Fault, Parser, fault};

/// Each Unicode table, and each change of case over a range beyond ASCII, is slow to work out.
const MAX_WIDE_CLASSES: usize = 16;

impl<'a> Parser<'a> {
    /// What follows a `[`. Sets don't nest, and `&&`, `--` and `~~` are plain characters.
    pub fn bracketed(&mut self, opening: &'a str) -> Result<Class, Fault> {
        let negated = self.eat("^");
        let mut class = Class::empty();
        // A `]` in first place is a member.
        loop {
            class.union(&self.member(opening)?);
            if self.eat("]") {
                return Ok(negate_if(negated, class));
            }
        }
    }

    fn member(&mut self, opening: &'a str) -> Result<Class, Fault> {
        let at = self.rest;
        if let Some((name, rest)) = at.strip_prefix("[:").and_then(|rest| rest.split_once(":]")) {
            let bare = name.strip_prefix('^').unwrap_or(name);
            let known = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";
            let class = known
                .split(' ')
                .find(|known| *known == bare)
                .and_then(|name| look_up(&format!("[[:{name}:]]")));
            let Some(class) = class else { return fault(at, "an unknown class name") };
            self.rest = rest;
            return Ok(negate_if(bare != name, self.fold(at, class)?));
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
            fault(at, "a range that runs backwards")
        } else {
            self.fold(at, range(low, high))
        }
    }

    fn member_character(&mut self, opening: &str) -> Result<u32, Fault> {
        let at = self.rest;
        match self.next() {
            None => fault(opening, "an unclosed `[`"),
            Some('\\') => self.escaped_character(at),
            Some(member) => Ok(member.into()),
        }
    }

    /// What follows a backslash, if it is a class. `\d`, `\s` and `\w` are ASCII, and `\s` has no vertical tab.
    pub fn escaped_class(&mut self, at: &str) -> Result<Option<Class>, Fault> {
        let Some(letter) = self.rest.chars().next().filter(|letter| "dDsSwWpP".contains(*letter))
        else {
            return Ok(None);
        };
        self.next();
        let mut negated = letter.is_ascii_uppercase();
        let class = match letter.to_ascii_lowercase() {
            'd' => look_up("[0-9]"),
            's' => look_up(r"[\t\n\f\r ]"),
            'w' => look_up("[0-9A-Za-z_]"),
            _ => {
                self.count_wide(at)?;
                let one_letter = self.rest.split_at(self.rest.ceil_char_boundary(1));
                let braced = self.rest.strip_prefix('{').and_then(|rest| rest.split_once('}'));
                let (name, rest) = braced.unwrap_or(one_letter);
                self.rest = rest;
                negated ^= name.starts_with('^');
                unicode_table(name.strip_prefix('^').unwrap_or(name))
            }
        };
        let Some(class) = class else { return fault(at, "an unknown Unicode category or script") };
        Ok(Some(negate_if(negated, self.fold(at, class)?)))
    }

    /// What follows a backslash, as one character. Any punctuation stands for itself, `\<` and `\>` included.
    pub fn escaped_character(&mut self, at: &str) -> Result<u32, Fault> {
        let Some(letter) = self.next() else {
            return fault(at, "a backslash with nothing after it");
        };
        let octal_digits =
            self.rest.bytes().take(2).take_while(|byte| matches!(byte, b'0'..=b'7')).count();
        let code = match letter {
            '0'..='7' if letter == '0' || octal_digits > 0 => {
                self.rest = &self.rest[octal_digits..];
                u32::from_str_radix(&at[1..2 + octal_digits], 8).ok()
            }
            '1'..='9' => return fault(at, "a back-reference, which Go's dialect lacks,"),
            'x' => self.hexadecimal(),
            'a' => Some(0x07),
            't' => Some(0x09),
            'n' => Some(0x0a),
            'v' => Some(0x0b),
            'f' => Some(0x0c),
            'r' => Some(0x0d),
            _ => (letter.is_ascii() && !letter.is_ascii_alphanumeric()).then_some(letter.into()),
        };
        code.map_or_else(|| fault(at, format!(r"an invalid escape `\{letter}`")), Ok)
    }

    fn hexadecimal(&mut self) -> Option<u32> {
        let (digits, rest) = match self.rest.strip_prefix('{') {
            Some(braced) => braced.split_once('}')?,
            None => self.rest.split_at_checked(2)?,
        };
        self.rest = rest;
        u32::from_str_radix(digits, 16)
            .ok()
            .filter(|code| *code <= char::MAX.into() && !digits.starts_with('+'))
    }

    /// Adds the other cases. Go does that before it negates.
    fn fold(&mut self, at: &str, mut class: Class) -> Result<Class, Fault> {
        static CASED: LazyLock<Option<Class>> = LazyLock::new(|| look_up(r"\p{Cased}"));
        if self.flags.fold_case {
            let mut others = class.clone();
            if class.ranges().iter().any(|range| !range.end().is_ascii() && range.len() > 256) {
                self.count_wide(at)?;
                // Folding visits each character, and few have a case.
                CASED.iter().for_each(|cased| others.intersect(cased));
            }
            others.case_fold_simple();
            class.union(&others);
        }
        Ok(class)
    }

    fn count_wide(&mut self, at: &str) -> Result<(), Fault> {
        self.wide_classes += 1;
        if self.wide_classes > MAX_WIDE_CLASSES {
            fault(at, "too many Unicode classes")
        } else {
            Ok(())
        }
    }
}

/// Go accepts surrogates in a pattern, and no text holds one.
pub fn range(low: u32, high: u32) -> Class {
    let (low, high) =
        (char::from_u32(low).unwrap_or('\u{e000}'), char::from_u32(high).unwrap_or('\u{d7ff}'));
    Class::new((low <= high).then(|| ClassUnicodeRange::new(low, high)))
}

pub fn spell(class: &Class) -> String {
    if class.ranges().is_empty() {
        return r"[^\x00-\x{10ffff}]".to_owned();
    }
    let spelled = |range: &ClassUnicodeRange| {
        format!(r"\x{{{:x}}}-\x{{{:x}}}", range.start() as u32, range.end() as u32)
    };
    format!("[{}]", class.iter().map(spelled).collect::<String>())
}

fn negate_if(negated: bool, mut class: Class) -> Class {
    if negated {
        class.negate();
    }
    class
}

/// Go has general categories and scripts, and no other property.
fn unicode_table(name: &str) -> Option<Class> {
    let is_name = name.chars().all(|c| c.is_ascii_alphabetic() || " _-".contains(c));
    ["gc", "sc"]
        .iter()
        .filter(|_| is_name)
        .find_map(|property| look_up(&format!(r"[\p{{{property}={name}}}]")))
}

fn look_up(pattern: &str) -> Option<Class> {
    match regex_syntax::parse(pattern).ok()?.into_kind() {
        HirKind::Class(hir::Class::Unicode(class)) => Some(class),
        // A table with one member.
        HirKind::Literal(literal) => {
            str::from_utf8(&literal.0).ok()?.chars().next().map(|c| range(c.into(), c.into()))
        }
        _ => None,
    }
}
