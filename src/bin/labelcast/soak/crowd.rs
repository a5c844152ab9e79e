//! The clients, and how they come, go, stall and change their minds. One thread serves them all.

use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::casting::{self, Deed};
use super::ledger::Account;
use super::member::{Connection, Member};
use super::patience::{Patience, TICK};
use super::site::Site;
use super::traffic::{Burst, Traffic};
use crate::client::Client;

#[derive(Default)]
pub struct CrowdCounts {
    pub connections: u64,
    pub changes: u64,
    pub stalls: u64,
    pub closed_as_slow: u64,
    /// Deliveries owed to clients that were closed, left while stalled, or were on a killed leaf.
    pub cut_off: u64,
}

/// What is put off until the messages flow, so that it races them.
enum Racer {
    Change { place: usize },
    Hangup(Box<Client>),
}

pub struct Crowd<'a> {
    patience: Patience<'a>,
    rng: Rng,
    poll: Poll,
    events: Events,
    places: Vec<Option<Member>>,
    racers: Vec<Racer>,
    /// The sum for the clients that have gone.
    departed: Account,
    pub counts: CrowdCounts,
}

impl<'a> Crowd<'a> {
    pub fn new(clients: usize, seed: u64, patience: Patience<'a>) -> Result<Self> {
        Ok(Self {
            patience,
            rng: Rng::with_seed(seed),
            poll: Poll::new()?,
            events: Events::with_capacity(clients),
            places: (0..clients).map(|_| None).collect(),
            racers: Vec::new(),
            departed: Account::default(),
            counts: CrowdCounts::default(),
        })
    }

    /// Fills the empty places, and has each client do what the seed says for this round.
    pub fn stir(&mut self, round: u64, site: &Site, traffic: &Traffic) -> Result<()> {
        for place in 0..self.places.len() {
            // Whatever happens in one place, the others draw the same numbers.
            let mut rng = Rng::with_seed(self.rng.u64(..));
            let Some(member) = &mut self.places[place] else {
                self.fill(place, site, &mut rng)?;
                continue;
            };
            match casting::deed(place, member, round, &mut rng) {
                Deed::Nothing => {}
                Deed::Change => self.change(place, &mut rng)?,
                Deed::Stall { rounds } => {
                    member.stall(round + rounds);
                    self.counts.stalls += 1;
                }
                Deed::Wake => self.wake(place)?,
                Deed::Leave => {
                    let hangup = self.remove(place)?.map(|client| Racer::Hangup(client.into()));
                    self.racers.extend(hangup);
                }
            }
        }
        self.await_changes(traffic, |member| !casting::races(member.role))
    }

    fn fill(&mut self, place: usize, site: &Site, rng: &mut Rng) -> Result<()> {
        let role = casting::role(place, self.places.len());
        let Some(server) = site.entrance(role.is_on_leaf, rng.bool()) else { return Ok(()) };
        self.counts.connections += 1;
        let name = format!("soak-{}", self.counts.connections);
        let member =
            Member::join(name, role, &server, self.patience).context("a client cannot join")?;
        let socket = &mut SourceFd(&member.client.as_raw_fd());
        self.poll.registry().register(socket, Token(place), Interest::READABLE)?;
        self.places[place] = Some(member);
        self.change(place, rng)
    }

    fn change(&mut self, place: usize, rng: &mut Rng) -> Result<()> {
        let Some(member) = &mut self.places[place] else { return Ok(()) };
        self.counts.changes += member.change(rng)?;
        if casting::races(member.role) {
            self.racers.push(Racer::Change { place });
        } else {
            member.client.send().with_context(|| member.to_string())?;
        }
        Ok(())
    }

    /// Registering again raises an event for all that came while it did not read.
    fn wake(&mut self, place: usize) -> Result<()> {
        let Some(member) = &mut self.places[place] else { return Ok(()) };
        member.stalled_until = None;
        let socket = &mut SourceFd(&member.client.as_raw_fd());
        Ok(self.poll.registry().reregister(socket, Token(place), Interest::READABLE)?)
    }

    /// Closes a client's account, and returns its connection.
    fn remove(&mut self, place: usize) -> Result<Option<Client>> {
        let Some(Member { client, ledger, .. }) = self.places[place].take() else {
            return Ok(None);
        };
        self.poll.registry().deregister(&mut SourceFd(&client.as_raw_fd()))?;
        self.counts.cut_off += ledger.account.outstanding();
        self.departed = self.departed.plus(&ledger.account);
        Ok(Some(client))
    }

