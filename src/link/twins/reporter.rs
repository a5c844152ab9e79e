//! Sends a junior twin the checks of the messages that this server has served.

use std::sync::Arc;

use super::{STEP_ENTRIES, Sums};
use crate::history::{Cursor, Entries, History, Index, Item, Overrun, Track};
use crate::link::imports::{Link, PATIENCE};
use crate::router::{Router, RoutingTable};
use crate::sys::clock::Time;

pub(super) struct Reporter {
    pub(super) link: Arc<Link>,
    /// The junior may have withheld its messages since then.
    since: Time,
    /// Empty until the index has found that time.
    cursors: Vec<(Track, Cursor)>,
    sums: Sums,
}

impl Reporter {
    pub(super) fn new(link: Arc<Link>, now: Time) -> Self {
        Self { link, since: now.before(2 * PATIENCE), cursors: Vec::new(), sums: Sums::default() }
    }

    /// Returns whether there is more to do at once.
    pub(super) fn step(
        &mut self,
        history: &History,
        index: &mut Index,
        router: &mut Router,
        now: Time,
    ) -> bool {
        if self.cursors.is_empty() {
            if index.catch_up(now) {
                self.cursors = index.ends_before(self.since);
                self.cursors.retain(|&(track, _)| RoutingTable::is_feed_track(track));
            }
            return true;
        }
        let mut has_more = false;
        for place in 0..self.cursors.len() {
            let (track, from) = self.cursors[place];
            self.cursors[place].1 = match history.read(track, from) {
                Ok(None) => continue,
                Ok(Some(pinned)) => self.report(&mut pinned.entries(), router),
                Err(Overrun { resume_at }) => Cursor::at(resume_at),
            };
            has_more |= self.cursors[place].1.offset() < history.head(track);
        }
        if !has_more {
            self.send(router);
        }
        has_more
    }

    fn report(&mut self, entries: &mut Entries<'_>, router: &mut Router) -> Cursor {
        let mut unwanted: &[u8] = b"";
        for entry in entries.take(STEP_ENTRIES) {
            let Item::Message(fields, origin) = entry.item else { continue };
            let Sums { numbering, first, checks } = &self.sums;
            let is_same = numbering == origin.numbering;
            if !is_same
                && (std::ptr::eq(unwanted, origin.numbering)
                    || !self.link.peer.reads(origin.feed()))
            {
                unwanted = origin.numbering;
                continue;
            }
            if !is_same
                || origin.sequence != first.wrapping_add(checks.len() as u64)
                || checks.len() == Sums::CHECKS_MAX
            {
                self.send(router);
                self.sums.first = origin.sequence;
                origin.numbering.clone_into(&mut self.sums.numbering);
            }
            self.sums.checks.push(origin.check(fields.label, fields.payload));
        }
        entries.cursor()
    }

    /// The line follows the messages in the link's rings, so its queue groups have had those first.
    fn send(&mut self, router: &mut Router) {
        if !self.sums.checks.is_empty() {
            router.push_line(self.link.inlet.slot, &self.sums.line());
            self.sums.first = self.sums.first.wrapping_add(self.sums.checks.len() as u64);
            self.sums.checks.clear();
        }
    }
}
