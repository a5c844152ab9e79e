//! The one way from a producer to the rings: match a batch, then encode a frame for each target.

mod frame_writer;
mod ingress;
mod lottery;
mod matches;
mod selector;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use self::frame_writer::FrameWriter;
pub(crate) use self::ingress::Ingress;
use self::lottery::Offer;
pub(crate) use self::matches::{Match, Matches};
use self::selector::Selector;
use super::annotations::Annotations;
use super::frame::PlainFrame;
use super::hooks::Hooks;
use super::loss::LossNotice;
use super::message::Message;
use super::requester::Requester;
use super::rules::{Checker, Rules};
use super::subjects::LOSS_SUBJECT;
use super::table::{RoutingTable, Snapshot, SnapshotGuard};
use super::target::{Egress, TargetId};
use super::trie::{LABELS_MAX, PAGE_VALUES_MAX, Walk};
use crate::counter::Counter;
use crate::label::has_empty_segment;
use crate::ring::{Slot, Writer};
use crate::sys::clock::Time;

/// From this size a payload is stored once for all its targets. That takes whole blocks, so
/// a shorter one would pin more than twice its size.
const SHARED_PAYLOAD_BYTES_MIN: usize = 2048;

/// How many of a message's targets are on their way into the cache at a time.
const PREFETCH_AHEAD: usize = 32;

#[derive(Default)]
#[repr(align(128))]
pub(crate) struct RouterCounters {
    /// Messages offered for routing.
    pub(crate) messages: Counter,
    /// Frames owed to clients: those queued, and those dropped.
    pub(crate) matched: Counter,
    /// Frames for which a client had no room.
    pub(crate) dropped: Counter,
}

/// What became of the messages given to [`Router::route_from`].
pub(crate) struct Routed {
    /// How many were routed. The rest must wait until the rings are drained.
    pub(crate) count: usize,
    wanted: u64,
    denied: u64,
}

impl Routed {
    pub(crate) fn was_wanted(&self, index: usize) -> bool {
        self.wanted >> index & 1 == 1
    }

    /// The requests that were kept from all who could have answered, for their sender's permissions.
    pub(crate) fn denied(&self) -> impl Iterator<Item = usize> {
        let end = (u64::BITS - self.denied.leading_zeros()) as usize;
        (0..end).filter(|index| self.denied >> index & 1 == 1)
    }
}

/// One thread's means of routing. It takes no lock, never waits, and allocates only when a
/// message has more targets than any before it.
pub(crate) struct Router {
    /// Held from the first message of a batch until its commit.
    snapshot: Option<SnapshotGuard>,
    walk: Walk,
    matches: Vec<TargetId>,
    /// Some of the next message's, which come into the cache while this one's are served.
    upcoming: Vec<TargetId>,
    /// Has the targets that cannot be served until all of a message's are known.
    selector: Selector,
    checker: Checker,
    /// The present message is one of [`Routed::denied`].
    is_denied: bool,
    frames: FrameWriter,
}

impl Router {
    pub(crate) fn new(
        routing: Arc<RoutingTable>,
        writer: Writer,
        counters: Arc<RouterCounters>,
    ) -> Self {
        let frames = FrameWriter {
            lane: writer.lane(),
            writer,
            routing,
            counters,
            text: Vec::with_capacity(4096),
            share: false,
            control_has_work: false,
            owes_answer: false,
        };
        Self {
            snapshot: None,
            walk: Walk::default(),
            matches: Vec::with_capacity(4096),
            upcoming: Vec::with_capacity(PREFETCH_AHEAD + PAGE_VALUES_MAX),
            selector: Selector::new(),
            checker: Checker::default(),
            is_denied: false,
            frames,
        }
    }

    /// A thread's first load of a snapshot allocates. This gets it over with.
    pub(crate) fn warm_up(&self) {
        self.frames.routing.leave(self.frames.routing.enter());
    }

