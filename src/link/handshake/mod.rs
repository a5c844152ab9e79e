//! The steps by which a connection becomes a route or a leaf link, without sockets or clocks.
//!
//! The caller appends what arrives to [`Handshake::input`], and reports other events with the
//! `handle_` methods. After each it calls [`Handshake::poll_action`] until there is no action left.
//! A [`Failure`] ends the handshake.
//!
//! ```text
//! dialling                                  accepting
//!            ◀── INFO ───────────────────
//!            ─── CONNECT ───────────────▶   authenticates
//!            ─── INFO, on a route ──────▶
//!            ─── PING ──────────────────▶   joins
//! joins      ◀── anything but -ERR ──────
//! ```
//!
//! A route begins with TLS. A leaf link turns to it after the first `INFO`, unless the hub begins
//! with it, which the leaf guesses from its silence.

mod accepting;
mod dialling;
mod failure;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

pub(super) use self::failure::Failure;
use super::error_text;
use super::wire::{self, Connect, Dialect, Info, Operation};
use crate::auth::Port;
use crate::feed::FeedList;
use crate::nats::{self, SizeLimits};
use crate::net::Credentials;

/// No message comes during a handshake, and a stranger gets no room for one.
const LIMITS: SizeLimits = SizeLimits { line_bytes: 0, payload_bytes: 0 };

/// The server at this end.
pub(super) struct LocalServer {
    pub id: String,
    pub name: String,
    /// Empty for a server that stands alone.
    pub cluster: String,
    pub link_payload_bytes: usize,
    pub feeds: Arc<FeedList>,
}

/// What the caller is to do.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Action {
    Send(Vec<u8>),
    /// Encrypt all that follows.
    StartTls,
    /// The peer that was dialled has said who it is. Unless a link leads there already, call
    /// [`Handshake::send_connect`].
    SendConnect,
    /// Check [`Handshake::login`], and give the outcome to [`Handshake::handle_outcome`].
    Authenticate,
    /// Call [`Handshake::handle_timeout`] after this long, in place of the earlier deadline.
    SetTimeout(Duration),
    /// The handshake has succeeded.
    Join,
}

pub(super) struct Handshake {
    local: Arc<LocalServer>,
    pub port: Port,
    /// The peer's. For an accepted leaf, which sends none, it is filled in from its `CONNECT`.
    pub info: Info,
    /// The peer's, if it dialled.
    pub connect: Connect,
    /// What has arrived, and has not been acted on. In the end it is the link's first input.
    pub input: Vec<u8>,
    state: State,
    actions: VecDeque<Action>,
    /// What this end presents and demands, if it dialled.
    credentials: Credentials,
    requires_tls: bool,
    is_encrypted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    // At the end that dials.
    Connecting,
    AwaitingGreeting,
    /// Whatever comes next acknowledges the `CONNECT`, unless it is an `-ERR`, or an update that is
    /// ahead of a promised `INFO`.
    AwaitingAck,

    // At the end that accepts.
    AwaitingConnect,
    Authenticating,
    AwaitingRouteInfo,
    /// A route for another account. Its dialler closes it, and would dial again if this end did.
    Unwanted,

    Joined,
}

/// What a peer may send during a handshake.
enum Line {
    Info(Box<Info>),
    Connect(Box<Connect>),
    Ping,
    Other,
}

impl Handshake {
    fn new(local: Arc<LocalServer>, port: Port, state: State) -> Self {
        Self {
            local,
            port,
            info: Info::default(),
            connect: Connect::default(),
            input: Vec::new(),
            state,
            actions: VecDeque::new(),
            credentials: Credentials::None,
            requires_tls: false,
            is_encrypted: false,
        }
    }

    /// While it does not, the socket is to be left unread, so that the input stays bounded.
    pub(super) fn wants_input(&self) -> bool {
        !matches!(self.state, State::Connecting | State::Authenticating | State::Joined)
    }

    /// Says what a failure to read means at this point.
    pub(super) fn handle_error(&self, error: impl Into<Failure>) -> Failure {
        if self.state == State::Unwanted { Failure::Closed } else { error.into() }
    }

