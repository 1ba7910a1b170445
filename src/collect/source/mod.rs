//! Turns any source into observations. Sources are polled, which works on every volume and needs no inotify instance.

mod directory;
mod endpoint;
mod file;
mod file_access;
#[cfg(test)]
mod tests;

use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::finding::{Finding, FindingCode};
use crate::metrics::{
    LastLine, Observation, Tally, TextReader, TextReaderState, missing_metric_findings,
};
use crate::spec::{Source, Spec};
use crate::text::printable;

pub use directory::is_event_file;

pub struct Feed {
    reader: TextReader,
    origin: Origin,
}

enum Origin {
    Output,
    File(file::FileFollower),
    Directory(directory::EventFiles),
    Endpoint(endpoint::Scraper),
}

/// With this a restarted collector neither loses nor repeats a value.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FeedState {
    reader: TextReaderState,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<file::FilePosition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    directory: Option<directory::Cursors>,
    #[serde(skip_serializing_if = "Option::is_none")]
    endpoint: Option<endpoint::Scraped>,
}

impl Feed {
    pub fn for_spec(spec: &Spec, saved: Option<FeedState>) -> Self {
        let FeedState { reader, file, directory, endpoint } = saved.unwrap_or_default();
        let origin = match spec.reading.source() {
            Source::Stdout => Origin::Output,
            Source::File(path) => {
                Origin::File(file::FileFollower::new(path.into(), file.unwrap_or_default()))
            }
            Source::Directory(path) => Origin::Directory(directory::EventFiles::new(
                path.into(),
                directory.unwrap_or_default(),
            )),
            Source::Http { port, path } => Origin::Endpoint(endpoint::Scraper::new(
                *port,
                path.clone(),
                endpoint.unwrap_or_default(),
            )),
        };
        let mut reader = TextReader::new(&spec.reading, reader);
        reader.reserve(&spec.stop);
        Self { reader, origin }
    }

    /// Passes over what is in the files that were last changed before `start`, since an earlier run left it.
    pub fn skip_older_than(&mut self, start: SystemTime) {
        match &mut self.origin {
            Origin::File(follower) => follower.skip_older_than(start),
            Origin::Directory(files) => files.skip_older_than(start),
            Origin::Output | Origin::Endpoint(_) => {}
        }
    }

    /// Takes the command's output, which matters only when it is the source.
    pub fn push_output(&mut self, bytes: &[u8], emit: &mut impl FnMut(&Observation)) {
        if let Origin::Output = self.origin {
            self.reader.intake_mut().set_time(Timestamp::now());
            self.reader.push(bytes, emit);
        }
    }

    /// Takes the last line of one of the command's streams, which has no end.
    pub fn push_unfinished(
        &mut self,
        line: &[u8],
        last_line: LastLine,
        emit: &mut impl FnMut(&Observation),
    ) {
        if let Origin::Output = self.origin {
            self.push_output(line, emit);
            self.reader.finish(last_line, emit);
        }
    }

    /// Does a bounded piece of work on any other source. True if more is ready now.
    pub fn poll(&mut self, emit: &mut impl FnMut(&Observation)) -> bool {
        self.reader.intake_mut().set_time(Timestamp::now());
        match &mut self.origin {
            Origin::Output => false,
            Origin::File(follower) => follower.poll(&mut self.reader, emit),
            Origin::Directory(files) => files.poll(self.reader.intake_mut(), emit),
            Origin::Endpoint(scraper) => {
                scraper.poll(self.reader.intake_mut(), emit);
                false
            }
        }
    }

    /// Reads all that is left, but for a last line that has no end.
    pub fn drain(&mut self, emit: &mut impl FnMut(&Observation)) {
        self.reader.intake_mut().set_time(Timestamp::now());
        match &mut self.origin {
            Origin::Output => {}
            Origin::File(follower) => follower.drain(&mut self.reader, emit),
            Origin::Directory(files) => files.drain(self.reader.intake_mut(), emit),
            Origin::Endpoint(scraper) => scraper.scrape(self.reader.intake_mut(), emit),
        }
    }

    /// After `drain`, reads a last line that has no end.
    pub fn finish(&mut self, last_line: LastLine, emit: &mut impl FnMut(&Observation)) {
        match &mut self.origin {
            Origin::File(follower) => follower.finish(last_line, &mut self.reader, emit),
            Origin::Output | Origin::Directory(_) | Origin::Endpoint(_) => {
                self.reader.finish(last_line, emit)
            }
        }
    }

    /// Keeps the positions in files, and forgets all else.
    pub fn next_attempt(&mut self) {
        self.reader.next_attempt();
        match &mut self.origin {
            Origin::Output => {}
            Origin::File(follower) => follower.position.inherit(),
            Origin::Directory(files) => files.cursors.inherit(),
            Origin::Endpoint(scraper) => scraper.scraped = endpoint::Scraped::default(),
        }
    }

    pub fn state(&self) -> FeedState {
        let state = FeedState { reader: self.reader.state(), ..FeedState::default() };
        match &self.origin {
            Origin::Output => state,
            Origin::File(follower) => FeedState { file: Some(follower.position.clone()), ..state },
            Origin::Directory(files) => {
                FeedState { directory: Some(files.cursors.clone()), ..state }
            }
            Origin::Endpoint(scraper) => {
                FeedState { endpoint: Some(scraper.scraped.clone()), ..state }
            }
        }
    }

    /// What the user should know if reading ended here, the gravest first.
    pub fn findings(&self, tally: &Tally) -> Vec<Finding> {
        let (problem, why_nothing) = match &self.origin {
            Origin::Output => (None, None),
            Origin::File(follower) => (follower.problem.as_ref(), Some(follower.why_nothing())),
            Origin::Directory(files) => (files.problem.as_ref(), Some(files.why_nothing())),
            Origin::Endpoint(scraper) => (scraper.problem.as_ref(), Some(scraper.why_nothing())),
        };
        let why_nothing =
            problem.or(why_nothing.as_ref()).map(|reason| printable(reason).into_owned());
        let intake = self.reader.intake();
        let objective = (!tally.has_objective()).then(|| intake.objective_missing(why_nothing));
        let missing = objective.into_iter().chain(missing_metric_findings(tally, intake));
        let unreadable =
            problem.map(|problem| Finding::new(FindingCode::SourceUnreadable, printable(problem)));
        missing.chain(unreadable).chain(intake.mixed()).chain(intake.skipped()).collect()
    }
}
