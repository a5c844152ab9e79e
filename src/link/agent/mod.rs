//! The agent that makes routes and leaf links. It accepts, dials, shakes hands and gossips, and
//! then hands each link to the control thread, which gives it to a worker like any connection.

mod dialler;
mod dialling;
mod info;
mod jetstream;
mod members;
mod pending;
mod reloads;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam::channel::Receiver;
use mio::Waker;
use mio::net::TcpListener;

use self::dialler::Dialler;
use self::jetstream::JetStreamWatch;
use self::members::Members;
use self::pending::PendingLink;
use super::handshake::LocalServer;
use super::interest::Peer;
use super::stats::{LinkKind, LinksStats};
use super::{Identity, LinkId, LinkSettings};
use crate::auth::{Admission, Authenticator, PasswordChecker, Port, SharedSecurity};
use crate::client::ServerInfo;
use crate::feed::FeedList;
use crate::mailbox::Mailbox;
use crate::nats::SizeLimits;
use crate::net::{ConnectionLimit, ConnectionPermit, Endpoint, PendingSet, Transport};
use crate::router::Permissions;
use crate::supervisor::{Phase, Supervisor};

/// With this many handshakes under way, further connections wait in the kernel.
const HANDSHAKES_MAX: usize = 512;
/// Of those, how many one peer may have waiting because it guessed too much.
const THROTTLED_PER_PEER_MAX: usize = 32;

type DiallerId = u64;

impl Port {
    fn dialled_kind(self) -> LinkKind {
        if self == Self::Cluster { LinkKind::Route } else { LinkKind::Hub }
    }
}

/// A link whose handshake is over.
pub(crate) struct NewLink {
    pub id: LinkId,
    pub transport: Transport,
    pub permit: ConnectionPermit,
    /// What the peer has sent since.
    pub input: Vec<u8>,
    pub peer: Peer,
    pub address: SocketAddr,
    pub peer_info: PeerInfo,
    pub identity: Identity,
}

/// What a peer has said of itself.
pub(crate) struct PeerInfo {
    pub server_id: String,
    pub server_name: String,
    pub cluster: String,
    pub version: String,
    pub takes_headers: bool,
    pub reads_requesters: bool,
    pub takes_positions: bool,
    pub feeds: Vec<u32>,
    pub payload_bytes_max: usize,
    pub is_dialled: bool,
    pub grants: Permissions,
}

/// To the agent.
pub(crate) enum LinkEvent {
    Info {
        id: LinkId,
        json: Box<[u8]>,
    },
    /// Its slot may still be in use. Nobody is to dial it again before any `pause` is over.
    Ended {
        id: LinkId,
        pause: Option<Duration>,
    },
    Resolved {
        dialler: DiallerId,
        addresses: io::Result<Vec<SocketAddr>>,
    },
}

/// To the control thread.
pub(crate) enum LinkCommand {
    Join {
        link: Box<NewLink>,
        admission: Arc<Admission>,
    },
    Send {
        id: LinkId,
        line: Vec<u8>,
    },
    Close {
        id: LinkId,
        cause: &'static str,
    },
    /// The cluster's addresses for clients have changed.
    Advertise,
}

/// What the agent is handed.
pub(crate) struct Context {
    pub settings: LinkSettings,
    pub limits: SizeLimits,
    pub connect_timeout: Duration,
    pub server: Arc<ServerInfo>,
    pub security: SharedSecurity,
    pub stats: Arc<LinksStats>,
    pub feeds: Arc<FeedList>,
    pub control: Mailbox<LinkCommand>,
    pub supervisor: Supervisor,
}

pub(crate) struct LinkAgent {
    context: Context,
    local: Arc<LocalServer>,
    /// In the order of the listeners.
    ports: Vec<(Port, SocketAddr)>,
    pending: PendingSet<PendingLink>,
    events: Receiver<LinkEvent>,
    pub(crate) mailbox: Mailbox<LinkEvent>,
    pub(crate) waker: Arc<Waker>,
    authenticator: Authenticator,
    /// That of the settings which every pending link has been held against.
    generation: u64,
    connection_limit: ConnectionLimit,
    diallers: BTreeMap<DiallerId, Dialler>,
    last_dialler_id: DiallerId,
    /// Each looks up one name, which blocks.
    resolvers: Vec<JoinHandle<()>>,
    members: Members,
    /// What handshakes have said of the feeds since the last reload.
    feed_keys: Vec<u32>,
    jetstream: JetStreamWatch,
    /// Where the cluster's other members accept leaves.
    leaf_urls: BTreeSet<String>,
}

