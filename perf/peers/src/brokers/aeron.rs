//! Aeron, which is a transport and has neither labels nor a broker.
//!
//! The nearest form is a relay like the floor: it reads one UDP stream, takes the clients from
//! each label's digits, and copies the message to a UDP stream for each. So it shows what Aeron
//! costs before any matching. Each process runs a media driver and a client on its one thread.

use std::ffi::CString;
use std::net::{SocketAddr, TcpListener};
use std::ops::Range;
use std::time::Instant;
use std::{str, thread};

use anyhow::{Result, bail};
use labelcast::tooling::load::workload::{Pace, Preset, Workload};
use rusteron_media_driver::{
    Aeron as Client, AeronContext, AeronDriver, AeronDriverContext, AeronExclusivePublication,
    AeronOfferError, AeronSubscription, Handlers,
};

use super::peer::{self, Delivery, PROBE_PREFIX, Peer};
use super::testbed::{BROKER, local};

pub const STREAM: i32 = 1;
const FIRST_CLIENT_PORT: u16 = 8000;
/// A label and its payload, with Aeron's header and alignment.
const FRAME_BYTES: usize = 128;
const TERM_BYTES_MIN: usize = 64 << 10;
/// Aeron's limit. Loopback carries it whole, as it does TCP's segments.
const DATAGRAM_BYTES_MAX: usize = 65_504;
const FRAGMENTS_PER_POLL: usize = 1 << 16;

pub fn version() -> String {
    format!("Aeron {}", Client::version_text())
}

/// The settings of the driver and the client.
pub fn environment(preset: Preset) -> [(&'static str, &'static str); 10] {
    // Where datagrams come singly, looking for a second only delays the first.
    let reads_per_cycle = if preset == Preset::Latency { "1" } else { "16" };
    [
        ("AERON_THREADING_MODE", "INVOKER"),
        ("AERON_SOCKET_SO_RCVBUF", "4m"),
        ("AERON_SOCKET_SO_SNDBUF", "4m"),
        ("AERON_RCV_INITIAL_WINDOW_LENGTH", "4m"),
        // Aeron gives `recvmmsg` a timeout of zero, so it returns one datagram. With room for more,
        // the driver takes that for an empty socket, and reads only once in a cycle.
        ("AERON_RECEIVER_IO_VECTOR_CAPACITY", "1"),
        ("AERON_UDP_CHANNEL_TRANSPORT_POLLER_SOCKET_POLL_LIMIT", reads_per_cycle),
        ("AERON_SENDER_IO_VECTOR_CAPACITY", "16"),
        ("AERON_NETWORK_PUBLICATION_MAX_MESSAGES_PER_SEND", "16"),
        // With these two, no page fault falls within a run.
        ("AERON_TERM_BUFFER_SPARSE_FILE", "false"),
        ("AERON_CLIENT_PRE_TOUCH_MAPPED_MEMORY", "true"),
    ]
}

/// A media driver and its client, which meet in `AERON_DIR`.
pub struct Node {
    client: Client,
    driver: AeronDriver,
}

impl Node {
    pub fn start() -> Result<Self> {
        let driver = AeronDriver::new(&AeronDriverContext::new()?)?;
        driver.start(true)?;
        let context = AeronContext::new()?;
        context.set_use_conductor_agent_invoker(true)?;
        // The client waits for the driver's first heartbeat.
        driver.main_do_work()?;
        let client = Client::new(&context)?;
        client.start()?;
        Ok(Self { client, driver })
    }

    /// Returns whether there was any work.
    pub fn run_once(&self) -> Result<bool> {
        Ok(self.driver.main_do_work()? + self.client.main_do_work()? > 0)
    }

    fn run_until<T>(&self, mut poll: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        loop {
            self.run_once()?;
            if let Some(ready) = poll()? {
                return Ok(ready);
            }
        }
    }

    pub fn publication(&self, channel: &str) -> Result<AeronExclusivePublication> {
        let channel = CString::new(channel)?;
        let pending = self.client.async_add_exclusive_publication(&channel, STREAM)?;
        self.run_until(|| Ok(pending.poll()?))
    }

    fn subscription(&self, at: SocketAddr) -> Result<AeronSubscription> {
        let channel = CString::new(format!("aeron:udp?endpoint={at}"))?;
        let pending =
            self.client.async_add_subscription(&channel, STREAM, Handlers::NONE, Handlers::NONE)?;
        self.run_until(|| Ok(pending.poll()?))
    }

