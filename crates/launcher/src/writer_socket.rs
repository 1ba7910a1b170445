//! The channel of `split-writers`: a socket that tells which process wrote each piece of output.
//!
//! A pipe names no writer. A Unix socket with `SO_PASSCRED` does, and never joins the bytes of two
//! processes in one read. It is not the default, since `/dev/stdout` can't be opened on a socket.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nix::cmsg_space;
use nix::sys::socket::sockopt::PassCred;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, UnixCredentials, recvmsg, setsockopt};

use super::open_lines::{UNKNOWN_WRITER, WriterId};

/// The end to read from, and the end to write to.
pub fn open() -> io::Result<(OwnedFd, OwnedFd)> {
    let (read_end, write_end) = UnixStream::pair()?;
    setsockopt(&read_end, PassCred, &true)?;
    // A program that reads its own output then gets an end of file, and doesn't hang.
    read_end.shutdown(Shutdown::Write)?;
    Ok((read_end.into(), write_end.into()))
}

/// Reads what one process has written. Gives the count of bytes, and that process.
pub fn read(socket: &File, buffer: &mut [u8]) -> io::Result<(usize, WriterId)> {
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
