//! A router's part in the history. Feeds are appended as fast as they come, and routed from there.

use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;

use super::{Ingress, Router, Source};
use crate::history::{self, Cursor, Item, Record};
use crate::ring::Mark;
use crate::router::claims::Held;
use crate::router::loss::LossNotice;
use crate::router::message::Message;
use crate::router::table::Snapshot;
use crate::router::topology::Location;
use crate::router::trie::{LABELS_MAX, bits, first_labels};
use crate::sys::clock::Time;

/// From this age of a backlog, the control thread looks at what clients cost.
const NOTABLE_BACKLOG: Duration = Duration::from_millis(10);

impl Router {
    /// The track to which this thread's feeds are appended.
    #[inline]
    pub(crate) fn feed_track(&mut self) -> &mut history::Writer {
        self.feed_track.as_mut().expect("it is lent only while the backlog is routed")
    }

    #[inline]
    pub(crate) fn has_backlog(&self) -> bool {
        self.feed_track.as_ref().is_some_and(|track| track.has_backlog())
    }

    /// Appends a feed's notice, to be announced in its turn. Returns whether there was room.
    pub(crate) fn append_notice(&mut self, notice: &LossNotice<'_>) -> bool {
        let mut body = std::mem::take(&mut self.frames.text);
        body.clear();
        notice.write_record(Location::LOCAL, &mut body);
        let is_appended = self.feed_track().append(Record::Notice(&body), 0).is_some();
        self.frames.text = body;
        is_appended
    }

    /// Routes the backlog until it is empty, the rings [must be drained](Self::must_drain), or
    /// this has served about `matches_max` matches. Returns how many it served.
    pub(crate) fn route_backlog(&mut self, matches_max: u64) -> u64 {
        let Some(mut track) = self.feed_track.take() else { return 0 };
        let mut matches = 0;
        while track.has_backlog() && matches < matches_max && !self.must_drain() {
            let routed = self.route_some(&mut track, &mut matches);
            track.set_routed(routed);
        }
        self.feed_track = Some(track);
        matches
    }

    /// Routes a feed's message for which the history has no room. The backlog must be empty.
    #[cold]
    pub(crate) fn route_unappended(&mut self, message: Message<'_>) {
        self.mark_feed();
        let Some(mut track) = self.feed_track.take() else { return };
        let message = Message { origin: track.next_origin(), ..message };
        self.route(&[message], &Ingress::ENGINE, Source::Unappended);
        self.progress.note(
            &message,
            (Mark { track: track.track(), offset: track.end() }, Location::LOCAL),
            None,
        );
        let values = self.frames.routing.last_values.as_ref();
        self.has_missed_value |= values.is_some_and(|values| values.may_keep(&message));
        track.skip_message();
        self.feed_track = Some(track);
    }

    /// The same for a notice.
    #[cold]
    pub(crate) fn announce_unappended(&mut self, notice: &LossNotice<'_>) {
        self.mark_feed();
        self.announce_here(notice, Location::LOCAL, false);
    }

    /// Tells the monitor and the control thread how long the backlog's oldest message has waited.
    #[inline]
    pub(crate) fn report_backlog(&self) {
        let age = match self.has_backlog() {
            true => self.backlog_read_at.until(Time::now()),
            false => Duration::ZERO,
        };
        self.frames.counters.backlog_nanos.set(age.as_nanos() as u64);
        if age >= NOTABLE_BACKLOG {
            self.frames.routing.ask_for_review();
        }
    }

    /// Appends a published message for the slow path, unless it depends on who gets it. Then it
    /// returns `false`, and the detached subscriptions must be served here.
    #[inline(never)]
    pub(super) fn append_published(
        &mut self,
        message: &Message<'_>,
        ingress: &Ingress<'_>,
        snapshot: &Snapshot,
    ) -> bool {
        let &Message { label, reply, .. } = message;
        self.frames.writer.mark.offset = self.published_track.end();
        self.frames.writer.is_kept = false;
        let is_detached = |slot| self.frames.routing.fabric.is_detached(slot);
        // A request must learn whether anyone took it, and only a crowd is sure to.
        let is_crowd = |trie| self.detached_walk.matches_many(trie, label, &mut self.upcoming);
        let must_skip_sender = ingress.shuns_echo && ingress.slot.is_some_and(is_detached);
        let may_wait = message.origin.is_some()
            || !ingress.needs_filter(message)
                && !must_skip_sender
                && (reply.is_empty() || snapshot.detached.as_ref().is_some_and(is_crowd));
        may_wait && self.append_to_published_track(message, ingress.location, snapshot)
    }

