//! Gathers a batch's messages, so that the router can match many at once.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use arrayvec::ArrayVec;
use mio::Waker;

use crate::feed::{LineCounters, Notice, Released, Sink};
use crate::label::LABEL_BYTES_CEILING;
use crate::ring::LossCause;
use crate::router::{LABELS_MAX, LossNotice, Message, Router};

/// Where all that a thread's feeds bring goes.
pub(super) struct Outlet<'r> {
    pub router: &'r mut Router,
    /// Called when a batch is too much for the rings to take whole.
    pub drain: &'r mut dyn FnMut(),
    /// Where templates write labels.
    pub labels: &'r mut [u8],
    /// Wakes the thread that logs silences.
    pub keeper: Option<&'r Waker>,
    /// Whether a socket has overflowed. If that loses nothing, no notice gets it logged.
    pub has_overflowed: bool,
}

impl Outlet<'_> {
    /// Ends the line's alarm, if it has one.
    pub(super) fn note_heard(&self, line: &LineCounters) {
        if line.is_alarmed.load(Relaxed) {
            line.is_alarmed.store(false, Relaxed);
            _ = self.keeper.map(Waker::wake);
        }
    }
}

pub(super) struct Stage<'a, 'r> {
    feed: &'r str,
    router: &'r mut Router,
    drain: &'r mut dyn FnMut(),
    messages: ArrayVec<Message<'a>, LABELS_MAX>,
    labels: &'r mut [u8],
    /// A feed with a template has these instead: each label's place in `labels`, and its payload.
    built: ArrayVec<(Range<usize>, &'a [u8]), LABELS_MAX>,
}

impl<'r> Stage<'_, 'r> {
    #[inline]
    pub(super) fn new(feed: &'r str, outlet: &'r mut Outlet<'_>, now: Instant) -> Self {
        outlet.router.set_time(now.into());
        Self::empty(feed, outlet.router, outlet.drain, outlet.labels)
    }

    #[inline]
    fn empty(
        feed: &'r str,
        router: &'r mut Router,
        drain: &'r mut dyn FnMut(),
        labels: &'r mut [u8],
    ) -> Self {
        Self { feed, router, drain, messages: ArrayVec::new(), labels, built: ArrayVec::new() }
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
        self.router.route_all(&self.messages, self.drain);
        self.messages.clear();
        if !self.built.is_empty() {
            let message = |(label, payload)| Message::plain(&self.labels[label], payload);
            let messages: ArrayVec<_, LABELS_MAX> = self.built.drain(..).map(message).collect();
            self.router.route_all(&messages, self.drain);
        }
    }
}

impl<'a> Sink<'a> for Stage<'a, '_> {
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
        let mut stage = Stage::empty(self.feed, self.router, self.drain, self.labels);
        messages.pass_to(&mut stage);
        stage.route();
    }

    fn notice(&mut self, notice: Notice<'_>) {
        self.route();
        let (cause, amount, session, first) = match notice {
            Notice::Gap { session, first, messages } => {
                (LossCause::Gap, messages, Some(session), Some(first))
            }
            Notice::Reset { session } => (LossCause::Reset, 1, Some(session), None),
            Notice::Overrun { datagrams } => (LossCause::Overrun, datagrams, None, None),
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
