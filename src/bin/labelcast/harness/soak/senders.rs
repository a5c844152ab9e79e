//! Puts packets on the wire: two MoldUDP64 feeds, and a NATS publisher.

use anyhow::{Context, Result, ensure};
use labelcast::tooling::load::sender::MoldSender;

use super::barrier::MARKER_LABEL;
use super::labels::Source;
use super::topology::Topology;
use super::traffic::{Packet, SourceCounts, Traffic};
use super::wait::{self, TICK};
use crate::client::{Client, Wait};

/// Any packet fits in one datagram of this size, which loopback carries whole.
const DATAGRAM_BYTES_MAX: usize = 65_000;

pub struct Senders {
    /// In the order of [`Source`].
    feeds: [MoldSender; 2],
    publisher: Client,
    payload: Vec<u8>,
}

/// The part of an entry of `/feeds` that is checked.
#[derive(Debug, PartialEq, serde::Deserialize)]
struct FeedCounts {
    name: String,
    messages: u64,
    gaps: u64,
    gap_messages: u64,
    resets: u64,
}

impl Senders {
    pub fn open(topology: &Topology) -> Result<Self> {
        let open = |source| -> Result<_> {
            Ok(MoldSender::open_lines(&topology.feed(source)?, DATAGRAM_BYTES_MAX)?)
        };
        Ok(Self {
            feeds: [open(Source::Dual)?, open(Source::Single)?],
            publisher: wait::connect(&topology.hub_endpoint(), "soak-publisher")?,
            payload: Vec::new(),
        })
    }

    pub fn send(&mut self, packet: &Packet, traffic: &Traffic) -> Result<()> {
        let mut payload = std::mem::take(&mut self.payload);
        for &sent in &packet.messages {
            let label = traffic.render(sent, &mut payload);
            self.queue(packet.source, label, &payload)?;
        }
        self.payload = payload;
        self.flush(packet.source, packet.lines)
    }

    /// Ends each source's round with a marker for the barriers. It also reveals a last gap.
    pub fn send_markers(&mut self, traffic: &mut Traffic) -> Result<()> {
        traffic.skip_numbers();
        for source in Source::ALL {
            self.queue(source, MARKER_LABEL, b"")?;
            self.flush(source, [true; 2])?;
        }
        // The publisher is sent nothing but PINGs, which it must answer.
        self.publisher.set_wait(Wait::Never)?;
        self.publisher.receive().context("the publisher")?;
        while self.publisher.next_message().context("the publisher")?.is_some() {}
        Ok(self.publisher.set_wait(Wait::UpTo(TICK))?)
    }

    fn queue(&mut self, source: Source, label: &[u8], payload: &[u8]) -> Result<()> {
        match self.feeds.get_mut(source as usize) {
            Some(feed) => Ok(feed.push(label, payload)?),
            None => Ok(self.publisher.publish(label, None, payload)?),
        }
    }

    /// The lines go in step, so what fills a hole is on its way before the hole can be seen.
    /// No delay to this process can then turn a hole into a gap.
    fn flush(&mut self, source: Source, lines: [bool; 2]) -> Result<()> {
        match self.feeds.get_mut(source as usize) {
            Some(feed) => feed.send_on(lines).with_context(|| format!("feed {}", source.name())),
            None => wait::until("the hub reads its publisher", || {
                self.publisher.send().context("the publisher")
            }),
        }
    }
}

/// The hub must have counted just the messages and the gaps that were made.
pub fn check_feed_counts(topology: &Topology, traffic: &Traffic) -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Page {
        feeds: Vec<FeedCounts>,
    }
    let Page { feeds } = topology.monitor.get("/feeds")?;
    for source in [Source::Dual, Source::Single] {
        let SourceCounts { messages, gaps, gap_messages, .. } = traffic.counts[source as usize];
        let (name, messages) = (source.name().to_owned(), messages - gap_messages);
        let made = FeedCounts { name, messages, gaps, gap_messages, resets: 0 };
        ensure!(feeds.contains(&made), "the hub should count {made:?}, but has {feeds:?}");
    }
    Ok(())
}
