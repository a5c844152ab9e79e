//! A connection from its arrival until it has said who it is.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Instant;

use crate::auth::{Admission, Listener, Login, Origin, PendingLogin, Revocation, Security};
use crate::client::{ClientUrls, Refused};
use crate::nats::{self, Hello, Operation, SizeLimits, Violation};
use crate::net::{ConnectionPermit, Peer, Progress, Transport};

pub(crate) struct PendingConnection {
    pub(crate) transport: Transport,
    pub(crate) permit: ConnectionPermit,
    pub(crate) id: u64,
    pub(crate) peer: Peer,
    /// All that it has sent, `CONNECT` included. A worker acts on it.
    pub(crate) input: Vec<u8>,
    pub(crate) hello: Hello,
    /// The addresses of the cluster as they were before it was greeted.
    pub(crate) urls: Arc<ClientUrls>,
    pub(super) state: State,
    pub(super) deadline: Instant,
    /// That of the settings with which its TLS began.
    pub(super) generation: u64,
}

pub(super) enum State {
    TlsHandshake,
    Connect,
    /// Its credentials are with the authenticator.
    Password {
        _pending: PendingLogin,
    },
}

/// Why a pending connection is turned away.
pub(super) enum Rejection {
    /// It left by itself.
    Gone,
    Refused {
        reason: Refused,
        reply: &'static [u8],
        detail: String,
    },
}

impl Rejection {
    pub(super) fn new(reason: Refused, reply: &'static [u8], detail: impl ToString) -> Self {
        Self::Refused { reason, reply, detail: detail.to_string() }
    }

    pub(super) fn unauthorised(detail: &str) -> Self {
        Self::new(Refused::Authentication, nats::AUTHORIZATION_VIOLATION, detail)
    }
}

impl From<Revocation> for Rejection {
    fn from(revocation: Revocation) -> Self {
        Self::new(Refused::Tls, b"", revocation.cause())
    }
}

impl PendingConnection {
    pub(super) fn login(&self) -> Login {
        let Hello { user, pass, auth_token, .. } = &self.hello;
        Login::new(user.as_deref(), pass.as_deref(), auth_token.as_deref())
    }

    pub(crate) fn admission(&self) -> Admission {
        Admission::new(Origin::Accepted(Listener::Client), self.login(), &self.transport)
    }

    /// Reads until the first line is there, or is too long to be one.
    pub(super) fn read(&mut self, limits: SizeLimits) -> Result<Progress, Rejection> {
        let progress = self.transport.read_line(&mut self.input, limits.line_bytes + 2);
        progress.map_err(|error| match error.kind() {
            ErrorKind::InvalidData => {
                Rejection::new(Refused::Tls, b"", format_args!("TLS failed: {error}"))
            }
            _ => Rejection::Gone,
        })
    }

    /// What it has sent after its first line.
    pub(super) fn rest(&self) -> &[u8] {
        self.input.splitn(2, |&byte| byte == b'\n').nth(1).unwrap_or_default()
    }

    /// Whether it has hung up after its first line, and left nothing to act on but a `PING`.
    pub(super) fn has_given_up(&mut self, limits: SizeLimits) -> bool {
        loop {
            if !nats::PING.starts_with(self.rest()) {
                return false;
            }
            match self.read(limits) {
                Ok(Progress::Line) => {}
                outcome => return outcome.is_err(),
            }
        }
    }

    /// Fills in `hello`. Without authentication `CONNECT` is optional, as it is in nats-server,
    /// and errors are left to the worker.
    pub(super) fn parse_hello(
        &mut self,
        limits: SizeLimits,
        security: &Security,
    ) -> Result<(), Rejection> {
        let violation = |violation: Violation| {
            Rejection::new(
                Refused::Protocol,
                violation.reply(),
                format_args!("it sent {violation}"),
            )
        };
        let hello = match nats::parse(&self.input, limits) {
            Ok(Some((Operation::Connect { json }, _))) => Hello::parse(json).map_err(violation),
            Err(Violation::LineTooLong) => Err(violation(Violation::LineTooLong)),
            _ => Err(Rejection::unauthorised("it did not begin with CONNECT")),
        };
        self.hello = if security.access.is_required() { hello? } else { hello.unwrap_or_default() };
        Ok(())
    }

    /// The rejection for having reached the deadline.
    pub(super) fn timed_out(&self, security: &Security) -> Rejection {
        let late = if security.access.is_required() {
            nats::AUTHENTICATION_TIMEOUT
        } else {
            nats::STALE_CONNECTION
        };
        let (reply, detail) = match self.state {
            State::TlsHandshake => (&b""[..], "its TLS handshake took longer than tls_timeout"),
            State::Connect => (late, "it sent no CONNECT within connect_timeout"),
            State::Password { .. } => {
                (late, "too many bcrypt checks were waiting; lower the hashes' cost")
            }
        };
        Rejection::new(Refused::Timeout, reply, detail)
    }
}
