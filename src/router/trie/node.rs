//! A node's layout: the length of its key and five fields in three words, then the key.

use super::arena::{Arena, Cell, Words, load};
use super::table::Table;
use super::text::{CHUNK_BYTES, Text, first_bytes};

const HEAD_WORDS: u32 = 3;

/// One of a node's five 32-bit fields. What they mean depends on how the node was reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Field(u32);

/// The fields of an ordinary node. Its key is zero or more whole segments, which must come next.
impl Field {
    /// Nodes, by the first segment of their keys.
    pub(super) const LITERALS: Self = Self(1);
    /// The values of patterns that end here.
    pub(super) const HERE: Self = Self(2);
    /// The values of patterns that end with one or more segments from here.
    pub(super) const REST: Self = Self(3);
    /// The node after `*`.
    pub(super) const ANY: Self = Self(4);
    /// A junction, which holds what few nodes have.
    pub(super) const JUNCTION: Self = Self(5);
}

/// The fields of a junction.
impl Field {
    /// The node after an inner `**`.
    pub(super) const SKIP: Self = Self(1);
    /// Anchors, whose keys are the literal beginnings of globs.
    pub(super) const PREFIXES: Self = Self(2);
    /// Bits that spare a search the look-ups that no key can answer. They outlast their keys, until
    /// the table is empty.
    pub(super) const PREFIX_SUMMARY: Self = Self(3);
    /// The anchor of the globs that begin with a wildcard.
    pub(super) const NO_PREFIX: Self = Self(4);
}

/// The fields of an anchor.
impl Field {
    /// Nodes whose keys are globs with no further literals, and whose `ANY` follows a match.
    pub(super) const GLOBS: Self = Self(1);
    /// Anchors, whose keys are the literal endings of globs.
    pub(super) const SUFFIXES: Self = Self(2);
    pub(super) const SUFFIX_SUMMARY: Self = Self(3);
    /// Anchors, whose keys are the next literal text inside globs.
    pub(super) const INFIXES: Self = Self(4);
    pub(super) const INFIX_SUMMARY: Self = Self(5);
}

/// A copy of a node's first three words.
#[derive(Clone, Copy)]
pub(super) struct Node {
    pub(super) cell: Cell,
    head: [u64; HEAD_WORDS as usize],
}

impl Node {
    #[inline]
    pub(super) fn read(words: &Words, cell: Cell) -> Self {
        let head = &words[cell as usize..cell as usize + HEAD_WORDS as usize];
        Self { cell, head: [load(head, 0), load(head, 1), load(head, 2)] }
    }

    pub(super) fn create(arena: &mut Arena, key: &[u8]) -> Cell {
        let cell = arena.allocate(words_for(key.len()));
        arena.set(cell, key.len() as u64);
        for (bytes, index) in key.chunks(8).zip(cell + HEAD_WORDS..) {
            arena.set(index, bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
        }
        cell
    }

    /// Moves the node's fields to a new node with another key.
    pub(super) fn rekey(self, arena: &mut Arena, key: &[u8]) -> Cell {
        let cell = Self::create(arena, key);
        (1..=5).map(Field).for_each(|field| Self::set(arena, cell, field, self.get(field)));
        self.discard(arena);
        cell
    }

    /// Makes a copy in another arena, word for word.
    pub(super) fn copy_to(self, from: &Words, to: &mut Arena) -> Cell {
        let len = words_for(self.key_len());
        let cell = to.allocate(len);
        (0..len).for_each(|word| to.set(cell + word, load(from, self.cell + word)));
        cell
    }

    /// The node must be unsealed.
    pub(super) fn set(arena: &mut Arena, cell: Cell, field: Field, value: u32) {
        let (index, shift) = (cell + field.0 / 2, field.0 % 2 * 32);
        arena.set(index, arena.get(index) & !(0xffff_ffff << shift) | u64::from(value) << shift);
    }

    pub(super) fn own(self, arena: &mut Arena) -> Cell {
        arena.own(self.cell, words_for(self.key_len()))
    }

    pub(super) fn discard(self, arena: &mut Arena) {
        arena.discard(self.cell, words_for(self.key_len()));
    }

    #[inline]
    pub(super) fn get(self, field: Field) -> u32 {
        (self.head[field.0 as usize / 2] >> (field.0 % 2 * 32)) as u32
    }

    #[inline]
    pub(super) fn table(self, field: Field) -> Table {
        Table(self.get(field))
    }

    /// The child of a node that holds one literal child, and nothing else.
    #[inline]
    pub(super) fn sole_literal(self) -> Option<Cell> {
        self.table(Field::LITERALS).only().filter(|_| self.head[1] | self.head[2] == 0)
    }

    pub(super) fn is_empty(self) -> bool {
        self.head[0] >> 32 | self.head[1] | self.head[2] == 0
    }

    #[inline]
    pub(super) fn key_len(self) -> usize {
        self.head[0] as u32 as usize
    }

    /// Replaces the contents of `key` with the node's.
    pub(super) fn copy_key(self, words: &Words, key: &mut Vec<u8>) {
        key.clear();
        for index in HEAD_WORDS..words_for(self.key_len()) {
            key.extend_from_slice(&load(words, self.cell + index).to_le_bytes());
        }
        key.truncate(self.key_len());
    }

    /// Whether the node's key stands in `text` at `start`. The text must reach that far.
    #[inline(always)]
    pub(super) fn key_is_at(self, words: &Words, text: Text<'_>, start: u32) -> bool {
        let mut offset = 0;
        loop {
            let pair = &words[self.cell as usize + HEAD_WORDS as usize + offset / 8..][..2];
            let key = u128::from(load(pair, 1)) << 64 | u128::from(load(pair, 0));
            let left = self.key_len() - offset;
            let is_same = first_bytes(key ^ text.chunk(start + offset as u32), left) == 0;
            if left <= CHUNK_BYTES || !is_same {
                return is_same;
            }
            offset += CHUNK_BYTES;
        }
    }
}

fn words_for(key_len: usize) -> u32 {
    HEAD_WORDS + key_len.div_ceil(8) as u32
}
