//! Decides which numbering a packet belongs to, when a session comes on two lines.
//!
//! Each line is compared only with itself, so a line that lags never looks like a restart. The
//! first line to show a restart resets the session. The other still carries the old numbering, and
//! is ignored until it shows the restart too.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::line::{Arrival, Line};
use super::packet::Packet;
use super::sequence::{Behind, Sequence, Verdict};

#[derive(Debug)]
pub(super) struct Arbiter {
    /// The number after the highest that is known to have been sent.
    pub high: u64,
    lines: [Option<Sequence>; 2],
    /// The line that has yet to show the last reset, and when it is trusted again regardless.
    lagging: Option<(Line, Instant)>,
    /// What `high` was when another session replaced this one.
    replaced_at: Option<u64>,
    /// Since either line was last up to date.
    behind: Option<Behind>,
}

impl Arbiter {
    pub(super) fn starting_at(high: u64) -> Self {
        Self { high, lines: [None, None], lagging: None, replaced_at: None, behind: None }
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
        let &Arrival { line, source, now } = arrival;
        if let Some((lagging, until)) = self.lagging
            && lagging == line
            && !self.catch_up(packet, arrival, until)
        {
            return Verdict::Stale;
        }
        let sequence = self.lines[line as usize]
            .get_or_insert_with(|| Sequence::starting_at(packet.first, source, now));
        if packet.first < sequence.next() && is_awaited() {
            return Verdict::Current;
        }
        let verdict = match sequence.accept(packet, source, now) {
            Verdict::Current if packet.end >= self.high => {
                self.behind = None;
                return Verdict::Current;
            }
            Verdict::Current => self.stay_behind(packet, arrival, lag_max),
            verdict => verdict,
        };
        let Verdict::Restart { from } = verdict else { return verdict };
        (self.lagging, self.behind) = (Some((line.other(), now + lag_max)), None);
        match self.replaced_at.take() {
            Some(at) if from >= at && packet.end > self.high => Verdict::Resumed,
            _ => verdict,
        }
    }

    /// The numbers of a replaced session that a stale packet is the first to tell of. They cannot
    /// be delivered after the new session's. A restarted session's would pass for the new numbers.
    #[cold]
    pub(super) fn take_overdue(&mut self, packet: &Packet) -> Option<Range<u64>> {
        (self.replaced_at.is_some() && packet.end > self.high)
            .then(|| std::mem::replace(&mut self.high, packet.end)..packet.end)
    }

    /// Gives way to a new session, if that comes from one of this one's sources.
    pub(super) fn yield_to(&mut self, arrival: &Arrival, lag_max: Duration) -> bool {
        let &Arrival { line, source, now } = arrival;
        let yields = self.replaced_at.is_none() && self.has_source(source);
        if yields {
            self.lines = Line::BOTH.map(|_| Some(Sequence::replaced_at(self.high, source, now)));
            self.lagging = Some((line.other(), now + lag_max));
            (self.replaced_at, self.behind) = (Some(self.high), None);
        }
        yields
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
                _ if self.replaced_at.is_some() => false,
                None => packet.first <= self.high,
                // A restart is expected of it, so less evidence will do.
                Some(sequence) if packet.end <= sequence.next() / 2 => true,
                Some(sequence) => {
                    let verdict = sequence.accept(packet, arrival.source, arrival.now);
                    matches!(verdict, Verdict::Restart { .. })
                }
            };
        if has_caught_up {
            self.lagging = None;
            sequence.take_if(|_| self.replaced_at.is_none());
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
