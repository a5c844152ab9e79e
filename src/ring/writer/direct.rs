//! How a writer uses the direct rings of clients in [shared memory](crate::ring::shared).

use super::{Path, SLACK_BYTES, Writer, gather, total_len};
use crate::ring::Slot;
use crate::ring::record::Position;

impl Writer {
    /// Opens a run with room for a frame of `bytes`, unless that must go to the client's ring.
    #[inline]
    pub(super) fn open_direct_run(&mut self, slot: Slot, bytes: usize) -> bool {
        match self.cursors[slot as usize].path {
            Path::CLAIMED => return false,
            Path::DIRECT => self.end_direct_run(slot),
            _ => {}
        }
        // A detached client's frames need marks, and its worker merges them with the slow path.
        let segment = self.fabric.segment_of(slot).filter(|_| !self.fabric.is_detached(slot));
        let Some((number, segment)) = segment else { return false };
        let Some(room) = self.fabric.segments.open_run(segment, self.lane, bytes + SLACK_BYTES)
        else {
            return false;
        };
        let cursor = &mut self.cursors[slot as usize];
        cursor.at = Position { block: number, offset: room.start as u32 };
        (cursor.run_start, cursor.room) = (room.start as u32, (room.len() - SLACK_BYTES) as u32);
        if std::mem::replace(&mut cursor.path, Path::DIRECT) == Path::NEITHER {
            self.direct.push(slot);
            self.has_cross_thread_reader = true;
        }
        true
    }

    /// Appends a frame of any length, and returns whether it could.
    pub(super) fn push_directly(&mut self, slot: Slot, parts: &[&[u8]]) -> bool {
        let (bytes, cursor) = (total_len(parts), &self.cursors[slot as usize]);
        let fits = cursor.path == Path::DIRECT && bytes <= cursor.room as usize;
        (fits || self.open_direct_run(slot, bytes))
            && self.reserve(slot, bytes).map(|space| gather(parts, space)).is_some()
    }

    /// The cursor's path must be the direct one.
    #[inline]
    pub(super) fn end_direct_run(&mut self, slot: Slot) {
        let cursor = &mut self.cursors[slot as usize];
        let start = std::mem::take(&mut cursor.run_start);
        if start != 0 {
            let (messages, bytes) = (cursor.run_messages, (cursor.at.offset - start) as usize);
            (cursor.run_messages, cursor.room) = (0, 0);
            self.fabric.segments.end_run(cursor.at.block, self.lane, messages, bytes);
            self.fabric.ring(self.lane, slot).count_frames(messages);
        }
    }

    #[inline]
    pub(super) fn commit_direct_runs(&mut self) {
        for index in 0..self.direct.len() {
            let slot = self.direct[index];
            if self.cursors[slot as usize].path == Path::DIRECT {
                self.end_direct_run(slot);
                self.cursors[slot as usize].path = Path::NEITHER;
            }
        }
    }

    /// Follows the commit's fence. Waking a client takes a system call, so its worker does it.
    #[inline]
    pub(super) fn pass_on_sleepers(&mut self) {
        for slot in self.direct.drain(..) {
            if self.fabric.segment_of(slot).is_some_and(|(_, segment)| segment.pass_on_sleeper())
                && let Some(wake_queue) = self.fabric.notify(slot)
            {
                self.wake_queues_to_ring[wake_queue] = true;
            }
        }
    }
}
