//! The producing end of one track. Nothing here waits, locks or allocates.
//!
//! A record is appended, then routed, and then committed, which shows it to readers. Those that
//! are appended and not yet routed are the backlog.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::chunks::{History, Offset, Owner, Placement, Track};
use super::record::{Origin, Record};
use crate::sys::clock::Time;
use crate::sys::memory::prefetch;

/// Room for the name of any feed.
const NAME_BYTES: usize = 256;

pub(crate) struct Writer {
    history: Arc<History>,
    track: Track,
    /// The last chunk's number and index, and how much of it is filled.
    number: u64,
    index: usize,
    filled: usize,
    /// What the last chunk can still take. It is 0 unless that chunk is pinned.
    room: usize,
    /// Whether more may be appended to it.
    is_open: bool,
    /// It has pinned the chunks from this number to the last, which may be none.
    first_pinned: u64,
    routed: Offset,
    /// These hold for the next message, and are repeated at the start of each chunk.
    feed: Vec<u8>,
    origin: Option<Origin>,
    now: Time,
    has_new_chunk: bool,
}

impl Writer {
    /// Panics if the track has had a writer before.
    pub(crate) fn new(history: Arc<History>, track: Track) -> Self {
        assert_eq!(history.has_writer[track].swap(1, Relaxed), 0, "a track has one writer");
        Self {
            history,
            track,
            // Chunk 0 is empty, and takes no memory.
            number: 0,
            index: 0,
            filled: 0,
            room: 0,
            is_open: false,
            first_pinned: 1,
            routed: 0,
            feed: Vec::with_capacity(NAME_BYTES),
            origin: None,
            now: Time::default(),
            has_new_chunk: false,
        }
    }

    pub(crate) fn track(&self) -> Track {
        self.track
    }

    /// Says when the records that follow were read, which is what they expire by.
    #[inline]
    pub(crate) fn set_time(&mut self, now: Time) {
        self.now = now;
    }

    /// Says whose records follow.
    #[inline]
    pub(crate) fn set_feed(&mut self, name: &[u8]) {
        if self.feed != name {
            self.origin = None;
            self.feed.clear();
            self.feed.extend_from_slice(name);
            self.describe(Record::Feed(name));
        }
    }

    /// Gives the next message its position.
    #[inline]
    pub(crate) fn set_origin(&mut self, origin: Origin) {
        self.origin = Some(origin);
        self.describe(Record::Origin(origin));
    }

    /// Appends a message or a notice, and returns its offset. `None` if it is longer than a chunk,
    /// if the backlog has half of the chunks, or if others have pinned them all.
    #[inline(always)]
    pub(crate) fn append(&mut self, record: Record<'_>, generation: u32) -> Option<Offset> {
        let bytes = record.bytes();
        if bytes > self.room && !self.make_room(bytes) {
            return None;
        }
        let offset = self.end();
        self.put(record, generation);
        if let Record::Message(_) = record {
            self.count_message();
        }
        Some(offset)
    }

    /// Passes over a message that could not be appended, so that later ones keep their numbers.
    #[cold]
    pub(crate) fn skip_message(&mut self) {
        self.count_message();
        self.origin.into_iter().for_each(|origin| self.set_origin(origin));
    }

    #[inline]
    pub(crate) fn end(&self) -> Offset {
        self.history.start_of(self.number) + self.filled as u64
    }

    #[inline]
    pub(crate) fn routed(&self) -> Offset {
        self.routed
    }

    #[inline]
    pub(crate) fn has_backlog(&self) -> bool {
        self.routed != self.end()
    }

