//! The clients, and how they come, go, stall and change their minds. One thread serves them all.

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use labelcast::tooling::load::poller::Poller;
use mio::Interest;

use super::behaviour::{self, Action};
use super::client::{ConnectionState, Habit, Role, SoakClient};
use super::crowd::{self, NonReaders};
use super::model::DeliveryCounts;
use super::topology::Topology;
use super::traffic::{Burst, Traffic};
use super::wait::{self, TICK};
use crate::client::Client;

#[derive(Default)]
pub struct ClientEvents {
    pub connections: u64,
    pub changes: u64,
    pub stalls: u64,
    pub closed_as_slow: u64,
    /// Those of the crowd that read again, and were then owed nothing.
    pub rejoined: u64,
    pub careless: u64,
    /// Deliveries owed to clients that were closed, left while stalled, or were on a killed leaf.
    pub cut_off: u64,
}

/// What is put off until the messages flow, so that it races them.
enum Deferred {
    Change { slot: usize },
    Hangup(Box<Client>),
}

pub struct SoakClients {
    rng: Rng,
    poller: Poller,
    /// One for each slot.
    roles: Vec<Role>,
    slots: Vec<Option<SoakClient>>,
    pub non_readers: NonReaders,
    deferred: Vec<Deferred>,
    /// The sum for the clients that have gone.
    departed: DeliveryCounts,
    pub events: ClientEvents,
}

impl SoakClients {
    pub fn new(clients: usize, seed: u64) -> Result<Self> {
        let regular = (0..clients).map(|slot| behaviour::role(slot, clients));
        let roles: Vec<_> = regular.chain(crowd::roles(clients)).collect();
        Ok(Self {
            rng: Rng::with_seed(seed),
            // An event for writing would send a deferred change early.
            poller: Poller::new(roles.len(), Interest::READABLE)?,
            slots: roles.iter().map(|_| None).collect(),
            roles,
            non_readers: NonReaders::new(clients),
            deferred: Vec::new(),
            departed: DeliveryCounts::default(),
            events: ClientEvents::default(),
        })
    }

    /// Fills the empty slots, and has each client do what the seed says for this round.
    pub fn act(&mut self, round: u64, topology: &Topology, traffic: &Traffic) -> Result<()> {
        for slot in 0..self.slots.len() {
            // Whatever happens in one slot, the others draw the same numbers.
            let mut rng = Rng::with_seed(self.rng.u64(..));
            let Some(client) = &mut self.slots[slot] else {
                if crowd::joins(self.roles[slot].habit, round) {
                    self.fill(slot, topology, &mut rng)?;
                }
                continue;
            };
            let action = match client.role.habit {
                Habit::Regular => behaviour::next_action(slot, client, round, &mut rng),
                _ => crowd::next_action(client, round, &mut rng),
            };
            match action {
                Action::Nothing => {}
                Action::Change => self.change(slot, &mut rng)?,
                Action::Stall { rounds } => {
                    client.stall(round + rounds);
                    self.events.stalls += 1;
                }
                Action::ReadOnce => {
                    client.read_once(traffic).with_context(|| client.to_string())?
                }
                Action::Wake => self.wake(slot)?,
                Action::Leave => {
                    let hangup = self.remove(slot)?.map(|it| Deferred::Hangup(it.into()));
                    self.deferred.extend(hangup);
                }
            }
        }
        self.non_readers
            .act(round, &topology.hub_endpoint())
            .context("a client that never reads cannot join")?;
        self.await_changes(traffic, |client| !behaviour::races(client.role))
    }

    fn fill(&mut self, slot: usize, topology: &Topology, rng: &mut Rng) -> Result<()> {
        let role = self.roles[slot];
        let Some(server) = topology.endpoint(role.is_on_leaf, rng.bool()) else { return Ok(()) };
        self.events.connections += 1;
        self.events.careless += u64::from(!matches!(role.habit, Habit::Regular | Habit::Crowd));
        let name = format!("soak-{}", self.events.connections);
        let client = SoakClient::connect(name, role, &server).context("a client cannot join")?;
        self.poller.register(&client.connection, slot)?;
        self.slots[slot] = Some(client);
        self.change(slot, rng)
    }

    fn change(&mut self, slot: usize, rng: &mut Rng) -> Result<()> {
        let Some(client) = &mut self.slots[slot] else { return Ok(()) };
        self.events.changes += client.change(rng)?;
        if behaviour::races(client.role) {
            self.deferred.push(Deferred::Change { slot });
        } else {
            client.connection.send().with_context(|| client.to_string())?;
        }
        Ok(())
    }

    /// Registering again raises an event for all that came while it did not read.
    fn wake(&mut self, slot: usize) -> Result<()> {
        let Some(client) = &mut self.slots[slot] else { return Ok(()) };
        client.stalled_until = None;
        self.poller.deregister(&client.connection)?;
        Ok(self.poller.register(&client.connection, slot)?)
    }

