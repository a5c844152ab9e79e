//! A thousand clients lose their connections at once, and come back with a million subscriptions.
//!
//! Meanwhile calm runs: its ten clients hear all of the feed, and must miss nothing. Its labels are
//! among those of the storm, whose clients therefore get messages as they return.

use std::time::Instant;

use anyhow::Result;
use fastrand::Rng;
use labelcast::tooling::load::labels::Labels;
use labelcast::tooling::load::workload::{Preset, Workload};
use labelcast_perf::metric::Metric;

use super::handshake;
use super::loaded::{self, LoadedServer};
use crate::job::Job;
use crate::tally::{Samples, Tally};
use crate::testbed::Testbed;

const CLIENTS: u32 = 1000;
const SUBSCRIPTIONS_EACH: u32 = 1000;

const RECOVERY: Metric = Metric::time("recovery_ns", "until every subscription is back in force");
const DROPS: Metric = Metric::count("feed_drops", "datagrams that the feed dropped");
const HEARD: Metric =
    Metric::count("healthy_messages", "messages to healthy clients, none missing");
const P99: Metric = Metric::time("healthy_p99_ns", "their latency, p99");
const MAX: Metric = Metric::time("healthy_max_ns", "their latency, at most");

pub fn compare(testbed: &Testbed, tally: &mut Tally) {
    let handshakes = handshakes();
    loaded::compare(testbed, Job::new(Preset::Calm, &[]), tally, |server, runs| {
        let (address, mut samples) = (server.address, Samples::new());
        // They read no more: at 100 messages a second, a socket's buffer lasts for minutes.
        let connect = || handshake::connect_all(address, &handshakes, None);
        let mut connections = with_feed_drops(server, |server| server.during(connect))?.0;
        for _ in 0..runs {
            let (drops_before, heard_before) = (server.feed_drops()?, server.delivered());
            let storm = || {
                let started = Instant::now();
                connections.clear();
                connections = connect()?;
                Ok(started.elapsed())
            };
            let (recovery, lateness) = with_feed_drops(server, |server| server.during(storm))?;
            let drops = server.feed_drops()?.zip(drops_before).map(|(now, before)| now - before);
            samples.push((RECOVERY, recovery.as_nanos() as f64));
            samples.extend(drops.map(|drops| (DROPS, drops as f64)));
            samples.push((HEARD, (server.delivered() - heard_before) as f64));
            samples.extend([(P99, lateness.p99 as f64), (MAX, lateness.max as f64)]);
        }
        Ok(samples)
    });
}

/// Adds to a failure whether the feed's socket was to blame.
fn with_feed_drops<T>(
    server: &mut LoadedServer<'_>,
    run: impl FnOnce(&mut LoadedServer<'_>) -> Result<T>,
) -> Result<T> {
    run(server).map_err(|error| match server.feed_drops() {
        Ok(Some(drops)) => error.context(format!("the feed dropped {drops} datagrams")),
        _ => error,
    })
}

/// All that each client says, written out beforehand so that only the server is timed.
fn handshakes() -> Vec<Vec<u8>> {
    let workload = Workload { labels: CLIENTS * SUBSCRIPTIONS_EACH, ..Preset::Select.workload() };
    let (labels, mut rng) = (Labels::new(&workload), Rng::with_seed(workload.seed));
    let handshake = |client| {
        let pattern = |sid| labels.pattern(sid * CLIENTS + client, &mut rng);
        handshake::subscribing_to((0..SUBSCRIPTIONS_EACH).map(pattern))
    };
    (0..CLIENTS).map(handshake).collect()
}
