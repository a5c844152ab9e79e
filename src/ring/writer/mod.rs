//! The producing ends of one lane's rings. Nothing here waits, locks or allocates.
#![allow(unsafe_code)]

mod burst;
mod direct;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use self::burst::Burst;
use super::fabric::{Fabric, Lane, Slot};
use super::pool::{Block, MIXED, NO_BLOCK};
use super::record::{HEADER_BYTES, LossCause, Losses, Mark, Position, Record, Tail};
use crate::sys::clock::{Stamp, Time};
use crate::sys::memory::{BLOCK_BYTES, Slab, Zeroable};
use crate::sys::sync::fence;

/// The longest frame that [`Writer::reserve`] takes. Longer ones would waste the ends of blocks.
pub(crate) const SHORT_FRAME_BYTES_MAX: usize = BLOCK_BYTES / 4;
/// How far past a short frame its encoder may write, so that it can store whole words. The
/// end of each block is left free for that, and for the link to the next block.
const SLACK_BYTES: usize = 32;
const USABLE_BYTES: usize = BLOCK_BYTES - SLACK_BYTES;
const MARK_BYTES: usize = HEADER_BYTES + size_of::<u64>();
/// The blocks by which notices may take a client past its limit.
const NOTICE_HEADROOM_BLOCKS: u32 = 16;

/// A client that was congested has not shown that it keeps up by draining its rings once.
const SUSPECT_TIME: Duration = Duration::from_secs(1);

/// Which way a client's frames have gone since the last commit.
#[derive(Clone, Copy, PartialEq, Zeroable)]
struct Path(u8);

impl Path {
    const NEITHER: Self = Self(0);
    /// To its segment.
    const DIRECT: Self = Self(1);
    /// To its ring, which is claimed. Some may have gone directly before.
    const CLAIMED: Self = Self(2);
}

/// The private state of one ring's writer.
#[derive(Zeroable)]
#[repr(align(32))]
struct WriteCursor {
    /// While a direct run is open, its block is the number of the client's segment.
    at: Position,
    /// What a frame may add to the open run. 0 without one, so the fast path has a single test.
    room: u32,
    /// Where the open run's frames begin, after the space for its header. 0 without one.
    run_start: u32,
    run_messages: u32,
    /// When the open run's first message was read.
    run_stamp: u32,
    /// The messages of the present block's closed runs, and perhaps [`MIXED`].
    block_messages: u32,
    path: Path,
    /// Something was lost after the last record.
    lossy: bool,
    /// That was so already when the ring was claimed.
    was_lossy: bool,
    /// A bit for each track that has some of what was lost after the last record.
    spanned_tracks: u8,
}

/// A long payload, stored once for all the rings that it goes to.
#[derive(Clone, Copy)]
struct SharedPayload {
    first: Block,
    bytes: u32,
    holders: u32,
}

pub(super) fn payload_blocks(bytes: usize) -> u32 {
    bytes.div_ceil(BLOCK_BYTES) as u32
}

pub(crate) struct Writer {
    fabric: Arc<Fabric>,
    lane: Lane,
    cursors: Slab<WriteCursor>,
    /// For each slot, the [keeper](Fabric::keeper) whose ring was last claimed.
    keepers: Slab<u32>,
    claimed: Vec<Slot>,
    /// The clients whose segments have been written since the last commit.
    direct: Vec<Slot>,
    /// One of those rings is read by another thread.
    has_cross_thread_reader: bool,
    wake_queues_to_ring: Box<[bool]>,
    /// A chain of blocks taken ahead, so that a frame is written whole or not at all.
    spare: Block,
    spare_count: usize,
    /// Kept here so that no commit can show it to a reader before its holders are counted.
    shared: Option<SharedPayload>,
    burst: Burst,
    pub(crate) blocks_taken: u64,
    /// When what is being pushed was read.
    pub(crate) now: Time,
    /// Where in the history it lies.
    pub(crate) mark: Mark,
    /// It is the entry at that mark, and so can be read again.
    pub(crate) is_kept: bool,
    /// A client that is [congested](Fabric::is_congested), and was given more.
    pub(crate) congested: Option<Slot>,
}

