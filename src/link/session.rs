//! Acts on what the far end of an established link sends.

use arrayvec::ArrayVec;

use super::interest::Peer;
use super::lines::{Backlog, Lines};
use super::wire::{self, Delivery, Dialect, Discard, Fault, Operation, OwnedAnnouncement};
use crate::client::{Counts, Replies, Stop};
use crate::nats::jetstream::stays_off_leaves;
use crate::nats::{self, SizeLimits};
use crate::ring::Slot;
use crate::router::topology::Location;
use crate::router::{Annotations, Ingress, LABELS_MAX, Message, Router};

/// A link is not read while the control thread has this many of its batches.
const BATCHES_IN_FLIGHT_MAX: u32 = 4;
const ERROR_BYTES_MAX: usize = 512;

/// What a link has said that is for the control thread.
pub(crate) enum PeerEvent {
    Interest(OwnedAnnouncement),
    Info(Box<[u8]>),
    Error(String),
    /// The link goes on without the operation that had this fault.
    Discarded(Fault),
    /// Nothing follows it.
    Fault(Fault),
}

/// Messages with one origin and one list of groups, and where in the input each begins.
#[derive(Default)]
struct Batch<'a> {
    messages: ArrayVec<Message<'a>, LABELS_MAX>,
    starts: ArrayVec<usize, LABELS_MAX>,
    origin: &'a [u8],
    queues: &'a [u8],
}

impl<'a> Batch<'a> {
    #[inline]
    fn add(&mut self, Delivery { message, origin, queues }: Delivery<'a>, start: usize) -> bool {
        // Most have neither, and comparing two empty slices is still a call.
        let is_bare = origin.len() + queues.len() + self.origin.len() + self.queues.len() == 0;
        if self.messages.is_empty() {
            (self.origin, self.queues) = (origin, queues);
        } else if self.messages.is_full()
            || !is_bare && (origin, queues) != (self.origin, self.queues)
        {
            return false;
        }
        self.messages.push(message);
        self.starts.push(start);
        true
    }
}

pub(crate) struct Session {
    slot: Slot,
    dialect: Dialect,
    location: Location,
    /// A leaf link's far cluster, which is the origin of all that comes over it.
    cluster: Box<[u8]>,
    is_labelcast: bool,
    limits: SizeLimits,
    events: Vec<PeerEvent>,
    batches_in_flight: u32,
    discard: Option<(Discard, Fault)>,
    has_faulted: bool,
    backlog: Backlog,
    counts: Counts,
}

impl Session {
    pub(crate) fn new(slot: Slot, peer: &Peer, limits: SizeLimits) -> Self {
        Self {
            slot,
            dialect: peer.dialect,
            location: peer.location(slot),
            cluster: peer.cluster.clone(),
            is_labelcast: peer.takes_patterns,
            limits,
            events: Vec::new(),
            batches_in_flight: 0,
            discard: None,
            has_faulted: false,
            backlog: Backlog::default(),
            counts: Counts::default(),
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
        router: &mut Router,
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
                && (self.is_excluded(&delivery.message) || batch.add(delivery, used))
            {
                used += length;
                continue;
            }
            if !batch.messages.is_empty() {
                if let Some(&unrouted) = batch.starts.get(self.route(&batch, router)) {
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
                    self.handle(operation, replies);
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

    /// Returns how many it routed before the rings needed draining.
    fn route(&mut self, batch: &Batch<'_>, router: &mut Router) -> usize {
        let (location, origin) = match self.dialect {
            Dialect::Leaf => (self.location, &*self.cluster),
            _ => (Location::route(batch.origin), batch.origin),
        };
        let (slot, queues) = (Some(self.slot), batch.queues);
        let is_foreign = !self.is_labelcast;
        let annotations = Annotations::read(if is_foreign { b"" } else { queues });
        let ingress = Ingress {
            slot,
            location,
            origin,
            queues,
            annotations,
            is_foreign,
            is_trusted: !is_foreign,
            ..Ingress::ENGINE
        };
        let routed = router.route_from(&batch.messages, &ingress).count;
        self.counts.published += routed as u64;
        self.counts.add_bytes(&batch.messages[..routed]);
        routed
    }

    fn handle(&mut self, operation: Operation<'_>, replies: &mut Replies) {
        match operation {
            // Not behind a barrier, or the lines of interest after it would wait there too.
            Operation::Ping => replies.push(nats::PONG),
            Operation::Interest(line) => self.events.push(PeerEvent::Interest(line.into())),
            Operation::Info(json) => self.events.push(PeerEvent::Info(json.into())),
            Operation::Error(text) => self.events.push(PeerEvent::Error(error_text(text))),
            Operation::Pong | Operation::Connect(_) | Operation::Ignored => {}
            Operation::Message(_) => unreachable!("messages are routed in batches"),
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
