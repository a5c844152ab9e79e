//! Which publishes a user's permissions refuse.

use crate::nats::jetstream::{ACK_PREFIX, is_jetstream, takes_label_as_filter};
use crate::router::{GATEWAY_PREFIX, Message, Permissions, Router, Rules, is_control, is_inbox};

/// What was refused, in the words of the `-ERR`, and its subject.
pub(super) type Denial<'a> = (&'static str, &'a [u8]);

pub(super) const OF_REPLY: &str = "Publish with Reply of";

#[inline]
pub(super) fn denial<'a>(
    message: &Message<'a>,
    permissions: &Permissions,
    router: &mut Router,
) -> Option<Denial<'a>> {
    // A tagged request is checked under its action's name, which the control thread works out, and
    // is answered on its own connection.
    let rules = permissions.publish.as_deref().filter(|_| !is_control(message.label));
    if rules.is_some_and(|rules| !may_publish(message, rules, router)) {
        return Some(of_label(message));
    }
    // A nats-server publishes a message's trace wherever this header says.
    let mut traces = message.fields("Nats-Trace-Dest");
    if rules.is_some()
        && let Some(to) = traces.find(|to| !may_direct(to, permissions, router))
    {
        return Some(("Publish to", to));
    }
    is_reserved_reply(message.reply).then(|| of_reply(message))
}

pub(super) fn of_label<'a>(message: &Message<'a>) -> Denial<'a> {
    ("Publish to", message.label)
}

pub(super) fn of_reply<'a>(message: &Message<'a>) -> Denial<'a> {
    (OF_REPLY, message.reply)
}

fn may_publish(message: &Message<'_>, rules: &Rules, router: &mut Router) -> bool {
    router.permits(rules, message.label)
        && (!takes_label_as_filter(message) || rules.permit_all(message.label))
}

/// Whether no subscriber may be shown the reply subject. A service answers wherever a request says,
/// so the user could publish there by way of it. JetStream's filter guards what goes to `$JS`.
#[inline]
pub(super) fn hides_reply(
    &Message { label, reply, .. }: &Message<'_>,
    permissions: &Permissions,
    router: &mut Router,
) -> bool {
    !(reply.is_empty()
        || permissions.publish.is_none()
        || is_jetstream(label)
        || may_direct(reply, permissions, router))
}

/// Whether the user may have others publish to a subject.
fn may_direct(subject: &[u8], permissions: &Permissions, router: &mut Router) -> bool {
    let mut permits = |rules: Option<&Rules>| rules.is_none_or(|it| router.permits(it, subject));
    is_inbox(subject) && permits(permissions.subscribe.as_deref())
        || permits(permissions.publish.as_deref())
}

/// NATS keeps these for the acknowledgements of streams, and for replies that cross accounts and
/// gateways.
#[inline]
fn is_reserved_reply(reply: &[u8]) -> bool {
    reply.starts_with(b"_R_.")
        || matches!(reply.strip_prefix(ACK_PREFIX), Some([_, ..]))
        || matches!(reply.strip_prefix(GATEWAY_PREFIX), Some([_, ..]))
}
