//! The time until a new client has the last value of each of 100,000 labels, and what a crowd that
//! asks for a million does to a healthy client.

use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use labelcast::remote::{Client, Received, Streams, Wait};
use labelcast::tooling::load::labels::quote_label;
use labelcast_perf::metric::Metric;
use labelcast_perf::server::Server;
use serde_json::json;

use super::load::{self, INBOX, TIMEOUT, call};
use crate::side::Side;
use crate::tally::{Samples, Tally};
use crate::testbed::{Placement, Testbed};

const LABELS: u32 = 100_000;
const CROWD_LABELS: u32 = 1_000_000;
const CROWD: usize = 1000;
/// Each label has had so many messages, and each payload begins with its round.
const ROUNDS: u8 = 2;
const PAYLOAD_BYTES: usize = 64;
const DURATION: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_micros(500);

const ARRIVAL: Metric = Metric::time("last_values_ns", "from asking until 100,000 have arrived");
const IDLE: [(Metric, f64); 2] = [
    (Metric::time("idle_p50_ns", "beside an idle crowd, p50"), 0.5),
    (Metric::time("idle_p99_ns", "beside an idle crowd, p99"), 0.99),
];
const ASKING: [(Metric, f64); 2] = [
    (Metric::time("p50_ns", "beside a crowd that asks, p50"), 0.5),
    (Metric::time("p99_ns", "beside a crowd that asks, p99"), 0.99),
];
const CROWD_READ: Metric = Metric::rate("crowd_values_per_second", "values that the crowd got");

/// nats-server has a stream in memory with one message for each subject, which is its best case.
pub fn compare(testbed: &Testbed, tally: &mut Tally) {
    let placements = testbed.placements();
    tally.alternate(&placements[placements.len() - 1..], |side, placement| {
        let (_server, address) = serve(testbed, side, placement)?;
        testbed.generate(placement, || {
            fill(address, LABELS)?;
            Ok(vec![(ARRIVAL, read_once(address, side)?.as_nanos() as f64)])
        })
    });
}

/// The healthy client's messages are its own, and are timed there and back.
pub fn beside_crowd(testbed: &Testbed, tally: &mut Tally) {
    let duration = testbed.duration_or(DURATION);
    tally.alternate(&testbed.if_possible(Placement::CoreEach), |side, placement| {
        let (server, address) = serve(testbed, side, placement)?;
        let samples = testbed.generate(placement, || {
            fill(address, CROWD_LABELS)?;
            let mut healthy = load::connect(address)?;
            healthy.subscribe(b"healthy", 1)?;
            let crowd = (0..CROWD).map(|_| load::connect(address));
            let (mut crowd, mut samples) = (crowd.collect::<Result<Vec<_>>>()?, Samples::new());
            // The crowd is polled in both, so that they differ only in what the server does.
            for (asks, quantiles) in [(false, IDLE), (true, ASKING)] {
                let is_over = AtomicBool::new(false);
                let (probed, values) = thread::scope(|scope| {
                    let reader = scope.spawn(|| read_as_crowd(&mut crowd, asks, &is_over));
                    let probed = probe(&mut healthy, duration, &quantiles);
                    is_over.store(true, Relaxed);
                    (probed, reader.join().expect("the crowd does not panic"))
                });
                samples.extend(probed?);
                samples
                    .extend(asks.then_some((CROWD_READ, values? as f64 / duration.as_secs_f64())));
            }
            Ok(samples)
        });
        server.end_and_settle()?;
        samples
    });
}

fn serve(testbed: &Testbed, side: Side, placement: Placement) -> Result<(Server, SocketAddr)> {
    let [address, ..] = testbed.free_addresses()?;
    let mut command;
    if side == Side::Nats {
        let directory = testbed.scratch_dir.path();
        let text = format!("listen: \"{address}\"\njetstream {{ store_dir: {directory:?} }}\n");
        command = testbed.nats_server("last", &text)?;
    } else {
        command = testbed.labelcast(address);
        command.args(["--last-values=md.>", "--last-values-buffer=512MiB"]);
    }
    let server = testbed.serve(command, "last", address, placement)?;
    if side == Side::Nats {
        let config = json!({
            "name": "LAST", "subjects": ["md.>"], "storage": "memory", "max_msgs_per_subject": 1,
        });
        let mut creator = load::connect(address)?;
        creator.subscribe(INBOX.as_bytes(), 1)?;
        call(&mut creator, "STREAM.CREATE.LAST", &config)?;
    }
    Ok((server, address))
}

