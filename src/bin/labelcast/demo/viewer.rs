//! One of the demo's NATS clients, and its count of what it got and what it was told it lost.

use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hdrhistogram::Histogram;
use labelcast::Pattern;

use super::market::Market;
use crate::client::{Client, Endpoint, LOSS_LABEL, Message, Wait};

/// The longest that a read keeps a client from looking at its orders.
const READ_TIME_MAX: Duration = Duration::from_millis(20);
/// After the feed has ended, a client that hears nothing for this long expects no more.
const SILENCE_MAX: Duration = Duration::from_secs(2);
const FLUSH_TIME_MAX: Duration = Duration::from_secs(5);
const LATENCY_MAX: Duration = Duration::from_secs(3600);

/// A subscribed client on a thread of its own. It reads nothing until it is woken.
pub struct Viewer {
    pattern: Pattern,
    tally: Arc<Mutex<Tally>>,
    orders: Sender<Order>,
    thread: JoinHandle<Result<()>>,
}

/// A client's final figures.
pub struct Account {
    pub pattern: Pattern,
    pub delivered: u64,
    pub lost: u64,
    pub matched: u64,
}

enum Order {
    Wake,
    Settle { matched: u64 },
}

struct Tally {
    delivered: u64,
    lost: u64,
    /// In nanoseconds, since the last sample.
    latencies: Histogram<u64>,
}

/// The part of a [`Viewer`] that its thread owns.
struct Reader {
    pattern: Pattern,
    market: Market,
    tally: Arc<Mutex<Tally>>,
}

#[derive(serde::Deserialize)]
struct Notice {
    /// Of a gap in the feed, unless the notice is several merged.
    first: Option<u64>,
    #[serde(default)]
    messages: u64,
}

impl Viewer {
    pub fn connect(server: &Endpoint, pattern: &str, market: &Market) -> Result<Self> {
        let pattern = Pattern::parse(pattern)?;
        let mut client = Client::connect(server, "labelcast demo")?;
        client.subscribe(LOSS_LABEL.as_bytes(), 0)?;
        client.subscribe(format!("$LC.match.{pattern}").as_bytes(), 1)?;
        client.flush(FLUSH_TIME_MAX, |_| {})?;
        client.set_wait(Wait::UpTo(READ_TIME_MAX))?;

        let tally = Tally { delivered: 0, lost: 0, latencies: latency_histogram() };
        let tally = Arc::new(Mutex::new(tally));
        let reader =
            Reader { pattern: pattern.clone(), market: market.clone(), tally: Arc::clone(&tally) };
        let (orders, received_orders) = mpsc::channel();
        let thread = thread::spawn(move || reader.run(client, &received_orders));
        Ok(Self { pattern, tally, orders, thread })
    }

    pub fn wake(&self) {
        // If the thread has failed, `settle` says why.
        _ = self.orders.send(Order::Wake);
    }

    /// Moves the latencies since the last call into `latencies`, and returns the loss so far.
    pub fn sample(&self, latencies: &mut Histogram<u64>) -> u64 {
        let mut tally = lock(&self.tally);
        *latencies += &tally.latencies;
        tally.latencies.reset();
        tally.lost
    }

    /// Reads until all that the finished market sent is accounted for, or no more comes.
    pub fn settle(self, market: &Market) -> Result<Account> {
        let Self { pattern, tally, orders, thread } = self;
        let matched = market.matched(&pattern);
        _ = orders.send(Order::Settle { matched });
        super::join(thread).with_context(|| format!("the client on {pattern} failed"))?;
        let Tally { delivered, lost, .. } = *lock(&tally);
        Ok(Account { pattern, delivered, lost, matched })
    }
}

impl Account {
    pub fn balances(&self) -> bool {
        self.delivered + self.lost == self.matched
    }
}

impl Reader {
    fn run(&self, mut client: Client, orders: &Receiver<Order>) -> Result<()> {
        let Ok(Order::Wake) = orders.recv() else { return Ok(()) };
        let matched = loop {
            self.read(&mut client)?;
            match orders.try_recv() {
                Ok(Order::Settle { matched }) => break matched,
                Ok(Order::Wake) | Err(TryRecvError::Empty) => {}
                Err(TryRecvError::Disconnected) => return Ok(()),
            }
        };
        self.read_until(&mut client, |_, accounted| accounted >= matched)?;
        // A message too many would come before this answer, and upset the balance as it should.
        client.ping();
        self.read_until(&mut client, |client, _| !client.awaits_pong())
    }

    /// Also stops once nothing more is coming, and leaves the account to show the shortfall.
    fn read_until(
        &self,
        client: &mut Client,
        is_done: impl Fn(&Client, u64) -> bool,
    ) -> Result<()> {
        let (mut accounted, mut last_progress) = (self.read(client)?, Instant::now());
        while !is_done(client, accounted) && last_progress.elapsed() < SILENCE_MAX {
            let before = std::mem::replace(&mut accounted, self.read(client)?);
            if accounted > before {
                last_progress = Instant::now();
            }
        }
        Ok(())
    }

    /// Reads once, and returns how many messages are now accounted for.
    fn read(&self, client: &mut Client) -> Result<u64> {
        client.send()?;
        client.receive()?;
        let now_ns = self.market.clock_ns();
        let mut tally = lock(&self.tally);
        while let Some(message) = client.next_message()? {
            if message.label == LOSS_LABEL.as_bytes() {
                tally.lost += self.lost_by(&message)?;
            } else {
                let sent_ns = Market::sent_at_ns(message.payload).context("a payload is short")?;
                tally.latencies.saturating_record(now_ns.saturating_sub(sent_ns));
                tally.delivered += 1;
            }
        }
        Ok(tally.delivered + tally.lost)
    }

    /// A gap is reported whole to everyone, but only part of it may have been this client's.
    fn lost_by(&self, notice: &Message<'_>) -> Result<u64> {
        let Notice { first, messages } = serde_json::from_slice(notice.payload)?;
        Ok(first.map_or(messages, |first| {
            self.market.matched_among(&self.pattern, first..first + messages)
        }))
    }
}

pub fn latency_histogram() -> Histogram<u64> {
    const SIGNIFICANT_DIGITS: u8 = 2;
    Histogram::new_with_max(LATENCY_MAX.as_nanos() as u64, SIGNIFICANT_DIGITS)
        .expect("the bounds are valid")
}

fn lock(tally: &Mutex<Tally>) -> MutexGuard<'_, Tally> {
    tally.lock().unwrap_or_else(PoisonError::into_inner)
}
