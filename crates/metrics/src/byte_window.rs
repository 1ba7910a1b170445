//! Tests 64 bytes at once, for the passes that every line of a log goes through.

use std::ops::RangeInclusive;

use wide::u8x16;

/// A piece of text in vector registers. A test of it gives a *mask*, whose lowest bit stands for
/// the first byte. Zeros follow the text's end.
pub struct ByteWindow([u8x16; 4]);

impl ByteWindow {
    pub const BYTES: usize = 64;

    /// The first bytes of `text`.
    #[inline(always)]
    pub fn at_start_of(text: &[u8]) -> Self {
        let mut padded = [0; Self::BYTES];
        let bytes = text.first_chunk().unwrap_or_else(|| {
            padded[..text.len()].copy_from_slice(text);
            &padded
        });
        let (vectors, _) = bytes.as_chunks::<16>();
        Self(std::array::from_fn(|index| u8x16::from_array(vectors[index])))
    }

    /// The mask of the bytes that are among these.
    #[inline(always)]
    pub fn any_of<const COUNT: usize>(&self, wanted: &[u8; COUNT]) -> u64 {
        self.mask(|vector| {
            let hits = wanted.iter().map(|byte| vector.simd_eq(u8x16::splat(*byte)));
            hits.fold(u8x16::ZERO, |all, hit| all | hit)
        })
    }

    /// The mask of the bytes that lie in this range.
    #[inline(always)]
    pub fn within(&self, range: RangeInclusive<u8>) -> u64 {
        self.mask(|vector| {
            let offset = vector - u8x16::splat(*range.start());
            offset.min(u8x16::splat(range.end() - range.start())).simd_eq(offset)
        })
    }

    #[inline(always)]
    pub fn beyond_ascii(&self) -> u64 {
        self.mask(|vector| vector)
    }

    /// Gathers the highest bit of each byte that `test` gives.
    #[inline(always)]
    fn mask(&self, test: impl Fn(u8x16) -> u8x16) -> u64 {
        self.0.iter().rfold(0, |mask, vector| mask << 16 | u64::from(test(*vector).to_bitmask()))
    }
}

/// The mask of the first `count` bytes of a window.
#[inline]
pub fn first_bytes(count: usize) -> u64 {
    !u64::MAX.unbounded_shl(count.min(ByteWindow::BYTES) as u32)
}

/// The position of each byte that a mask has.
#[inline]
pub fn positions(mask: u64) -> impl Iterator<Item = usize> {
    let masks = std::iter::successors(Some(mask), |mask| Some(mask & mask.wrapping_sub(1)));
    masks.take_while(|mask| *mask != 0).map(|mask| mask.trailing_zeros() as usize)
}

/// Where each run of digits in `text` begins.
#[inline]
pub fn digit_runs(text: &[u8]) -> impl Iterator<Item = usize> {
    (0..text.len()).step_by(ByteWindow::BYTES).flat_map(|start| {
        let digits = ByteWindow::at_start_of(&text[start..]).within(b'0'..=b'9');
        let follows_digit =
            digits << 1 | u64::from(text[..start].last().is_some_and(u8::is_ascii_digit));
        positions(digits & !follows_digit).map(move |at| start + at)
    })
}
