//! What the router knows of a recorder's request or answer besides the message itself.
//!
//! Between labelcasts, each annotation crosses as the name of a queue group that nobody may join.

use super::requester::Requester;

const PREFIXES: [&[u8]; 3] = [b"$LC.from.", b"$LC.for.", b"$LC.about."];

#[derive(Clone, Copy)]
pub(crate) struct Annotations<'a> {
    pub(crate) requester: Requester<'a>,
    /// The one user whose subscriptions get an answer, or nothing for everyone's.
    pub(crate) recipient: &'a [u8],
    /// The label of the recorded message that an answer reveals, which a client must be permitted too.
    pub(crate) revealed: &'a [u8],
}

impl<'a> Annotations<'a> {
    pub(crate) const NONE: Self = Self { requester: Requester(b""), recipient: b"", revealed: b"" };

    /// Finds them at the end of a message's list of queue groups.
    pub(crate) fn read(queues: &'a [u8]) -> Self {
        let last_names = || queues.rsplit(|&byte| byte == b' ').take(PREFIXES.len());
        let [requester, recipient, revealed] = PREFIXES
            .map(|prefix| last_names().find_map(|it| it.strip_prefix(prefix)).unwrap_or_default());
        Self { requester: Requester(requester), recipient, revealed }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.requester.0.len() + self.recipient.len() + self.revealed.len() == 0
    }

    /// The pieces of their names, each name after a space.
    pub(super) fn parts(&self) -> [&'a [u8]; 9] {
        let mut parts: [&[u8]; 9] = [b""; 9];
        let annotations =
            PREFIXES.into_iter().zip([self.requester.0, self.recipient, self.revealed]);
        for (parts, (prefix, value)) in parts.chunks_mut(3).zip(annotations) {
            if !value.is_empty() {
                parts.copy_from_slice(&[b" ", prefix, value]);
            }
        }
        parts
    }
}

pub(super) fn is_reserved_group(name: &[u8]) -> bool {
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
