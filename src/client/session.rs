//! Acts on what a client sends.

use arrayvec::ArrayVec;

use super::change::Change;
use super::denial::{self, Denial, denial, hides_reply};
use super::replies::Replies;
use super::request::Request;
use crate::label::{has_empty_segment, has_wildcard};
use crate::nats::{self, ConnectOptions, Operation, SizeLimits, Violation};
use crate::net::Peer;
use crate::ring::Slot;
use crate::router::{
    Annotations, Ingress, LABELS_MAX, Message, Permissions, Requester, Router, Subscribe,
    TargetKind, is_control,
};

/// A connection is not read while the control thread has this many of its batches.
const BATCHES_IN_FLIGHT_MAX: u32 = 4;
/// Past so many of a connection's denied publishes, only ever fewer are logged.
const DENIALS_LOGGED: u64 = 8;

/// Why a session took no more of its input.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// The rest is not a whole operation.
    Incomplete,
    /// The next operation must see the changes before it, or the rings need draining first. Offer
    /// it again in a later turn, once the session is not changing.
    Waiting,
    Violation(Violation),
}

#[derive(Default)]
pub(crate) struct Counts {
    pub(crate) published: u64,
    /// Their headers and payloads, with those of publishes that were refused.
    pub(crate) published_bytes: u64,
    /// Publishes that permissions refused.
    pub(crate) denied: u64,
}

impl Counts {
    pub(crate) fn add_bytes(&mut self, messages: &[Message<'_>]) {
        let bytes = messages.iter().map(Message::content_bytes);
        self.published_bytes += bytes.sum::<usize>() as u64;
    }
}

/// Publishes that are routed together, and where in the input each begins.
#[derive(Default)]
struct Batch<'a> {
    messages: ArrayVec<Message<'a>, LABELS_MAX>,
    starts: ArrayVec<usize, LABELS_MAX>,
}

pub(crate) struct Session {
    slot: Slot,
    limits: SizeLimits,
    options: ConnectOptions,
    peer: Peer,
    permissions: Permissions,
    /// How streams know it.
    requester: Box<[u8]>,
    changes: Vec<Change>,
    batches_in_flight: u32,
    counts: Counts,
    denials: u64,
    has_pinged: bool,
    /// It has subscribed without echo.
    shuns_echo: bool,
    /// An `INFO` that waits for that.
    info: Option<Box<[u8]>>,
}

impl Session {
    pub(crate) fn new(
        slot: Slot,
        peer: Peer,
        limits: SizeLimits,
        permissions: Permissions,
    ) -> Self {
        let (options, counts) = Default::default();
        Self {
            slot,
            limits,
            options,
            peer,
            requester: Requester::of_client(permissions.user.as_deref(), peer),
            permissions,
            changes: Vec::new(),
            batches_in_flight: 0,
            counts,
            denials: 0,
            has_pinged: false,
            shuns_echo: false,
            info: None,
        }
    }

    pub(crate) fn set_permissions(&mut self, permissions: Permissions) {
        self.requester = Requester::of_client(permissions.user.as_deref(), self.peer);
        self.permissions = permissions;
    }

    /// Client libraries take anything before their first `PONG` for a failure to connect.
    pub(crate) fn renew_info(&mut self, line: Vec<u8>, replies: &mut Replies) {
        if self.has_pinged { replies.push(&line) } else { self.info = Some(line.into()) }
    }

    pub(crate) fn take_counts(&mut self) -> Counts {
        std::mem::take(&mut self.counts)
    }

    /// Acts on as much of `input` as it can, and returns how many bytes that was. The caller then
    /// commits the router, and passes on the [changes](Self::take_changes).
    pub(crate) fn handle_bytes(
        &mut self,
        input: &[u8],
        router: &mut Router,
        replies: &mut Replies,
    ) -> (usize, Stop) {
        let (mut batch, mut used) = (Batch::default(), 0);
        let stop = loop {
            let parsed = nats::parse(&input[used..], self.limits);
            if let Ok(Some((Operation::Publish { message, is_hpub }, length))) = parsed
                && !batch.messages.is_full()
                && self.is_routine(&message, is_hpub, router)
            {
                batch.messages.push(message);
                batch.starts.push(used);
                used += length;
                continue;
            }
            if !batch.messages.is_empty() {
                match self.route(&batch.messages, false, router, replies) {
                    routed if routed < batch.messages.len() => {
                        return (batch.starts[routed], Stop::Waiting);
                    }
                    _ => batch.messages.clear(),
                }
                batch.starts.clear();
                continue;
            }
            match parsed {
                Ok(Some((operation, length))) => match self.handle(operation, router, replies) {
                    Ok(()) => used += length,
                    Err(stop) => break stop,
                },
                Ok(None) => break Stop::Incomplete,
                Err(violation) => break Stop::Violation(violation),
            }
        };
        match stop {
            // What is owed for earlier operations goes out before the error does.
            Stop::Violation(_) if self.is_changing() => (used, Stop::Waiting),
            stop => (used, stop),
        }
    }

    /// The changes to send to the control thread, which must call for [`applied`](Self::applied).
    pub(crate) fn take_changes(&mut self) -> Option<Vec<Change>> {
        (!self.changes.is_empty()).then(|| {
            self.batches_in_flight += 1;
            std::mem::take(&mut self.changes)
        })
    }

    /// Has it wait for one more call of [`applied`](Self::applied).
    pub(crate) fn prolong_change(&mut self) {
        self.batches_in_flight += 1;
    }

    /// Says that the oldest batch of changes is in force.
    pub(crate) fn applied(&mut self) {
        self.batches_in_flight -= 1;
    }

