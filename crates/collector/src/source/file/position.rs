//! How far a followed file has been read. This is what a restarted collector goes on from.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;

use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Serialize};
use trialtap_metrics::RewriteFilter;
use trialtap_rundir::access::{EarlierFile, ReadPrefix};

use super::holes::{HoleTracker, ReadAction};

const LONGEST_BYTE_ORDER_MARK: usize = 3;

/// The place in the current version of the file, and what is remembered of the version before.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FilePosition {
    /// `None` until the file has appeared.
    pub(super) inode: Option<u64>,
    pub(super) read: ReadPrefix,
    /// The file's time of modification at the last read, in seconds and nanoseconds.
    modified: (i64, i64),
    /// All that was read is an earlier run's, and nothing has been added since.
    pub(super) inherited: bool,
    /// What had been read of the version before the last rewrite.
    pub(super) previous: ReadPrefix,
    pub(super) rewrites: RewriteFilter,
    pub(super) holes: HoleTracker,
    /// Where the text begins: after the byte-order mark, if there is one.
    text_start: u64,
}

impl FilePosition {
    /// The end of what an earlier run wrote.
    pub(super) fn after(earlier: EarlierFile) -> Self {
        let EarlierFile { inode, modified, content: read } = earlier;
        Self { inode: Some(inode), read, modified, inherited: read.length > 0, ..Self::default() }
    }

    pub(super) fn is_at_end_of(&self, metadata: &Metadata) -> bool {
        metadata.len() == self.read.length && !self.changed_without_growing(metadata)
    }

    /// Goes back to the start of the file, which has been written anew.
    pub(super) fn next_version(&mut self) {
        let mut rewrites = std::mem::take(&mut self.rewrites);
        rewrites.next_version();
        *self = Self { inode: self.inode, previous: self.read, rewrites, ..Self::default() };
    }

    pub(super) fn note_modification_time(&mut self, metadata: &Metadata) {
        self.modified = (metadata.mtime(), metadata.mtime_nsec());
    }

    /// True if the file has been written to since the last read, and still has the length read.
    pub(super) fn changed_without_growing(&self, metadata: &Metadata) -> bool {
        metadata.len() == self.read.length
            && (metadata.mtime(), metadata.mtime_nsec()) != self.modified
    }

    /// How many bytes of text have been read of this version.
    pub(super) fn text_length(&self) -> u64 {
        self.read.length.saturating_sub(self.text_start)
    }

    /// What to do with the `new` bytes that follow this position. It is an error if they show that
    /// the file is UTF-16, which can't be followed by offsets and checksums of its text.
    pub(super) fn action_for(&mut self, new: &[u8], file_length: u64) -> io::Result<ReadAction> {
        if new.is_empty() {
            return Ok(ReadAction::Wait);
        }
        if self.read.length == 0 {
            match Encoding::for_bom(new) {
                Some((encoding, mark_bytes)) if encoding == UTF_8 => {
                    self.text_start = mark_bytes as u64;
                    return Ok(ReadAction::Skip(mark_bytes));
                }
                Some(_) => {
                    return Err(io::Error::other("it is UTF-16; have the program write UTF-8"));
                }
                // These bytes may be half a mark.
                None if new.len() < LONGEST_BYTE_ORDER_MARK && !new.is_ascii() => {
                    return Ok(ReadAction::Wait);
                }
                None => {}
            }
        }
        Ok(self.holes.action_for(new, self.read.length, file_length))
    }
}
