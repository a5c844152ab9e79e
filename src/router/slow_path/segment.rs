//! A run of a log's entries in one piece of memory, so that no message needs an allocation.

use std::ops::Range;

use crate::history::Offset;
use crate::router::frame;
use crate::router::message::Message;
use crate::sys::release::release_vector;

/// Trimming or compacting one takes a few microseconds.
const FULL_BYTES: usize = 64 << 10;
/// What the log's map and the allocator add to each.
const OVERHEAD_BYTES: usize = 128;

/// A log's running totals. Their values at some moment are a place in the log.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Totals {
    pub(super) matched: u64,
    /// Those that found room, and were wanted.
    pub(super) stored: u64,
    /// About what frames of those would take.
    pub(super) bytes: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub(super) before: Totals,
    pub(super) offset: Offset,
    frame: &'a [u8],
}

impl<'a> Entry<'a> {
    pub(super) fn message(self) -> Message<'a> {
        frame::read_local(self.frame).0
    }

    pub(super) fn after(self) -> Totals {
        let Totals { matched, stored, bytes } = self.before;
        Totals { matched: matched + 1, stored: stored + 1, bytes: bytes + self.frame.len() as u64 }
    }
}

struct Header {
    before: Totals,
    offset: Offset,
    /// Empty once the entry has been removed.
    frame: Range<u32>,
}

impl Header {
    fn frame(&self) -> Range<usize> {
        self.frame.start as usize..self.frame.end as usize
    }

    fn entry<'a>(&self, frames: &'a [u8]) -> Entry<'a> {
        Entry { before: self.before, offset: self.offset, frame: &frames[self.frame()] }
    }
}

/// An entry's index is how many had matched before it.
#[derive(Default)]
pub(super) struct Segment {
    headers: Vec<Header>,
    /// Local frames.
    frames: Vec<u8>,
    /// Of the frames that have not been removed.
    pub(super) bytes: usize,
}

impl Segment {
    pub(super) fn memory(&self) -> usize {
        match self.frames.capacity() {
            0 => 0,
            bytes => bytes + self.headers.capacity() * size_of::<Header>() + OVERHEAD_BYTES,
        }
    }

    pub(super) fn has_room_for(&self, message: &Message<'_>) -> bool {
        self.frames.is_empty() || self.frames.len() + frame::local_len(message) <= FULL_BYTES
    }

    /// An empty one that need not grow to take as much again.
    pub(super) fn successor(&self) -> Self {
        let headers = Vec::with_capacity(self.headers.len() + 8);
        Self { headers, frames: Vec::with_capacity(FULL_BYTES), bytes: 0 }
    }

    pub(super) fn push(&mut self, before: Totals, offset: Offset, message: &Message) -> Entry<'_> {
        let start = self.frames.len();
        self.frames.reserve(frame::local_len(message));
        frame::write_local(&mut self.frames, message);
        self.bytes += self.frames.len() - start;
        let frame = start as u32..self.frames.len() as u32;
        self.headers.push_mut(Header { before, offset, frame }).entry(&self.frames)
    }

    /// The first entry with at least this index.
    pub(super) fn first_from(&self, index: u64) -> Option<Entry<'_>> {
        let header = self.headers[self.position(index)..].iter().find(|it| !it.frame.is_empty());
        header.map(|header| header.entry(&self.frames))
    }

    /// It must have the entry.
    pub(super) fn remove(&mut self, index: u64) {
        let position = self.position(index);
        self.bytes -= std::mem::take(&mut self.headers[position].frame).len();
    }

    pub(super) fn retain(&mut self, mut is_kept: impl FnMut(Entry<'_>) -> bool) {
        for header in self.headers.iter_mut().filter(|it| !it.frame.is_empty()) {
            if !is_kept(header.entry(&self.frames)) {
                self.bytes -= std::mem::take(&mut header.frame).len();
            }
        }
    }

    /// Closes the gaps, if they are more than half of it. Returns whether they were.
    pub(super) fn compact(&mut self) -> bool {
        if self.bytes >= self.frames.len().div_ceil(2) {
            return false;
        }
        self.headers.retain(|header| !header.frame.is_empty());
        let mut end = 0;
        for header in &mut self.headers {
            self.frames.copy_within(header.frame(), end as usize);
            header.frame = end..end + header.frame.len() as u32;
            end = header.frame.end;
        }
        self.frames.truncate(end as usize);
        true
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.headers.shrink_to_fit();
        self.frames.shrink_to_fit();
    }

    /// Gives its pages back to the kernel.
    pub(super) fn release(self) {
        release_vector(self.headers);
        release_vector(self.frames);
    }

    fn position(&self, index: u64) -> usize {
        let first = self.headers.first().map_or(0, |first| first.before.matched);
        // Most segments have every index from their first on.
        let guess = index.saturating_sub(first) as usize;
        match self.headers.get(guess) {
            Some(header) if header.before.matched == index => guess,
            _ => self.headers.partition_point(|header| header.before.matched < index),
        }
    }
}
