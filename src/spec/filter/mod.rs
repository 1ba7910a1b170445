//! A user's regular expression: group 1 is the name and group 2 the value.

mod class;
mod dialect;
#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

// The webhook compiles what tenants write, so these bound its time and memory.
const MAX_BYTES: usize = 2048;
const MAX_COMPILED_BYTES: usize = 512 << 10;

/// Written in Go's dialect, as Katib's filters are.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Filter {
    written: String,
    regex: Regex,
}

impl Filter {
    pub fn regex(&self) -> &Regex {
        &self.regex
    }

    /// Something about a valid filter that is likely a mistake, such as doubled backslashes.
    pub fn warning(&self) -> Option<String> {
        let escapes_a_class =
            |run: &str| run.starts_with(['d', 'D', 's', 'S', 'w', 'W', 'b', 't', '.']);
        let doubled = self.written.split(r"\\").skip(1).any(escapes_a_class);
        doubled.then(|| {
            r"the filter has doubled backslashes, and `\\d` is not a digit: write `\d`".to_owned()
        })
    }
}

impl FromStr for Filter {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        if written.len() > MAX_BYTES {
            return Err(format!("the filter has {} bytes: use at most {MAX_BYTES}", written.len()));
        }
        let translated = dialect::translate(written)?;
        if translated.groups < 2 {
            let groups = if translated.groups == 1 { "one group" } else { "no group" };
            return Err(format!(
                r"the filter has {groups}: capture the name and the value, as in `(\w+): (\S+)`"
            ));
        }
        let compiled = RegexBuilder::new(&translated.pattern)
            .size_limit(MAX_COMPILED_BYTES)
            .dfa_size_limit(MAX_COMPILED_BYTES)
            .nest_limit(100)
            .build();
        let regex = compiled
            .map_err(|_| "the filter is too complex: use less nesting, and `+` for large counts")?;
        Ok(Self { written: written.to_owned(), regex })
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

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        self.written == other.written
    }
}
