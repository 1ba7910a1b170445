//! What a layout of text must do.

use super::parts::LineFinds;
use crate::lines::TextLine;
use crate::observations::WantedNames;

/// One way of printing a name with a value.
///
/// With a list of names, most lines are never looked at. A layout is shown each line that has a
/// listed name or one of its [`cues`](Self::cues), and every line while it
/// [`is_open`](Self::is_open). It may be shown other lines too, but never an empty one, or one that
/// only quotes code.
pub trait Layout: Send {
    /// Adds the line's wanted names and their values to `finds`, in printed order.
    fn read_line(&mut self, line: &TextLine, names: &WantedNames, finds: &mut LineFinds);

    /// Texts other than the listed names that show that a line matters. All of the input is
    /// searched for them, so each should be rare, and at least four bytes long.
    fn cues(&self, _names: &WantedNames) -> Vec<String> {
        Vec::new()
    }

    /// True while the layout needs the next line whatever it holds, as after a table's header.
    fn is_open(&self) -> bool {
        false
    }

    /// What the layout must remember across a restart of the collector, if anything.
    fn state(&self) -> Option<LayoutState> {
        None
    }
}

/// The saved form of what one layout remembers, under a name that never changes.
pub type LayoutState = (&'static str, serde_json::Value);

/// The [`LayoutState`] of a layout that remembers `memory`.
pub fn state_of(name: &'static str, memory: &impl serde::Serialize) -> Option<LayoutState> {
    Some((name, serde_json::to_value(memory).ok()?))
}

/// The last part of each listed name that is a path, such as `loss` of `val/loss`. A layout that
/// reads nested names finds only that part in the value's line.
pub fn last_parts_of_paths(names: &WantedNames) -> impl Iterator<Item = &str> {
    let last_parts = names.given().filter_map(|name| Some(name.rsplit_once(['.', '/'])?.1));
    last_parts.filter(|part| !part.is_empty())
}
