//! The blocks that all rings are made of, on lock-free free lists.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crossbeam::utils::CachePadded;

use crate::sys::memory::{Blocks, Slab};
use crate::sys::sync::{AtomicU32, AtomicU64};

/// A block's number. Real ones start at 1.
pub(super) type Block = u32;
pub(super) const NO_BLOCK: Block = 0;

/// Set in the count of a block that holds more than frames, and so has to be read to be dropped.
pub(super) const MIXED: u32 = 1 << 31;

/// Free blocks are sorted into at most this many bins, of at least this many numbers each.
const BINS_MAX: u32 = 32;
const BIN_BLOCKS_MIN: u32 = 1024;

pub(super) struct Pool {
    pub(super) memory: Blocks,
    /// The next block on a free list, or in a chain.
    links: Slab<AtomicU32>,
    /// For a shared payload's first block: how many rings still refer to it. For a ring's full
    /// block: the messages that end in it, or [`MIXED`].
    counts: Slab<AtomicU32>,
    /// A stack of free blocks for each lane, so that a lane reuses what is warm in its cache. Then
    /// come the bins of a [release](super::Release), and last the blocks that it has released.
    ///
    /// The low half is the top block. The high half counts changes, so that a pop that was
    /// overtaken cannot succeed.
    free_lists: Box<[CachePadded<AtomicU64>]>,
    /// Blocks above this number have never been used, and so take no memory.
    touched: CachePadded<AtomicU32>,
    in_use: CachePadded<AtomicU32>,
    capacity: u32,
    lanes: usize,
}

impl Pool {
    pub(super) fn new(capacity: u32, lanes: usize) -> io::Result<Self> {
        let numbers = capacity as usize + 1;
        let bins = capacity.div_ceil(BIN_BLOCKS_MIN).min(BINS_MAX) as usize;
        Ok(Self {
            memory: Blocks::reserve(numbers)?,
            links: Slab::zeroed(numbers)?,
            counts: Slab::zeroed(numbers)?,
            free_lists: (0..lanes + bins + 1).map(|_| CachePadded::default()).collect(),
            touched: CachePadded::default(),
            in_use: CachePadded::default(),
            capacity,
            lanes,
        })
    }

    pub(super) fn capacity(&self) -> u32 {
        self.capacity
    }

    pub(super) fn in_use(&self) -> u32 {
        self.in_use.load(Relaxed)
    }

    /// Counts memory outside the pool against it. The change is in blocks, and wraps to go down.
    pub(super) fn count_external(&self, change: u32) {
        self.in_use.fetch_add(change, Relaxed);
    }

    /// The lane's own block if it has one, else any other that is free, else an untouched one.
    pub(super) fn allocate(&self, lane: usize) -> Option<Block> {
        let block = self
            .pop(lane)
            .or_else(|| (0..self.free_lists.len()).find_map(|list| self.pop(list)))
            .or_else(|| self.touch())?;
        self.in_use.fetch_add(1, Relaxed);
        Some(block)
    }

    /// Frees `count` blocks that are linked from `first` to `last`, in one step.
    pub(super) fn free(&self, first: Block, last: Block, count: u32, lane: usize) {
        self.in_use.fetch_sub(count, Relaxed);
        self.push(first, last, lane);
    }

    /// The free lists that are bins.
    pub(super) fn bins(&self) -> Range<usize> {
        self.lanes..self.released()
    }

    /// The free list whose blocks take no memory.
    pub(super) fn released(&self) -> usize {
        self.free_lists.len() - 1
    }

    /// Moves one of the lanes' free blocks to its bin. Returns whether there was one.
    pub(super) fn sort_one(&self) -> bool {
        let Some(block) = (0..self.lanes).find_map(|lane| self.pop(lane)) else { return false };
        let bin = (block as usize - 1) * self.bins().len() / self.capacity as usize;
        self.push(block, block, self.lanes + bin);
        true
    }

    /// Puts blocks that are linked from `first` to `last` on a free list.
    pub(super) fn push(&self, first: Block, last: Block, list: usize) {
        let free_list = &self.free_lists[list];
        let mut top = free_list.load(Relaxed);
        loop {
            self.link(last, top as Block);
            // Release pairs with the Acquire in `pop`: our reads of the blocks end before the
            // next owner writes to them.
            match free_list.compare_exchange(top, with_top(top, first), Release, Relaxed) {
                Ok(_) => return,
                Err(changed) => top = changed,
            }
        }
    }

    /// Frees a chain that ends with [`NO_BLOCK`].
    pub(super) fn free_chain(&self, first: Block, lane: usize) {
        let real = |block: Block| (block != NO_BLOCK).then_some(block);
        let blocks = std::iter::successors(real(first), |&block| real(self.next(block)));
        if let Some((last, count)) = blocks.zip(1..).last() {
            self.free(first, last, count, lane);
        }
    }

    /// Records what a ring's full block holds and what follows it, so that a backlog can be
    /// dropped without being read.
    pub(super) fn summarise(&self, block: Block, messages: u32, next: Block) {
        self.counts[block as usize].store(messages, Relaxed);
        self.link(block, next);
    }

    /// The messages in a ring's full block, unless it is [`MIXED`].
    pub(super) fn messages_in(&self, block: Block) -> Option<u32> {
        Some(self.counts[block as usize].load(Relaxed)).filter(|count| count & MIXED == 0)
    }

    pub(super) fn link(&self, block: Block, next: Block) {
        self.links[block as usize].store(next, Relaxed);
    }

    pub(super) fn next(&self, block: Block) -> Block {
        self.links[block as usize].load(Relaxed)
    }

    /// Says how many rings refer to a chain. Must precede the commits that show it to them.
    pub(super) fn share_chain(&self, first: Block, holders: u32) {
        self.counts[first as usize].store(holders, Relaxed);
    }

    /// Drops one ring's reference to a chain. The last one frees it.
    pub(super) fn release_chain(&self, first: Block, lane: usize) {
        // AcqRel, as in `Arc`: every holder's reads end before the last holder frees.
        if self.counts[first as usize].fetch_sub(1, AcqRel) == 1 {
            self.free_chain(first, lane);
        }
    }

    pub(super) fn pop(&self, list: usize) -> Option<Block> {
        let free_list = &self.free_lists[list];
        let mut top = free_list.load(Acquire);
        while top as Block != NO_BLOCK {
            let below = self.next(top as Block);
            match free_list.compare_exchange(top, with_top(top, below), Acquire, Acquire) {
                Ok(_) => return Some(top as Block),
                Err(changed) => top = changed,
            }
        }
        None
    }

    fn touch(&self) -> Option<Block> {
        let next = |touched| (touched < self.capacity).then_some(touched + 1);
        self.touched.fetch_update(Relaxed, Relaxed, next).ok().map(|before| before + 1)
    }
}

fn with_top(head: u64, top: Block) -> u64 {
    (head >> 32).wrapping_add(1) << 32 | u64::from(top)
}
