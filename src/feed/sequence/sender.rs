//! One session's numberings, and which of them a packet belongs to.
//!
//! A restart begins a new numbering. Each path, which is one source on one line, meets the restart
//! in its own time, so the earlier numberings are remembered for the paths that still carry them.

use std::net::SocketAddr;

use arrayvec::ArrayVec;

use super::digests::{Digests, Evidence};
use super::{FAR, FEW_PACKETS, NEAR, PATIENCE};
use crate::feed::format::{Packet, Session};
use crate::feed::{Arrival, Line};

const NUMBERINGS_MAX: usize = 8;
/// A path that is forgotten is judged by its bytes alone.
const PATHS_MAX: usize = 8;

#[derive(Debug)]
pub(super) struct Sender {
    pub session: Session,
    pub standing: Standing,
    pub present: Numbering,
    /// The oldest first.
    earlier: ArrayVec<Numbering, { NUMBERINGS_MAX - 1 }>,
    paths: ArrayVec<Path, PATHS_MAX>,
    /// When the present numbering last had new messages or a heartbeat. Silence is measured in the
    /// kernel's times, so that a backlog in the socket neither makes nor hides one.
    pub heard_ns: u64,
    /// When a packet of any kind last came.
    pub received_ns: u64,
    pub has_ended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// It has sent no intact packet of messages, and may be noise that happens to parse.
    Candidate {
        has_had_reset: bool,
    },
    Established,
    ReplacedBy(Session),
}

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

#[derive(Debug)]
struct Path {
    line: Line,
    source: SocketAddr,
    numbering: u64,
    /// The number after the highest that it has carried there.
    next: u64,
    received_ns: u64,
    /// It had yet to reach the end of its numbering when a restart ended that.
    was_behind: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Finding {
    pub fit: Fit,
    /// The id of the numbering that the packet belongs to, or comes closest to.
    pub numbering: u64,
    pub evidence: Evidence,
    /// Its bytes are those of a numbering that its path has left.
    pub is_stale: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fit {
    /// The present numbering goes on.
    Current,
    /// Old numbers on a path that lags.
    Lagging,
    /// It can be delivered only if this is true, which one packet does not show.
    Claims(Claim),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Claim {
    /// The sender has begun a new numbering.
    Restart,
    /// It belongs to the present numbering, though far from where its path was.
    Leap,
    /// The numbering with this id, which a reset ended, goes on after all.
    Resumption(u64),
    /// Its session replaces this one, which came from the same source.
    Succession(Session),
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
            skipped > FAR || since <= FEW_PACKETS && (skipped > NEAR || may_be_short)
        })
    }

    fn compare(&self, packet: &Packet, digests: &Digests) -> Evidence {
        match packet.is_heartbeat() {
            true if packet.first == self.high => Evidence::Same,
            true => Evidence::Unseen,
            false => digests.compare(self.id, packet, self.high),
        }
    }
}

impl Sender {
    pub(super) fn new(session: Session, present: Numbering, received_ns: u64) -> Self {
        Self {
            session,
            standing: Standing::Candidate { has_had_reset: false },
            present,
            earlier: ArrayVec::new(),
            paths: ArrayVec::new(),
            heard_ns: received_ns,
            received_ns,
            has_ended: false,
        }
    }

    /// Whether the packet is simply the next, on a path that carries the present numbering. If so,
    /// it is noted as heard.
    #[inline]
    pub(super) fn takes_next(&mut self, packet: &Packet, arrival: &Arrival) -> bool {
        if packet.first != self.present.high || self.standing != Standing::Established {
            return false;
        }
        let is_it = |path: &&mut Path| path.is_of(arrival) && path.numbering == self.present.id;
        let Some(path) = self.paths.iter_mut().find(is_it) else { return false };
        (path.next, path.received_ns) = (packet.end, arrival.received_ns);
        self.received_ns = arrival.received_ns;
        self.hear(packet, arrival);
        true
    }

    /// Lets a session's first messages overrule the heartbeats before them, which may be strays.
    pub(super) fn lower_origin(&mut self, packet: &Packet) {
        let Numbering { origin, high, .. } = &mut self.present;
        if matches!(self.standing, Standing::Candidate { .. })
            && packet.first < *origin
            && origin == high
            && !packet.is_heartbeat()
            && packet.is_intact()
        {
            (*origin, *high) = (packet.first, packet.first);
            self.paths.clear();
        }
    }

