//! The hub's memory and descriptors, which must stay flat once it is warm.
//!
//! The pool of buffers is left out of the memory. It takes pages as stalls need them, at any time
//! in a run, but can take no more than it reserved. A block that it lost shows in `check_idle`.
//! The feeds' digests are left out too, since a million messages outlast any warm-up.

use anyhow::{Result, ensure};
use labelcast::tooling::units::format_bytes;

use super::labels::Source;
use super::topology::{Topology, Varz};
use super::traffic::Traffic;

/// What may be added after the warm-up: tables double, and no two stalls conflate the same amount.
const MEMORY_SLACK_BYTES_MIN: u64 = 12 << 20;
/// For the link, the soak's own clients, the store's files, and a feed that a reload adds.
const DESCRIPTOR_SLACK: u64 = 8;
/// A sequenced feed keeps a digest for each of its last so many messages. On a small host it keeps
/// fewer, and the figure is then too low by the difference.
const DIGESTS_MAX: u64 = 1 << 20;
const DIGEST_BYTES: u64 = 8;

#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub pool_bytes: u64,
    /// Outside the pool and the digests.
    pub memory_bytes: u64,
    pub buffered_bytes: u64,
    pub descriptors: u64,
    pub connections: u64,
    pub subscriptions: u64,
}

impl Reading {
    pub fn take(topology: &Topology, traffic: &Traffic) -> Result<Self> {
        let hub = topology.hub.process()?;
        let descriptors = hub.open_descriptors()?;
        let (pool_bytes, other_bytes) = hub.memory_map()?.split(&topology.pool);
        let memory_bytes = other_bytes.saturating_sub(digest_bytes(traffic));
        let Varz { buffered_bytes, connections, subscriptions, .. } =
            topology.monitor.get("/varz")?;
        Ok(Self {
            pool_bytes,
            memory_bytes,
            buffered_bytes,
            descriptors,
            connections,
            subscriptions,
        })
    }
}

fn digest_bytes(traffic: &Traffic) -> u64 {
    let digests = |source| traffic.counts[source as usize].messages.min(DIGESTS_MAX);
    DIGEST_BYTES * (digests(Source::Dual) + digests(Source::Single))
}

pub struct Footprint {
    /// Before any of the clients had come.
    pub idle: Reading,
    pub last: Reading,
    /// The peak of the warm-up.
    pub warm_bytes: u64,
    /// The peak since.
    pub peak_bytes: u64,
}

impl Footprint {
    pub fn new(idle: Reading) -> Self {
        Self { idle, last: idle, warm_bytes: 0, peak_bytes: 0 }
    }

    pub fn record(&mut self, reading: Reading, is_warm: bool) {
        self.last = reading;
        let peak_bytes = if is_warm { &mut self.peak_bytes } else { &mut self.warm_bytes };
        *peak_bytes = reading.memory_bytes.max(*peak_bytes);
    }

    pub fn allowed_bytes(&self) -> u64 {
        self.warm_bytes + MEMORY_SLACK_BYTES_MIN.max(self.warm_bytes / 3)
    }

    pub fn check_memory(&self, bytes: u64) -> Result<()> {
        let [warm, peak, allowed] =
            [self.warm_bytes, bytes, self.allowed_bytes()].map(|bytes| format_bytes(bytes as f64));
        ensure!(
            bytes <= self.allowed_bytes(),
            "the hub's memory grew from {warm} to {peak} after the warm-up; {allowed} is allowed"
        );
        Ok(())
    }

    pub fn check_descriptors(&self, now: Reading, clients: u64) -> Result<()> {
        let (open, idle) = (now.descriptors, self.idle.descriptors);
        ensure!(
            open <= idle + clients + DESCRIPTOR_SLACK,
            "the hub has {open} descriptors open for {clients} clients, and had {idle} for none"
        );
        Ok(())
    }

    /// Once the clients and the leaf have gone, nothing of theirs may be left.
    pub fn check_idle(&self, now: Reading) -> Result<()> {
        for (what, now, before) in [
            ("connections", now.connections, self.idle.connections),
            ("subscriptions", now.subscriptions, self.idle.subscriptions),
            ("bytes buffered", now.buffered_bytes, 0),
        ] {
            ensure!(
                now == before,
                "the clients have gone, but the hub has {now} {what}, not {before}"
            );
        }
        self.check_descriptors(now, 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// On 1,000 readings, the first fifth of them in the warm-up. Each is (pool, other memory).
    fn verdict(bytes_at: impl Fn(u64) -> (u64, u64)) -> String {
        let mut footprint = Footprint::new(Reading::default());
        for time in 0..1000 {
            let (pool_bytes, memory_bytes) = bytes_at(time);
            footprint.record(Reading { pool_bytes, memory_bytes, ..<_>::default() }, time >= 200);
        }
        footprint
            .check_memory(footprint.peak_bytes)
            .map_or_else(|error| error.to_string(), |()| "flat".to_owned())
    }

    #[test]
    fn memory_may_grow_in_the_warm_up_and_the_pool_at_any_time() {
        assert_eq!(verdict(|time| (time * MIB, time.min(199) * MIB)), "flat");
    }

    #[test]
    fn a_leak_is_caught_and_so_is_a_peak_that_passes() {
        let leak = verdict(|time| (0, 30 * MIB + time * MIB / 50));
        assert!(leak.contains("grew from 34.0 MiB to 50.0 MiB"), "{leak}");
        let peak = verdict(|time| (0, if time == 500 { 50 * MIB } else { 30 * MIB }));
        assert!(peak.contains("grew from 30.0 MiB to 50.0 MiB"), "{peak}");
    }

    #[test]
    fn only_the_digests_of_each_feed_s_last_million_messages_are_left_out() {
        let mut traffic = Traffic::new(1);
        for (source, messages) in
            [(Source::Dual, 1 << 30), (Source::Single, 1000), (Source::Publisher, 1000)]
        {
            traffic.counts[source as usize].messages = messages;
        }
        assert_eq!(digest_bytes(&traffic), 8 * MIB + 8000);
    }

    #[test]
    fn descriptors_may_grow_only_with_the_clients() {
        let open = |descriptors| Reading { descriptors, ..<_>::default() };
        let footprint = Footprint::new(open(20));
        assert!(footprint.check_descriptors(open(1025), 1000).is_ok());
        assert!(footprint.check_descriptors(open(1025), 990).is_err());
    }

    #[test]
    fn whatever_outlives_the_clients_is_named() {
        let idle = Reading { descriptors: 20, connections: 2, subscriptions: 3, ..<_>::default() };
        let footprint = Footprint::new(idle);
        assert!(footprint.check_idle(idle).is_ok());
        for (now, expected) in [
            (Reading { descriptors: 29, ..idle }, "29 descriptors"),
            (Reading { connections: 3, ..idle }, "3 connections"),
            (Reading { subscriptions: 4, ..idle }, "4 subscriptions"),
            (Reading { buffered_bytes: 4096, ..idle }, "4096 bytes"),
        ] {
            assert!(footprint.check_idle(now).unwrap_err().to_string().contains(expected));
        }
    }
}
