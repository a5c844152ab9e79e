//! A feed enters at a leaf, crosses its link, and is delivered by the hub.
//!
//! Both servers are of the side's kind, and take turns with the generator on one core.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use labelcast::remote::{Client, Received, Wait};
use labelcast::tooling::load::sender::MoldSender;
use labelcast::tooling::load::traffic::read_stamp;
use labelcast_perf::metric::Metric;

use super::load::{self, Clocks, LABELS, Messages, TIMEOUT};
use crate::side::{Side, feed_url};
use crate::tally::{Samples, Tally};
use crate::testbed::{Placement, Testbed};

const PAYLOAD_BYTES: usize = 64;
const WINDOW: u64 = 16_384;
const BURST: u64 = WINDOW / 4;
const WARM_UP: Duration = Duration::from_millis(300);
const DURATION: Duration = Duration::from_secs(2);
/// The number of the messages that find out whether the link is ready.
const PROBE: u64 = 0;

const BY_LEAF: Metric = Metric::rate("messages_per_leaf_cpu_second", "messages by the leaf's CPU");
const BY_HUB: Metric = Metric::rate("messages_per_hub_cpu_second", "messages by the hub's CPU");
const BY_BOTH: Metric = Metric::rate("messages_per_cpu_second", "messages by both servers' CPU");

pub fn compare(testbed: &Testbed, tally: &mut Tally) {
    tally.alternate(&[Placement::OneCore], |side, placement| run(testbed, side, placement));
}

fn run(testbed: &Testbed, side: Side, placement: Placement) -> Result<Samples> {
    let [hub_address, link, _] = testbed.free_addresses()?;
    let hub = testbed.serve(
        hub_command(testbed, side, hub_address, link)?,
        "hub",
        hub_address,
        placement,
    )?;
    let [leaf_address, _, feed] = testbed.free_addresses()?;
    let feed = side.has_feed().then(|| feed_url(feed));
    let mut command = leaf_command(testbed, side, leaf_address, link)?;
    command.args(feed.iter().map(|url| format!("--feed={url}")));
    let leaf = testbed.serve(command, "leaf", leaf_address, placement)?;

    let ingress = match feed {
        Some(url) => Ingress::Feed(load::open_feed(&url)?),
        None => Ingress::Publisher(Box::new(load::connect(leaf_address)?)),
    };
    let (subscriber, messages) = (load::connect(hub_address)?, Messages::new(PAYLOAD_BYTES));
    let mut flow = Flow { ingress, subscriber, messages, sent: 0, received: 0 };
    let (leaf, hub, duration) = (leaf.process()?, hub.process()?, testbed.duration_or(DURATION));
    testbed.generate(placement, || {
        flow.subscribe()?;
        flow.saturate(WARM_UP)?;
        let (leaf, hub) = (Clocks::start(&leaf)?, Clocks::start(&hub)?);
        let messages = flow.saturate(duration)? as f64;
        let (leaf, hub) = (leaf.server_seconds()?, hub.server_seconds()?);
        let seconds = [(BY_LEAF, leaf), (BY_HUB, hub), (BY_BOTH, leaf + hub)];
        Ok(seconds.map(|(metric, seconds)| (metric, messages / seconds)).to_vec())
    })
}

fn hub_command(
    testbed: &Testbed,
    side: Side,
    listen: SocketAddr,
    link: SocketAddr,
) -> Result<Command> {
    if side == Side::Nats {
        let leaves = format!("listen: \"{link}\", compression: off");
        return testbed
            .nats_server("hub", &format!("listen: \"{listen}\"\nleafnodes {{ {leaves} }}\n"));
    }
    let mut command = testbed.labelcast(listen);
    command.args(["--name=hub", &format!("--leaf-listen={link}")]);
    Ok(command)
}

fn leaf_command(
    testbed: &Testbed,
    side: Side,
    listen: SocketAddr,
    link: SocketAddr,
) -> Result<Command> {
    if side == Side::Nats {
        let hub = format!("remotes: [{{ url: \"nats-leaf://{link}\", compression: off }}]");
        return testbed
            .nats_server("leaf", &format!("listen: \"{listen}\"\nleafnodes {{ {hub} }}\n"));
    }
    let mut command = testbed.labelcast(listen);
    command.args(["--name=leaf", &format!("--leaf=nats-leaf://{link}")]);
    Ok(command)
}

/// The way into the leaf.
enum Ingress {
    Feed(MoldSender),
    Publisher(Box<Client>),
}

impl Ingress {
    fn push(&mut self, label: &[u8], payload: &[u8]) -> Result<()> {
        match self {
            Self::Feed(feed) => Ok(feed.push(label, payload)?),
            Self::Publisher(client) => Ok(client.publish(label, None, payload)?),
        }
    }

    fn send(&mut self) -> Result<()> {
        match self {
            Self::Feed(feed) => feed.send()?,
            Self::Publisher(client) => ensure!(client.send()?, "the leaf stopped reading"),
        }
        Ok(())
    }
}

struct Flow {
    ingress: Ingress,
    subscriber: Client,
    messages: Messages,
    sent: u64,
    received: u64,
}

impl Flow {
    /// Subscribes to each label at the hub, and returns once each has come through from the leaf.
    fn subscribe(&mut self) -> Result<()> {
        for (sid, label) in (1..).zip(self.messages.labels()) {
            self.subscriber.subscribe(label, sid)?;
        }
        self.subscriber.flush(TIMEOUT, |_| {})?;
        self.subscriber.set_wait(Wait::UpTo(Duration::from_millis(20)))?;
        let (mut seen, started) = (HashSet::new(), Instant::now());
        while seen.len() < LABELS {
            ensure!(started.elapsed() < TIMEOUT, "only {} labels cross the link", seen.len());
            for label in self.messages.labels() {
                self.ingress.push(label, &PROBE.to_le_bytes())?;
            }
            self.ingress.send()?;
            while self.subscriber.receive()? != Received::Nothing {
                while let Some(message) = self.subscriber.next_message()? {
                    seen.insert(message.sid);
                }
            }
        }
        Ok(self.subscriber.set_wait(Wait::UpTo(TIMEOUT))?)
    }

    /// Keeps a window in flight, then lets it drain. Returns how many messages that was.
    fn saturate(&mut self, duration: Duration) -> Result<u64> {
        let (before, end) = (self.received, Instant::now() + duration);
        loop {
            while self.sent + BURST <= self.received + WINDOW && Instant::now() < end {
                for _ in 0..BURST {
                    self.sent += 1;
                    let (label, payload) = self.messages.make(self.sent);
                    self.ingress.push(label, payload)?;
                }
                self.ingress.send()?;
            }
            if self.received == self.sent {
                return Ok(self.received - before);
            }
            load::exchange(&mut self.subscriber)?;
            while let Some(message) = self.subscriber.next_message()? {
                let number = read_stamp(message.payload);
                if number != Some(PROBE) {
                    self.received += 1;
                    ensure!(number == Some(self.received), "message {} is missing", self.received);
                }
            }
        }
    }
}
