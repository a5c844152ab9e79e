//! How fast one client catches up with a million messages, and what positions cost a live one.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use labelcast::remote::{Client, Streams};
use labelcast::tooling::load::sender::MoldSender;
use labelcast::tooling::process::Process;
use labelcast_perf::metric::Metric;
use labelcast_perf::server::Server;
use serde_json::json;

use super::follower::{self, Expected, Follower, HANDSHAKE, PAYLOAD_BYTES, Selection};
use super::load::{self, Clocks, INBOX, Messages, TIMEOUT, Throughput, call};
use super::store::STREAM;
use crate::side::{Side, feed_url};
use crate::tally::{Samples, Tally};
use crate::testbed::{Placement, Testbed};

const MISSED: u64 = 1_000_000;
/// A client had this many messages before it missed the rest.
const HAD: u64 = 1000;
/// Enough for the history to take all of its memory.
const WARM_UP: u64 = 3_000_000;
const LIVE: u64 = 4_000_000;
const WINDOW: u64 = 8192;
const READ_BYTES: usize = 256 << 10;

const ALL: Throughput = Throughput {
    by_cpu: Metric::rate("all_per_cpu_second", "history read for every label, by server CPU"),
    by_wall: Metric::rate("all_per_second", "history read for every label, by wall clock"),
    generator: Metric::share("all_generator_busy", "the client's use of its core, every label"),
};
const ONE: Throughput = Throughput {
    by_cpu: Metric::rate("one_per_cpu_second", "history read for one label, by server CPU"),
    by_wall: Metric::rate("one_per_second", "history read for one label, by wall clock"),
    generator: Metric::share("one_generator_busy", "the client's use of its core, one label"),
};
const WITH: Metric = Metric::rate("with_per_cpu_second", "with positions, by server CPU");
const WITHOUT: Metric = Metric::rate("without_per_cpu_second", "without, by server CPU");

/// Each resume is its server's first, and so includes the search for its position.
pub fn compare(testbed: &Testbed, tally: &mut Tally) {
    let everything = Selection::everything(HAD + MISSED);
    let one = Selection::each_label(HAD + MISSED).swap_remove(0);
    tally.alternate(&testbed.placements(), |side, placement| {
        let mut samples = Samples::new();
        for (selection, names) in [(&everything, ALL), (&one, ONE)] {
            let site = Site::start(testbed, side, placement)?;
            samples.extend(testbed.generate(placement, || {
                let stop = |clocks: Clocks<'_>| clocks.stop(MISSED, &names, placement);
                match side {
                    Side::Nats => site.consume(selection, stop),
                    _ => site.resume(&everything, selection, stop),
                }
            })?);
        }
        Ok(samples)
    });
}

/// One client takes a whole feed as it comes, with `LC-Positions` on and then off.
pub fn compare_live(testbed: &Testbed, tally: &mut Tally) {
    let everything = Selection::everything(WARM_UP + LIVE);
    tally.alternate(&[Placement::OneCore], |side, placement| {
        let run = |(metric, has_positions)| {
            let site = Site::start(testbed, side, placement)?;
            testbed.generate(placement, || {
                let mut feed = site.open_feed(&everything, has_positions)?;
                feed.send_until(WARM_UP)?;
                let clocks = Clocks::start(&site.process)?;
                feed.send_until(WARM_UP + LIVE)?;
                Ok((metric, LIVE as f64 / clocks.server_seconds()?))
            })
        };
        [(WITH, true), (WITHOUT, false)].into_iter().map(run).collect()
    });
}

/// A fresh server.
struct Site {
    _server: Server,
    process: Process,
    address: SocketAddr,
    feed: SocketAddr,
}

impl Site {
    fn start(testbed: &Testbed, side: Side, placement: Placement) -> Result<Self> {
        let [address, _, feed] = testbed.free_addresses()?;
        let mut command;
        if side == Side::Nats {
            let directory = testbed.scratch_dir.path();
            let text = format!("listen: \"{address}\"\njetstream {{ store_dir: {directory:?} }}\n");
            command = testbed.nats_server("resume", &text)?;
        } else {
            command = testbed.labelcast(address);
            command.args(["--feed", &feed_url(feed)]);
        }
        let server = testbed.serve(command, "resume", address, placement)?;
        Ok(Self { process: server.process()?, _server: server, address, feed })
    }

