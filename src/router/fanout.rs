//! The one way from a producer to the rings: match a batch, then encode a frame for each target.

mod backlog;
mod frame_writer;
mod ingress;
mod lone;
mod lottery;
mod matches;
mod notices;
mod progress;
mod selector;
mod serve;
mod standby;
#[cfg(test)]
mod tests;
mod values;

use std::sync::Arc;
use std::sync::atomic::Ordering::AcqRel;

use self::frame_writer::{FrameWriter, PositionHeaders};
pub(crate) use self::ingress::{Audience, Ingress};
pub(crate) use self::matches::{Match, Matches};
use self::selector::Selector;
use self::standby::{Withholding, is_shared};
use super::annotations::Annotations;
use super::frame::PlainFrame;
use super::message::Message;
use super::progress::Progress;
use super::requester::Requester;
use super::reserved_headers;
use super::rules::{Checker, Rules};
use super::subjects::is_system;
use super::table::{RoutingTable, Snapshot, SnapshotGuard};
use super::target::{Egress, TargetId};
use super::trie::{LABELS_MAX, MatchCache, PAGE_VALUES_MAX, Walk};
use crate::counter::Counter;
use crate::history::{self, Offset};
use crate::label::has_empty_segment;
use crate::ring::{Slot, Writer};
use crate::sys::clock::Time;
use crate::sys::memory::equal_short;

/// How many of a message's targets are on their way into the cache at a time.
const PREFETCH_AHEAD: usize = 32;

/// One call serves about this many matches at most, so that its caller can see to its sockets.
const CALL_MATCHES_MAX: u64 = 16 << 10;
/// This many frames for each message cost about as much as receiving it.
pub(crate) const MODEST_FAN_OUT: u64 = 4;
/// After so many frames in batches that had more, the control thread looks at what clients cost.
const REVIEW_FRAMES: u64 = 8 << 10;

#[derive(Default)]
#[repr(align(128))]
pub(crate) struct RouterCounters {
    /// Messages offered for routing.
    pub(crate) messages: Counter,
    /// Frames owed to clients: those queued, and those dropped.
    pub(crate) matched: Counter,
    /// Frames for which a client had no room.
    pub(crate) dropped: Counter,
    /// Matches of the slow path that proved to be past an `UNSUB` limit.
    pub(crate) cancelled: Counter,
    /// How long the oldest of the feeds' messages that are not yet routed has waited.
    pub(crate) backlog_nanos: Counter,
    /// Times that the history was overwritten before the thread's slow path had read it.
    pub(crate) history_overruns: Counter,
    /// Frames that resumes were given from the history.
    pub(crate) resumed: Counter,
    /// Links' messages that were dropped as copies of what another link or a feed had brought.
    pub(crate) copies: Counter,
    /// Messages of this server's feeds that a senior twin has proven to have had too.
    pub(crate) proven: Counter,
}

/// How a batch stands to the history.
#[derive(Clone, Copy)]
enum Source<'a> {
    /// It is appended only if a detached subscription may want it.
    Published,
    /// It is there already, at these offsets.
    Backlog(&'a [Offset; LABELS_MAX]),
    /// It found no room.
    Unappended,
    /// It is for part of its audience, and is in the history by another way if at all.
    Repeated,
}

/// What became of the messages given to [`Router::route_from`].
pub(crate) struct Routed {
    /// How many were routed. The rest must wait until the rings are drained.
    pub(crate) count: usize,
    /// The work that they were, which includes matches that got no frame.
    matches: u64,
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
    cache: Box<MatchCache>,
    matches: Vec<TargetId>,
    /// Some of the next message's, which come into the cache while this one's are served.
    upcoming: Vec<TargetId>,
    /// Has the targets that cannot be served until all of a message's are known.
    selector: Selector,
    checker: Checker,
    /// The present message is one of [`Routed::denied`].
    is_denied: bool,
    frames: FrameWriter,
    detached_walk: Walk,
    feed_track: Option<Box<history::Writer>>,
    published_track: history::Writer,
    /// When the oldest message of the feeds' backlog was read.
    backlog_read_at: Time,
    unreviewed_frames: u64,
    /// Matches that got no frame, since their subscriptions are resuming.
    muted_matches: u64,
    /// Messages that a nats-server gave to a queue group here, whose members did not want them.
    group_misses: u64,
    progress: Progress,
    withholding: Withholding,
    /// The batch has a last value for which the history had no room.
    has_missed_value: bool,
}

