//! Reads a track's committed records, from any thread.
#![allow(unsafe_code)]

use super::chunks::{History, Offset, Owner, Track};
use super::cursor::{Context, Cursor, Entry, Item};
use super::record::{Fields, Record};
use crate::position::Origin;
use crate::sys::clock::Time;
use crate::sys::memory::prefetch;

/// Some of a track's records were overwritten before they were read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Overrun {
    /// The first place at which there may be records again.
    pub(crate) resume_at: Offset,
}

/// The rest of one chunk. Writers cannot use the chunk while this lives, so it should be brief.
pub(crate) struct Pinned<'h> {
    history: &'h History,
    index: usize,
    from: Cursor,
    /// All of the chunk that is committed.
    records: &'h [u8],
}

pub(crate) struct Entries<'a> {
    context: Context<'a>,
    rest: &'a [u8],
    end: Offset,
}

/// What the keeper of last values reads.
pub(crate) enum Candidate<'a> {
    Message(Fields<'a>, Origin<'a>),
    /// No other reader sees it.
    Aside(&'a [u8]),
}

impl History {
    /// Pins the records that follow a cursor. `None` if there are none yet.
    pub(crate) fn read(
        &self,
        track: Track,
        mut from: Cursor,
    ) -> Result<Option<Pinned<'_>>, Overrun> {
        let head = self.head(track);
        while from.offset() < head {
            let ((number, start), (last, head_bytes)) =
                (self.split(from.offset()), self.split(head));
            let next = self.start_of(number + 1);
            // No track has more numbers than there are chunks.
            let first_kept = self.start_of((last + 1).saturating_sub(self.retention.chunks as u64));
            let overrun = Overrun { resume_at: next.max(first_kept).min(head) };
            let at = self.placement(track, number).ok_or(overrun)?;
            let end = if number == last { head_bytes } else { at.bytes };
            if start >= end {
                from = Cursor::at(next);
                continue;
            }
            if !self.pin(at.index, Owner::new(track, number)) {
                return Err(overrun);
            }
            // SAFETY: committed records do not change while their chunk is pinned.
            let records = unsafe { self.memory.read(self.range(at.index, 0..end)) };
            return Ok(Some(Pinned { history: self, index: at.index, from, records }));
        }
        Ok(None)
    }
}

impl Pinned<'_> {
    pub(crate) fn entries(&self) -> Entries<'_> {
        let (before, rest) = self.records.split_at(self.history.split(self.from.offset()).1);
        let end = self.from.offset() + rest.len() as u64;
        Entries { context: Context::new(self.history, self.from, before), rest, end }
    }
}

impl<'a> Entries<'a> {
    /// The next message of either kind, with its generation.
    #[inline(always)]
    pub(crate) fn next_candidate(&mut self) -> Option<(Candidate<'a>, u32)> {
        loop {
            prefetch(self.rest, 1024);
            let (record, generation) = Record::split_off(&mut self.rest)?;
            let entry = self.context.follow(record, generation, self.end - self.rest.len() as u64);
            match (record, entry.map(|entry| entry.item)) {
                (Record::Aside(frame), _) => return Some((Candidate::Aside(frame), generation)),
                (_, Some(Item::Message(fields, origin))) => {
                    return Some((Candidate::Message(fields, origin), generation));
                }
                _ => {}
            }
        }
    }

    /// After the last entry that it gave, or at its end once it has given all.
    #[inline]
    pub(crate) fn cursor(&self) -> Cursor {
        self.context.cursor()
    }

    /// When this server read the last message that it gave, if that has a position or is a last value.
    #[inline]
    pub(crate) fn read_at(&self) -> Time {
        self.context.times().0
    }

    /// As [`Entry::via`](super::Entry::via), for the last message.
    pub(crate) fn via(&self) -> u64 {
        self.context.via()
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = Entry<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Entry<'a>> {
        loop {
            // Each record's place depends on the last, and old records are in no cache.
            prefetch(self.rest, 1024);
            let (record, generation) = Record::split_off(&mut self.rest)?;
            let end = self.end - self.rest.len() as u64;
            if let Some(entry) = self.context.follow(record, generation, end) {
                return Some(entry);
            }
        }
    }
}

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        self.history.unpin(self.index);
    }
}
