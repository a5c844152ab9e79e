//! Acts on what a client sends.

use std::sync::Arc;

use arrayvec::ArrayVec;

use super::change::Change;
use super::replies::Replies;
use super::request::Request;
use crate::label::{has_empty_segment, has_wildcard};
use crate::nats::{self, ConnectOptions, Operation, SizeLimits, Violation};
use crate::ring::Slot;
use crate::router::{Format, LABELS_MAX, Message, Router, Rules, Subscribe, is_control};

/// A connection is not read while the control thread has this many of its batches.
const BATCHES_IN_FLIGHT_MAX: u32 = 4;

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
    /// Publishes that permissions refused.
    pub(crate) denied: u64,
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
    /// What it may publish.
    rules: Option<Arc<Rules>>,
    changes: Vec<Change>,
    batches_in_flight: u32,
    counts: Counts,
    has_pinged: bool,
    /// An `INFO` that waits for that.
    info: Option<Box<[u8]>>,
}

impl Session {
    pub(crate) fn new(slot: Slot, limits: SizeLimits, rules: Option<Arc<Rules>>) -> Self {
        let (options, counts) = Default::default();
        Self {
            slot,
            limits,
            options,
            rules,
            changes: Vec::new(),
            batches_in_flight: 0,
            counts,
            has_pinged: false,
            info: None,
        }
    }

    pub(crate) fn set_rules(&mut self, rules: Option<Arc<Rules>>) {
        self.rules = rules;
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
                match self.route(&batch.messages, router) {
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

    /// Says that the oldest batch of changes is in force.
    pub(crate) fn applied(&mut self) {
        self.batches_in_flight -= 1;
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
        !(verbose
            || self.is_changing()
            || is_hpub && !headers
            || is_control(message.label)
            || has_empty_segment(message.label)
            || pedantic && has_wildcard(message.label)
            || is_reserved_reply(message.reply))
            && self.may_publish(message, router)
    }

    #[inline]
    fn may_publish(&self, message: &Message<'_>, router: &mut Router) -> bool {
        self.rules.as_ref().is_none_or(|rules| router.permits(rules, message.label))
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
                let request =
                    Subscribe { sid, subject, queue_group, format: Format::Nats { headers }, echo };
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
        // A request is checked under its action's name, which the control thread works out.
        let denial = if !is_request && !self.may_publish(&message, router) {
            Some(("Publish to", message.label))
        } else {
            is_reserved_reply(message.reply).then_some(("Publish with Reply of", message.reply))
        };
        if let Some((action, subject)) = denial {
            self.counts.denied += 1;
            return replies.push(&nats::permissions_violation(action, subject, None));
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
            self.route(&[message], router);
        }
    }

    /// Returns how many it routed before the rings needed draining, which is at least one.
    fn route(&mut self, messages: &[Message<'_>], router: &mut Router) -> usize {
        let routed = router.route(messages, Some(self.slot));
        if self.options.no_responders {
            let unwanted = (0..routed.count).filter(|&index| !routed.was_wanted(index));
            unwanted.for_each(|index| self.note_unwanted(&messages[index]));
        }
        self.counts.published += routed.count as u64;
        routed.count
    }

    fn note_unwanted(&mut self, message: &Message<'_>) {
        if self.options.no_responders && !message.reply.is_empty() {
            self.changes.push(Change::NoResponders { reply: message.reply.into() });
        }
    }
}

/// NATS keeps these for the acknowledgements of streams, and for replies that cross accounts and
/// gateways.
#[inline]
fn is_reserved_reply(reply: &[u8]) -> bool {
    reply.starts_with(b"_R_.")
        || matches!(reply.strip_prefix(b"$JS.ACK."), Some([_, ..]))
        || matches!(reply.strip_prefix(b"_GR_."), Some([_, ..]))
}