impl Writer {
    /// [`Writers`](super::Writers) calls this, once for each lane.
    pub(super) fn new(fabric: Arc<Fabric>, lane: Lane) -> io::Result<Self> {
        fabric.open_lane(lane);
        Ok(Self {
            lane,
            cursors: Slab::zeroed(fabric.slots())?,
            keepers: Slab::zeroed(fabric.slots())?,
            claimed: Vec::with_capacity(fabric.slots()),
            direct: Vec::with_capacity(fabric.slots()),
            has_cross_thread_reader: false,
            wake_queues_to_ring: vec![false; fabric.wake_queues().len()].into(),
            spare: NO_BLOCK,
            spare_count: 0,
            shared: None,
            burst: Burst::default(),
            blocks_taken: 0,
            now: Time::default(),
            mark: Mark::default(),
            is_kept: false,
            congested: None,
            fabric,
        })
    }

    pub(crate) fn lane(&self) -> Lane {
        self.lane
    }

    /// Appends a short frame of `bytes`, and returns that space, with [`SLACK_BYTES`] more,
    /// to be filled. Without room it counts the message as lost.
    #[inline(always)]
    pub(crate) fn reserve(&mut self, slot: Slot, bytes: usize) -> Option<&mut [u8]> {
        // This is `bytes > room`, except that 0 takes the slow path too: it would fit a ring that
        // has no open run, and whose last block may be another ring's by now.
        let room = self.cursors[slot as usize].room as usize;
        if bytes.wrapping_sub(1) >= room && !self.open_run(slot, bytes) {
            return None;
        }
        let cursor = &mut self.cursors[slot as usize];
        let start = cursor.at.offset as usize;
        cursor.at.offset += bytes as u32;
        cursor.room -= bytes as u32;
        cursor.run_messages += 1;
        let range = start..start + bytes + SLACK_BYTES;
        if cursor.path == Path::DIRECT {
            // SAFETY: this is the lane's writer, and the slice borrows all of it.
            return Some(unsafe {
                self.fabric.segments.run_space(cursor.at.block, self.lane, range)
            });
        }
        // A lagging client's blocks are cold, and the commit's fence would wait for each miss.
        for ahead in [192, 256] {
            self.fabric.pool.memory.prefetch(cursor.at.block, start + bytes + ahead);
        }
        // SAFETY: the range is past the committed tail of a claimed ring, where no reader looks.
        Some(unsafe { self.fabric.pool.memory.write(cursor.at.block, range) })
    }

    /// Appends a frame of any length. Without room it counts the message as lost.
    pub(crate) fn push(&mut self, slot: Slot, parts: &[&[u8]]) -> bool {
        let bytes = total_len(parts);
        let is_short = bytes <= SHORT_FRAME_BYTES_MAX;
        if !is_short && self.push_directly(slot, parts) {
            return true;
        }
        if is_short || bytes <= self.cursors[slot as usize].room as usize {
            return self.reserve(slot, bytes).map(|space| gather(parts, space)).is_some();
        }
        let written = self.write_across_blocks(slot, parts);
        if written {
            self.cursors[slot as usize].run_messages += 1;
            // Ends the run with the frame, or a stream of long frames would have no whole record.
            self.end_run(slot, true);
        }
        written
    }

    /// Appends a frame whose first `head_parts` are followed by the payload that
    /// [is shared](Self::is_sharing). Without room it counts the message as lost.
    pub(crate) fn push_shared(&mut self, slot: Slot, parts: &[&[u8]], head_parts: usize) -> bool {
        if self.push_directly(slot, parts) {
            return true;
        }
        let SharedPayload { first, bytes, holders } = self.shared.expect("a payload is shared");
        let written = self.write_across_blocks(slot, &parts[..head_parts]);
        if written {
            self.end_run(slot, false);
            self.shared = Some(SharedPayload { first, bytes, holders: holders + 1 });
            self.charge(slot, payload_blocks(bytes as usize));
            self.fabric.ring(self.lane, slot).count_frames(1);
            let record = Record::SharedPayload { first, stamp: self.now.stamp() };
            self.record(slot, record, &[&bytes.to_ne_bytes()]);
        }
        written
    }

