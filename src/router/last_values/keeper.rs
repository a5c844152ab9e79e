//! The agent that follows the history, and keeps the table of last values up to date.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, PoisonError, RwLockWriteGuard};
use std::time::Duration;

use arrayvec::ArrayVec;

use super::LastValues;
use super::scope::trie_of;
use super::seeds::Offer;
use super::table::{Arrival, Table, Way};
use crate::history::{Candidate, Cursor, Offset, Overrun, Track};
use crate::label::Pattern;
use crate::ring::Slot;
use crate::router::frame;
use crate::router::message::Message;
use crate::router::table::RoutingTable;
use crate::router::topology::{Location, Side};
use crate::router::trie::{LABELS_MAX, Trie, Walk};
use crate::supervisor::{Phase, Supervisor};
use crate::sys::clock::Time;

/// Producers wake it for each new chunk. This is for the last, which must be read before it expires.
const IDLE_INTERVAL: Duration = Duration::from_millis(100);
/// How often it looks whether a generation that a client waits for is in force.
const WAITING_INTERVAL: Duration = Duration::from_micros(100);
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// A message, whether all of it is there, and how it came.
type Update<'a> = (Message<'a>, bool, Arrival);

/// How far one pass goes, besides the heads of the tracks.
pub(super) struct Pass {
    in_force: u64,
    offers: usize,
}

pub(crate) struct Keeper {
    routing: Arc<RoutingTable>,
    values: Arc<LastValues>,
    trie: Trie,
    walk: Walk,
    cursors: Vec<Cursor>,
    /// Where the present pass ends.
    heads: Vec<Offset>,
    missed: u64,
    waiters: Vec<(u64, Slot)>,
    /// The unkept messages and the overruns that have been logged.
    logged: [u64; 2],
    next_log: Time,
}

impl Keeper {
    /// `None` if no values are kept.
    pub(crate) fn new(routing: &Arc<RoutingTable>) -> Option<Self> {
        let (values, tracks) = (routing.last_values.clone()?, routing.history.tracks());
        Some(Self {
            routing: Arc::clone(routing),
            trie: trie_of(values.patterns.iter().flat_map(Pattern::alternatives)),
            values,
            walk: Walk::default(),
            cursors: vec![Cursor::default(); tracks],
            heads: vec![0; tracks],
            missed: 0,
            waiters: Vec::new(),
            logged: [0; 2],
            next_log: Time::default(),
        })
    }

    pub(crate) fn run(mut self, supervisor: &Supervisor) {
        loop {
            self.values.doorbell.arm();
            if supervisor.has_reached(Phase::Stopped) {
                return;
            }
            self.run_once();
            let interval = if self.waiters.is_empty() { IDLE_INTERVAL } else { WAITING_INTERVAL };
            self.values.doorbell.sleep(Some(interval));
        }
    }

    /// Reads all that is committed now.
    pub(crate) fn run_once(&mut self) {
        let pass = self.begin_pass();
        self.finish_pass(pass);
    }

    pub(super) fn begin_pass(&mut self) -> Pass {
        // In this order, the heads cover every generation before the one in force, and whatever
        // came before one of these offers or a message that was missed.
        let pass = Pass { in_force: self.routing.in_force(), offers: self.values.seeds.waiting() };
        let missed = self.values.missed.load(Acquire);
        self.note_heads();
        if std::mem::replace(&mut self.missed, missed) != missed {
            self.start_again();
        }
        pass
    }

    pub(super) fn finish_pass(&mut self, Pass { in_force, offers }: Pass) {
        // A batch of each track at a time, so that none waits while it is overwritten.
        while (0..self.heads.len()).fold(false, |any, track| any | self.read(track, in_force)) {}
        self.take_offers(offers);
        self.values.passed.store(in_force, Release);
        self.waiters.extend(std::iter::from_fn(|| self.values.waiters.pop()));
        for (_, slot) in self.waiters.extract_if(.., |waiter| waiter.0 <= in_force) {
            self.routing.fabric.wake(slot);
        }
        self.log();
    }

    fn note_heads(&mut self) {
        for (track, head) in self.heads.iter_mut().enumerate() {
            *head = self.routing.history.head(track);
        }
    }

