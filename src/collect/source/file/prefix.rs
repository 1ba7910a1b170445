//! The part of a file that has been read, in a form that shows whether the file still begins with it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crc32c::{crc32c, crc32c_append};
use serde::{Deserialize, Serialize};

const TAIL_BYTES: u64 = 1024;
/// A prefix up to this size is compared whole at every read, and a longer one by its tail.
const SMALL_BYTES: u64 = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Prefix {
    #[serde(rename = "offset")]
    pub length: u64,
    #[serde(rename = "checksum")]
    tail_checksum: u32,
    /// Unknown for a large file that was passed over without being read.
    #[serde(default)]
    whole_checksum: Option<u32>,
}

impl Default for Prefix {
    fn default() -> Self {
        Self { length: 0, tail_checksum: 0, whole_checksum: Some(0) }
    }
}

impl Prefix {
    /// The first `length` bytes of a file.
    pub fn of(file: &File, length: u64) -> io::Result<Self> {
        let mut prefix = Self { length, ..Self::default() };
        let mut known = vec![0; (length - prefix.read_from()) as usize];
        file.read_exact_at(&mut known, prefix.read_from())?;
        prefix.tail_checksum = crc32c(tail(&known));
        prefix.whole_checksum = (prefix.read_from() == 0).then(|| crc32c(&known));
        Ok(prefix)
    }

    /// Where the next read begins. It takes known and new bytes together, so that no rewrite can come in between.
    pub fn read_from(&self) -> u64 {
        if self.length <= SMALL_BYTES { 0 } else { self.length - TAIL_BYTES }
    }

    /// The new bytes of a window that begins at `read_from`. `None` if the known ones have changed.
    pub fn rest_of<'a>(&self, window: &'a [u8]) -> Option<&'a [u8]> {
        let (known, new) = window.split_at_checked((self.length - self.read_from()) as usize)?;
        let whole_differs = self.read_from() == 0
            && self.whole_checksum.is_some_and(|whole| whole != crc32c(known));
        (crc32c(tail(known)) == self.tail_checksum && !whole_differs).then_some(new)
    }

    /// Takes in the first `count` new bytes of such a window.
    pub fn extend(&mut self, window: &[u8], count: usize) {
        let known = (self.length - self.read_from()) as usize;
        self.whole_checksum =
            self.whole_checksum.map(|whole| crc32c_append(whole, &window[known..known + count]));
        self.tail_checksum = crc32c(tail(&window[..known + count]));
        self.length += count as u64;
    }

    pub fn tail_is_in(&self, file: &File) -> bool {
        Self::of(file, self.length).is_ok_and(|found| found.tail_checksum == self.tail_checksum)
    }

    /// Compares a large prefix whole, which `rest_of` does not.
    pub fn differs_far_back(&self, file: &File, buffer: &mut [u8]) -> io::Result<bool> {
        let Some(expected) = self.whole_checksum.filter(|_| self.read_from() > 0) else {
            return Ok(false);
        };
        let (mut offset, mut checksum) = (0, 0);
        while offset < self.length {
            let wanted = (self.length - offset).min(buffer.len() as u64) as usize;
            let count @ 1.. = file.read_at(&mut buffer[..wanted], offset)? else { return Ok(true) };
            checksum = crc32c_append(checksum, &buffer[..count]);
            offset += count as u64;
        }
        Ok(checksum != expected)
    }
}

fn tail(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.len().saturating_sub(TAIL_BYTES as usize)..]
}
