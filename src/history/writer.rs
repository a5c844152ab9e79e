//! The producing end of one track. Nothing here waits, locks or allocates.
//!
//! A record is appended, then routed, and then committed, which shows it to readers. Those that
//! are appended and not yet routed are the backlog.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::chunks::{History, Offset, Owner, Placement, Track};
use super::cursor::{Context, Cursor, Entry};
use super::record::{Record, Stamp};
use crate::position::Origin;
use crate::sys::clock::Time;
use crate::sys::memory::{LINE_BYTES, equal_short, prefetch};

/// Room for any usual numbering.
const NUMBERING_BYTES: usize = 1024;
/// How far ahead of its end a track is brought into the cache.
const PREFETCH_BYTES: usize = 3 << 10;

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
    routed: Cursor,
    /// These hold for the next message, and are repeated at the start of each chunk.
    numbering: Vec<u8>,
    stamp: Option<Stamp>,
    /// A message has been skipped, and the next chunk must say so.
    has_hole: bool,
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
            routed: Cursor::default(),
            numbering: Vec::with_capacity(NUMBERING_BYTES),
            stamp: None,
            has_hole: false,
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

    /// Says whose messages follow. It is empty for those without a position.
    #[inline]
    pub(crate) fn set_numbering(&mut self, numbering: &[u8]) {
        if !equal_short(&self.numbering, numbering) {
            self.stamp = None;
            self.numbering.clear();
            self.numbering.extend_from_slice(numbering);
            self.describe(Record::Numbering(numbering));
        }
    }

    /// Gives the next message its number.
    #[inline]
    pub(crate) fn set_stamp(&mut self, stamp: Stamp) {
        self.stamp = Some(stamp);
        self.describe(Record::Stamp(stamp));
    }

    /// Does so for a message that came by another server, unless it simply comes next.
    #[inline]
    pub(crate) fn set_origin(&mut self, origin: Origin<'_>, via: u64) {
        self.set_numbering(origin.numbering);
        let Origin { sequence, received_ns, .. } = origin;
        let stamp = Stamp { sequence, received_ns, read_at: self.now.0, waited_ns: 0, via };
        if origin.is_some()
            && self.stamp.is_none_or(|next| Stamp { read_at: stamp.read_at, ..next } != stamp)
        {
            self.set_stamp(stamp);
        }
    }

    /// What the next message will have.
    #[inline]
    pub(crate) fn next_origin(&self) -> Origin<'_> {
        let Stamp { sequence, received_ns, .. } = self.stamp.unwrap_or_default();
        Origin { numbering: &self.numbering, sequence, received_ns }
    }

    /// What the next message would have, if that is known.
    #[inline]
    pub(crate) fn next_stamp(&self) -> Option<Stamp> {
        self.stamp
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
        self.has_hole = true;
        self.close();
    }

    #[inline]
    pub(crate) fn end(&self) -> Offset {
        self.history.start_of(self.number) + self.filled as u64
    }

    #[inline]
    pub(crate) fn routed(&self) -> Cursor {
        self.routed
    }

    #[inline]
    pub(crate) fn has_backlog(&self) -> bool {
        self.routed.offset() != self.end()
    }

    /// Whether it has pinned all the chunks that it may, which is half of them.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.number + 1 - self.first_pinned >= self.history.retention.chunks as u64 / 2
    }

    /// The start of the backlog, as far as it lies in one chunk. Each entry is marked with
    /// `generation` as it is taken.
    #[inline]
    pub(crate) fn backlog(&mut self, generation: u32) -> Backlog<'_> {
        let (history, mut from) = (&*self.history, self.routed);
        let (mut number, mut start) = history.split(from.offset());
        let mut at = self.placement(number);
        while number < self.number && (number < self.first_pinned || start >= at.bytes) {
            (number, start) = (number + 1, 0);
            (at, from) = (self.placement(number), Cursor::at(history.start_of(number)));
        }
        // SAFETY: the writer has pinned every chunk of the backlog. What has been routed no longer
        // changes, and no reader looks at the rest.
        let (before, rest) = unsafe {
            (
                history.memory.read(history.range(at.index, 0..start)),
                history.memory.write(history.range(at.index, start..at.bytes)),
            )
        };
        let end = history.start_of(number) + at.bytes as u64;
        Backlog { context: Context::new(history, from, before), rest, end, generation }
    }

    /// Takes what lies before a cursor out of the backlog.
    #[inline]
    pub(crate) fn set_routed(&mut self, cursor: Cursor) {
        assert!((self.routed.offset()..=self.end()).contains(&cursor.offset()));
        self.routed = cursor;
    }

    /// Shows readers what has been routed, and lets go of the chunks that hold no backlog. Returns
    /// whether a chunk has been begun since the last call.
    #[inline]
    pub(crate) fn commit(&mut self) -> bool {
        if self.first_pinned > self.number {
            return false;
        }
        // Release pairs with the Acquire in `History::head`.
        self.history.heads[self.track].store(self.routed.offset(), Release);
        let mut keep_from = self.history.split(self.routed.offset()).0;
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

    /// Notes a change of numbering or stamp in the last chunk, or else leaves that to the next one.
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
        // The history is far larger than any cache, and a store that misses holds up those behind it.
        for line in (0..bytes.max(2 * LINE_BYTES)).step_by(LINE_BYTES) {
            self.history.memory.prefetch(range.start + PREFETCH_BYTES + line);
        }
        // SAFETY: the chunk is pinned, as it has room, and no reader looks past the head.
        record.write(generation, unsafe { self.history.memory.write(range) });
    }

    #[inline(always)]
    fn count_message(&mut self) {
        if let Some(stamp) = &mut self.stamp {
            stamp.sequence = stamp.sequence.wrapping_add(1);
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
        let (history, numbering) = (Arc::clone(&self.history), std::mem::take(&mut self.numbering));
        let preamble = [
            self.has_hole.then_some(Record::Hole),
            (!numbering.is_empty()).then_some(Record::Numbering(&numbering)),
            self.stamp.map(Record::Stamp),
        ];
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
            self.has_hole = false;
        }
        self.numbering = numbering;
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

pub(crate) struct Backlog<'a> {
    context: Context<'a>,
    rest: &'a mut [u8],
    end: Offset,
    generation: u32,
}

impl Backlog<'_> {
    /// After the last entry that it gave, or at its end once it has given all.
    #[inline]
    pub(crate) fn cursor(&self) -> Cursor {
        self.context.cursor()
    }

    /// When the last message that it gave was read, and when the kernel received it.
    #[inline]
    pub(crate) fn times(&self) -> (Time, Time) {
        self.context.times()
    }
}

impl<'a> Iterator for Backlog<'a> {
    type Item = Entry<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Entry<'a>> {
        loop {
            // Each record's place depends on the last, and a batch is larger than the first cache.
            [512, 576].into_iter().for_each(|ahead| prefetch(self.rest, ahead));
            let record = Record::split_off_under(self.generation, &mut self.rest)?;
            let end = self.end - self.rest.len() as u64;
            if let Some(entry) = self.context.follow(record, self.generation, end) {
                return Some(entry);
            }
        }
    }
}
