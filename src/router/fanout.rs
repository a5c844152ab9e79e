//! The one way from a producer to the rings: match a batch, then encode a frame for each target.

mod choice;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use self::choice::Choice;
use super::frame::{self, END, PlainFrame};
use super::interest::LOSS_SUBJECT;
use super::link_frame::Envelope;
use super::loss::LossNotice;
use super::message::Message;
use super::reach::Place;
use super::redirect;
use super::routes::{Held, Routes, Snapshot};
use super::rules::{Checker, Rules};
use super::target::{Address, Claim, TargetId};
use super::trie::{LABELS_MAX, PAGE_VALUES_MAX, Walk};
use crate::counter::Counter;
use crate::label::has_empty_segment;
use crate::ring::{Lane, Parcel, Slot, Writer};
use crate::sys::clock::Time;

/// From this size a payload is stored once for all its targets. A parcel takes whole blocks, so
/// a shorter one would pin more than twice its size.
const SHARED_PAYLOAD_BYTES_MIN: usize = 2048;

/// How many of a message's targets are on their way into the cache at a time.
const PREFETCH_AHEAD: usize = 32;

/// The answer to a publish for which a stream's recorder had no room.
pub(crate) const NOT_RECORDED: &[u8] = br#"{"error":{"code":503,"err_code":10077,"description":"the store is behind, and did not record the message; publish it again"},"seq":0}"#;

/// Whether a message's sender would understand [`NOT_RECORDED`]. It would pass for the receipt of
/// an acknowledgement, or for the message that a pull or a direct get wants, so those time out.
pub(crate) fn takes_refusal(message: &Message<'_>) -> bool {
    const WITHOUT_JSON: [&[u8]; 3] =
        [b"$JS.ACK.", b"$JS.API.CONSUMER.MSG.NEXT.", b"$JS.API.DIRECT.GET."];
    !message.reply.is_empty()
        && redirect::shown(message).is_none()
        && !WITHOUT_JSON.iter().any(|prefix| message.label.starts_with(prefix))
}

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

/// Where a batch of messages came from.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    /// The client or the link that sent it.
    pub(crate) slot: Option<Slot>,
    pub(crate) place: Place,
    /// The leaf cluster in which it was published, or nothing.
    pub(crate) origin: &'a [u8],
    /// From a link: the only queue groups that it serves, separated by blanks.
    pub(crate) queues: &'a [u8],
}

impl Source<'_> {
    #[inline]
    fn is_link(&self) -> bool {
        self.place != Place::LOCAL
    }
}

/// What became of the messages given to [`Router::route`].
pub(crate) struct Routed {
    /// How many were routed. The rest must wait until the rings are drained.
    pub(crate) count: usize,
    wanted: u64,
}

impl Routed {
    pub(crate) fn was_wanted(&self, index: usize) -> bool {
        self.wanted >> index & 1 == 1
    }
}

/// One thread's means of routing. It takes no lock, never waits, and allocates only when a
/// message has more targets than any before it.
pub(crate) struct Router {
    /// Held from the first message of a batch until its commit.
    snapshot: Option<Held>,
    walk: Walk,
    matches: Vec<TargetId>,
    /// Some of the next message's, which come into the cache while this one's are served.
    upcoming: Vec<TargetId>,
    /// Has the targets that cannot be served until all of a message's are known.
    choice: Choice,
    checker: Checker,
    /// A label that a client must be permitted as well as the message's own, or nothing.
    about: Vec<u8>,
    /// It routes for the store. If streams recorded what it sends, a client could have one feed
    /// itself, or copy a message that it may not see to a subject that it may.
    pub(crate) skips_recorders: bool,
    courier: Courier,
}

/// Encodes frames into rings.
struct Courier {
    routes: Arc<Routes>,
    counters: Arc<RouterCounters>,
    writer: Writer,
    lane: Lane,
    text: Vec<u8>,
    /// Whether the present message's payload is worth sharing, and its parcel once there is one.
    share: bool,
    parcel: Option<Parcel>,
    control_has_work: bool,
    /// A recorder had no room for the present message, whose publisher waits for an answer.
    owes_refusal: bool,
}

