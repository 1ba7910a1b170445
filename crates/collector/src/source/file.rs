//! Follows a text file that may grow, be written anew, be rotated or be replaced.
//!
//! The [`FileFollower`] does the reading, and its [`FilePosition`] is the part that is saved. A
//! version of the file lasts for as long as the file only grows. When the bytes that were read have
//! changed, a new version has begun: it is read from its start, and the position's rewrite filter
//! drops the values that the version before had.

mod holes;
mod position;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use trialtap_core::spec::Spec;
use trialtap_core::text::printable;
use trialtap_metrics::{
    LastLine, Observation, RewriteFilter, SkipReason, TextReader, TextReaderState,
};
use trialtap_rundir::access::EarlierFile;
use trialtap_rundir::buffer::ReadBuffer;

use holes::ReadAction;
use position::FilePosition;

const BUFFER_BYTES: usize = 128 << 10;
/// A drain allows for so many polls that read nothing, since they start over or change files.
const SPARE_POLLS: u64 = 8;

/// Passes what is new in a file to a [`TextReader`].
#[derive(Serialize, Deserialize)]
pub struct FileFollower {
    path: String,
    position: FilePosition,
    /// The file that is being read, and then those that have taken its path since.
    #[serde(skip)]
    files: VecDeque<Arc<File>>,
    /// The file was replaced by rename, and has not been compared with what was read yet.
    #[serde(skip)]
    is_replaced: bool,
    #[serde(skip, default = "new_buffer")]
    buffer: ReadBuffer,
    #[serde(skip)]
    drain: Option<Drain>,
    /// Why the file can't be read at present.
    #[serde(skip)]
    pub problem: Option<String>,
}

fn new_buffer() -> ReadBuffer {
    ReadBuffer::new(BUFFER_BYTES)
}

/// The last read of a file, after its writer has ended.
struct Drain {
    /// The length of the file, and of the one that replaces it, when the drain began.
    bytes: u64,
    /// How many more bytes may be read.
    bytes_left: u64,
}

impl FileFollower {
    pub fn new(path: String) -> Self {
        let (position, files, buffer) = (FilePosition::default(), VecDeque::new(), new_buffer());
        Self { path, files, is_replaced: false, buffer, drain: None, position, problem: None }
    }

    /// Takes the file that is at the path now. What an `earlier` run wrote there is skipped.
    pub fn offer(
        &mut self,
        file: Arc<File>,
        earlier: Option<EarlierFile>,
        reader: &mut TextReader,
    ) {
        if let Some(earlier) = earlier.filter(|_| self.position.inode.is_none()) {
            self.position = FilePosition::after(earlier);
            learn_header(&file, earlier.content.length, reader);
        }
        // A restarted collector is offered the file before its own too.
        if file.metadata().is_ok_and(|metadata| Some(metadata.ino()) == self.position.inode) {
            self.files.clear();
        }
        self.files.push_back(file);
    }

    pub fn close(&mut self) {
        self.files.clear();
    }

    /// False if a poll would find nothing to do.
    pub fn has_news(&self) -> bool {
        let metadata = self.files.front().and_then(|file| file.metadata().ok());
        self.files.len() > 1 || metadata.is_some_and(|it| !self.position.is_at_end_of(&it))
    }

    /// Reads at most one buffer. True if more may be ready now.
    pub fn poll(&mut self, reader: &mut TextReader, emit: &mut impl FnMut(&Observation)) -> bool {
        let result = self.advance(reader, emit);
        self.problem =
            result.as_ref().err().map(|error| format!("{} can't be read: {error}", self.path));
        result.unwrap_or(false)
    }

