//! A producer's end of a direct ring. Only the ring's own lane calls these.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::layout::Layout;
use super::layout::{LINE_BYTES, cursors, header, run};
use super::segment::{Segment, Segments, WrittenCounters};
use crate::ring::Lane;
use crate::sys::memory::Zeroable;
use crate::sys::sync::{AtomicU32, AtomicU64};

/// What the server keeps of one, where the client cannot reach it.
#[derive(Zeroable)]
#[repr(align(64))]
pub(super) struct DirectRing {
    /// The place of the next run, whose length is 0 already.
    tail: AtomicU64,
    /// The client's place, as last loaded.
    head: AtomicU64,
    /// What the open run follows in the pipe.
    follows: AtomicU64,
    /// The commits that have spilled, and how many of them the worker has put in the pipe.
    pub(super) spills: AtomicU64,
    pub(super) forwarded: AtomicU64,
    pub(super) written: WrittenCounters,
    is_in_use: AtomicU32,
}

impl DirectRing {
    /// Returns whether it was in use.
    pub(super) fn reset(&self) -> bool {
        let words = [&self.tail, &self.head, &self.follows, &self.spills, &self.forwarded];
        words.iter().for_each(|word| word.store(0, Relaxed));
        self.written.clear();
        self.is_in_use.swap(0, Relaxed) != 0
    }
}

impl Segment {
    /// Follows the commit of anything for the client's ordinary ring.
    pub(in crate::ring) fn count_spill(&self, lane: Lane) {
        let spills = &self.direct[lane].spills;
        // Pairs with the Acquire in `PipeWriter::begin_flush`, whose round then has that commit.
        spills.store(spills.load(Relaxed) + 1, Release);
    }
}

impl Segments {
    /// Opens a run with room for at least `bytes`, unless the lane must spill. Returns the offsets
    /// in the ring that its frames may take.
    #[inline]
    pub(in crate::ring) fn open_run(
        &self,
        segment: &Segment,
        lane: Lane,
        bytes: usize,
    ) -> Option<Range<usize>> {
        let (ring, layout) = (&segment.direct[lane], self.layout);
        // Both pair with the Releases in `PipeWriter::end_flush`. In this order, the gate's place
        // is past the spills.
        let has_spills = ring.forwarded.load(Acquire) != ring.spills.load(Relaxed);
        let follows = segment.gate.load(Acquire);
        if has_spills || follows == Segment::SHUT {
            return None;
        }
        if ring.is_in_use.load(Relaxed) == 0 {
            self.begin_using(segment, lane)?;
        }
        let (tail, needed) = (ring.tail.load(Relaxed), (run::HEADER_BYTES + bytes) as u64);
        let lap_end = layout.next_lap(tail);
        let start = if tail + needed <= lap_end { tail } else { lap_end };
        // The last line stays free for the length of the run that follows.
        let limit = |head: u64| {
            (head + (layout.ring_bytes - LINE_BYTES) as u64).min(layout.next_lap(start))
        };
        if start + needed > limit(ring.head.load(Relaxed)) {
            let head = layout.checked_head(segment.cursors.word(cursors::head(lane)), tail)?;
            // One that is not at a line's start could make a run end in that last line.
            ring.head.store(head - head % LINE_BYTES as u64, Relaxed);
        }
        let end = limit(ring.head.load(Relaxed));
        if start + needed > end {
            return None;
        }
        if start != tail {
            self.publish(segment, lane, run::WRAP, start);
        }
        ring.follows.store(follows, Relaxed);
        let offset = layout.offset(start);
        Some(offset + run::HEADER_BYTES..offset + (end - start) as usize)
    }

    /// Part of what [`open_run`](Self::open_run) returned.
    ///
    /// # Safety
    /// The caller must be the lane's writer, and hold no other slice of the ring.
    #[inline(always)]
    #[expect(clippy::mut_from_ref)]
    pub(in crate::ring) unsafe fn run_space(
        &self,
        number: u32,
        lane: Lane,
        range: Range<usize>,
    ) -> &mut [u8] {
        let (rings, start) = (&self.get(number).rings, self.layout.ring_start(lane));
        // The client read these lines a lap ago, and the commit's fence would wait for each miss.
        for ahead in [448, 512] {
            rings.prefetch(start + range.end + ahead);
        }
        // SAFETY: no other thread writes this lane's ring, and the client cannot write it at all.
        unsafe { rings.write(start + range.start..start + range.end) }
    }

    /// Shows the client the open run, whose frames have so many bytes.
    #[inline]
    pub(in crate::ring) fn end_run(&self, number: u32, lane: Lane, messages: u32, bytes: usize) {
        let segment = self.get(number);
        let ring = &segment.direct[lane];
        let tail = ring.tail.load(Relaxed);
        let start = self.layout.ring_start(lane) + self.layout.offset(tail);
        segment.rings.word(start + run::FOLLOWS).store(ring.follows.load(Relaxed), Relaxed);
        self.publish(segment, lane, bytes as u64, Layout::after_run(tail, bytes));
        ring.written.add(messages, bytes);
        self.totals[lane].0.add(messages, bytes);
    }

    #[inline]
    fn publish(&self, segment: &Segment, lane: Lane, length: u64, next: u64) {
        let tail = &segment.direct[lane].tail;
        let length_at = |place| {
            let start = self.layout.ring_start(lane) + self.layout.offset(place);
            segment.rings.word(start + run::LENGTH)
        };
        // What is there from the last lap would pass for a length.
        length_at(next).store(0, Relaxed);
        // Pairs with the client's acquiring load, after which it sees the frames and that zero.
        length_at(tail.load(Relaxed)).store(length, Release);
        tail.store(next, Relaxed);
    }

    #[cold]
    fn begin_using(&self, segment: &Segment, lane: Lane) -> Option<()> {
        self.admit_ring(lane).then(|| {
            segment.direct[lane].is_in_use.store(1, Relaxed);
            segment.rings.word(header::lanes_in_use(lane / 64)).fetch_or(1 << (lane % 64), Relaxed);
        })
    }
}
