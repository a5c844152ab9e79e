//! The senders on one feed, each known by its session and sequenced by itself.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::arbiter::Arbiter;
use crate::feed::Arrival;
use crate::feed::format::{Packet, Session};

#[derive(Debug)]
pub(crate) struct Senders {
    senders: Vec<Sender>,
    indexes: HashMap<Session, usize, ahash::RandomState>,
    /// The sender of the last packet, which most often sends the next one too.
    latest: usize,
    limit: usize,
}

#[derive(Debug)]
pub(crate) struct Sender {
    session: Session,
    /// Whether it has sent an intact packet of messages. Until then it may be noise that happens
    /// to parse, which must not displace a real session.
    pub is_established: bool,
    /// The first number heard from it, unless it has restarted since.
    pub origin: Option<u64>,
    heard: Instant,
    pub(super) arbiter: Arbiter,
}

impl Senders {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            senders: Vec::with_capacity(limit),
            // A table that is at most half full clears its tombstones in place, and never grows.
            indexes: HashMap::with_capacity_and_hasher(2 * limit, Default::default()),
            latest: 0,
            limit,
        }
    }

    /// The packet's sender, which becomes the latest. `None` is for noise: an unknown session, and
    /// not one whole message.
    #[inline]
    pub(crate) fn select(
        &mut self,
        packet: &Packet,
        now: Instant,
        on_forgotten: impl FnOnce(Session),
    ) -> Option<&mut Sender> {
        if self.senders.get(self.latest).is_none_or(|sender| sender.session != packet.session) {
            self.latest = self.find_or_admit(packet, now, on_forgotten)?;
        }
        let sender = self.latest();
        sender.heard = now;
        Some(sender)
    }

    #[inline]
    pub(crate) fn latest(&mut self) -> &mut Sender {
        &mut self.senders[self.latest]
    }

    /// Establishes the latest sender, if the packet is good enough. Returns whether that replaces
    /// earlier sessions of the same channel from the same source.
    pub(crate) fn establish_latest(
        &mut self,
        packet: &Packet,
        arrival: &Arrival,
        lag_max: Duration,
        mut on_replaced: impl FnMut(Session),
    ) -> bool {
        if self.latest().is_established || packet.is_heartbeat() || !packet.is_intact() {
            return false;
        }
        let mut replaces = false;
        for earlier in self.senders.iter_mut().filter(|sender| sender.is_established) {
            if earlier.session.channel() == packet.session.channel()
                && earlier.arbiter.yield_to(arrival, lag_max)
            {
                on_replaced(earlier.session);
                replaces = true;
            }
        }
        self.latest().is_established = true;
        replaces
    }

    #[inline(never)]
    fn find_or_admit(
        &mut self,
        packet: &Packet,
        now: Instant,
        on_forgotten: impl FnOnce(Session),
    ) -> Option<usize> {
        if let Some(&index) = self.indexes.get(&packet.session) {
            return Some(index);
        }
        if !packet.is_plausible() {
            return None;
        }
        let sender = Sender {
            session: packet.session,
            is_established: false,
            origin: Some(packet.first),
            heard: now,
            arbiter: Arbiter::starting_at(packet.first),
        };
        let index = if self.senders.len() < self.limit {
            self.senders.push(sender);
            self.senders.len() - 1
        } else {
            let (index, longest_silent) =
                self.senders.iter_mut().enumerate().min_by_key(|(_, sender)| sender.heard)?;
            self.indexes.remove(&longest_silent.session);
            on_forgotten(longest_silent.session);
            *longest_silent = sender;
            index
        };
        self.indexes.insert(packet.session, index);
        Some(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::feed::format::heartbeat;

    #[test]
    fn endless_new_sessions_take_no_more_memory() {
        const LIMIT: usize = 100;
        let mut senders = Senders::new(LIMIT);
        let mut forgotten = 0;
        let capacity = senders.indexes.capacity();
        for number in 0..3 * LIMIT {
            let datagram = heartbeat(format!("{number:10}").into_bytes().try_into().unwrap(), 1);
            senders.select(&Packet::mold(&datagram).unwrap(), Instant::now(), |_| forgotten += 1);
            assert!(senders.indexes.capacity() <= capacity);
        }
        assert_eq!((senders.senders.len(), senders.indexes.len()), (LIMIT, LIMIT));
        assert_eq!(forgotten, 2 * LIMIT);
    }
}
