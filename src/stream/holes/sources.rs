//! Where a stream's messages have come from, which decides what a restart can have cost it.

use serde::{Deserialize, Serialize};

use crate::position::Origin;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "from", rename_all = "lowercase")]
pub(super) enum Sources {
    /// Every message was a publish whose sender waited for the answer, and so knows of any loss.
    Acknowledged {
        /// Answers have gone out before their syncs, since the last clean stop.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_unsynced: bool,
    },
    /// Since its first that was not, all have come from one feed.
    Feed(Anchor),
    Mixed,
}

/// Ties the stream's sequences to a feed's numbers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Anchor {
    pub(super) numbering: String,
    /// The stream had seen to all numbers below this one, when its last message was `last_seq`.
    pub(super) next: u64,
    pub(super) last_seq: u64,
    /// It has taken every message of the feed. Both counts then rise together, so the anchor need
    /// be saved only where the feed breaks, and holds after a crash.
    pub(super) is_whole: bool,
}

impl Anchor {
    /// The same, at the end of a stream that was recovered.
    pub(super) fn moved_to(&self, last_seq: u64) -> Option<Self> {
        let since = last_seq.checked_sub(self.last_seq).filter(|&it| it == 0 || self.is_whole)?;
        Some(Self { next: self.next.wrapping_add(since), last_seq, ..self.clone() })
    }

    /// Whether it is a later session of the same feed and channel.
    fn is_succeeded_by(&self, numbering: &str) -> bool {
        feed_and_channel(numbering) == feed_and_channel(&self.numbering)
    }
}

fn feed_and_channel(numbering: &str) -> [Option<&str>; 2] {
    let mut fields = numbering.split(' ');
    [fields.next(), fields.nth(1)]
}

/// How a message came.
#[derive(Clone, Copy)]
pub(in crate::stream) enum Arrival<'a> {
    Acknowledged,
    Feed(Origin<'a>),
    Published,
}

impl Sources {
    pub(super) const NONE: Self = Self::Acknowledged { is_unsynced: false };

    /// Whether what is saved of them holds for this message too.
    #[inline]
    pub(super) fn cover(&self, arrival: Arrival<'_>, answers_before_sync: bool) -> bool {
        match (self, arrival) {
            (Self::Mixed, _) => true,
            (Self::Acknowledged { is_unsynced }, Arrival::Acknowledged) => {
                *is_unsynced || !answers_before_sync
            }
            (Self::Feed(anchor), Arrival::Feed(origin)) => {
                anchor.numbering.as_bytes() == origin.numbering
                    && (anchor.next == origin.sequence || !anchor.is_whole)
            }
            _ => false,
        }
    }

    /// What they are with one more message.
    pub(super) fn with(&self, arrival: Arrival<'_>, end: &End<'_>) -> Self {
        let origin = match (self, arrival) {
            (Self::Acknowledged { .. }, Arrival::Acknowledged) => {
                return Self::Acknowledged { is_unsynced: end.answers_before_sync };
            }
            (Self::Acknowledged { .. } | Self::Feed(_), Arrival::Feed(origin)) => origin,
            _ => return Self::Mixed,
        };
        let Ok(numbering) = str::from_utf8(origin.numbering) else { return Self::Mixed };
        let is_whole = match self {
            Self::Feed(old) if old.numbering == numbering => {
                old.is_whole && (old.next == origin.sequence || end.is_hole)
            }
            // Two sessions that take turns are two senders, and one anchor cannot speak for both.
            Self::Feed(old) if !old.is_succeeded_by(numbering) || end.replaced == numbering => {
                return Self::Mixed;
            }
            Self::Feed(old) => old.is_whole,
            _ => true,
        };
        let (numbering, next) = (numbering.to_owned(), origin.sequence);
        Self::Feed(Anchor { numbering, next, last_seq: end.last_seq, is_whole })
    }
}

/// The end of a stream, to which a message is about to be added.
pub(super) struct End<'a> {
    pub(super) last_seq: u64,
    /// A hole is there, which explains a jump in a feed's numbers.
    pub(super) is_hole: bool,
    /// The numbering that came before the anchor's.
    pub(super) replaced: &'a str,
    pub(super) answers_before_sync: bool,
}
