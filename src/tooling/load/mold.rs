//! Packs messages into MoldUDP64 datagrams.

use std::{io, iter};

/// What fits in an Ethernet frame over IPv4.
pub const DATAGRAM_BYTES: usize = 1472;
/// What fits in UDP, and so in one segmented write.
pub const UDP_MAX_BYTES: usize = 65_507;
/// The most datagrams that every kernel with `UDP_SEGMENT` takes in one write.
const SEGMENTS_MAX: usize = 64;
const HEADER_BYTES: usize = 20;
const END_OF_SESSION: u16 = 0xFFFF;

/// Datagrams that wait to be sent, end to end in one buffer.
pub struct Packer {
    pub(super) session: [u8; 10],
    next_sequence: u64,
    datagram_max_bytes: usize,
    /// The most messages that share a datagram.
    pub per_datagram: u16,
    bytes: Vec<u8>,
    /// Of each datagram in `bytes`.
    lengths: Vec<usize>,
    /// In the last datagram.
    count: u16,
}

impl Packer {
    /// Starts a session that no receiver has seen.
    pub fn new(datagram_max_bytes: usize) -> Self {
        Self {
            session: std::array::from_fn(|_| fastrand::alphanumeric() as u8),
            next_sequence: 1,
            datagram_max_bytes,
            per_datagram: u16::MAX,
            bytes: Vec::new(),
            lengths: Vec::new(),
            count: 0,
        }
    }

    /// Adds `LABEL PAYLOAD`. A message that is too large to share a datagram gets its own.
    #[inline]
    pub fn push(&mut self, label: &[u8], payload: &[u8]) -> io::Result<()> {
        let message_bytes = label.len() + 1 + payload.len();
        let block_bytes = 2 + message_bytes;
        if HEADER_BYTES + block_bytes > UDP_MAX_BYTES {
            let cause = format!("{message_bytes} bytes do not fit in a datagram; lower --payload");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        if self.count >= self.per_datagram
            || self.lengths.last().is_none_or(|open| open + block_bytes > self.datagram_max_bytes)
        {
            self.open_datagram(0);
        }
        for part in [&(message_bytes as u16).to_be_bytes(), label, b" ", payload] {
            self.bytes.extend_from_slice(part);
        }
        self.next_sequence += 1;
        self.count += 1;
        let length = self.lengths.last_mut().expect("a datagram is open");
        *length += block_bytes;
        let header_end = self.bytes.len() - *length + HEADER_BYTES;
        self.bytes[header_end - 2..header_end].copy_from_slice(&self.count.to_be_bytes());
        Ok(())
    }

    /// Adds the datagram that tells receivers that the session is over.
    pub fn end_session(&mut self) {
        self.open_datagram(END_OF_SESSION);
    }

    fn open_datagram(&mut self, count: u16) {
        self.bytes.extend_from_slice(&self.session);
        self.bytes.extend_from_slice(&self.next_sequence.to_be_bytes());
        self.bytes.extend_from_slice(&count.to_be_bytes());
        self.lengths.push(HEADER_BYTES);
        self.count = count;
    }

    /// The datagrams, in batches that `UDP_SEGMENT` can cut apart again, each with the length to
    /// cut at: within a batch all are equally long, except that the last may be shorter.
    pub fn gso_batches(&self) -> impl Iterator<Item = (&[u8], usize)> {
        let (mut bytes, mut lengths) = (&self.bytes[..], &self.lengths[..]);
        iter::from_fn(move || {
            let &segment_bytes = lengths.first()?;
            // The kernel does not both segment and fragment.
            let room = if segment_bytes > self.datagram_max_bytes {
                1
            } else {
                SEGMENTS_MAX.min(UDP_MAX_BYTES / segment_bytes)
            };
            let next = &lengths[..lengths.len().min(room)];
            let equal = next.iter().take_while(|length| **length == segment_bytes).count();
            let shorter = next.get(equal).is_some_and(|length| *length < segment_bytes);
            let taken = lengths.split_off(..equal + usize::from(shorter))?;
            Some((bytes.split_off(..taken.iter().sum())?, segment_bytes))
        })
    }

    /// Forgets the datagrams, once they are sent.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.lengths.clear();
    }
}

