//! Turns a feed's datagrams into labelled messages and notices of loss.

#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use super::format::{Malformed, MoldRequest, Packet, Session};
use super::output::{Notice, Output, Sink, Stamp};
use super::sequence::{Capacity, Reorder, Sequencer, Timing};
use super::{Arrival, Feed, FeedCounters, FeedLimits, Framing};
use crate::sys::deadline::Deadline;

/// One feed's framing and sequence state. After `new` it never allocates, locks or logs.
///
/// It has no clock. Its owner calls [`expire`](Self::expire) and [`request`](Self::request) when
/// they are due.
#[derive(Debug)]
pub(crate) struct Decoder {
    framing: Framing,
    b_address: Option<SocketAddr>,
    sequencer: Sequencer,
    output: Output,
    /// The position of the next message, if the feed has no numbers of its own.
    local: Stamp,
    last_arrival: [Option<Instant>; 2],
}

impl Decoder {
    /// The feed must have passed [`Feed::check_within`] these limits.
    pub(crate) fn new(feed: &Feed, limits: FeedLimits) -> Self {
        let nothing = FeedLimits { senders: 0, proof_bytes: 0, ..limits };
        let needs = if feed.is_sequenced() { limits } else { nothing };
        let reorder = Reorder::new(Timing::of(feed), Capacity::of(feed.reorder_buffer_bytes));
        Self {
            framing: feed.framing,
            b_address: feed.b_address(),
            sequencer: Sequencer::new(reorder, needs),
            output: Output::new(feed, limits),
            local: Stamp { session: Session::random(), sequence: 1, received_ns: 0 },
            last_arrival: [None; 2],
        }
    }

    pub(crate) fn counters(&self) -> &Arc<FeedCounters> {
        &self.output.counters
    }

    /// Carries on from a decoder of the same feed, which is left with nothing to
    /// [finish](Self::finish). Holes stay open, unless the means to fill them have changed.
    pub(crate) fn take_over<'a>(&mut self, old: &mut Self, sink: &mut impl Sink<'a>) {
        if self.framing != old.framing {
            return;
        }
        if self.b_address != old.b_address
            || !self.sequencer.reorder().has_settings_of(old.sequencer.reorder())
        {
            old.sequencer.reorder().flush_all(&old.output, sink);
            std::mem::swap(self.sequencer.reorder(), old.sequencer.reorder());
        }
        std::mem::swap(&mut self.sequencer, &mut old.sequencer);
        self.output.take_over(&old.output);
        self.local = old.local;
    }

    /// Passes on the messages that a datagram makes deliverable, and any loss that it settles.
    #[inline]
    pub(crate) fn decode<'a>(
        &mut self,
        datagram: &'a [u8],
        arrival: &Arrival,
        sink: &mut impl Sink<'a>,
    ) {
        let line = &self.output.counters.lines[arrival.line as usize];
        // The datagrams of a batch share one reading of the clock.
        if self.last_arrival[arrival.line as usize] != Some(arrival.now) {
            self.last_arrival[arrival.line as usize] = Some(arrival.now);
            line.mark_received(arrival.now);
        }
        line.datagrams.add(1);
        let outcome = self.frame(datagram, arrival, sink);
        self.count(datagram, outcome);
    }

    /// Takes a datagram that came to the socket which sends requests. It can only fill holes.
    pub(crate) fn decode_reply<'a>(
        &mut self,
        datagram: &'a [u8],
        is_from_server: bool,
        arrival: &Arrival,
        sink: &mut impl Sink<'a>,
    ) {
        let packet =
            if is_from_server { Packet::mold(datagram) } else { Err(Malformed::StrayReply) };
        let outcome = packet
            .and_then(|packet| self.sequencer.accept_reply(&packet, arrival, &self.output, sink));
        self.count(datagram, outcome);
    }

    /// Takes the kernel's drops on a line, which came before any datagram received at `until_ns`.
    /// A sequenced feed reports an overrun only if no later number shows what they held.
    #[cold]
    pub(crate) fn kernel_dropped<'a>(
        &mut self,
        datagrams: u64,
        until_ns: u64,
        now: Instant,
        sink: &mut impl Sink<'a>,
    ) {
        self.output.counters.kernel_drops.add(datagrams);
        match self.framing {
            Framing::Udp { .. } => sink.notice(Notice::Overrun { datagrams }),
            Framing::Mold | Framing::IexTp => {
                self.sequencer.kernel_dropped(datagrams, until_ns, now)
            }
        }
    }

    #[inline]
    pub(crate) fn expiry(&self) -> Deadline {
        self.sequencer.expiry()
    }

    #[inline]
    pub(crate) fn next_request(&self) -> Deadline {
        self.sequencer.next_request()
    }

    /// Reports the losses whose time is up, and passes on the messages that waited for them.
    pub(crate) fn expire<'a>(&mut self, now: Instant, sink: &mut impl Sink<'a>) {
        self.sequencer.expire(now, &self.output, sink);
    }

    /// Hands over the re-requests that are due.
    pub(crate) fn request(&mut self, now: Instant, mut send: impl FnMut(MoldRequest)) {
        self.sequencer.reorder().request(now, |request| {
            self.output.counters.rerequests.add(1);
            send(request);
        });
    }

    /// Reports every loss, and passes on all that was waiting.
    pub(crate) fn finish<'a>(&mut self, sink: &mut impl Sink<'a>) {
        self.sequencer.finish(&self.output, sink);
    }

    #[inline]
    fn frame<'a>(
        &mut self,
        datagram: &'a [u8],
        arrival: &Arrival,
        sink: &mut impl Sink<'a>,
    ) -> Result<(), Malformed> {
        let packet = match self.framing {
            Framing::Mold => Packet::mold(datagram)?,
            Framing::IexTp => Packet::iextp(datagram)?,
            Framing::Udp { skip_bytes, split } => {
                let records = datagram.get(skip_bytes.into()..).ok_or(Malformed::ShortHeader)?;
                let Self { local, output, .. } = self;
                local.received_ns = arrival.received_ns;
                sink.stamp(*local);
                return split.for_each(records, |record| output.message(local, record, sink));
            }
        };
        self.sequencer.accept(&packet, arrival, &self.output, sink)
    }

    #[inline]
    fn count(&self, datagram: &[u8], outcome: Result<(), Malformed>) {
        self.output.counters.datagrams.add(1);
        self.output.counters.bytes.add(datagram.len() as u64);
        if let Err(reason) = outcome {
            self.output.counters.count_malformed(reason);
        }
    }
}
