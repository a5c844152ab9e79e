//! Drives traffic through a server, in windows or on a schedule.

use std::iter;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use arrayvec::ArrayVec;
use fastrand::Rng;
use indicatif::ProgressBar;

use super::churn::{self, Churn};
use super::labels::{self, Labels};
use super::mold;
use super::pool::ClientPool;
use super::schedule::{LatencyRecorder, Schedule};
use super::sender::MoldSender;
use super::traffic::{MessageSpec, Payloads, Traffic};
use super::verifier::Verifier;
use super::workload::{Pace, Workload};
use crate::remote::Client;

/// What a window may take of the server's socket buffer: 4 MiB, less a margin for chance.
pub const WINDOW_BUFFER_BYTES: usize = 3 << 20;
/// A window is refilled in this many parts, so that a server with its own core never runs dry.
pub const BURSTS_PER_WINDOW: u64 = 4;
/// The most that a late schedule sends before it reads again.
pub const CATCH_UP_MAX: u64 = 1024;
/// How many messages are drawn at a time, so that their labels can be fetched together.
const PRELOAD_LABELS: usize = 64;
/// The longest sleep, which bounds how late a deadline or churn is noticed.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

const CHECK_FEED: &str = "check that the server has the same --feed, with the same iface";

/// The window for a workload: `wanted` messages, or as many as cannot overflow a feed's socket.
/// It is the same when feeding by PUB, so that the two compare.
pub fn window(workload: &Workload, labels: &Labels, wanted: usize) -> u64 {
    let mut traffic = Traffic::new(workload);
    let sizes = (0..wanted).map(|_| {
        let draw = traffic.draw();
        labels.get(draw.label).len() + 1 + draw.payload_bytes as usize
    });
    mold::messages_that_fit(sizes, workload.per_datagram, WINDOW_BUFFER_BYTES).max(1) as u64
}

/// Sends a workload's messages and checks what comes back.
pub struct Generator<'a> {
    labels: &'a Labels,
    traffic: Traffic,
    payloads: Payloads,
    verifier: Verifier<'a>,
    pool: ClientPool,
    /// They are held open, and never read.
    _stalled: Vec<Client>,
    /// Without one, messages go by PUB.
    feed: Option<MoldSender>,
    churn: Option<Churn<'a>>,
    /// Times the deliveries, if set.
    pub latencies: Option<LatencyRecorder>,
    /// How long the server may owe something and give nothing.
    timeout: Duration,
    last_progress: Instant,
    /// Counts milliseconds of traffic.
    progress_bar: &'a ProgressBar,
    started: Instant,
}

impl<'a> Generator<'a> {
    /// Connects the workload's clients, and returns once their subscriptions are in force.
    /// `connect` is given each one's name.
    pub fn start(
        workload: &Workload,
        labels: &'a Labels,
        connect: impl Fn(&str) -> Result<Client>,
        feed: Option<MoldSender>,
        timeout: Duration,
        progress_bar: &'a ProgressBar,
    ) -> Result<Self> {
        let mut pool = ClientPool::connect(
            workload.clients,
            matches!(workload.pace, Pace::Rate(_)),
            &connect,
        )?;
        let mut rng = Rng::with_seed(workload.seed);
        for (client, label, pattern) in labels::subscriptions(workload, labels, &mut rng) {
            pool.subscribers()[client].subscribe(&pattern, label.into())?;
        }
        let mut stalled = Vec::new();
        for _ in 0..workload.stalled_clients {
            let client = stalled.push_mut(connect("bench-stalled")?);
            client.subscribe(b"md.>", 0)?;
            client.flush(timeout, |_| {})?;
        }
        let mut generator = Self {
            labels,
            traffic: Traffic::new(workload),
            payloads: Payloads::new(workload),
            verifier: Verifier::new(workload, labels),
            pool,
            _stalled: stalled,
            feed,
            churn: None,
            latencies: None,
            timeout,
            last_progress: Instant::now(),
            progress_bar,
            started: Instant::now(),
        };
        generator.settle()?;
        generator.churn = Churn::start(workload, labels);
        generator.started = Instant::now();
        Ok(generator)
    }

    /// Messages sent so far.
    pub fn sent(&self) -> u64 {
        self.traffic.drawn()
    }

    /// Deliveries checked off so far.
    pub fn delivered(&self) -> u64 {
        self.verifier.delivered()
    }

    /// The churn's SUBs and UNSUBs so far, if there is churn.
    pub fn changes(&self) -> Option<u64> {
        self.churn.as_ref().map(Churn::changes)
    }

    /// Keeps `window` messages in flight until `end`.
    ///
    /// This sleeps only when it has read all there is and the window is full. A server on the
    /// same core does likewise, so if neither preempts the other, they take whole windows in turn.
    pub fn saturate(&mut self, window: u64, end: Instant) -> Result<()> {
        let burst = (window / BURSTS_PER_WINDOW).max(1);
        while Instant::now() < end {
            let oldest = self.verifier.oldest_owed().map_or(self.sent(), |(_, draw)| draw.sequence);
            while self.sent() + burst <= oldest + window {
                self.queue_drawn(burst - 1)?;
                // Only a delivery shows that the server has consumed the messages before it.
                let last = self.traffic.draw_subscribed();
                self.queue(last)?;
                self.send()?;
            }
            self.receive(POLL_INTERVAL)?;
        }
        Ok(())
    }

