//! Sends messages to a server's MoldUDP64 feed.

use std::io::{self, IoSlice};
use std::str::FromStr;

use labelcast::{Feed, FeedSendError, FeedSender};
use socket2::{MsgHdr, Socket};

use super::mold::{self, Packer};

/// How much longer IPv6's header is than IPv4's.
const IPV6_EXTRA_BYTES: usize = 20;

/// A feed that the load can be sent to. A group is on loopback unless the URL says otherwise.
#[derive(Clone, Debug)]
pub struct FeedTarget(Feed);

impl FromStr for FeedTarget {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        let parse = |url: &str| url.parse::<Feed>().map_err(|error| error.to_string());
        let feed = parse(url)?;
        let (place, options) = url.split_once('?').unwrap_or((url, ""));
        let has = |prefix| options.split('&').any(|option| option.starts_with(prefix));
        if !url.starts_with("mold://") || has("label=") {
            return Err("bench sends only to a mold:// feed without a label template".to_owned());
        }
        if feed.address().ip().is_multicast() && !has("iface=") {
            return parse(&format!("{place}?iface=lo&{options}")).map(Self);
        }
        Ok(Self(feed))
    }
}

/// One MoldUDP64 session. The library's sender makes a system call for each datagram, which is
/// too slow to saturate a server.
pub struct MoldSender {
    socket: Socket,
    packer: Packer,
}

impl MoldSender {
    /// Multicast gets a TTL of 0, so that the load never reaches a wire.
    pub fn open(FeedTarget(feed): &FeedTarget) -> Result<Self, FeedSendError> {
        let socket = FeedSender::builder(feed).ttl(0).open_socket()?.into();
        let extra_bytes = if feed.address().is_ipv6() { IPV6_EXTRA_BYTES } else { 0 };
        Ok(Self { socket, packer: Packer::new(mold::DATAGRAM_BYTES - extra_bytes) })
    }

    /// Puts no more than this many messages in a datagram.
    pub fn per_datagram(mut self, messages: u16) -> Self {
        self.packer.per_datagram = messages;
        self
    }

    /// Queues a message.
    #[inline]
    pub fn push(&mut self, label: &[u8], payload: &[u8]) -> io::Result<()> {
        self.packer.push(label, payload)
    }

    /// Sends what is queued, many datagrams to a system call where their sizes allow.
    pub fn send(&mut self) -> io::Result<()> {
        for (train, segment_bytes) in self.packer.trains() {
            if train.len() == segment_bytes {
                self.socket.send(train)?;
            } else {
                let (buffers, control) = ([IoSlice::new(train)], Segmentation::at(segment_bytes));
                let header = MsgHdr::new().with_buffers(&buffers);
                self.socket.sendmsg(&header.with_control(bytemuck::bytes_of(&control)), 0)?;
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

/// The control message that has the kernel cut one write into datagrams: a `cmsghdr` and a `u16`.
#[derive(Clone, Copy, bytemuck::NoUninit)]
#[repr(C)]
struct Segmentation {
    length: usize,
    level: libc::c_int,
    kind: libc::c_int,
    segment_bytes: u16,
    padding: [u16; 3],
}

impl Segmentation {
    fn at(segment_bytes: usize) -> Self {
        Self {
            length: std::mem::offset_of!(Self, padding),
            level: libc::SOL_UDP,
            kind: libc::UDP_SEGMENT,
            segment_bytes: segment_bytes as u16,
            padding: [0; 3],
        }
    }
}
