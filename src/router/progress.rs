//! The last position of each feed, as a producer keeps it and as other threads may read it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::message::Message;
use super::target::TargetId;
use super::topology::Location;
use crate::history::{Offset, Track};
use crate::label::LABEL_BYTES_CEILING;
use crate::position::{Origin, Position};
use crate::ring::{Mark, Slot};
use crate::supervisor::lock;
use crate::sys::clock::Time;

/// Followers are told in this many shifts, so that a crowd's writes do not all come at once.
pub(super) const SHIFTS: usize = u32::BITS as usize;
pub(super) const SHIFT_INTERVAL: Duration = Duration::from_nanos(1_000_000_000 / SHIFTS as u64);
/// Linked servers may name any number of feeds.
const FEEDS_MAX: usize = 4096;

/// A subscription that is told of feeds that move on without a message for it.
#[derive(Clone)]
pub(super) struct Follower {
    pub(super) slot: Slot,
    pub(super) target: TargetId,
    /// The generation from which producers have served it.
    pub(super) since: u64,
    /// Of these feeds, it has had what matched before that generation too.
    pub(super) resumed: Option<Arc<[Position]>>,
    /// Where it is, if it is a whole link.
    pub(super) link: Option<Location>,
}

/// A feed's last message.
#[derive(Clone)]
pub(super) struct Latest {
    pub(super) position: Position,
    pub(super) track: Track,
    /// It lies before this.
    pub(super) end: Offset,
    pub(super) read_at: Time,
    pub(super) received_ns: u64,
    /// The link that brought it.
    pub(super) link: Option<Slot>,
    pub(super) via: Location,
}

impl Latest {
    /// Whether the feed has had a message at all.
    pub(super) fn is_known(&self) -> bool {
        self.position.check().is_some()
    }
}

pub(super) struct FeedProgress {
    pub(super) latest: Latest,
    /// Empty if the message never came to this server.
    pub(super) label: Vec<u8>,
    pub(super) generation: u64,
    /// A bit for each shift that has yet to hear of it.
    pub(super) untold: u32,
    is_on_board: bool,
}

/// One producer's feeds.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) feeds: Vec<FeedProgress>,
    /// The one that moved last.
    latest: usize,
    /// Whether a feed has moved on since every shift was last told.
    pub(super) has_news: bool,
    pub(super) shift: usize,
    pub(super) next_shift_at: Time,
    /// For each shift, the generation of its last turn.
    pub(super) generations: [u64; SHIFTS],
    /// These three are those of the batch that is being routed.
    pub(super) generation: u64,
    pub(super) now: Time,
    pub(super) link: Option<Slot>,
}

/// What the producers last showed of their feeds, by track. A producer never waits for a lock here.
pub(super) struct Board(Box<[Mutex<Vec<Latest>>]>);

impl Progress {
    /// Takes a feed's last message of a batch, which lies before `mark`. One that this server knows only
    /// by its position has no label, and comes with its check.
    #[inline]
    pub(super) fn note(
        &mut self,
        message: &Message<'_>,
        (mark, via): (Mark, Location),
        check: Option<u32>,
    ) {
        let Message { origin, label, .. } = *message;
        let is_latest =
            |it: &FeedProgress| it.latest.position.origin().numbering == origin.numbering;
        if !self.feeds.get(self.latest).is_some_and(is_latest) && !self.select(origin) {
            return;
        }
        let feed = &mut self.feeds[self.latest];
        feed.latest.position.set(origin, Some(check.unwrap_or_else(|| message.check())));
        (feed.latest.track, feed.latest.end) = (mark.track, mark.offset);
        (feed.latest.read_at, feed.latest.link) = (self.now, self.link);
        feed.label.clear();
        feed.label.extend_from_slice(label);
        (feed.latest.received_ns, feed.generation, feed.latest.via) =
            (origin.received_ns, self.generation, via);
        (feed.untold, feed.is_on_board, self.has_news) = (u32::MAX, false, true);
    }

    /// Makes room here and on the board for a feed, so that its first message allocates nothing.
    pub(super) fn prepare(&mut self, numbering: &[u8], track: Track, board: &Board) {
        let known = self.feeds.len();
        if self.select(Origin { numbering, ..Origin::NONE }) && self.latest == known {
            let latest = &mut self.feeds[known].latest;
            latest.track = track;
            let position = Position::new(latest.position.origin(), None);
            lock(&board.0[track]).push(Latest { position, ..*latest });
        }
    }

    /// Returns whether all are on the board now.
    pub(super) fn show(&mut self, board: &Board) -> bool {
        for FeedProgress { latest, is_on_board, .. } in
            self.feeds.iter_mut().filter(|it| !it.is_on_board)
        {
            let Ok(mut shown) = board.0[latest.track].try_lock() else { return false };
            let origin = latest.position.origin();
            match shown.iter_mut().find(|it| it.position.origin().feed() == origin.feed()) {
                Some(old) => {
                    old.position.set(origin, latest.position.check());
                    (old.end, old.read_at) = (latest.end, latest.read_at);
                    (old.received_ns, old.link, old.via) =
                        (latest.received_ns, latest.link, latest.via);
                }
                None => {
                    let position = Position::new(origin, latest.position.check());
                    shown.push(Latest { position, ..*latest });
                }
            }
            *is_on_board = true;
        }
        true
    }

    /// Makes a feed the latest. Returns `false` if there is no room for it.
    #[inline(never)]
    fn select(&mut self, origin: Origin<'_>) -> bool {
        let is_it = |it: &FeedProgress| it.latest.position.origin().feed() == origin.feed();
        let index = self.feeds.iter().position(is_it).unwrap_or(self.feeds.len());
        if index == self.feeds.len() && index < FEEDS_MAX {
            self.feeds.push(FeedProgress {
                latest: Latest {
                    position: Position::new(origin, None),
                    track: 0,
                    end: 0,
                    read_at: self.now,
                    received_ns: 0,
                    link: None,
                    via: Location::LOCAL,
                },
                label: Vec::with_capacity(LABEL_BYTES_CEILING),
                generation: 0,
                untold: 0,
                is_on_board: false,
            });
        }
        self.latest = index;
        index < FEEDS_MAX
    }
}

impl Board {
    pub(super) fn new(tracks: usize) -> Self {
        Self((0..tracks).map(|_| Mutex::default()).collect())
    }

    /// The newest that some tracks have of a feed.
    pub(super) fn latest(&self, feed: &[u8], is_wanted: impl Fn(Track) -> bool) -> Option<Latest> {
        let tracks = (0..self.0.len()).filter(|&track| is_wanted(track));
        let find = |track: Track| {
            lock(&self.0[track]).iter().find(|it| it.position.origin().feed() == feed).cloned()
        };
        tracks.filter_map(find).filter(Latest::is_known).max_by_key(|latest| latest.read_at)
    }

    /// Whether a feed has moved on in another track since. It never waits, and so may not know.
    pub(super) fn has_newer(&self, latest: &Latest) -> bool {
        let is_newer = |it: &Latest| {
            it.read_at > latest.read_at
                && it.position.origin().feed() == latest.position.origin().feed()
        };
        self.0.iter().any(|track| track.try_lock().is_ok_and(|shown| shown.iter().any(is_newer)))
    }

    pub(super) fn feeds_in(&self, track: Track) -> Vec<Latest> {
        lock(&self.0[track]).iter().filter(|latest| latest.is_known()).cloned().collect()
    }
}
