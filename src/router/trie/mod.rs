//! A persistent trie from patterns to sets of numbers.
//!
//! Versions share all that they have in common, so publishing a change costs microseconds at any
//! size, and there is no delta to consult or merge. A run of literal segments is a single node.

mod arena;
mod builder;
mod cache;
mod compact;
mod footprint;
mod globs;
mod node;
mod queue;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod walk;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub(super) use arena::Garbage;
pub(super) use builder::Builder;
pub use builder::MatcherFull;
pub(super) use cache::MatchCache;
pub(super) use table::PAGE_VALUES_MAX;
pub(crate) use walk::LABELS_MAX;
pub(super) use walk::Walk;

use crate::sys::memory::Slab;

/// One version of the trie.
pub(crate) struct Trie {
    words: Arc<Slab<AtomicU64>>,
    root: arena::Cell,
    seed: text::Seed,
    version: u64,
}

/// The labels of a batch whose bits are set.
#[inline(always)]
pub(super) fn bits(mut labels: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let label = (labels != 0).then(|| labels.trailing_zeros() as usize % LABELS_MAX)?;
        labels &= labels - 1;
        Some(label)
    })
}

/// A bit for each of so many labels.
#[inline(always)]
pub(super) fn first_labels(count: usize) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}