/// Linux charges a socket for the whole allocation behind a datagram, and for its bookkeeping.
pub fn buffer_charge(datagram_bytes: usize) -> usize {
    (datagram_bytes + 512).next_power_of_two() + 512
}

/// How many of these messages, given by their sizes, a socket buffer of `buffer_bytes` holds.
pub fn messages_that_fit(
    sizes: impl Iterator<Item = usize>,
    per_datagram: u16,
    buffer_bytes: usize,
) -> usize {
    let (mut closed_charge, mut open_bytes, mut open_count) = (0, HEADER_BYTES, 0);
    let fitting = sizes.take_while(|size| {
        if open_count == per_datagram || open_bytes + 2 + size > DATAGRAM_BYTES {
            closed_charge += buffer_charge(open_bytes);
            (open_bytes, open_count) = (HEADER_BYTES, 0);
        }
        open_bytes += 2 + size;
        open_count += 1;
        closed_charge + buffer_charge(open_bytes) <= buffer_bytes
    });
    fitting.count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_the_wire_format() {
        let mut packer = Packer { session: *b"SESSION001", ..Packer::new(DATAGRAM_BYTES) };
        packer.push(b"a.b", b"xy").unwrap();
        packer.push(b"c", b"").unwrap();
        packer.end_session();
        let datagrams = [
            &b"SESSION001\0\0\0\0\0\0\0\x01\0\x02\0\x06a.b xy\0\x02c "[..],
            b"SESSION001\0\0\0\0\0\0\0\x03\xff\xff",
        ];
        assert!(packer.gso_batches().flat_map(|(batch, cut)| batch.chunks(cut)).eq(datagrams));
    }

    #[test]
    fn batches_cut_back_into_whole_datagrams() {
        for sizes in [0..=0, 64..=64, 16..=1024, 1000..=5000] {
            let (mut packer, mut rng) = (Packer::new(DATAGRAM_BYTES), fastrand::Rng::with_seed(1));
            for _ in 0..5000 {
                packer.push(b"a", &vec![0; rng.usize(sizes.clone())]).unwrap();
            }
            assert!(packer.gso_batches().all(|(batch, _)| batch.len() <= UDP_MAX_BYTES));
            let mut next_sequence = 1u64;
            for datagram in packer.gso_batches().flat_map(|(batch, cut)| batch.chunks(cut)) {
                assert_eq!(datagram[10..18], next_sequence.to_be_bytes());
                let count = u16::from_be_bytes([datagram[18], datagram[19]]);
                assert!(datagram.len() <= DATAGRAM_BYTES || count == 1);
                let end = (0..count).fold(HEADER_BYTES, |at, _| {
                    at + 2 + usize::from(u16::from_be_bytes([datagram[at], datagram[at + 1]]))
                });
                assert_eq!(end, datagram.len());
                next_sequence += u64::from(count);
            }
            assert_eq!(next_sequence, 5001);
        }
    }

    #[test]
    fn a_datagram_closes_at_its_count() {
        let mut packer = Packer { per_datagram: 2, ..Packer::new(DATAGRAM_BYTES) };
        (0..5).for_each(|_| packer.push(b"a", b"b").unwrap());
        let datagrams = packer.gso_batches().flat_map(|(batch, cut)| batch.chunks(cut));
        let headers: Vec<_> = datagrams.map(|datagram| (datagram[17], datagram[19])).collect();
        assert_eq!(headers, [(1, 2), (3, 2), (5, 1)]);
    }

    #[test]
    fn a_message_must_fit_in_udp() {
        let mut packer = Packer::new(DATAGRAM_BYTES);
        assert!(packer.push(b"a", &vec![0; 65_483]).is_ok());
        assert!(packer.push(b"a", &vec![0; 65_484]).is_err());
    }
}
