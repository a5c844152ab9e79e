//! The time from a sender's `send` to a client's read of shared memory, beside a bare relay.
//!
//! One message is in flight at a time, and the server and the client each spin on a core.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};
use std::{hint, thread};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use labelcast::remote::Subscriber;
use labelcast::tooling::load::traffic::read_stamp;
use labelcast::tooling::load::workload::Preset;
use labelcast_perf::metric::Metric;
use labelcast_perf::placement::place_this_thread;

use super::load::{self, Messages, TIMEOUT};
use crate::floor;
use crate::job::Job;
use crate::side::{Side, feed_url};
use crate::tally::{Samples, Tally};
use crate::testbed::{Placement, Testbed};

const PAYLOAD_BYTES: usize = 64;
const PERIOD: Duration = Duration::from_micros(50);
/// As many as fill a client's ring several times, so that all its pages have been touched.
const WARM_UP_MESSAGES: u64 = 10_000;
const DURATION: Duration = Duration::from_secs(3);
/// The bare ring is then as large as labelcast's by default.
const SLOTS: usize = 2048;
const SLOT_WORDS: usize = 15;
/// After MoldUDP64's header, the message's length, and the label.
const PAYLOAD_AT: usize = 20 + 2 + "md.v0.s0000000.quote ".len();

const QUANTILES: [(Metric, f64); 2] = [
    (Metric::time("p50_ns", "send to read, p50"), 0.5),
    (Metric::time("p99_ns", "send to read, p99"), 0.99),
];

pub fn compare(testbed: &Testbed, tally: &mut Tally) {
    tally.alternate(&testbed.if_possible(Placement::CoreEach), |side, _| match side {
        Side::Floor => through_bare_ring(testbed),
        _ => through_labelcast(testbed),
    });
}

fn through_labelcast(testbed: &Testbed) -> Result<Samples> {
    let job = Job::new(Preset::Latency, &[]);
    let launch = testbed.plan(Side::Shm, &job, Placement::CoreEach, &[])?;
    let server = testbed.launch(&launch, Placement::CoreEach)?;
    let samples = testbed.generate(Placement::CoreEach, || {
        let mut subscriber = Subscriber::connect(&launch.url().parse()?, "")?;
        subscriber.add("", Messages::new(PAYLOAD_BYTES).labels().map(String::from_utf8_lossy))?;
        measure(testbed, launch.feed, || {
            Ok(subscriber.try_recv()?.and_then(|message| read_stamp(message.payload)))
        })
    })?;
    server.end_and_settle()?;
    Ok(samples)
}

/// Two cache lines: a datagram, and how many had come when it was written.
#[derive(Default)]
#[repr(align(128))]
struct Slot {
    count: AtomicU64,
    words: [AtomicU64; SLOT_WORDS],
}

/// The relay reads a datagram and copies it into the ring, without a look at it.
fn through_bare_ring(testbed: &Testbed) -> Result<Samples> {
    let [.., feed] = testbed.free_addresses()?;
    let socket = floor::open_feed(feed)?;
    let slots: Vec<Slot> = (0..SLOTS).map(|_| Slot::default()).collect();
    let is_over = AtomicBool::new(false);
    let relay = || -> Result<()> {
        place_this_thread(testbed.server_core, false)?;
        let (mut count, mut datagram) = (0, [0; SLOT_WORDS * 8]);
        while !is_over.load(Relaxed) {
            if socket.recv(&mut datagram).is_err() {
                continue;
            }
            let slot = &slots[count % SLOTS];
            for (word, bytes) in slot.words.iter().zip(datagram.as_chunks().0) {
                word.store(u64::from_ne_bytes(*bytes), Relaxed);
            }
            count += 1;
            slot.count.store(count as u64, Release);
        }
        Ok(())
    };
    let mut count = 0;
    let try_read = || {
        let slot = &slots[count % SLOTS];
        if slot.count.load(Acquire) != count as u64 + 1 {
            return Ok(None);
        }
        count += 1;
        let datagram = slot.words.each_ref().map(|word| word.load(Relaxed).to_ne_bytes());
        Ok(read_stamp(&datagram.as_flattened()[PAYLOAD_AT..]))
    };
    thread::scope(|scope| {
        let relay = scope.spawn(relay);
        let samples = testbed.generate(Placement::CoreEach, || measure(testbed, feed, try_read));
        is_over.store(true, Relaxed);
        relay.join().expect("the relay does not panic").and(samples)
    })
}

/// `try_read` gives the stamp of the next message, if that has come.
fn measure(
    testbed: &Testbed,
    feed: SocketAddr,
    mut try_read: impl FnMut() -> Result<Option<u64>>,
) -> Result<Samples> {
    let mut sender = load::open_feed(&feed_url(feed))?;
    let (mut messages, mut times) = (Messages::new(PAYLOAD_BYTES), Histogram::<u64>::new(3)?);
    let measured = testbed.duration_or(DURATION).div_duration_f64(PERIOD) as u64;
    for sequence in 0..WARM_UP_MESSAGES + measured {
        let (label, payload) = messages.make(sequence);
        sender.push(label, payload)?;
        let sent = Instant::now();
        sender.send()?;
        let stamp = loop {
            match try_read()? {
                Some(stamp) => break stamp,
                None => ensure!(sent.elapsed() < TIMEOUT, "message {sequence} never came"),
            }
        };
        let time = sent.elapsed();
        ensure!(stamp == sequence, "message {stamp} came in place of {sequence}");
        if sequence >= WARM_UP_MESSAGES {
            times.record(time.as_nanos() as u64)?;
        }
        while sent.elapsed() < PERIOD {
            hint::spin_loop();
        }
    }
    Ok(QUANTILES.map(|(metric, it)| (metric, times.value_at_quantile(it) as f64)).into())
}
