//! The format of the record's files: a header with the version, and then one frame for each block.
//!
//! A frame is the block's length and its CRC-32C, each as 4 bytes in little-endian order, and then
//! the block. So a frame that a kill has cut short, at any byte, is never taken for a block.
//! After damage, a reader goes on at the next place where length and checksum fit each other.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

use prost::Message;
use prost::encoding::decode_varint;

use super::block::Block;

pub const HEADER: &[u8] = b"trialtap record 1\n";
/// The header without its version.
const SIGNATURE: &[u8] = b"trialtap record ";
const PREFIX_BYTES: usize = 8;
/// The largest block holds a line of 1 MiB. A length far above that is damage.
const MAX_BLOCK_BYTES: usize = 4 << 20;
/// The search for the next frame reads so much at a time.
const SEARCH_BYTES: usize = 64 << 10;
/// The prefix, and the block's first two tags with a position of up to 35 bits between them. No
/// frame is shorter.
const OPENING_BYTES: usize = PREFIX_BYTES + 7;

/// Adds the block's frame to `bytes`.
pub fn append_frame(bytes: &mut Vec<u8>, block: &Block) {
    let start = bytes.len();
    bytes.extend_from_slice(&[0; PREFIX_BYTES]);
    block.encode_raw(bytes);
    let (prefix, body) = bytes[start..].split_at_mut(PREFIX_BYTES);
    prefix[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
    prefix[4..].copy_from_slice(&crc32c::crc32c(body).to_le_bytes());
}

/// Reads the blocks of one file in turn. The file may still be growing.
pub struct FrameReader {
    file: File,
    offset: u64,
    body: Vec<u8>,
    /// Some bytes were no frame. At the end of a growing file, they may yet become one.
    pub has_met_damage: bool,
}

impl FrameReader {
    /// Fails for a file of a later version. A header that is cut off or damaged costs no block.
    pub fn new(file: File) -> io::Result<Self> {
        let mut header = [0; HEADER.len()];
        let is_whole = read_whole(&file, &mut header, 0)?;
        let offset = HEADER.len() as u64;
        let mut reader = Self { file, offset, body: Vec::new(), has_met_damage: !is_whole };
        // If a frame of version 1 follows, the other version in the header is only damage.
        let names_another = header != HEADER && header.starts_with(SIGNATURE);
        if is_whole && names_another && reader.block_at(offset)?.is_none() {
            let cause = "the record has a later format than version 1: use a newer trialtap";
            return Err(io::Error::new(ErrorKind::Unsupported, cause));
        }
        Ok(reader)
    }

    /// The next block that is intact. There is none at the end of the file.
    pub fn next_block(&mut self) -> io::Result<Option<Block>> {
        let mut block = self.block_at(self.offset)?;
        if block.is_none() {
            let Some(next) = self.find_frame_after(self.offset)? else {
                self.has_met_damage |= self.file.metadata()?.len() > self.offset;
                return Ok(None);
            };
            // The writer may have finished the frame, and added the next, during the search.
            block = self.block_at(self.offset)?;
            if block.is_none() {
                self.has_met_damage = true;
                self.offset = next;
                block = self.block_at(next)?;
            }
        }
        if block.is_some() {
            self.offset += (PREFIX_BYTES + self.body.len()) as u64;
        }
        Ok(block)
    }

    /// The block of the frame at `offset`, if there is a whole one. Its bytes are left in `body`.
    fn block_at(&mut self, offset: u64) -> io::Result<Option<Block>> {
        let mut prefix = [0; PREFIX_BYTES];
        if !read_whole(&self.file, &mut prefix, offset)? {
            return Ok(None);
        }
        let [l0, l1, l2, l3, checksum @ ..] = prefix;
        let length = u32::from_le_bytes([l0, l1, l2, l3]) as usize;
        // A length of 0 is refused, since a run of NULs would pass for empty blocks.
        if !(1..=MAX_BLOCK_BYTES).contains(&length) {
            return Ok(None);
        }
        self.body.resize(length, 0);
        let is_whole = read_whole(&self.file, &mut self.body, offset + PREFIX_BYTES as u64)?;
        if !is_whole || crc32c::crc32c(&self.body) != u32::from_le_bytes(checksum) {
            return Ok(None);
        }
        Ok(Block::decode(self.body.as_slice()).ok())
    }

    /// The offset of the first whole frame that begins after `offset`.
    fn find_frame_after(&mut self, offset: u64) -> io::Result<Option<u64>> {
        let length = self.file.metadata()?.len();
        for start in (offset + 1..length).step_by(SEARCH_BYTES) {
            let size = (length - start).min((SEARCH_BYTES + OPENING_BYTES - 1) as u64);
            let mut window = vec![0; size as usize];
            if !read_whole(&self.file, &mut window, start)? {
                break;
            }
            for (at, opening) in (start..).zip(window.windows(OPENING_BYTES)) {
                if may_open_later_frame(opening) && self.block_at(at)?.is_some() {
                    return Ok(Some(at));
                }
            }
        }
        Ok(None)
    }
}

/// Spares the search most checksums: every block but the record's first begins with its fields 1
/// and 2, the positions of its start and its end.
fn may_open_later_frame(opening: &[u8]) -> bool {
    const START_TAG: u8 = 1 << 3;
    const END_TAG: u8 = 2 << 3;
    let Some([START_TAG, rest @ ..]) = opening.get(PREFIX_BYTES..) else { return false };
    let mut rest = rest;
    decode_varint(&mut rest).is_ok() && rest.first() == Some(&END_TAG)
}

/// Fills the buffer, or gives false if the file ends too early.
fn read_whole(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<bool> {
    match file.read_exact_at(buffer, offset) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(false),
        Err(error) => Err(error),
    }
}
