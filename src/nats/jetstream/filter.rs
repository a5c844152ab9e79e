//! Takes out of a message's matches those that must not have a stream's request or answer.

use super::errors::ApiError;
use super::{foreign, is_jetstream, shown};
use crate::router::{Annotations, Ingress, Match, Matches, Message, TargetKind, is_inbox};

/// A shorter answer is no more of a burden to a link than any other message.
const LARGE_ANSWER_BYTES_MIN: usize = 1024;

pub(super) fn filter(matches: &mut Matches<'_>, message: &Message<'_>, ingress: &Ingress<'_>) {
    let Annotations { requester, recipient, revealed } = ingress.annotations;
    if shown(message).is_some() {
        if recipient.is_empty() {
            drop_readers(matches);
        }
        // The stream's server took this link's interest for that of someone who may have it.
        if let Some(link) = ingress.slot.filter(|_| matches.is_empty()) {
            matches.note_misdirected(link);
        }
    }
    if requester.is_restricted() && is_jetstream(message.label) {
        confine(matches, message, ingress);
    }
    if !message.reply.is_empty() {
        return;
    }
    // A local stream refuses its requester itself.
    if ingress.is_link() && !revealed.is_empty() {
        matches.substitute(ingress, |matches, to| {
            let mut may_receive = |label| matches.may_receive(to.slot(), label);
            let is_denied = may_receive(message.label) && !may_receive(revealed);
            is_denied.then(|| ApiError::DENIED.in_place_of(message))
        });
    }
    if ingress.is_recorder && message.content_bytes() >= LARGE_ANSWER_BYTES_MIN {
        matches.substitute(ingress, |matches, to| {
            Some(link_error(matches, to, message.content_bytes())?.in_place_of(message))
        });
    }
}

/// Users who may only read get no deliveries but those of their own consumers.
pub(crate) fn drop_readers(matches: &mut Matches<'_>) {
    matches.retain(|it| !it.user().only_reads());
}

/// Only labelcast's streams act with their requester's permissions. Whoever else subscribes to
/// `$JS`, a nats-server above all, gets a request of such a user only if it can do no harm.
fn confine(matches: &mut Matches<'_>, request: &Message<'_>, ingress: &Ingress<'_>) {
    let keeps_permissions = |it: Match<'_>| {
        it.kind() == TargetKind::Recorder || it.far_end.is_some_and(|peer| peer.is_labelcast)
    };
    if matches.iter().all(keeps_permissions) {
        return;
    }
    let client = ingress.slot.filter(|_| !ingress.is_link());
    let is_own_inbox = |subject: &[u8]| {
        is_inbox(subject) && client.is_none_or(|client| matches.may_receive(client, subject))
    };
    if ingress.annotations.requester.only_reads() || !foreign::is_harmless(request, is_own_inbox) {
        matches.retain(keeps_permissions);
        if matches.is_empty() {
            matches.deny();
        }
    }
}

/// A link that overflows is closed, and all who are behind it lose messages. So answers may
/// fill only half of its buffer.
fn link_error(matches: &Matches<'_>, to: Match<'_>, answer_bytes: usize) -> Option<ApiError> {
    let room = matches.backlog_bytes_max() / 2;
    if answer_bytes > room.min(to.far_end?.payload_bytes_max) {
        return Some(ApiError::TOO_LARGE);
    }
    (answer_bytes + matches.backlog_bytes(to.slot()) > room).then_some(ApiError::LINK_BEHIND)
}
