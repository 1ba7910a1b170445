//! The layouts of one format, and the search for the lines that are worth showing to them.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use trialtap_core::spec::{Format, Reading};

use super::boxed_pair::BoxedPairLayout;
use super::filter_match::FilterMatchLayout;
use super::header_and_rows::HeaderAndRowsLayout;
use super::json_object::JsonObjectLayout;
use super::layout::Layout;
use super::nested_object::NestedObjectLayout;
use super::number_first::NumberFirstLayout;
use super::parts::{LineFinds, PairSyntax, wrapped_number};
use super::separated_pair::SeparatedPairLayout;
use super::spaced_pair::SpacedPairLayout;
use super::wrapped_pair::WrappedPairLayout;
use crate::bytes::is_in_word;
use crate::lines::TextLine;
use crate::lines::progress_bars::is_bar_after_label;
use crate::number::NoValue;
use crate::observations::{NameFinder, WantedNames};

/// The layouts that read one source.
pub struct LayoutSet {
    layouts: Vec<Box<dyn Layout>>,
    /// Searches for the listed names and the layouts' cues. `None` if every line is read.
    finder: Option<NameFinder>,
    has_filters: bool,
    /// Each listed name is one word, so none can begin inside another.
    has_only_words: bool,
    is_open: bool,
}

/// What the layouts remember, each under its own name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedLayouts(BTreeMap<String, serde_json::Value>);

impl SavedLayouts {
    /// A layout with no saved state, or with one of another release, starts afresh.
    fn of<T: DeserializeOwned + Default>(&self, name: &str) -> T {
        self.0.get(name).and_then(|state| T::deserialize(state).ok()).unwrap_or_default()
    }
}

/// Where two layouts find the same value, the later one in a list has the say.
fn layouts_of(reading: &Reading, saved: &SavedLayouts) -> Vec<Box<dyn Layout>> {
    if !reading.filters().is_empty() {
        return vec![Box::new(FilterMatchLayout::new(reading.filters()))];
    }
    let tables = || saved.of(HeaderAndRowsLayout::NAME);
    match reading.format() {
        Format::Auto => vec![
            Box::new(SeparatedPairLayout(PairSyntax::Auto)),
            Box::new(saved.of::<WrappedPairLayout>(WrappedPairLayout::NAME)),
            Box::new(SpacedPairLayout),
            Box::new(NumberFirstLayout),
            Box::new(saved.of::<NestedObjectLayout>(NestedObjectLayout::NAME)),
            Box::new(HeaderAndRowsLayout::among_other_text(tables())),
            Box::new(saved.of::<BoxedPairLayout>(BoxedPairLayout::NAME)),
        ],
        Format::Katib => vec![Box::new(SeparatedPairLayout(PairSyntax::Katib))],
        Format::Json => vec![Box::new(JsonObjectLayout)],
        Format::Csv => vec![Box::new(HeaderAndRowsLayout::only_csv(tables()))],
        // These sources give no stream of text.
        Format::Tensorboard | Format::Prometheus => Vec::new(),
    }
}

impl LayoutSet {
    pub fn new(reading: &Reading, names: &WantedNames, saved: &SavedLayouts) -> Self {
        let layouts = layouts_of(reading, saved);
        // These formats report a bad line even if it has no listed name.
        let reads_every_line = matches!(reading.format(), Format::Json | Format::Csv);
        let finder = (names.has_list() && !reads_every_line).then(|| {
            let mut texts: Vec<_> = layouts.iter().flat_map(|layout| layout.cues(names)).collect();
            texts.extend(names.given().map(str::to_owned));
            texts.sort_unstable();
            texts.dedup();
            NameFinder::new(&texts)
        });
        let is_open = layouts.iter().any(|layout| layout.is_open());
        let has_only_words = names.given().all(|name| name.as_bytes().iter().all(is_in_word));
        Self {
            layouts,
            finder,
            has_only_words,
            has_filters: !reading.filters().is_empty(),
            is_open,
        }
    }

