//! The input of a client that reads shared memory.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use mio::Interest;

use super::parser::{self, Malformed, Operation};
use super::{Error, Wait};
use crate::net::Transport;
use crate::ring::{BadSegment, Piece, SegmentReader};
use crate::sys::shared::{Liveness, Mapping, MemoryFile, receive_with_descriptors};

pub(super) struct SharedInput {
    segment: SegmentReader,
    server: Liveness,
    /// Tells the server that a full pipe has room.
    room: File,
    /// The start of an operation, of which the pipe has yet to bring the rest.
    partial: Vec<u8>,
    /// Someone may wait on the socket, so even a read that does not wait must ask to be woken.
    is_watched: AtomicBool,
    has_socket_ended: bool,
}

impl SharedInput {
    /// Awaits the answer to a `CONNECT` that asked for it. `line` is what followed the greeting.
    pub(super) fn accept(
        socket: &Transport,
        mut line: Vec<u8>,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let (deadline, mut descriptors) = (Instant::now() + timeout, Vec::new());
        loop {
            match parser::parse(&line).map_err(Error::Malformed)? {
                Some((Operation::Err(reason), _)) => return Err(Error::refusal(reason)),
                Some(_) => return Self::map(descriptors),
                None => socket.wait(Interest::READABLE, Some(deadline))?,
            }
            let mut space = [0; 256];
            match receive_with_descriptors(&socket.stream, &mut space) {
                Ok((0, _)) => return Err(Error::Closed),
                Ok((bytes, more)) => {
                    line.extend_from_slice(&space[..bytes]);
                    descriptors.extend(more);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(Error::TimedOut),
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn map(descriptors: Vec<OwnedFd>) -> Result<Self, Error> {
        let [rings, cursors, liveness, room] = descriptors.try_into().map_err(|_| BadSegment)?;
        let rings = Mapping::read_only(&MemoryFile::try_from(rings)?)?;
        let cursors = Mapping::writable(&MemoryFile::try_from(cursors)?)?;
        Ok(Self {
            segment: SegmentReader::new(rings, cursors)?,
            server: Liveness::watch(&liveness.try_into()?)?,
            room: room.into(),
            partial: Vec::new(),
            is_watched: AtomicBool::new(false),
            has_socket_ended: false,
        })
    }

    /// Says that the caller may wait until the socket is readable.
    pub(super) fn watch(&self) {
        if !self.is_watched.swap(true, Relaxed) {
            self.segment.arm();
        }
    }

    /// Appends whole operations, and returns whether anything came. If it neither waits nor is
    /// watched, its only system call is to tell of room after it has fallen behind.
    #[inline]
    pub(super) fn read(
        &mut self,
        socket: &mut Transport,
        wait: Wait,
        input: &mut Vec<u8>,
    ) -> Result<bool, Error> {
        let timeout = if let Wait::UpTo(timeout) = wait { timeout } else { Duration::ZERO };
        match self.poll(input)? {
            false if !timeout.is_zero() || *self.is_watched.get_mut() => {
                self.sleep(socket, timeout, input)
            }
            has_read => Ok(has_read),
        }
    }

    fn sleep(
        &mut self,
        socket: &mut Transport,
        timeout: Duration,
        input: &mut Vec<u8>,
    ) -> Result<bool, Error> {
        let deadline = Instant::now().checked_add(timeout);
        loop {
            self.discard_wake_ups(socket);
            self.segment.arm();
            let has_read = self.poll(input)?;
            if has_read || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(has_read);
            }
            socket.wait(Interest::READABLE, deadline)?;
            if self.poll(input)? {
                return Ok(true);
            }
        }
    }

    fn discard_wake_ups(&mut self, socket: &mut Transport) {
        while !self.has_socket_ended {
            match socket.read(&mut [0; 64]) {
                Ok(received) if received.bytes > 0 && received.is_drained => return,
                Ok(received) => self.has_socket_ended = received.bytes == 0,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) => self.has_socket_ended = error.kind() != ErrorKind::Interrupted,
            }
        }
    }

    #[inline]
    fn poll(&mut self, input: &mut Vec<u8>) -> Result<bool, Error> {
        // First, so that all that came before the end is read below.
        let has_ended =
            self.has_socket_ended || self.segment.is_closed() || self.server.has_ended();
        let partial_bytes = self.partial.len();
        let has_read = self.segment.read(|piece| match piece {
            Piece::Frames(frames) => input.extend_from_slice(frames),
            Piece::Pipe(bytes) => self.partial.extend_from_slice(bytes),
        })?;
        if self.partial.len() > partial_bytes {
            self.take_piped(input)?;
        }
        if has_ended && !has_read { Err(Error::Closed) } else { Ok(has_read) }
    }

    fn take_piped(&mut self, input: &mut Vec<u8>) -> Result<(), Error> {
        if self.segment.take_owes_room() {
            tell_of_room(&self.room)?;
        }
        let mut whole = 0;
        while let Some((_, bytes)) =
            parser::parse(&self.partial[whole..]).map_err(Error::Malformed)?
        {
            whole += bytes;
        }
        input.extend(self.partial.drain(..whole));
        Ok(())
    }
}

fn tell_of_room(mut room: &File) -> io::Result<()> {
    room.write_all(&1_u64.to_ne_bytes())
}

impl From<BadSegment> for Error {
    fn from(_: BadSegment) -> Self {
        Self::Malformed(Malformed::BadSegment)
    }
}