impl Router {
    pub(crate) fn new(
        routing: Arc<RoutingTable>,
        writer: Writer,
        counters: Arc<RouterCounters>,
    ) -> Self {
        let [feed_track, published_track] = [0, 1].map(|track| {
            history::Writer::new(Arc::clone(&routing.history), 2 * writer.lane() + track)
        });
        let frames = FrameWriter {
            lane: writer.lane(),
            writer,
            routing,
            counters,
            text: Vec::with_capacity(4096),
            position_headers: PositionHeaders::default(),
            share: false,
            control_has_work: false,
            too_large_for: Vec::with_capacity(LABELS_MAX),
            owes_answer: false,
        };
        Self {
            snapshot: None,
            walk: Walk::default(),
            cache: Box::new(MatchCache::new()),
            matches: Vec::with_capacity(4096),
            upcoming: Vec::with_capacity(PREFETCH_AHEAD + PAGE_VALUES_MAX),
            selector: Selector::new(),
            checker: Checker::default(),
            is_denied: false,
            frames,
            detached_walk: Walk::default(),
            feed_track: Some(Box::new(feed_track)),
            published_track,
            backlog_read_at: Time::default(),
            unreviewed_frames: 0,
            muted_matches: 0,
            group_misses: 0,
            progress: Progress::default(),
            withholding: Withholding::default(),
            has_missed_value: false,
        }
    }

    /// A thread's first load of a snapshot allocates. This gets it over with.
    pub(crate) fn warm_up(&self) {
        self.frames.routing.leave(self.frames.routing.enter());
    }

