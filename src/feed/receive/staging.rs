//! Appends what a feed's decoder finds to the history, from which the router takes it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Instant, SystemTime};

use mio::Waker;

use crate::feed::format::Session;
use crate::feed::{LineCounters, Notice, Released, Sink, Stamp};
use crate::history::{self, Fields, Record};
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

/// The text that positions have for a feed's latest session.
pub(super) struct Numbering {
    session: Option<Session>,
    text: Vec<u8>,
}

impl Numbering {
    pub(super) fn new(feed: &str) -> Self {
        // Every byte may take three, and a session has up to 30.
        Self { session: None, text: Vec::with_capacity(3 * (feed.len() + 32)) }
    }
}

pub(super) struct Staging<'r> {
    feed: &'r str,
    numbering: &'r mut Numbering,
    /// The track may have had another feed's messages since this one's last.
    has_set_numbering: bool,
    now: Time,
    /// The same moment, by the kernel's clock for datagrams.
    now_ns: u64,
    label: &'r mut [u8; LABEL_BYTES_CEILING],
    output: Output<'r>,
}

struct Output<'r> {
    router: &'r mut Router,
    flush: &'r mut dyn FnMut(),
}

impl<'r> Staging<'r> {
    #[inline]
    pub(super) fn new(
        feed: &'r str,
        numbering: &'r mut Numbering,
        context: &'r mut TurnContext<'_>,
        now: Instant,
    ) -> Self {
        let TurnContext { router, flush, label, .. } = context;
        let now_ns = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let now = now.into();
        router.feed_track().set_time(now);
        let output = Output { router, flush: *flush };
        Self { feed, numbering, has_set_numbering: false, now, now_ns, label, output }
    }

    #[inline(never)]
    fn set_session(&mut self, session: Session) {
        if self.numbering.session.replace(session) != Some(session) {
            self.numbering.text.clear();
            session.write_numbering(self.feed, &mut self.numbering.text);
        }
        self.output.router.feed_track().set_numbering(&self.numbering.text);
        self.has_set_numbering = true;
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
        if !self.has_set_numbering || self.numbering.session != Some(session) {
            self.set_session(session);
        }
        let waited_ns = self.now_ns.saturating_sub(received_ns).min(u32::MAX.into()) as u32;
        let stamp =
            history::Stamp { sequence, received_ns, read_at: self.now.0, waited_ns, via: 0 };
        self.output.router.feed_track().set_stamp(stamp);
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
