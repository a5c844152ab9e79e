//! A thousand clients lose their connections at once, and come back with a million subscriptions.
//!
//! Meanwhile calm runs: its ten clients hear all of the feed, and must miss nothing. Its labels are
//! among those of the storm, whose clients therefore get messages as they return.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use labelcast::tooling::load::labels::Labels;
use labelcast::tooling::load::workload::{Preset, Workload};
use labelcast_perf::metric::Metric;
use memchr::memmem;
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use super::loaded::{self, LoadedServer};
use crate::job::Job;
use crate::tally::{Samples, Tally};
use crate::testbed::{SET_UP_TIMEOUT, Testbed};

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
        let mut connections =
            with_feed_drops(server, |server| server.during(|| connect(address, &handshakes)))?.0;
        for _ in 0..runs {
            let (drops_before, heard_before) = (server.feed_drops()?, server.delivered());
            let storm = || {
                let started = Instant::now();
                connections.clear();
                connections = connect(address, &handshakes)?;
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
        let mut bytes = b"CONNECT {\"verbose\":false}\r\n".to_vec();
        for sid in 0..SUBSCRIPTIONS_EACH {
            let pattern = labels.pattern(sid * CLIENTS + client, &mut rng);
            bytes.extend([b"SUB ", &pattern[..], format!(" {sid}\r\n").as_bytes()].concat());
        }
        bytes.extend(b"PING\r\n");
        bytes
    };
    (0..CLIENTS).map(handshake).collect()
}

/// Connects all at once, and returns when each has its PONG. From then on it reads no more: at 100
/// messages a second, its socket's buffer lasts for minutes.
fn connect(server: SocketAddr, handshakes: &[Vec<u8>]) -> Result<Vec<TcpStream>> {
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(handshakes.len()));
    let mut clients = Vec::new();
    for (number, handshake) in handshakes.iter().enumerate() {
        let mut socket = TcpStream::connect(server)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        poll.registry().register(&mut socket, Token(number), interest)?;
        clients.push(Returning { socket, unsent: handshake, heard: Vec::new() });
    }
    let (mut waiting, started) = (clients.len(), Instant::now());
    while waiting > 0 {
        ensure!(started.elapsed() < SET_UP_TIMEOUT, "{waiting} clients never got their PONG");
        poll.poll(&mut events, Some(SET_UP_TIMEOUT))?;
        for Token(number) in events.iter().map(|event| event.token()) {
            let client = &mut clients[number];
            if client.exchange().with_context(|| format!("returning client {number}"))? {
                poll.registry().deregister(&mut client.socket)?;
                waiting -= 1;
            }
        }
    }
    Ok(clients.into_iter().map(|client| client.socket).collect())
}

/// The library's client would wait for each handshake in turn, which is a queue and no storm.
struct Returning<'a> {
    socket: TcpStream,
    unsent: &'a [u8],
    heard: Vec<u8>,
}

impl Returning<'_> {
    /// Writes and reads what it can. Returns whether the PONG has come.
    fn exchange(&mut self) -> Result<bool> {
        while !self.unsent.is_empty()
            && let Some(bytes) = unless_blocked(self.socket.write(self.unsent))?
        {
            self.unsent = &self.unsent[bytes..];
        }
        let has_ended = unless_blocked(self.socket.read_to_end(&mut self.heard))?.is_some();
        // No payload of this workload can be taken for either line.
        if let Some(start) = memmem::find(&self.heard, b"\r\n-ERR") {
            let line = self.heard[start + 2..].split(|byte| *byte == b'\r').next();
            bail!("the server said {}", line.unwrap_or_default().escape_ascii());
        }
        ensure!(!has_ended, "the server closed the connection");
        Ok(memmem::find(&self.heard, b"\r\nPONG\r\n").is_some())
    }
}

fn unless_blocked<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        outcome => outcome.map(Some),
    }
}
