//! The pool of chunks, and which track has which.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use crossbeam::utils::CachePadded;

use crate::sys::clock::Time;
use crate::sys::memory::{Slab, Zeroable};
use crate::sys::region::Region;
use crate::sys::sync::AtomicU64;

/// One writer's part of the history.
pub(crate) type Track = usize;
/// A place in a track. It grows by a whole chunk from the start of one chunk to that of the next.
pub(crate) type Offset = u64;

/// A writer looks at every chunk to find the oldest, so a larger history has larger chunks.
const CHUNKS_MAX: usize = 512;
/// Room for any message that UDP can carry, with its label.
const CHUNK_BYTES_MIN: usize = 128 << 10;
/// An expired chunk keeps its memory this much longer, for a writer to use again.
const RELEASE_DELAY: Duration = Duration::from_secs(1);

/// How much is kept.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
    pub(crate) age: Duration,
    pub(crate) chunks: usize,
    /// A power of two.
    pub(crate) chunk_bytes: usize,
}

impl Retention {
    pub(crate) fn new(age: Duration, bytes: usize) -> Self {
        let chunk_bytes = (bytes / CHUNKS_MAX).next_power_of_two().max(CHUNK_BYTES_MIN);
        Self { age, chunks: bytes / chunk_bytes, chunk_bytes }
    }
}

/// Names one chunk of one track, in the bits of a chunk's state above its pins.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Owner(u64);

impl Owner {
    const NOBODY: Self = Self(0);
    const PINS: u64 = (1 << 20) - 1;

    pub(super) fn new(track: Track, number: u64) -> Self {
        // Numbers come round again after 2^32 chunks, which no cursor lags by.
        Self((track as u64 + 1) << 52 | u64::from(number as u32) << 20)
    }

    fn track(self) -> Option<Track> {
        ((self.0 >> 52) as Track).checked_sub(1)
    }

    fn of(state: u64) -> Self {
        Self(state & !Self::PINS)
    }
}

#[derive(Zeroable)]
struct Chunk {
    /// Its [`Owner`], plus the number of threads that have pinned it.
    state: AtomicU64,
    /// The [`Time`] of its newest record.
    written_at: AtomicU64,
}

/// Which chunk of the pool has a number in a track, and how much of it was filled.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    pub(super) index: usize,
    pub(super) bytes: usize,
}

pub(crate) struct History {
    pub(super) memory: Region,
    pub(super) retention: Retention,
    is_prefaulted: bool,
    chunks: Slab<Chunk>,
    /// For each track, the [`Placement`]s of as many of its last numbers as there are chunks.
    placements: Slab<AtomicU64>,
    /// Where each track's committed records end.
    pub(super) heads: Box<[CachePadded<AtomicU64>]>,
    /// For each track, the [`Time`] of the newest record that it has given up.
    given_up_at: Slab<AtomicU64>,
    /// Whether each track's writer has been made.
    pub(super) has_writer: Slab<AtomicU64>,
}

impl History {
    pub(crate) fn new(retention: Retention, tracks: usize) -> io::Result<Self> {
        assert!(retention.chunk_bytes.is_power_of_two() && retention.chunk_bytes <= 1 << 31);
        assert!(retention.chunks <= 2 * CHUNKS_MAX && tracks < 1 << 12);
        Ok(Self {
            memory: Region::reserve(retention.chunks * retention.chunk_bytes)?,
            retention,
            is_prefaulted: false,
            chunks: Slab::zeroed(retention.chunks)?,
            placements: Slab::zeroed(tracks * retention.chunks)?,
            heads: (0..tracks).map(|_| CachePadded::default()).collect(),
            given_up_at: Slab::zeroed(tracks)?,
            has_writer: Slab::zeroed(tracks)?,
        })
    }

    /// Takes all its memory now and for good, so that no writer ever waits for the kernel.
    pub(crate) fn prefault(&mut self) {
        self.memory.prefault();
        self.is_prefaulted = true;
    }

    pub(crate) fn tracks(&self) -> usize {
        self.heads.len()
    }

    /// How long a message is kept.
    pub(crate) fn age(&self) -> Duration {
        self.retention.age
    }

    pub(crate) fn bytes_max(&self) -> usize {
        self.retention.chunks * self.retention.chunk_bytes
    }

    /// No record is as long as this.
    pub(crate) fn chunk_bytes(&self) -> usize {
        self.retention.chunk_bytes
    }

    /// The size of the chunks that hold records.
    pub(crate) fn bytes_in_use(&self) -> usize {
        let used = self.chunks.iter().filter(|chunk| chunk.state.load(Relaxed) != 0);
        used.count() * self.retention.chunk_bytes
    }

    /// Where a track's committed records end.
    #[inline]
    pub(crate) fn head(&self, track: Track) -> Offset {
        // Acquire pairs with the Release in `Writer::commit`.
        self.heads[track].load(Acquire)
    }

    /// Those of all tracks.
    pub(crate) fn heads(&self) -> Vec<Offset> {
        (0..self.tracks()).map(|track| self.head(track)).collect()
    }

    /// Whether a track still has all that it was given since a time.
    pub(crate) fn is_whole_since(&self, track: Track, time: Time) -> bool {
        let given_up_at = Time(self.given_up_at[track].load(Relaxed));
        given_up_at == Time::default() || given_up_at < time
    }

    /// The start of the chunk in which an offset lies.
    #[cfg(feature = "streams")]
    pub(crate) fn chunk_start(&self, offset: Offset) -> Offset {
        self.start_of(self.split(offset).0)
    }

