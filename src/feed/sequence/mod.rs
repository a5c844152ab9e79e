//! Takes a sequenced feed's packets from both lines, and passes each message on once and in order.

mod arbiter;
mod follower;
mod reorder;
mod senders;

use std::time::Duration;

use follower::Verdict;
pub(super) use reorder::{Bodies, Capacity, Reorder, Timing};
pub(super) use senders::Senders;

use super::Arrival;
use super::format::{Malformed, Packet};
use super::output::{Output, Sink};

/// A numbering that is first heard below this is taken to have begun at 1.
const NEAR_START: u64 = 1024;
/// One line may always trail the other by this much. A longer `gap_wait` allows more.
pub(super) const LAG_ALLOWED: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Sequencer {
    pub senders: Senders,
    pub reorder: Reorder,
    /// The most that one line may trail the other, without being taken for a restart.
    pub lag_max: Duration,
}

impl Sequencer {
    #[inline]
    pub(super) fn accept<'a>(
        &mut self,
        packet: &Packet<'a>,
        arrival: &Arrival,
        output: &Output,
        sink: &mut impl Sink<'a>,
    ) -> Result<(), Malformed> {
        let Self { senders, reorder, lag_max } = self;
        let sender = senders.select(packet, arrival.now, |forgotten| {
            output.counters.senders_forgotten.add(1);
            reorder.flush(forgotten, output, sink);
        });
        let sender = sender.ok_or(Malformed::ShortMessage)?;
        if packet.is_heartbeat() {
            output.counters.heartbeats.add(1);
        }
        let verdict = sender.arbiter.judge(packet, arrival, *lag_max, || reorder.awaits(packet));
        if let Verdict::Stale | Verdict::Replaced = verdict {
            let (mut known_end, outcome) = packet.check_body();
            // Numbers from before a restart get no notice, as they would pass for the new ones.
            if verdict == Verdict::Replaced
                && let Some(overdue) = sender.arbiter.take_overdue(packet)
            {
                known_end = overdue.start.clamp(packet.first, known_end);
                output.gap(packet.session, overdue, sink);
            }
            output.counters.repeats.add(known_end - packet.first);
            return outcome;
        }
        if verdict != Verdict::Current || !sender.is_established {
            self.reset_if_due(verdict, packet, arrival, output, sink);
        }
        let high = &mut self.senders.latest().arbiter.high;
        self.reorder.accept(packet, high, arrival, output, sink)
    }

    /// Ends the numberings that the packet leaves behind, if there are any, and says so.
    #[cold]
    fn reset_if_due<'a>(
        &mut self,
        verdict: Verdict,
        packet: &Packet<'a>,
        arrival: &Arrival,
        output: &Output,
        sink: &mut impl Sink<'a>,
    ) {
        let Self { senders, reorder, lag_max } = self;
        let replaces = senders
            .establish_latest(packet, arrival, *lag_max, |old| reorder.flush(old, output, sink));
        let sender = senders.latest();
        if sender.is_established {
            output.note_channel(packet.session);
        }
        let high = &mut sender.arbiter.high;
        let is_at_start = match verdict {
            Verdict::Restart { from } => {
                reorder.flush(packet.session, output, sink);
                (*high, sender.origin) = (from, None);
                true
            }
            Verdict::Resumed => false,
            _ if replaces => sender.origin == Some(*high),
            _ => return,
        };
        // We were listening when it began, so what came before was lost, and may be recovered.
        if is_at_start && reorder.waits() && (1..NEAR_START).contains(high) {
            *high = 1;
        }
        output.reset(packet.session, sink);
    }
}