    /// Takes a batch of a track. Returns whether there was one.
    fn read(&mut self, track: Track, in_force: u64) -> bool {
        let from = self.cursors[track];
        if from.offset() >= self.heads[track] {
            return false;
        }
        let history = Arc::clone(&self.routing.history);
        let pinned = match history.read(track, from) {
            Ok(Some(pinned)) => pinned,
            Ok(None) => return false,
            Err(Overrun { resume_at }) => {
                self.note_heads();
                self.start_again();
                // The rest of this track is newer than what it lost.
                self.cursors[track] = Cursor::at(resume_at);
                // A writer that keeps ahead must not keep the pass from ending.
                self.heads[track] = resume_at;
                self.values.doorbell.ring();
                return true;
            }
        };
        let (mut batch, mut entries) = (ArrayVec::<_, LABELS_MAX>::new(), pinned.entries());
        for _ in 0..LABELS_MAX {
            let Some((candidate, generation)) = entries.next_candidate() else { break };
            let (message, is_whole) = match candidate {
                Candidate::Message(fields, origin) => (Message::of_history(fields, origin), true),
                Candidate::Aside(frame) => {
                    let message = frame::read_local(frame).0;
                    (Message { reply: b"", ..message }, message.reply.is_empty())
                }
            };
            if self.values.may_keep(&message) {
                let ahead = generation.wrapping_sub(in_force as u32).cast_signed();
                let generation = in_force.saturating_add_signed(ahead.into());
                let born = entries.read_at().0.cast_signed();
                let is_from_hub = Location::from_bits(entries.via()).side() == Side::Up;
                let way = Way::Track(track);
                batch.push((message, is_whole, Arrival { generation, born, is_from_hub, way }));
            }
        }
        self.cursors[track] = entries.cursor();
        self.put(&batch);
        true
    }

    fn take_offers(&mut self, count: usize) {
        let values = Arc::clone(&self.values);
        for offer in values.seeds.take(count) {
            match offer {
                Offer::Value(frame, arrival) => {
                    let message = frame::read_local(&frame).0;
                    if values.may_keep(&message) {
                        self.put(&[(message, true, arrival)]);
                    }
                }
                Offer::End(outcome) => {
                    // Those who wait for it must find both changes, or neither.
                    let mut table = self.table();
                    let changed = std::mem::take(&mut table.changed_by_offers);
                    table.lacks_labels |= values.seeds.end(outcome, changed);
                }
            }
        }
    }

    fn put(&mut self, batch: &[Update<'_>]) {
        if batch.is_empty() {
            return;
        }
        self.walk.run(&self.trie, batch, |update| update.0.label);
        let (mut table, counters) = (self.table(), &self.values.counters);
        let kept = || (0..batch.len()).filter(|&it| self.walk.matched(it)).map(|it| &batch[it]);
        table.warm(kept().map(|update| update.0.label));
        for (message, is_whole, arrival) in kept() {
            if !table.put(message, *is_whole, *arrival) {
                counters.unkept.add(1);
            }
        }
        counters.values.set(table.values);
        counters.bytes.set(table.bytes as u64);
    }

    /// Gives up every value, and all before the heads, since what was missed may have been newer.
    #[cold]
    fn start_again(&mut self) {
        self.table().distrust();
        self.cursors = self.heads.iter().copied().map(Cursor::at).collect();
        self.values.counters.values.set(0);
        self.values.counters.overruns.add(1);
    }

    fn table(&self) -> RwLockWriteGuard<'_, Table> {
        self.values.table.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn log(&mut self) {
        let counters = &self.values.counters;
        let counts = [counters.unkept.get(), counters.overruns.get()];
        if counts == self.logged || Time::now() < self.next_log {
            return;
        }
        let [messages, overruns] = [0, 1].map(|index| counts[index] - self.logged[index]);
        (self.logged, self.next_log) = (counts, Time::now() + LOG_INTERVAL);
        if messages > 0 {
            tracing::warn!(
                messages,
                bytes = counters.bytes.get(),
                last_values_buffer = counters.bytes_max.get(),
                longest_value_bytes = self.routing.history.chunk_bytes(),
                "some labels' last values did not fit; raise last_values_buffer or narrow \
                 last_values, or raise history_buffer for a value that is too long"
            );
        }
        if overruns > 0 {
            tracing::warn!(
                overruns,
                "forgot the last values, because messages left the history before they were read; \
                 raise history_buffer, or leave a core free"
            );
        }
    }
}
