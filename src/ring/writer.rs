//! The producing ends of one lane's rings. Nothing here waits, locks or allocates.
#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::fabric::{Fabric, Lane, Slot};
use super::pool::{Block, MIXED, NO_BLOCK};
use super::record::{HEADER_BYTES, LossCause, Losses, Position, Record, Tail};
use crate::sys::clock::{Stamp, Time};
use crate::sys::memory::{BLOCK_BYTES, Slab, Zeroable};
use crate::sys::sync::fence;

/// The longest frame that [`Writer::reserve`] takes. Longer ones would waste the ends of blocks.
pub(crate) const SHORT_FRAME_BYTES_MAX: usize = BLOCK_BYTES / 4;
/// How far past a short frame its encoder may scribble, so that it can store whole words. The
/// end of each block is left free for that, and for the link to the next block.
const SCRIBBLE_BYTES: usize = 32;
const USABLE_BYTES: usize = BLOCK_BYTES - SCRIBBLE_BYTES;
/// The blocks by which notices may take a client past its limit.
const NOTICE_OVERDRAFT: u32 = 16;

/// What a thread queues before it writes any of it out. More makes for fewer and larger writes;
/// less keeps the blocks in cache.
const TURN_OVERFLOW_BLOCKS_MAX: u32 = 128;

/// The private state of one ring's writer.
#[derive(Zeroable)]
#[repr(align(32))]
struct Pen {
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
    /// The ring has been claimed since the last commit.
    claimed: bool,
    /// Something was lost after the last record.
    lossy: bool,
    /// That was so already when the ring was claimed.
    was_lossy: bool,
}

/// A long payload, stored once for all the rings that it goes to.
pub(crate) struct Parcel {
    first: Block,
    bytes: u32,
    holders: u32,
}

pub(super) fn parcel_blocks(bytes: usize) -> u32 {
    bytes.div_ceil(BLOCK_BYTES) as u32
}

/// What a lane has queued since its readers last had their chance.
#[derive(Default)]
struct Turn {
    blocks: u32,
    /// Blocks that followed a full one.
    overflow_blocks: u32,
    /// More could cost a client that keeps up its messages.
    is_over: bool,
}

pub(crate) struct Writer {
    fabric: Arc<Fabric>,
    lane: Lane,
    pens: Slab<Pen>,
    claimed: Vec<Slot>,
    /// One of those rings is read by another thread.
    has_far_reader: bool,
    desks_to_ring: Box<[bool]>,
    /// A chain of blocks taken ahead, so that a frame is written whole or not at all.
    spare: Block,
    spare_count: usize,
    turn: Turn,
    /// When what is being pushed was read.
    pub(crate) now: Time,
    /// A client that is [crowded](Fabric::is_crowded), and was given more.
    pub(crate) crowded: Option<Slot>,
}

impl Writer {
    /// A lane must have one writer only.
    pub(crate) fn new(fabric: Arc<Fabric>, lane: Lane) -> io::Result<Self> {
        fabric.open_lane(lane);
        Ok(Self {
            lane,
            pens: Slab::zeroed(fabric.slots())?,
            claimed: Vec::with_capacity(fabric.slots()),
            has_far_reader: false,
            desks_to_ring: vec![false; fabric.desks().len()].into(),
            spare: NO_BLOCK,
            spare_count: 0,
            turn: Turn::default(),
            now: Time::default(),
            crowded: None,
            fabric,
        })
    }

    /// Appends a short frame of `bytes`, and returns that space, with [`SCRIBBLE_BYTES`] more,
    /// to be filled. Without room it counts the message as lost.
    #[inline(always)]
    pub(crate) fn reserve(&mut self, slot: Slot, bytes: usize) -> Option<&mut [u8]> {
        if bytes > self.pens[slot as usize].room as usize && !self.open_run(slot, bytes) {
            return None;
        }
        let pen = &mut self.pens[slot as usize];
        let start = pen.at.offset as usize;
        pen.at.offset += bytes as u32;
        pen.room -= bytes as u32;
        pen.run_messages += 1;
        // A lagging client's blocks are cold, and the commit's fence would wait for each miss.
        for ahead in [64, 128] {
            self.fabric.pool.memory.prefetch(pen.at.block, start + bytes + ahead);
        }
        let range = start..start + bytes + SCRIBBLE_BYTES;
        // SAFETY: the range is past the committed tail of a claimed ring, where no reader looks.
        Some(unsafe { self.fabric.pool.memory.write(pen.at.block, range) })
    }

