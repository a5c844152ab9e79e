//! Appends what a feed's decoder finds to the history, from which the router takes it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use mio::Waker;

use crate::feed::format::Session;
use crate::feed::limits::INTERLEAVED_CHANNELS;
use crate::feed::{LineCounters, Marks, Notice, Sink, Stamp};
use crate::history::{self, Fields, Record};
use crate::ring::LossCause;
use crate::router::{LossNotice, Message, Router, Unit};
use crate::sys::clock::Time;
use crate::sys::udp::wall_clock_ns;

/// What all of a thread's feeds share during one turn of reading.
pub(super) struct TurnContext<'r> {
    pub router: &'r mut Router,
    /// Writes to this thread's clients.
    pub flush: &'r mut dyn FnMut(),
    /// Wakes the thread that logs silences.
    pub watchdog: Option<&'r Waker>,
    /// Whether a datagram was dropped. If that loses nothing, no notice gets it logged.
    pub has_dropped: bool,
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

/// The texts that positions have for a feed's latest sessions.
pub(super) struct Numberings {
    keys: [Option<(Session, Marks)>; INTERLEAVED_CHANNELS],
    texts: [Vec<u8>; INTERLEAVED_CHANNELS],
    oldest: usize,
}

impl Numberings {
    pub(super) fn new(feed: &str) -> Self {
        // Every byte may take three, and a session with its marks has under 100.
        let empty = |_| Vec::with_capacity(3 * (feed.len() + 100));
        Self { keys: [None; _], texts: std::array::from_fn(empty), oldest: 0 }
    }

    fn text(&mut self, feed: &str, session: Session, marks: Marks) -> &[u8] {
        let key = Some((session, marks));
        if let Some(index) = self.keys.iter().position(|other| *other == key) {
            return &self.texts[index];
        }
        let text = &mut self.texts[self.oldest];
        self.keys[self.oldest] = key;
        self.oldest = (self.oldest + 1) % INTERLEAVED_CHANNELS;
        text.clear();
        session.write_numbering(feed, marks, text);
        text
    }
}

pub(super) struct Staging<'r> {
    feed: &'r str,
    numberings: &'r mut Numberings,
    /// `None` at first, since the track may have had another feed's messages since this one's last.
    session: Option<(Session, Marks)>,
    now: Time,
    /// The same moment, by the kernel's clock for datagrams.
    now_ns: u64,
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
        numberings: &'r mut Numberings,
        context: &'r mut TurnContext<'_>,
        now: Instant,
    ) -> Self {
        Self::at(feed, numberings, context, now, wall_clock_ns())
    }

    /// For a caller that has read both clocks.
    #[inline]
    pub(super) fn at(
        feed: &'r str,
        numberings: &'r mut Numberings,
        context: &'r mut TurnContext<'_>,
        now: Instant,
        now_ns: u64,
    ) -> Self {
        let TurnContext { router, flush, .. } = context;
        let now = now.into();
        router.feed_track().set_time(now);
        let output = Output { router, flush: *flush };
        Self { feed, numberings, session: None, now, now_ns, output }
    }

    #[inline(never)]
    fn set_session(&mut self, session: Session, marks: Marks) {
        let text = self.numberings.text(self.feed, session, marks);
        self.output.router.feed_track().set_numbering(text);
        self.session = Some((session, marks));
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

impl Sink for Staging<'_> {
    #[inline]
    fn stamp(&mut self, Stamp { session, sequence, received_ns }: Stamp, marks: Marks) {
        if self.session != Some((session, marks)) {
            self.set_session(session, marks);
        }
        let waited_ns = self.now_ns.saturating_sub(received_ns).min(u32::MAX.into()) as u32;
        let stamp =
            history::Stamp { sequence, received_ns, read_at: self.now.0, waited_ns, via: 0 };
        self.output.router.feed_track().set_stamp(stamp);
    }

    #[inline(always)]
    fn message(&mut self, label: &[u8], payload: &[u8]) {
        self.output.message(label, payload);
    }

    fn notice(&mut self, notice: Notice<'_>) {
        let (cause, amount, session, first) = match notice {
            Notice::Gap { session, first, messages, .. } => {
                (LossCause::Gap, messages, Some(session), Some(first))
            }
            Notice::Reset { session } => (LossCause::Reset, 1, Some(session), None),
            Notice::Overrun { datagrams } => (LossCause::Overrun, datagrams, None, None),
            Notice::Unverified { datagrams } => (LossCause::Unverified, datagrams, None, None),
            Notice::Unlabelled { messages } => (LossCause::Unlabelled, messages, None, None),
        };
        let unit =
            matches!(notice, Notice::Gap { counts_packets: true, .. }).then_some(Unit::Packets);
        let (feed, session) = (Some(self.feed.into()), session.map(Into::into));
        let notice = LossNotice { feed, session, first, unit, ..LossNotice::new(cause, amount) };
        if !self.output.make_room(|router| router.append_notice(&notice)) {
            self.output.router.announce_unappended(&notice);
        }
    }
}
