//! Members of one cluster that read one feed: which of them serves those who cannot tell copies.
//!
//! The member that started first is the **senior**. It serves the [shared
//! audience](crate::router::Standby), and sends each junior the check of every message. A junior
//! withholds its own, and compares them with those checks in the history. It takes over from the
//! first message that no senior proves to have had.

mod proofs;
mod reporter;

use std::sync::Arc;
use std::time::Duration;

pub(super) use self::proofs::Sums;
use self::proofs::{Proofs, Verdict};
use self::reporter::Reporter;
use super::imports::{IN_FLIGHT_TIME, Link, PATIENCE, outage};
use crate::history::{Cursor, Index, Item, Offset, Overrun, Track};
use crate::router::{Router, RouterCounters, RoutingTable, Standby};
use crate::sys::clock::Time;

const POLL_INTERVAL: Duration = Duration::from_millis(2);
const QUIET_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How many of the history's entries a step looks at.
const STEP_ENTRIES: usize = 256;

struct Watched {
    standby: Standby,
    /// Until then a senior may yet turn up. After a message that differed, until then it does not stand by again.
    settles_at: Time,
    /// A senior has had one of its messages, and none has had another in its place since.
    is_proven: bool,
}

pub(crate) struct Twins {
    routing: Arc<RoutingTable>,
    reporters: Vec<Reporter>,
    /// Each senior's checks, and whether its link is still up.
    seniors: Vec<(Proofs, bool)>,
    watched: Vec<Watched>,
    /// How far each of the feeds' tracks has been compared.
    cursors: Vec<(Track, Cursor)>,
    /// For the control thread.
    changes: Vec<Standby>,
    /// Where the history ended at the last step, and when that last changed.
    heads: Vec<Offset>,
    moved_at: Time,
    due: Time,
}

impl Twins {
    pub(super) fn new(routing: Arc<RoutingTable>) -> Self {
        let (reporters, seniors, watched, cursors, changes, heads, moved_at) = Default::default();
        Self {
            routing,
            reporters,
            seniors,
            watched,
            cursors,
            changes,
            heads,
            moved_at,
            due: Time::NEVER,
        }
    }

    /// Takes feeds for which producers stand by, or are about to. They have not passed `heads` yet.
    pub(crate) fn watch(&mut self, feeds: Vec<Standby>, heads: &[Offset], now: Time) {
        if self.watched.is_empty() {
            let tracks = (0..heads.len()).filter(|&track| RoutingTable::is_feed_track(track));
            self.cursors = tracks.map(|track| (track, Cursor::at(heads[track]))).collect();
        }
        for standby in feeds {
            match self.watched.iter_mut().find(|it| it.standby.feed == standby.feed) {
                Some(known) if known.standby.takeover.is_none() => {}
                Some(known) => (known.standby.takeover, known.settles_at) = (None, now + PATIENCE),
                None => self.watched.push(Watched {
                    standby: standby.clone(),
                    settles_at: now + PATIENCE,
                    is_proven: false,
                }),
            }
            // An earlier takeover may still be on its way to the control thread.
            self.changes.push(standby);
        }
        self.due = now;
    }

    pub(crate) fn take_changes(&mut self) -> Vec<Standby> {
        std::mem::take(&mut self.changes)
    }

    #[inline]
    pub(super) fn due(&self) -> Time {
        self.due
    }

    pub(super) fn open(&mut self, link: &Arc<Link>, now: Time) {
        match link.peer.is_senior_twin {
            Some(true) => self.seniors.push((Proofs::new(Arc::clone(link)), true)),
            Some(false) => self.reporters.push(Reporter::new(Arc::clone(link), now)),
            None => return,
        }
        self.due = now;
    }

    pub(super) fn close(&mut self, link: &Arc<Link>) {
        self.reporters.retain(|reporter| !Arc::ptr_eq(&reporter.link, link));
        for (_, is_up) in self.seniors.iter_mut().filter(|it| Arc::ptr_eq(&it.0.link, link)) {
            (*is_up, self.due) = (false, Time::default());
        }
    }

    pub(super) fn take_sums(&mut self, link: &Arc<Link>, sums: Sums, now: Time) {
        let mut seniors = self.seniors.iter_mut().filter(|it| Arc::ptr_eq(&it.0.link, link));
        seniors.next().into_iter().for_each(|senior| senior.0.add(&sums, now));
    }

    pub(super) fn note_clean_end(&mut self, link: &Arc<Link>) {
        let seniors = self.seniors.iter_mut().filter(|it| Arc::ptr_eq(&it.0.link, link));
        seniors.for_each(|senior| senior.0.heard_at = None);
    }

    /// Tells the juniors of all that is left, and that nothing will follow.
    pub(super) fn finish(&mut self, index: &mut Index, router: &mut Router) {
        for mut reporter in self.reporters.drain(..) {
            while reporter.step(&self.routing.history, index, router, Time::now()) {}
            router.push_line(reporter.link.inlet.slot, b"SUMS END\r\n");
        }
    }

