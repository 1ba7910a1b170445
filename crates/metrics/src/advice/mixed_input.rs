//! The findings about lines and series that were mixed.

use std::ops::Range;

use trialtap_core::finding::{Finding, FindingCode};
use trialtap_core::spec::settings::{LINES, SPLIT_WRITERS};
use trialtap_core::text::printable;

use super::Adviser;
use super::filter_writer::FilterTarget;
use super::proposals::try_filter;
use crate::bytes::skip_blanks;
use crate::diagnosis::nearby_number::value_after;
use crate::number;
use crate::quote::{quote, quote_text};
use crate::reporting::{Interleaving, MixKind, MixedLines, SecondValue};
use crate::text_reader::TextReader;

impl Adviser {
    /// What the user should know about the values that there are, the gravest first.
    pub fn mixed_input(&self, reader: &TextReader) -> Vec<Finding> {
        let noticed = reader.noticed();
        let mut findings =
            Vec::from_iter(noticed.interleaving().map(|found| self.interleaved(found)));
        // The words before a name say little once lines have been mixed.
        if findings.is_empty() {
            findings.extend(reader.intake().mixed());
        }
        findings.extend(noticed.mixed_lines.iter().map(|(kind, mix)| self.mixed_lines(*kind, mix)));
        findings
            .extend(noticed.second_value.as_ref().map(|second| self.second_value(second, reader)));
        findings
    }

    fn interleaved(&self, found: &Interleaving) -> Finding {
        let setting = self.name_of(&SPLIT_WRITERS);
        let advice = if self.spec.split_writers {
            format!(
                "{setting} can't part the threads of one process, or processes whose output goes \
                 through another such as `tee`: have only one of them print"
            )
        } else {
            format!("to keep each process's lines apart on standard output, set {setting}")
        };
        let message = format!(
            "several writers have mixed their lines, as in {}, so values are missing ({} doubtful \
             ones were left out); {advice}; if there is only one writer, a line end is missing",
            found.quoted(),
            found.values_left_out
        );
        Finding::new(FindingCode::LinesInterleaved, message)
    }

    fn mixed_lines(&self, kind: MixKind, mix: &MixedLines) -> Finding {
        let what = match kind {
            MixKind::Ranks => "ranks",
            MixKind::Phases => "phases",
        };
        let advice = match &mix.pattern {
            Some(pattern) => format!(
                "to read only one, set {} to `{}`",
                self.name_of(&LINES),
                printable(pattern)
            ),
            None => "a filter can tell them apart".to_owned(),
        };
        let [first, second] = &mix.quoted;
        let name = quote_text(&mix.name);
        let lines = if first == second { first.clone() } else { format!("{first} and {second}") };
        Finding::new(
            FindingCode::SeriesMixed,
            format!("{name} mixes the values of several {what}, as in {lines}: {advice}"),
        )
    }

    fn second_value(&self, second: &SecondValue, reader: &TextReader) -> Finding {
        let SecondValue { name, first, line } = second;
        let mut message = format!(
            "{} is read as {first} from {}, and not as the number in parentheses, which is often \
             the average over the batches",
            quote_text(name),
            quote(line.as_bytes(), line.find(name).unwrap_or(0)),
        );
        // Beside the user's own filters, one more would give the name both numbers.
        let target = FilterTarget::find_with(name, line, number_in_parentheses)
            .filter(|_| self.current.filters.is_empty());
        let samples = &reader.intake().diagnosis().samples;
        if let Some(tried) = target.and_then(|target| try_filter(&[target], samples, &self.current))
        {
            message += &format!("; {}", self.describe_filter(&tried));
        }
        Finding::new(FindingCode::SecondValueIgnored, message)
    }
}

/// Where `71.90` is in `: 81.25 (71.90)`.
fn number_in_parentheses(after_name: &[u8]) -> Option<Range<usize>> {
    let first = value_after(after_name)?;
    let inside = skip_blanks(after_name[first.end..].strip_prefix(b" (")?);
    let start = after_name.len() - inside.len();
    Some(start..start + number::length(inside))
}
