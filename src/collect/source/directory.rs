//! A directory of TensorBoard event files, which may be nested and may still be growing.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::event_file::{EventFile, EventFilePosition};
use super::file_access::{changed_before, unreadable};
use crate::metrics::tensorboard::TensorboardRun;
use crate::metrics::{Intake, Observation};

const MAX_FILES: usize = 4096;
const MAX_ENTRIES: u32 = 200_000;
/// A large tree is walked less often, which keeps an idle collector's use of the processor small.
const PAUSE_PER_ENTRY: Duration = Duration::from_millis(3);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct EventFiles {
    root: PathBuf,
    /// Files that have grown, with their lengths; the next to read is last.
    grown: Vec<(PathBuf, u64)>,
    next_walk: Instant,
    is_draining: bool,
    pub positions: EventFilePositions,
    /// Why a part of the directory can't be read at present.
    pub problem: Option<String>,
}

/// How far each file has been read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct EventFilePositions {
    /// By path below the root.
    files: BTreeMap<String, EventFilePosition>,
    /// How many of the files an earlier run left.
    inherited: usize,
}

impl EventFilePositions {
    /// Counts all files so far as an earlier run's.
    pub fn inherit(&mut self) {
        self.inherited = self.files.len();
    }
}

impl EventFiles {
    pub fn new(root: PathBuf) -> Self {
        let positions = EventFilePositions::default();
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

    /// The likeliest reason why the directory has given no value.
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

    /// Walks the directory, and lists the files that are longer than what has been read of them.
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
        // A file that was not found may only be out of reach for a moment, and must not be read
        // twice.
        self.positions.files.extend(known.into_iter().take(MAX_FILES));
        self.next_walk =
            Instant::now() + (PAUSE_PER_ENTRY * entries).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    }

    /// The event files at or below the root. Links to directories are not followed, since they may
    /// form a loop.
    fn walk(&mut self, entries: &mut u32) -> Vec<(PathBuf, Metadata)> {
        self.problem = None;
        if let Some(metadata) = fs::metadata(&self.root).ok().filter(Metadata::is_file) {
            return vec![(self.root.clone(), metadata)];
        }
        let (mut files, mut directories) = (Vec::new(), vec![self.root.clone()]);
        while let Some(directory) = directories.pop() {
            let listing =
                fs::read_dir(&directory).map_err(|error| self.note_problem(&directory, &error));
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
                        .map_err(|error| self.note_problem(&entry.path(), &error));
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

    fn note_problem(&mut self, path: &Path, error: &io::Error) {
        self.problem = self.problem.take().or_else(|| unreadable(path, error));
    }

    fn below_root(&self, path: &Path) -> String {
        path.strip_prefix(&self.root).unwrap_or(Path::new("")).to_string_lossy().into_owned()
    }

    /// Reads on in the next file that has grown. True if more is ready.
    fn read_next(
        &mut self,
        writer_has_ended: bool,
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
            writer_has_ended,
            run,
            position: self.positions.files.entry(name).or_default(),
        };
        match file.read(intake, emit) {
            Ok(true) => self.grown.push((path, length)),
            Ok(false) => {}
            Err(error) => self.note_problem(&path, &error),
        }
        !self.grown.is_empty()
    }
}

/// Goes by the name, as TensorBoard does. Hidden files are left out, since tools such as rsync make
/// their copies under such names.
pub fn is_event_file(path: &Path) -> bool {
    path.file_name()
        .map(|name| name.to_string_lossy())
        .is_some_and(|name| name.contains("tfevents") && !name.starts_with('.'))
}
