//! Takes a sequenced feed's packets from both lines, and passes each message on once and in order.
//!
//! A packet is dropped without a notice only if it is proven to be a copy of what was delivered or
//! reported. One that does not fit the present numbering waits in a quarantine, until later packets
//! or their absence show whether it was a stray or the start of something new.

mod buffer;
mod challenge;
mod digests;
mod drops;
mod ledger;
mod reorder;
mod sender;
mod senders;

use std::time::{Duration, Instant};

use arrayvec::ArrayVec;
pub(super) use buffer::Bodies;
use buffer::PacketBuffer;
use challenge::Challenge;
use digests::{Digests, Evidence, digest};
use ledger::Ledger;
pub(super) use reorder::{Capacity, Reorder, Timing};
use sender::{Claim, Fit, Standing};
use senders::Senders;

use super::format::{Body, Malformed, Packet, Session};
use super::output::{Output, Sink, Stamp};
use super::{Arrival, FeedLimits};
use crate::sys::deadline::Deadline;

/// Longer than a network holds on to a duplicate, and than a live sender goes without a heartbeat.
const PATIENCE: Duration = Duration::from_secs(1);
/// A difference in numbers that ordinary loss explains.
const NEAR: u64 = 1024;
/// More numbers than an outage skips.
const FAR: u64 = 1 << 32;
/// So few packets may all be strays or duplicates.
const FEW_PACKETS: u64 = 8;
const CHALLENGES_MAX: usize = 16;

#[derive(Debug)]
pub(super) struct Sequencer {
    ledger: Ledger,
    /// At most one for each path of a session, and the oldest first.
    challenges: ArrayVec<Challenge, CHALLENGES_MAX>,
    quarantine: PacketBuffer,
    /// The sender of the last packet, which most often sends the next one too.
    latest: usize,
    has_forgotten: bool,
    /// The earliest time for a challenge or a notice. The owner asks at every turn, so it is kept.
    due: Deadline,
}

/// What becomes of a challenge's packets.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Upheld,
    Refuted,
    /// They are dropped, but later ones may yet bear the claim out.
    Open,
}

impl Sequencer {
    pub(super) fn new(reorder: Reorder, limits: FeedLimits) -> Self {
        let quarantine_bytes = limits.proof_bytes / 3;
        let ledger = Ledger {
            senders: Senders::new(limits.senders),
            digests: Digests::new(limits.proof_bytes - quarantine_bytes),
            reorder,
            unverified: Default::default(),
            overrun: Default::default(),
        };
        // The other half is for its records, and for the index of the digests.
        let quarantine = PacketBuffer::new(quarantine_bytes / 2, quarantine_bytes / 256);
        Self {
            ledger,
            challenges: ArrayVec::new(),
            quarantine,
            latest: 0,
            has_forgotten: false,
            due: Deadline::default(),
        }
    }

    #[inline]
    pub(super) fn reorder(&mut self) -> &mut Reorder {
        &mut self.ledger.reorder
    }

