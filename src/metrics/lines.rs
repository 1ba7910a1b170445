//! Cuts a stream of bytes into blocks of whole lines, in bounded memory.

use memchr::{memchr2, memrchr2};
use serde::{Deserialize, Serialize};

/// The launcher spools one byte more of a longer line, so that it is known to be longer.
pub const MAX_LINE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Lines {
    #[serde(with = "base64_text")]
    unfinished: Vec<u8>,
    /// The rest of an overlong line is being passed over.
    skipping: bool,
}

pub enum Piece<'a> {
    /// One or more lines, with their ends.
    Block(&'a [u8]),
    /// How a line that is passed over begins.
    Overlong(&'a [u8]),
}

impl Lines {
    pub fn push(&mut self, bytes: &[u8], mut take: impl FnMut(Piece)) {
        // No line inside a chunk of this size is overlong, so only those that span chunks need measuring.
        for mut chunk in bytes.chunks(MAX_LINE_BYTES) {
            if self.skipping || !self.unfinished.is_empty() {
                let Some(end) = memchr2(b'\n', b'\r', chunk) else {
                    self.hold(chunk, &mut take);
                    continue;
                };
                self.hold(&chunk[..end], &mut take);
                if !std::mem::take(&mut self.skipping) {
                    self.unfinished.push(b'\n');
                    take(Piece::Block(&self.unfinished));
                    self.unfinished.clear();
                }
                chunk = &chunk[end + 1..];
            }
            let (block, rest) =
                chunk.split_at(memrchr2(b'\n', b'\r', chunk).map_or(0, |end| end + 1));
            if !block.is_empty() {
                take(Piece::Block(block));
            }
            self.hold(rest, &mut take);
        }
    }

    /// The last line, if it has no end.
    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(self).unfinished
    }

    pub fn unfinished(&self) -> &[u8] {
        &self.unfinished
    }

    fn hold(&mut self, bytes: &[u8], take: &mut impl FnMut(Piece)) {
        if self.skipping {
            return;
        }
        if self.unfinished.len() + bytes.len() <= MAX_LINE_BYTES {
            return self.unfinished.extend_from_slice(bytes);
        }
        self.unfinished.extend(bytes.iter().take(32));
        take(Piece::Overlong(&self.unfinished[..32]));
        *self = Self { unfinished: Vec::new(), skipping: true };
    }
}

/// The line of `block` that holds the byte at `at`, without its end.
pub fn line_around(block: &[u8], at: usize) -> std::ops::Range<usize> {
    let start = memrchr2(b'\n', b'\r', &block[..at]).map_or(0, |end| end + 1);
    start..memchr2(b'\n', b'\r', &block[at..]).map_or(block.len(), |end| at + end)
}

/// The lines in which `find` has a hit. It is given the offset of a line's start, and searches from there.
pub fn lines_with(
    block: &[u8],
    mut find: impl FnMut(usize) -> Option<usize>,
) -> impl Iterator<Item = std::ops::Range<usize>> {
    let mut from = 0;
    std::iter::from_fn(move || {
        let line =
            line_around(block, Some(from).filter(|from| *from < block.len()).and_then(&mut find)?);
        from = line.end + 1;
        Some(line)
    })
}

mod base64_text {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