    fn connect<'a>(&self, expected: Expected<'a>) -> Result<Follower<'a, TcpStream>> {
        let mut socket = TcpStream::connect(self.address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.write_all(HANDSHAKE)?;
        Ok(Follower::new(socket, expected))
    }

    fn open_feed<'a>(&self, everything: &'a Selection, has_positions: bool) -> Result<Feed<'a>> {
        let sender = load::open_feed(&feed_url(self.feed))?;
        let numbering = follower::numbering(self.feed, sender.session());
        let (mut client, mut buffer) =
            (self.connect(everything.expect_from(0))?, vec![0; READ_BYTES]);
        client.follow(has_positions.then_some(&numbering))?;
        while !client.is_answered {
            ensure!(client.read(&mut buffer)? > 0, "no answer came for {TIMEOUT:?}");
        }
        Ok(Feed {
            sender,
            numbering,
            messages: Messages::new(PAYLOAD_BYTES),
            sent: 0,
            client,
            buffer,
        })
    }

    fn resume(
        &self,
        everything: &Selection,
        selection: &Selection,
        stop: impl FnOnce(Clocks<'_>) -> Result<Samples>,
    ) -> Result<Samples> {
        let mut feed = self.open_feed(everything, false)?;
        feed.send_until(HAD + MISSED)?;
        let mut client = self.connect(selection.expect_from(HAD))?;
        let clocks = Clocks::start(&self.process)?;
        client.resume(&feed.numbering, HAD)?;
        read_until(&mut client, &mut feed.buffer, u64::MAX)?;
        stop(clocks)
    }

    /// The stream is in memory, as the history is. Its consumer pushes, and wants no acknowledgements.
    fn consume(
        &self,
        selection: &Selection,
        stop: impl FnOnce(Clocks<'_>) -> Result<Samples>,
    ) -> Result<Samples> {
        let (mut creator, mut client) = (self.fill_stream()?, load::connect(self.address)?);
        let (to, mut expected) = (format!("{INBOX}.missed"), selection.expect_from(HAD));
        client.subscribe(to.as_bytes(), 1)?;
        client.flush(TIMEOUT, |_| {})?;
        let config = json!({
            "name": "c", "deliver_policy": "by_start_sequence", "opt_start_seq": HAD + 1,
            "filter_subject": selection.pattern, "deliver_subject": to, "ack_policy": "none",
            "max_deliver": 1, "mem_storage": true, "flow_control": true,
            "idle_heartbeat": 5_000_000_000u64,
        });
        let (clocks, mut calls) = (Clocks::start(&self.process)?, Vec::new());
        let api = format!("CONSUMER.CREATE.{STREAM}.c.{}", selection.pattern);
        call(&mut creator, &api, &json!({ "stream_name": STREAM, "config": config }))?;
        while expected.next_number().is_some() {
            load::exchange(&mut client)?;
            while let Some(message) = client.next_message()? {
                match message.status() {
                    Some((100, _)) => calls.extend(message.reply.map(<[u8]>::to_vec)),
                    Some((code, text)) => bail!("the consumer said {code} {text}"),
                    None => _ = expected.accept(message.label, message.payload)?,
                }
            }
            calls.drain(..).try_for_each(|subject| client.publish(&subject, None, b""))?;
        }
        stop(clocks)
    }

    fn fill_stream(&self) -> Result<Client> {
        let (mut client, mut messages) =
            (load::connect(self.address)?, Messages::new(PAYLOAD_BYTES));
        let mut streams = Streams::connect(&self.address.into(), "perf")?;
        client.subscribe(INBOX.as_bytes(), 1)?;
        let config = json!({ "name": STREAM, "subjects": ["md.>"], "storage": "memory" });
        call(&mut client, &format!("STREAM.CREATE.{STREAM}"), &config)?;
        for first in (0..HAD + MISSED).step_by(WINDOW as usize) {
            let (end, began) = ((first + WINDOW).min(HAD + MISSED), Instant::now());
            for number in first..end {
                let (label, payload) = messages.make(number);
                client.publish(label, None, payload)?;
            }
            client.flush(TIMEOUT, |_| {})?;
            while streams.info(STREAM)?.state.messages < end {
                ensure!(began.elapsed() < TIMEOUT, "the stream never had message {end}");
            }
        }
        Ok(client)
    }
}

/// A sender, and a live client that keeps it from overrunning the server.
struct Feed<'a> {
    sender: MoldSender,
    numbering: String,
    messages: Messages,
    sent: u64,
    client: Follower<'a, TcpStream>,
    buffer: Vec<u8>,
}

impl Feed<'_> {
    fn send_until(&mut self, end: u64) -> Result<()> {
        while self.sent < end {
            let first = self.sent;
            self.sent = end.min(first + WINDOW);
            for number in first..self.sent {
                let (label, payload) = self.messages.make(number);
                self.sender.push(label, payload)?;
            }
            self.sender.send()?;
            read_until(&mut self.client, &mut self.buffer, self.sent)?;
        }
        Ok(())
    }
}

/// Reads all that the client is owed below the number `end`.
fn read_until(client: &mut Follower<'_, TcpStream>, buffer: &mut [u8], end: u64) -> Result<()> {
    while let Some(next) = client.expected.next_number().filter(|next| *next < end) {
        ensure!(client.read(buffer)? > 0, "message {next} did not come in {TIMEOUT:?}");
    }
    Ok(())
}
