//! Passes the command's output on, byte for byte, and copies it to the spool.
//!
//! This runs on a thread of its own, so that a slow reader of the output never delays a signal. That
//! thread holds no lock while it writes to such a reader, so the launcher can end without it.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, PipeReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, tee};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use trialtap_rundir::OutputStream;
use trialtap_rundir::buffer::ReadBuffer;

use super::spool::Spool;
use super::status::OutputTotals;
use super::writers::{self, OpenLines, UNKNOWN_WRITER};
use super::{say, terminal};

/// The size of one read. It is what a pipe holds by default, so that one read empties the pipe and
/// the two streams keep their order.
const READ_BYTES: usize = 64 << 10;
/// The most that a command can make its pipe hold without privileges.
const MAX_PIPE_BYTES: usize = 1 << 20;
/// The epoll token of the request to end. A stream's token is its index.
const END_REQUEST: u64 = u64::MAX;
/// No program that prints at a readable rate causes so many quick reads of one stream in a row.
const FLOOD_READS: u32 = 64;
const QUICK: Duration = Duration::from_micros(200);
const SMALL_BYTES: usize = 2 << 10;
const PAUSE: Duration = Duration::from_micros(200);
/// If a pause has gathered this much, another might fill the pipe and hold the command up.
const AMPLE_BYTES: usize = 60 << 10;

/// The command's stdout or stderr, or both if they have one destination.
struct Stream {
    /// The launcher's end of the command's pipe. It is closed once the stream has ended, or nobody
    /// reads its destination. The command then gets PIPE, as it would without the launcher.
    from: Option<File>,
    /// The launcher's own stdout or stderr.
    to: Arc<File>,
    lines: OpenLines,
    /// The last read was large.
    is_flowing: bool,
}

impl Stream {
    /// Passes waiting bytes on without copying them, if both ends are pipes and there is room. They
    /// stay to be read. Small pieces are left alone, since each would use up a page of the
    /// destination.
    fn tee(&self) -> Option<usize> {
        let from = self.from.as_ref().filter(|_| self.is_flowing)?;
        tee(from, &*self.to, READ_BYTES, SpliceFFlags::SPLICE_F_NONBLOCK).ok().filter(|&n| n > 0)
    }
}

/// Copies the command's streams to their destinations and to the spool.
pub struct Streams {
    streams: Vec<Stream>,
    spool: Spool,
    /// The streams are sockets, which name the writer of each piece.
    split_writers: bool,
    ready: Arc<Epoll>,
    /// The first error in passing output on, other than a closed reader.
    errno: Option<i32>,
    /// The supervisor closes the other end of this pipe when the time for draining is up.
    _end_request: PipeReader,
}

/// The streams, as the thread that copies them and the supervisor share them.
#[derive(Clone)]
pub struct SharedStreams(Arc<Mutex<Streams>>);

/// The ends of the pipes or pseudo-terminals that the command writes to.
pub struct WriteEnds {
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
    /// Each real terminal, with the pseudo-terminal that the command has in its place.
    pub terminals: Vec<(File, File)>,
}

impl Streams {
    /// Makes the pipes for the command's output. Nothing is copied until [`SharedStreams::pump`].
    pub fn open(
        spool: Spool,
        end_request: PipeReader,
        split_writers: bool,
    ) -> io::Result<(SharedStreams, WriteEnds)> {
        let ready = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        ready.add(&end_request, EpollEvent::new(EpollFlags::EPOLLIN, END_REQUEST))?;
        let mut all = Self {
            streams: Vec::new(),
            spool,
            split_writers,
            ready: ready.into(),
            errno: None,
            _end_request: end_request,
        };
        let mut terminals = Vec::new();
        let out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let err = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        let identity =
            |file: &File| file.metadata().map(|metadata| (metadata.dev(), metadata.ino()));
        // Two streams with one destination share a pipe, which keeps their order exactly.
        let merged = identity(&out)? == identity(&err)?;
        let stdout = all.add(OutputStream::Stdout, out, &mut terminals)?;
        let stderr = if merged {
            stdout.try_clone()?
        } else {
            all.add(OutputStream::Stderr, err, &mut terminals)?
        };
        Ok((SharedStreams(Arc::new(all.into())), WriteEnds { stdout, stderr, terminals }))
    }

