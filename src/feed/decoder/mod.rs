//! Turns a feed's datagrams into labelled messages and notices of loss.

#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use super::format::{
    Body, Format, Found, Framing, Joiner, Malformed, MoldRequest, Packet, Role, likely_orders,
};
use super::output::{Notice, Output, Sink};
use super::sequence::{Capacity, Reorder, Sequencer, Tally, Timing};
use super::tables::Tables;
use super::{Arrival, Feed, FeedCounters, FeedLimits, Line};
use crate::sys::deadline::Deadline;

/// One feed's framing and sequence state. After `new` it never allocates, locks or logs.
///
/// It has no clock. Its owner calls [`expire`](Self::expire) and [`request`](Self::request) when
/// they are due.
#[derive(Debug)]
pub(crate) struct Decoder {
    framing: Framing,
    b_address: Option<SocketAddr>,
    /// For NMEA, whose packets are its lines.
    joiner: Option<Box<Joiner>>,
    /// For the line that only teaches.
    directory: Option<Box<dyn Format>>,
    sequencer: Sequencer,
    output: Output,
    /// It has had a message whose loss no number would show.
    has_unnumbered: bool,
    unlabelled: Tally,
    last_arrival: [Option<Instant>; Line::ALL.len()],
}

impl Decoder {
    /// The feed must have passed [`Feed::check_within`] these limits.
    pub(crate) fn new(feed: &Feed, limits: FeedLimits) -> Self {
        let output = Output::new(feed, limits);
        let nothing = FeedLimits { senders: 0, proof_bytes: 0, ..limits };
        let needs = if output.sequencing.is_some() { limits } else { nothing };
        let reorder = Reorder::new(Timing::of(feed), Capacity::of(feed.reorder_buffer_bytes));
        Self {
            framing: feed.framing.clone(),
            b_address: feed.b_address(),
            joiner: (feed.framing == Framing::Nmea).then(|| Box::new(Joiner::new())),
            directory: feed.directory_address().map(|_| feed.framing.format()),
            sequencer: Sequencer::new(reorder, needs),
            has_unnumbered: !output.sequencing.is_some(),
            output,
            unlabelled: Tally::default(),
            last_arrival: Default::default(),
        }
    }

    pub(crate) fn counters(&self) -> &Arc<FeedCounters> {
        &self.output.counters
    }

    pub(crate) fn tables(&mut self) -> &mut Tables {
        &mut self.output.tables
    }

    /// Carries on from a decoder of the same feed, which is left with nothing to
    /// [finish](Self::finish). Holes stay open, unless the means to fill them have changed.
    pub(crate) fn take_over(&mut self, old: &mut Self, sink: &mut impl Sink) {
        if self.framing != old.framing {
            return;
        }
        if self.b_address != old.b_address
            || !self.sequencer.reorder().has_settings_of(old.sequencer.reorder())
        {
            old.sequencer.reorder().flush_all(&mut old.output, sink);
            std::mem::swap(self.sequencer.reorder(), old.sequencer.reorder());
        }
        std::mem::swap(&mut self.sequencer, &mut old.sequencer);
        std::mem::swap(&mut self.joiner, &mut old.joiner);
        std::mem::swap(&mut self.unlabelled, &mut old.unlabelled);
        self.output.take_over(&mut old.output);
        self.has_unnumbered = old.has_unnumbered;
    }

