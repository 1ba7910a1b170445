//! Bytes in, observations and summaries out. Nothing here does I/O or reads a clock.

mod context;
mod diagnosis;
mod encoding;
mod escapes;
mod grammar;
mod intake;
mod last_line;
mod lines;
mod missing;
mod near_miss;
mod number;
mod observation;
pub mod prometheus;
mod quoted;
mod reader;
mod repeats;
mod rewrites;
mod tally;
pub mod tensorboard;
#[cfg(test)]
mod tests;

pub use encoding::is_utf16;
pub use intake::{Intake, SkipReason};
pub use last_line::LastLine;
pub use missing::missing_metric_findings;
pub use observation::{Observation, Step};
pub use reader::{TextReader, TextReaderState};
pub use rewrites::RewriteFilter;
pub use tally::Tally;

use crate::text::{clip, printable};

/// A line, or the part of a long one round the byte at `at`, made safe to show.
pub fn quote(line: &[u8], at: usize) -> String {
    const BYTES: usize = 160;
    let start = at.saturating_sub(BYTES / 3).min(line.len().saturating_sub(BYTES));
    let text =
        String::from_utf8_lossy(&line[start..line.len().min(start + BYTES + 1)]).replace('\t', " ");
    let text =
        text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{fffd}'));
    format!("`{}{}`", if start > 0 { "…" } else { "" }, printable(&clip(text, BYTES)))
}
