//! One interface over all kinds of source.

use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::directory::{EventFilePositions, EventFiles};
use super::endpoint::{Scraped, Scraper};
use super::file::{FileFollower, FilePosition};
use crate::finding::{Finding, FindingCode};
use crate::metrics::{Adviser, LastLine, Observation, Tally, TextReader, TextReaderState};
use crate::rundir::OutputStream;
use crate::spec::{Source, Spec};
use crate::text::printable;

/// A source, and the reader that finds observations in what it gives.
pub struct Feed {
    reader: TextReader,
    origin: Origin,
    adviser: Adviser,
}

/// The open form of a [`Source`].
enum Origin {
    /// The command's output is pushed to the feed, so there is nothing to open.
    Output,
    File(FileFollower),
    Directory(EventFiles),
    Endpoint(Scraper),
}

/// What a feed needs to go on after a restart.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FeedState {
    reader: TextReaderState,
    /// None for the command's output, where the spool has the position.
    #[serde(flatten)]
    origin: Option<OriginState>,
}

/// How far a source has been read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum OriginState {
    File(Box<FilePosition>),
    Directory(EventFilePositions),
    Endpoint(Scraped),
}

impl Origin {
    fn open(source: &Source) -> Self {
        match source {
            Source::Stdout => Self::Output,
            Source::File(path) => Self::File(FileFollower::new(path.into())),
            Source::Directory(path) => Self::Directory(EventFiles::new(path.into())),
            Source::Http { port, path } => Self::Endpoint(Scraper::new(*port, path.clone())),
        }
    }

    fn state(&self) -> Option<OriginState> {
        match self {
            Self::Output => None,
            Self::File(follower) => Some(OriginState::File(Box::new(follower.position.clone()))),
            Self::Directory(files) => Some(OriginState::Directory(files.positions.clone())),
            Self::Endpoint(scraper) => Some(OriginState::Endpoint(scraper.scraped.clone())),
        }
    }

    /// The state of another kind of source is ignored: the spec has changed since it was saved.
    fn restore(&mut self, saved: OriginState) {
        match saved {
            OriginState::File(position) => {
                if let Self::File(follower) = self {
                    follower.position = *position;
                }
            }
            OriginState::Directory(positions) => {
                if let Self::Directory(files) = self {
                    files.positions = positions;
                }
            }
            OriginState::Endpoint(scraped) => {
                if let Self::Endpoint(scraper) = self {
                    scraper.scraped = scraped;
                }
            }
        }
    }
}

impl Feed {
    /// Goes on from the saved state, or else reads the source from its beginning.
    pub fn for_spec(spec: &Spec, saved: Option<FeedState>) -> Self {
        let saved = saved.unwrap_or_default();
        let mut origin = Origin::open(spec.reading.source());
        if let Some(state) = saved.origin {
            origin.restore(state);
        }
        Self { reader: TextReader::new(spec, saved.reader), origin, adviser: Adviser::new(spec) }
    }

    /// A feed that passes over what earlier runs, before `start`, left in its files.
    pub fn since(spec: &Spec, start: SystemTime) -> Self {
        let mut feed = Self::for_spec(spec, None);
        feed.skip_older_than(start);
        feed
    }

    /// Passes over what is in the files that were last changed before `start`.
    pub(super) fn skip_older_than(&mut self, start: SystemTime) {
        match &mut self.origin {
            Origin::File(follower) => follower.skip_older_than(start, &mut self.reader),
            Origin::Directory(files) => files.skip_older_than(start),
            Origin::Output | Origin::Endpoint(_) => {}
        }
    }

    /// Says which stream the command's next output is of.
    pub fn switch_stream(&mut self, stream: OutputStream) {
        if let Origin::Output = self.origin {
            self.reader.switch_stream(stream == OutputStream::Stderr);
        }
    }

    /// True if the latest values are from a bar that shows itself only when training is over.
    pub fn is_at_closing_frame(&self) -> bool {
        self.reader.noticed().is_at_closing_frame()
    }

    /// Takes the command's output, which matters only when it is the source.
    pub fn push_output(&mut self, bytes: &[u8], emit: &mut impl FnMut(&Observation)) {
        if let Origin::Output = self.origin {
            self.reader.intake_mut().set_time(Timestamp::now());
            self.reader.push(bytes, emit);
        }
    }

