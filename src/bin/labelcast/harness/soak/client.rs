//! One of the clients: a connection, and the model that it is held to.

use std::fmt;

use anyhow::{Result, ensure};
use fastrand::Rng;
use labelcast::tooling::load::policy::Policy;
use labelcast::tooling::load::poller::exchange;
use mio::event::Event;
use socket2::SockRef;

use super::labels::Filter;
use super::model::ClientModel;
use super::traffic::{Burst, Traffic};
use super::wait;
use crate::client::{Client, Endpoint, Error, Message, Wait};

const LOSS_SID: u64 = 0;
const QUEUE_SID: u64 = 1;
/// The subject of the response queue. Answers are never routed, so all clients can share it.
const QUEUE: &[u8] = b"_INBOX.soak";
/// The members of the queue group have the sids from here up. The model takes them for one.
const GROUP_SID: u64 = 1 << 32;
const SUBSCRIPTIONS_MAX: usize = 5;
const TAGGED_PATTERNS_MAX: usize = 4;
/// Left to itself, the kernel may grow a socket's buffer until it hides a whole stall.
const SOCKET_BUFFER_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Habit {
    /// It changes, stalls and leaves at random.
    Regular,
    /// It stalls with the crowd, and reads again later.
    Crowd,
    /// It reads a small part of each round.
    SlowReader,
    /// It has this many subscriptions to everything, which is more than it can keep up with.
    Copies(usize),
    /// It holds all the members of a queue group.
    Group(usize),
    /// It has this many globs that match nothing.
    Globs(usize),
}

/// What kind of client a slot is for. Each client that takes the slot is of that kind.
#[derive(Clone, Copy, Debug)]
pub struct Role {
    pub policy: Policy,
    pub habit: Habit,
    /// It subscribes to everything, so that a stall can fill its buffer.
    pub is_greedy: bool,
    /// It is greedy for trades alone, of which conflation has room for every label.
    pub skips_quotes: bool,
    pub is_on_leaf: bool,
}

pub struct SoakClient {
    name: String,
    pub role: Role,
    pub connection: Client,
    pub model: ClientModel,
    /// The round in which it reads again, while it is stalled.
    pub stalled_until: Option<u64>,
    /// Whether a change awaits its PONG.
    pub is_changing: bool,
    /// Of its plain subscriptions.
    sids: Vec<u64>,
    last_sid: u64,
    newest_tagged: Option<Filter>,
}

/// How reading ended.
#[derive(PartialEq)]
pub enum ConnectionState {
    Open,
    /// The server closed it for being slow, as its policy allows.
    Closed,
}

/// The choice of policy is only queued.
pub fn connect_with_policy(server: &Endpoint, name: &str, policy: Policy) -> Result<Client> {
    let mut connection = wait::connect(server, name)?;
    if let Some(subject) = policy.subject() {
        connection.subscribe(subject.as_bytes(), LOSS_SID)?;
    }
    Ok(connection)
}

impl SoakClient {
    /// Returns once its policy is in force. It has no pattern yet.
    pub fn connect(name: String, role: Role, server: &Endpoint) -> Result<Self> {
        let mut connection = connect_with_policy(server, &name, role.policy)?;
        // The kernel drops what overshoots a fixed buffer, and TCP then backs off for as long as the
        // stall has lasted. Each of a crowd that woke would so double the others' stalls. Their
        // buffers stay small anyway, since they stall before they have read much.
        if role.habit != Habit::Crowd {
            SockRef::from(&connection).set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
        }
        connection.subscribe(QUEUE, QUEUE_SID)?;
        wait::flush(&mut connection)?;
        connection.set_wait(Wait::Never)?;
        let hears_gaps = role.policy != Policy::Disconnect;
        Ok(Self {
            name,
            role,
            connection,
            model: ClientModel::new(hears_gaps, role.policy == Policy::Conflate),
            stalled_until: None,
            is_changing: false,
            sids: Vec::new(),
            last_sid: QUEUE_SID,
            newest_tagged: None,
        })
    }

    /// Queues some changes to its subscriptions and a PING. Returns how many changes.
    pub fn change(&mut self, rng: &mut Rng) -> Result<u64> {
        let changes = match self.role.habit {
            Habit::Regular | Habit::Crowd | Habit::SlowReader => self.change_at_random(rng)?,
            Habit::Copies(count) => self.subscribe_to_each(count, |_| Filter::everything())?,
            Habit::Globs(count) => self.subscribe_to_each(count, Filter::unanchored)?,
            Habit::Group(members) => self.join_group(members as u64)?,
        };
        self.connection.ping();
        self.is_changing = true;
        Ok(changes)
    }

