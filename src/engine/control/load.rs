//! The control thread's part in keeping the fast path clear: it reviews what clients cost, and
//! moves them between the paths.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Control;
use super::triage::{Load, Reading, Reason, Verdicts};
use crate::engine::commands::WorkerCommand;
use crate::ring::{Fabric, Slot};
use crate::router::Registry;
use crate::sys::clock::Time;

/// The times between reviews: while a feed has a backlog, when one is asked for, and while any
/// client is detached.
const URGENT_INTERVAL: Duration = Duration::from_millis(20);
const ASKED_INTERVAL: Duration = Duration::from_millis(50);
const QUIET_INTERVAL: Duration = Duration::from_millis(250);
/// A review reads every client, so a crowd has fewer.
const INTERVAL_FOR_EACH: Duration = Duration::from_micros(10);

fn read(fabric: &Fabric, registry: &Registry, slot: Slot) -> Reading {
    Reading {
        frames: fabric.frames(slot),
        pace: fabric.pace(slot),
        lag_bytes: fabric.bytes_held(slot),
        patterns: registry.patterns_of(slot),
        subscriptions: registry.subscriptions_of(slot),
        is_throttled: registry.is_throttled(slot),
    }
}

impl Control {
    /// Has a new client's cost reviewed from now on. Returns its number, in order of arrival.
    pub(super) fn open_account(&mut self, slot: Slot) -> u64 {
        self.arrivals += 1;
        self.triage.add(slot, self.arrivals, read(self.shared.fabric(), &self.registry, slot));
        self.arrivals
    }

    pub(super) fn next_review(&self) -> Time {
        let last = self.triage.last_review();
        if !last.backlog.is_zero() {
            last.at + URGENT_INTERVAL
        } else if self.shared.routing.wants_review.load(Relaxed) {
            let clients = self.connections.len() + self.subscribers.len();
            last.at + ASKED_INTERVAL.max(INTERVAL_FOR_EACH * clients as u32)
        } else if self.triage.detached > 0 {
            last.at + QUIET_INTERVAL
        } else {
            Time::NEVER
        }
    }

    pub(super) fn review_costs(&mut self) {
        let now = Time::now();
        if now < self.next_review() {
            return;
        }
        let (stats, fabric) = (&self.shared.stats, self.shared.fabric());
        self.shared.routing.wants_review.store(false, Relaxed);
        let messages = stats.routed(|router| &router.messages);
        let load = Load { at: now, messages, backlog: stats.backlog() };
        let Verdicts { mut detach, attach, close } =
            self.triage
                .review(load, self.registry.is_moving(), |slot| read(fabric, &self.registry, slot));
        self.suspect_subscribers();
        for (slot, cost) in self.triage.costs().filter(|&(_, cost)| cost > 0.0) {
            if let Some(record) = self.connections.get(&slot) {
                record.stats.cost_thousandths.set((cost * 1000.0).round() as u64);
            }
        }
        attach.into_iter().for_each(|slot| self.registry.attach_client(slot));
        detach.retain(|&(slot, _)| self.registry.detach_client(slot));
        detach.iter().for_each(|&(slot, reason)| self.triage.note_detached(slot, reason));
        stats.control.detachments.add(detach.len() as u64);
        let (subscribers, clients): (Vec<_>, Vec<_>) =
            detach.into_iter().partition(|(slot, _)| self.subscribers.contains_key(slot));
        log_detached_subscribers(&subscribers, load.backlog);
        self.log_detached(&clients, load.backlog);
        // Only its owner can end a subscriber.
        for slot in close.into_iter().filter(|slot| self.connections.contains_key(slot)) {
            self.triage.remove(slot);
            self.send_to_worker(slot, WorkerCommand::CloseCostly { slot });
        }
    }

    fn log_detached(&self, detached: &[(Slot, Reason)], backlog: Duration) {
        let all = detached.iter().map(|(slot, reason)| (&self.connections[slot].stats, reason));
        let Some((costliest, reason)) = all.max_by_key(|(stats, _)| stats.cost_thousandths.get())
        else {
            return;
        };
        let why = match reason {
            Reason::Stalled => "is not reading",
            Reason::Throttled => "has an interval, as many others do",
            Reason::Repeats => "matches each message many times; have it subscribe once",
            Reason::Overload => {
                "was delaying a feed; narrow its subscriptions, or give the server more cores"
            }
        };
        tracing::warn!(
            clients = detached.len(),
            backlog_ms = backlog.as_millis() as u64,
            cid = costliest.id,
            peer = %costliest.peer,
            name = costliest.name,
            user = costliest.user,
            cost = costliest.cost(),
            "took clients off the fast path; the costliest {why}"
        );
    }
}

/// They have no names, so they are only counted.
fn log_detached_subscribers(detached: &[(Slot, Reason)], backlog: Duration) {
    if !detached.is_empty() {
        tracing::warn!(
            subscribers = detached.len(),
            not_reading = detached.iter().filter(|(_, reason)| *reason == Reason::Stalled).count(),
            backlog_ms = backlog.as_millis() as u64,
            "took subscribers in this process off the fast path; read or drop them, or narrow \
             their patterns"
        );
    }
}
