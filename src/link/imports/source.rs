//! One link's part in one feed: what it has brought that may be copies, and their comparison.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::feed::Context;
use super::{Link, outages};
use crate::history::{Cursor, Item, Lookup, Track};
use crate::position::Position;
use crate::router::Message;
use crate::sys::clock::Time;

/// How many of the history's entries one comparison may pass over.
const STEP_ENTRIES: usize = 256;

/// What the history says of a link's message.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Copy,
    /// It has other bytes under that number.
    Differs,
    /// It has gone past that number without it.
    Passed,
    Unseen,
    /// There is more of it to read first.
    Undecided,
}

/// How a link stands to one numbering.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    /// Which of that numbering's streams it brings.
    pub(super) stream: usize,
    /// It has brought a message that the stream has had too.
    pub(super) is_proven: bool,
    /// The peer could not give it, and has shown none of it since. It may be another site's.
    pub(super) is_refused: bool,
}

pub(super) struct Source {
    pub(super) link: Arc<Link>,
    pub(super) standings: HashMap<Box<[u8]>, Standing, ahash::RandomState>,
    /// Its last message was routed, and was not held to be a copy.
    pub(super) supplies: bool,
    /// Its peer could not give all that followed this server's position.
    pub(super) has_missed: bool,
    pub(super) hole: Option<Hole>,
    /// Whether the feed's start was missed on this link has been decided.
    pub(super) is_accounted_for: bool,
    /// Frames and lines as they came, each run with its time. The first is read up to `taken`.
    pub(super) queue: VecDeque<(Time, Vec<u8>)>,
    pub(super) taken: usize,
    pub(super) queue_bytes: usize,
    /// What has left the queue undecided, and since when. The next message decides.
    pub(super) doubtful: Vec<u8>,
    pub(super) doubted_at: Time,
    /// After the last message that proved a copy, and that one's number.
    cursor: Option<(Track, Cursor, u64)>,
}

/// What a peer could not give of a feed that this server reads too, and has no position of from it.
/// That is an outage, unless the peer proves to be a twin.
pub(super) struct Hole {
    pub(super) told_at: Time,
    /// The peer's last since then, which is the only proof if none of its messages is wanted.
    pub(super) position: Option<Position>,
}

impl Source {
    pub(super) fn new(link: Arc<Link>, supplies: bool) -> Self {
        let (standings, has_missed, queue, taken, queue_bytes, doubtful, doubted_at, cursor) =
            Default::default();
        Self {
            link,
            standings,
            supplies,
            has_missed,
            hole: None,
            is_accounted_for: false,
            queue,
            taken,
            queue_bytes,
            doubtful,
            doubted_at,
            cursor,
        }
    }

    /// Its messages come in the order of the history's, so each is looked for after the last.
    pub(super) fn compare(&mut self, message: &Message<'_>, context: &mut Context<'_>) -> Verdict {
        let (history, wanted) = (&context.routing.history, message.origin);
        let Some((track, from, last)) = self.cursor.take().filter(|it| wanted.lead_over(it.2) > 0)
        else {
            return self.look_up(message, context);
        };
        let pinned = match history.read(track, from) {
            Ok(Some(pinned)) => pinned,
            Ok(None) => {
                self.cursor = Some((track, from, last));
                return Verdict::Unseen;
            }
            Err(_overrun) => return Verdict::Undecided,
        };
        let mut entries = pinned.entries();
        for _ in 0..STEP_ENTRIES {
            let Some(entry) = entries.next() else { break };
            let Item::Message(fields, origin) = entry.item else { continue };
            if origin.numbering != wanted.numbering || wanted.lead_over(origin.sequence) > 0 {
                continue;
            }
            if origin.sequence != wanted.sequence || fields != message.history_fields() {
                return self.look_up(message, context);
            }
            self.cursor = Some((track, entries.cursor(), wanted.sequence));
            return Verdict::Copy;
        }
        self.cursor = Some((track, entries.cursor(), last));
        Verdict::Undecided
    }

    /// Searches all of the history, since the cursor may be in another track or ahead of it.
    pub(super) fn look_up(&mut self, message: &Message<'_>, context: &mut Context<'_>) -> Verdict {
        self.cursor = None;
        if !context.index.catch_up(context.now) {
            return Verdict::Undecided;
        }
        match context.index.look_up(message.origin, message.check()) {
            Lookup::Same(track, cursor) => {
                self.cursor = Some((track, cursor, message.origin.sequence));
                Verdict::Copy
            }
            Lookup::Differs => Verdict::Differs,
            Lookup::Passed => Verdict::Passed,
            Lookup::Unseen => Verdict::Unseen,
        }
    }

    /// Forgets its hole if it has proven to be a twin, and otherwise announces that if it `is_due`.
    pub(super) fn settle_hole(&mut self, is_due: bool, context: &mut Context<'_>) {
        let Some(Hole { position, .. }) = &self.hole else { return };
        let is_own = |position: &Position| {
            context.index.catch_up(context.now);
            let found = position.check().map(|it| context.index.look_up(position.origin(), it));
            matches!(found, Some(Lookup::Same(..)))
        };
        if self.standings.values().any(|it| it.is_proven) || position.as_ref().is_some_and(is_own) {
            self.hole = None;
        } else if is_due {
            self.hole = None;
            outages::announce(&self.link, context.router);
        }
    }
}
