//! A set of numbers that many threads add to and one thread drains.

use std::io;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use crate::sys::memory::Slab;
use crate::sys::sync::AtomicU64;

/// A tree of bitmaps: a bit above says which word below has bits. Finding the set empty takes one
/// load, and draining it takes time for its members alone.
pub(crate) struct ReadySet {
    /// The root's single word comes first.
    levels: Vec<Slab<AtomicU64>>,
}

impl ReadySet {
    pub(crate) fn new(capacity: usize) -> io::Result<Self> {
        let mut levels = Vec::new();
        let mut bits = capacity.max(2);
        while bits > 1 {
            bits = bits.div_ceil(64);
            levels.insert(0, Slab::zeroed(bits)?);
        }
        Ok(Self { levels })
    }

    /// Wait-free. Whoever drains the number sees all that was written before this call.
    pub(crate) fn insert(&self, number: u32) {
        let mut bit = number as usize;
        for level in self.levels.iter().rev() {
            // Always goes to the root: stopping at a bit that is set already would rely on a
            // thread that may be descheduled half-way up.
            level[bit / 64].fetch_or(1 << (bit % 64), AcqRel);
            bit /= 64;
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.levels[0][0].load(Relaxed) == 0
    }

    /// Removes each member and visits it, in rising order.
    pub(crate) fn drain(&self, mut visit: impl FnMut(u32)) {
        if !self.is_empty() {
            self.drain_word(0, 0, &mut visit);
        }
    }

    fn drain_word(&self, level: usize, word: usize, visit: &mut impl FnMut(u32)) {
        let mut bits = self.levels[level][word].swap(0, AcqRel);
        while bits != 0 {
            let below = word * 64 + bits.trailing_zeros() as usize;
            bits &= bits - 1;
            if level + 1 == self.levels.len() {
                visit(below as u32);
            } else {
                self.drain_word(level + 1, below, visit);
            }
        }
    }
}
