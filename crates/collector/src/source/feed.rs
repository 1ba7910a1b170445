//! One interface over all kinds of source.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use trialtap_core::finding::{Finding, FindingCode};
use trialtap_core::provenance::Secrets;
use trialtap_core::spec::{Source, Spec};
use trialtap_core::text::printable;
use trialtap_metrics::{Adviser, LastLine, Observation, Tally, TextReader, TextReaderState};
use trialtap_rundir::OutputStream;
use trialtap_rundir::access::{Connection, FileWatch, Message, SourceStatus};

use super::directory::{EventFilePositions, EventFiles};
use super::endpoint::{Scraped, Scraper};
use super::text_files::{TextFilePositions, TextFiles};

/// A source, and the reader that finds observations in what it gives.
pub struct Feed {
    reader: TextReader,
    origin: Origin,
    adviser: Adviser,
    pub(super) supply: Supply,
    status: SourceStatus,
    /// The supply has told the secrets, or has failed to.
    is_informed: bool,
    is_draining: bool,
}

/// Where a source's files come from, and the values of the secrets to mask in it.
pub enum Supply {
    /// Nothing is needed, as for the command's output, which the launcher has masked.
    None,
    Launcher(Connection),
    /// This thread looks for the files, and no command is running.
    Own(Box<FileWatch>),
}

/// The open form of a [`Source`].
enum Origin {
    /// The command's output is pushed to the feed, so there is nothing to open.
    Output,
    Files(TextFiles),
    Directory(EventFiles),
    Endpoint(Scraper),
}

/// What a feed needs to go on after a restart.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FeedState {
    reader: TextReaderState,
    /// None for the command's output, where the spool has the position.
    origin: Option<OriginState>,
    status: SourceStatus,
}

/// How far a source has been read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum OriginState {
    Files(TextFilePositions),
    Directory(EventFilePositions),
    Endpoint(Scraped),
}

impl Origin {
    fn open(source: &Source, saved: Option<OriginState>) -> Self {
        match (source, saved) {
            (Source::Stdout, _) => Self::Output,
            (Source::File(_), Some(OriginState::Files(saved))) => {
                Self::Files(TextFiles::new(saved))
            }
            (Source::File(_), _) => Self::Files(TextFiles::new(TextFilePositions::default())),
            (Source::Directory(_), Some(OriginState::Directory(saved))) => {
                Self::Directory(EventFiles::new(saved))
            }
            (Source::Directory(_), _) => Self::Directory(EventFiles::new(Default::default())),
            (Source::Http { port, path }, saved) => {
                let mut scraper = Scraper::new(*port, path.clone());
                if let Some(OriginState::Endpoint(scraped)) = saved {
                    scraper.scraped = scraped;
                }
                Self::Endpoint(scraper)
            }
        }
    }

    fn state(&self) -> Option<OriginState> {
        match self {
            Self::Output => None,
            Self::Files(files) => Some(OriginState::Files(files.positions())),
            Self::Directory(files) => Some(OriginState::Directory(files.positions.clone())),
            Self::Endpoint(scraper) => Some(OriginState::Endpoint(scraper.scraped.clone())),
        }
    }
}

impl Feed {
    /// Goes on from the saved state, or else reads the source from its beginning.
    pub fn new(spec: &Spec, saved: FeedState, supply: Supply) -> Self {
        let origin = Origin::open(spec.reading.source(), saved.origin);
        let mut reader = TextReader::new(spec, saved.reader);
        if !matches!(origin, Origin::Output) {
            reader.intake_mut().set_secrets(Arc::new(Secrets::from_values(Vec::new())));
        }
        let is_informed = matches!(supply, Supply::None);
        Self {
            reader,
            origin,
            adviser: Adviser::new(spec),
            supply,
            status: saved.status,
            is_informed,
            is_draining: false,
        }
    }

