//! Who holds one subject and queue group, and how much of that is announced to each link.

use std::sync::Arc;

use super::Peer;
use crate::link::widen::{shorten, widen_spelled};
use crate::link::wire::{Announcement, Dialect, LOOP_PREFIX};
use crate::nats::jetstream::stays_off_leaves;
use crate::router::topology::{Location, Side};

/// A longer plain subject is widened. nats-server does not say how long a line it takes.
const PLAIN_SUBJECT_BYTES_MAX: usize = 1024;
/// A queue group's name cannot be widened, and nor can its subject without taking messages from
/// other members. The two together may be this long, which leaves room in a message's line.
pub(crate) const QUEUE_ENTRY_BYTES_MAX: usize = 16 << 10;
/// nats-server keeps a weight in 32 signed bits.
const WEIGHT_MAX: u64 = i32::MAX as u64;

/// Replaces the space in the names for peers that [take patterns](Peer::takes_patterns).
const EXACT: u8 = b'\t';

/// A subject, a space, and a queue group or nothing.
///
/// A queue member is counted under two names: a widened one, and an [exact](Self::exact) one. Each
/// link gets one kind.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Name(Arc<[u8]>);

impl Name {
    pub(super) fn new(subject: &[u8], queue: &[u8]) -> Self {
        Self(subject.iter().chain(b" ").chain(queue).copied().collect())
    }

    /// `queue` is not empty.
    pub(super) fn exact(subject: &[u8], queue: &[u8]) -> Self {
        Self(subject.iter().chain(&[EXACT]).chain(queue).copied().collect())
    }

    /// For an exact name, the other one under which its members count.
    pub(super) fn widened(&self) -> Option<Self> {
        let Announcement { subject, queue, .. } =
            self.is_exact().then(|| self.announcement(b"", 0))?;
        Some(Self::new(widen_spelled(subject).as_deref().unwrap_or(subject), queue))
    }

    /// The name under which it is announced.
    pub(super) fn shortened(self) -> Self {
        if self.has_queue() || self.0.len() <= PLAIN_SUBJECT_BYTES_MAX + 1 {
            return self;
        }
        Self::new(&shorten(self.subject(), PLAIN_SUBJECT_BYTES_MAX), b"")
    }

    /// The margin lets a local client's longest entry grow when it is spelled under `$LC.match`.
    pub(super) fn is_too_long(&self) -> bool {
        self.has_queue() && self.0.len() > 3 * QUEUE_ENTRY_BYTES_MAX
    }

    pub(super) fn subject(&self) -> &[u8] {
        &self.0[..self.subject_len()]
    }

    pub(super) fn is_loop_probe(&self) -> bool {
        self.0.starts_with(LOOP_PREFIX)
    }

    pub(super) fn has_queue(&self) -> bool {
        !self.0.ends_with(b" ")
    }

    pub(super) fn announcement<'a>(&'a self, origin: &'a [u8], weight: u64) -> Announcement<'a> {
        let (subject, queue) = self.0.split_at(self.subject_len());
        Announcement { origin, subject, queue: &queue[1..], weight: weight.min(WEIGHT_MAX) as u32 }
    }

    /// Whether a link with `peer`, which is at `far`, is offered a holder at `location`.
    pub(super) fn is_offered(&self, location: Location, peer: &Peer, far: Location) -> bool {
        match (location.side(), peer.side) {
            _ if self.has_queue() && self.is_exact() != peer.takes_patterns => false,
            _ if self.is_too_long() => false,
            (side, Side::Route) => matches!(side, Side::Local | Side::Down),
            _ if stays_off_leaves(&self.0) => false,
            (Side::Route | Side::Up, Side::Up) => self.is_loop_probe() && location != far,
            (Side::Route, _) if self.isolates(peer) => !location.is_named(),
            (Side::Down, _) if self.isolates(peer) => false,
            _ => location != far && location != far.routed(),
        }
    }

    fn is_exact(&self) -> bool {
        self.0[self.subject_len()] == EXACT
    }

    fn subject_len(&self) -> usize {
        memchr::memchr2(b' ', EXACT, &self.0).unwrap_or_default()
    }

    fn isolates(&self, peer: &Peer) -> bool {
        peer.isolate && peer.side == Side::Down && !self.is_loop_probe()
    }
}

#[derive(Default)]
pub(super) struct Topic {
    /// Members, or plain holders, by location. Sorted, and never 0.
    holders: Vec<(Location, u64)>,
    /// The origin under which routes without `lnocu` know this topic, if any.
    ///
    /// They keep one entry, with the origin that it began with. It is given up when a holder
    /// appears elsewhere, and not taken up again: each change means replacing the entry.
    pub(super) sole_origin: Option<Location>,
}

impl Topic {
    pub(super) fn is_empty(&self) -> bool {
        self.holders.is_empty()
    }

    pub(super) fn locations(&self) -> impl Iterator<Item = Location> {
        self.holders.iter().map(|&(location, _)| location)
    }

    pub(super) fn adjust(&mut self, location: Location, change: i64) {
        let at = self.find(location).unwrap_or_else(|at| {
            // Nearly every topic has one holder, and a `Vec` would start with room for four.
            self.holders.reserve_exact(usize::from(self.holders.is_empty()));
            self.holders.insert(at, (location, 0));
            at
        });
        self.holders[at].1 = self.holders[at].1.saturating_add_signed(change);
        if self.holders[at].1 == 0 {
            self.holders.remove(at);
        }
    }

    pub(super) fn tally(&self) -> Tally<'_> {
        let mut tally = Tally { topic: self, all: 0, ours: 0, hubs: 0, unnamed: 0 };
        for &(location, weight) in &self.holders {
            let is_ours = matches!(location.side(), Side::Local | Side::Down);
            tally.all += weight;
            tally.ours += if is_ours { weight } else { 0 };
            tally.hubs += if location.side() == Side::Up { weight } else { 0 };
            tally.unnamed += if is_ours && !location.is_named() { weight } else { 0 };
        }
        tally
    }

    fn weight_at(&self, location: Location) -> u64 {
        self.find(location).map_or(0, |at| self.holders[at].1)
    }

    fn find(&self, location: Location) -> Result<usize, usize> {
        self.holders.binary_search_by_key(&location, |&(location, _)| location)
    }
}

/// A topic's sums, taken once so that each link's share needs no pass of its own.
pub(super) struct Tally<'a> {
    topic: &'a Topic,
    all: u64,
    /// Our clients and leaves.
    pub(super) ours: u64,
    hubs: u64,
    /// Those of ours that have no origin on a route.
    unnamed: u64,
}

impl Tally<'_> {
    /// The weight of the entry in which a link is offered a holder at `location`.
    pub(super) fn entry_weight(
        &self,
        name: &Name,
        location: Location,
        peer: &Peer,
        far: Location,
    ) -> u64 {
        let at = |location| self.topic.weight_at(location);
        match (peer.dialect, peer.side) {
            (Dialect::Route, _) if location.is_named() => at(location),
            (Dialect::Route, _) => self.unnamed,
            (Dialect::RouteLnoc | Dialect::RoutePlain, _) => self.ours,
            (Dialect::Leaf, Side::Up) if name.is_loop_probe() => self.all - at(far),
            (Dialect::Leaf, Side::Up) => self.ours,
            _ if name.isolates(peer) => at(Location::LOCAL) + at(Location::route(b"")) + self.hubs,
            _ => self.all - at(far) - at(far.routed()),
        }
    }
}
