//! The client's end of a segment, in the client's own process. Nothing here makes a system call.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::layout::{FORMAT, LINE_BYTES, Layout, acquire, cursors, header, run};
use crate::ring::Lane;
use crate::sys::shared::Mapping;
use crate::sys::sync::fence;

/// About what one read takes from each ring, so that none of them starves another.
const READ_BYTES_MAX: usize = 16 << 10;

/// It is of another version, or its words contradict each other.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct BadSegment;

/// The next part of the client's input.
pub(crate) enum Piece<'a> {
    /// Whole frames. They go before a frame of which the pipe has given only part.
    Frames(&'a [u8]),
    /// Bytes that may end anywhere.
    Pipe(&'a [u8]),
}

pub(crate) struct SegmentReader {
    rings: Mapping,
    cursors: Mapping,
    layout: Layout,
    pipe_head: u64,
    /// By lane.
    heads: Vec<u64>,
    owes_room: bool,
}

impl SegmentReader {
    /// Only `cursors` need be writable.
    pub(crate) fn new(rings: Mapping, cursors: Mapping) -> Result<Self, BadSegment> {
        let word = |offset| acquire(rings.word(offset));
        if rings.bytes() < 2 * LINE_BYTES || word(header::FORMAT) != FORMAT {
            return Err(BadSegment);
        }
        let [ring_bytes, lanes] = [header::RING_BYTES, header::LANES]
            .map(|offset| u32::try_from(word(offset)).map_or(0, |size| size as usize));
        let layout = Layout { ring_bytes, lanes };
        let is_whole = ring_bytes.is_power_of_two()
            && header::lanes_in_use(lanes.div_ceil(64)) <= ring_bytes
            && layout.rings_file_bytes() == rings.bytes()
            && layout.cursors_file_bytes() == cursors.bytes();
        if !is_whole {
            return Err(BadSegment);
        }
        Ok(Self { rings, cursors, layout, pipe_head: 0, heads: vec![0; lanes], owes_room: false })
    }

    /// Visits some of what has come, in order, and returns whether there was any.
    #[inline]
    pub(crate) fn read(&mut self, mut visit: impl FnMut(Piece<'_>)) -> Result<bool, BadSegment> {
        // Before the runs, so that all those are seen which this much of the pipe must follow.
        let mut pipe_end = acquire(self.rings.word(header::PIPE_TAIL));
        let mut has_read = false;
        for group in 0..self.layout.lanes.div_ceil(64) {
            let mut lanes = self.rings.word(header::lanes_in_use(group)).load(Relaxed);
            while lanes != 0 {
                let lane = 64 * group + lanes.trailing_zeros() as usize;
                lanes &= lanes - 1;
                has_read |= self.read_runs(lane, &mut pipe_end, &mut visit)?;
            }
        }
        if pipe_end > self.pipe_head {
            self.read_pipe(pipe_end, &mut visit)?;
            has_read = true;
        }
        Ok(has_read)
    }

    /// If so, what a read finds from now on is the last.
    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        acquire(self.rings.word(header::IS_CLOSED)) != 0
    }

    /// Asks to be woken once. Read once more before sleeping.
    pub(crate) fn arm(&self) {
        self.cursors.word(cursors::IS_SLEEPING).store(1, Relaxed);
        // Pairs with the fence before `Segment::take_sleeper`: either we see the server's work when
        // we look again, or it sees the flag. Without it both can miss.
        fence(SeqCst);
    }

    /// Whether the server waits to be told of the room that a read has made.
    #[inline]
    pub(crate) fn take_owes_room(&mut self) -> bool {
        std::mem::take(&mut self.owes_room)
    }

    /// Lowers `pipe_end` to the place that the next unread run follows.
    #[inline]
    fn read_runs(
        &mut self,
        lane: Lane,
        pipe_end: &mut u64,
        visit: &mut impl FnMut(Piece<'_>),
    ) -> Result<bool, BadSegment> {
        let (layout, first) = (self.layout, *self.heads.get(lane).ok_or(BadSegment)?);
        let (mut head, mut has_read) = (first, false);
        loop {
            let (offset, lap_end) = (layout.offset(head), layout.next_lap(head));
            let start = layout.ring_start(lane) + offset;
            // Pairs with the Release in `Segments::publish`.
            let length = match acquire(self.rings.word(start + run::LENGTH)) {
                0 => break,
                run::WRAP if offset > 0 => {
                    head = lap_end;
                    continue;
                }
                length if length <= lap_end - head - run::HEADER_BYTES as u64 => length as usize,
                _ => return Err(BadSegment),
            };
            let follows = self.rings.word(start + run::FOLLOWS).load(Relaxed);
            if follows > self.pipe_head || has_read && head - first >= READ_BYTES_MAX as u64 {
                *pipe_end = follows.min(*pipe_end);
                break;
            }
            let start = start + run::HEADER_BYTES;
            // SAFETY: the server writes these bytes again only after our cursor has passed them.
            visit(Piece::Frames(unsafe { self.rings.read(start..start + length) }));
            (head, has_read) = (Layout::after_run(head, length), true);
        }
        if head != first {
            self.heads[lane] = head;
            // Pairs with the Acquire in `Layout::checked_head`.
            self.cursors.word(cursors::head(lane)).store(head, Release);
        }
        Ok(has_read)
    }

    fn read_pipe(&mut self, end: u64, visit: &mut impl FnMut(Piece<'_>)) -> Result<(), BadSegment> {
        if end - self.pipe_head > self.layout.ring_bytes as u64 {
            return Err(BadSegment);
        }
        let bytes = ((end - self.pipe_head) as usize).min(4 * READ_BYTES_MAX);
        for range in self.layout.pipe_parts(self.pipe_head, bytes) {
            // SAFETY: the server writes these bytes again only after our cursor has passed them.
            visit(Piece::Pipe(unsafe { self.rings.read(range) }));
        }
        self.pipe_head += bytes as u64;
        self.cursors.word(cursors::PIPE_HEAD).store(self.pipe_head, Release);
        // Pairs with the fence in `PipeWriter::room_for`.
        fence(SeqCst);
        let wants_room = self.cursors.word(cursors::WANTS_ROOM);
        self.owes_room |= wants_room.load(Relaxed) != 0 && wants_room.swap(0, Relaxed) != 0;
        Ok(())
    }
}
