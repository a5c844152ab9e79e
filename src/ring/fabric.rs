//! The state that writers and readers share: every ring, every client's state, and the pool.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use super::pool::Pool;
use super::record::{LossCause, Losses, Span, Spans};
use super::shared::{Segment, SegmentSizes, Segments, Written};
use super::wake::{WakeFlag, WakeQueue};
use crate::sys::clock::Time;
use crate::sys::memory::{BLOCK_BYTES, Slab, Zeroable};
use crate::sys::sync::{AtomicU32, AtomicU64, fence};

/// A producing thread's number.
pub(crate) type Lane = usize;
/// A client's number. It is reused only when no producer can still match the previous client.
pub(crate) type Slot = u32;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub(crate) lanes: usize,
    pub(crate) slots: usize,
    pub(crate) client_bytes: usize,
    pub(crate) total_bytes: usize,
    /// How much of the total is taken at once, so that no producer waits for the kernel to.
    pub(crate) prefault_bytes: usize,
}

/// How a client reads, as its worker last found, or the control thread for a subscriber.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pace {
    /// It takes what it is sent, and no publisher waits for it.
    KeepsUp,
    /// It reads, and would be closed if it overflowed. Publishers may wait for it.
    Pacing,
    /// Its socket is full, and it has stopped reading or has chosen to lose messages.
    Stalled,
}

/// The shared end of one ring. All that a commit touches is in its first cache line.
#[derive(Zeroable)]
#[repr(C, align(64))]
pub(super) struct Ring {
    /// A [`Tail`](super::record::Tail).
    pub(super) tail: AtomicU64,
    /// The block in which the ring began after it was last vacant.
    pub(super) first: AtomicU32,
    /// How many frames the writer has been given for it, with or without room. It wraps.
    frames: AtomicU32,
    /// Running totals, which only the writer raises.
    pub(super) losses: [AtomicU64; LossCause::ALL.len()],
    /// For each track, the [`Span`] of the last run of losses that had one there.
    pub(super) spans: [[AtomicU64; 2]; 2],
}

impl Ring {
    #[inline]
    pub(super) fn count_frames(&self, count: u32) {
        self.frames.store(self.frames.load(Relaxed).wrapping_add(count), Relaxed);
    }

    pub(super) fn losses(&self) -> Losses {
        Losses(self.losses.each_ref().map(|total| total.load(Acquire)))
    }

    pub(super) fn spans(&self) -> Spans {
        let load = |[first, last]: &[AtomicU64; 2]| Span {
            first: first.load(Acquire),
            last: last.load(Acquire),
        };
        self.spans.each_ref().map(load)
    }
}

/// What all the rings of one client have in common.
#[derive(Zeroable)]
#[repr(align(64))]
pub(super) struct ClientState {
    /// Blocks that the client's rings pin, shared ones counted in full.
    pub(super) ring_blocks: AtomicU32,
    /// The size of its conflation table, in blocks. Only its reader changes it.
    pub(super) conflated_blocks: AtomicU32,
    pub(super) wake_flag: WakeFlag,
    /// One more than the number of the client's wake queue; 0 if it has its own thread.
    wake_queue: AtomicU32,
    /// What other threads have asked of its reader.
    requests: AtomicU32,
    /// A [`Pace`].
    pub(super) pace: AtomicU32,
    /// The [`Time`] until which it does not count as keeping up, because it was congested.
    pub(super) suspect_until: AtomicU64,
    /// Not 0 if its reader empties its rings into a conflation table, to which its limit applies.
    pub(super) conflates: AtomicU32,
    /// How many of its detachments have begun, and are not yet caught up with.
    pub(super) detachments: AtomicU32,
    /// What waits for it on the slow path, in blocks. Others may share that memory.
    pub(super) deferred_blocks: AtomicU32,
    /// Not 0 if its reader never gives up a ring's last block. Each such reader of the slot has
    /// a number of its own.
    pub(super) keeper: AtomicU32,
    /// One more than the number of its segment, if it has one.
    pub(super) segment: AtomicU32,
}

impl ClientState {
    pub(super) const DROP_BACKLOG: u32 = 1;
    pub(super) const PROBE: u32 = 2;

