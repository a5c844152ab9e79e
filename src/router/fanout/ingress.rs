//! Where a batch of messages came from.

use crate::ring::Slot;
use crate::router::annotations::Annotations;
use crate::router::message::Message;
use crate::router::subjects::{is_inbox, is_system};
use crate::router::topology::Location;

/// Who is to get a batch.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Audience {
    All,
    /// Only the queue groups that it names. The others have these messages by another way.
    Groups,
    /// Only those for whom it was [withheld](crate::router::Standby).
    Shared,
}

#[derive(Clone, Copy)]
pub(crate) struct Ingress<'a> {
    pub(crate) audience: Audience,
    /// The client or the link that sent it.
    pub(crate) slot: Option<Slot>,
    pub(crate) location: Location,
    /// The leaf cluster in which it was published, or nothing.
    pub(crate) origin: &'a [u8],
    /// From a link: the only queue groups that it serves, separated by blanks.
    pub(crate) queues: &'a [u8],
    pub(crate) annotations: Annotations<'a>,
    /// It is a link whose peer is not labelcast, and so writes no annotations.
    pub(crate) is_foreign: bool,
    /// A recorder sent it, so no recorder gets it. Otherwise a client could have one feed itself,
    /// or copy a message that it may not see to a subject that it may.
    pub(crate) is_recorder: bool,
    /// It is a server's own work, so its `LC-` headers stay.
    pub(crate) is_trusted: bool,
    /// The sender may not have others answer to its reply subject. Only a recorder is told it.
    pub(crate) hides_reply: bool,
    /// The sender may have subscriptions that take nothing of its own.
    pub(crate) shuns_echo: bool,
}

impl Ingress<'_> {
    /// A feed, a mount, or the program that embeds the engine.
    pub(crate) const ENGINE: Self = Self {
        audience: Audience::All,
        slot: None,
        location: Location::LOCAL,
        origin: b"",
        queues: b"",
        annotations: Annotations::NONE,
        is_foreign: false,
        is_recorder: false,
        is_trusted: false,
        hides_reply: false,
        shuns_echo: false,
    };

    #[inline]
    pub(crate) fn is_link(&self) -> bool {
        self.location != Location::LOCAL
    }

    /// Whether a message may be an answer that reveals a label, with no annotation to say so.
    #[inline]
    pub(super) fn may_reveal(&self, message: &Message<'_>) -> bool {
        self.is_foreign && is_inbox(message.label)
    }

    /// Whether some of a message's matches may have to be taken out.
    #[inline]
    pub(super) fn needs_filter(&self, message: &Message<'_>) -> bool {
        self.is_recorder
            || self.hides_reply
            || self.may_reveal(message)
            || self.annotations.recipient.len() + self.annotations.revealed.len() > 0
            || is_system(message.label)
            || is_system(message.reply)
    }
}
