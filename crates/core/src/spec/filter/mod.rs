//! A user's regular expressions, in Go's dialect. A [`Filter`] captures a name and a value, and a
//! [`LinePattern`] chooses lines.
//!
//! `dialect` translates the pattern, which it reads through a `cursor`.

mod cursor;
mod dialect;
#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;

use regex_automata::meta;
use regex_automata::nfa::thompson::{self, NFA, WhichCaptures};
use regex_syntax::hir::Hir;
use serde::{Deserialize, Serialize};

// The webhook compiles what tenants write, so these limits bound its time and memory.
const MAX_WRITTEN_BYTES: usize = 2048;
const MAX_NESTING: u32 = 100;

/// A filter that is known to compile within the limits. It keeps only its text, so a spec is cheap
/// to hold and to copy; whoever runs the filter compiles it again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Filter(String);

impl Filter {
    /// The limit on one filter's NFA. With the limit on the number of filters, it bounds what they
    /// take of a sidecar's memory.
    pub const MAX_COMPILED_BYTES: usize = 512 << 10;

    /// The filter's syntax tree and its NFA. Both have only the groups for the name and the value.
    pub fn compile(&self) -> (Hir, NFA) {
        let compiled = compile(&self.0, "filter");
        let compiled = compiled.expect("the same text compiled when the filter was parsed");
        (compiled.syntax, compiled.nfa)
    }

    /// True if the filter spells out groups of three digits. Its author has then said that the
    /// comma in `7,034` is no decimal comma.
    pub fn expects_digit_groups(&self) -> bool {
        self.0.contains(r",\d{3}")
    }

    /// Something about a valid filter that is likely a mistake, such as doubled backslashes.
    pub fn warning(&self) -> Option<String> {
        let is_usually_escaped =
            |text: &str| text.starts_with(['d', 'D', 's', 'S', 'w', 'W', 'b', 't', '.']);
        let mut after_double_backslashes = self.0.split(r"\\").skip(1);
        after_double_backslashes.any(is_usually_escaped).then(|| {
            r"the filter has doubled backslashes, and `\\d` is not a digit: write `\d`".to_owned()
        })
    }
}

/// A regular expression that is within the limits.
struct CompiledPattern {
    syntax: Hir,
    nfa: NFA,
    groups: usize,
}

/// `noun` is what an error calls the expression.
fn compile(written: &str, noun: &str) -> Result<CompiledPattern, String> {
    if written.len() > MAX_WRITTEN_BYTES {
        let bytes = written.len();
        return Err(format!("the {noun} has {bytes} bytes: use at most {MAX_WRITTEN_BYTES}"));
    }
    let translated = dialect::translate(written)?;
    let mut parser = regex_syntax::ParserBuilder::new().nest_limit(MAX_NESTING).build();
    let syntax = parser
        .parse(&translated.pattern)
        .map_err(|_| format!("the {noun} is too complex: use less nesting"))?;
    let config = thompson::Config::new().nfa_size_limit(Some(Filter::MAX_COMPILED_BYTES));
    let nfa = NFA::compiler().configure(config).build_from_hir(&syntax).map_err(|_| {
        format!(
            "the {noun} is too complex, as it would take over {} KiB of the sidecar's memory: \
             use `+` in place of large counts",
            Filter::MAX_COMPILED_BYTES >> 10
        )
    })?;
    Ok(CompiledPattern { syntax, nfa, groups: translated.groups })
}

impl FromStr for Filter {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        let groups = match compile(written, "filter")?.groups {
            0 => "no group",
            1 => "one group",
            _ => return Ok(Self(written.to_owned())),
        };
        Err(format!(
            r"the filter has {groups}: capture the name and the value, as in `(\w+): (\S+)`"
        ))
    }
}

impl TryFrom<String> for Filter {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        written.parse()
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// The regular expression of the setting `lines`, known to compile within a filter's limits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct LinePattern(String);

impl LinePattern {
    pub fn compile(&self) -> meta::Regex {
        let compiled = compile(&self.0, "pattern");
        let syntax = compiled.expect("the same text compiled when it was parsed").syntax;
        let config = meta::Config::new().which_captures(WhichCaptures::Implicit);
        let regex = meta::Builder::new().configure(config).build_from_hir(&syntax);
        regex.expect("an NFA within a filter's limit is within the engine's")
    }
}

impl FromStr for LinePattern {
    type Err = String;

    /// A block scalar in YAML ends with a line break, which no line holds.
    fn from_str(written: &str) -> Result<Self, String> {
        let written = written.trim_end_matches(['\r', '\n']);
        if written.contains(['\r', '\n']) {
            return Err("the pattern has several lines: join them with `|`".to_owned());
        }
        compile(written, "pattern")?;
        Ok(Self(written.to_owned()))
    }
}

impl TryFrom<String> for LinePattern {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        written.parse()
    }
}

impl fmt::Display for LinePattern {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
