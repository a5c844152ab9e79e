//! Acts on what the far end of an established link sends.

use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;

use super::identity::Identity;
use super::imports::{Activity, Doubt, Imports, Link, outage};
use super::inlet::Inlet;
use super::interest::Peer;
use super::lines::{Backlog, Lines};
use super::twins::Sums;
use super::values::{Giver, LinkState, Taker};
use super::wire::{
    self, Delivery, Dialect, Discard, Fault, FetchLine, Operation, OwnedAnnouncement, OwnedPage,
    ResumeLine, ValuesEnd, ValuesPage,
};
use crate::client::{Counts, Gave, Replies, Stop};
use crate::label::PatternLimits;
use crate::nats::jetstream::stays_off_leaves;
use crate::nats::{self, SizeLimits};
use crate::position::{Origin, Position, is_numbering};
use crate::ring::{LossCause, Slot};
use crate::router::topology::Side;
use crate::router::{Audience, Ingress, LABELS_MAX, LossNotice, Message, Router, Walker};
use crate::sys::clock::Time;
use crate::sys::memory::equal_short;
use crate::sys::udp::wall_clock_ns;

/// What a peer last heard had been on its way for a while.
const TRANSIT_TIME: Duration = Duration::from_millis(100);
/// A link is not read while the control thread has this many of its batches.
const BATCHES_IN_FLIGHT_MAX: u32 = 4;
const ERROR_BYTES_MAX: usize = 512;

/// What a link has said that is for the control thread.
pub(crate) enum PeerEvent {
    Interest(OwnedAnnouncement),
    /// It wants what follows these positions, and of other feeds what came since a time.
    Resume {
        positions: Vec<Position>,
        since: Option<Time>,
        /// It is only to be told whether something was published since then.
        has_outstayed: bool,
    },
    Fetch(Box<FetchLine>),
    Page(Box<OwnedPage>),
    Info(Box<[u8]>),
    Error(String),
    /// The link goes on without the operation that had this fault.
    Discarded(Fault),
    /// Nothing follows it.
    Fault(Fault),
}

/// Messages that differ only in label, content and number, and where in the input each begins.
#[derive(Default)]
struct Batch<'a> {
    messages: ArrayVec<Message<'a>, LABELS_MAX>,
    starts: ArrayVec<usize, LABELS_MAX>,
    /// Where the last one ends.
    end: usize,
    /// The origin, the queue groups and the numbering.
    common: [&'a [u8]; 3],
    is_for_groups: bool,
}

impl<'a> Batch<'a> {
    #[inline]
    fn add(&mut self, delivery: Delivery<'a>, start: usize, end: usize) -> bool {
        let Delivery { message, origin, queues, is_for_groups } = delivery;
        let common = [origin, queues, message.origin.numbering];
        let differs = |(a, b): (&&[u8], &&[u8])| !equal_short(a, b);
        if self.messages.is_empty() {
            (self.common, self.is_for_groups) = (common, is_for_groups);
        } else if self.messages.is_full()
            || is_for_groups != self.is_for_groups
            || common.iter().zip(&self.common).any(differs)
        {
            return false;
        }
        self.messages.push(message);
        self.starts.push(start);
        self.end = end;
        true
    }
}

pub(crate) struct Session {
    link: Arc<Link>,
    dialect: Dialect,
    limits: SizeLimits,
    events: Vec<PeerEvent>,
    batches_in_flight: u32,
    discard: Option<(Discard, Fault)>,
    has_faulted: bool,
    backlog: Backlog,
    counts: Counts,
    activity: Activity,
    /// Both ends count a silence up to this, since their interest may take long to cross.
    opened_at: Time,
    /// When all that was queued for it had last been written.
    drained_at: Time,
    /// Whether its first lines of interest have been queued, until it has asked for a resume.
    is_introduced: Option<bool>,
    /// If it has replaced a link that was lost.
    doubt: Option<Doubt>,
    /// The last one that was found to be well formed.
    numbering: Vec<u8>,
    taker: Option<Taker>,
    giver: Option<Box<Giver>>,
}

impl Session {
    pub(crate) fn new(slot: Slot, peer: &Peer, identity: Identity, limits: SizeLimits) -> Self {
        let now = Time::now();
        Self {
            is_introduced: identity.takes_positions.then_some(false),
            link: Arc::new(Link { inlet: Inlet::new(slot, peer), peer: identity }),
            dialect: peer.dialect,
            limits,
            events: Vec::new(),
            batches_in_flight: 0,
            discard: None,
            has_faulted: false,
            backlog: Backlog::default(),
            counts: Counts::default(),
            activity: Activity { heard_at: now, ..Activity::default() },
            opened_at: now,
            drained_at: now,
            doubt: None,
            numbering: Vec::new(),
            taker: None,
            giver: None,
        }
    }

