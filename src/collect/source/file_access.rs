//! What the sources that read files have in common: opening one safely, and saying why that failed.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::SystemTime;

use jiff::Timestamp;

/// Opens a regular file for reading. A named pipe or a device is refused, since opening or reading
/// it might never end.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let file_type = fs::metadata(path)?.file_type();
    if file_type.is_file() {
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
    } else if file_type.is_dir() {
        Err(io::Error::other("it is a directory; to read it as TensorBoard's, end it with `/`"))
    } else {
        Err(io::Error::other("it is not a regular file; have the program write to one"))
    }
}

/// A message with the cause of `error` and its fix. `None` if the path doesn't exist: it may yet
/// appear, so that is no problem.
pub fn unreadable(path: &Path, error: &io::Error) -> Option<String> {
    let cause = match error.kind() {
        ErrorKind::NotFound => return None,
        ErrorKind::PermissionDenied => why_denied(path)?,
        _ => error.to_string(),
    };
    Some(format!("{} can't be read: {cause}", path.display()))
}

fn why_denied(path: &Path) -> Option<String> {
    // The deepest part of the path that can be seen is the one in the way.
    let (closed, metadata) =
        path.ancestors().find_map(|part| Some((part, part.metadata().ok()?)))?;
    Some(format!(
        "permission denied, as {} has mode {:03o} and owner {}, and the collector runs as uid {}; \
         let others read it (umask 022), or set runAsUser on the training container, which the \
         sidecar then takes",
        closed.display(),
        metadata.mode() & 0o777,
        metadata.uid(),
        nix::unistd::geteuid(),
    ))
}

/// True if the file was last changed before `start`. This goes by the inode's change time, so an
/// old file that was copied or moved into place counts as new.
pub fn changed_before(metadata: &Metadata, start: SystemTime) -> bool {
    let changed = Timestamp::new(metadata.ctime(), metadata.ctime_nsec() as i32);
    changed.is_ok_and(|changed| SystemTime::from(changed) < start)
}