    /// Waits for room. What nobody listens to is dropped, as a probe may well be.
    fn send(&self, stream: &AeronExclusivePublication, frame: &[u8]) -> Result<()> {
        loop {
            match stream.offer(frame) {
                Ok(_) | Err(AeronOfferError::NotConnected) => return Ok(()),
                Err(AeronOfferError::AdminAction) => {}
                Err(AeronOfferError::BackPressured) => {
                    if self.driver.main_do_work()? == 0 {
                        thread::yield_now();
                    }
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}

/// A stream with room for twice the messages that it is to have in flight. Half a term is usable.
fn channel(to: SocketAddr, in_flight: usize) -> String {
    let term = (4 * in_flight * FRAME_BYTES).next_power_of_two().max(TERM_BYTES_MIN);
    let datagram = DATAGRAM_BYTES_MAX.min(term / 4);
    format!("aeron:udp?endpoint={to}|term-length={term}|mtu={datagram}")
}

fn client_address(client: usize) -> SocketAddr {
    local(FIRST_CLIENT_PORT + client as u16)
}

/// How many messages the publisher may have in flight: if timed, those of a tenth of a second.
fn window(workload: &Workload) -> usize {
    match workload.pace {
        Pace::Window(messages) => messages,
        Pace::Rate(per_second) => per_second as usize / 10,
    }
}

/// Returns whether there was any message.
pub fn poll(
    from: &AeronSubscription,
    mut on_frame: impl FnMut(&[u8]) -> Result<()>,
) -> Result<bool> {
    let mut outcome = Ok(());
    let count = from.poll_fn(
        |frame, _| {
            if outcome.is_ok() {
                outcome = on_frame(frame);
            }
        },
        FRAGMENTS_PER_POLL,
    )?;
    outcome.map(|()| count > 0)
}

pub struct Aeron {
    publisher: AeronExclusivePublication,
    first_client: usize,
    subscribers: Vec<AeronSubscription>,
    frame: Vec<u8>,
    node: Node,
}

impl Peer for Aeron {
    type Passing = ();

    fn serve(workload: &Workload) -> Result<()> {
        let (node, assignment) = (Node::start()?, workload.assignment());
        let feed = node.subscription(BROKER)?;
        let share = window(workload) * workload.fanout as usize / workload.clients as usize;
        let clients = 0..(workload.clients + workload.stalled_clients) as usize;
        let streams =
            clients.map(|client| node.publication(&channel(client_address(client), share)));
        let streams = streams.collect::<Result<Vec<_>>>()?;
        let stalled = &streams[workload.clients as usize..];

        let relay = |frame: &[u8]| -> Result<()> {
            if let Some(client) = frame.strip_prefix(PROBE_PREFIX.as_bytes()) {
                let client: usize = str::from_utf8(client)?.trim_end().parse()?;
                return node.send(&streams[client], frame);
            }
            let Some(number) = peer::label_number(frame) else { bail!("a label has no number") };
            // A stalled client loses whatever finds no room.
            stalled.iter().for_each(|stream| _ = stream.offer(frame));
            assignment.of(number).try_for_each(|client| node.send(&streams[client], frame))
        };
        let _ready = TcpListener::bind(BROKER)?;
        loop {
            let has_worked = node.run_once()?;
            let has_read = poll(&feed, relay)?;
            // Aeron cannot block, and does better by yielding than by sleeping.
            if !has_worked && !has_read && matches!(workload.pace, Pace::Window(_)) {
                thread::yield_now();
            }
        }
    }

    fn connect(workload: &Workload, clients: Range<usize>) -> Result<Self> {
        let node = Node::start()?;
        let subscribers = clients.clone().map(|client| node.subscription(client_address(client)));
        Ok(Self {
            publisher: node.publication(&channel(BROKER, window(workload)))?,
            first_client: clients.start,
            subscribers: subscribers.collect::<Result<_>>()?,
            frame: Vec::new(),
            node,
        })
    }

    /// The relay knows who gets what.
    fn subscribe(&mut self, _: usize, _: &str, _: Option<&str>) -> Result<()> {
        Ok(())
    }

    fn begin_passing(&mut self, _: usize, _: &str, _: &str) -> Result<()> {
        bail!("the relay has no subscriptions")
    }

    fn end_passing(&mut self, (): ()) -> Result<()> {
        bail!("the relay has no subscriptions")
    }

    fn publish(&mut self, _: Option<u32>, label: &[u8], payload: &[u8]) -> Result<()> {
        peer::write_frame(&mut self.frame, label, payload);
        self.node.send(&self.publisher, &self.frame)
    }

    fn receive(
        &mut self,
        may_sleep: bool,
        mut on_delivery: impl FnMut(Delivery<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut has_worked = self.node.run_once()?;
        for (client, subscriber) in (self.first_client..).zip(&self.subscribers) {
            let mut arrived = None;
            has_worked |= poll(subscriber, |frame| {
                // Only a timed workload needs each message's own time.
                let now = arrived.filter(|_| may_sleep).unwrap_or_else(Instant::now);
                arrived = Some(now);
                on_delivery(Delivery::from_frame(client, frame, now)?)
            })?;
        }
        if may_sleep && !has_worked {
            thread::yield_now();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_is_sized_to_its_traffic_within_aerons_limits() {
        let sizes = |in_flight| channel(BROKER, in_flight).split_once('|').unwrap().1.to_owned();
        assert_eq!(sizes(0), "term-length=65536|mtu=16384");
        assert_eq!(sizes(163), "term-length=131072|mtu=32768");
        assert_eq!(sizes(16_384), "term-length=8388608|mtu=65504");
    }
}
