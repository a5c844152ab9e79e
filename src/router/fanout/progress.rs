//! Tells followers of the feeds that have moved on without a message for them, once a second.

use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use super::frame_writer::FrameWriter;
use super::{Ingress, Router};
use crate::position::{Origin, write_numbering};
use crate::ring::Mark;
use crate::router::frame;
use crate::router::link_positions::write_progress;
use crate::router::message::Message;
use crate::router::progress::{SHIFT_INTERVAL, SHIFTS};
use crate::router::subjects::POSITION_SUBJECT;
use crate::router::table::Snapshot;
use crate::sys::clock::Time;

impl Router {
    /// Takes another server's word that one of its feeds has got this far. A [commit](Self::commit)
    /// must follow, and [reports](Self::report_progress) from then on.
    pub(crate) fn note_progress(&mut self, origin: Origin<'_>, check: u32) {
        self.note_progress_from(origin, check, &Ingress::ENGINE);
    }

    pub(crate) fn note_progress_from(
        &mut self,
        origin: Origin<'_>,
        check: u32,
        ingress: &Ingress<'_>,
    ) {
        (self.progress.now, self.progress.link) = (self.frames.writer.now, ingress.slot);
        let mut known = self.progress.feeds.iter().map(|feed| &feed.latest.position);
        let is_it =
            |it: Origin<'_>| (it.numbering, it.sequence) == (origin.numbering, origin.sequence);
        if !known.any(|position| is_it(position.origin())) {
            let track = &self.published_track;
            let mark = Mark { track: track.track(), offset: track.end() };
            self.progress.note(
                &Message { origin, ..Message::plain(b"", b"") },
                (mark, ingress.location),
                Some(check),
            );
        }
    }

    /// Says that this thread is to read a feed.
    pub(crate) fn prepare_feed(&mut self, name: &str) {
        let (track, mut numbering) = (self.feed_track().track(), Vec::new());
        write_numbering(name, "", "", &mut numbering);
        self.progress.prepare(&numbering, track, &self.frames.routing.board);
    }

    /// How long the thread may sleep before its next [report](Self::report_progress).
    pub(crate) fn progress_timeout(&self) -> Option<Duration> {
        self.has_progress().then(|| Time::now().until(self.progress.next_shift_at))
    }

    /// Tells one shift of the followers, if its time has come.
    #[inline]
    pub(crate) fn report_progress(&mut self, now: Time) {
        if now >= self.progress.next_shift_at && self.has_progress() {
            self.tell_shift(now);
        }
    }

    #[inline]
    fn has_progress(&self) -> bool {
        let progress = &self.progress;
        // Shifts take turns, so the next one's last turn is the oldest.
        let newest_follower = || self.frames.routing.newest_follower.load(Acquire);
        progress.has_news
            || !progress.feeds.is_empty()
                && progress.generations[progress.shift] < newest_follower()
    }

    #[cold]
    fn tell_shift(&mut self, now: Time) {
        let snapshot = self.snapshot.take().unwrap_or_else(|| self.frames.routing.enter());
        let shift = self.progress.shift;
        for feed in 0..self.progress.feeds.len() {
            self.tell_of(feed, &snapshot);
        }
        let progress = &mut self.progress;
        let told = if snapshot.followers.is_empty() { u32::MAX } else { 1 << shift };
        progress.feeds.iter_mut().for_each(|feed| feed.untold &= !told);
        progress.has_news = !progress.show(&self.frames.routing.board)
            || progress.feeds.iter().any(|feed| feed.untold != 0);
        progress.generations[shift] = snapshot.generation;
        // A busy thread comes a little late each time, which must not add up.
        let next = progress.next_shift_at + SHIFT_INTERVAL;
        progress.next_shift_at = if next > now { next } else { now + SHIFT_INTERVAL };
        progress.shift = (shift + 1) % SHIFTS;
        self.snapshot = Some(snapshot);
        self.commit();
    }

    fn tell_of(&mut self, feed: usize, snapshot: &Snapshot) {
        let (shift, feed) = (self.progress.shift, &self.progress.feeds[feed]);
        let last_turn = self.progress.generations[shift];
        let has_moved = feed.untold >> shift & 1 == 1;
        let followers = snapshot.followers.iter().filter(|follower| {
            follower.slot as usize % SHIFTS == shift
                && (has_moved || follower.since > last_turn)
                && !snapshot.mutes(follower.slot, follower.target)
        });
        let mut followers = followers.peekable();
        if !feed.latest.is_known()
            || followers.peek().is_none()
            || self.frames.routing.board.has_newer(&feed.latest)
        {
            return;
        }
        self.matches.clear();
        if !feed.label.is_empty() {
            for trie in [&snapshot.trie].into_iter().chain(&snapshot.detached) {
                self.detached_walk.add_values(trie, &feed.label, &mut self.matches);
            }
            self.matches.sort_unstable();
        }
        let FrameWriter { routing, writer, text: sid, position_headers, .. } = &mut self.frames;
        let (position, headers) = (&feed.latest.position, &mut position_headers.writer);
        let origin = Origin { received_ns: feed.latest.received_ns, ..position.origin() };
        headers.write_anew(&origin, position.check().unwrap_or_default(), b"");
        let message = Message::new(POSITION_SUBJECT, b"").with_headers(headers.block());
        writer.mark = Mark { track: feed.latest.track, offset: feed.latest.end };
        for follower in followers {
            let mut resumed = follower.resumed.iter().flat_map(|positions| positions.iter());
            let was_served = follower.since <= feed.generation
                || resumed.any(|it| it.origin().feed() == origin.feed());
            if let Some(link) = follower.link {
                sid.clear();
                write_progress(&origin, position.check(), sid);
                feed.latest.via.reaches(link).then(|| writer.push_remark(follower.slot, &[sid]));
            } else if !(was_served && self.matches.binary_search(&follower.target).is_ok()) {
                routing.targets.copy_sid(follower.target, sid);
                frame::with_nats_parts(&message, sid, true, |it| {
                    writer.push_remark(follower.slot, it)
                });
            }
        }
    }
}