    /// Gives the memory of chunks that expired a while ago back to the kernel. Returns when the
    /// next will be due, if any is left.
    pub(crate) fn release_expired(&self, now: Time) -> Option<Time> {
        let mut next = Time::NEVER;
        for (index, chunk) in self.chunks.iter().enumerate() {
            // Acquire, so that the time is no older than the last writer's.
            let state = chunk.state.load(Acquire);
            if state == 0 {
                continue;
            }
            let written_at = Time(chunk.written_at.load(Relaxed));
            let due = written_at + self.retention.age + RELEASE_DELAY;
            if due <= now && self.seize((written_at, index, Owner::of(state)), Owner::NOBODY) {
                if !self.is_prefaulted {
                    // SAFETY: it has no owner, so nobody can pin it, and our pin keeps writers away.
                    unsafe {
                        self.memory.release(self.range(index, 0..self.retention.chunk_bytes))
                    };
                }
                self.unpin(index);
            } else {
                next = next.min(due.max(now + RELEASE_DELAY));
            }
        }
        (next != Time::NEVER).then_some(next)
    }

    /// Pins a chunk for a new owner: one that has expired, else an unused one, else the oldest.
    /// `None` if all are pinned.
    pub(super) fn take(&self, owner: Owner, now: Time) -> Option<usize> {
        loop {
            let (mut unused, mut oldest) = (None, None::<(Time, usize, Owner)>);
            for (index, chunk) in self.chunks.iter().enumerate() {
                let state = chunk.state.load(Relaxed);
                let written_at = Time(chunk.written_at.load(Relaxed));
                if state == 0 {
                    unused = unused.or(Some((written_at, index, Owner::NOBODY)));
                } else if state & Owner::PINS == 0
                    // One batch may fill several chunks at one time, and those go by their numbers.
                    && oldest.is_none_or(|it| (written_at, state) < (it.0, it.2.0))
                {
                    oldest = Some((written_at, index, Owner(state)));
                }
            }
            let is_needed = |it: &(Time, _, _)| unused.is_none() || it.0 + self.retention.age < now;
            let chosen @ (_, index, _) = oldest.filter(is_needed).or(unused)?;
            if self.seize(chosen, owner) {
                self.set_written_at(index, now);
                return Some(index);
            }
        }
    }

    /// Keeps a chunk from being taken, unless it has been already.
    #[inline]
    pub(super) fn pin(&self, index: usize, owner: Owner) -> bool {
        let pinned = |state| (Owner::of(state) == owner).then_some(state + 1);
        self.chunks[index].state.fetch_update(Acquire, Acquire, pinned).is_ok()
    }

    #[inline]
    pub(super) fn unpin(&self, index: usize) {
        // Release pairs with the Acquire in `seize`: we are done before the next owner writes.
        self.chunks[index].state.fetch_sub(1, Release);
    }

    #[inline]
    pub(super) fn set_written_at(&self, index: usize, time: Time) {
        self.chunks[index].written_at.store(time.0, Relaxed);
    }

    /// `None` once the track has gone so far on that the entry describes a later number.
    #[inline]
    pub(super) fn placement(&self, track: Track, number: u64) -> Option<Placement> {
        let entry = self.placement_entry(track, number).load(Relaxed);
        let (index, bytes) = ((entry >> 32) as usize & 0x3ff, entry as u32 as usize);
        (entry >> 42 == number << 42 >> 42).then_some(Placement { index, bytes })
    }

    pub(super) fn set_placement(&self, track: Track, number: u64, at: Placement) {
        let entry = number << 42 | (at.index as u64) << 32 | at.bytes as u64;
        self.placement_entry(track, number).store(entry, Relaxed);
    }

    /// The number of an offset's chunk, and its place in that.
    #[inline]
    pub(super) fn split(&self, offset: Offset) -> (u64, usize) {
        let bytes = self.retention.chunk_bytes;
        (offset >> bytes.trailing_zeros(), offset as usize & (bytes - 1))
    }

    #[inline]
    pub(super) fn start_of(&self, number: u64) -> Offset {
        number * self.retention.chunk_bytes as u64
    }

    /// Where part of a chunk lies in the memory.
    #[inline]
    pub(super) fn range(&self, index: usize, part: Range<usize>) -> Range<usize> {
        let start = index * self.retention.chunk_bytes;
        start + part.start..start + part.end
    }

    /// Changes the owner of a chunk that has no pins, and pins it.
    fn seize(&self, (written_at, index, old): (Time, usize, Owner), new: Owner) -> bool {
        let (chunk, given_up_at) =
            (&self.chunks[index], old.track().map(|it| &self.given_up_at[it]));
        let give_up = |time| _ = given_up_at.map(|it| it.fetch_max(time, Relaxed));
        // First, so that a reader which fails to pin the chunk finds this too.
        give_up(written_at.0);
        let is_seized = chunk.state.compare_exchange(old.0, new.0 + 1, AcqRel, Relaxed).is_ok();
        if is_seized {
            // Its writer may have added to it since it was chosen.
            give_up(chunk.written_at.load(Relaxed));
        }
        is_seized
    }

    #[inline]
    fn placement_entry(&self, track: Track, number: u64) -> &AtomicU64 {
        let chunks = self.retention.chunks;
        &self.placements[track * chunks + (number % chunks as u64) as usize]
    }
}
