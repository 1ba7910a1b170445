//! Passes the command's output on, byte for byte, and copies it to the spool.
//!
//! This runs on a thread of its own, so that a slow reader of the output never delays a signal.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, PipeReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use super::spool::{OpenLine, Spool};
use super::status::OutputTotals;
use super::terminal;
use crate::buffer::ReadBuffer;

/// What a pipe holds by default, so that one read empties it and the two streams keep their order.
const READ_BYTES: usize = 64 << 10;
/// The most that a command can make its pipe hold without privileges.
const MAX_PIPE_BYTES: usize = 1 << 20;
const END_REQUEST: u64 = u64::MAX;

struct Stream {
    /// Gone once the stream has ended, or nobody reads its destination: the command then gets PIPE, as it would alone.
    from: Option<File>,
    to: File,
    line: OpenLine,
}

pub struct Streams {
    streams: Vec<Stream>,
    spool: Spool,
    ready: Epoll,
    errno: Option<i32>,
    /// Closed by the other side when the time for draining is up.
    _end_request: PipeReader,
}

/// The ends that the command writes to.
pub struct Inlets {
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
    /// Each real terminal with its stand-in.
    pub terminals: Vec<(File, File)>,
}

impl Streams {
    pub fn open(spool: Spool, end_request: PipeReader) -> io::Result<(Self, Inlets)> {
        let ready = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        ready.add(&end_request, EpollEvent::new(EpollFlags::EPOLLIN, END_REQUEST))?;
        let mut all =
            Self { streams: Vec::new(), spool, ready, errno: None, _end_request: end_request };
        let mut terminals = Vec::new();
        let out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let err = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        let identity =
            |file: &File| file.metadata().map(|metadata| (metadata.dev(), metadata.ino()));
        // Two streams with one destination share a pipe, which keeps their order exactly.
        let merged = identity(&out)? == identity(&err)?;
        let stdout = all.add(out, &mut terminals)?;
        let stderr = if merged { stdout.try_clone()? } else { all.add(err, &mut terminals)? };
        Ok((all, Inlets { stdout, stderr, terminals }))
    }

    fn add(&mut self, to: File, terminals: &mut Vec<(File, File)>) -> io::Result<OwnedFd> {
        let (from, inlet) = match to.is_terminal().then(|| terminal::stand_in(to.as_fd())) {
            Some(Ok((from, inlet))) => {
                terminals.push((to.try_clone()?, from.try_clone()?.into()));
                (from, inlet)
            }
            _ => io::pipe().map(|(from, inlet)| (from.into(), inlet.into()))?,
        };
        fcntl(&from, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        self.ready.add(&from, once_readable(self.streams.len()))?;
        self.streams.push(Stream { from: Some(from.into()), to, line: OpenLine::default() });
        Ok(inlet)
    }

    /// Copies until every writer has closed, or the end is requested.
    pub fn pump(&mut self) {
        let mut buffer = ReadBuffer::new(READ_BYTES);
        while self.streams.iter().any(|stream| stream.from.is_some()) {
            let mut event = [EpollEvent::empty()];
            if self.ready.wait(&mut event, EpollTimeout::NONE) != Ok(1) {
                continue;
            }
            if event[0].data() == END_REQUEST {
                return self.copy_what_is_waiting(&mut buffer);
            }
            self.copy(event[0].data() as usize, &mut buffer);
        }
    }

    pub fn close(mut self) -> OutputTotals {
        self.spool.keep_unfinished(self.streams.iter().map(|stream| &stream.line));
        OutputTotals {
            spooled_bytes: self.spool.spooled_bytes,
            dropped_bytes: self.spool.dropped_bytes,
            left_open: self.streams.iter().any(|stream| stream.from.is_some()),
            errno: self.errno,
        }
    }

    /// What was written in time is passed on however slow the reader is. A writer that goes on is not waited for.
    fn copy_what_is_waiting(&mut self, buffer: &mut [u8]) {
        for index in 0..self.streams.len() {
            let capacity = self.streams[index]
                .from
                .as_ref()
                .and_then(|from| fcntl(from, FcntlArg::F_GETPIPE_SZ).ok());
            let mut allowance =
                capacity.map_or(READ_BYTES, |bytes| bytes as usize).min(MAX_PIPE_BYTES) + 1;
            while let copied @ 1.. = self.copy(index, buffer) {
                allowance = allowance.saturating_sub(copied);
                if allowance == 0 {
                    break;
                }
            }
        }
    }

    fn copy(&mut self, index: usize, buffer: &mut [u8]) -> usize {
        let stream = &mut self.streams[index];
        let Some(from) = &mut stream.from else { return 0 };
        let count = match from.read(buffer) {
            Ok(count @ 1..) => count,
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                0
            }
            // A terminal reports its end as an error.
            _ => {
                stream.from = None;
                return 0;
            }
        };
        // Armed again only now, the stream queues behind the other if that one was written to first.
        let _ = self.ready.modify(&*from, &mut once_readable(index));
        stream.line.push(&buffer[..count], &mut self.spool);
        match pass_on(&mut stream.to, &buffer[..count]) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::BrokenPipe => stream.from = None,
            // A pipe can't carry this error to the command, so training goes on and the user is told.
            Err(error) if self.errno.is_none() => {
                self.errno = Some(error.raw_os_error().unwrap_or(libc::EIO));
                let _ = writeln!(
                    io::stderr(),
                    "trialtap-launch: the command's output is being lost: {error}"
                );
            }
            Err(_) => {}
        }
        self.spool.await_room();
        count
    }
}

fn once_readable(index: usize) -> EpollEvent {
    EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT, index as u64)
}

fn pass_on(to: &mut File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match to.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => bytes = &bytes[count..],
            // The descriptor is shared, and someone else may have made it non-blocking.
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                let _ = poll(&mut [PollFd::new(to.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