    pub(crate) fn take_counts(&mut self) -> Counts {
        std::mem::take(&mut self.counts)
    }

    /// Acts on as much of `input` as it can, and returns how many bytes that was. The caller then
    /// commits the router, and passes on the [events](Self::take_events).
    pub(crate) fn handle_bytes(
        &mut self,
        input: &[u8],
        (router, imports): (&mut Router, &mut Imports),
        replies: &mut Replies,
    ) -> (usize, Stop) {
        let (events, now) = (self.events.len(), router.time());
        self.activity.heard_at = now;
        let outcome = self.handle_operations(input, router, imports, replies);
        let discarded =
            self.events[events..].iter().filter(|it| matches!(it, PeerEvent::Discarded(_)));
        let (name, location) = (&self.link.peer.name, self.link.inlet.location);
        if let messages @ 1.. = discarded.count() as u64 {
            router.announce_from(&outage(name, Some(messages)), location);
        }
        // The members that missed them are behind this very link.
        if let messages @ 1.. = router.take_group_misses() {
            router.announce(&outage(name, Some(messages)));
        }
        outcome
    }

    fn handle_operations(
        &mut self,
        input: &[u8],
        router: &mut Router,
        imports: &mut Imports,
        replies: &mut Replies,
    ) -> (usize, Stop) {
        let (mut batch, mut used) = (Batch::default(), self.pass_discarded(input));
        while !self.has_faulted {
            if self.discard.is_some() {
                return (used, Stop::Incomplete);
            }
            let parsed = wire::parse(&input[used..], self.dialect, self.limits);
            if let Ok(Some((Operation::Message(delivery), length))) = parsed
                && !self.is_changing()
                && (self.is_excluded(&delivery.message) || batch.add(delivery, used, used + length))
            {
                used += length;
                continue;
            }
            if !batch.messages.is_empty() {
                if let Some(&unrouted) =
                    batch.starts.get(self.route(&batch, input, router, imports))
                {
                    return (unrouted, Stop::Waiting);
                }
                batch.messages.clear();
                batch.starts.clear();
                continue;
            }
            match parsed {
                // A request must not overtake the interest in its answer.
                Ok(Some((Operation::Message(_), _))) => return (used, Stop::Waiting),
                // A PONG promises that it is in force. The wait is for the control thread alone,
                // and never for a socket, so two servers cannot wait for each other.
                Ok(Some((Operation::Ping, _))) if self.is_changing() => {
                    return (used, Stop::Waiting);
                }
                Ok(Some((operation, length))) => {
                    self.handle(operation, &input[used..][..length], (router, imports), replies);
                    used += length;
                }
                Ok(None) => return (used, Stop::Incomplete),
                Err(fault) => match Discard::after(fault, &input[used..]) {
                    Some(discard) => {
                        self.discard = Some((discard, fault));
                        used += self.pass_discarded(&input[used..]);
                    }
                    None => self.fail(fault),
                },
            }
        }
        (input.len(), Stop::Incomplete)
    }

    /// Queues lines, which go out before any message that is routed to the link from now on.
    pub(crate) fn announce(&mut self, lines: &Lines, replies: &mut Replies) {
        self.backlog.push(lines, self.dialect, replies);
        self.is_introduced = self.is_introduced.and(Some(true));
    }

    /// Call after each flush, which may have written all. The peer is asked for a resume once it has
    /// this server's interest, since what it finds must match that.
    pub(crate) fn note_flushed(
        &mut self,
        is_drained: bool,
        now: Time,
        imports: &mut Imports,
        replies: &mut Replies,
    ) {
        if is_drained {
            self.drained_at = now;
        }
        self.activity.behind_since = (!is_drained).then_some(self.drained_at);
        if self.is_introduced == Some(true) && replies.len() == 0 {
            self.is_introduced = None;
            let (resume, doubt) = imports.resume_line(&self.link, self.opened_at);
            replies.push(&resume.line());
            self.doubt = doubt;
        }
        if let Some(taker) = self.taker.as_mut().filter(|_| self.is_introduced.is_none()) {
            taker.settle(|time| imports.has_decided(&self.link, time));
            taker.ask(now, replies);
        }
    }

    pub(crate) fn open(&mut self, imports: &mut Imports, now: Time) {
        imports.twins.open(&self.link, now);
        let Some(values) = imports.last_values() else { return };
        // A leaf would mostly give back what it had from here.
        let side = self.link.inlet.location.side();
        if side != Side::Down {
            let taker = self.taker.insert(Taker::new(values, side == Side::Up));
            (!self.link.peer.takes_positions).then(|| taker.finish());
        }
    }

