//! The name under which a sender numbers its messages.

use std::fmt::Write;
use std::hash::{BuildHasher, RandomState};

use arrayvec::ArrayString;

use super::text::trim_padding;
use crate::position::write_numbering;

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
    /// A session of the server's own, which no other start of a feed has.
    pub(crate) fn random() -> Self {
        // Unlike `fastrand`, this is seeded by the kernel, so servers that start together differ.
        Self::Local { id: RandomState::new().hash_one(()) }
    }

    /// Appends the numbering that positions name. Unlike a notice, it always has the channel, so
    /// that it does not depend on what else a server has heard.
    pub(crate) fn write_numbering(self, feed: &str, out: &mut Vec<u8>) {
        let whole = self.text(true);
        let (session, channel) = self.channel().and(whole.split_once('/')).unwrap_or((&whole, ""));
        write_numbering(feed, session, channel, out);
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
    fn a_numbering_has_a_channel_only_where_the_format_does() {
        let iex = Session::IexTp { id: 7, channel: Channel { protocol: 0x8003, id: 1 } };
        let (mold, local) = (Session::mold(b"A/B       "), Session::Local { id: 255 });
        for (session, text) in
            [(iex, "f 7 0x8003/1"), (mold, "f A%2FB"), (local, "f 00000000000000ff")]
        {
            let mut out = Vec::new();
            session.write_numbering("f", &mut out);
            assert_eq!(out, text.as_bytes());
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
