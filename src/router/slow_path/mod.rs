//! Serves detached subscriptions from the history, in a worker's spare time or on a thread that
//! routes nothing.
//!
//! A detached subscription is not in the trie that producers match against, and so costs them
//! nothing. Subscriptions that want the same labels share a [`Selection`]. The slow path matches
//! each message of the history once, and adds it to the log of each selection that it matches. A
//! client is only a cursor in those logs, so frames are made for none but those who read.
//!
//! A subscription moves between the paths at a generation of the trie. Every record of the history
//! has the generation by which it was routed, so each message takes exactly one path.

mod client;
mod limit;
mod log;
mod scan;
mod segment;
mod selection;
mod sweep;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use crossbeam::channel::Receiver;

pub(crate) use self::client::Replayed;
use self::client::{Client, Member};
pub(super) use self::limit::{Limit, LimitedTarget};
use self::selection::Selections;
pub(super) use self::selection::{Selection, Wanted};
pub(crate) use self::sweep::Review;
use self::sweep::Sweep;
use super::fanout::RouterCounters;
use super::table::RoutingTable;
use crate::history::{Cursor, Offset};
use crate::label::{PatternLimits, ShortBytes};
use crate::ring::{Mark, Slot};

/// A client's number, which unlike its slot is never used again.
pub(crate) type ClientId = u64;
/// Names the subscriptions of one client that were detached in one generation.
pub(super) type Detachment = u32;

/// Some of a client's subscriptions change paths. It is sent before its generation is published.
pub(crate) struct Move {
    pub(super) generation: u64,
    pub(super) slot: Slot,
    pub(super) detachment: Detachment,
    pub(super) direction: Direction,
}

pub(super) enum Direction {
    Detach {
        /// For each track, a place before every record of the generation.
        heads: Arc<[Offset]>,
        subscriptions: Vec<(Selection, Vec<Sid>)>,
    },
    /// They have been given limits.
    Limit { targets: HashMap<ShortBytes, Arc<LimitedTarget>> },
    /// They are back in the trie, or have ended.
    Leave { sids: Vec<ShortBytes> },
}

pub(super) struct Sid {
    pub(super) bytes: ShortBytes,
    pub(super) form: Form,
    pub(super) limit: Option<Box<Limit>>,
}

/// The frames that a subscription takes.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Nats { takes_headers: bool },
    Local,
}

/// What a subscription matched while it was detached, which `UNSUB` may have to count.
pub(crate) struct Credit {
    pub(super) slot: Slot,
    pub(super) detachment: Detachment,
    pub(super) sid: ShortBytes,
    pub(super) messages: u64,
}

struct PendingMove {
    client: ClientId,
    change: Move,
    /// The history has been overrun since it came.
    may_have_missed: bool,
}

pub(crate) struct SlowPath {
    routing: Arc<RoutingTable>,
    counters: Arc<RouterCounters>,
    moves: Receiver<(ClientId, Move)>,
    /// Moves that the scan has yet to reach, in the order of their generations.
    pending: VecDeque<PendingMove>,
    /// How far each track has been scanned. They mean nothing while it is idle.
    scanned: Vec<Cursor>,
    heads: Vec<Offset>,
    batch_max: usize,
    /// Made on first use, and dropped with the last selection.
    selections: Option<Box<Selections>>,
    pattern_limits: PatternLimits,
    clients: HashMap<ClientId, Client, ahash::RandomState>,
    sweep: Sweep,
    credits: Vec<Credit>,
}

impl SlowPath {
    /// `counters` are those of the thread that runs it.
    pub(crate) fn new(
        routing: Arc<RoutingTable>,
        counters: Arc<RouterCounters>,
        moves: Receiver<(ClientId, Move)>,
        pattern_limits: PatternLimits,
    ) -> Self {
        let tracks = routing.history.tracks();
        Self {
            routing,
            counters,
            moves,
            pending: VecDeque::new(),
            scanned: vec![Cursor::default(); tracks],
            heads: vec![0; tracks],
            batch_max: 1,
            selections: None,
            pattern_limits,
            clients: HashMap::default(),
            sweep: Sweep::default(),
            credits: Vec::new(),
        }
    }

