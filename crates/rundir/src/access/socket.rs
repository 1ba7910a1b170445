//! A Unix socket that carries packets, each perhaps with an open file.

use std::fs::{self, File, Permissions};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::buffer::ReadBuffer;
use crate::{Attempt, Entry};

/// More than the kernel lets one packet have, by default.
const MAX_PACKET_BYTES: usize = 256 << 10;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC;

pub struct PacketSocket {
    socket: OwnedFd,
    buffer: ReadBuffer,
}

impl PacketSocket {
    /// Makes a listener for [`Self::accept`]. Only those who may write to the attempt's folder may
    /// connect.
    pub fn listen(attempt: &Attempt, entry: Entry) -> io::Result<OwnedFd> {
        let (listener, folder) = (open()?, attempt.open_named(".")?);
        let path = short_path(&folder, entry);
        net::bind(&listener, &SocketAddrUnix::new(&path)?)?;
        let writers = folder.metadata()?.permissions().mode() & 0o222;
        fs::set_permissions(path, Permissions::from_mode(writers | writers << 1))?;
        net::listen(&listener, 8)?;
        Ok(listener)
    }

    pub fn accept(listener: &OwnedFd) -> io::Result<Self> {
        Ok(net::accept_with(listener, FLAGS)?.into())
    }

    pub fn connect(attempt: &Attempt, entry: Entry) -> io::Result<Self> {
        let (socket, folder) = (open()?, attempt.open_named(".")?);
        // A launcher that is stuck accepts nothing, and must not hold the collector.
        set_socket_timeout(&socket, Timeout::Send, Some(Duration::from_secs(1)))?;
        net::connect(&socket, &SocketAddrUnix::new(short_path(&folder, entry))?)?;
        Ok(socket.into())
    }

    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) =
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?;
        Ok((one.into(), other.into()))
    }

    pub fn peer_uid(&self) -> io::Result<u32> {
        // rustix refuses the pid 0, which a process in another container has.
        Ok(getsockopt(&self.socket, PeerCredentials)?.uid())
    }

    /// The packet must not be empty.
    pub fn send(&self, packet: &[u8], file: Option<&File>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let descriptor = file.map(AsFd::as_fd);
        if descriptor.is_some() {
            control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        net::sendmsg(&self.socket, &[IoSlice::new(packet)], &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// The next packet. The error is `WouldBlock` if none comes in time, and `UnexpectedEof` if the
    /// other end has gone.
    pub fn receive(&mut self, wait: Duration) -> io::Result<(&[u8], Option<File>)> {
        let mut flags = RecvFlags::CMSG_CLOEXEC;
        if wait.is_zero() {
            flags |= RecvFlags::DONTWAIT;
        } else {
            set_socket_timeout(&self.socket, Timeout::Recv, Some(wait))?;
        }
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut buffers = [IoSliceMut::new(&mut self.buffer)];
        let receive = || net::recvmsg(&self.socket, &mut buffers, &mut control, flags);
        let length = rustix::io::retry_on_intr(receive)?.bytes;
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next().map(File::from),
            _ => None,
        });
        match length {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok((&self.buffer[..length], file)),
        }
    }
}

impl From<OwnedFd> for PacketSocket {
    fn from(socket: OwnedFd) -> Self {
        Self { socket, buffer: ReadBuffer::new(MAX_PACKET_BYTES) }
    }
}

/// A path of the entry that is short enough for a socket's address, for as long as `folder` is open.
fn short_path(folder: &File, entry: Entry) -> String {
    format!("/proc/self/fd/{}/{entry}", folder.as_raw_fd())
}

fn open() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?)
}
