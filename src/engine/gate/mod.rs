//! The agent at the client port. It accepts, shakes hands and authenticates, so that a worker
//! never meets a stranger, and a storm of connections delays no feed and no subscription.

mod passwords;
mod visitor;

use std::collections::{BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};
pub(super) use passwords::{PasswordChecker, Passwords};
pub(super) use visitor::Visitor;
use visitor::{Progress, Rejection, Stage, say};

use super::mail::Command;
use super::shared::{Phase, Shared};
use super::transport::Transport;
use crate::client::{Decision, Identity};
use crate::monitor::Refused;
use crate::nats::{self, Hello};
use crate::sys::{descriptors, tcp};

/// A visitor's token is its id, which starts at 1.
const LISTENER: Token = Token(0);
const WAKER: Token = Token(usize::MAX);
const TURN_ACCEPTS_MAX: usize = 64;
/// How long to leave waiting connections alone after running out of descriptors.
const ACCEPT_RETRY_AFTER: Duration = Duration::from_millis(100);
/// Clients may not have the last descriptors, which the monitor and a reload need.
const DESCRIPTORS_KEPT: u64 = 16;
/// How long a visitor may wait for its turn at bcrypt.
const PASSWORD_WAIT_MAX: Duration = Duration::from_secs(30);

pub(super) struct Gate {
    shared: Arc<Shared>,
    poll: Poll,
    listener: TcpListener,
    visitors: HashMap<u64, Visitor>,
    deadlines: BTreeSet<(Instant, u64)>,
    to_read: Vec<u64>,
    passwords: Passwords,
    last_id: u64,
    is_out_of_descriptors: bool,
}

impl Gate {
    /// The waker makes the gate look at the engine's phase.
    pub(super) fn new(
        shared: Arc<Shared>,
        mut listener: TcpListener,
    ) -> io::Result<(Self, PasswordChecker, Arc<Waker>)> {
        let poll = Poll::new()?;
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        let waker = Arc::new(Waker::new(poll.registry(), WAKER)?);
        let (passwords, checker) = Passwords::new(Arc::clone(&waker));
        let gate = Self {
            shared,
            poll,
            listener,
            visitors: HashMap::new(),
            deadlines: BTreeSet::new(),
            to_read: Vec::new(),
            passwords,
            last_id: 0,
            is_out_of_descriptors: false,
        };
        Ok((gate, checker, waker))
    }

    pub(super) fn run(mut self) {
        let mut events = Events::with_capacity(256);
        while !self.shared.has_reached(Phase::LameDuck) {
            let timeout = self.run_once();
            // With a live poll and room for events, the only error is an interrupting signal.
            _ = self.poll.poll(&mut events, timeout);
            self.to_read.extend(events.iter().map(|event| event.token().0 as u64));
        }
    }

    /// Returns how soon it must run again, even without an event.
    fn run_once(&mut self) -> Option<Duration> {
        for id in std::mem::take(&mut self.to_read) {
            self.step(id, Self::advance);
        }
        while let Some((id, is_right)) = self.passwords.next_verdict() {
            // A right password is now remembered, unless a reload has changed it meanwhile.
            self.step(id, |gate, visitor| {
                if is_right { gate.authenticate(visitor) } else { Err(wrong_credentials()) }
            });
        }
        let now = Instant::now();
        while let Some(&(_, id)) = self.deadlines.first().filter(|first| first.0 <= now) {
            self.step(id, |gate, visitor| Err(visitor.timed_out(&gate.shared.security.load())));
        }
        let accept_again = self.accept();
        let read_again = (!self.to_read.is_empty()).then_some(Duration::ZERO);
        let expiry = self.deadlines.first().map(|first| first.0.saturating_duration_since(now));
        [accept_again, read_again, expiry].into_iter().flatten().min()
    }

