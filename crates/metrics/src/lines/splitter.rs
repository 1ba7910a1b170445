//! Cuts a stream of bytes into blocks of whole lines, in bounded memory.

use std::ops::Range;

use memchr::{memchr2, memrchr2};
use serde::{Deserialize, Serialize};
use trialtap_core::provenance::Secrets;

/// A longer line is skipped. The launcher spools one byte more than this of such a line, so that
/// the splitter can tell that it was longer.
pub const MAX_LINE_BYTES: usize = 1 << 20;
/// How much of a skipped line is shown to the user.
const SHOWN_BYTES: usize = 32;

/// Holds back the start of a line until its end comes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LineSplitter {
    #[serde(with = "base64_text")]
    pub unfinished: Vec<u8>,
    /// The rest of an overlong line is being skipped.
    skipping: bool,
}

/// What a [`LineSplitter`] hands on.
pub enum SplitText<'a> {
    /// One or more lines, with their line ends.
    Block(&'a [u8]),
    /// The first bytes of a line that is skipped for its length.
    Overlong(&'a [u8]),
}

impl LineSplitter {
    /// Hands the lines that `bytes` complete to `take`, with secrets masked, and keeps the rest.
    pub fn push(&mut self, bytes: &[u8], secrets: &Secrets, mut take: impl FnMut(SplitText)) {
        let mut take = |text: SplitText| match text {
            SplitText::Block(lines) => take(SplitText::Block(&secrets.masked(lines))),
            SplitText::Overlong(start) => {
                let start = secrets.masked_cut(start);
                take(SplitText::Overlong(&start[..start.len().min(SHOWN_BYTES)]));
            }
        };
        // No line within a chunk of this size is overlong, so only a line that spans chunks has
        // to be measured.
        for mut chunk in bytes.chunks(MAX_LINE_BYTES) {
            if self.skipping || !self.unfinished.is_empty() {
                let Some(line_end) = memchr2(b'\n', b'\r', chunk) else {
                    self.hold(chunk, &mut take);
                    continue;
                };
                self.hold(&chunk[..line_end], &mut take);
                self.end_held_line(chunk[line_end], &mut take);
                chunk = &chunk[line_end + 1..];
            }
            let (block, rest) = chunk.split_at(after_last_line_end(chunk));
            if !block.is_empty() {
                take(SplitText::Block(block));
            }
            self.hold(rest, &mut take);
        }
    }

    /// The same splitter as it may be saved, with the secrets of its unfinished line masked.
    pub fn masked(&self, secrets: &Secrets) -> Self {
        Self { unfinished: secrets.masked_cut(&self.unfinished).into(), skipping: self.skipping }
    }

    /// Ends the stream, and returns its last line if that has no line end.
    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(self).unfinished
    }

    /// Adds to the unfinished line, or starts to skip that line if it would become too long.
    fn hold(&mut self, bytes: &[u8], take: &mut impl FnMut(SplitText)) {
        if self.skipping {
            return;
        }
        self.unfinished.extend_from_slice(bytes);
        if self.unfinished.len() > MAX_LINE_BYTES {
            take(SplitText::Overlong(&self.unfinished));
            *self = Self { unfinished: Vec::new(), skipping: true };
        }
    }

    fn end_held_line(&mut self, line_end: u8, take: &mut impl FnMut(SplitText)) {
        self.skipping = false;
        self.unfinished.push(line_end);
        take(SplitText::Block(&self.unfinished));
        self.unfinished.clear();
    }
}

/// The offset after the last line end in `text`, or 0 if it has none.
fn after_last_line_end(text: &[u8]) -> usize {
    memrchr2(b'\n', b'\r', text).map_or(0, |line_end| line_end + 1)
}

/// The line of `block` that holds the byte at `at`, without its line end.
pub fn line_around(block: &[u8], at: usize) -> Range<usize> {
    let is_at_start = block[..at].ends_with(b"\n");
    let start = if is_at_start { at } else { after_last_line_end(&block[..at]) };
    let end = memchr2(b'\n', b'\r', &block[at..]).map_or(block.len(), |distance| at + distance);
    start..end
}

/// Saves bytes as Base64, which is far shorter in JSON than a list of numbers.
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
