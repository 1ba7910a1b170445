//! Holds back the start of each writer's line until its end comes, so that the spool has only whole
//! lines.
//!
//! A pipe names no writer. So `split-writers` gives the command a Unix socket with `SO_PASSCRED`,
//! which does, and never joins the bytes of two processes in one read. That is not the default,
//! since `/dev/stdout` can't be opened on a socket.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nix::cmsg_space;
use nix::sys::socket::sockopt::PassCred;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, UnixCredentials, recvmsg, setsockopt};
use trialtap_rundir::{MAX_LINE_BYTES, OutputStream, whole_lines};

use super::spool::Spool;

/// The id of the process that wrote some output.
pub type WriterId = i32;
/// Stands for all the writers of a pipe or a terminal, which can't be told apart.
pub const UNKNOWN_WRITER: WriterId = 0;

/// Beyond these limits the oldest open line is given up. Its process has most likely ended.
const MAX_LINES: usize = 1024;
const MAX_TOTAL_BYTES: usize = 8 * MAX_LINE_BYTES;

/// The lines that the writers of one stream are in the middle of.
pub struct OpenLines {
    stream: OutputStream,
    /// The oldest first. None is empty.
    lines: Vec<(WriterId, Vec<u8>)>,
}

impl OpenLines {
    pub fn new(stream: OutputStream) -> Self {
        Self { stream, lines: Vec::new() }
    }

    /// Spools the lines that `bytes` complete, and keeps the rest.
    pub fn push(&mut self, writer: WriterId, bytes: &[u8], spool: &mut Spool) {
        let (mut lines, rest) = bytes.split_at(whole_lines(bytes).len());
        if let Some(end) = memchr::memchr2(b'\n', b'\r', lines)
            && let Some(index) = self.index_of(writer)
        {
            let (_, mut line) = self.lines.remove(index);
            extend_within_limit(&mut line, &lines[..end]);
            spool.write_joined(self.stream, &line, lines[end]);
            lines = &lines[end + 1..];
        }
        if !lines.is_empty() {
            spool.write(self.stream, lines);
        }
        if !rest.is_empty() {
            self.hold(writer, rest, spool);
        }
    }

    /// Each open line, with its stream.
    pub fn iter(&self) -> impl Iterator<Item = (OutputStream, &[u8])> {
        self.lines.iter().map(|(_, line)| (self.stream, line.as_slice()))
    }

    fn index_of(&self, writer: WriterId) -> Option<usize> {
        self.lines.iter().position(|(owner, _)| *owner == writer)
    }

    fn hold(&mut self, writer: WriterId, bytes: &[u8], spool: &mut Spool) {
        let index = self.index_of(writer).unwrap_or_else(|| {
            self.lines.push((writer, Vec::new()));
            self.lines.len() - 1
        });
        extend_within_limit(&mut self.lines[index].1, bytes);
        while self.lines.len() > MAX_LINES || self.total_bytes() > MAX_TOTAL_BYTES {
            let (_, oldest) = self.lines.remove(0);
            spool.count_as_dropped(oldest.len());
        }
    }

    fn total_bytes(&self) -> usize {
        self.lines.iter().map(|(_, line)| line.len()).sum()
    }
}

/// One byte over the limit is kept, so that the collector can tell that the line was longer.
fn extend_within_limit(line: &mut Vec<u8>, bytes: &[u8]) {
    let room = MAX_LINE_BYTES + 1 - line.len();
    line.extend_from_slice(&bytes[..bytes.len().min(room)]);
}

/// A socket that names its writers: the end to read from, and the end to write to.
pub fn open_socket() -> io::Result<(OwnedFd, OwnedFd)> {
    let (read_end, write_end) = UnixStream::pair()?;
    setsockopt(&read_end, PassCred, &true)?;
    // A program that reads its own output then gets an end of file, and doesn't hang.
    read_end.shutdown(Shutdown::Write)?;
    Ok((read_end.into(), write_end.into()))
}

/// Reads what one process has written. Gives the count of bytes, and that process.
pub fn read_socket(socket: &File, buffer: &mut [u8]) -> io::Result<(usize, WriterId)> {
    let mut control = cmsg_space!(UnixCredentials);
    let mut buffers = [IoSliceMut::new(buffer)];
    let message =
        recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut control), MsgFlags::empty())?;
    let writer = match message.cmsgs().ok().and_then(|mut messages| messages.next()) {
        Some(ControlMessageOwned::ScmCredentials(credentials)) => credentials.pid(),
        _ => UNKNOWN_WRITER,
    };
    Ok((message.bytes, writer))
}