    /// Appends a frame of any length. Without room it counts the message as lost.
    pub(crate) fn push(&mut self, slot: Slot, parts: &[&[u8]]) -> bool {
        let bytes = total_len(parts);
        if bytes <= SHORT_FRAME_BYTES_MAX {
            let Some(mut space) = self.reserve(slot, bytes) else { return false };
            for part in parts.iter().filter(|part| !part.is_empty()) {
                space[..part.len()].copy_from_slice(part);
                space = &mut space[part.len()..];
            }
            return true;
        }
        let written = self.spread(slot, parts);
        if written {
            self.pens[slot as usize].run_messages += 1;
            // Ends the run with the frame, or a stream of long frames would have no whole record.
            self.end_run(slot, true);
        }
        written
    }

    /// Appends a frame made of `head` and a parcel. Without room it counts the message as lost.
    pub(crate) fn push_shared(&mut self, slot: Slot, head: &[&[u8]], parcel: &mut Parcel) -> bool {
        let written = self.spread(slot, head);
        if written {
            self.end_run(slot, false);
            parcel.holders += 1;
            self.charge(slot, parcel_blocks(parcel.bytes as usize));
            self.record(
                slot,
                Record::Parcel { first: parcel.first, stamp: self.now.stamp() },
                &[&parcel.bytes.to_ne_bytes()],
            );
        }
        written
    }

    /// Appends a notice of at most [`SHORT_FRAME_BYTES_MAX`]. Without room, its amount joins the
    /// ring's losses, and the text is dropped.
    pub(crate) fn push_notice(&mut self, slot: Slot, cause: LossCause, amount: u64, text: &[u8]) {
        if text.len() <= SHORT_FRAME_BYTES_MAX && self.prepare(slot, 1, NOTICE_OVERDRAFT) {
            self.record(slot, Record::Notice { cause }, &[&amount.to_ne_bytes(), text]);
        } else {
            self.lose(slot, cause, amount);
        }
    }

