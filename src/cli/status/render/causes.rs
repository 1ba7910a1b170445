//! Findings as text, with those of one cause shown once.

use console::{Style, measure_text_width};
use indexmap::IndexMap;
use trialtap_core::finding::FindingCode;
use trialtap_core::text::{listed, printable, without_digits};

use super::{Page, count};
use crate::health::LocatedFinding;

const MAX_CAUSES: usize = 10;
/// How many pods or Trials are named for one cause.
const MAX_PLACES: usize = 12;

/// What findings of the same cause have in common.
#[derive(PartialEq, Eq, Hash)]
struct CauseKey<'a> {
    code: &'a FindingCode,
    /// The words of the message, except those made from the name of its pod or Trial.
    words: Vec<String>,
    /// The last line of output without its numbers, which differ between runs of one exception.
    last_line: Option<String>,
}

impl<'a> CauseKey<'a> {
    fn of(finding: &'a LocatedFinding) -> Self {
        let prefix = place(finding).map(|place| format!("{place}-"));
        let gist = finding.gist();
        let words =
            gist.split(' ').filter(|word| prefix.as_ref().is_none_or(|it| !word.contains(it)));
        let words = words.map(str::to_owned).collect();
        let last_line = finding.last_output.last().map(|line| without_digits(line.trim()));
        Self { code: &finding.code, words, last_line }
    }
}

/// One block of text per cause. Findings that differ only in their pod or Trial share a block.
pub fn causes<'a>(page: &Page, findings: impl IntoIterator<Item = &'a LocatedFinding>) -> String {
    let mut groups: IndexMap<_, Vec<_>> = IndexMap::new();
    for finding in findings {
        groups.entry(CauseKey::of(finding)).or_default().push(finding);
    }
    let shown = groups.values().take(MAX_CAUSES);
    let mut blocks: Vec<_> = shown.map(|group| cause(page, group)).collect();
    if groups.len() > MAX_CAUSES {
        let hidden = count(groups.len() - MAX_CAUSES, "more finding");
        blocks.push(format!("and {hidden}, which -o json lists\n"));
    }
    blocks.join("\n")
}

/// The code and all places of a group, then the message and the output of its last finding.
fn cause(page: &Page, group: &[&LocatedFinding]) -> String {
    let Some(finding) = group.last() else { return String::new() };
    let code = printable(finding.code.as_ref());
    let indent = " ".repeat(measure_text_width(&code) + 2);
    let places = page.wrap(&printable(&places(group)), &indent);
    let code = page.paint(&code, Style::new().red().bold());
    let title = format!("{code}  {}", places.trim_start());

    // The figures in a message are those of one run.
    let is_example = finding.gist() != finding.message
        && group.iter().any(|it| it.message != finding.message && place(it) != place(finding));
    let lead = place(finding).filter(|_| is_example).map(|place| format!("as in {place}: "));
    let message = lead.unwrap_or_default() + &finding.message;
    let mut block = format!("{}\n{}", title.trim_end(), page.wrap(&message, "  "));
    let margin = page.paint("│", Style::new().dim());
    for line in &finding.last_output {
        block += &format!("  {margin} {}\n", printable(&line.replace('\t', "    ")));
    }
    for line in finding.stack_lines() {
        block += &format!("  {}\n", printable(&line));
    }
    block
}

/// The Trials or pods of a group, as a list.
fn places(group: &[&LocatedFinding]) -> String {
    let mut places: Vec<_> = group.iter().copied().filter_map(place).collect();
    places.dedup();
    listed(&places, MAX_PLACES)
}

/// The finding's Trial, or else its pod.
fn place(finding: &LocatedFinding) -> Option<&str> {
    finding.trial.as_deref().or(finding.pod.as_deref())
}
