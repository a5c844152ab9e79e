//! What the router must ask about the requests and answers of a server's own services.
//!
//! Each hook says which messages it is called for. An ordinary message from a feed or a client
//! reaches none of them. They run on the thread that routes, and must not wait.

use std::borrow::Cow;

use super::fanout::{Ingress, Matches};
use super::message::Message;
use super::requester::Requester;
use super::subjects::{GATEWAY_PREFIX, is_system};

pub(crate) struct Hooks {
    /// Takes out the matches that must not have a message. Called if its label or its reply
    /// subject is a system subject, if it has a recipient or may reveal a label, or if a recorder
    /// sent it. A short message without a reply subject or headers may go unfiltered to its only
    /// match, if that is a client without rules, unless it is a restricted user's system subject.
    pub(crate) filter: fn(&mut Matches<'_>, &Message<'_>, &Ingress<'_>),
    /// The message as clients see it, if that is under another label than the one that routes it.
    /// Called if its reply subject is a system subject.
    pub(crate) shown: for<'a> fn(&Message<'a>) -> Option<Message<'a>>,
    /// The label of the message that an answer reveals, or nothing. Called for what a foreign
    /// peer, which writes no annotations, sends to an inbox.
    pub(crate) revealed_label: for<'a> fn(&Message<'a>) -> Cow<'a, [u8]>,
    /// Whether a recorder, here or behind a link, must be told who sent a message. Called if it
    /// has a system subject, a reply subject or headers.
    pub(crate) needs_requester: fn(&Message<'_>, Requester<'_>) -> bool,
    /// Whether a label must not be sent over a leaf link. Called for system and gateway subjects.
    pub(crate) stays_off_leaves: fn(&[u8]) -> bool,
    /// The payload that answers a request for which a recorder had no room.
    pub(crate) overflow_answer: fn(&Message<'_>) -> Option<&'static [u8]>,
}

impl Hooks {
    #[inline]
    pub(super) fn shown<'a>(&self, message: &Message<'a>) -> Option<Message<'a>> {
        if is_system(message.reply) { (self.shown)(message) } else { None }
    }

    #[inline]
    pub(super) fn needs_requester(&self, message: &Message<'_>, ingress: &Ingress<'_>) -> bool {
        (message.reply.len() + message.headers.len() > 0 || is_system(message.label))
            && (self.needs_requester)(message, ingress.annotations.requester)
    }

    #[inline]
    pub(super) fn stays_off_leaves(&self, label: &[u8]) -> bool {
        (is_system(label) || label.starts_with(GATEWAY_PREFIX)) && (self.stays_off_leaves)(label)
    }
}
