//! What the launcher tells the collector about the source.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::prefix::ReadPrefix;

/// Messages come in batches, and each batch ends with a `Status`.
#[derive(Serialize, Deserialize)]
pub enum Message {
    /// A value to mask. It is only ever held in memory.
    Secret(String),
    /// A file of this run's. It is offered again when another file has taken its path.
    File(OfferedFile),
    /// The file at this path has turned out not to be this run's alone.
    Withdrawn(String),
    Status(SourceStatus),
}

#[derive(Serialize, Deserialize)]
pub struct OfferedFile {
    pub path: String,
    /// The directory of an event file, below the source's.
    pub run: String,
    /// What it held before the command started, unless the command has emptied it since.
    pub earlier: Option<EarlierFile>,
    /// It travels beside the message.
    #[serde(skip)]
    pub file: Option<Arc<File>>,
}

/// A file as it was before the command started.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct EarlierFile {
    pub inode: u64,
    /// In seconds and nanoseconds.
    pub modified: (i64, i64),
    pub content: ReadPrefix,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceStatus {
    /// Why the source, or a part of it, can't be read at present.
    pub problem: Option<String>,
    /// Why no file is on offer, with the fix.
    pub absence: Option<String>,
    /// Why this run's values can't be told from another's, with the fix.
    pub sharing: Option<String>,
    /// The command has ended, and nothing more will be offered.
    pub is_final: bool,
}

impl EarlierFile {
    /// True if this is the file, and nobody has written to it since.
    pub(super) fn is_unchanged(&self, metadata: &Metadata) -> bool {
        (self.inode, self.content.length, self.modified)
            == (metadata.ino(), metadata.len(), (metadata.mtime(), metadata.mtime_nsec()))
    }
}
