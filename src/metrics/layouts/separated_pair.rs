//! The layout of `auto` and `katib`: a name, `=` or `:`, and a number, anywhere in a line.

use super::layout::{Layout, TextLine};
use super::parts::{MixedSeriesCheck, NameValuePair, PairReporter, PairSyntax};
use crate::metrics::observations::{Intake, Observation, WantedNames};

/// Searches a whole block for pairs, and reports them line by line.
pub struct SeparatedPairLayout {
    syntax: PairSyntax,
    /// The first pair of the block that has not been reported yet.
    next_pair: Option<NameValuePair>,
    /// `read_line` has found `next_pair` already. It searches on past the end of its line, since
    /// one long search is much faster than one for each line.
    has_looked_ahead: bool,
    mixed_series: MixedSeriesCheck,
}

impl SeparatedPairLayout {
    pub fn new(syntax: PairSyntax) -> Self {
        Self {
            syntax,
            next_pair: None,
            has_looked_ahead: false,
            mixed_series: MixedSeriesCheck::default(),
        }
    }
}

impl Layout for SeparatedPairLayout {
    fn find(&mut self, block: &[u8], from: usize, names: &WantedNames) -> Option<usize> {
        if !self.has_looked_ahead {
            self.next_pair = self.syntax.next_pair(block, from, names);
        }
        self.has_looked_ahead = false;
        self.next_pair.as_ref().map(|pair| pair.span.start)
    }

    fn read_line(
        &mut self,
        line: &TextLine,
        intake: &mut Intake,
        emit: &mut dyn FnMut(&Observation),
    ) {
        let reporter = PairReporter::new(line);
        self.mixed_series.next_line();
        while let Some(pair) = &self.next_pair
            && pair.span.start < line.range.end
        {
            reporter.report(pair, intake, emit);
            if pair.value.is_ok() {
                self.mixed_series.note(line.block, pair, intake);
            }
            self.next_pair =
                self.syntax.next_pair(line.block, pair.span.end, intake.wanted_names());
        }
        self.has_looked_ahead = true;
    }
}
