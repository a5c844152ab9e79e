//! Writes MoldUDP64 packets and re-requests, and reads them back for a sender.

use super::mold::{COUNT_AT, END_OF_SESSION, HEADER_BYTES, SEQUENCE_AT};
use super::{MoldSession, Packet};

const LENGTH_BYTES: usize = size_of::<u16>();

/// Numbers messages, and gathers them into one packet at a time.
#[derive(Debug)]
pub(crate) struct MoldPacker {
    session: MoldSession,
    /// Room for the header, then the messages so far.
    packet: Vec<u8>,
    packet_bytes_max: usize,
    first: u64,
    count: u16,
}

impl MoldPacker {
    /// What a packet adds to a lone message.
    pub(crate) const OVERHEAD_BYTES: usize = HEADER_BYTES + LENGTH_BYTES;

    /// What a datagram holds over IPv4.
    pub(crate) const PACKET_BYTES_CEILING: u16 = 65_507;

    /// A size that fits in a `u16` also keeps every length and count in range.
    pub(crate) fn new(session: MoldSession, first: u64, packet_bytes_max: u16) -> Self {
        let mut packet = Vec::with_capacity(packet_bytes_max.into());
        packet.resize(HEADER_BYTES, 0);
        Self { session, packet, packet_bytes_max: packet_bytes_max.into(), first, count: 0 }
    }

    /// A message that is alone in its packet may make it longer than the others are.
    pub(crate) fn has_room(&self, message_bytes: usize) -> bool {
        let bytes = self.packet.len() + LENGTH_BYTES + message_bytes;
        bytes <= self.packet_bytes_max
            || self.count == 0 && bytes <= Self::PACKET_BYTES_CEILING.into()
    }

    /// Leaves numbers out after the last packet, and returns the next.
    pub(crate) fn skip(&mut self, numbers: u32) -> u64 {
        assert_eq!(self.count, 0);
        self.first += u64::from(numbers);
        self.first
    }

    /// Adds the message that is these parts end to end. There must be room for it.
    pub(crate) fn push(&mut self, parts: &[&[u8]]) {
        let message_bytes = parts.iter().map(|part| part.len()).sum();
        assert!(self.has_room(message_bytes));
        self.packet.extend_from_slice(&(message_bytes as u16).to_be_bytes());
        parts.iter().for_each(|part| self.packet.extend_from_slice(part));
        self.count += 1;
    }

    /// Hands over the packet, unless it is empty, with the number of the message after it, and
    /// starts the next.
    pub(crate) fn take<T>(&mut self, send: impl FnOnce(&[u8], u64) -> T) -> Option<T> {
        if self.count == 0 {
            return None;
        }
        let header = header(self.session, self.first, self.count);
        self.packet[..HEADER_BYTES].copy_from_slice(&header);
        self.first += u64::from(std::mem::take(&mut self.count));
        let outcome = send(&self.packet, self.first);
        self.packet.truncate(HEADER_BYTES);
        Some(outcome)
    }
}

/// A re-request for `count` messages, from `first` on. It has the shape of a packet's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MoldRequest {
    pub session: MoldSession,
    pub first: u64,
    pub count: u16,
}

impl MoldRequest {
    /// One more would read as the end of a session.
    pub(crate) const COUNT_MAX: u16 = 0xFFFE;

    pub(crate) fn parse(datagram: &[u8]) -> Option<Self> {
        let (&session, rest) = datagram.split_first_chunk()?;
        let (&first, count) = rest.split_first_chunk()?;
        let count = u16::from_be_bytes(count.try_into().ok()?);
        (1..=Self::COUNT_MAX).contains(&count).then(|| Self {
            session,
            first: u64::from_be_bytes(first),
            count,
        })
    }

    pub(crate) fn to_bytes(self) -> [u8; HEADER_BYTES] {
        header(self.session, self.first, self.count)
    }
}

/// One packet of these messages.
#[cfg(test)]
pub(crate) fn pack(
    session: MoldSession,
    first: u64,
    messages: impl IntoIterator<Item: AsRef<[u8]>>,
) -> Vec<u8> {
    let mut packer = MoldPacker::new(session, first, u16::MAX);
    messages.into_iter().for_each(|message| packer.push(&[message.as_ref()]));
    packer.take(|packet, _| packet.to_vec()).unwrap()
}

/// The messages of a packet that a packer made, each with its number.
pub(crate) fn unpack(packet: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    let Packet { first, end, mut body, .. } = Packet::mold(packet).expect("a packer made it");
    (first..end).map_while(move |number| Some((number, body.next_message()?)))
}

pub(crate) fn heartbeat(session: MoldSession, next: u64) -> [u8; HEADER_BYTES] {
    header(session, next, 0)
}

pub(crate) fn end_of_session(session: MoldSession, next: u64) -> [u8; HEADER_BYTES] {
    header(session, next, END_OF_SESSION)
}

fn header(session: MoldSession, first: u64, count: u16) -> [u8; HEADER_BYTES] {
    let mut header = [0; HEADER_BYTES];
    header[..SEQUENCE_AT].copy_from_slice(&session);
    header[SEQUENCE_AT..COUNT_AT].copy_from_slice(&first.to_be_bytes());
    header[COUNT_AT..].copy_from_slice(&count.to_be_bytes());
    header
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_are_filled_to_the_byte_and_numbered_by_message() {
        let mut packer = MoldPacker::new(*b"SESSION   ", 1, 27);
        packer.push(&[b"a", b" ", b"b"]);
        assert!(packer.has_room(0) && !packer.has_room(1));
        packer.push(&[]);

        let copy = |packet: &[u8], next| (packet.to_vec(), next);
        let expected = b"SESSION   \0\0\0\0\0\0\0\x01\0\x02\0\x03a b\0\0";
        assert_eq!(packer.take(copy), Some((expected.to_vec(), 3)));
        assert_eq!(packer.take(copy), None);

        packer.push(&[b"c"]);
        let expected = b"SESSION   \0\0\0\0\0\0\0\x03\0\x01\0\x01c";
        assert_eq!(packer.take(copy), Some((expected.to_vec(), 4)));
    }

    #[test]
    fn a_request_is_exactly_twenty_bytes_and_asks_for_something() {
        let bytes = b"SESSION   \0\0\0\0\0\0\x01\x02\0\x03";
        let request = MoldRequest { session: *b"SESSION   ", first: 258, count: 3 };
        assert_eq!((MoldRequest::parse(bytes), &request.to_bytes()), (Some(request), bytes));
        assert_eq!(MoldRequest::parse(&bytes[..19]), None);
        assert_eq!(MoldRequest::parse(&[&bytes[..], b"x"].concat()), None);
        for count in [0, 0xFFFF] {
            assert_eq!(MoldRequest::parse(&MoldRequest { count, ..request }.to_bytes()), None);
        }
    }
}
