//! The output of a connection whose client reads shared memory. The socket then only wakes it.

use std::io::{self, ErrorKind, IoSlice, Write};
use std::os::fd::{AsFd, AsRawFd};

use mio::net::TcpStream;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::nats;
use crate::ring::{NewSegment, PipeWriter};
use crate::sys::shared::{MemoryFile, send_with_descriptors};
use crate::sys::tcp::QuietWriter;

pub(crate) struct SharedOutput {
    pub(crate) pipe: PipeWriter,
    /// Until it is sealed.
    cursors: Option<MemoryFile>,
    /// The client writes to it when a full pipe has room. The server only polls it, since the
    /// client could make a read of it block.
    room: EventFd,
}

impl SharedOutput {
    /// Hands the segment to the client, which has had nothing but its greeting.
    pub(super) fn offer(
        socket: &TcpStream,
        NewSegment { pipe, rings, cursors }: NewSegment,
        liveness: &MemoryFile,
    ) -> io::Result<Self> {
        let room = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let descriptors = [rings.as_fd(), cursors.as_fd(), liveness.as_fd(), room.as_fd()];
        send_with_descriptors(socket, nats::OK, &descriptors)?;
        Ok(Self { pipe, cursors: Some(cursors), room })
    }

    /// A client says nothing more until it has mapped its cursors.
    pub(super) fn note_input(&mut self) -> io::Result<()> {
        let Some(cursors) = self.cursors.take() else { return Ok(()) };
        cursors.seal().map(|()| self.pipe.trust_cursors())
    }

    /// Each write to it is then an event that says that the connection is writable.
    pub(super) fn register(&self, registry: &Registry, token: Token) -> io::Result<()> {
        let interest = Interest::READABLE | Interest::WRITABLE;
        registry.register(&mut SourceFd(&self.room.as_raw_fd()), token, interest)
    }

    /// Closing it would not do, while the client has it open.
    pub(super) fn deregister(&self, registry: &Registry) -> io::Result<()> {
        registry.deregister(&mut SourceFd(&self.room.as_raw_fd()))
    }

    pub(super) fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match self.pipe.write(slices.iter().map(|slice| &**slice)) {
            0 => Err(ErrorKind::WouldBlock.into()),
            bytes => Ok(bytes),
        }
    }

    pub(super) fn wake_client(&mut self, socket: &TcpStream) {
        if self.pipe.take_wake_up() {
            // A socket that is full wakes it as well, and one that has failed reads as ended.
            _ = QuietWriter::new(socket).write(b"\n");
        }
    }
}
