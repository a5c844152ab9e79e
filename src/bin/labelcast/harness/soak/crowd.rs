//! The clients that come for a while to burden the hub: a crowd that stalls, and careless ones.
//! Those that ever read have slots, and are held to the model like the regular clients.

use anyhow::Result;
use fastrand::Rng;
use labelcast::tooling::load::policy::Policy;

use super::behaviour::Action;
use super::client::{self, Habit, Role, SoakClient};
use super::labels::Filter;
use super::timeline::{self, CARELESS, CROWD};
use super::wait;
use crate::client::{Client, Endpoint};

/// The sockets of a larger crowd would use up the kernel's memory for TCP.
const SIZE_MAX: usize = 1000;
/// One of this many in the crowd reads again.
const READER_ONE_IN: usize = 8;
/// They stay within the default `max_globs`.
const GLOBS_MAX: usize = 250;
/// For each of the soak's clients, in the one that never reads them.
const UNREAD_COPIES: usize = 10;

/// How many stall together, in a soak with this many regular clients.
pub fn size(clients: usize) -> usize {
    clients.min(SIZE_MAX)
}

fn readers(clients: usize) -> usize {
    size(clients).div_ceil(READER_ONE_IN)
}

/// Those of the clients that read.
pub fn roles(clients: usize) -> impl Iterator<Item = Role> {
    let greedy = |policy, habit| Role {
        policy,
        habit,
        is_greedy: true,
        skips_quotes: false,
        is_on_leaf: false,
    };
    let crowd = [
        Role { skips_quotes: true, ..greedy(Policy::Conflate, Habit::Crowd) },
        greedy(Policy::Drop, Habit::Crowd),
        greedy(Policy::Disconnect, Habit::Crowd),
        greedy(Policy::Conflate, Habit::Crowd),
    ];
    let careless = [
        greedy(Policy::Drop, Habit::SlowReader),
        greedy(Policy::Drop, Habit::Copies(size(clients))),
        greedy(Policy::Drop, Habit::Group(clients)),
        Role { is_greedy: false, ..greedy(Policy::Drop, Habit::Globs(clients.min(GLOBS_MAX))) },
    ];
    crowd.into_iter().cycle().take(readers(clients)).chain(careless)
}

/// Whether a client of this kind takes its slot in this round, if the slot is empty.
pub fn joins(habit: Habit, round: u64) -> bool {
    match habit {
        Habit::Regular => true,
        Habit::Crowd | Habit::SlowReader => timeline::phase(round) == CROWD.start,
        _ => timeline::phase(round) == CARELESS.start,
    }
}

pub fn next_action(client: &SoakClient, round: u64, rng: &mut Rng) -> Action {
    let (habit, phase) = (client.role.habit, timeline::phase(round));
    let stalls = matches!(habit, Habit::Crowd | Habit::SlowReader);
    // It then has a few rounds in which it must lose nothing more.
    let rounds_max = CROWD.end - CROWD.start - 4;
    match client.stalled_until {
        _ if phase == if stalls { CROWD.end } else { CARELESS.end } => Action::Leave,
        Some(until) if until <= round => Action::Wake,
        Some(_) if habit == Habit::SlowReader => Action::ReadOnce,
        None if stalls && phase == CROWD.start + 1 => Action::Stall {
            rounds: if habit == Habit::Crowd { rng.u64(1..=rounds_max) } else { rounds_max },
        },
        _ => Action::Nothing,
    }
}

/// The clients that leave without ever having read, and so need no model.
pub struct NonReaders {
    /// The soak's size.
    clients: usize,
    crowd: Vec<Client>,
    careless: Option<Client>,
    pub connections: u64,
}

impl NonReaders {
    pub fn new(clients: usize) -> Self {
        Self { clients, crowd: Vec::new(), careless: None, connections: 0 }
    }

    pub fn act(&mut self, round: u64, hub: &Endpoint) -> Result<()> {
        let phase = timeline::phase(round);
        if phase == CROWD.start {
            let policies = [Policy::Drop, Policy::Conflate, Policy::Disconnect].into_iter().cycle();
            for policy in policies.take(size(self.clients) - readers(self.clients)) {
                let connection = self.connect(hub, policy, &Filter::everything().text, 1)?;
                self.crowd.push(connection);
            }
        } else if phase == CARELESS.start {
            let copies = UNREAD_COPIES * self.clients;
            self.careless = Some(self.connect(hub, Policy::Drop, ">", copies)?);
        } else if phase == CARELESS.end {
            self.careless = None;
        } else if phase == CROWD.end {
            self.leave();
        }
        Ok(())
    }

    pub fn leave(&mut self) {
        (self.crowd, self.careless) = (Vec::new(), None);
    }

    /// The hub may have closed some of them.
    pub fn present(&self) -> u64 {
        self.crowd.iter().chain(&self.careless).count() as u64
    }

    fn connect(
        &mut self,
        hub: &Endpoint,
        policy: Policy,
        subject: &str,
        copies: usize,
    ) -> Result<Client> {
        self.connections += 1;
        let name = format!("soak-non-reader-{}", self.connections);
        let mut connection = client::connect_with_policy(hub, &name, policy)?;
        (1..=copies as u64).try_for_each(|sid| connection.subscribe(subject.as_bytes(), sid))?;
        wait::flush(&mut connection)?;
        Ok(connection)
    }
}
