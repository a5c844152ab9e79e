//! A stream's consumers. A message visits only those that it concerns, and a turn only those that
//! have work, so an idle consumer costs neither anything.

use std::collections::{BTreeMap, BTreeSet};

use super::filter_index::FilterIndex;
use super::{Consumer, Turn};
use crate::router::MatchKey;
use crate::stream::store;
use crate::sys::clock::Time;

/// An index into [`Consumers::entries`].
pub(super) type ConsumerId = u32;

struct Entry {
    consumer: Consumer,
    filter_keys: Vec<MatchKey>,
    /// Its keys in the other collections of [`Consumers`].
    due: Time,
    awaited_seq: Option<u64>,
    inherited: Vec<u64>,
    is_ready: bool,
}

#[derive(Default)]
pub(in crate::stream) struct Consumers {
    by_name: BTreeMap<String, ConsumerId>,
    entries: Vec<Option<Box<Entry>>>,
    free: Vec<ConsumerId>,
    filters: FilterIndex,
    /// Unacknowledged messages that may have been delivered under an earlier filter, so that the
    /// present one would not lead their removal to the consumer.
    inherited: BTreeSet<(u64, ConsumerId)>,
    timers: BTreeSet<(Time, ConsumerId)>,
    /// Those that wait for a sequence to reach the disk.
    syncing: BTreeSet<(u64, ConsumerId)>,
    /// Those that the next turn looks at. Some may have gone.
    ready: Vec<ConsumerId>,
    /// How many have stopped at damage.
    stuck: usize,
    found: Vec<ConsumerId>,
    /// How often a message or a turn has looked at a consumer.
    #[cfg(test)]
    pub(in crate::stream) visits: usize,
}

impl Consumers {
    pub(in crate::stream) fn len(&self) -> usize {
        self.by_name.len()
    }

    pub(in crate::stream) fn is_any_stuck(&self) -> bool {
        self.stuck > 0
    }

    /// In order.
    pub(in crate::stream) fn names(&self) -> impl ExactSizeIterator<Item = &String> {
        self.by_name.keys()
    }

    pub(in crate::stream) fn values(&self) -> impl Iterator<Item = &Consumer> + Clone {
        self.by_name.values().filter_map(|&id| self.consumer(id))
    }

    pub(in crate::stream) fn get(&self, name: &str) -> Option<&Consumer> {
        self.consumer(*self.by_name.get(name)?)
    }

    /// The caller may give it work, but only [`update`](Self::update) may change its filters.
    pub(in crate::stream) fn get_mut(&mut self, name: &str) -> Option<&mut Consumer> {
        let id = *self.by_name.get(name)?;
        self.mark_ready(id).map(|entry| &mut entry.consumer)
    }

    /// The same for all, in no order.
    pub(in crate::stream) fn values_mut(&mut self) -> impl Iterator<Item = &mut Consumer> {
        self.ids().for_each(|id| _ = self.mark_ready(id));
        self.entries.iter_mut().flatten().map(|entry| &mut entry.consumer)
    }

    /// The name must be new.
    pub(in crate::stream) fn insert(&mut self, name: String, consumer: Consumer) {
        let id = self.free.pop().unwrap_or_else(|| {
            self.entries.push(None);
            self.entries.len() as ConsumerId - 1
        });
        self.by_name.insert(name, id);
        self.stuck += usize::from(consumer.is_stuck());
        let filter_keys = self.filters.insert(id, consumer.config.filters());
        let inherited: Vec<_> = consumer.pending_acks.seqs().collect();
        self.inherited.extend(inherited.iter().map(|&seq| (seq, id)));
        let (due, awaited_seq, is_ready) = (Time::NEVER, None, false);
        let entry = Entry { consumer, filter_keys, due, awaited_seq, inherited, is_ready };
        self.entries[id as usize] = Some(Box::new(entry));
        self.mark_ready(id);
    }

    pub(in crate::stream) fn remove(&mut self, name: &str) -> Option<Consumer> {
        let id = self.by_name.remove(name)?;
        let entry = self.entries[id as usize].take()?;
        self.free.push(id);
        self.stuck -= usize::from(entry.consumer.is_stuck());
        self.filters.remove(id, entry.consumer.config.filters(), &entry.filter_keys);
        entry.inherited.iter().for_each(|&seq| _ = self.inherited.remove(&(seq, id)));
        self.timers.remove(&(entry.due, id));
        entry.awaited_seq.inspect(|&seq| _ = self.syncing.remove(&(seq, id)));
        Some(entry.consumer)
    }

