//! The sockets of a replay. Each is connected to `--to`, so nothing can go anywhere else.

use std::io::ErrorKind::{ConnectionRefused, Interrupted};
use std::net::{SocketAddr, UdpSocket};

use anyhow::{Context, Result};
use labelcast::FeedSenderBuilder;
use labelcast::tooling::capture::Datagram;

/// Further senders share sockets with these.
const SENDERS_MAX: usize = 256;
/// Of one datagram's sends in a row.
const FAILURES_MAX: usize = 256;

/// Each sender in the capture gets a port of its own. Were two to share one, receivers would take
/// the second's session for a restart of the first.
pub struct Sockets {
    builder: FeedSenderBuilder,
    senders: Vec<SocketAddr>,
    /// For each sender, a socket for each line.
    lines: Vec<Vec<UdpSocket>>,
}

impl Sockets {
    /// Opens the first sender's sockets at once, so that a bad destination fails early.
    pub fn open(builder: FeedSenderBuilder) -> Result<Self> {
        let lines = vec![open_lines(&builder)?];
        Ok(Self { builder, senders: Vec::new(), lines })
    }

    pub fn send(&mut self, datagram: &Datagram<'_>) -> Result<()> {
        let index = self.index_of(datagram.source);
        if index == self.lines.len() {
            self.lines.push(open_lines(&self.builder)?);
        }
        self.lines[index].iter().try_for_each(|socket| send(socket, datagram.payload))
    }

    fn index_of(&mut self, sender: SocketAddr) -> usize {
        match self.senders.iter().position(|&known| known == sender) {
            Some(index) => index,
            None if self.senders.len() == SENDERS_MAX => usize::from(sender.port()) % SENDERS_MAX,
            None => {
                self.senders.push(sender);
                self.senders.len() - 1
            }
        }
    }
}

fn open_lines(builder: &FeedSenderBuilder) -> Result<Vec<UdpSocket>> {
    Ok([builder.open_socket()?].into_iter().chain(builder.open_b_socket()?).collect())
}

fn send(socket: &UdpSocket, payload: &[u8]) -> Result<()> {
    let mut failures = 0;
    loop {
        match socket.send(payload) {
            // An ICMP error is about an earlier datagram, and a feed does not care who listens. It
            // is reported once, where a fault of this host's comes every time.
            Err(error) if matches!(error.kind(), ConnectionRefused | Interrupted) => {}
            Err(_) if failures < FAILURES_MAX => failures += 1,
            outcome => {
                let cannot_send = || format!("cannot send a datagram of {} bytes", payload.len());
                return outcome.map(drop).with_context(cannot_send);
            }
        }
    }
}
