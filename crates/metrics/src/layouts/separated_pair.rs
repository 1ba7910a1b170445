//! The layout of `auto` and `katib`: a name, `=` or `:`, and a number, anywhere in a line.

use super::layout::Layout;
use super::parts::{LineFinds, PairSyntax};
use crate::lines::TextLine;
use crate::observations::WantedNames;

pub struct SeparatedPairLayout(pub PairSyntax);

impl Layout for SeparatedPairLayout {
    fn read_line(&mut self, line: &TextLine, names: &WantedNames, finds: &mut LineFinds) {
        if !line.signs.has_pair_sign {
            return;
        }
        if names.has_list() {
            return finds.add_pairs_of_given(|name| self.0.pair_at(line.bytes, name));
        }
        let mut from = 0;
        while let Some(pair) = self.0.next_pair(line.bytes, from, names) {
            from = pair.span.end;
            finds.add_pair(pair);
        }
    }
}
