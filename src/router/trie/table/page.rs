//! The pages of a table, which hold its values in buckets of one cache line.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Table;
use crate::router::trie::arena::{Arena, Cell, LINE_WORDS, Words};
use crate::sys::vector::bytes_equal_to;

pub(super) const PAGE_BUCKETS_MAX: u32 = 32;
const BUCKET_SLOTS: usize = LINE_WORDS as usize - 1;
pub(crate) const PAGE_VALUES_MAX: usize = PAGE_BUCKETS_MAX as usize * BUCKET_SLOTS;

/// A hash and a value.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Entry(u64);

impl Entry {
    pub(super) fn new(hash: u32, value: u32) -> Self {
        Self(u64::from(hash) << 32 | u64::from(value))
    }

    pub(super) fn hash(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub(super) fn value(self) -> u32 {
        self.0 as u32
    }
}

/// A bucket's first word. Each slot in use has a byte here with its top bit set, and seven bits of
/// its hash. They fill from the front. In the last byte, each entry that found the bucket full
/// and went on to a later one has set a bit.
#[derive(Clone, Copy)]
struct Tags(u64);

impl Tags {
    const TOPS: u64 = 0x0080_8080_8080_8080;

    /// From bits that choose neither the bucket nor the page.
    #[inline]
    fn tag(hash: u32) -> u8 {
        (hash / PAGE_BUCKETS_MAX) as u8 | 0x80
    }

    /// A bit for each slot that has this hash's tag.
    #[inline]
    fn like(self, hash: u32) -> u32 {
        bytes_equal_to(self.0.into(), Self::tag(hash)) % (1 << BUCKET_SLOTS)
    }

    #[inline]
    fn len(self) -> usize {
        (!self.0 & Self::TOPS | 1 << (8 * BUCKET_SLOTS)).trailing_zeros() as usize / 8
    }

    #[inline]
    fn passed_bit(hash: u32) -> u64 {
        1 << (8 * BUCKET_SLOTS as u8 + Self::tag(hash) % 8)
    }

    #[inline]
    fn may_have_been_passed_by(self, hash: u32) -> bool {
        self.0 & Self::passed_bit(hash) != 0
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Bucket<'a>(&'a [AtomicU64]);

impl<'a> Bucket<'a> {
    #[inline]
    pub(crate) fn at(words: &'a Words, cell: Cell) -> Self {
        Self(&words[cell as usize..cell as usize + LINE_WORDS as usize])
    }

    /// A value, and whether it has this hash. `None`, which is rare, if another may have it too.
    /// It has no branch on what it finds: a processor could not predict one.
    #[inline(always)]
    pub(crate) fn guess(self, hash: u32) -> Option<(u32, bool)> {
        let like = self.tags().like(hash);
        let entry = self.entry((like | 1 << (BUCKET_SLOTS - 1)).trailing_zeros() as usize);
        let is_certain =
            like & like.wrapping_sub(1) == 0 && !self.tags().may_have_been_passed_by(hash);
        is_certain.then_some((entry.value(), (like != 0) & (entry.hash() == hash)))
    }

    #[inline]
    fn tags(self) -> Tags {
        Tags(self.0[0].load(Relaxed))
    }

    #[inline]
    fn entry(self, slot: usize) -> Entry {
        Entry(self.0[1 + slot].load(Relaxed))
    }

    fn entries(self) -> impl Iterator<Item = Entry> {
        (0..self.tags().len()).map(move |slot| self.entry(slot))
    }
}

/// Buckets, chosen by the low bits of a hash. Their number is a power of two.
#[derive(Clone, Copy)]
pub(super) struct Page {
    pub(super) cell: Cell,
    pub(super) buckets: u32,
}

impl Page {
    /// A page begins a line, which leaves the low bits of its cell free for its size.
    #[inline]
    pub(super) fn unpack(packed: u32) -> Self {
        Self { cell: packed & !(LINE_WORDS - 1), buckets: 1 << (packed % LINE_WORDS) }
    }

    pub(super) fn table(self) -> Table {
        Table((self.cell | self.buckets.ilog2()) << 2 | 2)
    }

    /// The bucket at which the search for a hash begins.
    #[inline]
    pub(super) fn home(self, hash: u32) -> Cell {
        self.cell + (hash & (self.buckets - 1)) * LINE_WORDS
    }

    /// Visits the values that have this hash.
    pub(super) fn candidates(self, words: &Words, hash: u32, mut visit: impl FnMut(u32)) {
        for cell in self.search(hash) {
            let bucket = Bucket::at(words, cell);
            let mut like = bucket.tags().like(hash);
            while like != 0 {
                let entry = bucket.entry(like.trailing_zeros() as usize);
                if entry.hash() == hash {
                    visit(entry.value());
                }
                like &= like - 1;
            }
            if !bucket.tags().may_have_been_passed_by(hash) {
                return;
            }
        }
    }