    fn backlog(&self) -> u32 {
        let parts = [&self.ring_blocks, &self.conflated_blocks, &self.deferred_blocks];
        parts.iter().fold(0, |sum, part| sum.saturating_add(part.load(Relaxed)))
    }

    pub(super) fn take_request(&self, request: u32) -> bool {
        self.requests.load(Relaxed) & request != 0
            && self.requests.fetch_and(!request, Relaxed) & request != 0
    }
}

pub(crate) struct Fabric {
    pub(super) pool: Pool,
    pub(crate) segments: Segments,
    rings: Slab<Ring>,
    clients: Slab<ClientState>,
    wake_queues: Vec<WakeQueue>,
    /// Readers look at no lane from this one up.
    lanes_open: AtomicU32,
    /// How many more readers may keep their last blocks.
    pub(super) spare_keepers: AtomicU32,
    /// The blocks that one client may hold.
    pub(super) client_blocks: u32,
    /// The first blocks, which always keep their memory.
    pub(super) prefaulted_blocks: u32,
}

impl Fabric {
    pub(super) fn new(
        sizes: Sizes,
        segments: SegmentSizes,
        wake_queues: Vec<WakeQueue>,
    ) -> io::Result<Self> {
        let blocks = |bytes: usize| {
            u32::try_from(bytes / BLOCK_BYTES).map_err(|_| io::ErrorKind::OutOfMemory)
        };
        let mut fabric = Self {
            pool: Pool::new(blocks(sizes.total_bytes)?, sizes.lanes)?,
            segments: Segments::new(segments, sizes.lanes, sizes.slots)?,
            rings: Slab::zeroed(sizes.lanes * sizes.slots)?,
            clients: Slab::zeroed(sizes.slots)?,
            wake_queues,
            lanes_open: AtomicU32::new(0),
            // Together they then hold at most a sixteenth of the pool.
            spare_keepers: AtomicU32::new(blocks(sizes.total_bytes / 16 / sizes.lanes)?),
            client_blocks: blocks(sizes.client_bytes)?,
            prefaulted_blocks: blocks(sizes.prefault_bytes)? + 1,
        };
        fabric.pool.memory.prefault(sizes.prefault_bytes.div_ceil(BLOCK_BYTES));
        Ok(fabric)
    }

    pub(crate) fn wake_queues(&self) -> &[WakeQueue] {
        &self.wake_queues
    }

    /// What one client may hold.
    pub(crate) fn client_bytes(&self) -> usize {
        self.client_blocks as usize * BLOCK_BYTES
    }

    pub(super) fn slots(&self) -> usize {
        self.clients.len()
    }

    /// Says which wake queue hears of the client's messages. With none, it sleeps on its own flag.
    pub(crate) fn assign(&self, slot: Slot, wake_queue: Option<usize>) {
        let client = self.client(slot);
        client.wake_queue.store(wake_queue.map_or(0, |index| index as u32 + 1), Relaxed);
        client.pace.store(Pace::KeepsUp as u32, Relaxed);
    }

    /// Asks that the client be told of the next commit.
    pub(crate) fn arm(&self, slot: Slot) {
        self.client(slot).wake_flag.arm();
    }

    /// For a client without a wake queue: sleeps until it is told. May return early.
    pub(crate) fn sleep(&self, slot: Slot, timeout: Duration) {
        self.client(slot).wake_flag.sleep(Some(timeout));
    }

    /// Wakes the client's reader, whether or not it is armed.
    pub(crate) fn wake(&self, slot: Slot) {
        // Pairs with the fence in `WakeFlag::arm`.
        fence(SeqCst);
        self.client(slot).wake_flag.take();
        if let Some(wake_queue) = self.notify(slot) {
            self.wake_queues[wake_queue].doorbell.ring();
        }
    }

    pub(crate) fn bytes_in_use(&self) -> usize {
        self.pool.in_use() as usize * BLOCK_BYTES
    }

    /// The memory that a client's backlog pins.
    pub(crate) fn bytes_held(&self, slot: Slot) -> usize {
        self.client(slot).backlog() as usize * BLOCK_BYTES
    }

    /// The part of that which is in its rings.
    pub(crate) fn ring_bytes(&self, slot: Slot) -> usize {
        self.client(slot).ring_blocks.load(Relaxed) as usize * BLOCK_BYTES
    }

