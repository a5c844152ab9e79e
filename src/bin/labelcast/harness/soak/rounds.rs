//! The soak itself. It goes in rounds, and each ends only when all that it sent is accounted for,
//! so a busy host slows it down but cannot change its verdict.

use anyhow::{Context, Result};
use fastrand::Rng;

use super::barrier::Barrier;
use super::clients::SoakClients;
use super::footprint::{Footprint, Reading};
use super::senders::{Senders, check_feed_counts};
use super::stream::StreamCheck;
use super::timeline::{self, CROWD_MEMORY};
use super::topology::Topology;
use super::traffic::Traffic;
use super::wait;

/// A round has two bursts. Each must fit in a feed's socket at Linux's default limit.
const BURST_PACKETS: usize = 75;
const READING_ROUNDS: u64 = 5;

pub struct Soak<'a> {
    pub topology: &'a mut Topology,
    pub round: u64,
    pub traffic: Traffic,
    senders: Senders,
    hub_barrier: Barrier,
    leaf_barrier: Option<Barrier>,
    pub clients: SoakClients,
    pub stream: StreamCheck,
    pub footprint: Footprint,
}

impl<'a> Soak<'a> {
    pub fn new(topology: &'a mut Topology, clients: usize, seed: u64) -> Result<Self> {
        let mut seeds = Rng::with_seed(seed);
        let senders = Senders::open(topology)?;
        let hub_barrier = Barrier::connect(&topology.hub_endpoint())?;
        let stream = StreamCheck::begin(topology.hub_endpoint(), clients).context("the stream")?;
        let traffic = Traffic::new(seeds.u64(..));
        let idle = wait::retry(|| Reading::take(topology, &traffic))?;
        Ok(Self {
            round: 0,
            traffic,
            senders,
            hub_barrier,
            leaf_barrier: None,
            clients: SoakClients::new(clients, seeds.u64(..))?,
            stream,
            footprint: Footprint::new(idle),
            topology,
        })
    }

    pub fn run_round(&mut self, is_warm: bool) -> Result<()> {
        let round = self.round;
        self.topology.check_running()?;
        if self.topology.leaf.is_none() && !timeline::is_leaf_down(round) {
            self.leaf_barrier = Some(Barrier::connect(&self.topology.start_leaf()?)?);
        }
        self.clients.act(round, self.topology, &self.traffic)?;
        if let Some(leaf_barrier) = &mut self.leaf_barrier {
            self.hub_barrier.await_interest(leaf_barrier)?;
        }

        // The first burst races the clients' changes, and the second follows their PONGs.
        if timeline::reloads(round) {
            self.topology.begin_reload()?;
        }
        self.send_burst()?;
        if self.topology.leaf.is_some() && timeline::is_leaf_down(round) {
            self.topology.kill_leaf()?;
            self.leaf_barrier = None;
            self.clients.remove_from_leaf()?;
        }
        self.clients.await_changes(&self.traffic, |_| true)?;
        self.send_burst()?;
        self.senders.send_markers(&mut self.traffic)?;

        self.clients.settle(&self.traffic)?;
        self.hub_barrier.await_markers().context("the hub")?;
        self.leaf_barrier.iter_mut().try_for_each(Barrier::await_markers).context("the leaf")?;
        if !timeline::is_consumer_away(round) {
            self.stream.keep_up(&self.traffic).context("the stream")?;
        } else if self.stream.has_consumer() {
            self.stream.leave(&self.traffic).context("the stream")?;
        }
        if timeline::reloads(round) {
            self.topology.await_reload()?;
        }
        self.topology.failover.run_round(round)?;
        if round.is_multiple_of(READING_ROUNDS) {
            self.take_readings(is_warm)?;
        }
        self.round += 1;
        Ok(())
    }

    fn send_burst(&mut self) -> Result<()> {
        let burst = self.traffic.burst(BURST_PACKETS);
        self.clients.expect(&burst);
        self.stream.expect(&burst);
        for (index, packet) in burst.packets.iter().enumerate() {
            self.senders.send(packet, &self.traffic)?;
            self.clients.release_deferred(BURST_PACKETS - index)?;
        }
        Ok(())
    }

    /// The hub may take a moment to count, to close what its clients have closed, and to give back
    /// the memory of a crowd.
    fn take_readings(&mut self, is_warm: bool) -> Result<()> {
        let phase = timeline::phase(self.round);
        let reading = wait::retry(|| {
            check_feed_counts(self.topology, &self.traffic)?;
            let reading = Reading::take(self.topology, &self.traffic)?;
            self.footprint.check_descriptors(reading, self.clients.on_hub())?;
            if is_warm && phase == CROWD_MEMORY.end {
                self.footprint.check_memory(reading.memory_bytes).context("after a crowd")?;
            }
            Ok(reading)
        })?;
        if CROWD_MEMORY.contains(&phase) {
            self.footprint.last = reading;
            return Ok(());
        }
        self.footprint.record(reading, is_warm);
        self.footprint.check_memory(self.footprint.peak_bytes)
    }

    /// Reconciles every client's counts, and stops the servers.
    pub fn finish(&mut self) -> Result<()> {
        self.clients.disconnect_all(&self.traffic)?;
        self.stream.leave(&self.traffic).context("the stream")?;
        self.stream.replay(&self.traffic).context("the stream")?;
        self.take_readings(true)?;
        self.topology.stop_leaf()?;
        self.footprint.last = wait::retry(|| {
            let reading = Reading::take(self.topology, &self.traffic)?;
            self.footprint.check_idle(reading).map(|()| reading)
        })?;
        self.topology.hub.stop()
    }
}
