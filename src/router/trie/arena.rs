//! The memory that all versions of a trie share: one array of words, cut into cells.
//!
//! A cell never changes once it is sealed, and is reused only when the caller says that no
//! reader can reach it. The words are atomic only so that this needs no `unsafe`: relaxed loads
//! and stores compile to plain ones, and publishing a version orders them.

use std::alloc::{Layout, handle_alloc_error};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::sys::memory::{Slab, prefetch};

/// The index of a cell's first word. 0 is no cell.
pub(super) type Cell = u32;
pub(super) type Words = [AtomicU64];

/// A cell whose size is a multiple of this begins a cache line.
pub(super) const LINE_WORDS: u32 = 8;
/// How far past a cell's end a reader may load words that it then ignores.
const SLACK_WORDS: usize = 2;

const WORDS_AT_FIRST: usize = 1 << 10;
/// An array that outgrows this reserves all the address space that it could ever need, since
/// copying a larger one would hold up every change for milliseconds.
const WORDS_COPIED_MAX: usize = 1 << 18;
const WORDS_END: usize = 1 << 30;
/// A table keeps a cell's index in 30 bits. The margin is for the copies that removals make.
const WORDS_MAX: usize = WORDS_END - (1 << 26);

#[inline]
pub(super) fn load(words: &Words, index: u32) -> u64 {
    words[index as usize].load(Relaxed)
}

/// Cells that the newest version has dropped, and older ones may still use.
#[derive(Default)]
pub(crate) struct Garbage {
    cells: Vec<(Cell, u32)>,
    /// The cells are of no use to an arena that has replaced theirs.
    epoch: u64,
}

#[cfg(test)]
impl Garbage {
    pub(super) fn words(&self) -> u32 {
        self.cells.iter().map(|&(_, size)| size).sum()
    }
}

pub(super) struct Arena {
    words: Arc<Slab<AtomicU64>>,
    /// The size of the array once it is too large to copy.
    words_reserved: usize,
    used: usize,
    live: usize,
    /// Free cells, by the [class](class_of) of their size.
    free: [Vec<Cell>; CLASSES],
    /// A bit for each cell made since the last seal. Those are edited in place.
    unsealed_bits: Vec<u64>,
    unsealed: Vec<Cell>,
    garbage: Vec<(Cell, u32)>,
    /// How many arenas came before it.
    epoch: u64,
}

impl Arena {
    pub(super) fn new() -> Self {
        Self {
            words: Arc::new(map(WORDS_AT_FIRST)),
            words_reserved: WORDS_END,
            used: 1,
            live: 0,
            free: [const { Vec::new() }; CLASSES],
            unsealed_bits: Vec::new(),
            unsealed: Vec::new(),
            garbage: Vec::new(),
            epoch: 0,
        }
    }

    /// An empty arena to take this one's place.
    pub(super) fn successor(&self) -> Self {
        Self { words_reserved: self.words_reserved, epoch: self.epoch + 1, ..Self::new() }
    }

    /// Whether most of the memory that it has touched is free, and that is much.
    pub(super) fn is_sparse(&self) -> bool {
        self.used > WORDS_COPIED_MAX / 2 && self.live < self.used / 2
    }

    pub(super) fn words(&self) -> &Arc<Slab<AtomicU64>> {
        &self.words
    }

    pub(super) fn live_bytes(&self) -> usize {
        self.live * size_of::<u64>()
    }

    /// Reserves no more address space than this, unless the array outgrows it.
    pub(super) fn reserve_at_most(&mut self, bytes: usize) {
        self.words_reserved = WORDS_END.min(bytes / size_of::<u64>());
    }

    /// What it would map in order to grow, if it is anywhere near that.
    pub(super) fn next_array_bytes(&self) -> usize {
        // Freed cells serve only their own size, so `used` can grow while `live` does not.
        let is_near = self.used > self.words.len() / 2;
        usize::from(is_near) * (self.words.len() + 1).next_power_of_two() * size_of::<u64>()
    }

    pub(super) fn is_full(&self) -> bool {
        // Freed cells serve only their own size, so `live` stops well short of the true end.
        self.live >= WORDS_MAX / 2 || self.used >= WORDS_MAX
    }

    pub(super) fn get(&self, index: u32) -> u64 {
        load(&self.words, index)
    }

    /// The word must belong to an unsealed cell.
    pub(super) fn set(&mut self, index: u32, word: u64) {
        self.words[index as usize].store(word, Relaxed);
    }

