//! Gives the memory of the pool's free blocks back to the kernel.
//!
//! A block shares its pages with its neighbours, so only runs of blocks can be released. Free
//! blocks are first sorted into bins by their numbers, and then each bin is released in turn.
//! Producers take from the bins too, so at most one bin is ever out of their reach.
#![allow(unsafe_code)]

use super::fabric::Fabric;
use super::pool::Block;

/// How many blocks one step sorts.
const STEP_BLOCKS: u32 = 4096;
/// The first blocks keep their memory, since any busy server needs that many.
const KEPT_BLOCKS: Block = 1024;

/// A release that is under way.
pub(crate) struct Release {
    /// It ends even if producers go on freeing blocks.
    unsorted: u32,
    next_bin: usize,
}

impl Release {
    pub(crate) fn new(fabric: &Fabric) -> Self {
        Self { unsorted: fabric.pool.capacity(), next_bin: 0 }
    }

    /// Does a few milliseconds' work, and returns whether there is more.
    pub(crate) fn step(&mut self, fabric: &Fabric) -> bool {
        let pool = &fabric.pool;
        if self.unsorted > 0 {
            let is_sorted = !(0..STEP_BLOCKS).all(|_| pool.sort_one());
            self.unsorted = if is_sorted { 0 } else { self.unsorted.saturating_sub(STEP_BLOCKS) };
            return true;
        }
        let Some(bin) = pool.bins().nth(self.next_bin) else { return false };
        self.next_bin += 1;
        let mut blocks: Vec<Block> = std::iter::from_fn(|| pool.pop(bin)).collect();
        blocks.sort_unstable();
        let first_released = KEPT_BLOCKS.max(fabric.prefaulted_blocks);
        for run in blocks.chunk_by(|a, b| a + 1 == *b) {
            let (first, last) = (run[0], run[run.len() - 1]);
            // SAFETY: the blocks are on no list and in no ring.
            unsafe { pool.memory.release(first.max(first_released)..last + 1) };
            run.windows(2).for_each(|pair| pool.link(pair[0], pair[1]));
            pool.push(first, last, if last < first_released { 0 } else { pool.released() });
        }
        true
    }
}
