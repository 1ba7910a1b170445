//! The pieces that layouts are built from.

mod filter_set;
mod json_line;
mod lookalikes;
mod mixed_series;
mod pair;
mod pair_reporter;
mod pair_syntax;
pub mod time_and_step;
mod wrapped_number;

pub use filter_set::FilterSet;
pub use json_line::JsonObjectLine;
pub use mixed_series::MixedSeriesCheck;
pub use pair::NameValuePair;
pub use pair_reporter::PairReporter;
pub use pair_syntax::PairSyntax;