    /// The second time is when this thread last came back from a stall.
    pub(super) fn step(
        &mut self,
        index: &mut Index,
        router: &mut Router,
        (now, woke_at): (Time, Time),
    ) {
        let heads = self.routing.history.heads();
        if std::mem::replace(&mut self.heads, heads) != self.heads {
            self.moved_at = now;
        }
        let mut has_more = false;
        for reporter in &mut self.reporters {
            has_more |= reporter.step(&self.routing.history, index, router, now);
        }
        let mut is_level = true;
        for place in
            (0..self.cursors.len()).filter(|_| !self.watched.is_empty()).collect::<Vec<_>>()
        {
            let (has_advanced, is_at_head) =
                self.compare_some(place, router.counters(), (now, woke_at));
            (has_more, is_level) = (has_more | has_advanced, is_level & is_at_head);
        }
        self.let_go(is_level, router, now);
        let is_idle =
            self.reporters.is_empty() && self.seniors.is_empty() && self.watched.is_empty();
        self.due = if is_idle {
            Time::NEVER
        } else if has_more {
            now
        } else if now < self.moved_at + PATIENCE {
            now + POLL_INTERVAL
        } else {
            now + QUIET_POLL_INTERVAL
        };
    }

    /// Returns whether it may get further at once, and whether it has reached the head.
    fn compare_some(
        &mut self,
        place: usize,
        counters: &RouterCounters,
        (now, woke_at): (Time, Time),
    ) -> (bool, bool) {
        let (history, (track, from)) = (Arc::clone(&self.routing.history), self.cursors[place]);
        let pinned = match history.read(track, from) {
            Ok(Some(pinned)) => pinned,
            Ok(None) => return (false, true),
            Err(Overrun { resume_at }) => {
                (0..self.watched.len()).for_each(|feed| self.take_over(feed));
                self.cursors[place].1 = Cursor::at(resume_at);
                return (true, false);
            }
        };
        let mut entries = pinned.entries();
        for _ in 0..STEP_ENTRIES {
            let Some(entry) = entries.next() else {
                self.cursors[place].1 = entries.cursor();
                return (true, entries.cursor().offset() >= history.head(track));
            };
            let Item::Message(fields, origin) = entry.item else { continue };
            let Some(feed) = self.watched.iter().position(|it| *it.standby.feed == *origin.feed())
            else {
                continue;
            };
            let check = origin.check(fields.label, fields.payload);
            let verdict = self.seniors.iter_mut().map(|it| it.0.compare(&origin, check)).min();
            let may_come = self.has_senior(feed)
                || self.seniors.is_empty() && now < self.watched[feed].settles_at;
            let watched = &mut self.watched[feed];
            match verdict.unwrap_or(Verdict::Unseen) {
                Verdict::Copy => {
                    watched.is_proven = true;
                    counters.proven.add(1);
                    if now >= watched.settles_at
                        && may_come
                        && watched.standby.takeover.take().is_some()
                    {
                        self.changes.push(watched.standby.clone());
                    }
                    continue;
                }
                Verdict::Passed if watched.standby.takeover.is_some() => continue,
                Verdict::Unseen | Verdict::Passed
                    if may_come && now < entries.read_at().max(woke_at) + PATIENCE =>
                {
                    self.cursors[place].1 = from.moved_to(entry.offset);
                    return (false, false);
                }
                // The senior has told the shared audience of its gap.
                Verdict::Passed if watched.is_proven => continue,
                Verdict::Differs => {
                    (watched.is_proven, watched.settles_at) = (false, now + PATIENCE)
                }
                Verdict::Unseen | Verdict::Passed => {}
            }
            self.cursors[place].1 = from.moved_to(entry.offset);
            self.take_over(feed);
        }
        self.cursors[place].1 = entries.cursor();
        (true, false)
    }

    /// Takes over the feeds that have no senior left, once all that their checks prove has been passed.
    fn let_go(&mut self, is_level: bool, router: &mut Router, now: Time) {
        for feed in (0..self.watched.len()).rev() {
            let watched = &self.watched[feed];
            let has_lost =
                self.seniors.iter().any(|it| it.0.link.peer.reads(&watched.standby.feed));
            let is_settled = is_level && (has_lost || now >= watched.settles_at);
            if !self.has_senior(feed) && (is_settled || watched.standby.takeover.is_some()) {
                self.take_over(feed);
                self.watched.swap_remove(feed);
            }
        }
        let is_awaited = |it: &Proofs| {
            !is_level && self.watched.iter().any(|feed| it.link.peer.reads(&feed.standby.feed))
        };
        for (proofs, _) in
            self.seniors.extract_if(.., |(proofs, is_up)| !*is_up && !is_awaited(proofs))
        {
            // It had sent these, but they may not have left its host.
            if proofs.heard_at.is_some_and(|at| at + IN_FLIGHT_TIME > now) {
                router.announce_to_shared_links(&outage(&proofs.link.peer.name, None));
            }
        }
        self.seniors.iter_mut().for_each(|senior| senior.0.forget_old(now));
    }

    fn has_senior(&self, feed: usize) -> bool {
        self.seniors
            .iter()
            .any(|(it, is_up)| *is_up && it.link.peer.reads(&self.watched[feed].standby.feed))
    }

    /// From where the cursors are.
    fn take_over(&mut self, feed: usize) {
        let watched = &mut self.watched[feed];
        if watched.standby.takeover.is_none() {
            let mut offsets = vec![0; self.routing.history.tracks()];
            self.cursors.iter().for_each(|(track, cursor)| offsets[*track] = cursor.offset());
            watched.standby.takeover = Some(offsets.into());
            self.changes.push(watched.standby.clone());
        }
    }
}