    /// Appends a notice of at most [`SHORT_FRAME_BYTES_MAX`]. Without room, its amount joins the
    /// ring's losses, and the text is dropped.
    pub(crate) fn push_notice(&mut self, slot: Slot, cause: LossCause, amount: u64, text: &[u8]) {
        if text.len() <= SHORT_FRAME_BYTES_MAX
            && self.prepare(slot, 1, NOTICE_HEADROOM_BLOCKS, self.fabric.is_detached(slot))
        {
            self.record(slot, Record::Notice { cause }, &[&amount.to_ne_bytes(), text]);
        } else {
            self.lose(slot, cause, amount);
            self.extend_span(slot);
        }
    }

    /// Appends a short frame that is no message, and so is no loss if it finds no room or is dropped.
    pub(crate) fn push_remark(&mut self, slot: Slot, parts: &[&[u8]]) {
        if total_len(parts) <= SHORT_FRAME_BYTES_MAX
            && self.prepare(slot, 1, 0, self.fabric.is_detached(slot))
        {
            self.record(slot, Record::Remark, parts);
        }
    }

    /// Adds a match that got no frame to what a client costs.
    pub(crate) fn count_skipped(&self, slot: Slot) {
        self.fabric.ring(self.lane, slot).count_frames(1);
    }

    /// Says that what is pushed next is the entry at this offset of the mark's track.
    #[inline]
    pub(crate) fn keep_at(&mut self, offset: u64) {
        (self.mark.offset, self.is_kept) = (offset, true);
    }

    /// Tells the reader where the history has what has just been lost, if it has it.
    #[cold]
    pub(crate) fn extend_span(&mut self, slot: Slot) {
        if !self.is_kept {
            return;
        }
        let (track, spanned) =
            (self.mark.track % 2, &mut self.cursors[slot as usize].spanned_tracks);
        let had_span = std::mem::replace(spanned, *spanned | 1 << track) >> track & 1 == 1;
        let [first, last] = &self.fabric.ring(self.lane, slot).spans[track];
        // Release: a reader that sees these also sees the total that came before them.
        if !had_span || first.load(Relaxed) == 0 {
            first.store(self.mark.offset, Release);
        }
        last.store(self.mark.offset, Release);
    }

    /// Copies `parts` into the pool, if it has room, for [`push_shared`](Self::push_shared).
    pub(crate) fn begin_sharing(&mut self, parts: &[&[u8]]) {
        self.end_sharing();
        let bytes = total_len(parts);
        if !self.allocate_spares(payload_blocks(bytes) as usize) {
            return;
        }
        let first = self.take_spare();
        let (mut block, mut offset) = (first, 0);
        for mut part in parts.iter().copied() {
            while !part.is_empty() {
                if offset == BLOCK_BYTES {
                    let next = self.take_spare();
                    self.fabric.pool.link(block, next);
                    (block, offset) = (next, 0);
                }
                let (now, later) = part.split_at(part.len().min(BLOCK_BYTES - offset));
                // SAFETY: the block came from the pool, and no ring refers to it yet.
                unsafe { self.fabric.pool.memory.write(block, offset..offset + now.len()) }
                    .copy_from_slice(now);
                offset += now.len();
                part = later;
            }
        }
        self.fabric.pool.link(block, NO_BLOCK);
        self.shared = Some(SharedPayload { first, bytes: bytes as u32, holders: 0 });
    }

    #[inline]
    pub(crate) fn is_sharing(&self) -> bool {
        self.shared.is_some()
    }

    /// Leaves the shared payload, if there is one, to the rings that took it.
    #[inline]
    pub(crate) fn end_sharing(&mut self) {
        if let Some(SharedPayload { first, holders, .. }) = self.shared.take() {
            match holders {
                0 => self.fabric.pool.free_chain(first, self.lane),
                _ => self.fabric.pool.share_chain(first, holders),
            }
        }
    }

