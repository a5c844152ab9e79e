//! The consuming ends of one client's rings.
#![allow(unsafe_code)]

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::fabric::{ClientState, Fabric, Lane, Pace, Slot};
use super::pool::Block;
use super::record::{HEADER_BYTES, LossCause, Losses, Mark, Position, Record, Spans, Tail};
use super::shared::{Lease, PipeWriter};
use super::writer::payload_blocks;
use crate::sys::clock::Stamp;
use crate::sys::memory::BLOCK_BYTES;

/// What a turn queues for each of a crowd. A socket may take little of a longer backlog.
const PREFETCHED_BLOCKS_MAX: u32 = 8;

/// What a ring carries besides messages.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Report<'a> {
    /// A notice, as the producer wrote it.
    Notice(&'a [u8]),
    /// What found no room since the last report.
    Lost(Losses),
    Mark(Mark),
    /// A frame that is no message.
    Remark(&'a [u8]),
}

/// What dropping a backlog cost.
pub(crate) struct DroppedBacklog {
    /// All that the client has yet to be told of, from before as well.
    pub(crate) losses: Losses,
    /// The messages that were in the backlog.
    pub(crate) messages: u64,
}

#[derive(Default)]
struct ReadCursor {
    at: Position,
    /// The tail as it was when the round began.
    until: Tail,
    /// The ring's running totals, as far as they have been reported.
    reported: Losses,
    /// Those of the losses which come next.
    spans: Spans,
    /// Its block was kept when the ring ran empty, and has not counted against the client since.
    is_in_kept_block: bool,
}

/// Reads in rounds. A round covers what was committed when it began, one lane after another, so
/// frames never interleave, and whatever follows a round follows all that was then queued.
pub(crate) struct Reader {
    fabric: Arc<Fabric>,
    slot: Slot,
    cursors: Vec<ReadCursor>,
    /// The lane that the round has reached.
    lane: Lane,
    /// The bytes of that lane's next record that are consumed already.
    consumed: usize,
    /// The last record consumed left a frame unfinished.
    mid_frame: bool,
    delivered: u64,
    /// Messages that were consumed, and wait in the client's conflation table.
    conflated_messages: u64,
    keeps_blocks: bool,
    /// How many of the slot's clients have kept theirs.
    keepers: u32,
    /// Held until the slot is recycled, since producers may write to the segment until then.
    lease: Option<Arc<Lease>>,
}

impl Reader {
    /// [`Readers`](super::Readers) calls this, once for each slot.
    pub(super) fn new(fabric: Arc<Fabric>, slot: Slot) -> Self {
        let cursors = Vec::new();
        Self {
            fabric,
            slot,
            cursors,
            lane: 0,
            consumed: 0,
            mid_frame: false,
            delivered: 0,
            conflated_messages: 0,
            keeps_blocks: false,
            keepers: 0,
            lease: None,
        }
    }

    pub(crate) fn slot(&self) -> Slot {
        self.slot
    }

    /// Gives a new client the segment of this pipe, which its frames may reach directly.
    pub(crate) fn attach(&mut self, pipe: &PipeWriter) {
        assert!(self.lease.is_none(), "a client has one segment");
        assert!(!self.keeps_blocks, "a direct run would move the cursor that a keeper relies on");
        let lease = self.lease.insert(Arc::clone(&pipe.lease));
        self.fabric.client(self.slot).segment.store(lease.number + 1, Release);
    }

    pub(crate) fn has_segment(&self) -> bool {
        self.lease.is_some()
    }

    /// Has every frame come through these rings, until a [flush](PipeWriter::end_flush) is whole.
    pub(crate) fn divert_direct_frames(&self) {
        self.lease.iter().for_each(|lease| lease.segment().shut());
    }

    /// Has each ring keep its last block from now on, if the pool can spare that. For a reader that
    /// spins, it saves most of the cache lines that would pass between the cores for each message.
    pub(crate) fn keep_blocks(&mut self) {
        let take = |spare: u32| spare.checked_sub(1);
        if !self.keeps_blocks
            && !self.has_segment()
            && self.keepers < u32::MAX
            && self.fabric.spare_keepers.fetch_update(Relaxed, Relaxed, take).is_ok()
        {
            (self.keeps_blocks, self.keepers) = (true, self.keepers + 1);
            self.fabric.client(self.slot).keeper.store(self.keepers, Release);
        }
    }

    /// The messages consumed since the last call.
    pub(crate) fn take_delivered(&mut self) -> u64 {
        std::mem::take(&mut self.delivered)
    }

    /// Asks to be told of the next commit. Begin a round afterwards, for the commits before it.
    pub(crate) fn arm(&self) {
        self.fabric.arm(self.slot);
    }

    /// Extends the reader's view to all that is committed. Call only between frames.
    pub(crate) fn begin_round(&mut self) {
        self.cursors.resize_with(self.fabric.lanes_open(), ReadCursor::default);
        for (lane, cursor) in self.cursors.iter_mut().enumerate() {
            let ring = self.fabric.ring(lane, self.slot);
            // Acquire pairs with the Release in `Writer::commit`.
            cursor.until = Tail(ring.tail.load(Acquire) & !Tail::WRITING);
            if cursor.at == Position::VACANT && cursor.until.position() != Position::VACANT {
                cursor.at.block = ring.first.load(Relaxed);
            }
        }
        self.lane = 0;
    }

    /// Visits the round's next bytes of frames, up to its end or the next report.
    pub(crate) fn peek<'a>(&'a self, mut visit: impl FnMut(&'a [u8]) -> ControlFlow<()>) {
        let (mut skip, mut prefetches_left) = (self.consumed, PREFETCHED_BLOCKS_MAX);
        for cursor in &self.cursors[self.lane..] {
            let mut at = cursor.at;
            while at != cursor.until.position() {
                // Each record's place depends on the last, and a crowd's rings outgrow the cache.
                let begins_full_block = at.offset == 0 && at.block != cursor.until.position().block;
                if begins_full_block && prefetches_left > 0 {
                    self.fabric.pool.memory.prefetch_whole(at.block);
                    prefetches_left -= 1;
                }
                let (record, body, next) = self.record_at(at);
                let skip = std::mem::take(&mut skip);
                let flow = match record {
                    Record::Frames { .. } => visit(&body[skip..]),
                    Record::SharedPayload { first, .. } => {
                        self.peek_payload(first, skip..payload_bytes(body), &mut visit)
                    }
                    Record::Link { .. } => ControlFlow::Continue(()),
                    Record::Losses
                    | Record::Spans
                    | Record::Notice { .. }
                    | Record::Mark { .. }
                    | Record::Remark => return,
                };
                if flow.is_break() {
                    return;
                }
                at = next;
            }
        }
    }

    /// Consumes the first `bytes` of what [`peek`](Self::peek) visited. `on_messages` is told
    /// when each run of messages that this finishes was read, and how many it has.
    pub(crate) fn consume(&mut self, bytes: usize, mut on_messages: impl FnMut(Stamp, u32)) {
        let mut bytes = bytes + std::mem::take(&mut self.consumed);
        while let Some(at) = self.seek() {
            let (record, body, _) = self.record_at(at);
            let Some((length, messages, whole, stamp)) = frames_in(record, body) else { break };
            if bytes < length {
                self.consumed = bytes;
                break;
            }
            bytes -= length;
            self.delivered += u64::from(messages);
            self.mid_frame = !whole;
            on_messages(stamp, messages);
            self.pass_record();
        }
    }

    /// Consumes the first piece that [`peek`](Self::peek) visits, appending it to `out`. Returns
    /// its length.
    pub(crate) fn copy_next(&mut self, out: &mut Vec<u8>) -> usize {
        let before = out.len();
        self.peek(|bytes| {
            out.extend_from_slice(bytes);
            ControlFlow::Break(())
        });
        self.consume(out.len() - before, |_, _| {});
        out.len() - before
    }

    /// Appends whole frames to `out`, up to the next report, or until it has about `bytes`.
    pub(crate) fn copy_frames(&mut self, out: &mut Vec<u8>, bytes: usize) {
        while (out.len() < bytes || !self.is_between_frames()) && self.copy_next(out) > 0 {}
    }

    /// How far the client may lag.
    pub(crate) fn bytes_max(&self) -> usize {
        self.fabric.client_bytes()
    }

    /// Says what waits in the conflation table, so that the total buffer covers it.
    pub(crate) fn set_conflated(&mut self, bytes: usize, messages: u64) {
        let blocks = bytes.div_ceil(BLOCK_BYTES) as u32;
        let counted = &self.fabric.client(self.slot).conflated_blocks;
        let before = counted.load(Relaxed);
        if blocks != before {
            counted.store(blocks, Relaxed);
            self.fabric.pool.count_external(blocks.wrapping_sub(before));
        }
        self.conflated_messages = messages;
    }

    /// Has this reader's thread come back to it soon.
    pub(crate) fn wake(&self) {
        self.fabric.wake(self.slot);
    }

    /// Hands over the next report, if one comes next. Otherwise breaks with whether the round is
    /// over; if it is not, frames come next.
    pub(crate) fn report(&mut self, mut report: impl FnMut(Report<'_>)) -> ControlFlow<bool> {
        self.report_with_place(|_, _, next| report(next))
    }

    /// The same, with the report's lane. Losses also have spans, which may begin among those that
    /// were reported before, or lie wholly among them.
    pub(crate) fn report_with_place(
        &mut self,
        mut report: impl FnMut(Lane, Spans, Report<'_>),
    ) -> ControlFlow<bool> {
        let Some(at) = self.seek() else {
            self.end_round(&mut report);
            return ControlFlow::Break(true);
        };
        let (lane, none) = (self.lane, Spans::default());
        match self.record_at(at) {
            (Record::Notice { .. }, body, _) => {
                report(lane, none, Report::Notice(split_notice(body).1));
            }
            (Record::Spans, body, _) => {
                self.cursors[lane].spans = bytemuck::pod_read_unaligned(body)
            }
            (Record::Losses, body, _) => {
                let totals = bytemuck::pod_read_unaligned(body);
                self.report_totals(lane, totals, &mut report);
            }
            (Record::Remark, frame, _) => report(lane, none, Report::Remark(frame)),
            (Record::Mark { track }, body, _) => {
                let offset = bytemuck::pod_read_unaligned(body);
                report(lane, none, Report::Mark(Mark { track: track as usize, offset }));
            }
            _ => return ControlFlow::Break(false),
        }
        self.pass_record();
        ControlFlow::Continue(())
    }

    /// The lane of whatever comes next in the round.
    pub(crate) fn next_lane(&mut self) -> Lane {
        self.seek();
        self.lane
    }

    /// Whether the bytes consumed so far end with a whole record of whole frames.
    pub(crate) fn is_between_frames(&self) -> bool {
        self.consumed == 0 && !self.mid_frame
    }

    /// Whether any message has found no room, reported or not.
    pub(crate) fn has_overflowed(&self) -> bool {
        (0..self.fabric.lanes_open()).any(|lane| {
            let seen = self.cursors.get(lane).map_or(0, |cursor| cursor.reported[LossCause::Slow]);
            self.fabric.ring(lane, self.slot).losses[LossCause::Slow as usize].load(Relaxed) > seen
        })
    }

    /// Whether [`Fabric::request_backlog_drops`] has picked this client since the last call.
    pub(crate) fn take_drop_request(&self) -> bool {
        self.fabric.client(self.slot).take_request(ClientState::DROP_BACKLOG)
    }

    /// Whether there has been a [`Fabric::probe`] since the last call.
    pub(crate) fn take_probe(&self) -> bool {
        self.fabric.client(self.slot).take_request(ClientState::PROBE)
    }

    pub(crate) fn pace(&self) -> Pace {
        self.fabric.pace(self.slot)
    }

    pub(crate) fn set_pace(&self, pace: Pace) {
        self.fabric.set_pace(self.slot, pace);
    }

    /// The rings of a client that conflates are limited only by the pool.
    pub(crate) fn set_conflates(&self, conflates: bool) {
        self.fabric.client(self.slot).conflates.store(conflates.into(), Relaxed);
    }

    pub(crate) fn is_detached(&self) -> bool {
        self.fabric.is_detached(self.slot)
    }

    /// Says that the client has had all that it was owed from so many detachments.
    pub(crate) fn end_detachments(&self, count: u32) {
        self.fabric.end_detachments(self.slot, count);
    }

    /// Says what waits for the client on the slow path.
    pub(crate) fn set_deferred(&self, bytes: usize) {
        self.fabric.set_deferred(self.slot, bytes);
    }

    /// The memory that its rings pin.
    pub(crate) fn ring_bytes(&self) -> usize {
        self.fabric.ring_bytes(self.slot)
    }

    /// The same, with what waits on the slow path.
    pub(crate) fn unread_bytes(&self) -> usize {
        self.fabric.unread_bytes(self.slot)
    }

    pub(crate) fn throttle_bytes_max(&self) -> usize {
        self.fabric.throttle_bytes_max()
    }

    /// Drops the backlog, and returns what that lost. Frames that are partly consumed are not
    /// lost: the rest of them is appended to `unfinished`.
    pub(crate) fn drop_backlog(&mut self, unfinished: &mut Vec<u8>) -> DroppedBacklog {
        while !self.is_between_frames() {
            self.copy_next(unfinished);
        }
        let mut lost = Losses::default();
        let mut merge = |_: Lane, _: Spans, report: Report<'_>| {
            if let Report::Lost(more) = report {
                lost.merge(more);
            }
        };
        let mut dropped = Losses::default();
        self.begin_round();
        while let Some(at) = self.seek() {
            if let Some(messages) = self.pass_plain_blocks() {
                dropped.add(LossCause::Slow, messages);
                continue;
            }
            match self.record_at(at) {
                (Record::Notice { cause }, body, _) => dropped.add(cause, split_notice(body).0),
                (Record::Losses, body, _) => {
                    let totals = bytemuck::pod_read_unaligned(body);
                    self.report_totals(self.lane, totals, &mut merge);
                }
                (record, body, _) => {
                    let messages = frames_in(record, body).map_or(0, |frames| frames.1);
                    dropped.add(LossCause::Slow, messages.into());
                }
            }
            self.pass_record();
        }
        self.end_round(&mut merge);
        lost.merge(dropped);
        self.take_drop_request();
        DroppedBacklog { losses: lost, messages: dropped[LossCause::Slow] }
    }

    /// Empties the rings and zeroes every count. Returns how many messages the client never got.
    pub(super) fn reset(&mut self) -> u64 {
        if std::mem::take(&mut self.keeps_blocks) {
            self.fabric.client(self.slot).keeper.store(0, Relaxed);
            self.fabric.spare_keepers.fetch_add(1, Relaxed);
        }
        let dropped = self.drop_backlog(&mut Vec::new());
        for (lane, cursor) in self.cursors.iter_mut().enumerate() {
            let ring = self.fabric.ring(lane, self.slot);
            ring.losses.iter().chain(ring.spans.as_flattened()).for_each(|it| it.store(0, Relaxed));
            (cursor.reported, cursor.spans) = Default::default();
        }
        let messages = dropped.messages + self.take_delivered() + self.conflated_messages;
        self.set_conflated(0, 0);
        self.set_deferred(0);
        self.set_conflates(false);
        self.fabric.client(self.slot).suspect_until.store(0, Relaxed);
        self.fabric.client(self.slot).detachments.store(0, Relaxed);
        self.fabric.client(self.slot).segment.store(0, Relaxed);
        self.lease = None;
        messages
    }

    /// Moves past links and finished lanes to the round's next record.
    fn seek(&mut self) -> Option<Position> {
        loop {
            let cursor = self.cursors.get(self.lane)?;
            let at = cursor.at;
            if at == cursor.until.position() {
                self.lane += 1;
            } else if let (Record::Link { .. }, _, next) = self.record_at(at) {
                self.cursors[self.lane].at = next;
                self.free(at.block, at.block, 1, self.lane);
            } else {
                return Some(at);
            }
        }
    }

    /// Moves past the record that `seek` found.
    fn pass_record(&mut self) {
        let (record, body, next) = self.record_at(self.cursors[self.lane].at);
        if let Record::SharedPayload { first, .. } = record {
            let blocks = payload_blocks(payload_bytes(body));
            self.fabric.client(self.slot).ring_blocks.fetch_sub(blocks, Relaxed);
            self.fabric.pool.release_chain(first, self.lane);
        }
        self.cursors[self.lane].at = next;
    }

    /// From the start of a full block, frees all that hold nothing but frames, without reading
    /// them. Returns how many messages they held.
    fn pass_plain_blocks(&mut self) -> Option<u64> {
        let ReadCursor { at: first, until, .. } = self.cursors[self.lane];
        let pool = &self.fabric.pool;
        let (mut block, mut last, mut count, mut messages) = (first.block, None, 0, 0);
        while first.offset == 0
            && block != until.position().block
            && let Some(more) = pool.messages_in(block)
        {
            (last, block) = (Some(block), pool.next(block));
            (count, messages) = (count + 1, messages + u64::from(more));
        }
        self.free(first.block, last?, count, self.lane);
        self.cursors[self.lane].at.block = block;
        Some(messages)
    }

    /// Reports the losses that no record follows, and frees the blocks of rings that are empty.
    fn end_round(&mut self, report: &mut impl FnMut(Lane, Spans, Report<'_>)) {
        for lane in 0..self.cursors.len() {
            let ReadCursor { at, until, .. } = self.cursors[lane];
            if until.is_lossy() {
                let ring = self.fabric.ring(lane, self.slot);
                let totals = ring.losses();
                // If the tail has changed, the totals may count losses that belong after newer
                // records. The commit that changes it brings another round.
                if ring.tail.load(Acquire) == until.0 {
                    // The spans now cover the totals. If they cover more, the totals have grown too.
                    let spans = ring.spans();
                    if spans == Spans::default() || ring.losses() == totals {
                        self.cursors[lane].spans = spans;
                        self.report_totals(lane, totals, report);
                    }
                }
            }
            if self.keeps_blocks {
                if at != Position::VACANT
                    && !std::mem::replace(&mut self.cursors[lane].is_in_kept_block, true)
                {
                    self.fabric.client(self.slot).ring_blocks.fetch_sub(1, Relaxed);
                }
                continue;
            }
            let vacant = Tail::new(Position::VACANT, until.is_lossy());
            let tail = &self.fabric.ring(lane, self.slot).tail;
            // Fails if the writer has claimed the ring, or committed more, since the round began.
            if at != Position::VACANT
                && tail.compare_exchange(until.0, vacant.0, Release, Relaxed).is_ok()
            {
                self.free(at.block, at.block, 1, lane);
                self.cursors[lane].at = Position::VACANT;
                self.cursors[lane].until = vacant;
            }
        }
    }

    fn report_totals(
        &mut self,
        lane: Lane,
        totals: Losses,
        report: &mut impl FnMut(Lane, Spans, Report<'_>),
    ) {
        let spans = std::mem::take(&mut self.cursors[lane].spans);
        let reported = &mut self.cursors[lane].reported;
        let mut new = Losses::default();
        for cause in LossCause::ALL {
            new[cause] = totals[cause].saturating_sub(reported[cause]);
            reported[cause] += new[cause];
        }
        if new != Losses::default() {
            report(lane, spans, Report::Lost(new));
        }
    }

    fn free(&mut self, first: Block, last: Block, count: u32, lane: Lane) {
        let was_kept = std::mem::take(&mut self.cursors[lane].is_in_kept_block);
        self.fabric.client(self.slot).ring_blocks.fetch_sub(count - u32::from(was_kept), Relaxed);
        self.fabric.pool.free(first, last, count, lane);
    }

    /// The record at a place between a cursor and its round's end, its body, and the next place.
    #[inline]
    fn record_at(&self, at: Position) -> (Record, &[u8], Position) {
        let memory = &self.fabric.pool.memory;
        let start = at.offset as usize + HEADER_BYTES;
        // SAFETY: committed records never change, and their block is freed only by this reader,
        // in methods that take `&mut self`.
        let header = unsafe { memory.read(at.block, start - HEADER_BYTES..start) };
        let (record, body_bytes) = Record::decode(header);
        // SAFETY: as above.
        let body = unsafe { memory.read(at.block, start..start + body_bytes) };
        let next = match record {
            Record::Link { next } => Position { block: next, offset: 0 },
            _ => Position { block: at.block, offset: (start + body_bytes) as u32 },
        };
        (record, body, next)
    }

    fn peek_payload<'a>(
        &'a self,
        mut block: Block,
        range: std::ops::Range<usize>,
        visit: &mut impl FnMut(&'a [u8]) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        for start in (0..range.end).step_by(BLOCK_BYTES) {
            let within = range.start.saturating_sub(start)..BLOCK_BYTES.min(range.end - start);
            if !within.is_empty() {
                // SAFETY: a committed payload never changes, and this ring still holds it.
                visit(unsafe { self.fabric.pool.memory.read(block, within) })?;
            }
            block = self.fabric.pool.next(block);
        }
        ControlFlow::Continue(())
    }
}

/// For a record of frames: its bytes, the messages that end in it, whether it ends a frame, and
/// its stamp.
fn frames_in(record: Record, body: &[u8]) -> Option<(usize, u32, bool, Stamp)> {
    match record {
        Record::Frames { messages, whole, stamp } => Some((body.len(), messages, whole, stamp)),
        Record::SharedPayload { stamp, .. } => Some((payload_bytes(body), 1, true, stamp)),
        _ => None,
    }
}

fn payload_bytes(body: &[u8]) -> usize {
    bytemuck::pod_read_unaligned::<u32>(body) as usize
}

fn split_notice(body: &[u8]) -> (u64, &[u8]) {
    let (amount, text) = body.split_at(size_of::<u64>());
    (bytemuck::pod_read_unaligned(amount), text)
}
