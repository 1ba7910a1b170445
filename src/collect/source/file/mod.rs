//! A text file that may appear late, be truncated, be rewritten, be rotated or be replaced by rename.

mod holes;
mod prefix;

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::SystemTime;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::{changed_before, open_regular, unreadable};
use crate::buffer::ReadBuffer;
use crate::metrics::{LastLine, Observation, RewriteFilter, SkipReason, TextReader};
use crate::text::printable;
use holes::{Holes, Next};
use prefix::Prefix;

const BUFFER_BYTES: usize = 128 << 10;

pub struct FileFollower {
    path: PathBuf,
    file: Option<File>,
    /// The file was replaced by rename, and has not been compared with what was read yet.
    is_replaced: bool,
    buffer: ReadBuffer,
    pub position: FilePosition,
    pub problem: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FilePosition {
    inode: Option<u64>,
    #[serde(flatten)]
    read: Prefix,
    /// When the file was last written, as of the last time that its end was reached.
    modified: (i64, i64),
    /// All that was read is an earlier run's, and nothing has been added since.
    inherited: bool,
    /// What had been read of the version before the last rewrite.
    #[serde(default)]
    previous: Prefix,
    #[serde(default)]
    rewrites: RewriteFilter,
    #[serde(default)]
    holes: Holes,
}

impl FilePosition {
    pub fn inherit(&mut self) {
        self.inherited = self.read.length > 0;
        self.rewrites = RewriteFilter::default();
    }
}

impl FileFollower {
    pub fn new(path: PathBuf, position: FilePosition) -> Self {
        Self {
            path,
            file: None,
            is_replaced: false,
            buffer: ReadBuffer::new(BUFFER_BYTES),
            position,
            problem: None,
        }
    }

    pub fn skip_older_than(&mut self, start: SystemTime) {
        let skipped = open_regular(&self.path).and_then(|file| {
            let metadata = file.metadata()?;
            Prefix::of(&file, metadata.len()).map(|read| (metadata, read))
        });
        if let Ok((metadata, read)) = skipped
            && changed_before(&metadata, start)
        {
            let (inode, modified) = (Some(metadata.ino()), modified(&metadata));
            self.position = FilePosition { inode, read, modified, ..FilePosition::default() };
            self.position.inherit();
        }
    }

    pub fn poll(&mut self, reader: &mut TextReader, emit: &mut impl FnMut(&Observation)) -> bool {
        let result = self.advance(reader, emit);
        self.problem = result.as_ref().err().and_then(|error| unreadable(&self.path, error));
        result.unwrap_or(false)
    }

    /// Reads what is there now, but doesn't chase a background process that writes on.
    pub fn drain(&mut self, reader: &mut TextReader, emit: &mut impl FnMut(&Observation)) {
        self.poll(reader, emit);
        let files = [self.file.as_ref().map(File::metadata), Some(fs::metadata(&self.path))];
        let bytes: u64 = files.into_iter().flatten().flatten().map(|metadata| metadata.len()).sum();
        // A poll that starts over or changes files reads nothing, and counts as one byte.
        let mut allowance = bytes + 8;
        loop {
            let before = self.position.read.length;
            self.position.holes.give_up_before(bytes);
            let more = self.poll(reader, emit);
            let advance = self.position.read.length.saturating_sub(before).max(1);
            match allowance.checked_sub(advance) {
                Some(left) if more => allowance = left,
                _ => return,
            }
        }
    }

    /// Ends the version of the file that is being read, with its last line if that has no end.
    pub fn finish(
        &mut self,
        last_line: LastLine,
        reader: &mut TextReader,
        emit: &mut impl FnMut(&Observation),
    ) {
        reader
            .finish(last_line, &mut |observation| self.position.rewrites.filter(observation, emit));
        self.settle(reader, emit);
    }

    pub fn why_nothing(&self) -> String {
        let path = self.path.display();
        match self.position {
            FilePosition { inode: None, .. } => {
                format!("{path} never appeared: check the path that the program writes to")
            }
            FilePosition { inherited: true, .. } => {
                format!("{path} holds only what an earlier run wrote")
            }
            _ => format!("nothing was written to {path}: flush or close the file"),
        }
    }

    fn advance(
        &mut self,
        reader: &mut TextReader,
        emit: &mut impl FnMut(&Observation),
    ) -> io::Result<bool> {
        // Looked at before the read, so that no last line of a rotated file can come in between. A new file counts only
        // once it has content, since the writer may go on with the old one until it is told to reopen.
        let rotated = fs::metadata(&self.path)
            .is_ok_and(|new| Some(new.ino()) != self.position.inode && new.len() > 0);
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
            self.position.rewrites = RewriteFilter::default();
        }
        (self.file, self.position.inode, self.is_replaced) = (Some(new), Some(inode), true);
        Ok(true)
    }

