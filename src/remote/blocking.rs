//! Makes the calls of a transport wait, for as long as the client has chosen.

use std::io::{self, ErrorKind, Write};
use std::time::{Duration, Instant};

use mio::Interest;
use socket2::SockRef;

use super::Error;
use super::shared_input::SharedInput;
use crate::net::{Endpoint, Progress, Received, Role, Transport, upgrade};

/// A client has one connection, and can afford a buffer that saves system calls.
const TLS_READ_AHEAD_BYTES: usize = 64 << 10;

/// What a read or a write does when the server is not ready for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wait {
    /// It returns at once, for use in an event loop.
    Never,
    /// It blocks for this long. `Duration::MAX` is for ever.
    UpTo(Duration),
}

pub(super) struct BlockingTransport {
    pub(super) inner: Transport,
    /// Where the input comes from, in place of the socket.
    pub(super) shared: Option<Box<SharedInput>>,
    wait: Wait,
    /// The kernel does the waiting, and a call that would block has waited already.
    socket_blocks: bool,
}

impl BlockingTransport {
    pub(super) fn new(inner: Transport, wait: Wait) -> Self {
        Self { inner, shared: None, wait, socket_blocks: false }
    }

    /// Call only once TLS is settled. A socket in the clear then blocks by itself, which saves two
    /// system calls for each message that is waited for. TLS and shared memory need one that
    /// never blocks.
    pub(super) fn set_wait(&mut self, wait: Wait) -> io::Result<()> {
        let blocks = wait != Wait::Never && !self.inner.is_encrypted() && !self.inner.is_local();
        let socket = SockRef::from(&self.inner.stream);
        if blocks
            && (wait != self.wait || !self.socket_blocks)
            && let Wait::UpTo(timeout) = wait
        {
            // To a socket, a timeout of zero is none.
            let timeout = Some(timeout.max(Duration::from_micros(1)));
            socket.set_read_timeout(timeout)?;
            socket.set_write_timeout(timeout)?;
        }
        if blocks != self.socket_blocks {
            socket.set_nonblocking(!blocks)?;
        }
        (self.wait, self.socket_blocks) = (wait, blocks);
        Ok(())
    }

    /// Shakes hands, or goes on with a guess. All that follows is encrypted.
    pub(super) fn start_tls(&mut self, server: &Endpoint) -> Result<(), Error> {
        if !self.inner.is_encrypted() {
            self.inner.dial_tls(server, TLS_READ_AHEAD_BYTES)?;
        }
        self.retry(Interest::READABLE, Transport::complete_tls)?.ok_or(Error::TimedOut)
    }

    pub(super) fn guess_tls(&mut self, server: &Endpoint) -> Result<(), Error> {
        Ok(self.inner.guess_tls(server, TLS_READ_AHEAD_BYTES).map(drop)?)
    }

    pub(super) fn start_websocket(&mut self, server: &Endpoint) -> Result<(), Error> {
        const TLS_ALERT: u8 = 21;
        let refused = |cause| {
            Error::Refused(format!("no WebSocket, since {cause}; give its websocket_listen"))
        };
        let (request, key) = upgrade::request(&server.to_string()).map_err(refused)?;
        self.inner.write_lines(&request)?;
        // A byte at a time, since the first frame may follow at once.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n")
            && head.len() < upgrade::HEAD_BYTES_MAX
            && head.first().is_none_or(|&first| first == b'H')
        {
            let mut byte = [0];
            self.read(&mut byte)?.ok_or(Error::TimedOut)?;
            head.extend(byte);
        }
        if head.first() == Some(&TLS_ALERT) {
            return Err(Error::Refused("this port begins with TLS; use wss://".to_owned()));
        }
        upgrade::check_response(&head, &key).map_err(refused)?;
        self.inner.start_websocket(Role::Client);
        Ok(())
    }

