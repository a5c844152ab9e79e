//! The messages that a consumer has delivered, and that await acknowledgement.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::sys::clock::Time;

/// A message's stream sequence, its first consumer sequence, and the times it was delivered,
/// which are zero once it is settled.
pub(super) type SavedAck = [u64; 3];

#[derive(Clone, Copy)]
struct Entry {
    seq: u64,
    consumer_seq: u64,
    deliveries: u64,
    /// `None` once it has passed, and the message is queued to go again.
    deadline: Option<Time>,
}

impl Entry {
    fn is_open(&self) -> bool {
        self.deliveries > 0
    }

    fn saved(&self) -> SavedAck {
        [self.seq, self.consumer_seq, self.deliveries]
    }
}

/// Settling a message only marks it. The marked are swept out when they outnumber the rest, so
/// every operation is cheap on average, and none allocates in a steady state.
#[derive(Default)]
pub(super) struct PendingAcks {
    /// In order of sequence. The first is open.
    entries: VecDeque<Entry>,
    open: usize,
    redelivered: usize,
    /// Deadlines with their sequences. One that its entry no longer has is stale.
    deadlines: BinaryHeap<Reverse<(Time, u64)>>,
    /// Sequences to deliver again, some perhaps stale.
    overdue: VecDeque<u64>,
    /// The saved state covers sequences up to this one, but for those that have `changed`.
    saved_through: u64,
    changed: Vec<u64>,
}

impl PendingAcks {
    pub(super) fn len(&self) -> usize {
        self.open
    }

    /// How many have been delivered more than once.
    pub(super) fn redelivered(&self) -> usize {
        self.redelivered
    }

    pub(super) fn oldest(&self) -> Option<SavedAck> {
        self.entries.front().map(Entry::saved)
    }

    /// In order.
    pub(super) fn seqs(&self) -> impl Iterator<Item = u64> {
        self.entries.iter().filter(|entry| entry.is_open()).map(|entry| entry.seq)
    }

    /// Zero if the message is not awaited.
    pub(super) fn deliveries(&self, seq: u64) -> u64 {
        self.find(seq).map_or(0, |index| self.entries[index].deliveries)
    }

    /// Adds a message whose sequence is above all before it.
    pub(super) fn add(&mut self, [seq, consumer_seq, deliveries]: SavedAck, deadline: Time) {
        self.entries.push_back(Entry { seq, consumer_seq, deliveries, deadline: Some(deadline) });
        self.deadlines.push(Reverse((deadline, seq)));
        self.open += 1;
        self.redelivered += usize::from(deliveries > 1);
    }

    /// Counts another delivery.
    pub(super) fn repeat(&mut self, seq: u64, deadline: Time) {
        let Some(index) = self.find(seq) else { return };
        self.entries[index].deliveries += 1;
        self.redelivered += usize::from(self.entries[index].deliveries == 2);
        self.note_change(seq);
        self.reschedule(seq, deadline);
    }

    pub(super) fn reschedule(&mut self, seq: u64, deadline: Time) {
        let Some(index) = self.find(seq) else { return };
        self.entries[index].deadline = Some(deadline);
        self.deadlines.push(Reverse((deadline, seq)));
        self.sweep();
    }

    /// Returns whether the message was awaited.
    pub(super) fn settle(&mut self, seq: u64) -> bool {
        let Some(index) = self.find(seq) else { return false };
        self.redelivered -= usize::from(std::mem::take(&mut self.entries[index].deliveries) > 1);
        self.open -= 1;
        self.note_change(seq);
        while self.entries.pop_front_if(|entry| !entry.is_open()).is_some() {}
        self.sweep();
        true
    }

    /// Returns whether any was awaited.
    pub(super) fn settle_below(&mut self, end: u64) -> bool {
        let before = self.open;
        while let Some([seq, ..]) = self.oldest().filter(|&[seq, ..]| seq < end) {
            self.settle(seq);
        }
        self.open < before
    }

    /// Queues the messages whose time is up, and gives up those delivered `deliveries_max` times.
    /// Returns whether it gave up any.
    pub(super) fn expire(&mut self, now: Time, deliveries_max: u64) -> bool {
        let before = self.open;
        while let Some(&Reverse((deadline, seq))) = self.deadlines.peek().filter(|it| it.0.0 <= now)
        {
            self.deadlines.pop();
            let Some(index) = self.find(seq) else { continue };
            let entry = &mut self.entries[index];
            if entry.deadline.take_if(|current| *current == deadline).is_some() {
                match entry.deliveries < deliveries_max {
                    true => self.overdue.push_back(seq),
                    false => _ = self.settle(seq),
                }
            }
        }
        self.open < before
    }

    /// A lower bound on when [`expire`](Self::expire) next has work.
    pub(super) fn next_deadline(&self) -> Time {
        self.deadlines.peek().filter(|_| self.open > 0).map_or(Time::NEVER, |it| it.0.0)
    }