    /// Takes those of its outbox.
    pub(crate) fn add_changes(&mut self, changes: Vec<Change>) {
        self.changes.extend(changes);
    }

    pub(crate) fn is_changing(&self) -> bool {
        self.batches_in_flight > 0 || !self.changes.is_empty()
    }

    pub(crate) fn wants_input(&self) -> bool {
        self.batches_in_flight < BATCHES_IN_FLIGHT_MAX
    }

    /// Whether there is nothing to a publish but routing it, so that it can join a batch.
    #[inline]
    fn is_routine(&self, message: &Message<'_>, is_hpub: bool, router: &mut Router) -> bool {
        let ConnectOptions { verbose, pedantic, headers, .. } = self.options;
        let is_unchecked = self.permissions.publish.is_none() && message.reply.is_empty();
        !(verbose
            || self.is_changing()
            || is_hpub && !headers
            || is_control(message.label)
            || has_empty_segment(message.label)
            || pedantic && has_wildcard(message.label))
            && (is_unchecked
                || denial(message, &self.permissions, router).is_none()
                    && !hides_reply(message, &self.permissions, router))
    }

    fn handle(
        &mut self,
        operation: Operation<'_>,
        router: &mut Router,
        replies: &mut Replies,
    ) -> Result<(), Stop> {
        let ConnectOptions { verbose, headers, echo, .. } = self.options;
        match operation {
            Operation::Subscribe { subject, queue_group, sid } => {
                let (sid, subject, queue_group) =
                    (sid.into(), subject.into(), queue_group.map(Into::into));
                let request = Subscribe {
                    sid,
                    subject,
                    queue_group,
                    kind: TargetKind::Client,
                    headers,
                    echo,
                };
                self.shuns_echo |= !echo;
                self.changes.push(Change::Subscribe { request, verbose });
            }
            Operation::Unsubscribe { sid, after } => {
                self.changes.push(Change::Unsubscribe { sid: sid.into(), after, verbose });
            }
            Operation::Pong | Operation::Ignored => {}
            _ if self.is_changing() => return Err(Stop::Waiting),
            Operation::Publish { is_hpub: true, .. } if !headers => {
                return Err(Stop::Violation(Violation::HeadersNotAskedFor));
            }
            Operation::Publish { .. } if router.must_drain() => return Err(Stop::Waiting),
            Operation::Publish { message, .. } => self.publish(message, router, replies),
            Operation::Ping => {
                replies.barrier().extend_from_slice(nats::PONG);
                replies.push(&self.info.take().unwrap_or_default());
                self.has_pinged = true;
            }
            Operation::Connect { json } => {
                self.options = ConnectOptions::parse(json).map_err(Stop::Violation)?;
                if self.options.verbose {
                    replies.push(nats::OK);
                }
            }
        }
        Ok(())
    }

    /// A publish that is not routine.
    fn publish(&mut self, message: Message<'_>, router: &mut Router, replies: &mut Replies) {
        let (is_request, reaches_nobody) =
            (is_control(message.label), has_empty_segment(message.label));
        if self.options.pedantic && (reaches_nobody || has_wildcard(message.label)) {
            replies.push(nats::INVALID_PUBLISH_SUBJECT);
        }
        if let Some(denial) = denial(&message, &self.permissions, router) {
            self.counts.add_bytes(&[message]);
            return self.deny(denial, replies);
        }
        if self.options.verbose {
            replies.push(nats::OK);
        }
        if is_request {
            self.changes
                .push(Change::Request(Box::new(Request::new(&message, self.options.headers))));
        } else if reaches_nobody {
            self.note_unwanted(&message);
        } else {
            let hides_reply = hides_reply(&message, &self.permissions, router);
            self.route(&[message], hides_reply, router, replies);
        }
    }

    /// Returns how many it routed before the rings needed draining, which is at least one.
    fn route(
        &mut self,
        messages: &[Message<'_>],
        hides_reply: bool,
        router: &mut Router,
        replies: &mut Replies,
    ) -> usize {
        let annotations =
            Annotations { requester: Requester(&self.requester), ..Annotations::NONE };
        let ingress = Ingress {
            slot: Some(self.slot),
            annotations,
            hides_reply,
            shuns_echo: self.shuns_echo,
            ..Ingress::ENGINE
        };
        let routed = router.route_from(messages, &ingress);
        for index in routed.denied() {
            let denial = if hides_reply { denial::of_reply } else { denial::of_label };
            self.deny(denial(&messages[index]), replies);
        }
        if self.options.no_responders {
            let unwanted = (0..routed.count).filter(|&index| !routed.was_wanted(index));
            unwanted.for_each(|index| self.note_unwanted(&messages[index]));
        }
        self.counts.published += routed.count as u64;
        self.counts.add_bytes(&messages[..routed.count]);
        routed.count
    }

    fn deny(&mut self, (action, subject): Denial<'_>, replies: &mut Replies) {
        self.counts.denied += 1;
        self.denials += 1;
        // Each holds the client up, and one that is denied for long says nothing new.
        if self.denials <= DENIALS_LOGGED || self.denials.is_power_of_two() {
            let is_reply = action == denial::OF_REPLY;
            self.changes.push(Change::Denied { subject: subject.into(), is_reply });
        }
        replies.push(&nats::permissions_violation(action, subject, None));
    }

    fn note_unwanted(&mut self, message: &Message<'_>) {
        if self.options.no_responders && !message.reply.is_empty() {
            self.changes.push(Change::NoResponders { reply: message.reply.into() });
        }
    }
}
