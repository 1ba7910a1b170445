//! A log comes from a handful of print statements. So what depends only on a line's *shape*, which
//! is its text with all digits alike, is worked out once for each shape.

use std::collections::HashMap;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use foldhash::quality::FixedState;

/// A longer line has no shape. With the next limit, that bounds the memory.
const MAX_LINE_BYTES: usize = 384;
const MAX_SHAPES: usize = 512;

/// A hash of a line's shape. Lines of one shape have their words and numbers at the same offsets.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape(u64);

impl Shape {
    pub fn of(line: &[u8]) -> Option<Self> {
        let mut room = [0; MAX_LINE_BYTES];
        let masked = room.get_mut(..line.len())?;
        for (masked, byte) in masked.iter_mut().zip(line) {
            *masked = if byte.is_ascii_digit() { b'0' } else { *byte };
        }
        Some(Self(FixedState::default().hash_one(masked)))
    }
}

/// What has been worked out for the latest shapes. It is not saved, and changes no result.
pub struct ByShape<T>(HashMap<Option<Shape>, T, RandomState>);

impl<T> Default for ByShape<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T> ByShape<T> {
    pub fn get(&mut self, shape: Option<Shape>, work_out: impl FnOnce() -> T) -> &mut T {
        if self.0.len() > MAX_SHAPES {
            self.0.clear();
        } else if shape.is_none() {
            self.0.remove(&None);
        }
        self.0.entry(shape).or_insert_with(work_out)
    }
}
