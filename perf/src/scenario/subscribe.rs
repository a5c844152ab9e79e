//! The time from a SUB until it is in force, among a million subscriptions under churn.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hdrhistogram::Histogram;
use labelcast::remote::Client;
use labelcast::tooling::load::labels::quote_label;
use labelcast::tooling::load::workload::Preset;
use labelcast_perf::metric::Metric;

use super::load::{self, TIMEOUT};
use super::loaded;
use crate::job::Job;
use crate::tally::{Samples, Tally};
use crate::testbed::Testbed;

const SUBSCRIPTIONS: u32 = 1_000_000;
const WARM_UP: Duration = Duration::from_millis(500);
const DURATION: Duration = Duration::from_secs(3);
/// The mean pause between probes. Each is drawn at random, so as not to fall in step with the load.
const PAUSE: Duration = Duration::from_millis(1);

const SUBSCRIBING: [(Metric, f64); 3] = [
    (Metric::time("p50_ns", "SUB and PING to PONG, p50"), 0.5),
    (Metric::time("p99_ns", "SUB and PING to PONG, p99"), 0.99),
    (Metric::time("max_ns", "SUB and PING to PONG, at most"), 1.0),
];
/// What the sockets, the scheduler and the load add to any round trip.
const PINGING: [(Metric, f64); 2] = [
    (Metric::time("ping_p50_ns", "PING alone, p50"), 0.5),
    (Metric::time("ping_p99_ns", "PING alone, p99"), 0.99),
];

pub fn compare(testbed: &Testbed, tally: &mut Tally) {
    // A heavier feed would keep the probe waiting for the core that it shares with the generator.
    let job = Job::new(Preset::Churn, &[&format!("--labels={SUBSCRIPTIONS}"), "--rate=1000"]);
    let duration = testbed.duration_or(DURATION);
    loaded::compare(testbed, job, tally, |server, runs| {
        let (address, mut samples) = (server.address, Samples::new());
        server.during(|| probe(address, WARM_UP))?;
        for _ in 0..runs {
            let ([subscribing, pinging], _) = server.during(|| probe(address, duration))?;
            samples.extend(read(&SUBSCRIBING, &subscribing).chain(read(&PINGING, &pinging)));
        }
        Ok(samples)
    });
}

fn read(
    quantiles: &[(Metric, f64)],
    times: &Histogram<u64>,
) -> impl Iterator<Item = (Metric, f64)> {
    quantiles.iter().map(|&(metric, quantile)| (metric, times.value_at_quantile(quantile) as f64))
}

/// Subscribes to one new label after another, each a sibling of the million. Returns the times of
/// those round trips, and of the bare ones between them.
fn probe(server: SocketAddr, duration: Duration) -> Result<[Histogram<u64>; 2]> {
    let (mut subscriber, mut publisher) = (load::connect(server)?, load::connect(server)?);
    let (mut subscribing, mut pinging) = (Histogram::new(3)?, Histogram::new(3)?);
    let (mut number, end) = (SUBSCRIPTIONS, Instant::now() + duration);
    while Instant::now() < end {
        time_round_trip(&mut subscriber, &mut pinging)?;
        let (label, sid) = (quote_label(number), u64::from(number));
        subscriber.subscribe(label.as_bytes(), sid)?;
        time_round_trip(&mut subscriber, &mut subscribing)?;

        // The PONG is only worth timing if the subscription then holds for other connections.
        publisher.publish(label.as_bytes(), None, b"")?;
        publisher.send()?;
        while subscriber.next_message()?.is_none_or(|message| message.sid != sid) {
            load::exchange(&mut subscriber).context("a SUB was not in force after its PONG")?;
        }
        subscriber.unsubscribe(sid);
        subscriber.send()?;
        number += 1;
    }
    Ok([subscribing, pinging])
}

/// Pauses, sends what is queued with a PING, and waits for the PONG.
fn time_round_trip(client: &mut Client, times: &mut Histogram<u64>) -> Result<()> {
    thread::sleep(PAUSE.mul_f64(2.0 * fastrand::f64()));
    let started = Instant::now();
    client.flush(TIMEOUT, |_| {})?;
    // A long wait also counts for the probes of its kind that it kept from being made.
    let interval = 2 * PAUSE;
    Ok(times.record_correct(started.elapsed().as_nanos() as u64, interval.as_nanos() as u64)?)
}
