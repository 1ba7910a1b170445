//! The event files of a TensorBoard directory, which may still be growing.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::value::{RawValue, to_raw_value};
use trialtap_metrics::TextReader;
use trialtap_metrics::tensorboard::TensorboardRun;
use trialtap_rundir::access::OfferedFile;

use super::event_file::{EventFile, EventFilePosition};
use super::{Emit, PolledSource};

const PAUSE: Duration = Duration::from_secs(1);

pub struct EventFiles {
    /// By path, each with its directory below the source's.
    files: BTreeMap<String, (Arc<File>, String)>,
    /// Files that have grown, with their lengths; the next to read is last.
    grown: Vec<(String, u64)>,
    next_look: Instant,
    is_draining: bool,
    /// How far each file has been read, by its path.
    positions: BTreeMap<String, EventFilePosition>,
    /// Why a file could not be read at the latest look.
    problem: Option<String>,
}

impl PolledSource for EventFiles {
    fn offer(&mut self, offered: OfferedFile, _: &mut TextReader) {
        let Some(file) = offered.file else { return };
        let offset = offered.earlier.map_or(0, |earlier| earlier.content.length);
        let start = EventFilePosition { offset, searching: false };
        self.positions.entry(offered.path.clone()).or_insert(start);
        self.files.insert(offered.path, (file, offered.run));
        self.next_look = Instant::now();
    }

    fn withdraw(&mut self, path: &str) {
        self.files.remove(path);
    }

    fn poll(&mut self, reader: &mut TextReader, emit: Emit) -> bool {
        if self.grown.is_empty() && Instant::now() >= self.next_look {
            self.find_grown();
        }
        self.read_next(false, reader, emit)
    }

    fn drain_step(&mut self, reader: &mut TextReader, emit: Emit) -> bool {
        if !self.is_draining {
            self.find_grown();
        }
        self.is_draining = self.read_next(true, reader, emit);
        self.is_draining
    }

    fn position(&self) -> serde_json::Result<Box<RawValue>> {
        to_raw_value(&self.positions)
    }

    fn problem(&self) -> Option<&String> {
        self.problem.as_ref()
    }

    fn why_nothing(&self) -> Option<String> {
        let path = self.positions.keys().next()?;
        Some(format!("the event files, such as {path}, hold none: flush or close the writer"))
    }
}

impl EventFiles {
    pub fn new(positions: BTreeMap<String, EventFilePosition>) -> Self {
        let (files, grown, next_look) = (BTreeMap::new(), Vec::new(), Instant::now());
        Self { files, grown, next_look, is_draining: false, positions, problem: None }
    }

    /// Lists the files that are longer than what has been read of them.
    fn find_grown(&mut self) {
        self.problem = None;
        self.grown.clear();
        for (path, (file, _)) in &self.files {
            let (Ok(metadata), Some(position)) = (file.metadata(), self.positions.get_mut(path))
            else {
                continue;
            };
            if position.offset > metadata.len() {
                *position = EventFilePosition::default();
            }
            if position.offset < metadata.len() {
                self.grown.push((path.clone(), metadata.len()));
            }
        }
        // A file's name begins with the time of its creation, so the newest is read last.
        self.grown.sort_by(|(a, _), (b, _)| {
            (Path::new(b).file_name(), b).cmp(&(Path::new(a).file_name(), a))
        });
        self.next_look = Instant::now() + PAUSE;
    }

    /// Reads on in the next file that has grown. True if more is ready.
    fn read_next(&mut self, writer_has_ended: bool, reader: &mut TextReader, emit: Emit) -> bool {
        let Some((path, length)) = self.grown.pop() else { return false };
        if let (Some((file, name)), Some(position)) =
            (self.files.get(&path), self.positions.get_mut(&path))
        {
            let directory = path.rsplit_once('/').map_or("", |(directory, _)| directory);
            let run = TensorboardRun { path: directory, name };
            let mut file = EventFile { file, path: &path, length, writer_has_ended, run, position };
            match file.read(&mut reader.intake, emit) {
                Ok(true) => self.grown.push((path, length)),
                Ok(false) => {}
                Err(error) => self.problem = Some(format!("{path} can't be read: {error}")),
            }
        }
        !self.grown.is_empty()
    }
}
