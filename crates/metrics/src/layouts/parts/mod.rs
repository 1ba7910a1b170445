//! The pieces that layouts are built from.

pub mod cells;
mod filter_set;
mod finds;
mod json_line;
mod lookalikes;
mod pair;
mod pair_syntax;
pub mod steps;
pub mod times;
pub mod wrapped_number;

pub use filter_set::FilterSet;
pub use finds::{Find, FoundText, LineFinds, NamePath, UnlistedName};
pub use json_line::JsonObjectLine;
pub use pair::NameValuePair;
pub use pair_syntax::PairSyntax;
