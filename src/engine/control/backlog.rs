//! Clients' changes that wait for the control thread. The clients take turns, so one with a few
//! changes does not wait for all of another's million.

use std::collections::VecDeque;
use std::vec;

use hashlink::LinkedHashMap;

use crate::client::Replies;
use crate::ring::Slot;

/// How many changes a client may make in one turn.
pub(super) const SLICE_MAX: usize = 64;

struct Batch<T> {
    rest: vec::IntoIter<T>,
    replies: Replies,
}

/// For each client, in the order of their turns: its batches, oldest first.
pub(super) struct Backlog<T>(LinkedHashMap<Slot, VecDeque<Batch<T>>, ahash::RandomState>);

impl<T> Backlog<T> {
    pub(super) fn new() -> Self {
        Self(LinkedHashMap::default())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn has(&self, slot: Slot) -> bool {
        self.0.contains_key(&slot)
    }

    pub(super) fn push(&mut self, slot: Slot, changes: Vec<T>) {
        let batch = Batch { rest: changes.into_iter(), replies: Replies::default() };
        match self.0.get_mut(&slot) {
            Some(batches) => batches.push_back(batch),
            None => _ = self.0.insert(slot, [batch].into()),
        }
    }

    pub(super) fn forget(&mut self, slot: Slot) {
        self.0.remove(&slot);
    }

    /// Gives the next client its turn. Returns the replies to a batch that this completes.
    pub(super) fn take_turn(
        &mut self,
        apply: impl FnOnce(Slot, &mut dyn Iterator<Item = T>, &mut Replies),
    ) -> Option<(Slot, Replies)> {
        let (slot, mut batches) = self.0.pop_front()?;
        let Batch { rest, replies } = batches.front_mut()?;
        apply(slot, &mut rest.take(SLICE_MAX), replies);
        let completed = batches.pop_front_if(|batch| batch.rest.len() == 0);
        if !batches.is_empty() {
            self.0.insert(slot, batches);
        }
        completed.map(|batch| (slot, batch.replies))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_take_turns_and_each_keeps_its_order() {
        let mut backlog = Backlog::new();
        backlog.push(1, (0..1000).collect());
        backlog.push(2, (0..SLICE_MAX + 1).collect());
        backlog.push(1, (1000..1010).collect());
        backlog.push(3, (0..10).collect());
        backlog.forget(3);
        let (mut applied, mut completed) = ([const { Vec::new() }; 4], Vec::new());
        while !backlog.is_empty() {
            let done = backlog.take_turn(|slot, changes, _| applied[slot as usize].extend(changes));
            completed.extend(done.map(|(slot, _)| (slot, applied[1].len())));
        }
        assert_eq!(completed, [(2, 2 * SLICE_MAX), (1, 1000), (1, 1010)]);
        assert_eq!(applied, [0, 1010, SLICE_MAX + 1, 0].map(|count| Vec::from_iter(0..count)));
    }
}
