//! A directory of TensorBoard event files, which may be nested and may still be growing.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::file_access::{changed_before, open_regular, unreadable};
use crate::metrics::tensorboard::{self, CHECKSUM_BYTES, HEADER_BYTES, TensorboardRun};
use crate::metrics::{Intake, Observation, SkipReason, quote};

const MAX_FILES: usize = 4096;
const MAX_ENTRIES: u32 = 200_000;
/// Larger records hold images, audio or graphs.
const MAX_RECORD_BYTES: u64 = 4 << 20;
const BYTES_PER_POLL: u64 = 1 << 20;
/// A large tree is walked less often, which keeps an idle collector's use of the processor small.
const PAUSE_PER_ENTRY: Duration = Duration::from_millis(3);
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

pub struct EventFiles {
    root: PathBuf,
    /// Files that have grown, with their lengths; the next to read is last.
    grown: Vec<(PathBuf, u64)>,
    next_walk: Instant,
    is_draining: bool,
    pub positions: EventFilePositions,
    pub problem: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct EventFilePositions {
    /// By path below the root.
    files: BTreeMap<String, EventFilePosition>,
    /// How many of the files an earlier run left.
    inherited: usize,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct EventFilePosition {
    offset: u64,
    /// The last record was damaged, and the next is being looked for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    searching: bool,
}

impl EventFilePositions {
    pub fn inherit(&mut self) {
        self.inherited = self.files.len();
    }
}

impl EventFiles {
    pub fn new(root: PathBuf, positions: EventFilePositions) -> Self {
        let root = std::path::absolute(&root).unwrap_or(root).components().collect();
        Self {
            root,
            grown: Vec::new(),
            next_walk: Instant::now(),
            is_draining: false,
            positions,
            problem: None,
        }
    }

    pub fn skip_older_than(&mut self, start: SystemTime) {
        for (path, metadata) in
            self.walk(&mut 0).into_iter().filter(|(_, metadata)| changed_before(metadata, start))
        {
            self.positions.files.insert(
                self.below_root(&path),
                EventFilePosition { offset: metadata.len(), searching: false },
            );
        }
        self.positions.inherit();
    }

    pub fn poll(&mut self, intake: &mut Intake, emit: &mut impl FnMut(&Observation)) -> bool {
        if self.grown.is_empty() && Instant::now() >= self.next_walk {
            self.find_grown();
        }
        self.read_next(false, intake, emit)
    }

    /// Polls once the writer has ended. True if there is more of what the files held at the first
    /// such step.
    pub fn drain_step(&mut self, intake: &mut Intake, emit: &mut impl FnMut(&Observation)) -> bool {
        if !self.is_draining {
            self.find_grown();
        }
        self.is_draining = self.read_next(true, intake, emit);
        self.is_draining
    }

    pub fn why_nothing(&self) -> String {
        let root = self.root.display();
        match self.positions.files.len() {
            0 => format!("no event file appeared in {root}: check the writer's log directory"),
            all if all == self.positions.inherited => {
                format!("{root} holds only what an earlier run wrote")
            }
            _ => format!("the event files in {root} hold none: flush or close the writer"),
        }
    }

    fn find_grown(&mut self) {
        let mut entries = 0;
        let mut files = self.walk(&mut entries);
        // A file's name begins with the time of its creation, so the newest is read last.
        files.sort_by(|(a, _), (b, _)| (b.file_name(), b).cmp(&(a.file_name(), a)));
        let mut known = std::mem::take(&mut self.positions.files);
        self.grown.clear();
        for (path, metadata) in files {
            let name = self.below_root(&path);
            let position = known
                .remove(&name)
                .filter(|position| position.offset <= metadata.len())
                .unwrap_or_default();
            self.positions.files.insert(name, position);
            if position.offset < metadata.len() {
                self.grown.push((path, metadata.len()));
            }
        }
        // A file that was not found may only be out of reach for a moment, and must not be read twice.
        self.positions.files.extend(known.into_iter().take(MAX_FILES));
        self.next_walk = Instant::now() + (PAUSE_PER_ENTRY * entries).clamp(PAUSES.0, PAUSES.1);
    }

    /// The event files at or below the root. Links to directories are not followed, since they may form a loop.
    fn walk(&mut self, entries: &mut u32) -> Vec<(PathBuf, Metadata)> {
        self.problem = None;
        if let Some(metadata) = fs::metadata(&self.root).ok().filter(Metadata::is_file) {
            return vec![(self.root.clone(), metadata)];
        }
        let (mut files, mut directories) = (Vec::new(), vec![self.root.clone()]);
        while let Some(directory) = directories.pop() {
            let listing = fs::read_dir(&directory).map_err(|error| self.note(&directory, &error));
            for entry in listing.into_iter().flatten().map_while(Result::ok) {
                *entries += 1;
                let is_directory = entry.file_type().is_ok_and(|kind| kind.is_dir());
                let is_events = !is_directory && is_event_file(&entry.path());
                if *entries > MAX_ENTRIES || (is_events && files.len() == MAX_FILES) {
                    let limits = format!("{MAX_FILES} event files or {MAX_ENTRIES} entries");
                    self.problem = Some(format!(
                        "{} has over {limits}: name a narrower directory",
                        self.root.display()
                    ));
                    return files;
                } else if is_directory {
                    directories.push(entry.path());
                } else if is_events {
                    let metadata = fs::metadata(entry.path())
                        .map_err(|error| self.note(&entry.path(), &error));
                    files.extend(
                        metadata
                            .ok()
                            .filter(Metadata::is_file)
                            .map(|metadata| (entry.path(), metadata)),
                    );
                }
            }
        }
        files
    }

    fn note(&mut self, path: &Path, error: &io::Error) {
        self.problem = self.problem.take().or_else(|| unreadable(path, error));
    }

    fn below_root(&self, path: &Path) -> String {
        path.strip_prefix(&self.root).unwrap_or(Path::new("")).to_string_lossy().into_owned()
    }

    /// True if more is ready. When the writer has `ended`, an unfinished record will stay so.
    fn read_next(
        &mut self,
        ended: bool,
        intake: &mut Intake,
        emit: &mut impl FnMut(&Observation),
    ) -> bool {
        let Some((path, length)) = self.grown.pop() else { return false };
        let directory = path.parent().unwrap_or(&self.root);
        let run = TensorboardRun {
            path: &directory.to_string_lossy(),
            name: &self.below_root(directory),
        };
        let name = self.below_root(&path);
        let mut file = EventFile {
            path: &path,
            length,
            ended,
            run,
            position: self.positions.files.entry(name).or_default(),
        };
        match file.read(intake, emit) {
            Ok(true) => self.grown.push((path, length)),
            Ok(false) => {}
            Err(error) => self.note(&path, &error),
        }
        !self.grown.is_empty()
    }
}

/// As TensorBoard tells them, less the hidden copies that tools such as rsync work on.
pub fn is_event_file(path: &Path) -> bool {
    path.file_name()
        .map(|name| name.to_string_lossy())
        .is_some_and(|name| name.contains("tfevents") && !name.starts_with('.'))
}

struct EventFile<'a> {
    path: &'a Path,
    length: u64,
    ended: bool,
    run: TensorboardRun<'a>,
    position: &'a mut EventFilePosition,
}

impl EventFile<'_> {
    /// True if it stopped only to keep the poll short.
    fn read(
        &mut self,
        intake: &mut Intake,
        emit: &mut impl FnMut(&Observation),
    ) -> io::Result<bool> {
        let mut file = BufReader::new(open_regular(self.path)?);
        let pause_at = file.seek(SeekFrom::Start(self.position.offset))? + BYTES_PER_POLL;
        let (mut header, mut data) = ([0; HEADER_BYTES], Vec::new());
        while self.position.offset < pause_at {
            let Some(left) = (self.length - self.position.offset).checked_sub(HEADER_BYTES as u64)
            else {
                if self.ended && self.position.offset < self.length {
                    self.note_damage(intake);
                }
                return Ok(false);
            };
            file.read_exact(&mut header)?;
            data.clear();
            let size = tensorboard::data_length(&header)
                .map(|length| length.saturating_add(CHECKSUM_BYTES as u64));
            let good_size = match size {
                Some(size) if size > left && !self.ended => return Ok(false),
                Some(size) if size > left => None,
                Some(size) if size > MAX_RECORD_BYTES => {
                    intake.skip(SkipReason::LargeRecord, || self.place());
                    Some(size)
                }
                Some(size) => {
                    file.by_ref().take(size).read_to_end(&mut data)?;
                    let read = |event| tensorboard::read_event(event, &self.run, intake, emit);
                    tensorboard::checked(&data).is_some_and(read).then_some(size)
                }
                None => None,
            };
            // After damage, the next record may begin at any byte.
            let step = good_size.map_or(1, |size| HEADER_BYTES as u64 + size);
            match good_size {
                Some(_) => self.position.searching = false,
                None => self.note_damage(intake),
            }
            self.position.offset += step;
            file.seek_relative(step.cast_signed() - (HEADER_BYTES + data.len()) as i64)?;
        }
        Ok(true)
    }

    fn note_damage(&mut self, intake: &mut Intake) {
        if !std::mem::replace(&mut self.position.searching, true) {
            intake.skip(SkipReason::BadRecord, || self.place());
        }
    }

    fn place(&self) -> String {
        let path = self.path.as_os_str().as_encoded_bytes();
        format!("{} at byte {}", quote(path, path.len()), self.position.offset)
    }
}