    /// Adds a stream that goes to `to`, and returns the command's end of it.
    fn add(
        &mut self,
        stream: OutputStream,
        to: File,
        terminals: &mut Vec<(File, File)>,
    ) -> io::Result<OwnedFd> {
        let (from, write_end) = if self.split_writers {
            writers::open_socket()?
        } else if to.is_terminal()
            && let Ok((from, write_end)) = terminal::open_pty_like(to.as_fd())
        {
            terminals.push((to.try_clone()?, from.try_clone()?.into()));
            (from, write_end)
        } else {
            io::pipe().map(|(from, write_end)| (from.into(), write_end.into()))?
        };
        fcntl(&from, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        self.ready.add(&from, once_readable(self.streams.len()))?;
        self.streams.push(Stream {
            from: Some(from.into()),
            to: to.into(),
            lines: OpenLines::new(stream),
            is_flowing: false,
        });
        Ok(write_end)
    }

    fn is_open(&self) -> bool {
        self.streams.iter().any(|stream| stream.from.is_some())
    }

    /// One read of a terminal or of a socket may take only a little of what is waiting.
    fn has_only_pipes(&self) -> bool {
        let mut ends = self.streams.iter().flat_map(|stream| &stream.from);
        ends.all(|from| fcntl(from, FcntlArg::F_GETPIPE_SZ).is_ok())
    }

    /// The most that a stream's pipe can hold.
    fn capacity(&self, index: usize) -> usize {
        let Some(from) = &self.streams[index].from else { return 0 };
        match fcntl(from, FcntlArg::F_GETPIPE_SZ) {
            Ok(bytes) => MAX_PIPE_BYTES.min(bytes as usize),
            Err(_) if self.split_writers => MAX_PIPE_BYTES,
            Err(_) => READ_BYTES,
        }
    }

    /// Reads once from a stream, and spools that. Returns how many bytes there were.
    fn read(&mut self, index: usize, buffer: &mut [u8]) -> usize {
        let stream = &mut self.streams[index];
        let Some(from) = &mut stream.from else { return 0 };
        let read = if self.split_writers {
            writers::read_socket(from, buffer)
        } else {
            from.read(buffer).map(|count| (count, UNKNOWN_WRITER))
        };
        let (count, writer) = match read {
            Ok((count @ 1.., writer)) => (count, writer),
            Err(error) if is_temporary(&error) => (0, UNKNOWN_WRITER),
            // A terminal reports its end as an error.
            _ => {
                stream.from = None;
                return 0;
            }
        };
        // The stream is armed again only after the read. So epoll reports the other stream first if
        // that was written to first, which keeps their lines in order.
        let _ = self.ready.modify(&*from, &mut once_readable(index));
        if count > 0 {
            self.spool.printed.set();
        }
        stream.is_flowing = count >= READ_BYTES / 2;
        stream.lines.push(writer, &buffer[..count], &mut self.spool);
        count
    }
}

impl SharedStreams {
    /// Copies until every writer has closed, or the end is requested.
    pub fn pump(&self) {
        let mut buffer = ReadBuffer::new(READ_BYTES);
        let ready = self.lock().ready.clone();
        let mut pace = self.lock().has_only_pipes().then(Pace::default);
        while self.lock().is_open() {
            let mut event = [EpollEvent::empty()];
            if ready.wait(&mut event, EpollTimeout::NONE) != Ok(1) {
                continue;
            }
            if event[0].data() == END_REQUEST {
                return self.empty_pipes(|index| self.copy(index, &mut buffer));
            }
            let (index, woken_at) = (event[0].data() as usize, Instant::now());
            let count = self.copy(index, &mut buffer);
            if let Some(pause) = pace.as_mut().and_then(|it| it.pause_after(index, count, woken_at))
            {
                std::thread::sleep(pause);
            }
        }
    }

    /// Spools what the pipes still hold, when nobody reads the output and the pump is stuck.
    pub fn spool_rest(&self) {
        let mut buffer = ReadBuffer::new(READ_BYTES);
        self.empty_pipes(|index| self.lock().read(index, &mut buffer));
    }

