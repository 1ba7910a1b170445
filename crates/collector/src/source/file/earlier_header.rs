//! Learns the header of a table that an earlier run began, since a resumed run only appends rows.

use std::fs::File;
use std::os::unix::fs::FileExt;

use trialtap_core::spec::Spec;
use trialtap_metrics::{TextReader, TextReaderState};

const PIECE_BYTES: usize = 128 << 10;

/// Gives `reader` the last header within the first `length` bytes of `file`, and none of its
/// values.
///
/// A file whose first piece has no table is a log, which may be huge, and is not read on.
pub fn learn(file: &File, length: u64, reader: &mut TextReader) {
    // Filters read no tables, and a second set of them would double their memory.
    if !reader.intake().reading().filters().is_empty() {
        return;
    }
    let spec = Spec::new(reader.intake().reading().clone());
    let mut earlier = TextReader::new(&spec, TextReaderState::default());
    earlier.intake_mut().set_secrets(reader.intake().secrets().clone());
    let mut piece = vec![0; PIECE_BYTES];
    let mut offset = 0;
    while offset < length
        && let Ok(count @ 1..) = file.read_at(&mut piece, offset)
    {
        let count = count.min((length - offset).try_into().unwrap_or(count));
        earlier.push(&piece[..count], &mut |_| {});
        offset += count as u64;
        if !earlier.is_within_table() {
            return;
        }
    }
    reader.continue_tables_of(&earlier);
}
