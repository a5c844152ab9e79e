//! Who made a request, so that a recorder can answer with that user's authority and not its own.
//!
//! A request reaches a recorder with a *return address* in place of its reply subject: that
//! subject, a space, and the requester. Between labelcasts it crosses in the
//! [`Annotations`](super::Annotations).

use std::fmt::Display;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

const READER: u8 = b'r';
const WRITER: u8 = b'w';

/// The text `USER/ROLE/ADDRESS`, or nothing for the engine itself and for foreign servers' clients.
///
/// The user is percent-encoded. The role is empty for a user without permissions. Otherwise it is
/// a letter, which says whether the user only reads, and then a digest of the permissions,
/// by which another server tells whether its own user of that name is the same.
#[derive(Clone, Copy, Default)]
pub(crate) struct Requester<'a>(pub(crate) &'a [u8]);

impl<'a> Requester<'a> {
    /// The text for a user, less the address. `digest` is `None` without permissions.
    pub(crate) fn of_user(name: &str, only_reads: bool, digest: Option<u64>) -> String {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'/').add(b'%');
        let letter = char::from(if only_reads { READER } else { WRITER });
        let role = digest.map_or_else(String::new, |digest| format!("{letter}{digest:016x}"));
        format!("{}/{role}", utf8_percent_encode(name, ESCAPED))
    }

    /// The text for a connection, from that of its user.
    pub(crate) fn of_client(user: Option<&str>, peer: impl Display) -> Box<[u8]> {
        format!("{}/{peer}", user.unwrap_or("/")).into_bytes().into()
    }

    /// Splits a return address into its subject and its requester.
    #[inline]
    pub(crate) fn split(address: &'a [u8]) -> (&'a [u8], Self) {
        match memchr::memchr(b' ', address) {
            Some(at) => (&address[..at], Self(&address[at + 1..])),
            None => (address, Self::default()),
        }
    }

    /// Still percent-encoded, as a private answer names its recipient.
    pub(crate) fn user(self) -> &'a [u8] {
        self.field(0)
    }

    pub(crate) fn role(self) -> &'a [u8] {
        self.field(1)
    }

    #[inline]
    pub(crate) fn is_restricted(self) -> bool {
        !self.0.is_empty() && !self.role().is_empty()
    }

    pub(crate) fn only_reads(self) -> bool {
        self.role().first() == Some(&READER)
    }

    /// Who alone gets an answer that the requester could not have published itself.
    pub(super) fn recipient(self) -> &'a [u8] {
        if self.is_restricted() { self.user() } else { b"" }
    }

    fn field(self, index: usize) -> &'a [u8] {
        self.0.split(|&byte| byte == b'/').nth(index).unwrap_or_default()
    }
}

#[cfg(feature = "streams")]
impl<'a> Requester<'a> {
    pub(crate) fn name(self) -> std::borrow::Cow<'a, str> {
        percent_encoding::percent_decode(self.user()).decode_utf8_lossy()
    }

    pub(crate) fn peer(self) -> std::borrow::Cow<'a, str> {
        String::from_utf8_lossy(self.field(2))
    }
}

#[cfg(all(test, feature = "streams"))]
mod tests {
    use super::*;

    #[test]
    fn any_name_stays_one_field_of_one_word() {
        let peer = "[::1]:7";
        for name in ["a", "a b\t/c%20\r\n", "é.*/r"] {
            let text = Requester::of_client(Some(&Requester::of_user(name, false, Some(1))), peer);
            let address = [b"inbox ", &*text].concat();
            let (subject, requester) = Requester::split(&address);
            assert!(!text.iter().any(u8::is_ascii_whitespace));
            assert_eq!((subject, &*requester.name()), (&b"inbox"[..], name));
            assert_eq!(requester.peer(), "[::1]:7");
            assert!(requester.is_restricted() && !requester.only_reads());
        }
        assert!(!Requester(&Requester::of_client(None, peer)).is_restricted());
    }
}
