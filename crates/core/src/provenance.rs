//! What ran: a command's words and its parameters, with secrets masked. Nothing here does I/O.
//!
//! The launcher masks the words and the output with its [`Secrets`] before it writes them anywhere.
//! [`CommandParameters`] then finds the parameters in those words, and looks into a shell's `-c`
//! `script` too. It leaves out the flags of `runners` such as torchrun, and notes which words name
//! [`ConfigFiles`]. [`Parameters`] is what a run has in the end, from all of its sources.

mod command;
mod config_files;
mod runners;
mod script;
mod secret_forms;
mod secret_names;
mod secrets;
#[cfg(test)]
mod tests;

use std::str::FromStr;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::command::CommandParameters;
pub use self::config_files::{ConfigFiles, ConfigFormat, MAX_CONFIG_FILES};
pub use self::runners::{is_runner, variables_name_other_nodes};
pub use self::script::{SHELLS, program_name};
use self::secrets::masked_value;
pub use self::secrets::{MASK, Secrets, masked_command, masked_if_key};
use crate::text::clip;

/// The names that an Indexed Job's index may have.
pub const INDEX_NAMES: [&str; 2] = ["index", "completion_index"];
const MAX_NAME_BYTES: usize = 128;
/// Parameters are in every summary, so a whole configuration in one value must not be.
const MAX_VALUE_BYTES: usize = 512;

/// Names with values, in the order in which they were given. Secrets are masked on the way in. A
/// run may have hundreds, so clones share them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Parameters(Arc<IndexMap<String, String, RandomState>>);

/// One item of the setting `params`, or of `compare --where`.
#[derive(Debug, Clone)]
pub struct Parameter {
    pub name: String,
    pub value: String,
}

impl Parameters {
    /// The most that a user may give, and the most that are taken from a Trial for its sidecar.
    pub const MAX_GIVEN: usize = 64;

    /// Sets a parameter, in place of any of that name.
    pub fn set(&mut self, name: &str, value: &str) {
        Arc::make_mut(&mut self.0).insert(name.to_owned(), masked_value(name, value));
    }

    /// Adds those of `others` whose names are not here yet.
    pub fn fill_from(&mut self, others: &Self) {
        for (name, value) in others.0.iter() {
            if self.get(name).is_none() {
                Arc::make_mut(&mut self.0).insert(name.clone(), value.clone());
            }
        }
    }

    /// Sets each value in a tree, with nested names joined by dots. A list of plain values is one.
    pub fn set_tree(&mut self, name: &str, tree: &Value) {
        let below = |key: &str| nested_name(name, key);
        match tree {
            _ if name.len() > MAX_NAME_BYTES => {}
            // As in a container's `env`, where only the name tells a secret.
            Value::Object(fields)
                if let (2, Some(key), Some(value)) =
                    (fields.len(), tree["name"].as_str(), fields.get("value")) =>
            {
                self.set_tree(&below(key), value);
            }
            Value::Object(fields) if !fields.is_empty() || name.is_empty() => {
                fields.iter().for_each(|(key, value)| self.set_tree(&below(key), value));
            }
            Value::Array(items) if items.iter().any(Value::is_object) => {
                items
                    .iter()
                    .zip(0..)
                    .for_each(|(item, at)| self.set_tree(&below(&at.to_string()), item));
            }
            Value::String(text) => self.set(name, text),
            other => self.set(name, &other.to_string()),
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &str) -> bool) {
        Arc::make_mut(&mut self.0).retain(|name, value| keep(name, value));
    }

    /// Adds an Indexed Job's index, as `index` unless the program has another use for that name.
    pub fn add_index(&mut self, index: &str) {
        let is_taken = self.get("index").is_some_and(|own| own != index);
        self.set(INDEX_NAMES[usize::from(is_taken)], index);
    }

    /// The same parameters with long values cut, to be stored in a summary or a spec.
    pub fn clipped(mut self) -> Self {
        for value in Arc::make_mut(&mut self.0).values_mut() {
            *value = clip(value, MAX_VALUE_BYTES).into_owned();
        }
        self
    }

    /// Those with a `$(NAME)`, which only the launcher can expand.
    pub fn with_variables(&self) -> Self {
        self.iter().filter(|(_, value)| has_variable(value)).collect()
    }

    /// Leaves out the values with a `$(NAME)`, for a command as a pod's spec has it. What the
    /// kubelet puts there is not known.
    pub fn without_variables(mut self) -> Self {
        self.retain(|_, value| !has_variable(value));
        self
    }

    /// Equal for equal parameters, in any order. Those that say where to resume don't count, and
    /// nor do those that only name a run, since they may hold the pod's name or the time.
    pub fn checksum(&self) -> u32 {
        let counts = |(name, _): &(&str, &str)| !is_for_resuming(name) && !names_run(name);
        let sum = |(name, value)| crc32c::crc32c(format!("{name}={value}").as_bytes());
        self.iter().filter(counts).map(sum).fold(0, u32::wrapping_add)
    }

