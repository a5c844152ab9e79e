//! The event loop of an agent that shakes hands: its ports, and the connections that it has yet to
//! admit or refuse.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::{Events, Interest, Poll, Token, Waker};

use super::{Listener, Peer, Transport};
use crate::sys::{descriptors, tcp};

/// A connection's token is its id, which starts at 1.
const LISTENER: Token = Token(0);
const WAKER: Token = Token(usize::MAX);
const TURN_ACCEPTS_MAX: usize = 64;
/// How long connections are left waiting in the kernel, when there is no room or no descriptor.
const ACCEPT_RETRY_AFTER: Duration = Duration::from_millis(100);
/// How long a refused connection's socket stays open, and how many do.
const LINGER: Duration = Duration::from_secs(1);
const LINGERING_MAX: usize = 32;

/// Holds a `T` and a deadline for each connection. The agent removes one to work on it, and inserts
/// it again unless its handshake is over.
pub(crate) struct PendingSet<T> {
    poll: Poll,
    events: Events,
    pub(crate) waker: Arc<Waker>,
    listeners: Vec<Listener>,
    /// With this many connections, no more are accepted.
    capacity: usize,
    connections: HashMap<u64, (Instant, T)>,
    deadlines: BTreeSet<(Instant, u64)>,
    /// Refused connections, each with the time at which it is closed.
    lingering: VecDeque<(Instant, Transport)>,
    ready: Vec<u64>,
    last_id: u64,
    turn_accepts: usize,
    accept_again: Option<Duration>,
}

pub(crate) struct Accepted {
    /// Its place among the listeners.
    pub(crate) listener: usize,
    pub(crate) transport: Transport,
    pub(crate) peer: Peer,
}

impl<T> PendingSet<T> {
    pub(crate) fn new(mut listeners: Vec<Listener>, capacity: usize) -> io::Result<Self> {
        let poll = Poll::new()?;
        for listener in &mut listeners {
            poll.registry().register(listener.source(), LISTENER, Interest::READABLE)?;
        }
        Ok(Self {
            waker: Arc::new(Waker::new(poll.registry(), WAKER)?),
            poll,
            events: Events::with_capacity(256),
            listeners,
            capacity,
            connections: HashMap::new(),
            deadlines: BTreeSet::new(),
            lingering: VecDeque::new(),
            ready: Vec::new(),
            last_id: 0,
            turn_accepts: 0,
            accept_again: None,
        })
    }

    /// Call in every turn, until it gives no connection. After an error, which means that
    /// descriptors have run out, a later turn comes by itself.
    pub(crate) fn accept(&mut self) -> io::Result<Option<Accepted>> {
        let is_full = self.connections.len() >= self.capacity;
        if is_full || self.turn_accepts == TURN_ACCEPTS_MAX {
            self.accept_again = Some(if is_full { ACCEPT_RETRY_AFTER } else { Duration::ZERO });
            return Ok(None);
        }
        self.turn_accepts += 1;
        for step in 0..self.listeners.len() {
            // Each is first in turn, so that a crowd at one port does not shut another.
            let listener = (self.last_id as usize + step) % self.listeners.len();
            match self.listeners[listener].accept() {
                Ok((transport, peer)) => return Ok(Some(Accepted { listener, transport, peer })),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {
                    self.accept_again = Some(Duration::ZERO);
                }
                Err(error) => {
                    self.accept_again = Some(ACCEPT_RETRY_AFTER);
                    return Err(error);
                }
            }
        }
        Ok(None)
    }

    /// Sets up a new socket, and gives it an id that is never used again.
    pub(crate) fn register(&mut self, transport: &mut Transport) -> io::Result<u64> {
        if !transport.is_local() {
            tcp::prepare(&transport.stream)?;
        }
        self.last_id += 1;
        let (token, both) = (Token(self.last_id as usize), Interest::READABLE | Interest::WRITABLE);
        self.poll.registry().register(&mut transport.stream, token, both)?;
        Ok(self.last_id)
    }

    /// For a socket that goes on to a worker.
    pub(crate) fn deregister(&self, transport: &mut Transport) {
        _ = self.poll.registry().deregister(&mut transport.stream);
    }

    /// Ends a connection, so that the peer can still read why.
    ///
    /// A closed socket would answer the peer's next line with a reset, and some libraries then
    /// report that instead of the reply. So it stays open for a moment, if descriptors allow.
    pub(crate) fn refuse(&mut self, mut transport: Transport, reply: &[u8]) {
        _ = transport.write_lines(reply);
        transport.end_output();
        if descriptors::spare_after(&transport.stream) < 2 * LINGERING_MAX as u64 {
            return transport.finish(&mut [0; 4096]);
        }
        self.deregister(&mut transport);
        self.lingering.push_back((Instant::now() + LINGER, transport));
        self.close_lingering();
    }

    fn close_lingering(&mut self) {
        let now = Instant::now();
        while self.lingering.len() > LINGERING_MAX
            || self.lingering.front().is_some_and(|(until, _)| *until <= now)
        {
            let Some((_, mut transport)) = self.lingering.pop_front() else { return };
            transport.finish(&mut [0; 4096]);
        }
    }

    pub(crate) fn insert(&mut self, id: u64, deadline: Instant, connection: T) {
        self.deadlines.insert((deadline, id));
        self.connections.insert(id, (deadline, connection));
    }

    pub(crate) fn remove(&mut self, id: u64) -> Option<T> {
        let (deadline, connection) = self.connections.remove(&id)?;
        self.deadlines.remove(&(deadline, id));
        Some(connection)
    }

    pub(crate) fn ids(&self) -> Vec<u64> {
        self.connections.keys().copied().collect()
    }

    pub(crate) fn connections(&self) -> impl Iterator<Item = &T> {
        self.connections.values().map(|(_, connection)| connection)
    }

    /// Those that may have input. Some may have been removed since.
    pub(crate) fn take_ready(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.ready)
    }

    /// The poll reports only new input, so one that was not read to its end needs this.
    pub(crate) fn read_again(&mut self, id: u64) {
        self.ready.push(id);
    }

    pub(crate) fn first_expired(&self, now: Instant) -> Option<u64> {
        self.deadlines.first().filter(|(deadline, _)| *deadline <= now).map(|&(_, id)| id)
    }

    /// Ends a turn. Sleeps until there is work here, or for the agent's own `timeout`.
    pub(crate) fn wait(&mut self, timeout: Option<Duration>) {
        self.close_lingering();
        let read_again = (!self.ready.is_empty()).then_some(Duration::ZERO);
        let first_deadline = self.deadlines.first().map(|&(deadline, _)| deadline);
        let first_close = self.lingering.front().map(|&(until, _)| until);
        let due = first_deadline.into_iter().chain(first_close).min();
        let expiry = due.map(|at| at.saturating_duration_since(Instant::now()));
        let timeouts = [timeout, read_again, expiry, self.accept_again.take()];
        // With a live poll and room for events, the only error is an interrupting signal.
        _ = self.poll.poll(&mut self.events, timeouts.into_iter().flatten().min());
        self.ready.extend(self.events.iter().map(|event| event.token().0 as u64));
        self.turn_accepts = 0;
    }
}
