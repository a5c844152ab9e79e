//! Reads MoldUDP64 and IEX-TP packets: a header, then messages that each follow a length.

use super::{Channel, Malformed, Session};

pub(super) const MOLD_HEADER_BYTES: usize = 20;
pub(super) const MOLD_SEQUENCE_AT: usize = 10;
pub(super) const MOLD_COUNT_AT: usize = 18;
/// In place of a count.
pub(super) const MOLD_END_OF_SESSION: u16 = 0xFFFF;

const IEXTP_HEADER_BYTES: usize = 40;
const IEXTP_PROTOCOL_AT: usize = 2;
const IEXTP_CHANNEL_AT: usize = 4;
const IEXTP_SESSION_AT: usize = 8;
const IEXTP_COUNT_AT: usize = 14;
const IEXTP_SEQUENCE_AT: usize = 24;

/// A packet whose header has been checked. Its messages have not.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Packet<'a> {
    pub session: Session,
    /// The number of its first message; in a heartbeat, of the next to be sent.
    pub first: u64,
    /// The number after that of its last message.
    pub end: u64,
    pub ends_session: bool,
    pub body: Body<'a>,
}

impl<'a> Packet<'a> {
    #[inline]
    pub(crate) fn mold(datagram: &'a [u8]) -> Result<Self, Malformed> {
        let (header, bytes) =
            datagram.split_first_chunk::<MOLD_HEADER_BYTES>().ok_or(Malformed::ShortHeader)?;
        let first = u64::from_be_bytes(field(header, MOLD_SEQUENCE_AT));
        let count = u16::from_be_bytes(field(header, MOLD_COUNT_AT));
        let ends_session = count == MOLD_END_OF_SESSION;
        Ok(Self {
            session: Session::mold(&field(header, 0)),
            first,
            end: end_of(first, if ends_session { 0 } else { count })?,
            ends_session,
            body: Body { bytes, big_endian: true },
        })
    }

    #[inline]
    pub(crate) fn iextp(datagram: &'a [u8]) -> Result<Self, Malformed> {
        let (header, bytes) =
            datagram.split_first_chunk::<IEXTP_HEADER_BYTES>().ok_or(Malformed::ShortHeader)?;
        let first = u64::from_le_bytes(field(header, IEXTP_SEQUENCE_AT));
        let id = u32::from_le_bytes(field(header, IEXTP_SESSION_AT));
        let channel = Channel {
            protocol: u16::from_le_bytes(field(header, IEXTP_PROTOCOL_AT)),
            id: u32::from_le_bytes(field(header, IEXTP_CHANNEL_AT)),
        };
        Ok(Self {
            session: Session::IexTp { id, channel },
            first,
            end: end_of(first, u16::from_le_bytes(field(header, IEXTP_COUNT_AT)))?,
            ends_session: false,
            body: Body { bytes, big_endian: false },
        })
    }

    /// Whether it carries no messages. The end of a session counts as a heartbeat.
    #[inline]
    pub(crate) fn is_heartbeat(&self) -> bool {
        self.first == self.end
    }

    /// The number after that of its last whole message, and whether the body ends just there.
    pub(crate) fn check_body(&self) -> (u64, Result<(), Malformed>) {
        let mut body = self.body;
        match (self.first..self.end).find(|_| body.next_message().is_none()) {
            Some(number) => (number, Err(Malformed::ShortMessage)),
            None if body.is_empty() => (self.end, Ok(())),
            None => (self.end, Err(Malformed::TrailingBytes)),
        }
    }

    /// Whether it holds every message that its header promises.
    pub(crate) fn is_intact(&self) -> bool {
        self.check_body().0 == self.end
    }

    /// Whether it is a heartbeat or has one whole message. Anything else may be noise.
    pub(crate) fn is_plausible(&self) -> bool {
        let mut body = self.body;
        self.is_heartbeat() || body.next_message().is_some()
    }
}

/// The part of a packet that is still to be read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Body<'a> {
    pub bytes: &'a [u8],
    pub big_endian: bool,
}

impl<'a> Body<'a> {
    /// Takes the next message, if it is all there.
    #[inline]
    pub(crate) fn next_message(&mut self) -> Option<&'a [u8]> {
        let (&length, rest) = self.bytes.split_first_chunk()?;
        let length =
            if self.big_endian { u16::from_be_bytes(length) } else { u16::from_le_bytes(length) };
        let message;
        (message, self.bytes) = rest.split_at_checked(length.into())?;
        Some(message)
    }

    /// How many whole messages it has.
    pub(crate) fn count(mut self) -> u64 {
        std::iter::from_fn(|| self.next_message()).count() as u64
    }

    /// Splits after this many messages.
    pub(crate) fn split(self, messages: u64) -> (Self, Self) {
        let mut rest = self;
        (0..messages).for_each(|_| _ = rest.next_message());
        (Self { bytes: &self.bytes[..self.bytes.len() - rest.bytes.len()], ..self }, rest)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }
}

#[inline]
fn field<const BYTES: usize>(header: &[u8], offset: usize) -> [u8; BYTES] {
    *header[offset..].first_chunk().expect("the field is inside the header")
}

#[inline]
fn end_of(first: u64, count: u16) -> Result<u64, Malformed> {
    first.checked_add(count.into()).ok_or(Malformed::SequenceOverflow)
}
