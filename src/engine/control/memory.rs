//! The control thread's part in giving memory back: that of expired history, and that of backlogs
//! which have gone.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::time::Duration;

use crate::ring::Release;
use crate::router::RoutingTable;
use crate::sys::clock::Time;
use crate::sys::release::trim_heap;

/// Backlogs must be under half of their peak at two looks that are this far apart.
const POOL_INTERVAL: Duration = Duration::from_secs(1);
/// A release that leaves more than this is followed by another, once the rest has halved too.
const SETTLED_BYTES_MAX: usize = 4 << 20;

pub(super) struct Housekeeping {
    history_due: Time,
    pool_due: Time,
    /// The most that backlogs have been seen to take since the last release.
    peak_bytes: usize,
    was_low: bool,
    release: Option<Release>,
}

impl Housekeeping {
    pub(super) fn new() -> Self {
        let (history_due, pool_due) = (Time::NEVER, Time::NEVER);
        Self { history_due, pool_due, peak_bytes: 0, was_low: false, release: None }
    }

    pub(super) fn due(&self) -> Time {
        if self.release.is_some() { Time(0) } else { self.history_due.min(self.pool_due) }
    }

    pub(super) fn run(&mut self, routing: &RoutingTable, now: Time) {
        self.release_history(routing, now);
        self.watch_pool(routing, now);
        if self.release.take_if(|release| !release.step(&routing.fabric)).is_some() {
            // Conflation tables and the slow path's logs were on the heap.
            trim_heap();
        }
    }

    fn release_history(&mut self, routing: &RoutingTable, now: Time) {
        let is_new = self.history_due == Time::NEVER && routing.has_history.load(Relaxed);
        if is_new || now >= self.history_due {
            // A producer that begins a chunk too late for this look finds the flag clear.
            routing.has_history.swap(false, AcqRel);
            self.history_due = routing.history.release_expired(now).unwrap_or(Time::NEVER);
            routing.has_history.fetch_or(self.history_due != Time::NEVER, Relaxed);
        }
    }

    fn watch_pool(&mut self, routing: &RoutingTable, now: Time) {
        if routing.has_large_backlogs.load(Relaxed) {
            // They may have come and gone between two looks.
            self.peak_bytes = self.peak_bytes.max(RoutingTable::LARGE_BACKLOG_BYTES);
        } else if self.pool_due == Time::NEVER {
            return;
        }
        let bytes = routing.fabric.bytes_in_use();
        self.peak_bytes = self.peak_bytes.max(bytes);
        if now < self.pool_due && self.pool_due != Time::NEVER {
            return;
        }
        self.pool_due = now + POOL_INTERVAL;
        let is_low = bytes <= self.peak_bytes / 2;
        if std::mem::replace(&mut self.was_low, is_low) && is_low {
            self.release = Some(Release::new(&routing.fabric));
            (self.peak_bytes, self.was_low) = (bytes, false);
            if bytes < RoutingTable::LARGE_BACKLOG_BYTES {
                routing.has_large_backlogs.store(false, Relaxed);
            }
            if bytes <= SETTLED_BYTES_MAX {
                self.pool_due = Time::NEVER;
            }
        }
    }
}