    /// What waits for a client's reader, on both paths.
    pub(crate) fn unread_bytes(&self, slot: Slot) -> usize {
        self.ring_bytes(slot)
            + self.client(slot).deferred_blocks.load(Relaxed) as usize * BLOCK_BYTES
    }

    /// What a client's intervals may take. They cannot be dropped, so they leave room for backlogs.
    pub(crate) fn throttle_bytes_max(&self) -> usize {
        if self.is_pool_half_full() { 0 } else { self.client_bytes() / 2 }
    }

    /// Says what waits for a client on the slow path.
    pub(crate) fn set_deferred(&self, slot: Slot, bytes: usize) {
        let blocks = u32::try_from(bytes.div_ceil(BLOCK_BYTES)).unwrap_or(u32::MAX);
        self.client(slot).deferred_blocks.store(blocks, Relaxed);
    }

    /// Whether a client may be given another block.
    pub(crate) fn has_room(&self, slot: Slot) -> bool {
        self.admits(slot, self.client(slot).backlog())
    }

    /// The messages for which a client has had no room.
    pub(crate) fn dropped(&self, slot: Slot) -> u64 {
        (0..self.lanes_open()).map(|lane| self.ring(lane, slot).losses()[LossCause::Slow]).sum()
    }

    /// What producers have given a client in shared memory, without its worker.
    pub(crate) fn written_directly(&self, slot: Slot) -> Written {
        self.segment_of(slot).map_or_else(Written::default, |(_, segment)| segment.written())
    }

    /// Whether a client is near its limit and still reading, so that a publisher should wait.
    pub(crate) fn is_congested(&self, slot: Slot) -> bool {
        let client = self.client(slot);
        let held = client.ring_blocks.load(Relaxed);
        // The margin is for what a turn adds, and for publishers on other threads.
        let is_near_limit = held >= self.client_blocks - self.client_blocks / 3
            || held > 1
                && self.pool.in_use() >= self.pool.capacity() / 2 + self.pool.capacity() / 8;
        is_near_limit && self.pace(slot) == Pace::Pacing
    }

    pub(crate) fn pace(&self, slot: Slot) -> Pace {
        [Pace::KeepsUp, Pace::Pacing, Pace::Stalled][self.client(slot).pace.load(Relaxed) as usize]
    }

    pub(crate) fn set_pace(&self, slot: Slot, pace: Pace) {
        self.client(slot).pace.store(pace as u32, Relaxed);
    }

    /// Whether a client is so little behind that waiting for another would delay it.
    pub(super) fn keeps_up(&self, slot: Slot, now: Time) -> bool {
        self.client(slot).backlog() <= (self.client_blocks / 8).max(1)
            && self.pace(slot) != Pace::Stalled
            && now.0 >= self.client(slot).suspect_until.load(Relaxed)
    }

    /// How many frames producers have had for the slot, which is what it costs them. It wraps.
    pub(crate) fn frames(&self, slot: Slot) -> u32 {
        let lanes = (0..self.lanes_open()).map(|lane| self.ring(lane, slot).frames.load(Relaxed));
        lanes.fold(0, u32::wrapping_add)
    }

    /// Whether some of a client's messages come by the slow path, so that its rings need marks.
    #[inline]
    pub(crate) fn is_detached(&self, slot: Slot) -> bool {
        self.client(slot).detachments.load(Relaxed) != 0
    }

    /// Must precede the publication of the trie that lacks the subscriptions.
    pub(crate) fn begin_detachment(&self, slot: Slot) {
        self.client(slot).detachments.fetch_add(1, Relaxed);
    }

    /// Says that a client has had all that it was owed from so many detachments.
    pub(crate) fn end_detachments(&self, slot: Slot, count: u32) {
        self.client(slot).detachments.fetch_sub(count, Relaxed);
    }

    /// Counts memory outside the pool against it, and no longer what was counted `before`.
    pub(crate) fn count_external(&self, before: usize, now: usize) {
        let [before, now] = [before, now].map(|bytes| bytes.div_ceil(BLOCK_BYTES) as u32);
        if before != now {
            self.pool.count_external(now.wrapping_sub(before));
        }
    }

    /// Whether a backlog of this size may grow, as far as the pool goes.
    pub(crate) fn has_room_beside(&self, bytes: usize) -> bool {
        self.pool.in_use() < self.pool.capacity()
            && self.is_within_share((bytes / BLOCK_BYTES) as u32)
    }