    /// Adds a client's counts to the total, and returns its connection.
    fn remove(&mut self, slot: usize) -> Result<Option<Client>> {
        let Some(SoakClient { connection, model, .. }) = self.slots[slot].take() else {
            return Ok(None);
        };
        self.poller.deregister(&connection)?;
        self.events.cut_off += model.counts.outstanding();
        self.departed = self.departed.plus(&model.counts);
        Ok(Some(connection))
    }

    pub fn remove_from_leaf(&mut self) -> Result<()> {
        for slot in 0..self.slots.len() {
            if self.slots[slot].as_ref().is_some_and(|client| client.role.is_on_leaf) {
                self.remove(slot)?;
            }
        }
        Ok(())
    }

    /// Has every client catch up and leave.
    pub fn disconnect_all(&mut self, traffic: &Traffic) -> Result<()> {
        self.non_readers.leave();
        (0..self.slots.len()).try_for_each(|slot| self.wake(slot))?;
        self.settle(traffic)?;
        // A message or a notice too many would come before the answer.
        for client in self.slots.iter_mut().flatten() {
            client.connection.ping();
            client.connection.send().with_context(|| client.to_string())?;
            client.is_changing = true;
        }
        self.await_changes(traffic, |_| true)?;
        (0..self.slots.len()).try_for_each(|slot| self.remove(slot).map(drop))
    }

    pub fn expect(&mut self, burst: &Burst) {
        self.slots.iter_mut().flatten().for_each(|client| client.expect(burst));
    }

    /// Carries out one of `shares` equal parts of what was deferred.
    pub fn release_deferred(&mut self, shares: usize) -> Result<()> {
        let kept = self.deferred.len() - self.deferred.len().div_ceil(shares);
        for action in self.deferred.drain(kept..) {
            match action {
                Deferred::Hangup(connection) => drop(connection),
                Deferred::Change { slot } => {
                    let Some(client) = &mut self.slots[slot] else { continue };
                    client.connection.send().with_context(|| client.to_string())?;
                }
            }
        }
        Ok(())
    }

    pub fn await_changes(&mut self, traffic: &Traffic, of: fn(&SoakClient) -> bool) -> Result<()> {
        let complaint = |_: &SoakClient| "its PING was never answered".to_owned();
        self.serve_until(traffic, |client| !(client.is_changing && of(client)), complaint)
    }

    /// Waits until each client that reads has had, or been told it lost, all that it matched.
    /// It sends no PING meanwhile, which would cover for a wake-up that the server had lost.
    pub fn settle(&mut self, traffic: &Traffic) -> Result<()> {
        let is_done = |it: &SoakClient| {
            it.stalled_until.is_some() || it.model.is_settled() || it.model.is_undecided()
        };
        self.serve_until(traffic, is_done, |client| client.model.shortfall())?;
        let readers = self.slots.iter_mut().flatten().filter(|it| it.stalled_until.is_none());
        for client in readers.filter(|it| it.model.is_settled()) {
            self.events.rejoined +=
                u64::from(client.role.habit == Habit::Crowd && client.model.is_behind);
            client.model.reconcile().with_context(|| client.to_string())?;
        }
        Ok(())
    }

    fn serve_until(
        &mut self,
        traffic: &Traffic,
        is_done: impl Fn(&SoakClient) -> bool,
        complaint: fn(&SoakClient) -> String,
    ) -> Result<()> {
        let mut slot = 0;
        let are_all_done = wait::try_until(|| {
            while self.slots.get(slot).is_some_and(|it| it.as_ref().is_none_or(&is_done)) {
                slot += 1;
            }
            if slot < self.slots.len() {
                self.serve(traffic)?;
            }
            Ok(slot == self.slots.len())
        })?;
        match self.slots.get(slot) {
            Some(Some(client)) if !are_all_done => bail!("{client}: {}", complaint(client)),
            _ => Ok(()),
        }
    }

    fn serve(&mut self, traffic: &Traffic) -> Result<()> {
        let mut closed = Vec::new();
        for (slot, event) in self.poller.wait(TICK)? {
            if let Some(client) = self.slots[slot].as_mut().filter(|it| it.stalled_until.is_none())
                && client.read(event, traffic).with_context(|| client.to_string())?
                    == ConnectionState::Closed
            {
                closed.push(slot);
            }
        }
        self.events.closed_as_slow += closed.len() as u64;
        closed.into_iter().try_for_each(|slot| self.remove(slot).map(drop))
    }

    pub fn on_hub(&self) -> u64 {
        let readers = self.slots.iter().flatten().filter(|client| !client.role.is_on_leaf);
        readers.count() as u64 + self.non_readers.present()
    }

    /// The sum for every client that there has been.
    pub fn counts(&self) -> DeliveryCounts {
        self.slots.iter().flatten().fold(self.departed, |sum, it| sum.plus(&it.model.counts))
    }
}
