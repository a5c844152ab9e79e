//! The agent at the client ports and the local socket. It accepts, shakes hands and authenticates,
//! so that a worker never meets a stranger, and a storm of connections delays no feed and no
//! subscription.

mod opening;
mod pending;

use std::io;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use mio::Waker;
use mio::net::TcpListener;
pub(crate) use pending::PendingConnection;
use pending::{Rejection, State};

use super::{Refused, RefusedCounters, ServerInfo};
use crate::auth::{
    Authenticator, Identity, Listener, Outcome, PasswordChecker, Security, SharedSecurity,
    THROTTLED,
};
use crate::mailbox::Mailbox;
use crate::nats::{self, Hello, SizeLimits, Violation};
use crate::net::{self, ConnectionLimit, Peer, PendingSet, Progress, Transport};
use crate::ring::{Fabric, Segments};
use crate::supervisor::{Phase, Supervisor};
use crate::sys::shared::MemoryFile;

/// How long a pending connection may wait for its turn at bcrypt.
const PASSWORD_WAIT_MAX: Duration = Duration::from_secs(30);

/// What the acceptor is handed.
pub(crate) struct Context {
    pub limits: SizeLimits,
    pub tls_timeout: Duration,
    pub connect_timeout: Duration,
    pub connection_limit: ConnectionLimit,
    pub server: Arc<ServerInfo>,
    pub security: SharedSecurity,
    pub refused: Arc<RefusedCounters>,
    pub fabric: Arc<Fabric>,
    /// What shows local clients that the server lives, if it has a socket for them.
    pub liveness: Option<MemoryFile>,
    /// Takes each connection that has said who it is.
    pub control: Mailbox<(Box<PendingConnection>, Identity)>,
    pub supervisor: Supervisor,
}

pub(crate) struct Acceptor {
    context: Context,
    pending: PendingSet<PendingConnection>,
    /// Its place among the listeners.
    websocket_listener: Option<usize>,
    authenticator: Authenticator,
    /// That of the settings which every pending connection has been held against.
    generation: u64,
    is_out_of_descriptors: bool,
}

impl Acceptor {
    /// The waker makes the acceptor look at a reload's new settings.
    pub(crate) fn new(
        context: Context,
        mut listeners: Vec<net::Listener>,
        websocket_port: Option<TcpListener>,
    ) -> io::Result<(Self, PasswordChecker, Arc<Waker>)> {
        let websocket_listener = websocket_port.is_some().then_some(listeners.len());
        listeners.extend(websocket_port.map(net::Listener::Tcp));
        // The limit on connections bounds these too.
        let pending = PendingSet::new(listeners, usize::MAX)?;
        let waker = Arc::clone(&pending.waker);
        context.supervisor.wake_on_phase(&waker);
        let (authenticator, checker) = Authenticator::new(Arc::clone(&waker), usize::MAX);
        let acceptor = Self {
            context,
            pending,
            websocket_listener,
            authenticator,
            generation: 0,
            is_out_of_descriptors: false,
        };
        Ok((acceptor, checker, waker))
    }

    pub(crate) fn run(mut self) {
        while !self.context.supervisor.has_reached(Phase::LameDuck) {
            self.run_once();
            self.pending.wait(self.authenticator.timeout(Instant::now()));
        }
    }

    fn run_once(&mut self) {
        let turn_lock = Arc::clone(&self.context.security.load().turn_lock);
        let _turn = turn_lock.read().unwrap_or_else(PoisonError::into_inner);
        let security = self.context.security.load_full();
        self.follow_reload(&security);
        self.authenticator.run_once(&security, Instant::now());
        for id in self.pending.take_ready() {
            self.step(id, Self::advance);
        }
        while let Some((id, outcome)) = self.authenticator.next_outcome() {
            self.step(id, |this, connection| {
                let identity = conclude(connection, outcome, &security)?;
                this.share_memory(connection).map(|()| identity)
            });
        }
        let now = Instant::now();
        while let Some(id) = self.pending.first_expired(now) {
            self.step(id, |_, connection| Err(connection.timed_out(&security)));
        }
        let error = self.accept().err();
        let is_known = std::mem::replace(&mut self.is_out_of_descriptors, error.is_some());
        if let Some(error) = error.filter(|_| !is_known) {
            tracing::warn!(%error, "cannot accept connections for now; raise the limit on open files");
        }
    }

    /// Credentials and certificates are judged when they have arrived.
    fn follow_reload(&mut self, security: &Security) {
        if std::mem::replace(&mut self.generation, security.generation) == security.generation {
            return;
        }
        for id in self.pending.ids() {
            self.step(id, |_, connection| {
                let admission = connection.admission();
                security.review_encryption(&admission)?;
                security.review_page(&admission)?;
                Ok(None)
            });
        }
    }

    fn accept(&mut self) -> io::Result<()> {
        while let Some(accepted) = self.pending.accept()? {
            // If that fails, the peer has gone already.
            _ = self.open(accepted);
        }
        Ok(())
    }

