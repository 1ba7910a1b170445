//! The format of the record's files: a header with the version, and then one frame for each block.
//!
//! A frame is the block's length and its CRC-32C, each as 4 bytes in little-endian order, and then
//! the block. So a frame that a kill has cut short, at any byte, is never taken for a block.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

use prost::Message;

use super::block::Block;

pub const HEADER: &[u8] = b"trialtap record 1\n";
/// The header without its version.
const SIGNATURE: &[u8] = b"trialtap record ";
const PREFIX_BYTES: usize = 8;
/// The largest block holds a line of 1 MiB. A length far above that is damage.
const MAX_BLOCK_BYTES: usize = 4 << 20;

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
}

impl FrameReader {
    /// Fails for a file of another version. A file whose header is cut off just has no blocks.
    pub fn new(file: File) -> io::Result<Self> {
        let mut header = [0; HEADER.len()];
        let is_whole = read_whole(&file, &mut header, 0)?;
        if is_whole && header != HEADER && header.starts_with(SIGNATURE) {
            let cause = "the record has a later format than version 1: use a newer trialtap";
            return Err(io::Error::new(ErrorKind::Unsupported, cause));
        }
        Ok(Self { file, offset: HEADER.len() as u64, body: Vec::new() })
    }

    /// The next block. There is none at the end of the file, nor at a cut or damaged frame.
    pub fn next_block(&mut self) -> io::Result<Option<Block>> {
        let mut prefix = [0; PREFIX_BYTES];
        if !read_whole(&self.file, &mut prefix, self.offset)? {
            return Ok(None);
        }
        let [l0, l1, l2, l3, checksum @ ..] = prefix;
        let length = u32::from_le_bytes([l0, l1, l2, l3]) as usize;
        // A length of 0 is refused, since a run of NULs would pass for empty blocks.
        if !(1..=MAX_BLOCK_BYTES).contains(&length) {
            return Ok(None);
        }
        self.body.resize(length, 0);
        let is_whole = read_whole(&self.file, &mut self.body, self.offset + PREFIX_BYTES as u64)?;
        if !is_whole || crc32c::crc32c(&self.body) != u32::from_le_bytes(checksum) {
            return Ok(None);
        }
        self.offset += (PREFIX_BYTES + length) as u64;
        Ok(Block::decode(self.body.as_slice()).ok())
    }
}

/// Fills the buffer, or gives false if the file ends too early.
fn read_whole(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<bool> {
    match file.read_exact_at(buffer, offset) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(false),
        Err(error) => Err(error),
    }
}
