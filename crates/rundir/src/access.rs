//! The collector's access to the training container's files, with no mount and no shared user.
//!
//! The launcher has training's view of the disk and its rights. Its [`FileWatch`] looks for the
//! files that a [`SourcePattern`] matches, and settles by a `contest` which of them are this run's.
//! The `server` passes them, open, over a `socket` in the attempt's folder, where a [`Connection`]
//! takes them. The folder of the saved copy goes the same way: see `save_folder`.

mod contest;
mod own_processes;
mod pattern;
mod prefix;
mod save_folder;
mod server;
mod socket;
mod watch;

use std::fs::File;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use pattern::{SourcePattern, expand_variables, expand_with, is_event_file};
pub use prefix::{EarlierFile, ReadPrefix};
pub use save_folder::{SaveServer, request_save_folder};
pub use server::{Connection, SourceServer};
pub use watch::{FileWatch, Neighbours};

/// What the launcher tells the collector about the source. Each batch ends with a `Status`.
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
