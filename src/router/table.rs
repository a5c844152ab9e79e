//! What the control thread publishes and the producers read.

use std::collections::VecDeque;
use std::io;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use arc_swap::{ArcSwap, Guard};

use super::by_slot::BySlot;
use super::claims::Claims;
use super::generation::Generation;
use super::hooks::Hooks;
use super::last_values::LastValues;
use super::link_positions::LinkEnd;
use super::members::MemberSets;
use super::progress::{Board, Follower};
use super::publishing::Publishing;
use super::resume::{Muted, WHOLE_LINK};
use super::rules::Rules;
use super::standby::Standby;
use super::target::{TargetId, Targets};
use super::trie::{Builder, Trie};
use crate::history::{History, Track};
use crate::position::Position;
use crate::ring::{Doorbell, Fabric, ReadySet, Slot};

/// One generation of who wants what.
pub(super) struct Snapshot {
    pub(super) generation: u64,
    pub(super) trie: Trie,
    /// The subscriptions that are on the slow path, if there are any.
    pub(super) detached: Option<Trie>,
    pub(super) member_sets: MemberSets,
    /// The clients that listen for loss notices.
    pub(super) listeners: Arc<[Slot]>,
    /// The links whose far ends do.
    pub(super) listening_links: Arc<[LinkEnd]>,
    /// With a number that changes when the list does.
    pub(super) standby: (u64, Arc<[Standby]>),
    /// Whether anyone may come back to resume: a link, or a client that took positions.
    pub(super) notes_publishing: bool,
    /// The subscriptions that are told of feeds' progress.
    pub(super) followers: Arc<[Follower]>,
    /// The subscriptions that are resuming, by their clients.
    pub(super) muted: BySlot<[MutedTarget]>,
    pub(super) has_muted: bool,
    /// What each client may receive.
    pub(super) rules: BySlot<Rules>,
    pub(super) users: BySlot<str>,
}

#[derive(Clone)]
pub(super) struct MutedTarget {
    pub(super) id: TargetId,
    /// Its patterns alone, unless they have changed since its request.
    pub(super) own_trie: Option<Arc<Trie>>,
}

impl Snapshot {
    #[inline]
    pub(super) fn mutes(&self, slot: Slot, id: TargetId) -> bool {
        self.muted
            .get(slot)
            .is_some_and(|all| all.iter().any(|muted| muted.id == id || muted.id == WHOLE_LINK))
    }

    pub(super) fn own_trie(&self, Muted { slot, target }: Muted) -> Option<&Trie> {
        self.muted.get(slot)?.iter().find(|muted| muted.id == target)?.own_trie.as_deref()
    }
}

/// Counts messages that were dropped at a link, for the control thread to log.
#[derive(Default)]
pub(crate) struct LinkDrops {
    messages: AtomicU64,
    last_link: AtomicU32,
}

impl LinkDrops {
    pub(super) fn note(&self, link: Slot) {
        self.last_link.store(link, Relaxed);
        self.messages.fetch_add(1, Relaxed);
    }

    /// How many there were since the last call, and the link of the last.
    pub(crate) fn take(&self) -> Option<(u64, Slot)> {
        let messages = self.messages.swap(0, Relaxed);
        (messages > 0).then(|| (messages, self.last_link.load(Relaxed)))
    }
}

/// A producer's hold on a snapshot.
pub(super) struct SnapshotGuard {
    snapshot: Guard<Arc<Snapshot>>,
    /// The generation before the load. A load that races with a swap may hold the older snapshot
    /// for a moment and return the newer, and the control thread may have seen that hold.
    since: u64,
}

impl Deref for SnapshotGuard {
    type Target = Snapshot;

    #[inline]
    fn deref(&self) -> &Snapshot {
        &self.snapshot
    }
}

pub(crate) struct RoutingTable {
    pub(crate) fabric: Arc<Fabric>,
    pub(crate) history: Arc<History>,
    pub(crate) last_values: Option<Arc<LastValues>>,
    /// Wakes the control thread.
    pub(crate) control: Doorbell,
    /// Set when a producer has announced a loss, for the control thread to log.
    pub(crate) has_announced: AtomicBool,
    /// Set when a producer asks the control thread to review what clients cost.
    pub(crate) wants_review: AtomicBool,
    /// Set while the control thread plans to release expired history, or has been asked to.
    pub(crate) has_history: AtomicBool,
    /// The same for the memory of backlogs, once they have been large.
    pub(crate) has_large_backlogs: AtomicBool,
    /// Too large for the link's peer.
    pub(crate) oversized: LinkDrops,
    /// From a link, whose only subscribers here may not have them.
    pub(crate) misdirected: LinkDrops,
    pub(crate) claims: Claims,
    pub(super) board: Board,
    pub(super) publishing: Publishing,
    /// The generation in which the newest follower began.
    pub(super) newest_follower: AtomicU64,
    /// That of the newest snapshot's list.
    pub(super) standby_version: AtomicU64,
    pub(super) hooks: Hooks,
    pub(super) targets: Targets,
    /// Targets that have had their last message.
    pub(super) spent: ReadySet,
    current: ArcSwap<Snapshot>,
    generation: Generation,
    in_force: AtomicU64,
}

impl RoutingTable {
    /// From this size of all backlogs together, their memory is worth giving back afterwards. It is
    /// above what one turn queues, which a busy server would only take again.
    pub(crate) const LARGE_BACKLOG_BYTES: usize = 32 << 20;

