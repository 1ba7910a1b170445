//! Which files are a run's configuration. The launcher reads them.

use std::str::FromStr;

use super::command::is_program_file;
use super::script::ShellWord;

/// So many files of one run are read.
pub const MAX_CONFIG_FILES: usize = 16;
/// A flag with one of these words in its name gives a configuration file.
const OF_CONFIGURATION: [&str; 14] = [
    "config",
    "configs",
    "configuration",
    "cfg",
    "conf",
    "hparams",
    "hyp",
    "params",
    "recipe",
    "settings",
    "opt",
    "args",
    "c",
    "f",
];
/// With one of these, the program writes the file. Hydra's `--config-name` is no path.
const OF_OTHER_FILES: [&str; 6] = ["out", "output", "save", "dump", "export", "name"];

/// The setting `config`.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum ConfigFiles {
    #[default]
    NamedByCommand,
    /// Paths, which may hold `$(NAME)`. `"false"` lists none.
    Listed(Vec<String>),
}

#[derive(Debug, Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub enum ConfigFormat {
    Yaml,
    Json,
    Toml,
}

impl ConfigFormat {
    pub fn of(path: &str) -> Option<Self> {
        match path.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
            "yaml" | "yml" => Some(Self::Yaml),
            "json" => Some(Self::Json),
            "toml" => Some(Self::Toml),
            _ => None,
        }
    }
}

impl FromStr for ConfigFiles {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let paths = text.split([',', '\n']).map(str::trim).filter(|path| !path.is_empty());
        let paths: Vec<_> = paths.map(str::to_owned).collect();
        let is_unknown = |path: &&String| ConfigFormat::of(path).is_none() && !path.ends_with(')');
        match text.trim().to_ascii_lowercase().as_str() {
            "true" => Ok(Self::NamedByCommand),
            "false" => Ok(Self::Listed(Vec::new())),
            _ if paths.len() > MAX_CONFIG_FILES => {
                Err(format!("list at most {MAX_CONFIG_FILES} files"))
            }
            _ if let Some(path) = paths.iter().find(is_unknown) => Err(format!(
                "{:?} is no configuration file: list paths that end in .yaml, .yml, .json or \
                 .toml, or use \"false\"",
                crate::text::clip(path, 100)
            )),
            _ => Ok(Self::Listed(paths)),
        }
    }
}

/// The configuration files among one command's words. `pairs` are its flags with their values.
///
/// A file with no flag counts too. JSON is as often data, so it must then be the only argument.
pub(super) fn named_in(words: &[ShellWord], pairs: &[(&str, ShellWord)]) -> Vec<String> {
    let is_for_configuration = |flag: &str| {
        let flag = flag.to_lowercase();
        let has = |list: &[&str]| flag.split(['-', '_', '.']).any(|word| list.contains(&word));
        has(&OF_CONFIGURATION) && !has(&OF_OTHER_FILES)
    };
    let file_at = |(at, word): (usize, &ShellWord)| {
        let before = words[..at].last().map_or("", |before| before.text.as_str());
        let (flag, path) = match word.text.split_once('=') {
            Some((flag, path)) => (Some(flag), path),
            None if before.starts_with('-') && !before.contains('=') => (Some(before), &*word.text),
            None => (None, &*word.text),
        };
        let is_only_argument = is_program_file(before) && at + 1 == words.len() && pairs.is_empty();
        let is_named = match (flag, ConfigFormat::of(path)?) {
            (Some(flag), _) => is_for_configuration(flag),
            (None, format) => format != ConfigFormat::Json || is_only_argument,
        };
        (is_named && word.is_plain && !path.contains("://")).then(|| path.to_owned())
    };
    words.iter().enumerate().filter_map(file_at).take(MAX_CONFIG_FILES).collect()
}