    /// Saves each stream's unfinished last line, closes the pipes, and returns the totals.
    pub fn close(&self) -> OutputTotals {
        let all = &mut *self.lock();
        let left_open = all.is_open();
        all.spool.keep_unfinished(all.streams.iter().flat_map(|stream| stream.lines.iter()));
        all.streams.iter_mut().for_each(|stream| stream.from = None);
        OutputTotals {
            spooled_bytes: all.spool.spooled_bytes,
            dropped_bytes: all.spool.dropped_bytes,
            left_open,
            errno: all.errno,
        }
    }

    fn lock(&self) -> MutexGuard<'_, Streams> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has `take` read what the pipes hold now. It takes little more than each pipe's capacity, so
    /// that a writer that goes on can't keep the launcher.
    fn empty_pipes(&self, mut take: impl FnMut(usize) -> usize) {
        let count = self.lock().streams.len();
        for index in 0..count {
            let capacity = self.lock().capacity(index);
            // After a full pipe, one more read shows whether the stream has ended.
            let mut total = 0;
            while total <= capacity {
                match take(index) {
                    0 => break,
                    taken => total += taken,
                }
            }
        }
    }

    /// Reads once from a stream and passes that on. Returns how many bytes there were.
    fn copy(&self, index: usize, buffer: &mut [u8]) -> usize {
        let mut all = self.lock();
        let (teed, to) = (all.streams[index].tee(), all.streams[index].to.clone());
        let count = all.read(index, &mut buffer[..teed.unwrap_or(READ_BYTES)]);
        drop(all);
        match pass_on(&to, if teed.is_some() { &[] } else { &buffer[..count] }) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                self.lock().streams[index].from = None;
            }
            // A pipe can't carry this error to the command. Training goes on, and the user is told.
            Err(error) if self.lock().errno.is_none() => {
                self.lock().errno = Some(error.raw_os_error().unwrap_or(libc::EIO));
                say(format_args!("the command's output is being lost: {error}"));
            }
            Err(_) => {}
        }
        // The lock is not held while the command is held back, which may take seconds.
        let since = Instant::now();
        while self.lock().spool.holds_back(since) {
            std::thread::sleep(Duration::from_millis(2));
        }
        count
    }
}

/// Lets a flood of small writes gather in the pipe. Unbuffered Python writes once or twice for each
/// line, and waking the launcher and the container runtime for each write would slow it down.
#[derive(Default)]
struct Pace {
    /// The stream that was read last, and when.
    last: Option<(usize, Instant)>,
    quick_reads: u32,
}

impl Pace {
    /// How long to wait after a read of `count` bytes from this stream.
    fn pause_after(&mut self, stream: usize, count: usize, now: Instant) -> Option<Duration> {
        let (gap, bytes) = match self.quick_reads {
            FLOOD_READS => (QUICK + PAUSE * 2, AMPLE_BYTES),
            _ => (QUICK, SMALL_BYTES),
        };
        let last = self.last.replace((stream, now));
        let goes_on = count < bytes && last.is_some_and(|(it, at)| it == stream && now - at < gap);
        self.quick_reads = if goes_on { FLOOD_READS.min(self.quick_reads + 1) } else { 0 };
        (self.quick_reads == FLOOD_READS).then_some(PAUSE)
    }
}

fn is_temporary(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

/// Asks epoll to report the stream with this index once, the next time that it is readable.
fn once_readable(index: usize) -> EpollEvent {
    EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT, index as u64)
}

/// Writes all of `bytes`, and waits for as long as the destination is full.
fn pass_on(mut to: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match to.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => bytes = &bytes[count..],
            // The descriptor is shared, and someone else may have made it non-blocking.
            Err(error) if is_temporary(&error) => {
                let _ = poll(&mut [PollFd::new(to.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_flood_of_small_writes_to_one_stream_is_paused() {
        let pauses = |streams: usize, count, micros: u64| {
            let (mut pace, start) = (Pace::default(), Instant::now());
            let at = |read: usize| start + Duration::from_micros(read as u64 * micros);
            (0..100).filter_map(|read| pace.pause_after(read % streams, count, at(read))).count()
        };
        assert_eq!(pauses(1, 80, 10), 36);
        assert_eq!(pauses(2, 80, 10), 0);
        assert_eq!(pauses(1, 8192, 10), 0);
        assert_eq!(pauses(1, 80, 1000), 0);
    }
}