    /// Shows the readers all that was pushed, and wakes those that asked, each thread once.
    pub(crate) fn commit(&mut self) {
        self.end_sharing();
        if self.claimed.is_empty() && self.direct.is_empty() {
            return;
        }
        self.commit_direct_runs();
        for index in 0..self.claimed.len() {
            let slot = self.claimed[index];
            self.end_run(slot, true);
            let cursor = &mut self.cursors[slot as usize];
            cursor.path = Path::NEITHER;
            let tail = Tail::new(cursor.at, cursor.lossy);
            // Release pairs with the Acquire in `Reader::begin_round`.
            self.fabric.ring(self.lane, slot).tail.store(tail.0, Release);
            if let Some((_, segment)) = self.fabric.segment_of(slot) {
                segment.count_spill(self.lane);
            }
        }
        self.free_spares();
        self.has_cross_thread_reader = false;
        // Pairs with the fence in `WakeFlag::arm`.
        fence(SeqCst);
        self.pass_on_sleepers();
        for slot in self.claimed.drain(..) {
            // A reader with a full socket is not armed, yet must apply its policy to a loss.
            let WriteCursor { lossy, was_lossy, .. } = self.cursors[slot as usize];
            if (self.fabric.client(slot).wake_flag.take() || lossy && !was_lossy)
                && let Some(wake_queue) = self.fabric.notify(slot)
            {
                self.wake_queues_to_ring[wake_queue] = true;
            }
        }
        for (wake_queue, ring) in
            self.fabric.wake_queues().iter().zip(&mut self.wake_queues_to_ring)
        {
            if std::mem::take(ring) {
                wake_queue.doorbell.ring();
            }
        }
    }

    /// Whether another thread waits for the commit. A lane's own wake queue has the lane's number.
    pub(crate) fn has_cross_thread_reader(&self) -> bool {
        self.has_cross_thread_reader
    }

    /// Whether any client that was given something since the last commit keeps up.
    pub(crate) fn has_reader_that_keeps_up(&self) -> bool {
        !self.direct.is_empty()
            || self.claimed.iter().any(|&slot| self.fabric.keeps_up(slot, self.now))
    }

    /// The slow path of `reserve`.
    #[inline(never)]
    fn open_run(&mut self, slot: Slot, bytes: usize) -> bool {
        assert!((1..=SHORT_FRAME_BYTES_MAX).contains(&bytes), "a short frame of {bytes} bytes");
        if self.open_direct_run(slot, bytes) {
            return true;
        }
        self.claim(slot);
        let cursor = &self.cursors[slot as usize];
        let is_detached = self.fabric.is_detached(slot);
        let mark_bytes = if is_detached { MARK_BYTES } else { 0 };
        let fits = !cursor.lossy && fits(cursor.at, mark_bytes + HEADER_BYTES + bytes);
        if !self.prepare(slot, usize::from(!fits), 0, is_detached) {
            self.lose(slot, LossCause::Slow, 1);
            return false;
        }
        self.begin_run(slot, bytes);
        if is_detached {
            // Each frame needs a mark of its own.
            self.cursors[slot as usize].room = bytes as u32;
        }
        true
    }

    /// Writes `parts` across as many blocks as it takes, and leaves the last run open.
    fn write_across_blocks(&mut self, slot: Slot, parts: &[&[u8]]) -> bool {
        // One block for the remainder, one for the records before and after.
        let blocks = total_len(parts) / (USABLE_BYTES - 2 * HEADER_BYTES) + 2;
        if !self.prepare(slot, blocks, 0, self.fabric.is_detached(slot)) {
            self.lose(slot, LossCause::Slow, 1);
            return false;
        }
        for mut part in parts.iter().copied() {
            while !part.is_empty() {
                if self.cursors[slot as usize].room == 0 {
                    self.end_run(slot, false);
                    self.begin_run(slot, 1);
                }
                let cursor = &mut self.cursors[slot as usize];
                let (now, later) = part.split_at(part.len().min(cursor.room as usize));
                cursor.room -= now.len() as u32;
                self.append(slot, now);
                part = later;
            }
        }
        true
    }

