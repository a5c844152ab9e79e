//! Sends messages to a server's MoldUDP64 feed.

use std::io::{self, IoSlice};
use std::net::UdpSocket;
use std::os::fd::AsRawFd;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use super::mold::{self, Packer};
use crate::{Feed, FeedSendError, FeedSender};

/// How much longer IPv6's header is than IPv4's.
const IPV6_EXTRA_BYTES: usize = 20;

/// One MoldUDP64 session. Multicast gets a TTL of 0, so that the load never reaches a wire.
///
/// [`FeedSender`] makes a system call for each datagram, which is too slow to saturate a server,
/// and cannot be told to lose one.
pub struct MoldSender {
    /// Line A's, and perhaps line B's.
    sockets: Vec<UdpSocket>,
    packer: Packer,
}

impl MoldSender {
    /// Sends on line A alone, in datagrams that fit an Ethernet frame.
    pub fn open(feed: &Feed) -> Result<Self, FeedSendError> {
        let sockets = vec![FeedSender::builder(feed).ttl(0).open_socket()?];
        let extra_bytes = if feed.address().is_ipv6() { IPV6_EXTRA_BYTES } else { 0 };
        Ok(Self { sockets, packer: Packer::new(mold::DATAGRAM_BYTES - extra_bytes) })
    }

    /// Sends on each line that the feed has, in datagrams of up to `datagram_bytes`.
    pub fn open_lines(feed: &Feed, datagram_bytes: usize) -> Result<Self, FeedSendError> {
        let builder = FeedSender::builder(feed).ttl(0);
        let sockets = [builder.open_socket()?].into_iter().chain(builder.open_b_socket()?);
        Ok(Self { sockets: sockets.collect(), packer: Packer::new(datagram_bytes) })
    }

    /// Puts no more than this many messages in a datagram.
    pub fn per_datagram(mut self, messages: u16) -> Self {
        self.packer.per_datagram = messages;
        self
    }

    /// The name of its session.
    pub fn session(&self) -> &[u8] {
        &self.packer.session
    }

    /// Queues a message.
    #[inline]
    pub fn push(&mut self, label: &[u8], payload: &[u8]) -> io::Result<()> {
        self.packer.push(label, payload)
    }

    /// Sends what is queued, many datagrams to a system call where their sizes allow.
    pub fn send(&mut self) -> io::Result<()> {
        self.send_on([true; 2])
    }

    /// The same, but what is queued is lost on line A or B if its entry is false.
    pub fn send_on(&mut self, lines: [bool; 2]) -> io::Result<()> {
        for (batch, segment_bytes) in self.packer.gso_batches() {
            for (socket, _) in self.sockets.iter().zip(lines).filter(|(_, carries)| *carries) {
                send_segmented(socket, batch, segment_bytes)?;
            }
        }
        self.packer.clear();
        Ok(())
    }

    /// Tells the receiver that nothing more will come.
    pub fn end_session(&mut self) -> io::Result<()> {
        self.packer.end_session();
        self.send()
    }
}

/// Has the kernel cut `batch` into datagrams of `segment_bytes`.
fn send_segmented(socket: &UdpSocket, batch: &[u8], segment_bytes: usize) -> io::Result<usize> {
    if batch.len() == segment_bytes {
        return socket.send(batch);
    }
    let (buffers, segment_bytes) = ([IoSlice::new(batch)], segment_bytes as u16);
    let control = [ControlMessage::UdpGsoSegments(&segment_bytes)];
    Ok(sendmsg::<()>(socket.as_raw_fd(), &buffers, &control, MsgFlags::empty(), None)?)
}