    /// Makes a cell of zeros.
    pub(super) fn allocate(&mut self, len: u32) -> Cell {
        let cell = self.take(len);
        self.span(cell, len).iter().for_each(|word| word.store(0, Relaxed));
        cell
    }

    /// Returns the cell if it is unsealed, else an unsealed copy that replaces it.
    pub(super) fn own(&mut self, cell: Cell, len: u32) -> Cell {
        if self.is_unsealed(cell) {
            return cell;
        }
        // All at once, since a page is cold and its misses would otherwise come in turn.
        (0..len).step_by(8).for_each(|word| prefetch(&self.words, (cell + word) as usize));
        let copy = self.take(len);
        copy_words(self.span(cell, len), self.span(copy, len));
        self.discard(cell, len);
        copy
    }

    pub(super) fn discard(&mut self, cell: Cell, len: u32) {
        let size = size_for(len);
        self.live -= size as usize;
        if self.is_unsealed(cell) {
            self.free[class_of(size)].push(cell);
        } else {
            self.garbage.push((cell, size));
        }
    }

    /// Makes every cell immutable, and returns those dropped since the last seal.
    pub(super) fn seal(&mut self) -> Garbage {
        for cell in self.unsealed.drain(..) {
            self.unsealed_bits[cell as usize / 64] = 0;
        }
        Garbage { cells: std::mem::take(&mut self.garbage), epoch: self.epoch }
    }

    pub(super) fn recycle(&mut self, garbage: Garbage) {
        for (cell, size) in garbage.cells.into_iter().filter(|_| garbage.epoch == self.epoch) {
            self.free[class_of(size)].push(cell);
        }
    }

    fn take(&mut self, len: u32) -> Cell {
        let size = size_for(len);
        self.live += size as usize;
        let cell = self.free[class_of(size)].pop().unwrap_or_else(|| self.extend(size));
        if !self.is_unsealed(cell) {
            self.unsealed_bits[cell as usize / 64] |= 1 << (cell % 64);
            self.unsealed.push(cell);
        }
        cell
    }

    fn extend(&mut self, size: u32) -> Cell {
        let alignment = if size.is_multiple_of(LINE_WORDS) { LINE_WORDS } else { 1 };
        let cell = self.used.next_multiple_of(alignment as usize);
        if cell > self.used {
            self.free[class_of((cell - self.used) as u32)].push(self.used as Cell);
        }
        let copied = std::mem::replace(&mut self.used, cell + size as usize);
        let needed = self.used + SLACK_WORDS;
        if needed > self.words.len() {
            // Older versions keep the old array alive, and cells keep their numbers.
            let is_large = (WORDS_COPIED_MAX + 1..=self.words_reserved).contains(&needed);
            let whole = is_large.then(|| try_map(self.words_reserved)).flatten();
            let larger = whole.unwrap_or_else(|| map(needed.next_power_of_two()));
            copy_words(&self.words[..copied], &larger);
            self.words = Arc::new(larger);
        }
        self.unsealed_bits.resize(self.used.div_ceil(64), 0);
        cell as Cell
    }

    fn is_unsealed(&self, cell: Cell) -> bool {
        self.unsealed_bits[cell as usize / 64] >> (cell % 64) & 1 == 1
    }

    fn span(&self, cell: Cell, len: u32) -> &Words {
        &self.words[cell as usize..][..len as usize]
    }
}

/// Large cells come in few sizes, so that freed ones find a use. Pages fit them exactly.
fn size_for(len: u32) -> u32 {
    if len <= 16 { len } else { len.next_power_of_two() }
}

const CLASSES: usize = 16 + 28;

/// Numbers the sizes.
fn class_of(size: u32) -> usize {
    if size <= 16 { size as usize } else { 12 + size.ilog2() as usize }
}

fn copy_words(from: &Words, to: &Words) {
    from.iter().zip(to).for_each(|(from, to)| to.store(from.load(Relaxed), Relaxed));
}

fn try_map(words: usize) -> Option<Slab<AtomicU64>> {
    Slab::zeroed(words).ok().map(Slab::with_huge_pages)
}

fn map(words: usize) -> Slab<AtomicU64> {
    let layout = Layout::array::<u64>(words).unwrap_or(Layout::new::<u64>());
    try_map(words).unwrap_or_else(|| handle_alloc_error(layout))
}
