//! Pipelined publishes to a stream, each of which is acknowledged.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use labelcast::remote::Client;
use labelcast_perf::metric::Metric;

use super::load::{self, Clocks, Messages, Throughput};
use super::store::{Durability, PAYLOAD_BYTES, Running, Store};
use crate::tally::Tally;
use crate::testbed::{Placement, Testbed};

/// The most publishes that await their acknowledgements.
const WINDOW: u64 = 4096;
/// The window is refilled in parts, so that a server with its own core never runs dry.
const BURST: u64 = WINDOW / 4;
const WARM_UP: Duration = Duration::from_millis(300);
const DURATION: Duration = Duration::from_secs(2);
const INBOX: &str = "_INBOX.perf";

const ACKNOWLEDGED: Throughput = Throughput {
    by_cpu: Metric::rate("messages_per_cpu_second", "acknowledged, by server CPU"),
    by_wall: Metric::rate("messages_per_second", "acknowledged, by wall clock"),
    generator: Metric::share("generator_busy", "the generator's use of its core"),
};

pub fn compare(testbed: &Testbed, durability: Durability, tally: &mut Tally) {
    let duration = testbed.duration_or(DURATION);
    tally.alternate(&testbed.placements(), |side, placement| {
        let (_store, mut running) = Store::create(testbed, side, durability, placement)?;
        let (server, mut publisher) = (running.server.process()?, Publisher::new(&mut running, 1)?);
        testbed.generate(placement, || {
            publisher.publish_for(WARM_UP)?;
            let (before, clocks) = (publisher.acknowledged, Clocks::start(&server)?);
            publisher.publish_for(duration)?;
            clocks.stop(publisher.acknowledged - before, &ACKNOWLEDGED, placement)
        })
    });
}

/// Publishes until the stream holds `count` messages, each with its sequence as its number.
/// It asks for few acknowledgements, which saves time.
pub fn fill(
    testbed: &Testbed,
    running: &mut Running,
    count: u64,
    placement: Placement,
) -> Result<()> {
    let mut publisher = Publisher::new(running, BURST)?;
    testbed.generate(placement, || {
        while publisher.acknowledged < count {
            publisher.turn(count)?;
        }
        Ok(())
    })
}

struct Publisher {
    client: Client,
    messages: Messages,
    /// The messages for each acknowledgement: one, or a whole burst.
    stride: u64,
    /// The stream's sequence of the last message sent.
    sent: u64,
    acknowledged: u64,
}

impl Publisher {
    fn new(running: &mut Running, stride: u64) -> Result<Self> {
        let (mut client, stored) = (load::connect(running.address)?, running.stored()?);
        client.subscribe(format!("{INBOX}.*").as_bytes(), 1)?;
        let messages = Messages::new(PAYLOAD_BYTES);
        Ok(Self { client, messages, stride, sent: stored, acknowledged: stored })
    }

    fn publish_for(&mut self, duration: Duration) -> Result<()> {
        let end = Instant::now() + duration;
        while Instant::now() < end {
            self.turn(u64::MAX)?;
        }
        Ok(())
    }

    /// Fills the window, up to the sequence `last`, and reads once.
    fn turn(&mut self, last: u64) -> Result<()> {
        // As in client libraries, each publish has a reply subject of its own.
        let (mut reply, mut digits) = (format!("{INBOX}.").into_bytes(), itoa::Buffer::new());
        while self.sent < last && self.sent + BURST <= self.acknowledged + WINDOW {
            for left in (0..BURST.min(last - self.sent)).rev() {
                self.sent += 1;
                reply.truncate(INBOX.len() + 1);
                reply.extend_from_slice(digits.format(self.sent).as_bytes());
                let (label, payload) = self.messages.make(self.sent);
                let asks = self.stride == 1 || left == 0;
                self.client.publish(label, asks.then_some(&reply), payload)?;
            }
        }
        load::exchange(&mut self.client)?;
        while let Some(answer) = self.client.next_message()? {
            self.acknowledged = last.min(self.acknowledged + self.stride);
            let expected = digits.format(self.acknowledged).as_bytes();
            let rest = answer.payload.strip_suffix(b"}").and_then(|it| it.strip_suffix(expected));
            ensure!(
                rest.is_some_and(|rest| rest.trim_ascii_end().ends_with(b"\"seq\":")),
                "publish {} was answered with {}{}",
                self.acknowledged,
                answer.headers.escape_ascii(),
                answer.payload.escape_ascii(),
            );
        }
        Ok(())
    }
}
