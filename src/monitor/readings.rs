//! Sums and copies of the counters, which the JSON and the metrics share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hdrhistogram::Histogram;

use super::stats::Stats;
use crate::client::{ClientStats, Refused, Traffic};
use crate::counter::Counter;
use crate::router::RouterCounters;
use crate::supervisor::lock;
use crate::sys::clock::Time;

pub(super) struct LatencyReading {
    /// In nanoseconds.
    pub recent: Histogram<u64>,
    /// Since the start, like the sum.
    pub count: u64,
    pub sum_seconds: f64,
}

impl Stats {
    /// In order of id.
    pub(super) fn read_clients(&self) -> Vec<Arc<ClientStats>> {
        lock(&self.clients).values().cloned().collect()
    }

    pub(super) fn read_client(&self, id: u64) -> Option<Arc<ClientStats>> {
        lock(&self.clients).get(&id).cloned()
    }

    pub(super) fn connection_count(&self) -> usize {
        lock(&self.clients).len()
    }

    pub(super) fn read_latency(&self) -> LatencyReading {
        let mut latency = lock(&self.latency);
        let recent = latency.recent(Time::now());
        LatencyReading { recent, count: latency.count, sum_seconds: latency.sum_seconds }
    }

    /// How long the oldest unrouted message of any feed has waited.
    pub(crate) fn backlog(&self) -> Duration {
        Duration::from_nanos(
            self.routers.iter().map(|it| it.backlog_nanos.get()).max().unwrap_or(0),
        )
    }

    pub(crate) fn routed(&self, counter: fn(&RouterCounters) -> &Counter) -> u64 {
        self.routers.iter().chain([&self.local_slow_path]).map(|router| counter(router).get()).sum()
    }

    pub(super) fn traffic(&self, counter: fn(&Traffic) -> &Counter) -> u64 {
        self.workers.iter().map(|worker| counter(worker).get()).sum()
    }

    pub(super) fn deliveries(&self) -> u64 {
        self.traffic(|worker| &worker.delivered)
            + self.delivered_locally.load(Relaxed)
            + self.fabric.segments.written().messages
    }

    pub(super) fn bytes_out(&self) -> u64 {
        self.traffic(|worker| &worker.bytes_out) + self.fabric.segments.written().bytes
    }

    /// With those that intervals have skipped.
    pub(super) fn deliveries_conflated(&self) -> u64 {
        self.traffic(|worker| &worker.conflated) + self.throttled_locally.skipped.load(Relaxed)
    }

    pub(super) fn deliveries_lost(&self) -> u64 {
        self.routed(|router| &router.dropped)
            + self.traffic(|worker| &worker.dropped)
            + self.control.dropped.get()
    }

    pub(super) fn refused_by_reason(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Refused::NAMES.into_iter().zip(self.refused.iter().map(Counter::get))
    }

    pub(super) fn closed_by_reason(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let control = &self.control;
        let reasons = [
            ("peer", &control.closed_by_peer),
            ("slow", &control.closed_slow),
            ("protocol", &control.closed_for_violation),
            ("stale", &control.closed_stale),
            ("lame_duck", &control.closed_lame_duck),
            ("revoked", &control.closed_revoked),
        ];
        reasons.into_iter().map(|(reason, counter)| (reason, counter.get()))
    }
}