    /// The present numbering goes on.
    #[inline]
    pub(super) fn hear(&mut self, packet: &Packet, arrival: &Arrival) {
        self.heard_ns = arrival.received_ns;
        self.present.packets += 1;
        if packet.end >= self.present.high {
            self.has_ended = packet.ends_session;
        }
    }

    /// `fills_hole` is about the present numbering, and `leap_max` is the most that it may skip.
    pub(super) fn judge(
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

    /// Notes that the packet's path carries this numbering.
    pub(super) fn follow(&mut self, numbering: u64, next: u64, arrival: &Arrival) {
        let &Arrival { line, source, received_ns, .. } = arrival;
        let mut new = Path { line, source, numbering, next, received_ns, was_behind: false };
        let index = match self.paths.iter().position(|path| path.is_of(arrival)) {
            Some(index) => {
                let old = &self.paths[index];
                if old.numbering == numbering {
                    (new.next, new.was_behind) = (next.max(old.next), old.was_behind);
                }
                index
            }
            None if !self.paths.is_full() => return self.paths.push(new),
            None => {
                // The furthest ahead is the last that can be spared.
                let worth = |it: &Path| (it.next == self.present.high, it.received_ns);
                (0..PATHS_MAX).min_by_key(|&index| worth(&self.paths[index])).unwrap_or(0)
            }
        };
        self.paths[index] = new;
    }

    /// Makes a numbering the present one, whether it is new or an earlier one.
    pub(super) fn switch_to(&mut self, numbering: Numbering) {
        self.earlier.retain(|earlier| earlier.id != numbering.id);
        if self.present.id != numbering.id {
            for path in self.paths.iter_mut().filter(|path| path.numbering == self.present.id) {
                path.was_behind = path.next < self.present.high;
            }
            if self.earlier.is_full() {
                self.earlier.remove(0);
            }
            self.earlier.push(std::mem::replace(&mut self.present, numbering));
        }
        self.has_ended = false;
    }

    /// Takes the present numbering back to a number that it leapt over.
    pub(super) fn rewind(&mut self, number: u64) {
        (self.present.high, self.present.leap) = (number, None);
        for path in self.paths.iter_mut().filter(|path| path.numbering == self.present.id) {
            path.next = path.next.min(number);
        }
    }

    /// The present one, if that with this id is forgotten.
    pub(super) fn numbering(&mut self, id: u64) -> &mut Numbering {
        self.earlier.iter_mut().find(|earlier| earlier.id == id).unwrap_or(&mut self.present)
    }

    /// The number after the highest on the arrival's path.
    pub(super) fn next_on(&self, arrival: &Arrival) -> Option<u64> {
        self.path(arrival).map(|path| path.next)
    }

    /// The id of the numbering that the arrival's path carries.
    pub(super) fn numbering_on(&self, arrival: &Arrival) -> Option<u64> {
        self.path(arrival).map(|path| path.numbering)
    }

    /// Whether the packet is behind its own path by more than reordering explains.
    pub(super) fn falls_back_after_silence(&self, packet: &Packet, arrival: &Arrival) -> bool {
        self.path(arrival)
            .is_some_and(|it| packet.first < it.next && is_long(it.received_ns, arrival))
    }

    pub(super) fn was_behind(&self, arrival: &Arrival) -> bool {
        self.path(arrival).is_some_and(|path| path.was_behind)
    }

    pub(super) fn has_source(&self, source: SocketAddr) -> bool {
        self.paths.iter().any(|path| path.source == source)
    }

    pub(super) fn has_stopped(&self, arrival: &Arrival) -> bool {
        self.has_ended || is_long(self.heard_ns, arrival)
    }

    pub(super) fn is_replaced(&self) -> bool {
        matches!(self.standing, Standing::ReplacedBy(_))
    }

    fn path(&self, arrival: &Arrival) -> Option<&Path> {
        self.paths.iter().find(|path| path.is_of(arrival))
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

impl Path {
    #[inline]
    fn is_of(&self, arrival: &Arrival) -> bool {
        self.line == arrival.line && self.source == arrival.source
    }
}

/// Whether the time from `since_ns` to an arrival counts as a silence.
pub(super) fn is_long(since_ns: u64, arrival: &Arrival) -> bool {
    u128::from(arrival.received_ns.saturating_sub(since_ns)) >= PATIENCE.as_nanos()
}