    fn keep(&mut self, connection: PendingConnection) {
        self.pending.insert(connection.id, connection.deadline, connection);
    }

    /// Applies `act` to a pending connection that is still here, and then keeps, admits or rejects it.
    fn step(
        &mut self,
        id: u64,
        act: impl FnOnce(&mut Self, &mut PendingConnection) -> Result<Option<Identity>, Rejection>,
    ) {
        let Some(mut connection) = self.pending.remove(id) else { return };
        match act(self, &mut connection) {
            Ok(None) => self.keep(connection),
            Ok(Some(identity)) => {
                self.pending.deregister(&mut connection.transport);
                self.context.control.send((Box::new(connection), identity));
            }
            Err(rejection) => {
                drop(connection.permit);
                self.reject(
                    connection.transport,
                    connection.peer,
                    Some(&connection.hello),
                    rejection,
                );
            }
        }
    }

    fn advance(
        &mut self,
        connection: &mut PendingConnection,
    ) -> Result<Option<Identity>, Rejection> {
        let limits = self.context.limits;
        if let State::Password { .. } = connection.state {
            // Otherwise clients that time out and retry would keep the queue full of the departed.
            let yields_turn = self.authenticator.waiting() > 1 && connection.has_given_up(limits);
            return if yields_turn { Err(Rejection::Gone) } else { Ok(None) };
        }
        if let State::TlsHandshake = connection.state
            && !self.shake_hands(connection)?
        {
            return Ok(None);
        }
        let progress = connection.read(limits)?;
        match progress {
            Progress::Line => {}
            Progress::Waiting => return Ok(None),
            Progress::Interrupted => {
                self.pending.read_again(connection.id);
                return Ok(None);
            }
        }
        if let State::Upgrade = connection.state {
            self.pending.read_again(connection.id);
            return self.upgrade(connection).map(|()| None);
        }
        let security = self.context.security.load();
        connection.parse_hello(limits, &security)?;
        let source = (connection.peer.address().ip(), Listener::Client);
        let _pending =
            self.authenticator.submit(connection.id, source, connection.login(), &security);
        connection.state = State::Password { _pending };
        connection.deadline = Instant::now() + PASSWORD_WAIT_MAX;
        // An end that came with the data gets no event of its own.
        self.pending.read_again(connection.id);
        Ok(None)
    }

    /// Gives a client that has been admitted its segment, if it has asked for one.
    fn share_memory(&self, connection: &mut PendingConnection) -> Result<(), Rejection> {
        let is_wanted =
            connection.transport.is_local() && connection.hello.labelcast_shm == Some(true);
        let Some(liveness) = self.context.liveness.as_ref().filter(|_| is_wanted) else {
            return Ok(());
        };
        // The next read is what says that it has mapped its cursors.
        if !connection.rest().is_empty() {
            let detail = "it asked for shared memory, and sent more before it had the +OK";
            return Err(Rejection::new(
                Refused::Protocol,
                Violation::UnknownOperation.reply(),
                detail,
            ));
        }
        let shared = Segments::open(&self.context.fabric).and_then(|segment| {
            segment.map(|segment| connection.transport.share(segment, liveness)).transpose()
        });
        let detail = match shared {
            Ok(Some(())) => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Err(Rejection::Gone),
            Ok(None) => "local_total_buffer is used up; raise it, or lower local_buffer".to_owned(),
            Err(error) => format!(
                "cannot share memory: {error}; raise the limits on open files and on memory"
            ),
        };
        Err(Rejection::new(Refused::Limit, nats::TOO_MANY_CONNECTIONS, detail))
    }

    fn reject(
        &mut self,
        transport: Transport,
        peer: Peer,
        hello: Option<&Hello>,
        rejection: Rejection,
    ) {
        let Rejection::Refused { reason, reply, detail } = rejection else { return };
        self.context.refused[reason as usize].add(1);
        let name = hello.and_then(|hello| hello.name.as_deref());
        // Only a user who exists: someone who mixes the fields up puts a secret there.
        let exists =
            |user: &&str| self.context.security.load().access.permissions_of(user).is_some();
        let user = hello.and_then(|hello| hello.user.as_deref()).filter(exists);
        tracing::warn!(%peer, name, user, "refused a connection: {detail}");
        self.pending.refuse(transport, &reply);
    }
}

fn conclude(
    connection: &PendingConnection,
    outcome: Outcome,
    security: &Security,
) -> Result<Option<Identity>, Rejection> {
    match outcome {
        Outcome::Admitted(identity) => {
            if connection.generation != security.generation {
                security.review_certificate(&connection.admission())?;
            }
            Ok(Some(identity))
        }
        Outcome::Refused => Err(Rejection::unauthorised(
            "its credentials are missing or wrong; give it the token, or a user's name and password",
        )),
        // Libraries try again after this error, as they should.
        Outcome::Throttled => {
            Err(Rejection::new(Refused::Authentication, nats::AUTHENTICATION_TIMEOUT, THROTTLED))
        }
    }
}