    #[inline]
    pub(super) fn append_to_published_track(
        &mut self,
        message: &Message<'_>,
        via: Location,
        snapshot: &Snapshot,
    ) -> bool {
        let track = &mut self.published_track;
        track.set_origin(message.origin, via.to_bits());
        let record = Record::Message(message.history_fields());
        let offset = track.append(record, snapshot.generation as u32);
        let is_appended = offset.inspect(|&it| self.frames.writer.keep_at(it)).is_some();
        if !is_appended && message.origin.is_some() {
            track.skip_message();
        }
        track.set_routed(Cursor::at(track.end()));
        is_appended
    }

    /// Notes the message that was appended last, which is the last of its feed's for now.
    #[inline(never)]
    pub(super) fn note_imported(&mut self, message: &Message<'_>, ingress: &Ingress<'_>) {
        if message.origin.is_some() {
            let track = &self.published_track;
            let mark = Mark { track: track.track(), offset: track.end() };
            self.progress.note(message, (mark, ingress.location), None);
        }
    }

    #[inline]
    pub(super) fn mark_published(&mut self) {
        let track = &self.published_track;
        self.frames.writer.mark = Mark { track: track.track(), offset: track.end() };
        self.frames.writer.is_kept = false;
    }

    /// Pushes what is left of a feed's notice, without the numbers that a link has supplied.
    #[cold]
    fn push_unclaimed(&mut self, body: &[u8], claims: &mut Held<'_>) {
        let Some(notice) = LossNotice::read_record(body) else {
            return self.push_notices(body, true);
        };
        if let Some(rest) = claims.narrow(notice) {
            let mut body = Vec::new();
            rest.write_record(Location::LOCAL, &mut body);
            self.push_notices(&body, true);
        }
    }

    fn mark_feed(&mut self) {
        let track = self.feed_track();
        self.frames.writer.mark = Mark { track: track.track(), offset: track.routed().offset() };
        self.frames.writer.is_kept = false;
    }

    /// Routes the next notice or batch of messages, and returns where the backlog then begins.
    #[inline]
    fn route_some(&mut self, track: &mut history::Writer, matches: &mut u64) -> Cursor {
        let snapshot = self.snapshot.get_or_insert_with(|| self.frames.routing.enter());
        self.withholding.follow(&snapshot.standby, track.track(), track.routed());
        let generation = snapshot.generation;
        let mut messages = ArrayVec::<Message<'_>, LABELS_MAX>::new();
        let mut offsets = [0; LABELS_MAX];
        let start = track.routed();
        self.frames.writer.mark = Mark { track: track.track(), offset: start.offset() };
        self.frames.writer.is_kept = true;
        let routing =
            self.frames.routing.claims.has_any().then(|| Arc::clone(&self.frames.routing));
        let Ok(mut claims) = routing.as_ref().map(|it| it.claims.try_hold().ok_or(())).transpose()
        else {
            // The next turn will find them free.
            *matches = u64::MAX / 2;
            return start;
        };
        let (track_number, mut feed_ends, mut last_numbering) = (track.track(), 0_u64, None);
        let (mut backlog, mut notice_at) = (track.backlog(generation as u32), None);
        while !messages.is_full()
            && let Some(entry) = backlog.next()
        {
            match entry.item {
                Item::Message(fields, origin) => {
                    // Made where it goes. Copying it there would wait for the stores that made it.
                    let message =
                        || Message { origin, ..Message::plain(fields.label, fields.payload) };
                    if claims.as_mut().is_some_and(|it| it.covers(&message())) {
                        *matches += 1;
                        continue;
                    }
                    match last_numbering.replace(origin.numbering) {
                        None => (self.backlog_read_at, self.frames.writer.now) = backlog.times(),
                        Some(last) if std::ptr::eq(last, origin.numbering) => {}
                        Some(_) => feed_ends |= 1 << (messages.len() - 1),
                    }
                    offsets[messages.len()] = entry.offset;
                    messages.push(message());
                }
                Item::Hole => {}
                Item::Notice(_) if !messages.is_empty() => {
                    notice_at = Some(entry.offset);
                    break;
                }
                Item::Notice(body) => {
                    self.frames.writer.keep_at(entry.offset);
                    match &mut claims {
                        None => self.push_notices(body, true),
                        Some(claims) => self.push_unclaimed(body, claims),
                    }
                    return backlog.cursor();
                }
            }
        }
        drop(claims);
        if !messages.is_empty() {
            let routed = self.route(&messages, &Ingress::ENGINE, Source::Backlog(&offsets));
            // A message that matches nothing is work too.
            *matches += routed.matches.max(routed.count as u64);
            for index in bits(feed_ends & first_labels(routed.count) | 1 << (routed.count - 1)) {
                let mark = Mark { track: track_number, offset: offsets[index] + 1 };
                self.progress.note(&messages[index], (mark, Location::LOCAL), None);
            }
            if routed.count < messages.len() {
                return start.moved_to(offsets[routed.count]);
            }
            self.backlog_read_at = backlog.times().0;
        }
        notice_at.map_or(backlog.cursor(), |offset| start.moved_to(offset))
    }
}
