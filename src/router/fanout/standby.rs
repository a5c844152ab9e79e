//! A receiver's part in [standing by](crate::router::Standby), and in taking over.
//!
//! It serves what it has withheld itself, from the history and beside its other work. Only so does
//! the shared audience get those messages before the later ones.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use arrayvec::ArrayVec;

use super::{Audience, Ingress, Router, Source};
use crate::history::{Cursor, Item, Offset, Overrun, Track};
use crate::ring::{LossCause, Slot};
use crate::router::link_positions;
use crate::router::loss::LossNotice;
use crate::router::message::Message;
use crate::router::standby::Standby;
use crate::router::target::{Egress, Target};
use crate::router::trie::LABELS_MAX;

/// How many batches a turn serves late, besides as many as it has withheld.
const TURN_BATCHES: usize = 4;

struct Withheld {
    standby: Standby,
    /// Where the track's withheld messages begin.
    from: Cursor,
}

/// The feeds that a receiver withholds from the shared audience.
#[derive(Default)]
pub(super) struct Withholding {
    version: u64,
    feeds: Vec<Withheld>,
    /// Where the track had been routed to at the last turn.
    routed: Offset,
}

impl Withholding {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.feeds.is_empty()
    }

    pub(super) fn has_notices_of(&self, feed_hash: u64) -> bool {
        self.feeds.iter().any(|it| it.standby.feed_hash == feed_hash)
    }

    #[inline]
    pub(super) fn has(&self, message: &Message<'_>) -> bool {
        self.feeds.iter().any(|it| *it.standby.feed == *message.origin.feed())
    }

    /// Takes a snapshot's list. The track has been routed up to `routed`.
    #[inline]
    pub(super) fn follow(
        &mut self,
        (version, all): &(u64, Arc<[Standby]>),
        track: Track,
        routed: Cursor,
    ) {
        if std::mem::replace(&mut self.version, *version) == *version {
            return;
        }
        for standby in all.iter() {
            match (
                self.feeds.iter_mut().find(|it| it.standby.feed == standby.feed),
                &standby.takeover,
            ) {
                (None, None) => {
                    self.feeds.push(Withheld { standby: standby.clone(), from: routed })
                }
                (None, Some(_)) => {}
                (Some(withheld), takeover) => {
                    let proven = takeover.as_ref().map_or(0, |offsets| offsets[track]);
                    // One that stands by again must first serve what it still owes.
                    if withheld.standby.takeover.is_none() {
                        withheld.from = withheld.from.moved_to(withheld.from.offset().max(proven));
                        withheld.standby.takeover.clone_from(takeover);
                    }
                }
            }
        }
    }
}

/// Whether a target is a queue group's, or that of a nats-server which the twins share.
#[inline]
pub(super) fn is_shared(target: &Target) -> bool {
    let egress = target.egress();
    egress.has(Egress::GROUPED)
        || egress.is_link()
            && link_positions::is_shared(target.location(), target.far_end().takes_positions)
}

impl Router {
    /// Whether it must [take over](Self::take_over) without waiting for an event.
    #[inline]
    pub(crate) fn has_takeover(&self) -> bool {
        self.frames.routing.standby_version.load(Acquire) != self.withholding.version
            || self.withholding.feeds.iter().any(|it| it.standby.takeover.is_some())
    }

    /// Serves the shared audience some of what it has withheld and now owes.
    #[cold]
    pub(crate) fn take_over(&mut self) {
        // Readers see only what is committed.
        self.commit();
        let Some((track, routed)) = self.feed_track.as_ref().map(|it| (it.track(), it.routed()))
        else {
            return;
        };
        let snapshot = self.snapshot.insert(self.frames.routing.enter());
        self.withholding.follow(&snapshot.standby, track, routed);
        let fresh =
            routed.offset() - std::mem::replace(&mut self.withholding.routed, routed.offset());
        for index in (0..self.withholding.feeds.len()).rev() {
            let start = self.withholding.feeds[index].from.offset();
            for batch in 0.. {
                let Withheld { standby, from } = &self.withholding.feeds[index];
                let has_gained =
                    batch >= TURN_BATCHES && from.offset() - start > fresh.min(1 << 20);
                if standby.takeover.is_none() || has_gained || self.must_drain() {
                    break;
                }
                if from.offset() >= routed.offset() {
                    self.withholding.feeds.swap_remove(index);
                    // It may have been told to stand by again meanwhile.
                    self.withholding.version = u64::MAX;
                    break;
                }
                let (feed, from) = (standby.clone(), *from);
                self.withholding.feeds[index].from =
                    self.serve_late(&feed, track, from).unwrap_or(routed);
            }
        }
        self.commit();
    }

    /// Tells the shared nats-servers of a loss that is theirs alone.
    pub(crate) fn announce_to_shared_links(&mut self, notice: &LossNotice<'_>) {
        self.push_to_shared_links(&notice.to_json());
    }

    /// Queues a line for a link behind all that has been routed to it. It is dropped without room.
    pub(crate) fn push_line(&mut self, link: Slot, line: &[u8]) {
        self.snapshot.get_or_insert_with(|| self.frames.routing.enter());
        self.frames.writer.push_remark(link, &[line]);
    }

    /// Serves one batch or one notice, and returns where that ends. `None` at the head.
    fn serve_late(&mut self, standby: &Standby, track: Track, from: Cursor) -> Option<Cursor> {
        let history = Arc::clone(&self.frames.routing.history);
        let pinned = match history.read(track, from) {
            Ok(pinned) => pinned?,
            Err(Overrun { resume_at }) => {
                self.announce_to_shared_links(&LossNotice {
                    messages: None,
                    ..LossNotice::new(LossCause::Outage, 0)
                });
                return Some(Cursor::at(resume_at));
            }
        };
        let (mut entries, mut end) = (pinned.entries(), None);
        let (mut messages, mut offsets) =
            (ArrayVec::<_, LABELS_MAX>::new(), ArrayVec::<_, LABELS_MAX>::new());
        for entry in entries.by_ref().take(LABELS_MAX) {
            match entry.item {
                Item::Message(fields, origin) if *origin.feed() == *standby.feed => {
                    messages.push(Message::of_history(fields, origin));
                    offsets.push(entry.offset);
                }
                Item::Notice(_) if !messages.is_empty() => {
                    end = Some(entry.offset);
                    break;
                }
                Item::Notice(body) => {
                    let record = LossNotice::split_record(body);
                    (record.feed_hash == standby.feed_hash)
                        .then(|| self.push_to_shared_links(record.json));
                }
                _ => {}
            }
        }
        if !messages.is_empty() {
            let ingress = Ingress { audience: Audience::Shared, ..Ingress::ENGINE };
            end = offsets
                .get(self.route(&messages, &ingress, Source::Repeated).count)
                .copied()
                .or(end);
        }
        Some(end.map_or(entries.cursor(), |offset| from.moved_to(offset)))
    }
}
