//! Labels and counts what a decoder passes on.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::format::{Body, Channel, LabelFunction, Malformed, Session, Template, split_message};
use super::sequence::Bodies;
use super::{Feed, FeedCounters, FeedLimits};
use crate::label::LABEL_BYTES_CEILING;

/// Takes what a decoder finds in datagrams that live for `'a`. Every label is valid.
pub(crate) trait Sink<'a> {
    /// Gives the position of the next message. Those that follow it count up by one, and were
    /// received at the same time. A stamp may have no message before the next stamp.
    #[inline]
    fn stamp(&mut self, _stamp: Stamp) {}

    /// A message that carries its own label.
    fn message(&mut self, label: &'a [u8], payload: &'a [u8]);

    /// A message whose label `write_label` builds, wherever the sink wants it. That returns the
    /// label's length, or `None` if the message is to be skipped.
    fn labelled(
        &mut self,
        payload: &'a [u8],
        write_label: impl FnOnce(&mut [u8; LABEL_BYTES_CEILING]) -> Option<usize>,
    );

    /// Messages that did not simply come next. Their bytes last only for the call.
    fn released(&mut self, messages: Released<'_>);

    /// A break in the feed, in order with its messages.
    fn notice(&mut self, notice: Notice<'_>);
}

/// A message's position in its feed, and when it was received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub session: Session,
    pub sequence: u64,
    /// By the kernel, in nanoseconds since 1970.
    pub received_ns: u64,
}

/// A break in a feed. A session is printable ASCII, which may include `"` and `\`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Notice<'s> {
    /// These messages will not be delivered.
    Gap { session: &'s str, first: u64, messages: u64 },
    /// A sender has begun again under this session, or may be one that was forgotten.
    Reset { session: &'s str },
    /// The kernel dropped datagrams, and no sequence number shows what they held.
    Overrun { datagrams: u64 },
    /// Datagrams with old numbers were dropped, without proof that they were copies.
    Unverified { datagrams: u64 },
}

/// Messages that filled a hole, or were held back, and may now be delivered.
pub(crate) struct Released<'b> {
    pub(super) bodies: Bodies<'b>,
    pub(super) output: &'b Output,
}

impl<'b> Released<'b> {
    pub(crate) fn pass_to(self, sink: &mut impl Sink<'b>) {
        self.bodies.for_each(|(stamp, body)| self.output.messages(stamp, body, sink));
    }
}

#[derive(Debug)]
pub(crate) struct Output {
    labels: Labels,
    limits: FeedLimits,
    pub counters: Arc<FeedCounters>,
    first_channel: OnceLock<Channel>,
    has_several_channels: AtomicBool,
}

#[derive(Debug)]
enum Labels {
    Carried,
    Template(Template),
    Function(LabelFunction),
}

impl Output {
    pub(super) fn new(feed: &Feed, limits: FeedLimits) -> Self {
        let labels = match (&feed.function, &feed.template) {
            (Some(function), _) => Labels::Function(function.clone()),
            (None, Some(template)) => Labels::Template(template.clone()),
            (None, None) => Labels::Carried,
        };
        let (counters, first_channel, has_several_channels) = Default::default();
        Self { labels, limits, counters, first_channel, has_several_channels }
    }

    /// Goes on naming sessions as the output of a feed's earlier settings did.
    pub(super) fn take_over(&mut self, old: &Self) {
        self.first_channel = old.first_channel.clone();
        self.has_several_channels = old.has_several_channels.load(Relaxed).into();
    }

    pub(super) fn note_channel(&self, session: Session) {
        if session.channel().is_some_and(|it| *self.first_channel.get_or_init(|| it) != it) {
            self.has_several_channels.store(true, Relaxed);
        }
    }

    /// Whether a session's id alone would leave it unclear which numbering a notice means.
    fn is_ambiguous(&self, session: Session) -> bool {
        self.has_several_channels.load(Relaxed)
            || self.first_channel.get().is_some_and(|&first| session.channel() != Some(first))
    }

    /// Passes on the message that the sink expects at `stamp`, and moves that on to the next.
    #[inline(always)]
    pub(super) fn message<'a>(
        &self,
        stamp: &mut Stamp,
        message: &'a [u8],
        sink: &mut impl Sink<'a>,
    ) {
        stamp.sequence += 1;
        match &self.labels {
            Labels::Carried => match split_message(message, &self.limits) {
                Ok((label, payload)) => sink.message(label, payload),
                Err(reason) => return self.skip(reason, *stamp, sink),
            },
            Labels::Template(template) => sink.labelled(message, |label| {
                Some(template.write(message, self.limits.label_bytes, label))
            }),
            Labels::Function(function) => {
                if let Some(reason) = self.call(function, message, sink) {
                    return self.skip(reason, *stamp, sink);
                }
            }
        }
        self.counters.messages.add(1);
    }

    /// Returns why the function gave no label, if it did not.
    #[inline(never)]
    fn call<'a>(
        &self,
        function: &LabelFunction,
        message: &'a [u8],
        sink: &mut impl Sink<'a>,
    ) -> Option<Malformed> {
        let mut fault = None;
        sink.labelled(message, |label| {
            function.write(message, &self.limits, label).map_err(|reason| fault = Some(reason)).ok()
        });
        fault
    }

    #[cold]
    fn skip<'a>(&self, reason: Malformed, next: Stamp, sink: &mut impl Sink<'a>) {
        self.counters.count_malformed(reason);
        sink.stamp(next);
    }

    fn messages<'a>(&self, mut stamp: Stamp, mut body: Body<'a>, sink: &mut impl Sink<'a>) {
        sink.stamp(stamp);
        while let Some(message) = body.next_message() {
            self.message(&mut stamp, message, sink);
        }
    }

    #[cold]
    pub(super) fn gap<'a>(&self, session: Session, missing: Range<u64>, sink: &mut impl Sink<'a>) {
        let messages = missing.end - missing.start;
        self.counters.gaps.add(1);
        self.counters.gap_messages.add(messages);
        let session = &session.text(self.is_ambiguous(session));
        sink.notice(Notice::Gap { session, first: missing.start, messages });
    }

    #[cold]
    pub(super) fn reset<'a>(&self, session: Session, sink: &mut impl Sink<'a>) {
        self.counters.resets.add(1);
        sink.notice(Notice::Reset { session: &session.text(self.is_ambiguous(session)) });
    }
}