    /// Copies `parts` into a parcel, which must go to [`unwrap`](Self::unwrap) before the commit.
    pub(crate) fn wrap(&mut self, parts: &[&[u8]]) -> Option<Parcel> {
        let bytes = total_len(parts);
        if !self.stock(parcel_blocks(bytes) as usize) {
            return None;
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
        Some(Parcel { first, bytes: bytes as u32, holders: 0 })
    }

    /// Leaves the parcel to the rings that took it.
    pub(crate) fn unwrap(&mut self, parcel: Parcel) {
        match parcel.holders {
            0 => self.fabric.pool.give_back_chain(parcel.first, self.lane),
            holders => self.fabric.pool.share_chain(parcel.first, holders),
        }
    }

    /// Shows the readers all that was pushed, and wakes those that asked, each thread once.
    pub(crate) fn commit(&mut self) {
        if self.claimed.is_empty() {
            return;
        }
        for index in 0..self.claimed.len() {
            let slot = self.claimed[index];
            self.end_run(slot, true);
            let pen = &mut self.pens[slot as usize];
            pen.claimed = false;
            // Release pairs with the Acquire in `Reader::begin_round`.
            self.fabric.ring(self.lane, slot).tail.store(Tail::new(pen.at, pen.lossy).0, Release);
        }
        self.return_spares();
        self.has_far_reader = false;
        // Pairs with the fence in `Alarm::arm`.
        fence(SeqCst);
        for slot in self.claimed.drain(..) {
            // A reader with a full socket has no alarm set, yet must apply its policy to a loss.
            let Pen { lossy, was_lossy, .. } = self.pens[slot as usize];
            if (self.fabric.account(slot).alarm.take() || lossy && !was_lossy)
                && let Some(desk) = self.fabric.signal(slot)
            {
                self.desks_to_ring[desk] = true;
            }
        }
        for (desk, ring) in self.fabric.desks().iter().zip(&mut self.desks_to_ring) {
            if std::mem::take(ring) {
                desk.doorbell.ring();
            }
        }
    }

    /// Whether another thread waits for the commit. A lane's own desk has the lane's number.
    pub(crate) fn has_far_reader(&self) -> bool {
        self.has_far_reader
    }

    /// Whether enough was pushed in this turn to make for large writes.
    pub(crate) fn should_drain(&self) -> bool {
        self.turn.is_over || self.turn.overflow_blocks >= TURN_OVERFLOW_BLOCKS_MAX
    }

    /// Whether the readers need their chance before another message is pushed.
    #[inline]
    pub(crate) fn must_drain(&self) -> bool {
        self.turn.is_over
    }

    pub(crate) fn begin_turn(&mut self) {
        self.turn = Turn::default();
    }

    /// The slow path of `reserve`.
    #[inline(never)]
    fn open_run(&mut self, slot: Slot, bytes: usize) -> bool {
        assert!(bytes <= SHORT_FRAME_BYTES_MAX);
        self.claim(slot);
        let pen = &self.pens[slot as usize];
        let fits = !pen.lossy && fits(pen.at, HEADER_BYTES + bytes);
        if !self.prepare(slot, usize::from(!fits), 0) {
            self.lose(slot, LossCause::Slow, 1);
            return false;
        }
        self.begin_run(slot, bytes);
        true
    }

    /// Writes `parts` across as many blocks as it takes, and leaves the last run open.
    fn spread(&mut self, slot: Slot, parts: &[&[u8]]) -> bool {
        // One block for the remainder, one for the records before and after.
        if !self.prepare(slot, total_len(parts) / (USABLE_BYTES - 2 * HEADER_BYTES) + 2, 0) {
            self.lose(slot, LossCause::Slow, 1);
            return false;
        }
        for mut part in parts.iter().copied() {
            while !part.is_empty() {
                if self.pens[slot as usize].room == 0 {
                    self.end_run(slot, false);
                    self.begin_run(slot, 1);
                }
                let pen = &mut self.pens[slot as usize];
                let (now, later) = part.split_at(part.len().min(pen.room as usize));
                pen.room -= now.len() as u32;
                self.append(slot, now);
                part = later;
            }
        }
        true
    }

    /// Readies a ring for new records that need up to `blocks` more blocks, if it may have them.
    fn prepare(&mut self, slot: Slot, blocks: usize, overdraft: u32) -> bool {
        self.claim(slot);
        self.end_run(slot, true);
        if blocks > 0 {
            let held = self.fabric.account(slot).held.load(Relaxed);
            if !self.fabric.admits(held.saturating_sub(overdraft)) || !self.stock(blocks) {
                return false;
            }
        }
        if std::mem::take(&mut self.pens[slot as usize].lossy) {
            let losses: Losses = self.fabric.ring(self.lane, slot).losses();
            self.record(slot, Record::Losses, &[bytemuck::bytes_of(&losses)]);
        }
        true
    }

    /// Keeps the reader from freeing the last block until the commit, unless it already has.
    fn claim(&mut self, slot: Slot) {
        let pen = &mut self.pens[slot as usize];
        if !pen.claimed {
            pen.claimed = true;
            // Acquire pairs with the exchange in `Reader::end_round`: its last look at `first`
            // precedes our next store to it.
            let tail = self.fabric.ring(self.lane, slot).tail.fetch_or(Tail::WRITING, Acquire);
            (pen.at, pen.was_lossy) = (Tail(tail).position(), pen.lossy);
            self.claimed.push(slot);
            self.has_far_reader |= self.fabric.desk_of(slot) != Some(self.lane);
        }
    }

    fn lose(&mut self, slot: Slot, cause: LossCause, amount: u64) {
        self.claim(slot);
        self.end_run(slot, true);
        self.pens[slot as usize].lossy = true;
        let total = &self.fabric.ring(self.lane, slot).losses[cause as usize];
        // Release: a reader that sees this total also sees the claim, and so knows that records
        // which precede the loss may be uncommitted.
        total.store(total.load(Relaxed).saturating_add(amount), Release);
    }

    fn begin_run(&mut self, slot: Slot, bytes_min: usize) {
        self.make_room(slot, HEADER_BYTES + bytes_min);
        let pen = &mut self.pens[slot as usize];
        pen.at.offset += HEADER_BYTES as u32;
        pen.run_start = pen.at.offset;
        pen.run_stamp = self.now.stamp().0;
        pen.room = USABLE_BYTES as u32 - pen.at.offset;
    }

    fn end_run(&mut self, slot: Slot, whole: bool) {
        let pen = &mut self.pens[slot as usize];
        if pen.run_start == 0 {
            return;
        }
        let start = std::mem::take(&mut pen.run_start) as usize;
        pen.block_messages += pen.run_messages;
        let messages = std::mem::take(&mut pen.run_messages);
        let record = Record::Frames { messages, whole, stamp: Stamp(pen.run_stamp) };
        pen.room = 0;
        // SAFETY: the run is past the committed tail of a claimed ring, where no reader looks.
        unsafe { self.fabric.pool.memory.write(pen.at.block, start - HEADER_BYTES..start) }
            .copy_from_slice(&record.encode(pen.at.offset as usize - start));
    }

    fn record(&mut self, slot: Slot, record: Record, body: &[&[u8]]) {
        let bytes = total_len(body);
        self.make_room(slot, HEADER_BYTES + bytes);
        self.pens[slot as usize].block_messages |= MIXED;
        self.append(slot, &record.encode(bytes));
        body.iter().for_each(|part| self.append(slot, part));
    }

    /// Moves to a spare block unless `bytes` fit in the present one.
    fn make_room(&mut self, slot: Slot, bytes: usize) {
        let at = self.pens[slot as usize].at;
        if fits(at, bytes) {
            return;
        }
        let next = self.take_spare();
        self.charge(slot, 1);
        let messages = std::mem::take(&mut self.pens[slot as usize].block_messages);
        if at == Position::VACANT {
            self.fabric.ring(self.lane, slot).first.store(next, Relaxed);
        } else {
            self.append(slot, &Record::Link { next }.encode(0));
            self.fabric.pool.summarise(at.block, messages, next);
            self.turn.overflow_blocks = self.turn.overflow_blocks.saturating_add(1);
        }
        self.pens[slot as usize].at = Position { block: next, offset: 0 };
    }

    fn append(&mut self, slot: Slot, bytes: &[u8]) {
        let at = &mut self.pens[slot as usize].at;
        let start = at.offset as usize;
        at.offset += bytes.len() as u32;
        // SAFETY: the range is past the committed tail of a claimed ring, where no reader looks.
        unsafe { self.fabric.pool.memory.write(at.block, start..start + bytes.len()) }
            .copy_from_slice(bytes);
    }

    fn charge(&mut self, slot: Slot, blocks: u32) {
        let before = self.fabric.account(slot).held.fetch_add(blocks, Relaxed);
        // Each quarter of its limit that a client passes ends the turn.
        let quarter = (self.fabric.client_blocks / 4).max(1);
        if before + blocks > 1 && before % quarter + blocks >= quarter {
            self.turn.is_over = true;
            // The poll reports room so seldom that a client that reads could pass for stopped.
            self.fabric.probe(slot);
        }
        if self.fabric.is_crowded(slot, self.now) {
            self.crowded = Some(slot);
        }
    }

    fn stock(&mut self, blocks: usize) -> bool {
        while self.spare_count < blocks {
            let Some(block) = self.fabric.pool.take(self.lane) else {
                self.return_spares();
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
        assert_ne!(block, NO_BLOCK, "blocks are stocked before they are needed");
        self.spare = self.fabric.pool.next(block);
        self.spare_count -= 1;
        self.turn.blocks = self.turn.blocks.saturating_add(1);
        self.turn.is_over |= self.turn.blocks >= self.fabric.pool.capacity() / 8;
        block
    }

    fn return_spares(&mut self) {
        self.spare_count = 0;
        self.fabric.pool.give_back_chain(std::mem::replace(&mut self.spare, NO_BLOCK), self.lane);
    }
}

fn fits(at: Position, bytes: usize) -> bool {
    at != Position::VACANT && at.offset as usize + bytes <= USABLE_BYTES
}

fn total_len(parts: &[&[u8]]) -> usize {
    parts.iter().map(|part| part.len()).sum()
}
