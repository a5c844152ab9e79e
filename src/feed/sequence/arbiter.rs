//! Decides which numbering a packet belongs to, when a session comes on two lines.
//!
//! Each line is compared only with itself, so a line that lags never looks like a restart. The
//! first line to show a restart resets the session. The other still carries the old numbering, and
//! is ignored until it shows the restart too.
//!
//! A session that another has replaced is still followed, but not delivered. It comes back by a
//! restart, like any other, or by going on from where it was.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::follower::{Behind, PATIENCE, Sequence, Verdict};
use crate::feed::format::Packet;
use crate::feed::{Arrival, Line};

#[derive(Debug)]
pub(super) struct Arbiter {
    /// The number after the highest that is known to have been sent.
    pub high: u64,
    lines: [Option<Sequence>; 2],
    /// The line that has yet to show the last restart, and when it is trusted again regardless.
    lagging: Option<(Line, Instant)>,
    replaced: Option<Replaced>,
    /// Since either line was last up to date.
    behind: Option<Behind>,
}

#[derive(Debug)]
struct Replaced {
    /// The line that did not show the new session, and until when it may still bring this one's end.
    trailing: (Line, Instant),
    /// The packets of messages that have been new since.
    going_on: Option<Behind>,
}

impl Arbiter {
    pub(super) fn starting_at(high: u64) -> Self {
        Self { high, lines: [None, None], lagging: None, replaced: None, behind: None }
    }

    /// `lag_max` is the most that one line may trail the other. `is_awaited` says whether the
    /// packet's numbers have yet to be delivered.
    #[inline]
    pub(super) fn judge(
        &mut self,
        packet: &Packet,
        arrival: &Arrival,
        lag_max: Duration,
        is_awaited: impl FnOnce() -> bool,
    ) -> Verdict {
        if let Some((lagging, until)) = self.lagging
            && lagging == arrival.line
            && !self.catch_up(packet, arrival, until)
        {
            return Verdict::Stale;
        }
        if self.replaced.is_some() {
            return self.judge_replaced(packet, arrival, lag_max);
        }
        let sequence = self.sequence(packet, arrival);
        if packet.first < sequence.next() && is_awaited() {
            return Verdict::Current;
        }
        let verdict = sequence.accept(packet, arrival, false);
        self.weigh(verdict, packet, arrival, lag_max)
    }

    /// The numbers of a replaced session that a packet is the first to tell of. They cannot be
    /// delivered after the new session's.
    #[cold]
    pub(super) fn take_overdue(&mut self, packet: &Packet) -> Option<Range<u64>> {
        (packet.end > self.high).then(|| std::mem::replace(&mut self.high, packet.end)..packet.end)
    }

    /// Gives way to a new session, if that comes from one of this one's sources.
    pub(super) fn yield_to(&mut self, arrival: &Arrival, lag_max: Duration) -> bool {
        let &Arrival { line, source, now, .. } = arrival;
        if self.replaced.is_some() || !self.has_source(source) {
            return false;
        }
        self.lines.iter_mut().flatten().for_each(|sequence| sequence.replace(now));
        self.replaced = Some(Replaced { trailing: (line.other(), now + lag_max), going_on: None });
        self.behind = None;
        true
    }

    /// That of the packet's line. It begins with the first packet heard there.
    #[inline]
    fn sequence(&mut self, packet: &Packet, arrival: &Arrival) -> &mut Sequence {
        let &Arrival { line, source, now, .. } = arrival;
        self.lines[line as usize]
            .get_or_insert_with(|| Sequence::starting_at(packet.first, source, now))
    }

    /// Turns one line's verdict into that of both.
    #[inline]
    fn weigh(
        &mut self,
        verdict: Verdict,
        packet: &Packet,
        arrival: &Arrival,
        lag_max: Duration,
    ) -> Verdict {
        let verdict = match verdict {
            Verdict::Current if packet.end >= self.high => {
                self.behind = None;
                return Verdict::Current;
            }
            Verdict::Current => self.stay_behind(packet, arrival, lag_max),
            verdict => verdict,
        };
        if let Verdict::Restart { .. } = verdict {
            self.lagging = Some((arrival.line.other(), arrival.now + lag_max));
            (self.replaced, self.behind) = (None, None);
        }
        verdict
    }

    #[cold]
    fn judge_replaced(&mut self, packet: &Packet, arrival: &Arrival, lag_max: Duration) -> Verdict {
        let &Arrival { line, now, .. } = arrival;
        let reaches_high = packet.end >= self.high;
        let sequence = self.sequence(packet, arrival);
        let is_new = reaches_high && packet.end > sequence.next();
        let verdict = sequence.accept(packet, arrival, true);
        // An old session repeats its end for a while; only messages can bring it back.
        if packet.is_heartbeat() && verdict == Verdict::Current {
            return Verdict::Replaced;
        }
        let verdict = self.weigh(verdict, packet, arrival, lag_max);
        let Some(Replaced { trailing, going_on }) = &mut self.replaced else { return verdict };
        if is_new
            && (line != trailing.0 || now >= trailing.1)
            && going_on.get_or_insert(Behind::since(now)).note(packet, now, PATIENCE).is_some()
        {
            self.replaced = None;
            return Verdict::Resumed;
        }
        Verdict::Replaced
    }

    fn has_source(&self, source: SocketAddr) -> bool {
        self.lines.iter().flatten().any(|sequence| sequence.has_source(source))
    }

    /// Returns whether the lagging line has now left the old numbering.
    #[cold]
    fn catch_up(&mut self, packet: &Packet, arrival: &Arrival, until: Instant) -> bool {
        let sequence = &mut self.lines[arrival.line as usize];
        let has_caught_up = arrival.now >= until
            || match sequence {
                None => packet.first <= self.high,
                // A restart is expected of it, so less evidence will do.
                Some(sequence) if packet.end <= sequence.next() / 2 => true,
                Some(sequence) => {
                    let verdict = sequence.accept(packet, arrival, self.replaced.is_some());
                    matches!(verdict, Verdict::Restart { .. })
                }
            };
        if has_caught_up {
            (self.lagging, *sequence) = (None, None);
        }
        has_caught_up
    }

    /// A line that was down across a restart never sees its own numbers fall. If the other has
    /// died since, only time tells it from a line that lags.
    #[inline(never)]
    fn stay_behind(&mut self, packet: &Packet, arrival: &Arrival, lag_max: Duration) -> Verdict {
        if self.lines[arrival.line.other() as usize].is_none() {
            return Verdict::Current;
        }
        let behind = self.behind.get_or_insert(Behind::since(arrival.now));
        behind.note(packet, arrival.now, lag_max).map_or(Verdict::Current, |from| {
            self.lines[arrival.line as usize] = None;
            Verdict::Restart { from }
        })
    }
}
