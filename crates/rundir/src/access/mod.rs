//! The collector's access to the training container's files, with no mount and no shared user.
//!
//! The launcher has training's view of the disk and its rights. Its [`FileWatch`] looks for the
//! files that a [`SourcePattern`] matches, and settles by a `contest` which of them are this run's.
//! The `server` passes them, open, over a `socket` in the attempt's folder, where a [`Connection`]
//! takes them. The folder of the saved copy goes the same way: see `save_folder`.

mod contest;
mod message;
mod own_processes;
mod pattern;
mod prefix;
mod save_folder;
mod server;
mod socket;
mod watch;

pub use message::{EarlierFile, Message, OfferedFile, SourceStatus};
pub use pattern::{SourcePattern, is_event_file};
pub use prefix::ReadPrefix;
pub use save_folder::{SaveServer, request_save_folder};
pub use server::{Connection, SourceServer};
pub use watch::{FileWatch, Neighbours};
