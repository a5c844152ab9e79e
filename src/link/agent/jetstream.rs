//! Keeps the clients of a JetStream cluster of nats-servers away from this member.
//!
//! Their API requests travel in the system account, which labelcast does not have, so a client that
//! was sent here would lose its streams. A nats-server takes a member's addresses from its first
//! `INFO` only, and that goes out before a peer that dials has said what it is.

use std::time::{Duration, Instant};

use crate::link::wire::Info;

/// Time for a nats-server whose route was closed to be linked again, from either end.
const RETRY_WITHIN: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct JetStreamWatch {
    /// It stays set while those members are down, since their clients will come back.
    is_seen: bool,
    /// When a nats-server without JetStream was last asked to link again.
    plain_server_met: Option<Instant>,
}

impl JetStreamWatch {
    /// Takes note of a member. Returns whether it is the first with JetStream.
    pub(super) fn note(&mut self, member: &Info) -> bool {
        member.jetstream && !std::mem::replace(&mut self.is_seen, true)
    }

    pub(super) fn may_offer_to(&self, member: &Info) -> bool {
        member.labelcast_patterns || !(self.is_seen || member.jetstream)
    }

    /// Whether a peer that has yet to describe itself may be given this server's addresses.
    pub(super) fn may_offer_to_unidentified<'a>(
        &self,
        mut members: impl Iterator<Item = &'a Info>,
        now: Instant,
    ) -> bool {
        let expects_retry = self.plain_server_met.is_some_and(|met| now - met < RETRY_WITHIN);
        !self.is_seen && (expects_retry || members.any(is_advertising_nats_server))
    }

    /// Whether a peer that was given no addresses must link again to learn them.
    pub(super) fn asks_for_retry(&mut self, peer: &Info, now: Instant) -> bool {
        let is_owed = is_advertising_nats_server(peer) && self.may_offer_to(peer);
        if is_owed {
            self.plain_server_met = Some(now);
        }
        is_owed
    }
}

/// One that gives no address of its own tells its clients of no others either.
fn is_advertising_nats_server(member: &Info) -> bool {
    !member.labelcast_patterns && !member.connect_urls.is_empty()
}
