//! Finds the numbering that a packet belongs to, and what must be true for it to be delivered.

use super::{Path, Sender, is_long};
use crate::feed::Arrival;
use crate::feed::format::{Packet, Session};
use crate::feed::sequence::digests::{Digests, Evidence};
use crate::feed::sequence::numbering::Numbering;

#[derive(Clone, Copy, Debug)]
pub(in crate::feed::sequence) struct Finding {
    pub fit: Fit,
    /// The id of the numbering that the packet belongs to, or comes closest to.
    pub numbering: u64,
    pub evidence: Evidence,
    /// Its bytes are those of a numbering that its path has left.
    pub is_stale: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::feed::sequence) enum Fit {
    /// The present numbering goes on.
    Current,
    /// Old numbers on a path that lags.
    Lagging,
    /// It can be delivered only if this is true, which one packet does not show.
    Claims(Claim),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::feed::sequence) enum Claim {
    /// The sender has begun a new numbering.
    Restart,
    /// It belongs to the present numbering, though far from where its path was.
    Leap,
    /// The numbering with this id, which a reset ended, goes on after all.
    Resumption(u64),
    /// Its session replaces this one, which came from the same source.
    Succession(Session),
}

impl Sender {
    /// `fills_hole` is about the present numbering, and `leap_max` is the most that it may skip.
    pub(in crate::feed::sequence) fn classify(
        &self,
        packet: &Packet,
        arrival: &Arrival,
        digests: &Digests,
        fills_hole: bool,
        leap_max: u64,
    ) -> Finding {
        let path = self.path(arrival);
        let (index, evidence, is_onward) = self.locate(packet, arrival, digests);
        let numbering = self.numbering_at(index);
        let is_own = path.is_some_and(|path| path.numbering == numbering.id);
        // Old numbers on a path that is still catching up are its own duplicates, or out of order.
        let trails = path.is_some_and(|path| {
            (path.numbering != self.present.id || path.next < self.present.high)
                && !is_long(path.received_ns, arrival)
        });

        let is_same = |it: &&Numbering| it.compare(packet, digests) == Evidence::Same;
        let may_be_earlier =
            evidence == Evidence::Other || evidence != Evidence::Same && !numbering.is_replay;
        let earlier = self.earlier[..index].iter().filter(|_| may_be_earlier).rfind(is_same);
        // A new numbering may well have some of an old one's messages, in their old places.
        if let Some(earlier) =
            earlier.filter(|_| evidence == Evidence::Other || !(is_own && is_onward))
        {
            let fit = if is_onward || trails { Fit::Lagging } else { Fit::Claims(Claim::Restart) };
            let is_stale = path.is_some() && !is_onward;
            return Finding { fit, numbering: earlier.id, evidence: Evidence::Same, is_stale };
        }

        let is_present = numbering.id == self.present.id;
        let is_live = is_present && !self.is_replaced();
        let is_heartbeat = packet.is_heartbeat() && evidence == Evidence::Same;
        let is_new = packet.end > numbering.high || is_live && fills_hole;
        let skipped = packet.first.saturating_sub(numbering.high);
        let has_carried = path.map_or(!is_onward, |it| is_own && packet.first < it.next && !trails);
        let begins_again = is_present
            && has_carried
            && numbering.is_start(packet.first)
            && self.has_stopped(arrival);
        let leaves_early =
            !is_own && evidence != Evidence::Same && path.is_some_and(|it| !self.has_finished(it));
        let fit = match evidence {
            Evidence::Other => Fit::Claims(Claim::Restart),
            Evidence::Same if begins_again && !is_heartbeat => Fit::Claims(Claim::Restart),
            _ if is_new && !is_live => Fit::Claims(Claim::Resumption(numbering.id)),
            _ if skipped > leap_max || skipped > 0 && earlier.is_some() => Fit::Claims(Claim::Leap),
            _ if is_new && leaves_early => Fit::Claims(Claim::Leap),
            _ if is_new || is_live && is_heartbeat => Fit::Current,
            Evidence::Unseen | Evidence::Unknown
                if is_live && numbering.is_in_doubtful_gap(packet.first, false) =>
            {
                Fit::Claims(Claim::Restart)
            }
            // Only a path that moves on from a proven copy, without a break, is known to lag.
            Evidence::Unknown
                if !is_onward || path.is_none_or(|it| is_long(it.received_ns, arrival)) =>
            {
                Fit::Claims(Claim::Restart)
            }
            _ if is_onward || is_heartbeat || trails => Fit::Lagging,
            _ => Fit::Claims(Claim::Restart),
        };
        let is_stale = earlier.is_some() && fit == Fit::Claims(Claim::Leap);
        let evidence = if is_stale { Evidence::Same } else { evidence };
        Finding { fit, numbering: numbering.id, evidence, is_stale }
    }

    /// The index of the numbering that the packet's path has reached, what is known of the packet
    /// there, and whether the path has yet to carry those numbers.
    fn locate(
        &self,
        packet: &Packet,
        arrival: &Arrival,
        digests: &Digests,
    ) -> (usize, Evidence, bool) {
        let (path, last) = (self.path(arrival), self.earlier.len());
        let index_of = |path: &Path| self.index_of(path.numbering);
        let on_line = self.paths.iter().filter(|path| path.line == arrival.line);
        let own = path.map(index_of).or_else(|| on_line.map(index_of).max());
        let advances = path.is_some_and(|it| packet.end > it.next || packet.first == it.next);
        // A line meets the next restart with a new source, or with a fall: any after a silence, which
        // may hide the old numbers' end, and otherwise one from that end to less than halfway.
        let turns = path.is_none_or(|path| {
            let origin = self.numbering_at(index_of(path)).origin;
            let falls_far = self.has_finished(path) && packet.first <= origin.midpoint(path.next);
            !advances && (falls_far || is_long(path.received_ns, arrival))
        });
        let from = own.map_or(0, |own| last.min(own + usize::from(turns)));

        let mut found = (last, Evidence::Other);
        for index in from..=last {
            match self.numbering_at(index).compare(packet, digests) {
                Evidence::Same => return (index, Evidence::Same, advances || Some(index) > own),
                Evidence::Other => {}
                // Without proof a path stays where it is, and a new one joins the latest.
                evidence if found.1 == Evidence::Other || path.is_none() => {
                    found = (index, evidence)
                }
                _ => {}
            }
        }
        (found.0, found.1, advances || Some(found.0) > own)
    }

    fn has_finished(&self, path: &Path) -> bool {
        path.next >= self.numbering_at(self.index_of(path.numbering)).high
    }

    fn numbering_at(&self, index: usize) -> &Numbering {
        self.earlier.get(index).unwrap_or(&self.present)
    }

    fn index_of(&self, id: u64) -> usize {
        (0..=self.earlier.len()).rfind(|&index| self.numbering_at(index).id == id).unwrap_or(0)
    }
}