    /// Routes up to [`LABELS_MAX`] messages, whose labels have no empty segment. It stops early if
    /// the rings [must be drained](Self::must_drain), but routes at least one. Nobody sees them
    /// until the [`commit`](Self::commit).
    pub(crate) fn route_from(&mut self, messages: &[Message<'_>], ingress: &Ingress<'_>) -> Routed {
        let snapshot = self.snapshot.take().unwrap_or_else(|| self.frames.routing.enter());
        self.walk.run(&snapshot.trie, messages, |message| message.label);
        self.walk.prefetch_values(&snapshot.trie, |id| self.frames.routing.targets.prefetch(id));
        let (mut routed, mut frames) = (Routed { count: messages.len(), wanted: 0, denied: 0 }, 0);
        let mut overflowed = 0u64;
        for (index, message) in messages.iter().enumerate() {
            if self.walk.matched(index) {
                if index > 0 && self.must_drain() {
                    routed.count = index;
                    break;
                }
                let plain = PlainFrame::new(message);
                let sole = self.walk.sole_value(index).zip(plain.as_ref());
                let sole = sole.filter(|_| ingress.annotations.recipient.is_empty());
                let sent = if sole.is_some_and(|(id, frame)| self.frames.deliver_plain(id, frame)) {
                    1
                } else {
                    self.walk.collect(&snapshot.trie, index, &mut self.matches);
                    self.upcoming.clear();
                    if (2..=PREFETCH_AHEAD).contains(&self.matches.len())
                        && index + 1 < messages.len()
                    {
                        self.walk.sample(
                            &snapshot.trie,
                            index + 1,
                            PREFETCH_AHEAD,
                            &mut self.upcoming,
                        );
                    }
                    let sent = self.fan_out(&snapshot, message, ingress);
                    overflowed |= u64::from(std::mem::take(&mut self.frames.owes_answer)) << index;
                    routed.denied |= u64::from(std::mem::take(&mut self.is_denied)) << index;
                    sent
                };
                routed.wanted |= u64::from(sent > 0) << index;
                frames += sent;
            }
        }
        self.frames.counters.messages.add(routed.count as u64);
        self.frames.counters.matched.add(frames);
        self.snapshot = Some(snapshot);
        if overflowed != 0 {
            self.answer_overflows(messages, overflowed, ingress.annotations.requester);
        }
        routed
    }

    /// Routes messages until the rings [must be drained](Self::must_drain), and returns the rest.
    /// The caller then commits, writes out what it can, begins a new turn, and offers them again.
    #[must_use]
    pub(crate) fn route_until_full<'b, 'm>(
        &mut self,
        mut messages: &'b [Message<'m>],
        ingress: &Ingress<'_>,
    ) -> &'b [Message<'m>] {
        while !messages.is_empty() && !self.must_drain() {
            let routed = self.route_from(&messages[..messages.len().min(LABELS_MAX)], ingress);
            messages = &messages[routed.count..];
        }
        messages
    }

    /// Routes any number of messages, for a thread that writes to no clients itself.
    pub(crate) fn route_all(&mut self, mut messages: &[Message<'_>], ingress: &Ingress<'_>) {
        while let rest @ [_, ..] = self.route_until_full(messages, ingress) {
            self.commit();
            self.begin_turn();
            messages = rest;
        }
    }

    /// Tells every listener of a loss, in order with the messages routed so far.
    pub(crate) fn announce(&mut self, notice: &LossNotice<'_>) {
        let FrameWriter { routing, writer, text, control_has_work, .. } = &mut self.frames;
        let snapshot = self.snapshot.get_or_insert_with(|| routing.enter());
        text.clear();
        notice.write_json(text);
        for &slot in snapshot.listeners.iter() {
            if snapshot
                .rules
                .get(slot)
                .is_none_or(|rules| self.checker.permits(rules, LOSS_SUBJECT.as_bytes()))
            {
                writer.push_notice(slot, notice.cause, notice.amount(), text);
            }
        }
        routing.has_announced.store(true, Release);
        *control_has_work = true;
    }

    /// Ends the batch: shows it to the clients, wakes them, and lets go of the trie.
    pub(crate) fn commit(&mut self) {
        let Some(snapshot) = self.snapshot.take() else { return };
        let FrameWriter { routing, writer, control_has_work, .. } = &mut self.frames;
        writer.commit();
        self.selector.lottery.end_batch();
        routing.leave(snapshot);
        if std::mem::take(control_has_work) || routing.fabric.is_pool_low() {
            routing.control.ring();
        }
    }

    /// Ends a batch that another will follow at once. If only this thread will read it, the two
    /// can share a commit, and their frames a run.
    pub(crate) fn commit_for_others(&mut self) {
        let FrameWriter { routing, writer, control_has_work, .. } = &self.frames;
        let is_stale = self.snapshot.as_ref().is_some_and(|guard| routing.is_replaced(guard));
        if is_stale || writer.has_cross_thread_reader() || *control_has_work {
            self.commit();
        }
    }

    /// Begins a thread's turn of reading, which should end when [`should_drain`](Self::should_drain).
    pub(crate) fn begin_turn(&mut self) {
        self.frames.writer.begin_burst();
    }

    /// Whether the rings have had enough for one turn.
    pub(crate) fn should_drain(&self) -> bool {
        self.frames.writer.should_drain()
    }

    /// Whether the rings must be drained before another message is routed.
    pub(crate) fn must_drain(&self) -> bool {
        self.frames.writer.must_drain()
    }

    /// Says when the messages that follow were read.
    pub(crate) fn set_time(&mut self, now: Time) {
        (self.frames.writer.now, self.frames.writer.congested) = (now, None);
    }

    pub(crate) fn time(&self) -> Time {
        self.frames.writer.now
    }

    /// A client that those messages have brought near its limit, and that is still reading.
    pub(crate) fn take_congested(&mut self) -> Option<Slot> {
        self.frames.writer.congested.take()
    }

    pub(crate) fn permits(&mut self, rules: &Rules, label: &[u8]) -> bool {
        self.checker.permits(rules, label)
    }

    /// Answers the requests whose bits are set, for which a recorder had no room.
    #[cold]
    fn answer_overflows(
        &mut self,
        messages: &[Message<'_>],
        overflowed: u64,
        requester: Requester<'_>,
    ) {
        let annotations = Annotations { recipient: requester.recipient(), ..Annotations::NONE };
        for (index, request) in messages.iter().enumerate() {
            if overflowed >> index & 1 == 1
                && !has_empty_segment(request.reply)
                && let Some(payload) = (self.frames.routing.hooks.overflow_answer)(request)
            {
                let answer = Message::plain(request.reply, payload);
                self.route_from(&[answer], &Ingress { annotations, ..Ingress::ENGINE });
            }
        }
    }

    /// Serves the targets in `matches`, and returns how many wanted the message.
    #[inline(always)]
    fn fan_out(
        &mut self,
        snapshot: &Snapshot,
        message: &Message<'_>,
        ingress: &Ingress<'_>,
    ) -> u64 {
        self.matches
            .iter()
            .take(PREFETCH_AHEAD)
            .for_each(|&id| self.frames.routing.targets.prefetch(id));
        if ingress.needs_filter(message) {
            return self.filter_and_serve(snapshot, message, ingress);
        }
        self.serve(snapshot, message, ingress)
    }

    #[inline(never)]
    fn serve(&mut self, snapshot: &Snapshot, message: &Message<'_>, ingress: &Ingress<'_>) -> u64 {
        let plain = PlainFrame::new(message);
        let (plain, verdict, mut sent) = (plain.as_ref(), &mut (std::ptr::null(), false), 0);
        // The loop works out much of the frame in advance, which does not pay for a single match.
        if let [id] = self.matches[..] {
            self.frames.share = false;
            sent += u64::from(self.serve_one(id, snapshot, message, plain, ingress, verdict));
        } else {
            self.frames.share = message.payload.len() >= SHARED_PAYLOAD_BYTES_MIN;
            for index in 0..self.matches.len() {
                if let Some(&later) =
                    self.matches.get(index + PREFETCH_AHEAD).or(self.upcoming.get(index))
                {
                    self.frames.routing.targets.prefetch(later);
                }
                let id = self.matches[index];
                sent += u64::from(self.serve_one(id, snapshot, message, plain, ingress, verdict));
            }
        }
        if !self.selector.candidates.is_empty() {
            let offer = Offer { snapshot, message, ingress };
            sent += self.selector.serve(&mut self.frames, &mut self.checker, &offer, plain);
        }
        self.frames.writer.end_sharing();
        sent
    }

    /// Returns whether the target wanted the message, unless it leaves that to the selector.
    /// `verdict` is that of the last rules, which often serves again: one user's clients share theirs.
    #[inline(always)]
    fn serve_one(
        &mut self,
        id: TargetId,
        snapshot: &Snapshot,
        message: &Message<'_>,
        plain: Option<&PlainFrame<'_>>,
        ingress: &Ingress<'_>,
        verdict: &mut (*const Rules, bool),
    ) -> bool {
        if plain.is_some_and(|frame| self.frames.deliver_plain(id, frame)) {
            return true;
        }
        let (target, hooks) = (self.frames.routing.targets.get(id), &self.frames.routing.hooks);
        let egress = target.egress();
        if egress.has(Egress::CONDITIONAL) {
            if egress.has(Egress::DEAD)
                || egress.has(Egress::NO_ECHO) && ingress.slot == Some(egress.slot())
            {
                return false;
            }
            if egress.has(Egress::GUARDED)
                && let Some(rules) = snapshot.rules.get(egress.slot())
            {
                if !std::ptr::eq(verdict.0, rules) {
                    *verdict =
                        (rules, permits_message(&mut self.checker, rules, message, ingress, hooks));
                }
                if !verdict.1 {
                    return false;
                }
            }
            let (is_link, many) = (egress.is_link(), self.matches.len() > 1);
            if many && (is_link || egress.has(Egress::ONCE | Egress::GROUPED))
                || egress.has(Egress::GROUPED) && (is_link || ingress.is_link())
                || egress.is_member_set()
            {
                self.selector.candidates.push((target.group(), id));
                return false;
            }
            if is_link {
                let is_owed = selector::is_owed(target, message, ingress, hooks);
                if is_owed {
                    self.frames.forward(id, message, plain, ingress, b"");
                }
                return is_owed;
            }
        }
        self.frames.deliver(id, message, plain, ingress)
    }
}

/// Whether rules permit a message's label, and any other that it shows or reveals.
#[inline(never)]
fn permits_message(
    checker: &mut Checker,
    rules: &Rules,
    message: &Message<'_>,
    ingress: &Ingress<'_>,
    hooks: &Hooks,
) -> bool {
    let other = hooks.shown(message).map_or(ingress.annotations.revealed, |shown| shown.label);
    checker.permits(rules, message.label) && (other.is_empty() || checker.permits(rules, other))
}
