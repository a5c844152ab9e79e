//! The name under which a sender numbers its messages.

use std::fmt::Write;
use std::hash::{BuildHasher, RandomState};

use arrayvec::ArrayString;

use super::text::trim_padding;

/// A MoldUDP64 session: opaque bytes, by custom text padded with spaces.
pub(crate) type MoldSession = [u8; 10];

/// Held as integers and not as bytes, so that each packet's is compared in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Session {
    Mold {
        head: u64,
        tail: u16,
    },
    IexTp {
        id: u32,
        channel: Channel,
    },
    /// The server's own, for a feed without numbers.
    Local {
        id: u64,
    },
}

/// One stream of IEX-TP. Several may share a port, a source and even a session's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Channel {
    /// Such as TOPS or DEEP.
    pub protocol: u16,
    pub id: u32,
}

impl Session {
    pub(crate) const BYTES: usize = 12;

    /// A session of the server's own, which no other start of a feed has.
    pub(crate) fn random() -> Self {
        // Unlike `fastrand`, this is seeded by the kernel, so servers that start together differ.
        Self::Local { id: RandomState::new().hash_one(()) }
    }

    /// The kind, a zero, and then the fields. Equal sessions have equal bytes, and none is all zeros.
    #[inline]
    pub(crate) fn to_bytes(self) -> [u8; Self::BYTES] {
        let (kind, short, long) = match self {
            Self::Mold { head, tail } => (1_u8, tail, head),
            Self::IexTp { id, channel } => {
                (2, channel.protocol, u64::from(channel.id) << 32 | u64::from(id))
            }
            Self::Local { id } => (3, 0, id),
        };
        let packed = u128::from(long) << 32 | u128::from(short) << 16 | u128::from(kind);
        *packed.to_le_bytes().first_chunk().expect("12 of 16 bytes")
    }

    #[inline]
    pub(crate) fn mold(bytes: &MoldSession) -> Self {
        let [head @ .., ninth, tenth] = *bytes;
        Self::Mold { head: u64::from_le_bytes(head), tail: u16::from_le_bytes([ninth, tenth]) }
    }

    /// The session as a re-request names it. IEX-TP has no such requests.
    pub(crate) fn mold_bytes(self) -> Option<MoldSession> {
        let Self::Mold { head, tail } = self else { return None };
        (u128::from(tail) << 64 | u128::from(head)).to_le_bytes().first_chunk().copied()
    }

    /// A session can replace only one of the same channel. MoldUDP64 has no channels.
    pub(crate) fn channel(self) -> Option<Channel> {
        let Self::IexTp { channel, .. } = self else { return None };
        Some(channel)
    }

    /// The session as notices show it, in printable ASCII.
    pub(crate) fn text(self, with_channel: bool) -> ArrayString<{ 3 * size_of::<MoldSession>() }> {
        let mut text = ArrayString::new();
        if let Self::IexTp { id, channel } = self {
            let written = match with_channel {
                true => write!(text, "{id}/{:#06x}/{}", channel.protocol, channel.id),
                false => write!(text, "{id}"),
            };
            written.expect("the longest has 28 bytes");
        } else if let Self::Local { id } = self {
            write!(text, "{id:016x}").expect("it has 16 bytes");
        }
        for &byte in trim_padding(&self.mold_bytes().unwrap_or_default()) {
            if matches!(byte, b' '..=b'~') {
                text.push(byte.into());
            } else {
                text.push_str(percent_encoding::percent_encode_byte(byte));
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn different_sessions_have_different_bytes() {
        let iex = |id, protocol, channel| Session::IexTp {
            id,
            channel: Channel { protocol, id: channel },
        };
        let mold = [[0; 10], *b"0123456789", *b"0123456780", *b"1123456789"];
        let others =
            [iex(0, 0, 0), iex(1, 0, 0), iex(0, 1, 0), iex(0, 0, 1), Session::Local { id: 0 }];
        let mut seen = std::collections::HashSet::from([[0; Session::BYTES]]);
        for session in mold.iter().map(Session::mold).chain(others) {
            assert!(seen.insert(session.to_bytes()), "{session:?}");
        }
        assert_ne!(Session::random(), Session::random());
    }

    #[test]
    fn text_is_trimmed_and_printable() {
        assert_eq!(&Session::mold(b" A\0B\xFF \0   ").text(false), " A%00B%FF");
        assert_eq!(&Session::mold(&[0; 10]).text(false), "");
        assert_eq!(Session::mold(&[1; 10]).text(false).as_str(), "%01".repeat(10));
        let channel = Channel { protocol: u16::MAX, id: u32::MAX };
        let longest = Session::IexTp { id: u32::MAX, channel };
        assert_eq!(&longest.text(false), "4294967295");
        assert_eq!(&longest.text(true), "4294967295/0xffff/4294967295");
    }
}