    /// Readies a ring for new records that need up to `blocks` more blocks, if it may have them.
    fn prepare(&mut self, slot: Slot, blocks: usize, headroom: u32, is_detached: bool) -> bool {
        self.claim(slot);
        self.end_run(slot, true);
        if blocks > 0 {
            let held = self.fabric.client(slot).ring_blocks.load(Relaxed);
            if !self.fabric.admits(slot, held.saturating_sub(headroom))
                || !self.allocate_spares(blocks)
            {
                return false;
            }
        }
        if std::mem::take(&mut self.cursors[slot as usize].lossy) {
            if std::mem::take(&mut self.cursors[slot as usize].spanned_tracks) != 0 {
                let spans = self.fabric.ring(self.lane, slot).spans();
                self.record(slot, Record::Spans, &[bytemuck::bytes_of(&spans)]);
            }
            let losses: Losses = self.fabric.ring(self.lane, slot).losses();
            self.record(slot, Record::Losses, &[bytemuck::bytes_of(&losses)]);
        }
        if is_detached {
            let Mark { track, offset } = self.mark;
            self.record(slot, Record::Mark { track: track as u32 }, &[&offset.to_ne_bytes()]);
        }
        true
    }

    /// Keeps the reader from freeing the last block until the commit, unless it already has.
    fn claim(&mut self, slot: Slot) {
        if self.cursors[slot as usize].path == Path::DIRECT {
            self.end_direct_run(slot);
        }
        let cursor = &mut self.cursors[slot as usize];
        if cursor.path != Path::CLAIMED {
            cursor.path = Path::CLAIMED;
            let tail = &self.fabric.ring(self.lane, slot).tail;
            // Acquire pairs with the exchange in `Reader::end_round`: its last look at `first`
            // precedes our next store to it. For one that keeps its blocks, the flag says as much.
            cursor.at = match self.fabric.keeper(slot) {
                0 => Tail(tail.fetch_or(Tail::WRITING, Acquire)).position(),
                // A keeper never moves the tail, and a load would fetch its line from that core.
                keeper if keeper == self.keepers[slot as usize] => cursor.at,
                keeper => {
                    self.keepers[slot as usize] = keeper;
                    Tail(tail.load(Relaxed)).position()
                }
            };
            cursor.was_lossy = cursor.lossy;
            self.claimed.push(slot);
            self.has_cross_thread_reader |= self.fabric.wake_queue_of(slot) != Some(self.lane);
        }
    }

    fn lose(&mut self, slot: Slot, cause: LossCause, amount: u64) {
        self.claim(slot);
        self.end_run(slot, true);
        self.cursors[slot as usize].lossy = true;
        let ring = self.fabric.ring(self.lane, slot);
        ring.count_frames(1);
        if self.fabric.keeper(slot) != 0 {
            ring.tail.fetch_or(Tail::WRITING, Relaxed);
        }
        let total = &ring.losses[cause as usize];
        // Release: a reader that sees this total also sees the claim, and so knows that records
        // which precede the loss may be uncommitted.
        total.store(total.load(Relaxed).saturating_add(amount), Release);
    }

    fn begin_run(&mut self, slot: Slot, bytes_min: usize) {
        self.make_room(slot, HEADER_BYTES + bytes_min);
        let cursor = &mut self.cursors[slot as usize];
        cursor.at.offset += HEADER_BYTES as u32;
        cursor.run_start = cursor.at.offset;
        cursor.run_stamp = self.now.stamp().0;
        cursor.room = USABLE_BYTES as u32 - cursor.at.offset;
    }

    fn end_run(&mut self, slot: Slot, whole: bool) {
        let cursor = &mut self.cursors[slot as usize];
        if cursor.run_start == 0 {
            return;
        }
        let start = std::mem::take(&mut cursor.run_start) as usize;
        cursor.block_messages += cursor.run_messages;
        let messages = std::mem::take(&mut cursor.run_messages);
        self.fabric.ring(self.lane, slot).count_frames(messages);
        let record = Record::Frames { messages, whole, stamp: Stamp(cursor.run_stamp) };
        cursor.room = 0;
        // SAFETY: the run is past the committed tail of a claimed ring, where no reader looks.
        unsafe { self.fabric.pool.memory.write(cursor.at.block, start - HEADER_BYTES..start) }
            .copy_from_slice(&record.encode(cursor.at.offset as usize - start));
    }

