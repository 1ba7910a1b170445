//! The part of a file that has been read, in a form that shows whether the file still begins so.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use crc32c::{crc32c, crc32c_append};
use serde::{Deserialize, Serialize};

/// A prefix up to this size is compared whole at every read.
const SMALL_BYTES: u64 = 64 << 10;
/// Of a larger prefix, only so many bytes at its end are compared at every read.
const TAIL_BYTES: u64 = 1024;

/// The length and the checksums of the bytes that have been read.
///
/// Each read of the file takes a window: known bytes from `window_start` on, and new ones after
/// them. Since both come from one read, no rewrite can come between the check and the new bytes.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ReadPrefix {
    pub length: u64,
    tail_checksum: u32,
    /// Unknown for a large file that was skipped without being read.
    whole_checksum: Option<u32>,
}

/// A file as it was before the command started.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct EarlierFile {
    pub inode: u64,
    /// In seconds and nanoseconds.
    pub modified: (i64, i64),
    pub content: ReadPrefix,
}

impl EarlierFile {
    /// True if this is the file, and nobody has written to it since.
    pub(super) fn is_unchanged(&self, metadata: &Metadata) -> bool {
        (self.inode, self.content.length, self.modified)
            == (metadata.ino(), metadata.len(), (metadata.mtime(), metadata.mtime_nsec()))
    }
}

impl Default for ReadPrefix {
    fn default() -> Self {
        Self { length: 0, tail_checksum: 0, whole_checksum: Some(0) }
    }
}

impl ReadPrefix {
    /// The first `length` bytes of a file.
    pub fn of(file: &File, length: u64) -> io::Result<Self> {
        let mut prefix = Self { length, ..Self::default() };
        let mut known = vec![0; prefix.known_bytes_in_window()];
        file.read_exact_at(&mut known, prefix.window_start())?;
        prefix.tail_checksum = crc32c(tail(&known));
        prefix.whole_checksum = prefix.is_small().then(|| crc32c(&known));
        Ok(prefix)
    }

    /// The offset in the file at which the next read begins.
    pub fn window_start(&self) -> u64 {
        if self.is_small() { 0 } else { self.length - TAIL_BYTES }
    }

    /// The new bytes of a window. `None` if the known ones have changed.
    pub fn new_bytes_in<'a>(&self, window: &'a [u8]) -> Option<&'a [u8]> {
        let (known, new) = window.split_at_checked(self.known_bytes_in_window())?;
        let tail_differs = crc32c(tail(known)) != self.tail_checksum;
        let whole_differs =
            self.is_small() && self.whole_checksum.is_some_and(|whole| whole != crc32c(known));
        if tail_differs || whole_differs { None } else { Some(new) }
    }

    /// Adds the first `count` new bytes of a window to the prefix.
    pub fn extend(&mut self, window: &[u8], count: usize) {
        let start = self.known_bytes_in_window();
        let end = start + count;
        if let Some(whole) = &mut self.whole_checksum {
            *whole = crc32c_append(*whole, &window[start..end]);
        }
        self.tail_checksum = crc32c(tail(&window[..end]));
        self.length += count as u64;
    }

    /// Compares all of a large prefix with the file, which `new_bytes_in` does not.
    pub fn differs_far_back(&self, file: &File, buffer: &mut [u8]) -> io::Result<bool> {
        let Some(expected) = self.whole_checksum.filter(|_| !self.is_small()) else {
            return Ok(false);
        };
        let mut offset = 0;
        let mut checksum = 0;
        while offset < self.length {
            let wanted = (self.length - offset).min(buffer.len() as u64) as usize;
            let count = file.read_at(&mut buffer[..wanted], offset)?;
            if count == 0 {
                return Ok(true);
            }
            checksum = crc32c_append(checksum, &buffer[..count]);
            offset += count as u64;
        }
        Ok(checksum != expected)
    }

    fn is_small(&self) -> bool {
        self.length <= SMALL_BYTES
    }

    fn known_bytes_in_window(&self) -> usize {
        (self.length - self.window_start()) as usize
    }
}

fn tail(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.len().saturating_sub(TAIL_BYTES as usize)..]
}