    /// Forgets all but the tables' headers of `saved`, which still hold for rows that are appended.
    pub fn restart_with_headers(&mut self, reading: &Reading, mut saved: SavedLayouts) {
        // Filters remember nothing, and are slow to compile.
        if !self.has_filters {
            saved.0.retain(|name, _| name == HeaderAndRowsLayout::NAME);
            self.layouts = layouts_of(reading, &saved);
            self.is_open = self.layouts.iter().any(|layout| layout.is_open());
        }
    }

    pub fn state(&self) -> SavedLayouts {
        let states = self.layouts.iter().filter_map(|layout| layout.state());
        SavedLayouts(states.map(|(name, state)| (name.to_owned(), state)).collect())
    }

    /// True if some layout needs the next line whatever it holds.
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// True if lines must be valid UTF-8 when they are shown.
    pub fn needs_utf8(&self) -> bool {
        self.has_filters
    }

    /// An offset within the next line to show. `from` is the start of a line of the block.
    #[inline]
    pub fn find(&self, block: &[u8], mut from: usize) -> Option<usize> {
        let Some(finder) = self.finder.as_ref().filter(|_| !self.is_open) else {
            return Some(from);
        };
        loop {
            let hit = finder.find(block, from)?;
            if self.has_filters || !is_only_mention(block, &hit) {
                return Some(hit.start);
            }
            // Another name may begin inside this one, as `loss` does in `val loss`.
            from = if self.has_only_words { hit.end } else { hit.start + 1 };
        }
    }

    /// Adds what all the layouts find in the line to `finds`.
    #[inline]
    pub fn read_line(&mut self, line: &TextLine, names: &WantedNames, finds: &mut LineFinds) {
        finds.given_names.extend(names.given_in(line.bytes));
        let mut layouts_with_finds = 0;
        self.is_open = false;
        for layout in &mut self.layouts {
            let before = finds.all.len();
            layout.read_line(line, names, finds);
            layouts_with_finds += usize::from(finds.all.len() > before);
            self.is_open |= layout.is_open();
        }
        if layouts_with_finds > 1 {
            finds.merge();
        }
    }
}

/// True if no layout could make anything of the name at `hit`, as in `loss_scale=8` or `the loss
/// scale is 8`. Such mentions are far more common than values, so this looks at few bytes.
#[inline]
fn is_only_mention(block: &[u8], hit: &Range<usize>) -> bool {
    match &block[hit.end - 1..] {
        [last, next, ..] if is_in_word(last) && is_in_word(next) => true,
        [_, b' ', rest @ ..] if rest.first().is_some_and(u8::is_ascii_alphabetic) => {
            let may_be_value = matches!(rest[0] | 0x20, b'n' | b'i' | b't' | b'a' | b'd' | b'm')
                && wrapped_number::read(rest) != Err(NoValue::Text);
            !may_be_value && has_number_in_line(rest)
        }
        _ => false,
    }
}

/// True if a word of the first line of `text` begins with a digit, which in a header none does.
#[inline]
fn has_number_in_line(text: &[u8]) -> bool {
    let mut at = 0;
    loop {
        at += count_letters_and_blanks(&text[at..]);
        match text.get(..=at) {
            None | Some([.., b'\n' | b'\r']) => return false,
            Some([.., b':', b' ', b'0'..=b'9']) => return !is_bar_after_label(&text[at..]),
            Some([.., b' ', b'0'..=b'9']) => return true,
            Some(_) => at += 1,
        }
    }
}

/// A count of bytes at the start of `text` among which there is no digit and no line end.
///
/// It looks at eight bytes at once, since prose that mentions a listed name is common in logs.
/// Digits and line ends have the bit 0x40 clear. Unlike a blank, they also have 0x10 set or 0x20
/// clear.
#[inline]
fn count_letters_and_blanks(text: &[u8]) -> usize {
    let (chunks, _) = text.as_chunks::<8>();
    for (index, chunk) in chunks.iter().enumerate() {
        let bytes = u64::from_le_bytes(*chunk);
        let stops = !bytes & (bytes << 2 | !(bytes << 1)) & u64::from_le_bytes([0x40; 8]);
        if stops != 0 {
            return index * 8 + stops.trailing_zeros() as usize / 8;
        }
    }
    chunks.len() * 8
}
