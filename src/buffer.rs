//! A buffer for large reads from files and pipes.

use std::ops::{Deref, DerefMut};

const CACHE_LINE_BYTES: usize = 64;

/// Starts on a cache line. A large `Vec` starts 16 bytes into a page, and on some AMD processors the kernel copies
/// three times more slowly to a place that is less than 32 bytes further into its page than the source.
pub struct ReadBuffer {
    bytes: Vec<u8>,
    start: usize,
}

impl ReadBuffer {
    pub fn new(length: usize) -> Self {
        let mut bytes = vec![0; length + CACHE_LINE_BYTES];
        let start = bytes.as_ptr().addr().wrapping_neg() % CACHE_LINE_BYTES;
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