    /// Sends each message as it falls due until `end`, spinning in between.
    pub fn follow(&mut self, schedule: Schedule, end: Instant) -> Result<()> {
        loop {
            let now = Instant::now();
            self.send_due(schedule, now.min(end))?;
            if now >= end {
                return Ok(());
            }
            self.receive(Duration::ZERO)?;
        }
    }

    /// Sends what has fallen due by `now`, or the first part of it.
    pub fn send_due(&mut self, schedule: Schedule, now: Instant) -> Result<()> {
        let due = schedule.due_count(now).saturating_sub(self.sent());
        if due > 0 {
            self.queue_drawn(due.min(CATCH_UP_MAX))?;
            self.send()?;
        }
        Ok(())
    }

    /// Waits for all that is owed, and then for a PONG on each connection: that proves that the
    /// server has acted on every SUB, and brings out any duplicate that it still holds.
    pub fn settle(&mut self) -> Result<()> {
        while !self.verifier.is_settled() {
            self.receive(POLL_INTERVAL)?;
        }
        self.pool.ping()?;
        let (mut unanswered, mut last_answer) = (self.pool.unanswered(), Instant::now());
        while unanswered > 0 {
            self.receive(POLL_INTERVAL)?;
            if self.pool.unanswered() < unanswered {
                (unanswered, last_answer) = (self.pool.unanswered(), Instant::now());
            } else if last_answer.elapsed() > self.timeout {
                return Err(self.gave_up(format!("{unanswered} PINGs were not answered")));
            }
        }
        Ok(())
    }

    /// Ends the feed's session and closes every connection.
    pub fn finish(self) -> Result<()> {
        self.feed.map_or(Ok(()), |mut feed| feed.end_session()).context("cannot end the session")
    }

    fn queue_drawn(&mut self, count: u64) -> Result<()> {
        let end = self.sent() + count;
        while self.sent() < end {
            let wanted = (end - self.sent()) as usize;
            let draws = iter::repeat_with(|| self.traffic.draw()).take(wanted.min(PRELOAD_LABELS));
            let draws: ArrayVec<MessageSpec, PRELOAD_LABELS> = draws.collect();
            self.labels.preload(draws.iter().map(|draw| draw.label));
            draws.into_iter().try_for_each(|draw| self.queue(draw))?;
        }
        Ok(())
    }

    #[inline]
    fn queue(&mut self, draw: MessageSpec) -> Result<()> {
        self.verifier.expect(draw);
        let (label, payload) = (self.labels.get(draw.label), self.payloads.render(draw));
        match &mut self.feed {
            Some(feed) => Ok(feed.push(label, payload)?),
            None => Ok(self.pool.publisher().publish(label, None, payload)?),
        }
    }

    fn send(&mut self) -> Result<()> {
        match &mut self.feed {
            Some(feed) => feed
                .send()
                .map_err(|cause| anyhow!("cannot send to the feed: {cause}; {CHECK_FEED}"))?,
            None => _ = self.pool.publisher().send().context("the publisher")?,
        }
        let now = Instant::now();
        if let Some(churn) = &mut self.churn {
            churn.catch_up(now, self.pool.subscribers())?;
        }
        self.progress_bar.set_position((now - self.started).as_millis() as u64);
        Ok(())
    }

    /// Checks what has arrived, waiting up to `wait` for it.
    pub fn receive(&mut self, wait: Duration) -> Result<()> {
        let delivered_before = self.delivered();
        self.pool.serve(wait, |client, message, arrived| {
            if self.churn.is_none() || message.sid < churn::FIRST_SID {
                let sequence = self.verifier.accept(client, message)?;
                if let Some(latencies) = &mut self.latencies {
                    latencies.record(sequence, arrived);
                }
            }
            Ok(())
        })?;
        let now = Instant::now();
        if self.delivered() > delivered_before || self.verifier.is_settled() {
            self.last_progress = now;
        } else if now - self.last_progress > self.timeout
            && let Some(shortfall) = self.verifier.shortfall()
        {
            return Err(self.gave_up(shortfall.to_string()));
        }
        Ok(())
    }

    fn gave_up(&self, missing: String) -> anyhow::Error {
        let cure = if self.feed.is_some() && self.sent() > 0 && self.delivered() == 0 {
            CHECK_FEED
        } else {
            "raise --timeout if the server is only slow"
        };
        anyhow!("{missing}; nothing arrived for {:?}: {cure}", self.timeout)
    }
}

#[cfg(test)]
mod tests {
    use super::super::workload::Preset;
    use super::*;

    #[test]
    fn a_datagram_for_each_message_shrinks_the_window() {
        let workload = Workload { labels: 1000, ..Preset::Sparse.workload() };
        assert_eq!(window(&workload, &Labels::new(&workload), 16_384), 2048);
    }

    #[test]
    fn large_messages_shrink_the_window() {
        let window_of = |preset: Preset| {
            let workload = Workload { labels: 1000, ..preset.workload() };
            window(&workload, &Labels::new(&workload), 16_384)
        };
        assert_eq!(window_of(Preset::Select), 16_384);
        assert!((2000..3000).contains(&window_of(Preset::Mixed)));
        // Each takes an allocation of 8 KiB.
        assert!((256..512).contains(&window_of(Preset::Large)));
    }
}
