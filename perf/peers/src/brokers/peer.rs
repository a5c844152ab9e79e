//! What the generator needs of a peer.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use labelcast::tooling::load::workload::{LABEL_DIGITS, Workload};

/// A probe's label is this and a client's number. Its payload is empty, as no other is.
pub const PROBE_PREFIX: &str = "ready.";
const PROBE_INTERVAL: Duration = Duration::from_millis(20);

/// A message as one client read it.
pub struct Delivery<'a> {
    pub client: usize,
    pub label: &'a [u8],
    pub payload: &'a [u8],
    pub arrived: Instant,
}

impl<'a> Delivery<'a> {
    /// Undoes [`write_frame`].
    pub fn from_frame(client: usize, frame: &'a [u8], arrived: Instant) -> Result<Self> {
        let space = frame.iter().position(|byte| *byte == b' ').context("a frame has no label")?;
        Ok(Self { client, label: &frame[..space], payload: &frame[space + 1..], arrived })
    }
}

/// For a peer whose messages are only bytes.
pub fn write_frame(frame: &mut Vec<u8>, label: &[u8], payload: &[u8]) {
    frame.clear();
    [label, b" ", payload].iter().for_each(|part| frame.extend_from_slice(part));
}

/// The number in a label such as `md.v3.s0000123.quote`.
pub fn label_number(label: &[u8]) -> Option<u32> {
    let digits = label.get("md.v3.s".len()..)?.get(..LABEL_DIGITS)?;
    digits.iter().try_fold(0, |number, digit| Some(number * 10 + char::from(*digit).to_digit(10)?))
}

/// A broker, and as `Self` its clients: one publisher and some subscribers, each on its own
/// connection. Labels and patterns are in NATS's syntax.
pub trait Peer: Sized {
    /// A subscription that is going to end.
    type Passing;

    /// Runs the broker until its process is killed.
    fn serve(workload: &Workload) -> Result<()>;

    fn connect(workload: &Workload, clients: Range<usize>) -> Result<Self>;

    /// `label` is the one label in use that the pattern matches, if there is only one.
    fn subscribe(&mut self, client: usize, pattern: &str, label: Option<&str>) -> Result<()>;

    fn begin_passing(&mut self, client: usize, pattern: &str, label: &str)
    -> Result<Self::Passing>;

    fn end_passing(&mut self, subscription: Self::Passing) -> Result<()>;

    /// Tells the publisher its labels, in the order of their numbers, once all have subscribed.
    fn announce<'a>(&mut self, _labels: impl Iterator<Item = &'a str>) -> Result<()> {
        Ok(())
    }

    /// `number` is that of an announced label.
    fn publish(&mut self, number: Option<u32>, label: &[u8], payload: &[u8]) -> Result<()>;

    /// Sends what was published, and passes on what has arrived. If nothing has, it sleeps a
    /// little if it `may_sleep`, and otherwise lets the library's own threads have the core.
    fn receive(
        &mut self,
        may_sleep: bool,
        on_delivery: impl FnMut(Delivery<'_>) -> Result<()>,
    ) -> Result<()>;
}

/// Returns once every subscription made so far is in force. No peer acknowledges one, so each
/// client subscribes to a probe last, and waits to hear it.
pub fn await_subscriptions(peer: &mut impl Peer, clients: Range<usize>) -> Result<()> {
    for client in clients.clone() {
        peer.subscribe(client, &format!("{PROBE_PREFIX}{client}"), None)?;
    }
    probe(peer, clients, |delivery| bail!("client {} got a message unasked", delivery.client))
}

/// Probes until every client has heard. Whatever else arrives goes to `on_other`.
pub fn probe(
    peer: &mut impl Peer,
    clients: Range<usize>,
    mut on_other: impl FnMut(Delivery<'_>) -> Result<()>,
) -> Result<()> {
    let mut waiting: BTreeSet<usize> = clients.collect();
    while !waiting.is_empty() {
        for client in &waiting {
            peer.publish(None, format!("{PROBE_PREFIX}{client}").as_bytes(), &[])?;
        }
        let sent = Instant::now();
        while !waiting.is_empty() && sent.elapsed() < PROBE_INTERVAL {
            peer.receive(true, |delivery| {
                if delivery.payload.is_empty() {
                    waiting.remove(&delivery.client);
                    return Ok(());
                }
                on_other(delivery)
            })?;
        }
    }
    Ok(())
}