    /// Has a client's socket tried again, to learn whether it is still read.
    pub(crate) fn probe(&self, slot: Slot) {
        self.request(slot, ClientState::PROBE);
    }

    /// In the whole pool.
    pub(crate) fn blocks(&self) -> u32 {
        self.pool.capacity()
    }

    pub(crate) fn is_pool_half_full(&self) -> bool {
        self.pool.in_use() >= self.pool.capacity() / 2
    }

    /// Whether the pool is past its high watermark. The rest is kept for clients that keep up.
    pub(crate) fn is_pool_low(&self) -> bool {
        self.pool.in_use() >= self.high_watermark()
    }

    /// Asks the clients furthest behind to drop their backlogs, and returns them. It asks only as
    /// many as will bring the pool below its high watermark.
    pub(crate) fn request_backlog_drops(&self, clients: impl Iterator<Item = Slot>) -> Vec<Slot> {
        let mut behind: Vec<(u32, Slot)> =
            clients.map(|slot| (self.client(slot).backlog(), slot)).collect();
        // A single block is no backlog.
        behind.retain(|&(held, _)| held > 1);
        behind.sort_unstable_by(|a, b| b.cmp(a));
        let mut in_use = self.pool.in_use();
        let mut asked = Vec::new();
        for (held, slot) in behind {
            if in_use < self.high_watermark() {
                break;
            }
            in_use = in_use.saturating_sub(held);
            self.request(slot, ClientState::DROP_BACKLOG);
            asked.push(slot);
        }
        asked
    }

    /// Whether a client that holds `held` blocks may take more.
    pub(super) fn admits(&self, slot: Slot, held: u32) -> bool {
        (held < self.client_blocks || self.client(slot).conflates.load(Relaxed) != 0)
            && self.is_within_share(held)
    }

    fn is_within_share(&self, held: u32) -> bool {
        // While the pool is low a client's share shrinks with what is free, so however many
        // clients stall, they leave room for one that holds little.
        let free = || self.pool.capacity().saturating_sub(self.pool.in_use());
        !self.is_pool_low() || held <= free() / 4
    }

    /// Wakes a client that has its own thread. For any other, returns the wake queue to ring.
    pub(super) fn notify(&self, slot: Slot) -> Option<usize> {
        let wake_queue = self.wake_queue_of(slot);
        match wake_queue {
            Some(wake_queue) => self.wake_queues[wake_queue].ready.insert(slot),
            None => self.client(slot).wake_flag.wake_sleeper(),
        }
        wake_queue
    }

    pub(super) fn wake_queue_of(&self, slot: Slot) -> Option<usize> {
        (self.client(slot).wake_queue.load(Relaxed) as usize).checked_sub(1)
    }

    /// The number of a reader that keeps its blocks, or 0.
    #[inline]
    pub(super) fn keeper(&self, slot: Slot) -> u32 {
        // Pairs with the Release in `Reader::keep_blocks`, which follows the last block that it gave up.
        self.client(slot).keeper.load(Acquire)
    }

    /// With its number.
    #[inline]
    pub(super) fn segment_of(&self, slot: Slot) -> Option<(u32, &Segment)> {
        // Pairs with the Release in `Reader::attach`.
        let number = self.client(slot).segment.load(Acquire).checked_sub(1)?;
        Some((number, self.segments.get(number)))
    }

    pub(super) fn open_lane(&self, lane: Lane) {
        self.lanes_open.fetch_max(lane as u32 + 1, Release);
    }

    pub(super) fn lanes_open(&self) -> usize {
        self.lanes_open.load(Acquire) as usize
    }

    #[inline]
    pub(super) fn ring(&self, lane: Lane, slot: Slot) -> &Ring {
        &self.rings[lane * self.slots() + slot as usize]
    }

    #[inline]
    pub(super) fn client(&self, slot: Slot) -> &ClientState {
        &self.clients[slot as usize]
    }

    fn request(&self, slot: Slot, request: u32) {
        self.client(slot).requests.fetch_or(request, Relaxed);
        self.wake(slot);
    }

    fn high_watermark(&self) -> u32 {
        self.pool.capacity() - self.pool.capacity() / 4
    }
}
