//! The name under which a sender numbers its messages.

use arrayvec::ArrayString;

use super::text::{percent_escape, trim_padding};

/// A MoldUDP64 session: opaque bytes, by custom text padded with spaces.
pub(crate) type MoldSession = [u8; 10];

/// Held as integers and not as bytes, so that each packet's is compared in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Session {
    Mold { head: u64, tail: u16 },
    IexTp(u32),
}

impl Session {
    #[inline]
    pub(super) fn mold(bytes: &MoldSession) -> Self {
        let [head @ .., ninth, tenth] = *bytes;
        Self::Mold { head: u64::from_le_bytes(head), tail: u16::from_le_bytes([ninth, tenth]) }
    }

    /// The session as a re-request names it. IEX-TP has no such requests.
    pub(super) fn mold_bytes(self) -> Option<MoldSession> {
        let Self::Mold { head, tail } = self else { return None };
        (u128::from(tail) << 64 | u128::from(head)).to_le_bytes().first_chunk().copied()
    }

    /// The session as notices show it, in printable ASCII.
    pub(super) fn text(self) -> ArrayString<{ 3 * size_of::<MoldSession>() }> {
        let mut text = ArrayString::new();
        if let Self::IexTp(number) = self {
            text.push_str(itoa::Buffer::new().format(number));
        }
        for &byte in trim_padding(&self.mold_bytes().unwrap_or_default()) {
            if matches!(byte, b' '..=b'~') {
                text.push(byte.into());
            } else {
                percent_escape(byte).into_iter().for_each(|byte| text.push(byte.into()));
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
        assert_eq!(&Session::mold(b" A\0B\xFF \0   ").text(), " A%00B%FF");
        assert_eq!(&Session::mold(&[0; 10]).text(), "");
        assert_eq!(Session::mold(&[1; 10]).text().as_str(), "%01".repeat(10));
        assert_eq!(&Session::IexTp(u32::MAX).text(), "4294967295");
    }
}