    pub fn says_where_to_resume(&self) -> bool {
        let is_given = |value| !matches!(value, "" | "0" | "None" | "null" | "false" | "False");
        self.iter().any(|(name, value)| is_for_resuming(name) && is_given(value))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// `learning_rate` finds the flag `--learning-rate` too, and the other way round.
    pub fn get(&self, name: &str) -> Option<&str> {
        let respelled =
            |from, to| name.contains(from).then(|| self.0.get(&name.replace(from, to)))?;
        let value =
            self.0.get(name).or_else(|| respelled('-', "_")).or_else(|| respelled('_', "-"));
        value.map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Removes the last one.
    pub fn pop(&mut self) -> Option<(String, String)> {
        Arc::make_mut(&mut self.0).pop()
    }
}

impl<N: AsRef<str>, V: AsRef<str>> FromIterator<(N, V)> for Parameters {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut parameters = Self::default();
        for (name, value) in pairs {
            parameters.set(name.as_ref(), value.as_ref());
        }
        parameters
    }
}

impl Parameter {
    /// The items in one line of an annotation. A comma or a space parts two items only if a name
    /// and `=` follow it, so `layers=64,32` is one item.
    pub fn split_line(line: &str) -> Vec<&str> {
        const SEPARATORS: [char; 3] = [',', ' ', '\t'];
        let mut items = Vec::new();
        let mut start = 0;
        for (at, _) in line.match_indices(SEPARATORS) {
            let rest = &line[at + 1..];
            let name_end = rest.find(|c| !is_in_name(c)).unwrap_or(rest.len());
            let begins_item = is_name(&rest[..name_end]) && rest[name_end..].starts_with('=');
            if begins_item && line[start..at].contains('=') {
                items.push(line[start..at].trim_end_matches(SEPARATORS));
                start = at + 1;
            }
        }
        items.push(line[start..].trim_end_matches(SEPARATORS));
        items
    }
}

impl FromStr for Parameter {
    type Err = String;

    /// The error doesn't quote the text, which may hold a secret.
    fn from_str(text: &str) -> Result<Self, String> {
        let Some((name, value)) = text.split_once('=') else {
            return Err("write NAME=VALUE, such as lr=0.1".to_owned());
        };
        let name = name.trim();
        if name.is_empty() || name.len() > MAX_NAME_BYTES {
            return Err(format!("put a name of 1 to {MAX_NAME_BYTES} bytes before `=`"));
        }
        Ok(Self { name: name.to_owned(), value: value.trim().to_owned() })
    }
}

/// Whether this can be the name of a flag or of an override, such as `model.hidden-size`.
fn is_name(text: &str) -> bool {
    text.len() <= MAX_NAME_BYTES
        && text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && text.chars().all(is_in_name)
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || "_-./@".contains(c)
}

/// Whether a parameter of this name only says what a run is called, where its files go, or where it
/// happened to be. `output_dir` and `run_name` do, and `data_dir` and `output_size` don't.
pub fn names_run(name: &str) -> bool {
    const OWNERS: &str = "output out log logs logging save run job exp experiment work checkpoint \
        ckpt result results wandb tensorboard";
    const ENDINGS: &str = "dir path name id file folder root output out";
    const CIRCUMSTANCES: &str = "outdir logdir workdir savedir host hostname port timestamp date";
    let lower = name.to_lowercase();
    let words: Vec<_> = lower.split(['_', '-', '.', '/']).collect();
    let has = |list: &str, words: &[&str]| list.split(' ').any(|known| words.contains(&known));
    let last = &words[words.len() - 1..];
    INDEX_NAMES.contains(&name)
        || has(CIRCUMSTANCES, last)
        || (has(ENDINGS, last) && has(OWNERS, &words))
}

pub fn is_for_resuming(name: &str) -> bool {
    const WORDS: [&str; 6] =
        ["resum", "restore", "ckpt_path", "from_checkpoint", "start_epoch", "start_step"];
    let name = name.to_lowercase().replace('-', "_");
    WORDS.iter().any(|word| name.contains(word))
        || matches!(&*name, "checkpoint" | "ckpt" | "load" | "load_checkpoint")
}

/// Whether the text has a `$(NAME)`, which stands for a variable of the training container.
fn has_variable(text: &str) -> bool {
    text.contains("$(")
}

/// The parameter's name for a setting below `parent`, which is empty at the top.
pub fn nested_name(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") }
}

/// Whether the text is a finite number and nothing else.
pub fn is_number(text: &str) -> bool {
    text.parse().is_ok_and(f64::is_finite)
}
