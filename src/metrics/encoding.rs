//! Recognises UTF-16, as PowerShell saves it, and turns it into UTF-8. Everything else passes as it is.

use serde::{Deserialize, Serialize};

/// How far into a stream the evidence for UTF-16 may lie.
const WINDOW: usize = 256;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Decoder {
    encoding: Option<Encoding>,
    /// The stream's start until the encoding is known, and then an odd byte.
    held: Vec<u8>,
    high_surrogate: Option<u16>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Encoding {
    Utf8,
    Utf16Le,
    Utf16Be,
}

impl Decoder {
    pub fn push(&mut self, bytes: &[u8], take: impl FnOnce(&[u8])) {
        if self.encoding == Some(Encoding::Utf8) {
            return take(bytes);
        }
        self.held.extend_from_slice(bytes);
        self.encoding = self.encoding.or_else(|| recognise(&self.held));
        match self.encoding {
            None => {}
            Some(Encoding::Utf8) => take(&std::mem::take(&mut self.held)),
            Some(utf16) => take(self.transcode(utf16).as_bytes()),
        }
    }

    /// What was held back of a stream too short to tell.
    pub fn finish(&mut self) -> Vec<u8> {
        let Self { encoding, held, .. } = std::mem::take(self);
        if encoding.is_none() { held } else { Vec::new() }
    }

    fn transcode(&mut self, encoding: Encoding) -> String {
        let (pairs, odd) = self.held.as_chunks();
        let unit =
            if encoding == Encoding::Utf16Le { u16::from_le_bytes } else { u16::from_be_bytes };
        let mut units: Vec<u16> =
            self.high_surrogate.into_iter().chain(pairs.iter().copied().map(unit)).collect();
        self.high_surrogate = units.pop_if(|last| (0xd800..0xdc00).contains(last));
        self.held = odd.to_vec();
        String::from_utf16_lossy(&units)
    }
}

/// Whether a stream that starts with these bytes is read as UTF-16, in which NUL bytes are part of the text.
pub fn is_utf16(start: &[u8]) -> bool {
    matches!(recognise(start), Some(Encoding::Utf16Le | Encoding::Utf16Be))
}

/// A byte-order mark alone is not enough: stray bytes can look like one, and must not spoil the lines after them.
fn recognise(start: &[u8]) -> Option<Encoding> {
    let (encoding, unit): (_, fn([u8; 2]) -> u16) = match start {
        [] | [_] => return None,
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => (Encoding::Utf16Le, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => (Encoding::Utf16Be, u16::from_be_bytes),
        _ => return Some(Encoding::Utf8),
    };
    let is_text = |pair: &[u8; 2]| matches!(unit(*pair), 0x09 | 0x0a | 0x0d | 0x1b | 0x20..0x7f);
    let pairs = start[..start.len().min(WINDOW)].as_chunks().0;
    if pairs.windows(3).any(|run| run.iter().all(is_text)) {
        Some(encoding)
    } else {
        (start.len() >= WINDOW).then_some(Encoding::Utf8)
    }
}
