//! A text file that may appear late, be truncated, be rewritten, be rotated or be replaced by rename.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{changed_before, open_regular, unreadable};
use crate::buffer::ReadBuffer;
use crate::metrics::{Observation, Reader};

const BUFFER_BYTES: usize = 128 << 10;
/// Each read begins this far back, to see that the file still holds what was read before.
const OVERLAP_BYTES: u64 = 1024;

pub struct Follower {
    path: PathBuf,
    file: Option<File>,
    buffer: ReadBuffer,
    pub position: Position,
    pub problem: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    inode: Option<u64>,
    offset: u64,
    /// Of the overlap before `offset`.
    checksum: u32,
    /// When the file was last written, as of the last time that its end was reached.
    modified: (i64, i64),
    /// All before `offset` is an earlier run's, and nothing has been added since.
    inherited: bool,
}

impl Position {
    pub fn inherit(&mut self) {
        self.inherited = self.offset > 0;
    }
}

impl Follower {
    pub fn new(path: PathBuf, position: Position) -> Self {
        Self { path, file: None, buffer: ReadBuffer::new(BUFFER_BYTES), position, problem: None }
    }

    pub fn skip_older_than(&mut self, start: SystemTime) {
        let skipped = open_regular(&self.path).and_then(|file| {
            let metadata = file.metadata()?;
            checksum_before(&file, metadata.len()).map(|checksum| (metadata, checksum))
        });
        if let Ok((metadata, checksum)) = skipped
            && changed_before(&metadata, start)
        {
            let (inode, modified) = (Some(metadata.ino()), (metadata.mtime(), metadata.mtime_nsec()));
            self.position = Position { inode, offset: metadata.len(), checksum, modified, inherited: false };
            self.position.inherit();
        }
    }

    pub fn poll(&mut self, reader: &mut Reader, emit: &mut impl FnMut(&Observation)) -> bool {
        let result = self.advance(reader, emit);
        self.problem = result.as_ref().err().and_then(|error| unreadable(&self.path, error));
        result.unwrap_or(false)
    }

    /// Reads what is there now, but doesn't chase a background process that writes on.
    pub fn drain(&mut self, reader: &mut Reader, emit: &mut impl FnMut(&Observation)) {
        self.poll(reader, emit);
        let files = [self.file.as_ref().map(File::metadata), Some(fs::metadata(&self.path))];
        let bytes: u64 = files.into_iter().flatten().flatten().map(|metadata| metadata.len()).sum();
        for _ in 0..8 + bytes / (BUFFER_BYTES as u64 - OVERLAP_BYTES) {
            if !self.poll(reader, emit) {
                break;
            }
        }
    }

    pub fn why_nothing(&self) -> String {
        let path = self.path.display();
        match self.position {
            Position { inode: None, .. } => format!("{path} never appeared: check the path that the program writes to"),
            Position { inherited: true, .. } => format!("{path} holds only what an earlier run wrote"),
            _ => format!("nothing was written to {path}: flush or close the file"),
        }
    }

    fn advance(&mut self, reader: &mut Reader, emit: &mut impl FnMut(&Observation)) -> io::Result<bool> {
        // Looked at before the read, so that no last line of a rotated file can come in between. A new file counts only
        // once it has content, since the writer may go on with the old one until it is told to reopen.
        let rotated = fs::metadata(&self.path).is_ok_and(|new| Some(new.ino()) != self.position.inode && new.len() > 0);
        let file = match self.file.take() {
            Some(file) => file,
            None => self.reopen()?,
        };
        let more = self.read(&file, reader, emit)?;
        let file = self.file.insert(file);
        if more || !rotated {
            return Ok(more);
        }
        let new = open_regular(&self.path)?;
        let (old, inode) = (file.metadata()?, new.metadata()?.ino());
        // An old file that still has a name was rotated. One without was replaced, perhaps by a longer copy of itself,
        // which the next read will tell.
        if old.nlink() > 0 && old.ino() != inode {
            self.start_over(reader, emit);
        }
        (self.file, self.position.inode) = (Some(new), Some(inode));
        Ok(true)
    }

    /// After a restart of the collector, the file that was being read may have another name.
    fn reopen(&mut self) -> io::Result<File> {
        let renamed = self.position.inode.and_then(|inode| {
            let siblings = fs::read_dir(self.path.with_file_name(".")).ok()?;
            open_regular(&siblings.flatten().find(|sibling| sibling.ino() == inode)?.path()).ok()
        });
        // The number of a deleted file is soon given to another.
        let Position { offset, checksum, .. } = self.position;
        let renamed = renamed.filter(|file| offset > 0 && checksum_before(file, offset).is_ok_and(|it| it == checksum));
        let file = renamed.map_or_else(|| open_regular(&self.path), Ok)?;
        self.position.inode = Some(file.metadata()?.ino());
        Ok(file)
    }

    /// True if anything was new.
    fn read(&mut self, file: &File, reader: &mut Reader, emit: &mut impl FnMut(&Observation)) -> io::Result<bool> {
        let metadata = file.metadata()?;
        let modified = (metadata.mtime(), metadata.mtime_nsec());
        let Position { offset, checksum, inherited, .. } = self.position;
        let overlap = offset.min(OVERLAP_BYTES);
        let length = file.read_at(&mut self.buffer, offset - overlap)?;
        let window = &self.buffer[..length];
        match window.split_at_checked(overlap as usize).filter(|(known, _)| crc32c::crc32c(known) == checksum) {
            // A program that is run again with the same seed writes the same file again.
            Some((_, [])) if inherited && modified != self.position.modified => self.start_over(reader, emit),
            Some((_, [])) => {
                self.position.modified = modified;
                return Ok(false);
            }
            Some((_, new)) => {
                reader.push(new, emit);
                let checksum = crc32c::crc32c(&window[length.saturating_sub(OVERLAP_BYTES as usize)..]);
                let offset = offset + new.len() as u64;
                self.position = Position { offset, checksum, inherited: false, ..self.position };
            }
            None => self.start_over(reader, emit),
        }
        Ok(true)
    }

    fn start_over(&mut self, reader: &mut Reader, emit: &mut impl FnMut(&Observation)) {
        // A file of one line with no end was written that way. After whole lines, the last one was caught halfway.
        let cut_short = (reader.unfinished_bytes() as u64) < self.position.offset;
        reader.finish(cut_short, emit);
        self.position = Position { inode: self.position.inode, ..Position::default() };
    }
}

fn checksum_before(file: &File, offset: u64) -> io::Result<u32> {
    let mut overlap = vec![0; offset.min(OVERLAP_BYTES) as usize];
    file.read_exact_at(&mut overlap, offset.saturating_sub(OVERLAP_BYTES))?;
    Ok(crc32c::crc32c(&overlap))
}