    /// After a restart of the collector, the file that was being read may have another name.
    fn reopen(&mut self) -> io::Result<File> {
        let renamed = self.position.inode.and_then(|inode| {
            let siblings = fs::read_dir(self.path.with_file_name(".")).ok()?;
            open_regular(&siblings.flatten().find(|sibling| sibling.ino() == inode)?.path()).ok()
        });
        // The number of a deleted file is soon given to another.
        let renamed = renamed
            .filter(|file| self.position.read.length > 0 && self.position.read.tail_is_in(file));
        let file = renamed.map_or_else(|| open_regular(&self.path), Ok)?;
        self.position.inode = Some(file.metadata()?.ino());
        Ok(file)
    }

    /// True if anything was new.
    fn read(
        &mut self,
        file: &File,
        reader: &mut TextReader,
        emit: &mut impl FnMut(&Observation),
    ) -> io::Result<bool> {
        let metadata = file.metadata()?;
        let FilePosition { read, inherited, .. } = self.position;
        // An empty file is about to be written again, and only its content will tell how.
        if metadata.len() == 0 && !inherited {
            return Ok(false);
        }
        let changed_without_growing =
            metadata.len() == read.length && modified(&metadata) != self.position.modified;
        let is_suspect = std::mem::take(&mut self.is_replaced) || changed_without_growing;
        // A program that is run again with the same seed writes the same file again.
        let is_rewritten = (inherited && changed_without_growing)
            || (is_suspect && read.differs_far_back(file, &mut self.buffer)?);
        let length = file.read_at(&mut self.buffer, read.read_from())?;
        let window = &self.buffer[..length];
        let Some(new) = read.rest_of(window).filter(|_| !is_rewritten) else {
            self.start_over(reader, emit);
            return Ok(true);
        };
        let next = if new.is_empty() {
            Next::Wait
        } else {
            self.position.holes.next(new, read.length, metadata.len())
        };
        let mut emit_new =
            |observation: &Observation| self.position.rewrites.filter(observation, emit);
        let count = match next {
            Next::Wait => {
                self.position.modified = modified(&metadata);
                self.reach_end(reader, emit);
                return Ok(false);
            }
            Next::Read(count) => {
                reader.push(&new[..count], &mut emit_new);
                count
            }
            Next::ReadCutOff(count) => {
                reader.push(&new[..count], &mut emit_new);
                reader.finish(LastLine::Cut, &mut emit_new);
                let place =
                    || format!("{} at byte {}", shown(&self.path), read.length + count as u64);
                reader.intake_mut().skip(SkipReason::Hole, place);
                count
            }
            Next::Skip(count) => count,
        };
        self.position.read.extend(window, count);
        self.position.inherited = false;
        // An append changes the time too, and is no reason to read a large file again.
        self.position.modified = modified(&metadata);
        Ok(true)
    }

    fn reach_end(&mut self, reader: &mut TextReader, emit: &mut impl FnMut(&Observation)) {
        // `json.dump` writes no line end, and its values would wait for the next version.
        let last_line = reader.unfinished().trim_ascii();
        if matches!(last_line, [b'{', .., b'}'] | [b'[', .., b']'])
            && serde_json::from_slice::<IgnoredAny>(last_line).is_ok()
        {
            reader.push(b"\n", &mut |observation| self.position.rewrites.filter(observation, emit));
        }
        self.settle(reader, emit);
    }

    /// Draws the conclusions from a version whose whole lines have all been read.
    fn settle(&mut self, reader: &mut TextReader, emit: &mut impl FnMut(&Observation)) {
        let FilePosition { read, previous, rewrites, .. } = &mut self.position;
        rewrites.reach_end(emit);
        let has_changed =
            rewrites.has_new_values() || (read.length >= previous.length && read != previous);
        if has_changed && reader.unfinished().is_empty() {
            rewrites.confirm_change(emit);
        }
        if std::mem::take(&mut rewrites.has_unseen_changes) {
            reader.intake_mut().skip(SkipReason::ChangedHistory, || shown(&self.path));
        }
    }

    fn start_over(&mut self, reader: &mut TextReader, emit: &mut impl FnMut(&Observation)) {
        // A file of one line with no end was written that way, unless it is half a JSON document. After whole lines,
        // the last one was caught halfway.
        let unfinished = reader.unfinished();
        let is_whole =
            unfinished.len() as u64 >= self.position.read.length && !unfinished.starts_with(b"{");
        self.finish(if is_whole { LastLine::Whole } else { LastLine::Cut }, reader, emit);
        let FilePosition { inode, read: previous, mut rewrites, .. } =
            std::mem::take(&mut self.position);
        rewrites.next_version();
        self.position = FilePosition { inode, previous, rewrites, ..FilePosition::default() };
    }
}

fn modified(metadata: &Metadata) -> (i64, i64) {
    (metadata.mtime(), metadata.mtime_nsec())
}

fn shown(path: &std::path::Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}
