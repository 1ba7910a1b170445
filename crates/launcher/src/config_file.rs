//! Reads a configuration file into parameters. It is parsed here, in the training container, so
//! that its secrets are masked before anything is written.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::Value;
use trialtap_core::provenance::{ConfigFormat, Parameters, Secrets};
use trialtap_core::text::decoded;

const MAX_BYTES: u64 = 1 << 20;
const MAX_PARAMETERS: usize = 1000;
const MAX_DEPTH: usize = 32;
/// YAML's aliases let a small file stand for a huge one.
const MAX_VALUES: usize = 100_000;
/// A volume that hangs must not keep the launcher from passing signals on.
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("it is not in the command's working directory: give its whole path in `config`")]
    NotFound,
    #[error("it can't be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("{0}")]
    Invalid(String),
    #[error("it has over {0}: name a smaller file in `config`, or set that to \"false\"")]
    TooLarge(&'static str),
}

impl ConfigError {
    /// Whether the program may be yet to write the file, or to finish it.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::NotFound | Self::Invalid(_))
    }
}

/// A relative path is tried in each of `directories`.
pub fn read(
    path: &Path,
    directories: &[PathBuf],
    secrets: &Secrets,
) -> Result<Parameters, ConfigError> {
    let paths: Vec<_> = directories.iter().map(|directory| directory.join(path)).collect();
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let found = paths.iter().find(|path| path.try_exists().unwrap_or(true));
        sender.send(found.ok_or(ConfigError::NotFound).and_then(|path| parse(path)))
    })?;
    let tree =
        receiver.recv_timeout(TIMEOUT).map_err(|_| io::Error::from(ErrorKind::TimedOut))??;
    let mut parameters = Parameters::default();
    parameters.set_tree("", &tree);
    if parameters.len() > MAX_PARAMETERS {
        return Err(ConfigError::TooLarge("1,000 settings"));
    }
    let masked = |(name, value)| (secrets.masked_text(name), secrets.masked_text(value));
    Ok(parameters.iter().map(masked).collect())
}

/// An error gives only the line, since a parser's own message may quote a secret.
fn parse(path: &Path) -> Result<Value, ConfigError> {
    let metadata = path.metadata()?;
    // To read a pipe would take its contents from the program.
    if !metadata.is_file() {
        return Err(io::Error::other("it is no regular file").into());
    } else if metadata.len() > MAX_BYTES {
        return Err(ConfigError::TooLarge("1 MiB"));
    }
    let mut text = String::new();
    decoded(File::open(path)?.take(MAX_BYTES)).read_to_string(&mut text)?;
    let format = ConfigFormat::of(&path.to_string_lossy()).unwrap_or(ConfigFormat::Yaml);
    let tree = match format {
        ConfigFormat::Yaml => serde_saphyr::from_str_with_options(&text, yaml_options())
            .map_err(|error| error.location().map(|it| it.line() as usize)),
        ConfigFormat::Json => serde_json::from_str(&text).map_err(|error| Some(error.line())),
        ConfigFormat::Toml => toml::from_str(&text).map(from_toml).map_err(|error| {
            Some(text.as_bytes().get(..error.span()?.start)?.split(|it| *it == b'\n').count())
        }),
    };
    match tree {
        Ok(Value::Null) => Ok(Value::Object(Default::default())),
        Ok(tree @ Value::Object(_)) => Ok(tree),
        Ok(_) => Err(ConfigError::Invalid("it holds no names with values".to_owned())),
        Err(line) => {
            let place = line.map(|line| format!(": see its line {line}")).unwrap_or_default();
            Err(ConfigError::Invalid(format!("it is not valid {format}{place}")))
        }
    }
}

/// JSON has no dates and no `inf`, so those become text.
fn from_toml(value: toml::Value) -> Value {
    match value {
        toml::Value::Table(table) => {
            table.into_iter().map(|(key, it)| (key, from_toml(it))).collect()
        }
        toml::Value::Array(items) => items.into_iter().map(from_toml).collect(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Float(number) if !number.is_finite() => number.to_string().into(),
        toml::Value::Float(number) => number.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Boolean(switch) => switch.into(),
        toml::Value::String(text) => text.into(),
    }
}

fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        // `save_strategy: no` stays as written, and so do `007` and `.inf`.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        // As in PyYAML.
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        with_snippet: false,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_VALUES },
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH, max_nodes: MAX_VALUES },
    }
}
