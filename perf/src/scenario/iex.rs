//! A real feed in a loop, as fast as it is delivered, to 100 clients that share out its symbols.
//!
//! labelcast gets the datagrams as they were captured, and builds each label from a template. Fed
//! by PUB, a server is given the labels.

use std::collections::VecDeque;
use std::net::UdpSocket;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use labelcast::tooling::load::pool::ClientPool;
use labelcast::tooling::load::workload::Preset;
use labelcast::{Feed, FeedSender};
use labelcast_perf::metric::{MESSAGES_BY_CPU, PEAK_MEMORY};

use super::capture::{LoopedCapture, TEMPLATE, Window};
use super::load::{self, Clocks, TIMEOUT};
use crate::job::Job;
use crate::side::Side;
use crate::tally::{Samples, Tally};
use crate::testbed::{Placement, Testbed};

const CAPTURE: &str = "iex-tops.pcap.gz";
const USUAL_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/captures");
const WARM_UP: Duration = Duration::from_millis(300);
const DURATION: Duration = Duration::from_secs(1);

/// A system call for each datagram makes the generator the limit by the wall clock, so this is
/// measured only by the server's CPU time.
pub fn compare(testbed: &Testbed, tally: &mut Tally) -> Result<()> {
    let named = testbed.settings.captures.as_deref();
    let path = named.unwrap_or(Path::new(USUAL_DIRECTORY)).join(CAPTURE);
    if named.is_none() && !path.exists() {
        eprintln!("perf: there is no {path:?}; name its directory with --captures");
        return Ok(());
    }
    let (capture, job) = (LoopedCapture::load(&path)?, Job::new(Preset::Select, &[]));
    tally.note_nats_settings(job.likely_nats_settings());
    tally.alternate(&[Placement::OneCore], |side, placement| {
        run(testbed, &job, &capture, side, placement)
    });
    Ok(())
}

fn run(
    testbed: &Testbed,
    job: &Job,
    capture: &LoopedCapture,
    side: Side,
    placement: Placement,
) -> Result<Samples> {
    let mut launch = testbed.plan(side, job, placement, job.likely_nats_settings())?;
    launch.feed_url = launch.feed_url.map(|url| {
        let separator = if url.contains('?') { '&' } else { '?' };
        format!("{}{separator}label={TEMPLATE}", url.replacen("mold", "iextp", 1))
    });
    let server = testbed.launch(&launch, placement)?;
    let feed = launch.feed_url.as_deref().map(str::parse::<Feed>).transpose()?;
    let feed = feed.map(|feed| FeedSender::builder(&feed).ttl(0).open_socket()).transpose()?;
    let (process, clients) = (server.process()?, job.workload.clients);
    testbed.generate(placement, || {
        let pool =
            ClientPool::connect(clients, false, |name| load::connect_as(launch.listen, name))?;
        let mut replayer =
            Replayer { capture, feed, pool, owed: vec![VecDeque::new(); clients as usize], lap: 0 };
        replayer.subscribe()?;
        replayer.play_for(WARM_UP)?;
        let clocks = Clocks::start(&process)?;
        let messages = replayer.play_for(testbed.duration_or(DURATION))?;
        let rate = messages as f64 / clocks.server_seconds()?;
        replayer.settle()?;
        Ok(vec![(MESSAGES_BY_CPU, rate), (PEAK_MEMORY, process.peak_rss_bytes()? as f64)])
    })
}

struct Replayer<'a> {
    capture: &'a LoopedCapture,
    /// Without one, messages go by PUB.
    feed: Option<UdpSocket>,
    pool: ClientPool,
    /// For each client, the indexes in the capture of the messages that it has yet to get.
    owed: Vec<VecDeque<usize>>,
    lap: u64,
}

impl Replayer<'_> {
    fn subscribe(&mut self) -> Result<()> {
        for (symbol, pattern) in self.capture.patterns.iter().enumerate() {
            let client = &mut self.pool.subscribers()[symbol % self.owed.len()];
            client.subscribe(pattern.as_bytes(), symbol as u64)?;
        }
        self.settle()
    }

    /// Waits for a PONG on each connection, which also brings out any duplicate.
    fn settle(&mut self) -> Result<()> {
        self.pool.ping()?;
        self.receive_until(|replayer| replayer.pool.unanswered() == 0)
    }

    /// Plays whole laps, and returns how many messages that was.
    fn play_for(&mut self, duration: Duration) -> Result<u64> {
        let (first_lap, started) = (self.lap, Instant::now());
        while started.elapsed() < duration {
            for window in &self.capture.windows {
                self.send(window)?;
                self.receive_until(|replayer| replayer.owed.iter().all(VecDeque::is_empty))?;
            }
            self.lap += 1;
        }
        Ok((self.lap - first_lap) * self.capture.messages.len() as u64)
    }

    fn send(&mut self, window: &Window) -> Result<()> {
        let clients = self.owed.len();
        for index in window.messages.clone() {
            self.owed[self.capture.messages[index].symbol % clients].push_back(index);
        }
        if let Some(feed) = &self.feed {
            return self
                .capture
                .play(window, self.lap, |datagram| Ok(feed.send(datagram).map(drop)?));
        }
        let publisher = self.pool.publisher();
        for message in &self.capture.messages[window.messages.clone()] {
            publisher.publish(message.label.as_bytes(), None, &message.payload)?;
        }
        Ok(publisher.send().map(drop)?)
    }

    fn receive_until(&mut self, is_done: fn(&Self) -> bool) -> Result<()> {
        let started = Instant::now();
        while !is_done(self) {
            ensure!(started.elapsed() < TIMEOUT, "something is still owed after {TIMEOUT:?}");
            self.pool.serve(TIMEOUT, |client, got, _| {
                let index = self.owed.get_mut(client).and_then(VecDeque::pop_front);
                let is_right =
                    index.map(|index| &self.capture.messages[index]).is_some_and(|owed| {
                        (got.label, got.payload) == (owed.label.as_bytes(), &owed.payload[..])
                    });
                ensure!(is_right, "client {client} got {} out of turn", got.label.escape_ascii());
                Ok(())
            })?;
        }
        Ok(())
    }
}
