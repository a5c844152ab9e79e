//! Subscriptions that come and go while messages flow.

use std::time::Instant;

use fastrand::Rng;

use super::labels::Labels;
use super::schedule::Schedule;
use super::workload::Workload;
use crate::remote::{self, Client};

/// Sids from here up belong to short-lived subscriptions. They are on labels in use, so messages
/// do reach them; which ones is a race, so those deliveries are neither checked nor counted.
pub const FIRST_SID: u64 = 10_000_000;
/// How many short-lived subscriptions there are at any time.
pub const LIVE: u64 = 1000;

/// Deals short-lived subscriptions round the clients, ending an old one for each that it makes.
pub struct Churn<'a> {
    labels: &'a Labels,
    label_count: u32,
    schedule: Schedule,
    made: u64,
    rng: Rng,
}

impl<'a> Churn<'a> {
    /// `None` for a workload without churn.
    pub fn start(workload: &Workload, labels: &'a Labels) -> Option<Self> {
        (workload.churn_rate > 0).then(|| Self {
            labels,
            label_count: workload.labels,
            schedule: Schedule::new(Instant::now(), workload.churn_rate),
            made: 0,
            rng: Rng::with_seed(!workload.seed),
        })
    }

    /// SUBs and UNSUBs sent so far.
    pub fn changes(&self) -> u64 {
        self.made + self.made.saturating_sub(LIVE)
    }

    /// Sends the changes that have fallen due.
    pub fn catch_up(&mut self, now: Instant, clients: &mut [Client]) -> Result<(), remote::Error> {
        let client_count = clients.len() as u64;
        let holder = |subscription| (subscription % client_count) as usize;
        while self.made < self.schedule.due_count(now) {
            let pattern = self.labels.pattern(self.rng.u32(..self.label_count), &mut self.rng);
            clients[holder(self.made)].subscribe(&pattern, FIRST_SID + self.made)?;
            if let Some(oldest) = self.made.checked_sub(LIVE) {
                clients[holder(oldest)].unsubscribe(FIRST_SID + oldest);
            }
            self.made += 1;
        }
        clients.iter_mut().try_for_each(|client| client.send().map(drop))
    }
}
