//! The directory of a table that has outgrown one page.

use super::Table;
use super::page::{Entry, PAGE_BUCKETS_MAX, Page};
use crate::router::trie::arena::{Arena, Cell, Words, load};

/// Slots are kept in chunks of up to this many, so that a change need not copy them all.
const CHUNK_SLOTS: u32 = 128;

/// Full-sized pages, chosen by the high bits of a hash. A slot holds a page and its depth: how
/// many of those bits its entries share. A page of less than full depth fills several slots.
#[derive(Clone, Copy)]
pub(super) struct Directory {
    /// A word with the counts of slots and of values, and then a word for each chunk.
    cell: Cell,
    pub(super) slots: u32,
}

impl Directory {
    #[inline]
    pub(super) fn read(words: &Words, cell: Cell) -> Self {
        Self { cell, slots: (load(words, cell) >> 32) as u32 }
    }

    pub(super) fn len(self, words: &Words) -> u32 {
        load(words, self.cell) as u32
    }

    #[inline]
    pub(super) fn page(self, words: &Words, hash: u32) -> Page {
        self.slot(words, self.slot_of(hash)).0
    }

    pub(super) fn above(arena: &mut Arena, page: Page) -> Self {
        let count = page.len(arena.words());
        let directory = Self::empty(arena, count, 1);
        directory.set_slot(arena, 0, (page, 0));
        directory
    }

    pub(super) fn table(self) -> Table {
        Table(self.cell << 2 | 3)
    }

    /// Makes it editable, and adds `change` to its count of values.
    pub(super) fn own(self, arena: &mut Arena, change: i32) -> Self {
        let owned = Self { cell: arena.own(self.cell, 1 + self.chunks()), ..self };
        owned.set_len(arena, owned.len(arena.words()).wrapping_add_signed(change));
        owned
    }

    /// Leaves the pages alone.
    pub(super) fn discard(self, arena: &mut Arena) {
        for chunk in 0..self.chunks() {
            arena.discard(arena.get(self.cell + 1 + chunk) as Cell, self.chunk_len());
        }
        arena.discard(self.cell, 1 + self.chunks());
    }

    pub(super) fn for_each_page(self, words: &Words, mut visit: impl FnMut(Page)) {
        let mut slot = 0;
        while slot < self.slots {
            let (page, depth) = self.slot(words, slot);
            visit(page);
            slot += self.slots >> depth;
        }
    }

    pub(super) fn with(self, arena: &mut Arena, entry: Entry) -> Self {
        let hash = entry.hash();
        let mut directory = self.own(arena, 1);
        while directory.page(arena.words(), hash).is_full_for(arena.words(), hash) {
            directory = directory.split(arena, hash);
        }
        let page = directory.page(arena.words(), hash).own(arena);
        page.add(arena, entry);
        directory.repoint(arena, hash, page);
        directory
    }

    /// Puts a page in the place of the one that this hash leads to.
    pub(super) fn repoint(self, arena: &mut Arena, hash: u32, page: Page) {
        let (present, depth) = self.slot(arena.words(), self.slot_of(hash));
        if present.cell != page.cell {
            self.point(arena, hash, depth, page);
        }
    }

    fn empty(arena: &mut Arena, count: u32, slots: u32) -> Self {
        let directory = Self { cell: arena.allocate(1 + slots.div_ceil(CHUNK_SLOTS)), slots };
        directory.set_len(arena, count);
        for chunk in 0..directory.chunks() {
            let cell = arena.allocate(directory.chunk_len());
            arena.set(directory.cell + 1 + chunk, cell.into());
        }
        directory
    }

    fn set_len(self, arena: &mut Arena, count: u32) {
        arena.set(self.cell, u64::from(self.slots) << 32 | u64::from(count));
    }

    fn chunks(self) -> u32 {
        self.slots.div_ceil(CHUNK_SLOTS)
    }

    fn chunk_len(self) -> u32 {
        self.slots.min(CHUNK_SLOTS)
    }

    #[inline]
    fn slot_of(self, hash: u32) -> u32 {
        ((u64::from(hash) * u64::from(self.slots)) >> 32) as u32
    }

    #[inline]
    fn slot(self, words: &Words, slot: u32) -> (Page, u32) {
        let chunk = load(words, self.cell + 1 + slot / CHUNK_SLOTS) as Cell;
        let word = load(words, chunk + slot % CHUNK_SLOTS);
        (Page { cell: word as Cell, buckets: PAGE_BUCKETS_MAX }, (word >> 32) as u32)
    }

    /// The directory must be unsealed, and its chunks need not be.
    fn set_slot(self, arena: &mut Arena, slot: u32, (page, depth): (Page, u32)) {
        let word = self.cell + 1 + slot / CHUNK_SLOTS;
        let chunk = arena.own(arena.get(word) as Cell, self.chunk_len());
        arena.set(word, chunk.into());
        arena.set(chunk + slot % CHUNK_SLOTS, u64::from(depth) << 32 | u64::from(page.cell));
    }

    /// Points the slots of all hashes that share `depth` bits with this one at a page.
    fn point(self, arena: &mut Arena, hash: u32, depth: u32, page: Page) {
        let span = self.slots >> depth;
        let first = self.slot_of(hash) & !(span - 1);
        (first..first + span).for_each(|slot| self.set_slot(arena, slot, (page, depth)));
    }

    fn split(self, arena: &mut Arena, hash: u32) -> Self {
        let (page, depth) = self.slot(arena.words(), self.slot_of(hash));
        let directory = if self.slots >> depth == 1 { self.doubled(arena) } else { self };
        let entries = page.dissolve(arena);
        let bit = 1 << (31 - depth);
        for side in [hash & !bit, hash | bit] {
            let half = entries.iter().copied().filter(|entry| (entry.hash() ^ side) & bit == 0);
            let page = Page::of(arena, PAGE_BUCKETS_MAX, half);
            directory.point(arena, side, depth + 1, page);
        }
        directory
    }

    fn doubled(self, arena: &mut Arena) -> Self {
        let doubled = Self::empty(arena, self.len(arena.words()), self.slots * 2);
        for slot in 0..doubled.slots {
            doubled.set_slot(arena, slot, self.slot(arena.words(), slot / 2));
        }
        self.discard(arena);
        doubled
    }
}