    pub(super) fn handle_timeout(&mut self) -> Result<(), Failure> {
        Err(Failure::because(match self.state {
            State::AwaitingAck if !self.expects_answer() => {
                self.join();
                return Ok(());
            }
            State::Unwanted => return Err(Failure::Closed),
            State::Connecting => "it did not answer within connect_timeout",
            State::AwaitingGreeting => {
                "it sent no INFO within connect_timeout; does it expect TLS?"
            }
            State::Authenticating => "too many bcrypt checks were waiting; lower the hash's cost",
            _ => "it did not finish its handshake within connect_timeout",
        }))
    }

    pub(super) fn poll_action(&mut self) -> Result<Option<Action>, Failure> {
        while self.actions.is_empty()
            && self.wants_input()
            && let Some(line) = self.next_line().map_err(|failure| self.handle_error(failure))?
        {
            self.handle_line(line)?;
        }
        Ok(self.actions.pop_front())
    }

    /// A line is taken out of the input, unless it is `Other`.
    fn next_line(&mut self) -> Result<Option<Line>, Failure> {
        let dialect = if self.port == Port::Leaf { Dialect::Leaf } else { Dialect::Route };
        let Some((operation, length)) = wire::parse(&self.input, dialect, LIMITS)? else {
            return Ok(None);
        };
        let line = match operation {
            Operation::Info(json) => Line::Info(Box::new(Info::parse(json)?)),
            Operation::Connect(json) => Line::Connect(Box::new(Connect::parse(json)?)),
            Operation::Ping => Line::Ping,
            Operation::Error(text) => {
                return Err(Failure::because(format_args!("it said {:?}", error_text(text))));
            }
            _ => return Ok(Some(Line::Other)),
        };
        self.input.drain(..length);
        Ok(Some(line))
    }

    fn handle_line(&mut self, line: Line) -> Result<(), Failure> {
        match (self.state, line) {
            (State::AwaitingAck | State::AwaitingRouteInfo, Line::Ping) => {
                self.send(nats::PONG.to_vec());
            }
            (State::AwaitingGreeting, Line::Info(info)) => self.handle_greeting(*info)?,
            (State::AwaitingAck, Line::Info(info)) => self.handle_later_info(*info),
            (State::AwaitingAck, _) => self.join(),
            (State::AwaitingConnect, Line::Connect(connect)) => self.handle_connect(*connect)?,
            (State::AwaitingConnect, _) => {
                return Err(Failure::unauthorised("it did not begin with CONNECT"));
            }
            (State::AwaitingRouteInfo, Line::Info(info)) => self.handle_route_info(*info)?,
            (State::Unwanted, _) => return Err(Failure::Closed),
            _ => return Err(Failure::because("it sent no INFO; check the port in the URL")),
        }
        Ok(())
    }

    /// Whether the peer of a route belongs in this cluster.
    fn check_member(&self) -> Result<(), Failure> {
        let Info { server_id, cluster, other, .. } = &self.info;
        // A nats-server that was given no cluster name makes one up, and then takes ours.
        let is_unnamed =
            cluster.is_empty() || other.get("cluster_dynamic").is_some_and(|value| *value == true);
        if server_id.is_empty() {
            Err(Failure::because("its INFO has no server_id"))
        } else if *server_id == self.local.id {
            Err(Failure::Ourselves)
        } else if *cluster != self.local.cluster && !is_unnamed {
            Err(Failure::because(self.other_cluster(cluster)))
        } else {
            Ok(())
        }
    }

    fn other_cluster(&self, theirs: &str) -> String {
        let (theirs, ours) = (&theirs[..theirs.floor_char_boundary(256)], &self.local.cluster);
        format!("its cluster is {theirs:?} and this one is {ours:?}; give both one cluster_name")
    }

    fn send(&mut self, lines: Vec<u8>) {
        self.actions.push_back(Action::Send(lines));
    }

    fn start_tls(&mut self) {
        // What came in the clear must not pass for what came encrypted.
        self.input.clear();
        self.is_encrypted = true;
        self.actions.push_back(Action::StartTls);
    }

    fn join(&mut self) {
        self.state = State::Joined;
        self.actions.push_back(Action::Join);
    }
}
