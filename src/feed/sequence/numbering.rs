//! One run of a session's numbers, from a start or a restart.

use super::digests::{Digests, Evidence};
use super::{FAR, FEW_PACKETS, NEAR};
use crate::feed::format::Packet;

#[derive(Clone, Copy, Debug)]
pub(super) struct Numbering {
    /// No other numbering of the feed has it.
    pub id: u64,
    pub origin: u64,
    /// The number after the highest that is known to have been sent.
    pub high: u64,
    /// Those that had new messages, and its heartbeats.
    pub packets: u64,
    /// It began with an earlier numbering's bytes, so bytes cannot tell the two apart.
    pub is_replay: bool,
    leap: Option<Leap>,
}

/// A numbering's last skip.
#[derive(Clone, Copy, Debug)]
struct Leap {
    from: u64,
    to: u64,
    packets_before: u64,
}

impl Numbering {
    pub(super) fn starting_at(id: u64, origin: u64) -> Self {
        Self { id, origin, high: origin, packets: 0, is_replay: false, leap: None }
    }

    /// Whether a number is where this numbering began, or where any does.
    pub(super) fn is_start(&self, number: u64) -> bool {
        number <= 1 || number == self.origin
    }

    pub(super) fn is_near_start(&self, number: u64) -> bool {
        number.saturating_sub(self.origin) < NEAR
    }

    /// Goes back to a number that it skipped.
    pub(super) fn rewind(&mut self, number: u64) {
        (self.high, self.leap) = (number, None);
    }

    pub(super) fn note_skip_to(&mut self, to: u64) {
        if to > self.high {
            // One stray may follow another.
            let from = self.doubtful_leap(false).map_or(self.high, |leap| leap.from);
            self.leap = Some(Leap { from, to, packets_before: self.packets });
        }
    }

    /// Whether it skipped a number, and strays may have made it do so. A line that lags passes
    /// through short gaps all the time, so those count only for a path that `falls_back`.
    pub(super) fn is_in_doubtful_gap(&self, number: u64, falls_back: bool) -> bool {
        self.doubtful_leap(falls_back).is_some_and(|leap| (leap.from..leap.to).contains(&number))
    }

    fn doubtful_leap(&self, may_be_short: bool) -> Option<Leap> {
        self.leap.filter(|leap| {
            let (skipped, since) = (leap.to - leap.from, self.packets - leap.packets_before);
            // Otherwise a handful of strays could silence a feed for hours.
            let is_outweighed = skipped > since.saturating_mul(NEAR).min(FAR);
            is_outweighed && skipped > NEAR
                || since <= FEW_PACKETS && (skipped > NEAR || may_be_short)
        })
    }

    pub(super) fn compare(&self, packet: &Packet, digests: &Digests) -> Evidence {
        match packet.is_heartbeat() {
            true if packet.first == self.high => Evidence::Same,
            true => Evidence::Unseen,
            false => digests.compare(self.id, packet, self.high),
        }
    }
}
