//! The socket of one line, which is opened again if its interface is replaced.

use std::io::{self, ErrorKind};
use std::net::UdpSocket;
use std::time::{Duration, Instant};

use crate::sys::udp::{self, Endpoint};

/// Listing the interfaces costs too much to do for each datagram of a line that is down.
const REOPEN_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct LineSocket {
    socket: UdpSocket,
    endpoint: Endpoint,
    ttl: u8,
    last_reopening: Option<Instant>,
}

impl LineSocket {
    pub(super) fn open(endpoint: &Endpoint, ttl: u8) -> io::Result<Self> {
        let socket = udp::open_sender(endpoint, ttl)?;
        Ok(Self { socket, endpoint: endpoint.clone(), ttl, last_reopening: None })
    }

    pub(super) fn send(&mut self, datagram: &[u8]) -> io::Result<()> {
        match self.send_once(datagram) {
            Err(error) if udp::is_interface_error(&error) && self.reopen() => {
                self.send_once(datagram)
            }
            outcome => outcome,
        }
    }

    fn send_once(&self, datagram: &[u8]) -> io::Result<()> {
        loop {
            match self.socket.send_to(datagram, self.endpoint.address) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => return outcome.map(drop),
            }
        }
    }

    /// Returns whether there is a new socket.
    #[cold]
    fn reopen(&mut self) -> bool {
        if self.last_reopening.is_some_and(|time| time.elapsed() < REOPEN_INTERVAL) {
            return false;
        }
        self.last_reopening = Some(Instant::now());
        udp::reopen_sender(&self.endpoint, self.ttl).map(|socket| self.socket = socket).is_some()
    }
}
