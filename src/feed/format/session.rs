//! The name under which a sender numbers its messages.

use std::fmt::Write;

use arrayvec::ArrayString;

use super::text::trim_padding;

/// A MoldUDP64 session: opaque bytes, by custom text padded with spaces.
pub(crate) type MoldSession = [u8; 10];

/// Held as integers and not as bytes, so that each packet's is compared in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Session {
    Mold { head: u64, tail: u16 },
    IexTp { id: u32, channel: Channel },
}

/// One stream of IEX-TP. Several may share a port, a source and even a session's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Channel {
    /// Such as TOPS or DEEP.
    pub protocol: u16,
    pub id: u32,
}

impl Session {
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
