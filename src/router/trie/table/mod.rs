//! A persistent hash table of 30-bit values, which holds a node's children or its subscribers.
//!
//! One value is kept in the handle itself. A few are kept in a page of buckets. Many are
//! kept in pages under a directory (extendible hashing), so a lookup touches one cold line at
//! any size, a change copies one page and part of the directory, and growth splits one page.

mod directory;
mod page;

use self::directory::Directory;
pub(super) use self::page::Bucket;
pub(crate) use self::page::PAGE_VALUES_MAX;
use self::page::{Entry, PAGE_BUCKETS_MAX, Page};
use super::arena::{Arena, Cell, Words};
use crate::sys::memory::prefetch;

/// The low two bits say what the others are: a value, a page, or a directory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Table(pub(super) u32);

enum Shape {
    Empty,
    One(u32),
    Page(Page),
    Directory(Directory),
}

impl Table {
    pub(super) const EMPTY: Self = Self(0);

    pub(super) fn one(value: u32) -> Self {
        Self(value << 2 | 1)
    }

    #[inline]
    pub(super) fn is_empty(self) -> bool {
        self == Self::EMPTY
    }

    #[inline]
    pub(super) fn is_directory(self) -> bool {
        self.0 & 3 == 3
    }

    #[inline]
    fn shape(self, words: &Words) -> Shape {
        let cell = self.0 >> 2;
        match self.0 & 3 {
            0 => Shape::Empty,
            1 => Shape::One(cell),
            2 => Shape::Page(Page::unpack(cell)),
            _ => Shape::Directory(Directory::read(words, cell)),
        }
    }

    /// The bucket at which the search for a hash begins, in a table of several values.
    #[inline(always)]
    pub(super) fn home(self, words: &Words, hash: u32) -> Cell {
        match self.0 & 1 {
            0 => Page::unpack(self.0 >> 2).home(hash),
            _ => Directory::read(words, self.0 >> 2).page(words, hash).home(hash),
        }
    }

    /// The value of a table that has exactly one.
    #[inline]
    pub(super) fn only(self) -> Option<u32> {
        (self.0 & 3 == 1).then_some(self.0 >> 2)
    }

    pub(super) fn len(self, words: &Words) -> usize {
        match self.shape(words) {
            Shape::Empty => 0,
            Shape::One(_) => 1,
            Shape::Page(page) => page.len(words) as usize,
            Shape::Directory(directory) => directory.len(words) as usize,
        }
    }

    /// Visits every value that may have this hash. The caller compares the keys.
    #[inline]
    pub(super) fn candidates(self, words: &Words, hash: u32, mut visit: impl FnMut(u32)) {
        match self.shape(words) {
            Shape::Empty => {}
            Shape::One(value) => visit(value),
            Shape::Page(page) => page.candidates(words, hash, visit),
            Shape::Directory(directory) => {
                directory.page(words, hash).candidates(words, hash, visit)
            }
        }
    }

    /// Starts loading the lines of a page for a few dozen values.
    #[inline]
    pub(super) fn prefetch(self, words: &Words) {
        if let Shape::Page(page) = self.shape(words) {
            (0..8).for_each(|bucket| prefetch(words, page.home(bucket) as usize));
        }
    }

    /// Appends every value to `values`.
    #[inline]
    pub(super) fn collect(self, words: &Words, values: &mut Vec<u32>) {
        match self.only() {
            Some(value) => values.push(value),
            None => self.for_each_page(words, |page| page.collect(words, values)),
        }
    }