    /// Routes up to [`LABELS_MAX`] messages, whose labels have no empty segment. It stops early if
    /// the rings [must be drained](Self::must_drain), or after very many matches, but routes at
    /// least one. Nobody sees them until the [`commit`](Self::commit).
    pub(crate) fn route_from(&mut self, messages: &[Message<'_>], ingress: &Ingress<'_>) -> Routed {
        self.mark_published();
        let hooks = &self.frames.routing.hooks;
        if !ingress.is_trusted && messages.iter().any(|it| reserved_headers::has_any(it, hooks)) {
            return self.route_without_reserved_headers(messages, ingress);
        }
        match ingress.audience {
            Audience::All => self.route(messages, ingress, Source::Published),
            _ => self.route(messages, ingress, Source::Repeated),
        }
    }

    #[cold]
    fn route_without_reserved_headers(
        &mut self,
        messages: &[Message<'_>],
        ingress: &Ingress<'_>,
    ) -> Routed {
        let mut blocks = Vec::new();
        let messages = reserved_headers::remove(messages, &self.frames.routing.hooks, &mut blocks);
        self.route(&messages, ingress, Source::Published)
    }

    fn route(
        &mut self,
        messages: &[Message<'_>],
        ingress: &Ingress<'_>,
        source: Source<'_>,
    ) -> Routed {
        let snapshot = self.snapshot.take().unwrap_or_else(|| self.frames.routing.enter());
        (self.progress.generation, self.progress.now) =
            (snapshot.generation, self.frames.writer.now);
        self.progress.link = ingress.slot;
        // Even a message that matches nothing here may then be owed to a detached subscription.
        let minds_detached =
            snapshot.detached.is_some() && matches!(source, Source::Published | Source::Unappended);
        // Another server's feed messages are always kept, as this server's own are.
        let is_imported = matches!(source, Source::Published)
            && ingress.is_trusted
            && messages.iter().any(|message| message.origin.is_some());
        if minds_detached || is_imported {
            self.published_track.set_time(Time::now());
        }
        let values = if matches!(source, Source::Published) {
            self.find_values(messages, ingress)
        } else {
            0
        };
        self.walk.run_cached((&snapshot.trie, &mut self.cache), messages, |message| message.label);
        self.walk.prefetch_values(&snapshot.trie, |id| self.frames.routing.targets.prefetch(id));
        let (mut routed, mut frames) =
            (Routed { count: messages.len(), matches: 0, wanted: 0, denied: 0 }, 0);
        let is_own = matches!(source, Source::Backlog(_) | Source::Unappended);
        let (mut overflowed, is_for_all) = (0u64, ingress.audience == Audience::All);
        // Some matches may have to be taken out even where there is only one.
        let is_filtered = !ingress.annotations.recipient.is_empty()
            || ingress.annotations.requester.is_restricted()
                && messages.iter().any(|message| is_system(message.label));
        let is_simple = is_for_all
            && !(is_filtered || minds_detached || is_imported || values != 0 || snapshot.has_muted);
        let offsets = if let Source::Backlog(offsets) = source { Some(offsets) } else { None };
        let mut next = 0;
        while next < messages.len() {
            if is_simple {
                let served;
                (next, served) = self.serve_lone_matches(messages, offsets, next);
                let count = u64::from(served.count_ones());
                (routed.matches, frames) = (routed.matches + count, frames + count);
                routed.wanted |= served;
            }
            let (index, Some(message)) = (next, messages.get(next)) else { break };
            next += 1;
            let is_value = values >> index & 1 == 1;
            if self.walk.matched(index) || minds_detached || is_imported || is_value {
                if index > 0 && (self.must_drain() || routed.matches >= CALL_MATCHES_MAX) {
                    routed.count = index;
                    break;
                }
                let serves_detached = match source {
                    Source::Backlog(offsets) => {
                        self.frames.writer.mark.offset = offsets[index % LABELS_MAX];
                        false
                    }
                    Source::Published => {
                        if let Some(last) = index.checked_sub(1).map(|it| &messages[it])
                            && last.origin.is_some()
                            && !equal_short(last.origin.numbering, message.origin.numbering)
                        {
                            self.note_imported(last, ingress);
                        }
                        let must_append = minds_detached || message.origin.is_some();
                        match is_value {
                            true => !self.append_value(message, ingress, &snapshot, must_append),
                            false => {
                                must_append && !self.append_published(message, ingress, &snapshot)
                            }
                        }
                    }
                    Source::Unappended => minds_detached,
                    Source::Repeated => false,
                };
                let is_deferred_request =
                    minds_detached && !serves_detached && !message.reply.is_empty();
                routed.wanted |= u64::from(is_deferred_request) << index;
                let plain = PlainFrame::new(message);
                let sole = self.walk.sole_value(index).zip(plain.as_ref());
                let sole = sole.filter(|_| !is_filtered && !serves_detached && is_for_all);
                let sent = if sole.is_some_and(|(id, frame)| self.frames.deliver_plain(id, frame)) {
                    routed.matches += 1;
                    1
                } else {
                    self.walk.collect(&snapshot.trie, index, &mut self.matches);
                    if serves_detached {
                        self.add_detached_matches(&snapshot, message.label);
                    }
                    if !is_for_all || is_own && !self.withholding.is_empty() {
                        self.narrow_matches(ingress.audience, message);
                    }
                    if self.matches.is_empty() {
                        continue;
                    }
                    routed.matches += self.matches.len() as u64;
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
        if matches!(source, Source::Published)
            && (minds_detached || is_imported)
            && let Some(last) = messages[..routed.count].last()
        {
            self.note_imported(last, ingress);
        }
        self.frames
            .counters
            .messages
            .add(u64::from(ingress.audience != Audience::Shared) * routed.count as u64);
        self.frames.counters.matched.add(frames);
        if snapshot.notes_publishing && matches!(source, Source::Published) {
            self.frames.routing.publishing.note(&messages[..routed.count], self.frames.writer.now);
        }
        self.snapshot = Some(snapshot);
        if !self.frames.too_large_for.is_empty() {
            self.announce_oversized();
        }
        let cost = frames + std::mem::take(&mut self.muted_matches);
        if cost > MODEST_FAN_OUT * routed.count as u64 {
            self.unreviewed_frames += cost;
            if self.unreviewed_frames >= REVIEW_FRAMES {
                self.unreviewed_frames = 0;
                self.frames.routing.ask_for_review();
            }
        }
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

    /// Ends the batch: shows it to the clients, wakes them, and lets go of the trie.
    pub(crate) fn commit(&mut self) {
        let Some(snapshot) = self.snapshot.take() else { return };
        let FrameWriter { routing, writer, control_has_work, .. } = &mut self.frames;
        writer.commit();
        // After the rings, so that whoever has seen a head finds all that they hold from before it.
        let has_new_chunk = self.feed_track.as_mut().is_some_and(|track| track.commit())
            | self.published_track.commit();
        if has_new_chunk {
            *control_has_work |= !routing.has_history.swap(true, AcqRel);
            if snapshot.detached.is_some() {
                routing.wake_producers();
            }
        }
        self.tell_keeper(has_new_chunk);
        let FrameWriter { routing, control_has_work, .. } = &mut self.frames;
        routing.leave(snapshot);
        if std::mem::take(control_has_work) | routing.pool_needs_control() {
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

    /// How many clients this turn has given something that a worker must write, roughly.
    pub(crate) fn clients_to_write(&self) -> usize {
        self.frames.writer.rings_in_burst() as usize
    }

    /// Whether any client that this batch has had a frame for keeps up.
    pub(crate) fn has_subscriber_that_keeps_up(&self) -> bool {
        self.frames.writer.has_reader_that_keeps_up()
    }

    /// Begins a thread's turn of reading, which should end when [`should_drain`](Self::should_drain).
    pub(crate) fn begin_turn(&mut self) {
        self.frames.writer.begin_burst();
    }

    /// Says that the rings must be drained before any more of the backlog is routed.
    pub(crate) fn end_turn(&mut self) {
        self.frames.writer.end_burst();
    }

    /// From the pool, since the start.
    pub(crate) fn blocks_taken(&self) -> u64 {
        self.frames.writer.blocks_taken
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

    pub(crate) fn counters(&self) -> &RouterCounters {
        &self.frames.counters
    }

    pub(crate) fn take_group_misses(&mut self) -> u64 {
        std::mem::take(&mut self.group_misses)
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

    #[inline(never)]
    fn narrow_matches(&mut self, audience: Audience, message: &Message<'_>) {
        let target = |&id: &TargetId| self.frames.routing.targets.get(id);
        match audience {
            Audience::All if !self.withholding.has(message) => {}
            Audience::All => self.matches.retain(|id| !is_shared(target(id))),
            Audience::Shared => self.matches.retain(|id| is_shared(target(id))),
            Audience::Groups => self.matches.retain(|id| target(id).egress().has(Egress::GROUPED)),
        }
    }

    #[inline(never)]
    fn add_detached_matches(&mut self, snapshot: &Snapshot, label: &[u8]) {
        if let Some(trie) = &snapshot.detached {
            self.detached_walk.add_values(trie, label, &mut self.matches);
        }
    }
}
