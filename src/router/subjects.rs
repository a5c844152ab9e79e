//! The subjects that have a meaning to the engine, or by NATS's convention.

use std::time::Duration;

use super::subscribe_options::parse_interval;

/// Subjects that begin so are addressed to the engine, and are never routed.
pub(crate) const CONTROL_PREFIX: &[u8] = b"$LC.";
pub(crate) const LOSS_SUBJECT: &str = "$LC.loss";
pub(crate) const POSITION_SUBJECT: &str = "$LC.position";
pub(crate) const CONFLATE_SUBJECT: &[u8] = b"$LC.loss.conflate";
pub(crate) const MATCH_PREFIX: &[u8] = b"$LC.match.";
const LAST_PREFIX: &[u8] = b"$LC.last.";
const EVERY_PREFIX: &[u8] = b"$LC.every.";
/// Begins a reply subject that has come through a nats-server's gateway.
pub(crate) const GATEWAY_PREFIX: &[u8] = b"_GR_.";

/// What comes before the pattern in the subject of a `SUB`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Prefix {
    Match,
    Last,
    Every(Duration),
}

/// `None` for a plain subject. An error is that of the interval.
pub(super) fn split_pattern(subject: &[u8]) -> Option<Result<(Prefix, &[u8]), String>> {
    let after = |text, prefix| subject.strip_prefix(text).map(|pattern| Ok((prefix, pattern)));
    after(MATCH_PREFIX, Prefix::Match).or_else(|| after(LAST_PREFIX, Prefix::Last)).or_else(|| {
        let mut parts = subject.strip_prefix(EVERY_PREFIX)?.splitn(2, |&byte| byte == b'.');
        let interval = parse_interval(parts.next()?);
        Some(interval.map(|it| (Prefix::Every(it), parts.next().unwrap_or_default())))
    })
}

/// The pattern in the subject of a `SUB`, unless that is a plain one.
pub(crate) fn pattern_of(subject: &str) -> Option<&str> {
    str::from_utf8(split_pattern(subject.as_bytes())?.ok()?.1).ok()
}

/// Whether the subject of a `SUB` asks for last values, or has an interval.
pub(crate) fn asks_for_screen(subject: &[u8]) -> bool {
    subject.starts_with(LAST_PREFIX) || subject.starts_with(EVERY_PREFIX)
}

#[inline]
pub(crate) fn is_control(subject: &[u8]) -> bool {
    subject.starts_with(CONTROL_PREFIX)
}

/// NATS leaves these to the servers' own services.
#[inline]
pub(super) fn is_system(subject: &[u8]) -> bool {
    subject.starts_with(b"$")
}

/// As `_INBOX.x` and a user's own `_INBOX_alice.x` are.
pub(crate) fn is_inbox(subject: &[u8]) -> bool {
    subject.starts_with(b"_INBOX")
}
