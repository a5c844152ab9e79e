//! Follows one session's numbers on one line, and tells repeats from restarts.
//!
//! The hard part is a number that is already past. It may be a duplicate, a copy on a slower path,
//! or a sender that began again under the same session. Taking a duplicate for a restart delivers
//! messages twice; taking a restart for duplicates silences the feed. So a packet is a repeat until
//! there is evidence of a restart, and staying behind for long enough is always evidence.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::feed::Arrival;
use crate::feed::format::Packet;

/// Longer than a network holds on to a duplicate.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);
/// Further back than a network reorders.
const FAR_BELOW_MESSAGES: u64 = 1 << 16;
/// Two stray repeats, a second apart, are not yet a sender that stays behind.
const BEHIND_PACKETS_MIN: u32 = 3;

/// The numbering that a packet belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// The one being delivered, though its messages may be repeats.
    Current,
    /// The one before a restart.
    Stale,
    /// That of a session which another has replaced.
    Replaced,
    /// One that had been replaced, and goes on from where it was.
    Resumed,
    /// A new one, of which `from` is the lowest number heard.
    Restart { from: u64 },
}

#[derive(Debug)]
pub(super) struct Sequence {
    next: u64,
    /// The source that was last to be up to date.
    leader: SocketAddr,
    /// Never while the session is replaced: its stragglers may well come after its end.
    has_ended: bool,
    /// When a message last came. Heartbeats do not count.
    message_heard: Instant,
    /// With the position of the latest packet that was behind.
    behind: Option<(Behind, Follower)>,
    follower: Option<Follower>,
}

/// The packets dropped since the session last showed that it was up to date.
#[derive(Clone, Copy, Debug)]
pub(super) struct Behind {
    since: Instant,
    packets: u32,
    lowest: u64,
}

/// A second source of the same messages. It may lag by any amount, as long as it moves forward.
#[derive(Clone, Copy, Debug)]
struct Follower {
    source: SocketAddr,
    next: u64,
}

impl Behind {
    pub(super) fn since(since: Instant) -> Self {
        Self { since, packets: 0, lowest: u64::MAX }
    }

    /// Counts a packet. Once this has outlasted the patience, returns the lowest number dropped:
    /// all from there on was new after all.
    pub(super) fn note(
        &mut self,
        packet: &Packet,
        now: Instant,
        patience: Duration,
    ) -> Option<u64> {
        self.packets = self.packets.saturating_add(1);
        self.lowest = self.lowest.min(packet.first);
        (self.packets >= BEHIND_PACKETS_MIN && now.duration_since(self.since) >= patience)
            .then_some(self.lowest)
    }
}

impl Sequence {
    pub(super) fn starting_at(next: u64, leader: SocketAddr, now: Instant) -> Self {
        Self { next, leader, has_ended: false, message_heard: now, behind: None, follower: None }
    }

    /// Stragglers are to be expected from now on, so what came before is no sign of a restart.
    pub(super) fn replace(&mut self, now: Instant) {
        self.take_lead(self.leader);
        (self.has_ended, self.message_heard) = (false, now);
    }

    /// The number after the highest that this line has shown.
    #[inline]
    pub(super) fn next(&self) -> u64 {
        self.next
    }

    pub(super) fn has_source(&self, source: SocketAddr) -> bool {
        self.leader == source || self.follower.is_some_and(|follower| follower.source == source)
    }

    /// `is_replaced` says whether the session's source has moved on to another.
    #[inline]
    pub(super) fn accept(
        &mut self,
        packet: &Packet,
        arrival: &Arrival,
        is_replaced: bool,
    ) -> Verdict {
        let &Arrival { source, now, .. } = arrival;
        let verdict = if packet.first >= self.next && !is_replaced {
            self.advance(packet, source);
            Verdict::Current
        } else {
            self.accept_old(packet, arrival, is_replaced)
        };
        if !packet.is_heartbeat() {
            self.message_heard = now;
        }
        verdict
    }

    #[inline]
    fn advance(&mut self, packet: &Packet, source: SocketAddr) {
        if self.behind.is_some() || self.leader != source {
            self.take_lead(source);
        }
        self.next = packet.end;
        self.has_ended = packet.ends_session;
    }

    #[cold]
    fn take_lead(&mut self, source: SocketAddr) {
        // The numbering goes on, so another source that was behind is a copy and not a restart.
        let lagging = self.behind.take().map(|(_, latest)| latest);
        let lagging = lagging.filter(|lagging| lagging.source != self.leader);
        self.follower = lagging.or(self.follower).filter(|follower| follower.source != source);
        self.leader = source;
    }

    #[cold]
    fn accept_old(&mut self, packet: &Packet, arrival: &Arrival, is_replaced: bool) -> Verdict {
        let &Arrival { source, now, .. } = arrival;
        let position = Follower { source, next: packet.end };
        let following = self.follower.is_some_and(|f| f.source == source && f.next <= packet.first);

        if !following && self.begins_again(packet, arrival, is_replaced) {
            return self.restart(packet.first, packet, source, now);
        }
        if packet.end > self.next {
            self.advance(packet, source);
            self.has_ended &= !is_replaced;
            return Verdict::Current;
        } else if is_replaced && packet.is_heartbeat() {
            return Verdict::Current;
        } else if following || packet.end == self.next {
            if source != self.leader {
                self.follower = Some(position);
            }
            if packet.end == self.next {
                self.behind = None;
            }
            return Verdict::Current;
        }

        let (behind, latest) = self.behind.get_or_insert((Behind::since(now), position));
        *latest = position;
        match behind.note(packet, now, PATIENCE) {
            Some(lowest) => self.restart(lowest, packet, source, now),
            None => Verdict::Current,
        }
    }

    /// Whether this one packet is evidence enough of a restart.
    fn begins_again(&self, packet: &Packet, arrival: &Arrival, is_replaced: bool) -> bool {
        let &Arrival { source, now, .. } = arrival;
        let had_stopped = self.has_ended || now.duration_since(self.message_heard) >= PATIENCE;
        let returns_to_start = packet.first <= 1 && packet.first < self.next && had_stopped;
        let falls_far = !is_replaced
            && source == self.leader
            && self.next.saturating_sub(packet.end) > FAR_BELOW_MESSAGES;
        returns_to_start || falls_far
    }

    fn restart(&mut self, from: u64, packet: &Packet, source: SocketAddr, now: Instant) -> Verdict {
        *self = Self::starting_at(from, source, now);
        self.advance(packet, source);
        Verdict::Restart { from }
    }
}
