//! A user's regular expression, in Go's dialect: group 1 is the name and group 2 the value.
//!
//! `dialect` translates the pattern, with the help of `class` for character classes and escapes.
//! Both read it through a `cursor`.

mod class;
mod cursor;
mod dialect;
#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;

use regex_automata::nfa::thompson::{self, NFA};
use regex_syntax::hir::Hir;
use serde::{Deserialize, Serialize};

// The webhook compiles what tenants write, so these limits bound its time and memory.
const MAX_WRITTEN_BYTES: usize = 2048;
const MAX_NESTING: u32 = 100;

/// A filter that is known to compile within the limits. It keeps only its text, so a spec is cheap
/// to hold and to copy; whoever runs the filter compiles it again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Filter {
    written: String,
}

impl Filter {
    /// The limit on one filter's NFA. With the limit on the number of filters, it bounds what they
    /// take of a sidecar's memory.
    pub const MAX_COMPILED_BYTES: usize = 512 << 10;

    /// The filter's syntax tree and its NFA. Both have only the groups for the name and the value.
    pub fn compile(&self) -> (Hir, NFA) {
        compile(&self.written).expect("the same text compiled when the filter was parsed")
    }

    /// Something about a valid filter that is likely a mistake, such as doubled backslashes.
    pub fn warning(&self) -> Option<String> {
        let is_usually_escaped =
            |text: &str| text.starts_with(['d', 'D', 's', 'S', 'w', 'W', 'b', 't', '.']);
        let mut after_double_backslashes = self.written.split(r"\\").skip(1);
        after_double_backslashes.any(is_usually_escaped).then(|| {
            r"the filter has doubled backslashes, and `\\d` is not a digit: write `\d`".to_owned()
        })
    }
}

fn compile(written: &str) -> Result<(Hir, NFA), String> {
    if written.len() > MAX_WRITTEN_BYTES {
        let bytes = written.len();
        return Err(format!("the filter has {bytes} bytes: use at most {MAX_WRITTEN_BYTES}"));
    }
    let translated = dialect::translate(written)?;
    if translated.groups < 2 {
        let groups = if translated.groups == 1 { "one group" } else { "no group" };
        return Err(format!(
            r"the filter has {groups}: capture the name and the value, as in `(\w+): (\S+)`"
        ));
    }
    let mut parser = regex_syntax::ParserBuilder::new().nest_limit(MAX_NESTING).build();
    let syntax = parser
        .parse(&translated.pattern)
        .map_err(|_| "the filter is too complex: use less nesting")?;
    let config = thompson::Config::new().nfa_size_limit(Some(Filter::MAX_COMPILED_BYTES));
    let nfa = NFA::compiler().configure(config).build_from_hir(&syntax).map_err(|_| {
        format!(
            "the filter is too complex, as it would take over {} KiB of the sidecar's memory: \
             use `+` in place of large counts",
            Filter::MAX_COMPILED_BYTES >> 10
        )
    })?;
    Ok((syntax, nfa))
}

impl FromStr for Filter {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        compile(written)?;
        Ok(Self { written: written.to_owned() })
    }
}

impl TryFrom<String> for Filter {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        written.parse()
    }
}

impl From<Filter> for String {
    fn from(filter: Filter) -> Self {
        filter.written
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.written.fmt(formatter)
    }
}
