//! Gives loss notices to the clients and the links that listen for them.

use std::sync::atomic::Ordering::Release;

use super::frame_writer::FrameWriter;
use super::{Router, RouterCounters};
use crate::history::{Cursor, Record};
use crate::ring::Writer;
use crate::router::link_positions::LinkEnd;
use crate::router::loss::{LossNotice, NoticeRecord};
use crate::router::subjects::LOSS_SUBJECT;
use crate::router::topology::Location;
use crate::sys::clock::Time;

const TOO_LARGE: &[u8] = br#"{"cause":"outage","messages":1}"#;

impl Router {
    /// Tells every listener of a loss, in order with the messages routed so far.
    pub(crate) fn announce(&mut self, notice: &LossNotice<'_>) {
        self.announce_from(notice, Location::LOCAL);
    }

    /// The same for a loss behind a link. It goes to the links that messages from there go to.
    pub(crate) fn announce_from(&mut self, notice: &LossNotice<'_>, via: Location) {
        self.mark_published();
        self.announce_here(notice, via, notice.feed.is_some());
    }

    /// A notice that is kept reaches resumes in its place among the history's messages.
    pub(super) fn announce_here(&mut self, notice: &LossNotice<'_>, via: Location, may_keep: bool) {
        let mut body = std::mem::take(&mut self.frames.text);
        body.clear();
        notice.write_record(via, &mut body);
        let generation =
            self.snapshot.get_or_insert_with(|| self.frames.routing.enter()).generation;
        let track = &mut self.published_track;
        track.set_time(Time::now());
        let offset = may_keep.then(|| track.append(Record::Notice(&body), generation as u32));
        let is_kept = offset.flatten().inspect(|&it| self.frames.writer.keep_at(it)).is_some();
        track.set_routed(Cursor::at(track.end()));
        self.push_notices(&body, is_kept);
        self.frames.text = body;
    }

    /// Takes the body of a notice's record.
    pub(super) fn push_notices(&mut self, body: &[u8], is_kept: bool) {
        let NoticeRecord { cause, amount, via, feed_hash, json } = LossNotice::split_record(body);
        let is_withheld = via == Location::LOCAL && self.withholding.has_notices_of(feed_hash);
        let FrameWriter { routing, writer, counters, control_has_work, .. } = &mut self.frames;
        let snapshot = &*self.snapshot.get_or_insert_with(|| routing.enter());
        let mut is_owed = |slot| {
            let rules = snapshot.rules.get(slot);
            !(is_kept && snapshot.muted.get(slot).is_some())
                && rules.is_none_or(|rules| self.checker.permits(rules, LOSS_SUBJECT.as_bytes()))
        };
        for &slot in snapshot.listeners.iter().filter(|&&slot| is_owed(slot)) {
            writer.push_notice(slot, cause, amount, json);
        }
        let links = snapshot.listening_links.iter().filter(|it| !(is_withheld && it.is_shared()));
        for link in links.filter(|link| via.reaches(link.location) && is_owed(link.slot)) {
            push_to_link(link, json, writer, counters);
        }
        routing.has_announced.store(true, Release);
        *control_has_work = true;
    }

    pub(super) fn push_to_shared_links(&mut self, json: &[u8]) {
        let FrameWriter { routing, writer, counters, .. } = &mut self.frames;
        let snapshot = self.snapshot.get_or_insert_with(|| routing.enter());
        let links = snapshot.listening_links.iter().filter(|link| link.is_shared());
        links.for_each(|link| push_to_link(link, json, writer, counters));
    }

    /// Tells links of the messages that were too large for them.
    #[cold]
    pub(super) fn announce_oversized(&mut self) {
        let FrameWriter { writer, too_large_for, .. } = &mut self.frames;
        let Some(snapshot) = &self.snapshot else { return };
        for link in too_large_for.drain(..) {
            let rules = snapshot.rules.get(link.slot);
            if snapshot.listening_links.iter().any(|it| it.slot == link.slot)
                && rules.is_none_or(|rules| self.checker.permits(rules, LOSS_SUBJECT.as_bytes()))
            {
                link.with_notice_parts(TOO_LARGE, |parts| writer.push_remark(link.slot, parts));
            }
        }
    }
}

/// To a link a notice is a frame like any other, for want of which the link is closed.
fn push_to_link(link: &LinkEnd, json: &[u8], writer: &mut Writer, counters: &RouterCounters) {
    let is_queued = link.with_notice_parts(json, |parts| writer.push(link.slot, parts));
    counters.matched.add(1);
    counters.dropped.add(u64::from(!is_queued));
}
