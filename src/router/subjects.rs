//! The subjects that have a meaning to the engine, or by NATS's convention.

/// Subjects that begin so are addressed to the engine, and are never routed.
pub(crate) const CONTROL_PREFIX: &[u8] = b"$LC.";
pub(crate) const LOSS_SUBJECT: &str = "$LC.loss";
pub(crate) const POSITION_SUBJECT: &str = "$LC.position";
pub(super) const CONFLATE_SUBJECT: &[u8] = b"$LC.loss.conflate";
pub(crate) const MATCH_PREFIX: &[u8] = b"$LC.match.";
/// Begins a reply subject that has come through a nats-server's gateway.
pub(crate) const GATEWAY_PREFIX: &[u8] = b"_GR_.";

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
