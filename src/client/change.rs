//! What a connection asks of the control thread.

use super::Refusal;
use super::replies::Replies;
use super::request::Request;
use crate::label::ShortBytes;
use crate::nats;
use crate::ring::Slot;
use crate::router::{Message, Registry, Subscribe, SubscribeError, asks_for_screen, frame};

#[derive(Debug)]
pub(crate) enum Change {
    Subscribe {
        request: Subscribe,
        verbose: bool,
    },
    Unsubscribe {
        sid: ShortBytes,
        after: u64,
        verbose: bool,
    },
    Request(Box<Request>),
    /// Last values count towards an `UNSUB` limit too.
    GaveValues {
        sid: ShortBytes,
        values: u64,
    },
    /// The outbox has counted a subscription's messages up to its limit.
    Spent {
        sid: ShortBytes,
    },
    /// Nobody took a message with this reply subject.
    NoResponders {
        reply: Box<[u8]>,
    },
    /// Permissions have refused a publish, which only the control thread may log.
    Denied {
        subject: Box<[u8]>,
        is_reply: bool,
    },
}

impl Change {
    /// Whether it may ask for last values or an interval.
    pub(crate) fn may_ask_for_screen(&self) -> bool {
        match self {
            Self::Subscribe { request, .. } => asks_for_screen(&request.subject),
            Self::Request(request) => request.may_ask_for_screen(),
            _ => false,
        }
    }

    /// Makes the change, and adds what the client is to be told once it is in force.
    pub(crate) fn apply(
        self,
        registry: &mut Registry,
        slot: Slot,
        replies: &mut Replies,
    ) -> Result<(), Refusal> {
        let verbose = match self {
            Self::Subscribe { request, verbose } => {
                if let Err(refusal) = registry.subscribe(slot, &request) {
                    let Subscribe { subject, queue_group, .. } = &request;
                    match refusal {
                        SubscribeError::Subject
                        | SubscribeError::ReservedGroup
                        | SubscribeError::Pattern(_)
                        | SubscribeError::Interval(_)
                        | SubscribeError::GroupedScreen
                        | SubscribeError::Wildcards(_) => replies.push(nats::INVALID_SUBJECT),
                        SubscribeError::NotPermitted | SubscribeError::PartlyPermitted(_) => {
                            replies.push(&nats::permissions_violation(
                                "Subscription to",
                                subject,
                                queue_group.as_deref(),
                            ));
                        }
                        SubscribeError::NoLastValues => {
                            replies.push(&nats::refused_subscription(subject, &refusal));
                        }
                        _ => replies.push(nats::TOO_MANY_SUBSCRIPTIONS),
                    }
                    return Err(Refusal::of_subscription(subject, refusal));
                }
                verbose
            }
            Self::Unsubscribe { sid, after, verbose } => {
                registry.unsubscribe(slot, &sid, after);
                verbose
            }
            Self::GaveValues { sid, values } => {
                registry.count_values(slot, &sid, values);
                false
            }
            Self::Spent { sid } => {
                registry.end_spent_screen(slot, sid);
                false
            }
            Self::Request(request) => return request.serve(registry, slot, replies),
            Self::NoResponders { reply } => {
                let status = Message::plain(&reply, b"").with_headers(nats::NO_RESPONDERS);
                answer(registry, slot, &status, replies);
                false
            }
            Self::Denied { .. } => false,
        };
        replies.orders.extend(registry.take_orders());
        if verbose {
            replies.push(nats::OK);
        }
        Ok(())
    }
}

/// Gives a message to one of this client's own subscriptions, and to nobody else.
pub(super) fn answer(
    registry: &mut Registry,
    slot: Slot,
    message: &Message<'_>,
    replies: &mut Replies,
) {
    if let Some(sid) = registry.claim_answer(slot, message.label) {
        frame::write_nats(replies.barrier(), message, &sid, true);
    }
}
