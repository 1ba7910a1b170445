//! Which metrics to read, from where, and in which format.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::filter::{Filter, LinePattern};
use crate::text::printable;

/// A source, a format and filters that fit together.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    metrics: MetricNames,
    source: Source,
    format: Format,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    filters: Vec<Filter>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lines: Option<LinePattern>,
}

impl Reading {
    pub const MAX_FILTERS: usize = 32;

    /// Fails if the parts don't fit together. The format `auto` becomes `tensorboard` for a
    /// directory and `prometheus` for a URL, and `tensorboard` takes any path as a directory.
    pub fn new(
        metrics: MetricNames,
        source: Source,
        format: Format,
        filters: Vec<Filter>,
    ) -> Result<Self, String> {
        let (source, format) = match (source, format) {
            (Source::File(path), Format::Tensorboard) => {
                (Source::Directory(path), Format::Tensorboard)
            }
            (source @ Source::Directory(_), Format::Auto | Format::Tensorboard) => {
                (source, Format::Tensorboard)
            }
            (source @ Source::Http { .. }, Format::Auto | Format::Prometheus) => {
                (source, Format::Prometheus)
            }
            (Source::Directory(_), _) => {
                return Err("a directory is read as `tensorboard`: name a file instead".into());
            }
            (Source::Http { .. }, _) => {
                return Err("a URL is read as `prometheus`: leave the format out".into());
            }
            (Source::Stdout, Format::Tensorboard) => {
                return Err("`tensorboard` needs a directory as source".into());
            }
            (_, Format::Prometheus) => {
                return Err("`prometheus` needs http://localhost:PORT/PATH as source".into());
            }
            fitting => fitting,
        };
        if !filters.is_empty() && !matches!(format, Format::Auto | Format::Katib) {
            return Err("filters read text: use them with the format `auto` or `katib`".into());
        }
        if filters.len() > Self::MAX_FILTERS {
            return Err(format!(
                "there are {} filters: use at most {}",
                filters.len(),
                Self::MAX_FILTERS
            ));
        }
        Ok(Self { metrics, source, format, filters, lines: None })
    }

    /// Takes values only from the lines that match. Fails for a source that has no lines.
    pub fn with_lines(self, lines: Option<LinePattern>) -> Result<Self, String> {
        if lines.is_some() && matches!(self.format, Format::Tensorboard | Format::Prometheus) {
            return Err(
                "`lines` chooses lines of text: for this source, list a name in full".into()
            );
        }
        Ok(Self { lines, ..self })
    }

    pub fn metrics(&self) -> &MetricNames {
        &self.metrics
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    pub fn format(&self) -> Format {
        self.format
    }

    pub fn filters(&self) -> &[Filter] {
        &self.filters
    }

    pub fn lines(&self) -> Option<&LinePattern> {
        self.lines.as_ref()
    }
}

/// The distinct names of the metrics to collect, of which the first is the objective. An empty list
/// means every name that is found.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct MetricNames(Vec<String>);

impl MetricNames {
    pub const MAX_COUNT: usize = 256;
    /// The width of the name column in Katib's database.
    pub const MAX_BYTES: usize = 255;

    pub fn objective(&self) -> Option<&str> {
        self.0.first().map(String::as_str)
    }

    pub fn as_slice(&self) -> &[String] {
        &self.0
    }
}

impl TryFrom<Vec<String>> for MetricNames {
    type Error = String;

    fn try_from(names: Vec<String>) -> Result<Self, String> {
        let mut distinct: Vec<String> = Vec::new();
        for name in names.iter().map(|name| name.trim()).filter(|name| !name.is_empty()) {
            if name.len() > Self::MAX_BYTES {
                return Err(format!(
                    "a metric name has {} bytes: use at most {}",
                    name.len(),
                    Self::MAX_BYTES
                ));
            }
            if !distinct.iter().any(|known| known == name) {
                distinct.push(name.to_owned());
            }
            if distinct.len() > Self::MAX_COUNT {
                return Err(format!(
                    "there are too many metric names: list at most {}",
                    Self::MAX_COUNT
                ));
            }
        }
        Ok(Self(distinct))
    }
}

impl FromStr for MetricNames {
    type Err = String;

