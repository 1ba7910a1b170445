//! The text files of a source. Each has its own follower, and they take turns with one reader.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use trialtap_metrics::{LastLine, TextPlace, TextReader};
use trialtap_rundir::access::OfferedFile;

use super::file::FileFollower;
use super::{Emit, PolledSource};

#[derive(Default, Serialize, Deserialize)]
pub struct TextFiles {
    /// By path, with the reader's place in each file whose turn it is not.
    followers: IndexMap<String, (FileFollower, TextPlace)>,
    turn: usize,
    /// How many of the files have been read to their end, since the writer has ended.
    #[serde(skip)]
    drained: usize,
}

impl PolledSource for TextFiles {
    fn offer(&mut self, offered: OfferedFile, reader: &mut TextReader) {
        let Some(file) = offered.file else { return };
        let entry = self.followers.entry(offered.path.clone());
        let index = entry.index();
        entry.or_insert_with(|| (FileFollower::new(offered.path), TextPlace::default()));
        self.take_turn(index, reader).offer(file, offered.earlier, reader);
    }

    fn withdraw(&mut self, path: &str) {
        if let Some((follower, _)) = self.followers.get_mut(path) {
            follower.close();
        }
    }

    fn poll(&mut self, reader: &mut TextReader, mut emit: Emit) -> bool {
        (0..self.followers.len()).any(|index| {
            (index == self.turn || self.followers[index].0.has_news())
                && self.take_turn(index, reader).poll(reader, &mut emit)
        })
    }

    fn drain_step(&mut self, reader: &mut TextReader, mut emit: Emit) -> bool {
        if self.drained == self.followers.len() {
            self.drained = 0;
            return false;
        }
        let has_more = self.take_turn(self.drained, reader).drain_step(reader, &mut emit);
        self.drained += usize::from(!has_more);
        true
    }

    fn finish(&mut self, last_line: LastLine, reader: &mut TextReader, mut emit: Emit) {
        for index in 0..self.followers.len() {
            self.take_turn(index, reader).finish(last_line, reader, &mut emit);
        }
    }

    fn position(&self) -> serde_json::Result<Box<RawValue>> {
        to_raw_value(self)
    }

    fn problem(&self) -> Option<&String> {
        self.followers.values().find_map(|(follower, _)| follower.problem.as_ref())
    }

    fn why_nothing(&self) -> Option<String> {
        self.followers.values().next().map(|(follower, _)| follower.why_nothing())
    }
}

impl TextFiles {
    fn take_turn(&mut self, index: usize, reader: &mut TextReader) -> &mut FileFollower {
        if index != self.turn {
            let place = std::mem::take(&mut self.followers[index].1);
            self.followers[self.turn].1 = reader.switch_file(place);
            self.turn = index;
        }
        &mut self.followers[index].0
    }
}
