//! Labels, numbers and counts what a decoder passes on.

mod copies;
mod delivery;
mod positions;

use std::ops::Range;
use std::sync::Arc;

use copies::Copies;
pub use delivery::Delivery;
use delivery::{Labeller, Outlet};
use positions::Positions;
pub(crate) use positions::{Interlude, Marks, Stamp};

use super::format::{Body, Channel, Format, Malformed, Packet, Sequencing, Session};
use super::label::Template;
use super::sequence::Bodies;
use super::tables::Tables;
use super::{Arrival, Feed, FeedCounters, FeedLimits};
use crate::ring::LossCause;

/// Takes what a decoder finds. Every label is valid.
pub(crate) trait Sink {
    /// Gives the position of the next message. Those that follow it count up by one, and were
    /// received at the same time. A stamp may have no message before the next stamp.
    #[inline]
    fn stamp(&mut self, _stamp: Stamp, _marks: Marks) {}

    fn message(&mut self, label: &[u8], payload: &[u8]);

    /// A break in the feed, in order with its messages.
    fn notice(&mut self, notice: Notice<'_>);
}

/// A break in a feed. A session is printable ASCII, which may include `"` and `\`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Notice<'s> {
    /// These messages, or packets, will not be delivered.
    Gap { session: &'s str, first: u64, messages: u64, counts_packets: bool },
    /// A sender has begun again under this session, or may be one that was forgotten.
    Reset { session: &'s str },
    /// The kernel dropped datagrams, and no sequence number shows what they held.
    Overrun { datagrams: u64 },
    /// Datagrams with old numbers were dropped, without proof that they were copies.
    Unverified { datagrams: u64 },
    /// Messages were delivered without their symbol.
    Unlabelled { messages: u64 },
}

#[derive(Debug)]
pub(crate) struct Output {
    pub(super) format: Box<dyn Format>,
    pub(super) sequencing: Sequencing,
    /// A message's bytes alone give its label, and its position is the one after the last. Such a
    /// feed needs no call to its format for each message.
    is_plain: bool,
    labeller: Labeller,
    positions: Positions,
    pub(super) tables: Tables,
    /// For the packets without numbers of a feed that has two lines.
    copies: Option<Copies>,
    pub counters: Arc<FeedCounters>,
    first_channel: Option<Channel>,
    has_several_channels: bool,
}

impl Output {
    pub(super) fn new(feed: &Feed, limits: FeedLimits) -> Self {
        let (format, labels) = (feed.framing.format(), feed.labels.clone());
        let sequencing = format.sequencing();
        let is_plain = !feed.framing.describes_messages()
            && !sequencing.counts_packets()
            && sequencing.period().is_none()
            && !labels.templates().any(Template::reads_packet)
            && !feed.framing.mixes_numbers();
        let counters = Arc::<FeedCounters>::default();
        Self {
            format,
            sequencing,
            is_plain,
            labeller: Labeller::new(labels, limits),
            positions: Positions::new(sequencing),
            tables: Tables::new(feed, limits, Arc::clone(&counters)),
            copies: feed.b_address().filter(|_| !is_plain).map(|_| Copies::new()),
            counters,
            first_channel: None,
            has_several_channels: false,
        }
    }

    /// Goes on from the output of a feed's earlier settings, which had the same framing.
    pub(super) fn take_over(&mut self, old: &mut Self) {
        std::mem::swap(&mut self.format, &mut old.format);
        if let Some((ours, theirs)) = self.copies.as_mut().zip(old.copies.as_mut()) {
            std::mem::swap(ours, theirs);
        }
        self.tables.take_over(&mut old.tables);
        self.positions = old.positions;
        (self.first_channel, self.has_several_channels) =
            (old.first_channel, old.has_several_channels);
    }

    pub(super) fn note_channel(&mut self, session: Session) {
        self.has_several_channels |=
            session.channel().is_some_and(|it| *self.first_channel.get_or_insert(it) != it);
    }

    /// Whether a session's id alone would leave it unclear which numbering a notice means.
    fn is_ambiguous(&self, session: Session) -> bool {
        self.has_several_channels
            || self.first_channel.is_some_and(|first| session.channel() != Some(first))
    }

    #[inline]
    pub(super) fn has_unlabelled(&self) -> bool {
        self.labeller.unlabelled > 0
    }

    /// The messages that were delivered without their symbol, since the last call.
    #[inline]
    pub(super) fn take_unlabelled(&mut self) -> u64 {
        std::mem::take(&mut self.labeller.unlabelled)
    }

    /// Precedes a packet's numbered messages.
    #[inline(always)]
    pub(super) fn begin(&mut self, stamp: Stamp, sink: &mut impl Sink) {
        if self.is_plain {
            sink.stamp(stamp, Marks::default());
        } else {
            self.positions.begin_numbered(stamp);
            self.tables.enter(stamp.session, Some(self.sequencing.wrap(stamp.sequence)));
        }
    }

    /// Passes on what has the number of `stamp`, and moves that on to the next.
    #[inline(always)]
    pub(super) fn numbered(
        &mut self,
        stamp: &mut Stamp,
        bytes: &[u8],
        body: &Body<'_>,
        sink: &mut impl Sink,
    ) {
        stamp.sequence += 1;
        if self.is_plain {
            self.plain(stamp, bytes, sink);
        } else if let Err(reason) = self.interpret(stamp.sequence - 1, bytes, body, sink) {
            self.counters.count_malformed(reason);
            self.gap(stamp.session, stamp.sequence - 1..stamp.sequence, sink);
        }
    }

    /// Passes on messages that filled a hole, or were held back.
    pub(super) fn release(&mut self, bodies: Bodies<'_>, sink: &mut impl Sink) {
        for (mut stamp, mut body) in bodies {
            self.begin(stamp, sink);
            while let Some(bytes) = body.next_message() {
                self.numbered(&mut stamp, bytes, &body, sink);
            }
        }
    }

    /// Passes on the messages of a packet without numbers, up to the first that cannot be found.
    #[inline]
    pub(super) fn unnumbered(
        &mut self,
        packet: &Packet<'_>,
        interlude: Option<&mut Interlude>,
        arrival: &Arrival,
        sink: &mut impl Sink,
    ) -> Result<(), Malformed> {
        let &Packet { session, body, .. } = packet;
        if self.is_plain {
            let mut stamp = Stamp { received_ns: arrival.received_ns, ..self.positions.own };
            sink.stamp(stamp, Marks::default());
            let outcome = body.split.for_each(body.bytes, |message| {
                stamp.sequence += 1;
                self.plain(&stamp, message, sink);
            });
            self.positions.own = stamp;
            return outcome;
        }
        self.positions.begin_unnumbered(
            session,
            interlude.as_deref().copied(),
            arrival.received_ns,
        );
        self.tables.enter(session, None);
        // The same message may come from either line's sender.
        let sender = self.copies.is_none().then_some(arrival.source);
        let outcome = body.split.for_each(body.bytes, |message| {
            if self.copies.as_mut().is_some_and(|copies| copies.is_copy(message, arrival)) {
                return self.counters.repeats.add(1);
            }
            let outlet = Outlet { sender, ..Outlet::new([body.header, body.bytes], message) };
            self.describe(outlet, sink)
                .unwrap_or_else(|reason| self.counters.count_malformed(reason));
        });
        if let Some(interlude) = interlude {
            *interlude = self.positions.interlude();
        }
        outcome
    }

    /// Learns from a datagram of the feed's directory, through a format of its own.
    pub(super) fn learn(
        &mut self,
        format: &mut dyn Format,
        datagram: &[u8],
    ) -> Result<(), Malformed> {
        let Body { header, bytes, split, .. } = format.packet(datagram)?.body;
        let mut outcome = Ok(());
        split.for_each(bytes, |message| {
            let outlet = Outlet::new([header, bytes], message);
            let Self { labeller, positions, tables, counters, .. } = self;
            let mut delivery =
                Delivery { outlet, labeller, positions, tables, counters, sink: None };
            outcome = outcome.and(format.message(message, &mut delivery));
        })?;
        outcome
    }

    /// `next` is the stamp of the message after this one.
    #[inline(always)]
    fn plain(&mut self, next: &Stamp, message: &[u8], sink: &mut impl Sink) {
        match self.labeller.label(message) {
            Ok((label, payload)) => {
                sink.message(label, payload);
                self.counters.messages.add(1);
            }
            Err(reason) => self.skip(reason, *next, sink),
        }
    }

    #[cold]
    fn skip(&self, reason: Malformed, next: Stamp, sink: &mut impl Sink) {
        self.counters.count_malformed(reason);
        sink.stamp(next, Marks::default());
    }

    /// Has the format deliver a message, or all of a packet. An error means that something is lost.
    #[inline(never)]
    fn interpret(
        &mut self,
        number: u64,
        bytes: &[u8],
        body: &Body<'_>,
        sink: &mut dyn Sink,
    ) -> Result<(), Malformed> {
        self.positions.set_number(number);
        if !self.sequencing.counts_packets() {
            return self.describe(Outlet::new([body.header, &[]], bytes), sink);
        }
        let mut outcome = Ok(());
        let cutting = body.split.for_each(bytes, |message| {
            let is_packet = message.len() == bytes.len();
            let outlet = Outlet { is_packet, ..Outlet::new([body.header, bytes], message) };
            if let Err(reason) = self.describe(outlet, sink) {
                // Only one reason can be returned.
                std::mem::replace(&mut outcome, Err(reason))
                    .unwrap_or_else(|it| self.counters.count_malformed(it));
            }
        });
        outcome.and(cutting)
    }

    #[inline(always)]
    fn describe(&mut self, outlet: Outlet<'_>, sink: &mut dyn Sink) -> Result<(), Malformed> {
        let Self { format, labeller, positions, tables, counters, .. } = self;
        let (message, sink) = (outlet.message, Some(sink as _));
        format
            .message(message, &mut Delivery { outlet, labeller, positions, tables, counters, sink })
    }

    #[cold]
    pub(super) fn gap(&mut self, session: Session, missing: Range<u64>, sink: &mut impl Sink) {
        let messages = missing.end - missing.start;
        self.counters.gaps.add(1);
        self.counters.gap_messages.add(messages);
        self.format.interrupt(LossCause::Gap);
        let session = &session.text(self.is_ambiguous(session));
        let (first, counts_packets) =
            (self.sequencing.wrap(missing.start), self.sequencing.counts_packets());
        self.counters.recent_gaps.add(session, first, messages);
        sink.notice(Notice::Gap { session, first, messages, counts_packets });
    }

    #[cold]
    pub(super) fn reset(&mut self, session: Session, sink: &mut impl Sink) {
        self.counters.resets.add(1);
        self.format.interrupt(LossCause::Reset);
        sink.notice(Notice::Reset { session: &session.text(self.is_ambiguous(session)) });
    }
}