impl LinkAgent {
    pub(crate) fn new(
        context: Context,
        listeners: impl IntoIterator<Item = (Port, TcpListener)>,
    ) -> io::Result<(Self, PasswordChecker)> {
        let (mut ports, mut sockets) = (Vec::new(), Vec::new());
        for (port, listener) in listeners {
            ports.push((port, listener.local_addr()?));
            sockets.push(crate::net::Listener::Tcp(listener));
        }
        let pending = PendingSet::new(sockets, HANDSHAKES_MAX)?;
        let waker = Arc::clone(&pending.waker);
        let (authenticator, checker) =
            Authenticator::new(Arc::clone(&waker), THROTTLED_PER_PEER_MAX);
        let (mailbox, events) = Mailbox::with_waker(&waker);
        context.supervisor.wake_on_phase(&waker);
        let config = &context.settings;
        let configured = |port| move |url: &Endpoint| Dialler::configured(port, url.clone());
        let routes = config.cluster.dial.iter().map(configured(Port::Cluster));
        let hubs = config.leaf.dial.iter().map(configured(Port::Leaf));
        let diallers: BTreeMap<_, _> = (1..).zip(routes.chain(hubs)).collect();
        let agent = Self {
            local: Arc::new(LocalServer {
                id: context.server.id.clone(),
                name: context.server.name.clone(),
                cluster: config.cluster_name().to_owned(),
                link_payload_bytes: context.limits.payload_bytes,
                feeds: Arc::clone(&context.feeds),
            }),
            ports,
            pending,
            events,
            mailbox,
            waker,
            authenticator,
            generation: 0,
            connection_limit: ConnectionLimit::new(config.max_links),
            last_dialler_id: diallers.len() as u64,
            diallers,
            resolvers: Vec::new(),
            members: Members::default(),
            feed_keys: Vec::new(),
            jetstream: JetStreamWatch::default(),
            leaf_urls: BTreeSet::new(),
            context,
        };
        Ok((agent, checker))
    }

    pub(crate) fn address(&self, port: Port) -> Option<SocketAddr> {
        self.ports.iter().find_map(|&(it, address)| (it == port).then_some(address))
    }

    pub(crate) fn run(mut self) {
        let mut is_lame_duck = false;
        self.follow_feeds();
        while !self.context.supervisor.has_reached(Phase::Draining) {
            // Its links stay, since the clients that remain still need them.
            if self.context.supervisor.has_reached(Phase::LameDuck)
                && !std::mem::replace(&mut is_lame_duck, true)
            {
                self.announce_lame_duck();
            }
            let timeout = self.run_once();
            self.pending.wait(timeout);
        }
        // Nothing interrupts a lookup, so the ports are closed first.
        let resolvers = std::mem::take(&mut self.resolvers);
        drop(self);
        resolvers.into_iter().for_each(|thread| _ = thread.join());
    }

    /// Returns how soon it must run again, even without an event.
    fn run_once(&mut self) -> Option<Duration> {
        let turn_lock = Arc::clone(&self.context.security.load().turn_lock);
        let _turn = turn_lock.read().unwrap_or_else(PoisonError::into_inner);
        let security = self.context.security.load_full();
        self.authenticator.run_once(&security, Instant::now());
        self.follow_reload(&security);
        while let Ok(event) = self.events.try_recv() {
            self.handle_event(event);
        }
        for id in self.pending.take_ready() {
            self.step(id, Self::read);
        }
        while let Some((id, outcome)) = self.authenticator.next_outcome() {
            self.step(id, |agent, link| agent.authenticated(link, outcome));
        }
        let now = Instant::now();
        while let Some(id) = self.pending.first_expired(now) {
            self.step(id, Self::handle_timer);
        }
        let next_dial = self.dial_due(now).map(|due| due.saturating_duration_since(now));
        // The acceptor of clients says so when descriptors have run out.
        while let Ok(Some(accepted)) = self.pending.accept() {
            // If greeting fails, the peer has gone already.
            _ = self.greet(accepted);
        }
        next_dial.into_iter().chain(self.authenticator.timeout(now)).min()
    }

    fn handle_event(&mut self, event: LinkEvent) {
        match event {
            LinkEvent::Info { id, json } => self.handle_info(id, &json),
            LinkEvent::Ended { id, pause } => {
                self.members.remove(id);
                self.redial(id, pause);
                self.advertise();
            }
            LinkEvent::Resolved { dialler, addresses } => self.resolved(dialler, addresses),
        }
    }

    fn command(&self, command: LinkCommand) {
        self.context.control.send(command);
    }
}
