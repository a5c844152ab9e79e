//! A router's part in the history. Feeds are appended as fast as they come, and routed from there.

use std::time::Duration;

use arrayvec::ArrayVec;

use super::{Ingress, Router, Source};
use crate::history::{self, Fields, Offset, Record};
use crate::ring::{LossCause, Mark};
use crate::router::loss::LossNotice;
use crate::router::message::Message;
use crate::router::table::Snapshot;
use crate::router::trie::LABELS_MAX;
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
        body.push(notice.cause as u8);
        body.extend_from_slice(&notice.amount().to_ne_bytes());
        notice.write_json(&mut body);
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
        self.feed_track().skip_message();
        self.mark_feed();
        self.route(&[message], &Ingress::ENGINE, Source::Unappended);
    }

    /// The same for a notice.
    #[cold]
    pub(crate) fn announce_unappended(&mut self, notice: &LossNotice<'_>) {
        self.mark_feed();
        self.announce_here(notice);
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
        let &Message { label, reply, headers, payload } = message;
        self.frames.writer.mark.offset = self.published_track.end();
        let is_detached = |slot| self.frames.routing.fabric.is_detached(slot);
        // A request must learn whether anyone took it, and only a crowd is sure to.
        let is_crowd = |trie| self.detached_walk.matches_many(trie, label, &mut self.upcoming);
        let must_skip_sender = ingress.shuns_echo && ingress.slot.is_some_and(is_detached);
        let may_wait = !ingress.needs_filter(message)
            && !must_skip_sender
            && (reply.is_empty() || snapshot.detached.as_ref().is_some_and(is_crowd));
        let (record, track) =
            (Record::Message(Fields { label, reply, headers, payload }), &mut self.published_track);
        let is_appended = may_wait && track.append(record, snapshot.generation as u32).is_some();
        track.set_routed(track.end());
        is_appended
    }

    #[inline]
    pub(super) fn mark_published(&mut self) {
        let track = &self.published_track;
        self.frames.writer.mark = Mark { track: track.track(), offset: track.end() };
    }

    fn mark_feed(&mut self) {
        let track = self.feed_track();
        self.frames.writer.mark = Mark { track: track.track(), offset: track.routed() };
    }

    /// Routes the next notice or batch of messages, and returns where the backlog then begins.
    #[inline]
    fn route_some(&mut self, track: &mut history::Writer, matches: &mut u64) -> Offset {
        let generation =
            self.snapshot.get_or_insert_with(|| self.frames.routing.enter()).generation;
        let mut messages = ArrayVec::<Message<'_>, LABELS_MAX>::new();
        let mut offsets = [0; LABELS_MAX];
        let mut reached = track.routed();
        self.frames.writer.mark = Mark { track: track.track(), offset: reached };
        let mut last_read_at = self.backlog_read_at;
        for (record, offset, end) in track.backlog(generation as u32) {
            match record {
                Record::Message(Fields { label, payload, .. }) => {
                    let Some(place) = offsets.get_mut(messages.len()) else { break };
                    *place = offset;
                    messages.push(Message::plain(label, payload));
                }
                Record::Origin(origin) => {
                    last_read_at = origin.read_at();
                    if messages.is_empty() {
                        self.backlog_read_at = last_read_at;
                    }
                }
                Record::Feed(_) => {}
                Record::Notice(_) if !messages.is_empty() => break,
                Record::Notice(body) => {
                    let (cause, rest) = body.split_at(1);
                    let (amount, json) = rest.split_at(size_of::<u64>());
                    let cause = LossCause::ALL[usize::from(cause[0])];
                    self.push_notices(cause, bytemuck::pod_read_unaligned(amount), json);
                    return end;
                }
            }
            reached = end;
        }
        if !messages.is_empty() {
            self.frames.writer.now = self.backlog_read_at;
            let routed = self.route(&messages, &Ingress::ENGINE, Source::Backlog(&offsets));
            // A message that matches nothing is work too.
            *matches += routed.matches.max(routed.count as u64);
            if routed.count < messages.len() {
                return offsets[routed.count];
            }
        }
        self.backlog_read_at = last_read_at;
        reached
    }
}
