//! A connection's socket, with or without TLS. No read or write blocks.

use std::io::{self, IoSlice, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::time::Instant;

use mio::Interest;
use mio::net::TcpStream;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

#[cfg(feature = "tls")]
use super::tls::Session;
use super::{Endpoint, TlsError};
use crate::sys::tcp::QuietWriter;

pub(crate) struct Transport {
    pub(crate) stream: TcpStream,
    #[cfg(feature = "tls")]
    tls: Option<Box<Session>>,
}

/// What a read brought. No bytes mean the end of the input.
pub(crate) struct Received {
    pub(crate) bytes: usize,
    /// Nothing more has arrived, so the poll will report whatever does.
    pub(crate) is_drained: bool,
}

impl Transport {
    pub(crate) fn new(stream: TcpStream) -> Self {
        Self {
            stream,
            #[cfg(feature = "tls")]
            tls: None,
        }
    }

    /// Starts TLS at the end that accepted. Reading drives the handshake.
    #[cfg(feature = "tls")]
    pub(super) fn accept_tls(&mut self, connection: rustls::ServerConnection) {
        self.tls = Some(Box::new(Session::new(connection.into(), 0)));
    }

    /// Starts TLS at the end that dialled. Each read of the socket takes up to `read_ahead_bytes`,
    /// in a buffer of that size. With 0 there is no buffer, and rustls reads 4 KiB at a time.
    #[cfg(feature = "tls")]
    pub(crate) fn dial_tls(
        &mut self,
        server: &Endpoint,
        read_ahead_bytes: usize,
    ) -> Result<(), TlsError> {
        self.tls = Some(Box::new(Session::new(server.tls_session()?.into(), read_ahead_bytes)));
        Ok(())
    }

    #[cfg(not(feature = "tls"))]
    pub(crate) fn dial_tls(&mut self, _: &Endpoint, _: usize) -> Result<(), TlsError> {
        let reason = "this connection needs TLS; build labelcast with the feature `tls`".to_owned();
        Err(TlsError { reason, fault: super::TlsFault::Other })
    }

    /// Drives the TLS handshake alone. Fails with `WouldBlock` until that is over.
    pub(crate) fn complete_tls(&mut self) -> io::Result<()> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.complete_handshake(&self.stream);
        }
        Ok(())
    }

    pub(crate) fn is_encrypted(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.is_some();
        #[cfg(not(feature = "tls"))]
        false
    }

    /// The peer's own comes first.
    #[cfg(feature = "tls")]
    pub(crate) fn peer_certificates(&self) -> &[rustls::pki_types::CertificateDer<'static>] {
        self.tls.as_ref().and_then(|tls| tls.connection.peer_certificates()).unwrap_or_default()
    }

    pub(crate) fn is_handshaking(&self) -> bool {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.connection.is_handshaking();
        }
        false
    }

    /// Fails with `Interrupted` if it should be called again, and `InvalidData` if TLS has failed.
    pub(crate) fn read(&mut self, space: &mut [u8]) -> io::Result<Received> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.read(&self.stream, space);
        }
        let bytes = self.stream.read(space)?;
        Ok(Received { bytes, is_drained: bytes < space.len() })
    }

    /// Blocks until the socket is ready or the deadline has come, for a thread that serves no other.
    pub(crate) fn wait(&self, interest: Interest, deadline: Option<Instant>) -> io::Result<()> {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::POLLIN, interest.is_readable());
        flags.set(PollFlags::POLLOUT, interest.is_writable());
        // The peer may be waiting for this output, which a read sends too.
        #[cfg(feature = "tls")]
        if self.tls.as_ref().is_some_and(|tls| tls.connection.wants_write()) {
            flags |= PollFlags::POLLOUT;
        }
        loop {
            let timeout = deadline.map(|at| at.saturating_duration_since(Instant::now()).into());
            match ppoll(&mut [PollFd::new(self.stream.as_fd(), flags)], timeout, None) {
                Err(Errno::EINTR) => {}
                outcome => return Ok(outcome.map(drop)?),
            }
        }
    }

    /// Ends the output in good order, as far as that takes no waiting.
    pub(crate) fn end_output(&mut self) {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            tls.connection.send_close_notify();
            _ = self.flush();
        }
        _ = self.stream.shutdown(Shutdown::Write);
    }

    /// Readies the socket to be closed.
    pub(crate) fn finish(&mut self, scratch: &mut [u8]) {
        const READS_MAX: usize = 16;
        #[cfg(feature = "tls")]
        if self.tls.is_some() {
            self.end_output();
        }
        // Closing a socket with unread input resets it, and the peer loses what is in flight.
        _ = (0..READS_MAX).find(|_| !matches!(self.stream.read(scratch), Ok(1..)));
    }
}

impl Write for Transport {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.write(&self.stream, slices);
        }
        match slices {
            [only] => QuietWriter::new(&self.stream).write(only),
            several => QuietWriter::new(&self.stream).write_vectored(several),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.flush(&self.stream);
        }
        Ok(())
    }
}
