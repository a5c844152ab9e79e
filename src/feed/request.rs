//! A MoldUDP64 re-request, which has the shape of a packet's header.

use super::MoldSession;
use super::packet::{MOLD_COUNT_AT, MOLD_HEADER_BYTES, MOLD_SEQUENCE_AT};

/// Asks for `count` messages of a session, from `first` on.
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

    pub(crate) fn to_bytes(self) -> [u8; MOLD_HEADER_BYTES] {
        let mut bytes = [0; MOLD_HEADER_BYTES];
        bytes[..MOLD_SEQUENCE_AT].copy_from_slice(&self.session);
        bytes[MOLD_SEQUENCE_AT..MOLD_COUNT_AT].copy_from_slice(&self.first.to_be_bytes());
        bytes[MOLD_COUNT_AT..].copy_from_slice(&self.count.to_be_bytes());
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