    /// Reads names that are separated by commas or line breaks.
    fn from_str(list: &str) -> Result<Self, String> {
        // A name may be in brackets, but one that also has commas or quotes is a list in JSON.
        let bracketed = list.trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        if let Some(names) =
            bracketed.filter(|names| names.contains([',', '"', '\'']) && !names.contains(']'))
        {
            let names = names.replace(['"', '\''], "");
            return Err(format!(
                "write the names without brackets or quotes: `{}`",
                printable(names.trim())
            ));
        }
        split_outside_brackets(list, &[',', '\n']).map(str::to_owned).collect::<Vec<_>>().try_into()
    }
}

/// Splits at the separators, which must be ASCII, but not inside brackets. That keeps a name such
/// as `loss{split="val",fold="1"}` or `AP@[.5,.95]` whole.
pub(super) fn split_outside_brackets<'a>(
    text: &'a str,
    separators: &'a [char],
) -> impl Iterator<Item = &'a str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let Some(at) = find_outside_brackets(text, separators) else { return Some(text) };
        rest = Some(&text[at + 1..]);
        Some(&text[..at])
    })
}

/// The position of the first separator that is not inside brackets. A bracket that is not closed
/// within the length of a name is plain text.
fn find_outside_brackets(text: &str, separators: &[char]) -> Option<usize> {
    let mut from = 0;
    loop {
        let at = from + text[from..].find(|c| separators.contains(&c) || "{[(".contains(c))?;
        let closing = match text.as_bytes()[at] {
            b'{' => b'}',
            b'[' => b']',
            b'(' => b')',
            _ => return Some(at),
        };
        let mut within_a_name = text.as_bytes()[at..].iter().take(MetricNames::MAX_BYTES);
        let bracketed_bytes = within_a_name.position(|byte| *byte == closing).unwrap_or(0);
        from = at + bracketed_bytes + 1;
    }
}

/// Where a run's metrics are read from.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// Standard output and standard error.
    #[default]
    Stdout,
    File(String),
    Directory(String),
    /// An endpoint on localhost.
    Http {
        port: u16,
        path: String,
    },
}

impl Source {
    /// The path of a source that has one, and whether it is a directory of event files.
    pub fn path(&self) -> Option<(&str, bool)> {
        match self {
            Self::File(path) => Some((path, false)),
            Self::Directory(path) => Some((path, true)),
            Self::Stdout | Self::Http { .. } => None,
        }
    }
}

impl FromStr for Source {
    type Err = String;

    /// A path may be relative, and hold `*` and `$(NAME)`. One that ends in `/` is a directory.
    fn from_str(text: &str) -> Result<Self, String> {
        const LOCAL_HOSTS: [&str; 3] = ["localhost:", "127.0.0.1:", "[::1]:"];
        const VALID: &str = "use `stdout`, a path, or http://localhost:PORT/PATH";
        match text.trim() {
            "" => Err(format!("the source is empty: {VALID}")),
            stdout if stdout.eq_ignore_ascii_case("stdout") => Ok(Self::Stdout),
            address if address.contains("://") => {
                let url = url::Url::parse(address).map_err(|error| format!("{error}: {VALID}"))?;
                if url.scheme() != "http"
                    || !matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
                {
                    return Err(format!("only plain HTTP on localhost is scraped: {VALID}"));
                }
                let path = url[url::Position::BeforePath..url::Position::AfterQuery].to_owned();
                Ok(Self::Http { port: url.port().unwrap_or(80), path })
            }
            address if LOCAL_HOSTS.iter().any(|host| address.starts_with(host)) => {
                Err(format!("an endpoint needs its scheme: write http://{}", printable(address)))
            }
            glob if glob.contains('?') => {
                Err("`?` is not expanded: use `*` for a part of a name, or `**` for directories"
                    .into())
            }
            directory if directory.ends_with('/') => Ok(Self::Directory(directory.to_owned())),
            file => Ok(Self::File(file.to_owned())),
        }
    }
}

/// How the metrics in a source are written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Auto,
    Katib,
    Json,
    Csv,
    Tensorboard,
    Prometheus,
}

impl FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const VALID: &str = "use `auto`, `katib`, `json`, `csv`, `tensorboard` or `prometheus`";
        serde_json::from_value(text.trim().to_ascii_lowercase().into()).map_err(|_| VALID.into())
    }
}