/// Returns once the server has the last round.
fn fill(server: SocketAddr, labels: u32) -> Result<()> {
    let mut client = load::connect(server)?;
    let mut streams =
        (!client.is_labelcast()).then(|| Streams::connect(&server.into(), "perf")).transpose()?;
    for (sent, number) in (1..).zip((0..ROUNDS).flat_map(|_| 0..labels)) {
        let round = ((sent - 1) / u64::from(labels)) as u8 + 1;
        client.publish(quote_label(number).as_bytes(), None, &[round; PAYLOAD_BYTES])?;
        if sent % 5000 == 0 {
            client.flush(TIMEOUT, |_| {})?;
            // nats-server drops what its stream has no room to queue.
            let began = Instant::now();
            while let Some(streams) = &mut streams
                && streams.info("LAST")?.state.last_sequence < sent
            {
                ensure!(began.elapsed() < TIMEOUT, "the stream never had message {sent}");
            }
        }
    }
    Ok(())
}

fn read_once(server: SocketAddr, side: Side) -> Result<Duration> {
    let (mut client, mut creator) = (load::connect(server)?, load::connect(server)?);
    let to = format!("{INBOX}.values");
    if side == Side::Nats {
        client.subscribe(to.as_bytes(), 1)?;
        client.flush(TIMEOUT, |_| {})?;
    }
    let began = Instant::now();
    if side == Side::Nats {
        let config = json!({
            "name": "c", "deliver_policy": "last_per_subject", "filter_subject": "md.>",
            "deliver_subject": to, "ack_policy": "none", "max_deliver": 1, "mem_storage": true,
        });
        let request = json!({ "stream_name": "LAST", "config": config });
        creator.subscribe(INBOX.as_bytes(), 1)?;
        call(&mut creator, "CONSUMER.CREATE.LAST.c.md.>", &request)?;
    } else {
        client.subscribe(b"$LC.last.md.>", 1)?;
    }
    let mut received = 0;
    while received < LABELS {
        load::exchange(&mut client)?;
        while let Some(message) = client.next_message()? {
            ensure!(message.payload == [ROUNDS; PAYLOAD_BYTES], "a value is stale or damaged");
            received += 1;
        }
    }
    Ok(began.elapsed())
}

fn probe(client: &mut Client, duration: Duration, quantiles: &[(Metric, f64)]) -> Result<Samples> {
    let (mut times, end) = (Histogram::<u64>::new(3)?, Instant::now() + duration);
    while Instant::now() < end {
        thread::sleep(PAUSE.mul_f64(2.0 * fastrand::f64()));
        let began = Instant::now();
        client.publish(b"healthy", None, b"")?;
        while client.next_message()?.is_none() {
            load::exchange(client)?;
        }
        times.record_correct(began.elapsed().as_nanos() as u64, 2 * PAUSE.as_nanos() as u64)?;
    }
    Ok(quantiles.iter().map(|&(metric, it)| (metric, times.value_at_quantile(it) as f64)).collect())
}

/// Reads the clients in turn, after each `asks` for all values. Returns how many values they got.
fn read_as_crowd(crowd: &mut [Client], asks: bool, is_over: &AtomicBool) -> Result<usize> {
    // It shares its core with the healthy client, which must not wait for it there.
    labelcast_perf::placement::idle_this_thread()?;
    for client in crowd.iter_mut() {
        if asks {
            client.subscribe(b"$LC.last.md.>", 1)?;
            client.send()?;
        }
        client.set_wait(Wait::Never)?;
    }
    let mut values = 0;
    for index in (0..crowd.len()).cycle().take_while(|_| !is_over.load(Relaxed)) {
        if crowd[index].receive()? != Received::Nothing {
            while let Some(message) = crowd[index].next_message()? {
                ensure!(message.payload == [ROUNDS; PAYLOAD_BYTES], "a value is stale or damaged");
                values += 1;
            }
        }
    }
    Ok(values)
}
