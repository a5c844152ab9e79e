//! The demo's NATS clients, and their counts of what they got and what they were told they lost.

use std::mem;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hdrhistogram::Histogram;
use labelcast::Pattern;
use labelcast::tooling::load::pool::ClientPool;
use labelcast::tooling::load::schedule::latency_histogram;

use super::market::Market;
use crate::client::{Client, Endpoint, LOSS_LABEL};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// After the feed has ended, clients that hear nothing for this long expect no more.
const SILENCE_MAX: Duration = Duration::from_secs(2);
const FLUSH_TIME_MAX: Duration = Duration::from_secs(5);

/// A client for each of some patterns. They are stalled whenever nobody calls them.
pub struct Subscribers {
    pool: ClientPool,
    market: Market,
    counts: Vec<Counts>,
    latencies: Histogram<u64>,
}

/// One client's messages.
pub struct Counts {
    pub pattern: Pattern,
    pub delivered: u64,
    pub lost: u64,
    /// Worked out when the feed has ended.
    pub matched: u64,
}

#[derive(serde::Deserialize)]
struct Notice {
    /// Of a gap in the feed, unless the notice is several merged.
    first: Option<u64>,
    #[serde(default)]
    messages: u64,
}

impl Subscribers {
    pub fn connect(server: &Endpoint, patterns: &[&str], market: &Market) -> Result<Self> {
        let (mut clients, mut counts) = (Vec::new(), Vec::new());
        for pattern in patterns {
            let client = clients.push_mut(Client::connect(server, "labelcast demo")?);
            client.subscribe(LOSS_LABEL.as_bytes(), 0)?;
            client.subscribe(format!("$LC.match.{pattern}").as_bytes(), 1)?;
            client.flush(FLUSH_TIME_MAX, |_| {})?;
            counts.push(Counts { pattern: pattern.parse()?, delivered: 0, lost: 0, matched: 0 });
        }
        let pool = ClientPool::new(clients, None)?;
        Ok(Self { pool, market: market.clone(), counts, latencies: latency_histogram() })
    }

    /// Reads until `end`, and returns the latencies of what came.
    pub fn read_until(&mut self, end: Instant) -> Result<Histogram<u64>> {
        while let Some(time_left) = end.checked_duration_since(Instant::now()) {
            self.read(time_left)?;
        }
        Ok(mem::replace(&mut self.latencies, latency_histogram()))
    }

    /// What they have all been told they lost.
    pub fn lost(&self) -> u64 {
        self.counts.iter().map(|counts| counts.lost).sum()
    }

    /// Reads until all that the finished feed sent is accounted for, or no more comes.
    pub fn drain(mut self) -> Result<Vec<Counts>> {
        for counts in &mut self.counts {
            counts.matched = self.market.matched(&counts.pattern);
        }
        self.read_while(|all| all.counts.iter().any(|it| it.delivered + it.lost < it.matched))?;
        // A message too many would come before the answer, and upset the balance as it should.
        self.pool.ping()?;
        self.read_while(|all| all.pool.unanswered() > 0)?;
        Ok(self.counts)
    }

    /// Also stops once nothing more is coming, and leaves the counts to show the shortfall.
    fn read_while(&mut self, is_waiting: fn(&Self) -> bool) -> Result<()> {
        let mut last_progress = Instant::now();
        while is_waiting(self) && last_progress.elapsed() < SILENCE_MAX {
            if self.read(POLL_INTERVAL)? {
                last_progress = Instant::now();
            }
        }
        Ok(())
    }

    /// Returns whether anything came.
    fn read(&mut self, timeout: Duration) -> Result<bool> {
        let mut has_come = false;
        self.pool.serve(timeout, |client, message, arrived| {
            has_come = true;
            let counts = &mut self.counts[client];
            if message.label == LOSS_LABEL.as_bytes() {
                let Notice { first, messages } = serde_json::from_slice(message.payload)?;
                // A gap is reported whole to everyone, but only part of it may be this client's.
                counts.lost += first.map_or(messages, |first| {
                    self.market.matched_among(&counts.pattern, first..first + messages)
                });
            } else {
                let latency_ns = self.market.latency_ns(message.payload, arrived);
                self.latencies.saturating_record(latency_ns.context("a payload is short")?);
                counts.delivered += 1;
            }
            Ok(())
        })?;
        Ok(has_come)
    }
}

impl Counts {
    pub fn balances(&self) -> bool {
        self.delivered + self.lost == self.matched
    }
}