    #[inline]
    pub(super) fn accept<'a>(
        &mut self,
        packet: &Packet<'a>,
        arrival: &Arrival,
        output: &Output,
        sink: &mut impl Sink<'a>,
    ) -> Result<(), Malformed> {
        let &Packet { session, first, end, mut body, .. } = packet;
        if self.ledger.senders.get(self.latest).is_none_or(|sender| sender.session != session) {
            self.latest = self.select(packet, arrival, output, sink)?;
        }
        if packet.is_heartbeat() {
            output.counters.heartbeats.add(1);
        }
        let Ledger { senders, digests, reorder, .. } = &mut self.ledger;
        let sender = &mut senders[self.latest];
        let mut stamp = Stamp { session, sequence: first, received_ns: arrival.received_ns };
        if reorder.is_empty()
            && !self.challenges.iter().any(|it| it.is_on_path_of(packet, arrival))
            && sender.takes_next(packet, arrival)
        {
            sink.stamp(stamp);
            'messages: while stamp.sequence < end {
                for place in digests.places(sender.present.id, stamp.sequence..end, first) {
                    let Some(message) = body.next_message() else { break 'messages };
                    *place = digest(message);
                    output.message(&mut stamp, message, sink);
                }
            }
            sender.present.high = stamp.sequence;
            if stamp.sequence == end && body.is_empty() {
                return Ok(());
            }
        }
        self.accept_irregular(
            &Packet { first: stamp.sequence, body, ..*packet },
            arrival,
            output,
            sink,
        )
    }

    /// Takes a request server's reply, which can only fill holes.
    pub(super) fn accept_reply<'a>(
        &mut self,
        packet: &Packet,
        arrival: &Arrival,
        output: &Output,
        sink: &mut impl Sink<'a>,
    ) -> Result<(), Malformed> {
        let Ledger { senders, digests, reorder, .. } = &mut self.ledger;
        if let Some(index) = senders.find(packet.session).filter(|_| reorder.awaits(packet)) {
            let present = &senders[index].present;
            let known = Packet { end: packet.end.min(present.high), ..*packet };
            digests.record(present.id, &known, present.high);
        }
        reorder.fill(packet, true, arrival, output, sink);
        packet.check_body().1
    }

    /// A packet that was received at `until_ns` or later came after these.
    pub(super) fn kernel_dropped(&mut self, datagrams: u64, until_ns: u64, now: Instant) {
        self.ledger.overrun.add(datagrams, until_ns, now, &self.ledger.senders);
        self.update_due();
    }

    /// When [`expire`](Self::expire) next has something to do.
    #[inline]
    pub(super) fn expiry(&self) -> Deadline {
        let mut expiry = self.ledger.reorder.expiry;
        expiry.bring_forward(self.due.time());
        expiry
    }

    fn update_due(&mut self) {
        self.due = Deadline::default();
        self.due.bring_forward(self.ledger.unverified.due);
        self.due.bring_forward(self.ledger.overrun.due);
        self.challenges.iter().for_each(|challenge| self.due.bring_forward(challenge.due));
    }

    #[inline]
    pub(super) fn next_request(&self) -> Deadline {
        self.ledger.reorder.next_request
    }

    pub(super) fn expire<'a>(&mut self, now: Instant, output: &Output, sink: &mut impl Sink<'a>) {
        let has_come = |due: Option<Instant>| due.is_some_and(|due| due <= now);
        while let Some(at) = self.challenges.iter().position(|it| has_come(it.due)) {
            self.settle(at, self.verdict_now(at, false), now, output, sink);
        }
        let Ledger { senders, reorder, unverified, overrun, .. } = &mut self.ledger;
        reorder.expire(now, output, sink);
        if has_come(overrun.due) {
            overrun.report(senders, sink);
        }
        if has_come(unverified.due) {
            unverified.report(sink);
        }
        self.update_due();
    }

    /// Settles, reports and passes on all that waits, since nothing more will come.
    pub(super) fn finish<'a>(&mut self, output: &Output, sink: &mut impl Sink<'a>) {
        while let Some((at, due)) =
            (0..).zip(&self.challenges).find_map(|(at, it)| Some((at, it.due?)))
        {
            self.settle(at, self.verdict_now(at, false), due, output, sink);
        }
        let Ledger { senders, reorder, unverified, overrun, .. } = &mut self.ledger;
        reorder.flush_all(output, sink);
        overrun.report(senders, sink);
        unverified.report(sink);
        self.update_due();
    }

    /// The index of the packet's sender. An unknown session without one whole message is noise.
    #[inline(never)]
    fn select<'a>(
        &mut self,
        packet: &Packet,
        arrival: &Arrival,
        output: &Output,
        sink: &mut impl Sink<'a>,
    ) -> Result<usize, Malformed> {
        if let Some(index) = self.ledger.senders.find(packet.session) {
            return Ok(index);
        } else if !packet.is_plausible() {
            return Err(Malformed::ShortMessage);
        }
        let (may_be_forgotten, surplus) = (self.has_forgotten, self.ledger.senders.surplus());
        if let Some(index) = surplus {
            self.refute_all(self.ledger.senders[index].session, arrival.now, output, sink);
            self.ledger.close(index, output, sink);
            output.counters.senders_forgotten.add(1);
            self.has_forgotten = true;
            self.update_due();
        }
        let index = self.ledger.senders.admit(packet, arrival, surplus);
        // Nothing else can tell of what it lost while it was forgotten.
        if may_be_forgotten {
            self.ledger.senders[index].standing = Standing::Candidate { has_had_reset: true };
            output.reset(packet.session, sink);
        }
        Ok(index)
    }

    #[inline(never)]
    fn accept_irregular<'a>(
        &mut self,
        packet: &Packet,
        arrival: &Arrival,
        output: &Output,
        sink: &mut impl Sink<'a>,
    ) -> Result<(), Malformed> {
        self.ledger.senders[self.latest].lower_origin(packet);
        while let Err((at, verdict)) = self.try_accept(packet, arrival, output, sink) {
            self.settle(at, verdict, arrival.now, output, sink);
        }
        self.ledger.senders[self.latest].received_ns = arrival.received_ns;
        self.update_due();
        packet.check_body().1
    }

    /// Delivers, drops or holds a packet, unless a challenge must be settled first.
    fn try_accept<'a>(
        &mut self,
        packet: &Packet,
        arrival: &Arrival,
        output: &Output,
        sink: &mut impl Sink<'a>,
    ) -> Result<(), (usize, Verdict)> {
        let Self { ledger, challenges, latest: index, .. } = self;
        let (finding, sender) = (ledger.judge(*index, packet, arrival), &ledger.senders[*index]);
        let open = challenges.iter().position(|it| it.is_on_path_of(packet, arrival));
        let is_first_of_restart = sender.present.is_near_start(packet.first);
        let at = match (open, finding.fit) {
            (Some(at), _) if challenges[at].goes_on_with(packet, &finding, sender) => at,
            (Some(at), _) => return Err((at, Verdict::Refuted)),
            (None, Fit::Current) => {
                ledger.deliver(*index, packet, arrival, output, sink);
                return Ok(());
            }
            // A copy is held only where it could be one of a restart's first messages.
            (None, Fit::Claims(claim))
                if claim != Claim::Restart
                    || finding.evidence != Evidence::Same
                    || is_first_of_restart =>
            {
                let rival = ledger.rival(*index, claim.rival(sender));
                let challenge = Challenge::new(claim, packet, arrival, sender, rival);
                challenges.try_push(challenge).map_err(|_| (0, Verdict::Refuted))?;
                challenges.len() - 1
            }
            (None, _) => {
                ledger.discard(*index, packet, &finding, arrival, output, sink);
                ledger.follow(*index, packet, &finding, arrival);
                return Ok(());
            }
        };
        if !self.hold(at, packet, arrival) {
            let Some(oldest) = self.challenges.iter().position(|it| !it.held.is_empty()) else {
                self.ledger.discard(self.latest, packet, &finding, arrival, output, sink);
                return Ok(());
            };
            return Err((oldest, self.verdict_now(oldest, true)));
        }
        let challenge = &mut self.challenges[at];
        challenge.add(packet, &finding, arrival);
        if challenge.is_proven(self.ledger.rival(self.latest, challenge.rival), arrival) {
            self.settle(at, Verdict::Upheld, arrival.now, output, sink);
        }
        Ok(())
    }

    /// Copies a packet to the quarantine. Returns whether there was room.
    fn hold(&mut self, at: usize, packet: &Packet, arrival: &Arrival) -> bool {
        let (challenge, whole_end) = (&mut self.challenges[at], packet.check_body().0);
        if whole_end > packet.first {
            let (session, received_ns) = (packet.session, arrival.received_ns);
            let stamp = Stamp { session, sequence: packet.first, received_ns };
            let body = packet.body.split(whole_end - packet.first).0;
            let Some(run) = self.quarantine.store(stamp, body) else { return false };
            challenge.held = self.quarantine.join(challenge.held, run);
        }
        let says_more = packet.is_heartbeat() || whole_end < packet.end;
        challenge.heartbeat = says_more.then_some(packet.ends_session);
        challenge.due.get_or_insert(arrival.now + PATIENCE);
        true
    }

    /// The verdict on a challenge that can wait no longer.
    fn verdict_now(&self, at: usize, lacks_room: bool) -> Verdict {
        let challenge = &self.challenges[at];
        let rival = self.ledger.rival(self.sender_of(challenge), challenge.rival);
        match (challenge.stands(rival, lacks_room), challenge.stays_open(rival)) {
            (true, _) => Verdict::Upheld,
            (false, true) => Verdict::Open,
            (false, false) => Verdict::Refuted,
        }
    }

    /// Empties a challenge. Each of its packets is judged afresh, since much may have changed.
    fn settle<'a>(
        &mut self,
        at: usize,
        verdict: Verdict,
        now: Instant,
        output: &Output,
        sink: &mut impl Sink<'a>,
    ) {
        let mut challenge = self.challenges.remove(at);
        let (index, session) = (self.sender_of(&challenge), challenge.session);
        if verdict == Verdict::Upheld {
            // After a restart, their bytes might pass for the new numbering's first.
            while let Some(at) = (self.challenges.iter())
                .position(|it| it.session == session && it.is_copy(&self.ledger.senders[index]))
            {
                self.settle(at, Verdict::Refuted, now, output, sink);
            }
            self.ledger.uphold(index, &challenge, output, sink);
        }
        let Self { ledger, quarantine, .. } = self;
        let mut take = |packet: Packet, received_ns| {
            let arrival = &Arrival { now, received_ns, ..challenge.arrival };
            let finding = ledger.judge(index, &packet, arrival);
            match (finding.fit, verdict) {
                (Fit::Current, _) | (Fit::Claims(Claim::Leap), Verdict::Upheld) => {
                    return ledger.deliver(index, &packet, arrival, output, sink);
                }
                (_, Verdict::Open) => {}
                _ => ledger.follow(index, &packet, &finding, arrival),
            }
            ledger.discard(index, &packet, &finding, arrival, output, sink);
        };
        let mut last_ns = challenge.arrival.received_ns;
        for (Stamp { sequence: first, received_ns, .. }, body) in quarantine.bodies(challenge.held)
        {
            let end = first + body.count();
            take(Packet { session, first, end, ends_session: false, body }, received_ns);
            last_ns = received_ns;
        }
        if let Some(ends_session) = challenge.heartbeat.take() {
            let (end, body) = (challenge.numbers.end, Body { bytes: &[], big_endian: true });
            take(Packet { session, first: end, end, ends_session, body }, last_ns);
        }
        quarantine.release(std::mem::take(&mut challenge.held));
        match verdict {
            Verdict::Open => {
                challenge.due = None;
                self.challenges.insert(at, challenge);
            }
            // The other line's packets were most likely making the same claim.
            Verdict::Upheld => {
                let is_copy = |it: &Challenge| it.session == session && !it.follows(&challenge);
                while let Some(at) = self.challenges.iter().position(is_copy) {
                    self.settle(at, Verdict::Refuted, now, output, sink);
                }
                for later in self.challenges.iter_mut().filter(|it| it.session == session) {
                    later.contest(&self.ledger.senders[index]);
                }
            }
            Verdict::Refuted => {}
        }
    }

    fn refute_all<'a>(
        &mut self,
        session: Session,
        now: Instant,
        output: &Output,
        sink: &mut impl Sink<'a>,
    ) {
        while let Some(at) = self.challenges.iter().position(|it| it.session == session) {
            self.settle(at, Verdict::Refuted, now, output, sink);
        }
    }

    fn sender_of(&self, challenge: &Challenge) -> usize {
        self.ledger.senders.find(challenge.session).expect("a forgotten sender has no challenge")
    }
}