    /// Emits the values of the command's output that still wait for proof of a mix.
    pub fn release_waiting(&mut self, emit: &mut impl FnMut(&Observation)) {
        if let Origin::Output = self.origin {
            self.reader.release_all(emit);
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

    /// Does a bounded piece of work on any other source, or emits the values of the output that
    /// have waited long enough. True if more is ready now.
    pub fn poll(&mut self, emit: &mut impl FnMut(&Observation)) -> bool {
        self.reader.intake_mut().set_time(Timestamp::now());
        match &mut self.origin {
            Origin::Output => {
                self.reader.release_by_time(emit);
                false
            }
            Origin::File(follower) => follower.poll(&mut self.reader, emit),
            Origin::Directory(files) => files.poll(self.reader.intake_mut(), emit),
            Origin::Endpoint(scraper) => {
                scraper.poll(self.reader.intake_mut(), emit);
                false
            }
        }
    }

    /// Reads all that is left once the writer has ended, but for a last line that has no end.
    pub fn drain(&mut self, emit: &mut impl FnMut(&Observation)) {
        while self.drain_step(emit) {}
    }

    /// Does a bounded piece of `drain`. True if there is more to do.
    pub fn drain_step(&mut self, emit: &mut impl FnMut(&Observation)) -> bool {
        self.reader.intake_mut().set_time(Timestamp::now());
        match &mut self.origin {
            Origin::Output => false,
            Origin::File(follower) => follower.drain_step(&mut self.reader, emit),
            Origin::Directory(files) => files.drain_step(self.reader.intake_mut(), emit),
            Origin::Endpoint(scraper) => {
                scraper.scrape(self.reader.intake_mut(), emit);
                false
            }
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
        self.reader.intake_mut().finish(emit);
    }

    /// Keeps the positions in files, and forgets all else.
    pub fn next_attempt(&mut self) {
        self.reader.next_attempt();
        match &mut self.origin {
            Origin::Output => {}
            Origin::File(follower) => follower.position.inherit(),
            Origin::Directory(files) => files.positions.inherit(),
            Origin::Endpoint(scraper) => scraper.scraped = Scraped::default(),
        }
    }

    pub fn state(&self) -> FeedState {
        FeedState { reader: self.reader.state(), origin: self.origin.state() }
    }

    /// What the user should know if reading ended here, the gravest first.
    pub fn findings(&self, tally: &Tally) -> Vec<Finding> {
        [self.findings_about_missing_values(tally), self.findings_about_input()].concat()
    }

    /// These take time, since their advice is tried, and they matter only once reading has ended.
    pub fn findings_about_missing_values(&self, tally: &Tally) -> Vec<Finding> {
        let why_nothing = self.problem().cloned().or_else(|| match &self.origin {
            Origin::Output => None,
            Origin::File(follower) => Some(follower.why_nothing()),
            Origin::Directory(files) => Some(files.why_nothing()),
            Origin::Endpoint(scraper) => Some(scraper.why_nothing()),
        });
        let why_nothing = why_nothing.map(|reason| printable(&reason).into_owned());
        self.adviser.missing_values(&self.reader, tally, why_nothing)
    }

    pub fn findings_about_input(&self) -> Vec<Finding> {
        let unreadable = self
            .problem()
            .map(|problem| Finding::new(FindingCode::SourceUnreadable, printable(problem)));
        let mixed = self.adviser.mixed_input(&self.reader);
        unreadable.into_iter().chain(mixed).chain(self.reader.intake().skipped()).collect()
    }

    /// True while the source can't be read.
    pub fn is_unreadable(&self) -> bool {
        self.problem().is_some()
    }

    /// How many values were left out that may have been true reports.
    pub fn doubtful_values(&self) -> u64 {
        self.reader.noticed().doubtful_values()
    }

    /// Why the source can't be read at present.
    fn problem(&self) -> Option<&String> {
        match &self.origin {
            Origin::Output => None,
            Origin::File(follower) => follower.problem.as_ref(),
            Origin::Directory(files) => files.problem.as_ref(),
            Origin::Endpoint(scraper) => scraper.problem.as_ref(),
        }
    }
}