    pub(super) fn collect(self, words: &Words, values: &mut Vec<u32>) {
        for bucket in self.buckets(words) {
            // All the slots, since a loop over those in use would end at a mispredicted branch.
            let end = values.len() + bucket.tags().len();
            let slots: [u32; BUCKET_SLOTS] = std::array::from_fn(|slot| bucket.entry(slot).value());
            values.extend_from_slice(&slots);
            values.truncate(end);
        }
    }

    pub(super) fn of(
        arena: &mut Arena,
        buckets: u32,
        entries: impl IntoIterator<Item = Entry>,
    ) -> Self {
        let page = Self { cell: arena.allocate(buckets * LINE_WORDS), buckets };
        entries.into_iter().for_each(|entry| page.add(arena, entry));
        page
    }

    pub(super) fn len(self, words: &Words) -> u32 {
        self.buckets(words).map(|bucket| bucket.tags().len() as u32).sum()
    }

    /// What it may hold while few of its buckets overflow. It is never more than its slots.
    pub(super) fn capacity(self) -> u32 {
        4 * self.buckets + 3
    }

    /// Whether it should grow before it takes this hash. Counting is left until a bucket is
    /// crowded, since it reads every line.
    pub(super) fn is_full_for(self, words: &Words, hash: u32) -> bool {
        Bucket::at(words, self.home(hash)).tags().len() == BUCKET_SLOTS
            && self.len(words) >= self.capacity()
    }

    pub(super) fn own(self, arena: &mut Arena) -> Self {
        Self { cell: arena.own(self.cell, self.buckets * LINE_WORDS), ..self }
    }

    /// This and the other edits need an unsealed page.
    pub(super) fn add(self, arena: &mut Arena, entry: Entry) {
        for cell in self.search(entry.hash()) {
            let tags = Tags(arena.get(cell));
            if tags.len() < BUCKET_SLOTS {
                return put(arena, cell, tags.len(), Some(entry));
            }
            arena.set(cell, tags.0 | Tags::passed_bit(entry.hash()));
        }
        unreachable!("a page grows before every bucket is full");
    }

    pub(super) fn replace(self, arena: &mut Arena, old: Entry, new: Entry) {
        let (cell, slot) = self.find(arena.words(), old);
        put(arena, cell, slot, Some(new));
    }

    pub(super) fn remove(self, arena: &mut Arena, entry: Entry) {
        let (cell, slot) = self.find(arena.words(), entry);
        let bucket = Bucket::at(arena.words(), cell);
        let last = bucket.tags().len() - 1;
        let moved = bucket.entry(last);
        put(arena, cell, slot, Some(moved));
        put(arena, cell, last, None);
        if cell != self.home(entry.hash()) {
            // The bits that it set on its way may be others' too, and would otherwise pile up.
            let entries = self.entries(arena.words());
            (0..self.buckets).for_each(|number| arena.set(self.home(number), 0));
            entries.into_iter().for_each(|entry| self.add(arena, entry));
        }
    }

    /// Discards the page, and returns its entries.
    pub(super) fn dissolve(self, arena: &mut Arena) -> Vec<Entry> {
        let entries = self.entries(arena.words());
        arena.discard(self.cell, self.buckets * LINE_WORDS);
        entries
    }

    pub(super) fn entries(self, words: &Words) -> Vec<Entry> {
        let mut entries = Vec::with_capacity(self.buckets as usize * BUCKET_SLOTS);
        self.buckets(words).for_each(|bucket| entries.extend(bucket.entries()));
        entries
    }

    fn find(self, words: &Words, wanted: Entry) -> (Cell, usize) {
        let slot_in = |cell| Bucket::at(words, cell).entries().position(|entry| entry == wanted);
        self.search(wanted.hash())
            .find_map(|cell| Some((cell, slot_in(cell)?)))
            .expect("the value is present")
    }

    /// Every bucket, in the order in which a hash tries them.
    fn search(self, hash: u32) -> impl Iterator<Item = Cell> {
        (0..self.buckets).map(move |step| self.home(hash.wrapping_add(step)))
    }

    fn buckets(self, words: &Words) -> impl Iterator<Item = Bucket<'_>> {
        (0..self.buckets).map(move |number| Bucket::at(words, self.home(number)))
    }
}

fn put(arena: &mut Arena, bucket: Cell, slot: usize, entry: Option<Entry>) {
    let (tag, word) = entry.map_or((0, 0), |entry| (Tags::tag(entry.hash()), entry.0));
    arena.set(bucket, arena.get(bucket) & !(0xff << (8 * slot)) | u64::from(tag) << (8 * slot));
    arena.set(bucket + 1 + slot as u32, word);
}
