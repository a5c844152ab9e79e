//! What the control thread tells the thread that serves a resume.

use std::sync::Arc;

use super::fetch::{Fetch, Page};
use crate::history::Offset;
use crate::label::ShortBytes;
use crate::position::Position;
use crate::ring::Slot;
use crate::router::link_positions::LinkEnd;
use crate::router::target::TargetId;
use crate::router::trie::Trie;
use crate::sys::clock::Time;

/// In a queue's own trie, the value of the patterns that the request named.
pub(in crate::router) const NAMED: u32 = 0;
/// And that of its other patterns, whose messages it has had already.
pub(in crate::router) const OTHER: u32 = 1;

/// In place of a target: all of a link's interest outside queue groups.
pub(in crate::router) const WHOLE_LINK: TargetId = TargetId::MAX;

/// A subscription for which producers skip all messages that have positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Muted {
    pub(in crate::router) slot: Slot,
    pub(in crate::router) target: TargetId,
}

impl Muted {
    pub(crate) fn slot(self) -> Slot {
        self.slot
    }
}

/// It is sent once its generation is in force.
pub(crate) struct ResumeEvent {
    pub(in crate::router) muted: Muted,
    pub(in crate::router) generation: u64,
    pub(in crate::router) kind: EventKind,
}

pub(in crate::router) enum EventKind {
    Request(Box<Request>),
    /// Producers serve it again from that generation on, or it has ended.
    End,
    /// For the request with this number.
    Page(u64, Box<Page>),
    /// The link wants a page of this server's.
    Fetch(Box<Fetch>),
}

pub(in crate::router) struct Request {
    /// Tells it from the subscription's other requests.
    pub(in crate::router) number: u64,
    pub(in crate::router) recipient: Recipient,
    /// It only says where the muting began. The next request says where to read from.
    pub(in crate::router) is_placeholder: bool,
    /// From when a link is owed the feeds that it has no position of.
    pub(in crate::router) since: Option<Time>,
    /// A link may have missed messages that have no positions.
    pub(in crate::router) has_missed: bool,
    /// When something that a queue's request matches may last have been published.
    pub(in crate::router) published_at: Option<Time>,
    /// Each with whether this server reads its feed.
    pub(in crate::router) positions: Vec<(Position, bool)>,
    /// The queue's own trie, if it has other patterns.
    pub(in crate::router) named: Option<Arc<Trie>>,
    /// For each track, a place before every record of the generation.
    pub(in crate::router) heads: Arc<[Offset]>,
    pub(in crate::router) answer: Option<AnswerAddress>,
}

#[derive(Clone)]
pub(in crate::router) enum Recipient {
    /// With its sid.
    Queue(ShortBytes),
    Link(LinkEnd),
}

impl Request {
    pub(in crate::router) fn new(recipient: Recipient, positions: Vec<Position>) -> Self {
        let positions = positions.into_iter().map(|position| (position, false)).collect();
        let (number, is_placeholder, since, has_missed, named, heads, answer) = Default::default();
        Self {
            number,
            recipient,
            is_placeholder,
            since,
            has_missed,
            published_at: None,
            positions,
            named,
            heads,
            answer,
        }
    }
}

/// The subject and the sid of an answer.
pub(crate) type AnswerAddress = (Box<[u8]>, Box<[u8]>);

/// Asks the control thread to let producers serve a subscription again.
pub(crate) struct HandOver {
    pub(in crate::router) muted: Muted,
    /// The last request that the resume knew of. A later one has the subscription stay muted.
    pub(in crate::router) number: u64,
}

impl ResumeEvent {
    pub(crate) fn slot(&self) -> Slot {
        self.muted.slot
    }

    /// Whether an [`Output::CaughtUp`](super::Output::CaughtUp) will follow.
    pub(crate) fn is_request(&self) -> bool {
        matches!(self.kind, EventKind::Request(_)) && self.muted.target != WHOLE_LINK
    }

    /// Says which feeds this server reads itself.
    pub(crate) fn mark_feeds(&mut self, is_read: impl Fn(&Position) -> bool) {
        let EventKind::Request(request) = &mut self.kind else { return };
        for (position, is_local) in &mut request.positions {
            *is_local = is_read(position);
        }
    }
}