    /// Polls once the writer has ended, without waiting at holes. True if there is more of what the
    /// file held at the first such step: a background process that writes on is not chased.
    pub fn drain_step(
        &mut self,
        reader: &mut TextReader,
        emit: &mut impl FnMut(&Observation),
    ) -> bool {
        let Some(Drain { bytes, bytes_left }) = self.drain.take() else {
            self.poll(reader, emit);
            // After a rotation, there are several files to read.
            let bytes = self.files.iter().flat_map(|file| file.metadata()).map(|it| it.len()).sum();
            self.drain = Some(Drain { bytes, bytes_left: bytes + SPARE_POLLS });
            return true;
        };
        let before = self.position.read.length;
        self.position.holes.give_up_before(bytes);
        let has_more = self.poll(reader, emit);
        // A poll that reads nothing counts as one byte, so that the drain always ends.
        let cost = self.position.read.length.saturating_sub(before).max(1);
        if !has_more || cost > bytes_left {
            return false;
        }
        self.drain = Some(Drain { bytes, bytes_left: bytes_left - cost });
        true
    }

    /// Ends the version that is being read, with its last line if that has no line end.
    pub fn finish(
        &mut self,
        last_line: LastLine,
        reader: &mut TextReader,
        emit: &mut impl FnMut(&Observation),
    ) {
        let rewrites = &mut self.position.rewrites;
        reader.finish(last_line, &mut |observation| rewrites.filter(observation, emit));
        self.release_held_values(reader, emit);
    }

    /// The likely cause and fix, for when the file has given no line.
    pub fn why_nothing(&self) -> String {
        let path = &self.path;
        if self.position.inherited {
            format!("{path} holds only what an earlier run wrote")
        } else {
            format!("nothing was written to {path}: flush or close the file")
        }
    }

    /// Reads from the open file, or at its end moves on to another that has taken its path. True if
    /// it did either.
    fn advance(
        &mut self,
        reader: &mut TextReader,
        emit: &mut impl FnMut(&Observation),
    ) -> io::Result<bool> {
        let Some(file) = self.files.front().cloned() else { return Ok(false) };
        let old = file.metadata()?;
        self.is_replaced |=
            self.position.inode.replace(old.ino()).is_some_and(|it| it != old.ino());
        let has_read = match self.read(&file, reader, emit) {
            Err(_) if self.files.len() > 1 => false,
            result => result?,
        };
        let Some(successor) = self.files.get(1).filter(|_| !has_read) else { return Ok(has_read) };

        let successor_inode = successor.metadata()?.ino();
        // An old file that still has a name was rotated, and all of its successor is new. One with
        // no name was replaced, perhaps by a longer copy of itself, which the next read will tell.
        if old.nlink() > 0 {
            self.start_over(reader, emit);
            self.position.rewrites = RewriteFilter::default();
        }
        self.files.pop_front();
        self.position.inode = Some(successor_inode);
        self.is_replaced = true;
        Ok(true)
    }

    /// Reads one window of the file. True if anything was new.
    fn read(
        &mut self,
        file: &File,
        reader: &mut TextReader,
        emit: &mut impl FnMut(&Observation),
    ) -> io::Result<bool> {
        let metadata = file.metadata()?;
        // An empty file is about to be written again, and only its content will tell how.
        if metadata.len() == 0 && !self.position.inherited {
            return Ok(false);
        }
        let is_rewritten = self.has_hidden_rewrite(file, &metadata)?;
        let window_bytes = file.read_at(&mut self.buffer, self.position.read.window_start())?;
        let window = &self.buffer[..window_bytes];
        let Some(new) = self.position.read.new_bytes_in(window).filter(|_| !is_rewritten) else {
            self.start_over(reader, emit);
            return Ok(true);
        };
        // The time is noted after an append too, which is no reason to compare a large file again.
        self.position.note_modification_time(&metadata);

        let action = self.position.action_for(new, metadata.len())?;
        let rewrites = &mut self.position.rewrites;
        let mut emit_if_new = |observation: &Observation| rewrites.filter(observation, emit);
        let count = match action {
            ReadAction::Wait => {
                self.reach_end(reader, emit);
                return Ok(false);
            }
            ReadAction::Read(count) => {
                reader.push(&new[..count], &mut emit_if_new);
                count
            }
            ReadAction::ReadCutLine(count) => {
                reader.push(&new[..count], &mut emit_if_new);
                reader.finish(LastLine::Cut, &mut emit_if_new);
                let hole_offset = self.position.read.length + count as u64;
                let place = || format!("{} at byte {hole_offset}", printable(&self.path));
                reader.intake.skip(SkipReason::Hole, place);
                count
            }
            ReadAction::Skip(count) => count,
        };
        self.position.read.extend(window, count);
        self.position.inherited = false;
        Ok(true)
    }