    pub(crate) fn new(
        fabric: Arc<Fabric>,
        history: History,
        control: Doorbell,
        targets: usize,
        hooks: Hooks,
    ) -> io::Result<Self> {
        let trie = Builder::new().trie();
        Ok(Self {
            fabric,
            board: Board::new(history.tracks()),
            claims: Claims::default(),
            publishing: Publishing::new(),
            standby_version: AtomicU64::new(0),
            newest_follower: AtomicU64::new(0),
            history: Arc::new(history),
            last_values: None,
            control,
            wants_review: AtomicBool::new(false),
            has_history: AtomicBool::new(false),
            has_large_backlogs: AtomicBool::new(false),
            in_force: AtomicU64::new(0),
            has_announced: AtomicBool::new(false),
            oversized: LinkDrops::default(),
            misdirected: LinkDrops::default(),
            hooks,
            targets: Targets::new(targets)?,
            spent: ReadySet::new(targets)?,
            current: ArcSwap::from_pointee(Snapshot {
                generation: 0,
                trie,
                detached: None,
                member_sets: MemberSets::default(),
                listeners: Arc::new([]),
                listening_links: Arc::new([]),
                notes_publishing: false,
                standby: Default::default(),
                followers: Arc::new([]),
                muted: BySlot::default(),
                has_muted: false,
                rules: BySlot::default(),
                users: BySlot::default(),
            }),
            generation: Generation::default(),
        })
    }

    /// With the least history, for an engine without threads.
    #[cfg(any(test, fuzzing))]
    pub(crate) fn small(fabric: &Arc<Fabric>, targets: usize, hooks: Hooks) -> Arc<Self> {
        let retention = crate::history::Retention::new(std::time::Duration::MAX, 1 << 20);
        let history = History::new(retention, Self::tracks_for(4)).unwrap();
        Arc::new(
            Self::new(Arc::clone(fabric), history, Doorbell::new(None), targets, hooks).unwrap(),
        )
    }

    /// The tracks that the history needs: for each lane, one for feeds and one for the rest.
    pub(crate) fn tracks_for(lanes: usize) -> usize {
        2 * lanes
    }

    #[inline]
    pub(crate) fn is_feed_track(track: Track) -> bool {
        track.is_multiple_of(2)
    }

    /// And whoever else sleeps at a wake queue.
    pub(super) fn wake_producers(&self) {
        self.fabric.wake_queues().iter().for_each(|queue| queue.doorbell.ring());
    }

    /// How far a feed that this server reads had got a moment ago.
    pub(crate) fn own_position(&self, feed: &[u8]) -> Option<Position> {
        self.board.latest(feed, Self::is_feed_track).map(|latest| latest.position)
    }

    /// Has the control thread look at what clients cost, because one may be delaying the others.
    #[inline]
    pub(super) fn ask_for_review(&self) {
        if !self.wants_review.load(Relaxed) && !self.wants_review.swap(true, Relaxed) {
            self.control.ring();
        }
    }

    /// Whether the control thread must see to the pool: to make room, or to watch it shrink.
    #[inline]
    pub(super) fn pool_needs_control(&self) -> bool {
        self.fabric.is_pool_low()
            | (self.fabric.bytes_in_use() >= Self::LARGE_BACKLOG_BYTES
                && !self.has_large_backlogs.load(Relaxed)
                && !self.has_large_backlogs.swap(true, Relaxed))
    }

    /// The number of the newest generation.
    pub(super) fn generation(&self) -> u64 {
        self.generation.get()
    }

    /// A generation that no producer is behind. All that they routed before it is committed.
    pub(super) fn in_force(&self) -> u64 {
        self.in_force.load(Acquire)
    }

    /// A producer holds a snapshot for one batch, and gives it to [`leave`](Self::leave).
    #[inline]
    pub(super) fn enter(&self) -> SnapshotGuard {
        let since = self.generation.get();
        SnapshotGuard { snapshot: self.current.load(), since }
    }

    /// Whether the control thread may be waiting for a producer to leave.
    pub(super) fn is_replaced(&self, guard: &SnapshotGuard) -> bool {
        self.generation.get() != guard.since
    }

    /// This never frees the snapshot: [`Retired`] holds on to it for longer.
    #[inline]
    pub(super) fn leave(&self, SnapshotGuard { snapshot, since }: SnapshotGuard) {
        drop(snapshot);
        if self.generation.has_passed(since) {
            self.control.ring();
        }
    }
}

/// Replaced snapshots, each with what may be reused once no producer holds it or an older one.
pub(super) struct Retired<T>(VecDeque<(Arc<Snapshot>, T)>);

impl<T> Retired<T> {
    pub(super) fn new() -> Self {
        Self(VecDeque::new())
    }

    /// Publishes the next generation.
    pub(super) fn replace(&mut self, routing: &RoutingTable, snapshot: Snapshot, dropped: T) {
        let generation = routing.generation.get() + 1;
        // The swap turns every producer's guard into a counted reference.
        let old = routing.current.swap(Arc::new(snapshot));
        routing.generation.set(generation);
        self.0.push_back((old, dropped));
    }

    /// Frees the oldest snapshot if every producer has left it.
    pub(super) fn pop_unused(&mut self) -> Option<T> {
        self.0.pop_front_if(|(snapshot, _)| Arc::get_mut(snapshot).is_some()).map(|old| old.1)
    }

    /// The number of the newest generation.
    pub(super) fn published(&self, routing: &RoutingTable) -> u64 {
        routing.generation.get()
    }

    /// The newest generation that no producer is behind.
    pub(super) fn announce_in_force(&self, routing: &RoutingTable) -> u64 {
        let in_force = self.published(routing) - self.0.len() as u64;
        routing.in_force.store(in_force, Release);
        in_force
    }
}
