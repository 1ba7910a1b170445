//! A user's regular expression: group 1 is the name and group 2 the value.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Filter(String);

impl Filter {
    /// Something about a valid filter that is likely a mistake, such as doubled backslashes.
    pub fn warning(&self) -> Option<String> {
        self.0.contains(r"\\").then(|| "the filter has doubled backslashes".to_owned())
    }
}

impl FromStr for Filter {
    type Err = String;

    fn from_str(pattern: &str) -> Result<Self, String> {
        regex::Regex::new(pattern).map(|_| Self(pattern.to_owned())).map_err(|error| error.to_string())
    }
}
