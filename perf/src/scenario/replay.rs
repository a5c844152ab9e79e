//! Reads a stream from its start, as an ordered consumer does: without acknowledgements.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use labelcast::remote::Client;
use labelcast::tooling::load::traffic::read_stamp;
use labelcast_perf::metric::Metric;
use serde_json::{Value, json};

use super::load::{self, Clocks, Throughput};
use super::publish;
use super::store::{Durability, PAYLOAD_BYTES, STREAM, Store};
use crate::tally::Tally;
use crate::testbed::Testbed;

const STORED: u64 = 1_000_000;
const BATCH: u64 = 4096;
/// The most messages that are pulled and have not arrived.
const WINDOW: u64 = 4 * BATCH;
const DURATION: Duration = Duration::from_secs(1);
const INBOX: &str = "_INBOX.perf";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Pull,
    Push,
}

const PULLED: Throughput = Throughput {
    by_cpu: Metric::rate("pulled_per_cpu_second", "pulled, by server CPU"),
    by_wall: Metric::rate("pulled_per_second", "pulled, by wall clock"),
    generator: Metric::share("pull_generator_busy", "the generator's use of its core, pulling"),
};
const PUSHED: Throughput = Throughput {
    by_cpu: Metric::rate("pushed_per_cpu_second", "pushed, by server CPU"),
    by_wall: Metric::rate("pushed_per_second", "pushed, by wall clock"),
    generator: Metric::share(
        "push_generator_busy",
        "the generator's use of its core, being pushed to",
    ),
};

/// Each run has a fresh server, and the files in the page cache.
pub fn compare(testbed: &Testbed, tally: &mut Tally) {
    let (placements, duration) = (testbed.placements(), testbed.duration_or(DURATION));
    let mut stores = Vec::new();
    tally.once(&placements[placements.len() - 1..], |side, placement| {
        let (store, mut running) = Store::create(testbed, side, Durability::Interval, placement)?;
        publish::fill(testbed, &mut running, STORED, placement)?;
        stores.push((side, store));
        running.server.stop().map(|()| Vec::new())
    });
    tally.alternate(&placements, |side, placement| {
        let (_, store) = stores.iter().find(|store| store.0 == side).context("no store")?;
        let mut samples = Vec::new();
        for (kind, names) in [(Kind::Pull, PULLED), (Kind::Push, PUSHED)] {
            let running = store.serve(placement)?;
            let (server, address) = (running.server.process()?, running.address);
            samples.extend(testbed.generate(placement, || {
                let (clocks, end) = (Clocks::start(&server)?, Instant::now() + duration);
                let mut messages = 0;
                while Instant::now() < end {
                    messages += read_once(address, kind, end)?;
                }
                clocks.stop(messages, &names, placement)
            })?);
            running.server.stop()?;
        }
        Ok(samples)
    });
}

/// Reads with a new consumer, to the stream's end or until `end`, and returns how many it got.
fn read_once(server: SocketAddr, kind: Kind, end: Instant) -> Result<u64> {
    let mut client = load::connect(server)?;
    let name = create_consumer(&mut client, kind)?;
    let (to, next) =
        (format!("{INBOX}.{name}"), format!("$JS.API.CONSUMER.MSG.NEXT.{STREAM}.{name}"));
    client.subscribe(to.as_bytes(), 2)?;
    let (mut pulled, mut received, mut calls) = (0, 0, Vec::new());
    while received < STORED && Instant::now() < end {
        while kind == Kind::Pull && pulled < STORED && pulled + BATCH <= received + WINDOW {
            let request = json!({ "batch": BATCH }).to_string();
            client.publish(next.as_bytes(), Some(to.as_bytes()), request.as_bytes())?;
            pulled += BATCH;
        }
        load::exchange(&mut client)?;
        while let Some(message) = client.next_message()? {
            match message.status() {
                Some((100, _)) => calls.extend(message.reply.map(<[u8]>::to_vec)),
                Some((code, text)) => bail!("the consumer said {code} {text}"),
                None => {
                    received += 1;
                    let is_intact = message.payload.len() == PAYLOAD_BYTES
                        && read_stamp(message.payload) == Some(received);
                    ensure!(is_intact, "message {received} is missing or damaged");
                }
            }
        }
        calls.drain(..).try_for_each(|subject| client.publish(&subject, None, b""))?;
    }
    Ok(received)
}

fn create_consumer(client: &mut Client, kind: Kind) -> Result<String> {
    let name = format!("c{}", fastrand::u64(..));
    let mut config =
        json!({ "name": name, "ack_policy": "none", "max_deliver": 1, "mem_storage": true });
    if kind == Kind::Push {
        config["deliver_subject"] = format!("{INBOX}.{name}").into();
        config["flow_control"] = true.into();
        config["idle_heartbeat"] = 5_000_000_000u64.into();
    }
    let subject = format!("$JS.API.CONSUMER.CREATE.{STREAM}.{name}");
    let request = json!({ "stream_name": STREAM, "config": config }).to_string();
    client.subscribe(INBOX.as_bytes(), 1)?;
    client.publish(subject.as_bytes(), Some(INBOX.as_bytes()), request.as_bytes())?;
    loop {
        load::exchange(client)?;
        if let Some(answer) = client.next_message()? {
            let answer: Value = serde_json::from_slice(answer.payload)?;
            ensure!(answer["error"].is_null(), "cannot make a consumer: {}", answer["error"]);
            return Ok(name);
        }
    }
}
