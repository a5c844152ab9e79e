//! Where everything lies in a segment's two files. `docs/reference/shared-memory.md` has the same.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use crate::ring::Lane;
use crate::sys::sync::{AtomicU64, fence};

/// `LCshm` and the version, which any change of this file raises.
pub(super) const FORMAT: u64 = u64::from_le_bytes(*b"LCshm\0\0\x01");

const WORD_BYTES: usize = size_of::<u64>();
pub(super) const LINE_BYTES: usize = 64;

/// The words at the start of the rings' file, which only the server writes.
pub(super) mod header {
    use super::{LINE_BYTES, WORD_BYTES};

    pub const FORMAT: usize = 0;
    pub const RING_BYTES: usize = WORD_BYTES;
    pub const LANES: usize = 2 * WORD_BYTES;
    /// How many bytes the pipe has had.
    pub const PIPE_TAIL: usize = LINE_BYTES;
    /// Not 0 once the pipe has ended.
    pub const IS_CLOSED: usize = LINE_BYTES + WORD_BYTES;

    /// A bit for each of 64 lanes, which is set before that lane's first run.
    pub const fn lanes_in_use(group: usize) -> usize {
        LINE_BYTES + (2 + group) * WORD_BYTES
    }
}

/// The words of the cursors' file, which the client writes.
pub(super) mod cursors {
    use super::{LINE_BYTES, Lane, WORD_BYTES};

    /// The client sets it to be woken once, and the server clears it. Each commit loads it, so it
    /// shares its line with nothing that often changes.
    pub const IS_SLEEPING: usize = 0;
    /// The server sets it while the pipe is full, and the client clears it.
    pub const WANTS_ROOM: usize = WORD_BYTES;
    /// How many bytes of the pipe the client has finished with.
    pub const PIPE_HEAD: usize = 2 * LINE_BYTES;

    /// The same for a direct ring.
    pub const fn head(lane: Lane) -> usize {
        PIPE_HEAD + (1 + lane) * WORD_BYTES
    }
}

/// A run begins a cache line, with two words and then its frames.
pub(super) mod run {
    use super::WORD_BYTES;

    /// The bytes of its frames, or 0 until it is there. A client polls this word, and not a tail,
    /// so that a message costs it one cache miss less.
    pub const LENGTH: usize = 0;
    /// The place in the pipe that it follows.
    pub const FOLLOWS: usize = WORD_BYTES;
    pub const HEADER_BYTES: usize = 2 * WORD_BYTES;
    /// In place of a length: the next run is at the start of the ring.
    pub const WRAP: u64 = u64::MAX;
}

/// A place in a ring counts all the bytes before it, and never wraps.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// A power of two.
    pub(super) ring_bytes: usize,
    pub(super) lanes: usize,
}

impl Layout {
    /// The header has the room of a ring, so that every ring begins a page.
    pub(super) fn pipe(self) -> Range<usize> {
        self.ring_bytes..2 * self.ring_bytes
    }

    #[inline]
    pub(super) fn ring_start(self, lane: Lane) -> usize {
        (2 + lane) * self.ring_bytes
    }

    pub(super) fn rings_file_bytes(self) -> usize {
        self.ring_start(self.lanes)
    }

    pub(super) fn cursors_file_bytes(self) -> usize {
        cursors::head(self.lanes)
    }

    #[inline]
    pub(super) fn offset(self, place: u64) -> usize {
        place as usize & (self.ring_bytes - 1)
    }

    /// The place of the run that follows one with so many bytes of frames.
    #[inline]
    pub(super) fn after_run(place: u64, frame_bytes: usize) -> u64 {
        place + (run::HEADER_BYTES + frame_bytes).next_multiple_of(LINE_BYTES) as u64
    }

    #[inline]
    pub(super) fn next_lap(self, place: u64) -> u64 {
        place + (self.ring_bytes - self.offset(place)) as u64
    }

    /// The one or two stretches of the file that hold so many bytes of the pipe.
    pub(super) fn pipe_parts(self, place: u64, bytes: usize) -> [Range<usize>; 2] {
        let (pipe, offset) = (self.pipe(), self.offset(place));
        let first = bytes.min(self.ring_bytes - offset);
        let start = pipe.start + offset;
        [start..start + first, pipe.start..pipe.start + bytes - first]
    }

    /// A client's word for where it is, if it can be true of a ring that has reached `tail`.
    #[inline]
    pub(super) fn checked_head(self, word: &AtomicU64, tail: u64) -> Option<u64> {
        // Pairs with the client's Release, which follows its last look at the bytes before it.
        let head = word.load(Acquire);
        (head <= tail && tail - head <= self.ring_bytes as u64).then_some(head)
    }
}

/// An acquiring load that read-only memory allows.
#[inline]
pub(super) fn acquire(word: &AtomicU64) -> u64 {
    let value = word.load(Relaxed);
    fence(Acquire);
    value
}
