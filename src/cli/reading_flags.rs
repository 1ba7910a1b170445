//! The flags that say what to read, shared by `scan` and `run`.

use super::Usage;
use crate::spec::{Filter, Format, MetricNames, Reading, Source};

#[derive(clap::Args)]
pub struct ReadingFlags {
    /// Names to collect, comma-separated; the first is the objective [default: every name found]
    #[arg(long, value_name = "A,B")]
    pub metrics: Option<MetricNames>,
    /// auto, katib, json, tensorboard or prometheus
    #[arg(long, default_value = "auto")]
    pub format: Format,
    /// A regular expression in Go's dialect that replaces the format: group 1 is the name, group 2 the value
    #[arg(long = "filter", value_name = "REGEX", allow_hyphen_values = true)]
    filters: Vec<Filter>,
}

impl ReadingFlags {
    pub(super) fn reading(self, source: Source) -> Result<Reading, Usage> {
        if matches!(&source, Source::File(path) if path.eq_ignore_ascii_case("stderr")) {
            return Err(Usage(
                "use --source stdout, which reads both streams, or ./stderr for a file of that name".into(),
            ));
        }
        Reading::new(self.metrics.unwrap_or_default(), source, self.format, self.filters)
            .map_err(Usage)
    }
}