    /// Whether it has nothing to do, now or later.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.selections.is_none() && self.pending.is_empty() && self.moves.is_empty()
    }

    /// Where every track ends. A round of a client's rings that begins later covers the history up
    /// to here.
    pub(crate) fn heads(&self) -> impl Iterator<Item = Mark> {
        let history = &self.routing.history;
        let heads = (0..history.tracks()).map(|track| Mark { track, offset: history.head(track) });
        heads.filter(|head| head.offset > 0)
    }

    /// Whether the logs have all that anyone is owed from before a mark.
    pub(crate) fn has_reached(&mut self, mark: Mark) -> bool {
        self.receive_moves();
        self.scanned[mark.track].offset() >= mark.offset || self.serves_nobody()
    }

    /// Appends the frames that a client is owed from before a mark, until `out` has about
    /// `bytes_max`. `None` if the scan has yet to get that far.
    pub(crate) fn replay(
        &mut self,
        client: ClientId,
        until: Mark,
        out: &mut Vec<u8>,
        bytes_max: usize,
    ) -> Option<Replayed> {
        if !self.has_reached(until) {
            return None;
        }
        let scanned = self.scanned[until.track].offset();
        Some(match self.clients.get_mut(&client).zip(self.selections.as_deref_mut()) {
            Some((client, selections)) => client.replay(selections, until, scanned, out, bytes_max),
            None => Replayed { is_done: true, ..Replayed::default() },
        })
    }

    /// What waits for a client, as far as the scan has got. While it loses all that it matches, that
    /// is its whole limit.
    pub(crate) fn lag_bytes(&mut self, client: ClientId) -> usize {
        let found = self.clients.get(&client).zip(self.selections.as_deref_mut());
        let lag = found.map_or(Some(0), |(client, selections)| client.lag_bytes(selections));
        lag.unwrap_or(self.routing.fabric.client_bytes())
    }

    /// Drops what a client is owed, and all that it matches until it next reads.
    pub(crate) fn drop_backlog(&mut self, client: ClientId) {
        if let Some((client, selections)) =
            self.clients.get_mut(&client).zip(self.selections.as_deref_mut())
        {
            client.drop_backlog(selections);
        }
    }

    /// Drops only what a client is owed so far.
    pub(crate) fn skip_backlog(&mut self, client: ClientId) {
        if let Some((client, selections)) =
            self.clients.get_mut(&client).zip(self.selections.as_deref_mut())
        {
            client.skip_backlog(selections);
        }
    }

    /// Returns how many messages the client never got, that had not been counted as lost.
    pub(crate) fn forget(&mut self, client: ClientId) -> u64 {
        let found = self.clients.remove(&client).zip(self.selections.as_deref_mut());
        found.map_or(0, |(client, selections)| client.close(selections))
    }

    /// For the [registry](super::Registry::credit).
    pub(crate) fn take_credits(&mut self) -> Vec<Credit> {
        std::mem::take(&mut self.credits)
    }

    /// Whether it has no client, and no move that could bring one.
    fn serves_nobody(&self) -> bool {
        self.clients.is_empty() && self.pending.is_empty()
    }

    fn receive_moves(&mut self) {
        while let Ok((client, change)) = self.moves.try_recv() {
            if let Direction::Detach { heads, .. } = &change.direction
                && self.serves_nobody()
            {
                self.scanned = heads.iter().copied().map(Cursor::at).collect();
            }
            // Otherwise it is for a client that has gone.
            if matches!(change.direction, Direction::Detach { .. }) || !self.serves_nobody() {
                self.pending.push_back(PendingMove { client, change, may_have_missed: false });
            }
        }
    }

    /// Every record of an earlier generation has been scanned, and none of the move's own.
    fn apply(&mut self, PendingMove { client: id, change, may_have_missed }: PendingMove) {
        let Move { slot, detachment, direction, .. } = change;
        let new =
            || Box::new(Selections::new(Arc::clone(&self.routing.fabric), self.pattern_limits));
        let selections = self.selections.get_or_insert_with(new);
        match direction {
            Direction::Detach { subscriptions, .. } => {
                let new = || Client::new(slot, Arc::clone(&self.counters));
                let client = self.clients.entry(id).or_insert_with(new);
                let starts = self.scanned.iter().map(Cursor::offset).collect();
                let members = subscriptions.into_iter().flat_map(|(selection, sids)| {
                    Member::join(selections, selection, detachment, &starts, sids)
                });
                let members = members.collect();
                client.add(selections, members);
                client.may_have_missed |= may_have_missed;
                // Its rings will not tell its worker that there is more.
                self.routing.fabric.wake(slot);
            }
            Direction::Limit { targets } => {
                if let Some(client) = self.clients.get_mut(&id) {
                    client.limit(selections, detachment, &targets);
                }
            }
            Direction::Leave { sids } => {
                if let Some(client) = self.clients.get_mut(&id) {
                    client.leave(
                        selections,
                        detachment,
                        &sids.into_iter().collect(),
                        &mut self.credits,
                    );
                }
            }
        }
    }
}
