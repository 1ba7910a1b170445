//! The text files of a source. Each has its own follower, and they take turns with one reader.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use trialtap_metrics::{LastLine, Observation, TextPlace, TextReader};
use trialtap_rundir::access::OfferedFile;

use super::file::{FileFollower, FilePosition};

pub struct TextFiles {
    /// By path, with the reader's place in each file whose turn it is not.
    followers: IndexMap<String, (FileFollower, TextPlace)>,
    turn: usize,
    /// How many of the files have been read to their end, since the writer has ended.
    drained: usize,
}

/// How far each file has been read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TextFilePositions {
    files: IndexMap<String, (FilePosition, TextPlace)>,
    turn: usize,
}

impl TextFiles {
    pub fn new(saved: TextFilePositions) -> Self {
        let followers = saved.files.into_iter().map(|(path, (position, place))| {
            (path.clone(), (FileFollower::new(path, position), place))
        });
        Self { followers: followers.collect(), turn: saved.turn, drained: 0 }
    }

    pub fn positions(&self) -> TextFilePositions {
        let files = self.followers.iter().map(|(path, (follower, place))| {
            (path.clone(), (follower.position.clone(), place.clone()))
        });
        TextFilePositions { files: files.collect(), turn: self.turn }
    }

    pub fn offer(&mut self, offered: OfferedFile, reader: &mut TextReader) {
        let Some(file) = offered.file else { return };
        let entry = self.followers.entry(offered.path.clone());
        let index = entry.index();
        entry.or_insert_with(|| {
            (FileFollower::new(offered.path, FilePosition::default()), TextPlace::default())
        });
        self.take_turn(index, reader).offer(file, offered.earlier, reader);
    }

    pub fn withdraw(&mut self, path: &str) {
        if let Some((follower, _)) = self.followers.get_mut(path) {
            follower.close();
        }
    }

    /// Reads at most one buffer. True if more may be ready now.
    pub fn poll(&mut self, reader: &mut TextReader, emit: &mut impl FnMut(&Observation)) -> bool {
        (0..self.followers.len()).any(|index| {
            (index == self.turn || self.followers[index].0.has_news())
                && self.take_turn(index, reader).poll(reader, emit)
        })
    }

    /// Polls once the writer has ended. True if there is more.
    pub fn drain_step(
        &mut self,
        reader: &mut TextReader,
        emit: &mut impl FnMut(&Observation),
    ) -> bool {
        if self.drained == self.followers.len() {
            self.drained = 0;
            return false;
        }
        let has_more = self.take_turn(self.drained, reader).drain_step(reader, emit);
        self.drained += usize::from(!has_more);
        true
    }

    /// Reads the last line of each file, if that has no end.
    pub fn finish(
        &mut self,
        last_line: LastLine,
        reader: &mut TextReader,
        emit: &mut impl FnMut(&Observation),
    ) {
        for index in 0..self.followers.len() {
            self.take_turn(index, reader).finish(last_line, reader, emit);
        }
    }

    /// Why a file can't be read at present.
    pub fn problem(&self) -> Option<&String> {
        self.followers.values().find_map(|(follower, _)| follower.problem.as_ref())
    }

    /// The likely cause and fix, for when the files have given no line.
    pub fn why_nothing(&self) -> Option<String> {
        self.followers.values().next().map(|(follower, _)| follower.why_nothing())
    }

    fn take_turn(&mut self, index: usize, reader: &mut TextReader) -> &mut FileFollower {
        if index != self.turn {
            let place = std::mem::take(&mut self.followers[index].1);
            self.followers[self.turn].1 = reader.switch_file(place);
            self.turn = index;
        }
        &mut self.followers[index].0
    }
}
