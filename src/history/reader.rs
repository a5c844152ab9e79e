//! Reads a track's committed records, from any thread.
#![allow(unsafe_code)]

use super::chunks::{History, Offset, Owner, Track};
use super::record::Record;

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
    start: Offset,
    records: &'h [u8],
}

/// A record, and where it lies.
pub(crate) struct Entry<'a> {
    pub(crate) record: Record<'a>,
    /// The low bits of the generation of the trie by which it was routed.
    pub(crate) generation: u32,
    pub(crate) offset: Offset,
    pub(crate) end: Offset,
}

impl History {
    /// Pins the records that follow `from`, which is a head or the end of a record. `None` if
    /// there are none yet.
    pub(crate) fn read(
        &self,
        track: Track,
        mut from: Offset,
    ) -> Result<Option<Pinned<'_>>, Overrun> {
        let head = self.head(track);
        while from < head {
            let ((number, start), (last, head_bytes)) = (self.split(from), self.split(head));
            let next = self.start_of(number + 1);
            // No track has more numbers than there are chunks.
            let first_kept = self.start_of((last + 1).saturating_sub(self.retention.chunks as u64));
            let overrun = Overrun { resume_at: next.max(first_kept).min(head) };
            let at = self.placement(track, number).ok_or(overrun)?;
            let end = if number == last { head_bytes } else { at.bytes };
            if start >= end {
                from = next;
                continue;
            }
            if !self.pin(at.index, Owner::new(track, number)) {
                return Err(overrun);
            }
            // SAFETY: committed records do not change while their chunk is pinned.
            let records = unsafe { self.memory.read(self.range(at.index, start..end)) };
            return Ok(Some(Pinned { history: self, index: at.index, start: from, records }));
        }
        Ok(None)
    }
}

impl Pinned<'_> {
    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let (mut rest, end) = (self.records, self.start + self.records.len() as u64);
        std::iter::from_fn(move || {
            let offset = end - rest.len() as u64;
            let (record, generation) = Record::split_off(&mut rest)?;
            Some(Entry { record, generation, offset, end: end - rest.len() as u64 })
        })
    }
}

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        self.history.unpin(self.index);
    }
}
