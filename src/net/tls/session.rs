//! Moves bytes between rustls and a socket that does not block, at either end of a connection.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::ops::Range;

use mio::net::TcpStream;
use rustls::Connection;

use crate::net::Received;
use crate::sys::tcp::QuietWriter;

/// A peer may send records without any text in them, so a call is bounded by reads too.
const SOCKET_READS_MAX: usize = 32;

pub(crate) struct Session {
    pub(crate) connection: Connection,
    /// Empty if rustls reads the socket itself.
    read_ahead: Box<[u8]>,
    unread: Range<usize>,
    greeting: ClearGreeting,
}

/// The one line that a server may send before TLS, where the end that dials has not waited for it.
#[derive(PartialEq)]
enum ClearGreeting {
    Possible,
    Begun,
    Past,
}

impl Session {
    pub(crate) fn new(connection: Connection, read_ahead_bytes: usize) -> Self {
        let read_ahead = vec![0; read_ahead_bytes].into();
        Self { connection, read_ahead, unread: 0..0, greeting: ClearGreeting::Past }
    }

    pub(crate) fn allow_clear_greeting(&mut self) {
        self.greeting = ClearGreeting::Possible;
    }

    pub(crate) fn complete_handshake(&mut self, stream: &TcpStream) -> io::Result<()> {
        loop {
            self.decrypt(stream)?;
            if !self.connection.is_handshaking() {
                return Ok(());
            }
            if self.receive(stream)? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
    }

    pub(crate) fn read(&mut self, stream: &TcpStream, space: &mut [u8]) -> io::Result<Received> {
        if self.greeting != ClearGreeting::Past
            && let Some(bytes) = self.read_clear_greeting(stream, space)?
        {
            return Ok(Received { bytes, is_drained: false });
        }
        let mut bytes = 0;
        let mut fill = || {
            for _ in 0..SOCKET_READS_MAX {
                let decrypted = self.decrypt(stream);
                loop {
                    match self.connection.reader().read(&mut space[bytes..]) {
                        Ok(0) => return Ok(()),
                        Ok(count) => bytes += count,
                        Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                        Err(error) => return Err(error),
                    }
                    if bytes == space.len() {
                        return Ok(());
                    }
                }
                decrypted?;
                self.receive(stream)?;
            }
            Err(ErrorKind::Interrupted.into())
        };
        match fill() {
            Err(error) if bytes == 0 => Err(error),
            // Any other error comes again at the next call.
            end => Ok(Received {
                bytes,
                is_drained: end.is_err_and(|error| error.kind() == ErrorKind::WouldBlock),
            }),
        }
    }

    /// It takes new bytes only when it holds none, so it never holds more than one write's.
    pub(crate) fn write(
        &mut self,
        stream: &TcpStream,
        slices: &[IoSlice<'_>],
    ) -> io::Result<usize> {
        self.flush(stream)?;
        self.connection.writer().write_vectored(slices)
    }

    pub(crate) fn flush(&mut self, stream: &TcpStream) -> io::Result<()> {
        while self.connection.wants_write() {
            self.connection.write_tls(&mut QuietWriter::new(stream))?;
        }
        Ok(())
    }

    /// Reads up to the end of that line and no further. `None` if the server begins with TLS.
    fn read_clear_greeting(
        &mut self,
        mut stream: &TcpStream,
        space: &mut [u8],
    ) -> io::Result<Option<usize>> {
        _ = self.flush(stream);
        let bytes = stream.peek(space)?;
        let peeked = &space[..bytes];
        // A record begins with a control byte.
        if self.greeting == ClearGreeting::Possible && peeked.first().is_none_or(|&it| it < b' ') {
            self.greeting = ClearGreeting::Past;
            return Ok(None);
        }
        let end = memchr::memchr(b'\n', peeked);
        self.greeting = if end.is_some() { ClearGreeting::Past } else { ClearGreeting::Begun };
        stream.read(&mut space[..end.map_or(bytes, |at| at + 1)]).map(Some)
    }

    /// Gives rustls more ciphertext. No bytes mean the end of the input.
    fn receive(&mut self, mut stream: &TcpStream) -> io::Result<usize> {
        if self.read_ahead.is_empty() {
            return self.connection.read_tls(&mut stream);
        }
        if self.unread.is_empty() {
            self.unread = 0..stream.read(&mut self.read_ahead)?;
        }
        let bytes = self.connection.read_tls(&mut &self.read_ahead[self.unread.clone()])?;
        self.unread.start += bytes;
        Ok(bytes)
    }

    fn decrypt(&mut self, stream: &TcpStream) -> io::Result<()> {
        let processed = self.connection.process_new_packets();
        // A handshake's next flight, or an alert. What does not fit goes with a later call.
        _ = self.flush(stream);
        processed.map(drop).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
    }
}
