//! What must be read of the requests to, and the answers from, a nats-server's streams, which know
//! nothing of this server's users.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::router::Message;

/// The stored message's label, if this is a nats-server's answer to a get. Otherwise nothing.
pub(super) fn revealed_label<'a>(answer: &Message<'a>) -> Cow<'a, [u8]> {
    // A direct get's own headers follow those that were stored.
    let direct = answer.fields("Nats-Subject").last().map(Cow::Borrowed);
    let label = direct.or_else(|| label_in_json(answer.payload)).unwrap_or_default();
    // An annotation is one field of a line.
    if label.iter().any(|byte| b" \t\r\n".contains(byte)) { Cow::default() } else { label }
}

fn label_in_json(payload: &[u8]) -> Option<Cow<'_, [u8]>> {
    #[derive(Deserialize)]
    struct Answer {
        message: Stored,
    }
    #[derive(Deserialize)]
    struct Stored {
        subject: String,
    }

    if !payload.starts_with(br#"{"type":"io.nats.jetstream.api.v1.stream_msg_get_response""#) {
        return None;
    }
    let answer: Answer = serde_json::from_slice(payload).ok()?;
    Some(answer.message.subject.into_bytes().into())
}

/// Whether a nats-server that serves this request sends nothing but to subjects that pass
/// `is_safe`, and copies no message from one subject to another.
pub(super) fn is_harmless(request: &Message<'_>, mut is_safe: impl FnMut(&[u8]) -> bool) -> bool {
    const COPYING_KEYS: [&str; 4] = ["MIRROR", "REPUBLISH", "SOURCES", "SUBJECT_TRANSFORM"];
    // A domain's name may come before `API`.
    let tokens = || request.label.split(|&byte| byte == b'.');
    let verbs = tokens().zip(tokens().skip(1)).take(4);
    if verbs
        .into_iter()
        .any(|verb| matches!(verb, (b"STREAM", b"SNAPSHOT" | b"RESTORE" | b"TEMPLATE")))
        || !(request.reply.is_empty() || is_safe(request.reply))
    {
        return false;
    }
    // Go ignores the case of keys and merges repeats, so this looks at every string of the body.
    let mut rest = request.payload;
    while let Some(quote) = memchr::memchr(b'"', rest) {
        let Some((text, after)) = leading::<String>(&rest[quote..]) else { return false };
        rest = after;
        let Some(value) = after.trim_ascii_start().strip_prefix(b":") else { continue };
        let is_allowed = match &*text.to_uppercase() {
            "DELIVER_SUBJECT" => leading::<Option<String>>(value).is_some_and(|(subject, _)| {
                subject.is_none_or(|it| it.is_empty() || is_safe(it.as_bytes()))
            }),
            key if COPYING_KEYS.contains(&key) => leading::<Option<[(); 0]>>(value).is_some(),
            _ => true,
        };
        if !is_allowed {
            return false;
        }
    }
    true
}

/// The JSON value at the start of a text, and what follows it.
fn leading<T: DeserializeOwned>(json: &[u8]) -> Option<(T, &[u8])> {
    let mut values = serde_json::Deserializer::from_slice(json).into_iter();
    let value = values.next()?.ok()?;
    Some((value, &json[values.byte_offset()..]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::router::is_inbox;

    #[test]
    fn a_harmful_key_is_found_however_it_is_spelt() {
        let is_safe = |body: &str| {
            let request = Message::new("$JS.API.CONSUMER.CREATE.S", body.as_bytes());
            is_harmless(&request.with_reply("_INBOX.1"), is_inbox)
        };
        for body in [
            "",
            "5",
            "{}",
            r#"{"config":{"deliver_subject":"_INBOX.2","a":[{}]}}"#,
            r#"{"sources":[],"mirror":null,"name":"mirror"}"#,
        ] {
            assert!(is_safe(body), "{body}");
        }
        for body in [
            r#"{"config":{"deliver_subject":"px"}}"#,
            r#"{"Config":{"DELIVER_ſUBJECT":"px"}}"#,
            r#"{"config":{"deliver_\u0073ubject":"px"},"config":{}}"#,
            r#"{"config":{"deliver_subject":"px","deliver_subject":null}}"#,
            r#"{"config":{"deliver_subject" : "px"}"#,
            r#"{"republish":{"dest":"px"}}"#,
            r#"{"Sources":[{"name":"S"}]}"#,
        ] {
            assert!(!is_safe(body), "{body}");
        }
    }
}