    /// Takes what the supply has to tell. If the command `has_ended`, that is all it ever will.
    fn take_news(&mut self, has_ended: bool) {
        let (messages, result) = match &mut self.supply {
            Supply::None => return,
            Supply::Launcher(connection) => connection.receive(has_ended),
            Supply::Own(watch) => (watch.look_now(), Ok(())),
        };
        let mut secrets = Vec::new();
        for message in messages {
            if !secrets.is_empty() && !matches!(message, Message::Secret(_)) {
                let secrets = Secrets::from_values(std::mem::take(&mut secrets));
                self.reader.intake_mut().set_secrets(Arc::new(secrets));
            }
            match (message, &mut self.origin) {
                (Message::Secret(value), _) => secrets.push(value),
                (Message::Status(status), _) => (self.status, self.is_informed) = (status, true),
                (Message::File(file), Origin::Files(files)) => files.offer(file, &mut self.reader),
                (Message::File(file), Origin::Directory(files)) => files.offer(file),
                (Message::Withdrawn(path), Origin::Files(files)) => files.withdraw(&path),
                (Message::Withdrawn(path), Origin::Directory(files)) => files.withdraw(&path),
                (_, Origin::Output | Origin::Endpoint(_)) => {}
            }
        }
        if let Err(error) = result {
            self.is_informed = true;
            self.status.problem = Some(format!(
                "the launcher, which opens the source's files, doesn't answer ({error}). It has \
                 ended while the sidecar was away, or its volume hangs, so values may be missing"
            ));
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
        self.take_news(false);
        self.reader.intake_mut().set_time(Timestamp::now());
        match &mut self.origin {
            Origin::Endpoint(_) if !self.is_informed => false,
            Origin::Output => {
                self.reader.release_by_time(emit);
                false
            }
            Origin::Files(files) => files.poll(&mut self.reader, emit),
            Origin::Directory(files) => files.poll(self.reader.intake_mut(), emit),
            Origin::Endpoint(scraper) => {
                scraper.poll(self.reader.intake_mut(), emit);
                false
            }
        }
    }

    /// Reads a bounded piece of what is left once the writer has ended, but for a last line that
    /// has no end. True if there is more to do.
    pub fn drain_step(&mut self, emit: &mut impl FnMut(&Observation)) -> bool {
        if !std::mem::replace(&mut self.is_draining, true) {
            self.take_news(true);
        }
        self.reader.intake_mut().set_time(Timestamp::now());
        self.is_draining = match &mut self.origin {
            Origin::Output => false,
            Origin::Files(files) => files.drain_step(&mut self.reader, emit),
            Origin::Directory(files) => files.drain_step(self.reader.intake_mut(), emit),
            Origin::Endpoint(scraper) => {
                scraper.scrape(self.reader.intake_mut(), emit);
                false
            }
        };
        self.is_draining
    }

    /// After the last `drain_step`, reads a last line that has no end.
    pub fn finish(&mut self, last_line: LastLine, emit: &mut impl FnMut(&Observation)) {
        match &mut self.origin {
            Origin::Files(files) => files.finish(last_line, &mut self.reader, emit),
            Origin::Output | Origin::Directory(_) | Origin::Endpoint(_) => {
                self.reader.finish(last_line, emit)
            }
        }
        self.reader.intake_mut().finish(emit);
    }

    pub fn state(&self) -> FeedState {
        FeedState {
            reader: self.reader.state(),
            origin: self.origin.state(),
            status: self.status.clone(),
        }
    }

    /// What the user should know if reading ended here, the gravest first.
    pub fn findings(&self, tally: &Tally) -> Vec<Finding> {
        [self.findings_about_missing_values(tally), self.findings_about_input()].concat()
    }

    /// These take time, since their advice is tried, and they matter only once reading has ended.
    pub fn findings_about_missing_values(&self, tally: &Tally) -> Vec<Finding> {
        let why_nothing = self.problem().cloned().or_else(|| match &self.origin {
            Origin::Output => None,
            Origin::Files(files) => self.status.absence.clone().or_else(|| files.why_nothing()),
            Origin::Directory(files) => self.status.absence.clone().or_else(|| files.why_nothing()),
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
        let sharing = self.status.sharing.as_deref().map(printable);
        let shared = sharing.map(|message| Finding::new(FindingCode::SourceShared, message));
        shared
            .into_iter()
            .chain(unreadable)
            .chain(mixed)
            .chain(self.reader.intake().skipped())
            .collect()
    }

    /// True if the source has given no line or record.
    pub fn has_seen_nothing(&self) -> bool {
        self.reader.intake().diagnosis().seen == 0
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
            Origin::Files(files) => self.status.problem.as_ref().or(files.problem()),
            Origin::Directory(files) => self.status.problem.as_ref().or(files.problem.as_ref()),
            Origin::Endpoint(scraper) => scraper.problem.as_ref(),
        }
    }
}
