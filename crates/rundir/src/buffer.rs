//! A buffer for large reads from files and pipes.

use std::ops::{Deref, DerefMut};

const CACHE_LINE_BYTES: usize = 64;

/// A buffer that starts on a cache line.
///
/// A large `Vec` starts 16 bytes into a page, and that makes reads slow on some AMD processors.
/// There the kernel copies three times more slowly if the destination's offset in its page is just
/// above the source's, by less than 32 bytes.
pub struct ReadBuffer {
    bytes: Vec<u8>,
    /// The offset of the first cache line within `bytes`.
    start: usize,
}

impl ReadBuffer {
    pub fn new(length: usize) -> Self {
        let mut bytes = vec![0; length + CACHE_LINE_BYTES];
        let address = bytes.as_ptr().addr();
        let start = address.next_multiple_of(CACHE_LINE_BYTES) - address;
        bytes.truncate(start + length);
        Self { bytes, start }
    }
}

impl Deref for ReadBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

impl DerefMut for ReadBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_the_length_asked_for_and_starts_on_a_cache_line() {
        let lengths = [0, 1, 100, 64 << 10, 128 << 10, (1 << 20) + 2, 64 << 20];
        for (buffer, length) in lengths.map(ReadBuffer::new).iter().zip(lengths) {
            assert_eq!((buffer.len(), buffer.as_ptr().addr() % 64), (length, 0));
        }
    }
}
