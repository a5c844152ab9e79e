//! What a worker does for detached clients, once the others have been served.
//!
//! It works in slices so short that a message which comes meanwhile hardly waits. A busy thread
//! gives it a small share of each turn, so that it never starves.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Worker, find};
use crate::client::Closed;
use crate::engine::commands::Command;
use crate::ring::Slot;
use crate::sys::clock::Time;

const SLICE: Duration = Duration::from_micros(8);
/// The longest that a scan leaves a feed's socket unread.
const SCAN_TIME_MAX: Duration = Duration::from_millis(2);
/// How often clients that have caught up are looked at again.
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// While nobody waits for it, the scan runs this seldom, and so finds its tables in the cache.
const LAZY_SCAN_INTERVAL: Duration = Duration::from_millis(20);

/// The detached clients whose sockets have room.
#[derive(Default)]
pub(super) struct Queue {
    /// Those that may be owed something now.
    ready: VecDeque<Slot>,
    /// Those that wait for the scan.
    waiting: Vec<Slot>,
    /// Whether the slow path has moved on since they began to.
    has_news: bool,
    next_poll: Time,
    next_lazy_scan: Time,
    /// What sweeping and serving them took in the last turn.
    last_time: Duration,
}

impl Queue {
    fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.waiting.is_empty()
    }
}

impl Worker {
    #[inline]
    pub(in crate::engine) fn has_detached_clients(&self) -> bool {
        !self.slow_path.is_idle() || !self.catching_up.is_empty() || self.screens.has_work()
    }

    pub(super) fn has_spare_work(&self) -> bool {
        self.has_detached_clients()
            && (!self.catching_up.ready.is_empty()
                || self.is_scan_due() && self.slow_path.can_scan())
    }

    fn is_scan_due(&self) -> bool {
        self.now >= self.catching_up.next_lazy_scan
            || !self.catching_up.is_empty()
            || self.slow_path.has_moves()
            || self.slow_path.is_at_risk()
    }

    /// Whether any detached client that reads may still be owed something.
    pub(super) fn owes_detached_clients(&self) -> bool {
        self.slow_path.has_moves()
            || self.catching_up.has_news && !self.catching_up.waiting.is_empty()
    }

    pub(super) fn spare_work_due(&self) -> Time {
        match self.slow_path.has_moves() || !self.catching_up.waiting.is_empty() {
            true => (self.now + POLL_INTERVAL).min(self.slow_path.next_sweep()),
            false if self.slow_path.can_scan() => {
                self.catching_up.next_lazy_scan.min(self.slow_path.next_sweep())
            }
            false => self.slow_path.next_sweep(),
        }
    }

    /// Gives a detached client a turn in spare time.
    pub(super) fn defer(&mut self, slot: Slot) {
        if let Some(connection) = find(&mut self.connections, slot)
            && !std::mem::replace(&mut connection.is_deferred, true)
        {
            self.catching_up.ready.push_back(slot);
        }
    }

    /// Gives it one when the slow path has moved on.
    pub(super) fn defer_until_news(&mut self, slot: Slot) {
        if let Some(connection) = find(&mut self.connections, slot)
            && !std::mem::replace(&mut connection.waits_for_scan, true)
        {
            self.catching_up.waiting.push(slot);
        }
    }

    /// Returns how many messages it never got.
    pub(super) fn forget_detached(&mut self, client: u64) -> u64 {
        self.catching_up.has_news = true;
        self.slow_path.forget(client)
    }

    /// Follows a turn that began at `began`.
    pub(in crate::engine) fn use_spare_time(&mut self, began: Time, has_feeds: bool) {
        self.now = Time::now();
        let turn = began.until(self.now);
        let share = (turn / 8).max(SLICE);
        // A scan that is overrun can no longer count. Publishers can wait for it, but no feed can.
        let other_work = turn + self.catching_up.last_time;
        let scan_time = match self.slow_path.is_at_risk() {
            true if has_feeds => other_work.clamp(SLICE, SCAN_TIME_MAX),
            true => (8 * other_work).max(SLICE),
            false => share,
        };
        if self.is_scan_due() {
            self.repeat_for(scan_time, Self::scan);
        }
        let scanned_at = self.now;
        let credits = self.slow_path.take_credits();
        if !credits.is_empty() {
            self.shared.control.send(Command::Credit(credits));
        }
        self.repeat_for(share, Self::sweep);
        if self.catching_up.has_news && self.now >= self.catching_up.next_poll {
            (self.catching_up.has_news, self.catching_up.next_poll) =
                (false, self.now + POLL_INTERVAL);
            while let Some(slot) = self.catching_up.waiting.pop() {
                find(&mut self.connections, slot)
                    .into_iter()
                    .for_each(|it| it.waits_for_scan = false);
                self.defer(slot);
            }
        }
        self.repeat_for(share, |worker| {
            let Some(slot) = worker.catching_up.ready.pop_front() else { return false };
            find(&mut worker.connections, slot).into_iter().for_each(|it| it.is_deferred = false);
            worker.flush(slot);
            true
        });
        self.repeat_for(share, Self::give_values);
        self.catching_up.last_time = scanned_at.until(self.now);
    }

    /// Takes steps until one finds nothing to do, or the time is up.
    pub(super) fn repeat_for(&mut self, time: Duration, mut step: impl FnMut(&mut Self) -> bool) {
        let until = self.now + time;
        while self.now < until && step(self) {
            self.now = Time::now();
        }
    }

    /// Returns whether there was anything to scan.
    fn scan(&mut self) -> bool {
        let has_advanced = self.slow_path.scan();
        self.catching_up.has_news |= has_advanced;
        self.catching_up.next_lazy_scan =
            if has_advanced { self.now } else { self.now + LAZY_SCAN_INTERVAL };
        has_advanced
    }

    /// Returns whether a sweep was due.
    fn sweep(&mut self) -> bool {
        if self.now < self.slow_path.next_sweep() {
            return false;
        }
        let Some(review) = self.slow_path.sweep(self.now) else { return true };
        self.catching_up.has_news |= review.ended_detachments > 0;
        let totals = &self.shared.stats.workers[self.lane];
        match find(&mut self.connections, review.slot).filter(|it| it.id() == review.client) {
            Some(connection) => {
                if !connection.take_review(&review, &mut self.slow_path, totals) {
                    self.close(review.slot, Closed::Slow);
                }
            }
            // It left while its subscriptions were on their way here.
            None => {
                totals.conflated.add(review.newly_conflated);
                totals.dropped.add(review.newly_lost + self.slow_path.forget(review.client));
                self.catching_up.has_news = true;
            }
        }
        true
    }
}
