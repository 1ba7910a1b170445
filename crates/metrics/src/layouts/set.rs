//! The layouts of one format, and the search for the lines that are worth showing to them.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use trialtap_core::spec::{Format, Reading};

use super::Layout;
use super::boxed_pair::BoxedPairLayout;
use super::filter_match::FilterMatchLayout;
use super::header_and_rows::{HeaderAndRowsLayout, LineCensus, TableMemory};
use super::json_object::JsonObjectLayout;
use super::nested_object::NestedObjectLayout;
use super::number_first::NumberFirstLayout;
use super::parts::{Find, FoundText, LineFinds, wrapped_number};
use super::separated_pair::PairSyntax;
use super::spaced_pair::SpacedPairLayout;
use super::wrapped_pair::WrappedPairLayout;
use crate::bytes::is_in_word;
use crate::lines::progress_bars::is_bar_after_label;
use crate::lines::{ByShape, TextLine};
use crate::number::{self, NoValue};
use crate::observations::{NameFinder, WantedNames};

/// The layouts that read one source.
pub struct LayoutSet {
    format: Format,
    /// The user's filters, which replace the format's layouts.
    filters: Option<FilterMatchLayout>,
    pub memory: LayoutMemory,
    censuses: ByShape<LineCensus>,
    /// Searches for the listed names and the layouts' cues. `None` if every line is read.
    finder: Option<NameFinder>,
    /// Each listed name is one word, so none can begin inside another.
    has_only_words: bool,
    /// Some layout needs the next line whatever it holds.
    pub is_open: bool,
    /// The finds of the shapes that leave nothing to remember.
    known: ByShape<Option<LineFinds>>,
}

/// What the layouts remember between lines, and across a restart of the collector.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LayoutMemory {
    wrapped: WrappedPairLayout,
    objects: NestedObjectLayout,
    tables: TableMemory,
    boxes: BoxedPairLayout,
}

impl LayoutSet {
    pub fn new(reading: &Reading, names: &WantedNames, memory: LayoutMemory) -> Self {
        let filters = reading.filters();
        let mut set = Self {
            format: reading.format(),
            filters: (!filters.is_empty()).then(|| FilterMatchLayout::new(filters)),
            memory,
            censuses: ByShape::default(),
            finder: None,
            has_only_words: names.given().all(|name| name.as_bytes().iter().all(is_in_word)),
            is_open: false,
            known: ByShape::default(),
        };
        let mut texts: Vec<_> = names.given().map(str::to_owned).collect();
        set.for_each_layout(|layout| texts.extend(layout.cues(names)));
        texts.sort_unstable();
        texts.dedup();
        // These formats report a bad line even if it has no listed name.
        let reads_every_line = matches!(set.format, Format::Json | Format::Csv);
        set.finder = (names.has_list() && !reads_every_line).then(|| NameFinder::new(&texts));
        set
    }

    /// Visits the format's layouts, and notes whether any of them is open afterwards. Where two
    /// find the same value, the later one has the say.
    fn for_each_layout(&mut self, mut visit: impl FnMut(&mut dyn Layout)) {
        let LayoutMemory { wrapped, objects, tables, boxes } = &mut self.memory;
        let is_only_csv = self.format == Format::Csv;
        let tables =
            &mut HeaderAndRowsLayout { is_only_csv, memory: tables, censuses: &mut self.censuses };
        let layouts: &mut [&mut dyn Layout] = match (&mut self.filters, self.format) {
            (Some(filters), _) => &mut [filters],
            (None, Format::Auto) => &mut [
                &mut PairSyntax::Auto,
                wrapped,
                &mut SpacedPairLayout,
                &mut NumberFirstLayout,
                objects,
                tables,
                boxes,
            ],
            (None, Format::Katib) => &mut [&mut PairSyntax::Katib],
            (None, Format::Json) => &mut [&mut JsonObjectLayout],
            (None, Format::Csv) => &mut [tables],
            // These sources give no stream of text.
            (None, Format::Tensorboard | Format::Prometheus) => &mut [],
        };
        self.is_open = false;
        for layout in layouts {
            visit(*layout);
            self.is_open |= layout.is_open();
        }
    }

    /// Forgets all but the tables' headers of `saved`, which still hold for rows that are appended.
    pub fn restart_with_headers(&mut self, saved: LayoutMemory) {
        self.memory = LayoutMemory { tables: saved.tables, ..LayoutMemory::default() };
        self.for_each_layout(|_| {});
    }

    /// True if lines must be valid UTF-8 when they are shown.
    pub fn needs_utf8(&self) -> bool {
        self.filters.is_some()
    }

    /// An offset within the next line to show. `from` is the start of a line of the block.
    pub fn find(&self, block: &[u8], mut from: usize) -> Option<usize> {
        let Some(finder) = self.finder.as_ref().filter(|_| !self.is_open) else {
            return Some(from);
        };
        loop {
            let hit = finder.find(block, from)?;
            if self.filters.is_some() || !is_only_mention(block, &hit) {
                return Some(hit.start);
            }
            // Another name may begin inside this one, as `loss` does in `val loss`.
            from = if self.has_only_words { hit.end } else { hit.start + 1 };
        }
    }

    /// Adds what all the layouts find in the line to `finds`.
    pub fn read_line(&mut self, line: &TextLine, names: &WantedNames, finds: &mut LineFinds) {
        finds.given_names.extend(names.given_in(line.bytes));
        let was_at_rest = self.is_at_rest();
        let known = was_at_rest.then(|| self.known.get(line.shape, || None).as_ref()).flatten();
        if let Some(known) = known.filter(|known| known.given_names == finds.given_names) {
            return finds.all.clone_from(&known.all);
        }
        let mut layouts_with_finds = 0;
        self.for_each_layout(|layout| {
            let before = finds.all.len();
            layout.read_line(line, names, finds);
            layouts_with_finds += usize::from(finds.all.len() > before);
        });
        if layouts_with_finds > 1 {
            finds.merge();
            // In a table, `top 1` is the name of a row.
            let is_cell = |it: &Find| it.value.is_ok() && matches!(it.name, FoundText::Copied(_));
            let has_cells = finds.all.iter().any(is_cell);
            finds.all.retain(|find| !(find.is_spaced && has_cells));
        }
        if was_at_rest && self.is_at_rest() && line.shape.is_some() {
            let is_typical = finds.are_all_in_line() && !number::depends_on_digits(line.bytes);
            *self.known.get(line.shape, || None) = is_typical.then(|| finds.clone());
        }
    }

    /// True while the format `auto` reads a line the same whatever came before it.
    fn is_at_rest(&self) -> bool {
        let is_auto = self.format == Format::Auto && self.filters.is_none();
        is_auto && !self.is_open && !self.memory.boxes.is_under_border
    }
}

/// True if no layout could make anything of the name at `hit`, as in `loss_scale=8` or `the loss
/// scale is 8`. Such mentions are far more common than values, so this looks at few bytes.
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
