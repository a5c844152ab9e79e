//! The soak itself. It goes in rounds, and each ends only when all that it sent is accounted for,
//! so a busy host slows it down but cannot change its verdict.

use anyhow::{Context, Result};
use fastrand::Rng;

use super::crowd::Crowd;
use super::footprint::{Footprint, Reading};
use super::patience::Patience;
use super::recording::Recording;
use super::script;
use super::senders::{Senders, check_feed_counts};
use super::site::Site;
use super::traffic::Traffic;
use super::witness::Witness;

/// A round has two bursts. Each must fit in a feed's socket at Linux's default limit.
const BURST_PACKETS: usize = 75;
const READING_ROUNDS: u64 = 5;

pub struct Soak<'a, 's> {
    patience: Patience<'a>,
    pub site: &'s mut Site<'a>,
    pub round: u64,
    pub traffic: Traffic,
    senders: Senders<'a>,
    hub_witness: Witness<'a>,
    leaf_witness: Option<Witness<'a>>,
    pub crowd: Crowd<'a>,
    pub recording: Recording<'a>,
    pub footprint: Footprint,
}

impl<'a, 's> Soak<'a, 's> {
    pub fn new(
        site: &'s mut Site<'a>,
        clients: usize,
        seed: u64,
        patience: Patience<'a>,
    ) -> Result<Self> {
        let mut seeds = Rng::with_seed(seed);
        let senders = Senders::open(site, patience)?;
        let hub_witness = Witness::connect(&site.hub_entrance(), patience)?;
        let recording = Recording::begin(site.hub_entrance(), patience).context("the stream")?;
        let idle = patience.retry(|| Reading::take(site))?;
        Ok(Self {
            patience,
            round: 0,
            traffic: Traffic::new(seeds.u64(..)),
            senders,
            hub_witness,
            leaf_witness: None,
            crowd: Crowd::new(clients, seeds.u64(..), patience)?,
            recording,
            footprint: Footprint::new(idle),
            site,
        })
    }

    pub fn play_round(&mut self, is_warm: bool) -> Result<()> {
        let round = self.round;
        self.site.check_running()?;
        if self.site.leaf.is_none() && !script::is_leaf_down(round) {
            self.leaf_witness = Some(Witness::connect(&self.site.start_leaf()?, self.patience)?);
        }
        self.crowd.stir(round, self.site, &self.traffic)?;
        if let Some(leaf_witness) = &mut self.leaf_witness {
            self.hub_witness.await_interest(leaf_witness)?;
        }

        // The first burst races the clients' changes, and the second follows their PONGs.
        if script::reloads(round) {
            self.site.begin_reload()?;
        }
        self.send_burst()?;
        if self.site.leaf.is_some() && script::is_leaf_down(round) {
            self.site.kill_leaf()?;
            self.leaf_witness = None;
            self.crowd.remove_from_leaf()?;
        }
        self.crowd.await_changes(&self.traffic, |_| true)?;
        self.send_burst()?;
        self.senders.send_marks(&mut self.traffic)?;

        self.crowd.settle(&self.traffic)?;
        self.hub_witness.await_marks().context("the hub")?;
        self.leaf_witness.iter_mut().try_for_each(Witness::await_marks).context("the leaf")?;
        if !script::is_consumer_away(round) {
            self.recording.attend(&self.traffic).context("the stream")?;
        } else if self.recording.is_attended() {
            self.recording.leave(&self.traffic).context("the stream")?;
        }
        if script::reloads(round) {
            self.site.await_reload()?;
        }
        if round.is_multiple_of(READING_ROUNDS) {
            self.take_readings(is_warm)?;
        }
        self.round += 1;
        Ok(())
    }

    fn send_burst(&mut self) -> Result<()> {
        let burst = self.traffic.burst(BURST_PACKETS);
        self.crowd.expect(&burst);
        self.recording.expect(&burst);
        for (index, packet) in burst.packets.iter().enumerate() {
            self.senders.send(packet, &self.traffic)?;
            self.crowd.release_racers(BURST_PACKETS - index)?;
        }
        Ok(())
    }

    /// The hub may take a moment to count, and to close what its clients have closed.
    fn take_readings(&mut self, is_warm: bool) -> Result<()> {
        let reading = self.patience.retry(|| {
            check_feed_counts(self.site, &self.traffic)?;
            let reading = Reading::take(self.site)?;
            self.footprint.check_descriptors(reading, self.crowd.on_hub())?;
            Ok(reading)
        })?;
        self.footprint.record(reading, is_warm);
        self.footprint.check_memory()
    }

    /// Closes every account, and stops the servers.
    pub fn finish(&mut self) -> Result<()> {
        self.crowd.dismiss(&self.traffic)?;
        self.recording.leave(&self.traffic).context("the stream")?;
        self.recording.replay(&self.traffic).context("the stream")?;
        self.take_readings(true)?;
        self.site.stop_leaf()?;
        self.footprint.last = self.patience.retry(|| {
            let reading = Reading::take(self.site)?;
            self.footprint.check_idle(reading).map(|()| reading)
        })?;
        self.site.hub.stop()
    }
}
