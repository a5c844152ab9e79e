//! Gathers a batch's messages, so that the router can match many at once.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use arrayvec::ArrayVec;
use mio::Waker;

use crate::feed::{LineCounters, Notice, Released, Sink};
use crate::label::LABEL_BYTES_CEILING;
use crate::ring::LossCause;
use crate::router::{Ingress, LABELS_MAX, LossNotice, Message, Router};

/// What all of a thread's feeds share during one turn of reading.
pub(super) struct TurnContext<'r> {
    pub router: &'r mut Router,
    /// Writes to this thread's clients.
    pub flush: &'r mut dyn FnMut(),
    /// Where templates write labels.
    pub labels: &'r mut [u8],
    /// Wakes the thread that logs silences.
    pub watchdog: Option<&'r Waker>,
    /// Whether a socket has overflowed. If that loses nothing, no notice gets it logged.
    pub has_overflowed: bool,
}

impl TurnContext<'_> {
    /// If the line was logged as silent, has the watchdog log that it is back.
    pub(super) fn note_received(&self, line: &LineCounters) {
        if line.is_silent.load(Relaxed) {
            line.is_silent.store(false, Relaxed);
            _ = self.watchdog.map(Waker::wake);
        }
    }
}

pub(super) struct Staging<'a, 'r> {
    feed: &'r str,
    router: &'r mut Router,
    flush: &'r mut dyn FnMut(),
    messages: ArrayVec<Message<'a>, LABELS_MAX>,
    labels: &'r mut [u8],
    /// A feed with a template has these instead: each label's place in `labels`, and its payload.
    built: ArrayVec<(Range<usize>, &'a [u8]), LABELS_MAX>,
}

impl<'r> Staging<'_, 'r> {
    #[inline]
    pub(super) fn new(feed: &'r str, context: &'r mut TurnContext<'_>, now: Instant) -> Self {
        context.router.set_time(now.into());
        Self::empty(feed, context.router, context.flush, context.labels)
    }

    #[inline]
    fn empty(
        feed: &'r str,
        router: &'r mut Router,
        flush: &'r mut dyn FnMut(),
        labels: &'r mut [u8],
    ) -> Self {
        Self { feed, router, flush, messages: ArrayVec::new(), labels, built: ArrayVec::new() }
    }

    /// Routes what is left, and shows the batch to the clients.
    pub(super) fn commit(&mut self) {
        self.route();
        self.router.commit();
    }

    /// The same, but clients on this thread may be left to a later commit.
    pub(super) fn commit_for_others(&mut self) {
        self.route();
        self.router.commit_for_others();
    }

    fn route(&mut self) {
        route(&self.messages, self.router, self.flush);
        self.messages.clear();
        if !self.built.is_empty() {
            let message = |(label, payload)| Message::plain(&self.labels[label], payload);
            let messages: ArrayVec<_, LABELS_MAX> = self.built.drain(..).map(message).collect();
            route(&messages, self.router, self.flush);
        }
    }
}

/// Lets this thread's clients read whenever the rings have had all that they can take at once.
///
/// That cannot wait until the decoder returns. One datagram, or the messages that a filled hole
/// releases, can be more than a client's buffer holds, and their bytes last only for the call.
fn route(mut messages: &[Message<'_>], router: &mut Router, flush: &mut dyn FnMut()) {
    while let rest @ [_, ..] = router.route_until_full(messages, &Ingress::ENGINE) {
        router.commit();
        flush();
        router.begin_turn();
        messages = rest;
    }
}

impl<'a> Sink<'a> for Staging<'a, '_> {
    #[inline]
    fn message(&mut self, label: &'a [u8], payload: &'a [u8]) {
        self.messages.push(Message::plain(label, payload));
        if self.messages.is_full() {
            self.route();
        }
    }

    #[inline]
    fn labelled(
        &mut self,
        payload: &'a [u8],
        write_label: impl FnOnce(&mut [u8; LABEL_BYTES_CEILING]) -> Option<usize>,
    ) {
        let start = self.built.last().map_or(0, |(label, _)| label.end);
        let space = self.labels[start..].first_chunk_mut().expect("there is room for every label");
        let Some(length) = write_label(space) else { return };
        self.built.push((start..start + length, payload));
        if self.built.is_full() {
            self.route();
        }
    }

    fn released(&mut self, messages: Released<'_>) {
        self.route();
        let mut staging = Staging::empty(self.feed, self.router, self.flush, self.labels);
        messages.pass_to(&mut staging);
        staging.route();
    }

    fn notice(&mut self, notice: Notice<'_>) {
        self.route();
        let (cause, amount, session, first) = match notice {
            Notice::Gap { session, first, messages } => {
                (LossCause::Gap, messages, Some(session), Some(first))
            }
            Notice::Reset { session } => (LossCause::Reset, 1, Some(session), None),
            Notice::Overrun { datagrams } => (LossCause::Overrun, datagrams, None, None),
            Notice::Unverified { datagrams } => (LossCause::Unverified, datagrams, None, None),
        };
        let (feed, session) = (Some(self.feed.into()), session.map(Into::into));
        self.router.announce(&LossNotice {
            feed,
            session,
            first,
            ..LossNotice::new(cause, amount)
        });
    }
}
