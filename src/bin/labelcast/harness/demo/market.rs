//! A synthetic market. A message's number decides its label, so what any pattern should have
//! matched can be worked out without asking the engine.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use labelcast::tooling::load::schedule::Schedule;
use labelcast::tooling::load::traffic::{read_stamp, write_stamp};
use labelcast::{FeedSender, Pattern};

const VENUES: [&str; 3] = ["nyse", "nasdaq", "iex"];
const SYMBOLS: [&str; 12] =
    ["AAPL", "AMZN", "BAC", "CSCO", "GOOG", "IBM", "JPM", "KO", "MSFT", "NVDA", "TSLA", "XOM"];
/// Quotes outnumber trades, as on a real feed.
const KINDS: [&str; 4] = ["quote", "quote", "quote", "trade"];
/// The time of sending, and padding to the size of a typical quote.
const PAYLOAD_BYTES: usize = 48;
/// MoldUDP64 counts from here.
const FIRST_NUMBER: u64 = 1;
const TICK: Duration = Duration::from_micros(200);
/// A sender that was held up catches up in steps, or it would overflow the feed's socket.
const TICK_MESSAGES_MAX: u64 = 500;

/// Clones are views of the same market.
#[derive(Clone)]
pub struct Market {
    labels: Arc<[String]>,
    epoch: Instant,
    sent: Arc<AtomicU64>,
}

impl Market {
    pub fn new() -> Self {
        let listings = VENUES.iter().flat_map(|venue| SYMBOLS.map(|symbol| (venue, symbol)));
        let labels = listings
            .flat_map(|(venue, symbol)| KINDS.map(|kind| format!("md.{venue}.{symbol}.{kind}")));
        Self { labels: labels.collect(), epoch: Instant::now(), sent: Arc::default() }
    }

    /// Sends messages at a steady rate for `duration`.
    pub fn send(&self, sender: &mut FeedSender, per_second: u32, duration: Duration) -> Result<()> {
        let start = Instant::now();
        let schedule = Schedule::new(start, per_second);
        let mut payload = [0; PAYLOAD_BYTES];
        while start.elapsed() < duration {
            let sent = self.sent();
            let due = schedule.due_count(Instant::now()).min(sent + TICK_MESSAGES_MAX);
            for number in FIRST_NUMBER + sent..FIRST_NUMBER + due {
                write_stamp(&mut payload, self.clock_ns(Instant::now()));
                sender.queue(&self.labels[self.label_index(number)], payload)?;
            }
            sender.flush()?;
            self.sent.store(due, Relaxed);
            thread::sleep(TICK);
        }
        Ok(())
    }

    pub fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    /// How many of the messages sent so far the pattern matches.
    pub fn matched(&self, pattern: &Pattern) -> u64 {
        self.matched_among(pattern, FIRST_NUMBER..FIRST_NUMBER + self.sent())
    }

    /// How many of the messages with these numbers the pattern matches.
    pub fn matched_among(&self, pattern: &Pattern, numbers: Range<u64>) -> u64 {
        let matches: Vec<_> = self.labels.iter().map(|label| pattern.matches(label)).collect();
        numbers.filter(|&number| matches[self.label_index(number)]).count() as u64
    }

    /// How long the message with this payload took to arrive.
    pub fn latency_ns(&self, payload: &[u8], arrived: Instant) -> Option<u64> {
        Some(self.clock_ns(arrived).saturating_sub(read_stamp(payload)?))
    }

    fn clock_ns(&self, time: Instant) -> u64 {
        (time - self.epoch).as_nanos() as u64
    }

    fn label_index(&self, number: u64) -> usize {
        fastrand::Rng::with_seed(number).usize(..self.labels.len())
    }
}