    /// At least a line, unless `bytes_max` have come without one.
    pub(super) fn read_line(&mut self, bytes_max: usize) -> Result<Vec<u8>, Error> {
        let mut input = Vec::new();
        let read = |inner: &mut Transport| match inner.read_line(&mut input, bytes_max)? {
            Progress::Line => Ok(()),
            Progress::Waiting => Err(ErrorKind::WouldBlock.into()),
            Progress::Interrupted => Err(ErrorKind::Interrupted.into()),
        };
        self.retry(Interest::READABLE, read).map_err(read_error)?.ok_or(Error::TimedOut)?;
        Ok(input)
    }

    /// Returns `None` if the wait ran out.
    pub(super) fn read(&mut self, space: &mut [u8]) -> Result<Option<Received>, Error> {
        match self.retry(Interest::READABLE, |inner| inner.read(space)).map_err(read_error)? {
            Some(Received { bytes: 0, .. }) => Err(Error::Closed),
            received => Ok(received),
        }
    }

    /// Appends to the first `end` bytes of `input`, and returns whether anything came before the wait
    /// ran out. `None` unless the input is shared memory.
    #[inline]
    pub(super) fn read_shared(
        &mut self,
        input: &mut Vec<u8>,
        end: &mut usize,
    ) -> Option<Result<bool, Error>> {
        let shared = self.shared.as_mut()?;
        input.truncate(*end);
        let outcome = shared.read(&mut self.inner, self.wait, input);
        *end = input.len();
        Some(outcome)
    }

    /// Returns `None` if the wait ran out.
    pub(super) fn write(&mut self, bytes: &[u8]) -> io::Result<Option<usize>> {
        self.retry(Interest::WRITABLE, |inner| inner.write(bytes))
    }

    /// Sends what TLS holds back. Returns false if the wait ran out.
    pub(super) fn flush(&mut self) -> io::Result<bool> {
        Ok(self.retry(Interest::WRITABLE, Transport::flush)?.is_some())
    }

    fn retry<T>(
        &mut self,
        interest: Interest,
        mut call: impl FnMut(&mut Transport) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        let mut began = None;
        loop {
            match call(&mut self.inner) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome.map(Some),
            }
            let Wait::UpTo(timeout) = self.wait else { return Ok(None) };
            let began = *began.get_or_insert_with(Instant::now);
            if self.socket_blocks || began.elapsed() >= timeout {
                return Ok(None);
            }
            // The call follows even a wait that ran out. A socket is reported writable only once a
            // third of its buffer is free, and a slow server frees less.
            self.inner.wait(interest, began.checked_add(timeout))?;
        }
    }
}

/// NATS frames carry their lengths, so TLS that is cut off cannot pass for a whole stream.
fn read_error(error: io::Error) -> Error {
    if error.kind() == ErrorKind::UnexpectedEof { Error::Closed } else { error.into() }
}

impl Drop for BlockingTransport {
    /// Without the farewell of TLS or WebSocket, a server would log the end as an error.
    fn drop(&mut self) {
        if self.inner.is_encrypted() || self.inner.is_websocket() {
            self.inner.end_output();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::TcpListener;

    use super::*;
    use crate::net::connect_to_any;

    #[test]
    fn a_write_goes_on_if_the_server_has_made_any_room() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        // Fixed buffers, so that the server's one read frees less than a third.
        SockRef::from(&listener).set_recv_buffer_size(16 << 10).unwrap();
        let addresses = [listener.local_addr().unwrap()];
        let inner = connect_to_any(&addresses, Duration::from_secs(60), Transport::connect);
        let wait = Wait::UpTo(Duration::from_millis(200));
        let mut transport = BlockingTransport::new(inner.unwrap(), wait);
        SockRef::from(&transport.inner.stream).set_send_buffer_size(200 << 10).unwrap();
        let (mut server, _) = listener.accept().unwrap();
        let mut bytes = vec![0; 64 << 10];
        while transport.write(&bytes).unwrap().is_some() {}
        // Acknowledgements may have made room during the last wait.
        while transport.inner.write(&bytes).is_ok() {}

        // The server reads once, while the write is held up.
        let mut has_read = false;
        let written = transport.retry(Interest::WRITABLE, |inner| {
            let written = inner.write(&bytes);
            if !std::mem::replace(&mut has_read, true) {
                server.read_exact(&mut bytes)?;
            }
            written
        });
        assert!(written.unwrap().is_some());
    }
}
