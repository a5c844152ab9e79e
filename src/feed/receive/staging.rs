//! Appends what a feed's decoder finds to the history, from which the router takes it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use mio::Waker;

use crate::feed::{LineCounters, Notice, Released, Sink, Stamp};
use crate::history::{Fields, Origin, Record};
use crate::label::LABEL_BYTES_CEILING;
use crate::ring::LossCause;
use crate::router::{LossNotice, Message, Router};
use crate::sys::clock::Time;

/// What all of a thread's feeds share during one turn of reading.
pub(super) struct TurnContext<'r> {
    pub router: &'r mut Router,
    /// Writes to this thread's clients.
    pub flush: &'r mut dyn FnMut(),
    /// Where a template writes a label.
    pub label: &'r mut [u8; LABEL_BYTES_CEILING],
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

pub(super) struct Staging<'r> {
    feed: &'r str,
    now: Time,
    label: &'r mut [u8; LABEL_BYTES_CEILING],
    output: Output<'r>,
}

struct Output<'r> {
    router: &'r mut Router,
    flush: &'r mut dyn FnMut(),
}

impl<'r> Staging<'r> {
    #[inline]
    pub(super) fn new(feed: &'r str, context: &'r mut TurnContext<'_>, now: Instant) -> Self {
        let TurnContext { router, flush, label, .. } = context;
        let (track, now) = (router.feed_track(), now.into());
        track.set_time(now);
        track.set_feed(feed.as_bytes());
        Self { feed, now, label, output: Output { router, flush: *flush } }
    }
}

impl Output<'_> {
    #[inline(always)]
    fn message(&mut self, label: &[u8], payload: &[u8]) {
        let record = Record::Message(Fields::plain(label, payload));
        if self.router.feed_track().append(record, 0).is_none() {
            self.message_without_room(label, payload);
        }
    }

    #[cold]
    fn message_without_room(&mut self, label: &[u8], payload: &[u8]) {
        let record = Record::Message(Fields::plain(label, payload));
        if !self.make_room(|router| router.feed_track().append(record, 0).is_some()) {
            self.router.route_unappended(Message::plain(label, payload));
        }
    }

    /// Routes the backlog until `append` succeeds. Returns `false` if it fails with none left.
    ///
    /// That cannot wait until the decoder returns. One datagram, or the messages that a filled hole
    /// releases, can be more than the history holds, and their bytes last only for the call.
    fn make_room(&mut self, mut append: impl FnMut(&mut Router) -> bool) -> bool {
        loop {
            self.router.commit();
            if self.router.must_drain() {
                (self.flush)();
                self.router.begin_turn();
            }
            if append(self.router) {
                return true;
            }
            if !self.router.has_backlog() {
                return false;
            }
            self.router.route_backlog(super::TURN_MATCHES_MAX);
            self.router.report_backlog();
        }
    }
}

impl<'a> Sink<'a> for Staging<'_> {
    #[inline]
    fn stamp(&mut self, Stamp { session, sequence, received_ns }: Stamp) {
        let origin =
            Origin { session: session.to_bytes(), sequence, received_ns, read_at: self.now.0 };
        self.output.router.feed_track().set_origin(origin);
    }

    #[inline(always)]
    fn message(&mut self, label: &'a [u8], payload: &'a [u8]) {
        self.output.message(label, payload);
    }

    #[inline]
    fn labelled(
        &mut self,
        payload: &'a [u8],
        write_label: impl FnOnce(&mut [u8; LABEL_BYTES_CEILING]) -> Option<usize>,
    ) {
        if let Some(length) = write_label(self.label) {
            self.output.message(&self.label[..length], payload);
        }
    }

    fn released(&mut self, messages: Released<'_>) {
        messages.pass_to(self);
    }

    fn notice(&mut self, notice: Notice<'_>) {
        let (cause, amount, session, first) = match notice {
            Notice::Gap { session, first, messages } => {
                (LossCause::Gap, messages, Some(session), Some(first))
            }
            Notice::Reset { session } => (LossCause::Reset, 1, Some(session), None),
            Notice::Overrun { datagrams } => (LossCause::Overrun, datagrams, None, None),
            Notice::Unverified { datagrams } => (LossCause::Unverified, datagrams, None, None),
        };
        let (feed, session) = (Some(self.feed.into()), session.map(Into::into));
        let notice = LossNotice { feed, session, first, ..LossNotice::new(cause, amount) };
        if !self.output.make_room(|router| router.append_notice(&notice)) {
            self.output.router.announce_unappended(&notice);
        }
    }
}
