//! A connection's socket, with any layers on it: TLS, WebSocket, or shared memory. No call blocks.

use std::io::{self, IoSlice, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

use super::shared_output::SharedOutput;
#[cfg(feature = "tls")]
use super::tls::Session;
use super::websocket::{Role, WebSocket, Wire};
use super::{Endpoint, TlsError};
use crate::ring::{NewSegment, PipeWriter};
use crate::sys::shared::MemoryFile;
use crate::sys::tcp::QuietWriter;

pub(crate) struct Transport {
    /// A local one is a Unix socket, which takes the same calls but for TCP's options and addresses.
    pub(crate) stream: TcpStream,
    is_local: bool,
    /// Where the output goes, in place of the socket.
    shared: Option<Box<SharedOutput>>,
    #[cfg(feature = "tls")]
    tls: Option<Box<Session>>,
    websocket: Option<Box<WebSocket>>,
}

/// The socket, with TLS if it has that.
struct Socket<'a> {
    stream: &'a TcpStream,
    #[cfg(feature = "tls")]
    tls: Option<&'a mut Session>,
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
            is_local: false,
            shared: None,
            #[cfg(feature = "tls")]
            tls: None,
            websocket: None,
        }
    }

    /// Takes a Unix socket that is connected, and does not block.
    pub(super) fn local(socket: OwnedFd) -> Self {
        Self { is_local: true, ..Self::new(TcpStream::from_std(socket.into())) }
    }

    pub(crate) fn is_local(&self) -> bool {
        self.is_local
    }

    /// Gives a local client a segment, to which all later output goes.
    pub(crate) fn share(&mut self, segment: NewSegment, liveness: &MemoryFile) -> io::Result<()> {
        self.shared = Some(Box::new(SharedOutput::offer(&self.stream, segment, liveness)?));
        Ok(())
    }

    #[inline]
    pub(crate) fn shared_pipe(&mut self) -> Option<&mut PipeWriter> {
        self.shared.as_mut().map(|shared| &mut shared.pipe)
    }

    /// Follows the writes to shared memory, whether the worker or a producer made them.
    #[inline]
    pub(crate) fn wake_client(&mut self) {
        self.shared.iter_mut().for_each(|shared| shared.wake_client(&self.stream));
    }

    /// Has a worker's poll report input, and room for output.
    pub(crate) fn register(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        let Some(shared) = &self.shared else {
            let interest = Interest::READABLE | Interest::WRITABLE;
            return registry.register(&mut self.stream, token, interest);
        };
        // Otherwise each wake-up that the client reads would wake its worker in turn.
        registry.register(&mut self.stream, token, Interest::READABLE)?;
        shared.register(registry, token)
    }

    pub(crate) fn deregister(&mut self, registry: &Registry) {
        _ = registry.deregister(&mut self.stream);
        self.shared.iter().for_each(|shared| _ = shared.deregister(registry));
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

    /// For a server that has been silent for its [`greeting_wait`](Endpoint::greeting_wait), and so
    /// may begin with TLS. Returns whether TLS has started. If the server was only slow, its first
    /// line is still read in the clear, and the handshake is then [unfinished](Self::is_handshaking).
    pub(crate) fn guess_tls(
        &mut self,
        server: &Endpoint,
        read_ahead_bytes: usize,
    ) -> Result<bool, TlsError> {
        if !self.stream.peek(&mut [0]).is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock) {
            return Ok(false);
        }
        match self.dial_tls(server, read_ahead_bytes) {
            Err(error) if server.requires_tls => return Err(error),
            // With nobody to trust, it can only hope for a greeting.
            _ => {}
        }
        #[cfg(feature = "tls")]
        self.tls.iter_mut().for_each(|tls| tls.allow_clear_greeting());
        Ok(self.is_encrypted())
    }

    /// Frames all that follows, once the HTTP exchange is over.
    pub(crate) fn start_websocket(&mut self, role: Role) {
        self.websocket = Some(Box::new(WebSocket::new(role)));
    }

    pub(crate) fn is_websocket(&self) -> bool {
        self.websocket.is_some()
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

    /// Fails with `Interrupted` if it should be called again, and `InvalidData` if TLS has failed
    /// or a frame is [faulty](super::FrameFault).
    pub(crate) fn read(&mut self, space: &mut [u8]) -> io::Result<Received> {
        let received = match self.layers() {
            (mut socket, Some(websocket)) => websocket.read(&mut socket, space)?,
            (mut socket, None) => socket.receive(space)?,
        };
        if let Some(shared) = &mut self.shared {
            shared.note_input()?;
        }
        Ok(received)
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
        if self.websocket.as_ref().is_some_and(|websocket| websocket.holds_output()) {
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
        if let Some(websocket) = &mut self.websocket {
            websocket.close();
            _ = self.flush();
        }
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            tls.connection.send_close_notify();
            _ = self.flush();
        }
        self.shared_pipe().into_iter().for_each(PipeWriter::close);
        _ = self.stream.shutdown(Shutdown::Write);
    }

    /// Readies the socket to be closed.
    pub(crate) fn finish(&mut self, scratch: &mut [u8]) {
        const READS_MAX: usize = 16;
        if self.is_encrypted() || self.is_websocket() {
            self.end_output();
        }
        // Closing a socket with unread input resets it, and the peer loses what is in flight.
        _ = (0..READS_MAX).find(|_| !matches!(self.stream.read(scratch), Ok(1..)));
    }

    #[inline]
    fn layers(&mut self) -> (Socket<'_>, Option<&mut WebSocket>) {
        let socket = Socket {
            stream: &self.stream,
            #[cfg(feature = "tls")]
            tls: self.tls.as_deref_mut(),
        };
        (socket, self.websocket.as_deref_mut())
    }
}

impl Write for Transport {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        if let Some(shared) = &mut self.shared {
            return shared.write(slices);
        }
        match self.layers() {
            (mut socket, Some(websocket)) => websocket.write(&mut socket, slices),
            (mut socket, None) => socket.write_vectored(slices),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self.layers() {
            (mut socket, Some(websocket)) => websocket.flush(&mut socket),
            (mut socket, None) => socket.flush(),
        }
    }
}

impl Wire for Socket<'_> {
    fn receive(&mut self, space: &mut [u8]) -> io::Result<Received> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.read(self.stream, space);
        }
        let bytes = self.stream.read(space)?;
        Ok(Received { bytes, is_drained: bytes < space.len() })
    }
}

impl Write for Socket<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    #[inline]
    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.write(self.stream, slices);
        }
        match slices {
            [only] => QuietWriter::new(self.stream).write(only),
            several => QuietWriter::new(self.stream).write_vectored(several),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.flush(self.stream);
        }
        Ok(())
    }
}