    /// Starts to fetch what these datagrams will look up. Millions of orders fit no cache, and a
    /// batch's misses cost far less together than one after another.
    #[inline]
    pub(crate) fn prefetch<'a>(&self, datagrams: impl Iterator<Item = &'a [u8]>) {
        if self.framing.follows_orders() {
            datagrams
                .for_each(|datagram| self.output.tables.prefetch_orders(likely_orders(datagram)));
        }
    }

    /// Passes on the messages that a datagram makes deliverable, and any loss that it settles.
    #[inline]
    pub(crate) fn decode(&mut self, datagram: &[u8], arrival: &Arrival, sink: &mut impl Sink) {
        let line = &self.output.counters.lines[arrival.line as usize];
        // The datagrams of a batch share one reading of the clock.
        if self.last_arrival[arrival.line as usize] != Some(arrival.now) {
            self.last_arrival[arrival.line as usize] = Some(arrival.now);
            line.mark_received(arrival.now);
        }
        line.datagrams.add(1);
        let outcome = if arrival.line == Line::Directory {
            self.learn(datagram)
        } else if self.joiner.is_some() {
            self.join_lines(sink, |joiner, mut on_line| {
                joiner.accept(datagram, arrival, &mut on_line)
            });
            Ok(())
        } else {
            match &mut self.output.format.packet(datagram) {
                Ok(packet) => self.accept(packet, arrival, sink),
                Err(reason) => Err(*reason),
            }
        };
        self.count(datagram, outcome, arrival.now, sink);
    }

    /// Takes a datagram that came to the socket which sends requests. It can only fill holes.
    pub(crate) fn decode_reply(
        &mut self,
        datagram: &[u8],
        is_from_server: bool,
        arrival: &Arrival,
        sink: &mut impl Sink,
    ) {
        let packet =
            if is_from_server { Packet::mold(datagram) } else { Err(Malformed::StrayReply) };
        let outcome = packet.and_then(|packet| {
            self.sequencer.accept_reply(&packet, arrival, &mut self.output, sink)
        });
        self.count(datagram, outcome, arrival.now, sink);
    }

    /// Takes the kernel's drops on a line, which came before any datagram received at `until_ns`.
    /// A sequenced feed reports an overrun only if no later number can show what they held.
    #[cold]
    pub(crate) fn kernel_dropped(
        &mut self,
        datagrams: u64,
        until_ns: u64,
        now: Instant,
        sink: &mut impl Sink,
    ) {
        self.output.counters.kernel_drops.add(datagrams);
        self.missed(datagrams, until_ns, now, sink);
    }

    /// The same for datagrams that were dropped for another reason, and are counted under that.
    #[cold]
    pub(crate) fn missed(
        &mut self,
        datagrams: u64,
        until_ns: u64,
        now: Instant,
        sink: &mut impl Sink,
    ) {
        let sequencing = self.output.sequencing;
        // A datagram may have hundreds of messages.
        let numbers = datagrams.saturating_mul(if sequencing.counts_packets() { 1 } else { 256 });
        if self.has_unnumbered || sequencing.period().is_some_and(|period| numbers >= period / 2) {
            sink.notice(Notice::Overrun { datagrams });
        } else {
            self.sequencer.kernel_dropped(datagrams, until_ns, now);
        }
    }

    #[inline]
    pub(crate) fn expiry(&self) -> Deadline {
        let mut expiry = self.sequencer.expiry();
        expiry.bring_forward(self.unlabelled.due);
        expiry.bring_forward(self.joiner.as_ref().and_then(|joiner| joiner.due().time()));
        expiry
    }

    #[inline]
    pub(crate) fn next_request(&self) -> Deadline {
        self.sequencer.next_request()
    }

    /// Reports the losses whose time is up, and passes on the messages that waited for them.
    pub(crate) fn expire(&mut self, now: Instant, sink: &mut impl Sink) {
        if self.joiner.as_ref().is_some_and(|joiner| joiner.due().has_come(now)) {
            self.join_lines(sink, |joiner, mut on_line| joiner.expire(Some(now), &mut on_line));
        }
        self.sequencer.expire(now, &mut self.output, sink);
        self.report_unlabelled(now, sink);
    }

    /// Hands over the re-requests that are due.
    pub(crate) fn request(&mut self, now: Instant, mut send: impl FnMut(MoldRequest)) {
        self.sequencer.reorder().request(now, |request| {
            self.output.counters.rerequests.add(1);
            send(request);
        });
    }

    /// Reports every loss, and passes on all that was waiting.
    pub(crate) fn finish(&mut self, sink: &mut impl Sink) {
        self.join_lines(sink, |joiner, mut on_line| joiner.expire(None, &mut on_line));
        self.sequencer.finish(&mut self.output, sink);
        let messages = self.output.take_unlabelled();
        self.output.counters.unlabelled.add(messages);
        if let messages @ 1.. = messages + self.unlabelled.take(None).unwrap_or(0) {
            sink.notice(Notice::Unlabelled { messages });
        }
    }

    #[inline(always)]
    fn accept(
        &mut self,
        packet: &mut Packet<'_>,
        arrival: &Arrival,
        sink: &mut impl Sink,
    ) -> Result<(), Malformed> {
        let sequencing = self.output.sequencing;
        if packet.role != Role::Numbered || !sequencing.is_some() {
            return self.accept_unnumbered(packet, arrival, sink);
        }
        if sequencing.counts_packets() && !packet.is_heartbeat() {
            self.take_as_one(packet);
        }
        if sequencing.period().is_some() {
            *packet = self.sequencer.unwrap(packet, sequencing, arrival)?;
        }
        let outcome = self.sequencer.accept(packet, arrival, &mut self.output, sink);
        if packet.is_heartbeat() {
            self.output.tables.note_heartbeat(packet.session, sequencing.wrap(packet.first));
        }
        if packet.ends_session && self.sequencer.has_finished(packet.session) {
            self.output.tables.forget(packet.session);
        }
        outcome
    }

    /// Makes the sequencer take a whole packet for one message. Where the other line may have it
    /// whole, one that is damaged has no message, and so leaves a hole.
    fn take_as_one(&self, packet: &mut Packet<'_>) {
        let Body { bytes, split, .. } = packet.body;
        packet.end = packet.first + 1;
        packet.body.is_packet = true;
        let check = || match self.framing {
            Framing::Rtp(rtp) => rtp.check(bytes),
            _ => split.for_each(bytes, |_| {}),
        };
        if self.b_address.is_some() && check().is_err() {
            packet.body = Body::EMPTY;
        }
    }

    #[inline]
    fn accept_unnumbered(
        &mut self,
        packet: &Packet<'_>,
        arrival: &Arrival,
        sink: &mut impl Sink,
    ) -> Result<(), Malformed> {
        let (sequencing, counters) = (self.output.sequencing, &self.output.counters);
        if !sequencing.is_some() {
            return self.output.unnumbered(packet, None, arrival, sink);
        } else if packet.role == Role::Ignored {
            counters.ignored.add(1);
        } else if packet.body.is_empty() {
            counters.heartbeats.add(1);
        } else {
            self.has_unnumbered = true;
            let interlude = self.sequencer.interlude(packet.session, sequencing);
            return self.output.unnumbered(packet, interlude, arrival, sink);
        }
        Ok(())
    }

    #[inline(never)]
    fn learn(&mut self, datagram: &[u8]) -> Result<(), Malformed> {
        self.directory.as_deref_mut().map_or(Ok(()), |format| self.output.learn(format, datagram))
    }

    /// Takes each line that the joiner finds as a packet.
    #[inline(never)]
    fn join_lines(
        &mut self,
        sink: &mut impl Sink,
        find: impl FnOnce(&mut Joiner, &mut dyn FnMut(Found<'_>)),
    ) {
        let Some(mut joiner) = self.joiner.take() else { return };
        find(&mut joiner, &mut |Found { line, source, number, arrival }| {
            let outcome =
                line.and_then(|line| self.output.format.packet(line)).and_then(|packet| {
                    let packet = packet.under(source.unwrap_or(packet.session));
                    let mut packet = number.map_or(Ok(packet), |it| packet.numbered(it, 1))?;
                    self.accept(&mut packet, arrival, sink)
                });
            outcome.unwrap_or_else(|reason| self.output.counters.count_malformed(reason));
        });
        self.joiner = Some(joiner);
    }

    #[inline]
    fn count(
        &mut self,
        datagram: &[u8],
        outcome: Result<(), Malformed>,
        now: Instant,
        sink: &mut impl Sink,
    ) {
        self.output.counters.datagrams.add(1);
        self.output.counters.bytes.add(datagram.len() as u64);
        if let Err(reason) = outcome {
            self.output.counters.count_malformed(reason);
        }
        if self.output.has_unlabelled() {
            self.report_unlabelled(now, sink);
        }
    }

    fn report_unlabelled(&mut self, now: Instant, sink: &mut impl Sink) {
        if let messages @ 1.. = self.output.take_unlabelled() {
            self.output.counters.unlabelled.add(messages);
            self.unlabelled.add(messages, now);
        }
        if let Some(messages) = self.unlabelled.take(Some(now)) {
            sink.notice(Notice::Unlabelled { messages });
        }
    }
}
