//! A place in a track, with what the records before it say of the messages that follow.

use super::chunks::{History, Offset};
use super::record::{Fields, Record, Stamp};
use crate::position::Origin;
use crate::sys::clock::Time;

/// Where a reader is. One made from a bare offset costs a pass over the start of its chunk.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cursor {
    offset: Offset,
    /// The rest holds here, which is of use only in the same chunk.
    known_at: Offset,
    /// Where in that chunk the numbering begins, and its length.
    numbering: (u32, u32),
    stamp: Stamp,
}

/// A message or a notice, and where it lies.
pub(crate) struct Entry<'a> {
    pub(crate) item: Item<'a>,
    /// The low bits of the generation of the trie by which it was routed.
    pub(crate) generation: u32,
    /// That of a message's stamp.
    pub(crate) via: u64,
    pub(crate) offset: Offset,
    pub(crate) end: Offset,
}

pub(crate) enum Item<'a> {
    Message(Fields<'a>, Origin<'a>),
    Notice(&'a [u8]),
    /// Some messages were routed here for which the history had no room.
    Hole,
}

impl Cursor {
    /// `offset` is a head, or the start or the end of an entry.
    pub(crate) fn at(offset: Offset) -> Self {
        Self { offset, ..Self::default() }
    }

    #[inline]
    pub(crate) fn offset(&self) -> Offset {
        self.offset
    }

    /// The same as [`at`](Self::at), but cheaper to read from if the offset is a little further on.
    #[inline]
    pub(crate) fn moved_to(self, offset: Offset) -> Self {
        if offset >= self.known_at { Self { offset, ..self } } else { Self::at(offset) }
    }
}

impl Entry<'_> {
    /// Whether it was routed by this generation of the trie, or a later one.
    #[inline]
    pub(crate) fn is_since(&self, generation: u64) -> bool {
        self.generation.wrapping_sub(generation as u32).cast_signed() >= 0
    }
}

/// Follows the records of one chunk.
pub(super) struct Context<'a> {
    chunk_start: Offset,
    cursor: Cursor,
    numbering: &'a [u8],
}

impl<'a> Context<'a> {
    /// `before` is all of the cursor's chunk up to the cursor.
    #[inline]
    pub(super) fn new(history: &History, cursor: Cursor, before: &'a [u8]) -> Self {
        let chunk_start = history.start_of(history.split(cursor.offset).0);
        let known = match cursor.known_at >= chunk_start {
            true => Cursor { offset: cursor.known_at, ..cursor },
            false => Cursor::at(chunk_start),
        };
        let numbering = &before[known.numbering.0 as usize..][..known.numbering.1 as usize];
        let mut this = Self { chunk_start, cursor: known, numbering };
        let mut rest = &before[(known.offset - chunk_start) as usize..];
        while let Some((record, generation)) = Record::split_off(&mut rest) {
            this.follow(record, generation, cursor.offset - rest.len() as u64);
        }
        this
    }

    /// Takes the next record, which ends at `end`.
    #[inline(always)]
    pub(super) fn follow(
        &mut self,
        record: Record<'a>,
        generation: u32,
        end: Offset,
    ) -> Option<Entry<'a>> {
        let offset = std::mem::replace(&mut self.cursor.offset, end);
        let item = match record {
            Record::Message(fields) => {
                let Stamp { sequence, received_ns, .. } = self.cursor.stamp;
                self.cursor.stamp.sequence = sequence.wrapping_add(1);
                Item::Message(fields, Origin { numbering: self.numbering, sequence, received_ns })
            }
            Record::Notice(body) => Item::Notice(body),
            Record::Aside(_) => return None,
            Record::Hole => Item::Hole,
            Record::Stamp(stamp) => {
                self.cursor.stamp = stamp;
                return None;
            }
            Record::Numbering(text) => {
                let length = text.len() as u32;
                self.cursor.numbering = ((end - self.chunk_start) as u32 - length, length);
                self.numbering = text;
                return None;
            }
        };
        Some(Entry { item, generation, via: self.cursor.stamp.via, offset, end })
    }

    #[inline]
    pub(super) fn cursor(&self) -> Cursor {
        Cursor { known_at: self.cursor.offset, ..self.cursor }
    }

    pub(super) fn via(&self) -> u64 {
        self.cursor.stamp.via
    }

    /// When the last message was read, and when the kernel received it.
    #[inline]
    pub(super) fn times(&self) -> (Time, Time) {
        let Stamp { read_at, waited_ns, .. } = self.cursor.stamp;
        (Time(read_at), Time(read_at.saturating_sub(waited_ns.into())))
    }
}
