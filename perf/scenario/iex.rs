//! A real feed in a loop, as fast as it is delivered, to 100 clients that share out its symbols.
//!
//! labelcast gets the datagrams as they were captured, and builds each label from a template. Fed
//! by PUB, a server is given the labels.

use std::collections::VecDeque;
use std::net::UdpSocket;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use labelcast::{Feed, FeedSender};

use super::load::{PATIENCE, Stopwatch};
use super::tape::{TEMPLATE, Tape, Window};
use crate::fleet::Fleet;
use crate::job::Job;
use crate::metric::{MESSAGES_BY_CPU, PEAK_MEMORY};
use crate::rig::{Placement, Rig};
use crate::side::Side;
use crate::tally::{Samples, Tally};
use crate::workload::Preset;

const CAPTURE: &str = "iex-tops.pcap.gz";
const USUAL_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/captures");
const WARM_UP: Duration = Duration::from_millis(300);
const DURATION: Duration = Duration::from_secs(1);

/// A system call for each datagram makes the generator the limit by the wall clock, so this is
/// measured only by the server's CPU time.
pub fn compare(rig: &Rig, tally: &mut Tally) -> Result<()> {
    let named = rig.settings.captures.as_deref();
    let path = named.unwrap_or(Path::new(USUAL_DIRECTORY)).join(CAPTURE);
    if named.is_none() && !path.exists() {
        eprintln!("perf: there is no {path:?}; name its directory with --captures");
        return Ok(());
    }
    let (tape, job) = (Tape::load(&path)?, Job::new(Preset::Select, &[]));
    tally.note_nats_settings(job.likely_nats_settings());
    tally
        .alternate(&[Placement::OneCore], |side, placement| run(rig, &job, &tape, side, placement));
    Ok(())
}

fn run(rig: &Rig, job: &Job, tape: &Tape, side: Side, placement: Placement) -> Result<Samples> {
    let mut launch = rig.plan(side, job, placement, job.likely_nats_settings())?;
    launch.feed_url = launch.feed_url.map(|url| {
        let separator = if url.contains('?') { '&' } else { '?' };
        format!("{}{separator}label={TEMPLATE}", url.replacen("mold", "iextp", 1))
    });
    let server = rig.launch(&launch, placement)?;
    let feed = launch.feed_url.as_deref().map(str::parse::<Feed>).transpose()?;
    let feed = feed.map(|feed| FeedSender::builder(&feed).ttl(0).open_socket()).transpose()?;
    let (process, clients) = (server.process()?, job.workload.clients);
    rig.generate(placement, || {
        let (fleet, owed) = (Fleet::bare(&launch.listen.into(), clients)?, VecDeque::new());
        let mut player = Player { tape, feed, fleet, owed: vec![owed; clients as usize], lap: 0 };
        player.subscribe()?;
        player.play_for(WARM_UP)?;
        let stopwatch = Stopwatch::start(&process)?;
        let messages = player.play_for(rig.duration_or(DURATION))?;
        let rate = messages as f64 / stopwatch.server_seconds()?;
        player.settle()?;
        Ok(vec![(MESSAGES_BY_CPU, rate), (PEAK_MEMORY, process.peak_rss_bytes()? as f64)])
    })
}

struct Player<'a> {
    tape: &'a Tape,
    /// Without one, messages go by PUB.
    feed: Option<UdpSocket>,
    fleet: Fleet,
    /// For each client, the places on the tape of the messages that it has yet to get.
    owed: Vec<VecDeque<usize>>,
    lap: u64,
}

impl Player<'_> {
    fn subscribe(&mut self) -> Result<()> {
        for (symbol, pattern) in self.tape.patterns.iter().enumerate() {
            let client = &mut self.fleet.subscribers()[symbol % self.owed.len()];
            client.subscribe(pattern.as_bytes(), symbol as u64)?;
        }
        self.settle()
    }

    /// Waits for a PONG on each connection, which also brings out any duplicate.
    fn settle(&mut self) -> Result<()> {
        self.fleet.ping()?;
        self.receive_until(|player| player.fleet.unanswered() == 0)
    }

    /// Plays whole laps, and returns how many messages that was.
    fn play_for(&mut self, duration: Duration) -> Result<u64> {
        let (first_lap, started) = (self.lap, Instant::now());
        while started.elapsed() < duration {
            for window in &self.tape.windows {
                self.send(window)?;
                self.receive_until(|player| player.owed.iter().all(VecDeque::is_empty))?;
            }
            self.lap += 1;
        }
        Ok((self.lap - first_lap) * self.tape.messages.len() as u64)
    }

    fn send(&mut self, window: &Window) -> Result<()> {
        let clients = self.owed.len();
        for place in window.messages.clone() {
            self.owed[self.tape.messages[place].symbol % clients].push_back(place);
        }
        if let Some(feed) = &self.feed {
            return self
                .tape
                .play(window, self.lap, |datagram| Ok(feed.send(datagram).map(drop)?));
        }
        let publisher = self.fleet.publisher();
        for message in &self.tape.messages[window.messages.clone()] {
            publisher.publish(message.label.as_bytes(), None, &message.payload)?;
        }
        Ok(publisher.send().map(drop)?)
    }

    fn receive_until(&mut self, is_done: fn(&Self) -> bool) -> Result<()> {
        let started = Instant::now();
        while !is_done(self) {
            ensure!(started.elapsed() < PATIENCE, "something is still owed after {PATIENCE:?}");
            self.fleet.serve(PATIENCE, |client, got, _| {
                let place = self.owed.get_mut(client).and_then(VecDeque::pop_front);
                let is_right = place.map(|place| &self.tape.messages[place]).is_some_and(|owed| {
                    (got.label, got.payload) == (owed.label.as_bytes(), &owed.payload[..])
                });
                ensure!(is_right, "client {client} got {} out of turn", got.label.escape_ascii());
                Ok(())
            })?;
        }
        Ok(())
    }
}