    /// True if the file was written anew in a way that the next window might not show.
    fn has_hidden_rewrite(&mut self, file: &File, metadata: &fs::Metadata) -> io::Result<bool> {
        let was_replaced = std::mem::take(&mut self.is_replaced);
        let changed_without_growing = self.position.changed_without_growing(metadata);
        // A program that is run again with the same seed writes the very same file again.
        if changed_without_growing && self.position.inherited {
            return Ok(true);
        }
        if was_replaced || changed_without_growing {
            return self.position.read.differs_far_back(file, &mut self.buffer);
        }
        Ok(false)
    }

    /// All that the file holds for now has been read.
    fn reach_end(&mut self, reader: &mut TextReader, emit: &mut impl FnMut(&Observation)) {
        let rewrites = &mut self.position.rewrites;
        let mut emit_if_new = |observation: &Observation| rewrites.filter(observation, emit);
        // `json.dump` writes no line end, and its values would wait for the next version.
        if is_whole_json(reader.unfinished()) {
            reader.push(b"\n", &mut emit_if_new);
        }
        // The rewrite filter must see all of this version before it judges it.
        reader.release_all(&mut emit_if_new);
        self.release_held_values(reader, emit);
    }

    /// Emits the values that the rewrite filter held back until the version's whole lines had all
    /// been read, and reports if it could not tell which were new.
    fn release_held_values(
        &mut self,
        reader: &mut TextReader,
        emit: &mut impl FnMut(&Observation),
    ) {
        let FilePosition { read, previous, rewrites, .. } = &mut self.position;
        rewrites.reach_end(emit);
        // A shorter version may be the same text again, caught half written.
        let text_differs = read.length >= previous.length && read != previous;
        if (rewrites.has_new_values() || text_differs) && reader.unfinished().is_empty() {
            rewrites.confirm_change(emit);
        }
        if rewrites.take_unseen_changes() {
            reader.intake.skip(SkipReason::ChangedHistory, || printable(&self.path).into_owned());
        }
    }

    /// Ends the version that was being read, and begins the next.
    fn start_over(&mut self, reader: &mut TextReader, emit: &mut impl FnMut(&Observation)) {
        // A file of one line with no line end was written that way, unless it is half a JSON
        // document. After whole lines, a last line with no end was caught half written.
        let unfinished = reader.unfinished();
        let is_only_line = unfinished.len() as u64 >= self.position.text_length();
        let is_whole = is_only_line && !unfinished.starts_with(b"{");
        self.finish(if is_whole { LastLine::Whole } else { LastLine::Cut }, reader, emit);
        self.position.next_version();
        reader.start_over();
    }
}

/// True if `line` is a complete JSON object or array.
fn is_whole_json(line: &[u8]) -> bool {
    let line = line.trim_ascii();
    matches!(line, [b'{', .., b'}'] | [b'[', .., b']'])
        && serde_json::from_slice::<IgnoredAny>(line).is_ok()
}

/// Gives `reader` the last header within the first `length` bytes of `file`, and none of its
/// values: a resumed run only appends rows to the table that an earlier one began.
///
/// A file whose first piece has no table is a log, which may be huge, and is not read on.
fn learn_header(file: &File, length: u64, reader: &mut TextReader) {
    // Filters read no tables, and a second set of them would double their memory.
    if !reader.intake.reading.filters().is_empty() {
        return;
    }
    let spec = Spec::new(reader.intake.reading.clone());
    let mut earlier = TextReader::new(&spec, TextReaderState::default());
    earlier.intake.secrets = reader.intake.secrets.clone();
    let mut piece = vec![0; BUFFER_BYTES];
    let mut offset = 0;
    while offset < length
        && let Ok(count @ 1..) = file.read_at(&mut piece, offset)
    {
        let count = count.min((length - offset).try_into().unwrap_or(count));
        earlier.push(&piece[..count], &mut |_| {});
        offset += count as u64;
        if !earlier.is_within_table() {
            return;
        }
    }
    reader.continue_tables_of(&earlier);
}
