//! The last message of each label that `last_values` matches.
//!
//! The [`Keeper`] follows the history on a thread of its own, and is the table's only writer. Each
//! value has the generation of the trie by which it was routed. A subscription that is live from
//! some generation therefore needs only the older values, and a [`ValueWalk`] gives it those.

mod keeper;
mod scope;
mod seeds;
mod table;
#[cfg(test)]
mod tests;
mod walk;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use crossbeam::queue::SegQueue;

pub(crate) use self::keeper::Keeper;
use self::scope::Prefixes;
pub(crate) use self::scope::Scope;
pub(crate) use self::seeds::Seed;
use self::seeds::Seeds;
use self::table::Table;
pub(crate) use self::walk::{Slice, ValueWalk, Walker};
use super::message::Message;
use super::subjects::is_inbox;
use super::table::RoutingTable;
use crate::counter::Counter;
use crate::label::{Pattern, Step};
use crate::ring::{Doorbell, Slot};
use crate::sys::clock::Time;

pub(super) const AGE_HEADER: &str = "LC-Age";

#[derive(Default)]
pub(crate) struct LastValuesCounters {
    /// The labels that have a value.
    pub(crate) values: Counter,
    pub(crate) bytes: Counter,
    pub(crate) bytes_max: Counter,
    /// Messages that found no room in the table, or in a chunk of the history.
    pub(crate) unkept: Counter,
    /// Times that messages left the history before the keeper had read them.
    pub(crate) overruns: Counter,
    /// Values given to clients, on any thread.
    pub(crate) sent: AtomicU64,
}

/// What the keeper shares with the producers, and with those who ask.
pub(crate) struct LastValues {
    pub(super) patterns: Vec<Pattern>,
    prefixes: Prefixes,
    table: RwLock<Table>,
    /// The table has all that was routed before this generation.
    passed: AtomicU64,
    /// Clients to wake, each once its generation has been passed.
    waiters: SegQueue<(u64, Slot)>,
    /// The control thread publishes generations up to this one, even with no change.
    wanted: AtomicU64,
    /// Batches with a message that the history did not take.
    missed: AtomicU64,
    pub(crate) seeds: Seeds,
    pub(crate) doorbell: Doorbell,
    pub(crate) counters: Arc<LastValuesCounters>,
}

impl LastValues {
    /// `None` without patterns.
    pub(crate) fn new(patterns: Vec<Pattern>, bytes_max: usize) -> Option<Self> {
        let counters = Arc::new(LastValuesCounters::default());
        counters.bytes_max.set(bytes_max as u64);
        (!patterns.is_empty()).then(|| Self {
            prefixes: Prefixes::of(&patterns),
            patterns,
            table: RwLock::new(Table::new(bytes_max)),
            passed: AtomicU64::new(0),
            waiters: SegQueue::new(),
            wanted: AtomicU64::new(0),
            missed: AtomicU64::new(0),
            seeds: Seeds::default(),
            doorbell: Doorbell::new(None),
            counters,
        })
    }

    /// Whether the table has all that was routed before a generation.
    pub(crate) fn has_passed(&self, generation: u64) -> bool {
        self.passed.load(Acquire) >= generation
    }

    /// How long ago a label last came, if it is kept. The keeper waits meanwhile.
    pub(crate) fn age_of(&self, label: &[u8]) -> Option<Duration> {
        let table = self.table.read().unwrap_or_else(PoisonError::into_inner);
        let entry = table.get(label).filter(|entry| table.value(entry).is_some())?;
        Some(entry.age(Time::now()))
    }

    /// Has the keeper catch up with a generation, and then wake a client.
    pub(crate) fn wake_when_passed(&self, generation: u64, slot: Slot) {
        self.waiters.push((generation, slot));
        self.doorbell.ring();
    }

    /// Returns a generation that will follow all that any ring holds now.
    pub(crate) fn order_generation(&self, routing: &RoutingTable) -> u64 {
        // The next may be in use already, a moment before it has its number.
        let generation = routing.generation() + 2;
        self.wanted.fetch_max(generation, Relaxed);
        routing.control.ring();
        generation
    }

    /// Those of all its patterns.
    pub(crate) fn alternatives(&self) -> Vec<Vec<Step>> {
        self.patterns.iter().flat_map(Pattern::alternatives).cloned().collect()
    }

    pub(super) fn wanted_generation(&self) -> u64 {
        self.wanted.load(Relaxed)
    }

    /// A test that is cheap enough for a producer. `false` is certain.
    #[inline]
    pub(super) fn may_keep(&self, message: &Message<'_>) -> bool {
        message.reply.is_empty() && self.prefixes.admit(message.label) && !is_inbox(message.label)
    }

    /// A producer calls this once it has committed a batch of which the history lacks a message.
    pub(super) fn note_missed(&self) {
        self.missed.fetch_add(1, Release);
    }
}
