//! Finds the highest rate at which a stream records a feed, syncing as it does by default.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use labelcast_perf::metric::Metric;

use super::load::{self, Messages};
use super::store::{Durability, PAYLOAD_BYTES, Store};
use crate::side::Side;
use crate::tally::Tally;
use crate::testbed::{Placement, Testbed};

/// The rates between which the search runs. Seven halvings leave it within 4%.
const RATES: (f64, f64) = (125e3, 16e6);
const HALVINGS: usize = 7;
const DURATION: Duration = Duration::from_secs(2);
/// The share of a trial's length that the stream then has to catch up. Without such a bound,
/// buffers would hide a rate that cannot be kept up.
const GRACE: f64 = 0.05;
/// The most that a late sender sends at once.
const BURST_MAX: u64 = 2048;

const RECORDED: Metric = Metric::rate("messages_per_second", "recorded without loss");
const GENERATED: Metric =
    Metric::rate("generator_limit_per_second", "the generator's limit, where a trial reached it");

enum Outcome {
    Recorded,
    Incomplete,
    /// The generator could send only at this rate.
    NotSent(f64),
}

pub fn search(testbed: &Testbed, tally: &mut Tally) {
    tally.alternate(&testbed.if_possible(Placement::CoreEach), |side, placement| {
        let ((mut good, mut bad), mut generator_limit) = (RATES, None);
        for _ in 0..HALVINGS {
            let rate = (good * bad).sqrt();
            match trial(testbed, side, placement, rate)? {
                Outcome::Recorded => good = rate,
                Outcome::Incomplete => bad = rate,
                Outcome::NotSent(limit) => (bad, generator_limit) = (rate, Some(limit)),
            }
        }
        ensure!(good > RATES.0, "it lost messages even at {bad:.0} a second");
        let generator_limit = generator_limit.map(|limit| (GENERATED, limit));
        Ok([(RECORDED, good)].into_iter().chain(generator_limit).collect())
    });
}

fn trial(testbed: &Testbed, side: Side, placement: Placement, rate: f64) -> Result<Outcome> {
    let (_store, mut running) = Store::create(testbed, side, Durability::Always, placement)?;
    let mut feed = load::open_feed(&running.feed_url)?;
    let duration = testbed.duration_or(DURATION);
    let (count, allowed) = ((rate * duration.as_secs_f64()) as u64, duration.mul_f64(1.0 + GRACE));
    testbed.generate(placement, || {
        let (mut messages, mut sent, started) = (Messages::new(PAYLOAD_BYTES), 0, Instant::now());
        while sent < count {
            let elapsed = started.elapsed();
            if elapsed > allowed {
                return Ok(Outcome::NotSent(sent as f64 / elapsed.as_secs_f64()));
            }
            let due = ((elapsed.as_secs_f64() * rate) as u64).min(count).min(sent + BURST_MAX);
            for number in sent..due {
                let (label, payload) = messages.make(number);
                feed.push(label, payload)?;
            }
            feed.send()?;
            if due - sent < BURST_MAX {
                // Leaves the core to the kernel's writeback, and lets datagrams fill.
                thread::sleep(Duration::from_micros(50));
            }
            sent = due;
        }
        loop {
            let is_complete = running.stored()? == count;
            match started.elapsed() <= allowed {
                false => return Ok(Outcome::Incomplete),
                true if is_complete => return Ok(Outcome::Recorded),
                true => thread::sleep(Duration::from_millis(2)),
            }
        }
    })
}
