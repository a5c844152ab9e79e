//! How far a mount has come, and whether a break in it is an outage.
//!
//! A break is none if the sub-broker, or its twin, can send what was missed. Nobody is told until
//! that has failed, or has taken as long as a history lasts.

use std::time::{Duration, Instant, SystemTime};

use super::importer::Importer;
use crate::label::Label;
use crate::position::{Bookmarks, Stamp};
use crate::router::SubscribeOptions;

pub(super) struct Resume {
    pub(super) bookmarks: Bookmarks,
    history: Duration,
    /// When a break that has been kept quiet becomes an outage.
    due: Option<Instant>,
    /// An outage has been announced, and nothing has come since.
    is_told: bool,
    /// A feed has moved on since the last break.
    has_advanced: bool,
    has_had_feed_message: bool,
    heard_at: Instant,
    /// The time of receipt of the last position.
    received_ns: u64,
}

impl Resume {
    pub(super) fn new(history: Duration) -> Self {
        let bookmarks = Bookmarks::default();
        Self {
            bookmarks,
            history,
            due: None,
            is_told: false,
            has_advanced: false,
            has_had_feed_message: false,
            heard_at: Instant::now(),
            received_ns: 0,
        }
    }

    /// Takes a position that is about to be passed up.
    #[inline]
    pub(super) fn advance(
        &mut self,
        stamp: &Stamp<'_>,
        is_message: bool,
        to: (&Label, &mut Importer),
    ) {
        if self.bookmarks.advance(stamp, is_message) {
            self.announce(to);
        }
        (self.is_told, self.has_advanced) = (false, true);
        self.received_ns = stamp.received_ns;
        self.has_had_feed_message |= is_message;
    }

    /// Whether to fetch again what the sub-broker has dropped. Without progress that would never end.
    /// A mount that has carried only published messages would just lose more of them.
    pub(super) fn can_repair_lag(&self) -> bool {
        self.has_advanced && (self.has_had_feed_message || self.bookmarks.cover_everything())
    }

    /// Takes note that all that the sub-broker had to send until then has come.
    pub(super) fn hear(&mut self, now: Instant) {
        self.heard_at = now;
    }

    /// What the sub-broker dropped is older than its notice, but newer than the last message.
    pub(super) fn see_lag(&mut self) {
        let received_at = SystemTime::UNIX_EPOCH + Duration::from_nanos(self.received_ns);
        let age = received_at.elapsed().unwrap_or_default();
        self.heard_at = Instant::now().checked_sub(age).unwrap_or(self.heard_at);
    }

    /// Takes the end of a connection that carried messages, or of the first attempt.
    pub(super) fn interrupt(&mut self, to: (&Label, &mut Importer), now: Instant) {
        self.bookmarks.interrupt(self.heard_at);
        (self.is_told, self.has_advanced) = (false, false);
        if self.bookmarks.cover_everything() {
            self.due.get_or_insert(now + self.history);
        } else {
            self.announce(to);
        }
    }

    /// What a new connection asks for, if there is somewhere to resume from.
    pub(super) fn options(&mut self) -> Option<SubscribeOptions> {
        if self.bookmarks.is_empty() {
            self.bookmarks.forget_positions();
        }
        self.bookmarks.begin_resume();
        (!self.bookmarks.is_empty())
            .then(|| SubscribeOptions::new().after(self.bookmarks.positions()))
    }

    /// Takes what came of asking.
    pub(super) fn conclude(&mut self, outcome: Outcome, to: (&Label, &mut Importer)) {
        self.due = None;
        let is_whole = match outcome {
            Outcome::Answered { is_whole, published } => {
                !self.bookmarks.has_missed_published(published) && is_whole
            }
            Outcome::Refused => false,
        };
        if !is_whole {
            self.announce(to);
        }
        if outcome == Outcome::Refused {
            self.bookmarks.forget_positions();
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.due
    }

    /// One break gives one notice, however many ways it shows.
    pub(super) fn announce(&mut self, (prefix, importer): (&Label, &mut Importer)) {
        self.due = None;
        if !std::mem::replace(&mut self.is_told, true) {
            importer.announce_outage(prefix, None);
            importer.commit();
        }
    }
}

/// Of a resume.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outcome {
    /// The sub-broker sends what it still has. `published` is from its `LC-Published`.
    Answered { is_whole: bool, published: Option<Duration> },
    /// It goes on from the present.
    Refused,
}
