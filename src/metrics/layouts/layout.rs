//! What a layout of text must do, and the loop that runs layouts over a block.

use std::ops::Range;

use crate::metrics::lines::{LastLine, TracebackContext, line_around};
use crate::metrics::observations::{Intake, Observation, WantedNames};

/// One way of printing a name with a value in a line of text.
///
/// Each block begins with `find(block, 0, …)`. After a hit comes `read_line` for the hit's line,
/// unless that line only quotes code, and then `find` again from the start of the next line.
pub trait Layout: Send {
    /// An offset within the first line, at or after `from`, that may have this layout's shape.
    /// `from` is the start of a line, or the end of the block.
    ///
    /// All of the input passes through here, so search for a listed name or a rare byte. A false
    /// hit costs only time.
    fn find(&mut self, block: &[u8], from: usize, names: &WantedNames) -> Option<usize>;

    /// Hands the line's values to the intake, in printed order. Every layout with a hit in a line
    /// reads it, so two layouts of one format must not match the same value.
    fn read_line(
        &mut self,
        line: &TextLine,
        intake: &mut Intake,
        emit: &mut dyn FnMut(&Observation),
    );
}

/// One line within its block.
pub struct TextLine<'a> {
    pub block: &'a [u8],
    /// Where the line is in the block, without its line end.
    pub range: Range<usize>,
    /// `Whole` for any line that has a line end.
    pub ending: LastLine<'a>,
}

impl<'a> TextLine<'a> {
    pub fn bytes(&self) -> &'a [u8] {
        &self.block[self.range.clone()]
    }
}

/// The layouts of one format. They take turns line by line, so values come in the order of their
/// lines, wherever a block happens to end.
pub struct LayoutSet {
    searches: Vec<LayoutSearch>,
}

/// A layout with its next hit in the current block.
struct LayoutSearch {
    layout: Box<dyn Layout>,
    next_hit: Option<usize>,
}

impl LayoutSet {
    /// Layouts with a hit in the same line read it in this order.
    pub fn new(layouts: Vec<Box<dyn Layout>>) -> Self {
        let searches = layouts.into_iter().map(|layout| LayoutSearch { layout, next_hit: None });
        Self { searches: searches.collect() }
    }

    /// Reads all the values of a block. `traceback` is the context before the block, and
    /// `last_line` applies if the block's last line has no line end.
    pub fn read(
        &mut self,
        block: &[u8],
        traceback: TracebackContext,
        last_line: LastLine,
        intake: &mut Intake,
        emit: &mut dyn FnMut(&Observation),
    ) {
        for search in &mut self.searches {
            search.advance(block, 0, intake.wanted_names());
        }
        while let Some(hit) = self.searches.iter().filter_map(|search| search.next_hit).min() {
            let range = line_around(block, hit);
            let ending = if range.end == block.len() { last_line } else { LastLine::Whole };
            let line = TextLine { block, range, ending };
            let is_code = traceback.is_quoted_code(block, line.range.start);
            let next_line = block.len().min(line.range.end + 1);
            for search in &mut self.searches {
                if search.next_hit.is_none_or(|hit| hit >= next_line) {
                    continue;
                }
                if !is_code {
                    search.layout.read_line(&line, intake, emit);
                }
                search.advance(block, next_line, intake.wanted_names());
            }
        }
    }
}

impl LayoutSearch {
    fn advance(&mut self, block: &[u8], from: usize, names: &WantedNames) {
        self.next_hit = self.layout.find(block, from, names).filter(|hit| *hit < block.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::layouts::json_object::JsonObjectLayout;
    use crate::metrics::layouts::parts::PairSyntax;
    use crate::metrics::layouts::separated_pair::SeparatedPairLayout;
    use crate::spec::{Format, Reading, Source};

    #[test]
    fn several_layouts_give_their_values_in_the_order_of_the_lines() {
        let reading =
            Reading::new(Default::default(), Source::Stdout, Format::Auto, Vec::new()).unwrap();
        let mut intake = Intake::new(&reading, Default::default());
        let mut layouts = LayoutSet::new(vec![
            Box::new(SeparatedPairLayout::new(PairSyntax::Katib)),
            Box::new(JsonObjectLayout),
        ]);
        let block = b"{\"a\": 1}\na=2\n{\"a\": 4, \"note\": \"a=3 \"}\n\
                      w.py:4: UserWarning: old\n  {\"a\": 0, \"b\": \"a=0 \"}\na=5\n{\"a\": 6}";
        let mut values = Vec::new();
        let mut emit = |row: &Observation| values.push(row.value.to_owned());
        layouts.read(block, TracebackContext::None, LastLine::Whole, &mut intake, &mut emit);
        assert_eq!(values, ["1", "2", "3", "4", "5", "6"]);
    }
}