    /// Whether last values wait for something here, so that it must be flushed again soon.
    #[inline]
    pub(crate) fn has_values_waiting(&self) -> bool {
        self.giver.as_ref().is_some_and(|giver| !giver.waits_for_peer())
            || self.taker.as_ref().is_some_and(Taker::has_more_to_ask)
    }

    /// Whether [`give_values`](Self::give_values) would get anywhere.
    pub(crate) fn can_give_values(
        &mut self,
        is_resuming: bool,
        walker: &Walker,
        limits: PatternLimits,
    ) -> bool {
        let (slot, is_busy) = (self.link.inlet.slot, is_resuming || self.is_changing());
        let link = LinkState {
            slot,
            is_to_leaf: self.link.inlet.location.side() == Side::Down,
            is_busy,
            drained_at: self.drained_at,
        };
        self.giver.as_mut().is_some_and(|giver| giver.prepare(&link, walker, limits))
    }

    pub(crate) fn give_values(&mut self, walker: &mut Walker, replies: &mut Replies) -> Gave {
        let link = self.link.inlet.slot;
        let gave = self.giver.as_mut().and_then(|giver| giver.give(link, walker, replies));
        self.giver.take_if(|_| gave.is_none());
        gave.unwrap_or(Gave::Enough)
    }

    pub(crate) fn close(&self, is_behind: bool, imports: &mut Imports) {
        let behind_since = self.activity.behind_since.or(is_behind.then_some(self.drained_at));
        imports.close(Arc::clone(&self.link), Activity { behind_since, ..self.activity });
    }

    /// Call after each write. Returns how many bytes wait that the peer itself has called for.
    pub(crate) fn note_written(&mut self, replies: &Replies) -> usize {
        self.backlog.note_written(replies)
    }

    /// What to send to the control thread, which must call for [`applied`](Self::applied).
    pub(crate) fn take_events(&mut self) -> Option<Vec<PeerEvent>> {
        (!self.events.is_empty()).then(|| {
            self.batches_in_flight += 1;
            std::mem::take(&mut self.events)
        })
    }

    /// Says that the oldest batch is in force.
    pub(crate) fn applied(&mut self) {
        self.batches_in_flight -= 1;
    }

    #[inline]
    pub(crate) fn is_changing(&self) -> bool {
        self.batches_in_flight > 0 || !self.events.is_empty()
    }

    pub(crate) fn wants_input(&self) -> bool {
        self.batches_in_flight < BATCHES_IN_FLIGHT_MAX && !self.has_faulted
    }

    /// Returns how much of `input` belongs to an operation that is being discarded.
    fn pass_discarded(&mut self, input: &[u8]) -> usize {
        let Some((mut discard, fault)) = self.discard.take() else { return 0 };
        let passed = discard.advance(input);
        match (passed, discard) {
            (Err(fault), _) => self.fail(fault),
            (_, Discard::Done) => self.events.push(PeerEvent::Discarded(fault)),
            (_, discard) => self.discard = Some((discard, fault)),
        }
        passed.unwrap_or_default()
    }

    fn fail(&mut self, fault: Fault) {
        self.events.push(PeerEvent::Fault(fault));
        self.has_faulted = true;
    }

    #[inline]
    fn is_excluded(&self, message: &Message<'_>) -> bool {
        self.dialect == Dialect::Leaf && stays_off_leaves(message.label)
    }

    /// Returns how many it took before the rings needed draining.
    fn route(
        &mut self,
        batch: &Batch<'_>,
        input: &[u8],
        router: &mut Router,
        imports: &mut Imports,
    ) -> usize {
        let (Batch { messages, common: [origin, queues, numbering], .. }, now) =
            (batch, router.time());
        if !numbering.is_empty() && **numbering != *self.numbering {
            if !self.link.peer.takes_positions || !is_numbering(numbering) {
                self.fail(Fault::BadPosition);
                return messages.len();
            }
            self.numbering = numbering.to_vec();
        }
        let (link, first) = (&self.link, &messages[0].origin);
        let ingress = link.inlet.ingress(origin, queues);
        let for_groups = Ingress { audience: Audience::Groups, ..ingress };
        if let Some(doubt) = self.doubt.as_ref().filter(|_| first.is_some() && !batch.is_for_groups)
        {
            imports.check_start((link, doubt), (first, true), router);
        }
        let taken = if !first.is_some() {
            self.activity.published_at = Some(now);
            router.route_from(messages, &ingress).count
        } else if batch.is_for_groups {
            router.route_from(messages, &for_groups).count
        } else if imports.admits(link, first, now) {
            let count = router.route_from(messages, &ingress).count;
            imports.note_routed(link, &messages[count - 1], now);
            count
        } else {
            // Of a cluster's twins only one serves queue groups, so for those this is no copy.
            let count = match self.dialect != Dialect::Leaf && !queues.is_empty() {
                true => router.route_from(messages, &for_groups).count,
                false => messages.len(),
            };
            let end = batch.starts.get(count).copied().unwrap_or(batch.end);
            imports.enqueue(link, first.feed(), &input[batch.starts[0]..end], now);
            count
        };
        self.counts.published += taken as u64;
        self.counts.add_bytes(&messages[..taken]);
        taken
    }

