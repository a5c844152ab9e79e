//! Connects many clients that only subscribe. The library's client would wait for each in turn.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem;
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use socket2::{Domain, Socket, Type};

use crate::testbed::SET_UP_TIMEOUT;

/// All that a client says. Each subscription is a subject, perhaps with a queue group after it.
pub fn subscribing_to(subscriptions: impl Iterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    let mut bytes = b"CONNECT {\"verbose\":false}\r\n".to_vec();
    for (sid, subscription) in subscriptions.enumerate() {
        bytes.extend([b"SUB ", subscription.as_ref(), format!(" {sid}\r\n").as_bytes()].concat());
    }
    bytes.extend(b"PING\r\n");
    bytes
}

/// Connects all at once, and returns when each has its PONG.
pub fn connect_all(
    server: SocketAddr,
    handshakes: &[Vec<u8>],
    receive_buffer_bytes: Option<usize>,
) -> Result<Vec<TcpStream>> {
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(handshakes.len()));
    let mut clients = Vec::new();
    for (number, handshake) in handshakes.iter().enumerate() {
        let mut socket = open(server, receive_buffer_bytes)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        poll.registry().register(&mut socket, Token(number), interest)?;
        clients.push(PendingClient { socket, unsent: handshake, heard: Vec::new() });
    }
    let (mut waiting, started) = (clients.len(), Instant::now());
    while waiting > 0 {
        ensure!(started.elapsed() < SET_UP_TIMEOUT, "{waiting} clients never got their PONG");
        poll.poll(&mut events, Some(SET_UP_TIMEOUT))?;
        for Token(number) in events.iter().map(|event| event.token()) {
            let client = &mut clients[number];
            if client.exchange().with_context(|| format!("connecting client {number}"))? {
                poll.registry().deregister(&mut client.socket)?;
                waiting -= 1;
            }
        }
    }
    Ok(clients.into_iter().map(|client| client.socket).collect())
}

fn open(server: SocketAddr, receive_buffer_bytes: Option<usize>) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(server), Type::STREAM.nonblocking(), None)?;
    // Once connected, it would have offered a window that a smaller buffer cannot honour.
    if let Some(bytes) = receive_buffer_bytes {
        socket.set_recv_buffer_size(bytes)?;
    }
    match socket.connect(&server.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(TcpStream::from_std(socket.into())),
    }
}

struct PendingClient<'a> {
    socket: TcpStream,
    unsent: &'a [u8],
    heard: Vec<u8>,
}

impl PendingClient<'_> {
    /// Writes and reads what it can. Returns whether the PONG has come.
    fn exchange(&mut self) -> Result<bool> {
        while !self.unsent.is_empty()
            && let Some(bytes) = unless_blocked(self.socket.write(self.unsent))?
        {
            self.unsent = &self.unsent[bytes..];
        }
        let has_ended = unless_blocked(self.socket.read_to_end(&mut self.heard))?.is_some();
        // No payload of this workload can be taken for either line.
        if let Some(start) = memmem::find(&self.heard, b"\r\n-ERR") {
            let line = self.heard[start + 2..].split(|byte| *byte == b'\r').next();
            bail!("the server said {}", line.unwrap_or_default().escape_ascii());
        }
        ensure!(!has_ended, "the server closed the connection");
        Ok(memmem::find(&self.heard, b"\r\nPONG\r\n").is_some())
    }
}

fn unless_blocked<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        outcome => outcome.map(Some),
    }
}
