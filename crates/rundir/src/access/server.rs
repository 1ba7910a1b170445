//! Both ends of the line on which the collector gets the source's files and the secrets to mask.
//!
//! The server has a thread of its own, so that a volume which hangs holds up nothing else.

use std::collections::HashMap;
use std::io::{self, ErrorKind, PipeReader, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

use super::contest::TICK;
use super::own_processes::files_being_written;
use super::socket::PacketSocket;
use super::watch::{FileWatch, allow_open_files};
use super::{Message, SourceStatus};
use crate::{Attempt, Entry};

/// How long the collector waits for a launcher that has yet to listen, or to look a last time.
const LAUNCHER_WAIT: Duration = Duration::from_secs(3);
/// After so many wakes by openings the server rests a tick, so that a busy directory costs little.
const MAX_WAKES: u32 = 8;

/// The launcher's hold on the server. Dropping it says that the command has ended. The thread goes
/// on, since the collector may connect only after that.
pub struct SourceServer {
    _running: PipeWriter,
}

/// The collector's end.
pub struct Connection {
    socket: Option<PacketSocket>,
    /// Where the launcher listens, until a connection has been made.
    attempt: Option<Attempt>,
    opened_at: Instant,
    /// The messages whose `Status` has yet to come.
    batch: Vec<Message>,
    file_count: usize,
}

struct ServerThread {
    /// None for an endpoint, whose reader needs only the secrets.
    watch: Option<FileWatch>,
    secrets: Vec<String>,
    attempt: Attempt,
    listener: Option<OwnedFd>,
    collector: Option<PacketSocket>,
    /// What the collector was told last. None if it has just connected.
    told: Option<SourceStatus>,
    /// Closed at the command's end, and none after that.
    running: Option<PipeReader>,
    openings: Openings,
}

/// Wakes the server when a file is opened or made, in time to see which process has it open.
#[derive(Default)]
struct Openings {
    inotify: Option<Inotify>,
    watched: HashMap<PathBuf, WatchDescriptor>,
    /// How many times in a row it has woken the server.
    wakes: u32,
}

impl SourceServer {
    /// Serves the collector of another process, and each one that takes its place.
    pub fn listen(
        watch: Option<FileWatch>,
        secrets: &[String],
        attempt: &Attempt,
    ) -> io::Result<Self> {
        let listener = PacketSocket::listen(attempt, Entry::SourceSocket)?;
        Self::start(watch, secrets, attempt, Some(listener), None)
    }

    /// Serves a collector in this process.
    pub fn pair(
        watch: Option<FileWatch>,
        secrets: &[String],
        attempt: &Attempt,
    ) -> io::Result<(Self, Connection)> {
        let (own, other) = PacketSocket::pair()?;
        let server = Self::start(watch, secrets, attempt, None, Some(own))?;
        Ok((server, Connection { socket: Some(other), attempt: None, ..Connection::to(attempt) }))
    }

    fn start(
        watch: Option<FileWatch>,
        secrets: &[String],
        attempt: &Attempt,
        listener: Option<OwnedFd>,
        collector: Option<PacketSocket>,
    ) -> io::Result<Self> {
        let (running, _running) = io::pipe()?;
        let thread = ServerThread {
            watch,
            secrets: secrets.to_vec(),
            attempt: attempt.clone(),
            listener,
            collector,
            told: None,
            running: Some(running),
            openings: Openings::default(),
        };
        std::thread::Builder::new().spawn(move || thread.run())?;
        Ok(Self { _running })
    }
}

impl ServerThread {
    fn run(mut self) {
        loop {
            if self.tell().is_err() {
                self.collector = None;
            }
            let [is_called, has_ended, was_opened] = self.wait();
            // This comes first, since the file may be closed again at once.
            let being_written = was_opened.then(files_being_written);
            if is_called && let Some(listener) = &self.listener {
                (self.collector, self.told) = (PacketSocket::accept(listener).ok(), None);
            }
            self.running.take_if(|_| has_ended);
            let Some(watch) = &mut self.watch else { continue };
            watch.is_retired = self.attempt.has(Entry::Interrupted);
            if has_ended {
                watch.end();
            }
            watch.look(was_opened, || being_written.unwrap_or_else(files_being_written));
            self.openings.follow(watch, was_opened);
        }
    }

    /// Whether a collector calls, the command has ended, and a file was opened.
    fn wait(&self) -> [bool; 3] {
        let inotify = self.openings.inotify.as_ref().filter(|_| self.openings.wakes < MAX_WAKES);
        let sources = [
            self.listener.as_ref().map(AsFd::as_fd),
            self.running.as_ref().map(AsFd::as_fd),
            inotify.map(AsFd::as_fd),
        ];
        let mut polled: Vec<_> =
            sources.iter().flatten().map(|&it| PollFd::new(it, PollFlags::POLLIN)).collect();
        let timeout = self.watch.as_ref().and_then(|_| PollTimeout::try_from(TICK).ok());
        // An interrupted wait is only a shorter one.
        let _ = poll(&mut polled, timeout.unwrap_or(PollTimeout::NONE));
        let mut ready = polled.iter().map(|it| it.any() == Some(true));
        sources.map(|source| source.is_some() && ready.next() == Some(true))
    }

    /// Sends the collector what it doesn't know yet.
    fn tell(&mut self) -> io::Result<()> {
        let Some(collector) = &self.collector else { return Ok(()) };
        let mut news = Vec::new();
        if self.told.is_none() {
            news.extend(self.secrets.iter().cloned().map(Message::Secret));
            self.watch.iter_mut().for_each(FileWatch::start_over);
        }
        news.extend(self.watch.iter_mut().flat_map(FileWatch::news));
        let status = match &self.watch {
            Some(watch) => watch.status(),
            None => SourceStatus { is_final: true, ..SourceStatus::default() },
        };
        if !news.is_empty() || self.told.as_ref() != Some(&status) {
            news.push(Message::Status(self.told.insert(status).clone()));
        }
        news.iter().try_for_each(|message| {
            let file =
                if let Message::File(offered) = message { offered.file.as_deref() } else { None };
            collector.send(&serde_json::to_vec(message)?, file)
        })
    }
}

impl Openings {
    /// Observes the places that the watch asks for. Without inotify, which a user has little of,
    /// more contests end in a tie.
    fn follow(&mut self, watch: &FileWatch, was_woken: bool) {
        let (files, directories) = watch.places_to_observe();
        if self.inotify.is_none() && files.len() + directories.len() > 0 {
            self.inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok();
        }
        let Some(inotify) = &self.inotify else { return };
        let files = files.into_iter().map(|path| (path, AddWatchFlags::IN_OPEN));
        let directories = directories.into_iter().map(|path| (path, AddWatchFlags::IN_CREATE));
        let mut unwanted = std::mem::take(&mut self.watched);
        for (path, event) in files.chain(directories) {
            let descriptor = unwanted.remove(path).or_else(|| inotify.add_watch(path, event).ok());
            self.watched.extend(descriptor.map(|descriptor| (path.to_owned(), descriptor)));
        }
        for descriptor in unwanted.into_values() {
            let _ = inotify.rm_watch(descriptor);
        }
        self.wakes = if was_woken { self.wakes + 1 } else { 0 };
        let _ = inotify.read_events();
    }
}

impl Connection {
    /// It connects when it is first read.
    pub fn to(attempt: &Attempt) -> Self {
        let (attempt, opened_at) = (Some(attempt.clone()), Instant::now());
        Self { socket: None, attempt, opened_at, batch: Vec::new(), file_count: 0 }
    }

    /// The whole batches that have come. If the command `has_ended`, this waits for the last one.
    /// It fails if that doesn't come, or if the launcher can't be reached.
    pub fn receive(&mut self, has_ended: bool) -> (Vec<Message>, io::Result<()>) {
        let mut messages = Vec::new();
        let result = self.connect(has_ended).and_then(|()| self.read(has_ended, &mut messages));
        (messages, result)
    }

    fn connect(&mut self, has_ended: bool) -> io::Result<()> {
        let Some(attempt) = &self.attempt else { return Ok(()) };
        match PacketSocket::connect(attempt, Entry::SourceSocket) {
            Ok(socket) => (self.socket, self.attempt) = (Some(socket), None),
            Err(_) if !has_ended && self.opened_at.elapsed() < LAUNCHER_WAIT => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn read(&mut self, has_ended: bool, messages: &mut Vec<Message>) -> io::Result<()> {
        let wait = if has_ended { LAUNCHER_WAIT } else { Duration::ZERO };
        while let Some(socket) = &mut self.socket {
            let parse = |(packet, file)| Ok((serde_json::from_slice(packet)?, file));
            match socket.receive(wait).and_then(parse) {
                Ok((Message::Status(status), _)) => {
                    self.socket.take_if(|_| status.is_final);
                    messages.append(&mut self.batch);
                    messages.push(Message::Status(status));
                }
                Ok((mut message, file)) => {
                    if let Message::File(offered) = &mut message {
                        offered.file = file.map(Arc::new);
                        self.file_count += 1;
                        allow_open_files(self.file_count);
                    }
                    self.batch.push(message);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock && !has_ended => break,
                // The launcher was killed, which has a finding of its own.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.socket = None,
                Err(error) => {
                    self.socket = None;
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}
