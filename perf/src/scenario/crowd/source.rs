//! Sends numbered messages at a steady rate, whatever becomes of them.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use labelcast::remote::{Client, Wait};
use labelcast::tooling::load::schedule::Schedule;
use labelcast::tooling::load::sender::MoldSender;

use super::super::load::{self, Messages};
use crate::side::Launch;

pub const PAYLOAD_BYTES: usize = 64;
/// Sent one at a time, the messages would keep the server's core busy without any neighbour.
const BURSTS_PER_SECOND: u32 = 1000;
/// A late source catches up at no more than four times its rate, so as not to flood the socket.
const BURST_GAP_MIN: Duration = Duration::from_micros(250);

/// The messages of one stretch of a run, and when they are due.
#[derive(Clone)]
pub struct Stage {
    pub start: Instant,
    pub end: Instant,
    pub sequences: Range<u64>,
    burst_messages: u64,
}

impl Stage {
    pub fn starting_now(first: u64, messages_per_second: u32, duration: Duration) -> Self {
        let burst_messages = u64::from(messages_per_second / BURSTS_PER_SECOND);
        let bursts = (duration * BURSTS_PER_SECOND).as_secs();
        let (start, sequences) = (Instant::now(), first..first + bursts * burst_messages);
        Self { start, end: start + duration, sequences, burst_messages }
    }

    /// That of the bursts.
    pub fn schedule(&self) -> Schedule {
        Schedule::new(self.start, BURSTS_PER_SECOND)
    }

    pub fn burst_of(&self, sequence: u64) -> u64 {
        (sequence - self.sequences.start) / self.burst_messages
    }

    /// The first sequence that is due after this time.
    pub fn sent_by(&self, time: Instant) -> u64 {
        let bursts = (time.duration_since(self.start) * BURSTS_PER_SECOND).as_secs() + 1;
        self.sequences.start + bursts * self.burst_messages
    }

    pub fn messages(&self) -> u64 {
        self.sequences.end - self.sequences.start
    }
}

pub struct Source {
    messages: Messages,
    outlet: Outlet,
}

enum Outlet {
    Feed(MoldSender),
    /// What the server does not take at once waits in the client.
    Publisher(Box<Client>),
}

impl Source {
    pub fn open(launch: &Launch<'_>) -> Result<Self> {
        let outlet = match &launch.feed_url {
            Some(url) => Outlet::Feed(load::open_feed(url)?),
            None => {
                let mut client = load::connect_as(launch.listen, "perf-source")?;
                client.set_wait(Wait::Never)?;
                Outlet::Publisher(client.into())
            }
        };
        Ok(Self { messages: Messages::new(PAYLOAD_BYTES), outlet })
    }

    /// `None` for a publisher.
    pub fn session(&self) -> Option<&[u8]> {
        match &self.outlet {
            Outlet::Feed(feed) => Some(feed.session()),
            Outlet::Publisher(_) => None,
        }
    }

    /// Returns once all is sent, or else at `deadline`.
    pub fn send(&mut self, stage: &Stage, deadline: Instant) -> Result<()> {
        let mut due = stage.start;
        for first in stage.sequences.clone().step_by(stage.burst_messages as usize) {
            let began = Instant::now();
            for sequence in first..first + stage.burst_messages {
                let (label, payload) = self.messages.make(sequence);
                match &mut self.outlet {
                    Outlet::Feed(feed) => feed.push(label, payload)?,
                    Outlet::Publisher(client) => client.publish(label, None, payload)?,
                }
            }
            self.flush()?;
            due += Duration::from_secs(1) / BURSTS_PER_SECOND;
            thread::sleep(due.max(began + BURST_GAP_MIN).duration_since(Instant::now()));
        }
        while !self.flush()? && Instant::now() < deadline {
            thread::sleep(BURST_GAP_MIN);
        }
        Ok(())
    }

    /// Returns whether nothing is left.
    fn flush(&mut self) -> Result<bool> {
        Ok(match &mut self.outlet {
            Outlet::Feed(feed) => feed.send().map(|()| true)?,
            Outlet::Publisher(client) => client.send()?,
        })
    }
}