    fn accept(&mut self) -> Option<Duration> {
        for _ in 0..TURN_ACCEPTS_MAX {
            match self.listener.accept() {
                // If greeting fails, the peer has gone already.
                Ok((stream, peer)) => _ = self.greet(stream, peer),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.is_out_of_descriptors = false;
                    return None;
                }
                Err(error) => {
                    if !std::mem::replace(&mut self.is_out_of_descriptors, true) {
                        tracing::warn!(%error, "cannot accept connections for now; raise the limit on open files");
                    }
                    return Some(ACCEPT_RETRY_AFTER);
                }
            }
        }
        Some(Duration::ZERO)
    }

    fn greet(&mut self, stream: TcpStream, peer: SocketAddr) -> io::Result<()> {
        tcp::prepare(&stream)?;
        self.last_id += 1;
        let (id, mut transport) = (self.last_id, Transport::new(stream));
        let security = self.shared.security.load();
        let urls = self.shared.client_urls.load_full();
        say(&mut transport, &self.shared.info(&security, id, peer.ip()).line())?;
        let ticket = match descriptors::spare_after(&transport.stream) {
            ..DESCRIPTORS_KEPT => Err("few descriptors are left; raise the limit on open files"),
            _ => self.shared.tickets.take().ok_or("max_connections is reached; raise it"),
        };
        let ticket = match ticket {
            Ok(ticket) => ticket,
            Err(detail) => {
                let rejection = Rejection::new(Refused::Limit, nats::TOO_MANY_CONNECTIONS, detail);
                self.turn_away(transport, peer, None, rejection);
                return Ok(());
            }
        };
        security.protect(&mut transport)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut transport.stream, Token(id as usize), interest)?;
        let (stage, patience) = match security.requires_tls {
            true => (Stage::Handshake, self.shared.config.tls_timeout),
            false => (Stage::Connect, self.shared.config.connect_timeout),
        };
        let (deadline, is_encrypted) = (Instant::now() + patience, security.requires_tls);
        let (input, hello) = (Vec::new(), Hello::default());
        self.keep(Visitor {
            transport,
            ticket,
            id,
            peer,
            is_encrypted,
            input,
            hello,
            urls,
            stage,
            deadline,
        });
        Ok(())
    }

    fn keep(&mut self, visitor: Visitor) {
        self.deadlines.insert((visitor.deadline, visitor.id));
        self.visitors.insert(visitor.id, visitor);
    }

    /// Applies `act` to a visitor that is still here, and then keeps, admits or rejects it.
    fn step(
        &mut self,
        id: u64,
        act: impl FnOnce(&mut Self, &mut Visitor) -> Result<Option<Identity>, Rejection>,
    ) {
        let Some(mut visitor) = self.visitors.remove(&id) else { return };
        self.deadlines.remove(&(visitor.deadline, id));
        match act(self, &mut visitor) {
            Ok(None) => self.keep(visitor),
            Ok(Some(identity)) => {
                _ = self.poll.registry().deregister(&mut visitor.transport.stream);
                self.shared.send(Command::Admit { visitor: Box::new(visitor), identity });
            }
            Err(rejection) => {
                drop(visitor.ticket);
                self.turn_away(visitor.transport, visitor.peer, Some(&visitor.hello), rejection);
            }
        }
    }

    fn advance(&mut self, visitor: &mut Visitor) -> Result<Option<Identity>, Rejection> {
        let limits = self.shared.config.size_limits();
        if let Stage::Password { .. } = visitor.stage {
            // Otherwise clients that time out and retry would keep the queue full of the departed.
            let yields_turn = self.passwords.waiting() > 1 && visitor.has_given_up(limits);
            return if yields_turn { Err(Rejection::Gone) } else { Ok(None) };
        }
        let progress = visitor.read(limits)?;
        if matches!(visitor.stage, Stage::Handshake) && !visitor.transport.is_handshaking() {
            visitor.stage = Stage::Connect;
            visitor.deadline = Instant::now() + self.shared.config.connect_timeout;
        }
        match progress {
            Progress::FirstLine => {}
            Progress::Waiting => return Ok(None),
            Progress::Interrupted => {
                self.to_read.push(visitor.id);
                return Ok(None);
            }
        }
        visitor.parse_hello(limits, &self.shared.security.load())?;
        self.authenticate(visitor)
    }

    fn authenticate(&mut self, visitor: &mut Visitor) -> Result<Option<Identity>, Rejection> {
        match self.shared.security.load().access.decide(&visitor.hello) {
            Decision::Admit(identity) => Ok(Some(identity)),
            Decision::Refuse => Err(wrong_credentials()),
            Decision::Check(check) => {
                visitor.stage =
                    Stage::Password { _wanted: self.passwords.check(visitor.id, check) };
                visitor.deadline = Instant::now() + PASSWORD_WAIT_MAX;
                // An end that came with the data gets no event of its own.
                self.to_read.push(visitor.id);
                Ok(None)
            }
        }
    }

    fn turn_away(
        &self,
        mut transport: Transport,
        peer: SocketAddr,
        hello: Option<&Hello>,
        rejection: Rejection,
    ) {
        let Rejection::Refused { reason, reply, detail } = rejection else { return };
        self.shared.stats.refused[reason as usize].add(1);
        // Not the user: someone who mixes the fields up puts a secret there.
        let name = hello.and_then(|hello| hello.name.as_deref());
        tracing::warn!(%peer, name, "refused a connection: {detail}");
        _ = say(&mut transport, reply);
        transport.finish(&mut [0; 4096]);
    }
}

fn wrong_credentials() -> Rejection {
    Rejection::unauthorised("its credentials are missing or wrong")
}
