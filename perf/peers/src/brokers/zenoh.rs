//! Zenoh: a router, with a client session for the publisher and for each subscriber, over TCP.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{mem, str, thread};

use anyhow::{Result, anyhow};
use labelcast::tooling::load::workload::Workload;
use serde_json::json;
use zenoh::key_expr::KeyExpr;
use zenoh::pubsub::{Publisher, Subscriber};
use zenoh::qos::CongestionControl;
use zenoh::sample::{Locality, Sample};
use zenoh::{Config, Session, Wait};

use super::peer::{Delivery, Peer};
use super::testbed::BROKER;

/// Each process has one core, so a second receiving thread only gets in the first one's way.
pub const RUNTIME: &str = "(rx: (worker_threads: 1))";
/// Longer than any run.
const PATIENCE_US: u64 = 60_000_000;
const POLL_INTERVAL: Duration = Duration::from_micros(200);

pub fn version() -> String {
    format!("Zenoh {}", zenoh::GIT_VERSION.split(['v', '-']).nth(1).unwrap_or(zenoh::GIT_VERSION))
}

pub struct Zenoh {
    /// The one that publishes.
    session: Session,
    congestion_control: CongestionControl,
    /// By label number. The router caches the routes of declared publishers; for other keys that only
    /// a wildcard matches, it searches its whole tree at each message.
    publishers: Vec<Publisher<'static>>,
    first_client: usize,
    subscribers: Vec<Session>,
    /// Dropping one would undeclare it.
    subscribed_keys: Vec<KeyExpr<'static>>,
    inbox: Arc<Mutex<Inbox>>,
    taken: Inbox,
}

/// What callbacks have received. They copy it, to give Zenoh its buffers back, and wake nobody.
#[derive(Default)]
struct Inbox {
    bytes: Vec<u8>,
    /// The client, where the label and the payload lie in `bytes`, and the time.
    entries: Vec<(usize, Range<usize>, Range<usize>, Instant)>,
}

impl Inbox {
    fn push(&mut self, client: usize, sample: &Sample) {
        let (arrived, start) = (Instant::now(), self.bytes.len());
        let key = sample.key_expr().as_str().bytes();
        self.bytes.extend(key.map(|byte| if byte == b'/' { b'.' } else { byte }));
        let middle = self.bytes.len();
        self.bytes.extend_from_slice(&sample.payload().to_bytes());
        self.entries.push((client, start..middle, middle..self.bytes.len(), arrived));
    }
}

fn key(pattern: &str) -> String {
    pattern.replace('.', "/").replace('>', "**")
}

fn failed(error: zenoh::Error) -> anyhow::Error {
    anyhow!(error)
}

fn open(is_router: bool) -> Result<Session> {
    let (mode, action) = if is_router { ("router", "listen") } else { ("client", "connect") };
    // Only the router may drop, and only for a client that has stalled.
    let wait_before_drop_us = if is_router { 1000 } else { PATIENCE_US };
    let config = json!({
        "mode": mode,
        action: { "endpoints": [format!("tcp/{BROKER}")] },
        "scouting": { "multicast": { "enabled": false }, "gossip": { "enabled": false } },
        "timestamping": { "enabled": false },
        "transport": {
            "unicast": { "qos": { "enabled": false } },
            "link": { "tx": {
                "lease": 600_000,
                "queue": {
                    "size": { "data": 16 },
                    "congestion_control": {
                        "drop": { "wait_before_drop": wait_before_drop_us },
                        "block": { "wait_before_close": PATIENCE_US },
                    },
                },
            } },
        },
    });
    zenoh::open(Config::from_json5(&config.to_string()).map_err(failed)?).wait().map_err(failed)
}

impl Peer for Zenoh {
    type Passing = Subscriber<()>;

    fn serve(_: &Workload) -> Result<()> {
        let _router = open(true)?;
        loop {
            thread::park();
        }
    }

    fn connect(workload: &Workload, clients: Range<usize>) -> Result<Self> {
        Ok(Self {
            session: open(false)?,
            congestion_control: match workload.stalled_clients {
                0 => CongestionControl::Block,
                _ => CongestionControl::Drop,
            },
            publishers: Vec::new(),
            first_client: clients.start,
            subscribers: clients.map(|_| open(false)).collect::<Result<_>>()?,
            subscribed_keys: Vec::new(),
            inbox: Arc::default(),
            taken: Inbox::default(),
        })
    }

    fn subscribe(&mut self, client: usize, pattern: &str, label: Option<&str>) -> Result<()> {
        let (session, inbox) = (&self.subscribers[client - self.first_client], self.inbox.clone());
        if let Some(label) = label {
            // Otherwise the session would try each message against all of its subscriptions.
            self.subscribed_keys.push(session.declare_keyexpr(key(label)).wait().map_err(failed)?);
        }
        let deliver = move |sample| inbox.lock().expect("nobody panics").push(client, &sample);
        let subscriber = session.declare_subscriber(key(pattern)).callback(deliver);
        subscriber.background().wait().map_err(failed)
    }

    fn begin_passing(&mut self, client: usize, pattern: &str, _: &str) -> Result<Self::Passing> {
        let session = &self.subscribers[client - self.first_client];
        session.declare_subscriber(key(pattern)).callback(drop).wait().map_err(failed)
    }

    fn end_passing(&mut self, subscription: Self::Passing) -> Result<()> {
        subscription.undeclare().wait().map_err(failed)
    }

    fn announce<'a>(&mut self, labels: impl Iterator<Item = &'a str>) -> Result<()> {
        for label in labels {
            let publisher = self.session.declare_publisher(key(label));
            let publisher = publisher.congestion_control(self.congestion_control);
            let publisher = publisher.allowed_destination(Locality::Remote);
            self.publishers.push(publisher.wait().map_err(failed)?);
        }
        // The router answers in order, so the last answer shows that it knows them all.
        while let Some(last) = self.publishers.last()
            && !last.matching_status().wait().map_err(failed)?.matching()
        {
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    fn publish(&mut self, number: Option<u32>, label: &[u8], payload: &[u8]) -> Result<()> {
        let sent = match number {
            Some(number) => self.publishers[number as usize].put(payload).wait(),
            None => self.session.put(key(str::from_utf8(label)?), payload).wait(),
        };
        sent.map_err(failed)
    }

    fn receive(
        &mut self,
        may_sleep: bool,
        mut on_delivery: impl FnMut(Delivery<'_>) -> Result<()>,
    ) -> Result<()> {
        mem::swap(&mut self.taken, &mut self.inbox.lock().expect("nobody panics"));
        let Inbox { bytes, entries } = &mut self.taken;
        if !may_sleep {
            thread::yield_now();
        } else if entries.is_empty() {
            thread::sleep(POLL_INTERVAL);
        }
        for (client, label, payload, arrived) in entries.drain(..) {
            on_delivery(Delivery {
                client,
                label: &bytes[label],
                payload: &bytes[payload],
                arrived,
            })?;
        }
        bytes.clear();
        Ok(())
    }
}