    /// Makes a change that may give a consumer other filters.
    pub(in crate::stream) fn update<R>(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut Consumer) -> R,
    ) -> Option<R> {
        let mut consumer = self.remove(name)?;
        let outcome = change(&mut consumer);
        self.insert(name.to_owned(), consumer);
        Some(outcome)
    }

    #[inline]
    pub(in crate::stream) fn on_append(&mut self, seq: u64, subject: &[u8]) {
        self.filters.find(subject, &mut self.found);
        self.visit_found(|consumer| consumer.on_append(seq, subject));
    }

    pub(in crate::stream) fn on_removal(&mut self, seq: u64, subject: &[u8]) {
        self.filters.find(subject, &mut self.found);
        if !self.inherited.is_empty() {
            let awaiting = self.inherited.range((seq, 0)..=(seq, ConsumerId::MAX));
            self.found.extend(awaiting.map(|&(_, id)| id));
        }
        self.visit_found(|consumer| consumer.on_removal(seq, subject));
    }

    pub(in crate::stream) fn on_many_removals(&mut self, first_seq: u64) {
        self.found.extend(self.ids());
        self.visit_found(|consumer| consumer.on_many_removals(first_seq));
    }

    /// Gives a turn to each that has work, and deletes those that have gone unused. Returns when
    /// the next is due.
    pub(in crate::stream) fn run_once(
        &mut self,
        log: &mut store::Stream,
        turn: &mut Turn<'_>,
    ) -> Time {
        let (now, safe_seq) = (turn.now.time, log.safe_seq());
        let mut due = std::mem::take(&mut self.found);
        due.extend(self.timers.iter().take_while(|it| it.0 <= now).map(|it| it.1));
        due.extend(self.syncing.iter().take_while(|it| it.0 <= safe_seq).map(|it| it.1));
        if turn.has_interest_news {
            let has_work = |&id: &_| self.consumer(id).is_some_and(|it| it.has_work(now, safe_seq));
            due.extend(self.ids().filter(has_work));
        }
        due.drain(..).for_each(|id| _ = self.mark_ready(id));
        self.found = due;

        let mut ready = std::mem::take(&mut self.ready);
        for id in ready.drain(..) {
            let Some(entry) = self.entries[id as usize].as_mut().filter(|it| it.is_ready) else {
                continue;
            };
            #[cfg(test)]
            (self.visits += 1);
            let Entry { consumer, is_ready, .. } = &mut **entry;
            *is_ready = false;
            self.stuck -= usize::from(consumer.is_stuck());
            let is_kept = !consumer.has_work(now, safe_seq) || consumer.run_once(log, turn);
            self.stuck += usize::from(consumer.is_stuck());
            if is_kept {
                self.schedule(id);
            } else {
                consumer.delete(log, turn.host);
                let name = consumer.config.name.clone();
                self.remove(&name);
            }
        }
        self.ready = ready;
        self.timers.first().map_or(Time::NEVER, |&(due, _)| due)
    }

    /// Files a consumer under what it now waits for.
    fn schedule(&mut self, id: ConsumerId) {
        let Some(entry) = &mut self.entries[id as usize] else { return };
        let (due, awaited_seq) = (entry.consumer.due(), entry.consumer.awaited_seq());
        if due != entry.due {
            self.timers.remove(&(std::mem::replace(&mut entry.due, due), id));
            self.timers.extend((due != Time::NEVER).then_some((due, id)));
        }
        if awaited_seq != entry.awaited_seq {
            entry.awaited_seq.inspect(|&seq| _ = self.syncing.remove(&(seq, id)));
            self.syncing.extend(awaited_seq.map(|seq| (seq, id)));
            entry.awaited_seq = awaited_seq;
        }
        let oldest = entry.consumer.pending_acks.oldest().map_or(u64::MAX, |[seq, ..]| seq);
        if entry.inherited.last().is_some_and(|&last| last < oldest) {
            let settled = std::mem::take(&mut entry.inherited);
            settled.into_iter().for_each(|seq| _ = self.inherited.remove(&(seq, id)));
        }
    }

    #[inline]
    fn visit_found(&mut self, mut visit: impl FnMut(&mut Consumer)) {
        self.found.sort_unstable();
        self.found.dedup();
        for id in self.found.drain(..) {
            let Some(entry) = &mut self.entries[id as usize] else { continue };
            #[cfg(test)]
            (self.visits += 1);
            visit(&mut entry.consumer);
            if !entry.is_ready && entry.consumer.due() != entry.due {
                entry.is_ready = true;
                self.ready.push(id);
            }
        }
    }

    fn mark_ready(&mut self, id: ConsumerId) -> Option<&mut Entry> {
        let entry = self.entries[id as usize].as_deref_mut()?;
        if !std::mem::replace(&mut entry.is_ready, true) {
            self.ready.push(id);
        }
        Some(entry)
    }

    fn consumer(&self, id: ConsumerId) -> Option<&Consumer> {
        self.entries[id as usize].as_ref().map(|entry| &entry.consumer)
    }

    /// Those in use, and others.
    fn ids(&self) -> std::ops::Range<ConsumerId> {
        0..self.entries.len() as ConsumerId
    }
}