    fn change_at_random(&mut self, rng: &mut Rng) -> Result<u64> {
        let Role { is_greedy, skips_quotes, is_on_leaf, .. } = self.role;
        let mut changes = 0;
        if !self.sids.is_empty() && rng.bool() {
            let sid = self.sids.swap_remove(rng.usize(..self.sids.len()));
            self.connection.unsubscribe(sid);
            self.model.begin_change(sid, Vec::new());
            changes += 1;
        }
        while self.sids.is_empty()
            || !is_greedy && self.sids.len() < SUBSCRIPTIONS_MAX && rng.bool()
        {
            self.subscribe(match (is_greedy, skips_quotes) {
                (true, true) => Filter::trades(),
                (true, false) => Filter::everything(),
                (false, _) => Filter::narrow(is_on_leaf, rng),
            })?;
            changes += 1;
        }
        if !is_greedy && rng.bool() {
            let count = rng.usize(..=TAGGED_PATTERNS_MAX);
            self.set((0..count).map(|_| Filter::narrow(is_on_leaf, rng)).collect())?;
            changes += 1;
        }
        Ok(changes)
    }

    pub fn expect(&mut self, burst: &Burst) {
        self.model.is_behind |= matches!(self.role.habit, Habit::Copies(_));
        self.model.expect(burst);
    }

    /// Only a greedy client can fill its buffer. The others must lose nothing, stalled or not.
    pub fn stall(&mut self, until_round: u64) {
        self.stalled_until = Some(until_round);
        self.model.is_behind = self.role.is_greedy;
    }

    fn subscribe(&mut self, filter: Filter) -> Result<()> {
        self.last_sid += 1;
        let prefix = if filter.is_plain { "" } else { "$LC.match." };
        self.connection.subscribe([prefix, &filter.text].concat().as_bytes(), self.last_sid)?;
        self.sids.push(self.last_sid);
        self.model.begin_change(self.last_sid, vec![filter]);
        Ok(())
    }

    fn subscribe_to_each(&mut self, count: usize, filter: fn(usize) -> Filter) -> Result<u64> {
        (0..count).try_for_each(|number| self.subscribe(filter(number)))?;
        Ok(count as u64)
    }

    fn join_group(&mut self, members: u64) -> Result<u64> {
        let filter = Filter::everything();
        for sid in GROUP_SID..GROUP_SID + members {
            self.connection.subscribe_in_group(filter.text.as_bytes(), b"workers", sid)?;
        }
        self.model.begin_change(GROUP_SID, vec![filter]);
        Ok(members)
    }

    /// Replaces its tagged patterns. The newest stays for one more list, since `set` must neither
    /// miss nor repeat what both lists match.
    fn set(&mut self, mut filters: Vec<Filter>) -> Result<()> {
        let newest = filters.last().cloned();
        filters.extend(std::mem::replace(&mut self.newest_tagged, newest));
        let lines: Vec<_> = filters.iter().map(|filter| filter.text.as_str()).collect();
        self.connection.publish(b"$LC.set.soak", Some(QUEUE), lines.join("\n").as_bytes())?;
        self.model.begin_change(QUEUE_SID, filters);
        Ok(())
    }

    /// Reads and checks all that has come.
    pub fn read(&mut self, event: &Event, traffic: &Traffic) -> Result<ConnectionState> {
        let may_be_closed = self.role.policy == Policy::Disconnect && self.model.is_behind;
        let outcome = exchange(&mut self.connection, event, |message, _| {
            check(message, &mut self.model, traffic)
        });
        match outcome.as_ref().map_err(anyhow::Error::downcast_ref) {
            Err(Some(Error::Closed | Error::Io(_))) if may_be_closed => {
                return Ok(ConnectionState::Closed);
            }
            _ => outcome?,
        }
        if self.is_changing && !self.connection.awaits_pong() {
            self.is_changing = false;
            self.model.end_changes();
        }
        Ok(ConnectionState::Open)
    }

    /// Reads and checks what one read brings.
    pub fn read_once(&mut self, traffic: &Traffic) -> Result<()> {
        self.connection.receive()?;
        while let Some(message) = self.connection.next_message()? {
            check(&message, &mut self.model, traffic)?;
        }
        Ok(())
    }
}

fn check(message: &Message<'_>, model: &mut ClientModel, traffic: &Traffic) -> Result<()> {
    ensure!(message.headers.is_empty(), "it was told {}", message.headers.escape_ascii());
    if message.sid == LOSS_SID {
        model.accept_notice(message.payload)?;
    } else if message.label != QUEUE {
        let sent = traffic.recognise(message.label, message.payload)?;
        model.deliver(message.sid.min(GROUP_SID), sent)?;
    }
    Ok(())
}

impl fmt::Display for SoakClient {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Role { policy, habit, is_greedy, is_on_leaf, .. } = self.role;
        let server = if is_on_leaf { "leaf" } else { "hub" };
        let patterns = if is_greedy { "many labels" } else { "a few labels" };
        let pace = if self.model.is_behind { ", after a stall" } else { "" };
        write!(
            formatter,
            "client {} ({server}, {habit:?}, {patterns}, {policy:?}{pace})",
            self.name
        )
    }
}