    fn record(&mut self, slot: Slot, record: Record, body: &[&[u8]]) {
        let bytes = total_len(body);
        self.make_room(slot, HEADER_BYTES + bytes);
        self.cursors[slot as usize].block_messages |= MIXED;
        self.append(slot, &record.encode(bytes));
        body.iter().for_each(|part| self.append(slot, part));
    }

    /// Moves to a spare block unless `bytes` fit in the present one.
    fn make_room(&mut self, slot: Slot, bytes: usize) {
        let at = self.cursors[slot as usize].at;
        if fits(at, bytes) {
            return;
        }
        let next = self.take_spare();
        self.charge(slot, 1);
        let messages = std::mem::take(&mut self.cursors[slot as usize].block_messages);
        if at == Position::VACANT {
            self.fabric.ring(self.lane, slot).first.store(next, Relaxed);
            self.burst.rings = self.burst.rings.saturating_add(1);
        } else {
            self.append(slot, &Record::Link { next }.encode(0));
            self.fabric.pool.summarise(at.block, messages, next);
            self.burst.overflow_blocks = self.burst.overflow_blocks.saturating_add(1);
        }
        self.cursors[slot as usize].at = Position { block: next, offset: 0 };
    }

    fn append(&mut self, slot: Slot, bytes: &[u8]) {
        let at = &mut self.cursors[slot as usize].at;
        let start = at.offset as usize;
        at.offset += bytes.len() as u32;
        // SAFETY: the range is past the committed tail of a claimed ring, where no reader looks.
        unsafe { self.fabric.pool.memory.write(at.block, start..start + bytes.len()) }
            .copy_from_slice(bytes);
    }

    fn charge(&mut self, slot: Slot, blocks: u32) {
        let before = self.fabric.client(slot).ring_blocks.fetch_add(blocks, Relaxed);
        // Each quarter of its limit that a client passes ends the burst.
        let quarter = (self.fabric.client_blocks / 4).max(1);
        if before + blocks > 1 && before % quarter + blocks >= quarter {
            self.burst.is_full = true;
            // The poll reports room so seldom that a client that reads could pass for stopped.
            self.fabric.probe(slot);
        }
        if self.fabric.is_congested(slot) {
            self.congested = Some(slot);
            self.fabric.client(slot).suspect_until.store((self.now + SUSPECT_TIME).0, Relaxed);
        }
    }

    fn allocate_spares(&mut self, blocks: usize) -> bool {
        while self.spare_count < blocks {
            let Some(block) = self.fabric.pool.allocate(self.lane) else {
                self.free_spares();
                return false;
            };
            self.fabric.pool.link(block, self.spare);
            self.spare = block;
            self.spare_count += 1;
        }
        true
    }

    fn take_spare(&mut self) -> Block {
        let block = self.spare;
        assert_ne!(block, NO_BLOCK, "spares are allocated before they are needed");
        self.spare = self.fabric.pool.next(block);
        self.spare_count -= 1;
        self.blocks_taken += 1;
        self.burst.blocks = self.burst.blocks.saturating_add(1);
        self.burst.is_full |= self.burst.blocks >= self.fabric.pool.capacity() / 8;
        block
    }

    fn free_spares(&mut self) {
        self.spare_count = 0;
        self.fabric.pool.free_chain(std::mem::replace(&mut self.spare, NO_BLOCK), self.lane);
    }
}

fn fits(at: Position, bytes: usize) -> bool {
    at != Position::VACANT && at.offset as usize + bytes <= USABLE_BYTES
}

fn gather(parts: &[&[u8]], mut space: &mut [u8]) {
    for part in parts.iter().filter(|part| !part.is_empty()) {
        space[..part.len()].copy_from_slice(part);
        space = &mut space[part.len()..];
    }
}

fn total_len(parts: &[&[u8]]) -> usize {
    parts.iter().map(|part| part.len()).sum()
}