    /// Adds a value that is absent. `hash_of` gives the hash of one that is present.
    #[must_use]
    pub(super) fn insert(
        self,
        arena: &mut Arena,
        hash: u32,
        value: u32,
        hash_of: impl FnOnce(&Words, u32) -> u32,
    ) -> Self {
        let entry = Entry::new(hash, value);
        match self.shape(arena.words()) {
            Shape::Empty => Self::one(value),
            Shape::One(first) => {
                let first = Entry::new(hash_of(arena.words(), first), first);
                Page::of(arena, 1, [first, entry]).table()
            }
            Shape::Page(page) if !page.is_full_for(arena.words(), hash) => {
                let page = page.own(arena);
                page.add(arena, entry);
                page.table()
            }
            Shape::Page(page) if page.buckets < PAGE_BUCKETS_MAX => {
                let entries = page.dissolve(arena).into_iter().chain([entry]);
                Page::of(arena, page.buckets * 2, entries).table()
            }
            Shape::Page(page) => Directory::above(arena, page).with(arena, entry).table(),
            Shape::Directory(directory) => directory.with(arena, entry).table(),
        }
    }

    /// Puts `new` in the place of `old`, which is present.
    #[must_use]
    pub(super) fn replace(self, arena: &mut Arena, hash: u32, old: u32, new: u32) -> Self {
        if self.only().is_some() {
            return Self::one(new);
        }
        let (table, page) = self.own(arena, hash, 0);
        page.replace(arena, Entry::new(hash, old), Entry::new(hash, new));
        table
    }

    /// Removes a value that is present.
    #[must_use]
    pub(super) fn remove(self, arena: &mut Arena, hash: u32, value: u32) -> Self {
        if self.only().is_some() {
            return Self::EMPTY;
        }
        let (table, page) = self.own(arena, hash, -1);
        page.remove(arena, Entry::new(hash, value));
        // A directory's pages may be half full, and each may fill two slots. Waiting until a
        // quarter of the room is in use keeps rebuilding rare.
        let room = match table.shape(arena.words()) {
            Shape::Directory(directory) => directory.slots * page.capacity() / 4,
            _ => page.capacity(),
        };
        let count = table.len(arena.words()) as u32;
        if count == 1 || count < room / 4 { table.rebuilt(arena) } else { table }
    }

    /// Makes a copy in another arena, with each value as `map` gives it, under the same hash.
    pub(super) fn copy_to(
        self,
        from: &Words,
        to: &mut Arena,
        mut map: impl FnMut(&mut Arena, u32) -> u32,
    ) -> Self {
        if let Some(value) = self.only() {
            return Self::one(map(to, value));
        }
        let mut entries = Vec::new();
        self.for_each_page(from, |page| entries.append(&mut page.entries(from)));
        entries.iter().fold(Self::EMPTY, |table, entry| {
            let value = map(to, entry.value());
            table.insert(to, entry.hash(), value, |_, _| entries[0].hash())
        })
    }

    /// Makes the page of a hash editable, for an edit that changes the count of values so.
    fn own(self, arena: &mut Arena, hash: u32, change: i32) -> (Self, Page) {
        match self.shape(arena.words()) {
            Shape::Page(page) => {
                let page = page.own(arena);
                (page.table(), page)
            }
            Shape::Directory(directory) => {
                let directory = directory.own(arena, change);
                let page = directory.page(arena.words(), hash).own(arena);
                directory.repoint(arena, hash, page);
                (directory.table(), page)
            }
            Shape::Empty | Shape::One(_) => unreachable!("callers deal with these shapes"),
        }
    }

    /// The same values in as little room as they need.
    fn rebuilt(self, arena: &mut Arena) -> Self {
        let mut pages = Vec::new();
        self.for_each_page(arena.words(), |page| pages.push(page));
        let entries: Vec<Entry> = pages.into_iter().flat_map(|page| page.dissolve(arena)).collect();
        if let Shape::Directory(directory) = self.shape(arena.words()) {
            directory.discard(arena);
        }
        entries.iter().fold(Self::EMPTY, |table, entry| {
            table.insert(arena, entry.hash(), entry.value(), |_, _| entries[0].hash())
        })
    }

    fn for_each_page(self, words: &Words, mut visit: impl FnMut(Page)) {
        match self.shape(words) {
            Shape::Empty | Shape::One(_) => {}
            Shape::Page(page) => visit(page),
            Shape::Directory(directory) => directory.for_each_page(words, visit),
        }
    }
}