    pub fn remove_from_leaf(&mut self) -> Result<()> {
        for place in 0..self.places.len() {
            if self.places[place].as_ref().is_some_and(|member| member.role.is_on_leaf) {
                self.remove(place)?;
            }
        }
        Ok(())
    }

    /// Has every client catch up and leave.
    pub fn dismiss(&mut self, traffic: &Traffic) -> Result<()> {
        (0..self.places.len()).try_for_each(|place| self.wake(place))?;
        self.settle(traffic)?;
        // A message or a notice too many would come before the answer.
        for member in self.places.iter_mut().flatten() {
            member.client.ping();
            member.client.send().with_context(|| member.to_string())?;
            member.is_changing = true;
        }
        self.await_changes(traffic, |_| true)?;
        (0..self.places.len()).try_for_each(|place| self.remove(place).map(drop))
    }

    pub fn expect(&mut self, burst: &Burst) {
        self.places.iter_mut().flatten().for_each(|member| member.ledger.expect(burst));
    }

    /// Lets one of `shares` equal parts of the racers go.
    pub fn release_racers(&mut self, shares: usize) -> Result<()> {
        let kept = self.racers.len() - self.racers.len().div_ceil(shares);
        for racer in self.racers.drain(kept..) {
            match racer {
                Racer::Hangup(client) => drop(client),
                Racer::Change { place } => {
                    let Some(member) = &mut self.places[place] else { continue };
                    member.client.send().with_context(|| member.to_string())?;
                }
            }
        }
        Ok(())
    }

    pub fn await_changes(&mut self, traffic: &Traffic, of: fn(&Member) -> bool) -> Result<()> {
        let complaint = |_: &Member| "its PING was never answered".to_owned();
        self.serve_until(traffic, |member| !(member.is_changing && of(member)), complaint)
    }

    /// Waits until each client that reads has had, or been told it lost, all that it matched.
    /// It sends no PING meanwhile, which would cover for a wake-up that the server had lost.
    pub fn settle(&mut self, traffic: &Traffic) -> Result<()> {
        let is_done = |it: &Member| it.stalled_until.is_some() || it.ledger.is_settled();
        self.serve_until(traffic, is_done, |member| member.ledger.shortfall())?;
        for member in self.places.iter_mut().flatten().filter(|it| it.stalled_until.is_none()) {
            member.ledger.close_books().with_context(|| member.to_string())?;
        }
        Ok(())
    }

    fn serve_until(
        &mut self,
        traffic: &Traffic,
        is_done: impl Fn(&Member) -> bool,
        complaint: fn(&Member) -> String,
    ) -> Result<()> {
        let (patience, mut place) = (self.patience, 0);
        let are_all_done = patience.holds(|| {
            while self.places.get(place).is_some_and(|it| it.as_ref().is_none_or(&is_done)) {
                place += 1;
            }
            if place < self.places.len() {
                self.serve(TICK, traffic)?;
            }
            Ok(place == self.places.len())
        })?;
        match self.places.get(place) {
            Some(Some(member)) if !are_all_done => bail!("{member}: {}", complaint(member)),
            _ => Ok(()),
        }
    }

    fn serve(&mut self, timeout: Duration, traffic: &Traffic) -> Result<()> {
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        let mut closed = Vec::new();
        for event in &self.events {
            let Token(place) = event.token();
            if let Some(member) =
                self.places[place].as_mut().filter(|it| it.stalled_until.is_none())
                && member
                    .read(traffic, event.is_read_closed())
                    .with_context(|| member.to_string())?
                    == Connection::Closed
            {
                closed.push(place);
            }
        }
        self.counts.closed_as_slow += closed.len() as u64;
        closed.into_iter().try_for_each(|place| self.remove(place).map(drop))
    }

    pub fn on_hub(&self) -> u64 {
        self.places.iter().flatten().filter(|member| !member.role.is_on_leaf).count() as u64
    }

    /// The sum for every client that there has been.
    pub fn account(&self) -> Account {
        self.places.iter().flatten().fold(self.departed, |sum, it| sum.plus(&it.ledger.account))
    }
}
