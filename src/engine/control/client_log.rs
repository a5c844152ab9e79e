//! What is logged about clients. Every line says which client, and whose.

use std::borrow::Cow;

use crate::client::{Change, ClientStats, Refusal};

/// A macro, because the log limits lines by call site.
macro_rules! log {
    ($level:ident, $client:expr, $($rest:tt)+) => {
        tracing::$level!(peer = %$client.peer, name = $client.name, user = $client.user, cid = $client.id, $($rest)+)
    };
}

pub(super) fn arrival(client: &ClientStats) {
    let (lang, version, tls, websocket) =
        (&client.lang, &client.version, client.is_encrypted, client.is_websocket);
    log!(debug, client, lang, version, tls, websocket, "a client connected");
}

/// For one that has left by itself.
pub(super) fn departure(client: &ClientStats) {
    let (lost, denied) = (client.lost(), client.traffic.denied.get());
    if lost + denied > 0 {
        log!(
            info,
            client,
            lost,
            denied,
            "a client left that had lost messages, or was denied publishes"
        );
    } else {
        log!(debug, client, delivered = client.delivered(), "a client left");
    }
}

pub(super) fn closing(client: &ClientStats, cause: &str) {
    log!(warn, client, "closed a client: {cause}");
}

/// The log limits lines by call site, and a crowd of other closings must not hide these.
pub(super) fn revocation(client: &ClientStats, cause: &str) {
    log!(warn, client, "closed a client: {cause}");
}

pub(super) fn change(client: &ClientStats, change: &Change) {
    match change {
        Change::Subscribe { request, .. } => {
            let group = || request.queue_group.as_deref().map(|group| text(group).into_owned());
            log!(
                debug,
                client,
                subject = &*text(&request.subject),
                sid = &*text(&request.sid),
                group = group(),
                "a client subscribes"
            );
        }
        Change::Unsubscribe { sid, after, .. } => {
            log!(
                debug,
                client,
                sid = &*text(sid),
                after = (*after > 0).then_some(after),
                "a client unsubscribes"
            );
        }
        Change::Request(request) => {
            let [subject, queue, body] = request.parts();
            log!(
                debug,
                client,
                subject = &*text(subject),
                queue = &*text(queue),
                patterns = &*text(body),
                "a client makes a tagged request"
            );
        }
        Change::Denied { subject, is_reply } => {
            let cause = match is_reply {
                true => {
                    "its reply subject is reserved, or is not this user's; use an inbox that it may subscribe to"
                }
                false => "this user may not publish there; allow the subject in its publish rules",
            };
            log!(warn, client, subject = &*text(subject), "refused a PUB: {cause}");
        }
        _ => {}
    }
}

/// An `-ERR` has a fixed text, so only the log can name the cause of a `SUB`'s.
pub(super) fn refusal(client: &ClientStats, Refusal { subject, cause, .. }: &Refusal) {
    match subject {
        Some(subject) => log!(warn, client, subject, "refused a SUB: {cause}"),
        None => log!(warn, client, "refused a tagged request: {cause}"),
    }
}

/// No more than a line of the log has room for.
fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&bytes[..bytes.len().min(1024)])
}