    /// Whether it has pinned all the chunks that it may, which is half of them.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.number + 1 - self.first_pinned >= self.history.retention.chunks as u64 / 2
    }

    /// The start of the backlog, as far as it lies in one chunk. Each record comes with its
    /// offset and its end, and is marked with `generation` as it is taken.
    #[inline]
    pub(crate) fn backlog(
        &mut self,
        generation: u32,
    ) -> impl Iterator<Item = (Record<'_>, Offset, Offset)> {
        let (mut number, mut start) = self.history.split(self.routed);
        let mut at = self.placement(number);
        while number < self.number && (number < self.first_pinned || start >= at.bytes) {
            (number, start) = (number + 1, 0);
            at = self.placement(number);
        }
        let range = self.history.range(at.index, start..at.bytes);
        // SAFETY: the writer has pinned every chunk of the backlog, and no reader looks there.
        let mut rest = unsafe { self.history.memory.write(range) };
        let end = self.history.start_of(number) + at.bytes as u64;
        std::iter::from_fn(move || {
            let offset = end - rest.len() as u64;
            // Each record's place depends on the last, and a batch is larger than the first cache.
            [512, 576].into_iter().for_each(|ahead| prefetch(rest, ahead));
            let record = Record::split_off_under(generation, &mut rest)?;
            Some((record, offset, end - rest.len() as u64))
        })
    }

    /// Takes what lies before `offset` out of the backlog.
    #[inline]
    pub(crate) fn set_routed(&mut self, offset: Offset) {
        assert!((self.routed..=self.end()).contains(&offset));
        self.routed = offset;
    }

    /// Shows readers what has been routed, and lets go of the chunks that hold no backlog. Returns
    /// whether a chunk has been begun since the last call.
    #[inline]
    pub(crate) fn commit(&mut self) -> bool {
        if self.first_pinned > self.number {
            return false;
        }
        // Release pairs with the Acquire in `History::head`.
        self.history.heads[self.track].store(self.routed, Release);
        let mut keep_from = self.history.split(self.routed).0;
        if !self.has_backlog() {
            // An idle writer must not keep a chunk from the others.
            self.history.set_written_at(self.index, self.now);
            (keep_from, self.room) = (self.number + 1, 0);
        }
        while self.first_pinned < keep_from {
            self.history.unpin(self.placement(self.first_pinned).index);
            self.first_pinned += 1;
        }
        std::mem::take(&mut self.has_new_chunk)
    }

    /// Notes a change of feed or origin in the last chunk, or else leaves that to the next one.
    #[inline(always)]
    fn describe(&mut self, record: Record<'_>) {
        if record.bytes() <= self.room || self.resume(record.bytes()) {
            self.put(record, 0);
        } else {
            self.close();
        }
    }

    #[inline(always)]
    fn put(&mut self, record: Record<'_>, generation: u32) {
        let bytes = record.bytes();
        self.room = self.room.checked_sub(bytes).expect("room was made");
        let range = self.history.range(self.index, self.filled..self.filled + bytes);
        self.filled += bytes;
        // SAFETY: the chunk is pinned, as it has room, and no reader looks past the head.
        record.write(generation, unsafe { self.history.memory.write(range) });
    }

    #[inline(always)]
    fn count_message(&mut self) {
        if let Some(origin) = &mut self.origin {
            origin.sequence = origin.sequence.wrapping_add(1);
        }
    }

    #[inline(never)]
    fn make_room(&mut self, bytes: usize) -> bool {
        self.resume(bytes) || self.begin_chunk(bytes)
    }

    /// Pins the last chunk again, if it is open, has room, and has not been taken meanwhile.
    #[inline]
    fn resume(&mut self, bytes: usize) -> bool {
        let room = self.capacity() - self.filled;
        let has_resumed = self.first_pinned > self.number
            && self.is_open
            && bytes <= room
            && self.history.pin(self.index, Owner::new(self.track, self.number));
        if has_resumed {
            (self.first_pinned, self.room) = (self.number, room);
        }
        has_resumed
    }

    fn close(&mut self) {
        (self.is_open, self.room) = (false, 0);
    }

    #[cold]
    fn begin_chunk(&mut self, bytes: usize) -> bool {
        let (history, feed) = (Arc::clone(&self.history), std::mem::take(&mut self.feed));
        let preamble =
            [(!feed.is_empty()).then_some(Record::Feed(&feed)), self.origin.map(Record::Origin)];
        let bytes = bytes + preamble.iter().flatten().map(Record::bytes).sum::<usize>();
        let may = bytes <= self.capacity() && !self.is_full();
        let owner = Owner::new(self.track, self.number + 1);
        let taken = may.then(|| history.take(owner, self.now)).flatten();
        if let Some(index) = taken {
            if self.first_pinned <= self.number {
                history.set_written_at(self.index, self.now);
            }
            history.set_placement(self.track, self.number, self.placement(self.number));
            (self.number, self.index, self.filled) = (self.number + 1, index, 0);
            history.set_placement(self.track, self.number, self.placement(self.number));
            (self.room, self.is_open, self.has_new_chunk) = (self.capacity(), true, true);
            preamble.into_iter().flatten().for_each(|record| self.put(record, 0));
        }
        self.feed = feed;
        taken.is_some()
    }

    /// One byte stays free, so that the end of a full chunk is not the start of the next.
    fn capacity(&self) -> usize {
        self.history.retention.chunk_bytes - 1
    }

    #[inline]
    fn placement(&self, number: u64) -> Placement {
        match number == self.number {
            true => Placement { index: self.index, bytes: self.filled },
            false => self.history.placement(self.track, number).expect("it is a recent number"),
        }
    }
}
