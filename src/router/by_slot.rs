//! A value for some of the clients, in a form that each snapshot can have.

use std::sync::Arc;

use crate::ring::Slot;

const CHUNK_SLOTS: usize = 256;
type Chunk<T> = [Option<Arc<T>>; CHUNK_SLOTS];

/// A clone is cheap, and a change copies one chunk.
pub(super) struct BySlot<T: ?Sized>(Arc<Vec<Arc<Chunk<T>>>>);

impl<T: ?Sized> BySlot<T> {
    pub(super) fn get(&self, slot: Slot) -> Option<&T> {
        self.0.get(slot as usize / CHUNK_SLOTS)?[slot as usize % CHUNK_SLOTS].as_deref()
    }

    pub(super) fn set(&mut self, slot: Slot, value: Option<Arc<T>>) {
        *self.entry(slot) = value;
    }

    /// The slot must have a value, which is copied if a clone shares it.
    pub(super) fn make_mut(&mut self, slot: Slot) -> &mut T
    where
        T: Clone,
    {
        Arc::make_mut(self.entry(slot).as_mut().expect("the slot has a value"))
    }

    fn entry(&mut self, slot: Slot) -> &mut Option<Arc<T>> {
        let (chunks, index) = (Arc::make_mut(&mut self.0), slot as usize / CHUNK_SLOTS);
        chunks.resize_with(chunks.len().max(index + 1), || Arc::new([const { None }; CHUNK_SLOTS]));
        &mut Arc::make_mut(&mut chunks[index])[slot as usize % CHUNK_SLOTS]
    }
}

impl<T: ?Sized> Clone for BySlot<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: ?Sized> Default for BySlot<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}