    /// The next message to deliver again. It stays so until it is repeated or settled.
    pub(super) fn next_overdue(&mut self) -> Option<u64> {
        loop {
            let seq = *self.overdue.front()?;
            if self.find(seq).is_some_and(|index| self.entries[index].deadline.is_none()) {
                return Some(seq);
            }
            self.overdue.pop_front();
        }
    }

    /// At most how many messages wait to be delivered again; zero if none does.
    pub(super) fn overdue(&mut self) -> usize {
        self.next_overdue().map_or(0, |_| self.overdue.len())
    }

    /// The entries that differ from the saved state, or all of them. The state is then taken to be
    /// saved, through the sequence `delivered`.
    pub(super) fn take_unsaved(&mut self, wants_all: bool, delivered: u64) -> Vec<SavedAck> {
        let mut changed = std::mem::take(&mut self.changed);
        let mut saved_through = std::mem::replace(&mut self.saved_through, delivered);
        if wants_all {
            (changed, saved_through) = (Vec::new(), 0);
        }
        let ack = |seq| self.find(seq).map_or([seq, 0, 0], |index| self.entries[index].saved());
        let new = self.entries.range(self.entries.partition_point(|it| it.seq <= saved_through)..);
        changed
            .into_iter()
            .map(ack)
            .chain(new.filter(|it| it.is_open()).map(Entry::saved))
            .collect()
    }

    fn note_change(&mut self, seq: u64) {
        if seq <= self.saved_through {
            self.changed.push(seq);
        }
    }

    fn find(&self, seq: u64) -> Option<usize> {
        // Most acknowledgements are for the oldest.
        if self.entries.front()?.seq == seq {
            return Some(0);
        }
        let index = self.entries.binary_search_by_key(&seq, |entry| entry.seq).ok()?;
        self.entries[index].is_open().then_some(index)
    }

    fn sweep(&mut self) {
        let longest = self.entries.len().max(self.deadlines.len()).max(self.overdue.len());
        if longest > 2 * self.open + 64 {
            self.entries.retain(Entry::is_open);
            self.deadlines.clear();
            self.overdue.clear();
            for entry in &self.entries {
                match entry.deadline {
                    Some(deadline) => self.deadlines.push(Reverse((deadline, entry.seq))),
                    None => self.overdue.push_back(entry.seq),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_map_and_so_does_what_it_saves() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut pending_acks, mut last) = (PendingAcks::default(), 0);
            // The times delivered and the deadline, by sequence.
            let mut model = BTreeMap::<u64, (u64, u64)>::new();
            let mut saved = BTreeMap::new();
            for now in 0..2000 {
                let (seq, later) = (last - random.u64(..=last.min(90)), now + random.u64(1..200));
                match random.u8(..100) {
                    0..40 => {
                        last += random.u64(1..3);
                        pending_acks.add([last, last, 1], Time(later));
                        model.insert(last, (1, later));
                    }
                    40..75 => assert_eq!(pending_acks.settle(seq), model.remove(&seq).is_some()),
                    75 => {
                        pending_acks.settle_below(seq);
                        model = model.split_off(&seq);
                    }
                    76..85 => {
                        pending_acks.reschedule(seq, Time(later));
                        model.entry(seq).and_modify(|entry| entry.1 = later);
                    }
                    85..95 => {
                        let first = model.values().map(|entry| entry.1).min();
                        assert!(
                            pending_acks.overdue() > 0
                                || pending_acks.next_deadline().0 <= first.unwrap_or(u64::MAX)
                        );
                        pending_acks.expire(Time(now), 3);
                        model.retain(|_, entry| entry.1 > now || entry.0 < 3);
                        while let Some(seq) = pending_acks.next_overdue() {
                            let entry = model.get_mut(&seq).unwrap();
                            assert!(entry.1 <= now, "seed {seed}");
                            *entry = (entry.0 + 1, later);
                            pending_acks.repeat(seq, Time(later));
                        }
                        assert!(model.values().all(|entry| entry.1 > now), "seed {seed}");
                    }
                    _ => {
                        saved.extend(
                            pending_acks.take_unsaved(false, last).iter().map(|it| (it[0], it[2])),
                        );
                        saved.retain(|_, deliveries| *deliveries > 0);
                        assert!(saved.iter().eq(model.iter().map(|(seq, it)| (seq, &it.0))));
                    }
                }
                let redelivered = model.values().filter(|entry| entry.0 > 1).count();
                assert_eq!(
                    (pending_acks.len(), pending_acks.redelivered()),
                    (model.len(), redelivered)
                );
                assert_eq!(pending_acks.oldest().map(|it| it[0]), model.keys().next().copied());
                assert!(pending_acks.entries.len() <= 2 * pending_acks.len() + 64, "seed {seed}");
            }
        }
    }
}