impl Router {
    pub(crate) fn new(
        routes: Arc<Routes>,
        lane: Lane,
        counters: Arc<RouterCounters>,
    ) -> io::Result<Self> {
        let courier = Courier {
            writer: Writer::new(Arc::clone(&routes.fabric), lane)?,
            routes,
            counters,
            lane,
            text: Vec::with_capacity(4096),
            share: false,
            parcel: None,
            control_has_work: false,
            owes_refusal: false,
        };
        Ok(Self {
            snapshot: None,
            walk: Walk::default(),
            matches: Vec::with_capacity(4096),
            upcoming: Vec::with_capacity(PREFETCH_AHEAD + PAGE_VALUES_MAX),
            choice: Choice::new(),
            checker: Checker::default(),
            about: Vec::new(),
            skips_recorders: false,
            courier,
        })
    }

    /// A thread's first load of a snapshot allocates. This gets it over with.
    pub(crate) fn warm_up(&self) {
        self.courier.routes.leave(self.courier.routes.enter());
    }

    /// Routes up to [`LABELS_MAX`] messages, whose labels have no empty
    /// segment. `origin` is the client that published them. It stops early if the rings
    /// [must be drained](Self::must_drain), but routes at least one. Nobody sees them until the
    /// [`commit`](Self::commit).
    pub(crate) fn route(&mut self, messages: &[Message<'_>], origin: Option<Slot>) -> Routed {
        let source = Source { slot: origin, place: Place::LOCAL, origin: b"", queues: b"" };
        self.route_from(messages, &source)
    }

    /// The same, for messages that may have come over a link.
    pub(crate) fn route_from(&mut self, messages: &[Message<'_>], source: &Source<'_>) -> Routed {
        let snapshot = self.snapshot.take().unwrap_or_else(|| self.courier.routes.enter());
        self.walk.run(&snapshot.trie, messages, |message| message.label);
        self.walk.prefetch_values(&snapshot.trie, |id| self.courier.routes.targets.prefetch(id));
        let (mut routed, mut frames) = (Routed { count: messages.len(), wanted: 0 }, 0);
        let mut refused = 0u64;
        for (index, message) in messages.iter().enumerate() {
            if self.walk.matched(index) {
                if index > 0 && self.must_drain() {
                    routed.count = index;
                    break;
                }
                let plain = PlainFrame::new(message);
                let sole = self.walk.sole_value(index).zip(plain.as_ref());
                let sent = if sole.is_some_and(|(id, frame)| self.courier.deliver_plain(id, frame))
                {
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
                    let sent = self.fan_out(&snapshot, message, source);
                    refused |= u64::from(std::mem::take(&mut self.courier.owes_refusal)) << index;
                    sent
                };
                routed.wanted |= u64::from(sent > 0) << index;
                frames += sent;
            }
        }
        self.courier.counters.messages.add(routed.count as u64);
        self.courier.counters.matched.add(frames);
        self.snapshot = Some(snapshot);
        if refused != 0 {
            self.refuse(messages, refused);
        }
        routed
    }

    /// Routes an answer that reveals a message stored under `label`, to those who may receive
    /// that label too. Returns whether anyone wanted it.
    #[cfg(feature = "streams")]
    pub(crate) fn route_about(&mut self, answer: &Message<'_>, label: &[u8]) -> bool {
        self.about.extend_from_slice(label);
        let routed = self.route(&[*answer], None);
        self.about.clear();
        routed.was_wanted(0)
    }

    /// Of the clients that subscribe to a label: their least backlog in bytes, and whether all of
    /// them have rules. `None` without any. Like routing, it begins a batch, which must be
    /// [committed](Self::commit).
    #[cfg(feature = "streams")]
    pub(crate) fn audience(&mut self, label: &[u8]) -> Option<(usize, bool)> {
        self.find_clients(label);
        let routes = &self.courier.routes;
        let clients = self.matches.iter().map(|&id| routes.targets.get(id).address());
        clients
            .map(|at| (routes.fabric.bytes_held(at.slot()), at.has(Address::GUARDED)))
            .reduce(|a, b| (a.0.min(b.0), a.1 && b.1))
    }

    /// Whether `inbox` has subscribers, and none may receive `label`. It begins a batch too.
    #[cfg(feature = "streams")]
    pub(crate) fn withholds(&mut self, inbox: &[u8], label: &[u8]) -> bool {
        self.find_clients(inbox);
        let is_denied = |&id: &TargetId| {
            let slot = self.courier.routes.targets.get(id).address().slot();
            let rules = self.snapshot.as_ref().and_then(|snapshot| snapshot.rules.get(slot));
            rules.is_some_and(|rules| !self.checker.permits(rules, label))
        };
        !self.matches.is_empty() && self.matches.iter().all(is_denied)
    }

    #[cfg(feature = "streams")]
    fn find_clients(&mut self, label: &[u8]) {
        let snapshot = self.snapshot.get_or_insert_with(|| self.courier.routes.enter());
        self.walk.run(&snapshot.trie, &[label], |label| label);
        self.walk.collect(&snapshot.trie, 0, &mut self.matches);
        self.keep_clients();
    }

    /// Takes the recorders and the dead out of `matches`.
    #[inline(never)]
    fn keep_clients(&mut self) {
        self.matches.retain(|&id| {
            let address = self.courier.routes.targets.get(id).address();
            !address.has(Address::DEAD) && !address.is_recorder()
        });
    }

    /// Routes any number of messages. Whenever the rings must be drained, it commits and calls
    /// `drain`, which does what this thread can about that.
    pub(crate) fn route_all(&mut self, mut messages: &[Message<'_>], drain: &mut dyn FnMut()) {
        while !messages.is_empty() {
            if self.must_drain() {
                self.commit();
                drain();
                self.begin_turn();
            }
            let routed = self.route(&messages[..messages.len().min(LABELS_MAX)], None);
            messages = &messages[routed.count..];
        }
    }

    /// Tells every listener of a loss, in order with the messages routed so far.
    pub(crate) fn announce(&mut self, notice: &LossNotice<'_>) {
        let Courier { routes, writer, text, control_has_work, .. } = &mut self.courier;
        let snapshot = self.snapshot.get_or_insert_with(|| routes.enter());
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
        routes.has_announced.store(true, Release);
        *control_has_work = true;
    }

    /// Ends the batch: shows it to the clients, wakes them, and lets go of the trie.
    pub(crate) fn commit(&mut self) {
        let Some(snapshot) = self.snapshot.take() else { return };
        let Courier { routes, writer, control_has_work, .. } = &mut self.courier;
        writer.commit();
        routes.leave(snapshot);
        if std::mem::take(control_has_work) || routes.fabric.is_scarce() {
            routes.control.ring();
        }
    }

    /// Ends a batch that another will follow at once. If only this thread will read it, the two
    /// can share a commit, and their frames a run.
    pub(crate) fn commit_for_others(&mut self) {
        let Courier { routes, writer, control_has_work, .. } = &self.courier;
        let is_stale = self.snapshot.as_ref().is_some_and(|held| routes.is_replaced(held));
        if is_stale || writer.has_far_reader() || *control_has_work {
            self.commit();
        }
    }

    /// Begins a thread's turn of reading, which should end when [`should_drain`](Self::should_drain).
    pub(crate) fn begin_turn(&mut self) {
        self.courier.writer.begin_turn();
    }

    /// Whether the rings have had enough for one turn.
    pub(crate) fn should_drain(&self) -> bool {
        self.courier.writer.should_drain()
    }

    /// Whether the rings must be drained before another message is routed.
    pub(crate) fn must_drain(&self) -> bool {
        self.courier.writer.must_drain()
    }

    /// Says when the messages that follow were read.
    pub(crate) fn set_time(&mut self, now: Time) {
        (self.courier.writer.now, self.courier.writer.crowded) = (now, None);
    }

    pub(crate) fn time(&self) -> Time {
        self.courier.writer.now
    }

    /// A client that those messages have brought near its limit, and that is still reading.
    pub(crate) fn take_crowded(&mut self) -> Option<Slot> {
        self.courier.writer.crowded.take()
    }

    pub(crate) fn permits(&mut self, rules: &Rules, label: &[u8]) -> bool {
        self.checker.permits(rules, label)
    }

    /// Tells the publishers of the messages whose bits are set that they were not recorded.
    #[cold]
    fn refuse(&mut self, messages: &[Message<'_>], refused: u64) {
        for (index, message) in messages.iter().enumerate() {
            if refused >> index & 1 == 1 && !has_empty_segment(message.reply) {
                self.route(&[Message::plain(message.reply, NOT_RECORDED)], None);
            }
        }
    }

    /// Serves the targets in `matches`, and returns how many wanted the message.
    #[inline(never)]
    fn fan_out(&mut self, snapshot: &Snapshot, message: &Message<'_>, source: &Source<'_>) -> u64 {
        self.matches
            .iter()
            .take(PREFETCH_AHEAD)
            .for_each(|&id| self.courier.routes.targets.prefetch(id));
        if self.skips_recorders {
            self.keep_clients();
        }
        let plain = PlainFrame::new(message);
        let many = self.matches.len() > 1;
        self.courier.share = many && message.payload.len() >= SHARED_PAYLOAD_BYTES_MIN;
        let mut sent = 0;
        // Clients of one user share their rules, so the last verdict often serves again.
        let mut verdict = (std::ptr::null(), false);
        for (index, &id) in self.matches.iter().enumerate() {
            if let Some(&later) =
                self.matches.get(index + PREFETCH_AHEAD).or(self.upcoming.get(index))
            {
                self.courier.routes.targets.prefetch(later);
            }
            if plain.as_ref().is_some_and(|frame| self.courier.deliver_plain(id, frame)) {
                sent += 1;
                continue;
            }
            let target = self.courier.routes.targets.get(id);
            let address = target.address();
            if address.has(Address::CONDITIONAL) {
                if address.has(Address::DEAD)
                    || address.has(Address::NO_ECHO) && source.slot == Some(address.slot())
                {
                    continue;
                }
                if address.has(Address::GUARDED)
                    && let Some(rules) = snapshot.rules.get(address.slot())
                {
                    if !std::ptr::eq(verdict.0, rules) {
                        let shown = redirect::shown(message).map_or(&*self.about, |it| it.label);
                        let is_permitted = self.checker.permits(rules, message.label)
                            && (shown.is_empty() || self.checker.permits(rules, shown));
                        verdict = (rules, is_permitted);
                    }
                    if !verdict.1 {
                        continue;
                    }
                }
                if many && address.has(Address::ONCE | Address::GROUPED | Address::LINK)
                    || address.has(Address::GROUPED)
                        && (address.has(Address::LINK) || source.is_link())
                {
                    self.choice.candidates.push((target.group(), id));
                    continue;
                }
                if address.has(Address::LINK) {
                    if choice::is_owed(target, message, source) {
                        self.courier.cross(id, message, plain.as_ref(), source.origin, b"");
                        sent += 1;
                    }
                    continue;
                }
            }
            sent += u64::from(self.courier.deliver(id, message, plain.as_ref()));
        }
        if !self.choice.candidates.is_empty() {
            sent += self.choice.serve(&mut self.courier, message, plain.as_ref(), source);
        }
        if let Some(parcel) = self.courier.parcel.take() {
            self.courier.writer.unwrap(parcel);
        }
        sent
    }
}

impl Courier {
    /// The common case, and no more: a client takes every `MSG` of this subscription, and this
    /// lane counts them. Returns whether that was so.
    #[inline(always)]
    fn deliver_plain(&mut self, id: TargetId, frame: &PlainFrame<'_>) -> bool {
        let target = self.routes.targets.get(id);
        let (address, sid) = (target.address(), target.short_sid());
        let is_common = !address.has(Address::CONDITIONAL)
            && address.is_plain()
            && target.claim_as_owner(address, self.lane);
        if is_common {
            match self.writer.reserve(address.slot(), frame.len(sid)) {
                Some(space) => frame.write(sid, space),
                None => self.counters.dropped.add(1),
            }
        }
        is_common
    }

    /// Returns whether the target still wanted a message, even if it had no room for this one.
    #[inline(never)]
    fn deliver(
        &mut self,
        id: TargetId,
        message: &Message<'_>,
        plain: Option<&PlainFrame<'_>>,
    ) -> bool {
        let target = self.routes.targets.get(id);
        let (address, sid) = (target.address(), target.short_sid());
        let claim = target.claim(address, self.lane);
        if claim != Claim::Granted {
            self.routes.spent.insert(id);
            self.control_has_work = true;
            if claim == Claim::Spent {
                return false;
            }
        }
        let queued = match plain {
            Some(frame) if address.is_plain() => self
                .writer
                .reserve(address.slot(), frame.len(sid))
                .map(|space| frame.write(sid, space))
                .is_some(),
            Some(frame) if address.has(Address::LOCAL) => self
                .writer
                .reserve(address.slot(), frame.local_len())
                .map(|space| frame.write_local(space))
                .is_some(),
            _ => self.push_any(id, address, message),
        };
        if !queued {
            self.counters.dropped.add(1);
            self.owes_refusal |= address.is_recorder() && takes_refusal(message);
        }
        true
    }

    /// Gives a link its one copy. A stream's delivery crosses as it is, for the far end to show.
    #[inline(never)]
    fn cross(
        &mut self,
        id: TargetId,
        message: &Message<'_>,
        plain: Option<&PlainFrame<'_>>,
        origin: &[u8],
        queues: &[u8],
    ) {
        let target = self.routes.targets.get(id);
        let (address, form) = (target.address(), target.form());
        let envelope =
            Envelope { form, takes_headers: address.has(Address::HEADERS), origin, queues };
        let queued = match plain {
            Some(frame) if envelope.is_blank() => self
                .writer
                .reserve(address.slot(), frame.link_len(form))
                .map(|space| frame.write_to_link(form, space))
                .is_some(),
            _ => {
                self.wrap_if_shared(message);
                envelope.with_parts(message, |parts| {
                    push(&mut self.writer, &mut self.parcel, address.slot(), parts)
                })
            }
        };
        if !queued {
            self.counters.dropped.add(1);
        }
    }

    fn wrap_if_shared(&mut self, message: &Message<'_>) {
        if self.share && self.parcel.is_none() {
            self.parcel = self.writer.wrap(&[message.payload, END]);
        }
    }

    #[inline(never)]
    fn push_any(&mut self, id: TargetId, address: Address, message: &Message<'_>) -> bool {
        let message = &match redirect::shown(message) {
            // A stream must record only its own subjects, and must not acknowledge a delivery.
            Some(_) if address.is_recorder() => Message { reply: b"", ..*message },
            Some(shown) => shown,
            None => *message,
        };
        self.wrap_if_shared(message);
        let push =
            |parts: &[&[u8]]| push(&mut self.writer, &mut self.parcel, address.slot(), parts);
        if address.has(Address::LOCAL) {
            return frame::with_local_parts(message, push);
        }
        self.routes.targets.copy_sid(id, &mut self.text);
        frame::with_nats_parts(message, &self.text, address.has(Address::HEADERS), push)
    }
}

/// The last two parts are the payload and its end, which a parcel replaces.
fn push(writer: &mut Writer, parcel: &mut Option<Parcel>, slot: Slot, parts: &[&[u8]]) -> bool {
    match parcel {
        Some(parcel) => writer.push_shared(slot, &parts[..parts.len() - 2], parcel),
        None => writer.push(slot, parts),
    }
}