    fn handle(
        &mut self,
        operation: Operation<'_>,
        line: &[u8],
        (router, imports): (&mut Router, &mut Imports),
        replies: &mut Replies,
    ) {
        let (link, now) = (&self.link, router.time());
        match operation {
            // Not behind a barrier, or the lines of interest after it would wait there too.
            Operation::Ping => replies.push(nats::PONG),
            Operation::Interest(line) => self.events.push(PeerEvent::Interest(line.into())),
            Operation::Info(json) => self.events.push(PeerEvent::Info(json.into())),
            Operation::Error(text) => self.events.push(PeerEvent::Error(error_text(text))),
            Operation::Pong | Operation::Connect(_) | Operation::Ignored => {}
            Operation::Message(_) => unreachable!("messages are routed in batches"),
            _ if !link.peer.takes_positions => self.fail(Fault::UnknownOperation),
            Operation::Progress { position, received_ns } => {
                let origin = Origin { received_ns, ..position.origin() };
                if let Some(doubt) = &self.doubt {
                    imports.check_start((link, doubt), (&origin, false), router);
                }
                imports.enqueue(link, origin.feed(), line, now)
            }
            Operation::Loss(json) => {
                // A later release may have causes that this one has not.
                let notice = serde_json::from_slice::<LossNotice<'_>>(json);
                let notice = notice.unwrap_or_else(|_| outage(&link.peer.name, None));
                match notice.cause {
                    LossCause::Unkept => self.taker.iter_mut().for_each(Taker::repeat),
                    _ => imports.take_notice(link, (&notice, line), router),
                }
            }
            Operation::Resume(line) => {
                let heard_at = line
                    .silence
                    .map(|silence| self.opened_at.before(silence.saturating_add(TRANSIT_TIME)));
                // A peer that has started again is owed nothing.
                let unsent_since = imports.take_unsent_since(link).unwrap_or(Time::NEVER);
                let since = heard_at.map(|heard_at| heard_at.min(unsent_since));
                let ResumeLine { positions, has_outstayed, .. } = *line;
                self.events.push(PeerEvent::Resume { positions, since, has_outstayed });
            }
            Operation::Missed(feed) => imports.missed(link, feed, router),
            Operation::Resumed => {
                self.doubt.iter_mut().for_each(|doubt| doubt.end_resume(wall_clock_ns()));
                imports.resumed(link)
            }
            Operation::Fetch(line) => self.events.push(PeerEvent::Fetch(line)),
            Operation::Page(page) => self.events.push(PeerEvent::Page(page)),
            Operation::Last(_) if imports.last_values().is_none() => {
                replies.push(&ValuesPage { end: ValuesEnd::Whole, body: b"" }.frame())
            }
            Operation::Last(subjects) => self.giver = Some(Box::new(Giver::new(subjects, now))),
            Operation::More => self.giver.iter_mut().for_each(|giver| giver.allow_more()),
            Operation::Values(page) => {
                // The keeper must find the messages that came before these values.
                router.commit();
                imports.watch_seeds(link, now);
                let taken = self.taker.as_mut().map_or(Ok(()), |taker| taker.take(&page, now));
                taken.unwrap_or_else(|fault| self.fail(fault));
            }
            Operation::Sums(b"END") => imports.twins.note_clean_end(link),
            Operation::Sums(arguments) => match Sums::parse(arguments) {
                Some(sums) => imports.twins.take_sums(link, sums, now),
                None => self.fail(Fault::BadPosition),
            },
        }
    }
}

/// A peer's `-ERR`, cut short enough to keep and to log.
pub(crate) fn error_text(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(ERROR_BYTES_MAX)]).into_owned()
}

/// Tells a peer why its link is closed. `cause` has no line break.
pub(crate) fn error_line(cause: &str) -> Vec<u8> {
    format!("-ERR '{cause}'\r\n").into_bytes()
}
