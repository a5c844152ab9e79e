//! What every server must know of JetStream, whether or not it has streams of its own: clients and
//! links carry the requests, answers and deliveries of other servers' streams.

mod errors;
mod filter;
mod foreign;

pub(crate) use errors::{NOT_RECORDED, takes_refusal};
#[cfg(feature = "streams")]
pub(crate) use filter::drop_readers;

use crate::label::{has_empty_segment, has_wildcard};
use crate::router::{GATEWAY_PREFIX, Hooks, Message, Requester};

/// How the router learns of all this.
pub(crate) const HOOKS: Hooks = Hooks {
    filter: filter::filter,
    shown,
    revealed_label: foreign::revealed_label,
    needs_requester,
    stays_off_leaves,
    overflow_answer: |request| takes_refusal(request).then_some(NOT_RECORDED),
};

/// The key in a stream's metadata that has it store positions.
pub(crate) const POSITIONS_KEY: &str = "labelcast.positions";
/// Begins the reply subject of a stream's delivery.
pub(crate) const ACK_PREFIX: &[u8] = b"$JS.ACK.";
/// Names, which may hold an `@` too, all come before this many dots.
const ACK_DOTS: usize = 8;

#[inline]
pub(crate) fn is_jetstream(subject: &[u8]) -> bool {
    subject.starts_with(b"$JS.")
}

/// Whether it may name a stream or a consumer. A name becomes one token of a request's subject, so
/// this keeps it from changing the request.
pub(crate) fn is_name(name: &str) -> bool {
    let is_forbidden = |c: char| c.is_whitespace() || c.is_control() || ".*>/\\".contains(c);
    (1..=255).contains(&name.len()) && !name.contains(is_forbidden)
}

/// Whether a subject is JetStream's own. A hub closes a leaf link that shows interest in one.
#[inline]
pub(crate) fn stays_off_leaves(subject: &[u8]) -> bool {
    // A hub looks past the 19 bytes that mark a reply through a gateway.
    let subject = if subject.starts_with(GATEWAY_PREFIX) {
        subject.get(19..).unwrap_or(subject)
    } else {
        subject
    };
    let Some(name) = subject.strip_prefix(b"$") else { return false };
    name.starts_with(b"JS.API.") || name.starts_with(b"KV.") || name.starts_with(b"OBJ.")
}

/// Whether a stream would read a publish's label as a filter, and purge or tell of its matches.
pub(crate) fn takes_label_as_filter(message: &Message<'_>) -> bool {
    let has = |name| message.fields(name).next().is_some();
    !message.headers.is_empty()
        && has_wildcard(message.label)
        && (has("Nats-Rollup") || has("Nats-Expected-Last-Subject-Sequence"))
}

/// The API wants to know every requester. Anything else that a stream gets needs only those whose
/// permissions limit what it may do for them.
fn needs_requester(message: &Message<'_>, requester: Requester<'_>) -> bool {
    if message.label.starts_with(b"$JS.API.") {
        return !requester.0.is_empty();
    }
    let is_plain = message.reply.is_empty() && message.headers.is_empty();
    (!is_plain || is_jetstream(message.label)) && requester.is_restricted()
}

/// The message as a client sees it, if it is a stream's delivery.
///
/// A delivery is routed by an inbox, and shows the label under which it was stored. As between
/// nats-servers, that label travels at the end of the reply subject: `$JS.ACK.…@STORED`. No client
/// may publish with such a reply.
#[inline]
pub(crate) fn shown<'a>(message: &Message<'a>) -> Option<Message<'a>> {
    let whole = Some(message.reply).filter(|reply| reply.starts_with(ACK_PREFIX))?;
    let last_dot = memchr::memchr_iter(b'.', whole).nth(ACK_DOTS - 1)?;
    let at = last_dot + memchr::memchr(b'@', &whole[last_dot..])?;
    let (reply, label) = (&whole[..at], &whole[at + 1..]);
    (!has_empty_segment(label)).then_some(Message { label, reply, ..*message })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn show(reply: &str) -> Option<Message<'_>> {
        shown(&Message::new("inbox", b"").with_reply(reply))
    }

    #[test]
    fn names_and_labels_may_hold_the_separator() {
        let expected = Message::new("to.a@b", b"").with_reply("$JS.ACK.s@.c@.1.2.3.4.5");
        assert_eq!(show("$JS.ACK.s@.c@.1.2.3.4.5@to.a@b"), Some(expected));
    }

    #[test]
    fn other_replies_are_left_alone() {
        for reply in ["", "a@b", "$JS.ACK.s@a", "$JS.ACK.s.c.1.2.3.4.5", "$JS.ACK.s.c.1.2.3.4.5@"] {
            assert_eq!(show(reply), None, "{reply}");
        }
    }
}
